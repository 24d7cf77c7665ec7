//! The target's side of the protocol: it carries out each origin's messages in order.
//!
//! An origin's messages wait in a queue while its lock is not yet granted, while this rank is still in a fence that the
//! origin has left, or while another CPU accumulates on this rank's memory.

use super::{
    control::{COUNTERS, Lock},
    memory::ExposedMemory,
    releases::Releases,
    targets::Targets,
    wire::{Head, Kind},
};
use crate::{
    Rank, Result,
    engine::Worker,
    error::{ensure, error},
    fabric::split,
};
use rustc_hash::FxHashMap;
use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{Ordering, fence},
    },
};

/// What an origin's next messages wait for.
#[derive(Clone, Copy)]
enum Blocker {
    /// A ticket that this engine has drawn. Once it is admitted, the engine holds the lock on the origin's behalf.
    Lock(Lock, u64),
    /// A ticket that the origin has drawn, and will release, itself.
    Ticket(Lock, u64),
    /// As `Lock`, for a shared lock that may overtake waiting writers.
    LateLock(u64),
    /// The end of this rank's fence of that number.
    Fence(u64),
}

/// How the engine holds the lock on an origin's behalf.
#[derive(Clone, Copy)]
pub(super) enum Hold {
    InTurn(Lock),
    Overtaking,
}

impl Hold {
    pub fn lock(self) -> Lock {
        if let Self::InTurn(lock) = self { lock } else { Lock::Shared }
    }
}

/// What this rank has heard from one member.
#[derive(Default)]
pub(super) struct Origin {
    blocker: Option<Blocker>,
    queue: VecDeque<Box<[u8]>>,
    pub holds: Option<Hold>,
    /// The fences that it has entered.
    pub fences: u64,
    /// Its posts that no start of this rank has used yet.
    pub posts: u64,
    /// This rank's posts to it, less its completes.
    pub exposures: i64,
}

impl Origin {
    fn is_blocked(&self) -> bool {
        self.blocker.is_some() || !self.queue.is_empty()
    }
}

pub(super) struct Server {
    targets: Arc<Targets>,
    pub memory: ExposedMemory,
    pub origins: FxHashMap<Rank, Origin>,
    blocked: Vec<Rank>,
    pub releases: Releases,
    /// The fences that this rank has left.
    pub fences: u64,
}

impl Server {
    pub fn new(targets: Arc<Targets>, memory: ExposedMemory) -> Self {
        Self {
            targets,
            memory,
            origins: FxHashMap::default(),
            blocked: Vec::new(),
            releases: Releases::default(),
            fences: 0,
        }
    }

    #[inline]
    pub fn origin(&mut self, peer: Rank) -> &mut Origin {
        self.origins.entry(peer).or_default()
    }

    #[inline]
    pub fn has_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// Whether [`Server::advance`] has anything to look after.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.has_blocked() || self.releases.are_pending()
    }

    /// Whether a member has sent its message for the fence that this rank is in.
    pub fn has_entered_fence(&self, peer: Rank) -> bool {
        self.origins.get(&peer).is_some_and(|origin| origin.fences > self.fences)
    }

    /// Takes a message of an ordered kind.
    pub fn receive(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<()> {
        let is_blocked = |server: &Self| server.origins.get(&from).is_some_and(Origin::is_blocked);
        let was_blocked = self.has_blocked() && is_blocked(self);
        if was_blocked || !self.serve(worker, from, message)? {
            self.origin(from).queue.push_back(message.into());
        }
        if !was_blocked && is_blocked(self) {
            self.drain(worker, from)?;
            self.blocked.extend(is_blocked(self).then_some(from));
        }
        Ok(())
    }

    /// Serves the origins that are no longer blocked, and returns whether anything moved.
    pub fn advance(&mut self, worker: &mut Worker) -> bool {
        let (mut blocked, mut moved) =
            (std::mem::take(&mut self.blocked), self.releases.advance(worker, &self.targets));
        blocked.retain(|&peer| {
            let drained = self.drain(worker, peer).map_err(|error| worker.lose(peer, error));
            moved |= drained != Ok(false);
            drained.is_ok() && self.origin(peer).is_blocked()
        });
        self.blocked = blocked;
        moved
    }

    /// Serves an origin's queue until it is empty or blocked, and returns whether anything moved.
    fn drain(&mut self, worker: &mut Worker, from: Rank) -> Result<bool> {
        let (control, fences, mut moved) = (self.targets.own_control, self.fences, false);
        loop {
            let origin = self.origins.entry(from).or_default();
            match origin.blocker {
                Some(Blocker::Lock(lock, ticket) | Blocker::Ticket(lock, ticket))
                    if !control.try_enter(lock, ticket) =>
                {
                    return Ok(moved);
                }
                Some(Blocker::Fence(number)) if fences < number => return Ok(moved),
                Some(Blocker::Lock(lock, _)) => origin.holds = Some(Hold::InTurn(lock)),
                Some(Blocker::LateLock(ticket)) if control.try_enter(Lock::Shared, ticket) => {
                    origin.holds = Some(Hold::InTurn(Lock::Shared));
                }
                Some(Blocker::LateLock(_)) if !control.try_overtake() => return Ok(moved),
                Some(Blocker::LateLock(ticket)) => {
                    origin.holds = Some(Hold::Overtaking);
                    self.releases.unused_tickets.push(ticket);
                    self.targets.send(worker, from, Head::new(Kind::Overtaken), &[]);
                }
                _ => {}
            }
            moved |= origin.blocker.take().is_some();
            let Some(message) = origin.queue.pop_front() else { return Ok(moved) };
            if !self.serve(worker, from, &message)? {
                self.origin(from).queue.push_front(message);
                return Ok(moved);
            }
            moved = true;
        }
    }

    /// Drops the waiting messages of a lost peer.
    pub fn forget(&mut self, lost: Rank) {
        self.blocked.retain(|&peer| peer != lost);
        if let Some(origin) = self.origins.get_mut(&lost) {
            (origin.blocker, origin.queue) = (None, VecDeque::new());
        }
    }

    /// Carries out one message. Returns false if it must be tried again.
    fn serve(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<bool> {
        let ((head, body), control) = (split::<Head>(message)?, self.targets.own_control);
        match head.kind()? {
            Kind::Flush => {
                // What the origin wrote is visible before it can tell anyone.
                fence(Ordering::SeqCst);
                worker.send(from, &head.reply(), &[]);
            }
            Kind::Lock => self.origin(from).blocker = Some(Blocker::Lock(head.lock(), control.draw(head.lock()))),
            Kind::AwaitTicket => self.origin(from).blocker = Some(Blocker::Ticket(head.lock(), split(body)?.0)),
            Kind::LateLock => {
                let ticket = if self.targets.methods.nic_locks { split(body)?.0 } else { control.draw(Lock::Shared) };
                self.origin(from).blocker = Some(Blocker::LateLock(ticket));
            }
            Kind::Unlock => match self.origin(from).holds.take() {
                Some(Hold::InTurn(lock)) => self.releases.release(worker, &self.targets, lock),
                Some(Hold::Overtaking) => control.leave_gate(),
                None => return Err(error!(Internal, "an unlock of no lock")),
            },
            Kind::Fence => {
                let origin = self.origin(from);
                origin.fences += 1;
                origin.blocker = Some(Blocker::Fence(origin.fences));
            }
            Kind::Complete => self.origin(from).exposures -= 1,
            Kind::Notify => {
                ensure!(usize::from(head.mode) < COUNTERS, Internal, "a window has no counter {}", head.mode);
                control.notify(head.mode.into());
            }
            _ => return self.memory.serve(worker, &self.targets, from, &head, body),
        }
        Ok(true)
    }
}
