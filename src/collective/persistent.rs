//! Persistent and partitioned collectives.
//!
//! Making a *plan* takes one sequence number. Its operations are told apart by their instance, so ranks may start their
//! plans in any order. Each partition of a partitioned plan is an operation of its own, on an ordinary schedule.

use super::{
    call::{Call, Root},
    compile::compile,
    executor::Executor,
    flag::{FlagCollectives, StoredCall},
    members::Members,
    memory::{Lent, Registrations},
    operation::{Arguments, Ended, Owner, Started},
    schedule::Schedule,
    signature::{CallId, Kind, Signature},
    work::{Mode, Starter},
};
use crate::{
    Error, Rank, Result,
    engine::{Completion, Outcome, Stall, Worker},
    error::{ensure, error},
    sync::{AtomicU64, Ordering},
};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::{rc::Rc, sync::Arc};

/// Gives the call of one partition. All have the same shape.
pub(super) type CallOfPartition = Box<dyn Fn(usize) -> Lent<Call> + Send>;

/// What the handle of a partitioned plan reads without the lock.
pub(super) struct Arrivals {
    pub round: AtomicU64,
    /// The last round in which each partition was finished.
    pub partitions: Box<[AtomicU64]>,
}

struct Plan {
    /// The call that made the plan.
    id: CallId,
    members: Arc<Members>,
    signature: Signature,
    /// The number of rounds that have been started.
    rounds: u64,
    /// The number of its operations that have not ended.
    running: usize,
    /// Its handle has been dropped, so it is freed when its operations have ended.
    is_released: bool,
    form: Form,
}

enum Form {
    Flags { call: Lent<StoredCall>, queue: usize },
    Scheduled { schedule: Rc<Schedule>, call: Lent<Call>, registrations: Registrations },
    Partitioned(Partitions),
}

struct Partitions {
    schedule: Rc<Schedule>,
    call_of: CallOfPartition,
    arrivals: Arc<Arrivals>,
    /// This rank only receives, so its partitions start with the round.
    is_passive: bool,
    /// The thread that started the round, whichever threads mark its partitions.
    starter: Starter,
    marked: Vec<bool>,
    unmarked: usize,
    round: Round,
}

/// A partitioned plan that has failed stays failed, because its ranks are out of step.
enum Round {
    Idle,
    Open(Arc<Completion>),
    /// The round has failed, and its request completes when its operations have ended.
    Failing(Arc<Completion>, Error),
    Failed(Error),
}

impl Round {
    fn request(&self) -> Option<&Arc<Completion>> {
        if let Self::Open(request) | Self::Failing(request, _) = self { Some(request) } else { None }
    }

    fn check(&self) -> Result<()> {
        if let Self::Failing(_, error) | Self::Failed(error) = self { Err(error.clone()) } else { Ok(()) }
    }
}

impl Partitions {
    fn first_unmarked(&self) -> Option<usize> {
        self.marked.iter().position(|marked| !marked)
    }

    /// The round and the partition of an operation's instance.
    fn locate(&self, instance: u64) -> (u64, usize) {
        let count = self.marked.len() as u64;
        ((instance - 1) / count + 1, ((instance - 1) % count) as usize)
    }
}

impl Form {
    fn partitions(&mut self) -> &mut Partitions {
        let Self::Partitioned(partitions) = self else { unreachable!("only a partitioned plan has partitions") };
        partitions
    }
}

/// The plans of one rank.
#[derive(Default)]
pub(super) struct Plans {
    plans: Slab<Plan>,
    by_call: FxHashMap<CallId, usize>,
    /// The number of partitioned plans that are in a round.
    pub open_rounds: usize,
}

impl Plans {
    fn add(&mut self, executor: &mut Executor, members: &Arc<Members>, signature: Signature, form: Form) -> usize {
        let (id, members) = (executor.history.of(members.context).record(members.context, signature), members.clone());
        let index = self.plans.insert(Plan { id, members, signature, rounds: 0, running: 0, is_released: false, form });
        self.by_call.insert(id, index);
        index
    }

    pub fn add_flag_collective(
        &mut self,
        worker: &mut Worker,
        executor: &mut Executor,
        flags: &mut FlagCollectives,
        members: &Arc<Members>,
        call: Lent<StoredCall>,
    ) -> Result<usize> {
        let sequence = executor.history.of(members.context).next;
        let queue = flags.open(worker, members, CallId { context: members.context, sequence, instance: 1 })?;
        Ok(self.add(executor, members, call.get().signature(), Form::Flags { call, queue }))
    }

    pub fn add_scheduled(&mut self, executor: &mut Executor, schedule: Rc<Schedule>, call: Lent<Call>) -> usize {
        let (members, signature) = (schedule.members.clone(), schedule.signature);
        self.add(executor, &members, signature, Form::Scheduled { schedule, call, registrations: Default::default() })
    }

    /// Gives a new plan the registrations that all its rounds use.
    pub fn keep_registrations(&mut self, index: usize, made: Registrations) {
        if let Form::Scheduled { registrations, .. } = &mut self.plans[index].form {
            *registrations = made;
        }
    }

    pub fn add_partitioned(
        &mut self,
        worker: &mut Worker,
        executor: &mut Executor,
        members: &Arc<Members>,
        call_of: CallOfPartition,
        arrivals: Arc<Arrivals>,
    ) -> Result<usize> {
        let (call, count) = (call_of(0), arrivals.partitions.len());
        ensure!(matches!(call.kind, Kind::Allreduce | Kind::Broadcast), Unsupported, "this call cannot be partitioned");
        ensure!(members.remote.is_none(), Communicator, "an intercommunicator has no partitioned collectives");
        let partitions = Partitions {
            schedule: Rc::new(compile(worker, members, &call, Some(count))?),
            call_of,
            arrivals,
            is_passive: call.kind == Kind::Broadcast && call.root != Root::At(members.rank),
            starter: Starter::default(),
            marked: vec![false; count],
            unmarked: 0,
            round: Round::Idle,
        };
        Ok(self.add(executor, members, partitions.schedule.signature, Form::Partitioned(partitions)))
    }

    /// The request of a partitioned plan that is in a round.
    pub fn open_round(&self, index: usize) -> Option<&Arc<Completion>> {
        if let Form::Partitioned(partitions) = &self.plans[index].form { partitions.round.request() } else { None }
    }

    /// The number of a plan's operations that have not ended.
    pub fn running(&self, index: usize) -> usize {
        self.plans[index].running
    }

    #[inline(always)]
    pub fn start_round(
        &mut self,
        worker: &mut Worker,
        executor: &mut Executor,
        flags: &mut FlagCollectives,
        index: usize,
    ) -> Result<Started> {
        let plan = &mut self.plans[index];
        let is_idle = match &plan.form {
            Form::Flags { queue, .. } => flags.is_idle(*queue),
            Form::Scheduled { .. } => plan.running == 0,
            Form::Partitioned(partitions) => plan.running == 0 && partitions.round.request().is_none(),
        };
        ensure!(is_idle, Request, "the last round of this {} has not ended", plan.signature);
        plan.rounds += 1;
        let id = CallId { instance: plan.rounds, ..plan.id };
        match &plan.form {
            Form::Flags { call, queue } => Ok(flags.start_on(worker, executor, *queue, id, call.get(), 0)),
            Form::Scheduled { schedule, call, registrations } => {
                let starter = Starter::this_thread(Mode::Nonblocking);
                let arguments =
                    Arguments { registrations: Some(registrations), ..Arguments::new(call.as_ref(), starter) };
                let (request, ended) =
                    executor.start(worker, (id, Owner::Plan(index)), schedule.clone(), Ok(arguments));
                plan.running = usize::from(ended.is_none());
                Ok(Some(request))
            }
            Form::Partitioned(_) => self.start_partitioned_round(worker, executor, index),
        }
    }

    fn start_partitioned_round(
        &mut self,
        worker: &mut Worker,
        executor: &mut Executor,
        index: usize,
    ) -> Result<Started> {
        let Plan { members, rounds, form, .. } = &mut self.plans[index];
        let (partitions, request) = (form.partitions(), Completion::new());
        partitions.round.check()?;
        executor.history.loss_among(members).map_or(Ok(()), Err)?;
        partitions.marked.fill(false);
        partitions.starter = Starter::this_thread(Mode::Nonblocking);
        (partitions.unmarked, partitions.round) = (partitions.marked.len(), Round::Open(request.clone()));
        // Relaxed: whoever asks about this round has learnt of its start in another way.
        partitions.arrivals.round.store(*rounds, Ordering::Relaxed);
        self.open_rounds += 1;
        if partitions.is_passive {
            for partition in 0..partitions.marked.len() {
                self.start_partition(worker, executor, index, partition, Ok(()));
            }
        }
        Ok(Some(request))
    }

    /// Marks a partition ready. With an error for `readiness`, it fails the round on every rank instead.
    pub fn mark(
        &mut self,
        worker: &mut Worker,
        executor: &mut Executor,
        index: usize,
        partition: usize,
        readiness: Result<()>,
    ) -> Result<()> {
        let Partitions { round, marked, is_passive, .. } = self.plans[index].form.partitions();
        round.check()?;
        ensure!(
            partition < marked.len(),
            Argument,
            "there is no partition {partition}, only {} from 0 on",
            marked.len()
        );
        ensure!(!*is_passive, Request, "only the root of a partitioned broadcast marks partitions ready");
        ensure!(round.request().is_some(), Request, "partition {partition} is marked ready, but no round is started");
        ensure!(!marked[partition], Request, "partition {partition} is marked ready twice in one round");
        self.start_partition(worker, executor, index, partition, readiness);
        Ok(())
    }

    fn start_partition(
        &mut self,
        worker: &mut Worker,
        executor: &mut Executor,
        index: usize,
        partition: usize,
        readiness: Result<()>,
    ) {
        let plan = &mut self.plans[index];
        let partitions = plan.form.partitions();
        plan.running += 1;
        partitions.marked[partition] = true;
        partitions.unmarked -= 1;
        let id =
            CallId { instance: (plan.rounds - 1) * partitions.marked.len() as u64 + partition as u64 + 1, ..plan.id };
        let call = (partitions.call_of)(partition);
        let arguments = readiness.map(|()| Arguments::new(call.as_ref(), partitions.starter));
        if let Some(ended) = executor.start(worker, (id, Owner::Plan(index)), partitions.schedule.clone(), arguments).1
        {
            self.note_end(worker, executor, index, ended);
        }
    }

    /// Takes note that an operation of a plan has ended.
    #[inline]
    pub fn note_end(&mut self, worker: &mut Worker, executor: &mut Executor, index: usize, ended: Ended) {
        let plan = &mut self.plans[index];
        plan.running -= 1;
        match (&plan.form, ended.error) {
            (Form::Partitioned(_), Some(error)) => self.fail_round(worker, executor, index, &error),
            (Form::Partitioned(partitions), None) => {
                let (_, partition) = partitions.locate(ended.call.instance);
                // Pairs with the load in `PartitionedPlan::has_arrived`.
                partitions.arrivals.partitions[partition].store(plan.rounds, Ordering::Release);
                self.tidy(worker, index);
            }
            _ if plan.is_released => self.tidy(worker, index),
            _ => {}
        }
    }

    #[cold]
    fn fail_round(&mut self, worker: &mut Worker, executor: &mut Executor, index: usize, error: &Error) {
        let round = &mut self.plans[index].form.partitions().round;
        if round.check().is_ok() {
            *round = match round.request() {
                Some(request) => Round::Failing(request.clone(), error.clone()),
                None => Round::Failed(error.clone()),
            };
            executor.fail_all_of(worker, Owner::Plan(index), error);
            // A peer may have finished every partition that has started, and then hears of the failure only by another.
            let partitions = self.plans[index].form.partitions();
            if let (Round::Failing(..), false, Some(next)) =
                (&partitions.round, partitions.is_passive, partitions.first_unmarked())
            {
                return self.start_partition(worker, executor, index, next, Err(error.clone()));
            }
        }
        self.tidy(worker, index);
    }

    /// Takes a peer's abort of a partition that has ended here. If its round is still open, the other partitions would
    /// wait for that peer for ever, so the round fails.
    pub fn fail_open_round(&mut self, worker: &mut Worker, executor: &mut Executor, id: CallId, error: &Error) {
        if let Some(&index) = self.by_call.get(&CallId { instance: 0, ..id })
            && id.instance > 0
            && self.open_round(index).is_some()
        {
            self.fail_round(worker, executor, index, error);
        }
    }

    /// Fails the partitioned plans that a lost peer takes part in.
    pub fn lose(&mut self, worker: &mut Worker, executor: &mut Executor, peer: Rank, error: &Error) {
        let is_affected = |plan: &Plan| matches!(plan.form, Form::Partitioned(_)) && plan.members.contains(peer);
        let affected: Vec<_> =
            self.plans.iter().filter(|(_, plan)| is_affected(plan)).map(|(index, _)| index).collect();
        affected.into_iter().for_each(|index| self.fail_round(worker, executor, index, error));
    }

    /// If none of a plan's operations runs, this completes a round that is over, and frees the plan if it is released.
    fn tidy(&mut self, worker: &mut Worker, index: usize) {
        let plan = &mut self.plans[index];
        if plan.running > 0 {
            return;
        }
        if let Form::Partitioned(Partitions { round, unmarked, .. }) = &mut plan.form
            && let (Some(request), error) = (round.request(), round.check().err())
            && (*unmarked == 0 || error.is_some())
        {
            request.finish(worker, Outcome { error: error.clone(), ..Outcome::default() });
            *round = error.map_or(Round::Idle, Round::Failed);
            self.open_rounds -= 1;
        }
        if !plan.is_released {
            return;
        }
        self.by_call.remove(&plan.id);
        match self.plans.remove(index).form {
            Form::Flags { .. } => {}
            Form::Scheduled { call, mut registrations, .. } => {
                registrations.release(worker);
                worker.hints().drop_unlocked(call);
            }
            Form::Partitioned(partitions) => worker.hints().drop_unlocked(partitions.call_of),
        }
    }

    /// Frees a plan when its round has ended. A round that lacks a partition could never end, so it fails.
    pub fn release(&mut self, worker: &mut Worker, executor: &mut Executor, flags: &mut FlagCollectives, index: usize) {
        match &self.plans[index].form {
            Form::Flags { queue, .. } => flags.release(worker, *queue),
            Form::Partitioned(partitions @ Partitions { round: Round::Open(_), .. }) => {
                if let Some(partition) = partitions.first_unmarked() {
                    let rank = worker.rank();
                    let error = error!(Request, "{rank} freed a request whose partition {partition} was not ready");
                    self.start_partition(worker, executor, index, partition, Err(error));
                }
            }
            _ => {}
        }
        self.plans[index].is_released = true;
        self.tidy(worker, index);
    }

    /// Whether `id` names a round or a partition that this rank has started.
    pub fn has_started(&self, id: CallId) -> bool {
        let plan = || self.by_call.get(&CallId { instance: 0, ..id }).map(|&index| &self.plans[index]);
        id.instance > 0
            && plan().is_some_and(|plan| match &plan.form {
                Form::Partitioned(partitions) => {
                    let (round, partition) = partitions.locate(id.instance);
                    round < plan.rounds || round == plan.rounds && partitions.marked[partition]
                }
                _ => id.instance <= plan.rounds,
            })
    }

    /// Names the partitions that this rank's program has yet to mark.
    pub fn describe(&self, stall: &mut Stall) {
        for (_, Plan { signature, members, form, .. }) in &self.plans {
            if let Form::Partitioned(partitions) = form
                && let (Some(_), Some(partition)) = (partitions.round.request(), partitions.first_unmarked())
            {
                let count = partitions.marked.len();
                stall.causes(format!(
                    "partitioned {signature} on {members}: partition {partition} of {count} was never marked ready"
                ));
            }
        }
    }
}
