//! Completes an origin's operations, at their targets or only locally.

use super::{connection::Connection, handle::Handle, target::Target};
use crate::{Result, engine::Request, error::ensure};
use std::sync::atomic::{AtomicU32, Ordering, fence};

/// A program that polls a word calls flush or sync in a loop. So every few calls it lets others run: the origins that
/// need this rank's engine, or the ranks that need its core.
pub(super) struct Flusher {
    calls: AtomicU32,
    /// Others run when the count of calls has none of these bits.
    mask: u32,
}

impl Flusher {
    pub fn new(handle: &Handle) -> Self {
        let is_unneeded = handle.targets.methods.all_mapped && handle.engine.spins();
        Self { calls: AtomicU32::new(0), mask: if is_unneeded { (1 << 14) - 1 } else { 15 } }
    }

    #[inline(always)]
    pub fn count_call(&self, handle: &Handle) {
        // Relaxed, and no read-modify-write: a lost count does no harm.
        let calls = self.calls.load(Ordering::Relaxed).wrapping_add(1);
        self.calls.store(calls, Ordering::Relaxed);
        if calls & self.mask == 0 {
            let_others_run(handle);
        }
    }

    #[inline(always)]
    pub fn sync(&self, handle: &Handle) {
        // Pairs with the same fence on the rank that is told afterwards.
        fence(Ordering::SeqCst);
        self.count_call(handle);
    }

    #[inline(always)]
    pub fn flush(&self, handle: &Handle, rank: usize) -> Result<()> {
        match handle.targets.all.get(rank) {
            Some(target) if handle.epochs.is_locked(target) && handle.targets.is_synchronous(target) => {
                self.sync(handle);
                Ok(())
            }
            _ => self.flush_slowly(handle, rank),
        }
    }

    #[inline(never)]
    fn flush_slowly(&self, handle: &Handle, rank: usize) -> Result<()> {
        self.complete(handle, rank, check_locked(handle, rank)?)
    }

    /// A flush in any epoch.
    pub fn complete(&self, handle: &Handle, rank: usize, target: &Target) -> Result<()> {
        if handle.targets.may_have_pending(target) {
            handle.flush_connection(rank)?;
        }
        self.sync(handle);
        Ok(())
    }

    pub fn complete_all(&self, handle: &Handle) -> Result<()> {
        handle.reach_all(Connection::flush).map(|()| self.sync(handle))
    }

    #[inline]
    pub fn complete_locally(&self, handle: &Handle, rank: usize) -> Result<()> {
        if !handle.targets.may_have_pending(handle.targets.get(rank)?) {
            // The loads of a later call come after those of a get.
            fence(Ordering::Acquire);
            self.count_call(handle);
            return Ok(());
        }
        // Operations whose buffers are free already may stay held back, to share a packet with later ones.
        let (mark, is_reached) = handle.with_connection(rank, |connection, worker| {
            let mark = connection.flush_local(worker);
            (mark, connection.reach(worker, &mark))
        })?;
        if is_reached { Ok(()) } else { handle.reach(rank, |_, _| Some(mark)) }
    }

    pub fn complete_all_locally(&self, handle: &Handle) -> Result<()> {
        self.count_call(handle);
        handle.reach_all(Connection::flush_local)
    }
}

#[cold]
fn let_others_run(handle: &Handle) {
    if handle.targets.methods.all_mapped {
        std::thread::yield_now();
    } else {
        handle.engine.progress();
    }
}

#[inline]
pub(super) fn request(handle: &Handle, rank: usize) -> Result<Request> {
    let is_done = !handle.targets.may_have_pending(handle.targets.get(rank)?);
    if is_done { Ok(Request::DONE) } else { handle.with_connection(rank, Connection::request) }
}

#[inline]
pub(super) fn check_locked(handle: &Handle, rank: usize) -> Result<&Target> {
    let target = handle.targets.get(rank)?;
    if handle.epochs.is_locked(target) {
        Ok(target)
    } else {
        Err(handle.epochs.no_lock(&handle.targets, "flush", rank))
    }
}

pub(super) fn check_any_locked(Handle { targets, epochs, .. }: &Handle) -> Result<()> {
    let holds =
        epochs.window.get().is_passive() || targets.all.known().any(|(_, target)| target.epoch.get().is_locking());
    ensure!(holds, Epoch, "rank {} cannot flush: it holds no lock", targets.rank);
    Ok(())
}
