//! The name of a communicator on the wire.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering};

use rustc_hash::FxBuildHasher;

use crate::error::error;
use crate::{Rank, Result};

/// Keeps one communicator's traffic apart from another's. A context is never used twice.
///
/// Each rank owns the contexts whose upper half is its world rank plus one, so a new communicator needs no agreement: one
/// member chooses the context and tells the others. World ranks repeat between jobs, so a rank that meets another job
/// counts its contexts from a random number instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Context(pub u64);

impl Context {
    /// The whole job.
    pub const WORLD: Self = Self(0);
    /// One rank alone.
    pub const SELF: Self = Self(1);

    /// The profiler's messages at the end of the job.
    pub const PROFILE: Self = Self(2);

    /// The context number `serial` of those that `creator` owns.
    pub const fn new(creator: Rank, serial: u32) -> Self {
        Self((creator.0 as u64 + 1) << 32 | serial as u64)
    }

    /// The context that is `serial` after the `random` start of a rank. It is greater than any that [`Context::new`] gives.
    pub const fn across_jobs(random: u64, serial: u32) -> Self {
        Self(1 << 61 | random.wrapping_add(serial as u64) & ((1 << 61) - 1))
    }

    /// The context of the library's own messages on this communicator. No other context has the two highest bits.
    pub const fn hidden(self) -> Self {
        Self(self.0 | 0b10 << 62)
    }

    /// The context for ranks that have no communicator in common, only a name.
    pub fn named(name: &str) -> Self {
        Self(FxBuildHasher.hash_one(name) | 0b11 << 62)
    }
}

/// Hands out the contexts that one rank owns.
#[derive(Debug, Default)]
pub struct Contexts(AtomicU32);

impl Contexts {
    /// A context that nobody has used. `me` is the rank that owns this counter.
    pub fn fresh(&self, me: Rank) -> Result<Context> {
        // Relaxed: the numbers only have to differ.
        let serial = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |serial| serial.checked_add(1));
        serial.map(|serial| Context::new(me, serial)).map_err(|_| error!(Resources, "{me} has made 2^32 communicators"))
    }
}
