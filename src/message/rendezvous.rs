//! Messages that wait for their receive, and then go straight into its buffer.
//!
//! If either buffer has gaps, the receiver asks for the message in segments, a few at a time. So neither side needs a packed
//! copy of the whole, and packing, transfer and unpacking overlap.

use super::{
    Envelope,
    matching::completion_key,
    protocol::received,
    queue::{Queue, View},
    wire::{self, Accept, Control, Eager, Offer},
};
use crate::{
    Error, Rank, Result,
    datatype::{Sink, Source},
    engine::{Completion, Need, Notice, Outcome, Request, SequenceNumber, Stall, Status, Worker},
    error::error,
    fabric::{Access, Local, Region, Remote},
};
use bytemuck::Zeroable;
use std::{collections::VecDeque, ops::Range, sync::Arc};

/// Up to this many bytes ride in the last message, and need no registration.
const CARRIED: usize = 2048;
/// From this size on, the progress thread should take over soon from a caller that leaves.
const LONG: usize = 128 * 1024;
/// The length of a segment, and how many of one message may be on their way.
const SEGMENT: usize = 256 * 1024;
const DEPTH: usize = 4;

/// A send or receive that waits for its peer, which knows it by its number.
struct Numbered<T> {
    number: u64,
    peer: Rank,
    entry: T,
}

impl<T> Numbered<T> {
    const BY_NUMBER: View<Self> = View(0, |this| (this.number, this.peer.0, 0));
    const BY_PEER: View<Self> = View(1, |this| (0, this.peer.0, 0));
}

const BY_COMPLETION: View<Numbered<Offered>> = View(2, |this| completion_key(Arc::as_ptr(&this.entry.completion)));

struct Offered {
    tag: i32,
    data: Source,
    completion: Arc<Completion>,
}

struct Writing {
    sequence_number: SequenceNumber,
    /// Only the last segment of a send has one.
    completion: Option<Arc<Completion>>,
    /// The packed copy of a segment with gaps.
    _staged: Vec<u8>,
}

struct Accepted {
    /// The sender's number for the message.
    send: u64,
    len: usize,
    segment: usize,
    /// The bytes that have been asked for, and those that have come.
    asked: usize,
    landed: usize,
    buffer: Sink,
    /// Where the segments of a buffer with gaps land first, in turn.
    staged: Vec<u8>,
    region: Option<Region>,
    outcome: Outcome,
    completion: Notice,
}

#[derive(Default)]
pub(super) struct Rendezvous {
    /// Numbers are never reused, so that a late withdrawal cannot meet another send.
    last_number: u64,
    offered: Queue<Numbered<Offered>>,
    /// The sends of which the receiver has yet to ask for the last segment.
    sending: Queue<Numbered<Offered>>,
    /// Only peers with a write under way, each in the order of its sequence numbers.
    writing: Vec<(Rank, VecDeque<Writing>)>,
    accepted: Queue<Numbered<Accepted>>,
}

/// Takes the entry that a peer's message names, if it is that peer's and the message `fits` it.
fn claim<T>(queue: &mut Queue<Numbered<T>>, peer: Rank, number: u64, fits: impl Fn(&T) -> bool) -> Result<T> {
    let (is_it, keys) = (|this: &Numbered<T>| (this.number, this.peer) == (number, peer), [(number, peer.0, 0)]);
    let is_sound = queue.find(is_it, &Numbered::BY_NUMBER, keys).is_some_and(|this| fits(&this.entry));
    let found = is_sound.then(|| queue.take(is_it, &Numbered::BY_NUMBER, || keys)).flatten();
    found
        .map(|this| this.entry)
        .ok_or_else(|| error!(Internal, "the message fits no transfer with the number {number}"))
}

impl Accepted {
    /// Asks the sender for the next segment. `number` is this rank's for the message.
    fn ask(&mut self, worker: &mut Worker, peer: Rank, number: u64) {
        let (offset, len) = (self.asked, self.segment.min(self.len - self.asked));
        let place = if self.staged.is_empty() { offset } else { offset % self.staged.len() };
        let buffer = self.region.as_ref().map_or_else(Zeroable::zeroed, |region| region.remote.at(place));
        let accept = Accept { receive: number, total: self.len as u64, offset: offset as u64, len: len as u64, buffer };
        worker.send(peer, &Control::new(wire::ACCEPT, self.send), bytemuck::bytes_of(&accept));
        self.asked += len;
    }
}

impl Rendezvous {
    #[inline(never)]
    pub fn offer(&mut self, worker: &mut Worker, peer: Rank, envelope: Envelope, data: Source) -> Request {
        self.last_number += 1;
        let has_gaps = data.as_contiguous().is_none().into();
        let mut offer = Offer { send: self.last_number, len: data.len() as u64, data: Default::default(), has_gaps };
        if let Some(room) = offer.data.get_mut(..data.len()) {
            // SAFETY: the send lends its buffer.
            unsafe { data.read(0, room) };
        }
        worker.send(peer, &Eager::new(wire::OFFER, envelope), bytemuck::bytes_of(&offer));
        if data.len() >= LONG {
            worker.arm_handover();
        }
        let completion = Completion::new();
        let entry = Offered { tag: envelope.tag, data, completion: completion.clone() };
        self.offered.push_with(|| Numbered { number: offer.send, peer, entry });
        Request::Pending(completion)
    }

    pub fn accept(
        &mut self,
        worker: &mut Worker,
        peer: Rank,
        envelope: Envelope,
        offer: Offer,
        buffer: Sink,
        completion: Notice,
    ) {
        let mut outcome = received(peer, &envelope, offer.len as usize, buffer.len());
        if let Some(data) = offer.data.get(..offer.len as usize) {
            // SAFETY: the receive lends its buffer, and the status counts only what fits.
            unsafe { buffer.write(0, &data[..outcome.status.bytes]) };
            worker.send(peer, &Control::new(wire::TAKEN, offer.send), &[]);
            return completion.finish(worker, outcome);
        }
        let (mut len, mut staged, mut region) = (outcome.status.bytes, Vec::new(), None);
        if len > CARRIED {
            let base = buffer.as_contiguous().unwrap_or_else(|| {
                staged = vec![0; len.min(DEPTH * SEGMENT)];
                staged.as_mut_ptr()
            });
            let room = if staged.is_empty() { len } else { staged.len() };
            // SAFETY: the receive lends its buffer, and the entry keeps `staged`, until the region is gone.
            match unsafe { worker.register(base, room, Access::Target, worker.is_network(peer)) } {
                Ok(registered) => region = Some(registered),
                Err(error) => (len, outcome.error) = (0, Some(error)),
            }
        }
        self.last_number += 1;
        let segment = if offer.has_gaps != 0 || !staged.is_empty() { SEGMENT } else { len };
        let (number, send) = (self.last_number, offer.send);
        let mut entry =
            Accepted { send, len, segment, asked: 0, landed: 0, buffer, staged, region, outcome, completion };
        for _ in 0..len.div_ceil(segment.max(1)).clamp(1, DEPTH) {
            entry.ask(worker, peer, number);
        }
        if len >= LONG {
            worker.arm_handover();
        }
        self.accepted.push_with(|| Numbered { number, peer, entry });
    }

    /// Writes the segment that the receiver asks for.
    pub fn write(&mut self, worker: &mut Worker, peer: Rank, send: u64, accept: Accept) -> Result<()> {
        let end = accept.offset.saturating_add(accept.len);
        let fits = |offered: &Offered| end <= accept.total && accept.total <= offered.data.len() as u64;
        let entry = claim(if accept.offset == 0 { &mut self.offered } else { &mut self.sending }, peer, send, fits)?;
        let (segment, written) = (accept.offset as usize..end as usize, Control::new(wire::WRITTEN, accept.receive));
        if accept.total <= CARRIED as u64 {
            let mut carried = vec![0; accept.total as usize];
            // SAFETY: the send lends its buffer until it is finished.
            unsafe { entry.data.read(0, &mut carried) };
            worker.send(peer, &written, &carried);
            entry.completion.finish(worker, Status::default());
        } else if end == accept.total {
            self.write_then(worker, peer, (&entry.data, segment), accept.buffer, written, Some(entry.completion));
        } else {
            self.write_then(worker, peer, (&entry.data, segment), accept.buffer, written, None);
            self.sending.push_with(|| Numbered { number: send, peer, entry });
        }
        Ok(())
    }

    /// Writes a segment of a send where its receiver has room for it, and sends `last` behind it.
    pub fn write_then(
        &mut self,
        worker: &mut Worker,
        peer: Rank,
        (data, segment): (&Source, Range<usize>),
        to: Remote,
        last: Control,
        completion: Option<Arc<Completion>>,
    ) {
        let (mut staged, len) = (Vec::new(), segment.len());
        let base = data.as_contiguous().map(|base| base.wrapping_add(segment.start)).unwrap_or_else(|| {
            staged = vec![0; len];
            // SAFETY: the send lends its buffer until it is finished.
            unsafe { data.read(segment.start, &mut staged) };
            staged.as_ptr()
        });
        // SAFETY: the entry below keeps the source until the sequence number is complete, and the receiver takes `len` bytes.
        unsafe { worker.write(peer, Local::new(base, len), to) };
        let sequence_number = worker.send(peer, &last, &[]);
        if worker.is_complete(sequence_number) {
            return completion.into_iter().for_each(|completion| completion.finish(worker, Status::default()));
        }
        let writing = Writing { sequence_number, completion, _staged: staged };
        match self.writing.iter_mut().find(|(rank, _)| *rank == peer) {
            Some((_, queue)) => queue.push_back(writing),
            None => self.writing.push((peer, VecDeque::from([writing]))),
        }
    }

    pub fn written(&mut self, worker: &mut Worker, peer: Rank, receive: u64, carried: &[u8]) -> Result<()> {
        let fits = |entry: &Accepted| carried.len() == if entry.region.is_none() { entry.len } else { 0 };
        let mut entry = claim(&mut self.accepted, peer, receive, fits)?;
        let (offset, len) = (entry.landed, entry.segment.min(entry.len - entry.landed));
        let data = if entry.staged.is_empty() { carried } else { &entry.staged[offset % entry.staged.len()..][..len] };
        // SAFETY: the receive lends its buffer until it is finished, and the segment lies within it.
        unsafe { entry.buffer.write(offset, data) };
        entry.landed += len;
        if entry.landed == entry.len {
            entry.region.into_iter().for_each(|region| worker.deregister(region));
            entry.completion.finish(worker, entry.outcome);
            return Ok(());
        }
        if entry.asked < entry.len {
            entry.ask(worker, peer, receive);
        }
        self.accepted.push_with(|| Numbered { number: receive, peer, entry });
        Ok(())
    }

    pub fn withdraw(&mut self, worker: &mut Worker, completion: *const Completion) {
        let key = completion_key(completion);
        if let Some(offered) = self.offered.find(|this| BY_COMPLETION.1(this) == key, &BY_COMPLETION, [key]) {
            worker.send(offered.peer, &Control::new(wire::WITHDRAW, offered.number), &[]);
        }
    }

    /// Ends a send that has nothing to write.
    pub fn end_offer(&mut self, worker: &mut Worker, peer: Rank, send: u64, cancelled: bool) -> Result<()> {
        let offered = claim(&mut self.offered, peer, send, |_| true)?;
        offered.completion.finish(worker, Status { cancelled, ..Status::default() });
        Ok(())
    }

    #[inline]
    pub fn advance(&mut self, worker: &mut Worker) -> bool {
        !self.writing.is_empty() && self.finish_writes(worker)
    }

    fn finish_writes(&mut self, worker: &mut Worker) -> bool {
        let mut moved = false;
        self.writing.retain_mut(|(_, queue)| {
            while let Some(done) = queue.pop_front_if(|writing| worker.is_complete(writing.sequence_number)) {
                done.completion.inspect(|completion| completion.finish(worker, Status::default()));
                moved = true;
            }
            !queue.is_empty()
        });
        moved
    }

    /// Whether a send waits for a receive to match it.
    #[inline]
    pub fn has_offers(&self) -> bool {
        !self.offered.is_empty()
    }

    /// Whether a matched message is on its way.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.sending.is_empty() || !self.writing.is_empty() || !self.accepted.is_empty()
    }

    /// A peer that `is_expected` to send will answer an offer on that visit, and a ring would only delay it.
    pub fn awaited(&self, is_expected: impl Fn(Rank) -> bool, visit: &mut dyn FnMut(Rank, Need)) {
        self.offered.sample(&Numbered::BY_PEER, |&Numbered { peer, .. }| {
            visit(peer, if is_expected(peer) { Need::Arrival } else { Need::Service });
        });
        self.sending.sample(&Numbered::BY_PEER, |sending| visit(sending.peer, Need::Service));
        self.accepted.sample(&Numbered::BY_PEER, |accepted| visit(accepted.peer, Need::Service));
        self.writing.iter().for_each(|(peer, _)| visit(*peer, Need::Arrival));
    }

    pub fn describe(&self, stall: &mut Stall) {
        for Numbered { peer, entry: Offered { tag, data, .. }, .. } in self.offered.iter() {
            stall.waits(format!("send of {} bytes to {peer}, tag {tag}: no receive matches it there", data.len()));
        }
        for Numbered { peer, entry: Accepted { len, outcome, .. }, .. } in self.accepted.iter() {
            stall.waits(format!("receive from {peer}, tag {}: its {len} bytes have not come", outcome.status.tag));
        }
    }

    pub fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        let sends = [&mut self.offered, &mut self.sending].into_iter();
        for Numbered { entry, .. } in sends.flat_map(|queue| queue.extract(|send| send.peer == peer)) {
            entry.completion.finish(worker, error.clone());
        }
        for entry in self.writing.extract_if(.., |(rank, _)| *rank == peer).flat_map(|(_, queue)| queue) {
            entry.completion.inspect(|completion| completion.finish(worker, error.clone()));
        }
        for Numbered { entry, .. } in self.accepted.extract(|accepted| accepted.peer == peer) {
            entry.region.into_iter().for_each(|region| worker.deregister(region));
            entry.completion.finish(worker, error.clone());
        }
    }
}
