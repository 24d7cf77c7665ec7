//! The set of peers that pending work waits for, kept up to date without going through all of that work.
//!
//! An entry is an operation or a queue of flag collectives. The engine asks for the set every few milliseconds, and only
//! the entries that have changed since then are counted again.

use crate::{Rank, engine::Need};
use rustc_hash::FxHashMap;

#[derive(Default)]
struct Entry {
    has_changed: bool,
    /// What it adds to the totals.
    counted: Vec<(Rank, Need)>,
}

#[derive(Default)]
pub(super) struct Awaited {
    entries: Vec<Entry>,
    changed: Vec<usize>,
    /// How many entries wait for each peer. A peer that none waits for is removed.
    totals: FxHashMap<(Rank, Need), usize>,
}

impl Awaited {
    /// Notes that an entry may now wait for other peers.
    #[inline(always)]
    pub fn touch(&mut self, id: usize) {
        if !self.entries.get(id).is_some_and(|entry| entry.has_changed) {
            self.note_change(id);
        }
    }

    #[cold]
    fn note_change(&mut self, id: usize) {
        if self.entries.len() <= id {
            self.entries.resize_with(id + 1, Entry::default);
        }
        self.entries[id].has_changed = true;
        self.changed.push(id);
    }

    /// Visits each awaited peer. `list` adds those of one entry to a list.
    pub fn visit(&mut self, list: impl Fn(usize, &mut Vec<(Rank, Need)>), visit: &mut dyn FnMut(Rank, Need)) {
        for id in self.changed.drain(..) {
            let Entry { has_changed, counted } = &mut self.entries[id];
            *has_changed = false;
            for key in counted.drain(..) {
                if self.totals.get_mut(&key).is_some_and(|total| std::mem::replace(total, *total - 1) == 1) {
                    self.totals.remove(&key);
                }
            }
            list(id, counted);
            counted.iter().for_each(|&key| *self.totals.entry(key).or_default() += 1);
        }
        self.totals.keys().for_each(|&(peer, need)| visit(peer, need));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn only_entries_that_changed_are_counted_again() {
        let (mut awaited, listed) = (Awaited::default(), Cell::new(0));
        let peers = |awaited: &mut Awaited, peer_of: fn(usize) -> u32| {
            let mut peers = Vec::new();
            let list = |id, list: &mut Vec<_>| {
                listed.set(listed.get() + 1);
                list.push((Rank(peer_of(id)), Need::Arrival));
            };
            awaited.visit(list, &mut |peer, _| peers.push(peer.0));
            peers.sort_unstable();
            (peers, listed.take())
        };
        (0..1000).for_each(|id| awaited.touch(id));
        assert_eq!(peers(&mut awaited, |id| id.min(1) as u32), (vec![0, 1], 1000));
        [0, 5, 5].into_iter().for_each(|id| awaited.touch(id));
        assert_eq!(peers(&mut awaited, |_| 2), (vec![1, 2], 2));
    }
}
