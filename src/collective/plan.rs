//! The handles of persistent and partitioned collectives.

use super::{Collectives, lane::Started, persistent::Arrivals, team::request};
use crate::{
    Error, Result,
    engine::{Engine, Request},
    error::error,
    sync::Ordering,
};
use std::sync::Arc;

/// The most passes that marking a partition makes while earlier ones are still under way.
const CATCHING_UP: u32 = 256;

/// A persistent collective. It outlives its team, and dropping it lets a started round run to its end.
pub struct Plan {
    pub(super) engine: Arc<Engine>,
    pub(super) id: usize,
}

impl Plan {
    /// Starts a round, after the last has ended. Nothing is allocated if the last round's request has been dropped.
    ///
    /// # Safety
    /// The buffers are left alone until the request is done.
    #[inline(always)]
    pub unsafe fn start(&self) -> Result<Request> {
        // SAFETY: by this function's contract.
        unsafe { self.start_round() }.map(request)
    }

    unsafe fn start_round(&self) -> Result<Started> {
        self.engine.with(
            #[inline(always)]
            // SAFETY: the caller of `start` lends the buffers.
            |collectives: &mut Collectives, worker| unsafe { collectives.start_round(worker, self.id) },
        )
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        self.engine.with(|collectives: &mut Collectives, worker| collectives.release_plan(worker, self.id));
    }
}

/// A persistent allreduce or broadcast whose partitions start one by one, in any order and from any thread.
///
/// Dropping it fails a round that has unmarked partitions.
pub struct PartitionedPlan {
    pub(super) plan: Plan,
    pub(super) arrivals: Arc<Arrivals>,
    pub(super) has_user_reduction: bool,
}

impl PartitionedPlan {
    pub fn partitions(&self) -> usize {
        self.arrivals.partitions.len()
    }

    /// Starts a round. Its request is done when every partition has arrived.
    ///
    /// # Safety
    /// On a rank that receives a broadcast, each partition is left alone until it has arrived or the request is done.
    pub unsafe fn start(&self) -> Result<Request> {
        // SAFETY: by this function's contract.
        unsafe { self.plan.start() }
    }

    /// Marks a partition ready. In a broadcast only the root does.
    ///
    /// # Safety
    /// The partition's buffers are left alone until it has arrived or the round's request is done.
    pub unsafe fn ready(&self, partition: usize) -> Result<()> {
        let Plan { engine, id } = &self.plan;
        let lags = engine.with(|collectives: &mut Collectives, worker| {
            // SAFETY: by this function's contract.
            unsafe { collectives.mark(worker, *id, partition, None) }.map(|()| collectives.plans[*id].running > 1)
        })?;
        // An progress thread without a core of its own falls behind, and what it leaves would all come after the last partition.
        let mut passes = if lags { CATCHING_UP } else { 0 };
        while passes > 0 && engine.try_progress() == Some(true) {
            passes -= 1;
        }
        // Nor can it run a reduction of the program's own.
        if lags && self.has_user_reduction {
            engine.progress();
        }
        Ok(())
    }

    /// Fails the round on every rank, because this partition will never be ready.
    pub fn abandon(&self, partition: usize, error: Error) -> Result<()> {
        // SAFETY: a partition that is given up touches no buffer.
        self.plan
            .engine
            .with(|it: &mut Collectives, worker| unsafe { it.mark(worker, self.plan.id, partition, Some(error)) })
    }

    /// Whether a partition of the latest round is finished on this rank; true before the first. Makes no progress.
    #[inline]
    pub fn has_arrived(&self, partition: usize) -> Result<bool> {
        let count = self.partitions();
        let flag = self.arrivals.partitions.get(partition);
        let flag = flag.ok_or_else(|| error!(Argument, "there is no partition {partition}, only {count} from 0 on"))?;
        // Pairs with the store that ends the partition's operation.
        Ok(flag.load(Ordering::Acquire) == self.arrivals.round.load(Ordering::Relaxed))
    }

    /// As [`PartitionedPlan::has_arrived`], with progress if it has not. A failed round shows in its request.
    #[inline]
    pub fn test_arrived(&self, partition: usize) -> Result<bool> {
        if !self.has_arrived(partition)? {
            self.plan.engine.progress();
        }
        self.has_arrived(partition)
    }
}
