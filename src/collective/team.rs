//! The ranks that make collective calls together.

use super::{Blocks, Call, Collectives, PartitionedPlan, Plan, members::Members, persistent::Arrivals};
use crate::{
    Result,
    datatype::{Sink, Source},
    engine::{Engine, Request},
    error::ensure,
    group::{Context, Group},
    sync::AtomicU64,
};
use std::sync::Arc;

/// Each partition is an operation of its own, which takes some hundred bytes while it runs.
const MOST_PARTITIONS: usize = 1 << 20;

/// One rank's end of a communicator's collectives. Dropping it lets pending operations run to their end.
///
/// Its ranks make the same calls in the same order. A call that returns an error at once for its arguments does not count.
pub struct Team {
    engine: Arc<Engine>,
    members: Arc<Members>,
}

impl Team {
    /// Local and cheap. `position` is this rank's in `group`; both sides of an intercommunicator share the context.
    pub fn new(engine: Arc<Engine>, context: Context, group: Group, position: usize, remote: Option<Group>) -> Self {
        Self { engine, members: Arc::new(Members::new(context, group, position, remote)) }
    }

    /// # Safety
    /// The call's buffers are left alone until the request is done, and those that are written overlap no other.
    #[inline]
    pub unsafe fn start(&self, call: &Call) -> Result<Request> {
        // SAFETY: by this function's contract.
        self.engine.with(|collectives: &mut Collectives, port| unsafe { collectives.start(port, &self.members, call) })
    }

    /// Starts a call and waits for it.
    ///
    /// # Safety
    /// See [`Team::start`].
    #[inline]
    pub unsafe fn run(&self, call: &Call) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe { self.start(call) }?.wait(&self.engine).into_result().map(drop)
    }

    pub fn barrier(&self) -> Result<()> {
        // SAFETY: a barrier has no buffers.
        unsafe { self.run(&Call::barrier()) }
    }

    /// The values of all ranks, in order.
    pub fn allgather_value<T: bytemuck::Pod>(&self, value: &T) -> Result<Vec<T>> {
        let mut all = vec![*value; self.members.peers().size()];
        // SAFETY: both buffers outlive the call, and any bytes make a `T`.
        unsafe {
            let own = Source::bytes(std::ptr::from_ref(value).cast(), size_of::<T>());
            let sink = Sink::bytes(all.as_mut_ptr().cast(), size_of::<T>() * all.len());
            self.run(&Call::allgather(Some(own), Blocks::Even(sink)))?;
        }
        Ok(all)
    }

    /// Makes a call persistent. It takes its place among the team's calls, but waits for nobody.
    ///
    /// # Safety
    /// The call's buffers stay valid until the plan is dropped and its last round is done.
    pub unsafe fn plan(&self, call: Call) -> Result<Plan> {
        // SAFETY: by this function's contract.
        let id = self.engine.with(|it: &mut Collectives, port| unsafe { it.plan(port, &self.members, call) })?;
        Ok(Plan { engine: self.engine.clone(), id })
    }

    /// Plans an allreduce or a broadcast in partitions. `call_of` runs under the engine's lock.
    ///
    /// # Safety
    /// As for [`Team::plan`], and the calls of all partitions differ in nothing but where their buffers lie.
    pub unsafe fn plan_partitioned(
        &self,
        partitions: usize,
        call_of: impl Fn(usize) -> Call + Send + 'static,
    ) -> Result<PartitionedPlan> {
        ensure!(
            (1..=MOST_PARTITIONS).contains(&partitions),
            Argument,
            "a partitioned collective has from 1 to {MOST_PARTITIONS} partitions, not {partitions}"
        );
        let flags = (0..partitions).map(|_| AtomicU64::new(0)).collect();
        let arrivals = Arc::new(Arrivals { round: AtomicU64::new(0), partitions: flags });
        let id = self.engine.with(|collectives: &mut Collectives, port| {
            collectives.plan_partitioned(port, &self.members, Box::new(call_of), arrivals.clone())
        })?;
        Ok(PartitionedPlan { plan: Plan { engine: self.engine.clone(), id }, arrivals })
    }

    /// Passes over sequence numbers, as that many calls would. Every rank does the same.
    pub fn skip(&self, calls: u64) {
        self.engine.with(|it: &mut Collectives, _| it.ledgers.entry(self.members.context).or_default().next += calls);
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.engine.with(|collectives: &mut Collectives, port| collectives.retire(port, self.members.context));
    }
}
