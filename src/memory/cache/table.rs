//! The cache's books: which registrations cover which addresses, who uses them, and which should end. It calls nothing.

use crate::fabric::{Access, LocalKey, RemoteKey};
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

/// Memory that the network backend has registered.
#[derive(Clone, Debug)]
pub struct Registration {
    pub addresses: Range<usize>,
    pub access: Access,
    pub key: LocalKey,
    pub remote_key: RemoteKey,
}

impl Registration {
    /// Whether it can stand in for a registration of `addresses` for `access`.
    pub fn serves(&self, addresses: &Range<usize>, access: Access) -> bool {
        self.addresses.start <= addresses.start
            && addresses.end <= self.addresses.end
            && (self.access == Access::Target || access == Access::Source)
    }
}

/// What becomes of a registration when its last user has gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It stays. Look-ups find only registrations with this fate.
    Cached,
    /// It joins the garbage, which a thread without the engine's lock deregisters.
    EndsSoon,
    /// That user deregisters it.
    EndsAtOnce,
}

struct Entry {
    registration: Registration,
    fate: Fate,
    users: usize,
    /// Its place in [`Table::idle`], while it has no users.
    idle_since: u64,
}

/// The most that is cached. Registrations in use are never evicted, so they may exceed it.
#[derive(Clone, Copy)]
pub struct Limits {
    pub entries: usize,
    pub bytes: usize,
}

/// Entries may overlap. They are never merged, because only the pages of the buffer at hand are known to stay mapped.
#[derive(Default)]
pub struct Table {
    /// Every registration that is cached or in use, by its local key.
    entries: FxHashMap<u64, Entry>,
    /// The first address and the key of each cached one.
    by_address: BTreeSet<(usize, u64)>,
    /// No cached one is longer.
    longest: usize,
    /// The keys of the cached ones that have no users, least recently used first.
    idle: BTreeMap<u64, u64>,
    clock: u64,
    /// The length of all cached ones.
    pub bytes: usize,
    /// The registrations that only remain to be deregistered.
    pub garbage: Vec<LocalKey>,
}

impl Table {
    /// The cached entries that overlap `addresses`, from the highest start down.
    fn overlapping(&self, addresses: Range<usize>) -> impl Iterator<Item = &Entry> {
        let starts = (addresses.start.saturating_sub(self.longest), 0)..(addresses.end.max(addresses.start), 0);
        let entries = self.by_address.range(starts).rev().map(|(_, key)| &self.entries[key]);
        entries.filter(move |entry| entry.registration.addresses.end > addresses.start)
    }

    /// Adds a user to a cached registration that serves, if there is one.
    pub fn acquire(&mut self, addresses: &Range<usize>, access: Access) -> Option<Registration> {
        let mut candidates = self.overlapping(addresses.start..addresses.start + 1).map(|entry| &entry.registration);
        let found = candidates.find(|registration| registration.serves(addresses, access))?.clone();
        drop(candidates);
        let entry = self.entries.get_mut(&found.key.0)?;
        if entry.users == 0 {
            self.idle.remove(&entry.idle_since);
        }
        entry.users += 1;
        Some(found)
    }

    /// Adds a new registration with one user. If it is cached, it replaces those that it can stand in for.
    pub fn insert(&mut self, registration: Registration, fate: Fate) {
        let (addresses, key) = (registration.addresses.clone(), registration.key.0);
        if fate == Fate::Cached {
            self.remove_overlapping(addresses.clone(), |old| registration.serves(&old.addresses, old.access));
            self.by_address.insert((addresses.start, key));
            self.longest = self.longest.max(addresses.len());
            self.bytes += addresses.len();
        }
        self.entries.insert(key, Entry { registration, fate, users: 1, idle_since: 0 });
    }

    /// Takes a user away. True if the caller must now deregister.
    #[must_use]
    pub fn release(&mut self, key: LocalKey) -> bool {
        let entry = self.entries.get_mut(&key.0).expect("a registration in use has an entry");
        entry.users -= 1;
        let fate = entry.fate;
        match (entry.users, fate) {
            (1.., _) => return false,
            (0, Fate::Cached) => {
                self.clock += 1;
                entry.idle_since = self.clock;
                self.idle.insert(self.clock, key.0);
                return false;
            }
            (0, Fate::EndsSoon) => self.garbage.push(key),
            (0, Fate::EndsAtOnce) => {}
        }
        self.entries.remove(&key.0);
        fate == Fate::EndsAtOnce
    }

    /// Takes a cached entry out of the look-ups' reach. It ends when it has no users.
    fn uncache(&mut self, key: u64) {
        let entry = self.entries.get_mut(&key).expect("a cached registration has an entry");
        entry.fate = Fate::EndsSoon;
        self.by_address.remove(&(entry.registration.addresses.start, key));
        self.bytes -= entry.registration.addresses.len();
        if entry.users == 0 {
            self.idle.remove(&entry.idle_since);
            self.entries.remove(&key);
            self.garbage.push(LocalKey(key));
        }
        if self.by_address.is_empty() {
            self.longest = 0;
        }
    }

    /// Uncaches the registrations that overlap `addresses` and are `chosen`, and counts them.
    pub fn remove_overlapping(&mut self, addresses: Range<usize>, chosen: impl Fn(&Registration) -> bool) -> u64 {
        let overlapping = self.overlapping(addresses).map(|entry| &entry.registration);
        let keys = Vec::from_iter(overlapping.filter(|it| chosen(it)).map(|it| it.key.0));
        keys.iter().for_each(|&key| self.uncache(key));
        keys.len() as u64
    }

    /// The length of all that could be evicted.
    pub fn idle_bytes(&self) -> usize {
        self.idle.values().map(|key| self.entries[key].registration.addresses.len()).sum()
    }

    /// Evicts the least recently used registrations until the rest is within `limits` or in use, and counts them.
    pub fn trim(&mut self, limits: Limits) -> u64 {
        let mut count = 0;
        while (self.by_address.len() > limits.entries || self.bytes > limits.bytes)
            && let Some((_, &key)) = self.idle.first_key_value()
        {
            self.uncache(key);
            count += 1;
        }
        count
    }

    /// Has every registration that is in use end as soon as its users have gone.
    pub fn revoke(&mut self) {
        for key in Vec::from_iter(self.entries.iter().filter(|(_, entry)| entry.users > 0).map(|(&key, _)| key)) {
            if self.entries[&key].fate == Fate::Cached {
                self.uncache(key);
            }
            self.entries.entry(key).and_modify(|entry| entry.fate = Fate::EndsAtOnce);
        }
    }
}
