//! The message protocol: it sends each message by its method, and delivers what arrives.

use super::{
    envelope::{Envelope, Pattern, Sender},
    fragments::{Destination, Fragments, Partial},
    matching::{Content, Match, Posted, Queues, Receipt, Unexpected},
    probes::Probes,
    rendezvous::Rendezvous,
    returned::{Relay, Returned},
    wire::{self, Control, First, Header, Ready},
};
use crate::{
    Error, ErrorKind, Rank, Result,
    engine::{
        Activity, Channel, Completion, Installed, Need, Notice, Outcome, Protocol, Request, Stall, Status, Worker,
    },
    error::{ensure, error},
    fabric::split,
    profile::events,
    transfer::{
        Batch, Credits, INLINE, LONGEST_PLACED, MESSAGE_HEADER, Method, MethodTables, Placements, ReceiveBuffer,
        SendBuffer, SendBytes,
        eager::{self, Data},
        placement,
        rendezvous::LONG,
    },
};
use rustc_hash::FxHashSet;
use std::{borrow::Cow, cell::LazyCell, time::Duration};

/// A stall report looks for a message that nearly matches, for this many receives.
const HINTS: usize = 8;

/// One in this many receives skips the fast path, so that the rest of the engine gets its turn.
const STREAK: u32 = 64;

/// When a send may finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As soon as its buffer is free.
    Standard,
    /// Not before a receive has matched it.
    Synchronous,
}

/// The bytes of the messages that each method has sent.
#[derive(Clone, Copy, Default)]
pub struct SentBytes {
    /// It lacks what the fast path has sent.
    pub inline: u64,
    pub eager: u64,
    pub placed: u64,
    pub rendezvous: u64,
}

/// A message that is on its way by direct placement.
struct Announced {
    envelope: Envelope,
    len: usize,
    /// The receive into whose buffer it is written. Without one it is staged, and then delivered like an eager message.
    receive: Option<Posted>,
}

/// The tagged messages of one rank.
pub struct Messages {
    pub(super) queues: Queues,
    pub(super) probes: Probes,
    pub(super) credits: Credits,
    /// The longest message that may take the fast path.
    pub(super) direct_limit: usize,
    pub(super) sent: SentBytes,
    methods: MethodTables,
    rendezvous: Rendezvous<Self>,
    placements: Placements<Announced>,
    fragments: Fragments,
    batch: Batch,
    /// The receives that take their data from a receive that was given up.
    relays: Vec<Relay>,
    /// The peers that have yet to answer a [`wire::CONFIRM`].
    unconfirmed: FxHashSet<Rank>,
    /// Counts the receives that have tried the fast path.
    streak: u32,
}

#[cold]
fn return_credit(worker: &mut Worker, peer: Rank, bytes: u32) {
    worker.send(peer, &Control::new(wire::CREDIT, bytes.into()), &[]);
}

/// Sends an eager message that does not fit one packet.
#[inline(never)]
fn send_fragments(worker: &mut Worker, peer: Rank, envelope: Envelope, data: &SendBuffer) {
    let first = First { header: Header::new(wire::FIRST, envelope), len: data.len() as u64 };
    let room = worker.capabilities(peer).max_message - size_of::<First>();
    data.send(worker, peer, &first, 0..room);
    eager::send_fragments(worker, peer, data, room..data.len(), |_, _, _| Control::new(wire::FRAGMENT, 0));
}

impl Messages {
    /// Starts a send, and pushes it unless it is part of a burst. `now` gives the time.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        worker: &mut Worker,
        (peer, envelope): (Rank, Envelope),
        data: &SendBuffer,
        mode: Mode,
        now: impl Fn() -> Duration,
    ) -> Result<Request> {
        worker.check(peer)?;
        let (len, table) = (data.len(), self.methods.get(worker, peer));
        let batches = table.batches();
        let request = match (table.choose_for(len, data.contiguous().is_some(), || worker.has_backlog(peer)), mode) {
            (method @ (Method::Inline | Method::Eager), Mode::Standard) if self.credits.try_spend(peer, len) => {
                *if method == Method::Inline { &mut self.sent.inline } else { &mut self.sent.eager } += len as u64;
                if len <= INLINE || len + MESSAGE_HEADER <= worker.capabilities(peer).max_message {
                    data.send(worker, peer, &Header::new(wire::EAGER, envelope), 0..len);
                } else {
                    send_fragments(worker, peer, envelope, data);
                }
                worker.check(peer)?;
                Request::DONE
            }
            (Method::DirectPlacement, Mode::Standard)
                if let Some(bytes) = data.contiguous()
                    && self.credits.try_spend(peer, len) =>
            {
                self.sent.placed += len as u64;
                self.send_placed(worker, peer, envelope, bytes)
            }
            _ => {
                self.sent.rendezvous = self.sent.rendezvous.wrapping_add(len as u64);
                events::raise(events::Kind::Rendezvous, peer, envelope.tag, len);
                let request = self.rendezvous.start_send(worker, peer, envelope, data.clone());
                worker.push();
                return Ok(request);
            }
        };
        if !batches {
            worker.push();
            return Ok(request);
        }
        if let Some(bytes) = self.credits.piggyback(peer) {
            return_credit(worker, peer, bytes);
        }
        Ok(self.batch.add(worker, peer, request, now))
    }

    #[inline(never)]
    fn send_placed(&mut self, worker: &mut Worker, peer: Rank, envelope: Envelope, data: SendBytes<'_>) -> Request {
        let (announcement, len) = (Header::new(wire::ANNOUNCE, envelope), (data.local().len as u64).to_ne_bytes());
        let write = placement::send(worker, peer, data, (&announcement, &len), (&Control::new(wire::PLACED, 0), &[]));
        if worker.is_complete(write) {
            return Request::DONE;
        }
        let completion = Completion::new();
        self.rendezvous.writes.track(worker, peer, write, Some((None, completion.clone())));
        worker.hints().arm_handover();
        Request::Pending(completion)
    }

    /// Gives the outcome of a receive that ends at once. Any other receive takes a `notice`.
    #[inline(always)]
    pub(super) fn start_receive(
        &mut self,
        worker: &mut Worker,
        pattern: Pattern,
        buffer: ReceiveBuffer,
        receipt: Option<Receipt>,
        notice: impl FnOnce() -> Notice,
    ) -> Option<Outcome> {
        if let Some(message) = self.queues.take_unexpected(&pattern) {
            if let Some(receipt) = receipt {
                let Unexpected { from, envelope, order, .. } = message;
                receipt.get_or_init(|| Match { from, envelope, len: message.status().bytes, order });
            }
            return self.deliver_unexpected(worker, message, buffer, notice);
        }
        if let Err(error) = pattern.check(worker) {
            return Some(error.into());
        }
        self.queues.post_with(pattern.context, pattern.has_wildcard(), || Posted {
            pattern,
            buffer,
            completion: notice(),
            receipt,
        });
        None
    }

    /// As [`Messages::start_receive`], for a message that is matched.
    pub(super) fn deliver_unexpected(
        &mut self,
        worker: &mut Worker,
        Unexpected { from, envelope, content, .. }: Unexpected,
        buffer: ReceiveBuffer,
        notice: impl FnOnce() -> Notice,
    ) -> Option<Outcome> {
        match content {
            Content::Data(data) if data.len() >= LONG => {
                Self::deliver_in_task(worker, (from, envelope), data.into_vec(), buffer, notice());
            }
            Content::Data(data) => return Some(self.deliver(worker, from, &envelope, &data, &buffer)),
            Content::Ready(ready) => self.rendezvous.start_receive(worker, (from, envelope), ready, buffer, notice()),
            Content::Returned(returned) => self.relay(worker, Relay::new(from, envelope, returned, buffer, notice())),
        }
        None
    }

    /// Hands the message of a receive that was given up to the next receive, or returns it to the unexpected ones.
    pub(super) fn give_back(&mut self, worker: &mut Worker, matched: Match, returned: Box<Returned>) {
        let Match { from, envelope, order, .. } = matched;
        match self.queues.take_posted_for(matched) {
            Some(next) => self.relay(worker, Relay::new(from, envelope, returned, next.buffer, next.completion)),
            None => self.queues.put_back(Unexpected { from, envelope, order, content: Content::Returned(returned) }),
        }
    }

    #[cold]
    fn relay(&mut self, worker: &mut Worker, mut relay: Relay) {
        if relay.advance(worker) != Activity::Idle {
            self.relays.push(relay);
        }
    }

    /// True if any has moved. They are tried oldest first, because one may wait for another.
    #[cold]
    fn advance_relays(&mut self, worker: &mut Worker) -> bool {
        let mut moved = false;
        self.relays.retain_mut(|relay| {
            let activity = relay.advance(worker);
            moved |= activity != Activity::Waiting;
            activity != Activity::Idle
        });
        moved
    }

    pub(super) fn ask_for_confirmations(&mut self, worker: &mut Worker, is_asked: impl Fn(Rank) -> bool) {
        for peer in worker.connected().filter(|&peer| is_asked(peer)).collect::<Vec<_>>() {
            if self.unconfirmed.insert(peer) {
                worker.send(peer, &Control::new(wire::CONFIRM, 0), &[]);
            }
        }
    }

    #[inline(always)]
    pub(super) fn may_take_fast_path(&mut self) -> bool {
        self.streak = (self.streak + 1) % STREAK;
        self.streak != 0
    }

    /// Counts messages on credit that the program has received, and returns their credit when that is due.
    #[inline(always)]
    pub(super) fn consume(&mut self, worker: &mut Worker, from: Rank, messages: usize, bytes: usize) {
        if let Some(bytes) = self.credits.consume(from, messages, bytes) {
            return_credit(worker, from, bytes);
        }
    }

    /// Copies a message that has arrived whole into its buffer.
    #[inline(always)]
    fn deliver(
        &mut self,
        worker: &mut Worker,
        from: Rank,
        envelope: &Envelope,
        data: &[u8],
        buffer: &ReceiveBuffer,
    ) -> Outcome {
        buffer.unpack(0, &data[..data.len().min(buffer.len())]);
        self.consume(worker, from, 1, data.len());
        envelope.outcome(from, data.len(), buffer.len())
    }

    /// As [`Messages::deliver`], for a long message. The copy is made without the lock.
    #[inline(never)]
    fn deliver_in_task(
        worker: &mut Worker,
        (from, envelope): (Rank, Envelope),
        data: Vec<u8>,
        buffer: ReceiveBuffer,
        completion: Notice,
    ) {
        let (len, outcome) = (data.len(), envelope.outcome(from, data.len(), buffer.len()));
        let copy = move || buffer.unpack(0, &data[..len.min(buffer.len())]);
        worker.run_unlocked(copy, move |this: &mut Self, worker, ()| {
            this.consume(worker, from, 1, len);
            completion.finish(worker, outcome);
        });
    }

    /// Delivers a message whose write has been placed, or keeps it for its receive.
    fn placed(&mut self, worker: &mut Worker, from: Rank) -> Result<()> {
        let (Announced { envelope, len, receive }, staged) = self.placements.end(worker, from)?;
        if let Some(receive) = receive {
            self.consume(worker, from, 1, len);
            receive.completion.finish(worker, envelope.status(len));
        } else if len < LONG {
            self.arrive(worker, from, envelope, staged.into());
        } else if let Some(receive) = self.queues.take_posted(from, &envelope, len) {
            Self::deliver_in_task(worker, (from, envelope), staged, receive.buffer, receive.completion);
        } else {
            self.queues.add_unexpected(from, envelope, Content::Data(staged.into()));
        }
        Ok(())
    }

    /// Takes a part of an eager message, and delivers or keeps the message if that was its last.
    fn add_fragment(&mut self, worker: &mut Worker, from: Rank, data: &[u8]) -> Result<()> {
        match self.fragments.add(from, data)? {
            Some(Partial { envelope, len, destination: Destination::Receive(receive), .. }) => {
                self.consume(worker, from, 1, len);
                receive.completion.finish(worker, envelope.outcome(from, len, receive.buffer.len()));
            }
            Some(Partial { envelope, destination: Destination::Kept(data), .. }) => {
                self.arrive(worker, from, envelope, data.into())
            }
            None => {}
        }
        Ok(())
    }

    /// Delivers a message that has arrived whole, or keeps it for its receive.
    #[inline(always)]
    fn arrive(&mut self, worker: &mut Worker, from: Rank, envelope: Envelope, data: Cow<'_, [u8]>) {
        match self.queues.take_posted(from, &envelope, data.len()) {
            Some(receive) => {
                let outcome = self.deliver(worker, from, &envelope, &data, &receive.buffer);
                receive.completion.finish(worker, outcome);
            }
            None => self.queues.add_unexpected(from, envelope, Content::data(data)),
        }
    }

    pub(super) fn cancel(&mut self, worker: &mut Worker, completion: *const Completion) {
        if let Some(probe) = self.probes.withdraw(completion) {
            return probe.finish(worker, Status { cancelled: true, ..Status::default() });
        }
        match self.queues.cancel(completion) {
            Some(receive) => receive.completion.finish(worker, Status { cancelled: true, ..Status::default() }),
            None => self.rendezvous.withdraw(worker, completion),
        }
    }

    /// Directs an announced write at the buffer of the matching receive, if one is posted and can take it.
    fn place(&mut self, worker: &mut Worker, from: Rank, envelope: Envelope, len: u64) -> Result<()> {
        ensure!(len <= LONGEST_PLACED as u64, Internal, "a message of {len} bytes is too long for direct placement");
        let (len, buffer) = (len as usize, self.queues.find_posted(from, &envelope).map(|receive| &receive.buffer));
        match self.placements.begin(worker, from, (buffer, 0..len), Announced { envelope, len, receive: None }) {
            Ok(Some(in_place)) => in_place.receive = self.queues.take_posted(from, &envelope, len),
            Ok(None) => {}
            Err(cause) if cause.kind() == ErrorKind::Resources => {
                return Err(error!(Resources, "{cause}; lower message.eager_limit"));
            }
            Err(cause) => return Err(cause),
        }
        Ok(())
    }

    /// Handles every packet but an eager message.
    #[inline(never)]
    fn receive_other(&mut self, worker: &mut Worker, from: Rank, kind: u8, message: &[u8]) -> Result<()> {
        if kind == wire::READY_TO_SEND {
            let (Header { envelope, .. }, body) = split(message)?;
            let ready: Ready = split(body)?.0;
            match self.queues.take_posted(from, &envelope, ready.transfer.bytes()) {
                Some(Posted { buffer, completion, .. }) => {
                    self.rendezvous.start_receive(worker, (from, envelope), ready, buffer, completion);
                }
                None => self.queues.add_unexpected(from, envelope, Content::Ready(ready)),
            }
            return Ok(());
        }
        if kind == wire::ANNOUNCE {
            let (Header { envelope, .. }, body) = split(message)?;
            return self.place(worker, from, envelope, split(body)?.0);
        }
        if kind == wire::FIRST {
            let (First { header: Header { envelope, .. }, len }, data) = split(message)?;
            let len = len as usize;
            self.fragments.begin((from, envelope), len, || self.queues.take_posted(from, &envelope, len))?;
            return self.add_fragment(worker, from, data);
        }
        let (Control { number, .. }, body) = split(message)?;
        match kind {
            wire::FRAGMENT => self.add_fragment(worker, from, body)?,
            wire::PLACED => self.placed(worker, from)?,
            wire::CLEAR_TO_SEND => self.rendezvous.write(worker, from, number, split(body)?.0)?,
            wire::WRITTEN => self.rendezvous.written(worker, from, number, body)?,
            wire::WITHDRAWN | wire::RECEIVED => {
                self.rendezvous.end_send(worker, from, number, kind == wire::WITHDRAWN)?
            }
            wire::CREDIT => self.credits.refund(from, number as u32),
            // The answer waits behind the tasks that earlier packets have started.
            wire::CONFIRM => worker.run_unlocked(
                || (),
                move |_: &mut Self, worker, ()| {
                    worker.send(from, &Control::new(wire::CONFIRMED, 0), &[]);
                },
            ),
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

impl AsMut<Rendezvous<Self>> for Messages {
    fn as_mut(&mut self) -> &mut Rendezvous<Self> {
        &mut self.rendezvous
    }
}

impl Installed for Messages {
    const CHANNEL: Channel = Channel::Message;

    fn new(worker: &Worker) -> Self {
        Self {
            queues: Queues::default(),
            probes: Probes::default(),
            rendezvous: Rendezvous::new(),
            placements: Placements::default(),
            fragments: Fragments::default(),
            batch: Batch::default(),
            relays: Vec::new(),
            unconfirmed: FxHashSet::default(),
            credits: Credits::for_messages(worker.settings(), worker.size()),
            methods: MethodTables::default(),
            direct_limit: worker.settings().message.eager_limit.0,
            sent: SentBytes::default(),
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
        let (Header { envelope, .. }, data) = split(message)?;
        self.arrive(worker, from, envelope, data.into());
        Ok(())
    }

    fn advance(&mut self, worker: &mut Worker) -> Activity {
        self.probes.advance(worker, &mut self.queues);
        let relayed = !self.relays.is_empty() && self.advance_relays(worker);
        let written = self.rendezvous.advance(worker);
        Activity::new(written | self.batch.end(worker) | relayed, self.is_busy())
    }

    #[inline]
    fn is_busy(&self) -> bool {
        self.queues.has_posted() || self.rendezvous.has_unmatched() || !self.is_settled() || !self.probes.is_empty()
    }

    /// A send or receive that nothing has matched does not hold the rank back, because its match may never come. The
    /// progress thread serves it while the rank waits for its peers to leave.
    #[inline]
    fn is_settled(&self) -> bool {
        !self.rendezvous.is_busy()
            && self.placements.is_empty()
            && self.fragments.is_empty()
            && self.batch.is_empty()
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
        self.placements.iter().for_each(|(peer, _)| visit(peer, Need::Service));
        self.fragments.iter().for_each(|(peer, _)| visit(peer, Need::Service));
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
            let near =
                (line < HINTS).then(|| self.queues.unexpected().find(|message| pattern.depends_on(message.from)));
            let near = near.flatten();
            let hint = near.map(|Unexpected { from, envelope, .. }| {
                let place = if envelope.context == pattern.context { "" } else { " on another communicator" };
                format!("; a message from {from} with tag {}{place} is waiting", envelope.tag)
            });
            stall.waits(format!("receive {pattern}: no message matches{}", hint.unwrap_or_default()));
        }
        self.rendezvous.describe(stall);
        let placed = self.placements.iter().map(|(peer, it)| (peer, it.envelope, it.len));
        for (peer, envelope, len) in placed.chain(self.fragments.iter().map(|(peer, it)| (peer, it.envelope, it.len))) {
            stall.waits(format!("message from {peer}, tag {}: its {len} bytes have not come", envelope.tag));
        }
        self.unconfirmed.iter().for_each(|peer| stall.waits(format!("{peer} has not taken the last messages")));
    }

    fn forget_peer(&mut self, peer: Rank) {
        self.credits.forget(peer);
    }

    fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        for receive in self.queues.take_depending_on(peer) {
            receive.completion.finish(worker, error.clone());
        }
        self.probes.advance(worker, &mut self.queues);
        self.unconfirmed.remove(&peer);
        self.rendezvous.peer_lost(worker, peer, error);
        if let Ok((Announced { receive: Some(receive), .. }, _)) = self.placements.end(worker, peer) {
            receive.completion.finish(worker, error.clone());
        }
        if let Some(Partial { destination: Destination::Receive(receive), .. }) = self.fragments.remove(peer) {
            receive.completion.finish(worker, error.clone());
        }
        // There may be no further pass, if the engine is closing.
        while self.advance_relays(worker) {}
    }
}
