//! The `[progress]` table.

use crate::config::Limit::Numbers;

section! {
    /// Who drives operations, and how a rank waits.
    pub struct Progress {
        /// Runs a thread per rank that finishes operations while the program computes. Without it, operations move only inside calls, futures are not woken, and silent peers are never given up.
        agent: bool = true,
        /// Microseconds for which a waiting thread keeps its core before it starts to yield. A host with more ranks than cores never spins.
        spin_microseconds: u64 = 50 => Numbers(0..=1_000_000),
    }
}
