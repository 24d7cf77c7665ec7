//! Copying between a layout and its packed stream.

#![allow(unsafe_code)]

use std::ptr;

use super::external::{Direction, translate};
use super::layout::{Layout, Part, Visitor, advance};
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

/// `count` runs of `len` bytes, `stride` apart in memory and `pitch` apart in the stream.
#[derive(Clone, Copy)]
struct Column {
    memory: *mut u8,
    stride: isize,
    stream: *mut u8,
    pitch: usize,
    len: usize,
    count: usize,
}

impl Column {
    /// # Safety
    /// The runs are valid in both places, which do not overlap.
    #[inline(always)]
    unsafe fn copy<const PACK: bool>(self) {
        // SAFETY: the caller's promise, and each length goes to a loop that is made for it.
        unsafe {
            match self.len {
                1 => self.short::<PACK, 1, true>(),
                2 => self.short::<PACK, 2, true>(),
                3 => self.short::<PACK, 2, false>(),
                4 => self.short::<PACK, 4, true>(),
                5..8 => self.short::<PACK, 4, false>(),
                8 => self.short::<PACK, 8, true>(),
                9..16 => self.short::<PACK, 8, false>(),
                16 => self.short::<PACK, 16, true>(),
                17..=32 => self.short::<PACK, 16, false>(),
                33..=64 => self.short::<PACK, 32, false>(),
                len => self.each::<PACK>(|from, to| ptr::copy_nonoverlapping(from, to, len)),
            }
        }
    }

    /// Copies runs of `N` to `2 * N` bytes as two moves of `N`, or one if `EXACT`, which beats a call of `memcpy`.
    #[inline(always)]
    unsafe fn short<const PACK: bool, const N: usize, const EXACT: bool>(self) {
        // SAFETY: both places hold `len` bytes, by the promise of `copy`'s caller, and `N <= len`.
        self.each::<PACK>(|from, to| unsafe {
            ptr::copy_nonoverlapping(from, to, N);
            if !EXACT {
                ptr::copy_nonoverlapping(from.add(self.len - N), to.add(self.len - N), N);
            }
        });
    }

    #[inline(always)]
    fn each<const PACK: bool>(mut self, copy: impl Fn(*const u8, *mut u8)) {
        for _ in 0..self.count {
            if PACK {
                copy(self.memory, self.stream)
            } else {
                copy(self.stream, self.memory)
            }
            self.memory = self.memory.wrapping_offset(self.stride);
            self.stream = self.stream.wrapping_add(self.pitch);
        }
    }
}

/// How many structures are copied at a time, field by field, so that their lines stay in the cache.
const STRUCTURES: usize = 64;

impl<const PACK: bool> Copier<PACK> {
    #[inline(always)]
    fn strided(&mut self, offset: isize, len: usize, stride: isize, count: usize) {
        let memory = self.base.wrapping_offset(offset);
        // SAFETY: the promise of whoever made the copier.
        unsafe { Column { memory, stride, stream: self.stream, pitch: len, len, count }.copy::<PACK>() };
        self.stream = self.stream.wrapping_add(len * count);
    }
}

impl<const PACK: bool> Visitor for Copier<PACK> {
    #[inline]
    fn run(&mut self, offset: isize, len: usize) {
        self.strided(offset, len, 0, 1);
    }

    fn runs(&mut self, offset: isize, len: usize, stride: isize, count: usize) {
        self.strided(offset, len, stride, count);
    }

    fn copies(&mut self, layout: &Layout, base: isize, stride: isize, count: usize) {
        let is_worth_it = count >= 4 && layout.size <= 256;
        let Some(fields) = is_worth_it.then(|| layout.fields()).flatten() else {
            return layout.walk_each(base, stride, count, self);
        };
        for first in (0..count).step_by(STRUCTURES) {
            let (count, pitch) = (STRUCTURES.min(count - first), layout.size);
            let base = self.base.wrapping_offset(advance(base, stride, first)).wrapping_offset(layout.offset);
            for Part { start, layout: field } in fields {
                let (memory, stream) = (base.wrapping_offset(field.offset), self.stream.wrapping_add(*start));
                // SAFETY: the promise of whoever made the copier.
                unsafe { Column { memory, stride, stream, pitch, len: field.size, count }.copy::<PACK>() };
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
