//! Memory whose pages can be replaced at the same address, which is what makes a cached registration stale.

#![allow(unsafe_code)]

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use std::{ffi::c_void, io, ptr};

pub struct Mapping {
    base: *mut c_void,
    bytes: usize,
}

/// How the pages of a mapping are replaced.
#[derive(Clone, Copy)]
pub enum Renewal {
    Unmap,
    MapOver,
    Discard,
}

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

impl Mapping {
    pub fn new(words: usize) -> io::Result<Self> {
        Self::near(ptr::null_mut(), 8 * words)
    }

    fn near(hint: *mut c_void, bytes: usize) -> io::Result<Self> {
        // SAFETY: without `FIXED`, the kernel picks addresses that are free.
        Ok(Self { base: unsafe { mm::mmap_anonymous(hint, bytes, READ_WRITE, MapFlags::PRIVATE)? }, bytes })
    }

    /// Gives the mapping new pages. After `Unmap` the address stays the same unless another thread has taken it.
    pub fn renew(self, renewal: Renewal) -> io::Result<Self> {
        let Self { base, bytes } = self;
        match renewal {
            Renewal::Unmap => {
                drop(self);
                return Self::near(base, bytes);
            }
            // SAFETY: the range is this mapping's, and nothing borrows it.
            Renewal::MapOver => unsafe {
                mm::mmap_anonymous(base, bytes, READ_WRITE, MapFlags::PRIVATE | MapFlags::FIXED)?;
            },
            // SAFETY: as above.
            Renewal::Discard => unsafe { mm::madvise(base, bytes, Advice::LinuxDontNeed)? },
        }
        Ok(self)
    }

    pub fn words(&mut self) -> &mut [u64] {
        // SAFETY: the range is mapped, aligned and initialized, and is borrowed along with `self`.
        unsafe { std::slice::from_raw_parts_mut(self.base.cast(), self.bytes / 8) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's, and nothing borrows it.
        let _ = unsafe { mm::munmap(self.base, self.bytes) };
    }
}
