//! Progress by a caller: a test makes one pass, and a waiter spins, yields, and then sleeps.

use super::{
    Callback, Completion,
    driver::{Driver, Locked},
    duty::{LONGEST_SLEEP, SHORTEST_SLEEP},
    state::State,
    worker::Reason,
};
use std::time::Duration;

/// The passes after which the clock is read even though things keep moving.
const BUSY_PASSES_PER_CLOCK_READ: u32 = 1024;

/// A profile looks at a wait this often. It looks at a long one less often, but misses at most one part in so many.
const PROFILE_INTERVAL: Duration = Duration::from_micros(10);
const PROFILE_PARTS: u32 = 64;

/// Lets a caller that has found nothing to do help with a local peer's long write. The progress thread never helps,
/// because its time is the program's. Nor does a rank that shares its core, because the writer would wait for its turn.
#[inline(always)]
fn help(driver: &Driver, state: &mut State) -> bool {
    let helped = driver.spins() && state.worker.fabric.help();
    state.watch.moved |= helped;
    helped
}

/// Counts a caller's pass, and says whether it is time to read the clock.
#[inline]
fn should_read_clock(driver: &Driver, state: &mut State, moved: bool) -> bool {
    state.watch.passes += 1;
    state.watch.passes >= if moved { BUSY_PASSES_PER_CLOCK_READ } else { driver.pace.passes_per_clock_read }
}

/// Makes one pass and runs one task, unless another thread has the lock. Returns whether anything moved, and whether
/// callbacks are due.
pub fn try_pass(driver: &Driver) -> Option<(bool, bool)> {
    let mut state = driver.state.try_lock()?;
    let mut moved = state.pass() || help(driver, &mut state);
    if state.has_task() {
        (state, moved) = (driver.run_task(state), true);
    }
    let idle = should_read_clock(driver, &mut state, moved).then(|| state.check_time(driver.platform.now(), true));
    let has_callbacks = state.callbacks.any_due();
    driver.leave(state);
    if idle.is_some_and(|idle| idle >= driver.pace.spin) {
        driver.platform.yield_now();
    }
    Some((moved, has_callbacks))
}

/// Leaves the engine in order to run a callback. The progress thread stands in meanwhile, however long it takes.
#[cold]
pub fn leave_for_callback(driver: &Driver, mut state: Locked<'_>) {
    state.callbacks.running.add_current();
    driver.leave(state);
}

/// One thread's wait.
pub struct Waiter<'a> {
    driver: &'a Driver,
    /// When it first read the clock.
    since: Option<Duration>,
    /// How much of the wait since then is in the profile.
    profiled: Duration,
    /// It is in the list of long waiters. The progress thread leaves progress to those.
    is_long: bool,
    spins: u32,
    /// Other threads compute on its core, so it sleeps where it would yield.
    avoids_yields: bool,
}

impl<'a> Waiter<'a> {
    #[inline(always)]
    pub fn new(driver: &'a Driver) -> Self {
        Self { driver, since: None, profiled: Duration::ZERO, is_long: false, spins: 0, avoids_yields: false }
    }

    /// Makes progress until `done` returns true, or until it has a callback for the caller to run before it waits on.
    ///
    /// `done` gets the state whenever this thread holds the lock. `request` is what it looks at, if that is known.
    #[inline(always)]
    pub fn wait(
        &mut self,
        request: Option<&Completion>,
        done: &mut impl FnMut(Option<&mut State>) -> bool,
    ) -> Option<Callback> {
        let driver = self.driver;
        loop {
            let mut idle = None;
            if let Some(mut state) = driver.state.try_lock() {
                state.worker.fabric.set_polling(true);
                loop {
                    let moved = state.pass_until(|| done(None));
                    if done(Some(&mut state)) {
                        self.stop_polling(&mut state);
                        driver.leave(state);
                        return None;
                    }
                    if state.callbacks.any_due()
                        && let Some(callback) = state.callbacks.take(&*driver.platform, request, self.since)
                    {
                        self.stop_polling(&mut state);
                        leave_for_callback(driver, state);
                        return Some(callback);
                    }
                    if state.has_task() {
                        state = driver.run_task(state);
                        state.worker.fabric.set_polling(true);
                        continue;
                    }
                    let moved = moved || help(driver, &mut state);
                    if should_read_clock(driver, &mut state, moved) {
                        idle = Some(self.check_time(&mut state));
                        if idle >= Some(driver.pace.spin) {
                            break;
                        }
                    }
                    if driver.state.is_wanted() || state.worker.hints.any() {
                        break;
                    }
                }
                self.give_way(state, idle);
            }
            if done(None) || self.pause(idle) && done(None) {
                self.finish_unlocked();
                return None;
            }
        }
    }

    /// Unlocks before a pause. A waiter that is about to sleep asks its local peers to wake it.
    fn give_way(&self, mut state: Locked<'_>, idle: Option<Duration>) {
        if idle.is_some_and(|idle| self.should_sleep(idle)) {
            state.worker.fabric.set_polling(false);
            state.worker.fabric.arm_wake_up(true);
        }
        // This thread drives a long operation itself, so there is nothing to hand over.
        state.worker.hints.take(Reason::Handover);
        self.driver.call_progress_thread_for_sleepers(&mut state);
        self.driver.release(state);
    }

    /// Does what is due, and returns the time for which this waiter has seen nothing move.
    #[inline(never)]
    fn check_time(&mut self, state: &mut State) -> Duration {
        let now = self.driver.platform.now();
        let waited = now - *self.since.get_or_insert(now);
        if crate::profile::is_timing() && waited - self.profiled >= PROFILE_INTERVAL.max(waited / PROFILE_PARTS) {
            let time = waited - std::mem::replace(&mut self.profiled, waited);
            state.watch.profile_wait(&state.worker, &state.protocols, time);
        }
        let idle = state.check_time(now, true).min(waited);
        if idle >= self.driver.pace.spin && !self.is_long {
            self.is_long = true;
            state.callbacks.waiting.add_current();
        }
        idle
    }

    #[inline(always)]
    fn stop_polling(&mut self, state: &mut State) {
        state.worker.fabric.set_polling(false);
        if self.is_long {
            self.end_long_wait(state);
        }
    }

    #[cold]
    fn end_long_wait(&mut self, state: &mut State) {
        self.is_long = false;
        state.callbacks.waiting.remove_current();
        let others_wait = !state.callbacks.waiting.is_empty();
        state.worker.fabric.arm_wake_up(others_wait);
        if others_wait {
            // What ended this wait may have ended theirs.
            self.driver.platform.wake_waiters();
        }
    }

    #[cold]
    fn finish_unlocked(&mut self) {
        let mut state = self.driver.lock();
        self.stop_polling(&mut state);
        self.driver.leave(state);
    }

    /// Rests between passes. `idle` is `None` when another thread has the lock. Returns whether time may have passed.
    #[inline(never)]
    fn pause(&mut self, idle: Option<Duration>) -> bool {
        let Driver { platform, pace, .. } = self.driver;
        match idle {
            // The sleep adds at most an eighth to the wait.
            Some(idle) if self.should_sleep(idle) => platform.sleep((idle / 8).clamp(SHORTEST_SLEEP, LONGEST_SLEEP)),
            None if self.spins < pace.passes_per_clock_read - 1 => {
                self.spins += 1;
                std::hint::spin_loop();
                return false;
            }
            Some(idle) if idle >= pace.spin => self.avoids_yields = !platform.yield_to_peers(),
            _ => platform.yield_now(),
        }
        true
    }

    fn should_sleep(&self, idle: Duration) -> bool {
        idle >= if self.avoids_yields { self.driver.pace.spin } else { self.driver.pace.stay_awake }
    }
}
