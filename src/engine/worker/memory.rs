//! The memory that peers reach: registering, aiming, allocating and mapping it, and setting its flags.

use super::{SequenceNumber, Worker};
use crate::{
    Rank, Result,
    engine::Block,
    fabric::{Access, Local, Op, Region, Remote},
};

impl Worker {
    /// Registers memory, with the network too if `network` is set.
    ///
    /// # Safety
    /// The memory stays valid for `access` until it is deregistered.
    pub unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access, network: bool) -> Result<Region> {
        // SAFETY: by this function's contract.
        unsafe { self.fabric.register(base, len, access, network) }
    }

    /// Ends a registration that no pending operation uses, this rank's or a peer's.
    pub fn deregister(&mut self, region: Region) {
        self.fabric.deregister(region);
    }

    /// See [`crate::fabric::Fabric::places`].
    #[inline]
    pub fn places(&self, peer: Rank, len: usize) -> bool {
        self.fabric.places(peer, len, !self.links[self.index[peer.index()] as usize].backlog.is_empty())
    }

    /// Registers `to`, and has a peer's next writes to [`Remote::PLACED`] reach it.
    ///
    /// # Safety
    /// The memory stays writable until it is deregistered.
    pub unsafe fn place(&mut self, peer: Rank, to: Local) -> Result<Region> {
        // SAFETY: by this function's contract.
        let region = unsafe { self.register(to.ptr, to.len, Access::Target, self.is_network(peer)) }?;
        let link = self.link(peer.into());
        if let Some(lane) = self.links[link as usize].lane {
            self.fabric.place(lane, peer, &region);
        }
        Ok(region)
    }

    /// Changes a word that the peer polls from `old` to `new`. Whoever sees the change also sees the writes before it.
    ///
    /// A NIC does not order a plain store behind earlier writes, so it adds the difference. Two changes that are under way
    /// together may land in either order. `old` matters only with NIC atomics.
    ///
    /// # Safety
    /// The word is registered, and only this rank changes it.
    #[inline]
    pub unsafe fn set_flag(&mut self, peer: Rank, at: Remote, old: u64, new: u64) -> SequenceNumber {
        // SAFETY: by this function's contract.
        unsafe {
            match self.capabilities(peer).nic_atomics {
                true => self.post(peer, Op::Add { at, value: new.wrapping_sub(old) }),
                false => self.post(peer, Op::Signal { at, value: new }),
            }
        }
    }

    /// Memory for flags, counters and slots.
    pub fn allocate(&mut self, len: usize) -> Result<Block> {
        self.arena.allocate(&mut self.fabric, len)
    }

    pub fn free(&mut self, block: Block) {
        self.arena.free(&mut self.fabric, block);
    }

    /// The address in this process of library memory of a rank on this host, whatever the route to it, or of any
    /// memory of this rank. It stays mapped as long as the engine lives. The simulator maps nothing.
    pub fn map(&mut self, peer: Rank, remote: &Remote, len: usize) -> Result<Option<*mut u8>> {
        self.fabric.map(peer, remote, len)
    }
}
