//! Registered library memory that peers write short or noncontiguous data into, so that its buffer needs no registration.

use super::Block;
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
    block: Block,
    /// In units of [`UNIT`].
    free: RangeAllocator<usize>,
}

/// Slots begin at multiples of this.
const UNIT: usize = 4096;

impl Staging {
    /// `block` has [`BYTES`].
    pub fn new(block: Block) -> Self {
        Self { block, free: RangeAllocator::new(0..BYTES / UNIT) }
    }

    pub fn take(&mut self, len: usize) -> Option<Slot> {
        let start = self.free.allocate_range(len.div_ceil(UNIT)).ok()?.start * UNIT;
        let address = self.block.local().ptr.expose_provenance() + start;
        Some(Slot { range: start..start + len, address, remote: self.block.remote().at(start) })
    }

    pub fn give(&mut self, Slot { range, .. }: Slot) {
        self.free.free_range(range.start / UNIT..range.end.div_ceil(UNIT));
    }
}
