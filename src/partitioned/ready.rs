//! The partitions that threads have marked ready, and that the engine has yet to send.

use crate::sync::{AtomicU64, Ordering};
use std::ops::Range;

/// The bits of `range` that fall in each word, by word.
#[inline]
pub(super) fn masks(range: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    let words = if range.is_empty() { 0..0 } else { range.start / 64..range.end.div_ceil(64) };
    words.map(move |word| {
        let (low, high) = (range.start.saturating_sub(word * 64), (range.end - word * 64).min(64));
        (word, u64::MAX >> (64 - (high - low)) << low)
    })
}

/// What a mark came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marked {
    /// Others of its word are missing.
    Some,
    /// It completed a word, which makes this many full ones.
    Word(usize),
    /// It was the round's last.
    All,
    /// This partition was marked before. The others of the mask are marked now.
    Twice(usize),
}

/// Any number of threads mark; one at a time, under the engine's lock, resets and drains.
pub struct ReadySet {
    len: usize,
    /// A bit per partition. Bits past the end are set, and so is every bit before the first round.
    marked: Box<[AtomicU64]>,
    /// A bit per word of `marked` that may hold something undrained.
    dirty: Box<[AtomicU64]>,
    /// The full words of `marked`, if there are several.
    full: AtomicU64,
}

/// The drainer's record of the bits it has seen.
pub struct Drained(Box<[u64]>);

impl ReadySet {
    pub fn new(len: usize) -> (Self, Drained) {
        let words = len.div_ceil(64);
        let marked = (0..words).map(|_| AtomicU64::new(u64::MAX)).collect();
        let dirty = (0..words.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        (Self { len, marked, dirty, full: AtomicU64::new(0) }, Drained(vec![u64::MAX; words].into()))
    }

    /// Begins a round. The program orders its marks after this call.
    #[inline]
    pub fn reset(&self, drained: &mut Drained) {
        self.full.store(0, Ordering::Relaxed);
        for (index, (word, seen)) in self.marked.iter().zip(&mut drained.0).enumerate() {
            *seen = u64::MAX.checked_shl((self.len - index * 64).min(64) as u32).unwrap_or(0);
            word.store(*seen, Ordering::Relaxed);
        }
    }

    /// Marks the partitions of `mask` in one word.
    #[inline(always)]
    pub fn mark(&self, word: usize, mask: u64) -> Marked {
        // The mark releases the partition's data. It and the load below are sequentially consistent against the two
        // steps of `drain`: either this thread sees the dirty bit cleared and sets it, or the drainer sees the mark.
        let before = self.marked[word].fetch_or(mask, Ordering::SeqCst);
        crate::sync::between_seq_cst();
        let (dirty, bit) = (&self.dirty[word / 64], 1 << (word % 64));
        if dirty.load(Ordering::SeqCst) & bit == 0 {
            dirty.fetch_or(bit, Ordering::SeqCst);
        }
        if before & mask != 0 {
            Marked::Twice(word * 64 + (before & mask).trailing_zeros() as usize)
        } else if before | mask != u64::MAX {
            Marked::Some
        } else if self.marked.len() == 1 {
            Marked::All
        } else {
            // Acquire and release, so that whoever counts the last word drains every mark.
            let full = self.full.fetch_add(1, Ordering::AcqRel) as usize + 1;
            if full == self.marked.len() { Marked::All } else { Marked::Word(full) }
        }
    }

    pub fn first_marked(&self, range: Range<usize>) -> Option<usize> {
        masks(range).find_map(|(word, mask)| {
            bits(mask & self.marked[word].load(Ordering::Relaxed)).next().map(|bit| word * 64 + bit)
        })
    }

    /// The unmarked partitions, in order.
    pub fn unmarked(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        masks(range).flat_map(|(word, mask)| {
            let missing = mask & !self.marked[word].load(Ordering::Relaxed);
            bits(missing).map(move |bit| word * 64 + bit)
        })
    }

    #[inline]
    pub fn is_dirty(&self) -> bool {
        self.dirty.iter().any(|word| word.load(Ordering::Relaxed) != 0)
    }

    /// Hands out each run of newly marked partitions once, as long as possible. It stops early, at a convenient place,
    /// once `take` has answered false.
    #[inline]
    pub fn drain(&self, drained: &mut Drained, mut take: impl FnMut(Range<usize>) -> bool) {
        let (mut run, mut more) = (0..0, true);
        for (group, dirty) in self.dirty.iter().enumerate().filter(|(_, dirty)| dirty.load(Ordering::Relaxed) != 0) {
            if !more {
                break;
            }
            let words = dirty.swap(0, Ordering::SeqCst);
            crate::sync::between_seq_cst();
            for word in bits(words).map(|bit| group * 64 + bit) {
                let mut new = self.marked[word].load(Ordering::SeqCst) & !drained.0[word];
                drained.0[word] |= new;
                while new != 0 {
                    let low = new.trailing_zeros();
                    let high = low + (new >> low).trailing_ones();
                    new &= u64::MAX.checked_shl(high).unwrap_or(0);
                    let next = word * 64 + low as usize..word * 64 + high as usize;
                    if run.end == next.start {
                        run.end = next.end;
                    } else {
                        let last = std::mem::replace(&mut run, next);
                        more &= last.is_empty() || take(last);
                    }
                }
            }
        }
        if !run.is_empty() {
            take(run);
        }
    }
}

#[inline]
fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn runs(set: &ReadySet, drained: &mut Drained) -> Vec<(usize, usize)> {
        let mut runs = Vec::new();
        set.drain(drained, |run| {
            runs.push((run.start, run.end));
            true
        });
        runs
    }

    #[test]
    fn neighbours_merge_across_words_and_come_out_once() {
        let (set, mut drained) = ReadySet::new(5000);
        set.reset(&mut drained);
        for range in [60..130, 3..4, 4090..5000] {
            masks(range).for_each(|(word, mask)| _ = set.mark(word, mask));
        }
        assert_eq!(runs(&set, &mut drained), [(3, 4), (60, 130), (4090, 5000)]);
        set.mark(0, 1 << 4);
        assert_eq!(runs(&set, &mut drained), [(4, 5)]);
        assert_eq!(set.unmarked(0..5000).take(4).collect::<Vec<_>>(), [0, 1, 2, 5]);
    }

    #[test]
    fn the_last_mark_and_a_second_mark_are_recognised() {
        let (set, mut drained) = ReadySet::new(65);
        assert_eq!(set.mark(1, 1), Marked::Twice(64), "no round has begun");
        set.reset(&mut drained);
        assert_eq!(set.mark(1, 1), Marked::Word(1));
        assert_eq!(set.mark(0, u64::MAX >> 1), Marked::Some);
        assert_eq!(set.mark(0, 4), Marked::Twice(2));
        assert_eq!(set.mark(0, 1 << 63), Marked::All);
    }
}
