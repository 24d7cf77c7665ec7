//! The sends and receives that are in a rendezvous. Each has a number, by which the packets of its peer name it.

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
    transfer::{Inbound, ReadyToSend, ReceiveBuffer, SendBuffer, Writes},
};
use std::sync::Arc;

/// What a pending write stands for: the completion of a send if it is that send's last write, and otherwise nothing.
pub(super) type SendToken = Option<Arc<Completion>>;

pub(super) fn finish_send(worker: &mut Worker, token: SendToken) {
    token.inspect(|completion| completion.finish(worker, Status::default()));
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
    completion: Arc<Completion>,
}

struct Receive {
    /// The sender's number for the message.
    send: u64,
    transfer: Inbound,
    outcome: Outcome,
    completion: Notice,
}

#[derive(Default)]
pub(super) struct Rendezvous {
    /// Numbers are never reused, so that a late withdrawal cannot meet another send.
    last_number: u64,
    /// The sends that no receive has answered yet.
    unmatched: Queue<Numbered<Send>>,
    /// The sends whose receiver has asked for some segments, but not yet for the last.
    sending: Queue<Numbered<Send>>,
    receiving: Queue<Numbered<Receive>>,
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

impl Rendezvous {
    #[inline(never)]
    pub fn start_send(&mut self, worker: &mut Worker, peer: Rank, envelope: Envelope, data: SendBuffer) -> Request {
        self.last_number += 1;
        let ready = Ready { send: self.last_number, transfer: ReadyToSend::new(worker, &data) };
        worker.send(peer, &Header::new(wire::READY_TO_SEND, envelope), bytemuck::bytes_of(&ready));
        let completion = Completion::new();
        let entry = Send { tag: envelope.tag, data, completion: completion.clone() };
        self.unmatched.push_with(|| Numbered { number: ready.send, peer, entry });
        Request::Pending(completion)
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
        let mut outcome = envelope.outcome(peer, transfer.bytes(), buffer.len());
        if let Some(data) = transfer.data() {
            buffer.unpack(0, &data[..outcome.status.bytes]);
            worker.send(peer, &Control::new(wire::RECEIVED, send), &[]);
            return completion.finish(worker, outcome);
        }
        let (transfer, registered) = Inbound::open(worker, peer, &transfer, buffer);
        outcome.error = registered.err().or(outcome.error);
        self.last_number += 1;
        self.request_segments(worker, peer, self.last_number, Receive { send, transfer, outcome, completion });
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
    pub fn write(
        &mut self,
        worker: &mut Worker,
        peer: Rank,
        number: u64,
        Clear { receive, segment }: Clear,
        writes: &mut Writes<SendToken>,
    ) -> Result<()> {
        let queue = if segment.offset == 0 { &mut self.unmatched } else { &mut self.sending };
        let entry = claim(queue, peer, number, |send| segment.fits(&send.data))?;
        let (token, written) =
            (segment.is_last().then(|| entry.completion.clone()), Control::new(wire::WRITTEN, receive));
        let token = segment.answer(worker, peer, &entry.data, &written, (writes, token));
        finish_send(worker, token.flatten());
        if !segment.is_last() {
            self.sending.push_with(|| Numbered { number, peer, entry });
        }
        Ok(())
    }

    pub fn written(&mut self, worker: &mut Worker, peer: Rank, number: u64, body: &[u8]) -> Result<()> {
        let mut entry = claim(&mut self.receiving, peer, number, |receive| receive.transfer.expects(body))?;
        if entry.transfer.receive(body) {
            entry.transfer.close(worker);
            entry.completion.finish(worker, entry.outcome);
        } else {
            self.request_segments(worker, peer, number, entry);
        }
        Ok(())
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
        send.completion.finish(worker, Status { cancelled, ..Status::default() });
        Ok(())
    }

    /// Whether a send waits for a receive to match it.
    #[inline]
    pub fn has_unmatched(&self) -> bool {
        !self.unmatched.is_empty()
    }

    /// Whether a matched message waits for a packet of its peer.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.sending.is_empty() || !self.receiving.is_empty()
    }

    /// A peer that `is_expected` to send a message will answer a ready to send in that call. Waking it would only delay it.
    pub fn awaited(&self, is_expected: impl Fn(Rank) -> bool, visit: &mut dyn FnMut(Rank, Need)) {
        self.unmatched.sample(&Numbered::BY_PEER, |&Numbered { peer, .. }| {
            visit(peer, if is_expected(peer) { Need::Arrival } else { Need::Service });
        });
        self.sending.sample(&Numbered::BY_PEER, |send| visit(send.peer, Need::Service));
        self.receiving.sample(&Numbered::BY_PEER, |receive| visit(receive.peer, Need::Service));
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
        let sends = [&mut self.unmatched, &mut self.sending].into_iter();
        for Numbered { entry, .. } in sends.flat_map(|queue| queue.extract(|send| send.peer == peer)) {
            entry.completion.finish(worker, error.clone());
        }
        for Numbered { entry, .. } in self.receiving.extract(|receive| receive.peer == peer) {
            entry.transfer.close(worker);
            entry.completion.finish(worker, error.clone());
        }
    }
}
