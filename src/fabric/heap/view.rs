//! Finds library memory in the address space of its owner or of a peer.
//!
//! The heap's file is divided into segments, and a process maps one when it first needs it. A *locator* is a file offset
//! whose upper bits describe the segment, so adding to it moves within an allocation.
//!
//! - Small allocations share segments of [`COMMON`] bytes, which last as long as the heap. Their upper bits are 0.
//! - A large allocation has a segment of its own, whose first word holds the segment's locator until it is freed. A peer
//!   unmaps a freed segment when it meets one that has taken its place, or when it runs out of address space.

#![allow(unsafe_code)]

use crate::{
    Result,
    error::{ensure, error},
};
use rustix::mm::{MapFlags, ProtFlags};
use std::{collections::BTreeMap, os::fd::OwnedFd};

/// The length and the alignment of a segment for small allocations.
pub const COMMON: u64 = 8 << 20;

/// The bits of a locator that are the file offset.
pub const OFFSET_BITS: u32 = 44;

/// The segment of one large allocation: `units` of `1 << shift` bytes, from the unit `first` of the file.
#[derive(Clone, Copy, PartialEq)]
pub struct Segment {
    pub first: u64,
    pub units: u64,
    pub shift: u32,
}

impl Segment {
    /// A segment for `len` bytes, not yet placed. It has at most 32 units, so it is at most a sixteenth too long.
    pub fn fitting(len: u64) -> Self {
        let shift = (len.next_power_of_two() / 32).ilog2();
        Self { first: 0, units: len.div_ceil(1 << shift), shift }
    }

    /// The segment that `locator` points into. The lowest 6 bits of `first` are enough to find it from the offset.
    #[inline]
    fn around(locator: u64) -> Self {
        let field = |index: u32| locator >> (OFFSET_BITS + 6 * index) & 63;
        let (low, units, shift) = (field(0), field(1), field(2) as u32);
        let unit = file_offset(locator) >> shift;
        Self { first: unit.saturating_sub(unit.wrapping_sub(low) & 63), units, shift }
    }

    /// The locator of its first byte.
    pub fn locator(self) -> u64 {
        (u64::from(self.shift) << 12 | self.units << 6 | self.first & 63) << OFFSET_BITS | self.start()
    }

    #[inline]
    pub fn start(self) -> u64 {
        self.first << self.shift
    }

    #[inline]
    pub fn len(self) -> u64 {
        self.units << self.shift
    }

    pub fn end(self) -> u64 {
        self.start().saturating_add(self.len())
    }
}

#[inline]
fn file_offset(locator: u64) -> u64 {
    locator & ((1 << OFFSET_BITS) - 1)
}

/// A range of addresses, which is unmapped on drop.
pub struct Mapping {
    base: usize,
    len: usize,
}

impl Mapping {
    fn new(file: &OwnedFd, start: u64, len: u64) -> Result<Self> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
        // SAFETY: a new mapping at an address of the kernel's choice.
        let base = unsafe { rustix::mm::mmap(std::ptr::null_mut(), len as usize, access, flags, file, start) }
            .map_err(|cause| error!(Resources, "cannot map {len} bytes of shared memory: {cause}; see `ulimit -v`"))?;
        Ok(Self { base: base.expose_provenance(), len: len as usize })
    }

    /// Zeroed private memory.
    pub fn anonymous(len: usize) -> rustix::io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice.
        let base = unsafe { rustix::mm::mmap_anonymous(std::ptr::null_mut(), len, access, MapFlags::PRIVATE) }?;
        Ok(Self { base: base.expose_provenance(), len })
    }

    pub fn span(&self) -> std::ops::Range<usize> {
        self.base..self.base + self.len
    }

    #[inline]
    fn part(&self, within: u64, len: usize) -> Option<*mut u8> {
        let room = self.len.checked_sub(within as usize)?;
        (len <= room).then(|| std::ptr::with_exposed_provenance_mut(self.base + within as usize))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it owns the mapping. Either its memory has been freed, or the view ends, and whatever points into a
        // view holds the view's owner alive.
        let _ = unsafe { rustix::mm::munmap(self.base as *mut _, self.len) };
    }
}

/// A peer's heap, as this process sees it.
pub enum View {
    File(FileView),
    /// The heap of a simulated peer, which lies at these addresses of this process.
    #[cfg(feature = "sim")]
    Span(std::ops::Range<usize>),
}

impl View {
    /// The address of `len` bytes at a locator. It is valid until the owner frees them.
    #[inline]
    pub fn locate(&mut self, locator: u64, len: usize) -> Result<*mut u8> {
        match self {
            Self::File(file) => file.locate(locator, len),
            #[cfg(feature = "sim")]
            Self::Span(span) if locator.saturating_add(len as u64) <= span.len() as u64 => {
                Ok(std::ptr::with_exposed_provenance_mut(span.start + locator as usize))
            }
            #[cfg(feature = "sim")]
            Self::Span(_) => Err(outside(locator, len)),
        }
    }
}

fn outside(locator: u64, len: usize) -> crate::Error {
    error!(Internal, "{len} bytes at {locator:#x} lie outside the shared heap")
}

/// A heap's file, and the segments of it that this process has mapped.
pub struct FileView {
    pub(super) file: OwnedFd,
    /// The segments for small allocations, by their place in the file.
    common: Vec<Option<Mapping>>,
    /// The segments of large allocations, by their start. No two overlap.
    large: BTreeMap<u64, (Segment, Mapping)>,
}

impl FileView {
    pub fn new(file: OwnedFd) -> Self {
        Self { file, common: Vec::new(), large: BTreeMap::new() }
    }

    /// See [`View::locate`].
    #[inline]
    pub fn locate(&mut self, locator: u64, len: usize) -> Result<*mut u8> {
        self.find_common(locator, len).map_or_else(|| self.locate_other(locator, len), Ok)
    }

    #[inline]
    fn find_common(&self, locator: u64, len: usize) -> Option<*mut u8> {
        self.common.get((locator / COMMON) as usize)?.as_ref()?.part(locator % COMMON, len)
    }

    fn find_large(&self, locator: u64, len: usize) -> Option<*mut u8> {
        let segment = Segment::around(locator);
        let (_, mapping) = self.large.get(&segment.start()).filter(|(mapped, _)| *mapped == segment)?;
        mapping.part(file_offset(locator) - segment.start(), len)
    }

    #[inline(never)]
    fn locate_other(&mut self, locator: u64, len: usize) -> Result<*mut u8> {
        let found = if locator == file_offset(locator) {
            self.map_common(locator)?;
            self.find_common(locator, len)
        } else if let found @ Some(_) = self.find_large(locator, len) {
            found
        } else {
            self.map_large(Segment::around(locator))?;
            self.find_large(locator, len)
        };
        found.ok_or_else(|| outside(locator, len))
    }

    #[cold]
    fn map_common(&mut self, offset: u64) -> Result<()> {
        let is_inside = rustix::fs::fstat(&self.file).is_ok_and(|file| offset <= file.st_size as u64);
        ensure!(is_inside, Internal, "offset {offset} lies outside the shared heap");
        let index = (offset / COMMON) as usize;
        self.common.resize_with(self.common.len().max(index + 1), || None);
        if self.common[index].is_none() {
            self.common[index] = Some(self.map(index as u64 * COMMON, COMMON)?);
        }
        Ok(())
    }

    #[cold]
    fn map_large(&mut self, segment: Segment) -> Result<()> {
        let start = segment.start();
        ensure!(is_live(&self.file, segment), Internal, "nothing is allocated at offset {start} of the shared heap");
        // Any other segment that overlaps a live one has been freed.
        while let Some((_, &(old, _))) = self.large.range(..segment.end()).next_back()
            && old != segment
            && old.end() > start
        {
            self.unmap(old);
        }
        if !self.large.contains_key(&start) {
            let mapping = self.map(start, segment.len())?;
            self.large.insert(start, (segment, mapping));
        }
        Ok(())
    }

    fn map(&mut self, start: u64, len: u64) -> Result<Mapping> {
        Mapping::new(&self.file, start, len).or_else(|_| {
            self.large.retain(|_, (segment, _)| is_live(&self.file, *segment));
            Mapping::new(&self.file, start, len)
        })
    }

    /// Unmaps a segment that has been freed.
    pub(super) fn unmap(&mut self, segment: Segment) {
        self.large.remove(&segment.start());
    }
}

fn is_live(file: &OwnedFd, segment: Segment) -> bool {
    let mut word = [0; 8];
    rustix::io::pread(file, &mut word, segment.start()).is_ok() && u64::from_ne_bytes(word) == segment.locator()
}

#[cfg(test)]
mod tests {
    use super::{super::Heap, *};

    #[test]
    fn a_peer_sees_each_allocation_and_keeps_no_mapping_of_those_it_replaced() {
        let heap = Heap::shared().unwrap();
        let mut peer = FileView::new(heap.lock().unwrap().view.file.try_clone().unwrap());
        for len in (1..40).map(|step| step * 3_000_001) {
            let memory = heap.allocate(len).unwrap();
            // SAFETY: the allocation is live, and `locate` gives an address within it.
            let seen = [0, len / 2, len - 1].map(|at| unsafe {
                memory.as_ptr().add(at).write(7);
                peer.locate(memory.offset() + at as u64, 1).unwrap().read()
            });
            assert_eq!(seen, [7; 3]);
            assert!(peer.locate(memory.offset() + len as u64, 0).is_ok());
            assert!(peer.locate(memory.offset(), 2 * len).is_err());
            let mapped: usize = peer.large.values().map(|(_, mapping)| mapping.len).sum();
            assert!(mapped <= len + len / 8, "{mapped} bytes are mapped for {len}");
        }
    }

    #[test]
    fn a_locator_of_freed_memory_does_not_unmap_its_successor() {
        let heap = Heap::shared().unwrap();
        let mut peer = FileView::new(heap.lock().unwrap().view.file.try_clone().unwrap());
        let stale = heap.allocate(10 << 20).unwrap().offset();
        let memory = heap.allocate(20 << 20).unwrap();
        let address = peer.locate(memory.offset(), 8).unwrap();
        assert!(peer.locate(stale, 8).is_err());
        // SAFETY: the allocation is live.
        assert_eq!(unsafe { address.read() }, 0);
    }
}
