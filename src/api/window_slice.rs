//! Windows: the rank's own part as a slice.

#![allow(unsafe_code)]

use super::Window;
use crate::{
    Result,
    error::ensure,
    profile::profiled,
    window::{Flavor, Lock},
};
use bytemuck::Pod;
use std::ptr;

/// # This rank's part as a slice
impl<T: Pod> Window<T> {
    /// A [`fence`](Self::fence), in the middle of which `work` has this rank's part as a slice. Collective: every rank calls
    /// this, and not `fence`, so none can access the window meanwhile.
    ///
    /// If it fails, or `work` panics, the window opens no epoch again.
    ///
    /// ```
    /// let world = partita::init()?;
    /// let mut window = partita::Window::<u32>::allocate(&world, 100)?;
    /// window.fence_with(|own| own.fill(1))?;
    /// window.put(&[5], (world.rank() + 1) % world.size(), 0)?;
    /// assert_eq!(window.fence_with(|own| own.iter().sum::<u32>())?, 104);
    /// # world.finalize()?;
    /// # Ok::<(), partita::Error>(())
    /// ```
    pub fn fence_with<R>(&mut self, work: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let own = self.own_elements()?;
        // SAFETY: every rank has its window borrowed alone within this call, with no epoch open, while `work` runs.
        self.raw.fence_around(|| work(unsafe { &mut *own }))
    }

    /// Takes the exclusive lock on this rank, and gives `work` this rank's part as a slice. No other rank takes part.
    ///
    /// # Safety
    /// This rank cannot see what the others do, so the program vouches that they reach this part only under a lock
    /// meanwhile. None is in the epoch of a fence or a start, and none has a thread whose access races with its unlock.
    pub unsafe fn lock_with<R>(&mut self, work: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let (own, lock) = (self.own_elements()?, self.lock(self.raw.rank(), Lock::Exclusive)?);
        self.await_lock()?;
        // SAFETY: the lock keeps the other ranks out, by this function's contract, and the borrow the other threads.
        let result = work(unsafe { &mut *own });
        self.raw.sync();
        lock.unlock().map(|()| result)
    }

    fn await_lock(&self) -> Result<()> {
        profiled!("Window::lock", None, self.await_lock());
        self.raw.await_lock().map(|()| self.raw.sync())
    }

    fn own_elements(&self) -> Result<*mut [T]> {
        ensure!(self.raw.flavor() != Flavor::Dynamic, Window, "the memory of a dynamic window is not one slice");
        let len = self.len_at(self.raw.rank())?;
        let base = if len == 0 { ptr::dangling_mut() } else { self.raw.own_part().address(0, 0)?.cast::<T>() };
        ensure!(base.is_aligned(), Window, "the window's memory is not aligned to {} bytes", align_of::<T>());
        Ok(ptr::slice_from_raw_parts_mut(base, len))
    }
}
