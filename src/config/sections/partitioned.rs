//! The `[partitioned]` table.

use crate::config::Size;

section! {
    /// Partitioned transfers.
    pub struct Partitioned {
        /// Smaller partitions are held so that neighbours travel together: until the last is marked, the sender tests or waits, the receiver polls, or a millisecond has passed. On shared memory and libfabric, so are larger ones that are marked in a burst. 0 sends each at once.
        merge_below: Size = Size(32 << 10),
        /// A round of up to this size goes into the library's slots without waiting for the receiver's start, and is copied from there. Without it the limit is 4KiB on verbs, 16KiB on shared memory and 256KiB on libfabric. On libfabric, runs of 16KiB or more skip the slots if the receiver has started.
        slot_limit: Option<Size> = None,
        /// Lets a receive be longer than its send, which MPI forbids and MPICH allows. The rest of its buffer stays as it is, and all its partitions arrive at the round's end.
        allow_longer_receive: bool = false,
    }
}
