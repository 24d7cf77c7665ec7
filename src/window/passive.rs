//! Locks and flushes.
//!
//! A lock is taken by the CPU on mapped words, by the NIC, or by a message. That message is not waited for: short
//! accesses and the unlock follow it, in one packet where they can. A thread's next lock on the window does wait for it,
//! and a lock on all takes the ranks in order, so that programs that order their locks do not deadlock.

use super::{
    Epoch, Lock, Routes, Target, Window,
    control::{Control, soon},
    epoch::Obstacle,
    link::Link,
    protocol::Wait,
    wire::{Head, Kind},
};
use crate::{
    Error, Result,
    error::{ensure, error},
};
use std::sync::atomic::{Ordering, fence};

const STARTED: &str = "it has started an epoch; complete that first";
const IN_ANOTHER_CALL: &str = "the window is freed, or another thread is opening or closing an epoch on it";

/// A program that watches a word calls flush or sync in a loop. One in this many gives others a turn: origins that
/// need this rank's engine, or ranks that need its core. It is a power of two.
pub(super) fn flushes_per_turn(routes: Routes, is_crowded: bool) -> u32 {
    if is_crowded || !routes.all_mapped { 16 } else { 1 << 14 }
}

impl Window {
    /// Opens a passive epoch on a target. With `unchecked` the caller asserts that no other lock conflicts.
    #[inline]
    pub fn lock(&self, index: usize, lock: Lock, unchecked: bool) -> Result<()> {
        let target = self.located(index)?;
        if let Err(obstacle) = self.everyone.take_target(&target.epoch) {
            return Err(self.cannot_lock(index, obstacle));
        }
        if unchecked {
            target.epoch.set(Epoch::Unchecked);
            return Ok(());
        }
        self.acquire(index, target, lock)
    }

    #[cold]
    fn cannot_lock(&self, index: usize, obstacle: (Epoch, Epoch)) -> Error {
        let rule = match obstacle {
            (Epoch::Fence, _) => "its accesses since the last fence need another fence first",
            (Epoch::Changing | Epoch::Fencing, _) => IN_ANOTHER_CALL,
            (_, Epoch::Started) => "it has started on that rank and not completed",
            _ => "it holds a lock on that rank already",
        };
        error!(Epoch, "rank {} cannot lock rank {index}: {rule}", self.rank())
    }

    #[inline]
    fn acquire(&self, index: usize, target: &Target, lock: Lock) -> Result<()> {
        let held = if lock == Lock::Shared { Epoch::Shared } else { Epoch::Exclusive };
        // Relaxed: only this thread's own lazy locks matter.
        let outcome = match target.control() {
            Some(control) if !self.routes.nic && !self.has_lazy_locks.load(Ordering::Relaxed) => {
                self.lock_by_cpu(index, control, lock).map(|()| held)
            }
            _ => self.acquire_slowly(index, target, lock, held),
        };
        target.epoch.set(*outcome.as_ref().unwrap_or(&Epoch::Closed));
        outcome.map(drop)
    }

    #[inline(never)]
    fn acquire_slowly(&self, index: usize, target: &Target, lock: Lock, held: Epoch) -> Result<Epoch> {
        self.await_lazy_lock()?;
        match target.control() {
            _ if self.routes.nic => self.lock_by_nic(index, lock).map(|()| held),
            Some(control) => self.lock_by_cpu(index, control, lock).map(|()| held),
            None => self.with_state(|state, worker| {
                state.check().and(worker.check(self.peer(index)))?;
                state.link(index, |link| link.send_gate(worker, Head::locking(Kind::Lock, lock), &[]));
                state.lazy.push((self.peer(index), lock, std::thread::current().id()));
                self.has_lazy_locks.store(true, Ordering::Relaxed);
                Ok(Epoch::Served)
            }),
        }
    }

    /// Waits for the lock that this thread last asked for by message.
    fn await_lazy_lock(&self) -> Result<()> {
        if !self.has_lazy_locks.load(Ordering::Relaxed) {
            return Ok(());
        }
        let thread = std::thread::current().id();
        let own = self.with_state(|state, _| Ok(state.lazy.iter().find(|lazy| lazy.2 == thread).copied()))?;
        let Some((rank, lock, _)) = own else { return Ok(()) };
        let index = self.members.group.rank_of(rank).expect("a lock is on a member");
        let outcome = self.await_grant(index, lock);
        self.forget_lazy_lock(index).and(outcome)
    }

    fn forget_lazy_lock(&self, index: usize) -> Result<()> {
        self.with_state(|state, _| {
            state.lazy.retain(|lazy| lazy.0 != self.peer(index));
            self.has_lazy_locks.store(!state.lazy.is_empty(), Ordering::Relaxed);
            Ok(())
        })
    }

    #[inline]
    fn lock_by_cpu(&self, index: usize, control: Control, lock: Lock) -> Result<()> {
        let sequence_number = control.draw(lock);
        if lock.admits(sequence_number, control.released()) {
            Ok(())
        } else {
            self.await_turn(index, control, lock, sequence_number)
        }
    }

    #[inline(never)]
    fn await_turn(&self, index: usize, control: Control, lock: Lock, sequence_number: u64) -> Result<()> {
        let is_admitted = || lock.admits(sequence_number, control.released());
        if soon(is_admitted) {
            return Ok(());
        }
        self.wait(Wait::Lock(self.peer(index), lock), |state, _| {
            if is_admitted() { Ok(Some(())) } else { state.check().map(|()| None) }
        })
    }

    /// Completes the operations on a target, and closes the epoch on it.
    #[inline]
    pub fn unlock(&self, index: usize) -> Result<()> {
        let target = self.target(index)?;
        if !target.epoch().is_passive() || self.everyone.get().is_passive() {
            return Err(self.no_lock("unlock", index));
        }
        self.release(index, target)
    }

    #[inline]
    fn release(&self, index: usize, target: &Target) -> Result<()> {
        match (target.epoch().held_directly(), target.control()) {
            (Some(lock), Some(control)) if !self.routes.nic && !target.data().is_null() => {
                target.epoch.set(Epoch::Closed);
                control.release(lock);
                self.take_turns();
                Ok(())
            }
            _ => self.release_slowly(index, target),
        }
    }

    #[inline(never)]
    fn release_slowly(&self, index: usize, target: &Target) -> Result<()> {
        let epoch = target.epoch();
        let outcome = match (epoch.held_directly(), target.control()) {
            (Some(lock), _) if self.routes.nic => self.unlock_by_nic(index, lock),
            (Some(lock), Some(control)) => self.complete_at(index, target).map(|()| control.release(lock)),
            _ if epoch == Epoch::Served => self.unlock_by_message(index),
            _ => self.complete_at(index, target),
        };
        target.epoch.set(Epoch::Closed);
        outcome
    }

    fn unlock_by_message(&self, index: usize) -> Result<()> {
        let mut mark = None;
        let outcome = self.wait(Wait::Target(self.peer(index)), |state, worker| {
            state.link(index, |link| {
                link.check(worker)?;
                // Anything may overtake a read.
                if mark.is_none() && link.has_read_all(worker) {
                    link.send(worker, Head::new(Kind::Unlock), None, &[], None);
                    mark = Some(link.flush(worker));
                }
                Ok(mark.is_some_and(|mark| link.reach(worker, &mark)).then_some(()))
            })
        });
        self.forget_lazy_lock(index).and(outcome)
    }

    /// Opens a passive epoch on all ranks, with a shared lock on each unless `unchecked`.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        self.take_window(Epoch::Changing, "locked on all ranks")?;
        let lock = |index| {
            let target = self.located(index)?;
            target.epoch.open(Epoch::Changing, std::thread::yield_now);
            self.acquire(index, target, Lock::Shared)
        };
        let locked =
            (0..if unchecked { 0 } else { self.size() }).try_for_each(lock).and_then(|()| self.await_lazy_lock());
        if locked.is_err() {
            // The first error is the one to tell.
            let _ = self.release_all();
        } else {
            self.everyone.set(if unchecked { Epoch::Unchecked } else { Epoch::Shared });
        }
        locked
    }

    /// Completes all operations, and closes the epoch that [`Window::lock_all`] opened.
    pub fn unlock_all(&self) -> Result<()> {
        let epoch = self.everyone.get();
        let is_taken = epoch.is_passive() && self.everyone.replace(epoch, Epoch::Changing);
        ensure!(is_taken, Epoch, "rank {} cannot unlock all ranks: it has not locked all", self.rank());
        let flushed = self.complete_all();
        if epoch == Epoch::Unchecked {
            self.everyone.set(Epoch::Closed);
            return flushed;
        }
        flushed.and(self.release_all())
    }

    fn release_all(&self) -> Result<()> {
        let held = self.members.targets.iter().enumerate().filter(|(_, target)| target.epoch().is_passive());
        let outcome = held.map(|(index, target)| self.release(index, target)).fold(Ok(()), Result::and);
        self.everyone.set(Epoch::Closed);
        outcome
    }

    #[inline]
    fn passive_target(&self, call: &str, index: usize) -> Result<&Target> {
        let target = self.target(index)?;
        let is_open = self.everyone.get().is_passive() || target.epoch().is_passive();
        if is_open { Ok(target) } else { Err(self.no_lock(call, index)) }
    }

    #[cold]
    fn no_lock(&self, call: &str, index: usize) -> Error {
        let rule = match self.everyone.get().is_passive() {
            true => "it has locked all ranks, and must unlock all",
            false => "it holds no lock on that rank",
        };
        error!(Epoch, "rank {} cannot {call} rank {index}: {rule}", self.rank())
    }

    /// Waits until the operations on a target are visible to all ranks.
    #[inline(always)]
    pub fn flush(&self, index: usize) -> Result<()> {
        match self.members.targets.get(index) {
            Some(target)
                if (self.everyone.get().is_passive() || target.epoch().is_passive()) && self.is_direct(target) =>
            {
                self.sync();
                Ok(())
            }
            _ => self.flush_slowly(index),
        }
    }

    #[inline(never)]
    fn flush_slowly(&self, index: usize) -> Result<()> {
        self.complete_at(index, self.passive_target("flush", index)?)
    }

    #[inline(always)]
    fn complete_at(&self, index: usize, target: &Target) -> Result<()> {
        if self.is_direct(target) {
            self.sync();
            return Ok(());
        }
        self.complete_link(index)
    }

    #[inline(never)]
    fn complete_link(&self, index: usize) -> Result<()> {
        self.reach(index, Link::flush)?;
        self.sync();
        Ok(())
    }

    /// Waits until the buffers of the operations on a target are free.
    #[inline]
    pub fn flush_local(&self, index: usize) -> Result<()> {
        self.passive_target("flush", index)?;
        self.finish_locally(index)
    }

    /// [`Window::flush_local`] in any epoch.
    #[inline]
    pub fn finish_locally(&self, index: usize) -> Result<()> {
        if self.is_direct(self.target(index)?) {
            // Loads of a later call come after those of a get.
            fence(Ordering::Acquire);
            self.take_turns();
            return Ok(());
        }
        // What is free already may stay held, to share a packet with later operations.
        let (mark, is_reached) = self.with_link(index, |link, worker| {
            let mark = link.complete_locally(worker);
            (mark, link.reach(worker, &mark))
        })?;
        if is_reached { Ok(()) } else { self.reach(index, |_, _| mark) }
    }

    /// [`Window::flush`] on every target.
    pub fn flush_all(&self) -> Result<()> {
        self.check_some_lock()?;
        self.complete_all()
    }

    pub(super) fn complete_all(&self) -> Result<()> {
        if !self.routes.all_mapped {
            self.reach_all(Link::flush)?;
        }
        self.sync();
        Ok(())
    }

    /// [`Window::flush_local`] on every target.
    pub fn flush_local_all(&self) -> Result<()> {
        self.check_some_lock()?;
        self.take_turns();
        if self.routes.all_mapped { Ok(()) } else { self.reach_all(Link::complete_locally) }
    }

    /// Orders this thread's loads and stores on the window with all operations.
    #[inline(always)]
    pub fn sync(&self) {
        // Pairs with the same fence on the rank that is told afterwards.
        fence(Ordering::SeqCst);
        self.take_turns();
    }

    /// Lets the origins that this rank's engine serves, and other ranks on this core, get on now and then.
    #[inline(always)]
    fn take_turns(&self) {
        // Relaxed, and no read-modify-write: a lost count does no harm.
        let count = self.flushes.load(Ordering::Relaxed).wrapping_add(1);
        self.flushes.store(count, Ordering::Relaxed);
        if count & self.turn_mask == 0 {
            self.give_turn();
        }
    }

    #[cold]
    fn give_turn(&self) {
        if self.routes.all_mapped {
            std::thread::yield_now();
        } else {
            self.engine.progress();
        }
    }

    fn check_some_lock(&self) -> Result<()> {
        let holds = self.everyone.get().is_passive() || self.members.targets.iter().any(|t| t.epoch().is_locking());
        ensure!(holds, Epoch, "rank {} cannot flush: it holds no lock", self.rank());
        Ok(())
    }

    /// Takes the window for a call that no lock and no start may precede, and gives the epoch that it was in. The caller
    /// sets the next. `done` says what would happen to the window.
    #[inline]
    pub(super) fn take_window(&self, to: Epoch, done: &str) -> Result<Epoch> {
        loop {
            match self.everyone.take_window(to, self.members.targets.iter().map(|target| &target.epoch)) {
                // Pairs with the store in `complete`.
                Ok(before) if !self.has_started.load(Ordering::Acquire) => return Ok(before),
                // The fences of several threads take turns, so that every rank counts as many.
                Err(Obstacle::Window(Epoch::Fencing)) if to == Epoch::Fencing => {
                    self.engine.wait_until(|| self.everyone.get() != Epoch::Fencing);
                }
                refused => return Err(self.cannot_take_window(refused, done)),
            }
        }
    }

    #[cold]
    fn cannot_take_window(&self, refused: Result<Epoch, Obstacle>, done: &str) -> Error {
        let rule = match refused {
            Ok(before) => {
                self.everyone.set(before);
                STARTED
            }
            Err(Obstacle::Target(index)) if self.members.targets[index].epoch() == Epoch::Started => STARTED,
            Err(Obstacle::Target(index)) => &format!("it holds a lock on rank {index}; unlock that first"),
            Err(Obstacle::Window(Epoch::Fence)) => "its accesses since the last fence need another fence first",
            Err(Obstacle::Window(epoch)) if epoch.is_passive() => "it has locked all ranks; unlock them first",
            Err(Obstacle::Window(_)) => IN_ANOTHER_CALL,
        };
        error!(Epoch, "the window cannot be {done} by rank {}: {rule}", self.rank())
    }
}
