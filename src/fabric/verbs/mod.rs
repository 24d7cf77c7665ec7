//! Native verbs, on InfiniBand and RoCE.
//!
//! Each peer in use has one RC queue pair, which is set up over UD datagrams. Writes, reads and atomics are the NIC's,
//! and a flush is a read behind the writes. A message is a *frame*: a write with immediate data into a ring buffer at
//! the receiver. Receives therefore need no buffers, and all peers share one receive queue. Frames also carry the
//! operations that the NIC cannot do, such as those on memory that could not be registered.
//!
//! A rank has a `budget` of connections, and closes idle ones to stay within it. A second NIC can serve as a `rail` for
//! long transfers.
//!
//! # The path of a write and its signal
//!
//! A NIC does not order a plain store behind earlier writes, so the signal is an `Op::Add`.
//!
//! 1. `Verbs::post` (`backend`) finds the peer's connection. Until `connector` has established it, the answer is `Retry`.
//! 2. `Connection::post` (`connection`) makes the write a `Transfer` (`transfer`). That sends its bytes inline, straight
//!    from registered memory (`registry`), or through a registered slot (`staging`). The add becomes a fetch-add.
//! 3. `SendQueue` (`send_queue`) appends both work requests to its chain, with a fence if `opcode` asks for one.
//! 4. `Verbs::push` calls `SendQueue::post_chain`, which hands the chain to `ibv_post_send` (`ibv`) with one doorbell.
//! 5. `Verbs::poll` drains the completion queue (`nic`), and `SendQueue::retire` reports the write complete.

#![deny(unsafe_code)]

mod adapter;
mod backend;
mod budget;
mod connection;
mod connections;
mod connector;
mod datagram;
mod device;
mod failure;
mod ibv;
mod nic;
mod opcode;
mod rail;
mod registry;
mod ring;
mod send_queue;
mod staging;
mod survey;
mod transfer;
mod wake;
mod wire;

pub use backend::{Verbs, open};
pub use device::{Choice, Device, Gid, GidKind, Limits, Port};
pub use nic::Counts;
pub use survey::{Probe, probe};
pub(super) use survey::{kernel_handles_fork, load};
