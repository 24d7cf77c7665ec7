//! The `[partitioned]` table.

use crate::config::Size;

section! {
    /// Partitioned transfers.
    pub struct Partitioned {
        /// Ready partitions below this size are held back so that adjacent ones travel in one write. They leave when
        /// the last partition is marked, the sender tests or waits, the receiver polls, or a millisecond has passed. On
        /// shared memory and libfabric, larger partitions are held too if they are marked in a burst: within 2 µs of
        /// each other, or over TCP within 100 µs until they make 256KiB. 0 sends each at once.
        merge_below: Size = Size(32 << 10),
        /// A round of up to this size is written into the library's memory without waiting for the receiver to call
        /// Start, and is copied from there. The default is 4KiB on verbs, 16KiB on shared memory and 256KiB on
        /// libfabric. On libfabric, once the receiver has called Start, runs of 16KiB or more go straight into its
        /// buffer.
        slot_limit: Option<Size> = None,
        /// Lets a receive be longer than its send, which MPI forbids and MPICH allows. The rest of its buffer stays as it is, and all its partitions arrive at the round's end.
        allow_longer_receive: bool = false,
    }
}
