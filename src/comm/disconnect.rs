//! Ending the connections to the processes of other jobs (MPI 5.0, section 11.10.4).
//!
//! Two processes part when neither uses the other any more. That is decided in three places:
//!
//! - In a disconnect, the members tell each other whom they still use, and each pair that is not named parts.
//! - A rank that leaves its job says goodbye to all, and waits for their answers.
//! - A rank answers such a goodbye, if it no longer uses that peer, whenever it connects or disconnects.

use super::{
    communicator::Comm,
    exchange::{Exchange, Hidden},
    job::Job,
    meeting::{decode, encode},
};
use crate::{
    Rank, Result,
    error::ensure,
    group::{Context, Group},
    message,
};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// What a disconnect needs of its communicator, which is dropped before the disconnect ends.
pub struct Disconnection {
    job: Arc<Job>,
    context: Context,
    everyone: Group,
}

impl Comm {
    /// Begins a disconnect. The caller drops the communicator, and then calls [`Disconnection::finish`].
    pub fn disconnection(&self) -> Disconnection {
        let (job, context) = (self.job().clone(), self.context().hidden());
        Disconnection { everyone: job.watched(self.everyone()), job, context }
    }
}

impl Disconnection {
    /// Waits for all members and for the messages between them, and parts from those that are no longer used.
    pub fn finish(self) -> Result<()> {
        let (job, outcome) = (self.job.clone(), self.decide_and_part());
        job.answer_goodbyes();
        outcome
    }

    fn decide_and_part(self) -> Result<()> {
        let Self { job, context, everyone } = &self;
        let engine = job.engine();
        // No constructor has this tag.
        let hidden = Hidden { engine, context: *context, tag: -2 };
        let exchange = Exchange::new(hidden, everyone).expect("a rank is in its own communicator");
        let barrier = || {
            let arrived = exchange.concatenate(vec![0u8])?.len();
            ensure!(arrived == everyone.size(), PeerLost, "a member of the communicator is lost");
            Ok(())
        };
        // Not all members see a loss at the same step, so each takes all steps.
        let entered = barrier();
        message::settle_with(engine, |peer| everyone.contains(peer));
        if !everyone.has_other_jobs() {
            return entered.and(barrier());
        }
        let mut others = job.others();
        let used = others.in_use(engine, Some(everyone));
        let (kept, offered): (Vec<_>, Vec<_>) = everyone.of_other_jobs().partition(|peer| used.contains(peer));
        others.parting.extend(&offered);
        drop(others);
        let kept: Vec<_> = kept.into_iter().filter_map(|peer| everyone.rank_of(peer)).collect();
        let all = exchange.concatenate(encode(&kept)).and_then(|all| decode::<Vec<usize>>(&all, everyone.size()));
        let agrees = |peer: Rank| {
            let kept = all.as_ref().ok().zip(everyone.rank_of(peer)).map(|(all, rank)| &all[rank]);
            kept.is_some_and(|kept| !kept.contains(&exchange.rank))
        };
        let (agreed, refused): (Vec<_>, Vec<_>) = offered.into_iter().partition(|&peer| agrees(peer));
        refused.iter().for_each(|peer| _ = job.others().parting.remove(peer));
        // Two that have exchanged nothing need no goodbye. Since the messages have settled, both know if they have.
        let connected: FxHashSet<_> = engine.with_worker(|worker| worker.connected().collect());
        engine.part_from(&Vec::from_iter(agreed.iter().copied().filter(|peer| connected.contains(peer))));
        job.remove(&agreed);
        entered.and(all).map(drop)
    }
}

impl Job {
    /// Parts from the processes that have said goodbye or are lost, and that this rank no longer uses.
    pub(super) fn answer_goodbyes(&self) {
        self.engine().catch_up();
        let mut others = self.others();
        let mut left = self.engine().linked_peers();
        left.retain(|(peer, has_left)| *has_left && !others.parting.contains(peer));
        if left.is_empty() {
            return;
        }
        let used = others.in_use(self.engine(), None);
        let left: Vec<_> = left.into_iter().map(|(peer, _)| peer).filter(|peer| !used.contains(peer)).collect();
        others.parting.extend(&left);
        drop(others);
        self.engine().part_from(&left);
        self.remove(&left);
    }

    /// Serves the processes of other jobs until each has left its job too, or no longer uses this rank.
    pub fn part_from_other_jobs(&self) {
        let peers: Vec<_> = self.engine().linked_peers().into_iter().map(|(peer, _)| peer).collect();
        if !peers.is_empty() {
            message::settle_with(self.engine(), |peer| peer.job() != crate::rank::JobId::OWN);
            self.engine().part_from(&peers);
            self.remove(&peers);
        }
    }

    fn remove(&self, peers: &[Rank]) {
        let mut others = self.others();
        for &peer in peers {
            others.parting.remove(&peer);
            if self.engine().with_worker(|worker| worker.check(peer).is_err()) {
                others.with_losses.insert(peer.job().index());
            }
        }
        self.engine().remove_peers(peers);
    }
}
