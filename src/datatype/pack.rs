//! Copying between a layout and its packed stream.

#![allow(unsafe_code)]

use super::bytes::copy_bytes;
use super::external::{Direction, translate};
use super::layout::{Layout, List, Part, Table, Visitor, advance};
use super::loops::copy_runs;
use super::type_map::Datatype;

/// Copies each run to the packed stream (`PACK`), or from it.
///
/// Whoever makes one promises that the runs that it will visit and the stream are valid, and do not overlap.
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

/// How many structures are copied at a time, field by field, so that their lines stay in the cache.
const STRUCTURES: usize = 64;

impl<const PACK: bool> Copier<PACK> {
    /// Copies `count` runs of `len` bytes that lie `stride` apart in memory, and `pitch` apart from `stream` on.
    #[inline(always)]
    fn column(&self, (offset, stride): (isize, isize), (stream, pitch): (*mut u8, usize), len: usize, count: usize) {
        let first = self.base.wrapping_offset(offset);
        let places = (0..count).map(move |index| first.wrapping_offset(advance(0, stride, index)));
        // SAFETY: the promise of whoever made the copier.
        unsafe { copy_runs::<PACK, _>(places, stream, pitch, len) };
    }
}

impl<const PACK: bool> Visitor for Copier<PACK> {
    #[inline(always)]
    fn run(&mut self, offset: isize, len: usize) {
        let place = self.base.wrapping_offset(offset);
        let (from, to) = if PACK { (place, self.stream) } else { (self.stream, place) };
        // SAFETY: the promise of whoever made the copier.
        unsafe { copy_bytes(from, to, len) };
        self.stream = self.stream.wrapping_add(len);
    }

    #[inline]
    fn runs(&mut self, offset: isize, len: usize, stride: isize, count: usize) {
        self.column((offset, stride), (self.stream, len), len, count);
        self.stream = self.stream.wrapping_add(len * count);
    }

    fn list(&mut self, list: &List, base: isize, skip: usize, len: usize) {
        let Some(&Table { unit, ref offsets }) = list.table() else { return list.walk(base, skip, len, self) };
        let head = (skip.next_multiple_of(unit) - skip).min(len);
        if head > 0 {
            self.run(base.wrapping_add(offsets[skip / unit] as isize).wrapping_add_unsigned(skip % unit), head);
        }
        let (first, count, tail) = (skip.div_ceil(unit), (len - head) / unit, (len - head) % unit);
        let origin = self.base.wrapping_offset(base);
        let places = offsets[first..][..count].iter().map(move |&offset| origin.wrapping_offset(offset as isize));
        // SAFETY: the promise of whoever made the copier.
        unsafe { copy_runs::<PACK, _>(places, self.stream, unit, unit) };
        self.stream = self.stream.wrapping_add(count * unit);
        if tail > 0 {
            self.run(base.wrapping_add(offsets[first + count] as isize), tail);
        }
    }

    fn copies(&mut self, layout: &Layout, base: isize, stride: isize, count: usize) {
        let is_worth_it = count >= 4 && layout.size <= 256;
        let Some(fields) = is_worth_it.then(|| layout.fields()).flatten() else {
            return layout.walk_each(base, stride, count, self);
        };
        for first in (0..count).step_by(STRUCTURES) {
            let (count, pitch) = (STRUCTURES.min(count - first), layout.size);
            let base = advance(base, stride, first).wrapping_add(layout.offset);
            for Part { start, layout: field } in fields {
                let stream = self.stream.wrapping_add(*start);
                self.column((base.wrapping_add(field.offset), stride), (stream, pitch), field.size, count);
            }
            self.stream = self.stream.wrapping_add(count * pitch);
        }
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

    /// Writes `count` elements at `base` to `out`, in external32. It has their external size.
    ///
    /// # Safety
    /// The elements are readable.
    pub unsafe fn pack_external(&self, base: *const u8, count: usize, out: &mut [u8]) {
        let mut packed = vec![0; count * self.size()];
        // SAFETY: the caller vouches for the elements, and `packed` is new.
        unsafe { self.pack(base, count, 0, &mut packed) };
        translate(&self.signature, &packed, out, Direction::ToExternal);
    }

    /// Fills `count` elements at `base` from `data`, in external32. It has their external size.
    ///
    /// # Safety
    /// The elements are writable.
    pub unsafe fn unpack_external(&self, base: *mut u8, count: usize, data: &[u8]) {
        let mut packed = vec![0; count * self.size()];
        translate(&self.signature, data, &mut packed, Direction::FromExternal);
        // SAFETY: the caller vouches for the elements, and `packed` is new.
        unsafe { self.unpack(base, count, 0, &packed) };
    }
}
