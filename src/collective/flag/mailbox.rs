//! The memory through which two local peers signal each other and swap short data, round after round.
//!
//! ```text
//! | side 0: round, 2 labels, 2 words | side 1: the same | padding | 4 slots for longer data |
//! ```
//!
//! Both sides lie in one cache line, and a rank polls by taking that line exclusively. So the rank that comes second
//! sees the first and posts its own signal with one transfer of the line. It can often post the next round too before
//! it loses the line.
//!
//! A side is at most one round ahead of the other, so each needs only two slots.

#![allow(unsafe_code)]

use crate::fabric::copy;
use std::sync::atomic::{AtomicU64, Ordering};

/// The most bytes of data in a round.
pub const LONGEST: usize = 448;
/// The length of a back-off. In measurements, a shorter one took the cache line away too early between distant cores,
/// and a longer one cost time between near ones.
const PAUSES: u32 = 2;
const SLOTS_AT: usize = 128;
pub const SIZE: usize = SLOTS_AT + 4 * LONGEST;

/// Even rounds use the first label, word and slot, and odd rounds the second.
#[repr(C)]
struct Side {
    /// The last round that this side has entered.
    round: AtomicU64,
    /// What the call is. If the labels of the two sides agree, so do the lengths of their data.
    labels: [u32; 2],
    words: [u64; 2],
}

pub struct Mailbox {
    own: End,
    theirs: End,
}

struct End {
    side: *mut Side,
    slots: *mut u8,
}

impl End {
    #[inline(always)]
    fn round(&self) -> &AtomicU64 {
        // SAFETY: the memory outlives the mailbox, and this word is only ever accessed atomically.
        unsafe { &(*self.side).round }
    }

    #[inline(always)]
    fn label(&self, round: u64) -> *mut u32 {
        // SAFETY: this only computes an address within the mailbox.
        unsafe { &raw mut (*self.side).labels[round as usize % 2] }
    }

    #[inline(always)]
    fn data(&self, round: u64, len: usize) -> *mut u8 {
        let parity = round as usize % 2;
        // SAFETY: as above.
        unsafe {
            if len <= 8 { (&raw mut (*self.side).words[parity]).cast() } else { self.slots.add(parity * LONGEST) }
        }
    }
}

impl Mailbox {
    /// # Safety
    /// `base` is [`SIZE`] zeroed and aligned bytes that outlive the mailbox, and one other rank takes the other side.
    pub unsafe fn new(base: *mut u8, is_lower: bool) -> Self {
        let end = |side: usize| End {
            side: base.cast::<Side>().wrapping_add(side),
            slots: base.wrapping_add(SLOTS_AT + 2 * side * LONGEST),
        };
        Self { own: end(usize::from(!is_lower)), theirs: end(usize::from(is_lower)) }
    }

    /// Enters a round, and leaves data for the other side.
    ///
    /// # Safety
    /// `data` is readable and at most [`LONGEST`] bytes. Rounds count from 1, and this side has posted the
    /// previous one and seen the other side enter it.
    #[inline(always)]
    pub unsafe fn post(&self, round: u64, label: u32, data: *const u8, len: usize) {
        // SAFETY: the other side has entered the last round, so it has read the slot of the one before.
        unsafe {
            copy(data, self.own.data(round, len), len);
            self.own.label(round).write(label);
        }
        // Pairs with the exchange in `poll`.
        self.own.round().store(round, Ordering::Release);
    }

    /// Once the other side has entered a round, this gives its label, and where its data is if that has `len` bytes.
    /// Both stay valid until this side enters the next round.
    #[inline(always)]
    pub fn poll(&self, round: u64, len: usize) -> Option<(*const u8, u32)> {
        // This exchange changes nothing, but takes the cache line exclusively. After a plain load, the next store would
        // have to fetch the line once more. It pairs with the store in `post`.
        self.theirs.round().compare_exchange(round - 1, round - 1, Ordering::Acquire, Ordering::Acquire).err()?;
        // SAFETY: the other side wrote the label before the round's number, and leaves it alone for now.
        let label = unsafe { self.theirs.label(round).read() };
        Some((self.theirs.data(round, len), label))
    }
}

/// Leaves the cache line to the other side for about as long as that needs to end one round and to enter the next.
#[inline(always)]
pub fn back_off() {
    (0..PAUSES).for_each(|_| std::hint::spin_loop());
}
