//! The thread that makes progress while no caller does.
//!
//! While the program makes calls or work is pending, the progress thread ticks once a millisecond, so that callers need
//! no system call to wake it. Otherwise it rests, until a peer wakes it or a caller leaves work behind. Once it finds work
//! that no caller drives, it keeps polling while things move, and then sleeps for doubling times.
//!
//! A tick interrupts the program for tens of microseconds, so ticks that keep finding callers at work become rarer.

use super::{
    driver::{Driver, Locked},
    duty::{LONGEST_SLEEP, SHORTEST_SLEEP, Schedule},
    state::State,
    worker::Reason,
};
use crate::{
    datatype::FloatMode,
    memory::Registry,
    sync::{AtomicBool, Ordering},
};
use std::{mem, time::Duration};

/// The time between ticks while their score is at least [`NEEDLESS`].
const SLOW_TICK: Duration = Duration::from_millis(4);
const NEEDLESS: u32 = 16;
/// A resting progress thread still polls this often, in case every wake-up was lost.
const REST: Duration = Duration::from_millis(200);
/// The most passes that the progress thread makes before it gives up the lock.
const TURN: u32 = 8;

/// What a tick has found.
#[derive(Clone, Copy)]
enum Found {
    /// The callers had left nothing undone that anybody waits for.
    Nothing,
    /// Some work, which the program's next call would have done. That happens by chance to any program that computes
    /// between its calls.
    Work,
    /// The program has made no call since the last tick.
    NoCaller,
}

impl Found {
    fn of(called: bool, served: bool) -> Self {
        match (called, served) {
            (true, false) => Self::Nothing,
            (true, true) => Self::Work,
            (false, _) => Self::NoCaller,
        }
    }

    /// The score stays high as long as more than three ticks in five find nothing.
    fn score(self, before: u32) -> u32 {
        match self {
            Self::Nothing => (before + 2).min(2 * NEEDLESS),
            Self::Work => before.saturating_sub(3),
            Self::NoCaller => 0,
        }
    }
}

/// The progress thread's main loop. It returns when `stop` is set, and clears the flag.
pub fn run(driver: &Driver, registry: &Registry, stop: &AtomicBool) {
    FloatMode::disable_traps();
    let (mut sleep, mut score) = (LONGEST_SLEEP, 0);
    loop {
        let slow = score >= NEEDLESS && sleep == LONGEST_SLEEP && !driver.fast_ticks.is_wanted();
        let woken = driver.platform.progress_thread_sleep(if slow { SLOW_TICK } else { sleep });
        // Pairs with the store in `Engine::stop_progress_thread`.
        if stop.load(Ordering::Acquire) {
            return stop.store(false, Ordering::Relaxed);
        }
        let found;
        (sleep, found) = stand_in(driver, woken, sleep);
        score = found.score(score);
        registry.tidy();
    }
}

/// Does what no caller is doing. `woken` says that a peer ended the sleep. Also returns how long to sleep next.
fn stand_in(driver: &Driver, woken: bool, slept: Duration) -> (Duration, Found) {
    let Some(mut state) = driver.state.try_lock() else {
        // The lock's holder may leave without polling, so a peer's wake-up is followed up soon.
        return (if woken { SHORTEST_SLEEP } else { LONGEST_SLEEP }, Found::Nothing);
    };
    let called = mem::take(&mut state.duty.called);
    let is_handover = mem::take(&mut state.duty.schedule) == Schedule::Handover;
    if !state.callbacks.waiting.is_empty() {
        // Threads in a long wait drive progress themselves.
        state.duty.schedule = if called { Schedule::Ticking } else { Schedule::Resting };
        state.duty.overlaps &= !is_handover;
        drop(state);
        if woken {
            driver.platform.wake_waiters();
        }
        return if called { (LONGEST_SLEEP, Found::Nothing) } else { (REST, Found::NoCaller) };
    }
    // A thread that called a moment ago is likely to call again, so the progress thread leaves the core to it.
    let on_duty = woken || is_handover || !called || state.duty.has_sleeping_task;
    let linger = if on_duty { driver.pace.spin } else { Duration::ZERO };
    // Otherwise the tick can only store messages that nobody has asked for yet.
    let is_awaited = woken || state.is_busy();
    let (mut served, mut last_move) = (false, None);
    loop {
        let moved;
        (state, moved) = take_turn(driver, state);
        let now = driver.platform.now();
        state.check_time(now, false);
        served |= moved;
        if moved || woken && last_move.is_none() {
            last_move = Some(now);
        }
        let lingers = last_move.is_some_and(|at| now < at + linger) || moved && !called;
        if !lingers || state.duty.called {
            break;
        }
        state.worker.fabric.set_polling(true);
        driver.release(state);
        if !driver.spins() {
            driver.platform.yield_now();
        }
        let Some(again) = driver.state.try_lock() else {
            return (LONGEST_SLEEP, Found::of(true, served && is_awaited));
        };
        state = again;
    }
    state.worker.fabric.set_polling(false);
    let State { callbacks, worker, .. } = &mut *state;
    callbacks.wake_a_sleeper(worker);
    let busy = state.is_busy();
    if served || is_handover {
        state.duty.overlaps = served && (is_handover || !called);
    }
    let eager = served && on_duty || state.worker.hints.take(Reason::SleepingTask);
    state.duty.has_sleeping_task &= busy && state.callbacks.has_sleeper();
    if state.duty.has_sleeping_task {
        state.worker.fabric.arm_wake_up(true);
    }
    let rests = !busy && !called && !eager && slept >= LONGEST_SLEEP;
    if rests && state.duty.schedule == Schedule::Ticking {
        state.duty.schedule = Schedule::Resting;
    }
    driver.release(state);
    let sleep = match (rests, eager) {
        (true, _) => REST,
        (_, true) => SHORTEST_SLEEP,
        _ => (2 * slept).min(LONGEST_SLEEP),
    };
    (sleep, Found::of(called, served && is_awaited))
}

/// Makes a few passes and runs one task. Returns whether anything moved.
fn take_turn<'a>(driver: &'a Driver, mut state: Locked<'a>) -> (Locked<'a>, bool) {
    let moved = (0..TURN).take_while(|_| state.pass()).count() > 0;
    if state.has_task() { (driver.run_task(state), true) } else { (state, moved) }
}
