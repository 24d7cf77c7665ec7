//! Which partitions of a receive have arrived. The two sides may divide the data differently, so the record counts the
//! sender's partitions, and a partition of the receiver has arrived when all that overlap it have.

use super::ready::masks;
use crate::sync::{AtomicU64, Ordering};
use std::ops::Range;

/// The answer to a request for the next partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Partition(usize),
    /// No other has arrived yet.
    NotYet,
    /// All of this round's have been handed out.
    Exhausted,
}

/// How the sender's partitions lie over the receiver's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    Alike,
    Overlapping,
    /// They fill only the start of the buffer, and each of the receiver's waits for them all.
    Short,
}

/// The partitions of the other side that overlap `run`, when this side has `own` and that side `other`.
#[inline]
fn overlap(run: Range<usize>, own: usize, other: usize) -> Range<usize> {
    if own == other { run } else { run.start * other / own..(run.end * other).div_ceil(own) }
}

/// A bit for each of the sender's partitions. The engine writes them, and any thread reads them.
pub struct Arrivals {
    sent: usize,
    own: usize,
    fit: Fit,
    bits: Box<[AtomicU64]>,
}

impl Arrivals {
    /// The sender has `sent` partitions and the receiver `own`. A send `is_short` if it does not fill the buffer.
    pub fn new(sent: usize, own: usize, is_short: bool) -> Self {
        let fit = match sent == own {
            _ if is_short => Fit::Short,
            true => Fit::Alike,
            false => Fit::Overlapping,
        };
        Self { sent, own, fit, bits: (0..sent.div_ceil(64)).map(|_| AtomicU64::new(0)).collect() }
    }

    /// Begins a round. The program orders its polling after this call.
    #[inline]
    pub fn clear(&self) {
        self.bits.iter().for_each(|word| word.store(0, Ordering::Relaxed));
    }

    /// Records a run of the sender's partitions whose data is in the buffer.
    #[inline]
    pub fn add(&self, run: Range<usize>) {
        for (word, mask) in masks(run) {
            // Pairs with the load in `has`.
            self.bits[word].store(self.bits[word].load(Ordering::Relaxed) | mask, Ordering::Release);
        }
    }

    /// Whether a partition of the receiver has arrived.
    #[inline]
    pub fn contains(&self, partition: usize) -> bool {
        match self.fit {
            Fit::Alike => self.has((partition / 64, 1 << (partition % 64))),
            _ => self.has_all_that_overlap(partition),
        }
    }

    /// It is out of line so that the usual case needs few registers.
    #[inline(never)]
    fn has_all_that_overlap(&self, partition: usize) -> bool {
        let is_short = self.fit == Fit::Short;
        let needed = if is_short { 0..self.sent } else { overlap(partition..partition + 1, self.own, self.sent) };
        masks(needed).all(|bits| self.has(bits))
    }

    #[inline]
    fn has(&self, (word, mask): (usize, u64)) -> bool {
        // Pairs with the store in `add`.
        self.bits[word].load(Ordering::Acquire) & mask == mask
    }

    /// The receiver's partitions that have arrived with the run just added, which may be the round's last.
    pub fn completed_by(&self, run: Range<usize>, is_last: bool) -> Range<usize> {
        if self.fit == Fit::Short {
            return 0..if is_last { self.own } else { 0 };
        }
        // Only the first and the last of those that it overlaps can still lack a part.
        let Range { start, end } = overlap(run, self.sent, self.own);
        if start == end {
            0..0
        } else {
            start + usize::from(!self.contains(start))..end - usize::from(!self.contains(end - 1))
        }
    }
}
