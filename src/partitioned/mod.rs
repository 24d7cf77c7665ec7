//! Partitioned transfers.
//!
//! A send and a receive match once, in the order of their creation. Their rendezvous (ready to send, clear to send) tells
//! each side where the other's memory is, and serves every round:
//!
//! ```text
//! sender:    | credit: the last round that it may write |
//! receiver:  | log: a word per partition | data |  x slots      and the program's buffer
//! ```
//!
//! 1. A thread marks a partition in the [`ready::ReadySet`], and tries the engine's lock. Small partitions are held to
//!    travel together, until the last is marked, somebody makes progress, or the progress thread ticks.
//! 2. Each run of adjacent ready partitions is one write and one signal. The signal is the next entry of the receiver's
//!    log, and names the run.
//! 3. The receiver reads the log into a bitmap, which [`Receive::arrived`] loads without a lock.
//!
//! [`crate::transfer::MethodTable::for_partitions`] says where the data of a round goes:
//!
//! - A short round is *eager*. It goes into the next of several slots without waiting, and is copied out once the receiver
//!   has called Start. Its long runs use direct placement where the endpoint has it, so that they can skip the slot.
//! - A long round waits for the credit that the receiver's Start gives, and is written straight into the buffer. If that
//!   has gaps, the round is written into staging memory or, above 1 MiB, travels in packets that are unpacked as they arrive.
//!
//! A send buffer with gaps is packed piece by piece. Each side keeps its memory until the other has said that it is closed.

#![deny(unsafe_code)]

mod active;
mod arrivals;
mod burst;
mod handout;
mod protocol;
pub mod ready;
mod receive;
mod receiver;
mod requests;
mod send;
mod sender;
mod slots;
mod wire;
mod writer;

pub use arrivals::Next;
pub use protocol::Partitioned;
pub use receive::Receive;
pub use requests::MAX_PARTITIONS;
pub use send::Send;
