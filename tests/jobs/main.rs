//! Tests that start real jobs. `tests/support` says how to write one.

#[path = "../support/mod.rs"]
mod support;

mod abi;
mod allocations;
mod bench;
mod callbacks;
mod cluster;
mod collectives;
mod communicators;
mod examples;
mod faults;
mod files;
mod fortran;
mod health;
mod launch;
mod messages;
mod ofi;
mod partitioned;
mod peers;
mod processes;
mod profiles;
mod programs;
mod rust_api;
mod safety;
mod tolerance;
mod tools;
mod verbs;
mod windows;
