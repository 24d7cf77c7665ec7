//! What a protocol leaves for the thread that gives up the lock: tasks to wake, and hints for the progress thread.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex},
    task::{Wake, Waker},
};

/// The reasons for which a thread cannot simply unlock. They are independent, and one test covers them all.
#[derive(Clone, Copy)]
pub enum Reason {
    Wakers = 1,
    /// A long operation has started.
    Handover = 2,
    /// An async task has gone to sleep on an operation.
    SleepingTask = 4,
}

/// While one of these exists, the progress thread's tick does not slow down. It is for work that appears without a call
/// of the engine.
#[derive(Clone, Default)]
pub struct FastTicks(Arc<()>);

impl FastTicks {
    /// Whether a protocol holds one, besides the worker's and the driver's.
    pub(in crate::engine) fn is_wanted(&self) -> bool {
        Arc::strong_count(&self.0) > 2
    }
}

/// Requests to wake threads and tasks, which are acted on when the lock is given up.
#[derive(Default)]
pub struct Hints {
    reasons: u8,
    wakers: Vec<Waker>,
    fast_ticks: FastTicks,
}

impl Hints {
    /// Says that a long operation has started, which the progress thread should take over soon if the caller leaves.
    #[inline]
    pub fn arm_handover(&mut self) {
        self.set(Reason::Handover);
    }

    pub fn fast_ticks(&self) -> FastTicks {
        self.fast_ticks.clone()
    }

    /// Drops something of the program's once the lock is free.
    pub fn drop_unlocked(&mut self, value: impl Send + 'static) {
        // Wakers are consumed after unlocking, so one that does nothing carries the value there.
        struct Carrier<T>(#[allow(dead_code)] Mutex<T>);
        #[allow(unknown_lints, clippy::manual_noop_waker)]
        impl<T> Wake for Carrier<T> {
            fn wake(self: Arc<Self>) {}
        }
        self.wake(Arc::new(Carrier(value.into())).into());
    }

    pub(in crate::engine) fn wake(&mut self, waker: Waker) {
        self.wakers.push(waker);
        self.set(Reason::Wakers);
    }

    #[inline(always)]
    pub(in crate::engine) fn any(&self) -> bool {
        self.reasons != 0
    }

    #[inline]
    pub(in crate::engine) fn set(&mut self, reason: Reason) {
        self.reasons |= reason as u8;
    }

    /// Clears a reason, and returns whether it was set.
    pub(in crate::engine) fn take(&mut self, reason: Reason) -> bool {
        let was_set = self.reasons & reason as u8 != 0;
        self.reasons &= !(reason as u8);
        was_set
    }

    pub(in crate::engine) fn take_wakers(&mut self) -> Vec<Waker> {
        self.take(Reason::Wakers);
        std::mem::take(&mut self.wakers)
    }
}

/// Wakes tasks, without the lock. A waker's panic has been printed, and must neither cost other tasks their wake-up nor
/// unwind through a call that has lent memory to the engine.
pub fn wake_all(wakers: Vec<Waker>) {
    for waker in wakers {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| waker.wake())) {
            // Dropping it could panic again.
            std::mem::forget(panic);
        }
    }
}
