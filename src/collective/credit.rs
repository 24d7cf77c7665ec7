//! The bound on data that waits at a rank for a collective that it has yet to enter.
//!
//! A sender that has used up its credit with a peer still sends, but its operation then lasts until the peer has entered.
//! So nothing can deadlock, and what piles up is the credit and the data of the sender's pending operations.

use super::wire::{self, Head};
use crate::{Rank, engine::Worker};
use rustc_hash::FxHashMap;

/// What keeping a message costs beside its bytes.
const OVERHEAD: usize = 512;

#[derive(Default)]
struct Account {
    /// Sent to the peer, and not yet returned.
    spent: usize,
    /// Taken from the peer, and not yet returned.
    taken: usize,
}

#[derive(Default)]
pub(super) struct Credit(FxHashMap<Rank, Account>);

impl Credit {
    /// Pays for a message of `len` bytes, if there is enough.
    pub fn spend(&mut self, worker: &Worker, peer: Rank, len: usize) -> bool {
        let account = self.0.entry(peer).or_default();
        let is_covered = account.spent + len + OVERHEAD <= worker.settings().collective.run_ahead.0;
        if is_covered {
            account.spent += len + OVERHEAD;
        }
        is_covered
    }

    pub fn regain(&mut self, peer: Rank, bytes: u32) {
        let account = self.0.entry(peer).or_default();
        account.spent = account.spent.saturating_sub(bytes as usize);
    }

    /// Settles for a message that no longer waits for this rank to enter.
    #[inline]
    pub fn take(&mut self, worker: &mut Worker, peer: Rank, head: &Head, len: usize) {
        if head.flags & wire::WANTS_ANSWER != 0 {
            head.answer(worker, peer, wire::TAKEN);
        } else if head.flags & wire::ON_CREDIT != 0 {
            let account = self.0.entry(peer).or_default();
            account.taken += len + OVERHEAD;
            if account.taken >= (worker.settings().collective.run_ahead.0 / 4).min(1 << 30) {
                let returned = std::mem::take(&mut account.taken) as u32;
                worker.send(peer, &Head::new(wire::CREDIT, head.key, head.signature, returned), &[]);
            }
        }
    }
}
