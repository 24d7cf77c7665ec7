//! Lists of what the windows of a rank wait for, so that a pass does not visit every window that has something pending.

use super::{connection::Connection, unpack::Unpack};
use crate::{
    Rank,
    engine::{Route, SequenceNumber, Worker},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// The lists in which a connection has an entry.
#[derive(Default)]
pub(super) struct Listing {
    pub for_completion: bool,
    for_reply: bool,
}

impl Listing {
    #[inline]
    pub fn is_outdated(&self, connection: &Connection) -> bool {
        self.for_reply != connection.awaits_reply() || !self.for_completion && connection.holds_buffers()
    }
}

#[derive(Default)]
pub(super) struct Agenda {
    /// The windows that wait for a word in memory, or for the flush before they close. They are polled in turn.
    pub polled: VecDeque<u32>,
    /// The windows that wait for messages of the barrier that closes them.
    pub closing: FxHashSet<u32>,
    /// For each route, the windows that wait for one of its sequence numbers. Only the first of each queue is polled.
    /// The transport completes it without either program's help, so the others are not held up for long.
    queues: Vec<(Route, VecDeque<(SequenceNumber, u32)>)>,
    /// For each peer, the number of connections that await a reply from it.
    pub replies: FxHashMap<Rank, usize>,
    /// The pieces that are to be unpacked by tasks, each with its window and peer.
    pub unpacks: Vec<(u32, Rank, Unpack)>,
}

impl Agenda {
    /// Retires what a connection has completed, and lists what it still waits for. Returns whether anything retired.
    pub fn update(
        &mut self,
        worker: &mut Worker,
        window: u32,
        connection: &mut Connection,
        listing: &mut Listing,
    ) -> bool {
        let has_retired = connection.holds_buffers() && connection.retire(worker);
        if let Some(unpack) = connection.begin_unpack(worker) {
            self.unpacks.push((window, connection.peer, unpack));
        }
        if let Some((route, number)) = connection.awaited(worker).filter(|_| !listing.for_completion) {
            match self.queues.iter_mut().find(|(other, _)| *other == route) {
                Some((_, queue)) => queue.push_back((number, window)),
                None => self.queues.push((route, [(number, window)].into())),
            }
            listing.for_completion = true;
        }
        if listing.for_reply != connection.awaits_reply() {
            listing.for_reply = !listing.for_reply;
            let count = self.replies.entry(connection.peer).or_default();
            *count = if listing.for_reply { *count + 1 } else { *count - 1 };
            if *count == 0 {
                self.replies.remove(&connection.peer);
            }
        }
        has_retired
    }

    /// Removes a completed entry, and returns its window and peer. Each pass starts `cursor` at 0.
    #[inline]
    pub fn next_completed(&mut self, worker: &Worker, cursor: &mut usize) -> Option<(u32, Rank)> {
        while let Some((Route::Usual(peer) | Route::Nic(peer), queue)) = self.queues.get_mut(*cursor) {
            match queue.pop_front_if(|(number, _)| worker.is_complete(*number)) {
                Some((_, window)) => return Some((window, *peer)),
                None if queue.is_empty() => _ = self.queues.swap_remove(*cursor),
                None => *cursor += 1,
            }
        }
        None
    }

    /// Whether any access that keeps a record is in flight.
    #[inline]
    pub fn has_accesses(&self) -> bool {
        !self.queues.is_empty() || !self.replies.is_empty() || !self.unpacks.is_empty()
    }

    /// Drops the queues of a lost peer, whose sequence numbers never complete.
    pub fn forget(&mut self, lost: Rank) {
        self.queues.retain(|(Route::Usual(peer) | Route::Nic(peer), _)| *peer != lost);
    }
}
