//! Registered slots, shared by all peers, through which unregistered bytes are copied.

use super::{
    objects::{Domain, Memory, with_retries},
    ring::MAX_FRAME,
};
use crate::Result;
use partita_ibverbs_sys::{IBV_ACCESS_LOCAL_WRITE, ibv_sge};

/// The most bytes in one slot.
pub const LARGE: usize = MAX_FRAME;
const SMALL: usize = 1024;
const LARGE_SLOTS: usize = 48;
const SMALL_SLOTS: usize = 128;

/// A line for answers that nobody reads comes first, then the small slots, then the large.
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
    pub fn new(domain: &Domain) -> Result<Self> {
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
    pub fn at(&self, slot: &Slot) -> *mut u8 {
        self.memory.at(slot.0)
    }

    #[inline]
    pub fn piece(&self, slot: &Slot, len: usize) -> ibv_sge {
        self.memory.piece(slot.0, len)
    }

    /// A word for the answer to an add or a flush.
    #[inline]
    pub fn sink(&self) -> ibv_sge {
        self.memory.piece(0, 8)
    }
}
