//! The one engine of a process, and joining and leaving the job.
//!
//! The engine has up to two users: the Rust API and MPI. Each calls [`Runtime::enter`] when it starts and
//! [`Runtime::exit`] when it finishes. The first to enter joins the job, and the last to exit leaves it.

#![deny(unsafe_code)]

mod claim;
mod process;
mod profiler;
mod progress_thread;
mod protocols;

pub use process::{Departure, Runtime};
pub use progress_thread::spawn_thread;
pub use protocols::simulated_job;
