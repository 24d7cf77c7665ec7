//! The atomics of the lock-free structures, in one place so that loom can swap them.
//!
//! Words in memory that a peer or a NIC writes are not loom's to model: they use `std` directly.

#[cfg(loom)]
pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
#[cfg(not(loom))]
pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

#[cfg(loom)]
pub use loom::cell::UnsafeCell;

/// `std`'s cell with loom's interface.
#[cfg(not(loom))]
#[derive(Debug, Default)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(loom))]
impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline(always)]
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// A number other than 0 that no other living thread has.
#[inline(always)]
pub fn thread_id() -> u64 {
    #[cfg(loom)]
    {
        loom::thread_local!(static ANCHOR: u8 = 0);
        ANCHOR.with(|anchor| std::ptr::from_ref(anchor).addr() as u64)
    }
    #[cfg(all(not(loom), target_arch = "x86_64"))]
    // SAFETY: by the x86-64 ABI, the first word of a thread's control block points to the block.
    unsafe {
        let block: u64;
        std::arch::asm!("mov {}, fs:0", out(reg) block, options(nostack, preserves_flags, readonly, pure));
        block
    }
    #[cfg(not(any(loom, target_arch = "x86_64")))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::pthread_self() as u64
    }
}
