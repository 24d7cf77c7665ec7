//! Tests on the simulator. See `harness` for how to write one, and `docs/testing.md`.

mod communicators;
mod harness;
mod messages;
mod model;
mod network;
