//! The ranks that make collective calls together.

use super::{
    Blocks, Call, Collectives, Mode, PartitionedPlan, Plan,
    call::Kind,
    lane::{Kept, Short, Started},
    members::Members,
    persistent::Arrivals,
};
use crate::{
    Result,
    datatype::{Reducer, Sink, Source},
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

#[inline(always)]
pub(super) fn request(started: Started) -> Request {
    started.map_or(Request::DONE, Request::Pending)
}

impl Team {
    /// Local and cheap, but it calls the engine. `position` is this rank's in `group`; both sides of an intercommunicator share the context.
    pub fn new(engine: Arc<Engine>, context: Context, group: Group, position: usize, remote: Option<Group>) -> Self {
        let members = Arc::new(engine.with_worker(|worker| Members::new(worker, context, group, position, remote)));
        Self { engine, members }
    }

    /// # Safety
    /// The call's buffers are left alone until the request is done, and those that are written overlap no other.
    #[inline]
    pub unsafe fn start(&self, call: &Call) -> Result<Request> {
        // SAFETY: by this function's contract.
        unsafe { self.start_as(Mode::Nonblocking, call) }
    }

    /// # Safety
    /// See [`Team::start`].
    #[inline]
    pub unsafe fn start_as(&self, mode: Mode, call: &Call) -> Result<Request> {
        // SAFETY: by this function's contract.
        unsafe {
            match self.on_lane(call) {
                Some(call) => self.start_short(call).map(request),
                None => self.start_scheduled(mode, call).map(request),
            }
        }
    }

    /// As [`Team::start`], without the cost of a [`Call`].
    #[inline(always)]
    pub fn start_barrier(&self) -> Result<Request> {
        // SAFETY: a barrier has no buffers.
        unsafe { self.start_short(None) }.map(request)
    }

    /// As [`Team::start_as`], without the cost of a [`Call`] if the data is short.
    ///
    /// # Safety
    /// See [`Team::start`].
    #[inline(always)]
    pub unsafe fn start_allreduce(
        &self,
        mode: Mode,
        send: Option<&Source>,
        receive: &Sink,
        reducer: &Reducer,
    ) -> Result<Request> {
        let short = Short { input: send, output: receive, reducer };
        // SAFETY: by this function's contract.
        unsafe {
            match short.fits(&self.members) {
                true => self.start_short(Some(short)).map(request),
                false => self.start_long_allreduce(mode, send, receive, reducer).map(request),
            }
        }
    }

    #[inline(never)]
    unsafe fn start_long_allreduce(
        &self,
        mode: Mode,
        send: Option<&Source>,
        receive: &Sink,
        reducer: &Reducer,
    ) -> Result<Started> {
        // SAFETY: the caller of `start_allreduce` lends the buffers.
        unsafe { self.start_scheduled(mode, &Call::allreduce(send.cloned(), receive.clone(), reducer.clone())) }
    }

    #[inline(never)]
    unsafe fn start_scheduled(&self, mode: Mode, call: &Call) -> Result<Started> {
        // SAFETY: each caller lends the buffers.
        self.engine.with(|collectives: &mut Collectives, worker| unsafe {
            collectives.start(worker, &self.members, mode, call)
        })
    }

    #[inline(always)]
    unsafe fn start_short(&self, call: Option<Short>) -> Result<Started> {
        self.engine.with(
            #[inline(always)]
            // SAFETY: each caller lends the buffers.
            |collectives: &mut Collectives, worker| unsafe { collectives.start_short(worker, &self.members, call) },
        )
    }

    /// The operands of a call that runs on a lane.
    #[inline]
    fn on_lane<'a>(&self, call: &'a Call) -> Option<Option<Short<'a>>> {
        match (call.kind, &call.send, &call.receive, &call.reducer) {
            (Kind::Barrier, ..) => Some(None),
            (Kind::Allreduce, Blocks::Even(send), Blocks::Even(output), Some(reducer)) => {
                let short = Short { input: (!call.in_place).then_some(send), output, reducer };
                short.fits(&self.members).then_some(Some(short))
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub fn wait(&self, request: Request) -> Result<()> {
        match request {
            Request::Done(_) => Ok(()),
            Request::Pending(completion) => completion.wait(&self.engine).error.map_or(Ok(()), Err),
        }
    }

    /// Starts a call and waits for it.
    ///
    /// # Safety
    /// See [`Team::start`].
    #[inline]
    pub unsafe fn run(&self, call: &Call) -> Result<()> {
        // SAFETY: by this function's contract.
        self.wait(unsafe { self.start_as(Mode::Blocking, call) }?)
    }

    pub fn barrier(&self) -> Result<()> {
        self.wait(self.start_barrier()?)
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
        let id =
            self.engine.with(|collectives: &mut Collectives, worker| match self.on_lane(&call).map(Kept::new) {
                Some(call) => collectives.plan_short(worker, &self.members, call),
                // SAFETY: by this function's contract.
                None => unsafe { collectives.plan(worker, &self.members, call) },
            })?;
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
        let has_user_reduction = call_of(0).reducer.is_some_and(|reducer| reducer.is_user());
        let flags = (0..partitions).map(|_| AtomicU64::new(0)).collect();
        let arrivals = Arc::new(Arrivals { round: AtomicU64::new(0), partitions: flags });
        let id = self.engine.with(|collectives: &mut Collectives, worker| {
            collectives.plan_partitioned(worker, &self.members, Box::new(call_of), arrivals.clone())
        })?;
        Ok(PartitionedPlan { plan: Plan { engine: self.engine.clone(), id }, arrivals, has_user_reduction })
    }

    /// Passes over sequence numbers, as that many calls would. Every rank does the same.
    pub fn skip(&self, calls: u64) {
        self.engine.with(|it: &mut Collectives, _| it.ledgers.entry(self.members.context).or_default().next += calls);
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.engine.with(|collectives: &mut Collectives, worker| collectives.retire(worker, self.members.context));
    }
}
