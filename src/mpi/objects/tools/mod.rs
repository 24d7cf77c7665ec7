//! The objects of the tool interface.
//!
//! The lists of variables, events and categories never change. A handle is a number that is never used twice.

pub mod categories;
pub mod control;
pub mod events;
pub mod performance;
mod shared;

pub use shared::*;
