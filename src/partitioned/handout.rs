//! A run of arrived partitions, of which threads take one at a time without the engine's lock.
//!
//! The first calls go through the lock, which shows how many threads ask. Several then share the run by compare-and-swap. A
//! single one gets it for itself, and needs no locked instruction. If another comes after all, it ends that privilege for good.

use crate::{
    Result,
    error::error,
    sync::{self, AtomicBool, AtomicU64, Ordering},
};
use std::ops::Range;

/// The takers that are no thread.
const NOBODY: u64 = 0;
const ANYBODY: u64 = 1;

#[derive(Default)]
pub struct Handout {
    /// The end of the run in the upper half, and its start in the lower.
    run: AtomicU64,
    /// Who may take without the lock.
    taker: AtomicU64,
    /// The thread that has the run for itself may be changing it.
    is_taking: AtomicBool,
}

/// The only thread that has asked so far, and how often it has.
#[derive(Default)]
pub struct Callers(u64, u32);

#[inline(always)]
fn step(run: u64) -> Option<u64> {
    ((run as u32) < (run >> 32) as u32).then_some(run + 1)
}

impl Handout {
    /// Replaces the run, under the lock. Its round is over, or [`Handout::take_locked`] has just found it empty.
    #[inline]
    pub fn offer(&self, run: Range<usize>) {
        // Pairs with the exchange in `take_shared`.
        self.run.store((run.end as u64) << 32 | run.start as u64, Ordering::Release);
    }

    /// `None` leaves the answer to [`Handout::take_locked`].
    #[inline(always)]
    pub fn take(&self) -> Option<usize> {
        // Pairs with the store of `ANYBODY` in `take_locked`: the last change of a single taker is visible.
        let (taker, thread) = (self.taker.load(Ordering::Acquire), sync::thread_id());
        if taker != thread {
            return if taker == ANYBODY { self.take_shared() } else { None };
        }
        self.is_taking.store(true, Ordering::Relaxed);
        // Pairs with the heavy fence in `revoke`: this thread sees that it has lost the run, or the other that it is taking.
        sync::light_fence();
        let run = if self.taker.load(Ordering::Relaxed) == thread { self.run.load(Ordering::Relaxed) } else { 0 };
        let taken = step(run).inspect(|&rest| self.run.store(rest, Ordering::Relaxed));
        self.is_taking.store(false, Ordering::Release);
        taken.map(|_| run as u32 as usize)
    }

    #[inline]
    fn take_shared(&self) -> Option<usize> {
        // Pairs with the store in `offer`: the partition's data is visible.
        self.run.fetch_update(Ordering::Acquire, Ordering::Relaxed, step).ok().map(|run| run as u32 as usize)
    }

    /// Takes a partition under the lock, and decides who may do so without it.
    pub fn take_locked(&self, Callers(only, calls): &mut Callers) -> Result<Option<usize>> {
        let (taker, thread) = (self.taker.load(Ordering::Relaxed), sync::thread_id());
        if taker == NOBODY && (*calls == 0 || *only == thread) {
            (*only, *calls) = (thread, *calls + 1);
            if *calls == sync::CALLS_FOR_PRIVILEGE {
                self.taker.store(if sync::has_heavy_fence() { thread } else { ANYBODY }, Ordering::Release);
            }
        } else if taker != thread && taker != ANYBODY {
            if taker != NOBODY {
                self.revoke(taker)?;
            }
            self.taker.store(ANYBODY, Ordering::Release);
        }
        Ok(self.take_shared())
    }

    #[cold]
    fn revoke(&self, taker: u64) -> Result<()> {
        self.taker.store(NOBODY, Ordering::Relaxed);
        if let Err(cause) = sync::heavy_fence() {
            self.taker.store(taker, Ordering::Relaxed);
            return Err(error!(Resources, "a second thread cannot take arrivals, since membarrier fails: {cause}"));
        }
        // Pairs with the store of `false` in `take`.
        while self.is_taking.load(Ordering::Acquire) {
            sync::yield_now();
        }
        Ok(())
    }
}
