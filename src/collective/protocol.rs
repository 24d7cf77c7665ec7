//! The protocol: it starts operations, hands them their messages, and runs those that can move.

use super::{
    awaited::Awaited,
    call::{Call, Shape},
    compile::compile,
    inquiry::Inquiry,
    lane::{Closing, Lane, Short, Started, signature},
    members::Members,
    operation::{Operation, Pause, Shared, renew},
    persistent::Persistent,
    reduction::{Mode, Starter},
    schedule::Schedule,
    signature::{PARTITIONED, Signature},
    wire::{self, Head, Key},
};
use crate::{
    Error, Rank, Result,
    engine::{Activity, Callback, Channel, Installed, Need, Outcome, Protocol, Stall, Worker},
    error::error,
    fabric::split,
    group::Context,
};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::{cell::RefCell, collections::VecDeque, rc::Rc, sync::Arc};

/// The schedules that a team keeps.
const CACHED: usize = 8;
/// The latest calls that a team remembers, to name them in a mismatch.
const REMEMBERED: usize = 16;
/// The freed teams whose calls a rank remembers, so that it can refuse messages that come too late for them.
const RETIRED: usize = 256;
/// The lanes, and the writes, that one pass looks at.
pub(super) const LOOKS: usize = 64;
/// An idle slot keeps lists up to this size, and the first few keep any.
const IDLE_BYTES: usize = 1024;
const ROOMY_SLOTS: usize = 4;

/// What a rank keeps for a team that it has used.
#[derive(Default)]
pub(super) struct Ledger {
    /// The sequence number of the next call.
    pub next: u64,
    recent: [Signature; REMEMBERED],
    /// The latest first.
    schedules: Vec<(Shape, Rc<Schedule>)>,
    lane: Option<usize>,
    /// The loss of a rank that has ended a call here.
    pub loss: Option<Error>,
}

impl Ledger {
    /// Numbers a call.
    #[inline]
    pub fn record(&mut self, context: Context, signature: Signature) -> Key {
        self.recent[self.next as usize % REMEMBERED] = signature;
        self.next += 1;
        Key { context, sequence: self.next - 1, instance: 0 }
    }

    pub fn recall(&self, sequence: u64) -> Option<Signature> {
        let age = self.next.checked_sub(sequence)?;
        (1..=REMEMBERED as u64).contains(&age).then(|| self.recent[sequence as usize % REMEMBERED])
    }

    #[inline]
    pub fn schedule(&mut self, worker: &Worker, members: &Arc<Members>, call: &Call) -> Result<Rc<Schedule>> {
        let Some(shape) = call.shape() else { return compile(worker, members, call, None).map(Rc::new) };
        if let Some((_, schedule)) = self.schedules.iter().find(|(known, _)| *known == shape) {
            return Ok(schedule.clone());
        }
        let schedule = Rc::new(compile(worker, members, call, None)?);
        self.schedules.truncate(CACHED - 1);
        self.schedules.insert(0, (shape, schedule.clone()));
        Ok(schedule)
    }
}

/// The operations that this rank has started, or has heard of.
#[derive(Default)]
pub(super) struct Operations {
    pub slots: Vec<Operation>,
    free: Vec<usize>,
    pub by_key: FxHashMap<Key, usize>,
    /// Those that may be able to move.
    ready: VecDeque<usize>,
    started: usize,
    awaited: RefCell<Awaited>,
}

impl Operations {
    #[inline]
    pub fn find_or_add(&mut self, key: Key) -> &mut Operation {
        let id = *self.by_key.entry(key).or_insert_with(|| {
            let id = self.free.pop().unwrap_or(self.slots.len());
            if id == self.slots.len() {
                self.slots.push(Operation { id, ..Operation::default() });
            }
            self.slots[id].key = key;
            id
        });
        &mut self.slots[id]
    }

    /// Gives an operation its schedule. [`Collectives::launch`] must follow.
    #[inline]
    pub fn enter(&mut self, key: Key, schedule: Rc<Schedule>, plan: Option<usize>) -> &mut Operation {
        self.started += 1;
        let id = self.find_or_add(key).id;
        self.awaited.get_mut().touch(id);
        let operation = &mut self.slots[id];
        operation.transfers.clear();
        operation.transfers.resize(schedule.transfers.len(), Default::default());
        (operation.next, operation.open, operation.plan) = (0, schedule.transfers.len(), plan);
        operation.schedule = Some(schedule);
        renew(&mut operation.completion);
        operation
    }

    #[inline]
    pub fn remove(&mut self, id: usize) {
        self.by_key.remove(&self.slots[id].key);
        self.free.push(id);
    }

    #[inline]
    pub fn wake(&mut self, id: usize) {
        if !std::mem::replace(&mut self.slots[id].is_queued, true) {
            self.ready.push_back(id);
        }
    }

    pub fn running(&self) -> impl Iterator<Item = (&Operation, &Schedule)> {
        self.by_key.values().filter_map(|&id| Some((&self.slots[id], self.slots[id].schedule.as_deref()?)))
    }
}

/// The collective protocol of one rank.
#[derive(Default)]
pub struct Collectives {
    pub(super) ledgers: FxHashMap<Context, Box<Ledger>>,
    /// The freed teams that still have a ledger, oldest first.
    retired: VecDeque<Context>,
    pub(super) operations: Operations,
    pub(super) shared: Shared,
    pub(super) lanes: Slab<Lane>,
    /// Those that have turns.
    pub(super) busy_lanes: Vec<usize>,
    /// The place among them where the next pass begins, and the lane in which a turn last had to wait.
    pub(super) next_lane: usize,
    pub(super) latest_lane: usize,
    pub(super) awaited_by_lanes: RefCell<Awaited>,
    /// The program's reductions that the engine has yet to hear of.
    pub(super) callbacks: VecDeque<Callback>,
    pub(super) plans: Slab<Persistent>,
    /// By the key of the call that made them.
    pub(super) plan_ids: FxHashMap<Key, usize>,
    /// The partitioned plans that are in a round.
    pub(super) open_rounds: usize,
    pub(super) closing: FxHashMap<Key, Closing>,
    pub(super) inquiries: Vec<Inquiry>,
    pub(super) lost: Vec<(Rank, Error)>,
    /// The program has been given an error, so late messages are no news.
    pub(super) has_failed: bool,
}

// SAFETY: no `Rc` leaves it, and the buffers that it points to are lent to it, whichever thread drives it.
unsafe impl Send for Collectives {}

impl Collectives {
    /// # Safety
    /// The call's buffers are left alone until the request is done.
    #[inline(always)]
    pub(super) unsafe fn start_short(
        &mut self,
        worker: &mut Worker,
        members: &Arc<Members>,
        call: Option<Short>,
    ) -> Result<Started> {
        let context = members.context;
        let (sequence, lane) = match self.ledgers.get_mut(&context).and_then(|ledger| Some((ledger.lane?, ledger))) {
            Some((lane, ledger)) => (ledger.record(context, signature(call)).sequence, lane),
            None => self.open_team_lane(worker, members, signature(call))?,
        };
        // SAFETY: by this function's contract.
        Ok(unsafe { self.start_turn(worker, lane, Key { context, sequence, instance: 0 }, call) })
    }

    #[cold]
    fn open_team_lane(
        &mut self,
        worker: &mut Worker,
        members: &Arc<Members>,
        signature: Signature,
    ) -> Result<(u64, usize)> {
        let key = self.ledgers.entry(members.context).or_default().record(members.context, signature);
        let lane = self.open_lane(worker, members, key)?;
        self.ledgers.entry(members.context).or_default().lane = Some(lane);
        Ok((key.sequence, lane))
    }

    /// # Safety
    /// The call's buffers are left alone until the request is done.
    #[inline]
    pub(super) unsafe fn start(
        &mut self,
        worker: &mut Worker,
        members: &Arc<Members>,
        mode: Mode,
        call: &Call,
    ) -> Result<Started> {
        let context = members.context;
        let ledger = self.ledgers.entry(context).or_default();
        let schedule = ledger.schedule(worker, members, call)?;
        let operation = self.operations.enter(ledger.record(context, schedule.signature), schedule, None);
        // SAFETY: by this function's contract.
        unsafe { operation.bind(worker, &mut self.shared.pool, call, Starter::this_thread(mode)) };
        let id = operation.id;
        Ok(self.launch(worker, id))
    }

    /// Sets an operation going. A long one takes no step here, since the caller may have better things to do.
    #[inline]
    pub(super) fn launch(&mut self, worker: &mut Worker, id: usize) -> Started {
        let operation = &mut self.operations.slots[id];
        let schedule = operation.schedule.clone()?;
        let completion = operation.completion.clone();
        let mut pause = Ok(Pause::Blocked);
        if operation.error.is_some() || !self.lost.is_empty() {
            self.fail_at_start(worker, id, &schedule);
        }
        let operation = &mut self.operations.slots[id];
        if schedule.is_long {
            pause = Ok(Pause::Yielded);
        } else if operation.error.is_none() {
            pause = operation.run(&schedule, &mut self.shared, worker);
        }
        if !operation.early.is_empty() {
            self.replay(worker, id, |collectives, worker, from, head, body| {
                collectives.deliver(worker, id, from, head, body)
            });
            let operation = &mut self.operations.slots[id];
            if matches!(pause, Ok(Pause::Blocked)) && operation.error.is_none() {
                pause = operation.run(&schedule, &mut self.shared, worker);
            }
        }
        if matches!(pause, Ok(Pause::Yielded)) {
            worker.arm_handover();
        }
        self.follow(worker, id, pause);
        Some(completion)
    }

    /// Takes out the messages that came before an operation started.
    pub(super) fn replay(
        &mut self,
        worker: &mut Worker,
        id: usize,
        mut take: impl FnMut(&mut Self, &mut Worker, Rank, &Head, &[u8]),
    ) {
        let operation = &mut self.operations.slots[id];
        let (mut early, mut bytes) = (std::mem::take(&mut operation.early), std::mem::take(&mut operation.early_bytes));
        let mut rest = &bytes[..];
        for (from, len) in early.drain(..) {
            let message;
            (message, rest) = rest.split_at(len);
            if let Ok((head, body)) = split(message) {
                take(self, worker, from, &head, body);
            }
        }
        bytes.clear();
        let operation = &mut self.operations.slots[id];
        (operation.early, operation.early_bytes) = (early, bytes);
    }

    #[inline]
    fn deliver(&mut self, worker: &mut Worker, id: usize, from: Rank, head: &Head, body: &[u8]) {
        self.shared.credit.take(worker, from, head, body.len());
        let operation = &mut self.operations.slots[id];
        if let (Some(schedule), None) = (operation.schedule.clone(), &operation.error)
            && let Err(error) = operation.accept(&schedule, (from, head, body), &mut self.shared, worker)
        {
            self.fail(worker, id, &error, Some(from));
        }
    }

    /// Runs an operation that may be able to move.
    #[inline]
    pub(super) fn resume(&mut self, worker: &mut Worker, id: usize) {
        self.operations.awaited.get_mut().touch(id);
        let operation = &self.operations.slots[id];
        let (Some(schedule), false) = (operation.schedule.clone(), operation.is_calling) else { return };
        if operation.error.is_some() {
            self.end_if_drained(worker, id);
        } else {
            let pause = self.operations.slots[id].run(&schedule, &mut self.shared, worker);
            self.follow(worker, id, pause);
        }
    }

    #[inline]
    fn follow(&mut self, worker: &mut Worker, id: usize, pause: Result<Pause>) {
        match pause {
            Err(error) => self.fail(worker, id, &error, None),
            // Failing has woken it.
            Ok(_) if self.operations.slots[id].error.is_some() => {}
            Ok(Pause::Finished) => self.end(worker, id),
            Ok(Pause::Blocked) => {}
            Ok(Pause::Yielded) => self.operations.wake(id),
            Ok(Pause::Calls(step)) => self.call_reduction(id, step),
        }
    }

    /// Ends an operation that nothing touches any more, and frees its slot.
    #[inline]
    pub(super) fn end(&mut self, worker: &mut Worker, id: usize) {
        let operation = &mut self.operations.slots[id];
        let (key, error, lane, plan) = (operation.key, operation.error.take(), operation.lane.take(), operation.plan);
        operation.memory.release(worker, &mut self.shared.pool, error.is_none());
        operation.completion.finish(worker, Outcome { error: error.clone(), ..Outcome::default() });
        operation.completion.drop_kept(worker);
        if let Some(reducer) = operation.reducer.take().filter(|reducer| reducer.is_user()) {
            worker.drop_unlocked(reducer);
        }
        (operation.schedule, operation.has_company) = (None, false);
        operation.held.clear();
        if id >= ROOMY_SLOTS && operation.held.capacity() + operation.early_bytes.capacity() > IDLE_BYTES {
            (operation.held, operation.early_bytes) = (Vec::new(), Vec::new());
        }
        self.operations.remove(id);
        self.operations.started -= 1;
        self.operations.awaited.get_mut().touch(id);
        if let Some(lane) = lane {
            self.note_introduced(worker, lane, error);
        } else if let Some(plan) = plan {
            self.note_end(worker, plan, key, error);
        }
    }

    /// Forgets a team. Its pending operations and its plans go on.
    pub(super) fn retire(&mut self, worker: &mut Worker, context: Context) {
        let Some(ledger) = self.ledgers.get_mut(&context) else { return };
        ledger.schedules = Vec::new();
        if let Some(lane) = ledger.lane.take() {
            self.release_lane(worker, lane);
        }
        self.retired.push_back(context);
        if self.retired.len() > RETIRED
            && let Some(oldest) = self.retired.pop_front()
        {
            self.ledgers.remove(&oldest);
        }
    }

    /// Whether this rank has made the call, for a key that names no operation here.
    pub(super) fn is_past(&self, key: Key) -> bool {
        key.instance == 0 && self.ledgers.get(&key.context).is_some_and(|ledger| key.sequence < ledger.next)
    }

    #[inline]
    fn receive_transfer(&mut self, worker: &mut Worker, from: Rank, head: &Head, message: &[u8]) {
        let body = &message[size_of::<Head>()..];
        let operation = match self.operations.by_key.get(&head.key) {
            Some(&id) => &mut self.operations.slots[id],
            // The sender of a late partition learns of its round's failure from the partition that failed.
            None if self.is_past(head.key)
                || head.signature.form & PARTITIONED == 0 && self.has_started_instance(head.key) =>
            {
                let own = || self.ledgers.get(&head.key.context)?.recall(head.key.sequence);
                let is_spare = head.kind == wire::OFFER && head.signature.is_roomy();
                if is_spare && own().is_none_or(|own| own.agrees_with(head.signature)) {
                    return head.answer(worker, from, wire::ENDED);
                }
                let error = self.receive_late(worker, from, head, body.len());
                if let Some((lane, _)) = self.find_turn(head.key) {
                    self.fail_lane(worker, lane, &error);
                }
                return;
            }
            None => self.operations.find_or_add(head.key),
        };
        if operation.schedule.is_none() {
            operation.early.push((from, message.len()));
            return operation.early_bytes.extend_from_slice(message);
        }
        let id = operation.id;
        self.deliver(worker, id, from, head, body);
        self.operations.wake(id);
    }

    /// Forgets offers that came after their operation had ended, and were taken for early ones because its plan or team had
    /// been freed.
    fn withdraw_offers(&mut self, key: Key) {
        let Some(&id) = self.operations.by_key.get(&key) else { return };
        let operation = &mut self.operations.slots[id];
        if operation.schedule.is_none() {
            (operation.early, operation.early_bytes, operation.error) = Default::default();
            self.operations.remove(id);
        }
    }

    /// Runs the operations that can move. True if there were any.
    #[inline(never)]
    fn run_operations(&mut self, worker: &mut Worker) -> bool {
        for _ in 0..self.shared.writes.len().min(LOOKS) {
            match self.shared.writes.pop_front_if(|(sequence_number, ..)| worker.is_complete(*sequence_number)) {
                Some((_, id, transfer)) => {
                    self.operations.slots[id].complete(transfer);
                    self.operations.wake(id);
                }
                None => self.shared.writes.rotate_left(1),
            }
        }
        let ready = self.operations.ready.len();
        for _ in 0..ready {
            let Some(id) = self.operations.ready.pop_front() else { break };
            self.operations.slots[id].is_queued = false;
            self.resume(worker, id);
        }
        ready > 0
    }
}

impl Installed for Collectives {
    const CHANNEL: Channel = Channel::Collective;

    fn new(_: &Worker) -> Self {
        Self::default()
    }
}

impl Protocol for Collectives {
    fn receive(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<()> {
        let (head, body): (Head, _) = split(message)?;
        match head.kind {
            wire::DATA | wire::TAKEN | wire::OFFER | wire::WRITTEN | wire::LENGTH => {
                self.receive_transfer(worker, from, &head, message)
            }
            wire::ENDED => self.receive_ended(worker, from, &head),
            wire::WITHDRAW => self.withdraw_offers(head.key),
            wire::CREDIT => self.shared.credit.regain(from, head.ordinal),
            wire::CLOSE => self.note_closed(worker, head.key, 1),
            wire::ABORT => self.receive_abort(worker, from, &head, body),
            wire::ABORTED => self.receive_aborted(from, &head),
            wire::ASK => self.answer(worker, from, &head),
            wire::ANSWER => self.receive_answer(worker, from, &head, body),
            kind => return Err(error!(Internal, "a collective message of unknown kind {kind}")),
        }
        Ok(())
    }

    fn advance(&mut self, worker: &mut Worker) -> Activity {
        let has_work = !(self.operations.ready.is_empty() && self.shared.writes.is_empty());
        let moved = (has_work && self.run_operations(worker)) | self.run_lanes(worker);
        if self.callbacks.is_empty() { Activity::new(moved, self.is_busy()) } else { Activity::Calls }
    }

    fn next_callback(&mut self) -> Option<Callback> {
        self.callbacks.pop_front()
    }

    #[inline]
    fn is_busy(&self) -> bool {
        self.operations.started + self.busy_lanes.len() + self.open_rounds > 0
    }

    fn is_settled(&self) -> bool {
        self.operations.started == 0 && self.busy_lanes.is_empty()
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        let of_operation = |id: usize, peers: &mut Vec<_>| {
            let operation = &self.operations.slots[id];
            let Some(schedule) = &operation.schedule else { return };
            // A peer with a short operation pending soon looks by itself; one that has not entered has nothing to do.
            let is_urgent = schedule.is_long && operation.has_company || operation.error.is_some();
            let need = if is_urgent { Need::Service } else { Need::Arrival };
            peers.extend(operation.awaited(schedule).map(|peer| (peer, need)));
        };
        self.operations.awaited.borrow_mut().visit(of_operation, visit);
        let of_lane = |id: usize, peers: &mut Vec<_>| {
            let peer = self.lanes.get(id).and_then(|lane| lane.waiting().next()?.1);
            peers.extend(peer.map(|peer| (peer, Need::Arrival)));
        };
        self.awaited_by_lanes.borrow_mut().visit(of_lane, visit);
    }

    fn describe(&mut self, worker: &mut Worker, stall: &mut Stall) {
        self.describe_rounds(stall);
        self.inquire(worker, stall);
    }

    fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        self.lose(worker, peer, error);
    }
}
