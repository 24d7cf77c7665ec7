//! The `[message]` table.

use crate::config::Size;

section! {
    /// Tagged messages.
    pub struct Message {
        /// The longest message that travels before its receive is posted. A transport's own limit may be lower: below 32KiB between the ranks of a host, 4MiB on libfabric.
        eager_limit: Size = Size(1 << 20),
        /// The bytes of such messages that may wait at a rank, for each sender. Beyond it, a send waits for its receive; one over 8KiB does so from three quarters on, and sooner in a job of over 85 ranks, so that those of all senders together stay within 64 times this limit.
        unreceived_limit: Size = Size(4 << 20),
    }
}
