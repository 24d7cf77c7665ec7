//! The safe API. All that is public here is re-exported from the crate's root.

mod collective;
mod collective_partitioned;
mod communicator;
mod file;
mod file_view;
mod grid;
mod group;
mod job;
mod layout;
mod message;
mod number;
mod partitioned;
mod reduction;
mod request;
#[cfg(doctest)]
mod rules;
mod window;
mod window_access;

pub use collective::{Collective, Plan};
pub use collective_partitioned::{Contribution, PartitionedCollective};
pub use communicator::Communicator;
pub use file::{File, OpenOptions};
pub use file_view::FileView;
pub use grid::Grid;
pub use group::Group;
pub use job::{World, init};
pub use layout::Layout;
pub use message::Status;
pub use number::Number;
pub use partitioned::{FlaggedPartition, Partition, PartitionedReceive, PartitionedSend, Round};
pub use reduction::Reduction;
pub use request::Request;
pub use window::{AtomicWindow, Locked, Window};
pub use window_access::Update;

pub use crate::window::Lock;
