//! Library memory for flags, counters and slots, which peers can reach on every route.
//!
//! Small blocks come from chunks that stay registered until the rank leaves the job, so that a block costs no
//! registration. A large block is a chunk of its own.

#![allow(unsafe_code)]

use super::{
    Region, Registry,
    staging::{self, Staging},
};
use crate::{
    Result,
    fabric::{Access, Fabric, Local, Remote, heap::Allocation},
};
use std::sync::atomic::AtomicU64;

const SMALLEST: usize = 128;
const CLASSES: usize = 9;
const LARGEST: usize = SMALLEST << (CLASSES - 1);
const FIRST_CHUNK: usize = 4096;
const LARGEST_CHUNK: usize = 256 * 1024;

/// Zeroed, registered library memory, aligned to 128 bytes.
///
/// Give it back with [`super::Memory::free`] once no peer can write to it any more. It is valid until then, or until the
/// engine is dropped.
#[derive(Debug)]
pub struct Block {
    local: Local,
    remote: Remote,
}

// SAFETY: it owns its bytes, and hands out only raw pointers and atomics.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    /// The whole block, which may be longer than was asked for.
    #[inline]
    pub fn local(&self) -> Local {
        self.local
    }

    /// The block's first byte, for peers.
    #[inline]
    pub fn remote(&self) -> Remote {
        self.remote
    }

    /// The word at `offset` bytes.
    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.local.len);
        // SAFETY: the word is aligned and lies in the block.
        unsafe { AtomicU64::from_ptr(self.local.ptr.add(offset).cast()) }
    }
}

/// The allocator of blocks. Small ones come in sizes that are powers of two, each with a list of free blocks.
#[derive(Default)]
pub struct Arena {
    chunks: Vec<(Allocation, Region)>,
    /// The bytes handed out from the last chunk.
    used: usize,
    free: [Vec<Block>; CLASSES],
    large: rustc_hash::FxHashMap<usize, (Allocation, Region)>,
    pub(super) staging: Option<Staging>,
}

fn class(len: usize) -> usize {
    (len.max(SMALLEST).next_power_of_two() / SMALLEST).ilog2() as usize
}

fn chunk(registry: &Registry, fabric: &mut Fabric, len: usize) -> Result<(Allocation, Region)> {
    let memory = fabric.heap().allocate(len)?;
    // SAFETY: the arena keeps the allocation for as long as the region.
    let region = unsafe { registry.register(fabric, Local::new(memory.as_ptr(), len), Access::Target, true)? };
    Ok((memory, region))
}

impl Arena {
    pub fn allocate(&mut self, registry: &Registry, fabric: &mut Fabric, len: usize) -> Result<Block> {
        if len > LARGEST {
            let (memory, region) = chunk(registry, fabric, len.next_multiple_of(8))?;
            let block = Block { local: region.local, remote: region.remote };
            self.large.insert(block.local.ptr.addr(), (memory, region));
            return Ok(block);
        }
        if let Some(block) = self.free[class(len)].pop() {
            // SAFETY: the block is free, so nobody else touches it.
            unsafe { block.local.ptr.write_bytes(0, block.local.len) };
            return Ok(block);
        }
        let len = SMALLEST << class(len);
        let capacity = self.chunks.last().map_or(0, |(_, region)| region.local.len);
        if self.used + len > capacity {
            self.chunks.push(chunk(registry, fabric, (4 * capacity).clamp(FIRST_CHUNK, LARGEST_CHUNK).max(len))?);
            self.used = 0;
        }
        let (_, region) = &self.chunks[self.chunks.len() - 1];
        self.used += len;
        Ok(Block { local: region.local.part(self.used - len, len), remote: region.remote.at(self.used - len) })
    }

    /// The staging memory, which the first call allocates.
    pub(super) fn staging(&mut self, registry: &Registry, fabric: &mut Fabric) -> Option<&mut Staging> {
        if self.staging.is_none() {
            let block = self.allocate(registry, fabric, staging::BYTES).ok()?;
            self.staging = Some(Staging::new(block.local, block.remote));
        }
        self.staging.as_mut()
    }

    pub fn free(&mut self, registry: &Registry, fabric: &mut Fabric, block: Block) {
        if block.local.len <= LARGEST {
            self.free[class(block.local.len)].push(block);
        } else if let Some((_memory, region)) = self.large.remove(&block.local.ptr.addr()) {
            registry.deregister(fabric, region);
        }
    }
}
