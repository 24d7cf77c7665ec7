//! One window, as the engine's lock guards it.
//!
//! Closing flushes all connections, meets the other members in a barrier, and then releases the memory. The engine
//! drives those steps, so a caller that drops a window need not stay.

use super::{
    agenda::Agenda,
    barrier::{Barrier, Purpose},
    connection::Connection,
    connections::{Connections, Marks},
    control::Lock,
    memory::ExposedMemory,
    server::Server,
    targets::{Ranks, Targets},
};
use crate::{Error, Rank, Result, engine::Worker};
use std::{sync::Arc, thread::ThreadId};

/// What a caller waits for, which says whom to check for life and what to put in a stall report.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    /// Its operations on one target.
    Target(Rank),
    /// Its operations on all targets.
    Targets,
    /// A target's address.
    Description(Rank),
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
    /// The targets at which this rank's latest lock on all has overtaken a writer.
    pub overtaken: Vec<Rank>,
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
            connections: Connections::new(targets.clone()),
            server: Server::new(targets.clone(), memory),
            barrier: Barrier::default(),
            exposed_to: None,
            requested_locks: Vec::new(),
            overtaken: Vec::new(),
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
        let has_passed = self.is_in_closing_barrier()
            && !self.server.releases.are_in_flight()
            && self.barrier.advance(worker, &self.targets, Purpose::Close);
        if has_passed {
            self.server.releases.unused_tickets.clear();
        }
        has_passed
    }

    pub fn is_in_closing_barrier(&self) -> bool {
        matches!(self.phase, Phase::InBarrier) && self.failure.is_none()
    }

    /// Brings the agenda up to date with this window.
    #[inline(always)]
    pub fn update_agenda(&mut self, worker: &mut Worker, agenda: &mut Agenda) {
        self.connections.update_agenda(worker, agenda);
        let is_flushing = matches!(self.phase, Phase::Flushing(_)) && self.failure.is_none();
        if !self.is_polled && (self.server.is_busy() || is_flushing) {
            self.is_polled = true;
            agenda.polled.push_back(self.targets.window);
        }
    }

    pub fn member_lost(&mut self, worker: &mut Worker, agenda: &mut Agenda, lost: Rank, error: &Error) {
        self.server.forget(lost);
        self.connections.member_lost(worker, agenda, lost, error);
        self.failure.get_or_insert_with(|| error.clone());
        agenda.closing.remove(&self.targets.window);
    }
}
