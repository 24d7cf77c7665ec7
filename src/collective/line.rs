//! The memory in which two ranks of one host meet, round after round.
//!
//! ```text
//! | side 0: round, 2 labels, 2 words | side 1: the same | padding | 4 slots for longer data |
//! ```
//!
//! Both sides share one cache line, and look at it by taking it for their own. So the rank that comes second learns of
//! the first and leaves its own mark in one transfer of the line, and can often mark the next round before it loses it.
//!
//! A side is at most one round ahead of the other, so two slots for each are enough.

use crate::fabric::copy;
use std::sync::atomic::{AtomicU64, Ordering};

/// The most data in a round.
pub(super) const LONGEST: usize = 448;
/// Measured: fewer lose the line too early between distant cores, and more cost time between near ones.
const PAUSES: u32 = 2;
const HEAD: usize = 128;
pub(super) const SIZE: usize = HEAD + 4 * LONGEST;

/// Slots are chosen by the parity of the round.
#[repr(C)]
struct Side {
    /// The last round that this side has entered.
    round: AtomicU64,
    /// What the call is. The data of two sides with one label has one length.
    labels: [u32; 2],
    words: [u64; 2],
}

pub(super) struct Line {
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
        // SAFETY: the memory outlives the line, and this word is only ever accessed atomically.
        unsafe { &(*self.side).round }
    }

    #[inline(always)]
    fn label(&self, round: u64) -> *mut u32 {
        // SAFETY: this only computes an address within the line.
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

impl Line {
    /// # Safety
    /// `base` is [`SIZE`] zeroed and aligned bytes that outlive the line, and one other rank takes the other side.
    pub unsafe fn new(base: *mut u8, is_first: bool) -> Self {
        let end = |side: usize| End {
            side: base.cast::<Side>().wrapping_add(side),
            slots: base.wrapping_add(HEAD + 2 * side * LONGEST),
        };
        Self { own: end(usize::from(!is_first)), theirs: end(usize::from(is_first)) }
    }

    /// Enters a round, with data.
    ///
    /// # Safety
    /// `data` is readable and at most [`LONGEST`] bytes. Rounds count from 1, and this side has given and taken the last.
    #[inline(always)]
    pub unsafe fn give(&self, round: u64, label: u32, data: *const u8, len: usize) {
        // SAFETY: the other side has entered the last round, so it has read the slot of the one before.
        unsafe {
            copy(data, self.own.data(round, len), len);
            self.own.label(round).write(label);
        }
        // Pairs with the exchange in `take`.
        self.own.round().store(round, Ordering::Release);
    }

    /// The other side's data, if it has `len` bytes, and its label, once it has entered a round. They stay until this side
    /// enters the next.
    #[inline(always)]
    pub fn take(&self, round: u64, len: usize) -> Option<(*const u8, u32)> {
        // An exchange that changes nothing. After a load, the next store would have to fetch the line once more.
        self.theirs.round().compare_exchange(round - 1, round - 1, Ordering::Acquire, Ordering::Acquire).err()?;
        // SAFETY: the other side wrote the label before the round's number, and leaves it alone for now.
        let label = unsafe { self.theirs.label(round).read() };
        Some((self.theirs.data(round, len), label))
    }
}

/// Leaves the line to the other side for about as long as that needs to end one round and to enter the next.
#[inline(always)]
pub(super) fn give_way() {
    (0..PAUSES).for_each(|_| std::hint::spin_loop());
}
