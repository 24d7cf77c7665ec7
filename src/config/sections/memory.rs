//! The `[memory]` table.

use crate::config::Size;

section! {
    /// The registration cache, for transports that register memory.
    pub struct Memory {
        /// The most registrations that are kept for later transfers; 0 turns the cache off.
        cache_entries: u32 = 4096,
        /// The most bytes that they cover. It is lowered to half of what the memlock limit leaves.
        cache_size: Size = Size(4 << 30),
    }
}
