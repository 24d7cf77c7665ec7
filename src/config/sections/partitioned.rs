//! The `[partitioned]` table.

use crate::config::Size;

section! {
    /// Partitioned transfers.
    pub struct Partitioned {
        /// Smaller partitions are held so that neighbours travel together: until the last is marked, the sender tests or waits, the receiver polls, or a millisecond has passed. On libfabric, so are larger ones that are marked in a burst. 0 sends each at once.
        merge_below: Size = Size(32 << 10),
        /// On shared memory and verbs, a round of up to this size goes into the library's slots without waiting for the receiver's start.
        slot_limit: Size = Size(4 << 10),
        /// The same limit on libfabric, where the receiver's start would cost a packet.
        ofi_slot_limit: Size = Size(64 << 10),
    }
}
