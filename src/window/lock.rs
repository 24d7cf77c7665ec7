//! Passive epochs. A lock is taken by the CPU on mapped control words, by the NIC, or by a message.
//!
//! The caller does not wait for the answer to that message: short accesses and the unlock follow it, in one packet
//! where they can. A thread's next lock on the window does wait for it, so that programs that order their locks do not
//! deadlock.
//!
//! A lock on all takes the ranks of the own host at once and in order, and any other *late*, on first use. Late locks
//! have no order, so one that queued behind a waiting writer could close a cycle. It overtakes such writers instead. To
//! keep them from starving, the rank queues behind them before its next lock on all, when it holds nothing. So it
//! overtakes each writer at most once.

use super::{
    control::{Control, Lock, spin},
    epoch::Epoch,
    epochs::Epochs,
    flush::Flusher,
    handle::Handle,
    method::{Flavor, LockMethod},
    nic_lock,
    state::{RequestedLock, Wait},
    target::Target,
    wire::{Head, Kind},
};
use crate::{
    Result,
    error::{ensure, error},
};
use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

#[derive(Default)]
pub(super) struct Locks {
    /// The engine's state lists a [`RequestedLock`]. Relaxed accesses do, as only a thread's own request matters.
    has_requests: AtomicBool,
    /// The ranks that a lock on all takes at once, in order.
    early: OnceLock<Vec<usize>>,
}

impl Locks {
    #[inline]
    pub fn lock(&self, handle: &Handle, rank: usize, lock: Lock, unchecked: bool) -> Result<()> {
        let target = handle.target(rank)?;
        let taken = handle.epochs.window.take_target(&target.epoch);
        taken.map_err(|obstacle| Epochs::cannot_lock(&handle.targets, rank, obstacle))?;
        if unchecked {
            target.epoch.set(Epoch::Unchecked);
            return Ok(());
        }
        self.acquire(handle, rank, target, lock)
    }

    /// Takes the lock of a target whose epoch is `Changing`, and sets its epoch.
    #[inline]
    fn acquire(&self, handle: &Handle, rank: usize, target: &Target, lock: Lock) -> Result<()> {
        let held = if lock == Lock::Shared { Epoch::Shared } else { Epoch::Exclusive };
        let outcome = match handle.targets.lock_method(target) {
            LockMethod::Cpu(control) if !self.has_requests.load(Ordering::Relaxed) => {
                lock_by_cpu(handle, rank, control, lock).map(|()| held)
            }
            method => self.acquire_slowly(handle, rank, method, lock, held),
        };
        target.epoch.set(*outcome.as_ref().unwrap_or(&Epoch::Closed));
        outcome.map(drop)
    }

    #[inline(never)]
    fn acquire_slowly(
        &self,
        handle: &Handle,
        rank: usize,
        method: LockMethod,
        lock: Lock,
        held: Epoch,
    ) -> Result<Epoch> {
        self.await_request(handle)?;
        match method {
            LockMethod::Cpu(control) => lock_by_cpu(handle, rank, control, lock).map(|()| held),
            LockMethod::Nic => lock_by_nic(handle, rank, lock).map(|()| held),
            LockMethod::Messages => handle.with_state(|state, worker| {
                state.check().and(worker.check(handle.targets.peer(rank)))?;
                state.connections.with(rank, |it| it.send_blocking(worker, Head::locking(Kind::Lock, lock), &[]));
                state.requested_locks.push(RequestedLock { rank, lock, thread: thread::current().id() });
                self.has_requests.store(true, Ordering::Relaxed);
                Ok(Epoch::Served)
            }),
        }
    }

    /// Waits for the lock that this thread last requested by message.
    pub fn await_request(&self, handle: &Handle) -> Result<()> {
        if !self.has_requests.load(Ordering::Relaxed) {
            return Ok(());
        }
        let thread = thread::current().id();
        let own =
            handle.with_state(|state, _| Ok(state.requested_locks.iter().find(|it| it.thread == thread).copied()))?;
        let Some(RequestedLock { rank, lock, .. }) = own else { return Ok(()) };
        let outcome = await_grant(handle, rank, lock);
        self.forget_request(handle, rank).and(outcome)
    }

    fn forget_request(&self, handle: &Handle, rank: usize) -> Result<()> {
        handle.with_state(|state, _| {
            state.requested_locks.retain(|request| request.rank != rank);
            self.has_requests.store(!state.requested_locks.is_empty(), Ordering::Relaxed);
            Ok(())
        })
    }

    #[inline]
    pub fn unlock(&self, handle: &Handle, flusher: &Flusher, rank: usize) -> Result<()> {
        let target = handle.targets.get(rank)?;
        if !target.epoch.get().is_passive() || handle.epochs.window.get().is_passive() {
            return Err(handle.epochs.no_lock(&handle.targets, "unlock", rank));
        }
        self.release(handle, flusher, rank, target)
    }

    #[inline]
    fn release(&self, handle: &Handle, flusher: &Flusher, rank: usize, target: &Target) -> Result<()> {
        match (target.epoch.get().held_directly(), handle.targets.lock_method(target)) {
            (Some(lock), LockMethod::Cpu(control)) if target.data().is_some() => {
                target.epoch.set(Epoch::Closed);
                control.release(lock);
                flusher.count_call(handle);
                Ok(())
            }
            _ => self.release_slowly(handle, flusher, rank, target),
        }
    }

    #[inline(never)]
    fn release_slowly(&self, handle: &Handle, flusher: &Flusher, rank: usize, target: &Target) -> Result<()> {
        let epoch = target.epoch.get();
        let outcome = match (epoch.held_directly(), handle.targets.lock_method(target)) {
            (Some(lock), LockMethod::Nic) => nic_lock::unlock(handle, rank, lock),
            (Some(lock), LockMethod::Cpu(control)) => {
                flusher.complete(handle, rank, target).map(|()| control.release(lock))
            }
            _ if epoch == Epoch::Served => {
                let outcome = unlock_by_message(handle, rank);
                self.forget_request(handle, rank).and(outcome)
            }
            _ => flusher.complete(handle, rank, target),
        };
        target.epoch.set(Epoch::Closed);
        outcome
    }

    pub fn lock_all(&self, handle: &Handle, flusher: &Flusher, unchecked: bool) -> Result<()> {
        handle.take_window(Epoch::Changing, "locked on all ranks")?;
        let locked = if unchecked { Ok(()) } else { self.lock_early(handle, flusher) };
        // The caller gets the first error, and not that of the release.
        locked.and_then(|()| self.await_request(handle)).inspect_err(|_| _ = self.release_all(handle, flusher))?;
        handle.epochs.window.set(if unchecked { Epoch::Unchecked } else { Epoch::Shared });
        Ok(())
    }

    fn lock_early(&self, handle: &Handle, flusher: &Flusher) -> Result<()> {
        let (targets, early) = (&handle.targets, self.early.get_or_init(|| early_ranks(handle)));
        let lock = |rank| {
            let target = handle.target(rank)?;
            target.epoch.open(Epoch::Changing, thread::yield_now);
            self.acquire(handle, rank, target, Lock::Shared)
        };
        if early.len() < targets.size() {
            let overtaken = handle.with_state(|state, _| Ok(std::mem::take(&mut state.overtaken)))?;
            for rank in overtaken.into_iter().filter_map(|peer| targets.group.rank_of(peer)) {
                lock(rank).and_then(|()| self.await_request(handle))?;
                self.release(handle, flusher, rank, &targets.all[rank])?;
            }
        }
        early.iter().copied().try_for_each(lock)
    }

    pub fn unlock_all(&self, handle: &Handle, flusher: &Flusher) -> Result<()> {
        let epoch = handle.epochs.window.get();
        let is_taken = epoch.is_passive() && handle.epochs.window.replace(epoch, Epoch::Changing);
        ensure!(is_taken, Epoch, "rank {} cannot unlock all ranks: it has not locked all", handle.targets.rank);
        let flushed = flusher.complete_all(handle);
        if epoch == Epoch::Unchecked {
            handle.epochs.window.set(Epoch::Closed);
            return flushed;
        }
        flushed.and(self.release_all(handle, flusher))
    }

    /// Releases the targets that are locked, whichever they are, and closes the window's epoch.
    fn release_all(&self, handle: &Handle, flusher: &Flusher) -> Result<()> {
        let held = handle.targets.all.known().filter(|(_, target)| settle(handle, target, Epoch::Closed));
        let outcome = held.map(|(rank, target)| self.release(handle, flusher, rank, target)).fold(Ok(()), Result::and);
        handle.epochs.window.set(Epoch::Closed);
        outcome
    }
}

/// The program may load and store on the parts of these ranks, which the library does not see.
fn early_ranks(Handle { targets, engine, .. }: &Handle) -> Vec<usize> {
    let takes_all = targets.flavor == Flavor::Shared || !engine.settings().window.lazy_lock_all;
    let is_near = |rank| rank == targets.rank || engine.capabilities(targets.peer(rank)).mapped_memory;
    (0..targets.size()).filter(|&rank| takes_all || is_near(rank)).collect()
}

/// Locks a known target that is about to be accessed, if a lock on all has left that until now.
#[inline(always)]
pub(super) fn before_access(handle: &Handle, rank: usize, target: &Target) -> Result<()> {
    let is_due = handle.epochs.window.get() == Epoch::Shared && !target.epoch.get().is_passive();
    if is_due { lock_late(handle, rank, target) } else { Ok(()) }
}

/// Waits for any thread that is locking a target, and returns whether it is locked. If not, its epoch becomes `to`.
fn settle(handle: &Handle, target: &Target, to: Epoch) -> bool {
    while !target.epoch.get().is_passive() {
        if target.epoch.replace(Epoch::Closed, to) {
            return false;
        }
        handle.engine.wait_until(|| target.epoch.get() != Epoch::Changing);
    }
    true
}

#[cold]
fn lock_late(handle: &Handle, rank: usize, target: &Target) -> Result<()> {
    if settle(handle, target, Epoch::Changing) {
        return Ok(());
    }
    // As for a single lock, either this thread sees a racing unlock, or that sees this target's cell.
    let outcome = match handle.epochs.window.get() {
        Epoch::Shared => request_late_lock(handle, rank),
        _ => Err(error!(Epoch, "an access to rank {rank} has met another thread's unlock of all ranks")),
    };
    target.epoch.set(*outcome.as_ref().unwrap_or(&Epoch::Closed));
    outcome.map(drop)
}

fn request_late_lock(handle: &Handle, rank: usize) -> Result<Epoch> {
    let send = |body: &[u8]| {
        handle.with_state(|state, worker| {
            state.check().and(worker.check(handle.targets.peer(rank)))?;
            state.connections.with(rank, |it| it.send_blocking(worker, Head::new(Kind::LateLock), body));
            Ok(Epoch::Served)
        })
    };
    if !handle.targets.methods.nic_locks {
        return send(&[]);
    }
    let Some(ticket) = nic_lock::try_lock(handle, rank, Lock::Shared)? else { return Ok(Epoch::Shared) };
    // The NIC's atomics would not wait behind the message.
    send(&ticket.to_ne_bytes()).and_then(|epoch| await_grant(handle, rank, Lock::Shared).map(|()| epoch))
}

#[inline]
fn lock_by_cpu(handle: &Handle, rank: usize, control: Control, lock: Lock) -> Result<()> {
    let ticket = control.draw(lock);
    if lock.admits(ticket, control.released()) { Ok(()) } else { await_ticket(handle, rank, control, lock, ticket) }
}

#[inline(never)]
fn await_ticket(handle: &Handle, rank: usize, control: Control, lock: Lock, ticket: u64) -> Result<()> {
    if spin(|| lock.admits(ticket, control.released())) {
        return Ok(());
    }
    handle.wait(Wait::Lock(handle.targets.peer(rank), lock), |state, _| {
        state.done_or_lost(control.try_enter(lock, ticket))
    })
}

/// Polls the lock through the NIC for a while, and then lets the target's engine watch it.
fn lock_by_nic(handle: &Handle, rank: usize, lock: Lock) -> Result<()> {
    let Some(ticket) = nic_lock::try_lock(handle, rank, lock)? else { return Ok(()) };
    let head = Head::locking(Kind::AwaitTicket, lock);
    handle.with_connection(rank, |connection, worker| connection.send_blocking(worker, head, &ticket.to_ne_bytes()))?;
    await_grant(handle, rank, lock)
}

/// Waits until the target's engine answers a flush, which it does only once this rank has the lock.
fn await_grant(handle: &Handle, rank: usize, lock: Lock) -> Result<()> {
    let mut has_flushed = false;
    handle.wait(Wait::Lock(handle.targets.peer(rank), lock), |state, worker| {
        let members = state.check();
        state.connections.with(rank, |connection| {
            connection.check(worker)?;
            if !connection.may_be_blocked() {
                return Ok(true);
            }
            // A lost member may hold the lock, and then no reply ever comes.
            members.inspect_err(|error| connection.fail(worker, error))?;
            if !std::mem::replace(&mut has_flushed, true) {
                connection.flush(worker);
            }
            Ok(false)
        })
    })
}

fn unlock_by_message(handle: &Handle, rank: usize) -> Result<()> {
    handle.reach(rank, |connection, worker| {
        connection.has_completed_reads(worker).then(|| {
            connection.send(worker, Head::new(Kind::Unlock), None, &[], None);
            connection.flush(worker)
        })
    })
}
