//! The `[shm]` table.

use crate::config::Size;

section! {
    /// Shared memory between the ranks of one host.
    pub struct Shm {
        /// Uses cross-memory attach where the system allows it: for long transfers to a rank that is not polling, and
        /// for long writes if it is measured to be faster.
        cross_memory: bool = true,
        /// The total size of the ring buffers from one rank to all others of its host. Each gets between 128KiB and
        /// 1MiB, on first use.
        ring_memory: Size = Size(8 << 20),
    }
}
