//! A rank's loads and stores on its own part of a window, which need no epoch.

#![allow(unsafe_code)]

use super::{
    copy::{copy, copy_atomically},
    flush::Flusher,
    handle::Handle,
    method::{Atomicity, Flavor},
    targets::Segment,
};
use crate::{Result, error::ensure};
use std::sync::atomic::{Ordering, fence};

/// Flags and counters are no longer than this. Longer data is copied by `memmove`, which is faster.
const LONGEST_ATOMIC_COPY: usize = 128;

pub struct OwnPart<'a>(pub(super) &'a Handle, pub(super) &'a Flusher);

impl OwnPart<'_> {
    /// The address of `len` bytes of this rank's part, or of memory that it has attached.
    pub fn address(&self, displacement: usize, len: usize) -> Result<*mut u8> {
        let (handle, rank) = (self.0, self.0.targets.rank);
        let Segment { base, size, unit } = handle.segment(rank)?;
        let start = displacement.saturating_mul(unit);
        let bytes = start..start.saturating_add(len);
        if handle.targets.flavor == Flavor::Dynamic {
            let span = start as u64..bytes.end as u64;
            let is_attached = handle.with_state(|state, _| Ok(state.server.memory.regions().contains(span)))?;
            ensure!(is_attached, Range, "rank {rank} has not attached its bytes {bytes:?}");
            return Ok(std::ptr::with_exposed_provenance_mut(start));
        }
        let is_inside = bytes.end <= size;
        ensure!(is_inside, Range, "the bytes {bytes:?} lie outside the window, which has {size} on rank {rank}");
        Ok(base.wrapping_add(start))
    }

    /// Copies bytes out, after this thread's earlier accesses and before its later ones. The guard that `exclude`
    /// returns is held only during the copy.
    ///
    /// # Safety
    /// Memory that a dynamic window detaches meanwhile stays valid.
    pub unsafe fn load<G>(&self, into: &mut [u8], displacement: usize, exclude: impl FnOnce() -> G) -> Result<()> {
        let from = self.address(displacement, into.len())?;
        self.1.sync(self.0);
        let _guard = exclude();
        // SAFETY: the bytes are checked.
        unsafe { self.copy::<false>(from, into.as_mut_ptr(), into.len()) };
        // Pairs with a writer's fence between its data and its flag, so that a flag read here covers later reads.
        fence(Ordering::Acquire);
        Ok(())
    }

    /// As [`OwnPart::load`], in the other direction.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn store<G>(&self, data: &[u8], displacement: usize, exclude: impl FnOnce() -> G) -> Result<()> {
        let to = self.address(displacement, data.len())?;
        let guard = exclude();
        // Pairs with the fence in `load`: whoever sees a flag written here sees this thread's earlier accesses as done.
        fence(Ordering::Release);
        // SAFETY: the bytes are checked, and the copy only reads `data`.
        unsafe { self.copy::<true>(to, data.as_ptr().cast_mut(), data.len()) };
        drop(guard);
        self.1.sync(self.0);
        Ok(())
    }

    /// # Safety
    /// As for [`copy_atomically`].
    unsafe fn copy<const INTO_WINDOW: bool>(&self, window: *mut u8, buffer: *mut u8, len: usize) {
        // Atomic accumulates exclude no thread, so their words are always copied whole.
        let is_atomic = len <= LONGEST_ATOMIC_COPY || self.0.targets.methods.atomicity != Atomicity::Mutex;
        // SAFETY: by this function's contract.
        unsafe {
            match INTO_WINDOW {
                _ if is_atomic => copy_atomically::<INTO_WINDOW>(window, buffer, len),
                true => copy(buffer, window, len),
                false => copy(window, buffer, len),
            }
        }
    }
}
