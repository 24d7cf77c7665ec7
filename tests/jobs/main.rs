//! Tests that start real jobs. `tests/support` says how to write one.

#[path = "../support/mod.rs"]
mod support;

mod abi;
mod cluster;
mod communicators;
mod messages;
mod ofi;
mod profiles;
mod programs;
mod allocations;
mod partitioned;
mod verbs;
