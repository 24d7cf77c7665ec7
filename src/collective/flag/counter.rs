//! The memory through which two partners on different hosts signal each other and swap short data, round after round.
//!
//! ```text
//! | 2 counters | padding | 2 slots that the partner writes | 2 slots that this rank writes from |
//! ```
//!
//! A rank writes its data into the partner's slot, and then advances the partner's counter, which a NIC does by an atomic
//! add. The counter's high half is the round, and its low half is the call's label. So a barrier is the add alone.
//!
//! Even rounds use the first counter and slots, and odd rounds the second. A rank enters round `n + 2` only after it has
//! seen the partner enter `n + 1`, and so leave `n`. Therefore no two changes of one counter are ever under way together.

#![allow(unsafe_code)]

use super::mailbox::LONGEST;
use crate::{
    Rank,
    datatype::copy_bytes,
    engine::{SequenceNumber, Worker},
    fabric::{Local, Remote},
};
use std::sync::atomic::{AtomicU64, Ordering};

const INCOMING_AT: usize = 128;
const OUTGOING_AT: usize = INCOMING_AT + 2 * LONGEST;

/// The bytes that each of the two ranks needs.
pub fn size(has_slots: bool) -> usize {
    if has_slots { OUTGOING_AT + 2 * LONGEST } else { INCOMING_AT }
}

pub struct Counter {
    peer: Rank,
    own: Local,
    theirs: Remote,
    /// What the partner's counters hold, once all that this rank has posted has landed.
    posted: [u64; 2],
    /// The latest write from each outgoing slot.
    writes: [SequenceNumber; 2],
}

impl Counter {
    /// # Safety
    /// `own` and `theirs` are [`size`] zeroed, aligned and registered bytes that outlive the counter and its writes, and
    /// `peer` takes them the other way round.
    pub unsafe fn new(peer: Rank, own: Local, theirs: Remote) -> Self {
        Self { peer, own, theirs, posted: [0; 2], writes: Default::default() }
    }

    /// Enters a round, and sends the partner data. It does nothing and returns false while the outgoing slot is in use.
    ///
    /// # Safety
    /// `data` is readable and at most [`LONGEST`] bytes, and is empty unless the memory has slots. Rounds count from 1, and
    /// this rank has posted the previous one and seen the partner enter it.
    #[inline(never)]
    pub unsafe fn post(&mut self, worker: &mut Worker, round: u64, label: u32, data: *const u8, len: usize) -> bool {
        let parity = round as usize % 2;
        if len > 0 {
            if !worker.is_complete(self.writes[parity]) {
                return false;
            }
            let from = self.own.part(OUTGOING_AT + parity * LONGEST, len);
            // SAFETY: no write reads the outgoing slot, and the partner has left the round that last used its own.
            self.writes[parity] = unsafe {
                copy_bytes(data, from.ptr, len);
                worker.write(self.peer, from, self.theirs.at(INCOMING_AT + parity * LONGEST))
            };
        }
        let new = round << 32 | u64::from(label);
        let old = std::mem::replace(&mut self.posted[parity], new);
        // SAFETY: the partner keeps the word until this rank closes its queue, and only this rank changes it.
        unsafe { worker.set_flag(self.peer, self.theirs.at(8 * parity), old, new) };
        true
    }

    /// Once the partner has entered a round, this gives where its data is, if it has any, and its label. The data stays
    /// valid until this rank enters the next round.
    #[inline]
    pub fn poll(&self, round: u64) -> Option<(*const u8, u32)> {
        let parity = round as usize % 2;
        // SAFETY: the word is aligned and lies in this rank's memory, which only ever loads it.
        let counter = unsafe { AtomicU64::from_ptr(self.own.part(8 * parity, 8).ptr.cast()) };
        // Pairs with the partner's signal, which the fabric orders after the partner's earlier writes.
        let value = counter.load(Ordering::Acquire);
        let data = self.own.ptr.wrapping_add(INCOMING_AT + parity * LONGEST).cast_const();
        ((value >> 32) as u32 == round as u32).then_some((data, value as u32))
    }

    pub fn latest_writes(&self) -> [SequenceNumber; 2] {
        self.writes
    }
}
