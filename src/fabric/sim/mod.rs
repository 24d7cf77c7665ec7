//! Many ranks on one thread, in virtual time from a seed.
//!
//! The [`scheduler`] runs the threads of all ranks as coroutines, and moves the clock from one event to the next. The
//! network turns each posted operation into such events, in any order that the fabric's interface allows, and checks
//! every access against the live registrations. How hostile it is depends on the [`Conditions`].
//!
//! A simulation belongs to the thread that calls [`simulate`], so tests can run several side by side.

mod backend;
mod conditions;
mod network;
pub mod scheduler;
mod transfer;

pub use backend::SimBackend;
pub use conditions::{Conditions, Nic};
pub use network::{Traffic, cut, fingerprint, random, take_ring, traffic};

use std::time::Duration;

/// Calls `start`, which spawns the first tasks, and runs until all tasks have ended.
///
/// The error says why it stopped sooner: a panic, a misuse of the fabric, or the `deadline`. Tasks that have not ended
/// by then are never resumed, and what they own is leaked.
pub fn simulate(
    seed: u64,
    ranks: usize,
    conditions: Conditions,
    deadline: Duration,
    start: impl FnOnce(),
) -> Result<(), String> {
    network::reset(seed, ranks, conditions);
    scheduler::run(ranks, deadline, start)
}
