//! A strict stand-in for libibverbs and its devices. It does all that the specification allows, refuses all that it
//! forbids, fails calls on demand, and counts. It says nothing about speed.
//!
//! It has two halves, which talk over a Unix socket (`protocol`):
//!
//! - `library` is what a rank loads as `libibverbs.so.1`. It checks what a driver checks, and passes each call on.
//! - `nic` is the devices and the network between them: one thread, which a [`Fabric`] runs outside the ranks. It reaches
//!   their memory by cross-memory attach, so a rank that is stopped or never polls is served like any other.
//!
//! What hardware answers with an error gets that error. What hardware would answer with silent damage or a hang, such as
//! the use of a stale registration, is a *violation*, which fails the test.

mod completions;
mod fabric;
mod library;
mod nic;
mod protocol;
mod report;
mod setup;

pub use fabric::{Fabric, change_device, counts, inject, reports};
pub use library::can_find_stale_registrations;
pub use report::{Counts, Report, Route};
pub use setup::{Call, Device, Fault, PROFILES, Setup};
