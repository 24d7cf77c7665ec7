//! One started schedule: its steps, the packets that reach it, and how it fails.
//!
//! A failed operation sends an abort to the peers that it still had transfers with. They fail in turn, so nobody waits
//! for it. It ends when nothing can touch its buffers any more: its writes have left, every peer that held a
//! clear-to-send has replied, and no step of it runs outside the lock.

#![allow(unsafe_code)]

use super::{
    call::Call,
    memory::{Leased, Lent, Memory, Pool, Registrations, Unleased},
    schedule::{Direction, LocalStep, Schedule, Step, Transfer},
    signature::{CallId, mismatch},
    slot::{Record, Slots, Watch},
    wire::{self, Header, Packet},
    work::{Returned, Starter, UnlockedStep},
};
use crate::{
    Error, Rank, Result,
    datatype::Reducer,
    engine::{Completion, Outcome, Worker},
    error::{ensure, error},
    fabric::{copy, split},
    sync::thread_id,
    transfer::{ClearToSend, Credits, Method, SendBytes, Writes, eager, rendezvous},
};
use std::{
    rc::Rc,
    sync::{Arc, atomic::Ordering},
};

/// Before a local step of at least this length, the operation yields once, so that what it has posted leaves first.
const YIELD_FROM: usize = 32 << 10;
/// A local step of at least this length runs outside the engine's lock.
const UNLOCKED_FROM: usize = 256 << 10;
/// The bytes of shorter local steps after which a pass takes no further one.
const PASS_BUDGET: usize = 256 << 10;

const OTHER_SETTINGS: &str = "have different `collective` settings, or differ on the length of a block";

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

/// What all operations of a rank share.
pub(super) struct Shared {
    pub pool: Pool,
    pub credits: Credits,
    /// The token of a write is the slot of its operation and the number of its transfer.
    pub writes: Writes<(usize, usize)>,
    pub slots: Slots,
    /// The bytes of the local steps that have run since the lock was taken.
    pub worked: usize,
}

impl Shared {
    pub fn new(worker: &Worker) -> Self {
        let credits = Credits::for_collectives(worker.settings());
        Self { pool: Pool::default(), credits, writes: Writes::default(), slots: Slots::default(), worked: 0 }
    }

    #[inline(always)]
    pub fn is_over_budget(&self) -> bool {
        self.worked >= PASS_BUDGET
    }

    /// Tells the sender of a packet with `len` bytes of data, if need be, that the packet no longer waits here.
    #[inline]
    pub fn consume(&mut self, worker: &mut Worker, from: Rank, header: &Header, len: usize) {
        if header.flags & wire::WANTS_REPLY != 0 {
            header.reply(worker, from, Packet::Acknowledge);
        } else if header.flags & wire::ON_CREDIT != 0
            && let Some(bytes) = self.credits.consume(from, 1, len)
        {
            worker.send(from, &Header::new(Packet::Credit, header.call, header.signature, bytes), &[]);
        }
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

/// The packets that came before their operation was started.
#[derive(Default)]
pub(super) struct Unexpected {
    /// The sender and the length of each.
    packets: Vec<(Rank, usize)>,
    bytes: Vec<u8>,
}

impl Unexpected {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    pub fn push(&mut self, from: Rank, packet: &[u8]) {
        self.packets.push((from, packet.len()));
        self.bytes.extend_from_slice(packet);
    }

    pub fn drain(&mut self, mut take: impl FnMut(Rank, &Header, &[u8])) {
        let mut rest = &self.bytes[..];
        for (from, len) in self.packets.drain(..) {
            if let Some(Ok((header, body))) = rest.split_off(..len).map(split) {
                take(from, &header, body);
            }
        }
        self.bytes.clear();
    }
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

#[cold]
fn wrong_length(schedule: &Schedule, sender: Rank, sent: usize, receiver: Rank, expected: usize) -> Error {
    let call = schedule.signature;
    if sent > expected {
        return error!(
            Truncated,
            "in {call}, {sender} sends {receiver} more than the {expected} bytes that it expects"
        );
    }
    error!(Count, "in {call}, {sender} sends {sent} bytes, but {receiver} expects {expected}")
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
        (self.next_step, self.unfinished) = (0, schedule.transfers.len());
        renew(&mut self.completion);
        match arguments {
            Err(error) => self.error = Some(error),
            Ok(Arguments { call, starter, registrations }) => {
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
                Step::Wait(id) if self.transfers[id].state == TransferState::Done => {}
                Step::Wait(_) => return Ok(Pause::Blocked),
                Step::Local(step) => {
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
                    shared.worked += len;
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
        self.next_step += 1;
        ensure!(!returned.has_panicked, Operation, "the reduction panicked or threw an exception on {}", worker.rank());
        Ok(())
    }

    #[inline]
    pub fn complete(&mut self, id: usize) {
        self.transfers[id].state = TransferState::Done;
        self.unfinished -= 1;
    }

    /// Ends a transfer that has received `len` bytes.
    #[inline]
    fn complete_receive(&mut self, id: usize, transfer: &Transfer, len: usize) {
        if len < transfer.span.len
            && let Some(work) = self.memory.preserve(transfer.span.part(len..transfer.span.len))
        {
            // SAFETY: the span is this transfer's, and the peer has finished writing to it.
            unsafe { work.run(None, self.starter.float_mode) };
        }
        self.complete(id);
    }

    #[inline]
    fn header(&self, packet: Packet, schedule: &Schedule, transfer: &Transfer) -> Header {
        Header::new(packet, self.call, schedule.signature, transfer.index)
    }

    #[inline]
    fn start(&mut self, worker: &mut Worker, shared: &mut Shared, schedule: &Schedule, id: usize) -> Result<()> {
        use {Direction::*, Method::Eager, TransferState::*};
        let transfer = &schedule.transfers[id];
        let (Progress { state, received, stored_at }, len) = (self.transfers[id], transfer.span.len as u64);
        self.transfers[id].state = Started;
        match (transfer.direction, transfer.method, state) {
            (Send, Eager, _) => self.send_eagerly(worker, shared, schedule, id),
            (Send, _, Stored) => self.write(worker, shared, schedule, id, split(&self.stored[stored_at..])?.0),
            // If the receiver expects a short transfer by mistake, it sends no clear-to-send, and both would wait.
            (Send, _, _) if !schedule.signature.has_length() => {
                let header = self.header(Packet::ReadyToSend, schedule, transfer);
                worker.send(transfer.peer, &header, bytemuck::bytes_of(&len));
            }
            (Receive, _, Stored | StoredWhole) => {
                // SAFETY: no more than the span's length is ever stored, and nothing else uses the span now.
                unsafe { copy(self.stored[stored_at..].as_ptr(), self.memory.local(transfer.span).ptr, received) };
                if state == StoredWhole {
                    self.complete_receive(id, transfer, received);
                }
            }
            (Send, _, _) | (Receive, Eager, _) => {}
            (Receive, _, _) => {
                // If registering fails, no peer knows the buffer, and the abort need not wait for a reply.
                self.transfers[id].state = Idle;
                let body = ClearToSend::whole(
                    self.memory.expose(worker, transfer.span, schedule.registers)?,
                    transfer.span.len,
                );
                let header = self.header(Packet::ClearToSend, schedule, transfer);
                worker.send(transfer.peer, &header, bytemuck::bytes_of(&body));
                self.transfers[id].state = Started;
            }
        }
        Ok(())
    }

    /// The rounds of a plan share one sequence number, so they cannot use slots.
    #[inline(never)]
    fn start_with_slots(
        &mut self,
        worker: &mut Worker,
        shared: &mut Shared,
        schedule: &Schedule,
        id: usize,
    ) -> Result<()> {
        let (Transfer { peer, direction, span, .. }, call) = (schedule.transfers[id], self.call);
        if direction == Direction::Send && call.instance == 0 && !schedule.members.is_freed.load(Ordering::Relaxed) {
            // SAFETY: the span lies in a bound buffer, and nothing writes it during this call.
            let data = unsafe { SendBytes::new(self.memory.local(span)) }.as_slice();
            if shared.slots.send(worker, peer, call, schedule.signature, data) {
                self.complete(id);
                return Ok(());
            }
        }
        self.start(worker, shared, schedule, id)?;
        if direction == Direction::Receive
            && call.instance == 0
            && let Some(record) = shared.slots.take(worker, Watch { operation: self.slot, call, peer })
        {
            return self.receive_record(worker, shared, peer, &record);
        }
        Ok(())
    }

    /// Takes the data of a short broadcast from a slot. An error fails the operation.
    pub fn receive_record(
        &mut self,
        worker: &mut Worker,
        shared: &mut Shared,
        from: Rank,
        record: &Record,
    ) -> Result<()> {
        let Some(schedule) = self.schedule() else { return Ok(()) };
        // If the sender's length differs from this rank's, so does its signature.
        let len = schedule.find(from, Direction::Receive, 0).map_or(0, |id| schedule.transfers[id].span.len);
        let mut header = Header::new(Packet::Data, self.call, record.signature, 0);
        header.flags = wire::LAST;
        self.receive(worker, shared, from, &header, &record.data[..len])
    }

    /// A sender without credit still sends, but its transfer then lasts until the receiver has entered. So nothing
    /// deadlocks, and all that can pile up at a receiver is the credit and the data of the sender's pending operations.
    #[inline]
    fn send_eagerly(&mut self, worker: &mut Worker, shared: &mut Shared, schedule: &Schedule, id: usize) {
        let transfer = &schedule.transfers[id];
        let (peer, mut header) = (transfer.peer, self.header(Packet::Data, schedule, transfer));
        // SAFETY: the span lies in a bound buffer, and nothing writes it during this call.
        let data = unsafe { SendBytes::new(self.memory.local(transfer.span)) }.as_slice();
        let mut has_credit = true;
        eager::send_fragments(worker, peer, data, 0..data.len(), |_, len, is_last| {
            header.flags = wire::LAST * u8::from(is_last);
            if !schedule.synchronizes {
                has_credit = has_credit && shared.credits.try_spend(peer, len);
                header.flags |= if has_credit { wire::ON_CREDIT } else { wire::WANTS_REPLY * u8::from(is_last) };
            }
            header
        });
        if has_credit {
            self.complete(id);
        }
    }

    /// Writes a rendezvous transfer into a buffer whose length has been checked.
    fn write(&mut self, worker: &mut Worker, shared: &mut Shared, schedule: &Schedule, id: usize, clear: ClearToSend) {
        let transfer = &schedule.transfers[id];
        let (header, len) = (self.header(Packet::Written, schedule, transfer), transfer.span.len as u64);
        // SAFETY: while the transfer is writing, the operation does not end and no step changes the span.
        let data = unsafe { SendBytes::new(self.memory.local(transfer.span)) };
        let write = rendezvous::write(worker, transfer.peer, data, clear.to, (&header, bytemuck::bytes_of(&len)));
        match shared.writes.track(worker, transfer.peer, write, (self.slot, id)) {
            Some(_) => self.complete(id),
            None => self.transfers[id].state = TransferState::Writing,
        }
    }

    /// Takes a packet of one of its transfers. An error fails the operation.
    #[inline]
    pub fn receive(
        &mut self,
        worker: &mut Worker,
        shared: &mut Shared,
        from: Rank,
        header: &Header,
        body: &[u8],
    ) -> Result<()> {
        use TransferState::*;
        let (Some(schedule), None) = (&self.schedule().cloned(), &self.error) else { return Ok(()) };
        let (own, call, packet) = (worker.rank(), schedule.signature, header.packet()?);
        if !header.signature.agrees_with(call) {
            return Err(mismatch(self.call, (own, call), (from, header.signature)));
        }
        self.peer_has_entered = true;
        let is_from_receiver = matches!(packet, Packet::ClearToSend | Packet::Acknowledge);
        let direction = if is_from_receiver { Direction::Send } else { Direction::Receive };
        let differs = || error!(Count, "in {call}, {own} and {from} differ on what one sends the other");
        let id = schedule.find(from, direction, header.index).ok_or_else(differs)?;
        let (transfer, progress) = (&schedule.transfers[id], &mut self.transfers[id]);
        let (len, is_eager, allows_short) =
            (transfer.span.len, transfer.method == Method::Eager, call.has_spare_room());
        let fits = |sent: usize, room: usize, allows_short: bool| sent == room || sent < room && allows_short;
        match (packet, progress.state) {
            (Packet::Data, Idle | Stored | Started) => {
                let (start, end) = (progress.received, progress.received + body.len());
                let is_last = header.flags & wire::LAST != 0;
                let has_room = if is_last { fits(end, len, allows_short) } else { end < len };
                if !has_room {
                    return Err(wrong_length(schedule, from, end + usize::from(!is_last), own, len));
                }
                let most = len.min(schedule.eager_limit);
                ensure!(end <= most && (is_eager || allows_short), Settings, "{own} and {from} {OTHER_SETTINGS}");
                progress.received = end;
                if progress.state == Started {
                    let to = self.memory.local(transfer.span).ptr.wrapping_add(start);
                    // SAFETY: the bytes lie within the span, which is this transfer's until it is done.
                    unsafe { copy(body.as_ptr(), to, body.len()) };
                    if is_last {
                        self.complete_receive(id, transfer, end);
                        if !is_eager {
                            header.reply(worker, from, Packet::Withdraw);
                        }
                    }
                } else {
                    if progress.state == Idle {
                        progress.stored_at = self.stored.len();
                        self.stored.resize(self.stored.len() + most, 0);
                    }
                    progress.state = if is_last { StoredWhole } else { Stored };
                    self.stored[progress.stored_at + start..][..body.len()].copy_from_slice(body);
                }
            }
            (Packet::ClearToSend, state) => {
                let clear: ClearToSend = split(body)?.0;
                if !fits(len, clear.len as usize, header.signature.has_spare_room()) {
                    return Err(wrong_length(schedule, own, len, from, clear.len as usize));
                }
                ensure!(!is_eager || clear.len > len as u64, Settings, "{own} and {from} {OTHER_SETTINGS}");
                match state {
                    // The receiver has room for a long block, and takes this short one as it comes.
                    _ if is_eager => {}
                    Started => self.write(worker, shared, schedule, id, clear),
                    Idle => {
                        (progress.state, progress.stored_at) = (Stored, self.stored.len());
                        self.stored.extend_from_slice(body);
                    }
                    _ => return Err(differs()),
                }
            }
            (Packet::ReadyToSend, _) | (Packet::Written, Started) => {
                let sent = split::<u64>(body)?.0 as usize;
                if !fits(sent, len, allows_short) {
                    return Err(wrong_length(schedule, from, sent, own, len));
                }
                ensure!(!is_eager, Settings, "{own} and {from} {OTHER_SETTINGS}");
                if packet == Packet::Written {
                    self.complete_receive(id, transfer, sent);
                }
            }
            (Packet::Acknowledge, Started) if is_eager => self.complete(id),
            _ => return Err(differs()),
        }
        Ok(())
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
        if self.stored.capacity() + self.unexpected.bytes.capacity() > bytes {
            (self.stored, self.unexpected.bytes) = (Vec::new(), Vec::new());
        }
    }
}

/// What an operation works on.
pub(super) struct Arguments<'a> {
    pub call: Lent<&'a Call>,
    pub starter: Starter,
    /// The registrations that a plan has made beforehand.
    pub registrations: Option<&'a Registrations>,
}
