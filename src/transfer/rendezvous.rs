//! The rendezvous: data that waits until its receiver has named a place for it.
//!
//! ```text
//! sender    ready to send ->                     write, "written" ->
//! receiver                    <- clear to send
//! ```
//!
//! - A message takes all three steps. Very short data rides in the first packet, and short data in the last.
//! - If either buffer has gaps, the receiver asks for segments, a few at a time. So neither side needs a packed copy of the
//!   whole, and packing, transfer and unpacking overlap.
//! - The receiver of a collective knows the length, so it sends its clear to send unasked, which saves a trip.
//! - A partitioned request takes the first two steps once, and uses their result in every round.

use super::{
    buffer::{ReceiveBuffer, SendBuffer, SendBytes, Target},
    eager,
    writes::Writes,
};
use crate::{
    Rank, Result,
    engine::{SequenceNumber, Worker},
    fabric::Remote,
};
use bytemuck::{NoUninit, Pod, Zeroable};

/// Data of up to this length rides in the last packet, and needs no registration.
const CARRIED: usize = 2048;
/// From this length on, the progress thread should take over soon from a caller that leaves.
const LONG: usize = 128 << 10;
/// The length of a segment.
pub const SEGMENT: usize = 256 << 10;
/// This many segments of one transfer may be on their way.
const DEPTH: usize = 4;

/// A protocol's header, and the body that follows it.
pub type Packet<'a, H> = (&'a H, &'a [u8]);

/// The sender's description of its data.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ReadyToSend {
    len: u64,
    /// The data, if it fits. The receiver then needs no further packet.
    data: [u8; 31],
    /// Not 0 if the sender has to pack the data.
    has_gaps: u8,
}

impl ReadyToSend {
    pub fn new(worker: &mut Worker, data: &SendBuffer) -> Self {
        let mut this = Self { len: data.len() as u64, data: [0; _], has_gaps: data.contiguous().is_none().into() };
        if let Some(room) = this.data.get_mut(..data.len()) {
            data.pack(0, room);
        } else if data.len() >= LONG {
            worker.arm_handover();
        }
        this
    }

    /// The length of the data.
    pub fn bytes(&self) -> usize {
        self.len as usize
    }

    /// All of the data, if it has come along.
    pub fn data(&self) -> Option<&[u8]> {
        self.data.get(..self.bytes())
    }
}

/// The receiver's request for one segment of the data.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ClearToSend {
    /// Where the segment goes.
    pub to: Remote,
    pub offset: u64,
    pub len: u64,
    /// The bytes that the receiver takes in all. They are fewer than the sender's if it truncates, and none if it has failed.
    pub total: u64,
}

impl ClearToSend {
    /// Asks for all `len` bytes in one write.
    #[inline]
    pub fn whole(to: Remote, len: usize) -> Self {
        Self { to, offset: 0, len: len as u64, total: len as u64 }
    }

    /// Whether it asks for no more than `data` has.
    pub fn fits(&self, data: &SendBuffer) -> bool {
        self.offset.saturating_add(self.len) <= self.total && self.total <= data.len() as u64
    }

    /// Whether the receiver asks for nothing after this.
    pub fn is_last(&self) -> bool {
        self.total <= CARRIED as u64 || self.offset + self.len == self.total
    }

    /// Sends a segment that [fits](ClearToSend::fits), and then `written`. The token comes back when the segment's part of
    /// the buffer is free: from this call, or else from `writes`.
    pub fn answer<T>(
        &self,
        worker: &mut Worker,
        peer: Rank,
        data: &SendBuffer,
        written: &impl NoUninit,
        (writes, token): (&mut Writes<T>, T),
    ) -> Option<T> {
        if self.total <= CARRIED as u64 {
            eager::send(worker, peer, written, data, 0..self.total as usize);
            return Some(token);
        }
        let segment = self.offset as usize..(self.offset + self.len) as usize;
        writes.post(worker, peer, (data, segment), token, |worker, bytes| {
            write(worker, peer, bytes, self.to, (written, &[]))
        })
    }
}

/// Writes contiguous bytes, and then sends a packet that says so. They are free again when the sequence number is complete.
#[inline]
pub fn write(
    worker: &mut Worker,
    peer: Rank,
    bytes: SendBytes<'_>,
    to: Remote,
    (head, body): Packet<'_, impl NoUninit>,
) -> SequenceNumber {
    bytes.write(worker, peer, to);
    worker.send(peer, head, body)
}

/// The receiver's side of a rendezvous that a [`ReadyToSend`] has begun.
pub struct Inbound {
    buffer: ReceiveBuffer,
    /// `None` if the data rides in the last packet. The segments of a buffer with gaps take turns in its staging memory.
    target: Option<Target>,
    len: usize,
    segment_len: usize,
    /// The number of segments that have been asked for, and of those that have come.
    requested: usize,
    received: usize,
}

impl Inbound {
    /// Prepares to take as much of the data as fits the buffer. After an error it takes nothing, but still has to ask for
    /// that, so that the send ends.
    pub fn open(worker: &mut Worker, peer: Rank, ready: &ReadyToSend, buffer: ReceiveBuffer) -> (Self, Result<()>) {
        let len = ready.bytes().min(buffer.len());
        let target = (len > CARRIED).then(|| Target::register(worker, peer, &buffer, len, len.min(DEPTH * SEGMENT)));
        let (target, len, result) = match target.transpose() {
            Ok(target) => (target, len, Ok(())),
            Err(error) => (None, 0, Err(error)),
        };
        if len >= LONG {
            worker.arm_handover();
        }
        let segment_len = if ready.has_gaps != 0 || buffer.as_contiguous().is_none() { SEGMENT } else { len.max(1) };
        (Self { buffer, target, len, segment_len, requested: 0, received: 0 }, result)
    }

    /// The bytes that it takes.
    pub fn bytes(&self) -> usize {
        self.len
    }

    fn segments(&self) -> usize {
        self.len.div_ceil(self.segment_len).max(1)
    }

    /// The offset of a segment in the data, its length, and its offset in the target.
    fn segment(&self, number: usize) -> (usize, usize, usize) {
        let (offset, staged) = (number * self.segment_len, self.target.as_ref().map_or(0, Target::staging_len));
        (offset, self.segment_len.min(self.len - offset), offset.checked_rem(staged).unwrap_or(offset))
    }

    /// The next request to send, while there is room for another segment.
    pub fn next_request(&mut self) -> Option<ClearToSend> {
        (self.requested < self.segments().min(self.received + DEPTH)).then(|| {
            let (offset, len, place) = self.segment(self.requested);
            self.requested += 1;
            let to = self.target.as_ref().map_or_else(Remote::zeroed, |target| target.remote().at(place));
            ClearToSend { to, offset: offset as u64, len: len as u64, total: self.len as u64 }
        })
    }

    /// Whether a "written" packet may have this body.
    pub fn expects(&self, body: &[u8]) -> bool {
        body.len() == if self.target.is_none() { self.len } else { 0 }
    }

    /// Takes the next segment, given the [expected](Inbound::expects) body of its "written" packet. True if it was the last.
    pub fn receive(&mut self, body: &[u8]) -> bool {
        let (offset, len, place) = self.segment(self.received);
        match &self.target {
            None => self.buffer.unpack(0, body),
            Some(target) if target.staging_len() > 0 => target.unpack(place..place + len, &self.buffer, offset),
            Some(_) => {}
        }
        self.received += 1;
        self.received == self.segments()
    }

    /// Ends the transfer. No peer reaches the buffer afterwards.
    pub fn close(self, worker: &mut Worker) {
        self.target.into_iter().for_each(|target| drop(target.release(worker)));
    }
}
