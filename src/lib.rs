//! RDMA-native communication for HPC jobs, on InfiniBand, RoCE, TCP and shared memory.
//!
//! A job is several processes, its *ranks*, started by `partita run -n 4 PROGRAM` or by a cluster's launcher. Each
//! calls [`init`], works with the [`World`] that it gets, and ends with [`World::finalize`].
//!
//! | To | Use |
//! |---|---|
//! | Send and receive messages | [`Communicator::send`], [`Communicator::receive`], [`trait@Data`] |
//! | Reduce, broadcast or exchange among all ranks | [`Communicator::sum`], [`Communicator::alltoall_vec`], [`Collective`] |
//! | Compute while slices are sent and received | [`Communicator::scope`], [`Halo`] |
//! | Store an operation, or `.await` it | [`Communicator::start_send`], [`Request`], [`wait_any`] |
//! | Send the same buffer again and again, in parts that threads finish at different times | [`Communicator::partitioned_send`], [`Communicator::partitioned_receive`] |
//! | Read and write another rank's memory without its help | [`Window`], [`AtomicWindow`] |
//! | Read and write one file from all ranks | [`File`], [`FileView`] |
//! | Work with some of the ranks | [`Communicator::split`], [`Group`], [`Grid`] |
//! | Run a test on several ranks | [`test()`] |
//!
//! ```
//! let world = partita::init()?;
//! let (rank, size) = (world.rank(), world.size());
//! let mut send = world.partitioned_send::<f64>(4, 1024, (rank + 1) % size, 0)?;
//! let mut receive = world.partitioned_receive::<f64>(4, 1024, (rank + size - 1) % size, 0)?;
//!
//! let round = receive.start()?;
//! for mut partition in send.start()? {
//!     partition.fill(0.5);
//!     partition.ready();
//! }
//! assert_eq!(round.wait()?, [0.5; 4096]);
//! send.wait()?;
//! world.finalize()?;
//! # Ok::<(), partita::Error>(())
//! ```
//!
//! The same rules hold throughout:
//!
//! - Elements are plain data, such as all that is [`bytemuck::Pod`], and any thread may call at any time.
//! - A started operation moves on while the program computes, and owns its buffers unless a scope lends them. Wait for
//!   it, test it or `.await` it. Dropping or forgetting it is safe, and no drop waits for another rank.
//! - Misuse and a lost peer are an [`Error`] that names the cause. A wait that stalls prints what it waits for.

#![deny(unsafe_code)]

mod api;
mod bootstrap;
mod collective;
mod comm;
mod config;
mod datatype;
mod element;
mod engine;
mod error;
mod fabric;
#[cfg(test)]
mod fuzz;
mod group;
mod io;
mod memory;
mod message;
#[cfg(feature = "mpi")]
mod mpi;
mod partitioned;
mod profile;
mod rank;
mod runtime;
mod sync;
mod topology;
mod transfer;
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
