//! A queue in which an entry is found and removed in constant time, however many wait.
//!
//! Nearly every search ends at the front, or within a few entries, and costs no bookkeeping. Only a search that goes
//! deeper builds an index, one for each [`View`] that is asked for. An index catches up with new entries when it is next
//! used, and drops removed ones as it meets them. An entry that is removed from the middle leaves a hole. Holes
//! are closed when the queue would otherwise have to grow.

use rustc_hash::FxHashMap;
use std::{cell::RefCell, collections::VecDeque};

/// A queue of up to this many entries is searched one by one.
const SHALLOW: usize = 32;
/// The end of a chain.
const END: u32 = u32::MAX;

/// What entries are looked up by.
pub(super) type Key = (u64, u32, i32);

/// One way to look entries up. It has a small number that is unique among the views of a queue, and gives each entry's key.
pub(super) struct View<T>(pub usize, pub fn(&T) -> Key);

/// The entries of each key, oldest first. Places count from the entry with the number `base`.
#[derive(Default)]
struct Index {
    base: u64,
    /// For each place, the next place with the same key.
    next: Vec<u32>,
    /// The first and the last place of each key.
    chains: FxHashMap<Key, (u32, u32)>,
}

impl Index {
    /// Forgets all entries. It keeps its memory only if that is in proportion, since clearing takes time with its size.
    fn restart(&mut self, base: u64) {
        if self.chains.capacity() > 8 * self.next.len().max(128) {
            *self = Self::default();
        }
        self.base = base;
        self.next.clear();
        self.chains.clear();
    }
}

pub(super) struct Queue<T> {
    /// The front is never a hole.
    entries: VecDeque<Option<T>>,
    holes: usize,
    /// The number of the front entry. The others follow it.
    front: u64,
    indexes: RefCell<Vec<Index>>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), holes: 0, front: 0, indexes: RefCell::default() }
    }
}

impl<T> Queue<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn len(&self) -> usize {
        self.entries.len() - self.holes
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().flatten()
    }

    #[inline(always)]
    pub fn front(&self) -> Option<&T> {
        self.entries.front()?.as_ref()
    }

    /// Makes the entry once there is room for it, so that it is written straight into its place.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn push_with(&mut self, entry: impl FnOnce() -> T) {
        if self.entries.len() == self.entries.capacity() {
            self.make_room();
        }
        // SAFETY: there is room now.
        unsafe { std::hint::assert_unchecked(self.entries.len() != self.entries.capacity()) };
        self.entries.push_back(Some(entry()));
    }

    #[cold]
    fn make_room(&mut self) {
        if self.holes > self.len() { self.close_holes() } else { self.entries.reserve(1) }
    }

    /// Inserts an entry behind all older ones, which must form the front of the queue.
    pub fn insert(&mut self, entry: T, is_older: impl Fn(&T) -> bool) {
        if self.holes > 0 {
            self.close_holes();
        }
        self.restart_indexes();
        self.entries.insert(self.entries.partition_point(|other| other.as_ref().is_some_and(&is_older)), Some(entry));
    }

    #[inline(always)]
    pub fn pop_front(&mut self) -> Option<T> {
        self.front += u64::from(!self.is_empty());
        if self.holes > 0 { self.pop_with_holes() } else { self.entries.pop_front()? }
    }

    #[cold]
    fn pop_with_holes(&mut self) -> Option<T> {
        let entry = self.entries.pop_front()?;
        while self.entries.pop_front_if(|next| next.is_none()).is_some() {
            (self.front, self.holes) = (self.front + 1, self.holes - 1);
        }
        entry
    }

    /// The oldest entry that `fits`. An entry must fit exactly when its key in the `view` is one of the `keys`.
    pub fn find(&self, fits: impl Fn(&T) -> bool, view: &View<T>, keys: impl IntoIterator<Item = Key>) -> Option<&T> {
        Some(self.locate(fits, view, || keys)?.1)
    }

    /// What [`Queue::find`] finds, and its position.
    #[inline(always)]
    pub fn locate<K: IntoIterator<Item = Key>>(
        &self,
        fits: impl Fn(&T) -> bool,
        view: &View<T>,
        keys: impl FnOnce() -> K,
    ) -> Option<(usize, &T)> {
        let front = self.front()?;
        if fits(front) {
            return Some((0, front));
        }
        let at = self.position(fits, view, keys())?;
        Some((at, self.entries[at].as_ref()?))
    }

    /// Removes what [`Queue::find`] finds.
    #[inline(always)]
    pub fn take<K: IntoIterator<Item = Key>>(
        &mut self,
        fits: impl Fn(&T) -> bool,
        view: &View<T>,
        keys: impl FnOnce() -> K,
    ) -> Option<T> {
        self.remove(self.locate(fits, view, keys)?.0)
    }

    /// Removes the entry that [`Queue::locate`] has just found.
    #[inline(always)]
    pub fn remove(&mut self, at: usize) -> Option<T> {
        if at == 0 {
            return self.pop_front();
        }
        self.holes += 1;
        self.entries[at].take()
    }

    /// Removes the entries for which `ends` holds.
    pub fn extract(&mut self, ends: impl Fn(&T) -> bool) -> Vec<T> {
        let ended = self.entries.iter_mut().filter_map(|entry| entry.take_if(|entry| ends(entry))).collect();
        self.close_holes();
        ended
    }

    fn close_holes(&mut self) {
        self.entries.retain(Option::is_some);
        self.holes = 0;
        self.restart_indexes();
    }

    fn restart_indexes(&mut self) {
        self.indexes.get_mut().iter_mut().for_each(|index| index.restart(self.front));
    }

    /// Visits an entry for each key of a view. In a short queue it visits all entries.
    pub fn sample(&self, view: &View<T>, mut visit: impl FnMut(&T)) {
        if self.entries.len() <= SHALLOW {
            return self.iter().for_each(visit);
        }
        self.with_index(view, |Index { base, next, chains }| {
            chains.retain(|_, (first, _)| {
                self.oldest(*base, next, first).and_then(|at| self.entries[at].as_ref()).map(&mut visit).is_some()
            });
        });
    }

    #[inline(never)]
    fn position(
        &self,
        fits: impl Fn(&T) -> bool,
        view: &View<T>,
        keys: impl IntoIterator<Item = Key>,
    ) -> Option<usize> {
        let among = |count| self.entries.iter().take(count).position(|entry| entry.as_ref().is_some_and(&fits));
        if self.entries.len() <= SHALLOW {
            return among(SHALLOW);
        }
        among(2).or_else(|| {
            self.with_index(view, |Index { base, next, chains }| {
                let oldest = |key| {
                    let found = self.oldest(*base, next, &mut chains.get_mut(&key)?.0);
                    if found.is_none() {
                        chains.remove(&key);
                    }
                    found
                };
                keys.into_iter().filter_map(oldest).min()
            })
        })
    }

    /// Moves the `first` place of a chain past the entries that are gone, and says where the next one is in the queue.
    fn oldest(&self, base: u64, next: &[u32], first: &mut u32) -> Option<usize> {
        while *first != END {
            let at = (base + u64::from(*first)).checked_sub(self.front).map(|at| at as usize);
            if at.is_some_and(|at| self.entries[at].is_some()) {
                return at;
            }
            *first = next[*first as usize];
        }
        None
    }

    /// Brings the index of a view up to date.
    fn with_index<R>(&self, &View(number, key): &View<T>, look: impl FnOnce(&mut Index) -> R) -> R {
        let mut indexes = self.indexes.borrow_mut();
        if indexes.len() <= number {
            indexes.resize_with(number + 1, Index::default);
        }
        let index = &mut indexes[number];
        let gone = self.front - index.base;
        // Starting afresh costs no more than the removals since the last start did.
        if gone >= index.next.len() as u64 || gone > self.entries.len() as u64 {
            index.restart(self.front);
        }
        for entry in self.entries.range(index.next.len() - (self.front - index.base) as usize..) {
            let place = index.next.len() as u32;
            index.next.push(END);
            if let Some(entry) = entry {
                let (_, last) = index.chains.entry(key(entry)).or_insert((place, place));
                if *last != place {
                    index.next[std::mem::replace(last, place) as usize] = place;
                }
            }
        }
        look(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    type Entry = (u32, u64);
    const BY_KIND: View<Entry> = View(1, |entry| (0, entry.0, 0));

    #[test]
    fn it_agrees_with_a_plain_list() {
        for seed in 0..60 {
            let (mut random, mut queue, mut list) = (fastrand::Rng::with_seed(seed), Queue::default(), Vec::new());
            let kinds = random.u32(1..60);
            for step in 0..3000 {
                let (kind, other) = (random.u32(..kinds), random.u32(..kinds));
                match random.u32(..if step / 500 % 2 == 0 { 300 } else { 100 }) {
                    0 => assert_eq!(
                        queue.extract(|e: &Entry| e.0 == kind),
                        Vec::from_iter(list.extract_if(.., |e: &mut Entry| e.0 == kind))
                    ),
                    1..4 => {
                        let entry = (kind, random.u64(..=step));
                        queue.insert(entry, |e| e.1 < entry.1);
                        list.insert(list.partition_point(|e| e.1 < entry.1), entry);
                    }
                    4..12 => {
                        let mut seen = std::collections::BTreeSet::new();
                        queue.sample(&BY_KIND, |entry| _ = seen.insert(entry.0));
                        assert_eq!(seen, list.iter().map(|entry| entry.0).collect());
                    }
                    12..30 => assert_eq!(queue.pop_front(), (!list.is_empty()).then(|| list.remove(0))),
                    30..90 => {
                        let fits = |entry: &Entry| [kind, other].contains(&entry.0);
                        let taken = queue.take(fits, &BY_KIND, || [(0, kind, 0), (0, other, 0)]);
                        assert_eq!(taken, list.iter().position(fits).map(|at| list.remove(at)), "seed {seed}");
                    }
                    _ => {
                        queue.push_with(|| (kind, step));
                        list.push((kind, step));
                    }
                }
            }
            assert_eq!(Vec::from_iter(queue.iter().copied()), list);
        }
    }

    #[test]
    fn the_work_for_an_entry_does_not_grow_with_the_depth() {
        thread_local!(static LOOKS: Cell<usize> = const { Cell::new(0) });
        fn counted(entry: &u32) -> Key {
            LOOKS.set(LOOKS.get() + 1);
            (0, *entry, 0)
        }
        const DEPTH: u32 = 20_000;
        let mut shuffled = Vec::from_iter(0..DEPTH);
        fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
        for order in [Vec::from_iter(0..DEPTH), Vec::from_iter((0..DEPTH).rev()), shuffled] {
            let mut queue = Queue::default();
            (0..DEPTH).for_each(|entry| queue.push_with(|| entry));
            LOOKS.set(0);
            for wanted in order {
                let key = (0, wanted, 0);
                assert_eq!(queue.take(|entry| counted(entry) == key, &View(0, counted), || [key]), Some(wanted));
            }
            assert!(LOOKS.get() < 6 * DEPTH as usize, "{} looks", LOOKS.get());
        }
    }
}
