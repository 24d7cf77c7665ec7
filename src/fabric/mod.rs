//! The transports, behind one small interface. Nothing here knows of MPI.
//!
//! [`Backend`] is the interface, and [`Capabilities`] says what an endpoint can do. Shared memory ([`shm`]), [`verbs`],
//! libfabric ([`ofi`]) and the simulated network implement it. A rank's [`Fabric`] holds shared memory and at most one
//! network backend, and its [`Routes`] say which of the two reaches each peer. Processes of other jobs are reached
//! through its [`Links`].

#![deny(unsafe_code)]

mod bytes;
mod capabilities;
pub mod heap;
mod interface;
mod lent;
mod links;
pub mod ofi;
mod operation;
mod prefetch;
mod regions;
mod router;
mod routes;
pub mod shm;
#[cfg(feature = "sim")]
pub mod sim;
pub mod software;
pub mod verbs;

pub use bytes::split;
pub use capabilities::Capabilities;
pub use interface::*;
pub use links::{GOODBYE, Link, Links};
pub use operation::*;
pub use prefetch::{NextCells, prefetch_for_load, prefetch_for_store};
pub use regions::Regions;
pub use router::Fabric;
pub use routes::{Routes, TransportId};
