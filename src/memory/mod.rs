//! Library memory and registrations.
//!
//! - The [`Heap`] allocates memory that local peers can map. Its file belongs to the shared-memory backend, whose rings
//!   lie in it too, so it is defined in the fabric.
//! - A [`Region`] is memory that has been registered, so that operations can name it. The [`Registry`] makes and ends
//!   all registrations.
//! - A [`Block`] is library memory that is registered already, for flags, counters and slots.
//!
//! A protocol reaches all of these through [`Memory`].

#![deny(unsafe_code)]

mod arena;
mod manager;
mod registry;

pub use crate::fabric::heap::{Allocation, Heap};
pub use arena::{Arena, Block};
pub use manager::Memory;
pub use registry::{Region, Registry};
