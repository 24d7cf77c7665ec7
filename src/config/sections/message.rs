//! The `[message]` table.

use crate::config::Size;

section! {
    /// Tagged messages.
    pub struct Message {
        /// The longest message that is sent before its receive is posted. A transport's own limit may be lower: it is
        /// 64KiB between the ranks of a host, and 4MiB on libfabric.
        eager_limit: Size = Size(1 << 20),
        /// The most bytes of eager messages from one sender that may wait at a rank for their receives. Beyond it, a
        /// send waits for its receive. A message of over 8KiB waits once three quarters are used, and sooner in a job
        /// of over 85 ranks, so that such messages from all senders together stay within 64 times this limit.
        unreceived_limit: Size = Size(4 << 20),
    }
}
