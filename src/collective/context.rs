//! Where the collectives of a communicator are started.

#![allow(unsafe_code)]

#[cfg(feature = "sim")]
use super::footprint::Footprint;
use super::{
    call::{Blocks, Call},
    flag::{FlagCall, ShortAllreduce},
    members::Members,
    memory::Lent,
    operation::Started,
    plan::{PartitionedPlan, Plan, request},
    protocol::Collectives,
    work::Mode,
};
use crate::{
    Result,
    datatype::{Reducer, Sink, Source},
    engine::{Engine, Request, Worker},
    group::{Context, Group},
};
use std::sync::{Arc, atomic::Ordering};

/// So many polls take a few microseconds.
const POLLS: u32 = 128;
/// After this many calls in a row have ended at once, the engine makes a pass.
const STREAK: u32 = 64;

/// The collective side of a communicator, on one rank. If it is dropped, pending operations still run to their end.
///
/// All its ranks make the same calls in the same order. A call that is refused for its arguments does not count.
pub struct CollectiveContext {
    engine: Arc<Engine>,
    members: Arc<Members>,
}

impl CollectiveContext {
    /// `rank` is this process's in `group`. Both groups of an intercommunicator use the same `context`.
    ///
    /// It involves no peer, but takes the engine's lock.
    pub fn new(engine: Arc<Engine>, context: Context, group: Group, rank: usize, remote: Option<Group>) -> Self {
        let members = Arc::new(engine.with_worker(|worker| Members::new(worker, context, group, rank, remote)));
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
    /// See [`Self::start`].
    #[inline]
    pub unsafe fn start_as(&self, mode: Mode, call: &Call) -> Result<Request> {
        // SAFETY: by this function's contract.
        unsafe {
            match FlagCall::of(call, &self.members) {
                Some(call) => self.start_on_flags(mode, Lent::new(call)).map(request),
                None => self.start_scheduled(mode, Lent::new(call)).map(request),
            }
        }
    }

    /// As [`Self::start`], without the cost of building a [`Call`].
    #[inline(always)]
    pub fn start_barrier(&self, mode: Mode) -> Result<Request> {
        // SAFETY: a barrier has no buffers.
        self.start_on_flags(mode, unsafe { Lent::new(FlagCall::BARRIER) }).map(request)
    }

    /// As [`Self::start_as`], without the cost of building a [`Call`] if the data is short.
    ///
    /// # Safety
    /// See [`Self::start`].
    #[inline(always)]
    pub unsafe fn start_allreduce(
        &self,
        mode: Mode,
        send: Option<&Source>,
        receive: &Sink,
        reducer: &Reducer,
    ) -> Result<Request> {
        // SAFETY: by this function's contract.
        unsafe {
            match (ShortAllreduce { input: send, output: receive, reducer }).on_flags(&self.members) {
                Some(call) => self.start_on_flags(mode, Lent::new(call)).map(request),
                None => self.start_long_allreduce(mode, send, receive, reducer).map(request),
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
        let call = Call::allreduce(send.cloned(), receive.clone(), reducer.clone());
        // SAFETY: the caller of `start_allreduce` lends the buffers.
        self.start_scheduled(mode, unsafe { Lent::new(&call) })
    }

    #[inline]
    fn start_scheduled(&self, mode: Mode, call: Lent<&Call>) -> Result<Started> {
        self.under_lock(
            #[inline(always)]
            |it, worker| it.executor.start_call(worker, &self.members, call, (mode, self.polls(mode))),
        )
    }

    #[inline(always)]
    fn start_on_flags(&self, mode: Mode, call: Lent<FlagCall>) -> Result<Started> {
        self.under_lock(
            #[inline(always)]
            |it, worker| it.flags.start(worker, &mut it.executor, &self.members, call, (mode, self.polls(mode))),
        )
    }

    /// How often a call may poll a local peer before it leaves its wait to the engine.
    #[inline(always)]
    fn polls(&self, mode: Mode) -> u32 {
        if mode == Mode::Blocking && self.engine.spins() { POLLS } else { 0 }
    }

    /// Calls that end at once make no pass, so now and then one gives the rest of the engine its turn.
    #[inline(always)]
    fn under_lock(&self, start: impl FnOnce(&mut Collectives, &mut Worker) -> Result<Started>) -> Result<Started> {
        let mut is_due = false;
        let started = self.engine.with(
            #[inline(always)]
            |it: &mut Collectives, worker| {
                let started = start(it, worker);
                it.streak = if matches!(started, Ok(None)) { it.streak.wrapping_add(1) } else { 0 };
                is_due = it.streak % STREAK == STREAK - 1;
                started
            },
        );
        if is_due {
            self.engine.try_progress();
        }
        started
    }

    #[inline(always)]
    pub fn wait(&self, request: Request) -> Result<()> {
        match request {
            Request::Done(_) => Ok(()),
            Request::Pending(completion) => self.engine.wait(&completion).error.map_or(Ok(()), Err),
        }
    }

    /// Starts a call and waits for it.
    ///
    /// # Safety
    /// See [`Self::start`].
    #[inline]
    pub unsafe fn run(&self, call: &Call) -> Result<()> {
        // SAFETY: by this function's contract.
        self.wait(unsafe { self.start_as(Mode::Blocking, call) }?)
    }

    pub fn barrier(&self) -> Result<()> {
        self.wait(self.start_barrier(Mode::Blocking)?)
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

    /// Makes a call persistent. That counts as a collective call, but waits for nobody.
    ///
    /// # Safety
    /// The call's buffers stay valid until the plan is dropped and its last round is done. Those that are written overlap
    /// no other.
    pub unsafe fn plan(&self, call: Call) -> Result<Plan> {
        // SAFETY: by this function's contract, and by that of `Plan::start` during the rounds.
        unsafe {
            match FlagCall::of(&call, &self.members) {
                Some(call) => Plan::on_flags(&self.engine, &self.members, Lent::new(call.store())),
                None => Plan::scheduled(&self.engine, &self.members, Lent::new(call)),
            }
        }
    }

    /// Plans an allreduce or a broadcast in partitions. `call_of` runs under the engine's lock.
    ///
    /// # Safety
    /// As for [`Self::plan`], and the calls of all partitions differ in nothing but where their buffers lie.
    pub unsafe fn plan_partitioned(
        &self,
        partitions: usize,
        call_of: impl Fn(usize) -> Call + Send + 'static,
    ) -> Result<PartitionedPlan> {
        // SAFETY: by this function's contract, and by those of `PartitionedPlan` during the rounds.
        let call_of = Box::new(move |partition| unsafe { Lent::new(call_of(partition)) });
        PartitionedPlan::new(&self.engine, &self.members, partitions, call_of)
    }

    /// What a call would need of this rank. It is not started, and does not count.
    #[cfg(feature = "sim")]
    pub fn footprint(&self, call: &Call) -> Result<Footprint> {
        self.engine.with_worker(|worker| Footprint::of(worker, &self.members, call))
    }

    /// Skips sequence numbers, as that many calls would. Every rank must do the same.
    pub fn skip(&self, calls: u64) {
        self.engine.with(|it: &mut Collectives, _| it.executor.history.of(self.members.context).next += calls);
    }
}

impl Drop for CollectiveContext {
    fn drop(&mut self) {
        self.engine.with(|Collectives { executor, flags, .. }: &mut Collectives, worker| {
            self.members.is_freed.store(true, Ordering::Relaxed);
            executor.close_slots(worker, self.members.context);
            if let Some(queue) = executor.history.retire(self.members.context) {
                flags.release(worker, queue);
            }
        });
    }
}
