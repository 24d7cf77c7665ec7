//! Shares the pieces of a long write between its writer and its target, so that two cores copy it.
//!
//! ```text
//! | claims | the write: key, offset, source, length |
//! ```
//!
//! The writer takes pieces from the front and the target from the back, one at a time, until they meet. A target that is
//! not polling takes none, and the writer then copies them all. The target reads the write's words only while it holds a
//! piece, and the writer changes them only when nobody does.

#![allow(unsafe_code)]

use crate::sync::{AtomicU64, Ordering, shared_word};
use std::ops::Range;

/// The longest piece, which bounds the time of a poll.
const PIECE: u64 = 256 * 1024;
const PAGE: u64 = 4096;

/// The claims word: the first free piece, the end of the free pieces, and whether the target holds the one there.
const FRONT: u64 = 1 << 32;
const BACK: u64 = 1 << 1;
const HELD: u64 = 1;

fn free(claims: u64) -> Range<u64> {
    claims / FRONT..claims % FRONT / BACK
}

/// The bytes of each piece of a copy of `len`. Their number is even, so that both sides have the same work.
fn piece_len(len: u64) -> u64 {
    len.div_ceil(2 * len.div_ceil(2 * PIECE).max(1)).max(1).next_multiple_of(PAGE)
}

fn piece(len: u64, index: u64) -> Range<u64> {
    (index * piece_len(len)).min(len)..((index + 1) * piece_len(len)).min(len)
}

/// A write, or a piece of one: from an address of the writer to a place in a region of the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work {
    pub key: u64,
    pub offset: u64,
    pub source: u64,
    pub len: u64,
}

/// What the writer has to do next.
#[derive(Debug, PartialEq, Eq)]
pub enum Turn {
    /// Copy these bytes of the write.
    Copy(Range<u64>),
    /// The target is copying the last piece.
    Wait,
    /// No piece is left or held.
    Done,
}

#[derive(Clone, Copy)]
pub struct Share(*mut u8);

impl Share {
    pub const SIZE: usize = 40;

    /// # Safety
    /// `base` is [`Share::SIZE`] aligned bytes that began as zeros and outlive the result. They have one writer and one
    /// target.
    pub unsafe fn new(base: *mut u8) -> Self {
        Self(base)
    }

    #[inline(always)]
    fn word(&self, index: usize) -> &AtomicU64 {
        // SAFETY: every caller names one of the five words.
        unsafe { shared_word(self.0.add(8 * index)) }
    }

    /// Publishes a write, after the one before is [`Turn::Done`]. Returns the first piece, which the writer copies.
    pub fn publish(self, Work { key, offset, source, len }: Work) -> Range<u64> {
        (1..).zip([key, offset, source, len]).for_each(|(at, value)| self.word(at).store(value, Ordering::Relaxed));
        // Pairs with the exchange in `help`, and publishes the source's bytes too.
        self.word(0).store(FRONT + BACK * len.div_ceil(piece_len(len)), Ordering::Release);
        piece(len, 0)
    }

    /// As [`Share::publish`], but the writer keeps all of a write that fits in one piece.
    pub fn publish_if_long(self, work: Work) -> Range<u64> {
        if work.len > PIECE {
            return self.publish(work);
        }
        self.word(0).store(FRONT + BACK, Ordering::Relaxed);
        0..work.len
    }

    /// Takes the writer's next piece of a write of `len` bytes.
    pub fn turn(self, len: u64) -> Turn {
        let take = |claims| (!free(claims).is_empty()).then_some(claims + FRONT);
        // Pairs with the last step of `help`: the target is done with the source, and its bytes are in place.
        match self.word(0).fetch_update(Ordering::Acquire, Ordering::Acquire, take) {
            Ok(claims) => Turn::Copy(piece(len, free(claims).start)),
            Err(claims) if claims & HELD != 0 => Turn::Wait,
            Err(_) => {
                self.word(0).store(0, Ordering::Relaxed);
                Turn::Done
            }
        }
    }

    /// Whether a write is under way. It is a hint, and orders nothing.
    pub fn is_in_use(self) -> bool {
        self.word(0).load(Ordering::Relaxed) != 0
    }

    /// Whether the target could take a piece.
    #[inline(always)]
    pub fn is_open(self) -> bool {
        !free(self.word(0).load(Ordering::Relaxed)).is_empty()
    }

    /// Runs the target's `copy` on one piece, if one is free, and returns its result. If that is false, the piece is free
    /// again.
    pub fn help(self, copy: impl FnOnce(Work) -> bool) -> Option<bool> {
        let take = |claims| (!free(claims).is_empty()).then(|| (claims - BACK) | HELD);
        // Pairs with the store in `publish`.
        let claims = self.word(0).fetch_update(Ordering::Acquire, Ordering::Relaxed, take).ok()?;
        let [key, offset, source, len] = [1, 2, 3, 4].map(|at| self.word(at).load(Ordering::Relaxed));
        let Range { start, end } = piece(len.min(isize::MAX as u64), free(claims).end - 1);
        let [offset, source] = [offset, source].map(|place| place.wrapping_add(start));
        let copied = copy(Work { key, offset, source, len: end - start });
        // Pairs with `turn`.
        self.word(0).fetch_add(if copied { HELD.wrapping_neg() } else { BACK - HELD }, Ordering::Release);
        Some(copied)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_cover_a_write_once_whoever_takes_them() {
        let (mut words, mut random) = ([0u64; 5], fastrand::Rng::with_seed(1));
        // SAFETY: the words outlive it.
        let share = unsafe { Share::new(words.as_mut_ptr().cast()) };
        for len in (0..2000).map(|case| fastrand::Rng::with_seed(case).u64(1..4 << (case % 24))).chain([5 << 30]) {
            let mut pieces = vec![share.publish(Work { key: 1, offset: 2, source: 3, len })];
            loop {
                let succeeds = random.bool();
                share.help(|work| {
                    assert_eq!((work.key, work.source), (1, work.offset + 1));
                    pieces.extend(succeeds.then(|| work.offset - 2..work.offset - 2 + work.len));
                    succeeds
                });
                match share.turn(len) {
                    Turn::Copy(piece) => pieces.push(piece),
                    end => break assert_eq!((end, share.is_open()), (Turn::Done, false)),
                }
            }
            pieces.sort_by_key(|piece| piece.start);
            let follow = |at, piece: &Range<u64>| {
                (piece.start == at && (1..=PIECE).contains(&(piece.end - at))).then_some(piece.end)
            };
            assert_eq!(pieces.iter().try_fold(0, follow), Some(len), "{pieces:?}");
        }
    }

    #[test]
    fn mangled_words_give_one_piece_at_most() {
        let (mut random, mut helped) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..crate::fuzz::cases(10_000) {
            let mut words = [(); 5].map(|()| random.u64(..) >> random.u32(..64));
            // SAFETY: the words outlive it.
            let share = unsafe { Share::new(words.as_mut_ptr().cast()) };
            helped += u32::from(share.help(|work| work.len <= PIECE).inspect(|fits| assert!(fits)).is_some());
        }
        assert!(helped > 1000, "{helped}");
    }
}
