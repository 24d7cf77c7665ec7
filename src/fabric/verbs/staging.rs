//! Registered slots, shared by all peers, through which unregistered bytes are copied.

use super::{
    failure::with_retries,
    ibv::{Domain, Memory},
    ring::MAX_FRAME,
};
use crate::Result;
use partita_ibverbs_sys::{IBV_ACCESS_LOCAL_WRITE, ibv_sge};
use std::sync::Arc;

/// The most bytes in one slot.
pub const LARGE: usize = MAX_FRAME;
const SMALL: usize = 1024;
const LARGE_SLOTS: usize = 48;
const SMALL_SLOTS: usize = 128;

/// The memory holds a cache line for the scratch word, then the small slots, then the large ones.
const FIRST_SMALL: usize = 64;
const FIRST_LARGE: usize = FIRST_SMALL + SMALL_SLOTS * SMALL;

/// A slot's offset. It goes back through [`Staging::give`].
pub struct Slot(usize);

pub struct Staging {
    memory: Memory,
    small: Vec<Slot>,
    large: Vec<Slot>,
}

impl Staging {
    pub fn new(domain: &Arc<Domain>) -> Result<Self> {
        Ok(Self {
            memory: with_retries(|| domain.allocate(FIRST_LARGE + LARGE_SLOTS * LARGE, IBV_ACCESS_LOCAL_WRITE))?,
            small: (0..SMALL_SLOTS).map(|n| Slot(FIRST_SMALL + n * SMALL)).collect(),
            large: (0..LARGE_SLOTS).map(|n| Slot(FIRST_LARGE + n * LARGE)).collect(),
        })
    }

    /// A slot of at least `len <= LARGE` bytes, if one is free.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<Slot> {
        if len <= SMALL { self.small.pop().or_else(|| self.large.pop()) } else { self.large.pop() }
    }

    #[inline]
    pub fn give(&mut self, slot: Slot) {
        if slot.0 < FIRST_LARGE { &mut self.small } else { &mut self.large }.push(slot);
    }

    #[inline]
    pub fn bytes_mut(&mut self, slot: &Slot, len: usize) -> &mut [u8] {
        self.memory.bytes_mut(slot.0..slot.0 + len)
    }

    #[inline]
    pub fn sge(&self, slot: &Slot, len: usize) -> ibv_sge {
        self.memory.sge(slot.0..slot.0 + len)
    }

    /// A word for the results that nobody reads, those of adds and flushes.
    #[inline]
    pub fn scratch_word(&self) -> ibv_sge {
        self.memory.sge(0..8)
    }
}
