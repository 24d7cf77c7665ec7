//! The memory that peers may reach through this rank's software.

#![allow(unsafe_code)]

use super::RemoteKey;
use crate::{Result, error::error};
use slab::Slab;

struct Entry {
    base: usize,
    len: usize,
    generation: u32,
}

/// A table of registered memory. A key is an index and a generation, so a stale key reaches nothing.
#[derive(Default)]
pub struct Regions {
    entries: Slab<Entry>,
    generation: u32,
}

impl Regions {
    /// # Safety
    /// The memory stays valid for reads and writes until it is removed.
    pub unsafe fn insert(&mut self, base: *mut u8, len: usize) -> RemoteKey {
        self.generation = self.generation.wrapping_add(1);
        let index = self.entries.insert(Entry { base: base.expose_provenance(), len, generation: self.generation });
        RemoteKey(u64::from(self.generation) << 32 | index as u64)
    }

    pub fn remove(&mut self, key: RemoteKey) {
        self.entries.remove(key.0 as u32 as usize);
    }

    /// The address of `len` bytes at `offset`, if the key covers them all.
    #[inline]
    pub fn resolve(&self, key: RemoteKey, offset: u64, len: u64) -> Result<*mut u8> {
        match self.entries.get(key.0 as u32 as usize) {
            Some(entry)
                if u64::from(entry.generation) == key.0 >> 32
                    && offset.checked_add(len).is_some_and(|end| end <= entry.len as u64) =>
            {
                Ok(std::ptr::with_exposed_provenance_mut(entry.base + offset as usize))
            }
            _ => Err(error!(Internal, "an access of {len} bytes at offset {offset} lies outside registered memory")),
        }
    }
}
