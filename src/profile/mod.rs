//! What the library tells of itself: the time in each call, and events.
//!
//! Each call of the C ABI or of the Rust API tests one `switch`. If that is on, the call is timed and entered in its
//! thread's log (`record`). At the end of the job, the runtime adds up the ranks' summaries (`summary`), and rank 0 prints
//! the `table` and writes the `timeline`. `events` holds what has happened until MPI's tool interface takes it.

#![deny(unsafe_code)]

pub mod events;
mod record;
mod summary;
mod switch;
mod table;
pub mod timeline;

pub(crate) use record::profiled;
pub use record::{Logs, Span, is_outermost, note_call, note_wait, now, resume, start, timed};
pub use summary::{RankTimes, Summary};
pub use switch::{divert_calls, is_on, is_timing};
