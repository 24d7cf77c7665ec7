//! A map that keeps its keys in the order of their insertion, for info objects and attributes.
//!
//! Looking up by key or by position, inserting and removing all take logarithmic time. A removed entry leaves an empty
//! slot, and the slots are closed up once half of them are empty.

use std::{borrow::Borrow, collections::BTreeMap};

#[derive(Clone)]
pub struct OrderedMap<K, V> {
    slots: Vec<Slot<K, V>>,
    /// The slot of each key.
    places: BTreeMap<K, usize>,
}

#[derive(Clone)]
struct Slot<K, V> {
    entry: Option<(K, V)>,
    /// How many of the [`span`] slots that end with this one are in use. These counts form a Fenwick tree.
    used: usize,
}

/// The lowest set bit of a slot's number, counted from 1.
fn span(place: usize) -> usize {
    1 << place.trailing_ones()
}

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V> OrderedMap<K, V> {
    pub const fn new() -> Self {
        Self { slots: Vec::new(), places: BTreeMap::new() }
    }
}

impl<K: Ord + Clone, V> OrderedMap<K, V> {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// The entries, the oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.slots.iter().filter_map(|slot| slot.entry.as_ref())
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.slots[*self.places.get(key)?].entry.as_ref().map(|(_, value)| value)
    }

    /// The entry that has `index` older ones.
    pub fn nth(&self, mut index: usize) -> Option<&(K, V)> {
        let mut place = 0;
        for level in (0..=self.slots.len().checked_ilog2()?).rev() {
            if let Some(slot) = self.slots.get(place + (1 << level) - 1).filter(|slot| slot.used <= index) {
                index -= slot.used;
                place += 1 << level;
            }
        }
        self.slots.get(place)?.entry.as_ref()
    }

    /// A key that is there already keeps its position.
    pub fn insert(&mut self, key: K, value: V) {
        let place = *self.places.entry(key.clone()).or_insert(self.slots.len());
        match self.slots.get_mut(place) {
            Some(slot) => slot.entry = Some((key, value)),
            None => {
                let before: usize = (0..place.trailing_ones()).map(|level| self.slots[place - (1 << level)].used).sum();
                self.slots.push(Slot { entry: Some((key, value)), used: before + 1 });
            }
        }
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let mut place = self.places.remove(key)?;
        let (_, value) = self.slots[place].entry.take()?;
        while let Some(slot) = self.slots.get_mut(place) {
            slot.used -= 1;
            place += span(place);
        }
        if self.slots.len() > 2 * self.len() {
            let entries = std::mem::take(self).slots.into_iter().filter_map(|slot| slot.entry);
            entries.for_each(|(key, value)| self.insert(key, value));
        }
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_list_while_it_grows_and_shrinks() {
        let (mut map, mut list) = (OrderedMap::new(), Vec::<(usize, usize)>::new());
        for step in 0..4000 {
            let key = step * step / 7 % 101;
            let found = list.iter().position(|entry| entry.0 == key);
            let is_removal = (step % 5 == 0) == (step / 500 % 2 == 0);
            match found {
                _ if is_removal => assert_eq!(map.remove(&key), found.map(|index| list.remove(index).1)),
                Some(index) => list[index].1 = step,
                None => list.push((key, step)),
            }
            if !is_removal {
                map.insert(key, step);
            }
            assert!(map.iter().eq(&list) && map.len() == list.len());
            assert!((0..list.len() + 2).all(|index| map.nth(index) == list.get(index)));
            assert!(list.iter().all(|(key, value)| map.get(key) == Some(value)));
        }
    }
}
