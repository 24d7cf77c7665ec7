//! The start of a rank's heap, which every local peer maps.
//!
//! ```text
//! | wants a wake-up | pulse | board | a gate for each rank of the host |
//! ```
//!
//! The *pulse* counts the owner's polls. On the *board* peers announce the rings that they have made for it. A *gate* lets
//! one peer use cross-memory attach on it.

#![allow(unsafe_code)]

use super::{board::Board, gate::Gate};
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Both words are only hints, so their accesses order nothing: a sleeper also wakes by its timeout.
#[repr(C)]
struct Hints {
    wants_wake_up: CachePadded<AtomicBool>,
    pulse: CachePadded<AtomicU64>,
}

/// Shows whether a rank polls. It rises by 2 with each poll, and is odd while a thread polls without pause.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Pulse(u64);

impl Pulse {
    #[inline]
    pub fn is_polling(self) -> bool {
        self.0 & 1 == 1
    }

    #[inline]
    pub fn after_poll(self) -> Self {
        Self(self.0 + 2)
    }

    #[inline]
    pub fn with_polling(self, is_polling: bool) -> Self {
        Self(self.0 & !1 | u64::from(is_polling))
    }
}

#[derive(Clone, Copy)]
pub struct Header {
    base: *mut u8,
    local_ranks: usize,
}

impl Header {
    pub const fn size(local_ranks: usize) -> usize {
        size_of::<Hints>() + Board::size(local_ranks) + Gate::SIZE * local_ranks
    }

    /// # Safety
    /// `base` is [`Header::size`] bytes, aligned to a page, that began as zeros. They outlive the result, and the board
    /// and the gates that it gives.
    pub unsafe fn new(base: *mut u8, local_ranks: usize) -> Self {
        Self { base, local_ranks }
    }

    #[inline]
    fn hints(&self) -> &Hints {
        // SAFETY: the hints lie at the start of the header, and zeros are valid for them.
        unsafe { &*self.base.cast() }
    }

    #[inline]
    pub fn board(&self) -> Board {
        // SAFETY: the board follows the hints.
        unsafe { Board::new(self.base.add(size_of::<Hints>()), self.local_ranks) }
    }

    /// The gate through which the rank with this index on the host reaches the header's owner.
    pub fn gate(&self, local_index: usize) -> Gate {
        assert!(local_index < self.local_ranks);
        // SAFETY: the gates end the header, and the index has been checked.
        unsafe { Gate::new(self.base.add(Self::size(self.local_ranks) - Gate::SIZE * (1 + local_index))) }
    }

    #[inline]
    pub fn pulse(&self) -> Pulse {
        Pulse(self.hints().pulse.load(Relaxed))
    }

    #[inline]
    pub fn set_pulse(&self, pulse: Pulse) {
        self.hints().pulse.store(pulse.0, Relaxed);
    }

    /// Sets or withdraws the owner's request for a wake-up.
    pub fn arm_wake_up(&self, is_armed: bool) {
        self.hints().wants_wake_up.store(is_armed, Relaxed);
    }

    /// Whether the owner has asked for a wake-up. Only one peer is told so for each request.
    #[inline]
    pub fn take_wake_up_request(&self) -> bool {
        let wanted = &self.hints().wants_wake_up;
        wanted.load(Relaxed) && wanted.swap(false, Relaxed)
    }
}
