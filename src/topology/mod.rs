//! The shape of this machine: which cores a rank gets, which NIC is nearest, and where its buffers go.
//!
//! hwloc fills in a plain [`Machine`], and all choices are made from that value.

#![deny(unsafe_code)]

mod discovery;
#[cfg(feature = "hwloc")]
mod hwloc;
mod machine;
mod memory;
mod resources;

pub use discovery::nearest;
pub use machine::{Machine, Nic, NumaNode, own_cpus};
pub use memory::keep_local;
pub use resources::Resource;
