//! Joining a job: what the launcher says about it, and the exchange of addresses.
//!
//! [`join`] finds out which launcher started this process (`detect`) and returns its client as a [`Launcher`]: PMI-1
//! (`pmi`), PMIx (`pmix`), Cray's PMI (`pmi2`), or a job of one rank if there is no launcher (`singleton`).

#![deny(unsafe_code)]

mod crash;
mod detect;
mod hosts;
mod join;
mod launcher;
pub mod line;
mod pmi;
mod pmi2;
mod pmi_socket;
mod pmi_spawn;
mod pmix;
mod roster;
mod singleton;
pub mod spawn;
mod store;
mod streams;

pub use crash::report_crashes;
pub use join::{exit_with_error, has_launcher, join, load_settings};
pub use launcher::{JobInfo, Launcher, Rejoin, abort_status, new_secret};
pub use pmix::open_pmix;
pub use roster::{Roster, machine};
pub use streams::reserve_standard_descriptors;
