//! The two ends of the slots from one rank to another.
//!
//! ```text
//! | a counter for each slot | slots: a signature and data each |
//! ```
//!
//! The sender's block has the same layout, and is the source of its writes. A counter holds the sequence number of the
//! slot's latest call plus 1. The sender changes it again only after the receiver has returned the slot.

#![allow(unsafe_code)]

use crate::{
    Rank, Result,
    collective::signature::Signature,
    datatype::copy_bytes,
    engine::{SequenceNumber, Worker},
    fabric::Remote,
    memory::Block,
};
use bytemuck::Zeroable;
use std::sync::atomic::Ordering;

/// The most bytes of data in a slot.
pub const LONGEST: usize = 448;
const SLOTS: usize = u16::BITS as usize;
const SIZE: usize = slot_at(SLOTS);

const fn slot_at(slot: usize) -> usize {
    8 * SLOTS + slot * (size_of::<Signature>() + LONGEST)
}

/// What a slot held. Its length is in the signature.
pub struct Record {
    pub signature: Signature,
    pub data: [u8; LONGEST],
}

pub struct Outbox {
    block: Block,
    inbox: Remote,
    /// The first call that may use it.
    first: u64,
    /// A bit for each slot that the receiver has returned, or that has not been used.
    pub free: u16,
    /// What each counter has been set to, and the latest write to each slot.
    counters: [u64; SLOTS],
    writes: [SequenceNumber; SLOTS],
}

impl Outbox {
    /// `inbox` and `first` are from the receiver's grant.
    pub fn new(worker: &mut Worker, inbox: Remote, first: u64) -> Result<Self> {
        let (block, (counters, writes)) = (worker.memory().allocate(SIZE)?, Default::default());
        Ok(Self { block, inbox, first, free: u16::MAX, counters, writes })
    }

    /// Sends the data of a call to the rank that granted the inbox, if there is a slot for it.
    pub fn send(&mut self, worker: &mut Worker, peer: Rank, sequence: u64, signature: Signature, data: &[u8]) -> bool {
        let is_free = |&slot: &usize| self.free >> slot & 1 == 1 && worker.is_complete(self.writes[slot]);
        let Some(slot) = (0..SLOTS).find(is_free).filter(|_| sequence >= self.first && data.len() <= LONGEST) else {
            return false;
        };
        self.free &= !(1 << slot);
        let from = self.block.local().part(slot_at(slot), size_of::<Signature>() + data.len());
        let old = std::mem::replace(&mut self.counters[slot], sequence + 1);
        // SAFETY: the slot lies in both blocks, no write still reads this rank's, and the receiver has returned its own. The
        // receiver keeps the inbox until this rank closes it, and the block lingers until its writes are complete.
        unsafe {
            from.ptr.cast::<Signature>().write_unaligned(signature);
            copy_bytes(data.as_ptr(), from.ptr.add(size_of::<Signature>()), data.len());
            self.writes[slot] = worker.write(peer, from, self.inbox.at(slot_at(slot)));
            worker.set_flag(peer, self.inbox.at(8 * slot), old, sequence + 1);
        }
        true
    }

    /// The block, and the latest writes that read from it.
    pub fn into_block(self) -> (Block, Vec<SequenceNumber>) {
        (self.block, self.writes.into())
    }
}

pub struct Inbox {
    pub block: Block,
    /// What each counter held when its slot was last read.
    read: [u64; SLOTS],
    /// A bit for each slot that has been read and not returned.
    owed: u16,
    /// The sender will write no more.
    pub is_closed: bool,
}

impl Inbox {
    pub fn new(worker: &mut Worker) -> Result<Self> {
        Ok(Self { block: worker.memory().allocate(SIZE)?, read: [0; SLOTS], owed: 0, is_closed: false })
    }

    /// Pairs with the sender's add, which the fabric orders after its write.
    fn counter(&self, slot: usize) -> u64 {
        self.block.word(8 * slot).load(Ordering::Acquire)
    }

    /// Reads the slot of a call, if it has come.
    pub fn take(&mut self, sequence: u64) -> Option<Record> {
        let slot = (0..SLOTS).find(|&slot| self.counter(slot) == sequence + 1)?;
        (self.read[slot], self.owed) = (sequence + 1, self.owed | 1 << slot);
        let mut record = Record { signature: Signature::zeroed(), data: [0; LONGEST] };
        let from = self.block.local().part(slot_at(slot), size_of::<Signature>() + LONGEST).ptr;
        // SAFETY: the slot lies in the block, and the sender leaves it alone until it is returned.
        unsafe {
            record.signature = from.cast::<Signature>().read_unaligned();
            copy_bytes(from.add(size_of::<Signature>()), record.data.as_mut_ptr(), LONGEST);
        }
        Some(record)
    }

    /// The slots to return now. Returning half of them at once leaves the sender the other half meanwhile.
    pub fn returns(&mut self) -> Option<u16> {
        (!self.is_closed && self.owed.count_ones() as usize >= SLOTS / 2).then(|| std::mem::take(&mut self.owed))
    }

    /// Whether nothing more will come of it.
    pub fn is_finished(&self) -> bool {
        self.is_closed && (0..SLOTS).all(|slot| self.counter(slot) == self.read[slot])
    }
}
