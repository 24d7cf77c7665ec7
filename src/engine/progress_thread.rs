//! The thread that makes progress while no caller does.
//!
//! While the program makes calls or work is pending, the progress thread ticks once a millisecond, so that callers need no system
//! call to wake it. Otherwise it rests, until a peer rings or a caller leaves work behind. Once it finds work that no
//! caller drives, it stays on duty while things move, and then sleeps for doubling times.
//!
//! A tick interrupts the program for tens of microseconds, so ticks that keep finding callers at work become rarer.

use super::{Engine, FloatMode, State};
use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

pub(super) const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
pub(super) const LONGEST_SLEEP: Duration = Duration::from_millis(1);
/// The tick after [`NEEDLESS_TICKS`] in a row that found the callers driving.
const SLOW_TICK: Duration = Duration::from_millis(4);
const NEEDLESS_TICKS: u32 = 8;
/// A resting progress thread still looks this often, in case every ring was lost.
const REST: Duration = Duration::from_millis(200);
/// The passes for which the progress thread keeps the lock.
const TURN: u32 = 8;

/// What callers and the progress thread tell each other, under the engine's lock.
#[derive(Default)]
pub(super) struct Duty {
    /// The progress thread does not tick, so a caller that leaves work behind must wake it.
    pub resting: bool,
    /// A caller has been inside since the progress thread last looked.
    pub called: bool,
    /// The threads in a long wait. They drive progress themselves.
    pub waiters: u32,
    /// The program stays away during its long operations, so each one is worth a short timer.
    overlaps: bool,
    /// That timer runs.
    armed: bool,
    /// A task sleeps on an operation, and only the progress thread will finish it.
    futures: bool,
}

/// Keeps the progress thread's tick from slowing down, for work that appears without a call of the engine.
#[derive(Clone, Default)]
pub struct FastTicks(Arc<()>);

impl FastTicks {
    /// Whether there is one besides the engine's and the worker's.
    fn is_wanted(&self) -> bool {
        Arc::strong_count(&self.0) > 2
    }
}

impl Engine {
    /// Wakes the progress thread if what a leaving caller has started needs it.
    pub(super) fn call_progress_thread(&self, state: &mut State) {
        self.call_progress_thread_for_futures(state);
        let handover_armed =
            std::mem::take(&mut state.worker.handover_armed) && (state.duty.overlaps || state.duty.resting);
        if handover_armed && !state.duty.armed {
            (state.duty.armed, state.duty.resting) = (true, false);
            self.platform.wake_progress_thread(SHORTEST_SLEEP);
        } else if state.duty.resting && state.is_busy() {
            state.duty.resting = false;
            self.platform.wake_progress_thread(LONGEST_SLEEP);
        }
    }

    pub(super) fn call_progress_thread_for_futures(&self, state: &mut State) {
        if std::mem::take(&mut state.worker.future_waits) {
            (state.duty.futures, state.duty.resting) = (true, false);
            self.platform.wake_progress_thread(Duration::ZERO);
        }
    }

    /// The progress thread's whole life. It returns after [`Engine::stop_progress_thread`], and may then be run again.
    pub fn run_progress_thread(&self) {
        FloatMode::disable_traps();
        let (mut sleep, mut needless) = (LONGEST_SLEEP, 0);
        loop {
            let slow = needless == NEEDLESS_TICKS && sleep == LONGEST_SLEEP && !self.fast_ticks.is_wanted();
            let rung = self.platform.progress_thread_sleep(if slow { SLOW_TICK } else { sleep });
            // Pairs with the store in `stop_progress_thread`.
            if self.stopping.load(Ordering::Acquire) {
                self.stopping.store(false, Ordering::Relaxed);
                return;
            }
            let callers_drive;
            (sleep, callers_drive) = self.stand_in(rung, sleep);
            needless = if callers_drive { (needless + 1).min(NEEDLESS_TICKS) } else { 0 };
        }
    }

    pub fn stop_progress_thread(&self) {
        self.stopping.store(true, Ordering::Release);
        self.platform.wake_progress_thread(Duration::ZERO);
    }

    /// Does what no caller is doing, and says how long to sleep and whether the callers had left nothing undone.
    fn stand_in(&self, rung: bool, slept: Duration) -> (Duration, bool) {
        let Some(mut state) = self.state.try_lock() else {
            // The caller may leave without polling, so a ring is not forgotten for long.
            return (if rung { SHORTEST_SLEEP } else { LONGEST_SLEEP }, true);
        };
        let called = std::mem::take(&mut state.duty.called);
        let armed = std::mem::take(&mut state.duty.armed);
        state.duty.resting = false;
        if state.duty.waiters > 0 {
            state.duty.resting = !called;
            state.duty.overlaps &= !armed;
            drop(state);
            if rung {
                self.platform.wake_waiters();
            }
            return (if called { LONGEST_SLEEP } else { REST }, called);
        }
        // A caller that was inside a moment ago is likely to come back, and has the better claim to the core.
        let on_duty = rung || armed || !called || state.duty.futures;
        let linger = if on_duty { self.pace.spin } else { Duration::ZERO };
        let (mut served, mut last_move) = (false, None);
        loop {
            let moved = (0..TURN).take_while(|_| state.pass()).count() > 0;
            let now = self.platform.now();
            state.look(now, false);
            served |= moved;
            if moved || rung && last_move.is_none() {
                last_move = Some(now);
            }
            let lingers = last_move.is_some_and(|at| now < at + linger) || moved && !called;
            if !lingers || state.duty.called {
                break;
            }
            state.worker.fabric.set_polling(true);
            self.release(state);
            if self.pace.spin.is_zero() {
                self.platform.yield_now();
            }
            let Some(again) = self.state.try_lock() else { return (LONGEST_SLEEP, !served) };
            state = again;
        }
        state.worker.fabric.set_polling(false);
        let State { callbacks, worker, .. } = &mut *state;
        callbacks.wake_a_sleeper(worker);
        let busy = state.is_busy();
        if served || armed {
            state.duty.overlaps = served && (armed || !called);
        }
        let eager = served && on_duty || std::mem::take(&mut state.worker.future_waits);
        state.duty.futures &= busy;
        if state.duty.futures {
            state.worker.fabric.arm_wake_up(true);
        }
        state.duty.resting = !busy && !called && !eager && slept >= LONGEST_SLEEP;
        let resting = state.duty.resting;
        self.release(state);
        let sleep = match (resting, eager) {
            (true, _) => REST,
            (_, true) => SHORTEST_SLEEP,
            _ => (2 * slept).min(LONGEST_SLEEP),
        };
        (sleep, called && !served)
    }
}
