//! The engine's side of a partitioned receive.

use super::{
    MAX_PARTITIONS,
    landing::Landings,
    ready::masks,
    wire::{self, Accept, Entry, Offer, Run, Slots, tell},
};
use crate::{
    Error, Rank, Result,
    datatype::Sink,
    element::Element,
    engine::{Block, Completion, Need, Stall, Status, Worker},
    error::{ensure, error},
    fabric::{self, Access, Local, Region, Remote},
    sync::{AtomicBool, AtomicU64, Ordering},
};
use bytemuck::Zeroable;
use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, OnceLock, atomic},
};

/// Rounds that go into slots have no more partitions than this, which bounds the logs.
const SLOT_PARTITIONS: usize = 1024;

/// The partitions of the other side that overlap `run`, when this side has `own` and that side `other`.
#[inline]
fn overlap(run: Range<usize>, own: usize, other: usize) -> Range<usize> {
    if own == other { run } else { run.start * other / own..(run.end * other).div_ceil(own) }
}

/// How the sender's partitions lie over the receiver's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    Alike,
    Overlapping,
    /// They fill only the start of the buffer, and each of the receiver's waits for them all.
    Short,
}

/// Which of the sender's partitions have landed in this round.
pub(super) struct Landed {
    partitions: usize,
    fit: Fit,
    bits: Box<[AtomicU64]>,
}

/// What the polling threads share with the engine.
pub(super) struct Shared {
    pub partitions: usize,
    pub element: Element,
    pub completion: Completion,
    /// Set when the request is matched.
    pub landed: OnceLock<Landed>,
    /// The program has asked for a single partition in this round.
    pub is_polled: AtomicBool,
}

impl Shared {
    /// Whether a partition of the receiver's has arrived in the round under way.
    #[inline]
    pub fn has_landed(&self, partition: usize) -> bool {
        self.landed.get().is_some_and(|landed| {
            // Pairs with the store in `Receiver::land`.
            let has = |(word, mask): (usize, u64)| landed.bits[word].load(Ordering::Acquire) & mask == mask;
            let needed = match landed.fit {
                Fit::Alike => return has((partition / 64, 1 << (partition % 64))),
                Fit::Overlapping => overlap(partition..partition + 1, self.partitions, landed.partitions),
                Fit::Short => 0..landed.partitions,
            };
            masks(needed).all(has)
        })
    }
}

/// The answer to a request for the next partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Partition(usize),
    /// No other has arrived yet.
    NotYet,
    /// All of this round's have been handed out.
    Exhausted,
}

struct Pairing {
    sender: usize,
    credit: Remote,
    /// What the sender's credit word holds once all changes have landed.
    granted: u64,
    block: Block,
    slots: Slots,
    partitions: usize,
    partition_bytes: usize,
    /// The sender may hold partitions to merge them.
    may_be_held: bool,
}

pub(super) struct Receiver {
    pub peer: Rank,
    /// What a finished round reports.
    status: Status,
    shared: Arc<Shared>,
    buffer: Sink,
    /// Where the data of a buffer with gaps lands first.
    staged: Vec<u8>,
    region: Option<Region>,
    pairing: Option<Pairing>,
    landings: Landings,
    /// It waits in the queue of unmatched receives, which holds its number.
    is_queued: bool,
    round: u64,
    pub is_active: bool,
    /// The sender's partitions that this round still lacks.
    missing: usize,
    /// Arrived partitions that have not been handed out; `None` until the program first asks for one.
    fresh: Option<VecDeque<u32>>,
    handed: usize,
    /// Why no further round can finish.
    failure: Option<Error>,
    /// What the sender said as it closed.
    farewell: Option<String>,
    pub is_freed: bool,
    told_closed: bool,
    is_lost: bool,
}

impl Receiver {
    pub fn new(peer: Rank, status: Status, buffer: Sink, shared: Arc<Shared>) -> Self {
        Self {
            peer,
            status,
            shared,
            buffer,
            staged: Vec::new(),
            region: None,
            pairing: None,
            landings: Landings::default(),
            is_queued: true,
            round: 0,
            is_active: false,
            missing: 0,
            fresh: None,
            handed: 0,
            failure: None,
            farewell: None,
            is_freed: false,
            told_closed: false,
            is_lost: false,
        }
    }

    fn name(&self) -> String {
        format!("partitioned receive from {}, tag {}", self.peer, self.status.tag)
    }

    /// Answers the offer that matches this request.
    pub fn pair(&mut self, worker: &mut Worker, number: usize, sender: usize, offer: &Offer) {
        self.is_queued = false;
        match self.prepare(worker, number, sender, offer) {
            Ok(accept) => {
                tell(worker, self.peer, wire::ACCEPT, sender, bytemuck::bytes_of(&accept));
                if self.is_active {
                    self.open_round(worker);
                }
            }
            Err(cause) => {
                let kind = wire::REFUSALS.iter().position(|&kind| kind == cause.kind()).unwrap_or(0);
                let text = format!("{kind}{cause}");
                tell(worker, self.peer, wire::REFUSE, sender, text.as_bytes());
                self.failure = Some(Error::new(cause.kind(), format_args!("{}: {cause}", self.name())));
            }
        }
    }

    fn prepare(&mut self, worker: &mut Worker, number: usize, sender: usize, offer: &Offer) -> Result<Accept> {
        let (bytes, partitions, room) = (offer.bytes as usize, offer.partitions as usize, self.buffer.len());
        let (settings, network) = (&worker.settings().partitioned, worker.is_network(self.peer));
        let (sent, wanted) = (offer.element, self.shared.element);
        ensure!(
            sent.has_scalars_of(&wanted),
            Mismatch,
            "the sender's elements are {sent}, but the receiver's {wanted}"
        );
        let fits = bytes == room || bytes < room && settings.allow_longer_receive;
        ensure!(fits, Count, "the sender has {bytes} bytes in all, but the receiver has {room}");
        self.status.bytes = bytes;
        let is_sane = partitions <= MAX_PARTITIONS && bytes.is_multiple_of(partitions);
        ensure!(is_sane, Internal, "{bytes} bytes do not make {partitions} partitions");
        let by_packets = worker.capabilities(self.peer).cpu_per_packet;
        // The dearer a grant is, the longer a copy may be that saves it.
        let usual_limit = match (network, by_packets) {
            (false, _) => 16 << 10,
            (true, false) => 4 << 10,
            (true, true) => 256 << 10,
        };
        let limit = settings.slot_limit.map_or(usual_limit, |limit| limit.0);
        let depth = match bytes {
            _ if bytes > limit || partitions > SLOT_PARTITIONS => 1,
            // Each credit may cost a packet.
            ..=256 if partitions <= 16 && by_packets => 64,
            ..=256 if partitions <= 16 => 16,
            ..=16384 if partitions <= 64 && by_packets => 16,
            ..=65536 if by_packets => 8,
            _ => 4,
        };
        if depth == 1 && !self.is_freed | self.is_active {
            let base = self.buffer.as_contiguous().unwrap_or_else(|| {
                self.staged = vec![0; bytes];
                self.staged.as_mut_ptr()
            });
            // SAFETY: the program lends the buffer until the request is freed and inactive, when `tidy` ends this.
            self.region = Some(unsafe { worker.register(base, bytes, Access::Target, network)? });
        }
        let slots = Slots::new(depth, partitions, bytes);
        let block = worker.allocate(slots.size())?;
        let bits = (0..partitions.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        let fit = match partitions == self.shared.partitions {
            _ if bytes < room => Fit::Short,
            true => Fit::Alike,
            false => Fit::Overlapping,
        };
        self.shared.landed.get_or_init(|| Landed { partitions, fit, bits });
        let buffer = self.region.as_ref().map_or_else(Zeroable::zeroed, |region| region.remote);
        let accept = Accept { receiver: number as u32, depth: depth as u32, slots: block.remote(), buffer };
        let partition_bytes = bytes.checked_div(partitions).unwrap_or(0);
        let may_be_held = by_packets || partition_bytes < worker.settings().partitioned.merge_below.0;
        let credit = offer.credit;
        self.pairing =
            Some(Pairing { sender, credit, granted: 0, block, slots, partitions, partition_bytes, may_be_held });
        Ok(accept)
    }

    #[inline]
    pub fn start(&mut self, worker: &mut Worker) -> Result<()> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        ensure!(!self.is_active, Request, "{}: it is started, and its round has not ended", self.name());
        (self.round, self.is_active, self.handed) = (self.round + 1, true, 0);
        self.fresh.iter_mut().for_each(VecDeque::clear);
        self.shared.is_polled.store(false, Ordering::Relaxed);
        self.open_round(worker);
        // SAFETY: the program starts a request only when nobody waits for it.
        unsafe { self.shared.completion.reset() };
        Ok(())
    }

    #[inline]
    fn open_round(&mut self, worker: &mut Worker) {
        let (Some(pairing), Some(landed)) = (&mut self.pairing, self.shared.landed.get()) else { return };
        landed.bits.iter().for_each(|word| word.store(0, Ordering::Relaxed));
        self.missing = pairing.partitions;
        // Credit for half the slots at a time, so that the sender never waits and few rounds pay for it.
        let (depth, finished) = (pairing.slots.depth() as u64, self.round - 1);
        if depth == 1 || finished > 0 && finished & (depth / 2 - 1) == 0 {
            let old = std::mem::replace(&mut pairing.granted, finished + depth);
            // SAFETY: the sender keeps its word until this side has closed, and does not write to it.
            unsafe { worker.set_flag(self.peer, pairing.credit, old, pairing.granted) };
        }
        if depth == 1 {
            worker.push();
        }
    }

    /// Chooses where an announced run lands.
    pub fn place(&mut self, worker: &mut Worker, Run { round, start, end }: Run) -> Result<()> {
        let pairing = self.pairing.as_ref().filter(|pairing| start < end && end as usize <= pairing.partitions);
        let Some((pairing, data)) = pairing.and_then(|pairing| Some((pairing, pairing.slots.data(round)?))) else {
            return Err(error!(Internal, "{}: partitions {start}..{end} have no slot", self.name()));
        };
        let buffer = self.buffer.as_contiguous().filter(|_| self.is_active && self.round == round);
        let base = buffer.unwrap_or(pairing.block.local().ptr.wrapping_add(data));
        let size = pairing.partition_bytes;
        let to = Local::new(base.wrapping_add(start as usize * size), (end - start) as usize * size);
        // SAFETY: the partitions fit both places. `tidy` releases the buffer, and `remove` the slots.
        unsafe { self.landings.begin(worker, self.peer, to, buffer.map(|_| start)) }
    }

    pub fn landed(&mut self, worker: &mut Worker, entry: Entry) -> Result<()> {
        let pairing = self.pairing.as_ref().ok_or_else(|| error!(Internal, "{}: it has no log", self.name()))?;
        self.landings.end(worker, &pairing.block, entry)
    }

    /// Reads the log, and ends the round when all has come. True if anything moved.
    #[inline]
    pub fn advance(&mut self, worker: &mut Worker) -> bool {
        let mut moved = false;
        while self.missing > 0 && self.failure.is_none() {
            let Some(pairing) = &mut self.pairing else { break };
            // Pairs with the sender's signal, which follows the data.
            let entry = pairing.block.word(pairing.slots.entry(self.round)).load(atomic::Ordering::Acquire);
            let Some(run) = pairing.slots.decode(self.round, entry) else { break };
            pairing.slots.step(self.round);
            if run.is_empty() || run.end > pairing.partitions || run.len() > self.missing {
                self.failure = Some(error!(Internal, "{}: partitions {run:?} make no sense", self.name()));
                break;
            }
            self.land(run);
            moved = true;
        }
        match &self.pairing {
            Some(pairing) if self.missing == 0 && self.failure.is_none() => {
                if let (Some(fresh), 0) = (&mut self.fresh, pairing.partitions) {
                    fresh.extend(0..self.shared.partitions as u32);
                }
                self.is_active = false;
                self.shared.completion.finish(worker, self.status);
                true
            }
            _ if self.failure.is_some() || self.farewell.is_some() => self.end_in_failure(worker),
            _ => moved,
        }
    }

    #[inline]
    fn land(&mut self, run: Range<usize>) {
        let (Some(pairing), Some(landed)) = (&self.pairing, self.shared.landed.get()) else { return };
        let (offset, len) = (run.start * pairing.partition_bytes, run.len() * pairing.partition_bytes);
        let staged = (!self.staged.is_empty()).then_some(self.staged.as_ptr());
        let slot = pairing.slots.data(self.round).map(|data| pairing.block.local().ptr.cast_const().wrapping_add(data));
        if let Some(from) = slot.or(staged).filter(|_| !self.landings.take_in_place(run.start)) {
            // SAFETY: the run was checked against the partitions, which fit both the buffer and its copy. The sender
            // is done with these bytes, and the program does not use them before the bits below are set.
            unsafe {
                match self.buffer.as_contiguous() {
                    Some(to) => fabric::copy(from.add(offset), to.wrapping_add(offset), len),
                    None => self.buffer.write(offset, std::slice::from_raw_parts(from.add(offset), len)),
                }
            }
        }
        self.missing -= run.len();
        for (word, mask) in masks(run.clone()) {
            // Only the engine writes these words. Pairs with `Shared::has_landed`.
            landed.bits[word].store(landed.bits[word].load(Ordering::Relaxed) | mask, Ordering::Release);
        }
        match (&mut self.fresh, landed.fit) {
            (None, _) => {}
            (Some(_), Fit::Short) if self.missing > 0 => {}
            (Some(fresh), Fit::Short) => fresh.extend(0..self.shared.partitions as u32),
            (Some(fresh), _) => {
                // A partition that overlaps this run cannot have been whole before it.
                let touched = overlap(run, pairing.partitions, self.shared.partitions);
                fresh.extend(touched.filter(|&at| self.shared.has_landed(at)).map(|at| at as u32));
            }
        }
    }

    pub fn next(&mut self) -> Result<Next> {
        let shared = &self.shared;
        let fresh = self.fresh.get_or_insert_with(|| {
            let mut fresh = VecDeque::with_capacity(shared.partitions);
            let is_whole = self.pairing.as_ref().is_some_and(|pairing| pairing.partitions > 0) || !self.is_active;
            fresh.extend((0..shared.partitions as u32).filter(|&at| is_whole && shared.has_landed(at as usize)));
            fresh
        });
        match (fresh.pop_front().filter(|_| self.round > 0), &self.failure) {
            (Some(partition), _) => {
                self.handed += 1;
                Ok(Next::Partition(partition as usize))
            }
            (None, Some(error)) => Err(error.clone()),
            (None, None) if self.is_active && self.handed < shared.partitions => Ok(Next::NotYet),
            (None, None) => Ok(Next::Exhausted),
        }
    }

    #[cold]
    fn end_in_failure(&mut self, worker: &mut Worker) -> bool {
        let error = self.failure.clone().unwrap_or_else(|| match self.farewell.as_deref() {
            None | Some("") => error!(Request, "{}: the sender has freed its request", self.name()),
            Some(why) => error!(Request, "{}: the sender has failed ({why})", self.name()),
        });
        (self.failure, self.is_active) = (Some(error.clone()), false);
        self.shared.completion.finish(worker, error);
        self.tidy(worker);
        true
    }

    /// Its last message follows all its signals, so a round that the log cannot finish now never ends.
    pub fn sender_closed(&mut self, why: &[u8]) {
        self.farewell = Some(String::from_utf8_lossy(why).into_owned());
    }

    /// Fails the request because its peer is lost. True if that ends a round, which succeeds if all of it had landed.
    pub fn lose(&mut self, worker: &mut Worker, error: &Error) -> bool {
        let was_active = self.is_active;
        if was_active {
            self.advance(worker);
        }
        (self.is_lost, self.is_queued, self.told_closed) = (true, false, true);
        self.failure.get_or_insert_with(|| error.clone());
        if self.is_active {
            self.end_in_failure(worker);
        }
        was_active
    }

    /// Lets go of what an inactive request that is freed or has failed no longer needs. True when it can be removed.
    pub fn tidy(&mut self, worker: &mut Worker) -> bool {
        if self.is_active || !self.is_freed && self.failure.is_none() {
            return false;
        }
        self.region.take().into_iter().for_each(|region| worker.deregister(region));
        self.landings.release_buffer(worker);
        if let (Some(pairing), false) = (&self.pairing, self.told_closed) {
            self.told_closed = true;
            tell(worker, self.peer, wire::RECEIVER_CLOSED, pairing.sender, &[]);
        }
        self.is_freed && !self.is_queued && (self.pairing.is_none() || self.farewell.is_some() || self.is_lost)
    }

    pub fn remove(mut self, worker: &mut Worker) {
        self.landings.stop(worker);
        match self.pairing {
            // A peer that was given up for lost may still write to them.
            Some(_) if self.is_lost => std::mem::forget(self.staged),
            Some(pairing) => worker.free(pairing.block),
            None => {}
        }
    }

    /// A program that polls for partitions wants those that the sender is holding to merge them.
    pub fn need(&self) -> Need {
        let may_be_held = self.pairing.as_ref().is_some_and(|pairing| pairing.may_be_held);
        if may_be_held && self.shared.is_polled.load(Ordering::Relaxed) { Need::Service } else { Need::Arrival }
    }

    pub fn describe(&self, stall: &mut Stall) {
        let (name, count) = (self.name(), self.shared.partitions);
        stall.waits(match (&self.pairing, (0..count).find(|&partition| !self.shared.has_landed(partition))) {
            (None, _) => format!("{name}: no partitioned send matches it"),
            (_, Some(partition)) => format!("{name}: partition {partition} of {count} has not arrived"),
            (_, None) => format!("{name}: the sender has not marked all its partitions"),
        });
    }
}
