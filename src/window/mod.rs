//! One-sided windows (MPI 5.0, chapter 12).
//!
//! Each member has a part of the window's memory and a block of `control` words. An origin learns their addresses from
//! the `agreement` that makes a small window, and else from the target's `directory` on first use. It reaches each
//! target by one `Method`, which it chooses from the endpoint's capabilities on first use: loads and stores on mapped
//! memory, operations of the NIC, or messages that the target's engine carries out.
//!
//! From the top down:
//! - `calls` has [`Window`], which hands each call to one component.
//! - The components are `create`, `lock`, `flush`, `fence`, `pscw`, `transfer`, `accumulate`, `notify`, `dynamic` and
//!   `own`. They run on the caller's thread and may wait.
//! - `handle` is what the components share: the `targets`, the `epochs`, and the way to the engine.
//! - `protocol` runs under the engine's lock. It keeps a `state` for each window, with a `connection` to each target
//!   that has been used, and a `server` that applies the origins' messages to this rank's `memory`.

#![deny(unsafe_code)]

mod access;
mod accumulate;
mod agenda;
mod agreement;
mod barrier;
mod calls;
mod connection;
mod connections;
mod control;
mod copy;
mod create;
mod directory;
mod dynamic;
mod epoch;
mod epochs;
mod fence;
mod flush;
mod handle;
mod lock;
mod members;
mod memory;
mod method;
mod nic;
mod nic_lock;
mod notify;
mod order;
mod own;
mod protocol;
mod pscw;
mod regions;
mod releases;
mod server;
mod stall;
mod state;
mod target;
mod targets;
mod transfer;
mod unpack;
mod update;
mod wire;

pub use access::Place;
pub use calls::{Assertions, Window};
pub use control::{COUNTERS, Lock};
pub use create::{Options, Terms};
pub use method::Flavor;
pub use protocol::Windows;
pub use targets::Segment;
