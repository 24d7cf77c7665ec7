//! The message protocol: the way that each message takes, and its delivery.

use super::{
    Envelope, Mode, Pattern, Sender,
    burst::Burst,
    credit::Credit,
    give_back::{Match, Receipt, Relay},
    landing::{self, Landing, Landings, Place},
    matching::{Arrived, Content, Posted, Queues},
    probes::Probes,
    rendezvous::Rendezvous,
    wire::{self, Control, Eager},
};
use crate::{
    Error, Rank, Result,
    datatype::{Sink, Source},
    engine::{
        Activity, Channel, Completion, Installed, Need, Notice, Outcome, Protocol, Request, Stall, Status, Worker,
    },
    error::error,
    fabric::{self, Remote, split},
};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use std::{cell::LazyCell, slice, time::Duration};

/// For so many receives a stall report looks for a message that nearly matches.
const HINTS: usize = 8;

/// The tagged messages of one rank.
pub struct Messages {
    pub(super) queues: Queues,
    pub(super) probes: Probes,
    rendezvous: Rendezvous,
    landings: Landings,
    burst: Burst,
    /// The receives that wait for the data of a receive that was given up.
    relays: Vec<Relay>,
    /// The peers that have yet to answer a [`wire::CONFIRM`].
    unconfirmed: FxHashSet<Rank>,
    pub(super) credit: Credit,
    /// Counts the tries of [`super::direct::receive`] and [`super::direct::drain`].
    pub(super) streak: u32,
}

/// The outcome of a receive of `len` bytes into `room`.
#[inline]
pub(super) fn received(from: Rank, envelope: &Envelope, len: usize, room: usize) -> Outcome {
    #[cold]
    fn truncated(from: Rank, tag: i32, len: usize, room: usize) -> Error {
        error!(Truncated, "the message from {from} with tag {tag} has {len} bytes, but the buffer has room for {room}")
    }
    Outcome {
        status: envelope.status(len.min(room)),
        error: (len > room).then(|| truncated(from, envelope.tag, len, room)),
    }
}

impl Messages {
    /// Starts a send, and pushes it unless it is part of a burst. `now` gives the time.
    #[inline(always)]
    pub(super) unsafe fn send(
        &mut self,
        worker: &mut Worker,
        (peer, envelope): (Rank, Envelope),
        data: &Source,
        mode: Mode,
        now: impl Fn() -> Duration,
    ) -> Result<Request> {
        worker.check(peer)?;
        let len = data.len();
        let is_eager = mode == Mode::Standard && self.credit.covers(peer, len);
        let is_long = landing::suits(worker, peer, len);
        let request = if is_eager && is_long {
            self.announce(worker, peer, envelope, data)
        } else if is_eager && (len <= 1024 || len + size_of::<Eager>() <= worker.capabilities(peer).max_message) {
            self.credit.charge(peer, len);
            let head = Eager::new(wire::EAGER, envelope);
            // SAFETY: the caller lends the buffer.
            unsafe {
                match data.as_contiguous().filter(|_| len > 0) {
                    Some(bytes) => worker.send(peer, &head, slice::from_raw_parts(bytes, len)),
                    None => send_packed(worker, peer, &head, data),
                }
            };
            worker.check(peer)?;
            Request::DONE
        } else {
            let request = self.rendezvous.offer(worker, peer, envelope, data.clone());
            worker.push();
            return Ok(request);
        };
        if !worker.capabilities(peer).cpu_per_packet {
            worker.push();
            return Ok(request);
        }
        self.credit.give_along(worker, peer);
        let is_held = self.burst.holds(worker, peer, now);
        Ok(if is_held && matches!(request, Request::Done(_)) { self.burst.request() } else { request })
    }

    #[inline(never)]
    fn announce(&mut self, worker: &mut Worker, peer: Rank, envelope: Envelope, data: &Source) -> Request {
        let (len, completion) = (data.len(), Completion::new());
        self.credit.charge(peer, len);
        worker.send(peer, &Eager::new(wire::ANNOUNCE, envelope), &(len as u64).to_ne_bytes());
        let landed = Control::new(wire::LANDED, 0);
        self.rendezvous.write_then(worker, peer, (data, 0..len), Remote::PLACED, landed, Some(completion.clone()));
        if completion.is_done() {
            return Request::DONE;
        }
        worker.arm_handover();
        Request::Pending(completion)
    }

    /// Gives the outcome of a receive that ends at once, and else takes a `notice` for it.
    #[inline(always)]
    pub(super) unsafe fn receive_into(
        &mut self,
        worker: &mut Worker,
        pattern: Pattern,
        buffer: Sink,
        receipt: Option<Receipt>,
        notice: impl FnOnce() -> Notice,
    ) -> Option<Outcome> {
        if let Some(message) = self.queues.take_arrived(&pattern) {
            if let Some(receipt) = receipt {
                let Arrived { from, envelope, order, .. } = message;
                receipt.get_or_init(|| Match { from, envelope, len: message.status().bytes, order });
            }
            // SAFETY: the caller lends the buffer.
            return unsafe { self.deliver_arrived(worker, message, buffer, notice) };
        }
        if let Err(error) = pattern.check(worker) {
            return Some(error.into());
        }
        self.queues.post_with(pattern.context, || Posted { pattern, buffer, completion: notice(), receipt });
        None
    }

    /// As [`Messages::receive_into`], for a message that is matched.
    pub(super) unsafe fn deliver_arrived(
        &mut self,
        worker: &mut Worker,
        Arrived { from, envelope, content, .. }: Arrived,
        buffer: Sink,
        notice: impl FnOnce() -> Notice,
    ) -> Option<Outcome> {
        match content {
            // SAFETY: the caller lends the buffer.
            Content::Data(data) => Some(unsafe { self.deliver(worker, from, &envelope, &data, &buffer) }),
            Content::Offer(offer) => {
                self.rendezvous.accept(worker, from, envelope, offer, buffer, notice());
                None
            }
            Content::Returned(returned) => {
                self.relay(worker, Relay { from, envelope, returned, buffer, completion: notice() });
                None
            }
        }
    }

    #[cold]
    pub(super) fn relay(&mut self, worker: &mut Worker, relay: Relay) {
        if !relay.try_finish(worker) {
            self.relays.push(relay);
        }
    }

    /// True if any has ended. They are tried oldest first, because one may wait for another.
    #[cold]
    fn finish_relays(&mut self, worker: &mut Worker) -> bool {
        self.relays.extract_if(.., |relay| relay.try_finish(worker)).count() > 0
    }

    pub(super) fn ask_for_confirmations(&mut self, worker: &mut Worker) {
        for peer in worker.connected().collect::<Vec<_>>() {
            if self.unconfirmed.insert(peer) {
                worker.send(peer, &Control::new(wire::CONFIRM, 0), &[]);
            }
        }
    }

    /// Copies a short message into its buffer, and gives its credit back.
    #[inline(always)]
    unsafe fn deliver(
        &mut self,
        worker: &mut Worker,
        from: Rank,
        envelope: &Envelope,
        data: &[u8],
        buffer: &Sink,
    ) -> Outcome {
        let taken = &data[..data.len().min(buffer.len())];
        // SAFETY: the receive lends the buffer, and `taken` fits.
        unsafe {
            match buffer.as_contiguous() {
                Some(to) => fabric::copy(taken.as_ptr(), to, taken.len()),
                None => buffer.write(0, taken),
            }
        }
        self.credit.discharge(worker, from, data.len());
        received(from, envelope, data.len(), buffer.len())
    }

    /// Delivers a message that has come whole, or keeps it for its receive.
    #[inline(always)]
    fn arrive<D>(&mut self, worker: &mut Worker, from: Rank, envelope: Envelope, data: D)
    where
        D: AsRef<[u8]> + Into<SmallVec<[u8; 32]>>,
    {
        match self.queues.take_posted(from, &envelope, data.as_ref().len()) {
            Some(receive) => {
                // SAFETY: the receive lends its buffer until it is finished.
                let outcome = unsafe { self.deliver(worker, from, &envelope, data.as_ref(), &receive.buffer) };
                receive.completion.finish(worker, outcome);
            }
            None => self.queues.arrive(from, envelope, Content::Data(data.into())),
        }
    }

    pub(super) fn cancel(&mut self, worker: &mut Worker, completion: *const Completion) {
        match self.queues.cancel(completion) {
            Some(receive) => receive.completion.finish(worker, Status { cancelled: true, ..Status::default() }),
            None => self.rendezvous.withdraw(worker, completion),
        }
    }

    #[inline(never)]
    fn receive_other(&mut self, worker: &mut Worker, from: Rank, kind: u8, message: &[u8]) -> Result<()> {
        if kind == wire::OFFER {
            let (Eager { envelope, .. }, rest) = split(message)?;
            let offer: wire::Offer = split(rest)?.0;
            match self.queues.take_posted(from, &envelope, offer.len as usize) {
                Some(Posted { buffer, completion, .. }) => {
                    self.rendezvous.accept(worker, from, envelope, offer, buffer, completion);
                }
                None => self.queues.arrive(from, envelope, Content::Offer(offer)),
            }
            return Ok(());
        }
        if kind == wire::ANNOUNCE {
            let (Eager { envelope, .. }, rest) = split(message)?;
            return self.landings.begin(worker, &mut self.queues, from, envelope, split(rest)?.0);
        }
        let (Control { number, .. }, rest) = split(message)?;
        match kind {
            wire::LANDED => {
                let Landing { envelope, len, place } = self.landings.end(worker, from)?;
                match place {
                    Place::Aside(data) => self.arrive(worker, from, envelope, data),
                    Place::Receive(receive) => {
                        self.credit.discharge(worker, from, len);
                        receive.completion.finish(worker, envelope.status(len));
                    }
                }
            }
            wire::ACCEPT => return self.rendezvous.write(worker, from, number, split(rest)?.0),
            wire::WRITTEN => return self.rendezvous.written(worker, from, number, rest),
            wire::WITHDRAWN => return self.rendezvous.end_offer(worker, from, number, true),
            wire::TAKEN => return self.rendezvous.end_offer(worker, from, number, false),
            wire::CREDIT => self.credit.regain(from, number),
            wire::CONFIRM => _ = worker.send(from, &Control::new(wire::CONFIRMED, 0), &[]),
            wire::CONFIRMED => _ = self.unconfirmed.remove(&from),
            wire::WITHDRAW => {
                if self.queues.withdraw(from, number) {
                    worker.send(from, &Control::new(wire::WITHDRAWN, number), &[]);
                }
            }
            _ => return Err(error!(Internal, "a message of unknown kind {kind}")),
        }
        Ok(())
    }

    /// Visits a pattern for each sender, or group of senders, that a receive or a probe waits for.
    fn senders(&self, mut visit: impl FnMut(&Pattern)) {
        self.queues.senders(&mut visit);
        self.probes.iter().for_each(visit);
    }
}

#[inline(never)]
unsafe fn send_packed(worker: &mut Worker, peer: Rank, head: &Eager, data: &Source) -> crate::engine::SequenceNumber {
    // SAFETY: the caller lends the buffer.
    worker.send(peer, head, &unsafe { data.to_vec() })
}

impl Installed for Messages {
    const CHANNEL: Channel = Channel::Message;

    fn new(worker: &Worker) -> Self {
        Self {
            queues: Queues::default(),
            probes: Probes::default(),
            rendezvous: Rendezvous::default(),
            landings: Landings::default(),
            burst: Burst::default(),
            relays: Vec::new(),
            unconfirmed: FxHashSet::default(),
            credit: Credit::new(worker),
            streak: 0,
        }
    }
}

impl Protocol for Messages {
    fn receive(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<()> {
        let ([_, kind], _) = split::<[u8; 2]>(message)?;
        if kind != wire::EAGER {
            return self.receive_other(worker, from, kind, message);
        }
        let (Eager { envelope, .. }, data) = split(message)?;
        self.arrive(worker, from, envelope, data);
        Ok(())
    }

    fn advance(&mut self, worker: &mut Worker) -> Activity {
        self.probes.expire(worker);
        let relayed = !self.relays.is_empty() && self.finish_relays(worker);
        Activity::new(self.rendezvous.advance(worker) | self.burst.end(worker) | relayed, self.is_busy())
    }

    #[inline]
    fn is_busy(&self) -> bool {
        self.queues.has_posted() || self.rendezvous.has_offers() || !self.is_settled() || !self.probes.is_empty()
    }

    /// A send or receive that nothing has matched does not hold the rank back, because its match may never come. The
    /// progress thread serves it while the rank waits for its peers to leave.
    #[inline]
    fn is_settled(&self) -> bool {
        !(self.rendezvous.is_busy() || self.landings.is_busy() || self.burst.is_busy())
            && self.relays.is_empty()
            && self.unconfirmed.is_empty()
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        self.senders(|pattern| pattern.awaited(visit));
        let senders = LazyCell::new(|| {
            let mut named = FxHashSet::default();
            self.senders(|pattern| {
                named.extend(if let Sender::One(rank) = pattern.sender { Some(rank) } else { None })
            });
            named
        });
        self.rendezvous.awaited(|peer| senders.contains(&peer), visit);
        self.landings.awaited(visit);
        self.unconfirmed.iter().for_each(|&peer| visit(peer, Need::Service));
    }

    fn awaits_anyone(&self) -> bool {
        let mut found = false;
        self.senders(|pattern| found |= pattern.awaits_anyone());
        found
    }

    fn describe(&mut self, _: &mut Worker, stall: &mut Stall) {
        for (line, pattern) in
            self.queues.posted().map(|receive| &receive.pattern).chain(self.probes.iter()).enumerate()
        {
            let near = (line < HINTS).then(|| self.queues.arrived().find(|message| pattern.depends_on(message.from)));
            let near = near.flatten();
            let hint = near.map(|Arrived { from, envelope, .. }| {
                let place = if envelope.context == pattern.context { "" } else { " on another communicator" };
                format!("; a message from {from} with tag {}{place} is waiting", envelope.tag)
            });
            stall.waits(format!("receive {pattern}: no message matches{}", hint.unwrap_or_default()));
        }
        self.rendezvous.describe(stall);
        self.landings.describe(stall);
        self.unconfirmed.iter().for_each(|peer| stall.waits(format!("{peer} has not taken the last messages")));
    }

    fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        for receive in self.queues.take_depending_on(peer) {
            receive.completion.finish(worker, error.clone());
        }
        self.unconfirmed.remove(&peer);
        self.rendezvous.peer_lost(worker, peer, error);
        self.landings.peer_lost(worker, peer, error);
        self.finish_relays(worker);
    }
}
