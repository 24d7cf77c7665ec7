//! RDMA-native communication for HPC jobs.

mod bootstrap;
mod config;
mod datatype;
mod error;
mod group;
mod fabric;
mod rank;
mod sync;
mod topology;

#[doc(hidden)]
pub mod raw;

pub use error::{Error, ErrorKind, Result};

use rank::Rank;
