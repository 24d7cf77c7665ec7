//! The loops that copy many runs of one length. The length selects a loop without calls or branches, and the CPU selects
//! its vector instructions.

#![allow(unsafe_code)]

use super::bytes::{copy_bytes, copy_ends, copy_in_steps};
use multiversion::multiversion;

/// Longer runs are worth a call each.
const LONGEST_INLINE: usize = 1024;

/// Copies a run of `len` bytes from each of the `places` to the stream (`PACK`), or back. They lie `pitch` apart there.
///
/// # Safety
/// The runs are valid in both places, which do not overlap.
#[multiversion(targets("x86_64+avx+avx2"))]
pub(super) unsafe fn copy_runs<const PACK: bool, P: Iterator<Item = *mut u8>>(
    places: P,
    stream: *mut u8,
    pitch: usize,
    len: usize,
) {
    macro_rules! each {
        ($copy:expr, $len:expr) => {{
            let mut packed = stream;
            for place in places {
                let (from, to) = if PACK { (place, packed) } else { (packed, place) };
                // SAFETY: the caller's promise, and each length goes to a copy that is made for it.
                unsafe { $copy(from.cast_const(), to, $len) };
                packed = packed.wrapping_add(pitch);
            }
        }};
    }
    match len {
        1 => each!(std::ptr::copy_nonoverlapping, 1),
        2..4 => each!(copy_ends::<2>, len),
        4 => each!(std::ptr::copy_nonoverlapping, 4),
        5..8 => each!(copy_ends::<4>, len),
        8 => each!(std::ptr::copy_nonoverlapping, 8),
        9..16 => each!(copy_ends::<8>, len),
        16 => each!(std::ptr::copy_nonoverlapping, 16),
        24 => each!(std::ptr::copy_nonoverlapping, 24),
        17..=32 => each!(copy_ends::<16>, len),
        33..=64 => each!(copy_ends::<32>, len),
        65..=LONGEST_INLINE => each!(copy_in_steps::<64>, len),
        _ => each!(copy_bytes, len),
    }
}
