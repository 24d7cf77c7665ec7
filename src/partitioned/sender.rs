//! The engine's side of a partitioned send.

use super::{
    landing,
    ready::{Drained, ReadySet},
    wire::{self, Accept, Entry, Offer, Run, Slots, tell},
};
use crate::{
    Error, Rank, Result,
    datatype::Source,
    element::Element,
    engine::{Block, Completion, FastTicks, Need, SequenceNumber, Stall, Status, Worker},
    error::{ensure, error},
    fabric::{self, Access, Local, Region, heap::Allocation},
    group::Context,
    sync::{AtomicBool, AtomicU64, Ordering},
};
use std::{
    mem,
    ops::Range,
    sync::{Arc, OnceLock, atomic},
};

/// From this size on, the lines of a round's slot are fetched ahead, but for the first, whose log the receiver polls.
const FORESEEN_FROM: usize = 2048;
const POLLED: usize = 128;

/// What the marking threads share with the engine.
pub(super) struct Shared {
    pub partitions: usize,
    pub element: Element,
    pub ready: ReadySet,
    pub completion: Completion,
    /// The rounds started.
    pub round: AtomicU64,
    /// Writes have been posted that only this rank's CPU moves on.
    pub draining: AtomicBool,
    /// Where this process sees the round's first entry of the receiver's log, if it does. Only a hint.
    pub first_entry: atomic::AtomicPtr<u8>,
    /// A word per partition, for writers that cannot call the library.
    pub flags: OnceLock<Allocation>,
}

impl Shared {
    pub fn flags(&self) -> Option<&[atomic::AtomicU64]> {
        // SAFETY: the allocation is aligned and has a word per partition.
        self.flags.get().map(|flags| unsafe { std::slice::from_raw_parts(flags.as_ptr().cast(), self.partitions) })
    }
}

enum Pairing {
    Offered,
    Accepted(Accept, Slots),
    Refused,
}

pub(super) struct Sender {
    pub peer: Rank,
    tag: i32,
    shared: Arc<Shared>,
    drained: Drained,
    data: Source,
    partition_bytes: usize,
    /// The packed copy of a buffer with gaps.
    staged: Vec<u8>,
    /// What writes read: the buffer or `staged`.
    source: Local,
    region: Option<Region>,
    credit: Block,
    /// The last round that the receiver was seen to allow.
    allowed: u64,
    pairing: Pairing,
    /// What each entry of the receiver's logs holds, on a route where entries are changed by addition. Otherwise empty.
    logged: Vec<u64>,
    /// The receiver's slots in this process, or null.
    mapped_slots: *mut u8,
    round: u64,
    pub is_active: bool,
    unsent: usize,
    sequence_number: SequenceNumber,
    /// The route moves data only while this rank polls.
    needs_driving: bool,
    /// Why no round can finish any more.
    failure: Option<Error>,
    pub is_freed: bool,
    told_closed: bool,
    peer_closed: bool,
    is_lost: bool,
    /// Marks that are held for their neighbours wait for the progress thread's tick.
    _punctual: Option<FastTicks>,
}

// SAFETY: the program lends the buffer to the request, whichever thread drives it.
unsafe impl Send for Sender {}

impl Sender {
    /// # Safety
    /// `data` stays readable until the request is freed and inactive.
    pub unsafe fn open(
        worker: &mut Worker,
        (number, peer, context, tag): (usize, Rank, Context, i32),
        data: Source,
        shared: Arc<Shared>,
        drained: Drained,
    ) -> Result<Self> {
        worker.check(peer)?;
        let (bytes, network) = (data.len(), worker.is_network(peer));
        let mut staged = vec![0; if data.as_contiguous().is_some() { 0 } else { bytes }];
        let base = data.as_contiguous().map_or(staged.as_mut_ptr(), <*const u8>::cast_mut);
        // SAFETY: by this function's contract; `staged` outlives the region.
        let region = unsafe { worker.register(base, bytes, Access::Source, network)? };
        let credit = match worker.allocate(8) {
            Ok(credit) => credit,
            Err(error) => {
                worker.deregister(region);
                return Err(error);
            }
        };
        let offer = Offer {
            context,
            tag,
            partitions: shared.partitions as u32,
            bytes: bytes as u64,
            element: shared.element,
            credit: credit.remote(),
        };
        tell(worker, peer, wire::OFFER, number, bytemuck::bytes_of(&offer));
        Ok(Self {
            peer,
            tag,
            partition_bytes: bytes.checked_div(shared.partitions).unwrap_or(0),
            _punctual: (shared.partitions > 1).then(|| worker.fast_ticks()),
            shared,
            drained,
            data,
            staged,
            source: region.local,
            region: Some(region),
            credit,
            allowed: 0,
            pairing: Pairing::Offered,
            logged: Vec::new(),
            mapped_slots: std::ptr::null_mut(),
            round: 0,
            is_active: false,
            unsent: 0,
            sequence_number: SequenceNumber::default(),
            needs_driving: !network,
            failure: None,
            is_freed: false,
            told_closed: false,
            peer_closed: false,
            is_lost: false,
        })
    }

    fn name(&self) -> String {
        format!("partitioned send to {}, tag {}", self.peer, self.tag)
    }

    #[inline]
    pub fn start(&mut self) -> Result<()> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        ensure!(!self.is_active, Request, "{}: it is started, and its round has not ended", self.name());
        (self.round, self.is_active, self.unsent) = (self.round + 1, true, self.shared.partitions);
        self.shared.round.store(self.round, Ordering::Relaxed);
        self.shared.ready.reset(&mut self.drained);
        if let (Pairing::Accepted(_, slots), false) = (&self.pairing, self.mapped_slots.is_null()) {
            self.shared.first_entry.store(self.mapped_slots.wrapping_add(slots.entry(self.round)), Ordering::Relaxed);
        }
        // SAFETY: the program starts a request only when nobody waits for it.
        unsafe { self.shared.completion.reset() };
        Ok(())
    }

    pub fn accepted(&mut self, worker: &mut Worker, accept: Accept) -> Result<()> {
        let is_sane = accept.depth.is_power_of_two() && accept.depth <= 64 && matches!(self.pairing, Pairing::Offered);
        ensure!(is_sane, Internal, "{}: an answer that makes no sense", self.name());
        let slots = Slots::new(accept.depth as usize, self.shared.partitions, self.data.len());
        self.allowed = if accept.depth > 1 { accept.depth.into() } else { 0 };
        if accept.depth > 1 && !worker.is_network(self.peer) {
            self.mapped_slots = worker.map(self.peer, &accept.slots, slots.size())?.unwrap_or_default();
        }
        if worker.capabilities(self.peer).nic_atomics {
            self.logged = vec![0; slots.entries()];
        }
        self.pairing = Pairing::Accepted(accept, slots);
        Ok(())
    }

    pub fn refused(&mut self, cause: &Error) {
        (self.pairing, self.peer_closed, self.told_closed) = (Pairing::Refused, true, true);
        self.fail(Error::new(cause.kind(), format_args!("{}: {cause}", self.name())));
    }

    pub fn receiver_closed(&mut self) {
        self.peer_closed = true;
    }

    /// Fails the request because its peer is lost. True if that ends a round, which succeeds if all of it had left.
    pub fn lose(&mut self, worker: &mut Worker, error: &Error) -> bool {
        let was_active = self.is_active;
        if was_active {
            self.advance(worker);
        }
        (self.is_lost, self.peer_closed, self.told_closed) = (true, true, true);
        self.fail(error.clone());
        if self.is_active {
            self.end_in_failure(worker);
        }
        was_active
    }

    /// A partition will never be marked.
    pub fn abandon(&mut self, partition: usize) {
        let count = self.shared.partitions;
        self.fail(error!(Request, "{}: partition {partition} of {count} was given up unmarked", self.name()));
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    pub fn free(&mut self) {
        self.is_freed = true;
        if let Some(partition) = self.first_unmarked().filter(|_| self.is_active && self.shared.flags().is_none()) {
            self.abandon(partition);
        }
    }

    fn first_unmarked(&self) -> Option<usize> {
        self.shared.ready.unmarked(0..self.shared.partitions).next()
    }

    #[inline]
    fn is_allowed(&mut self) -> bool {
        self.round <= self.allowed || {
            // Pairs with the receiver's signal: its program is done with the memory that this round overwrites.
            self.allowed = self.allowed.max(self.credit.word(0).load(atomic::Ordering::Acquire));
            self.round <= self.allowed
        }
    }

    /// Sends what is ready, and ends the round when all has gone. True if anything moved.
    #[inline]
    pub fn advance(&mut self, worker: &mut Worker) -> bool {
        if self.failure.is_some() {
            return self.end_in_failure(worker);
        }
        if self.shared.flags.get().is_some() {
            self.collect_flags();
        }
        let unsent = self.unsent;
        let is_whole = unsent == self.shared.partitions && self.shared.ready.is_small_and_full();
        if is_whole || self.has_news() {
            if self.is_allowed() {
                self.send_ready(worker, is_whole);
            } else if self.peer_closed {
                self.fail(error!(Request, "{}: the receiver has freed its request", self.name()));
            }
        }
        let is_drained = worker.is_complete(self.sequence_number);
        if self.needs_driving && self.shared.draining.load(Ordering::Relaxed) == is_drained {
            self.shared.draining.store(!is_drained, Ordering::Relaxed);
        }
        if self.unsent == 0 && is_drained && matches!(self.pairing, Pairing::Accepted(..)) {
            self.is_active = false;
            self.shared.completion.finish(worker, Status::default());
            if self.source.len >= FORESEEN_FROM && !self.mapped_slots.is_null() {
                self.foresee_next_slot(worker);
            }
            return true;
        }
        self.unsent < unsent
    }

    #[inline(never)]
    fn foresee_next_slot(&self, worker: &mut Worker) {
        if let Pairing::Accepted(_, slots) = &self.pairing
            && let Some(data) = slots.data(self.round + 1)
            && let Some(mut neighbour) = worker.local_peer(self.peer)
        {
            neighbour.foresee(self.mapped_slots.wrapping_add(data + POLLED), self.source.len - POLLED);
        }
    }

    #[inline]
    fn has_news(&self) -> bool {
        self.unsent > 0 && self.shared.ready.has_news(&self.drained)
    }

    /// Whether marked partitions wait for something other than a caller.
    pub fn is_behind(&self, worker: &Worker) -> bool {
        self.is_active && (self.has_news() || self.needs_driving && !worker.is_complete(self.sequence_number))
    }

    /// A round that `is_whole` is one run, and needs no search.
    #[inline]
    fn send_ready(&mut self, worker: &mut Worker, is_whole: bool) {
        let Pairing::Accepted(accept, slots) = &mut self.pairing else { return };
        let (peer, round, size, mapped) = (self.peer, self.round, self.partition_bytes, self.mapped_slots);
        if mapped.is_null() && worker.is_congested(peer) {
            return;
        }
        let mut send = |run: Range<usize>| {
            let (offset, len) = (run.start * size, run.len() * size);
            let (from, data) = (self.source.part(offset, len), slots.data(round));
            self.unsent -= run.len();
            let (entry, signal) = (slots.entry(round), slots.encode(round, run.clone()));
            // SAFETY: marked partitions are the request's until the round ends, which waits for the sequence number. The
            // receiver has as many bytes as this side, and a log with an entry for each partition.
            unsafe {
                if !self.staged.is_empty() {
                    self.data.read(offset, std::slice::from_raw_parts_mut(from.ptr, len));
                }
                if let Some(data) = data.filter(|_| !mapped.is_null()) {
                    // Back to back, or the receiver's polling would take their cache line away between the two.
                    fabric::copy(from.ptr, mapped.add(data + offset), len);
                    // Pairs with the load in `Receiver::advance`.
                    atomic::AtomicU64::from_ptr(mapped.add(entry).cast()).store(signal, Ordering::Release);
                    worker.signal_waiter(peer);
                } else if data.is_some() && landing::suits(worker, peer, len) {
                    let run = Run { round, start: run.start as u32, end: run.end as u32 };
                    let entry = Entry { offset: entry as u64, value: signal };
                    self.sequence_number = landing::send(worker, (peer, accept.receiver), run, from, entry);
                } else {
                    let old = self.logged.get_mut(slots.entry_number(round)).map_or(0, |old| mem::replace(old, signal));
                    worker.write(peer, from, data.map_or(accept.buffer, |data| accept.slots.at(data)).at(offset));
                    self.sequence_number = worker.set_flag(peer, accept.slots.at(entry), old, signal);
                }
            }
            slots.step(round);
            !mapped.is_null() || !worker.is_congested(peer)
        };
        if is_whole {
            send(0..self.shared.partitions);
        } else {
            self.shared.ready.drain(&mut self.drained, send);
        }
    }

    #[inline(never)]
    fn collect_flags(&self) {
        let (ready, flags) = (&self.shared.ready, self.shared.flags().unwrap_or_default());
        // Pairs with the writer's release, or with its device's fence.
        for partition in
            ready.unmarked(0..flags.len()).filter(|&at| flags[at].load(atomic::Ordering::Acquire) == self.round)
        {
            ready.mark(partition / 64, 1 << (partition % 64));
        }
    }

    /// Ends the round once no write reads the buffer any more.
    #[cold]
    fn end_in_failure(&mut self, worker: &mut Worker) -> bool {
        let Some(error) = self.failure.clone().filter(|_| self.is_lost || worker.is_complete(self.sequence_number))
        else {
            return false;
        };
        self.is_active = false;
        self.shared.draining.store(false, Ordering::Relaxed);
        self.shared.completion.finish(worker, error);
        self.tidy(worker);
        true
    }

    /// Lets go of what an inactive request that is freed or has failed no longer needs. True when it can be removed.
    pub fn tidy(&mut self, worker: &mut Worker) -> bool {
        if self.is_active || !self.is_freed && self.failure.is_none() {
            return false;
        }
        self.region.take().into_iter().for_each(|region| worker.deregister(region));
        if let (Pairing::Accepted(accept, _), false) = (&self.pairing, self.told_closed) {
            self.told_closed = true;
            let why = self.failure.as_ref().map(Error::to_string).unwrap_or_default();
            tell(worker, self.peer, wire::SENDER_CLOSED, accept.receiver as usize, why.as_bytes());
        }
        self.is_freed && self.told_closed && self.peer_closed
    }

    pub fn remove(self, worker: &mut Worker) {
        // A peer that was given up for lost may still write its credit.
        if !self.is_lost {
            worker.free(self.credit);
        }
    }

    pub fn need(&self) -> Need {
        if matches!(self.pairing, Pairing::Offered) { Need::Service } else { Need::Arrival }
    }

    pub fn describe(&mut self, stall: &mut Stall) {
        let (name, count) = (self.name(), self.shared.partitions);
        if let Some(partition) = self.first_unmarked() {
            let more = match self.shared.ready.unmarked(0..count).count() - 1 {
                0 => String::new(),
                others => format!(", nor were {others} more"),
            };
            stall.causes(format!("{name}: partition {partition} of {count} was never marked ready{more}"));
        } else if matches!(self.pairing, Pairing::Offered) {
            stall.waits(format!("{name}: no partitioned receive matches it there"));
        } else if !self.is_allowed() {
            stall.waits(format!("{name}: the receiver has not started round {}", self.round));
        } else {
            stall.waits(format!("{name}: the data has not left"));
        }
    }
}
