//! Where the ranks of a host announce their rings to one of them, without a lock.
//!
//! ```text
//! | places claimed | an announcement per rank, in order of arrival | a word that stays zero |
//! ```

#![allow(unsafe_code)]

use crate::sync::{AtomicU64, Ordering, shared_word};

#[derive(Clone, Copy)]
pub struct Board {
    base: *mut u8,
    places: usize,
}

impl Board {
    pub const fn size(places: usize) -> usize {
        8 * (places + 2)
    }

    /// # Safety
    /// `base` is [`Board::size`] aligned bytes that began as zeros and outlive the result.
    #[inline]
    pub unsafe fn new(base: *mut u8, places: usize) -> Self {
        Self { base, places }
    }

    #[inline]
    fn word(&self, index: usize) -> &AtomicU64 {
        assert!(index < self.places + 2);
        // SAFETY: the word lies in the board.
        unsafe { shared_word(self.base.add(8 * index)) }
    }

    /// Adds an announcement other than 0, unless the board is full.
    pub fn post(self, announcement: u64) -> bool {
        let place = self.word(0).fetch_add(1, Ordering::Relaxed) as usize;
        // Pairs with the load in `read`.
        (place < self.places).then(|| self.word(1 + place).store(announcement, Ordering::Release)).is_some()
    }

    /// The announcement that follows the first `seen` ones, if it has been posted. The load pairs with the store in [`Board::post`].
    #[inline]
    pub fn read(self, seen: usize) -> Option<u64> {
        Some(self.word(1 + seen).load(Ordering::Acquire)).filter(|&announcement| announcement != 0)
    }
}
