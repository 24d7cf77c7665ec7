//! The fabric as protocols see it: every post is taken, and completion is a threshold.
//!
//! [`Worker`] posts, and leads to three smaller types: [`Worker::memory`] registers and allocates, [`Worker::hints`]
//! wakes threads and tasks, and [`Worker::health`] knows of lost peers and reports to the user.

mod endpoint;
mod health;
mod hints;
mod posting;

pub use endpoint::SequenceNumber;
pub use health::{Health, LossNotice};
pub use hints::{FastTicks, Hints, Reason, wake_all};
pub use posting::{Continuation, Route, Task, Worker};
