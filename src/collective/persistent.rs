//! What the protocol keeps for persistent and partitioned collectives.
//!
//! A plan takes one sequence number, and its operations are told apart by their instance, so that ranks may start their
//! plans in any order. Each partition of a partitioned plan is an operation of its own, on the ordinary schedule.

use super::{
    call::{Call, Kind, Root},
    compile::compile,
    lane::{Kept, Started},
    members::Members,
    memory::{Pinned, pin},
    protocol::Collectives,
    reduction::{Mode, Starter},
    schedule::Schedule,
    signature::Signature,
    wire::Key,
};
use crate::{
    Error, Rank, Result,
    engine::{Completion, Outcome, Stall, Worker},
    error::{ensure, error},
    sync::{AtomicU64, Ordering},
};
use std::{rc::Rc, sync::Arc};

/// Gives the call of one partition. All have the same lengths.
pub(super) type Partitions = Box<dyn Fn(usize) -> Call + Send>;

pub(super) struct Persistent {
    key: Key,
    members: Arc<Members>,
    signature: Signature,
    /// The rounds that have been started.
    rounds: u64,
    pub running: usize,
    is_released: bool,
    form: Form,
}

enum Form {
    Short { call: Rc<Kept>, lane: usize },
    Whole { schedule: Rc<Schedule>, call: Call, pinned: Pinned },
    Partitioned(Round),
}

/// What the owner of a partitioned plan reads without the lock.
pub(super) struct Arrivals {
    pub round: AtomicU64,
    /// The last round in which each partition was finished.
    pub partitions: Box<[AtomicU64]>,
}

struct Round {
    schedule: Rc<Schedule>,
    call_of: Partitions,
    arrivals: Arc<Arrivals>,
    /// This rank only receives, so its partitions start with the round.
    is_passive: bool,
    /// The thread that started the round, whichever ones mark its partitions.
    starter: Starter,
    marked: Vec<bool>,
    unmarked: usize,
    /// `None` between rounds.
    completion: Option<Arc<Completion>>,
    /// A plan that has failed stays failed, because its ranks are out of step.
    failure: Option<Error>,
}

impl Persistent {
    /// The request of a partitioned plan that is in a round.
    pub fn open_round(&self) -> Option<&Arc<Completion>> {
        if let Form::Partitioned(round) = &self.form { round.completion.as_ref() } else { None }
    }

    fn round(&mut self) -> &mut Round {
        match &mut self.form {
            Form::Partitioned(round) => round,
            _ => unreachable!("only a partitioned plan's handle has partitions"),
        }
    }
}

impl Collectives {
    fn add_plan(&mut self, members: &Arc<Members>, signature: Signature, form: Form) -> usize {
        let (key, members) =
            (self.ledgers.entry(members.context).or_default().record(members.context, signature), members.clone());
        let plan = Persistent { key, members, signature, rounds: 0, running: 0, is_released: false, form };
        *self.plan_ids.entry(key).insert_entry(self.plans.insert(plan)).get()
    }

    pub(super) fn plan_short(&mut self, worker: &mut Worker, members: &Arc<Members>, call: Kept) -> Result<usize> {
        let sequence = self.ledgers.entry(members.context).or_default().next;
        let lane = self.open_lane(worker, members, Key { context: members.context, sequence, instance: 1 })?;
        Ok(self.add_plan(members, call.signature(), Form::Short { call: Rc::new(call), lane }))
    }

    /// # Safety
    /// The call's buffers stay valid until the plan is released and its last round has ended.
    pub(super) unsafe fn plan(&mut self, worker: &mut Worker, members: &Arc<Members>, call: Call) -> Result<usize> {
        let ledger = self.ledgers.entry(members.context).or_default();
        let schedule = ledger.schedule(worker, members, &call)?;
        let mut pinned = Vec::new();
        // SAFETY: by this function's contract.
        if let Err(error) = unsafe { pin(worker, &call, &schedule, &mut pinned) } {
            pinned.into_iter().for_each(|(_, region)| worker.deregister(region));
            return Err(error);
        }
        Ok(self.add_plan(members, schedule.signature, Form::Whole { schedule, call, pinned }))
    }

    pub(super) fn plan_partitioned(
        &mut self,
        worker: &mut Worker,
        members: &Arc<Members>,
        call_of: Partitions,
        arrivals: Arc<Arrivals>,
    ) -> Result<usize> {
        let call = call_of(0);
        ensure!(matches!(call.kind, Kind::Allreduce | Kind::Broadcast), Unsupported, "this call cannot be partitioned");
        ensure!(members.remote.is_none(), Communicator, "an intercommunicator has no partitioned collectives");
        let schedule = Rc::new(compile(worker, members, &call, Some(arrivals.partitions.len()))?);
        let is_passive = call.kind == Kind::Broadcast && call.root != Root::At(members.position);
        let (marked, starter) = (vec![false; arrivals.partitions.len()], Starter::default());
        let round = Round {
            schedule,
            call_of,
            arrivals,
            is_passive,
            starter,
            marked,
            unmarked: 0,
            completion: None,
            failure: None,
        };
        Ok(self.add_plan(members, round.schedule.signature, Form::Partitioned(round)))
    }

    /// # Safety
    /// The plan's buffers are left alone until the request is done; a partition's from when it is marked.
    #[inline(always)]
    pub(super) unsafe fn start_round(&mut self, worker: &mut Worker, id: usize) -> Result<Started> {
        let plan = &mut self.plans[id];
        let is_open = match &plan.form {
            Form::Short { lane, .. } => !self.lanes[*lane].turns.is_empty(),
            Form::Whole { .. } => plan.running > 0,
            Form::Partitioned(round) => plan.running > 0 || round.completion.is_some(),
        };
        ensure!(!is_open, Request, "the last round of this {} has not ended", plan.signature);
        plan.rounds += 1;
        let key = Key { instance: plan.rounds, ..plan.key };
        match &plan.form {
            Form::Short { call, lane } => {
                let (call, lane) = (call.clone(), *lane);
                // SAFETY: by this function's contract.
                Ok(unsafe { self.start_turn(worker, lane, key, call.get()) })
            }
            Form::Whole { schedule, call, pinned } => {
                plan.running = 1;
                let operation = self.operations.enter(key, schedule.clone(), Some(id));
                // SAFETY: by this function's contract.
                unsafe { operation.bind(worker, &mut self.shared.pool, call, Starter::this_thread(Mode::Nonblocking)) };
                if operation.error.is_none() {
                    operation.memory.adopt(pinned);
                }
                let slot = operation.id;
                Ok(self.launch(worker, slot))
            }
            // SAFETY: by this function's contract.
            Form::Partitioned(_) => unsafe { self.open_round(worker, id) },
        }
    }

    unsafe fn open_round(&mut self, worker: &mut Worker, id: usize) -> Result<Started> {
        let loss = self.loss_among(&self.plans[id].members);
        let plan = &mut self.plans[id];
        let (number, round, completion) = (plan.rounds, plan.round(), Completion::new());
        if let Some(error) = round.failure.clone().or(loss) {
            return Err(error);
        }
        round.marked.fill(false);
        round.starter = Starter::this_thread(Mode::Nonblocking);
        (round.unmarked, round.completion) = (round.marked.len(), Some(completion.clone()));
        // Relaxed: whoever asks about this round has learnt of its start in another way.
        round.arrivals.round.store(number, Ordering::Relaxed);
        self.open_rounds += 1;
        if round.is_passive {
            for partition in 0..round.marked.len() {
                // SAFETY: the caller of `start_round` lends the buffers of a rank that only receives from now on.
                unsafe { self.start_partition(worker, id, partition, None) };
            }
        }
        Ok(Some(completion))
    }

    /// Marks a partition ready, or gives it up with an error.
    ///
    /// # Safety
    /// The partition's buffers are left alone until it has arrived or the round has ended.
    pub(super) unsafe fn mark(
        &mut self,
        worker: &mut Worker,
        id: usize,
        partition: usize,
        doom: Option<Error>,
    ) -> Result<()> {
        let round = self.plans[id].round();
        round.failure.clone().map_or(Ok(()), Err)?;
        let count = round.marked.len();
        ensure!(partition < count, Argument, "there is no partition {partition}, only {count} from 0 on");
        ensure!(!round.is_passive, Request, "only the root of a partitioned broadcast marks partitions ready");
        ensure!(round.completion.is_some(), Request, "partition {partition} is marked ready, but no round is started");
        ensure!(!round.marked[partition], Request, "partition {partition} is marked ready twice in one round");
        // SAFETY: by this function's contract.
        unsafe { self.start_partition(worker, id, partition, doom) };
        Ok(())
    }

    unsafe fn start_partition(&mut self, worker: &mut Worker, id: usize, partition: usize, doom: Option<Error>) {
        let plan = &mut self.plans[id];
        let (key, rounds) = (plan.key, plan.rounds);
        plan.running += 1;
        let round = plan.round();
        round.marked[partition] = true;
        round.unmarked -= 1;
        let instance = (rounds - 1) * round.marked.len() as u64 + partition as u64 + 1;
        let operation = self.operations.enter(Key { instance, ..key }, round.schedule.clone(), Some(id));
        match doom {
            Some(error) => operation.error = Some(error),
            // SAFETY: the caller lends the buffers, and every partition's call has the shape of the first.
            None => unsafe {
                operation.bind(worker, &mut self.shared.pool, &(round.call_of)(partition), round.starter)
            },
        }
        let slot = operation.id;
        self.launch(worker, slot);
    }

    /// Takes note that an operation of a plan has ended.
    #[inline]
    pub(super) fn note_end(&mut self, worker: &mut Worker, id: usize, key: Key, error: Option<Error>) {
        let plan = &mut self.plans[id];
        plan.running -= 1;
        match (&plan.form, error) {
            (Form::Partitioned(_), Some(error)) => self.fail_round(worker, id, &error),
            (Form::Partitioned(round), None) => {
                let partition = (key.instance - 1) % round.marked.len() as u64;
                // Pairs with the load in `PartitionedPlan::has_arrived`.
                round.arrivals.partitions[partition as usize].store(plan.rounds, Ordering::Release);
                self.tidy(worker, id);
            }
            _ if plan.is_released => self.tidy(worker, id),
            _ => {}
        }
    }

    #[cold]
    fn fail_round(&mut self, worker: &mut Worker, id: usize, error: &Error) {
        let round = self.plans[id].round();
        if round.failure.is_none() {
            round.failure = Some(error.clone());
            let running = self.operations.running().filter(|(operation, _)| operation.plan == Some(id));
            for slot in running.map(|(operation, _)| operation.id).collect::<Vec<_>>() {
                self.fail(worker, slot, error, None);
            }
        }
        self.tidy(worker, id);
    }

    pub(super) fn fail_rounds_with(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        let affected = self
            .plans
            .iter()
            .filter(|(_, plan)| matches!(plan.form, Form::Partitioned(_)) && plan.members.contains(peer));
        for id in affected.map(|(id, _)| id).collect::<Vec<_>>() {
            self.fail_round(worker, id, error);
        }
    }

    /// Ends a round that is over, and frees a released plan that is idle.
    fn tidy(&mut self, worker: &mut Worker, id: usize) {
        let plan = &mut self.plans[id];
        if plan.running > 0 {
            return;
        }
        if let Form::Partitioned(round) = &mut plan.form
            && let Some(completion) = round.completion.take_if(|_| round.unmarked == 0 || round.failure.is_some())
        {
            completion.finish(worker, Outcome { error: round.failure.clone(), ..Outcome::default() });
            self.open_rounds -= 1;
        }
        if plan.is_released {
            self.plan_ids.remove(&plan.key);
        }
        match plan.is_released.then(|| self.plans.remove(id).form) {
            Some(Form::Short { lane, .. }) => self.release_lane(worker, lane),
            Some(Form::Whole { pinned, call, .. }) => {
                pinned.into_iter().for_each(|(_, region)| worker.deregister(region));
                worker.drop_unlocked(call);
            }
            Some(Form::Partitioned(round)) => worker.drop_unlocked(round.call_of),
            None => {}
        }
    }

    /// Lets a round run to its end, or fails it if it never could, and then frees the plan.
    pub(super) fn release_plan(&mut self, worker: &mut Worker, id: usize) {
        if let Form::Partitioned(round @ Round { completion: Some(_), failure: None, .. }) = &self.plans[id].form
            && let Some(partition) = round.marked.iter().position(|marked| !marked)
        {
            let error = error!(Request, "{} freed a request whose partition {partition} was not ready", worker.rank());
            // SAFETY: a partition that is given up touches no buffer.
            unsafe { self.start_partition(worker, id, partition, Some(error)) };
        }
        self.plans[id].is_released = true;
        self.tidy(worker, id);
    }

    /// Whether this rank has started the operation of a plan that `key` names.
    pub(super) fn has_started_instance(&self, key: Key) -> bool {
        if key.instance == 0 {
            return false;
        }
        let plan = self.plan_ids.get(&Key { instance: 0, ..key }).map(|&id| &self.plans[id]);
        plan.is_some_and(|plan| match &plan.form {
            Form::Partitioned(Round { marked, .. }) => {
                let (round, partition) =
                    ((key.instance - 1) / marked.len() as u64 + 1, (key.instance - 1) % marked.len() as u64);
                round < plan.rounds || round == plan.rounds && marked[partition as usize]
            }
            _ => key.instance <= plan.rounds,
        })
    }

    pub(super) fn describe_rounds(&self, stall: &mut Stall) {
        for (_, plan) in &self.plans {
            if let Form::Partitioned(Round { completion: Some(_), marked, .. }) = &plan.form
                && let Some(partition) = marked.iter().position(|marked| !marked)
            {
                let (call, members, count) = (plan.signature, &plan.members, marked.len());
                stall.causes(format!(
                    "partitioned {call} on {members}: partition {partition} of {count} was never marked ready"
                ));
            }
        }
    }
}
