//! The engine's time and sleep, on the simulator's clock.

use partita::raw::{
    Rank,
    engine::{Pace, Platform},
    fabric::sim::{
        self,
        scheduler::{self, Cue, now},
    },
};
use std::{sync::Mutex, time::Duration};

const WAITERS: Cue = Cue::Other(0);
/// A yield lasts until something happens at the rank, which is all that a spinning thread could notice. If nothing
/// does, it lasts for a time that doubles between these two.
const SHORTEST_YIELD: Duration = Duration::from_micros(4);
const LONGEST_YIELD: Duration = Duration::from_micros(256);

pub struct Virtual {
    rank: Rank,
    pace: Pace,
    next_yield: Mutex<Duration>,
    alarm: Mutex<Option<Duration>>,
    pub reports: Mutex<Vec<String>>,
}

impl Virtual {
    pub fn new(rank: Rank, pace: Pace) -> Self {
        Self { rank, pace, next_yield: SHORTEST_YIELD.into(), alarm: None.into(), reports: Mutex::default() }
    }
}

impl Platform for Virtual {
    fn pace(&self) -> Pace {
        self.pace
    }

    fn now(&self) -> Duration {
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
            let rung = sim::take_ring(self.rank);
            let mut alarm = self.alarm.lock().unwrap();
            if alarm.take_if(|time| *time <= now()).is_some() || rung || end <= now() {
                return rung;
            }
            let until = alarm.map_or(end, |time| time.min(end));
            drop(alarm);
            scheduler::park(until - now(), Some(Cue::Bell));
        }
    }

    fn wake_progress_thread(&self, delay: Duration) {
        *self.alarm.lock().unwrap() = Some(now() + delay);
        scheduler::notify(self.rank, Cue::Bell);
    }

    fn report(&self, line: &str) {
        self.reports.lock().unwrap().push(format!("{}: {line}", self.rank));
    }
}
