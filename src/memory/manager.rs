//! The memory calls of a protocol, which holds the engine's lock.

#![allow(unsafe_code)]

use super::{Arena, Block, Lease, Region, Registry, Slot};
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

    /// Makes a region of the memory that `lease` was taken for. Deregistering the region gives the lease back.
    ///
    /// # Safety
    /// As [`Memory::register`].
    pub unsafe fn expose(&mut self, memory: Local, access: Access, lease: Lease) -> Region {
        // SAFETY: by this function's contract.
        unsafe { Registry::expose_leased(self.fabric, memory, access, lease) }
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

    /// Takes `len > 0` bytes of the staging memory, if it has room.
    pub fn take_slot(&mut self, len: usize) -> Option<Slot> {
        self.arena.staging(self.registry, self.fabric)?.take(len)
    }

    pub fn give_slot(&mut self, slot: Slot) {
        self.arena.staging.as_mut().expect("the slot came from the staging memory").give(slot);
    }

    /// The address in this process of library memory of a rank on this host, even one whose endpoint uses the network, or
    /// of any memory of this rank. The mapping lasts until its owner frees the memory or the engine is dropped.
    #[inline]
    pub fn map(&mut self, peer: Rank, remote: &Remote, len: usize) -> Result<Option<*mut u8>> {
        self.fabric.map(peer, remote, len)
    }
}
