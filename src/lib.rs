//! RDMA-native communication for HPC jobs.

mod bootstrap;
mod config;
mod error;
mod fabric;
mod rank;
mod sync;

#[doc(hidden)]
pub mod raw;

pub use error::{Error, ErrorKind, Result};

use rank::Rank;
