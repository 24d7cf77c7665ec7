//! Partitioned transfers.
//!
//! A send and a receive match once, in the order of their creation, and exchange keys. After that there are no
//! messages, only writes into this memory:
//!
//! ```text
//! sender:    | credit: the last round that it may write |
//! receiver:  | log: a word per partition | data |  x slots      and the program's buffer
//! ```
//!
//! 1. A thread marks a partition in the [`ready::ReadySet`], and tries the engine's lock. Small partitions are held to
//!    travel together, until the last is marked, somebody makes progress, or the progress thread ticks.
//! 2. Each run of ready partitions is one write and one signal. The signal is the next entry of the receiver's log, and
//!    names the run. Entries carry their lap of the log, so nothing is ever reset.
//! 3. The receiver reads the log into a bitmap, which [`Receive::arrived`] loads without a lock.
//!
//! A large round has one slot, without data: it is written straight into the buffer, and the receiver's start gives
//! the credit. A small round goes into the next of several slots without waiting, and is copied out after the start.
//! Where the receiver's CPU handles each write anyway, [`landing`] takes long runs past their slot.
//!
//! Each side keeps its words until the other has said that it is closed.

mod landing;
mod protocol;
pub mod ready;
mod receiver;
mod sender;
mod wire;

pub use protocol::Partitioned;
pub use receiver::Next;

use crate::{
    Error, Result,
    comm::Comm,
    datatype::{Sink, Source},
    element::Element,
    engine::{Completion, Engine, Status},
    error::{ensure, error},
    fabric::prefetch_for_store,
    sync::{AtomicBool, AtomicU64, Ordering},
};
use ready::{Marked, ReadySet, masks};
use std::{
    ops::Range,
    sync::{Arc, OnceLock, atomic},
};

/// The most partitions of one request.
pub const MAX_PARTITIONS: usize = 1 << 26;

/// Held partitions leave when about this many bytes of them are ready.
const HELD_BYTES: usize = 1 << 20;

/// Where each transfer costs system calls, a mark that follows the start or another mark within this many nanoseconds
/// is part of a burst, and is held like a small partition.
const BURST_NANOS: u64 = 2000;

/// A marking thread stops pushing a long write after this many passes in which the receiver took nothing.
const PATIENCE: u32 = 100;

fn check_shape(partitions: usize, bytes: usize) -> Result<()> {
    ensure!(partitions <= MAX_PARTITIONS, Count, "{partitions} partitions are more than the limit of {MAX_PARTITIONS}");
    ensure!(bytes.is_multiple_of(partitions), Count, "{bytes} bytes do not divide into {partitions} partitions");
    Ok(())
}

#[cold]
fn out_of_range(partition: usize, partitions: usize) -> Error {
    error!(Argument, "there is no partition {} in a request of {partitions}", partition as isize)
}

/// A partitioned send. Dropping it frees it; a round whose partitions are all marked runs to its end.
pub struct Send {
    engine: Arc<Engine>,
    shared: Arc<sender::Shared>,
    /// `None` for a send to nobody, whose rounds end as they start.
    number: Option<usize>,
    /// The record that a send to nobody resets its set with.
    drained: Option<std::sync::Mutex<ready::Drained>>,
    /// Each partition is worth a transfer of its own.
    is_coarse: bool,
    /// When the last start or mark returned, in nanoseconds, on a route where bursts are held. Only a hint.
    last_call: Option<atomic::AtomicU64>,
    /// Full words of the ready set between two early departures, less one; all ones.
    held_words: usize,
}

impl Send {
    /// Sends `data`, in `partitions` equal parts, to the rank at position `destination`. It waits for nobody.
    ///
    /// # Safety
    /// The buffer stays valid until this is dropped and its round has ended. Nobody writes a partition from its mark to
    /// the end of the round.
    pub unsafe fn new(
        comm: &Comm,
        destination: Option<usize>,
        tag: i32,
        data: Source,
        partitions: usize,
    ) -> Result<Self> {
        // SAFETY: by this function's contract.
        unsafe { Self::typed(comm, destination, tag, data, partitions, Element::UNTYPED) }
    }

    /// As [`Send::new`]. A receiver that names another element type refuses it.
    pub(crate) unsafe fn typed(
        comm: &Comm,
        destination: Option<usize>,
        tag: i32,
        data: Source,
        partitions: usize,
        element: Element,
    ) -> Result<Self> {
        check_shape(partitions, data.len())?;
        let (engine, context) = (comm.engine().clone(), comm.envelope(tag)?.context);
        let size = data.len().checked_div(partitions).unwrap_or(0);
        let (ready, drained) = ReadySet::new(partitions);
        let shared = Arc::new(sender::Shared {
            partitions,
            element,
            ready,
            completion: Completion::finished(),
            round: AtomicU64::new(0),
            draining: AtomicBool::new(false),
            first_entry: Default::default(),
            flags: OnceLock::new(),
        });
        let mut holds_bursts = false;
        let (number, drained) = match destination.map(|position| comm.peer(position)).transpose()? {
            None => (None, Some(drained.into())),
            Some(peer) => engine.with(|all: &mut Partitioned, worker| {
                holds_bursts = !worker.is_network(peer) || worker.capabilities(peer).cpu_per_packet;
                let address = (all.senders.vacant_key(), peer, context, tag);
                // SAFETY: by this function's contract.
                let sender = unsafe { sender::Sender::open(worker, address, data, shared.clone(), drained)? };
                Ok::<_, Error>((Some(all.senders.insert(sender)), None))
            })?,
        };
        let merge_below = engine.settings().partitioned.merge_below.0;
        let is_coarse = size >= merge_below;
        let last_call = (holds_bursts && is_coarse && merge_below > 0).then(Default::default);
        let held_words = (HELD_BYTES / (64 * size.max(1))).next_power_of_two() - 1;
        Ok(Self { engine, shared, number, drained, is_coarse, last_call, held_words })
    }

    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn partitions(&self) -> usize {
        self.shared.partitions
    }

    /// Done while no round is under way.
    #[inline]
    pub fn completion(&self) -> &Completion {
        &self.shared.completion
    }

    /// Begins a round.
    ///
    /// # Safety
    /// No other thread uses the request meanwhile.
    #[inline]
    pub unsafe fn start(&self) -> Result<()> {
        let Some(number) = self.number else {
            self.shared.round.fetch_add(1, Ordering::Relaxed);
            self.drained
                .iter()
                .flat_map(|drained| drained.lock())
                .for_each(|mut drained| self.shared.ready.reset(&mut drained));
            return Ok(());
        };
        self.note_call();
        self.engine
            .with_held(|all: &mut Partitioned, _| all.senders[number].start().map(|()| all.active_senders.push(number)))
    }

    /// Marks a partition ready. Any thread may call it, and it waits for no other.
    #[inline(always)]
    pub fn ready(&self, partition: usize) -> Result<()> {
        if partition >= self.shared.partitions {
            return Err(out_of_range(partition, self.shared.partitions));
        }
        match self.shared.ready.mark(partition / 64, 1 << (partition % 64)) {
            Marked::Some if !self.is_coarse => Ok(()),
            marked => self.after_mark(marked),
        }
    }

    /// Marks a range of partitions, or on an error none.
    pub fn ready_range(&self, range: Range<usize>) -> Result<()> {
        if range.end > self.shared.partitions {
            return Err(out_of_range(range.end - 1, self.shared.partitions));
        }
        if let Some(partition) = self.shared.ready.first_marked(range.clone()) {
            return Err(self.marked_twice(partition));
        }
        self.mark_all(masks(range))
    }

    /// Marks a list of partitions. On an error none is marked, unless the list names one twice.
    pub fn ready_list(&self, list: impl Iterator<Item = usize> + Clone) -> Result<()> {
        for partition in list.clone() {
            if partition >= self.shared.partitions {
                return Err(out_of_range(partition, self.shared.partitions));
            } else if self.shared.ready.first_marked(partition..partition + 1).is_some() {
                return Err(self.marked_twice(partition));
            }
        }
        self.mark_all(list.map(|partition| (partition / 64, 1 << (partition % 64))))
    }

    fn mark_all(&self, masks: impl Iterator<Item = (usize, u64)>) -> Result<()> {
        let mut is_due = self.is_coarse;
        for (word, mask) in masks {
            match self.shared.ready.mark(word, mask) {
                Marked::Twice(partition) => return Err(self.marked_twice(partition)),
                marked => is_due |= self.is_due(marked),
            }
        }
        if is_due {
            self.depart();
        }
        Ok(())
    }

    #[inline]
    fn is_due(&self, marked: Marked) -> bool {
        marked == Marked::All || matches!(marked, Marked::Word(full) if full & self.held_words == 0)
    }

    #[inline(never)]
    fn after_mark(&self, marked: Marked) -> Result<()> {
        if let Marked::Twice(partition) = marked {
            return Err(self.marked_twice(partition));
        }
        if self.is_due(marked) || self.is_coarse && !self.is_burst() {
            self.depart();
        }
        self.note_call();
        Ok(())
    }

    #[inline]
    fn note_call(&self) {
        if let Some(last_call) = &self.last_call {
            last_call.store(self.engine.now().as_nanos() as u64, Ordering::Relaxed);
        }
    }

    /// Whether this mark is part of a burst. If the program then stays away, the progress thread sends it.
    #[inline]
    fn is_burst(&self) -> bool {
        self.last_call.as_ref().is_some_and(|last_call| {
            (self.engine.now().as_nanos() as u64) < last_call.load(Ordering::Relaxed) + BURST_NANOS
        })
    }

    #[inline]
    fn depart(&self) {
        let Some(number) = self.number else { return };
        prefetch_for_store(self.shared.first_entry.load(Ordering::Relaxed));
        self.engine.try_with(|all: &mut Partitioned, worker| {
            all.advance_sender(worker, number);
            if all.senders[number].is_behind(worker) {
                worker.arm_handover();
            }
        });
        // On shared memory a long write is this thread's copy, and the receiver takes it while it is warm.
        let mut patience = PATIENCE;
        while self.shared.draining.load(Ordering::Relaxed) && patience > 0 {
            patience = match self.engine.try_progress() {
                Some(true) => PATIENCE,
                Some(false) => patience - 1,
                None => 0,
            };
        }
    }

    #[cold]
    fn marked_twice(&self, partition: usize) -> Error {
        let is_active = !self.shared.completion.is_done() || self.number.is_none() && self.round() > 0;
        if is_active {
            error!(Request, "partition {partition} is marked ready twice in one round")
        } else {
            error!(Request, "partition {partition} cannot be marked ready: no round is under way; start the request")
        }
    }

    /// Fails the round, on both sides, because a partition will never be marked.
    pub fn abandon(&self, partition: usize) {
        let Some(number) = self.number else { return };
        self.engine.with(|all: &mut Partitioned, worker| {
            all.senders[number].abandon(partition);
            all.advance_sender(worker, number);
        });
    }

    /// The number of the round last started, from 1.
    pub fn round(&self) -> u64 {
        self.shared.round.load(Ordering::Relaxed)
    }

    /// A word per partition, page-aligned, at the same place for the request's life. Storing [`Send::round`] in one, with
    /// release ordering, marks its partition ready.
    pub fn flags(&self) -> Result<&[atomic::AtomicU64]> {
        if self.shared.flags.get().is_none() {
            let memory = self.engine.heap().allocate(8 * self.shared.partitions)?;
            self.shared.flags.get_or_init(|| memory);
        }
        Ok(self.shared.flags().unwrap_or_default())
    }
}

impl Drop for Send {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        self.engine.with(|all: &mut Partitioned, worker| {
            all.senders[number].free();
            if all.senders[number].is_active {
                all.advance_sender(worker, number);
            } else {
                all.tidy_sender(worker, number);
            }
        });
    }
}

/// A partitioned receive. Dropping it frees it; a round under way runs to its end.
pub struct Receive {
    engine: Arc<Engine>,
    shared: Arc<receiver::Shared>,
    /// `None` for a receive from nobody, whose rounds end as they start.
    number: Option<usize>,
}

impl Receive {
    /// Receives into `buffer`, seen as `partitions` equal parts, from the rank at position `source`. It waits for nobody.
    ///
    /// # Safety
    /// The buffer stays valid until this is dropped and its round has ended. During a round, nobody uses a partition
    /// before it has arrived.
    pub unsafe fn new(comm: &Comm, source: Option<usize>, tag: i32, buffer: Sink, partitions: usize) -> Result<Self> {
        // SAFETY: by this function's contract.
        unsafe { Self::typed(comm, source, tag, buffer, partitions, Element::UNTYPED) }
    }

    /// As [`Receive::new`], and refuses a sender that names another element type.
    pub(crate) unsafe fn typed(
        comm: &Comm,
        source: Option<usize>,
        tag: i32,
        buffer: Sink,
        partitions: usize,
        element: Element,
    ) -> Result<Self> {
        check_shape(partitions, buffer.len())?;
        let (engine, context) = (comm.engine().clone(), comm.envelope(tag)?.context);
        let (completion, is_polled) = (Completion::finished(), AtomicBool::new(false));
        let shared = Arc::new(receiver::Shared { partitions, element, completion, landed: OnceLock::new(), is_polled });
        let open = |position: usize| {
            let peer = comm.peer(position)?;
            let status = Status { source: position as u32, tag, bytes: buffer.len(), cancelled: false };
            let receiver = receiver::Receiver::new(peer, status, buffer, shared.clone());
            engine.with(|all: &mut Partitioned, worker| {
                worker.check(peer).map(|()| all.add_receiver(worker, context, tag, receiver))
            })
        };
        let number = source.map(open).transpose()?;
        Ok(Self { engine, shared, number })
    }

    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn partitions(&self) -> usize {
        self.shared.partitions
    }

    /// Done while no round is under way.
    #[inline]
    pub fn completion(&self) -> &Completion {
        &self.shared.completion
    }

    /// Begins a round: from here on the buffer may be written.
    ///
    /// # Safety
    /// No other thread uses the request meanwhile.
    #[inline]
    pub unsafe fn start(&self) -> Result<()> {
        let Some(number) = self.number else { return Ok(()) };
        // Credit for slots is in no hurry, and may share a packet with the program's next transfer.
        self.engine.with_held(|all: &mut Partitioned, worker| {
            all.receivers[number].start(worker).map(|()| all.active_receivers.push(number))
        })
    }

    /// Whether a partition has arrived, which is true of all while no round is under way. If not, it makes progress.
    #[inline]
    pub fn arrived(&self, partition: usize) -> Result<bool> {
        if partition >= self.shared.partitions {
            return Err(out_of_range(partition, self.shared.partitions));
        }
        if self.shared.has_landed(partition) { Ok(true) } else { self.poll_for(partition) }
    }

    #[inline(never)]
    fn poll_for(&self, partition: usize) -> Result<bool> {
        if !self.shared.completion.is_done() {
            self.note_polling();
            self.engine.progress();
        }
        let outcome = self.shared.completion.outcome();
        match outcome.filter(|_| !self.shared.has_landed(partition)) {
            Some(outcome) => outcome.into_result().map(|_| true),
            None => Ok(self.shared.has_landed(partition)),
        }
    }

    fn note_polling(&self) {
        if !self.shared.is_polled.load(Ordering::Relaxed) {
            self.shared.is_polled.store(true, Ordering::Relaxed);
        }
    }

    /// Hands out an arrived partition; each goes to one caller in each round. Unless told to `wait`, it may find none.
    pub fn next(&self, wait: bool) -> Result<Next> {
        let Some(number) = self.number else { return Ok(Next::Exhausted) };
        let take = |all: &mut Partitioned, _: &mut _| all.receivers[number].next();
        self.note_polling();
        match self.engine.with(take)? {
            Next::NotYet if wait => {
                self.engine.wait_with(|all, worker| Some(take(all, worker)).filter(|n| *n != Ok(Next::NotYet)))
            }
            Next::NotYet => {
                self.engine.progress();
                self.engine.with(take)
            }
            next => Ok(next),
        }
    }
}

impl Drop for Receive {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        self.engine.with(|all: &mut Partitioned, worker| {
            all.receivers[number].is_freed = true;
            all.tidy_receiver(worker, number);
        });
    }
}
