//! The memory through which two local peers signal each other and swap short data, round after round.
//!
//! ```text
//! | the round of each side | 2 slots: a label and 24 bytes | padding | 2 slots for longer data |
//! ```
//!
//! Both sides lie in one cache line, and a rank polls by taking that line exclusively. So the rank that comes second
//! sees the first and posts its own signal with one transfer of the line. It can often post the next round too before
//! it loses the line.
//!
//! The sides swap their slots with each round. So a rank writes where it has just read, into cache lines that it has.

#![allow(unsafe_code)]

use crate::datatype::copy_bytes;
use std::sync::atomic::{AtomicU32, Ordering};

/// The most bytes of data in a round.
pub const LONGEST: usize = 448;
/// The length of a back-off. In measurements, a shorter one took the cache line away too early between distant cores,
/// and a longer one cost time between near ones.
const PAUSES: u32 = 2;
const SLOTS_AT: usize = 128;
pub const SIZE: usize = SLOTS_AT + 2 * SLOT;
/// Slots are as far apart as the lines that processors fetch together.
const SLOT: usize = LONGEST.next_multiple_of(128);
/// The most bytes that travel in the line that is polled.
const IN_LINE: usize = 24;

/// The line that is polled.
#[repr(C)]
struct Line {
    /// The last round that each side has entered, which wraps around.
    rounds: [u32; 2],
    /// What the call of each slot is. If the two labels agree, so do the lengths of the data.
    labels: [u32; 2],
    data: [[u8; IN_LINE]; 2],
}

pub struct Mailbox {
    line: *mut Line,
    side: usize,
}

impl Mailbox {
    /// # Safety
    /// `base` is [`SIZE`] zeroed and aligned bytes that outlive the mailbox, and one other rank takes the other side.
    pub unsafe fn new(base: *mut u8, is_lower: bool) -> Self {
        Self { line: base.cast(), side: usize::from(!is_lower) }
    }

    #[inline(always)]
    fn round(&self, side: usize) -> &AtomicU32 {
        // SAFETY: the memory outlives the mailbox, and this word is only ever accessed atomically.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.line).rounds[side % 2]) }
    }

    /// Where a side puts the label and `len` bytes of data in a round.
    #[inline(always)]
    fn slot(&self, side: usize, round: u64, len: usize) -> (*mut u32, *mut u8) {
        let slot = (side + round as usize) % 2;
        // SAFETY: this only computes addresses within the mailbox.
        unsafe {
            let long = self.line.cast::<u8>().add(SLOTS_AT + slot * SLOT);
            (
                &raw mut (*self.line).labels[slot],
                if len <= IN_LINE { (&raw mut (*self.line).data[slot]).cast() } else { long },
            )
        }
    }

    /// Enters a round, and leaves data for the other side.
    ///
    /// # Safety
    /// `data` is readable and at most [`LONGEST`] bytes. Rounds count from 1, and this side has posted the
    /// previous one and seen the other side enter it.
    #[inline(always)]
    pub unsafe fn post(&self, round: u64, label: u32, data: *const u8, len: usize) {
        let slot = self.slot(self.side, round, len);
        // SAFETY: the other side wrote this slot for the last round, and reads it only after the store below.
        unsafe {
            copy_bytes(data, slot.1, len);
            slot.0.write(label);
        }
        // Pairs with the exchange in `poll`.
        self.round(self.side).store(round as u32, Ordering::Release);
    }

    /// Once the other side has entered a round, this gives its label, and where its data is if that has `len` bytes.
    /// Both stay valid until this side enters the next round. Each further try uses up one of the `polls`.
    #[inline(always)]
    pub fn poll(&self, round: u64, len: usize, polls: &mut u32) -> Option<(*const u8, u32)> {
        let (word, last) = (self.round(self.side + 1), (round - 1) as u32);
        // This exchange changes nothing, but takes the cache line exclusively. After a plain load, the next store would
        // have to fetch the line once more. It pairs with the store in `post`.
        while word.compare_exchange(last, last, Ordering::Acquire, Ordering::Acquire).is_ok() {
            *polls = polls.checked_sub(1)?;
            back_off();
        }
        let (label, data) = self.slot(self.side + 1, round, len);
        // SAFETY: the other side wrote the label before the round's number, and leaves this slot alone for now.
        Some((data, unsafe { label.read() }))
    }
}

/// Leaves the cache line to the other side for about as long as that needs to end one round and to enter the next.
#[inline(always)]
pub fn back_off() {
    (0..PAUSES).for_each(|_| std::hint::spin_loop());
}
