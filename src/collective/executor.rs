//! The operations of one rank: it starts them, hands them their packets, and runs those that can move.
//!
//! An operation that cannot move is on no list that a pass goes through. A packet or a completed write queues it again.

use super::{
    awaited::Awaited,
    call::Call,
    direct,
    history::{History, has_left},
    members::Members,
    memory::{Leased, Lent, Unleased},
    operation::{Arguments, Ended, Operation, Owner, Pause, Shared, Started},
    schedule::Schedule,
    signature::{CallId, Signature},
    wire::{Header, Packet},
    work::{Mode, Returned, Starter, UnlockedStep},
};
use crate::{
    Error, ErrorKind, Rank, Result,
    datatype::Reducer,
    engine::{Completion, Need, Worker},
    group::Context,
};
use rustc_hash::FxHashMap;
use std::{cell::RefCell, collections::VecDeque, rc::Rc, sync::Arc};

/// An idle slot keeps lists of up to this many bytes. The first few slots keep lists of any size.
const IDLE_BYTES: usize = 1024;
const UNLIMITED_SLOTS: usize = 4;
/// The most watched receives that one pass looks at.
const WATCHES_PER_PASS: usize = 64;

#[inline(always)]
fn enqueue(ready: &mut VecDeque<usize>, operation: &mut Operation) {
    if !std::mem::replace(&mut operation.is_queued, true) {
        ready.push_back(operation.slot);
    }
}

/// What an operation needs to have done outside the lock.
pub(super) enum Unlocked {
    Register(Unleased),
    Step(UnlockedStep),
}

pub(super) struct Executor {
    pub history: History,
    slots: Vec<Operation>,
    free: Vec<usize>,
    /// The slots of the operations that this rank has started, or has received packets for.
    by_call: FxHashMap<CallId, usize>,
    /// The slots of the operations that may be able to move.
    ready: VecDeque<usize>,
    /// The number of operations that have been started and have not ended.
    pub started: usize,
    awaited: RefCell<Awaited>,
    shared: Shared,
    /// The work that waits to be run outside the lock, each with the slot of its operation.
    pub unlocked: VecDeque<(usize, Unlocked)>,
}

impl Executor {
    pub fn new(worker: &Worker) -> Self {
        let (history, slots, free, by_call, ready, awaited, unlocked) = Default::default();
        Self { history, slots, free, by_call, ready, started: 0, awaited, shared: Shared::new(worker), unlocked }
    }

    #[inline(always)]
    pub fn find(&self, call: CallId) -> Option<&Operation> {
        if self.by_call.is_empty() { None } else { self.by_call.get(&call).map(|&slot| &self.slots[slot]) }
    }

    pub fn operation(&self, slot: usize) -> &Operation {
        &self.slots[slot]
    }

    #[inline]
    pub fn find_or_add(&mut self, call: CallId) -> &mut Operation {
        let slot = *self.by_call.entry(call).or_insert_with(|| {
            let slot = self.free.pop().unwrap_or(self.slots.len());
            if slot == self.slots.len() {
                self.slots.push(Operation::new(slot));
            }
            self.slots[slot].call = call;
            slot
        });
        &mut self.slots[slot]
    }

    #[inline]
    fn remove(&mut self, slot: usize) {
        self.by_call.remove(&self.slots[slot].call);
        self.free.push(slot);
    }

    pub fn running(&self) -> impl Iterator<Item = (&Operation, &Schedule)> {
        self.by_call.values().filter_map(|&slot| Some((&self.slots[slot], &**self.slots[slot].schedule()?)))
    }

    #[inline]
    fn wake(&mut self, slot: usize) {
        enqueue(&mut self.ready, &mut self.slots[slot]);
    }

    /// Starts a call that no plan has made. A blocking one takes the fast path if it can, on which each wait makes so
    /// many further `polls`.
    #[inline(never)]
    pub fn start_call(
        &mut self,
        worker: &mut Worker,
        members: &Arc<Members>,
        call: Lent<&Call>,
        (mode, polls): (Mode, u32),
    ) -> Result<Started> {
        let calls = self.history.of(members.context);
        let schedule = calls.cache.schedule(worker, members, &call)?;
        let id = calls.record(members.context, schedule.signature);
        let is_direct = mode == Mode::Blocking
            && schedule.is_direct
            && !call.reducer.as_ref().is_some_and(Reducer::is_user)
            && !self.history.has_losses()
            && self.find(id).is_none();
        let mut paused = None;
        if is_direct {
            paused = direct::run(worker, &mut self.shared, (id, &schedule), call, polls);
            if paused.is_none() {
                return Ok(None);
            }
        }
        let arguments = Arguments { paused, ..Arguments::new(call, Starter::this_thread(mode)) };
        Ok(Some(self.start(worker, (id, Owner::Nobody), schedule, Ok(arguments)).0))
    }

    /// Starts an operation. With an error for its arguments, it only tells its peers of that error.
    pub fn start(
        &mut self,
        worker: &mut Worker,
        (call, owner): (CallId, Owner),
        schedule: Rc<Schedule>,
        arguments: Result<Arguments>,
    ) -> (Arc<Completion>, Option<Ended>) {
        let (slot, is_long) = (self.find_or_add(call).slot, schedule.is_long);
        let operation = &mut self.slots[slot];
        operation.owner = owner;
        if let Some(buffers) = operation.begin(worker, &mut self.shared.pool, schedule, arguments) {
            self.unlocked.push_back((slot, Unlocked::Register(buffers)));
            worker.hints().arm_handover();
        }
        (operation.completion.clone(), self.launch(worker, slot, is_long))
    }

    /// A long operation takes no step here, so that a nonblocking call returns at once.
    #[inline]
    fn launch(&mut self, worker: &mut Worker, slot: usize, is_long: bool) -> Option<Ended> {
        self.started += 1;
        self.shared.worked = 0;
        self.awaited.get_mut().touch(slot);
        if self.slots[slot].error.is_some() || self.history.has_losses() {
            self.fail_at_start(worker, slot);
        }
        let mut pause = if is_long { Ok(Pause::Yielded) } else { self.slots[slot].run(worker, &mut self.shared) };
        if !self.slots[slot].unexpected.is_empty() {
            let mut unexpected = std::mem::take(&mut self.slots[slot].unexpected);
            unexpected.drain(|from, header, body| self.deliver(worker, slot, from, header, body));
            self.slots[slot].unexpected = unexpected;
            if matches!(pause, Ok(Pause::Blocked)) {
                pause = self.slots[slot].run(worker, &mut self.shared);
            }
        }
        if matches!(pause, Ok(Pause::Yielded | Pause::Unlock(_))) {
            worker.hints().arm_handover();
        }
        self.follow_up(worker, slot, pause)
    }

    #[inline]
    fn deliver(&mut self, worker: &mut Worker, slot: usize, from: Rank, header: &Header, body: &[u8]) {
        self.shared.consume(worker, from, header, body.len());
        if let Err(error) = self.slots[slot].receive(worker, &mut self.shared, from, header, body) {
            self.fail(worker, slot, &error, Some(from));
        }
    }

    /// Hands a packet to the operation in a slot, or stores it until that operation is started.
    #[inline]
    pub fn receive(&mut self, worker: &mut Worker, slot: usize, from: Rank, header: &Header, packet: &[u8]) {
        if self.slots[slot].schedule().is_none() {
            return self.slots[slot].unexpected.push(from, packet);
        }
        self.deliver(worker, slot, from, header, &packet[size_of::<Header>()..]);
        self.wake(slot);
    }

    pub fn forget_credit(&mut self, peer: Rank) {
        self.shared.credits.forget(peer);
    }

    pub fn receive_credit(&mut self, from: Rank, header: &Header) {
        self.shared.credits.refund(from, header.index);
    }

    pub fn receive_about_slots(&mut self, worker: &mut Worker, from: Rank, header: &Header, body: &[u8]) -> Result<()> {
        self.shared.slots.receive(worker, from, header, body, self.history.next(header.call.context))
    }

    pub fn close_slots(&mut self, worker: &mut Worker, context: Context) {
        self.shared.slots.close(worker, context);
    }

    /// Looks for the data of some of the watched receives.
    #[inline(never)]
    fn poll_watched(&mut self, worker: &mut Worker) {
        for _ in 0..self.shared.slots.watched.len().min(WATCHES_PER_PASS) {
            let Some(watch) = self.shared.slots.watched.pop_front() else { break };
            let operation = &mut self.slots[watch.operation];
            if operation.call == watch.call
                && operation.expects(watch.peer, 0)
                && let Some(record) = self.shared.slots.take(worker, watch)
            {
                if let Err(error) = operation.receive_record(worker, &mut self.shared, watch.peer, &record) {
                    self.fail(worker, watch.operation, &error, Some(watch.peer));
                }
                self.wake(watch.operation);
            }
        }
    }

    #[inline(always)]
    pub fn has_work(&self) -> bool {
        !(self.ready.is_empty()
            && self.shared.writes.is_empty()
            && self.shared.streams.is_empty()
            && self.shared.slots.watched.is_empty())
    }

    /// Begins a pass. Returns how many operations may be able to move in it, and whether a stream has moved.
    #[inline]
    pub fn begin_pass(&mut self, worker: &mut Worker) -> (usize, bool) {
        let mut complete = |_: &mut Worker, (slot, transfer): (usize, usize)| {
            self.slots[slot].complete(transfer);
            enqueue(&mut self.ready, &mut self.slots[slot]);
        };
        self.shared.writes.poll(worker, &mut complete);
        let streamed = !self.shared.streams.is_empty() && self.shared.streams.advance(worker, complete);
        if !self.shared.slots.watched.is_empty() {
            self.poll_watched(worker);
        }
        self.shared.worked = 0;
        (self.ready.len(), streamed)
    }

    /// The slot of the next operation that may be able to move, unless this pass has worked long enough.
    #[inline]
    pub fn next_ready(&mut self) -> Option<usize> {
        let slot = self.ready.pop_front_if(|_| !self.shared.is_over_budget())?;
        self.slots[slot].is_queued = false;
        Some(slot)
    }

    /// Runs an operation as far as it can go.
    #[inline]
    pub fn resume(&mut self, worker: &mut Worker, slot: usize) -> Option<Ended> {
        self.awaited.get_mut().touch(slot);
        if self.slots[slot].error.is_some() {
            return self.end_if_drained(worker, slot);
        }
        let pause = self.slots[slot].run(worker, &mut self.shared);
        self.follow_up(worker, slot, pause)
    }

    /// Resumes an operation whose buffers have been registered outside the lock.
    pub fn take_leases(&mut self, worker: &mut Worker, slot: usize, leased: Leased) -> Option<Ended> {
        self.slots[slot].take_leases(worker, leased);
        self.shared.worked = 0;
        self.resume(worker, slot)
    }

    /// Resumes an operation behind the step that has run outside the lock.
    pub fn relock(&mut self, worker: &mut Worker, slot: usize, returned: Returned) -> Option<Ended> {
        if let Err(error) = self.slots[slot].relock(worker, returned) {
            self.fail(worker, slot, &error, None);
        }
        self.shared.worked = 0;
        self.resume(worker, slot)
    }

    #[inline]
    fn follow_up(&mut self, worker: &mut Worker, slot: usize, pause: Result<Pause>) -> Option<Ended> {
        match pause {
            Err(error) => self.fail(worker, slot, &error, None),
            // Failing has queued it.
            Ok(_) if self.slots[slot].error.is_some() => {}
            Ok(Pause::Finished) => return self.end(worker, slot),
            Ok(Pause::Blocked) => {}
            Ok(Pause::Yielded) => self.wake(slot),
            Ok(Pause::Unlock(step)) => self.unlocked.push_back((slot, Unlocked::Step(self.slots[slot].unlock(step)))),
        }
        None
    }

    #[inline]
    fn end(&mut self, worker: &mut Worker, slot: usize) -> Option<Ended> {
        let ended = self.slots[slot].end(worker, &mut self.shared.pool);
        if slot >= UNLIMITED_SLOTS {
            self.slots[slot].shrink(IDLE_BYTES);
        }
        self.remove(slot);
        self.started -= 1;
        self.awaited.get_mut().touch(slot);
        ended
    }

    #[cold]
    fn end_if_drained(&mut self, worker: &mut Worker, slot: usize) -> Option<Ended> {
        if self.slots[slot].is_drained() { self.end(worker, slot) } else { None }
    }

    /// Fails a started operation, unless it has failed before, and tells `witness` too. It ends in a later pass.
    #[cold]
    pub fn fail(&mut self, worker: &mut Worker, slot: usize, error: &Error, witness: Option<Rank>) {
        if self.slots[slot].fail(worker, error, witness) {
            self.history.note_failure(self.slots[slot].call.context, error);
            self.wake(slot);
        }
    }

    /// Fails the started operations of one owner.
    #[cold]
    pub fn fail_all_of(&mut self, worker: &mut Worker, owner: Owner, error: &Error) {
        let slots: Vec<_> = self.running().filter(|(it, _)| it.owner == owner).map(|(it, _)| it.slot).collect();
        slots.into_iter().for_each(|slot| self.fail(worker, slot, error, None));
    }

    /// Fails an operation whose memory could not be had, that a peer has aborted, or one of whose ranks is lost.
    #[cold]
    fn fail_at_start(&mut self, worker: &mut Worker, slot: usize) {
        let loss = self.slots[slot].schedule().and_then(|schedule| self.history.loss_among(&schedule.members));
        if let Some(error) = self.slots[slot].error.take().or(loss) {
            self.fail(worker, slot, &error, None);
        }
    }

    /// Refuses what has come for a flag collective, which takes no packets.
    ///
    /// Returns the error that the flag collective has, or else the one that the packets amount to.
    #[cold]
    pub fn refuse_unexpected(
        &mut self,
        worker: &mut Worker,
        call: CallId,
        own: Signature,
        error: Option<Error>,
    ) -> Option<Error> {
        let Some(&slot) = self.by_call.get(&call) else { return error };
        let mut error = error.or(self.slots[slot].error.take());
        if let Some(error) = &error {
            self.history.note_failure(call.context, error);
        }
        std::mem::take(&mut self.slots[slot].unexpected).drain(|from, header, body| {
            error.get_or_insert(self.refuse(worker, from, header, body.len(), Some(own)));
        });
        self.remove(slot);
        error
    }

    /// Refuses a packet with `len` bytes of body, because its call has ended here or is the pending `flag_collective`.
    #[cold]
    pub fn refuse(
        &mut self,
        worker: &mut Worker,
        from: Rank,
        header: &Header,
        len: usize,
        flag_collective: Option<Signature>,
    ) -> Error {
        let error = self.history.explain_late((worker.rank(), flag_collective), from, header);
        // The program gets no error for a call that has ended, so this is all that it hears of the mistake.
        let is_news = !self.history.has_failed && flag_collective.is_none() && header.index == 0;
        if is_news && error.kind() != ErrorKind::PeerLost {
            log::warn!("{error}");
        }
        Header::new(Packet::Abort, header.call, header.signature, 0).abort(worker, from, &error);
        self.shared.consume(worker, from, header, len);
        error
    }

    #[cold]
    pub fn receive_aborted(&mut self, from: Rank, header: &Header) {
        if let Some(&slot) = self.by_call.get(&header.call) {
            self.slots[slot].note_reply(from);
            self.wake(slot);
        }
    }

    /// Fails an operation that still waits for a block from a peer that has ended its part.
    #[cold]
    pub fn receive_ended(&mut self, worker: &mut Worker, from: Rank, header: &Header) {
        if let Some(operation) = self.find(header.call).filter(|operation| operation.expects(from, header.index)) {
            self.fail(worker, operation.slot, &has_left(from, header.signature, worker.rank()), None);
        }
    }

    /// Forgets a clear-to-send that came after its operation had ended. It was taken for an unexpected one, because the
    /// operation's plan or communicator had been freed.
    pub fn receive_withdraw(&mut self, call: CallId) {
        if let Some(slot) = self.find(call).filter(|operation| operation.schedule().is_none()).map(|it| it.slot) {
            (self.slots[slot].unexpected, self.slots[slot].error) = Default::default();
            self.remove(slot);
        }
    }

    /// Fails the operations that a lost peer takes part in. Returns those that have ended and have an owner.
    #[cold]
    pub fn lose(&mut self, worker: &mut Worker, peer: Rank, error: &Error) -> Vec<Ended> {
        self.history.note_loss(peer, error);
        let running = self.running().filter(|(_, schedule)| schedule.members.contains(peer));
        let affected: Vec<_> = running.map(|(operation, _)| operation.slot).collect();
        self.shared
            .writes
            .remove_peer(peer)
            .chain(self.shared.streams.remove_peer(peer))
            .for_each(|(slot, transfer)| self.slots[slot].complete(transfer));
        let fail = |slot| {
            self.fail(worker, slot, error, None);
            self.slots[slot].note_loss(peer);
            // There may be no further pass, if the engine is closing.
            self.end_if_drained(worker, slot)
        };
        affected.into_iter().filter_map(fail).collect()
    }

    /// Names the peers that operations wait for.
    pub fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        let of_operation = |slot: usize, peers: &mut Vec<_>| {
            let operation = &self.slots[slot];
            let Some(schedule) = operation.schedule() else { return };
            // Waking a peer is of no use if it has not entered, or if the operation is so short that it polls soon.
            let is_urgent = schedule.is_long && operation.peer_has_entered || operation.error.is_some();
            let need = if is_urgent { Need::Service } else { Need::Arrival };
            peers.extend(operation.awaited().map(|peer| (peer, need)));
        };
        self.awaited.borrow_mut().visit(of_operation, visit);
    }
}
