//! What the lock-free structures are made of, in one place so that `tests/loom` can put loom's models there instead.

#![allow(unsafe_code)]

#[cfg(feature = "mpi")]
pub use std::sync::atomic::AtomicPtr;
pub use std::{
    sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering},
    thread::yield_now,
};

use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

/// How many times a thread reads a word that another CPU is about to change, before it does something else.
pub const SPINS: usize = 64;

/// A thread that alone has made this many calls is expected to stay alone. If it does not, that costs a [`heavy_fence`].
pub const CALLS_FOR_PRIVILEGE: u32 = 1024;

/// Acts as a sequentially consistent fence, but only towards a [`heavy_fence`].
#[inline(always)]
pub fn light_fence() {
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
}

pub fn has_heavy_fence() -> bool {
    membarrier_query().contains_command(MembarrierCommand::PrivateExpedited)
}

/// Has the kernel run a fence on each thread of this process. The first takes milliseconds.
pub fn heavy_fence() -> std::io::Result<()> {
    membarrier(MembarrierCommand::RegisterPrivateExpedited)?;
    Ok(membarrier(MembarrierCommand::PrivateExpedited)?)
}

/// `std`'s cell with loom's interface.
#[derive(Debug, Default)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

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

/// A word in memory that other processes map.
///
/// # Safety
/// As [`AtomicU64::from_ptr`].
#[inline(always)]
pub unsafe fn shared_word<'a>(address: *mut u8) -> &'a AtomicU64 {
    // SAFETY: by this function's contract.
    unsafe { AtomicU64::from_ptr(address.cast()) }
}

/// A number other than 0 that no other living thread has.
#[inline(always)]
pub fn thread_id() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: by the x86-64 ABI, the first word of a thread's control block points to the block.
    unsafe {
        let block: u64;
        std::arch::asm!("mov {}, fs:0", out(reg) block, options(nostack, preserves_flags, readonly, pure));
        block
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::pthread_self() as u64
    }
}
