//! Runs a closure, or a C program, as the ranks of a real job.
//!
//! ```ignore
//! job(3).on_every_transport(|| { /* every rank runs this */ });
//! job(2).env("PARTITA_STALL_SECONDS", "1").on(&[Path::Shm, Path::Verbs], || { ... });
//! job(2).keep_going().inspect(|| { /* ranks */ }, |outcome| assert!(outcome.stderr.contains("rank 1")));
//! c_program("ring").on_every_transport();
//! ```
//!
//! A rank is this test binary, started again on the same test. It skips the test's jobs until it reaches its own,
//! runs the closure and exits. So what a test does outside its closures happens in the ranks too, and must lead to
//! the same jobs in the same order.
//!
//! `PARTITA_TEST_TRANSPORTS` lists the [`Path`]s to run on, `shm,tcp` by default. A job runs on those that it
//! names and the variable lists.

#![allow(dead_code, unused_imports)]

mod c;
mod command;
mod container;
pub mod ibverbs;
mod job;
pub mod net;
mod path;
pub mod providers;

pub use c::{CProgram, build_library, c_program};
pub use command::{Outcome, Running, cannot_run, partita, repository, run, scratch};
pub use container::confine;
pub use job::{Job, in_world, is_rank, job};
pub use path::Path;
