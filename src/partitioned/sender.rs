//! The engine's side of a partitioned send.

use super::{
    ready::{Drained, ReadySet},
    requests::{Connection, Lifecycle, Side, closed_by_peer},
    wire::{self, Clear, Header, Ready},
    writer::{Outgoing, Writer},
};
use crate::{
    Error, Rank, Result,
    element::Element,
    engine::{Completion, FastTicks, Need, Stall, Status, Worker},
    error::{ensure, error},
    group::Context,
    memory::Block,
    sync::{AtomicBool, AtomicU64, Ordering},
    transfer::ReadyToSend,
};
use std::{
    ops::Range,
    sync::{Arc, OnceLock, atomic},
};

/// The words by which a writer that cannot call the library marks partitions.
pub type Flags = Box<dyn AsRef<[atomic::AtomicU64]> + Send + Sync>;

/// What the marking threads share with the engine.
pub struct Shared {
    pub partitions: usize,
    pub element: Element,
    pub ready: ReadySet,
    pub completion: Completion,
    /// The number of rounds started.
    pub round: AtomicU64,
    /// Marked data waits for work that only this rank's CPU can do.
    pub needs_progress: AtomicBool,
    /// The round's first entry of the receiver's log, if that is mapped. It is only a hint for prefetching.
    pub first_entry: atomic::AtomicPtr<u8>,
    pub flags: OnceLock<Flags>,
}

pub struct Sender {
    life: Lifecycle,
    shared: Arc<Shared>,
    drained: Drained,
    source: Outgoing,
    credit: Block,
    /// The last round that the receiver was seen to allow.
    allowed: u64,
    /// It exists once the clear to send has come.
    writer: Option<Writer>,
    /// The partitions of this round that the writer has not been given.
    unsent: usize,
    /// A write to this peer is a copy, which advances only while this rank makes progress.
    copies_writes: bool,
    /// Held partitions leave at the progress thread's tick, so that must not slow down.
    _fast_ticks: Option<FastTicks>,
}

impl Sender {
    /// Sends the ready to send of the request with this number.
    pub fn open(
        worker: &mut Worker,
        (number, peer, context, tag): (usize, Rank, Context, i32),
        mut source: Outgoing,
        shared: Arc<Shared>,
        drained: Drained,
    ) -> Result<Self> {
        let credit = worker.check(peer).and_then(|()| worker.memory().allocate(8));
        let credit = credit.inspect_err(|_| source.release(worker))?;
        let (partitions, transfer) = (shared.partitions as u32, ReadyToSend::without_data(&source.data));
        let ready = Ready { context, tag, partitions, element: shared.element, credit: credit.remote(), transfer };
        worker.send(peer, &Header::new(wire::READY_TO_SEND, number as u32), bytemuck::bytes_of(&ready));
        Ok(Self {
            life: Lifecycle::new("send to", peer, tag),
            _fast_ticks: (shared.partitions > 1).then(|| worker.hints().fast_ticks()),
            shared,
            drained,
            source,
            credit,
            allowed: 0,
            writer: None,
            unsent: 0,
            copies_writes: worker.capabilities(peer).mapped_memory,
        })
    }

    /// Prepares the round that has just been started.
    #[inline]
    pub fn open_round(&mut self) {
        self.unsent = self.shared.partitions;
        self.shared.round.store(self.life.round, Ordering::Relaxed);
        self.shared.ready.reset(&mut self.drained);
        if let Some(entry) = self.writer.as_ref().and_then(|writer| writer.mapped_entry(self.life.round)) {
            self.shared.first_entry.store(entry, Ordering::Relaxed);
        }
    }

    pub fn cleared(&mut self, worker: &mut Worker, clear: Clear) -> Result<()> {
        ensure!(self.life.connection == Connection::Unmatched, Internal, "{}: it is matched twice", self.life);
        self.writer = Some(Writer::new(worker, &self.life, clear, &self.source.data, self.shared.partitions)?);
        self.allowed = if clear.depth > 1 { clear.depth.into() } else { 0 };
        (self.life.connection, self.life.peer_number) = (Connection::Open, clear.receiver);
        Ok(())
    }

    pub fn refused(&mut self, body: &[u8]) -> Result<()> {
        let kind = body.first().and_then(|&index| wire::REFUSALS.get(usize::from(index)));
        let kind = *kind.ok_or_else(|| error!(Internal, "{}: a refusal has no valid cause", self.life))?;
        self.life.connection = Connection::Closed;
        self.life.fail(&Error::new(kind, String::from_utf8_lossy(&body[1..])));
        Ok(())
    }

    /// Fails the request, because a partition will never be marked.
    pub fn abandon(&mut self, partition: usize) {
        self.life.fail(&error!(Request, "partition {partition} of {} was given up unmarked", self.shared.partitions));
    }

    /// Fails a round that cannot finish once the program has freed the request.
    pub fn abandon_unmarked(&mut self) {
        let partition = self.unmarked().next();
        if let Some(partition) = partition.filter(|_| self.life.is_active() && self.shared.flags.get().is_none()) {
            self.abandon(partition);
        }
    }

    fn unmarked(&self) -> impl Iterator<Item = usize> {
        self.shared.ready.unmarked(0..self.shared.partitions)
    }

    #[inline]
    fn has_credit(&mut self) -> bool {
        self.life.round <= self.allowed || {
            // Pairs with the receiver's signal: its program is done with the memory that this round overwrites.
            self.allowed = self.allowed.max(self.credit.word(0).load(atomic::Ordering::Acquire));
            self.life.round <= self.allowed
        }
    }

    #[inline]
    fn has_new_marks(&self) -> bool {
        self.unsent > 0 && self.shared.ready.has_new_marks(&self.drained)
    }

    /// Whether marked partitions are left that a later pass has to send.
    pub fn is_behind(&self) -> bool {
        self.life.is_active() && (self.has_new_marks() || self.shared.needs_progress.load(Ordering::Relaxed))
    }

    /// Gives the marked partitions to the writer. A round that `is_whole` is one run, and needs no search.
    #[inline]
    fn send_marked(&mut self, worker: &mut Worker, is_whole: bool) {
        let Some(writer) = &mut self.writer else { return };
        if writer.has_queued() || !writer.has_room(worker, self.life.peer) {
            return;
        }
        let mut send = |run: Range<usize>| {
            self.unsent -= run.len();
            writer.send(worker, &self.life, &self.source, run);
            writer.has_room(worker, self.life.peer)
        };
        if is_whole {
            send(0..self.shared.partitions);
        } else {
            self.shared.ready.drain(&mut self.drained, send);
        }
    }

    /// Marks the partitions whose flags hold the number of this round.
    #[inline(never)]
    fn collect_flags(&self, flags: &[atomic::AtomicU64]) {
        // Pairs with the writer's release, or with its device's fence.
        for partition in self.unmarked().filter(|&at| flags[at].load(atomic::Ordering::Acquire) == self.life.round) {
            self.shared.ready.mark(partition / 64, 1 << (partition % 64));
        }
    }

    /// Ends the round with `error`, once no write reads the buffer any more.
    #[cold]
    fn end_in_failure(&mut self, worker: &mut Worker, error: Error) -> bool {
        let is_writing = self.writer.as_ref().is_some_and(|writer| !writer.is_complete(worker));
        if is_writing && self.life.connection != Connection::Lost {
            return false;
        }
        self.release_buffer(worker);
        self.life.end_round();
        self.shared.needs_progress.store(false, Ordering::Relaxed);
        self.shared.completion.finish(worker, error);
        true
    }
}

impl Side for Sender {
    const CLOSED: u8 = wire::SENDER_CLOSED;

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
        if let Some(error) = &self.life.failure {
            return self.end_in_failure(worker, error.clone());
        }
        if let Some(flags) = self.shared.flags.get() {
            self.collect_flags((**flags).as_ref());
        }
        let unsent = self.unsent;
        let is_whole = unsent == self.shared.partitions && self.shared.ready.is_small_and_full();
        if is_whole || self.has_new_marks() {
            if self.has_credit() {
                self.send_marked(worker, is_whole);
            } else if self.life.connection == Connection::ClosedThere {
                self.life.fail(&closed_by_peer(worker, "the receiver has freed its request"));
            }
        }
        let Some(writer) = &mut self.writer else { return false };
        let moved = writer.has_queued() && writer.send_queued(worker, &self.life, &self.source);
        let (has_queued, is_complete) = (writer.has_queued(), writer.is_complete(worker));
        let needs_progress = has_queued || self.copies_writes && !is_complete;
        if self.shared.needs_progress.load(Ordering::Relaxed) != needs_progress {
            self.shared.needs_progress.store(needs_progress, Ordering::Relaxed);
        }
        if self.unsent == 0 && is_complete && !has_queued {
            self.life.end_round();
            self.shared.completion.finish(worker, Status::default());
            writer.prefetch_next_slot(worker, &self.life, self.source.data.len());
            return true;
        }
        moved || self.unsent < unsent
    }

    fn release_buffer(&mut self, worker: &mut Worker) {
        self.source.release(worker);
    }

    fn free_memory(self, worker: &mut Worker) {
        worker.memory().free(self.credit);
    }

    fn need(&self) -> Need {
        if self.life.connection == Connection::Unmatched { Need::Service } else { Need::Arrival }
    }

    fn describe(&mut self, stall: &mut Stall) {
        let (has_credit, name, count) = (self.has_credit(), &self.life, self.shared.partitions);
        if let Some(partition) = self.unmarked().next() {
            let more = match self.unmarked().count() - 1 {
                0 => String::new(),
                others => format!(", nor were {others} more"),
            };
            stall.causes(format!("{name}: partition {partition} of {count} was never marked ready{more}"));
        } else if self.life.connection == Connection::Unmatched {
            stall.waits(format!("{name}: no partitioned receive matches it there"));
        } else if !has_credit {
            stall.waits(format!("{name}: the receiver has not started round {}", self.life.round));
        } else {
            stall.waits(format!("{name}: the data has not left"));
        }
    }
}
