//! What callers and the progress thread tell each other, under the engine's lock.

use std::time::Duration;

/// The shortest and the longest sleep of a waiter, and of the progress thread while it ticks.
pub const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
pub const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// When the progress thread next wakes by itself.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Schedule {
    /// At its next tick.
    #[default]
    Ticking,
    /// Very soon, because a caller has set a short timer to hand a long operation over.
    Handover,
    /// Not for a long time, so a caller that leaves work behind must wake it.
    Resting,
}

#[derive(Default)]
pub struct Duty {
    pub schedule: Schedule,
    /// A caller has held the lock since the progress thread last woke.
    pub called: bool,
    /// The program computes while its long operations run, so each is worth handing to the progress thread at once.
    pub overlaps: bool,
    /// An async task sleeps on an operation, and only the progress thread will finish it.
    pub has_sleeping_task: bool,
}
