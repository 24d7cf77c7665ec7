//! What probes wait for, so that the engine checks the health of those senders and can explain a stall.

use super::{envelope::Pattern, matching::Queues, queue::Key};
use crate::engine::{Completion, Worker};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Probes {
    pub blocking: Slab<Pattern>,
    /// The nonblocking probes that have recently found nothing, one for each sender, and whether each has been repeated
    /// since the last check of the peers.
    polled: FxHashMap<Key, (Pattern, bool)>,
    checks: u32,
    /// The probes that are requests.
    started: Vec<(Pattern, Arc<Completion>)>,
    /// `polled` or `started` has entries. A pass tests this alone.
    needs_pass: bool,
}

impl Probes {
    pub fn note_missed(&mut self, pattern: &Pattern) {
        self.needs_pass = true;
        self.polled.entry(pattern.sender_key()).or_insert_with(|| (pattern.clone(), true)).1 = true;
    }

    /// Stops waiting for the sender of a message that has been found.
    pub fn note_found(&mut self, pattern: &Pattern) {
        self.polled.remove(&pattern.sender_key());
        self.recount();
    }

    pub fn forget_missed(&mut self) {
        self.polled.clear();
        self.recount();
    }

    pub fn start(&mut self, pattern: Pattern, completion: Arc<Completion>) {
        self.started.push((pattern, completion));
        self.recount();
    }

    /// Takes the started probe that has this completion.
    pub fn withdraw(&mut self, completion: *const Completion) -> Option<Arc<Completion>> {
        let place = self.started.iter().position(|(_, own)| Arc::as_ptr(own) == completion)?;
        let (_, completion) = self.started.swap_remove(place);
        self.recount();
        Some(completion)
    }

    fn recount(&mut self) {
        self.needs_pass = !self.polled.is_empty() || !self.started.is_empty();
    }

    /// Ends the started probes that have a message or have lost a sender. Forgets the nonblocking probes that the
    /// program has not repeated for a whole period between two checks.
    #[inline]
    pub fn advance(&mut self, worker: &mut Worker, queues: &mut Queues) {
        if self.needs_pass {
            self.advance_slowly(worker, queues);
        }
    }

    #[inline(never)]
    fn advance_slowly(&mut self, worker: &mut Worker, queues: &mut Queues) {
        if std::mem::replace(&mut self.checks, worker.health().checks()) != worker.health().checks() {
            self.polled.retain(|_, (_, is_repeated)| std::mem::take(is_repeated));
        }
        self.started.retain(|(pattern, completion)| {
            match (queues.peek(pattern), pattern.check(worker)) {
                (Some(message), _) => completion.finish(worker, message.status()),
                (None, Err(error)) => completion.finish(worker, error),
                (None, Ok(())) => return true,
            }
            false
        });
        self.recount();
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.blocking.is_empty() && !self.needs_pass
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pattern> {
        let started = self.started.iter().map(|(pattern, _)| pattern);
        self.blocking
            .iter()
            .map(|(_, pattern)| pattern)
            .chain(self.polled.values().map(|(pattern, _)| pattern))
            .chain(started)
    }
}
