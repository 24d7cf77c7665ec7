//! Library memory, which the other ranks of the host can map.
//!
//! Each rank has one sparse memfd. Extent `k` is the file's bytes from `FIRST * (2^k - 1)`, `FIRST * 2^k` long; owner
//! and peers map an extent when they first need it and keep it. So one number, the file offset, locates any allocation,
//! and no mapping ever goes stale. Freed pages go back to the kernel at once. The file has no name in any directory:
//! peers open it through `/proc`, which only the same user can.

use crate::{
    Result,
    error::{ensure, error},
};
use range_alloc::RangeAllocator;
use rustix::{
    fs::{FallocateFlags, MemfdFlags},
    mm::{MapFlags, ProtFlags},
};
use std::{
    alloc::Layout,
    ops::Range,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

const FIRST: u64 = 16 << 20;
const EXTENTS: usize = 20;

/// The alignment of a private heap's allocations; a shared one's are aligned to pages.
const PRIVATE_ALIGN: usize = 128;

fn extent_range(extent: usize) -> Range<u64> {
    (FIRST << extent) - FIRST..(FIRST << (extent + 1)) - FIRST
}

/// A heap's file, and the extents of it that this process has mapped.
pub struct View {
    file: OwnedFd,
    /// Addresses; 0 for an extent that is not mapped.
    bases: [usize; EXTENTS],
}

impl View {
    pub fn new(file: OwnedFd) -> Self {
        Self { file, bases: [0; EXTENTS] }
    }

    /// The address of `len` bytes at a file offset.
    #[inline]
    pub fn locate(&mut self, offset: u64, len: usize) -> Result<*mut u8> {
        let extent = (offset / FIRST + 1).ilog2() as usize;
        ensure!(extent < EXTENTS, Internal, "offset {offset} lies outside the shared heap");
        let range = extent_range(extent);
        ensure!(len as u64 <= range.end - offset, Internal, "{len} bytes at {offset} lie outside the shared heap");
        if self.bases[extent] == 0 {
            self.map(extent)?;
        }
        Ok(std::ptr::with_exposed_provenance_mut(self.bases[extent] + (offset - range.start) as usize))
    }

    #[cold]
    fn map(&mut self, extent: usize) -> Result<()> {
        let (start, len) = (extent_range(extent).start, (FIRST << extent) as usize);
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
        // SAFETY: a new mapping at an address of the kernel's choice.
        let base = unsafe { rustix::mm::mmap(std::ptr::null_mut(), len, access, flags, &self.file, start) }
            .map_err(|cause| error!(Resources, "cannot map {len} bytes of shared memory: {cause}; see `ulimit -v`"))?;
        self.bases[extent] = base.expose_provenance();
        Ok(())
    }

    fn offset_of(&self, address: usize, len: usize) -> Option<u64> {
        self.bases.iter().enumerate().find_map(|(extent, &base)| {
            let within = address.checked_sub(base).filter(|_| base != 0)? as u64;
            (within + len as u64 <= FIRST << extent).then(|| extent_range(extent).start + within)
        })
    }
}

impl Drop for View {
    fn drop(&mut self) {
        for (extent, &base) in self.bases.iter().enumerate().filter(|(_, base)| **base != 0) {
            // SAFETY: this view made the mapping, and whatever points into it holds the view's owner alive.
            let _ = unsafe { rustix::mm::munmap(base as *mut _, (FIRST << extent) as usize) };
        }
    }
}

struct Shared {
    view: View,
    free: Vec<RangeAllocator<u64>>,
    file_len: u64,
}

/// The allocator of library memory.
pub struct Heap(Option<Mutex<Shared>>);

impl Heap {
    /// A heap that peers can map. Its first allocation lies at offset 0.
    pub fn shared() -> Result<Arc<Self>> {
        let file = rustix::fs::memfd_create("partita", MemfdFlags::CLOEXEC)
            .map_err(|cause| error!(Resources, "cannot create shared memory: {cause}; see `ulimit -n`"))?;
        let free = (0..EXTENTS).map(|extent| RangeAllocator::new(extent_range(extent))).collect();
        Ok(Arc::new(Self(Some(Mutex::new(Shared { view: View::new(file), free, file_len: 0 })))))
    }

    /// A heap of ordinary memory, for a rank that has no shared-memory backend.
    pub fn private() -> Arc<Self> {
        Arc::new(Self(None))
    }

    fn lock(&self) -> Option<MutexGuard<'_, Shared>> {
        self.0.as_ref().map(|shared| shared.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The descriptor of a shared heap's file.
    pub fn fd(&self) -> Option<RawFd> {
        self.lock().map(|shared| shared.view.file.as_raw_fd())
    }

    /// Where `len` bytes at `ptr` lie in the file, if they are this heap's.
    pub fn offset_of(&self, ptr: *const u8, len: usize) -> Option<u64> {
        self.lock()?.view.offset_of(ptr.addr(), len)
    }

    /// Allocates at least `len` zeroed bytes.
    pub fn allocate(self: &Arc<Self>, len: usize) -> Result<Allocation> {
        let len = len.max(1);
        if len as u64 > FIRST {
            let machine = rustix::system::sysinfo();
            let total = (machine.totalram + machine.totalswap) as usize * machine.mem_unit as usize;
            ensure!(len <= total, Resources, "cannot allocate {len} bytes: this host has {total} bytes of memory");
        }
        let out_of_memory = || error!(Resources, "cannot allocate {len} bytes: out of memory");
        let Some(mut shared) = self.lock() else {
            let layout = Layout::from_size_align(len, PRIVATE_ALIGN).map_err(|_| out_of_memory())?;
            // SAFETY: the layout is not empty.
            let ptr = unsafe { std::alloc::alloc_zeroed(layout) };
            return (!ptr.is_null())
                .then(|| Allocation { heap: self.clone(), ptr, len, offset: 0 })
                .ok_or_else(out_of_memory);
        };
        let len = len.next_multiple_of(rustix::param::page_size());
        let found = shared.free.iter_mut().find_map(|free| free.allocate_range(len as u64).ok());
        let range = found.ok_or_else(out_of_memory)?;
        match shared.back(&range) {
            Ok(ptr) => Ok(Allocation { heap: self.clone(), ptr, len, offset: range.start }),
            Err(error) => {
                shared.release(range);
                Err(error)
            }
        }
    }
}

impl Shared {
    fn back(&mut self, range: &Range<u64>) -> Result<*mut u8> {
        if range.end > self.file_len {
            rustix::fs::ftruncate(&self.view.file, range.end)
                .map_err(|cause| error!(Resources, "cannot grow shared memory: {cause}; see `ulimit -f`"))?;
            self.file_len = range.end;
        }
        let extent = (range.start / FIRST + 1).ilog2() as usize;
        if self.view.bases[extent] == 0 {
            let len = (FIRST << extent) as usize;
            crate::topology::keep_local(self.view.locate(extent_range(extent).start, len)?, len);
        }
        let len = (range.end - range.start) as usize;
        self.view.locate(range.start, len)
    }

    fn release(&mut self, range: Range<u64>) {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // Pages that could not be cleared are never handed out again.
        if rustix::fs::fallocate(&self.view.file, punch, range.start, range.end - range.start).is_ok() {
            self.free[(range.start / FIRST + 1).ilog2() as usize].free_range(range);
        }
    }
}

/// Library memory, freed on drop.
pub struct Allocation {
    heap: Arc<Heap>,
    ptr: *mut u8,
    len: usize,
    offset: u64,
}

// SAFETY: it owns its memory, and hands out only raw pointers.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.ptr
    }

    /// Where it lies in a shared heap's file.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match self.heap.lock() {
            Some(mut shared) => shared.release(self.offset..self.offset + self.len as u64),
            // SAFETY: `allocate` made it with this layout.
            None => unsafe {
                std::alloc::dealloc(self.ptr, Layout::from_size_align_unchecked(self.len, PRIVATE_ALIGN))
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_memory_comes_back_zeroed() {
        let heap = Heap::shared().unwrap();
        let first = heap.allocate(100).unwrap();
        // SAFETY: the allocation is live.
        unsafe { first.as_ptr().write(7) };
        drop(first);
        let second = heap.allocate(100).unwrap();
        // SAFETY: the allocation is live.
        assert_eq!((second.offset(), unsafe { second.as_ptr().read() }), (0, 0));
    }

    #[test]
    fn an_address_leads_back_to_its_offset_in_any_extent() {
        let heap = Heap::shared().unwrap();
        let large = heap.allocate(100 << 20).unwrap();
        assert_eq!(heap.offset_of(large.as_ptr().wrapping_add(9), 8), Some(large.offset() + 9));
        assert_eq!(heap.offset_of([0u8; 8].as_ptr(), 8), None);
    }

    #[test]
    fn more_than_the_host_has_is_refused() {
        let error = Heap::shared().unwrap().allocate(1 << 50).err().unwrap();
        assert!(error.to_string().contains("this host has"), "{error}");
    }
}
