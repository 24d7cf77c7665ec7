//! Barriers, and short allreduces with a predefined reduction within one host. They need no schedule, no message and no
//! matching.
//!
//! A team's calls of these kinds share one *lane*, and each persistent one has its own. A lane's *turns* run one after the
//! other, so turn `n` waits for each partner to have reached `n`. Any number may be outstanding, and a fast rank's later
//! entry never counts for a slow rank's.
//!
//! If all ranks share memory, two partners meet in a [`Line`]. Otherwise each has a counter at the other, which only it
//! advances: by a fetch-add over the network, which is the NIC's on verbs, and by a store within a host.
//!
//! Before the first turn comes the *introduction*, a barrier on messages that carry the addresses. The memory is freed when
//! every partner has closed its end.

use super::{
    algorithm::barrier::{Barrier, Hop, Merge},
    call::{Blocks, Call, Kind},
    line::{self, Line},
    members::Members,
    operation::renew,
    protocol::{Collectives, LOOKS},
    reduction::Starter,
    schedule::Builder,
    signature::{Operands, Signature, mismatch},
    wire::{self, Head, Key},
};
use crate::{
    Error, Rank, Result,
    datatype::{Reducer, Sink, Source},
    engine::{Block, Completion, FloatMode, Outcome, Worker},
    error::{ensure, error},
    fabric::{Op, Remote, copy},
};
use bytemuck::Zeroable;
use std::{
    collections::VecDeque,
    rc::Rc,
    sync::{Arc, atomic::Ordering},
};

/// The distance between two counters, so that each has a cache line to itself.
const SPACING: usize = 128;

/// The operands of a short allreduce; a turn without any is a barrier. They are borrowed, and a result is a pointer,
/// because moving larger values costs more here than the operation.
#[derive(Clone, Copy)]
pub(super) struct Short<'a> {
    /// `None` in place.
    pub input: Option<&'a Source>,
    pub output: &'a Sink,
    pub reducer: &'a Reducer,
}

/// The same, for later.
pub(super) struct Kept(Option<(Option<Source>, Sink, Reducer)>);

/// The completion of a call, unless it has ended at once.
pub(super) type Started = Option<Arc<Completion>>;

impl Short<'_> {
    /// Whether it runs on a lane. All ranks of a correct program give the same answer.
    #[inline(always)]
    pub fn fits(self, members: &Members) -> bool {
        let (len, element) = (self.output.len(), self.reducer.element_size());
        (1..=line::LONGEST).contains(&len)
            && self.input.is_none_or(|input| input.len() == len)
            && (len == element || len.is_multiple_of(element))
            && members.share_memory
            && !self.reducer.is_user()
    }
}

impl Kept {
    #[inline(always)]
    pub fn new(call: Option<Short>) -> Self {
        Self(call.map(|Short { input, output, reducer }| (input.cloned(), output.clone(), reducer.clone())))
    }

    #[inline(always)]
    pub fn get(&self) -> Option<Short<'_>> {
        self.0.as_ref().map(|(input, output, reducer)| Short { input: input.as_ref(), output, reducer })
    }

    pub fn signature(&self) -> Signature {
        signature(self.get())
    }
}

#[inline(always)]
fn length(call: Option<Short>) -> usize {
    call.map_or(0, |call| call.output.len())
}

#[inline(always)]
fn operands(call: Option<Short>) -> Operands {
    call.map_or(Operands::default(), |call| Operands::of(call.reducer))
}

#[inline(always)]
pub(super) fn signature(call: Option<Short>) -> Signature {
    signature_of(length(call), operands(call))
}

#[inline(always)]
fn signature_of(len: usize, operands: Operands) -> Signature {
    let mut signature = Signature::new(if len == 0 { Kind::Barrier } else { Kind::Allreduce }, None, len);
    signature.operands = operands;
    signature
}

/// A turn's label in a [`Line`] holds its operands, its length from this bit on, and then the low bits of its sequence number.
const LENGTH_AT: u32 = Operands::BITS;
const SEQUENCE_AT: u32 = LENGTH_AT + line::LONGEST.ilog2() + 1;

#[inline(always)]
fn label(key: Key, call: Option<Short>) -> u32 {
    (key.sequence as u32) << SEQUENCE_AT | (length(call) as u32) << LENGTH_AT | u32::from(operands(call).0)
}

/// Accepts a partner's label that differs from this rank's only in ways that do no harm.
#[cold]
fn compare_labels(key: Key, here: (Rank, u32), there: (Rank, u32)) -> Result<()> {
    let [own, theirs] = [here, there].map(|(rank, label)| {
        let (len, operands) = ((label % (1 << SEQUENCE_AT)) >> LENGTH_AT, label % (1 << LENGTH_AT));
        (rank, signature_of(len as usize, Operands(operands as u16)))
    });
    if !own.1.agrees_with(theirs.1) {
        return Err(mismatch(key, own, theirs));
    }
    let ((rank, call), peer, number) = (own, there.0, key.sequence + 1);
    ensure!(
        here.1 >> SEQUENCE_AT == there.1 >> SEQUENCE_AT,
        Mismatch,
        "mismatched collectives: {call} is call {number} on the communicator for {rank}, but not for {peer}"
    );
    Ok(())
}

pub(super) struct Turn {
    pub key: Key,
    pub call: Kept,
    /// That of the thread that started it.
    float_mode: FloatMode,
    completion: Arc<Completion>,
}

/// Aligned for the vector instructions of the reductions.
#[repr(align(64))]
struct Partial([u8; line::LONGEST]);

/// The signals of a lane, and how far its first turn is.
struct Signals {
    barrier: Barrier,
    block: Block,
    /// The addresses of this rank's memory for each partner, and of each partner's for this rank.
    own: Vec<Remote>,
    theirs: Vec<Remote>,
    /// One for each partner, or none if the lane has counters.
    lines: Vec<Line>,
    /// The number of the turn that runs, and its next hop.
    round: u64,
    next: usize,
    /// What the turn has reduced so far, once it has awaited a partner.
    partial: Box<Partial>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unused,
    /// By this operation.
    Introducing(usize),
    Open,
}

pub(super) struct Lane {
    /// The key of the first turn.
    name: Key,
    pub members: Arc<Members>,
    signals: Signals,
    stage: Stage,
    /// The one that runs, and those behind it.
    pub turns: VecDeque<Turn>,
    /// That of the last turn that had to wait.
    spare: Option<Arc<Completion>>,
    /// After a failure the rounds are out of step.
    failure: Option<Error>,
    is_released: bool,
    /// Its place among the busy lanes, while it has turns.
    place: Option<usize>,
}

/// A lane that this rank or some of its partners have closed.
#[derive(Default)]
pub(super) struct Closing {
    closed: usize,
    /// The memory, and the number of partners.
    own: Option<(Block, usize)>,
}

impl Signals {
    /// Takes hops until one has to wait. True if the turn has ended. The call that starts the turn gives no `mode`.
    ///
    /// # Safety
    /// The call's buffers are lent until the turn has ended, and it is the same call until then.
    #[inline(always)]
    unsafe fn run(
        &mut self,
        worker: &mut Worker,
        key: Key,
        call: Option<Short>,
        mode: Option<FloatMode>,
    ) -> Result<bool> {
        let (len, partial, round) = (length(call), self.partial.0.as_mut_ptr(), self.round);
        if let (Some(Short { input, output, .. }), 0) = (call, self.next) {
            // SAFETY: the caller lends the input, whose length fits.
            unsafe {
                match input.map_or_else(|| output.as_contiguous().map(<*mut u8>::cast_const), Source::as_contiguous) {
                    Some(input) => copy(input, partial, len),
                    None => input.unwrap_or(&output.as_source()).read(0, std::slice::from_raw_parts_mut(partial, len)),
                }
            }
        }
        while let Some(&hop) = self.barrier.hops.get(self.next) {
            let (Hop::Signal(partner) | Hop::Await(partner, _)) = hop;
            let peer = self.barrier.partners[partner];
            match (hop, self.lines.get(partner)) {
                (Hop::Signal(_), Some(line)) => {
                    // SAFETY: `partial` has `len` bytes, and each turn signals and awaits each partner.
                    unsafe { line.give(round, label(key, call), partial, len) };
                    worker.signal_waiter(peer);
                }
                (Hop::Await(_, merge), Some(line)) => {
                    let Some((data, theirs)) = line.take(round, len) else { return Ok(false) };
                    if theirs != label(key, call) {
                        compare_labels(key, (worker.rank(), label(key, call)), (peer, theirs))?;
                    }
                    if let Some(Short { reducer, .. }) = call {
                        // SAFETY: both have `len` bytes, which are whole elements.
                        let merge = || unsafe {
                            match merge {
                                Merge::Left => reducer.combine(data, partial, partial, len),
                                Merge::Right => reducer.combine(partial, data, partial, len),
                                Merge::Whole => copy(data, partial, len),
                            }
                        };
                        match mode {
                            Some(mode) => mode.run(merge),
                            None => merge(),
                        }
                    }
                }
                (Hop::Signal(_), None) => self.advance_counter(worker, partner),
                // Pairs with the partner's signal, which the fabric orders after all that it did before.
                (Hop::Await(..), None) if self.block.word(partner * SPACING).load(Ordering::Acquire) >= round => {}
                (Hop::Await(..), None) => return Ok(false),
            }
            self.next += 1;
        }
        if let Some(Short { output, .. }) = call {
            // SAFETY: the caller lends the output.
            unsafe {
                match output.as_contiguous() {
                    Some(output) => copy(partial, output, len),
                    None => output.write(0, std::slice::from_raw_parts(partial, len)),
                }
            }
        }
        (self.round, self.next) = (round + 1, 0);
        Ok(true)
    }

    #[inline(never)]
    fn advance_counter(&self, worker: &mut Worker, partner: usize) {
        let (peer, at) = (self.barrier.partners[partner], self.theirs[partner]);
        // SAFETY: the partner keeps the word until this rank closes the lane.
        unsafe {
            match worker.is_network(peer) {
                true => worker.post(peer, Op::Add { at, value: 1 }),
                false => worker.signal(peer, at, self.round),
            }
        };
    }

    /// Two partners meet in the memory of the lower rank.
    fn map_lines(&mut self, worker: &mut Worker) -> Result<()> {
        for (partner, &peer) in self.barrier.partners.iter().enumerate() {
            let is_first = worker.rank() < peer;
            let base = match is_first {
                true => Some(self.block.local().part(partner * line::SIZE, line::SIZE).ptr),
                false => worker.map(peer, &self.theirs[partner], line::SIZE)?,
            };
            let base = base.ok_or_else(|| error!(Internal, "the memory of {peer} cannot be mapped"))?;
            // SAFETY: its owner allocated it for this pair, and keeps it until both have closed the lane.
            self.lines.push(unsafe { Line::new(base, is_first) });
        }
        Ok(())
    }
}

impl Lane {
    pub fn partners(&self) -> &[Rank] {
        &self.signals.barrier.partners
    }

    /// The turns that no operation stands for, each with the partner that it waits for if it runs.
    pub fn waiting(&self) -> impl Iterator<Item = (&Turn, Option<Rank>)> {
        let Signals { barrier, next, .. } = &self.signals;
        let partner = match barrier.hops.get(*next) {
            Some(&Hop::Await(partner, _)) => Some(barrier.partners[partner]),
            _ => None,
        };
        let awaited = std::iter::once(partner).chain(std::iter::repeat(None));
        self.turns.iter().zip(awaited).skip(usize::from(self.stage != Stage::Open))
    }
}

impl Collectives {
    /// Makes a lane, whose first turn has the key `name`.
    #[cold]
    pub(super) fn open_lane(&mut self, worker: &mut Worker, members: &Arc<Members>, name: Key) -> Result<usize> {
        let barrier = Barrier::new(members, worker.fabric().hosts());
        let (partners, spacing) = (barrier.partners.len(), if members.share_memory { line::SIZE } else { SPACING });
        let block = worker.allocate(partners * spacing)?;
        let own = (0..partners).map(|partner| block.remote().at(partner * spacing)).collect();
        let (theirs, partial) = (vec![Remote::zeroed(); partners], Box::new(Partial([0; line::LONGEST])));
        Ok(self.lanes.insert(Lane {
            name,
            members: members.clone(),
            signals: Signals { barrier, block, own, theirs, lines: Vec::new(), round: 1, next: 0, partial },
            stage: Stage::Unused,
            turns: VecDeque::new(),
            spare: None,
            failure: None,
            is_released: false,
            place: None,
        }))
    }

    /// # Safety
    /// The call's buffers are left alone until the request is done.
    #[inline(always)]
    pub(super) unsafe fn start_turn(
        &mut self,
        worker: &mut Worker,
        id: usize,
        key: Key,
        call: Option<Short>,
    ) -> Started {
        let lane = &mut self.lanes[id];
        let is_clear = lane.turns.is_empty()
            && lane.stage == Stage::Open
            && lane.failure.is_none()
            && self.lost.is_empty()
            && !self.operations.by_key.contains_key(&key);
        // SAFETY: by this function's contract.
        let ended = if is_clear { unsafe { lane.signals.run(worker, key, call, None) } } else { Ok(false) };
        if let Ok(true) = ended {
            return None;
        }
        let mut completion = lane.spare.take().unwrap_or_default();
        renew(&mut completion);
        let float_mode = FloatMode::current();
        lane.turns.push_back(Turn { key, call: Kept::new(call), float_mode, completion: completion.clone() });
        if lane.place.is_none() {
            lane.place = Some(self.busy_lanes.len());
            self.busy_lanes.push(id);
            self.awaited_by_lanes.get_mut().touch(id);
        }
        self.latest_lane = id;
        if !is_clear || ended.is_err() {
            self.queue_turn(worker, id, key, ended.err());
        } else if !lane.signals.lines.is_empty() {
            line::give_way();
        }
        Some(completion)
    }

    /// Sees to a turn that could not simply run.
    #[inline(never)]
    fn queue_turn(&mut self, worker: &mut Worker, id: usize, key: Key, error: Option<Error>) {
        let lane = &self.lanes[id];
        let error = error.or_else(|| lane.failure.clone()).or_else(|| self.loss_among(&lane.members));
        if error.is_none() && lane.stage == Stage::Unused {
            return self.introduce(worker, id);
        }
        if let Some(error) = self.refuse_early(worker, key, error) {
            self.fail_lane(worker, id, &error);
        }
    }

    fn introduce(&mut self, worker: &mut Worker, id: usize) {
        let Lane { members, signals, stage, turns, .. } = &mut self.lanes[id];
        let mut builder = Builder::new(worker, members, 1);
        signals.barrier.by_messages(&mut builder, size_of::<Remote>());
        builder.schedule.signature = turns[0].call.signature();
        let operation = self.operations.enter(turns[0].key, Rc::new(builder.finish()), None);
        let (slot, len) = (operation.id, size_of_val(&*signals.own));
        (operation.lane, *stage) = (Some(id), Stage::Introducing(slot));
        // SAFETY: the lane keeps both lists until the introduction has ended, and reads `theirs` only then.
        unsafe {
            let own = Blocks::Even(Source::bytes(signals.own.as_ptr().cast(), len));
            let call = Call::alltoall(Some(own), Blocks::Even(Sink::bytes(signals.theirs.as_mut_ptr().cast(), len)));
            operation.bind(worker, &mut self.shared.pool, &call, Starter::default());
        }
        self.launch(worker, slot);
    }

    /// Takes note that a lane's introduction has ended.
    #[cold]
    pub(super) fn note_introduced(&mut self, worker: &mut Worker, id: usize, mut error: Option<Error>) {
        self.awaited_by_lanes.get_mut().touch(id);
        let lane = &mut self.lanes[id];
        lane.stage = Stage::Open;
        if error.is_none() && lane.members.share_memory {
            error = lane.signals.map_lines(worker).err();
        }
        if let Some(error) = error.or(lane.failure.clone()) {
            return self.fail_lane(worker, id, &error);
        }
        // It was a barrier itself.
        if let Some(turn) = lane.turns.pop_front_if(|turn| turn.call.get().is_none()) {
            turn.completion.finish(worker, Outcome::default());
        }
        if lane.turns.is_empty() {
            self.rest_lane(worker, id);
        }
    }

    /// Runs the turns of some of the busy lanes. True if any moved.
    #[inline(always)]
    pub(super) fn run_lanes(&mut self, worker: &mut Worker) -> bool {
        let (mut moved, count) = (false, self.busy_lanes.len());
        for look in 0..count.min(LOOKS) {
            if self.next_lane >= self.busy_lanes.len() {
                self.next_lane = 0;
            }
            let Some(&next) = self.busy_lanes.get(self.next_lane) else { break };
            // However many lanes are stuck, the one that the program has just used need not wait for its turn.
            let is_busy = |id| self.lanes.get(id).is_some_and(|lane| lane.place.is_some());
            let id = if count > LOOKS && look == 0 && is_busy(self.latest_lane) { self.latest_lane } else { next };
            moved |= self.run_lane(worker, id);
            // A lane that has left the list has been replaced by another.
            self.next_lane += usize::from(self.busy_lanes.get(self.next_lane) == Some(&id));
        }
        moved
    }

    #[inline(always)]
    fn run_lane(&mut self, worker: &mut Worker, id: usize) -> bool {
        let lane = &mut self.lanes[id];
        let (before, mut ended) = ((lane.signals.round, lane.signals.next), Ok(lane.stage == Stage::Open));
        while let (Ok(true), Some(turn)) = (&ended, lane.turns.front()) {
            // SAFETY: the caller of `start_turn` lends the buffers until the turn's completion is finished.
            ended = unsafe { lane.signals.run(worker, turn.key, turn.call.get(), Some(turn.float_mode)) };
            if let Ok(true) = ended
                && let Some(Turn { completion, .. }) = lane.turns.pop_front()
            {
                completion.finish(worker, Outcome::default());
                completion.drop_kept(worker);
                lane.spare = Some(completion);
            }
        }
        let moved = before != (lane.signals.round, lane.signals.next);
        match ended {
            Ok(true) => self.rest_lane(worker, id),
            Ok(false) if moved => self.awaited_by_lanes.get_mut().touch(id),
            Ok(false) => return false,
            Err(error) => self.fail_lane(worker, id, &error),
        }
        true
    }

    /// Takes a lane that has no turns left off the busy list.
    #[inline(always)]
    fn rest_lane(&mut self, worker: &mut Worker, id: usize) {
        let lane = &mut self.lanes[id];
        let is_released = lane.is_released;
        if let Some(place) = lane.place.take() {
            self.busy_lanes.swap_remove(place);
            if let Some(&moved) = self.busy_lanes.get(place) {
                self.lanes[moved].place = Some(place);
            }
            self.awaited_by_lanes.get_mut().touch(id);
        }
        if is_released {
            self.release_lane(worker, id);
        }
    }

    /// The lane in which a turn waits, and the turn.
    pub(super) fn find_turn(&self, key: Key) -> Option<(usize, &Turn)> {
        let mut lanes = self.busy_lanes.iter().filter(|&&id| self.lanes[id].name.context == key.context);
        lanes.find_map(|&id| Some((id, self.lanes[id].turns.iter().find(|turn| turn.key == key)?)))
    }

    /// Fails a lane's turns, now and from now on, here and at its partners.
    #[cold]
    pub(super) fn fail_lane(&mut self, worker: &mut Worker, id: usize, error: &Error) {
        let lane = &mut self.lanes[id];
        let error = lane.failure.get_or_insert_with(|| error.clone()).clone();
        let context = lane.members.context;
        for Turn { key, call, completion, .. } in std::mem::take(&mut lane.turns) {
            for &partner in lane.partners() {
                wire::abort(worker, partner, Head::new(wire::ABORT, key, call.signature(), 0), &error);
            }
            completion.finish(worker, error.clone());
        }
        self.note_failure(context, &error);
        if let Stage::Introducing(operation) = self.lanes[id].stage {
            self.fail(worker, operation, &error, None);
        }
        self.rest_lane(worker, id);
    }

    /// Closes a lane, once its turns have ended.
    pub(super) fn release_lane(&mut self, worker: &mut Worker, id: usize) {
        let lane = &mut self.lanes[id];
        lane.is_released = true;
        if !lane.turns.is_empty() || matches!(lane.stage, Stage::Introducing(_)) {
            return;
        }
        let Lane { name, signals: Signals { barrier, block, .. }, stage, failure, .. } = self.lanes.remove(id);
        if stage == Stage::Unused {
            worker.free(block);
        } else if failure.is_none() {
            for &partner in &barrier.partners {
                if worker.check(partner).is_ok() {
                    worker.send(partner, &Head::new(wire::CLOSE, name, Signature::default(), 0), &[]);
                }
            }
            self.closing.entry(name).or_default().own = Some((block, barrier.partners.len()));
            self.note_closed(worker, name, 0);
        }
    }

    pub(super) fn note_closed(&mut self, worker: &mut Worker, name: Key, partners: usize) {
        let closing = self.closing.entry(name).or_default();
        closing.closed += partners;
        if let Some((block, _)) = closing.own.take_if(|(_, partners)| closing.closed >= *partners) {
            worker.free(block);
            self.closing.remove(&name);
        }
    }
}
