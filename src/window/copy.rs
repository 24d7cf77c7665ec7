//! Copies to and from window memory, which other ranks and threads may be changing.

#![allow(unsafe_code)]

use crate::datatype::{move_bytes, suits_memcpy};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};

/// Long copies are cut into pieces of this size. Above the size of the L2 cache glibc stops using the CPU's string
/// instruction, although that is still faster.
const PIECE: usize = 256 << 10;

/// `memmove` that moves a word with one load and one store, since programs watch single words change.
///
/// The compiler sees volatile accesses or a call of an unknown function, so it cannot assume that the bytes stay still.
///
/// # Safety
/// As [`std::ptr::copy`], and `len` is not 0.
#[inline(always)]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Unaligned<T>(T);

    #[inline(always)]
    unsafe fn word<T: Copy>(from: *const u8, to: *mut u8) {
        // SAFETY: both places hold a `T`, at any alignment.
        unsafe { to.cast::<Unaligned<T>>().write_volatile(from.cast::<Unaligned<T>>().read_volatile()) }
    }

    // SAFETY: by this function's contract.
    unsafe {
        if len == 8 {
            return word::<u64>(from, to);
        }
        std::hint::cold_path();
        if len == 4 { word::<u32>(from, to) } else { copy_any(from, to, len) }
    }
}

#[inline(never)]
unsafe fn copy_any(from: *const u8, to: *mut u8, len: usize) {
    let memmove = std::hint::black_box(libc::memmove as unsafe extern "C" fn(_, _, _) -> _);
    // SAFETY: the pieces make up the `len` bytes for which the caller vouches.
    unsafe {
        if !suits_memcpy(from, to, len) {
            return std::hint::black_box(move_bytes as unsafe fn(_, _, _))(from, to, len);
        }
        if len <= PIECE || from.addr().abs_diff(to.addr()) < len {
            memmove(to.cast(), from.cast(), len);
            return;
        }
        for at in (0..len).step_by(PIECE) {
            memmove(to.add(at).cast(), from.add(at).cast(), PIECE.min(len - at));
        }
    }
}

/// Copies between a window and a private buffer by atomic accesses, each as wide as its address in the window allows.
/// So no aligned number of up to 8 bytes is ever torn.
///
/// # Safety
/// Both places have `len` bytes. Nothing else uses the buffer, which is written unless `INTO_WINDOW`.
pub(super) unsafe fn copy_atomically<const INTO_WINDOW: bool>(window: *mut u8, buffer: *mut u8, len: usize) {
    let mut done = 0;
    macro_rules! step {
        ($atomic:ty, $integer:ty) => {{
            // SAFETY: the bytes lie in both places, and are aligned in the window.
            unsafe {
                let (shared, own) = (<$atomic>::from_ptr(window.add(done).cast()), buffer.add(done).cast::<$integer>());
                if INTO_WINDOW {
                    shared.store(own.read_unaligned(), Relaxed)
                } else {
                    own.write_unaligned(shared.load(Relaxed))
                }
            }
            done += size_of::<$integer>();
        }};
    }
    while done < len {
        match (window.addr() + done).trailing_zeros().min((len - done).ilog2()) {
            0 => step!(AtomicU8, u8),
            1 => step!(AtomicU16, u16),
            2 => step!(AtomicU32, u32),
            _ => (0..(len - done) / 8).for_each(|_| step!(AtomicU64, u64)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn atomic_copies_move_exactly_their_bytes_at_any_alignment() {
        for (start, len) in (0..8).flat_map(|start| (0..32).map(move |len| (start, len))) {
            let (mut window, mut data, mut back) = ([0u64; 5], Vec::from_iter(1..=len as u8), vec![0; len]);
            // SAFETY: all three have the bytes.
            unsafe {
                copy_atomically::<true>(window.as_mut_ptr().cast::<u8>().add(start), data.as_mut_ptr(), len);
                copy_atomically::<false>(window.as_mut_ptr().cast::<u8>().add(start), back.as_mut_ptr(), len);
            }
            assert_eq!(bytemuck::bytes_of(&window), [&vec![0; start][..], &data, &vec![0; 40 - start - len]].concat());
            assert_eq!(back, data);
        }
    }
}
