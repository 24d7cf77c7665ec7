//! Reading headers, for the backends and the protocols alike.

use crate::{Result, error::error};

/// Takes a header off the front of bytes that came from a peer.
#[inline]
pub fn split<T: bytemuck::Pod>(bytes: &[u8]) -> Result<(T, &[u8])> {
    match bytes.split_at_checked(size_of::<T>()) {
        Some((head, rest)) => Ok((bytemuck::pod_read_unaligned(head), rest)),
        None => Err(error!(Internal, "{} bytes are too few for a header of {}", bytes.len(), size_of::<T>())),
    }
}
