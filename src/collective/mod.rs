//! Collective operations: blocking, nonblocking, persistent and partitioned.
//!
//! A [`Call`] on a [`Team`] compiles to a *schedule*: a straight list of transfers, waits, copies and reductions, over
//! buffers that are bound only when it starts. So one schedule serves every call of the same shape, and a team keeps its
//! latest ones. A started schedule is an *operation*, which [`Collectives`] runs inside the engine.
//!
//! - Short data travels as messages. What a peer has not asked for yet is bounded by credit.
//! - For long data the receiver offers its buffer unasked; the sender writes, then signals with a message.
//! - A barrier needs no schedule: it advances a counter at each of a few partners, and waits for its own. Within one host a
//!   short allreduce goes the same way, if its reduction is predefined.
//! - A reduction of the program's own pauses its operation, until a thread of the program has run it.
//!
//! Operations match by context, 64-bit sequence number and, if persistent, round; transfers by their order between two
//! ranks. An operation that cannot move is on no list that a pass walks.

mod algorithm;
mod awaited;
mod call;
mod compile;
mod credit;
mod failure;
mod inquiry;
mod lane;
mod line;
mod members;
mod memory;
mod operation;
mod persistent;
mod plan;
mod protocol;
mod reduction;
mod schedule;
mod signature;
mod team;
mod wire;

pub use call::{Blocks, Call, Neighbourhood, Root};
pub use plan::{PartitionedPlan, Plan};
pub use protocol::Collectives;
pub use reduction::Mode;
pub use team::Team;
