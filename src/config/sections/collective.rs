//! The `[collective]` table.

use crate::config::{Limit, Size};

section! {
    /// Collective operations. Every rank of a job needs the same values.
    pub struct Collective {
        /// Makes every collective wait until all ranks have entered it, to find code that works only because some do not.
        synchronize: bool = false,
        /// Over shared memory and RDMA, data up to this length is sent without waiting for the receiver's buffer. The
        /// default is 16KiB, and over shared memory up to 128KiB in a communicator of fewer than 32 ranks.
        eager_limit: Option<Size> = None,
        /// The eager limit on a network that needs the receiver's CPU, such as TCP. Communicators of many ranks use
        /// less.
        eager_limit_tcp: Size = Size(128 << 10),
        /// How many bytes a rank may send to a peer for collectives that the peer has not entered yet. Beyond it, its
        /// calls wait.
        run_ahead: Size = Size(256 << 10),
        /// Reductions and broadcasts of this length or more use the algorithms that move the least data. Shorter ones
        /// use those with the fewest steps.
        large_from: Size = Size(64 << 10),
        /// Gathers, scatters and alltoalls pass blocks up to this length through other ranks, to take fewer steps.
        small_block: Size = Size(256),
        /// Long data goes through an algorithm in segments of this length, one after another.
        segment: Size = Size(4 << 20) => Limit::SizesFrom(1),
        /// A reduction combines pieces of this length while later ones are still in transit.
        piece: Size = Size(256 << 10) => Limit::SizesFrom(1),
        /// How much scratch memory a rank keeps for later calls.
        scratch_memory: Size = Size(32 << 20),
    }
}
