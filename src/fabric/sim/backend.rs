//! One rank's end of the simulated network.

use super::{
    Nic,
    network::{Arrival, Connection, Ends, Held, Network, Registration, with},
    scheduler::{self, Cue, now},
};
use crate::{
    Rank, Result,
    fabric::{
        Access, Backend, Capabilities, Events, LocalKey, Message, NO_SEQUENCE, Op, Posted, Regions, Remote, RemoteKey,
        WakeSource,
    },
};
use std::{collections::VecDeque, time::Duration};

/// Polls in a row at one virtual time, after which polling costs `POLL_COST`, so that a spinning thread lets time pass.
const FREE_POLLS: u32 = 16;
const POLL_COST: Duration = Duration::from_micros(1);

/// What a poll leaves for `receive`.
struct Found {
    bytes: Vec<u8>,
    is_aimed_write: bool,
}

/// The backend of one rank of the simulation that runs on this thread.
pub struct SimBackend {
    rank: Rank,
    found: VecDeque<(Rank, Found)>,
    current: Vec<u8>,
    /// The time of the last poll, and the polls at that time.
    polls: (Duration, u32),
}

impl SimBackend {
    pub fn new(rank: Rank) -> Self {
        Self { rank, found: VecDeque::new(), current: Vec::new(), polls: Default::default() }
    }

    fn maybe_lose_core(&self) {
        if let Some(time) = with(|network| network.chance(network.conditions.preemption).then(|| network.lateness())) {
            scheduler::park(time, None);
        }
    }
}

impl Network {
    fn check_post(&mut self, ends: Ends, op: &Op<'_>, serial: u64) {
        let is_numbered = serial != NO_SEQUENCE || !matches!(op, Op::Send { .. });
        let fault = match *op {
            _ if is_numbered && serial <= self.link(ends).last_serial => "a serial number that does not rise",
            _ if self.link(ends).connection == Connection::Closed => "an operation after a disconnect",
            Op::Send { head, body } if !(1..=self.conditions.max_message).contains(&(head.len() + body.len())) => {
                "a message that is empty or too long"
            }
            Op::Write { from: local, .. } | Op::Read { into: local, .. } if local.len == 0 => "an empty read or write",
            Op::Signal { at, .. } | Op::Add { at, .. } | Op::FetchAdd { at, .. } | Op::CompareSwap { at, .. }
                if !at.address().is_multiple_of(8) =>
            {
                if self.conditions.damage > 0 {
                    return self.break_link(ends);
                }
                "an operation on a word that is not aligned"
            }
            _ => return,
        };
        scheduler::fail(format!("{} posted {fault} to {}", ends.from, ends.to));
    }

    fn connect(&mut self, ends: Ends) {
        if !self.conditions.handshakes {
            self.link(ends).connection = Connection::Open;
            return;
        }
        self.link(ends).connection = Connection::Requested;
        let accept = move |network: &mut Self| {
            let time = now() + network.flight();
            network.at(time, ends, move |network| {
                network.link(ends).connection = Connection::Open;
                scheduler::notify(ends.from, Cue::Traffic);
            });
        };
        let time = now() + self.flight();
        self.at(time, ends, move |network| {
            network.deliver(ends, Arrival::Work(Box::new(accept)));
            network.wake_peer(ends.to);
        });
    }

    fn has_room(&mut self, ends: Ends, op: &Op<'_>) -> bool {
        if self.link(ends).connection == Connection::Unused {
            self.connect(ends);
        }
        if self.is_severed(ends) && !self.conditions.silent_death {
            self.break_link(ends);
        }
        let (depth, link) = (self.conditions.queue_depth, self.link(ends));
        let is_credited = !matches!(op, Op::Send { .. }) || link.unreceived < depth;
        link.connection == Connection::Open
            && link.under_way < depth
            && is_credited
            && !self.chance(self.conditions.refusals)
    }

    /// # Safety
    /// See [`Op`].
    unsafe fn take(&mut self, ends: Ends, op: &Op<'_>, serial: u64) -> Posted {
        let is_answered = matches!(op, Op::Read { .. } | Op::FetchAdd { .. } | Op::CompareSwap { .. } | Op::Flush);
        let is_pending = is_answered || self.chance(self.conditions.pending);
        let traffic = &mut self.node(ends.from).traffic;
        let (count, copy) = match *op {
            Op::Send { head, body } => (&mut traffic.messages, Some([head, body].concat())),
            Op::Write { from, .. } => {
                // SAFETY: by this function's contract.
                let copy = (!is_pending).then(|| unsafe { std::slice::from_raw_parts(from.ptr, from.len) }.to_vec());
                (&mut traffic.writes, copy)
            }
            Op::Read { .. } => (&mut traffic.reads, None),
            Op::Signal { .. } => (&mut traffic.signals, None),
            Op::Add { .. } | Op::FetchAdd { .. } | Op::CompareSwap { .. } => (&mut traffic.atomics, None),
            Op::Flush => (&mut traffic.flushes, None),
        };
        *count += 1;
        let link = self.link(ends);
        (link.last_serial, link.under_way) = (serial.max(link.last_serial), link.under_way + 1);
        link.unreceived += usize::from(matches!(op, Op::Send { .. }));
        link.unanswered += usize::from(is_answered);
        let op = match *op {
            Op::Send { .. } => Op::Send { head: &[], body: &[] },
            // SAFETY: only `Send` borrows anything.
            other => unsafe { std::mem::transmute::<Op<'_>, Op<'static>>(other) },
        };
        self.node(ends.from).held.push_back(Held { to: ends.to, op, copy, serial: is_pending.then_some(serial) });
        for word in [now().as_nanos() as u64, ends.from.0.into(), ends.to.0.into(), serial] {
            self.fingerprint = (self.fingerprint.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        if is_pending { Posted::Pending } else { Posted::Done }
    }
}

impl Backend for SimBackend {
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn start(&mut self, _secret: u128) -> Result<()> {
        Ok(())
    }

    fn capabilities(&self) -> Capabilities {
        match with(|network| (network.conditions.nic, network.conditions.max_message)) {
            (Nic::Offloaded, longest) => Capabilities::offloaded(longest),
            (_, longest) => Capabilities::software(longest, Some(longest / 4)),
        }
    }

    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)> {
        with(|network| {
            network.last_key += 1;
            let key = network.last_key;
            let registration = Registration { base: base.expose_provenance(), len, access };
            network.node(self.rank).registrations.insert(key, registration);
            Ok((LocalKey(key), RemoteKey(key)))
        })
    }

    fn deregister(&mut self, key: LocalKey) {
        if with(|network| network.node(self.rank).registrations.remove(&key.0)).is_none() {
            scheduler::fail(format!("{} ended a registration that is not live", self.rank));
        }
    }

    fn place(&mut self, peer: Rank, region: &Remote) {
        with(|network| network.link(Ends { from: peer, to: self.rank }).aim = region.network.0);
    }

    unsafe fn post(&mut self, peer: Rank, op: &Op<'_>, serial: u64) -> Result<Posted> {
        self.maybe_lose_core();
        let ends = Ends { from: self.rank, to: peer };
        Ok(with(|network| {
            network.check_post(ends, op, serial);
            // SAFETY: by this function's contract.
            if network.has_room(ends, op) { unsafe { network.take(ends, op, serial) } } else { Posted::Retry }
        }))
    }

    fn push(&mut self, _events: &mut Events) {
        with(|network| {
            while !network.node(self.rank).held.is_empty() {
                // A NIC takes all that it is given, where a socket may be full.
                if network.conditions.nic == Nic::Software && network.chance(network.conditions.sloth) {
                    break;
                }
                let held = network.node(self.rank).held.pop_front().expect("it is not empty");
                network.launch(self.rank, held);
            }
        });
    }

    fn poll(&mut self, _regions: &Regions, events: &mut Events) {
        self.polls = (now(), if self.polls.0 == now() { self.polls.1 + 1 } else { 0 });
        if self.polls.1 >= FREE_POLLS {
            scheduler::park(POLL_COST, Some(Cue::Traffic));
        }
        self.maybe_lose_core();
        let has_news = with(|network| {
            while let Some((from, arrival)) = network.node(self.rank).inbox.pop_front() {
                let ends = Ends { from, to: self.rank };
                match arrival {
                    Arrival::Message(_) | Arrival::Aimed(_) if network.link(ends).has_gap => {}
                    Arrival::Message(bytes) => self.found.push_back((from, Found { bytes, is_aimed_write: false })),
                    Arrival::Aimed(bytes) => self.found.push_back((from, Found { bytes, is_aimed_write: true })),
                    Arrival::Work(step) if network.is_up(ends) => {
                        step(network);
                        events.served = true;
                    }
                    Arrival::Work(_) => network.link(ends).has_gap = true,
                }
                if network.chance(network.conditions.sloth) {
                    break;
                }
            }
            let own = &mut network.node(self.rank).events;
            events.completed.append(&mut own.completed);
            events.failed.append(&mut own.failed);
            events.served || !self.found.is_empty() || !events.completed.is_empty() || !events.failed.is_empty()
        });
        if has_news {
            // What this thread takes may be what another of the rank waits for.
            scheduler::notify(self.rank, Cue::Traffic);
        }
    }

    fn receive(&mut self, _regions: &Regions, _events: &mut Events) -> Option<Message> {
        with(|network| {
            loop {
                let (from, Found { bytes, is_aimed_write }) = self.found.pop_front()?;
                if is_aimed_write {
                    network.land(Ends { from, to: self.rank }, &bytes);
                    continue;
                }
                let (depth, link) = (network.conditions.queue_depth, network.link(Ends { from, to: self.rank }));
                link.unreceived -= 1;
                if link.unreceived + 1 >= depth {
                    scheduler::notify(from, Cue::Traffic);
                }
                if network.node(self.rank).links.get(&from).is_none_or(|back| back.connection != Connection::Closed) {
                    self.current = bytes;
                    return Some(Message { from, bytes: self.current.as_slice() });
                }
            }
        })
    }

    fn is_busy(&self) -> bool {
        with(|network| !network.node(self.rank).held.is_empty())
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank)) {
        let peers: Vec<Rank> = with(|network| {
            let (nic, depth) = (network.conditions.nic, network.conditions.queue_depth);
            let links = network.nodes[self.rank.index()].links.iter();
            let waiting = links.filter(|(_, link)| match link.connection {
                Connection::Unused | Connection::Closed => false,
                Connection::Requested => true,
                Connection::Open => link.unreceived >= depth || nic == Nic::Software && link.unanswered > 0,
            });
            waiting.map(|(&peer, _)| peer).collect()
        });
        peers.into_iter().for_each(visit);
    }

    fn probe(&mut self, silent: &[Rank], _events: &mut Events) {
        with(|network| {
            for ends in silent.iter().map(|&to| Ends { from: self.rank, to }) {
                if network.is_severed(ends) {
                    network.break_link(ends);
                }
            }
        });
    }

    fn wake_peer(&mut self, peer: Rank) {
        with(|network| {
            network.node(self.rank).traffic.rings += 1;
            if !network.is_severed(Ends { from: self.rank, to: peer }) && !network.chance(network.conditions.lost_rings)
            {
                scheduler::at(now() + network.flight(), move || with(|network| network.wake_peer(peer)));
            }
        });
    }

    /// The progress thread of a simulated rank parks for [`Cue::Bell`] instead.
    fn wake_source(&mut self) -> Option<Box<dyn WakeSource>> {
        None
    }

    fn disconnect(&mut self, peer: Rank) {
        with(|network| {
            network.has_losses = true;
            network.link(Ends { from: self.rank, to: peer }).connection = Connection::Closed;
            let node = network.node(self.rank);
            node.held.retain(|held| held.to != peer);
            node.events.completed.retain(|(other, _)| *other != peer);
        });
    }
}

impl Drop for SimBackend {
    fn drop(&mut self) {
        if scheduler::current() == Some(self.rank) {
            with(|network| {
                network.node(self.rank).is_cut = true;
                network.link(Ends { from: self.rank, to: self.rank }).connection = Connection::Closed;
            });
        }
    }
}
