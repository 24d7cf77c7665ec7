//! One started schedule: its steps, and how it fails.
//!
//! A failed operation sends an abort to the peers that it still had transfers with. They fail in turn, so nobody waits
//! for it. It ends when nothing can touch its buffers any more: its writes have left, every peer that held a
//! clear-to-send has replied, and no step of it runs outside the lock.

#![allow(unsafe_code)]

mod shared;
mod transfers;
mod unexpected;

pub(super) use shared::Shared;

use super::{
    call::Call,
    memory::{Leased, Lent, Memory, Pool, Registrations, Unleased},
    schedule::{Direction, LocalStep, Schedule, Step, Transfer},
    signature::CallId,
    wire::{self, Header, Packet},
    work::{Returned, Starter, UnlockedStep},
};
use crate::{
    Error, Rank, Result,
    datatype::Reducer,
    engine::{Completion, Outcome, Worker},
    error::ensure,
    memory::Block,
    sync::thread_id,
    transfer::Method,
};
use std::{rc::Rc, sync::Arc};
use unexpected::Unexpected;

/// Before a local step of at least this length, the operation yields once, so that what it has posted leaves first.
const YIELD_FROM: usize = 32 << 10;
/// A local step of at least this length runs outside the engine's lock.
const UNLOCKED_FROM: usize = 256 << 10;

/// The completion of a call, or `None` if the call has already ended.
pub(super) type Started = Option<Arc<Completion>>;

/// Makes a completion pending again, or takes a new one if the last request still refers to it.
#[inline(always)]
pub(super) fn renew(completion: &mut Arc<Completion>) {
    match Arc::get_mut(completion) {
        Some(unshared) => *unshared = Completion::default(),
        None => *completion = Completion::new(),
    }
}

/// Who has to hear of the end of an operation, besides its request.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Owner {
    #[default]
    Nobody,
    /// The queue of flag collectives that the operation sets up.
    FlagQueue(usize),
    Plan(usize),
}

/// The end of an operation that has an owner.
pub(super) struct Ended {
    pub owner: Owner,
    pub call: CallId,
    pub error: Option<Error>,
}

#[derive(Default)]
enum Phase {
    /// This rank has not started it. Packets for it are unexpected, and are stored.
    #[default]
    Unexpected,
    Running(Rc<Schedule>),
    /// Its next step, or the registering of its buffers, runs outside the lock. Until that returns, the operation takes no
    /// step and cannot end.
    Unlocked(Rc<Schedule>),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum TransferState {
    #[default]
    Idle,
    /// The schedule has not got to it, but the peer's clear-to-send or some of its data is stored.
    Stored,
    /// The schedule has not got to it, but all of its data is stored.
    StoredWhole,
    /// It waits for the peer.
    Started,
    Writing,
    Done,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    state: TransferState,
    /// The bytes of an eager transfer that have come.
    received: usize,
    /// Where its clear-to-send or its data lies in [`Operation::stored`].
    stored_at: usize,
}

/// Why an operation has stopped taking steps.
pub(super) enum Pause {
    Finished,
    /// A packet or a completed write will wake it.
    Blocked,
    /// It can go on in the next pass.
    Yielded,
    /// Its next step is long or calls the program, so it must run outside the lock.
    Unlock(LocalStep),
}

/// A slot for an operation. Its lists keep their capacity from one operation to the next.
#[derive(Default)]
pub(super) struct Operation {
    pub slot: usize,
    pub call: CallId,
    pub owner: Owner,
    phase: Phase,
    pub unexpected: Unexpected,
    next_step: usize,
    /// The bytes of the next reduction that were combined as they came.
    combined: usize,
    transfers: Vec<Progress>,
    /// The number of transfers that are not done.
    unfinished: usize,
    /// What has come for transfers that the schedule has not got to.
    stored: Vec<u8>,
    memory: Memory,
    reducer: Option<Reducer>,
    pub starter: Starter,
    pub completion: Arc<Completion>,
    /// The slot is on the executor's list of operations that may be able to move.
    pub is_queued: bool,
    /// Some peer is known to have entered.
    pub peer_has_entered: bool,
    /// The first error, this rank's or a peer's. It can come in any phase.
    pub error: Option<Error>,
    /// The peers that have yet to reply to its abort.
    awaited_replies: Vec<Rank>,
}

impl Operation {
    pub fn new(slot: usize) -> Self {
        Self { slot, ..Self::default() }
    }

    /// `None` until this rank starts it.
    #[inline(always)]
    pub fn schedule(&self) -> Option<&Rc<Schedule>> {
        match &self.phase {
            Phase::Unexpected => None,
            Phase::Running(schedule) | Phase::Unlocked(schedule) => Some(schedule),
        }
    }

    /// The schedule, if the operation may take a step now.
    #[inline(always)]
    pub fn runnable(&self) -> Option<Rc<Schedule>> {
        if let (Phase::Running(schedule), None) = (&self.phase, &self.error) { Some(schedule.clone()) } else { None }
    }

    /// Starts the operation on a schedule of the call's shape. If that cannot be done, it gets an error.
    ///
    /// If it gives buffers that must be registered, it pauses until [`Operation::take_leases`].
    #[inline(always)]
    pub fn begin(
        &mut self,
        worker: &mut Worker,
        pool: &mut Pool,
        schedule: Rc<Schedule>,
        arguments: Result<Arguments>,
    ) -> Option<Unleased> {
        self.transfers.clear();
        self.transfers.resize(schedule.transfers.len(), Progress::default());
        (self.next_step, self.combined, self.unfinished) = (0, 0, schedule.transfers.len());
        renew(&mut self.completion);
        match arguments {
            Err(error) => self.error = Some(error),
            Ok(Arguments { call, starter, registrations, paused }) => {
                if let Some(paused) = paused {
                    self.go_on_from(worker, pool, paused);
                }
                self.starter = starter;
                self.reducer.clone_from(&call.reducer);
                match self.memory.bind(worker, pool, call, &schedule) {
                    Ok(()) => registrations.into_iter().for_each(|kept| self.memory.adopt(kept)),
                    Err(error) => _ = self.error.get_or_insert(error),
                }
            }
        }
        let needs_leases = schedule.registers && self.error.is_none() && worker.memory().registry.is_slow();
        let unleased = if needs_leases { self.memory.find_leases(worker, &schedule.usage) } else { None };
        self.phase = if unleased.is_some() { Phase::Unlocked(schedule) } else { Phase::Running(schedule) };
        unleased
    }

    #[inline(never)]
    fn go_on_from(&mut self, worker: &mut Worker, pool: &mut Pool, paused: Paused) {
        let Paused { next_step, combined, started, open, partial, scratch } = paused;
        (self.next_step, self.combined) = (next_step, combined);
        for id in 0..started {
            match open >> id & 1 {
                0 => self.complete(id),
                _ => self.transfers[id].state = TransferState::Started,
            }
        }
        self.transfers.get_mut(partial.0).into_iter().for_each(|progress| progress.received = partial.1);
        scratch.into_iter().for_each(|scratch| self.memory.adopt_scratch(worker, pool, scratch));
    }

    /// Lets the operation take its first step, now that its buffers are registered.
    pub fn take_leases(&mut self, worker: &mut Worker, leased: Leased) {
        self.memory.keep_leases(worker, leased);
        if let Phase::Unlocked(schedule) = std::mem::take(&mut self.phase) {
            self.phase = Phase::Running(schedule);
        }
    }

    /// Takes steps until one has to wait.
    #[inline]
    pub fn run(&mut self, worker: &mut Worker, shared: &mut Shared) -> Result<Pause> {
        let Some(schedule) = &self.runnable() else { return Ok(Pause::Blocked) };
        let mut should_yield = false;
        while let Some(step) = schedule.steps.get(self.next_step) {
            match *step {
                Step::Start(id) => {
                    self.start(worker, shared, schedule, id)?;
                    should_yield = true;
                }
                Step::StartWithSlots(id) => self.start_with_slots(worker, shared, schedule, id)?,
                Step::Wait(id) | Step::WaitToCombine(id) if self.transfers[id].state == TransferState::Done => {}
                Step::Wait(_) | Step::WaitToCombine(_) => return Ok(Pause::Blocked),
                Step::Local(step) => {
                    let step = step.after(self.combined);
                    let len = step.len();
                    if len >= UNLOCKED_FROM || self.calls_program(step) {
                        return Ok(Pause::Unlock(step));
                    }
                    if len >= YIELD_FROM && should_yield || shared.is_over_budget() {
                        return Ok(Pause::Yielded);
                    }
                    // SAFETY: the memory is bound, and the schedule has waited for the transfers that use the spans.
                    unsafe { self.memory.resolve(step).run(self.reducer.as_ref(), self.starter.float_mode) };
                    should_yield |= len >= YIELD_FROM;
                    (shared.worked, self.combined) = (shared.worked + len, 0);
                }
            }
            self.next_step += 1;
        }
        Ok(if self.unfinished == 0 { Pause::Finished } else { Pause::Blocked })
    }

    #[inline(always)]
    fn calls_program(&self, step: LocalStep) -> bool {
        matches!(step, LocalStep::Combine { .. }) && self.reducer.as_ref().is_some_and(Reducer::is_user)
    }

    /// Pauses the operation until the step that [`Operation::run`] stopped at has been run by someone else.
    pub fn unlock(&mut self, step: LocalStep) -> UnlockedStep {
        if let Phase::Running(schedule) = std::mem::take(&mut self.phase) {
            self.phase = Phase::Unlocked(schedule);
        }
        // SAFETY: the schedule has waited for the transfers that use the step's spans. The operation starts no other
        // transfer, and keeps its memory, until it gets the `Returned`.
        unsafe { UnlockedStep::new(self.memory.resolve(step), &self.reducer, self.starter.float_mode) }
    }

    /// Lets the operation go on behind the step that has run outside the lock. An error fails the operation.
    pub fn relock(&mut self, worker: &Worker, returned: Returned) -> Result<()> {
        if let Phase::Unlocked(schedule) = std::mem::take(&mut self.phase) {
            if matches!(schedule.steps[self.next_step], Step::Local(step) if self.calls_program(step)) {
                // A thread that has taken over from the starter also runs the next reduction, without waiting again.
                self.starter.thread = self.starter.thread.map(|_| thread_id());
            }
            self.phase = Phase::Running(schedule);
        }
        (self.next_step, self.combined) = (self.next_step + 1, 0);
        ensure!(!returned.has_panicked, Operation, "the reduction panicked or threw an exception on {}", worker.rank());
        Ok(())
    }

    #[inline]
    pub fn complete(&mut self, id: usize) {
        self.transfers[id].state = TransferState::Done;
        self.unfinished -= 1;
    }

    /// Whether it has yet to receive a transfer from a peer.
    pub fn expects(&self, peer: Rank, index: u32) -> bool {
        let id = self.schedule().and_then(|schedule| schedule.find(peer, Direction::Receive, index));
        id.is_some_and(|id| self.transfers[id].state != TransferState::Done)
    }

    fn transfers(&self) -> impl Iterator<Item = (&Transfer, TransferState)> {
        let transfers = self.schedule().into_iter().flat_map(|schedule| &schedule.transfers);
        transfers.zip(self.transfers.iter().map(|progress| progress.state))
    }

    /// The peers that it cannot go on without.
    pub fn awaited(&self) -> impl Iterator<Item = Rank> {
        let waits = |state| state == TransferState::Writing || state == TransferState::Started && self.error.is_none();
        let peers = self.transfers().filter(move |&(_, state)| waits(state)).map(|(transfer, _)| transfer.peer);
        peers.chain(self.awaited_replies.iter().copied())
    }

    /// Fails a started operation, and tells its peers and `witness`. False if it is not started or has failed before.
    #[cold]
    pub fn fail(&mut self, worker: &mut Worker, error: &Error, witness: Option<Rank>) -> bool {
        let (Some(schedule), None) = (self.schedule(), &self.error) else { return false };
        let header = Header::new(Packet::Abort, self.call, schedule.signature, 0);
        self.error = Some(error.clone());
        let unfinished = self.transfers().filter(|&(_, state)| state != TransferState::Done);
        let peers = unfinished.map(|(it, state)| {
            (
                it.peer,
                it.direction == Direction::Receive && it.method != Method::Eager && state == TransferState::Started,
            )
        });
        let mut peers: Vec<_> = peers.chain(witness.map(|peer| (peer, false))).collect();
        peers.sort_unstable_by_key(|&(peer, may_write)| (peer, !may_write));
        peers.dedup_by_key(|(peer, _)| *peer);
        for (peer, may_write) in peers {
            let mut header = header;
            header.flags = if may_write { wire::WANTS_REPLY } else { 0 };
            if worker.check(peer).is_ok() {
                header.abort(worker, peer, error);
                self.awaited_replies.extend(may_write.then_some(peer));
            } else if may_write {
                self.memory.abandon();
            }
        }
        true
    }

    /// Notes that a peer has replied to its abort.
    pub fn note_reply(&mut self, peer: Rank) {
        self.awaited_replies.retain(|&other| other != peer);
    }

    /// Stops waiting for a lost peer's reply to its abort.
    pub fn note_loss(&mut self, peer: Rank) {
        if self.awaited_replies.contains(&peer) {
            self.note_reply(peer);
            self.memory.abandon();
        }
    }

    /// Whether it has failed, and nothing touches its buffers any more.
    #[cold]
    pub fn is_drained(&self) -> bool {
        matches!((&self.phase, &self.error), (Phase::Running(_), Some(_)))
            && self.awaited_replies.is_empty()
            && self.transfers.iter().all(|progress| progress.state != TransferState::Writing)
    }

    /// Ends an operation that has finished or is drained, and completes its request.
    #[inline(always)]
    pub fn end(&mut self, worker: &mut Worker, pool: &mut Pool) -> Option<Ended> {
        let error = self.error.take();
        self.memory.release(worker, pool);
        self.completion.finish(worker, Outcome { error: error.clone(), ..Outcome::default() });
        self.completion.drop_kept(worker);
        if let Some(reducer) = self.reducer.take().filter(Reducer::is_user) {
            worker.hints().drop_unlocked(reducer);
        }
        (self.phase, self.peer_has_entered) = (Phase::Unexpected, false);
        self.stored.clear();
        (self.owner != Owner::Nobody).then_some(Ended { owner: self.owner, call: self.call, error })
    }

    /// Frees the lists of an idle slot, if they hold more than `bytes`.
    #[inline]
    pub fn shrink(&mut self, bytes: usize) {
        if self.stored.capacity() + self.unexpected.capacity() > bytes {
            (self.stored, self.unexpected) = Default::default();
        }
    }
}

/// What an operation works on.
pub(super) struct Arguments<'a> {
    pub call: Lent<&'a Call>,
    pub starter: Starter,
    /// The registrations that a plan has made beforehand.
    pub registrations: Option<&'a Registrations>,
    pub paused: Option<Paused>,
}

impl<'a> Arguments<'a> {
    #[inline(always)]
    pub fn new(call: Lent<&'a Call>, starter: Starter) -> Self {
        Self { call, starter, registrations: None, paused: None }
    }
}

/// How far a call has got on the fast path.
#[derive(Default)]
pub(super) struct Paused {
    pub next_step: usize,
    /// The bytes of the next reduction that were combined as they came.
    pub combined: usize,
    /// So many transfers have started. They are done, except for the receives that have a bit in `open`.
    pub started: usize,
    pub open: u64,
    /// The one receive that may have come in part, and the bytes of that part.
    pub partial: (usize, usize),
    pub scratch: Option<Block>,
}
