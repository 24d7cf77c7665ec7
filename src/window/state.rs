//! One window, as the engine's lock guards it.
//!
//! Closing flushes all connections, meets the other members in a barrier, and then releases the memory. The engine
//! drives those steps, so a caller that drops a window need not stay.

use super::{
    agenda::{Agenda, Listing},
    barrier::{Barrier, Purpose},
    connection::{Connection, Mark},
    control::Lock,
    memory::ExposedMemory,
    server::Server,
    targets::{Ranks, Targets},
};
use crate::{Error, Rank, Result, engine::Worker, error::error};
use rustc_hash::FxHashMap;
use std::{sync::Arc, thread::ThreadId};

/// Marks that are not yet reached, each with the peer of its connection.
pub(super) type Marks = Vec<(Rank, Mark)>;

/// The connections to the targets that have been used.
pub(super) struct Connections {
    targets: Arc<Targets>,
    by_peer: FxHashMap<Rank, (Connection, Listing)>,
    /// The connections whose entries in the agenda may be out of date.
    changed: Vec<Rank>,
}

impl Connections {
    pub fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.by_peer.values().map(|(connection, _)| connection)
    }

    /// Runs `work` on the connection to a rank of the window.
    #[inline(always)]
    pub fn with<R>(&mut self, rank: usize, work: impl FnOnce(&mut Connection) -> R) -> R {
        let (targets, peer) = (&self.targets, self.targets.peer(rank));
        let new = || (Connection::new(peer, &targets.all[rank].address, targets.window), Listing::default());
        let (connection, listing) = self.by_peer.entry(peer).or_insert_with(new);
        let result = work(connection);
        if listing.is_outdated(connection) {
            self.changed.push(peer);
        }
        result
    }

    /// Takes a mark on every connection, and returns those that are not reached.
    pub fn mark_all(&mut self, worker: &mut Worker, take: impl Fn(&mut Connection, &mut Worker) -> Mark) -> Marks {
        let marks = self.by_peer.values_mut().filter_map(|(connection, listing)| {
            let mark = take(connection, worker);
            let is_pending = !connection.reach(worker, &mark) || connection.check(worker).is_err();
            self.changed.extend(listing.is_outdated(connection).then_some(connection.peer));
            is_pending.then_some((connection.peer, mark))
        });
        marks.collect()
    }

    /// Removes marks that are reached, and returns whether none is left.
    pub fn reach_all(&mut self, worker: &mut Worker, marks: &mut Marks) -> Result<bool> {
        while let Some((peer, mark)) = marks.last() {
            let (connection, _) = self.by_peer.get_mut(peer).expect("a mark has a connection");
            connection.check(worker).inspect_err(|_| self.changed.push(*peer))?;
            if !connection.reach(worker, mark) {
                return Ok(false);
            }
            marks.pop();
        }
        Ok(true)
    }

    pub fn take_reply(&mut self, from: Rank, data: &[u8]) -> Result<()> {
        self.changed.push(from);
        let entry = self.by_peer.get_mut(&from).ok_or_else(|| error!(Internal, "a window's reply to no request"))?;
        entry.0.take_reply(data)
    }

    /// Handles the completion of the sequence number for which the agenda had listed a connection.
    pub fn take_completion(&mut self, worker: &mut Worker, agenda: &mut Agenda, peer: Rank) -> bool {
        self.by_peer.get_mut(&peer).is_some_and(|(connection, listing)| {
            listing.for_completion = false;
            agenda.update(worker, self.targets.window, connection, listing)
        })
    }
}

/// What a caller waits for, which says whom to check for life and what to put in a stall report.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    /// Its operations on one target.
    Target(Rank),
    /// Its operations on all targets.
    Targets,
    Lock(Rank, Lock),
    /// Another CPU's accumulate on a target.
    Accumulate(Rank),
    Fence,
    /// The fence of that number, counted in one cache line.
    CacheLineFence(u64),
    Free,
    Post(Rank),
    /// The completes of the origins in [`State::exposed_to`].
    Completes,
    /// A counter, and the count that it must reach.
    Notification(usize, u64),
}

pub(super) enum Phase {
    Open,
    Flushing(Marks),
    InBarrier,
    Releasing,
}

/// A lock that a thread has requested by message, and that may not be granted yet.
#[derive(Clone, Copy)]
pub(super) struct RequestedLock {
    pub rank: usize,
    pub lock: Lock,
    pub thread: ThreadId,
}

/// The progress of the search for a lock's holders, for stall reports.
#[derive(Default)]
pub(super) struct Inquiry {
    /// The count of releases of this rank's lock when it last asked the members who holds it.
    pub asked_at: Option<u64>,
    /// The holders that this rank's latest report has named.
    pub named: usize,
}

pub(super) struct State {
    pub targets: Arc<Targets>,
    pub phase: Phase,
    pub connections: Connections,
    pub server: Server,
    pub barrier: Barrier,
    /// During an exposure epoch, the origins that may not have completed yet.
    pub exposed_to: Option<Ranks>,
    pub requested_locks: Vec<RequestedLock>,
    pub inquiry: Inquiry,
    /// The loss of any member.
    failure: Option<Error>,
    /// It is among the agenda's polled windows.
    pub is_polled: bool,
}

impl State {
    pub fn new(targets: Arc<Targets>, memory: ExposedMemory) -> Self {
        Self {
            phase: Phase::Open,
            connections: Connections { targets: targets.clone(), by_peer: FxHashMap::default(), changed: Vec::new() },
            server: Server::new(targets.clone(), memory),
            barrier: Barrier::default(),
            exposed_to: None,
            requested_locks: Vec::new(),
            inquiry: Inquiry::default(),
            failure: None,
            is_polled: false,
            targets,
        }
    }

    /// Fails if any member is lost.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// The answer of a wait that depends on every member: it fails if it is not done and a member is lost.
    #[inline]
    pub fn done_or_lost(&self, is_done: bool) -> Result<bool> {
        if is_done { Ok(true) } else { self.check().map(|()| false) }
    }

    /// Whether an origin has completed every epoch that this rank has posted to it.
    #[inline]
    pub fn has_completed(&self, origin: usize) -> bool {
        match self.targets.methods.all_mapped {
            true => !self.targets.pair(self.targets.own_control, origin).is_open(),
            false => self.server.origins.get(&self.targets.peer(origin)).is_none_or(|origin| origin.exposures <= 0),
        }
    }

    /// The origins for which the exposure epoch still waits.
    pub fn unfinished_origins(&self) -> impl Iterator<Item = Rank> {
        let origins = self.exposed_to.iter().flatten();
        origins.filter(|&&origin| !self.has_completed(origin)).map(|&origin| self.targets.peer(origin))
    }

    /// Begins to close the window, unless that has begun.
    pub fn close(&mut self, worker: &mut Worker) {
        if matches!(self.phase, Phase::Open) {
            self.barrier = Barrier::default();
            self.phase = Phase::Flushing(self.connections.mark_all(worker, Connection::flush));
        }
    }

    /// Goes on closing, and returns whether the barrier has just been passed.
    pub fn advance_closing(&mut self, worker: &mut Worker) -> bool {
        if let Phase::Flushing(marks) = &mut self.phase
            && self.connections.reach_all(worker, marks).unwrap_or(false)
        {
            self.phase = Phase::InBarrier;
        }
        self.is_in_closing_barrier() && self.barrier.advance(worker, &self.targets, Purpose::Close)
    }

    pub fn is_in_closing_barrier(&self) -> bool {
        matches!(self.phase, Phase::InBarrier) && self.failure.is_none()
    }

    /// Brings the agenda up to date with this window.
    #[inline(always)]
    pub fn update_agenda(&mut self, worker: &mut Worker, agenda: &mut Agenda) {
        while let Some(peer) = self.connections.changed.pop() {
            if let Some((connection, listing)) = self.connections.by_peer.get_mut(&peer) {
                agenda.update(worker, self.targets.window, connection, listing);
            }
        }
        let is_flushing = matches!(self.phase, Phase::Flushing(_)) && self.failure.is_none();
        if !self.is_polled && (self.server.has_blocked() || is_flushing) {
            self.is_polled = true;
            agenda.polled.push_back(self.targets.window);
        }
    }

    pub fn member_lost(&mut self, worker: &mut Worker, agenda: &mut Agenda, lost: Rank, error: &Error) {
        self.server.forget(lost);
        for (connection, listing) in self.connections.by_peer.values_mut() {
            // The lost rank may hold the lock that a blocked connection waits for.
            if connection.peer == lost || connection.may_be_blocked() {
                connection.fail(worker, error);
                agenda.update(worker, self.targets.window, connection, listing);
            }
        }
        self.failure.get_or_insert_with(|| error.clone());
        agenda.closing.remove(&self.targets.window);
    }
}
