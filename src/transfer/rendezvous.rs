//! The rendezvous: data that waits until its receiver has named a place for it.
//!
//! ```text
//! sender    ready to send ->                     write, "written" ->
//! receiver                    <- clear to send
//! ```
//!
//! - A message takes all three steps. Very short data rides in the first packet, and short data in the last.
//! - If either buffer has gaps, neither side needs a packed copy of the whole, and packing, transfer and unpacking overlap.
//!   Where CPUs copy all data anyway, it rides in a [stream](super::Streams) of "written" packets. Elsewhere the receiver
//!   asks for segments, a few at a time.
//! - Long packing, unpacking and registering can run in tasks, without the engine's lock. Tasks run in order, so an owner
//!   that gives up such a transfer returns its buffer from one more task.
//! - The receiver of a collective knows the length, so it sends its clear to send unasked, which saves a trip.
//! - A partitioned request takes the first two steps once, and uses their result in every round.

use super::{
    buffer::{ReceiveBuffer, SendBuffer, SendBytes},
    eager::Data,
    target::Target,
    writes::Writes,
};
use crate::{
    Rank, Result,
    engine::{SequenceNumber, Worker},
    fabric::{LocalKey, Remote},
};
use bytemuck::{NoUninit, Pod, Zeroable};
use std::{any::Any, ops::Range};

/// Data of up to this length rides in the last packet, and needs no registration.
const CARRIED: usize = 2048;
/// From this length on, data is not copied under the lock, and the progress thread takes over soon from a caller that leaves.
pub const LONG: usize = 128 << 10;
/// The length of a segment.
pub const SEGMENT: usize = 256 << 10;
/// This many segments of one transfer may be on their way.
const DEPTH: usize = 4;
/// The most staging memory of one transfer.
pub const STAGED: usize = DEPTH * SEGMENT;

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
        let mut this = Self::without_data(data);
        if let Some(room) = this.data.get_mut(..data.len()) {
            data.pack(0, room);
        } else if data.len() >= LONG {
            worker.hints().arm_handover();
        }
        this
    }

    /// Describes a buffer whose data is not ready yet. Its receiver does not call [`ReadyToSend::data`].
    pub fn without_data(data: &SendBuffer) -> Self {
        Self { len: data.len() as u64, data: [0; _], has_gaps: data.contiguous().is_none().into() }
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
    /// Where the segment goes. It is all zeros if the data has to ride in packets.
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

    /// Asks for all `len` bytes as a [stream](super::Streams).
    pub fn stream(len: usize) -> Self {
        Self::whole(Remote::zeroed(), len)
    }

    /// Whether it asks for no more than `data` has.
    pub fn fits(&self, data: &SendBuffer) -> bool {
        self.offset.saturating_add(self.len) <= self.total
            && self.total <= data.len() as u64
            && (!self.is_stream() || self.len == self.total)
    }

    /// The bytes that it asks for.
    pub fn range(&self) -> Range<usize> {
        self.offset as usize..(self.offset + self.len) as usize
    }

    /// Whether it asks for all the data as a [stream](super::Streams).
    pub fn is_stream(&self) -> bool {
        self.total > CARRIED as u64 && self.to == Remote::zeroed()
    }

    /// Whether the receiver asks for nothing after this.
    pub fn is_last(&self) -> bool {
        self.total <= CARRIED as u64 || self.offset + self.len == self.total
    }

    /// Sends a segment that [fits](ClearToSend::fits), and then `written`. The token comes back when the segment's part of
    /// the buffer is free: from this call, or else from `writes`. `key` is that of the buffer's lease, if it has one.
    pub fn answer<T>(
        &self,
        worker: &mut Worker,
        peer: Rank,
        (data, key): (&SendBuffer, LocalKey),
        written: &impl NoUninit,
        (writes, token): (&mut Writes<T>, T),
    ) -> Option<T> {
        if self.total <= CARRIED as u64 {
            data.send(worker, peer, written, 0..self.total as usize);
            return Some(token);
        }
        writes.post(worker, peer, (data, self.range()), token, |worker, bytes| {
            write(worker, peer, bytes.with_key(key), self.to, (written, &[]))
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
    /// `None` if the data rides in packets. If it is staging memory, the segments take turns in it.
    target: Option<Target>,
    len: usize,
    segment_len: usize,
    /// The numbers of segments that have been asked for, that have been written, and that are in the buffer.
    requested: usize,
    written: usize,
    received: usize,
    /// The bytes that have come in packets.
    carried: usize,
}

impl Inbound {
    /// Prepares to take as much of the data as fits the buffer. After an error it takes nothing, but still has to ask for
    /// that, so that the send ends.
    ///
    /// If that would be slow, it gives the buffer back for [`Inbound::open_in_task`].
    pub fn open(
        worker: &mut Worker,
        peer: Rank,
        ready: &ReadyToSend,
        buffer: ReceiveBuffer,
    ) -> Result<(Self, Result<()>), ReceiveBuffer> {
        let len = ready.bytes().min(buffer.len());
        let has_gaps = ready.has_gaps != 0 || buffer.as_contiguous().is_none();
        let target = if len <= CARRIED || has_gaps && worker.capabilities(peer).streams_packets() {
            None
        } else if !(worker.memory().registry.is_slow() && worker.capabilities(peer).needs_registration) {
            Some(Target::register(worker, peer, &buffer, len, len.min(STAGED)))
        } else {
            let is_copied = buffer.as_contiguous().is_none() || len < LONG && worker.memory().registry.copies(len);
            let slot = if is_copied { Target::in_slot(worker, peer, len.min(STAGED)) } else { None };
            let Some(target) = slot.or_else(|| Target::find(worker, &buffer, len)) else { return Err(buffer) };
            Some(Ok(target))
        };
        Ok(Self::with_target(worker, ready, buffer, target))
    }

    /// Opens the transfer once a task has registered its memory. `then` gets the result, and the protocol of type `P`.
    pub fn open_in_task<P: Any>(
        worker: &mut Worker,
        ready: ReadyToSend,
        buffer: ReceiveBuffer,
        then: impl FnOnce(&mut P, &mut Worker, (Self, Result<()>)) + Send + 'static,
    ) {
        let len = ready.bytes().min(buffer.len());
        Target::lease_in_task(worker, buffer, (len, len.min(STAGED)), move |protocol, worker, buffer, target| {
            let opened = Self::with_target(worker, &ready, buffer, Some(target));
            then(protocol, worker, opened);
        });
    }

    fn with_target(
        worker: &mut Worker,
        ready: &ReadyToSend,
        buffer: ReceiveBuffer,
        target: Option<Result<Target>>,
    ) -> (Self, Result<()>) {
        let (target, len, result) = match target.transpose() {
            Ok(target) => (target, ready.bytes().min(buffer.len()), Ok(())),
            Err(error) => (None, 0, Err(error)),
        };
        if len >= LONG {
            worker.hints().arm_handover();
        }
        let has_segments = target.is_some() && (ready.has_gaps != 0 || buffer.as_contiguous().is_none());
        let segment_len = if has_segments { SEGMENT } else { len.max(1) };
        (Self { buffer, target, len, segment_len, requested: 0, written: 0, received: 0, carried: 0 }, result)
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

    /// Whether a "written" packet is due, and may have this body.
    pub fn expects(&self, body: &[u8]) -> bool {
        self.written < self.requested && body.len() <= if self.target.is_none() { self.len - self.carried } else { 0 }
    }

    /// Unpacks the [expected](Inbound::expects) body of a "written" packet. True if more of a stream has to follow.
    pub fn carry(&mut self, body: &[u8]) -> bool {
        self.buffer.unpack(self.carried, body);
        self.carried += body.len();
        self.target.is_none() && self.carried < self.len
    }

    /// Takes the next segment, which has come whole. If the segment is staged, it gives the work that unpacks it. The owner
    /// runs that, and then calls [`Inbound::finish_segment`].
    pub fn receive(&mut self) -> Option<impl FnOnce() + Send + use<>> {
        let (offset, len, place) = self.segment(self.written);
        self.written += 1;
        let target = self.target.as_ref()?;
        (target.staging_len() > 0).then(|| target.unpacking(place..place + len, &self.buffer, offset))
    }

    /// Whether tasks should do the unpacking.
    pub fn unpacks_in_tasks(&self) -> bool {
        self.len >= LONG && self.target.is_some() && self.buffer.as_contiguous().is_none()
    }

    /// Counts a segment that is in the buffer. True if it was the last.
    pub fn finish_segment(&mut self) -> bool {
        self.received += 1;
        self.received == self.segments()
    }

    /// Ends the transfer. No peer reaches the buffer afterwards.
    pub fn close(self, worker: &mut Worker) {
        self.target.into_iter().for_each(|target| drop(target.release(worker)));
    }
}
