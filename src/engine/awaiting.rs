//! How an async task waits. Waking it through the progress thread takes microseconds, so it first polls for itself.
//!
//! 1. In its first poll it waits in place for a moment, but only while its executor seems to have no other task.
//! 2. For as long as a waiter would spin, it makes one pass in each poll and wakes itself, so that other tasks take turns.
//! 3. Then it sleeps, and the progress thread wakes it.
//!
//! All that is kept here is a hint and guards no data, so the accesses are relaxed.

use super::{Completion, Engine, Outcome};
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    task::{Context, Poll, Waker},
    time::Duration,
};

/// The longest wait in place, in nanoseconds.
const MOMENT: u64 = 2_000;
/// An executor that polls a task again within this many nanoseconds has had little else to do.
const PROMPT: u64 = 10_000;
/// After this many waits in place a task gives way, and so learns whether other tasks have come.
const WAITS_IN_PLACE: u64 = 32;
/// A wait in place looks this often at its operation between two readings of the clock.
const LOOKS_PER_CLOCK_READ: u32 = 16;

/// What a future remembers between its polls. The times are in nanoseconds, and 0 stands for none.
#[derive(Debug, Default)]
pub struct Patience {
    /// When it stops waking itself.
    until: AtomicU64,
    /// When it last woke itself, unless it has been polled since.
    gave_way: AtomicU64,
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_secs() * 1_000_000_000 + u64::from(time.subsec_nanos()) + 1
}

/// As everywhere in the engine, a waker's panic has been printed and goes no further. Dropping it could panic again.
fn try_wake(waker: &Waker) -> bool {
    catch_unwind(AssertUnwindSafe(|| waker.wake_by_ref())).map_err(std::mem::forget).is_ok()
}

impl Engine {
    /// Polls an operation as a future, in the three stages above.
    #[inline]
    pub fn poll_with(&self, completion: &Completion, patience: &Patience, context: &mut Context<'_>) -> Poll<Outcome> {
        if self.spins() && self.should_give_way(completion, patience) && try_wake(context.waker()) {
            return Poll::Pending;
        }
        let polled = completion.outcome().map_or_else(|| self.poll(completion, context), Poll::Ready);
        if polled.is_ready() {
            patience.until.store(0, Relaxed);
        }
        polled
    }

    /// Takes the first two stages. The answer is no if the operation has ended, or if the task should sleep.
    fn should_give_way(&self, completion: &Completion, Patience { until, gave_way }: &Patience) -> bool {
        let now = if until.load(Relaxed) == 0 {
            self.poll_first(completion);
            if completion.is_done() {
                return false;
            }
            let now = nanoseconds(self.now());
            until.store(now + nanoseconds(self.driver.pace.spin), Relaxed);
            now
        } else {
            let (now, before) = (nanoseconds(self.now()), gave_way.load(Relaxed));
            if before != 0 {
                gave_way.store(0, Relaxed);
                self.waits_in_place.store(if now < before + PROMPT { WAITS_IN_PLACE } else { 0 }, Relaxed);
            }
            if completion.is_done() || now >= until.load(Relaxed) {
                return false;
            }
            self.progress_for(Some(completion));
            if completion.is_done() {
                return false;
            }
            now
        };
        gave_way.store(now, Relaxed);
        true
    }

    fn poll_first(&self, completion: &Completion) {
        if completion.is_done() {
            return;
        }
        let Some(left) = self.waits_in_place.load(Relaxed).checked_sub(1) else {
            self.progress_for(Some(completion));
            return;
        };
        let (mut looks, mut end, mut is_over) = (0, None, false);
        self.wait_on(Some(completion), |_| {
            looks += 1;
            if looks % LOOKS_PER_CLOCK_READ == 0 {
                let now = nanoseconds(self.now());
                is_over = now >= *end.get_or_insert(now + MOMENT);
            }
            is_over || completion.is_done()
        });
        self.waits_in_place.store(if completion.is_done() { left } else { 0 }, Relaxed);
    }
}
