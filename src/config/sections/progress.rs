//! The `[progress]` table.

use crate::config::Limit::Numbers;

section! {
    /// The progress thread, and how a rank waits.
    pub struct Progress {
        /// Runs a progress thread in each rank, which finishes operations while the program computes. Without it,
        /// operations advance only inside calls, and futures are not woken. Either way, silence alone does not lose a peer
        /// unless `peer_timeout_seconds` is set. Without the thread, that limit is ignored for a connected peer, since one
        /// that computes could not answer.
        agent: bool = true,
        /// Microseconds for which a waiting thread spins before it starts to yield its core. A host with more ranks
        /// than cores never spins.
        spin_microseconds: u64 = 50 => Numbers(0..=1_000_000),
    }
}
