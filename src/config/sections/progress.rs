//! The `[progress]` table.

use crate::config::Limit::Numbers;

section! {
    /// The progress thread, and how a rank waits.
    pub struct Progress {
        /// Runs a progress thread in each rank, which finishes operations while the program computes. Without it,
        /// operations advance only inside calls, futures are not woken, and `peer_timeout_seconds` does not apply to a
        /// connected peer, since one that computes could not answer.
        agent: bool = true,
        /// Microseconds for which a waiting thread spins before it starts to yield its core. A host with more ranks
        /// than cores never spins.
        spin_microseconds: u64 = 50 => Numbers(0..=1_000_000),
    }
}
