//! The safe API. All that is public here is re-exported from the crate's root.

mod communicator;
mod job;
mod partitioned;
mod request;

pub use communicator::Communicator;
pub use job::{World, init};
pub use partitioned::{FlaggedPartition, Partition, PartitionedReceive, PartitionedSend, Round};
pub use request::Request;
