//! The partitions that threads have marked ready, and that the engine has yet to send.

use crate::sync::{AtomicU64, Ordering};
use crossbeam_utils::CachePadded;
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

/// The result of a mark. All but `Twice` are only hints for when to send, and the engine drains every mark regardless.
/// Two threads that finish a word at once may both miss that it is full, and a slow thread may count its word in the
/// next round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marked {
    /// Other partitions of its word are still unmarked.
    Some,
    /// It filled a word. The number counts the full words of its group of 64 or, if that is full too, of all full groups.
    Word(usize),
    /// It was the round's last.
    All,
    /// This partition was marked before. The others of the mask are marked now.
    Twice(usize),
}

/// 64 partitions. The first thread to mark one of them marks the rest without a locked instruction.
struct Word {
    /// That thread, or 0.
    owner: AtomicU64,
    /// Its later marks.
    own: AtomicU64,
    /// All other marks. Bits past the end are set, and so is every bit before the first round.
    shared: AtomicU64,
}

impl Word {
    /// Pairs with the releases in `mark`: the data of these partitions is visible.
    #[inline]
    fn load(&self) -> u64 {
        self.own.load(Ordering::Acquire) | self.shared.load(Ordering::Acquire)
    }
}

/// Any number of threads mark; one at a time, under the engine's lock, resets and drains.
pub struct ReadySet {
    len: usize,
    words: Box<[Word]>,
    /// A bit per word that has a mark in this round. A single word always has its bit, and never an owner.
    opened: Box<[AtomicU64]>,
    /// The full words of each group of 64, and then the full groups. Threads in different groups share no cache line.
    full: Box<[CachePadded<AtomicU64>]>,
}

/// The drainer's record of the partitions that it has seen, and of the words of which it has seen all.
pub struct Drained {
    seen: Box<[u64]>,
    finished: Box<[u64]>,
}

impl ReadySet {
    pub fn new(len: usize) -> (Self, Drained) {
        let (count, zero) = (len.div_ceil(64), || AtomicU64::new(0));
        let words = (0..count).map(|_| Word { owner: zero(), own: zero(), shared: AtomicU64::new(u64::MAX) }).collect();
        let opened = (0..count.div_ceil(64)).map(|_| zero()).collect();
        let drained = Drained { seen: vec![0; count].into(), finished: vec![0; count.div_ceil(64)].into() };
        let counters = if count > 1 { count.div_ceil(64) + 1 } else { 0 };
        (Self { len, words, opened, full: (0..counters).map(|_| zero().into()).collect() }, drained)
    }

    /// The bits of a word that lie past the end.
    #[inline]
    fn padding(&self, word: usize) -> u64 {
        u64::MAX.checked_shl((self.len - word * 64).min(64) as u32).unwrap_or(0)
    }

    /// Begins a round. The program orders its marks after this call.
    #[inline]
    pub fn reset(&self, drained: &mut Drained) {
        self.full.iter().for_each(|full| full.store(0, Ordering::Relaxed));
        for (opened, finished) in self.opened.iter().zip(&mut drained.finished) {
            opened.store((self.words.len() == 1).into(), Ordering::Relaxed);
            *finished = 0;
        }
        for (index, (word, seen)) in self.words.iter().zip(&mut drained.seen).enumerate() {
            *seen = self.padding(index);
            word.owner.store(0, Ordering::Relaxed);
            word.own.store(0, Ordering::Relaxed);
            word.shared.store(*seen, Ordering::Relaxed);
        }
    }

    /// Marks the partitions of `mask` in one word, and releases their data.
    ///
    /// Once a mark is stored, the round may end and the next begin. So the other marks are read before that store.
    #[inline(always)]
    pub fn mark(&self, index: usize, mask: u64) -> Marked {
        let (word, thread) = (&self.words[index], crate::sync::thread_id());
        // Whoever marks the last of a word passes on what it acquires here.
        let (own, mut shared) = (word.own.load(Ordering::Acquire), word.shared.load(Ordering::Acquire));
        let own_by_now = if word.owner.load(Ordering::Relaxed) == thread {
            word.own.store(own | mask, Ordering::Release);
            own
        } else {
            if shared | mask == u64::MAX {
                // No other thread has a partition of this word left to mark.
                word.shared.store(u64::MAX, Ordering::Release);
            } else {
                shared = word.shared.fetch_or(mask, Ordering::AcqRel);
            }
            // The round cannot end before this: nothing drains a word that is not opened.
            if self.words.len() > 1 && shared == self.padding(index) {
                word.owner.store(thread, Ordering::Relaxed);
                // Pairs with the load in `open_words`.
                self.opened[index / 64].fetch_or(1 << (index % 64), Ordering::Release);
            }
            // This may be the next round's, so it serves only the hint that the word is full.
            word.own.load(Ordering::Acquire)
        };
        let before = own | shared;
        if before & mask != 0 {
            Marked::Twice(index * 64 + (before & mask).trailing_zeros() as usize)
        } else if before | own_by_now | mask != u64::MAX {
            Marked::Some
        } else if self.words.len() == 1 {
            Marked::All
        } else {
            self.count_full(index / 64)
        }
    }

    #[inline]
    fn count_full(&self, group: usize) -> Marked {
        // Acquire and release, so that whoever counts the last word drains the marks of the others.
        let count = |counter: usize| self.full[counter].fetch_add(1, Ordering::AcqRel) as usize + 1;
        let (words, groups) = (count(group), self.opened.len());
        if words < (self.words.len() - 64 * group).min(64) {
            return Marked::Word(words);
        }
        let full = count(groups);
        if full >= groups { Marked::All } else { Marked::Word(64 * full) }
    }

    /// Whether all are marked, in a set of one word. A larger set says no.
    #[inline]
    pub fn is_small_and_full(&self) -> bool {
        matches!(&*self.words, [word] if word.load() == u64::MAX)
    }

    pub fn first_marked(&self, range: Range<usize>) -> Option<usize> {
        masks(range).find_map(|(word, mask)| bits(mask & self.words[word].load()).next().map(|bit| word * 64 + bit))
    }

    /// The unmarked partitions, in order.
    pub fn unmarked(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        masks(range).flat_map(|(word, mask)| bits(mask & !self.words[word].load()).map(move |bit| word * 64 + bit))
    }

    /// The words of one group of 64 that have marks and are not drained whole.
    #[inline]
    fn open_words(&self, group: usize, finished: u64) -> impl Iterator<Item = usize> {
        bits(self.opened[group].load(Ordering::Acquire) & !finished).map(move |bit| group * 64 + bit)
    }

    /// Whether a drain would find anything.
    #[inline]
    pub fn has_new_marks(&self, drained: &Drained) -> bool {
        let is_new = |word: usize| self.words[word].load() != drained.seen[word];
        drained.finished.iter().enumerate().any(|(group, &finished)| self.open_words(group, finished).any(is_new))
    }

    /// Gives the newly marked partitions to `take`, once each, in runs that are as long as possible. After `take` has
    /// answered false, it stops at the end of the current group of words.
    #[inline]
    pub fn drain(&self, drained: &mut Drained, mut take: impl FnMut(Range<usize>) -> bool) {
        let (mut run, mut more) = (0..0, true);
        for (group, finished) in drained.finished.iter_mut().enumerate() {
            if !more {
                break;
            }
            for word in self.open_words(group, *finished) {
                let mut new = self.words[word].load() & !drained.seen[word];
                drained.seen[word] |= new;
                *finished |= u64::from(drained.seen[word] == u64::MAX) << (word % 64);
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

#[cfg(test)]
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

    #[test]
    fn full_words_are_counted_across_groups_in_every_round() {
        let (set, mut drained) = ReadySet::new(130 * 64);
        for _ in 0..2 {
            set.reset(&mut drained);
            let marks: Vec<_> = (0..130).map(|word| set.mark(word, u64::MAX)).collect();
            let counts = (1..=64).chain(1..64).chain([128, 1]);
            assert_eq!(marks, counts.map(Marked::Word).chain([Marked::All]).collect::<Vec<_>>());
        }
    }
}
