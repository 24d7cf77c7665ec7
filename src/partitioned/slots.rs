//! The receiver's slots: where each round's log and data lie, and how a log is written and read.
//!
//! A log has a word for each partition, and is used as a circular buffer. An entry holds the first and the end partition
//! of a run. Its top bit changes with each lap around the log, so the reader can tell a new entry and nothing is reset.

#![allow(unsafe_code)]

use crate::{datatype::Sink, memory::Block, transfer::ReceiveBuffer};
use std::ops::Range;

/// The most slots of one request.
pub const MAX_DEPTH: usize = 64;

const LAP: u32 = 1 << 31;

/// The layout of the slots, and how far one side has come in each log.
pub struct Slots {
    pub partitions: usize,
    partition_bytes: usize,
    stride: usize,
    /// The index of each log's next entry, and in the top bit the lap that it is on.
    cursors: Box<[u32]>,
}

impl Slots {
    pub fn new(depth: usize, partitions: usize, bytes: usize) -> Self {
        let stride = (8 * partitions + if depth > 1 { bytes } else { 0 }).max(8).next_multiple_of(128);
        let partition_bytes = bytes.checked_div(partitions).unwrap_or(0);
        // The first lap's entries have the top bit set, so that zeroed memory holds none.
        Self { partitions, partition_bytes, stride, cursors: vec![LAP; depth].into() }
    }

    #[inline]
    pub fn depth(&self) -> usize {
        self.cursors.len()
    }

    /// The length of all slots together.
    pub fn size(&self) -> usize {
        self.depth() * self.stride
    }

    /// The bytes of a run, within the data of its round.
    #[inline]
    pub fn bytes_of(&self, run: &Range<usize>) -> Range<usize> {
        run.start * self.partition_bytes..run.end * self.partition_bytes
    }

    #[inline]
    fn slot(&self, round: u64) -> usize {
        round as usize & (self.depth() - 1)
    }

    /// The offset of a round's data, if it goes into the slots.
    #[inline]
    pub fn data(&self, round: u64) -> Option<usize> {
        (self.depth() > 1).then(|| self.slot(round) * self.stride + 8 * self.partitions)
    }

    /// The offset of a round's next entry.
    #[inline]
    pub fn entry(&self, round: u64) -> usize {
        self.slot(round) * self.stride + 8 * (self.cursors[self.slot(round)] & !LAP) as usize
    }

    /// The index of a round's next entry among those of all logs.
    #[inline]
    pub fn entry_index(&self, round: u64) -> usize {
        self.slot(round) * self.partitions + (self.cursors[self.slot(round)] & !LAP) as usize
    }

    #[inline]
    pub fn encode(&self, round: u64, run: Range<usize>) -> u64 {
        u64::from(self.cursors[self.slot(round)] & LAP | run.start as u32) << 32 | run.end as u64
    }

    /// The run in a round's next entry, unless that is still the last lap's.
    #[inline]
    pub fn decode(&self, round: u64, entry: u64) -> Option<Range<usize>> {
        let high = (entry >> 32) as u32;
        ((high ^ self.cursors[self.slot(round)]) & LAP == 0).then_some((high & !LAP) as usize..entry as u32 as usize)
    }

    /// Moves on to a round's next entry.
    #[inline]
    pub fn step(&mut self, round: u64) {
        let cursor = &mut self.cursors[self.slot(round)];
        *cursor = if (*cursor & !LAP) as usize + 1 == self.partitions { !*cursor & LAP } else { *cursor + 1 };
    }

    /// Copies a run that has arrived in its slot in `block` to the program's buffer. Without such slots it does nothing.
    #[inline]
    pub fn copy_out(&self, block: &Block, round: u64, run: &Range<usize>, buffer: &ReceiveBuffer) {
        let (Some(data), bytes) = (self.data(round), self.bytes_of(run)) else { return };
        assert!(data + bytes.end <= block.local().len);
        let from = block.local().part(data + bytes.start, bytes.len());
        // SAFETY: the bytes lie in the block. The sender has written them, and has no credit to write them again.
        buffer.unpack(bytes.start, unsafe { std::slice::from_raw_parts(from.ptr, from.len) });
    }

    /// The data of a round's slot in `block`, as the destination of a direct placement.
    pub fn as_buffer(&self, block: &Block, round: u64) -> Option<ReceiveBuffer> {
        let to = block.local().part(self.data(round)?, self.partitions * self.partition_bytes);
        // SAFETY: a receiver frees its block only after the sender's last packet, which follows every placement.
        Some(unsafe { ReceiveBuffer::new(Sink::bytes(to.ptr, to.len)) })
    }
}
