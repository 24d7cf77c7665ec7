//! Prefetching a cache line that a peer polls, just before storing to it.
//!
//! A store to such a line waits until the peer's core has given the line up. A prefetch 10 to 30 ns ahead hides that
//! wait. A much earlier one is wasted, because the peer's polling takes the line back.

#![allow(unsafe_code)]

use crate::Rank;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Says that this thread is about to store to `address`, which need not be valid. A null address does nothing.
#[inline(always)]
pub fn prefetch_for_store(address: *const u8) {
    if address.is_null() {
        return;
    }
    // SAFETY: a prefetch changes no memory and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Says that this thread is about to load from `address`, which need not be valid.
#[inline(always)]
pub fn prefetch_for_load(address: *const u8) {
    // SAFETY: a prefetch changes no memory and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// The ring cell that the next message to each local peer takes. It is only a hint for prefetching, so its accesses are
/// relaxed and several peers may share an entry.
pub struct NextCells([AtomicPtr<u8>; 256]);

impl Default for NextCells {
    fn default() -> Self {
        Self([const { AtomicPtr::new(std::ptr::null_mut()) }; _])
    }
}

impl NextCells {
    #[inline(always)]
    fn of(&self, peer: Rank) -> &AtomicPtr<u8> {
        &self.0[peer.index() % self.0.len()]
    }

    #[inline(always)]
    pub(super) fn note(&self, peer: Rank, cell: *mut u8) {
        self.of(peer).store(cell, Ordering::Relaxed);
    }

    /// Null for a peer that nothing has been sent to through shared memory.
    #[inline(always)]
    pub fn get(&self, peer: Rank) -> *const u8 {
        self.of(peer).load(Ordering::Relaxed)
    }
}
