//! Tests that start real jobs. `tests/support` says how to write one.

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod ofi;
mod verbs;
mod profiles;
