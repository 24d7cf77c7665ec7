//! Copying contiguous bytes.

#![allow(unsafe_code)]

use multiversion::multiversion;

/// Above this length, glibc copies with the CPU's string instruction.
const STRING_ABOVE: usize = 2048;
const VECTOR: usize = 32;

/// `memcpy`, without the call for short lengths, and without the string instruction where that is slow.
///
/// # Safety
/// As [`std::ptr::copy_nonoverlapping`], but either pointer may be null if `len` is 0.
#[inline(always)]
pub unsafe fn copy_bytes(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: by this function's contract.
    unsafe {
        match len {
            8..=16 => copy_ends::<8>(from, to, len),
            0 => {}
            17..=32 => copy_ends::<16>(from, to, len),
            4..=7 => copy_ends::<4>(from, to, len),
            _ if suits_memcpy(from, to, len) => to.copy_from_nonoverlapping(from, len),
            _ => copy_unaligned(from, to, len),
        }
    }
}

/// As [`copy_bytes`], for places that may overlap.
///
/// # Safety
/// As [`std::ptr::copy`].
#[inline(always)]
pub unsafe fn move_bytes(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: by this function's contract.
    unsafe {
        match suits_memcpy(from, to, len) || from.addr().abs_diff(to.addr()) < len {
            true => to.copy_from(from, len),
            false => copy_unaligned(from, to, len),
        }
    }
}

/// The string instruction is slower than a loop unless both places are aligned alike. On AMD's Zen it is 30 times slower
/// if the target lies 1 to 31 bytes further into its page than the source, as a long buffer from `malloc` often does.
#[inline(always)]
pub fn suits_memcpy(from: *const u8, to: *mut u8, len: usize) -> bool {
    !cfg!(target_arch = "x86_64") || len <= STRING_ABOVE || (from.addr() ^ to.addr()).is_multiple_of(VECTOR)
}

/// Copies from `N` to `2 * N` bytes as two pieces that may overlap.
///
/// # Safety
/// As [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(super) unsafe fn copy_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: both pieces lie within the `len` bytes.
    unsafe {
        to.copy_from_nonoverlapping(from, N);
        to.add(len - N).copy_from_nonoverlapping(from.add(len - N), N);
    }
}

/// Copies `N` bytes or more in steps of `N`, of which the last may overlap the one before.
///
/// # Safety
/// As [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(super) unsafe fn copy_in_steps<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    let mut at = 0;
    // SAFETY: each step lies within the `len` bytes.
    unsafe {
        while at + N < len {
            to.add(at).copy_from_nonoverlapping(from.add(at), N);
            at += N;
            // Without this, the compiler turns the loop back into a call of `memcpy`.
            std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
        }
        to.add(len - N).copy_from_nonoverlapping(from.add(len - N), N);
    }
}

/// Copies more than [`STRING_ABOVE`] bytes with stores that are aligned.
#[multiversion(targets("x86_64+avx+avx2"))]
unsafe fn copy_unaligned(from: *const u8, to: *mut u8, len: usize) {
    let head = to.addr().wrapping_neg() % VECTOR;
    // SAFETY: the first vector and the rest cover the `len` bytes, for which the caller vouches.
    unsafe {
        to.copy_from_nonoverlapping(from, VECTOR);
        copy_in_steps::<{ 4 * VECTOR }>(from.add(head), to.add(head), len - head);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_length_and_alignment_moves_exactly_its_bytes() {
        let data: Vec<u8> = (0..3000).map(|at| (at % 251 + 1) as u8).collect();
        for len in (0..70).chain(STRING_ABOVE - 1..STRING_ABOVE + 131) {
            for (from, to) in [(0, 0), (0, 1), (16, 0), (7, 31), (33, 1), (5, 16)] {
                let mut room = vec![0; len + 64];
                // SAFETY: both have `len` bytes from there on.
                unsafe { copy_bytes(data.as_ptr().add(from), room.as_mut_ptr().add(to), len) };
                assert_eq!(room, [&vec![0; to][..], &data[from..from + len], &vec![0; 64 - to]].concat());
            }
        }
    }
}
