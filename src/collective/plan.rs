//! The handles of persistent and partitioned collectives.

#![allow(unsafe_code)]

use super::{
    call::Call,
    flag::StoredCall,
    members::Members,
    memory::{Lent, Registrations},
    operation::Started,
    persistent::{Arrivals, CallOfPartition},
    protocol::Collectives,
};
use crate::{
    Error, Result,
    engine::{Engine, Request},
    error::{ensure, error},
    sync::{AtomicU64, Ordering},
};
use std::sync::Arc;

/// Each partition is an operation of its own, which takes some hundred bytes while it runs.
const MOST_PARTITIONS: usize = 1 << 20;
/// The most passes that marking a partition makes while earlier partitions are still under way.
const CATCH_UP_PASSES: u32 = 256;

#[inline(always)]
pub(super) fn request(started: Started) -> Request {
    started.map_or(Request::DONE, Request::Pending)
}

/// A persistent collective. It may outlive its communicator. If it is dropped, a started round still runs to its end.
pub struct Plan {
    engine: Arc<Engine>,
    index: usize,
}

impl Plan {
    pub(super) fn on_flags(engine: &Arc<Engine>, members: &Arc<Members>, call: Lent<StoredCall>) -> Result<Self> {
        let index = engine.with(|Collectives { executor, flags, plans, .. }: &mut Collectives, worker| {
            plans.add_flag_collective(worker, executor, flags, members, call)
        })?;
        Ok(Self { engine: engine.clone(), index })
    }

    pub(super) fn scheduled(engine: &Arc<Engine>, members: &Arc<Members>, call: Lent<Call>) -> Result<Self> {
        let (usage, network, index) =
            engine.with(|Collectives { executor, plans, .. }: &mut Collectives, worker| {
                let schedule = executor.history.of(members.context).cache.schedule(worker, members, &call)?;
                Ok::<_, Error>((
                    schedule.usage.clone(),
                    schedule.registers,
                    plans.add_scheduled(executor, schedule, call.clone()),
                ))
            })?;
        let (plan, mut registrations) = (Self { engine: engine.clone(), index }, Registrations::default());
        let registered = registrations.add(engine, call.as_ref(), &usage, network);
        engine.with(|it: &mut Collectives, _| it.plans.keep_registrations(index, registrations));
        registered.map(|()| plan)
    }

    /// Starts a round, after the last has ended. It reuses the last round's completion if that request has been dropped.
    ///
    /// # Safety
    /// The buffers are left alone until the request is done.
    #[inline(always)]
    pub unsafe fn start(&self) -> Result<Request> {
        self.start_round().map(request)
    }

    fn start_round(&self) -> Result<Started> {
        self.engine.with(
            #[inline(always)]
            |it: &mut Collectives, worker| it.plans.start_round(worker, &mut it.executor, &mut it.flags, self.index),
        )
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        self.engine
            .with(|it: &mut Collectives, worker| it.plans.release(worker, &mut it.executor, &mut it.flags, self.index));
    }
}

/// A persistent allreduce or broadcast whose partitions start one by one, in any order and from any thread.
///
/// Dropping it fails a round that has unmarked partitions.
pub struct PartitionedPlan {
    plan: Plan,
    arrivals: Arc<Arrivals>,
    has_user_reduction: bool,
}

impl PartitionedPlan {
    pub(super) fn new(
        engine: &Arc<Engine>,
        members: &Arc<Members>,
        partitions: usize,
        call_of: CallOfPartition,
    ) -> Result<Self> {
        ensure!(
            (1..=MOST_PARTITIONS).contains(&partitions),
            Argument,
            "a partitioned collective has from 1 to {MOST_PARTITIONS} partitions, not {partitions}"
        );
        let has_user_reduction = call_of(0).reducer.as_ref().is_some_and(|reducer| reducer.is_user());
        let partitions = (0..partitions).map(|_| AtomicU64::new(0)).collect();
        let arrivals = Arc::new(Arrivals { round: AtomicU64::new(0), partitions });
        let index = engine.with(|it: &mut Collectives, worker| {
            it.plans.add_partitioned(worker, &mut it.executor, members, call_of, arrivals.clone())
        })?;
        Ok(Self { plan: Plan { engine: engine.clone(), index }, arrivals, has_user_reduction })
    }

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
        let (engine, is_behind) = (&self.plan.engine, self.mark(partition, Ok(()))? > 1);
        // A progress thread without a core of its own falls behind. Unless the marking thread helps, all that work
        // would come after the last partition.
        let mut passes = if is_behind { CATCH_UP_PASSES } else { 0 };
        while passes > 0 && engine.try_progress() == Some(true) {
            passes -= 1;
        }
        // Those passes, like the progress thread, run no user-defined reduction.
        if is_behind && self.has_user_reduction {
            engine.progress();
        }
        Ok(())
    }

    /// Fails the round on every rank, because this partition will never be ready.
    pub fn abandon(&self, partition: usize, error: Error) -> Result<()> {
        self.mark(partition, Err(error)).map(drop)
    }

    /// Returns the number of partitions that are under way.
    fn mark(&self, partition: usize, readiness: Result<()>) -> Result<usize> {
        self.plan.engine.with(|Collectives { executor, plans, .. }: &mut Collectives, worker| {
            plans.mark(worker, executor, self.plan.index, partition, readiness)?;
            Ok(plans.running(self.plan.index))
        })
    }

    /// Whether a partition of the latest round is finished on this rank. It is true before the first round.
    ///
    /// It takes no lock and makes no progress.
    #[inline]
    pub fn has_arrived(&self, partition: usize) -> Result<bool> {
        let count = self.partitions();
        let flag = self.arrivals.partitions.get(partition);
        let flag = flag.ok_or_else(|| error!(Argument, "there is no partition {partition}, only {count} from 0 on"))?;
        // Pairs with the store that ends the partition's operation.
        Ok(flag.load(Ordering::Acquire) == self.arrivals.round.load(Ordering::Relaxed))
    }

    /// As [`Self::has_arrived`], but it makes progress if need be. A failed round shows only in its request.
    #[inline]
    pub fn test_arrived(&self, partition: usize) -> Result<bool> {
        if !self.has_arrived(partition)? {
            self.plan.engine.progress();
        }
        self.has_arrived(partition)
    }
}
