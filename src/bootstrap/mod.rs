//! Joining a job: what the launcher says about it, and the exchange of addresses.

use crate::{Rank, Result};

/// The process manager that started this rank. Any thread may call it.
pub trait Launcher: Send + Sync {
    /// This process.
    fn rank(&self) -> Rank;

    /// The host of every rank of the job, numbered from 0 in order of first appearance.
    fn hosts(&self) -> &[u32];

    /// A random number that every rank of the job knows, and nobody else. Valid after [`Launcher::exchange`].
    fn secret(&self) -> u128;

    /// Publishes this rank's address card and waits until every rank has. Called once.
    fn exchange(&self, card: &[u8]) -> Result<()>;

    /// Fetches the card of one peer.
    fn card(&self, peer: Rank) -> Result<Vec<u8>>;

    /// Waits until every rank has called it.
    fn barrier(&self) -> Result<()>;

    /// Says that this rank ends in good order.
    fn finalize(&self) -> Result<()>;

    /// Ends the whole job with `status`.
    fn abort(&self, status: i32, reason: &str) -> !;
}
