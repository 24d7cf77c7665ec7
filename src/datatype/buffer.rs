//! Buffers as the protocols see them: a stream of packed bytes, wherever those lie.

#![allow(unsafe_code)]

use std::{ops::Range, ptr, slice, sync::Arc};

use super::Datatype;
use super::bytes::{copy_bytes, move_bytes};
use super::layout::{Layout, check_range};
use super::pack::Copier;
use super::strips::{Strip, layout_of};

/// Memory to read.
#[derive(Clone, Debug)]
pub struct Source {
    /// The first byte, or the base of `scattered`.
    base: *const u8,
    len: usize,
    scattered: Option<Arc<Scattered>>,
}

/// The packed stream of a layout, from its byte `skip` on.
#[derive(Debug)]
struct Scattered {
    layout: Layout,
    skip: usize,
}

/// Memory to write.
#[derive(Clone, Debug)]
pub struct Sink(Source);

// SAFETY: this only describes memory. Every access is unsafe, and its caller answers for other threads.
unsafe impl Send for Source {}
// SAFETY: as for `Send`.
unsafe impl Sync for Source {}

impl Source {
    /// `count` elements at `base`, which is null if the datatype holds addresses.
    ///
    /// # Safety
    /// The elements stay readable while this or a clone is used, and their size fits in a `usize`.
    #[inline]
    pub unsafe fn new(base: *const u8, count: usize, datatype: &Datatype) -> Self {
        let len = count * datatype.size();
        match datatype.contiguous(count) {
            Some(offset) => Self { base: base.wrapping_offset(offset), len, scattered: None },
            None => Self { base, len, scattered: Some(scatter(count, datatype)) },
        }
    }

    /// # Safety
    /// The bytes stay readable while this or a clone is used.
    #[inline]
    pub const unsafe fn bytes(base: *const u8, len: usize) -> Self {
        Self { base, len, scattered: None }
    }

    /// The bytes of `strips`, which lie within `memory`.
    ///
    /// # Safety
    /// As for [`Source::bytes`].
    pub unsafe fn of_strips(memory: *const [u8], strips: &[Strip]) -> Self {
        assert!(strips.iter().all(|strip| strip.lies_within(memory.len())), "a strip lies outside its buffer");
        let (base, layout) = (memory.cast::<u8>(), layout_of(strips));
        match layout.is_run() {
            true => Self { base: base.wrapping_offset(layout.offset), len: layout.size, scattered: None },
            false => Self { base, len: layout.size, scattered: Some(Arc::new(Scattered { layout, skip: 0 })) },
        }
    }

    /// A range of the packed bytes.
    pub fn slice(&self, range: Range<usize>) -> Self {
        check_range(range.start, range.len(), self.len);
        match &self.scattered {
            None => Self { base: self.base.wrapping_add(range.start), len: range.len(), scattered: None },
            Some(_) if range.is_empty() => Self::empty(),
            Some(whole) => {
                let part = Scattered { layout: whole.layout.clone(), skip: whole.skip + range.start };
                Self { base: self.base, len: range.len(), scattered: Some(Arc::new(part)) }
            }
        }
    }

    pub const fn empty() -> Self {
        Self { base: ptr::dangling(), len: 0, scattered: None }
    }

    /// The number of packed bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte, if there are no gaps. It may be null when there are no bytes.
    #[inline]
    pub fn as_contiguous(&self) -> Option<*const u8> {
        self.scattered.is_none().then_some(self.base)
    }

    /// Fills `out` with the packed bytes from `skip` on.
    ///
    /// # Safety
    /// Nobody writes those bytes meanwhile, and they do not overlap `out`.
    #[inline]
    pub unsafe fn read(&self, skip: usize, out: &mut [u8]) {
        check_range(skip, out.len(), self.len);
        // SAFETY: the range lies in the buffer, which the caller of `new` or `bytes` keeps valid.
        unsafe {
            match &self.scattered {
                None => copy_bytes(self.base.wrapping_add(skip), out.as_mut_ptr(), out.len()),
                Some(_) if out.is_empty() => {}
                Some(it) => it.layout.walk(0, it.skip + skip, out.len(), &mut Copier::packing(self.base, out)),
            }
        }
    }

    /// All the packed bytes.
    ///
    /// # Safety
    /// Nobody writes the buffer meanwhile.
    pub unsafe fn to_vec(&self) -> Vec<u8> {
        let mut packed = vec![0; self.len];
        // SAFETY: the caller's promise, and `packed` is new.
        unsafe { self.read(0, &mut packed) };
        packed
    }
}

#[inline(never)]
fn scatter(count: usize, datatype: &Datatype) -> Arc<Scattered> {
    Arc::new(Scattered { layout: datatype.layout.repeat(count, datatype.extent()), skip: 0 })
}

impl AsRef<Source> for Source {
    #[inline(always)]
    fn as_ref(&self) -> &Source {
        self
    }
}

impl AsRef<Source> for Sink {
    #[inline(always)]
    fn as_ref(&self) -> &Source {
        &self.0
    }
}

impl From<Sink> for Source {
    #[inline(always)]
    fn from(sink: Sink) -> Self {
        sink.0
    }
}

impl Sink {
    /// `count` elements at `base`, which is null if the datatype holds addresses.
    ///
    /// # Safety
    /// The elements stay writable while this or a clone is used, and their size fits in a `usize`.
    #[inline]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Self {
        // SAFETY: what is writable is readable.
        Self(unsafe { Source::new(base, count, datatype) })
    }

    /// # Safety
    /// The bytes stay writable while this or a clone is used.
    #[inline]
    pub const unsafe fn bytes(base: *mut u8, len: usize) -> Self {
        Self(Source { base, len, scattered: None })
    }

    /// The bytes of `strips`, which lie within `memory`.
    ///
    /// # Safety
    /// As for [`Sink::bytes`].
    pub unsafe fn of_strips(memory: *mut [u8], strips: &[Strip]) -> Self {
        // SAFETY: what is writable is readable.
        Self(unsafe { Source::of_strips(memory, strips) })
    }

    /// A range of the packed bytes.
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self(self.0.slice(range))
    }

    pub const fn empty() -> Self {
        Self(Source::empty())
    }

    /// The number of packed bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first byte, if there are no gaps. It may be null when there are no bytes.
    #[inline]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.0.as_contiguous().map(<*const u8>::cast_mut)
    }

    /// The same memory, to read.
    #[inline]
    pub fn as_source(&self) -> Source {
        self.0.clone()
    }

    /// Writes `data` as the packed bytes from `skip` on.
    ///
    /// # Safety
    /// Nobody uses those bytes meanwhile, and they do not overlap `data`.
    #[inline]
    pub unsafe fn write(&self, skip: usize, data: &[u8]) {
        check_range(skip, data.len(), self.len());
        let base = self.0.base.cast_mut();
        // SAFETY: the range lies in the buffer, which the caller of `new` or `bytes` keeps valid.
        unsafe {
            match &self.0.scattered {
                None => copy_bytes(data.as_ptr(), base.wrapping_add(skip), data.len()),
                Some(_) if data.is_empty() => {}
                Some(it) => it.layout.walk(0, it.skip + skip, data.len(), &mut Copier::unpacking(base, data)),
            }
        }
    }
}

/// Copies as many packed bytes as the shorter buffer has.
///
/// # Safety
/// Nobody else uses the buffers meanwhile, and they do not overlap unless both are contiguous.
#[inline]
pub unsafe fn copy(source: &Source, sink: &Sink) {
    let len = source.len().min(sink.len());
    // SAFETY: both buffers hold `len` bytes, and the caller vouches for the rest.
    unsafe {
        match (source.as_contiguous(), sink.as_contiguous()) {
            _ if len == 0 => {}
            (Some(from), Some(to)) => move_bytes(from, to, len),
            (Some(from), None) => sink.write(0, slice::from_raw_parts(from, len)),
            (None, Some(to)) => source.read(0, slice::from_raw_parts_mut(to, len)),
            (None, None) => copy_in_steps(source, sink, len),
        }
    }
}

#[inline(never)]
unsafe fn copy_in_steps(source: &Source, sink: &Sink, len: usize) {
    const STEP: usize = 4096;
    let mut step = [0; STEP];
    for skip in (0..len).step_by(STEP) {
        let step = &mut step[..STEP.min(len - skip)];
        // SAFETY: the promise of `copy`'s caller.
        unsafe {
            source.read(skip, step);
            sink.write(skip, step);
        }
    }
}
