//! The queues of flag collectives: setting them up, running their calls in order, failing and closing them.

use super::{
    call::{FlagCall, StoredCall},
    mailbox,
    rounds::Rounds,
};
use crate::{
    Error, ErrorKind, Rank, Result,
    collective::{
        awaited::Awaited,
        executor::Executor,
        inquiry::Pending,
        lingering::Lingering,
        members::Members,
        memory::Lent,
        operation::{Arguments, Owner, Started, renew},
        signature::{CallId, Signature},
        wire::{Header, Packet},
        work::{Mode, Starter},
    },
    datatype::FloatMode,
    engine::{Completion, Need, Outcome, Worker},
};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::{cell::RefCell, collections::VecDeque, rc::Rc, sync::Arc};

/// The most queues that one pass looks at.
const QUEUES_PER_PASS: usize = 64;

/// An allreduce among this many first calls of a communicator takes a schedule. Many communicators are freed after those, and
/// so are spared the set-up.
const SCHEDULED_CALLS: u64 = 2;

/// A call that could not end at once.
struct Queued {
    id: CallId,
    call: Lent<StoredCall>,
    /// The floating-point mode of the thread that started it.
    float_mode: FloatMode,
    completion: Arc<Completion>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Setup {
    /// No partner knows the queue's memory.
    NotStarted,
    Running,
    Ended,
}

struct Queue {
    /// The first call, by which the partners name the queue when they close it.
    name: CallId,
    members: Arc<Members>,
    rounds: Rounds,
    setup: Setup,
    /// The call that runs, and those behind it.
    calls: VecDeque<Queued>,
    /// The completion of the last call that had to wait, for the next one to reuse.
    spare: Option<Arc<Completion>>,
    /// A queue that has failed stays failed, because the partners' rounds are out of step.
    failure: Option<Error>,
    /// Its communicator or plan has been freed, so it closes when its calls have ended.
    is_released: bool,
    /// Its index among the busy queues, while it has calls.
    busy_index: Option<usize>,
}

impl Queue {
    /// The calls that no set-up operation stands for, each with the partner that it waits for if it runs.
    fn waiting(&self) -> impl Iterator<Item = (&Queued, Option<Rank>)> {
        let awaited = std::iter::once(self.rounds.awaited()).chain(std::iter::repeat(None));
        self.calls.iter().zip(awaited).skip(usize::from(self.setup != Setup::Ended))
    }
}

/// A queue that this rank or some of its partners have closed.
#[derive(Default)]
struct Closing {
    closed_partners: usize,
    /// Its memory, once this rank has closed it.
    own: Option<Rounds>,
}

/// The flag collectives of one rank.
#[derive(Default)]
pub(in crate::collective) struct FlagCollectives {
    queues: Slab<Queue>,
    /// The queues that have calls.
    busy: Vec<usize>,
    /// The index among the busy queues at which the next pass begins.
    next_busy: usize,
    /// The queue that was last given a call.
    latest: usize,
    awaited: RefCell<Awaited>,
    closing: FxHashMap<CallId, Closing>,
    lingering: Lingering,
}

impl FlagCollectives {
    #[inline(always)]
    pub fn busy_queues(&self) -> usize {
        self.busy.len()
    }

    #[inline(always)]
    pub fn is_idle(&self, queue: usize) -> bool {
        self.queues[queue].calls.is_empty()
    }

    /// Makes a queue, whose first call will be `name`.
    #[cold]
    pub fn open(&mut self, worker: &mut Worker, members: &Arc<Members>, name: CallId) -> Result<usize> {
        Ok(self.queues.insert(Queue {
            name,
            members: members.clone(),
            rounds: Rounds::new(worker, members)?,
            setup: Setup::NotStarted,
            calls: VecDeque::new(),
            spare: None,
            failure: None,
            is_released: false,
            busy_index: None,
        }))
    }

    /// Starts a call on its communicator's queue.
    #[inline(always)]
    pub fn start(
        &mut self,
        worker: &mut Worker,
        executor: &mut Executor,
        members: &Arc<Members>,
        call: Lent<FlagCall>,
        (mode, polls): (Mode, u32),
    ) -> Result<Started> {
        let context = members.context;
        // Only the sequence number is passed on, because a whole id would be returned through memory.
        let open = executor.history.flag_queue(context);
        let (index, sequence) =
            match open.map(|(index, calls)| (index, calls.record(context, call.signature()).sequence)) {
                Some(recorded) => recorded,
                None if executor.history.next(context) < SCHEDULED_CALLS
                    && let Some(call) = call.to_allreduce() =>
                {
                    return executor.start_call(worker, members, call.as_ref(), (mode, polls));
                }
                None => self.open_for_communicator(worker, executor, members, call.signature())?,
            };
        Ok(self.start_on(worker, executor, index, CallId { context, sequence, instance: 0 }, call, polls))
    }

    #[cold]
    fn open_for_communicator(
        &mut self,
        worker: &mut Worker,
        executor: &mut Executor,
        members: &Arc<Members>,
        first: Signature,
    ) -> Result<(usize, u64)> {
        let calls = executor.history.of(members.context);
        let name = calls.record(members.context, first);
        Ok((*calls.flag_queue.insert(self.open(worker, members, name)?), name.sequence))
    }

    /// Starts a call on a queue, and polls so many more times while it waits for a local partner.
    #[inline(always)]
    pub fn start_on(
        &mut self,
        worker: &mut Worker,
        executor: &mut Executor,
        index: usize,
        id: CallId,
        call: Lent<FlagCall>,
        polls: u32,
    ) -> Started {
        let queue = &mut self.queues[index];
        let can_run = queue.calls.is_empty()
            && queue.setup == Setup::Ended
            && queue.failure.is_none()
            && !executor.history.has_losses()
            && executor.find(id).is_none();
        let ended = if can_run { queue.rounds.run(worker, id, call, None, polls) } else { Ok(false) };
        if let Ok(true) = ended {
            return None;
        }
        let mut completion = queue.spare.take().unwrap_or_default();
        renew(&mut completion);
        let float_mode = FloatMode::current();
        queue.calls.push_back(Queued { id, call: call.store(), float_mode, completion: completion.clone() });
        if queue.busy_index.is_none() {
            queue.busy_index = Some(self.busy.len());
            self.busy.push(index);
            self.awaited.get_mut().touch(index);
        }
        self.latest = index;
        if !can_run || ended.is_err() {
            self.start_slowly(worker, executor, index, ended.err());
        } else if queue.rounds.has_mailboxes() {
            mailbox::back_off();
        }
        Some(completion)
    }

    /// Sets the queue up for its newest call, or fails that call if there is a reason to.
    #[inline(never)]
    fn start_slowly(&mut self, worker: &mut Worker, executor: &mut Executor, index: usize, error: Option<Error>) {
        let queue = &mut self.queues[index];
        let Some((id, signature)) = queue.calls.back().map(|it| (it.id, it.call.get().signature())) else { return };
        let error = error.or_else(|| queue.failure.clone()).or_else(|| executor.history.loss_among(&queue.members));
        if error.is_none() && queue.setup == Setup::NotStarted {
            queue.setup = Setup::Running;
            let (schedule, call) = queue.rounds.setup(worker, &queue.members, signature);
            let arguments = Arguments::new(call.as_ref(), Starter::default());
            if let Some(ended) =
                executor.start(worker, (id, Owner::FlagQueue(index)), Rc::new(schedule), Ok(arguments)).1
            {
                self.finish_setup(worker, executor, index, ended.error);
            }
        } else if let Some(error) = executor.refuse_unexpected(worker, id, signature, error) {
            self.fail(worker, executor, index, &error);
        }
    }

    /// Takes note that the operation which set a queue up has ended.
    #[cold]
    pub fn finish_setup(
        &mut self,
        worker: &mut Worker,
        executor: &mut Executor,
        index: usize,
        mut error: Option<Error>,
    ) {
        self.awaited.get_mut().touch(index);
        let queue = &mut self.queues[index];
        queue.setup = Setup::Ended;
        match &error {
            None => error = queue.rounds.connect(worker, &queue.members).err(),
            // The ranks made different calls, so none has this queue in use. The communicator's next call opens another.
            Some(error) if error.kind() == ErrorKind::Mismatch && queue.failure.is_none() => {
                queue.is_released |= executor.history.forget_flag_queue(queue.members.context, index);
            }
            Some(_) => {}
        }
        if let Some(error) = error.or(queue.failure.clone()) {
            return self.fail(worker, executor, index, &error);
        }
        // The set-up is a barrier, so a first call that is one needs no round.
        if let Some(barrier) = queue.calls.pop_front_if(|first| first.call.get().allreduce().is_none()) {
            barrier.completion.finish(worker, Outcome::default());
        }
        if queue.calls.is_empty() {
            self.set_idle(worker, index);
        }
    }

    /// Runs the calls of some of the busy queues. True if any moved.
    #[inline(always)]
    pub fn advance(&mut self, worker: &mut Worker, executor: &mut Executor) -> bool {
        let (mut moved, count) = (false, self.busy.len());
        for look in 0..count.min(QUEUES_PER_PASS) {
            if self.next_busy >= self.busy.len() {
                self.next_busy = 0;
            }
            let Some(&next) = self.busy.get(self.next_busy) else { break };
            // However many queues are stuck, every pass looks at the one that the program has just used.
            let is_busy = |index| self.queues.get(index).is_some_and(|queue| queue.busy_index.is_some());
            let index = if count > QUEUES_PER_PASS && look == 0 && is_busy(self.latest) { self.latest } else { next };
            moved |= self.run(worker, executor, index);
            // If the queue has left the list, another one has taken its index.
            self.next_busy += usize::from(self.busy.get(self.next_busy) == Some(&index));
        }
        moved
    }

    #[inline(always)]
    fn run(&mut self, worker: &mut Worker, executor: &mut Executor, index: usize) -> bool {
        let queue = &mut self.queues[index];
        let (before, mut ended) = (queue.rounds.progress(), Ok(queue.setup == Setup::Ended));
        while let (Ok(true), Some(first)) = (&ended, queue.calls.front()) {
            ended = queue.rounds.run(worker, first.id, first.call.get(), Some(first.float_mode), 0);
            if let Ok(true) = ended
                && let Some(Queued { completion, .. }) = queue.calls.pop_front()
            {
                completion.finish(worker, Outcome::default());
                completion.drop_kept(worker);
                queue.spare = Some(completion);
            }
        }
        let moved = before != queue.rounds.progress();
        match ended {
            Ok(true) => self.set_idle(worker, index),
            Ok(false) if moved => self.awaited.get_mut().touch(index),
            Ok(false) => return false,
            Err(error) => self.fail(worker, executor, index, &error),
        }
        true
    }

    /// Takes a queue that has no calls left off the busy list.
    #[inline(always)]
    fn set_idle(&mut self, worker: &mut Worker, index: usize) {
        let queue = &mut self.queues[index];
        let is_released = queue.is_released;
        if let Some(busy_index) = queue.busy_index.take() {
            self.busy.swap_remove(busy_index);
            if let Some(&moved) = self.busy.get(busy_index) {
                self.queues[moved].busy_index = Some(busy_index);
            }
            self.awaited.get_mut().touch(index);
        }
        if is_released {
            self.release(worker, index);
        }
    }

    /// The queue in which a call waits, and the call's signature.
    pub fn find(&self, id: CallId) -> Option<(usize, Signature)> {
        let mut queues = self.busy.iter().filter(|&&index| self.queues[index].name.context == id.context);
        queues.find_map(|&index| {
            Some((index, self.queues[index].calls.iter().find(|it| it.id == id)?.call.get().signature()))
        })
    }

    /// Fails a queue's pending and later calls, on this rank and at its partners.
    #[cold]
    pub fn fail(&mut self, worker: &mut Worker, executor: &mut Executor, index: usize, error: &Error) {
        let queue = &mut self.queues[index];
        let error = queue.failure.get_or_insert_with(|| error.clone()).clone();
        for Queued { id, call, completion, .. } in std::mem::take(&mut queue.calls) {
            let header = Header::new(Packet::Abort, id, call.get().signature(), 0);
            queue.rounds.partners().iter().for_each(|&partner| header.abort(worker, partner, &error));
            completion.finish(worker, error.clone());
        }
        executor.history.note_failure(queue.members.context, &error);
        if queue.setup == Setup::Running {
            executor.fail_all_of(worker, Owner::FlagQueue(index), &error);
        }
        self.set_idle(worker, index);
    }

    /// Fails the busy queues that a lost peer takes part in.
    pub fn lose(&mut self, worker: &mut Worker, executor: &mut Executor, peer: Rank, error: &Error) {
        let affected = self.busy.iter().copied().filter(|&index| self.queues[index].members.contains(peer));
        for index in affected.collect::<Vec<_>>() {
            self.fail(worker, executor, index, error);
        }
    }

    /// Closes a queue once its calls have ended. The memory of a failed one is leaked, since partners may still write.
    pub fn release(&mut self, worker: &mut Worker, index: usize) {
        let queue = &mut self.queues[index];
        queue.is_released = true;
        if !queue.calls.is_empty() || queue.setup == Setup::Running {
            return;
        }
        let Queue { name, rounds, setup, failure, .. } = self.queues.remove(index);
        if setup == Setup::NotStarted {
            worker.memory().free(rounds.into_block().0);
        } else if failure.is_none() {
            for &partner in rounds.partners() {
                if worker.check(partner).is_ok() {
                    worker.send(partner, &Header::new(Packet::Close, name, Signature::default(), 0), &[]);
                }
            }
            self.closing.entry(name).or_default().own = Some(rounds);
            self.note_closed(worker, name, 0);
        }
    }

    /// Notes that so many more partners have closed a queue, and frees its memory if everyone has.
    pub fn note_closed(&mut self, worker: &mut Worker, name: CallId, partners: usize) {
        let closing = self.closing.entry(name).or_default();
        closing.closed_partners += partners;
        if let Some(rounds) = closing.own.take_if(|rounds| closing.closed_partners >= rounds.partners().len()) {
            let (block, writes) = rounds.into_block();
            self.lingering.free(worker, block, writes);
            self.closing.remove(&name);
        }
    }

    /// The calls that wait in a queue, as far as they are `wanted`.
    pub fn pending(&self, wanted: &impl Fn(CallId) -> bool) -> impl Iterator<Item = Pending> {
        self.busy.iter().map(|&index| &self.queues[index]).flat_map(move |queue| {
            queue.waiting().filter(move |(it, _)| wanted(it.id)).map(|(it, peer)| Pending {
                call: it.id,
                signature: it.call.get().signature(),
                members: queue.members.clone(),
                awaited: peer.into_iter().collect(),
            })
        })
    }

    /// Names the partners that running calls wait for.
    pub fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        let of_queue = |index: usize, peers: &mut Vec<_>| {
            let peer = self.queues.get(index).and_then(|queue| queue.waiting().next()?.1);
            peers.extend(peer.map(|peer| (peer, Need::Arrival)));
        };
        self.awaited.borrow_mut().visit(of_queue, visit);
    }
}
