//! One rank's end of the simulated network.

#![allow(unsafe_code)]

use super::{
    Nic,
    network::{Arrival, Ends, Held, Network, Ordered, Phase, Registration, with},
    scheduler::{self, Cue, now},
};
use crate::{
    Rank, Result,
    error::error,
    fabric::{
        Access, Backend, Capabilities, Events, LocalKey, Message, NO_SEQUENCE, Op, Posted, Regions, Registrar, Remote,
        RemoteKey,
    },
};
use std::{collections::VecDeque, sync::Arc, time::Duration};

/// After this many polls at one virtual time, each poll costs `POLL_COST`, so that a spinning thread lets time pass.
const FREE_POLLS: u32 = 16;
const POLL_COST: Duration = Duration::from_micros(1);

/// The backend of one rank of the simulation that runs on this thread.
pub struct SimBackend {
    node: Rank,
    /// The node of rank 0.
    first: u32,
    /// The messages and placed writes that a poll has left for `receive`.
    found: VecDeque<(Rank, Ordered)>,
    /// The message that the engine is reading.
    current: Vec<u8>,
    /// The time of the last poll, and the polls at that time.
    polls: (Duration, u32),
    registrar: Arc<SimRegistrar>,
}

/// Makes the registrations of one node.
struct SimRegistrar(Rank);

impl Registrar for SimRegistrar {
    unsafe fn register(&self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)> {
        with(|network| {
            network.last_key += 1;
            let key = network.last_key;
            let registration = Registration { base: base.expose_provenance(), len, access };
            network.node(self.0).registrations.insert(key, registration);
            Ok((LocalKey(key), RemoteKey(key)))
        })
    }

    fn deregister(&self, key: LocalKey) {
        if with(|network| network.node(self.0).registrations.remove(&key.0)).is_none() {
            scheduler::fail(format!("{} ended a registration that is not live", self.0));
        }
    }

    /// A cache would hit or miss as the allocator reuses addresses, so that a seed would not repeat its run.
    fn may_outlive_memory(&self) -> bool {
        false
    }

    fn copy_limit(&self) -> usize {
        with(|network| 4 * network.conditions.max_message)
    }
}

impl SimBackend {
    pub fn new(node: Rank, first: u32) -> Self {
        let ((found, current, polls), registrar) = (Default::default(), Arc::new(SimRegistrar(node)));
        Self { node, first, found, current, polls, registrar }
    }

    /// The direction from this rank to a peer.
    fn ends(&self, peer: Rank) -> Ends {
        Ends { from: self.node, to: Rank(self.first + peer.0) }
    }

    /// This rank's name for the peer at a node.
    fn name_of(&self, node: Rank) -> Rank {
        Rank(node.0 - self.first)
    }

    fn maybe_lose_core(&self) {
        if let Some(time) = with(|network| network.chance(network.conditions.preemption).then(|| network.lateness())) {
            scheduler::park(time, None);
        }
    }
}

impl Network {
    fn check_post(&mut self, ends: Ends, op: &Op<'_>, sequence: u64) {
        let is_numbered = sequence != NO_SEQUENCE || !matches!(op, Op::Send { .. });
        let fault = match *op {
            _ if is_numbered && sequence <= self.connection(ends).last_sequence => {
                "a sequence number that does not rise"
            }
            _ if self.connection(ends).phase == Phase::Closed => "an operation after a disconnect",
            Op::Send { head, body } if !(1..=self.conditions.max_message).contains(&(head.len() + body.len())) => {
                "a message that is empty or too long"
            }
            Op::Write { from: local, .. } | Op::Read { into: local, .. } if local.len == 0 => "an empty read or write",
            Op::Signal { at, .. } | Op::Add { at, .. } | Op::FetchAdd { at, .. } | Op::CompareSwap { at, .. }
                if !at.address().is_multiple_of(8) =>
            {
                if self.conditions.damage > 0 {
                    return self.break_connection(ends);
                }
                "an operation on a word that is not aligned"
            }
            _ => return,
        };
        scheduler::fail(format!("{} posted {fault} to {}", ends.from, ends.to));
    }

    fn connect(&mut self, ends: Ends) {
        if !self.conditions.handshakes {
            self.connection(ends).phase = Phase::Open;
            return;
        }
        self.connection(ends).phase = Phase::Requested;
        let accept = move |network: &mut Self| {
            let time = now() + network.flight();
            network.at(time, ends, move |network| {
                network.connection(ends).phase = Phase::Open;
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
        if self.connection(ends).phase == Phase::Unused {
            self.connect(ends);
        }
        if self.is_severed(ends) && !self.conditions.silent_death {
            self.break_connection(ends);
        }
        let (depth, connection) = (self.conditions.queue_depth, self.connection(ends));
        let is_credited = !matches!(op, Op::Send { .. }) || connection.unreceived < depth;
        connection.phase == Phase::Open
            && connection.under_way < depth
            && is_credited
            && !self.chance(self.conditions.refusals)
    }

    /// # Safety
    /// See [`Op`].
    unsafe fn take(&mut self, ends: Ends, op: &Op<'_>, sequence: u64) -> Posted {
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
        let connection = self.connection(ends);
        (connection.last_sequence, connection.under_way) =
            (sequence.max(connection.last_sequence), connection.under_way + 1);
        connection.unreceived += usize::from(matches!(op, Op::Send { .. }));
        connection.unanswered += usize::from(is_answered);
        let op = match *op {
            Op::Send { .. } => Op::Send { head: &[], body: &[] },
            // SAFETY: only `Send` borrows anything.
            other => unsafe { std::mem::transmute::<Op<'_>, Op<'static>>(other) },
        };
        self.node(ends.from).held.push_back(Held { to: ends.to, op, copy, sequence: is_pending.then_some(sequence) });
        for word in [now().as_nanos() as u64, ends.from.0.into(), ends.to.0.into(), sequence] {
            self.fingerprint = (self.fingerprint.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        if is_pending { Posted::Pending } else { Posted::Done }
    }
}

impl Backend for SimBackend {
    fn address(&self) -> Vec<u8> {
        self.node.0.to_ne_bytes().to_vec()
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
        // SAFETY: both functions have the same contract.
        unsafe { self.registrar.register(base, len, access) }
    }

    fn deregister(&mut self, key: LocalKey) {
        self.registrar.deregister(key);
    }

    fn registrar(&self) -> Option<Arc<dyn Registrar>> {
        with(|network| network.conditions.nic == Nic::Offloaded).then(|| self.registrar.clone() as _)
    }

    fn place(&mut self, peer: Rank, region: &Remote) {
        with(|network| {
            network.connection(Ends { from: self.ends(peer).to, to: self.node }).placement = region.network.0
        });
    }

    unsafe fn post(&mut self, peer: Rank, op: &Op<'_>, sequence: u64) -> Result<Posted> {
        self.maybe_lose_core();
        let ends = self.ends(peer);
        Ok(with(|network| {
            network.check_post(ends, op, sequence);
            // SAFETY: by this function's contract.
            if network.has_room(ends, op) { unsafe { network.take(ends, op, sequence) } } else { Posted::Retry }
        }))
    }

    fn push(&mut self, _events: &mut Events) {
        with(|network| {
            while !network.node(self.node).held.is_empty() {
                // A NIC takes all that it is given, where a socket may be full.
                if network.conditions.nic == Nic::Software && network.chance(network.conditions.sloth) {
                    break;
                }
                let held = network.node(self.node).held.pop_front().expect("it is not empty");
                network.launch(self.node, held);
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
            while let Some((from, arrival)) = network.node(self.node).inbox.pop_front() {
                let ends = Ends { from, to: self.node };
                match arrival {
                    Arrival::Ordered(_) if network.connection(ends).has_gap => {}
                    Arrival::Ordered(bytes) => self.found.push_back((from, bytes)),
                    Arrival::Work(step) if network.is_up(ends) => {
                        step(network);
                        events.served = true;
                    }
                    Arrival::Work(_) => network.connection(ends).has_gap = true,
                }
                if network.chance(network.conditions.sloth) {
                    break;
                }
            }
            let own = network.node(self.node);
            events.completed.extend(own.completed.drain(..).map(|(node, sequence)| (self.name_of(node), sequence)));
            let broken = |peer| (peer, error!(PeerLost, "the connection to {peer} is broken"));
            events.failed.extend(own.broken.drain(..).map(|node| broken(self.name_of(node))));
            events.served || !self.found.is_empty() || !events.completed.is_empty() || !events.failed.is_empty()
        });
        if has_news {
            // What this thread takes may be what another of the rank waits for.
            scheduler::notify(self.node, Cue::Traffic);
        }
    }

    fn receive(&mut self, _regions: &Regions, _events: &mut Events) -> Option<Message> {
        with(|network| {
            loop {
                let (from, arrival) = self.found.pop_front()?;
                let bytes = match arrival {
                    Ordered::Message(bytes) => bytes,
                    Ordered::Placed(bytes) => {
                        network.place(Ends { from, to: self.node }, &bytes);
                        continue;
                    }
                };
                let (depth, connection) =
                    (network.conditions.queue_depth, network.connection(Ends { from, to: self.node }));
                connection.unreceived -= 1;
                if connection.unreceived + 1 >= depth {
                    scheduler::notify(from, Cue::Traffic);
                }
                if network.node(self.node).connections.get(&from).is_none_or(|back| back.phase != Phase::Closed) {
                    self.current = bytes;
                    return Some(Message { from: self.name_of(from), bytes: self.current.as_slice() });
                }
            }
        })
    }

    fn is_busy(&self) -> bool {
        with(|network| !network.node(self.node).held.is_empty())
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank)) {
        let peers: Vec<Rank> = with(|network| {
            let (nic, depth) = (network.conditions.nic, network.conditions.queue_depth);
            let connections = network.nodes[self.node.index()].connections.iter();
            let waiting = connections.filter(|(_, connection)| match connection.phase {
                Phase::Unused | Phase::Closed => false,
                Phase::Requested => true,
                Phase::Open => connection.unreceived >= depth || nic == Nic::Software && connection.unanswered > 0,
            });
            waiting.map(|(&node, _)| self.name_of(node)).collect()
        });
        peers.into_iter().for_each(visit);
    }

    fn probe(&mut self, silent: &[Rank], _events: &mut Events) {
        with(|network| {
            for ends in silent.iter().map(|&peer| self.ends(peer)) {
                if network.is_severed(ends) {
                    network.break_connection(ends);
                }
            }
        });
    }

    fn wake_peer(&mut self, peer: Rank) {
        with(|network| network.send_wake_up(self.ends(peer)));
    }

    fn disconnect(&mut self, peer: Rank) {
        let ends = self.ends(peer);
        with(|network| {
            network.has_losses = true;
            network.connection(ends).phase = Phase::Closed;
            let node = network.node(self.node);
            node.held.retain(|held| held.to != ends.to);
            node.completed.retain(|(other, _)| *other != ends.to);
        });
    }
}

impl Drop for SimBackend {
    fn drop(&mut self) {
        if scheduler::current() == Some(self.node) {
            with(|network| {
                network.node(self.node).is_cut = true;
                network.connection(Ends { from: self.node, to: self.node }).phase = Phase::Closed;
            });
        }
    }
}
