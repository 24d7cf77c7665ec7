//! RDMA-native communication for HPC jobs.

mod bootstrap;
mod collective;
mod config;
mod datatype;
mod engine;
mod error;
mod fabric;
mod group;
mod rank;
mod sync;
mod topology;

#[doc(hidden)]
pub mod raw;

pub use error::{Error, ErrorKind, Result};

use rank::Rank;
