//! Progress by a caller: a test makes one pass, and a waiter spins, yields, then sleeps.

use super::{
    Completion, Engine, Installed, Notice, Outcome, State, Worker,
    callback::strike_this_thread,
    progress_thread::{LONGEST_SLEEP, SHORTEST_SLEEP},
};
use crate::sync::thread_id;
use std::time::Duration;

/// The passes after which the clock is read even though things keep moving.
const BUSY_PASSES_PER_LOOK: u32 = 1024;

impl State {
    /// Lends a caller that has found nothing to do to a neighbour's long write. The progress thread never helps, because its time is
    /// the program's; nor does a rank that shares its core, because the writer would wait for its next turn.
    #[inline(always)]
    fn help(&mut self, engine: &Engine) -> bool {
        let helped = engine.spins() && self.worker.fabric.help();
        self.watch.moved |= helped;
        helped
    }

    /// Counts a caller's pass, and says whether it is time to look at the clock.
    #[inline]
    fn is_time_to_look(&mut self, moved: bool, engine: &Engine) -> bool {
        self.watch.passes += 1;
        self.watch.passes >= if moved { BUSY_PASSES_PER_LOOK } else { engine.pace.passes_per_look }
    }
}

impl Engine {
    /// Makes one pass, unless another thread is making them, and runs callbacks. True if anything moved.
    pub fn progress(&self) -> bool {
        self.progress_for(None)
    }

    /// As [`Engine::progress`], for a caller that tests this request.
    #[inline]
    pub(super) fn progress_for(&self, request: Option<&Completion>) -> bool {
        let pass = self.try_pass().map(|(moved, has_callbacks)| (has_callbacks && self.run_callbacks(request)) | moved);
        pass.unwrap_or_else(|| {
            // The lock's holder may need this core.
            self.platform.yield_now();
            false
        })
    }

    /// Makes one pass, after any that another thread is making. It runs no callback.
    pub fn catch_up(&self) {
        let mut state = self.lock();
        state.pass();
        self.leave(state);
    }

    /// As [`Engine::progress`], but it runs no callback, and gives `None` at once if another thread has the lock.
    pub fn try_progress(&self) -> Option<bool> {
        self.try_pass().map(|(moved, _)| moved)
    }

    /// Says whether anything moved, and whether callbacks are due.
    fn try_pass(&self) -> Option<(bool, bool)> {
        let mut state = self.state.try_lock()?;
        let moved = state.pass() || state.help(self);
        let idle = state.is_time_to_look(moved, self).then(|| state.look(self.platform.now(), true));
        let has_callbacks = state.callbacks.any_due();
        self.leave(state);
        if idle.is_some_and(|idle| idle >= self.pace.spin) {
            self.platform.yield_now();
        }
        Some((moved, has_callbacks))
    }

    /// Makes progress until `done` answers true. It is called with or without the lock, and must not call the engine.
    /// Like every wait it runs callbacks, so the caller holds no lock that a call of the library takes.
    ///
    /// There is no error: a lost peer fails operations, which `done` must notice. A protocol must be busy with whatever
    /// is waited for, so that peers are rung and checked for life and a stall is explained.
    #[inline]
    pub fn wait_until(&self, mut done: impl FnMut() -> bool) {
        if !done() {
            self.wait_on(None, |_| done());
        }
    }

    /// Makes progress until an operation that was started under `start` ends. Its completion lies on this stack, which
    /// saves the allocation and the counting. `start` gives an outcome if the operation ends at once.
    ///
    /// # Safety
    /// The protocol drops the notice as it finishes it, or before `start` gives an outcome.
    #[inline(always)]
    pub unsafe fn run_blocking<P: Installed>(
        &self,
        start: impl FnOnce(&mut P, &mut Worker, Notice) -> Option<Outcome>,
    ) -> Outcome {
        /// A panic would leave the protocol with a pointer into a stack frame that is gone.
        struct AbortOnUnwind;
        impl Drop for AbortOnUnwind {
            fn drop(&mut self) {
                std::process::abort();
            }
        }
        let (completion, guard) = (Completion::default(), AbortOnUnwind);
        let notice = Notice::Borrowed(&raw const completion);
        let outcome = self.with(
            #[inline(always)]
            |protocol, worker| start(protocol, worker, notice),
        );
        let outcome = outcome.unwrap_or_else(|| completion.wait(self));
        std::mem::forget(guard);
        outcome
    }

    /// Makes progress until `step`, which runs under the lock after each pass, has an answer.
    #[inline]
    pub fn wait_with<P: Installed, R>(&self, mut step: impl FnMut(&mut P, &mut Worker) -> Option<R>) -> R {
        let mut answer = self.with(&mut step);
        if answer.is_none() {
            self.wait_on(None, |state| {
                if let Some(state) = state {
                    answer = state.run(&mut step);
                    state.worker.fabric.push();
                }
                answer.is_some()
            });
        }
        answer.expect("the wait ends with an answer")
    }

    /// `done` gets the state whenever this thread holds the lock. `request` is what it looks at, if that is known.
    #[inline]
    pub(super) fn wait_on(&self, request: Option<&Completion>, mut done: impl FnMut(Option<&mut State>) -> bool) {
        let mut waiter = Waiter::default();
        'wait: loop {
            let mut idle = None;
            if let Some(mut state) = self.state.try_lock() {
                state.worker.fabric.set_polling(true);
                let finished = loop {
                    let moved = state.pass_until(|| done(None));
                    if done(Some(&mut state)) {
                        break true;
                    }
                    if state.callbacks.any_due()
                        && let Some(callback) = state.callbacks.take(self, request, waiter.since)
                    {
                        state.worker.fabric.set_polling(false);
                        if std::mem::take(&mut waiter.is_counted) {
                            self.uncount(&mut state);
                        }
                        self.call_back(state, callback);
                        continue 'wait;
                    }
                    let moved = moved || state.help(self);
                    if state.is_time_to_look(moved, self) {
                        idle = Some(self.look_as_waiter(&mut state, &mut waiter));
                        if idle >= Some(self.pace.spin) {
                            break false;
                        }
                    }
                    if self.state.is_wanted() || state.worker.has_deferred_work {
                        break false;
                    }
                };
                if finished {
                    state.worker.fabric.set_polling(false);
                    if waiter.is_counted {
                        self.uncount(&mut state);
                    }
                    return self.leave(state);
                }
                if idle.is_some_and(|idle| self.is_drowsy(idle, &waiter)) {
                    state.worker.fabric.set_polling(false);
                    state.worker.fabric.arm_wake_up(true);
                }
                // This thread takes over a long operation itself.
                state.worker.handover_armed = false;
                self.call_progress_thread_for_futures(&mut state);
                self.release(state);
            }
            if done(None) || self.pause(idle, &mut waiter) && done(None) {
                return self.leave_unlocked(&waiter);
            }
        }
    }

    /// Does what is due, and gives the time for which this waiter has seen nothing move.
    #[inline(never)]
    fn look_as_waiter(&self, state: &mut State, waiter: &mut Waiter) -> Duration {
        let now = self.platform.now();
        let idle = state.look(now, true).min(now - *waiter.since.get_or_insert(now));
        if idle >= self.pace.spin && !waiter.is_counted {
            waiter.is_counted = true;
            state.duty.waiters += 1;
            state.callbacks.waiting.push(thread_id());
        }
        idle
    }

    #[cold]
    fn uncount(&self, state: &mut State) {
        state.duty.waiters -= 1;
        strike_this_thread(&mut state.callbacks.waiting);
        state.worker.fabric.arm_wake_up(state.duty.waiters > 0);
        if state.duty.waiters > 0 {
            // What ended this wait may have ended theirs.
            self.platform.wake_waiters();
        }
    }

    #[cold]
    fn leave_unlocked(&self, waiter: &Waiter) {
        let mut state = self.lock();
        state.worker.fabric.set_polling(false);
        if waiter.is_counted {
            self.uncount(&mut state);
        }
        self.leave(state);
    }

    /// Rests between passes; `idle` is `None` when another thread has the lock. True if time may have passed.
    #[inline(never)]
    fn pause(&self, idle: Option<Duration>, waiter: &mut Waiter) -> bool {
        match idle {
            // The sleep adds at most an eighth to the wait.
            Some(idle) if self.is_drowsy(idle, waiter) => {
                self.platform.sleep((idle / 8).clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
            }
            None if waiter.spins < self.pace.passes_per_look - 1 => {
                waiter.spins += 1;
                std::hint::spin_loop();
                return false;
            }
            Some(idle) if idle >= self.pace.spin => waiter.shuns_yields = !self.platform.yield_to_peers(),
            _ => self.platform.yield_now(),
        }
        true
    }

    fn is_drowsy(&self, idle: Duration, waiter: &Waiter) -> bool {
        idle >= if waiter.shuns_yields { self.pace.spin } else { self.pace.stay_awake }
    }
}

#[derive(Default)]
struct Waiter {
    /// When it first looked at the clock.
    since: Option<Duration>,
    /// It is among the long waiters that the progress thread knows of.
    is_counted: bool,
    spins: u32,
    /// Other threads compute on its core, so it sleeps where it would yield.
    shuns_yields: bool,
}
