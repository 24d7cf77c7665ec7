//! Library memory, which the other ranks of the host can map.
//!
//! Each rank has one sparse memfd, and one number locates any byte in it for the owner and its peers: see [`View`]. The
//! file and the mappings grow only as far as the allocations need, since `ulimit -f` and `ulimit -v` count them. Freed
//! pages go back to the kernel at once. The file has no name in any directory.

#![allow(unsafe_code)]

mod view;

use crate::{
    Result,
    error::{ensure, error},
    topology::keep_local,
};
use range_alloc::RangeAllocator;
use rustix::{
    fs::{FallocateFlags, MemfdFlags},
    param::page_size,
    process::{Resource, getrlimit},
};
use std::{
    alloc::Layout,
    collections::BTreeMap,
    ops::Range,
    os::fd::{AsRawFd, RawFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};
use view::{COMMON, OFFSET_BITS, Segment};
pub use view::{FileView, Mapping, View};

/// A longer allocation gets a segment of its own.
const LARGEST_SMALL: usize = COMMON as usize / 4;

/// Large allocations leave this much of `ulimit -f` free, for rings and flags, which peers must be able to map.
const RESERVE: u64 = 2 * COMMON;

/// The alignment of a private heap's allocations; a shared one's are aligned to pages.
const PRIVATE_ALIGN: usize = 128;

struct Shared {
    view: FileView,
    /// The parts of the file that belong to no segment.
    unused: RangeAllocator<u64>,
    /// The free pages of each segment for small allocations, by its start.
    common: BTreeMap<u64, RangeAllocator<u64>>,
    /// The locator and the length of each segment, by its address.
    addresses: BTreeMap<usize, (u64, u64)>,
    file_len: u64,
}

/// The allocator of library memory.
pub struct Heap(Backing);

enum Backing {
    File(Mutex<Shared>),
    /// The global allocator.
    Private,
    /// The addresses of a simulated rank's heap, and the first of them that has never been allocated.
    #[cfg(feature = "sim")]
    Span(Range<usize>, Mutex<usize>),
}

impl Heap {
    /// A heap that peers can map. Its first allocation lies at offset 0, if it is small.
    pub fn shared() -> Result<Arc<Self>> {
        let file = rustix::fs::memfd_create("partita", MemfdFlags::CLOEXEC)
            .map_err(|cause| error!(Resources, "cannot create shared memory: {cause}; see `ulimit -n`"))?;
        let (view, unused) = (FileView::new(file), RangeAllocator::new(0..1 << OFFSET_BITS));
        let shared = Shared { view, unused, common: BTreeMap::new(), addresses: BTreeMap::new(), file_len: 0 };
        Ok(Arc::new(Self(Backing::File(Mutex::new(shared)))))
    }

    /// A heap of ordinary memory, for a rank that has no shared-memory backend.
    pub fn private() -> Arc<Self> {
        Arc::new(Self(Backing::Private))
    }

    /// A heap that hands out the bytes of `span` once each. Simulated peers reach it through [`View::Span`].
    ///
    /// # Safety
    /// The span is zeroed, aligned to a page, used for nothing else, and valid for as long as any allocation is used.
    #[cfg(feature = "sim")]
    pub unsafe fn over(span: Range<usize>) -> Arc<Self> {
        Arc::new(Self(Backing::Span(span.clone(), span.start.into())))
    }

    /// The bytes that a heap [`over`](Heap::over) a span has handed out so far.
    #[cfg(feature = "sim")]
    pub fn handed_out(&self) -> usize {
        let Backing::Span(span, next) = &self.0 else { return 0 };
        *next.lock().unwrap_or_else(PoisonError::into_inner) - span.start
    }

    fn lock(&self) -> Option<MutexGuard<'_, Shared>> {
        let Backing::File(shared) = &self.0 else { return None };
        Some(shared.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The descriptor of a shared heap's file.
    pub fn fd(&self) -> Option<RawFd> {
        self.lock().map(|shared| shared.view.file.as_raw_fd())
    }

    /// The locator of `len` bytes at `ptr`, if they are in this heap's file.
    pub fn offset_of(&self, ptr: *const u8, len: usize) -> Option<u64> {
        #[cfg(feature = "sim")]
        if let Backing::Span(span, _) = &self.0 {
            return span.contains(&ptr.addr()).then(|| (ptr.addr() - span.start) as u64);
        }
        let shared = self.lock()?;
        let (&base, &(locator, room)) = shared.addresses.range(..=ptr.addr()).next_back()?;
        let within = (ptr.addr() - base) as u64;
        (within < room && len as u64 <= room - within).then(|| locator + within)
    }

    /// Allocates at least `len` zeroed bytes.
    ///
    /// A large allocation for which `ulimit -f` leaves no room is private memory, which peers reach as they do the
    /// program's own.
    pub fn allocate(self: &Arc<Self>, len: usize) -> Result<Allocation> {
        self.allocate_with(len, |len, _| {
            let mapping = Mapping::anonymous(len).map_err(|_| out_of_memory(len))?;
            Ok((std::ptr::with_exposed_provenance_mut(mapping.span().start), Place::Anonymous { _mapping: mapping }))
        })
    }

    /// As [`Heap::allocate`], for memory that is of no use unless peers can map it.
    pub fn allocate_mappable(self: &Arc<Self>, len: usize) -> Result<Allocation> {
        self.allocate_with(len, |len, limit| Err(over_file_limit(len, limit)))
    }

    /// If a large allocation does not fit in the file, `otherwise` is called with its length and the file's limit.
    fn allocate_with(self: &Arc<Self>, len: usize, otherwise: fn(usize, u64) -> Result<Placed>) -> Result<Allocation> {
        let len = len.max(1);
        if len > LARGEST_SMALL {
            let machine = rustix::system::sysinfo();
            let total = (machine.totalram + machine.totalswap) as usize * machine.mem_unit as usize;
            ensure!(len <= total, Resources, "cannot allocate {len} bytes: this host has {total} bytes of memory");
        }
        let (ptr, place) = match self.lock() {
            #[cfg(feature = "sim")]
            None if let Backing::Span(span, next) = &self.0 => {
                let mut next = next.lock().unwrap_or_else(PoisonError::into_inner);
                let (start, end) = (*next, *next + len.next_multiple_of(page_size()));
                *next = if end <= span.end { end } else { return Err(out_of_memory(len)) };
                (std::ptr::with_exposed_provenance_mut(start), Place::Span((start - span.start) as u64))
            }
            None => allocate_ordinary(len)?,
            Some(mut shared) if len <= LARGEST_SMALL => shared.allocate_small(len)?,
            Some(mut shared) => shared.allocate_large(len)?.map_or_else(|| otherwise(len, file_limit()), Ok)?,
        };
        Ok(Allocation { heap: self.clone(), ptr, place })
    }
}

fn out_of_memory(len: usize) -> crate::Error {
    error!(Resources, "cannot allocate {len} bytes: out of memory")
}

/// The value of `ulimit -f`. Growing a file past it raises `SIGXFSZ`.
fn file_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

fn over_file_limit(len: usize, limit: u64) -> crate::Error {
    error!(
        Resources,
        "cannot allocate {len} more bytes of shared memory: a file may have only {limit}; raise that with `ulimit -f`"
    )
}

fn allocate_ordinary(len: usize) -> Result<Placed> {
    let layout = Layout::from_size_align(len, PRIVATE_ALIGN).map_err(|_| out_of_memory(len))?;
    // SAFETY: the layout is not empty.
    let ptr = unsafe { std::alloc::alloc_zeroed(layout) };
    if ptr.is_null() { Err(out_of_memory(len)) } else { Ok((ptr, Place::Ordinary(layout))) }
}

impl Shared {
    fn allocate_small(&mut self, len: usize) -> Result<Placed> {
        let pages = len.next_multiple_of(page_size()) as u64;
        let range = loop {
            match self.common.values_mut().find_map(|free| free.allocate_range(pages).ok()) {
                Some(range) => break range,
                None => self.add_common()?,
            }
        };
        if range.end > self.file_len {
            let limit = file_limit();
            let grown = if range.end <= limit { self.grow(range.end) } else { Err(over_file_limit(len, limit)) };
            grown.inspect_err(|_| self.free_small(range.clone()))?;
        }
        Ok((self.view.locate(range.start, len)?, Place::Small(range)))
    }

    fn add_common(&mut self) -> Result<()> {
        let range = self.reserve(COMMON, COMMON)?;
        let (start, limit) = (range.start, file_limit());
        // The file reaches to the end of the mapping, or Valgrind's leak check takes a SIGBUS for each word past it.
        let grown =
            if start < limit { self.grow(range.end.min(limit)) } else { Err(over_file_limit(COMMON as usize, limit)) };
        grown.and_then(|()| self.map(start, COMMON)).inspect_err(|_| self.unused.free_range(range.clone()))?;
        // The last page stays unused, so that the end of an allocation still lies in its segment.
        self.common.insert(start, RangeAllocator::new(start..range.end - page_size() as u64));
        Ok(())
    }

    /// `None` if the file may not grow that far.
    fn allocate_large(&mut self, len: usize) -> Result<Option<Placed>> {
        // The first page holds the word that tells peers that the segment is in use.
        let mut segment = Segment::fitting((page_size() + len) as u64);
        segment.first = self.reserve(segment.len(), 1 << segment.shift)?.start >> segment.shift;
        if segment.end() > file_limit().saturating_sub(RESERVE) {
            self.unused.free_range(segment.start()..segment.end());
            return Ok(None);
        }
        let mut place = || {
            self.grow(segment.end())?;
            rustix::io::pwrite(&self.view.file, &segment.locator().to_ne_bytes(), segment.start())
                .map_err(|_| out_of_memory(len))?;
            self.map(segment.locator(), segment.len())
        };
        let base = place().inspect_err(|_| self.free_large(segment))?;
        Ok(Some((base.wrapping_add(page_size()), Place::Large(segment))))
    }

    fn reserve(&mut self, len: u64, alignment: u64) -> Result<Range<u64>> {
        self.unused.allocate_range_aligned(len, alignment).map_err(|_| out_of_memory(len as usize))
    }

    fn grow(&mut self, len: u64) -> Result<()> {
        if len > self.file_len {
            rustix::fs::ftruncate(&self.view.file, len)
                .map_err(|cause| error!(Resources, "cannot grow shared memory to {len} bytes: {cause}"))?;
            self.file_len = len;
        }
        Ok(())
    }

    fn map(&mut self, locator: u64, len: u64) -> Result<*mut u8> {
        let base = self.view.locate(locator, len as usize)?;
        keep_local(base, len as usize);
        self.addresses.insert(base.addr(), (locator, len));
        Ok(base)
    }

    /// Gives pages back to the kernel. Those that could not be cleared must never be handed out again.
    fn clear(&self, range: &Range<u64>) -> bool {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        rustix::fs::fallocate(&self.view.file, punch, range.start, range.end - range.start).is_ok()
    }

    fn free_small(&mut self, range: Range<u64>) {
        if self.clear(&range) {
            self.common.entry(range.start / COMMON * COMMON).and_modify(|free| free.free_range(range));
        }
    }

    fn free_large(&mut self, segment: Segment) {
        self.view.unmap(segment);
        let range = segment.start()..segment.end();
        if self.clear(&range) {
            self.unused.free_range(range);
        }
    }
}

/// Where an allocation came from.
enum Place {
    /// These bytes of the file.
    Small(Range<u64>),
    Large(Segment),
    Anonymous {
        _mapping: Mapping,
    },
    Ordinary(Layout),
    /// This offset of a simulated heap.
    #[cfg(feature = "sim")]
    Span(u64),
}

type Placed = (*mut u8, Place);

/// Library memory, freed on drop.
pub struct Allocation {
    heap: Arc<Heap>,
    ptr: *mut u8,
    place: Place,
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

    /// Its locator in a shared heap. For an allocation of up to 2 MiB, that is the offset in the file.
    pub fn offset(&self) -> u64 {
        match &self.place {
            Place::Small(range) => range.start,
            Place::Large(segment) => segment.locator() + page_size() as u64,
            #[cfg(feature = "sim")]
            Place::Span(offset) => *offset,
            Place::Anonymous { .. } | Place::Ordinary(_) => super::Remote::PRIVATE,
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match (&self.place, self.heap.lock()) {
            (Place::Small(range), Some(mut shared)) => shared.free_small(range.clone()),
            (Place::Large(segment), Some(mut shared)) => {
                shared.addresses.remove(&(self.ptr.addr() - page_size()));
                shared.free_large(*segment);
            }
            // SAFETY: `allocate_ordinary` made it with this layout.
            (Place::Ordinary(layout), _) => unsafe { std::alloc::dealloc(self.ptr, *layout) },
            _ => {}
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
    fn an_address_leads_back_to_its_offset_in_any_segment() {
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
