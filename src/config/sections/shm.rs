//! The `[shm]` table.

use crate::config::Size;

section! {
    /// Shared memory between the ranks of one host.
    pub struct Shm {
        /// Uses cross-memory attach, where the system allows it, for long transfers to a rank that is not polling, and for long writes that it makes faster.
        cross_memory: bool = true,
        /// What the rings from one rank to all others of its host may take together. Each gets from 64KiB to 512KiB, on first use.
        ring_memory: Size = Size(8 << 20),
    }
}
