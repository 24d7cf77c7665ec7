//! The one engine of a process, and joining and leaving the job.
//!
//! The engine has up to two users: the Rust API and MPI. Each calls [`Runtime::enter`] when it starts and
//! [`Runtime::exit`] when it finishes. The first to enter joins the job, and the last to exit leaves it.
//!
//! Dynamic processes are here too: `spawn` starts jobs, `port` and `names` let jobs find each other, and `socket` carries
//! what the leaders of two groups say until [`crate::comm::Comm::connect`] has joined them.

#![deny(unsafe_code)]

mod claim;
mod names;
mod port;
mod process;
mod profiler;
mod progress_thread;
mod protocols;
mod socket;
mod spawn;

pub use names::{look_up, publish, unpublish};
pub use port::{accept, close_port, connect, join, open_port};
pub use process::{Departure, Runtime};
pub use progress_thread::spawn_thread;
pub use protocols::simulated_job;
pub use spawn::{Command, meet_parent, spawn};
