//! The permission of one peer to copy to and from this rank's own memory by cross-memory attach.
//!
//! The kernel checks no registration, so a rank that gives a peer up must shut it out before the program gets its buffers
//! back. The peer holds the gate for each copy. The owner closes it for good, and waits for a copy that is under way.

#![allow(unsafe_code)]

use crate::sync::{AtomicU64, Ordering, shared_word};

const HELD: u64 = 1;
const CLOSED: u64 = 2;

#[derive(Clone, Copy)]
pub struct Gate(*mut u8);

impl Gate {
    pub const SIZE: usize = 8;

    /// # Safety
    /// `word` is [`Gate::SIZE`] aligned bytes that began as zeros and outlive the result. It has one owner and one peer.
    pub unsafe fn new(word: *mut u8) -> Self {
        Self(word)
    }

    fn word(&self) -> &AtomicU64 {
        // SAFETY: by the contract of `new`.
        unsafe { shared_word(self.0) }
    }

    /// Runs the peer's `copy` with the gate held, unless the gate is closed.
    pub fn pass<R>(self, copy: impl FnOnce() -> R) -> Option<R> {
        // The copy must not begin before the owner can see that the gate is held.
        self.word().compare_exchange(0, HELD, Ordering::Acquire, Ordering::Relaxed).ok()?;
        let result = copy();
        // Pairs with `close`.
        self.word().fetch_and(!HELD, Ordering::Release);
        Some(result)
    }

    /// Closes the gate. False means that a copy is still under way, and that the owner must call again.
    pub fn close(self) -> bool {
        // Pairs with the last step of `pass`.
        self.word().fetch_or(CLOSED, Ordering::Acquire) & HELD == 0
    }

    pub fn is_closed(self) -> bool {
        self.word().load(Ordering::Relaxed) & CLOSED != 0
    }
}
