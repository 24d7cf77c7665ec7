//! The safe API. All that is public here is re-exported from the crate's root.

#![warn(missing_debug_implementations, missing_docs)]

#[cfg(feature = "ndarray")]
mod array;
mod buffer;
mod collective;
mod collective_partitioned;
mod collective_values;
mod communicator;
mod data;
mod file;
mod file_view;
mod grid;
mod group;
mod halo;
mod job;
mod layout;
mod message;
mod number;
mod partitioned;
mod pending;
mod reduction;
mod request;
#[cfg(doctest)]
mod rules;
mod scope;
mod sender;
#[cfg(feature = "serde")]
mod serialized;
mod testing;
mod window;
mod window_access;
mod window_slice;

pub use buffer::{Buffer, BufferMut};
pub use collective::{Collective, Plan};
pub use collective_partitioned::{Contribution, PartitionedCollective};
pub use communicator::Communicator;
pub use data::{Data, Shape};
pub use file::{File, OpenOptions};
pub use file_view::FileView;
pub use grid::Grid;
pub use group::Group;
pub use halo::{Halo, Interior};
pub use job::{World, init};
pub use layout::Layout;
pub use message::Status;
pub use number::{Integer, Number, Summable};
pub use partitioned::{FlaggedPartition, Partition, PartitionedReceive, PartitionedSend, Round};
pub use pending::{Pending, wait_any, wait_some};
pub use reduction::{Located, Reduction};
pub use request::{Cancellation, Request};
pub use scope::{Scope, Scoped};
pub use sender::{Any, Sender};
pub use testing::test;
pub use window::{AtomicWindow, Locked, Window};
pub use window_access::Update;

pub use crate::window::Lock;
pub use partita_derive::Data;
