//! The sends and receives that are in a rendezvous. Each has a number, by which the packets of its peer name it.
//!
//! Long packing, unpacking and registering run in tasks. A task finds its way back here through the protocol of type `P`.

use super::{
    envelope::Envelope,
    matching::completion_key,
    queue::{Queue, View},
    wire::{self, Clear, Control, Header, Ready},
};
use crate::{
    Error, Rank, Result,
    engine::{Completion, Need, Notice, Outcome, Request, Stall, Status, Worker},
    error::error,
    fabric::LocalKey,
    memory::Lease,
    transfer::{
        Inbound, ReadyToSend, ReceiveBuffer, SendBuffer, Streams, Writes,
        rendezvous::{self, LONG},
        source::{self, SourceLease},
    },
};
use std::{any::Any, marker::PhantomData, sync::Arc};

/// What a pending write stands for: the end of a send if it is that send's last write, and otherwise nothing.
type SendToken = Option<(Option<Lease>, Arc<Completion>)>;

fn finish_send(worker: &mut Worker, token: SendToken) {
    if let Some((lease, completion)) = token {
        drop(lease);
        completion.finish(worker, Status::default());
    }
}

struct Numbered<T> {
    number: u64,
    peer: Rank,
    entry: T,
}

impl<T> Numbered<T> {
    const BY_NUMBER: View<Self> = View(0, |this| (this.number, this.peer.0, 0));
    const BY_PEER: View<Self> = View(1, |this| (0, this.peer.0, 0));
}

const BY_COMPLETION: View<Numbered<Send>> = View(2, |this| completion_key(Arc::as_ptr(&this.entry.completion)));

struct Send {
    tag: i32,
    data: SendBuffer,
    registration: Registration,
    completion: Arc<Completion>,
}

enum Registration {
    /// A task registers the buffer. The receiver's requests wait for that.
    InTask(Vec<Clear>),
    Done(Option<Lease>),
}

impl Send {
    /// Whether tasks pack its segments, when the receiver takes so many bytes in all.
    fn packs_in_tasks(&self, total: usize) -> bool {
        total >= LONG && self.data.contiguous().is_none()
    }

    fn finish(self, worker: &mut Worker, outcome: impl Into<Outcome>) {
        drop(self.registration);
        self.completion.finish(worker, outcome);
    }
}

struct Receive {
    /// The sender's number for the message.
    send: u64,
    transfer: Inbound,
    outcome: Outcome,
    completion: Notice,
}

pub(super) struct Rendezvous<P> {
    /// Numbers are never reused, so that a late withdrawal cannot meet another send.
    last_number: u64,
    /// The sends that no receive has answered yet.
    unmatched: Queue<Numbered<Send>>,
    /// The matched sends whose last segment has not been posted.
    sending: Queue<Numbered<Send>>,
    receiving: Queue<Numbered<Receive>>,
    /// The writes that still read their buffers, those of direct placement included.
    pub writes: Writes<SendToken>,
    streams: Streams<Control, SendToken>,
    protocol: PhantomData<fn(P)>,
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

impl<P: Any + AsMut<Self>> Rendezvous<P> {
    pub fn new() -> Self {
        let (unmatched, sending, receiving, writes, streams) = Default::default();
        Self { last_number: 0, unmatched, sending, receiving, writes, streams, protocol: PhantomData }
    }

    #[inline(never)]
    pub fn start_send(&mut self, worker: &mut Worker, peer: Rank, envelope: Envelope, data: SendBuffer) -> Request {
        self.last_number += 1;
        let ready = Ready { send: self.last_number, transfer: ReadyToSend::new(worker, &data) };
        worker.send(peer, &Header::new(wire::READY_TO_SEND, envelope), bytemuck::bytes_of(&ready));
        let completion = Completion::new();
        let registration = match source::find(worker, peer, &data) {
            SourceLease::Ready(lease) => Registration::Done(lease),
            SourceLease::Missing => {
                source::lease_in_task(worker, data.clone(), move |all: &mut P, worker, lease| {
                    all.as_mut().take_lease(worker, peer, ready.send, lease)
                });
                Registration::InTask(Vec::new())
            }
        };
        let entry = Send { tag: envelope.tag, data, registration, completion: completion.clone() };
        self.unmatched.push_with(|| Numbered { number: ready.send, peer, entry });
        Request::Pending(completion)
    }

    /// Gives a send the lease that a task has taken for it, and writes what the receiver has asked for meanwhile.
    fn take_lease(&mut self, worker: &mut Worker, peer: Rank, number: u64, lease: Option<Lease>) {
        if let Ok(entry) = claim(&mut self.unmatched, peer, number, |_| true) {
            let entry = Send { registration: Registration::Done(lease), ..entry };
            return self.unmatched.push_with(|| Numbered { number, peer, entry });
        }
        // If the send has been withdrawn or the peer lost, a later task ends it.
        let Ok(mut entry) = claim(&mut self.sending, peer, number, |_| true) else { return };
        let waiting = match std::mem::replace(&mut entry.registration, Registration::Done(lease)) {
            Registration::InTask(waiting) => waiting,
            Registration::Done(_) => Vec::new(),
        };
        let unfinished = waiting.into_iter().try_fold(entry, |entry, it| self.answer(worker, peer, number, entry, it));
        unfinished.into_iter().for_each(|entry| self.sending.push_with(|| Numbered { number, peer, entry }));
    }

    /// Answers a ready to send that a receive has matched.
    pub fn start_receive(
        &mut self,
        worker: &mut Worker,
        (peer, envelope): (Rank, Envelope),
        Ready { send, transfer }: Ready,
        buffer: ReceiveBuffer,
        completion: Notice,
    ) {
        let outcome = envelope.outcome(peer, transfer.bytes(), buffer.len());
        if let Some(data) = transfer.data() {
            buffer.unpack(0, &data[..outcome.status.bytes]);
            worker.send(peer, &Control::new(wire::RECEIVED, send), &[]);
            return completion.finish(worker, outcome);
        }
        self.last_number += 1;
        let number = self.last_number;
        let opened = move |this: &mut Self, worker: &mut Worker, (transfer, registered): (Inbound, Result<()>)| {
            let outcome = Outcome { status: outcome.status, error: registered.err().or(outcome.error) };
            this.request_segments(worker, peer, number, Receive { send, transfer, outcome, completion });
        };
        match Inbound::open(worker, peer, &transfer, buffer) {
            Ok(inbound) => opened(self, worker, inbound),
            Err(buffer) => Inbound::open_in_task(worker, transfer, buffer, |all: &mut P, worker, inbound| {
                opened(all.as_mut(), worker, inbound)
            }),
        }
    }

    /// Asks for the segments that there is room for, and keeps the receive until one is written.
    fn request_segments(&mut self, worker: &mut Worker, peer: Rank, number: u64, mut entry: Receive) {
        while let Some(segment) = entry.transfer.next_request() {
            let clear = Clear { receive: number, segment };
            worker.send(peer, &Control::new(wire::CLEAR_TO_SEND, entry.send), bytemuck::bytes_of(&clear));
        }
        self.receiving.push_with(|| Numbered { number, peer, entry });
    }

    /// Writes the segment that the receiver asks for.
    pub fn write(&mut self, worker: &mut Worker, peer: Rank, number: u64, clear: Clear) -> Result<()> {
        let queue = if clear.segment.offset == 0 { &mut self.unmatched } else { &mut self.sending };
        let entry = claim(queue, peer, number, |send| clear.segment.fits(&send.data))?;
        let unfinished = self.answer(worker, peer, number, entry, clear);
        unfinished.into_iter().for_each(|entry| self.sending.push_with(|| Numbered { number, peer, entry }));
        Ok(())
    }

    /// Answers a request that fits its send. Gives the send back, unless its last write has been posted.
    fn answer(&mut self, worker: &mut Worker, peer: Rank, number: u64, mut entry: Send, clear: Clear) -> Option<Send> {
        let Clear { receive, segment } = clear;
        let lease = match &mut entry.registration {
            Registration::Done(lease) => lease,
            Registration::InTask(waiting) => {
                waiting.push(clear);
                return Some(entry);
            }
        };
        let (key, written) = (lease.as_ref().map_or(LocalKey::NONE, Lease::key), Control::new(wire::WRITTEN, receive));
        let token = segment.is_last().then(|| (lease.take(), entry.completion.clone()));
        if segment.is_stream() {
            self.streams.start(peer, written, (entry.data, segment.total as usize), token);
            return None;
        }
        if entry.packs_in_tasks(segment.total as usize) {
            let data = entry.data.clone();
            worker.run_unlocked(
                move || data.packed(segment.range()),
                move |all: &mut P, worker, packed| {
                    let this = all.as_mut();
                    // If the peer has been lost, a later task fails the send.
                    if segment.is_last() && claim(&mut this.sending, peer, number, |_| true).is_err() {
                        return;
                    }
                    let token = this.writes.post_packed(worker, peer, packed, token, |worker, bytes| {
                        rendezvous::write(worker, peer, bytes, segment.to, (&written, &[]))
                    });
                    finish_send(worker, token.flatten());
                },
            );
        } else {
            let token = segment.answer(worker, peer, (&entry.data, key), &written, (&mut self.writes, token));
            finish_send(worker, token.flatten());
            if segment.is_last() {
                return None;
            }
        }
        Some(entry)
    }

    /// Takes a segment that the sender has written.
    pub fn written(&mut self, worker: &mut Worker, peer: Rank, number: u64, body: &[u8]) -> Result<()> {
        let mut entry = claim(&mut self.receiving, peer, number, |receive| receive.transfer.expects(body))?;
        if entry.transfer.carry(body) {
            self.receiving.push_with(|| Numbered { number, peer, entry });
            return Ok(());
        }
        match entry.transfer.receive() {
            Some(unpack) if entry.transfer.unpacks_in_tasks() => {
                self.receiving.push_with(|| Numbered { number, peer, entry });
                worker.run_unlocked(unpack, move |all: &mut P, worker, ()| {
                    // If the peer has been lost, a later task fails the receive.
                    if let Ok(entry) = claim(&mut all.as_mut().receiving, peer, number, |_| true) {
                        all.as_mut().finish_segment(worker, peer, number, entry);
                    }
                });
            }
            unpack => {
                unpack.into_iter().for_each(|unpack| unpack());
                self.finish_segment(worker, peer, number, entry);
            }
        }
        Ok(())
    }

    /// Goes on after a segment has reached the buffer.
    fn finish_segment(&mut self, worker: &mut Worker, peer: Rank, number: u64, mut entry: Receive) {
        if !entry.transfer.finish_segment() {
            return self.request_segments(worker, peer, number, entry);
        }
        entry.transfer.close(worker);
        entry.completion.finish(worker, entry.outcome);
    }

    /// Asks the receiver to drop the send that has this completion, unless a receive has matched it.
    pub fn withdraw(&mut self, worker: &mut Worker, completion: *const Completion) {
        let key = completion_key(completion);
        if let Some(send) = self.unmatched.find(|this| BY_COMPLETION.1(this) == key, &BY_COMPLETION, [key]) {
            worker.send(send.peer, &Control::new(wire::WITHDRAW, send.number), &[]);
        }
    }

    /// Ends a send that has nothing to write.
    pub fn end_send(&mut self, worker: &mut Worker, peer: Rank, number: u64, cancelled: bool) -> Result<()> {
        let send = claim(&mut self.unmatched, peer, number, |_| true)?;
        let (status, has_task) =
            (Status { cancelled, ..Status::default() }, matches!(send.registration, Registration::InTask(_)));
        Self::after_tasks(worker, has_task, move |worker| send.finish(worker, status));
        Ok(())
    }

    /// Whether a send waits for a receive to match it.
    #[inline]
    pub fn has_unmatched(&self) -> bool {
        !self.unmatched.is_empty()
    }

    /// Whether a matched message is still under way.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.sending.is_empty() || !self.receiving.is_empty() || !self.writes.is_empty() || !self.streams.is_empty()
    }

    /// Moves the streams on, and ends the sends whose data has left. True if anything moved.
    #[inline]
    pub fn advance(&mut self, worker: &mut Worker) -> bool {
        let streamed = !self.streams.is_empty() && self.streams.advance(worker, finish_send);
        (!self.writes.is_empty() && self.writes.poll(worker, finish_send)) | streamed
    }

    /// A peer that `is_expected` to send a message will answer a ready to send in that call. Waking it would only delay it.
    pub fn awaited(&self, is_expected: impl Fn(Rank) -> bool, visit: &mut dyn FnMut(Rank, Need)) {
        self.unmatched.sample(&Numbered::BY_PEER, |&Numbered { peer, .. }| {
            visit(peer, if is_expected(peer) { Need::Arrival } else { Need::Service });
        });
        self.sending.sample(&Numbered::BY_PEER, |send| visit(send.peer, Need::Service));
        self.receiving.sample(&Numbered::BY_PEER, |receive| visit(receive.peer, Need::Service));
        self.streams.peers().for_each(|peer| visit(peer, Need::Service));
        self.writes.peers().for_each(|peer| visit(peer, Need::Arrival));
    }

    pub fn describe(&self, stall: &mut Stall) {
        for Numbered { peer, entry: Send { tag, data, .. }, .. } in self.unmatched.iter() {
            stall.waits(format!("send of {} bytes to {peer}, tag {tag}: no receive matches it there", data.len()));
        }
        for Numbered { peer, entry: Receive { transfer, outcome, .. }, .. } in self.receiving.iter() {
            let (tag, len) = (outcome.status.tag, transfer.bytes());
            stall.waits(format!("receive from {peer}, tag {tag}: its {len} bytes have not come"));
        }
    }

    pub fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        for (lease, completion) in self.writes.remove_peer(peer).chain(self.streams.remove_peer(peer)).flatten() {
            drop(lease);
            completion.finish(worker, error.clone());
        }
        let sends = [&mut self.unmatched, &mut self.sending].into_iter();
        for Numbered { entry, .. } in sends.flat_map(|queue| queue.extract(|send| send.peer == peer)) {
            let is_registering = matches!(entry.registration, Registration::InTask(_));
            let (error, has_tasks) = (error.clone(), is_registering || entry.packs_in_tasks(entry.data.len()));
            Self::after_tasks(worker, has_tasks, move |worker| entry.finish(worker, error));
        }
        for Numbered { entry, .. } in self.receiving.extract(|receive| receive.peer == peer) {
            let error = error.clone();
            Self::after_tasks(worker, entry.transfer.unpacks_in_tasks(), move |worker| {
                entry.transfer.close(worker);
                entry.completion.finish(worker, error);
            });
        }
    }

    /// Runs `end` now or, if tasks may still use the buffer, after all of them.
    fn after_tasks(worker: &mut Worker, has_tasks: bool, end: impl FnOnce(&mut Worker) + std::marker::Send + 'static) {
        if has_tasks { worker.run_unlocked(|| (), |_: &mut P, worker, ()| end(worker)) } else { end(worker) }
    }
}
