//! Registered slots, shared by all peers, through which unregistered bytes are copied.

use super::{
    failure::with_retries,
    ibv::{Domain, Memory},
    ring::MAX_FRAME,
};
use crate::Result;
use partita_ibverbs_sys::{IBV_ACCESS_LOCAL_WRITE, ibv_sge};
use std::sync::Arc;

const LARGE: usize = MAX_FRAME;
const SMALL: usize = 1024;
const LARGE_SLOTS: usize = 48;
const SMALL_SLOTS: usize = 128;
/// A slot may be a run of up to this many large ones, so that 64 KiB are one work request.
const LONGEST_RUN: u32 = 8;

/// The memory holds a cache line for the scratch word, then the small slots, then the large ones.
const FIRST_SMALL: usize = 64;
const FIRST_LARGE: usize = FIRST_SMALL + SMALL_SLOTS * SMALL;

/// It goes back through [`Staging::give`].
pub struct Slot {
    offset: usize,
    /// A bit for each large slot that it is made of.
    large: u64,
}

pub struct Staging {
    memory: Memory,
    small: Vec<Slot>,
    /// A bit for each large slot that is free.
    large: u64,
}

impl Staging {
    pub fn new(domain: &Arc<Domain>) -> Result<Self> {
        Ok(Self {
            memory: with_retries(|| domain.allocate(FIRST_LARGE + LARGE_SLOTS * LARGE, IBV_ACCESS_LOCAL_WRITE))?,
            small: (0..SMALL_SLOTS).map(|n| Slot { offset: FIRST_SMALL + n * SMALL, large: 0 }).collect(),
            large: (1 << LARGE_SLOTS) - 1,
        })
    }

    /// A bit for each large slot at which a run of so many free ones begins.
    #[inline]
    fn runs(&self, count: u32) -> u64 {
        (1..count).fold(self.large, |starts, next| starts & self.large >> next)
    }

    /// The most bytes to ask for now. It is one large slot if none is free.
    #[inline]
    pub fn longest(&self) -> usize {
        (2..=LONGEST_RUN).rfind(|&count| self.runs(count) != 0).unwrap_or(1) as usize * LARGE
    }

    /// A slot of at least `len > 0` bytes, if one is free.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<Slot> {
        if len <= SMALL
            && let Some(slot) = self.small.pop()
        {
            return Some(slot);
        }
        let count = len.div_ceil(LARGE) as u32;
        let first = std::num::NonZero::new(self.runs(count))?.trailing_zeros();
        let large = ((1 << count) - 1) << first;
        self.large &= !large;
        Some(Slot { offset: FIRST_LARGE + first as usize * LARGE, large })
    }

    #[inline]
    pub fn give(&mut self, slot: Slot) {
        if slot.large == 0 { self.small.push(slot) } else { self.large |= slot.large }
    }

    #[inline]
    pub fn bytes_mut(&mut self, slot: &Slot, len: usize) -> &mut [u8] {
        self.memory.bytes_mut(slot.offset..slot.offset + len)
    }

    #[inline]
    pub fn sge(&self, slot: &Slot, len: usize) -> ibv_sge {
        self.memory.sge(slot.offset..slot.offset + len)
    }

    /// A word for the results that nobody reads, those of adds and flushes.
    #[inline]
    pub fn scratch_word(&self) -> ibv_sge {
        self.memory.sge(0..8)
    }
}
