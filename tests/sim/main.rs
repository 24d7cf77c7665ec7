//! Tests on the simulator. See `harness` for how to write one, and `docs/testing.md`.

mod abandoned;
mod collectives;
mod communicators;
mod endpoints;
mod futures;
#[allow(dead_code)]
#[path = "../../src/fuzz.rs"]
mod fuzz;
mod harness;
mod health;
mod long_transfers;
mod messages;
mod model;
mod network;
mod partitioned;
mod rust_api;
mod scale;
mod windows;
