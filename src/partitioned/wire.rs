//! The set-up messages and the arrival log of partitioned transfers.

use crate::{
    ErrorKind, Rank,
    element::Element,
    engine::{Channel, SequenceNumber, Worker},
    fabric::Remote,
    group::Context,
};
use bytemuck::{Pod, Zeroable};
use std::ops::Range;

/// From the sender, with an [`Offer`]. The number is the sender's own.
pub const OFFER: u8 = 0;
/// From the receiver, with an [`Accept`].
pub const ACCEPT: u8 = 1;
/// From the receiver, with an error's kind and text, instead of `ACCEPT`. It has kept nothing.
pub const REFUSE: u8 = 2;
/// The kinds of error that a refusal names, by a digit.
pub const REFUSALS: [ErrorKind; 3] = [ErrorKind::Resources, ErrorKind::Count, ErrorKind::Mismatch];
/// The last word from the receiver: it writes no more credit.
pub const RECEIVER_CLOSED: u8 = 3;
/// The last word from the sender: it writes no more data. A text, if any, says why.
pub const SENDER_CLOSED: u8 = 4;
/// From the sender, with the [`Run`] that the aimed write behind it carries.
pub const AIM: u8 = 5;
/// From the sender, behind that write, with its [`Entry`].
pub const LANDED: u8 = 6;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    channel: u8,
    pub kind: u8,
    padding: u16,
    /// The addressee's number for the request.
    pub number: u32,
}

pub fn tell(worker: &mut Worker, peer: Rank, kind: u8, number: usize, body: &[u8]) -> SequenceNumber {
    worker.send(peer, &Head { channel: Channel::Partitioned as u8, kind, padding: 0, number: number as u32 }, body)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Offer {
    pub context: Context,
    pub tag: i32,
    pub partitions: u32,
    pub bytes: u64,
    pub element: Element,
    /// The word that holds the last round that the sender may write.
    pub credit: Remote,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Accept {
    pub receiver: u32,
    /// The number of slots, a power of two. With one, data goes to `buffer`; with more, into the slots.
    pub depth: u32,
    pub slots: Remote,
    pub buffer: Remote,
}

/// The partitions from `start` up to `end` of a round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    pub round: u64,
    pub start: u32,
    pub end: u32,
}

/// A word of the log, and where it lies in the receiver's block.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub offset: u64,
    pub value: u64,
}

/// Where things lie in a receiver's block, and how far each slot's log has been written or read.
pub struct Slots {
    partitions: usize,
    stride: usize,
    /// Each log's next position, and in the top bit the lap that it is on.
    cursors: Box<[u32]>,
}

const LAP: u32 = 1 << 31;

impl Slots {
    pub fn new(depth: usize, partitions: usize, bytes: usize) -> Self {
        let stride = (8 * partitions + if depth > 1 { bytes } else { 0 }).max(8).next_multiple_of(128);
        // The first lap's entries have the top bit set, so that zeroed memory holds none.
        Self { partitions, stride, cursors: vec![LAP; depth].into() }
    }

    #[inline]
    pub fn depth(&self) -> usize {
        self.cursors.len()
    }

    /// The bytes of the block.
    pub fn size(&self) -> usize {
        self.depth() * self.stride
    }

    #[inline]
    fn slot(&self, round: u64) -> usize {
        round as usize & (self.depth() - 1)
    }

    /// Where a round's data lies, if it goes into the slots.
    #[inline]
    pub fn data(&self, round: u64) -> Option<usize> {
        (self.depth() > 1).then(|| self.slot(round) * self.stride + 8 * self.partitions)
    }

    /// Where a round's next entry lies.
    #[inline]
    pub fn entry(&self, round: u64) -> usize {
        self.slot(round) * self.stride + 8 * (self.cursors[self.slot(round)] & !LAP) as usize
    }

    /// The entries of all logs.
    pub fn entries(&self) -> usize {
        self.depth() * self.partitions
    }

    /// The number of a round's next entry among them.
    #[inline]
    pub fn entry_number(&self, round: u64) -> usize {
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
}
