//! Registered library memory that peers write short or noncontiguous data into, so that its buffer needs no registration.

use crate::fabric::{Local, Remote};
use range_alloc::RangeAllocator;
use std::ops::Range;

/// The staging memory of a rank. It is allocated on first use.
pub const BYTES: usize = 2 << 20;

/// A part of the staging memory. Give it back with [`super::Memory::give_slot`] once no peer can write to it any more.
pub struct Slot {
    range: Range<usize>,
    /// The first byte's address in this process.
    address: usize,
    pub remote: Remote,
}

impl Slot {
    pub fn local(&self) -> Local {
        Local::new(std::ptr::with_exposed_provenance(self.address), self.range.len())
    }
}

pub struct Staging {
    /// The first byte, for this process and for peers.
    address: usize,
    remote: Remote,
    /// In units of [`UNIT`].
    free: RangeAllocator<usize>,
}

/// Slots begin at multiples of this.
const UNIT: usize = 4096;

impl Staging {
    /// `local` has [`BYTES`], and stays registered for as long as the rank is in the job.
    pub fn new(local: Local, remote: Remote) -> Self {
        Self { address: local.ptr.expose_provenance(), remote, free: RangeAllocator::new(0..BYTES / UNIT) }
    }

    pub fn take(&mut self, len: usize) -> Option<Slot> {
        let start = self.free.allocate_range(len.div_ceil(UNIT)).ok()?.start * UNIT;
        Some(Slot { range: start..start + len, address: self.address + start, remote: self.remote.at(start) })
    }

    pub fn give(&mut self, Slot { range, .. }: Slot) {
        self.free.free_range(range.start / UNIT..range.end.div_ceil(UNIT));
    }
}
