//! The calls. A front end exports each `pub fn` here; `abi/build/main.rs` says how.

pub mod attributes;
pub mod buffering;
pub mod collectives;
pub mod communicators;
pub mod conversions;
pub mod datatypes;
pub mod environment;
pub mod errors;
pub mod extensions;
pub mod file_access;
pub mod files;
pub mod groups;
pub mod info;
pub mod integers;
pub mod messages;
pub mod one_sided;
pub mod operations;
pub mod packing;
pub mod partitioned;
pub mod processes;
pub mod requests;
pub mod sessions;
pub mod statuses;
pub mod tools;
pub mod topologies;
pub mod windows;
