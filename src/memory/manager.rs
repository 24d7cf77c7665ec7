//! The memory calls of a protocol, which holds the engine's lock.

#![allow(unsafe_code)]

use super::{Arena, Block, Region, Registry};
use crate::{
    Rank, Result,
    fabric::{Access, Fabric, Local, Remote},
};

/// Registers, allocates and maps the memory that peers reach.
pub struct Memory<'a> {
    pub(crate) arena: &'a mut Arena,
    pub(crate) registry: &'a Registry,
    pub(crate) fabric: &'a mut Fabric,
}

impl Memory<'_> {
    /// Registers memory, with the network too if `network` is set. A caller that does not hold the lock yet should use
    /// the engine's `register`, which pins the pages outside it.
    ///
    /// # Safety
    /// The memory stays valid for `access` until it is deregistered.
    #[inline]
    pub unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access, network: bool) -> Result<Region> {
        // SAFETY: by this function's contract.
        unsafe { self.registry.register(self.fabric, Local::new(base, len), access, network) }
    }

    /// Ends a registration that no pending operation uses, this rank's or a peer's.
    #[inline]
    pub fn deregister(&mut self, region: Region) {
        self.registry.deregister(self.fabric, region);
    }

    /// Allocates at least `len` zeroed bytes that every peer can reach.
    #[inline]
    pub fn allocate(&mut self, len: usize) -> Result<Block> {
        self.arena.allocate(self.registry, self.fabric, len)
    }

    /// Gives back a block that no peer can write to any more.
    #[inline]
    pub fn free(&mut self, block: Block) {
        self.arena.free(self.registry, self.fabric, block);
    }

    /// The address in this process of library memory of a rank on this host, even one whose endpoint uses the network, or
    /// of any memory of this rank. The mapping lasts until its owner frees the memory or the engine is dropped.
    #[inline]
    pub fn map(&mut self, peer: Rank, remote: &Remote, len: usize) -> Result<Option<*mut u8>> {
        self.fabric.map(peer, remote, len)
    }
}
