//! What callers and the progress thread tell each other, under the engine's lock.

use std::time::Duration;

/// The bounds of the sleeps of a waiter, and of a progress thread that ticks.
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
    /// A caller has been inside since the progress thread last woke.
    pub called: bool,
    /// The program stays away during its long operations, so each one is worth a handover.
    pub overlaps: bool,
    /// An async task sleeps on an operation, and only the progress thread will finish it.
    pub has_sleeping_task: bool,
}
