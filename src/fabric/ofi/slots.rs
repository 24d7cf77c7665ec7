//! Registered memory of the backend's own, through which packets, atomics and short writes and reads pass.

#![allow(unsafe_code)]

use super::registry::{Descriptor, Registry};
use crate::{Result, fabric::RemoteKey};
use partita_libfabric_sys as sys;
use std::{ptr::NonNull, slice};

/// The lengths of the two kinds of slots. A provider's own eager protocol ends near the second.
pub const SMALL: usize = 256;
pub const LARGE: usize = 16 << 10;

/// The pool grows by this many bytes at a time.
const CHUNK: usize = 512 << 10;

/// Zeroed words that the provider may point into.
struct Chunk(NonNull<[u64]>);

// SAFETY: it owns plain bytes.
unsafe impl Send for Chunk {}

impl Chunk {
    fn new(len: usize) -> Self {
        Self(NonNull::from(vec![0; len / 8].leak()))
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: it was leaked from a vector of this capacity.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// The sole right to a piece of a [`Slots`], which outlives its use. It is aligned for words.
pub struct Slot {
    start: NonNull<u8>,
    capacity: u32,
    pub descriptor: Descriptor,
}

// SAFETY: it owns plain bytes.
unsafe impl Send for Slot {}

impl Slot {
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// All its bytes, while the provider does not hold it.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: they are initialized, and belong to this slot alone.
        unsafe { slice::from_raw_parts_mut(self.start(), self.capacity as usize) }
    }
}

/// It must be dropped after the registry is closed, and forgotten if that is abandoned.
#[derive(Default)]
pub struct Slots {
    chunks: Vec<Chunk>,
    /// The unused small and large slots.
    free: [Vec<Slot>; 2],
}

impl Slots {
    /// A slot of at least `len` bytes, which is at most [`LARGE`]. It fails if none is free and no more memory can be
    /// registered.
    #[inline]
    pub fn take(&mut self, registry: &Registry, len: usize) -> Result<Slot> {
        loop {
            match self.free[usize::from(len > SMALL)].pop() {
                Some(slot) => return Ok(slot),
                None => self.grow(registry, if len > SMALL { LARGE } else { SMALL })?,
            }
        }
    }

    #[inline]
    pub fn give(&mut self, slot: Slot) {
        self.free[usize::from(slot.capacity as usize > SMALL)].push(slot);
    }

    #[cold]
    fn grow(&mut self, registry: &Registry, capacity: usize) -> Result<()> {
        let len = CHUNK.min(capacity * 256);
        let chunk = Chunk::new(len);
        let (start, access) = (chunk.0.cast::<u8>(), sys::FI_SEND | sys::FI_RECV | sys::FI_READ | sys::FI_WRITE);
        let descriptor = match registry.registers_local {
            // SAFETY: the pool keeps the chunk for as long as the registry needs it.
            true => unsafe { registry.register_own(start.as_ptr(), len, access) }?.0,
            false => Descriptor::NONE,
        };
        self.chunks.push(chunk);
        for offset in (0..len).step_by(capacity).rev() {
            // SAFETY: the offset lies within the chunk.
            self.give(Slot { start: unsafe { start.add(offset) }, capacity: capacity as u32, descriptor });
        }
        Ok(())
    }

    /// Registers a word that peers may read, and returns its address and key.
    pub fn add_readable_word(&mut self, registry: &Registry) -> Result<(u64, RemoteKey)> {
        let chunk = Chunk::new(8);
        let start = chunk.0.as_ptr().cast::<u8>();
        // SAFETY: as in `grow`.
        let (_, key) = unsafe { registry.register_own(start, 8, sys::FI_REMOTE_READ) }?;
        self.chunks.push(chunk);
        Ok((start.addr() as u64, key))
    }
}
