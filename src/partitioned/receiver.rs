//! The engine's side of a partitioned receive.

use super::{
    arrivals::{Arrivals, Next},
    handout::{Callers, Handout},
    requests::{Connection, Lifecycle, MAX_PARTITIONS, Side, closed_by_peer},
    slots::{MAX_DEPTH, Slots},
    wire::{self, Clear, Ready, Run},
};
use crate::{
    Error, Rank, Result,
    element::Element,
    engine::{Completion, Need, Stall, Status, Worker},
    error::{ensure, error},
    fabric::Remote,
    memory::Block,
    sync::{AtomicBool, Ordering},
    transfer::{self, ClearToSend, MethodTable, ReceiveBuffer, Target, rendezvous::STAGED},
};
use bytemuck::Zeroable;
use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, OnceLock, atomic},
};

/// A round of more partitions is never eager, which bounds the memory of the logs.
const EAGER_PARTITIONS: usize = 1024;

/// What the polling threads share with the engine.
pub struct Shared {
    pub partitions: usize,
    pub element: Element,
    pub completion: Completion,
    /// It is set when the request is matched.
    pub arrivals: OnceLock<Arrivals>,
    /// The program has asked for a single partition in this round.
    pub is_polled: AtomicBool,
    pub handout: Handout,
}

impl Shared {
    #[inline]
    pub fn has_arrived(&self, partition: usize) -> bool {
        self.arrivals.get().is_some_and(|arrivals| arrivals.contains(partition))
    }
}

/// Where the data of a run is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    /// Where the sender's writes go: the round's slot, staging memory, or else the buffer.
    Written,
    Buffer,
}

/// What a receive has once it is matched.
struct Matched {
    credit: Remote,
    /// What the sender's credit word holds once all changes have taken effect.
    granted: u64,
    block: Block,
    slots: Slots,
    /// The sender may hold partitions to merge them.
    may_be_held: bool,
}

pub struct Receiver {
    life: Lifecycle,
    /// What a finished round reports.
    status: Status,
    shared: Arc<Shared>,
    buffer: ReceiveBuffer,
    /// The registered buffer or, if that has gaps, staging memory. A failure counts only if the sender turns out to need it.
    target: Option<Result<Target>>,
    matched: Option<Matched>,
    /// The runs that packets have reported, in place of log entries. They may belong to later rounds.
    unlogged: VecDeque<(Run, Location)>,
    /// The sender's partitions that this round still lacks.
    missing: usize,
    /// The runs of arrived partitions that have not been offered to the program. It is `None` until that first asks for one.
    fresh: Option<VecDeque<Range<usize>>>,
    /// The partitions that have been offered in this round.
    handed_out: usize,
    callers: Callers,
    /// The error of a round that is unfinished although the sender has closed.
    closed_error: Option<Error>,
}

/// The number of slots for eager rounds. Where returning credit costs a packet, more slots make that rarer.
fn depth(bytes: usize, partitions: usize, cpu_per_packet: bool) -> usize {
    match bytes {
        ..=256 if partitions <= 16 && cpu_per_packet => MAX_DEPTH,
        ..=256 if partitions <= 16 => 16,
        ..=16384 if partitions <= 64 && cpu_per_packet => 16,
        ..=65536 if cpu_per_packet => 8,
        _ => 4,
    }
}

/// Adds a run, which may be empty, and joins it to the last if they are adjacent.
fn append(runs: &mut VecDeque<Range<usize>>, run: Range<usize>) {
    match runs.back_mut() {
        _ if run.is_empty() => {}
        Some(last) if last.end == run.start => last.end = run.end,
        _ => runs.push_back(run),
    }
}

impl Receiver {
    pub fn new(
        peer: Rank,
        status: Status,
        buffer: ReceiveBuffer,
        target: Option<Result<Target>>,
        shared: Arc<Shared>,
    ) -> Self {
        Self {
            life: Lifecycle::new("receive from", peer, status.tag),
            status,
            shared,
            buffer,
            target,
            matched: None,
            unlogged: VecDeque::new(),
            missing: 0,
            fresh: None,
            handed_out: 0,
            callers: Callers::default(),
            closed_error: None,
        }
    }

    /// Answers the ready to send that matches this request. `number` is this side's number for it, and `sender` the peer's.
    pub fn answer(&mut self, worker: &mut Worker, number: usize, sender: u32, ready: &Ready) {
        self.life.peer_number = sender;
        match self.prepare(worker, number, ready) {
            Ok(clear) => {
                self.life.connection = Connection::Open;
                self.life.send(worker, wire::CLEAR_TO_SEND, bytemuck::bytes_of(&clear));
                if self.life.is_active() {
                    self.grant_round(worker);
                }
            }
            Err(cause) => {
                let kind = wire::REFUSALS.iter().position(|&kind| kind == cause.kind()).unwrap_or(0);
                self.life.send(worker, wire::REFUSE, &[&[kind as u8], cause.to_string().as_bytes()].concat());
                self.life.connection = Connection::Closed;
                self.life.fail(&cause);
            }
        }
    }

    /// Checks that the two sides agree, and sets up the memory that the sender writes to.
    fn prepare(&mut self, worker: &mut Worker, number: usize, ready: &Ready) -> Result<Clear> {
        let (bytes, partitions, room) = (ready.transfer.bytes(), ready.partitions as usize, self.buffer.len());
        let (sent, own, settings) = (ready.element, self.shared.element, worker.settings());
        ensure!(sent.has_scalars_of(&own), Mismatch, "the sender's elements are {sent}, but the receiver's {own}");
        let fits = bytes == room || bytes < room && settings.partitioned.allow_longer_receive;
        ensure!(fits, Count, "the sender has {bytes} bytes in all, but the receiver has {room}");
        let is_valid = partitions <= MAX_PARTITIONS && bytes.is_multiple_of(partitions);
        ensure!(is_valid, Internal, "{bytes} bytes do not make {partitions} partitions");

        let (capabilities, has_gaps) = (worker.capabilities(self.life.peer), self.buffer.as_contiguous().is_none());
        let is_eager = bytes <= MethodTable::for_partitions(capabilities, settings).eager_limit();
        let is_eager = is_eager && partitions <= EAGER_PARTITIONS;
        let depth = if is_eager { depth(bytes, partitions, capabilities.cpu_per_packet) } else { 1 };
        let may_be_held = capabilities.cpu_per_packet || bytes / partitions.max(1) < settings.partitioned.merge_below.0;
        let (takes_packets, mut to) = (!is_eager && has_gaps && bytes > STAGED, Remote::zeroed());
        // A request that is over gives no credit, so nothing will be written to its buffer.
        if !is_eager && !takes_packets && !self.life.is_over() {
            let register = || Target::register(worker, self.life.peer, &self.buffer, bytes, bytes);
            to = self.target.get_or_insert_with(register).as_ref().map_err(Error::clone)?.remote();
        }
        let slots = Slots::new(depth, partitions, bytes);
        let block = worker.memory().allocate(slots.size())?;
        let (receiver, buffer) = (number as u32, ClearToSend::whole(to, bytes));
        let clear =
            Clear { receiver, depth: depth as u16, takes_packets: takes_packets.into(), slots: block.remote(), buffer };
        self.status.bytes = bytes;
        self.shared.arrivals.get_or_init(|| Arrivals::new(partitions, self.shared.partitions, bytes < room));
        self.matched = Some(Matched { credit: ready.credit, granted: 0, block, slots, may_be_held });
        Ok(clear)
    }

    /// Prepares the round that has just been started.
    #[inline]
    pub fn open_round(&mut self, worker: &mut Worker) {
        self.handed_out = 0;
        self.shared.handout.offer(0..0);
        self.fresh.iter_mut().for_each(VecDeque::clear);
        self.shared.is_polled.store(false, Ordering::Relaxed);
        self.grant_round(worker);
    }

    /// Gets ready for the data of this round, and gives the sender the credit that is due.
    #[inline]
    fn grant_round(&mut self, worker: &mut Worker) {
        let (Some(matched), Some(arrivals)) = (&mut self.matched, self.shared.arrivals.get()) else { return };
        arrivals.clear();
        self.missing = matched.slots.partitions;
        // Credit goes out for half the slots at a time, so that the sender never waits and few rounds pay for it.
        let (depth, finished) = (matched.slots.depth() as u64, self.life.round - 1);
        if depth == 1 || finished > 0 && finished & (depth / 2 - 1) == 0 {
            let old = std::mem::replace(&mut matched.granted, finished + depth);
            transfer::set_flag(worker, self.life.peer, matched.credit, old, matched.granted);
        }
        if depth == 1 {
            worker.push();
        }
    }

    /// Has an announced run placed in the buffer if its round has started, and otherwise in its slot.
    pub fn choose_place(
        &self,
        run: Run,
        place: impl FnOnce(&ReceiveBuffer, Range<usize>, Location) -> Result<()>,
    ) -> Result<()> {
        let partitions = run.partitions();
        let slot = self.matched.as_ref().filter(|matched| partitions.end <= matched.slots.partitions).and_then(
            |Matched { slots, block, .. }| Some((slots.as_buffer(block, run.round)?, slots.bytes_of(&partitions))),
        );
        let (slot, bytes) =
            slot.ok_or_else(|| error!(Internal, "{}: partitions {partitions:?} have no slot", self.life))?;
        if self.life.is_active() && self.life.round == run.round && self.buffer.as_contiguous().is_some() {
            place(&self.buffer, bytes, Location::Buffer)
        } else {
            place(&slot, bytes, Location::Written)
        }
    }

    /// Stores the data of a packet in the buffer.
    pub fn unpack(&self, offset: usize, data: &[u8]) -> Result<()> {
        let fits = self.life.is_active() && offset.saturating_add(data.len()) <= self.buffer.len();
        ensure!(fits, Internal, "{}: it expects no {} bytes at offset {offset}", self.life, data.len());
        self.buffer.unpack(offset, data);
        Ok(())
    }

    /// Takes a packet's report that a run has arrived.
    pub fn add_unlogged(&mut self, run: Run, location: Location) {
        self.unlogged.push_back((run, location));
    }

    /// The sender's last packet follows all its signals, so a round that cannot finish now never will.
    pub fn sender_closed(&mut self, worker: &Worker, why: &[u8]) {
        self.life.peer_closed();
        self.closed_error = Some(match why {
            [] => closed_by_peer(worker, "the sender has freed its request"),
            _ => closed_by_peer(worker, &format!("the sender has failed ({})", String::from_utf8_lossy(why))),
        });
    }

    /// Takes the next run of this round that has arrived.
    #[inline]
    fn next_run(&mut self) -> Option<(Range<usize>, Location)> {
        let (Matched { slots, block, .. }, round) = (self.matched.as_mut()?, self.life.round);
        // Pairs with the sender's signal, which follows the data.
        if let Some(run) = slots.decode(round, block.word(slots.entry(round)).load(atomic::Ordering::Acquire)) {
            slots.step(round);
            return Some((run, Location::Written));
        }
        self.unlogged.pop_front_if(|(run, _)| run.round == round).map(|(run, location)| (run.partitions(), location))
    }

    /// Shows a run to the program.
    #[inline]
    fn deliver(&mut self, run: Range<usize>, location: Location) -> Result<()> {
        let (Some(matched), Some(arrivals)) = (&self.matched, self.shared.arrivals.get()) else { return Ok(()) };
        let is_valid = !run.is_empty() && run.end <= matched.slots.partitions && run.len() <= self.missing;
        ensure!(is_valid, Internal, "{}: partitions {run:?} make no sense", self.life);
        if location == Location::Written {
            matched.slots.copy_out(&matched.block, self.life.round, &run, &self.buffer);
        }
        if let Some(Ok(target)) = &self.target
            && target.staging_len() > 0
        {
            let bytes = matched.slots.bytes_of(&run);
            target.unpacking(bytes.clone(), &self.buffer, bytes.start)();
        }
        self.missing -= run.len();
        arrivals.add(run.clone());
        if let Some(fresh) = &mut self.fresh {
            append(fresh, arrivals.completed_by(run, self.missing == 0));
        }
        Ok(())
    }

    /// Hands out a partition that has arrived.
    pub fn next(&mut self) -> Result<Next> {
        let (shared, is_active) = (&self.shared, self.life.is_active());
        let fresh = self.fresh.get_or_insert_with(|| {
            let mut fresh = VecDeque::new();
            // If the sender has no partitions, all of the receiver's are handed out when the round ends.
            if !is_active || self.matched.as_ref().is_some_and(|matched| matched.slots.partitions > 0) {
                (0..shared.partitions)
                    .filter(|&at| shared.has_arrived(at))
                    .for_each(|at| append(&mut fresh, at..at + 1));
            }
            fresh
        });
        if let Some(partition) = shared.handout.take_locked(&mut self.callers)? {
            return Ok(Next::Partition(partition));
        }
        match (fresh.pop_front().filter(|_| self.life.round > 0), &self.life.failure) {
            (Some(run), _) => {
                self.handed_out += run.len();
                shared.handout.offer(run.start + 1..run.end);
                Ok(Next::Partition(run.start))
            }
            (None, Some(error)) => Err(error.clone()),
            (None, None) if is_active && self.handed_out < shared.partitions => Ok(Next::NotYet),
            (None, None) => Ok(Next::Exhausted),
        }
    }

    #[cold]
    fn end_in_failure(&mut self, worker: &mut Worker) -> bool {
        self.closed_error.iter().for_each(|cause| self.life.fail(cause));
        let Some(error) = self.life.failure.clone() else { return false };
        self.release_buffer(worker);
        self.life.end_round();
        self.shared.completion.finish(worker, error);
        true
    }
}

impl Side for Receiver {
    const CLOSED: u8 = wire::RECEIVER_CLOSED;

    #[inline]
    fn life(&self) -> &Lifecycle {
        &self.life
    }

    #[inline]
    fn life_mut(&mut self) -> &mut Lifecycle {
        &mut self.life
    }

    #[inline]
    fn advance(&mut self, worker: &mut Worker) -> bool {
        let mut moved = false;
        while self.missing > 0
            && self.life.failure.is_none()
            && let Some((run, location)) = self.next_run()
        {
            if let Err(error) = self.deliver(run, location) {
                // Losing the peer shuts it out of the buffer before the round fails.
                worker.lose(self.life.peer, error);
                return true;
            }
            moved = true;
        }
        match &self.matched {
            Some(matched) if self.missing == 0 && self.life.failure.is_none() => {
                if let (Some(fresh), 0) = (&mut self.fresh, matched.slots.partitions) {
                    append(fresh, 0..self.shared.partitions);
                }
                self.life.end_round();
                self.shared.completion.finish(worker, self.status);
                true
            }
            _ if self.life.failure.is_some() || self.closed_error.is_some() => self.end_in_failure(worker),
            _ => moved,
        }
    }

    fn release_buffer(&mut self, worker: &mut Worker) {
        if let Some(Ok(target)) = self.target.take() {
            let staging = target.release(worker);
            if self.life.connection == Connection::Lost {
                std::mem::forget(staging);
            }
        }
    }

    fn free_memory(self, worker: &mut Worker) {
        self.matched.into_iter().for_each(|matched| worker.memory().free(matched.block));
    }

    /// A program that polls for partitions wants those that the sender is holding to merge them.
    fn need(&self) -> Need {
        let may_be_held = self.matched.as_ref().is_some_and(|matched| matched.may_be_held);
        if may_be_held && self.shared.is_polled.load(Ordering::Relaxed) { Need::Service } else { Need::Arrival }
    }

    fn describe(&mut self, stall: &mut Stall) {
        let (name, count) = (&self.life, self.shared.partitions);
        stall.waits(match (&self.matched, (0..count).find(|&partition| !self.shared.has_arrived(partition))) {
            (None, _) => format!("{name}: no partitioned send matches it"),
            (_, Some(partition)) => format!("{name}: partition {partition} of {count} has not arrived"),
            (_, None) => format!("{name}: the sender has not marked all its partitions"),
        });
    }
}
