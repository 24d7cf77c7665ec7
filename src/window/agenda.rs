//! What the windows of a rank wait for, listed so that a pass does not visit every window that has something pending.

use super::link::Link;
use crate::{
    Rank,
    engine::{SequenceNumber, Worker},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// The links that wait for a sequence number of one route, as sequence numbers and window numbers. Only the first is looked at: the
/// transport completes every sequence number without either program's help, so the others are not held up for long.
struct Queue {
    peer: Rank,
    is_nic: bool,
    links: VecDeque<(SequenceNumber, u32)>,
}

#[derive(Default)]
pub(super) struct Agenda {
    /// The windows that wait for a word in memory, or for the flush before they close. They take turns.
    pub polled: VecDeque<u32>,
    /// The windows that wait for messages of the barrier that closes them.
    pub closing: FxHashSet<u32>,
    queues: Vec<Queue>,
    /// For each peer, the number of links that await a reply from it.
    askers: FxHashMap<Rank, usize>,
}

impl Agenda {
    /// Ends what a link has completed, and lists what it still waits for. True if anything ended.
    pub fn update(&mut self, worker: &mut Worker, window: u32, link: &mut Link) -> bool {
        let has_retired = link.holds_buffers() && link.retire(worker);
        if let Some((is_nic, sequence_number)) = link.awaited_ticket(worker).filter(|_| !link.is_queued) {
            let peer = link.rank;
            let place = self.queues.iter().position(|queue| (queue.peer, queue.is_nic) == (peer, is_nic));
            let place = place.unwrap_or_else(|| {
                self.queues.push(Queue { peer, is_nic, links: VecDeque::new() });
                self.queues.len() - 1
            });
            self.queues[place].links.push_back((sequence_number, window));
            link.is_queued = true;
        }
        if link.is_asker != link.awaits_reply() {
            link.is_asker = !link.is_asker;
            let count = self.askers.entry(link.rank).or_default();
            *count = if link.is_asker { *count + 1 } else { *count - 1 };
            if *count == 0 {
                self.askers.remove(&link.rank);
            }
        }
        has_retired
    }

    /// Takes a link whose sequence number is complete, as its window's number and its peer. `place` starts at 0 in each pass.
    #[inline]
    pub fn next_completed(&mut self, worker: &Worker, place: &mut usize) -> Option<(u32, Rank)> {
        while let Some(queue) = self.queues.get_mut(*place) {
            match queue.links.pop_front_if(|(sequence_number, _)| worker.is_complete(*sequence_number)) {
                Some((_, window)) => return Some((window, queue.peer)),
                None if queue.links.is_empty() => _ = self.queues.swap_remove(*place),
                None => *place += 1,
            }
        }
        None
    }

    /// The peers that owe a reply.
    pub fn asked(&self) -> impl Iterator<Item = Rank> {
        self.askers.keys().copied()
    }

    /// Whether any access is under way that keeps a record.
    #[inline]
    pub fn has_accesses(&self) -> bool {
        !self.queues.is_empty() || !self.askers.is_empty()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.has_accesses() && self.polled.is_empty() && self.closing.is_empty()
    }

    /// The sequence numbers of a lost peer never complete.
    pub fn forget(&mut self, lost: Rank) {
        self.queues.retain(|queue| queue.peer != lost);
    }
}
