//! What probes wait for, so that the engine checks the health of those senders and can explain a stall.

use super::{envelope::Pattern, queue::Key};
use crate::engine::Worker;
use rustc_hash::FxHashMap;
use slab::Slab;

#[derive(Default)]
pub(super) struct Probes {
    pub blocking: Slab<Pattern>,
    /// The nonblocking probes that have recently found nothing, one for each sender, and whether each has been repeated
    /// since the last check of the peers.
    polled: FxHashMap<Key, (Pattern, bool)>,
    checks: u32,
}

impl Probes {
    pub fn note_missed(&mut self, pattern: &Pattern) {
        self.polled.entry(pattern.sender_key()).or_insert_with(|| (pattern.clone(), true)).1 = true;
    }

    /// Stops waiting for the sender of a message that has been found.
    pub fn note_found(&mut self, pattern: &Pattern) {
        self.polled.remove(&pattern.sender_key());
    }

    pub fn forget_missed(&mut self) {
        self.polled.clear();
    }

    /// Forgets the probes that the program has not repeated for a whole period between two checks.
    #[inline]
    pub fn expire(&mut self, worker: &Worker) {
        if !self.polled.is_empty()
            && std::mem::replace(&mut self.checks, worker.health().checks()) != worker.health().checks()
        {
            self.polled.retain(|_, (_, is_repeated)| std::mem::take(is_repeated));
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.blocking.is_empty() && self.polled.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pattern> {
        self.blocking.iter().map(|(_, pattern)| pattern).chain(self.polled.values().map(|(pattern, _)| pattern))
    }
}
