//! Flag collectives: barriers, and short allreduces with a predefined operation through shared memory and RDMA.
//! They need no schedule, no packet and no matching.
//!
//! A rank has a few *partners*, which the barrier algorithm chooses. In each *round*, which is one call, it signals
//! every partner once and waits once for every partner. It has a block of library memory with one entry per partner:
//!
//! - For a local peer the entry is a [`mailbox`], which the two share.
//! - For any other it is a [`counter`] that only this partner advances, behind a write of its data.
//!
//! A communicator's flag collectives share one queue and one block. Each persistent one has its own. The steps are:
//!
//! 1. The first call runs the *set-up*, a barrier on packets that carry the addresses of the entries. An allreduce on a
//!    communicator that has hardly been used takes a schedule instead.
//! 2. The calls of a queue run one after the other, and round `n` waits until each partner has reached round `n`. So
//!    any number of calls may be outstanding, and a fast rank's later call never counts for a slow rank's earlier one.
//! 3. A rank that frees the queue tells its partners. It frees the block when all of them have told it the same.

mod call;
mod counter;
mod mailbox;
mod queue;
mod rounds;

pub(super) use call::{FlagCall, ShortAllreduce, StoredCall};
pub(super) use queue::FlagCollectives;
