//! Reading headers and copying payloads, for the backends and the protocols alike.

#![allow(unsafe_code)]

use crate::{Result, error::error};

/// Takes a header off the front of bytes that came from a peer.
#[inline]
pub fn split<T: bytemuck::Pod>(bytes: &[u8]) -> Result<(T, &[u8])> {
    match bytes.split_at_checked(size_of::<T>()) {
        Some((head, rest)) => Ok((bytemuck::pod_read_unaligned(head), rest)),
        None => Err(error!(Internal, "{} bytes are too few for a header of {}", bytes.len(), size_of::<T>())),
    }
}

/// `memcpy`, without the call for the short lengths that latency is measured on.
///
/// # Safety
/// As [`std::ptr::copy_nonoverlapping`], but either pointer may be null if `len` is 0.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// Copies from `N` to `2 * N` bytes as two pieces that may overlap.
    #[inline(always)]
    unsafe fn ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: both pieces lie within the `len` bytes.
        unsafe {
            to.copy_from_nonoverlapping(from, N);
            to.add(len - N).copy_from_nonoverlapping(from.add(len - N), N);
        }
    }
    // SAFETY: by this function's contract.
    unsafe {
        match len {
            8..=16 => ends::<8>(from, to, len),
            0 => {}
            17..=32 => ends::<16>(from, to, len),
            4..=7 => ends::<4>(from, to, len),
            _ => to.copy_from_nonoverlapping(from, len),
        }
    }
}
