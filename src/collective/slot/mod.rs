//! Short broadcasts between hosts, as a write and an atomic add for each edge of the tree.
//!
//! A broadcast must not hold its root, so it cannot wait for a set-up or in a queue as a flag collective does. It runs its
//! ordinary schedule, and a transfer takes a *slot* at its receiver whenever one is free, and else a packet. The receiver
//! accepts either. For one communicator and one pair of ranks, the steps are:
//!
//! 1. With its second short broadcast, the sender asks for slots. The receiver allocates an inbox, and grants them for the
//!    calls that it has not started yet.
//! 2. The sender writes a [`Record`] into a free slot, and sets that slot's counter to the number of the call.
//! 3. The receiver polls the counters for the number of its call. It returns the slots that it has read, several at once.
//! 4. The sender closes the slots when it frees the communicator. The receiver frees the inbox once it has read them all.

mod memory;
mod table;

pub(super) use memory::{LONGEST, Record};
pub(super) use table::{Slots, Watch};
