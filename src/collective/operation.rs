//! One started schedule: its steps, and the messages that reach it.

use super::{
    call::Call,
    credit::Credit,
    memory::{Memory, Pool},
    reduction::{Combination, Starter},
    schedule::{Schedule, Step, Transfer},
    signature::mismatch,
    wire::{self, Head, Key, Offer},
};
use crate::{
    Error, Rank, Result,
    datatype::Reducer,
    engine::{Completion, SequenceNumber, Worker},
    error::{ensure, error},
    fabric::{copy, split},
};
use std::{collections::VecDeque, rc::Rc, slice, sync::Arc};

/// Before a local step of this length, what has been posted is allowed to leave and other operations get a turn.
const HEAVY: usize = 32 << 10;

const OTHER_SETTINGS: &str = "have different `collective` settings, or differ on the length of a block";

/// What all operations use.
#[derive(Default)]
pub(super) struct Shared {
    pub pool: Pool,
    pub credit: Credit,
    /// Writes that still read their source, with their operations and transfers.
    pub writes: VecDeque<(SequenceNumber, usize, usize)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Untouched,
    /// Not started, but the peer's offer or some of its data is held.
    Held,
    /// It waits for the peer.
    Started,
    Writing,
    Done,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub stage: Stage,
    /// The bytes of an eager transfer that have come.
    filled: usize,
    /// No more of them will.
    is_whole: bool,
    /// Where in the operation's `held` its offer or data lies.
    held_at: usize,
}

/// Why an operation has stopped taking steps.
pub(super) enum Pause {
    Finished,
    /// A message or a finished write will wake it.
    Blocked,
    /// It can go on in the next pass.
    Yielded,
    /// Its next step is a reduction of the program's own.
    Calls(Combination),
}

/// A slot for an operation. Its lists keep their memory from one operation to the next.
#[derive(Default)]
pub(super) struct Operation {
    pub id: usize,
    pub key: Key,
    /// `None` until this rank starts it.
    pub schedule: Option<Rc<Schedule>>,
    /// What came before that: senders and lengths, and the messages back to back.
    pub early: Vec<(Rank, usize)>,
    pub early_bytes: Vec<u8>,
    pub next: usize,
    pub transfers: Vec<Progress>,
    /// The transfers that are not done.
    pub open: usize,
    pub held: Vec<u8>,
    pub memory: Memory,
    pub reducer: Option<Reducer>,
    pub starter: Starter,
    /// The program's reduction is about to use its memory, or does. It neither takes steps nor ends meanwhile.
    pub is_calling: bool,
    pub completion: Arc<Completion>,
    /// The lane that it introduces.
    pub lane: Option<usize>,
    pub plan: Option<usize>,
    pub is_queued: bool,
    /// Some peer is known to have entered.
    pub has_company: bool,
    /// Set once it has failed, here or at a peer. It ends when no peer can touch its memory any more.
    pub error: Option<Error>,
    /// The peers that have yet to answer its abort.
    pub unanswered: Vec<Rank>,
}

#[cold]
fn wrong_length(schedule: &Schedule, sender: Rank, sent: usize, receiver: Rank, expected: usize) -> Error {
    let call = schedule.signature;
    match sent > expected {
        true => {
            error!(Truncated, "in {call}, {sender} sends {receiver} more than the {expected} bytes that it expects")
        }
        false => error!(Count, "in {call}, {sender} sends {sent} bytes, but {receiver} expects {expected}"),
    }
}

/// Makes a completion pending again, or takes a new one if its last request still has it.
#[inline(always)]
pub(super) fn renew(completion: &mut Arc<Completion>) {
    match Arc::get_mut(completion) {
        Some(unshared) => *unshared = Completion::default(),
        None => *completion = Completion::new(),
    }
}

impl Operation {
    /// # Safety
    /// The call's buffers are left alone until the operation ends, and its schedule is one of this call's shape.
    #[inline]
    pub unsafe fn bind(&mut self, worker: &mut Worker, pool: &mut Pool, call: &Call, starter: Starter) {
        let Some(schedule) = &self.schedule else { return };
        self.starter = starter;
        self.reducer.clone_from(&call.reducer);
        // SAFETY: by this function's contract.
        if let Err(error) = unsafe { self.memory.bind(worker, pool, call, schedule) } {
            self.error.get_or_insert(error);
        }
    }

    /// Takes steps until one has to wait.
    #[inline]
    pub fn run(&mut self, schedule: &Schedule, shared: &mut Shared, worker: &mut Worker) -> Result<Pause> {
        let mut has_worked = false;
        while let Some(step) = schedule.steps.get(self.next) {
            match *step {
                Step::Start(id) => {
                    self.start(schedule, id, shared, worker)?;
                    has_worked = true;
                }
                Step::Wait(id) if self.transfers[id].stage == Stage::Done => {}
                Step::Wait(_) => return Ok(Pause::Blocked),
                Step::Copy { to: out, .. } | Step::Combine { out, .. } if out.len >= HEAVY && has_worked => {
                    return Ok(Pause::Yielded);
                }
                Step::Copy { from, to } => {
                    // SAFETY: the spans lie in bound buffers, and the builder has waited for the transfers that use them.
                    unsafe { std::ptr::copy(self.memory.local(from).ptr, self.memory.local(to).ptr, to.len) };
                    has_worked |= to.len >= HEAVY;
                }
                Step::Combine { left, right, out } => {
                    let [left, right, to] = [left, right, out].map(|span| self.memory.local(span).ptr);
                    let reducer = self.reducer.as_ref().expect("a call that combines has a reducer");
                    if reducer.is_user() {
                        return Ok(Pause::Calls(Combination { left, right, out: to, len: out.len }));
                    }
                    // SAFETY: as above, and algorithms cut at whole elements.
                    self.starter.float_mode.run(|| unsafe { reducer.combine(left, right, to, out.len) });
                    has_worked |= out.len >= HEAVY;
                }
            }
            self.next += 1;
        }
        Ok(if self.open == 0 { Pause::Finished } else { Pause::Blocked })
    }

    #[inline]
    pub fn complete(&mut self, id: usize) {
        self.transfers[id].stage = Stage::Done;
        self.open -= 1;
    }

    /// Ends a transfer in which `filled` bytes have come.
    #[inline]
    fn complete_receipt(&mut self, id: usize, transfer: &Transfer, filled: usize) {
        if filled < transfer.span.len {
            self.memory.preserve(transfer.span.part(filled..transfer.span.len));
        }
        self.complete(id);
    }

    #[inline]
    fn head(&self, kind: u8, schedule: &Schedule, transfer: &Transfer) -> Head {
        Head::new(kind, self.key, schedule.signature, transfer.ordinal)
    }

    #[inline]
    fn start(&mut self, schedule: &Schedule, id: usize, shared: &mut Shared, worker: &mut Worker) -> Result<()> {
        let transfer = &schedule.transfers[id];
        let Progress { stage, filled, is_whole, held_at } = self.transfers[id];
        self.transfers[id].stage = Stage::Started;
        match (transfer.sends, transfer.eager) {
            (true, true) => self.send(schedule, id, shared, worker),
            (_, _) if stage == Stage::Held && transfer.sends => {
                let offer = split(&self.held[held_at..])?.0;
                self.write(schedule, id, offer, shared, worker);
            }
            // A receiver that expects a short transfer makes no offer, and both would wait.
            (true, false) if !schedule.signature.has_length() => {
                let len = transfer.span.len as u64;
                worker.send(transfer.peer, &self.head(wire::LENGTH, schedule, transfer), bytemuck::bytes_of(&len));
            }
            (false, _) if stage == Stage::Held => {
                // SAFETY: no more than the span's length is ever held, and nothing else uses the span now.
                unsafe { copy(self.held[held_at..].as_ptr(), self.memory.local(transfer.span).ptr, filled) };
                if is_whole {
                    self.complete_receipt(id, transfer, filled);
                }
            }
            (false, false) => {
                // Until the offer is out, no peer can touch the buffer.
                self.transfers[id].stage = Stage::Untouched;
                let to = self.memory.expose(worker, transfer.span, schedule.writes_far)?;
                let offer = Offer { to, len: transfer.span.len as u64 };
                worker.send(transfer.peer, &self.head(wire::OFFER, schedule, transfer), bytemuck::bytes_of(&offer));
                self.transfers[id].stage = Stage::Started;
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn send(&mut self, schedule: &Schedule, id: usize, shared: &mut Shared, worker: &mut Worker) {
        let transfer = &schedule.transfers[id];
        let (peer, from) = (transfer.peer, self.memory.local(transfer.span));
        // SAFETY: the span lies in a bound buffer, and nothing writes it now.
        let mut data: &[u8] = if from.len == 0 { &[] } else { unsafe { slice::from_raw_parts(from.ptr, from.len) } };
        let (mut head, room) =
            (self.head(wire::DATA, schedule, transfer), worker.capabilities(peer).max_message - size_of::<Head>());
        let mut is_covered = true;
        loop {
            let fragment;
            (fragment, data) = data.split_at(data.len().min(room));
            head.flags = if data.is_empty() { wire::LAST } else { 0 };
            if !schedule.synchronizes {
                is_covered = is_covered && shared.credit.spend(worker, peer, fragment.len());
                head.flags |= if is_covered { wire::ON_CREDIT } else { wire::WANTS_ANSWER * u8::from(data.is_empty()) };
            }
            worker.send(peer, &head, fragment);
            if data.is_empty() {
                break;
            }
        }
        if is_covered {
            self.complete(id);
        }
    }

    /// The offer's length has been checked.
    fn write(&mut self, schedule: &Schedule, id: usize, offer: Offer, shared: &mut Shared, worker: &mut Worker) {
        let transfer = &schedule.transfers[id];
        // SAFETY: the operation keeps the source until the sequence number is complete, and the peer keeps what it has offered
        // until the message below or the answer to an abort.
        let sequence_number = unsafe { worker.write(transfer.peer, self.memory.local(transfer.span), offer.to) };
        let len = transfer.span.len as u64;
        worker.send(transfer.peer, &self.head(wire::WRITTEN, schedule, transfer), bytemuck::bytes_of(&len));
        if worker.is_complete(sequence_number) {
            self.complete(id);
        } else {
            self.transfers[id].stage = Stage::Writing;
            shared.writes.push_back((sequence_number, self.id, id));
        }
    }

    /// Takes a message of a transfer. An error fails the operation.
    #[inline]
    pub fn accept(
        &mut self,
        schedule: &Schedule,
        (from, head, body): (Rank, &Head, &[u8]),
        shared: &mut Shared,
        worker: &mut Worker,
    ) -> Result<()> {
        let own = worker.rank();
        if !head.signature.agrees_with(schedule.signature) {
            return Err(mismatch(self.key, (own, schedule.signature), (from, head.signature)));
        }
        self.has_company = true;
        let sends = matches!(head.kind, wire::OFFER | wire::TAKEN);
        let differs =
            || error!(Count, "in {}, {own} and {from} differ on what one sends the other", schedule.signature);
        let id = schedule.find(from, sends, head.ordinal).ok_or_else(differs)?;
        let (transfer, progress) = (&schedule.transfers[id], &mut self.transfers[id]);
        let (len, is_roomy) = (transfer.span.len, schedule.signature.is_roomy());
        let fits = |sent: usize, room: usize, is_roomy: bool| sent == room || sent < room && is_roomy;
        match (head.kind, progress.stage) {
            (wire::DATA, Stage::Untouched | Stage::Held | Stage::Started) => {
                let (start, end) = (progress.filled, progress.filled + body.len());
                let is_last = head.flags & wire::LAST != 0;
                if if is_last { !fits(end, len, is_roomy) } else { end >= len } {
                    return Err(wrong_length(schedule, from, end + usize::from(!is_last), own, len));
                }
                let most = len.min(schedule.eager_limit);
                ensure!(end <= most && (transfer.eager || is_roomy), Settings, "{own} and {from} {OTHER_SETTINGS}");
                (progress.filled, progress.is_whole) = (end, is_last);
                if progress.stage == Stage::Started {
                    let to = self.memory.local(transfer.span).ptr.wrapping_add(start);
                    // SAFETY: the bytes lie within the span, which is this transfer's until it is done.
                    unsafe { copy(body.as_ptr(), to, body.len()) };
                    if is_last {
                        self.complete_receipt(id, transfer, end);
                        if !transfer.eager {
                            head.answer(worker, from, wire::WITHDRAW);
                        }
                    }
                } else {
                    if progress.stage == Stage::Untouched {
                        (progress.stage, progress.held_at) = (Stage::Held, self.held.len());
                        self.held.resize(self.held.len() + most, 0);
                    }
                    self.held[progress.held_at + start..][..body.len()].copy_from_slice(body);
                }
            }
            (wire::OFFER, stage) => {
                let offer: Offer = split(body)?.0;
                if !fits(len, offer.len as usize, head.signature.is_roomy()) {
                    return Err(wrong_length(schedule, own, len, from, offer.len as usize));
                }
                ensure!(!transfer.eager || offer.len > len as u64, Settings, "{own} and {from} {OTHER_SETTINGS}");
                match stage {
                    // The receiver has room for long data, and takes short data as it comes.
                    _ if transfer.eager => {}
                    Stage::Started => self.write(schedule, id, offer, shared, worker),
                    Stage::Untouched => {
                        (progress.stage, progress.held_at) = (Stage::Held, self.held.len());
                        self.held.extend_from_slice(body);
                    }
                    _ => return Err(differs()),
                }
            }
            (wire::LENGTH, _) | (wire::WRITTEN, Stage::Started) => {
                let sent = split::<u64>(body)?.0 as usize;
                if !fits(sent, len, is_roomy) {
                    return Err(wrong_length(schedule, from, sent, own, len));
                }
                ensure!(!transfer.eager, Settings, "{own} and {from} {OTHER_SETTINGS}");
                if head.kind == wire::WRITTEN {
                    self.complete_receipt(id, transfer, sent);
                }
            }
            (wire::TAKEN, Stage::Started) if transfer.eager => self.complete(id),
            _ => return Err(differs()),
        }
        Ok(())
    }

    /// The peers that it cannot go on without.
    pub fn awaited<'a>(&'a self, schedule: &'a Schedule) -> impl Iterator<Item = Rank> + 'a {
        let is_running = self.error.is_none();
        let transfers = schedule.transfers.iter().zip(&self.transfers);
        let open =
            transfers.filter(move |(_, it)| it.stage == Stage::Writing || is_running && it.stage == Stage::Started);
        open.map(|(transfer, _)| transfer.peer).chain(self.unanswered.iter().copied())
    }
}
