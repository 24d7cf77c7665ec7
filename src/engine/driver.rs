//! Taking the engine's lock, and all that has to happen when it is given up.

use super::{
    FastTicks, Pace, Platform,
    duty::{LONGEST_SLEEP, SHORTEST_SLEEP, Schedule},
    lock::{Guard, Lock},
    state::State,
    worker::{Reason, wake_all},
};
use std::{sync::Arc, time::Duration};

pub type Locked<'a> = Guard<'a, State>;

/// What the threads that drive progress share.
pub struct Driver {
    pub state: Lock<State>,
    pub platform: Arc<dyn Platform>,
    pub pace: Pace,
    pub fast_ticks: FastTicks,
}

impl Driver {
    pub fn new(state: State, platform: Arc<dyn Platform>) -> Self {
        Self { fast_ticks: state.worker.hints.fast_ticks(), state: Lock::new(state), pace: platform.pace(), platform }
    }

    /// Whether a waiting thread may keep its core.
    #[inline(always)]
    pub fn spins(&self) -> bool {
        !self.pace.spin.is_zero()
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_> {
        self.state.lock(|| self.platform.yield_now())
    }

    /// Gives up the lock for a caller, which may not call again for a long time.
    #[inline(always)]
    pub fn leave(&self, mut state: Locked<'_>) {
        state.duty.called = true;
        if (state.duty.schedule == Schedule::Resting) | state.worker.hints.any() {
            self.leave_slowly(state);
        } else if state.unlock() {
            self.pass_for_others();
        }
    }

    #[cold]
    fn leave_slowly(&self, mut state: Locked<'_>) {
        self.call_progress_thread(&mut state);
        if self.release(state) {
            self.pass_for_others();
        }
    }

    /// Unlocks, and only then wakes async tasks, since waking one may run code that calls the engine. Returns whether
    /// another thread has asked for a pass.
    pub fn release(&self, mut state: Locked<'_>) -> bool {
        let wakers = state.worker.hints.take_wakers();
        let delegated = state.unlock();
        wake_all(wakers);
        delegated
    }

    /// Makes the pass that another thread asked for when it found the lock held.
    #[cold]
    fn pass_for_others(&self) {
        // One pass and no more, or a caller could be kept here for ever. The progress thread's tick covers the rest.
        if let Some(mut state) = self.state.try_lock() {
            state.pass();
            self.call_progress_thread(&mut state);
            self.release(state);
        }
    }

    /// Wakes the progress thread if what a leaving caller has started needs it.
    fn call_progress_thread(&self, state: &mut State) {
        self.call_progress_thread_for_sleepers(state);
        let wants_handover = state.worker.hints.take(Reason::Handover);
        let (schedule, delay) = match state.duty.schedule {
            Schedule::Resting if wants_handover => (Schedule::Handover, SHORTEST_SLEEP),
            Schedule::Ticking if wants_handover && state.duty.overlaps => (Schedule::Handover, SHORTEST_SLEEP),
            Schedule::Resting if state.is_busy() => (Schedule::Ticking, LONGEST_SLEEP),
            _ => return,
        };
        state.duty.schedule = schedule;
        self.platform.wake_progress_thread(delay);
    }

    /// Wakes the progress thread if an async task has gone to sleep.
    pub fn call_progress_thread_for_sleepers(&self, state: &mut State) {
        if state.worker.hints.take(Reason::SleepingTask) {
            state.duty.has_sleeping_task = true;
            if state.duty.schedule == Schedule::Resting {
                state.duty.schedule = Schedule::Ticking;
            }
            self.platform.wake_progress_thread(Duration::ZERO);
        }
    }

    /// Unlocks to run the next task, locks again, and makes a pass. A waiter goes on counting as polling meanwhile, so that
    /// local peers keep to the ring.
    #[cold]
    pub fn run_task<'a>(&'a self, mut state: Locked<'a>) -> Locked<'a> {
        let Some(task) = state.worker.tasks.front_mut().and_then(Option::take) else { return state };
        // The pass below also serves a thread that has asked for one.
        self.release(state);
        let continuation = (task.0)();
        let mut state = self.lock();
        state.worker.tasks.pop_front();
        state.resume(continuation);
        state.pass();
        if !state.callbacks.waiting.is_empty() {
            self.platform.wake_waiters();
        }
        state
    }
}
