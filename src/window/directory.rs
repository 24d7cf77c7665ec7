//! How an origin finds a target's [`Address`] in a window whose members have not exchanged them.
//!
//! Each rank lists its addresses in a block of registered memory, which an origin reads without the target's CPU. The
//! origin asks by message instead if it does not know where that block is, or does not find the window there. The
//! answer says where the block is, so that holds for the first window on which it uses that target.

use super::wire::{Address, Name};
use crate::{Rank, engine::Worker, fabric::Remote, memory::Block};
use bytemuck::{Pod, Zeroable};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::{hash::BuildHasher, sync::atomic::Ordering};

/// The most windows that a rank lists at once.
const ENTRIES: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    name: Name,
    address: Address,
    /// A read may see an entry that is half written.
    checksum: u64,
}

impl Entry {
    fn new(name: Name, address: Address) -> Self {
        Self { name, address, checksum: FxBuildHasher.hash_one((name, bytemuck::bytes_of(&address))) }
    }
}

/// What a rank's block holds.
pub(super) type Listed = [Entry; ENTRIES];

/// The address for a window in a copy of a rank's block.
pub(super) fn find(listed: &Listed, name: Name) -> Option<Address> {
    let is_intact = |entry: &&Entry| entry.checksum == Entry::new(name, entry.address).checksum;
    listed.iter().filter(|entry| entry.name == name).find(is_intact).map(|entry| entry.address)
}

#[derive(Default)]
pub(super) struct Directory {
    /// It stays until the rank leaves the job, since peers remember where it is.
    block: Option<Block>,
    names: [Option<Name>; ENTRIES],
    /// The blocks of the peers that have answered, and that can be read without their CPUs.
    pub peers: FxHashMap<Rank, Remote>,
}

impl Directory {
    /// Where this rank's block is. It is all zeros if there is none.
    pub fn remote(&self) -> Remote {
        self.block.as_ref().map_or(Remote::zeroed(), Block::remote)
    }

    /// Lists this rank's address in a window, if there is room. Origins ask for an address that is not listed.
    pub fn add(&mut self, worker: &mut Worker, name: Name, address: Address) {
        if self.block.is_none() {
            self.block = worker.memory().allocate(size_of::<Listed>()).ok();
        }
        self.replace(None, Some(name), Entry::new(name, address));
    }

    pub fn remove(&mut self, name: Name) {
        self.replace(Some(name), None, Entry::zeroed());
    }

    fn replace(&mut self, old: Option<Name>, new: Option<Name>, entry: Entry) {
        let (Some(block), Some(index)) = (&self.block, self.names.iter().position(|name| *name == old)) else { return };
        self.names[index] = new;
        for (word, &value) in bytemuck::cast_slice::<_, u64>(&[entry]).iter().enumerate() {
            // Relaxed: a reader relies on the checksum alone.
            block.word(index * size_of::<Entry>() + 8 * word).store(value, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_that_lacks_any_word_is_not_found() {
        let (name, mut listed) = (Name { context: 7, number: 3 }, Listed::zeroed());
        let mut address = Address::zeroed();
        bytemuck::bytes_of_mut(&mut address).fill(1);
        listed[5] = Entry::new(name, address);
        assert_eq!(find(&listed, name).map(|found| found.data), Some(address.data));
        assert!(find(&listed, Name { number: 4, ..name }).is_none());
        for word in 0..size_of::<Entry>() / 8 {
            let mut torn = listed;
            bytemuck::cast_slice_mut::<_, u64>(&mut torn[5..6])[word] = 0;
            assert!(find(&torn, name).is_none(), "word {word}");
        }
    }
}
