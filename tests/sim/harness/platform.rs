//! The engine's time and sleep, on the simulator's clock.

use partita::raw::{
    Rank,
    engine::{Pace, Platform},
    fabric::sim::{
        self, Conditions,
        scheduler::{self, Cue, now},
    },
};
use std::{sync::Mutex, time::Duration};

const WAITERS: Cue = Cue::Other(0);
/// A yield lasts until the network brings the rank something, or else for a time that doubles between these two. A store
/// to shared memory is noticed only then.
const SHORTEST_YIELD: Duration = Duration::from_micros(4);
const LONGEST_YIELD: Duration = Duration::from_micros(256);
/// After this many readings of the clock at one virtual time, a reading takes [`READING_COST`]. Polling shared memory
/// takes no time, so a thread that spins on it would otherwise stop the clock.
const FREE_READINGS: u32 = 16;
const READING_COST: Duration = Duration::from_micros(1);

pub struct Virtual {
    rank: Rank,
    pace: Pace,
    conditions: Conditions,
    /// The time of the last reading of the clock, and the readings at that time.
    readings: Mutex<(Duration, u32)>,
    next_yield: Mutex<Duration>,
    alarm: Mutex<Option<Duration>>,
    pub reports: Mutex<Vec<String>>,
}

impl Virtual {
    pub fn new(rank: Rank, pace: Pace, conditions: Conditions) -> Self {
        let (readings, alarm, reports) = Default::default();
        Self { rank, pace, conditions, readings, next_yield: SHORTEST_YIELD.into(), alarm, reports }
    }
}

impl Platform for Virtual {
    fn pace(&self) -> Pace {
        self.pace
    }

    fn now(&self) -> Duration {
        if self.conditions.shared_memory {
            let (time, count) = *self.readings.lock().unwrap();
            let count = if time == now() { count + 1 } else { 0 };
            *self.readings.lock().unwrap() = (now(), count);
            // This is also where a thread of a rank without a network can lose its core.
            if sim::random(100) < self.conditions.preemption.into() {
                scheduler::park(self.conditions.jitter, None);
            } else if count >= FREE_READINGS {
                scheduler::park(READING_COST, None);
            }
        }
        now()
    }

    fn yield_now(&self) {
        let (start, timeout) = (now(), *self.next_yield.lock().unwrap());
        scheduler::park(timeout, Some(Cue::Traffic));
        let next = if now() - start < timeout { SHORTEST_YIELD } else { LONGEST_YIELD.min(2 * timeout) };
        *self.next_yield.lock().unwrap() = next;
    }

    fn sleep(&self, timeout: Duration) {
        scheduler::park(timeout, Some(WAITERS));
    }

    fn wake_waiters(&self) {
        scheduler::notify(self.rank, WAITERS);
    }

    fn progress_thread_sleep(&self, timeout: Duration) -> bool {
        let end = now() + timeout;
        loop {
            let woken = sim::take_wake_up(self.rank);
            let mut alarm = self.alarm.lock().unwrap();
            if alarm.take_if(|time| *time <= now()).is_some() || woken || end <= now() {
                return woken;
            }
            let until = alarm.map_or(end, |time| time.min(end));
            drop(alarm);
            scheduler::park(until - now(), Some(Cue::WakeUp));
        }
    }

    fn wake_progress_thread(&self, delay: Duration) {
        *self.alarm.lock().unwrap() = Some(now() + delay);
        scheduler::notify(self.rank, Cue::WakeUp);
    }

    fn report(&self, line: &str) {
        self.reports.lock().unwrap().push(format!("{}: {line}", self.rank));
    }
}
