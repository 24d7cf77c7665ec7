//! Copying between a layout and its packed stream.

use std::ptr;

use super::Datatype;
use super::layout::Visitor;

/// Copies each run to the packed stream (`PACK`), or from it.
///
/// Whoever makes one promises that the runs it will be told and the stream are valid, and do not overlap.
pub(super) struct Copier<const PACK: bool> {
    base: *mut u8,
    stream: *mut u8,
}

impl Copier<true> {
    pub unsafe fn packing(base: *const u8, out: &mut [u8]) -> Self {
        Self { base: base.cast_mut(), stream: out.as_mut_ptr() }
    }
}

impl Copier<false> {
    pub unsafe fn unpacking(base: *mut u8, data: &[u8]) -> Self {
        Self { base, stream: data.as_ptr().cast_mut() }
    }
}

impl<const PACK: bool> Copier<PACK> {
    /// Copies runs of `N` to `2 * N` bytes as two moves of `N`, or one if `EXACT`, which beats a call of `memcpy`.
    #[inline(always)]
    fn short<const N: usize, const EXACT: bool>(&mut self, offset: isize, len: usize, stride: isize, count: usize) {
        let len = if EXACT { N } else { len };
        self.each(offset, len, stride, count, |from, to| {
            // SAFETY: both places hold `len` bytes, by the promise of whoever made the copier, and `N <= len`.
            unsafe {
                ptr::copy_nonoverlapping(from, to, N);
                if !EXACT {
                    ptr::copy_nonoverlapping(from.add(len - N), to.add(len - N), N);
                }
            }
        });
    }

    #[inline(always)]
    fn each(&mut self, offset: isize, len: usize, stride: isize, count: usize, copy: impl Fn(*const u8, *mut u8)) {
        let (mut memory, mut stream) = (self.base.wrapping_offset(offset), self.stream);
        for _ in 0..count {
            if PACK {
                copy(memory, stream)
            } else {
                copy(stream, memory)
            }
            (memory, stream) = (memory.wrapping_offset(stride), stream.wrapping_add(len));
        }
        self.stream = stream;
    }

    #[inline(always)]
    fn any(&mut self, offset: isize, len: usize, stride: isize, count: usize) {
        match len {
            1 => self.short::<1, true>(offset, len, stride, count),
            2..4 => self.short::<2, false>(offset, len, stride, count),
            4 => self.short::<4, true>(offset, len, stride, count),
            5..8 => self.short::<4, false>(offset, len, stride, count),
            8 => self.short::<8, true>(offset, len, stride, count),
            9..16 => self.short::<8, false>(offset, len, stride, count),
            16 => self.short::<16, true>(offset, len, stride, count),
            17..=32 => self.short::<16, false>(offset, len, stride, count),
            33..=64 => self.short::<32, false>(offset, len, stride, count),
            // SAFETY: both places hold `len` bytes, by the promise of whoever made the copier.
            _ => self.each(offset, len, stride, count, |from, to| unsafe { ptr::copy_nonoverlapping(from, to, len) }),
        }
    }
}

impl<const PACK: bool> Visitor for Copier<PACK> {
    #[inline]
    fn run(&mut self, offset: isize, len: usize) {
        self.any(offset, len, 0, 1);
    }

    fn runs(&mut self, offset: isize, len: usize, stride: isize, count: usize) {
        self.any(offset, len, stride, count);
    }
}

/// Joins runs that touch, and holds the last one back.
struct Merger<F> {
    offset: isize,
    len: usize,
    emit: F,
}

impl<F: FnMut(isize, usize)> Visitor for Merger<F> {
    fn run(&mut self, offset: isize, len: usize) {
        if self.len > 0 && self.offset.wrapping_add_unsigned(self.len) != offset {
            (self.emit)(self.offset, std::mem::take(&mut self.len));
        }
        if self.len == 0 {
            self.offset = offset;
        }
        self.len += len;
    }
}

impl Datatype {
    /// Fills `out` from the packed stream of `count` elements at `base`, starting at its byte `skip`.
    ///
    /// # Safety
    /// The elements are readable, and do not overlap `out`.
    #[inline]
    pub unsafe fn pack(&self, base: *const u8, count: usize, skip: usize, out: &mut [u8]) {
        // SAFETY: the caller vouches for the elements, and `walk` keeps within them.
        self.walk(count, skip, out.len(), &mut unsafe { Copier::packing(base, out) });
    }

    /// Writes `data` into `count` elements at `base`, as the bytes of their packed stream from `skip` on.
    ///
    /// # Safety
    /// The elements are writable, and do not overlap `data`.
    #[inline]
    pub unsafe fn unpack(&self, base: *mut u8, count: usize, skip: usize, data: &[u8]) {
        // SAFETY: the caller vouches for the elements, and `walk` keeps within them.
        self.walk(count, skip, data.len(), &mut unsafe { Copier::unpacking(base, data) });
    }

    /// Tells the offset and length of each gapless run of `count` elements, in packed order.
    pub fn for_each_run(&self, count: usize, emit: impl FnMut(isize, usize)) {
        self.for_each_run_in(count, 0, count * self.size(), emit);
    }

    /// Like `for_each_run`, for the bytes `skip..skip + len` of the packed stream.
    pub fn for_each_run_in(&self, count: usize, skip: usize, len: usize, emit: impl FnMut(isize, usize)) {
        let mut merger = Merger { offset: 0, len: 0, emit };
        self.walk(count, skip, len, &mut merger);
        if merger.len > 0 {
            (merger.emit)(merger.offset, merger.len);
        }
    }

    #[inline]
    fn walk(&self, count: usize, skip: usize, len: usize, visitor: &mut impl Visitor) {
        check_range(skip, len, count.saturating_mul(self.size()));
        match self.contiguous(count) {
            _ if len == 0 => {}
            Some(offset) => visitor.run(offset.wrapping_add_unsigned(skip), len),
            None => self.layout.walk_repeated(0, self.extent, skip, len, visitor),
        }
    }
}

/// The last guard of the user's memory: protocols check lengths, with an error, before they copy.
#[inline]
pub(super) fn check_range(skip: usize, len: usize, total: usize) {
    assert!(skip <= total && len <= total - skip, "a copy reaches past the end of its buffer");
}
