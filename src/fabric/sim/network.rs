//! The state of the simulated network: nodes, their registrations, and the connections between them.

use super::{
    Conditions, Nic,
    scheduler::{self, Cue},
};
use crate::{
    Rank,
    fabric::{
        Access, Local, LocalKey, Op, Remote,
        heap::{Heap, Mapping},
    },
};
use fastrand::Rng;
use rustc_hash::FxHashMap;
use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Weak,
    time::Duration,
};

/// The address space of a rank's heap, if it has shared memory. Only the pages that it touches cost memory.
const HEAP_SPAN: usize = 1 << 30;

/// What one rank has put on the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub messages: u64,
    pub writes: u64,
    pub reads: u64,
    pub signals: u64,
    pub atomics: u64,
    pub flushes: u64,
    pub wake_ups: u64,
    pub bytes: u64,
    /// The other ranks that it has posted to through the network.
    pub connections: usize,
    /// The other ranks that it has connected to through shared memory.
    pub local_peers: usize,
    /// Its registrations that are still live.
    pub registrations: usize,
    /// The shared memory that it has allocated so far, or 0 once it has left the job.
    pub shared_bytes: usize,
}

pub(super) type Step = Box<dyn FnOnce(&mut Network)>;

/// The two ends of an operation.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    pub from: Rank,
    pub to: Rank,
}

/// Bytes that the target takes in the order in which they were sent.
pub(super) enum Ordered {
    Message(Vec<u8>),
    /// A write by direct placement, which keeps its order with the messages.
    Placed(Vec<u8>),
}

pub(super) enum Arrival {
    Ordered(Ordered),
    /// Something that the target's software does when it polls.
    Work(Step),
}

pub(super) struct Registration {
    pub base: usize,
    pub len: usize,
    pub access: Access,
}

/// An operation that is taken, and waits for a push.
pub(super) struct Held {
    pub to: Rank,
    /// A message's bytes are in `copy`.
    pub op: Op<'static>,
    /// The bytes of a message, or of a write that was answered `Done`.
    pub copy: Option<Vec<u8>>,
    /// The sequence number, if it was answered `Pending`.
    pub sequence: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Unused,
    Requested,
    Open,
    /// The origin has disconnected.
    Closed,
}

/// One direction between two ranks.
#[derive(Default)]
pub(super) struct Connection {
    pub phase: Phase,
    /// The origin has been told that the connection is broken.
    pub broken: bool,
    /// An operation was dropped at the target, so no message behind it may be received.
    pub has_gap: bool,
    /// When the last write, signal or atomic takes effect, and the last message arrives.
    pub stores_until: Duration,
    pub messages_until: Duration,
    /// When the last write takes effect.
    pub writes_until: Duration,
    /// The atomics under way: the address of each, when it takes effect, and whether it fetches.
    pub atomics: Vec<(u64, Duration, bool)>,
    /// Operations that are taken and have not taken effect.
    pub under_way: usize,
    pub unreceived: usize,
    /// Operations whose completion needs an answer from the target.
    pub unanswered: usize,
    pub last_sequence: u64,
    /// The key of the region that the target has chosen for the origin's placed writes.
    pub placement: u64,
}

#[derive(Default)]
pub(super) struct Node {
    pub is_cut: bool,
    pub is_woken: bool,
    pub registrations: FxHashMap<u64, Registration>,
    pub connections: BTreeMap<Rank, Connection>,
    pub held: VecDeque<Held>,
    pub inbox: VecDeque<(Rank, Arrival)>,
    /// The operations that have completed and the connections that have broken since its last poll.
    pub completed: Vec<(Rank, u64)>,
    pub broken: Vec<Rank>,
    /// When its NIC has sent all that it was given.
    pub sending_until: Duration,
    /// The address of each NIC atomic in progress, and the value that the NIC believes to be there.
    pub open_atomics: slab::Slab<(usize, u64)>,
    pub traffic: Traffic,
    /// The network owns it, so that it is freed even if its rank is killed.
    heap: Option<Mapping>,
    pub allocator: Weak<Heap>,
}

impl Node {
    pub fn heap_span(&mut self) -> Range<usize> {
        self.heap.get_or_insert_with(|| Mapping::anonymous(HEAP_SPAN).expect("a heap can be mapped")).span()
    }
}

pub(super) struct Network {
    pub conditions: Conditions,
    pub rng: Rng,
    pub nodes: Vec<Node>,
    pub last_key: u64,
    pub fingerprint: u64,
    /// Whether an access outside a registration is excused. After a loss a rank may deregister memory that others still
    /// use, and damaged messages hold wrong addresses.
    pub has_losses: bool,
}

thread_local!(static NETWORK: RefCell<Network> = RefCell::new(Network::new(0, 0, Conditions::calm(Nic::Offloaded))));

pub(super) fn reset(seed: u64, ranks: usize, conditions: Conditions) {
    NETWORK.set(Network::new(seed, ranks, conditions));
}

pub(super) fn with<R>(work: impl FnOnce(&mut Network) -> R) -> R {
    NETWORK.with_borrow_mut(work)
}

/// A number below `bound`, from the simulation's seed.
pub fn random(bound: u64) -> u64 {
    with(|network| network.rng.u64(..bound))
}

/// A hash of every post so far and of its time. Two runs that share it took the same course.
pub fn fingerprint() -> u64 {
    with(|network| network.fingerprint)
}

/// What `rank` has posted so far.
pub fn traffic(rank: Rank) -> Traffic {
    with(|network| {
        let node = &network.nodes[rank.index()];
        let used = node.connections.iter().filter(|(peer, connection)| **peer != rank && connection.last_sequence > 0);
        let shared_bytes = node.allocator.upgrade().map_or(0, |heap| heap.handed_out());
        Traffic { shared_bytes, connections: used.count(), registrations: node.registrations.len(), ..node.traffic }
    })
}

/// Whether `rank` has been woken by a peer since the last call.
pub fn take_wake_up(rank: Rank) -> bool {
    with(|network| std::mem::take(&mut network.node(rank).is_woken))
}

/// Cuts `rank` off from all others, and drops what is under way.
pub fn cut(rank: Rank) {
    with(|network| {
        (network.node(rank).is_cut, network.has_losses) = (true, true);
        let ranks = (0..network.nodes.len() as u32).map(Rank).filter(|&other| other != rank);
        for ends in ranks.flat_map(|other| [Ends { from: rank, to: other }, Ends { from: other, to: rank }]) {
            if !network.conditions.silent_death && network.node(ends.from).connections.contains_key(&ends.to) {
                network.break_connection(ends);
            }
        }
    });
}

impl Network {
    fn new(seed: u64, ranks: usize, conditions: Conditions) -> Self {
        let nodes = std::iter::repeat_with(Node::default).take(ranks).collect();
        Self {
            conditions,
            rng: Rng::with_seed(seed),
            nodes,
            last_key: 0,
            fingerprint: 0,
            has_losses: conditions.damage > 0,
        }
    }

    pub fn node(&mut self, rank: Rank) -> &mut Node {
        &mut self.nodes[rank.index()]
    }

    pub fn connection(&mut self, ends: Ends) -> &mut Connection {
        self.node(ends.from).connections.entry(ends.to).or_default()
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        percent > 0 && self.rng.u8(..100) < percent
    }

    /// How late a step is.
    pub fn lateness(&mut self) -> Duration {
        let scale = if self.chance(self.conditions.stragglers) { 100 } else { 1 };
        Duration::from_nanos(self.rng.u64(..=scale * self.conditions.jitter.as_nanos() as u64))
    }

    /// The time for one crossing of the network.
    pub fn flight(&mut self) -> Duration {
        self.conditions.latency + self.lateness()
    }

    pub fn is_severed(&self, Ends { from, to }: Ends) -> bool {
        from != to && (self.nodes[from.index()].is_cut || self.nodes[to.index()].is_cut)
    }

    /// Whether the steps of operations between these ends still happen. Once false, it stays false.
    pub fn is_up(&mut self, ends: Ends) -> bool {
        let connection = self.connection(ends);
        connection.phase != Phase::Closed && !connection.broken && !self.is_severed(ends)
    }

    /// Tells the origin, after a while, that the target is gone.
    pub fn break_connection(&mut self, ends: Ends) {
        if !std::mem::replace(&mut self.connection(ends).broken, true) {
            scheduler::at(scheduler::now() + self.flight(), move || {
                with(|network| network.node(ends.from).broken.push(ends.to));
                scheduler::notify(ends.from, Cue::Traffic);
            });
        }
    }

    /// Takes a step at `time`, if the connection is still up.
    pub fn at(&mut self, time: Duration, ends: Ends, step: impl FnOnce(&mut Self) + 'static) {
        scheduler::at(time, move || with(|network| _ = network.is_up(ends).then(|| step(network))));
    }

    /// Puts something where the target's next poll finds it.
    pub fn deliver(&mut self, ends: Ends, arrival: Arrival) {
        self.node(ends.to).inbox.push_back((ends.from, arrival));
        scheduler::notify(ends.to, Cue::Traffic);
    }

    /// Wakes the target's progress thread after a while, unless the wake-up is lost.
    pub fn send_wake_up(&mut self, ends: Ends) {
        self.node(ends.from).traffic.wake_ups += 1;
        if !self.is_severed(ends) && !self.chance(self.conditions.lost_wake_ups) {
            scheduler::at(scheduler::now() + self.flight(), move || with(|network| network.wake_peer(ends.to)));
        }
    }

    pub fn wake_peer(&mut self, rank: Rank) {
        self.node(rank).is_woken = true;
        scheduler::notify(rank, Cue::WakeUp);
    }

    /// The target's address for an access, which must lie in a live registration.
    pub fn reach(&mut self, ends: Ends, remote: Remote, len: usize) -> Option<*mut u8> {
        let Ends { from, to } = ends;
        let fault = match self.node(to).registrations.get(&remote.network.0) {
            None => "that is not registered",
            Some(region) if region.access != Access::Target => "that is registered only as a source",
            Some(region) if region.base as u64 != remote.base => "with the key of another region",
            Some(region) if remote.offset.saturating_add(len as u64) > region.len as u64 => "past the region's end",
            Some(region) => return Some(std::ptr::with_exposed_provenance_mut(region.base + remote.offset as usize)),
        };
        if !self.has_losses {
            scheduler::fail(format!(
                "{from} reached {len} bytes at offset {} in memory of {to} {fault}",
                remote.offset
            ));
        }
        self.connection(ends).has_gap = true;
        self.break_connection(ends);
        None
    }

    /// Whether the origin's memory is still registered as its key claims.
    pub fn is_lent(&mut self, ends: Ends, local: Local, access: Access) -> bool {
        let is_lent = local.key == LocalKey::NONE
            || self.node(ends.from).registrations.get(&local.key.0).is_some_and(|region| {
                let covers =
                    region.base <= local.ptr.addr() && local.ptr.addr() + local.len <= region.base + region.len;
                covers && (region.access == Access::Target || access == Access::Source)
            });
        if !is_lent {
            let Ends { from, to } = ends;
            scheduler::fail(format!("a pending operation of {from} on {to} uses memory that its key does not cover"));
        }
        is_lent
    }
}
