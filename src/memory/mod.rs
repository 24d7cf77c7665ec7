//! Library memory and registrations.
//!
//! - The [`Heap`] allocates memory that local peers can map. Its file belongs to the shared-memory backend, whose rings
//!   lie in it too, so it is defined in the fabric.
//! - A [`Region`] is memory that has been registered, so that operations can name it. The [`Registry`] makes and ends
//!   all registrations.
//! - A [`Lease`] is the registration of a buffer for one operation. It usually comes from the cache.
//! - A [`Block`] is library memory that is registered already, for flags, counters and scratch.
//! - A [`Slot`] is a part of the staging memory, which a peer writes to in place of a buffer.
//!
//! A protocol reaches all of these through [`Memory`].

#![deny(unsafe_code)]

mod arena;
mod cache;
mod manager;
mod registry;
mod staging;

pub use crate::fabric::heap::{Allocation, Heap};
pub use arena::{Arena, Block};
pub use cache::{Lease, RegistrationCounts, cache_obstacle};
pub use manager::Memory;
pub use registry::{Region, Registry};
pub use staging::Slot;
