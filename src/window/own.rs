//! A rank's loads and stores on its own part of a window, which need no epoch.

use super::{
    Flavor, Segment, Window,
    copy::{copy, copy_atomically},
};
use crate::{Result, error::ensure};
use std::sync::atomic::{Ordering, fence};

/// Flags and counters are no longer than this, and `memmove` is faster for what is.
const LONGEST_ATOMIC_COPY: usize = 128;

impl Window {
    /// The address of `len` bytes of this rank's own part, or of memory that it has attached.
    pub fn own_bytes(&self, displacement: usize, len: usize) -> Result<*mut u8> {
        let Segment { base, size, unit } = self.segment(self.rank())?;
        let (start, rank) = (displacement.saturating_mul(unit), self.rank());
        let bytes = start..start.saturating_add(len);
        if self.flavor == Flavor::Dynamic {
            let is_attached = self.with_state(|state, _| Ok(state.server.contains(start as u64..bytes.end as u64)))?;
            ensure!(is_attached, Range, "rank {rank} has not attached its bytes {bytes:?}");
            return Ok(std::ptr::with_exposed_provenance_mut(start));
        }
        ensure!(
            bytes.end <= size,
            Range,
            "the bytes {bytes:?} lie outside the window, which has {size} on rank {rank}"
        );
        Ok(base.wrapping_add(start))
    }

    /// Copies bytes of this rank's part, after this thread's earlier accesses and before its later ones. The result of
    /// `exclude` is held during the copy alone.
    ///
    /// # Safety
    /// Memory that a dynamic window detaches meanwhile stays valid.
    pub unsafe fn load<G>(&self, into: &mut [u8], displacement: usize, exclude: impl FnOnce() -> G) -> Result<()> {
        let from = self.own_bytes(displacement, into.len())?;
        self.sync();
        let _guard = exclude();
        // SAFETY: the bytes are checked.
        unsafe { self.copy_own::<false>(from, into.as_mut_ptr(), into.len()) };
        // Pairs with a writer's fence between its data and its flag, so that a flag read here vouches for later reads.
        fence(Ordering::Acquire);
        Ok(())
    }

    /// As [`Window::load`], in the other direction.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn store<G>(&self, data: &[u8], displacement: usize, exclude: impl FnOnce() -> G) -> Result<()> {
        let to = self.own_bytes(displacement, data.len())?;
        let guard = exclude();
        // Pairs with the fence in `load`: whoever sees a flag written here sees this thread's earlier accesses as done.
        fence(Ordering::Release);
        // SAFETY: the bytes are checked, and the copy only reads `data`.
        unsafe { self.copy_own::<true>(to, data.as_ptr().cast_mut(), data.len()) };
        drop(guard);
        self.sync();
        Ok(())
    }

    /// # Safety
    /// As for [`copy_atomically`].
    unsafe fn copy_own<const INTO_WINDOW: bool>(&self, window: *mut u8, buffer: *mut u8, len: usize) {
        // SAFETY: by this function's contract.
        unsafe {
            match INTO_WINDOW {
                // Accumulates on promised integers exclude no thread, so those words are always copied whole.
                _ if len <= LONGEST_ATOMIC_COPY || self.integers => copy_atomically::<INTO_WINDOW>(window, buffer, len),
                true => copy(buffer, window, len),
                false => copy(window, buffer, len),
            }
        }
    }
}
