//! RDMA-native communication for HPC jobs.

mod api;
mod bootstrap;
mod collective;
mod comm;
mod config;
mod datatype;
mod engine;
mod error;
mod fabric;
mod group;
mod message;
mod partitioned;
mod rank;
mod sync;
mod topology;
mod window;

#[doc(hidden)]
pub mod raw;

pub use api::*;
pub use error::{Error, ErrorKind, Result};

use rank::Rank;

/// Runs the examples of the tour.
#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct Tour;
