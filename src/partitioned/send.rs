//! The program's side of a partitioned send: starting rounds, and marking partitions without a lock.

#![allow(unsafe_code)]

use super::{
    burst::Burst,
    protocol::Partitioned,
    ready::{Drained, Marked, ReadySet, masks},
    requests::{check_shape, out_of_range},
    sender::{Sender, Shared},
    writer::Outgoing,
};
use crate::{
    Error, Result,
    comm::Comm,
    datatype::Source,
    element::Element,
    engine::{Completion, Engine},
    error::error,
    fabric::prefetch_for_store,
    group::Group,
    memory::Allocation,
    sync::{AtomicBool, AtomicU64, Ordering},
    transfer::SendBuffer,
};
use std::{
    ops::Range,
    sync::{Arc, Mutex, OnceLock, atomic},
};

/// Held partitions leave when about this many bytes of them are ready.
const HELD_BYTES: usize = 1 << 20;

/// A marking thread stops driving a long write after this many passes in a row in which nothing moved.
const IDLE_PASSES: u32 = 100;

/// Library memory, and the number of words in it.
struct Words(Allocation, usize);

impl AsRef<[atomic::AtomicU64]> for Words {
    fn as_ref(&self) -> &[atomic::AtomicU64] {
        // SAFETY: the allocation is aligned, zeroed, and long enough.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.1) }
    }
}

/// A partitioned send. Dropping it frees it; a round whose partitions are all marked runs to its end.
pub struct Send {
    engine: Arc<Engine>,
    shared: Arc<Shared>,
    /// `None` for a send to nobody, whose rounds end as they start.
    number: Option<usize>,
    /// Only a send to nobody has this, to reset its ready set. Otherwise the engine has it.
    drained: Option<Mutex<Drained>>,
    /// The partitions are at least `partitioned.merge_below` long, so each is sent on its own unless it is part of a burst.
    is_coarse: bool,
    /// `None` unless bursts are held.
    burst: Option<Burst>,
    /// Held partitions leave whenever the ready set's count of full words is a multiple of this mask plus one.
    held_mask: usize,
    /// Keeps a peer of another job connected.
    _peers: Group,
}

impl Send {
    /// Sends `data`, in `partitions` equal parts, to the rank `destination` of `comm`. It does not wait for the receiver.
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
        let shared = Arc::new(Shared {
            partitions,
            element,
            ready,
            completion: Completion::finished(),
            round: AtomicU64::new(0),
            needs_progress: AtomicBool::new(false),
            first_entry: Default::default(),
            flags: OnceLock::new(),
        });
        let peer = destination.map(|rank| comm.peer(rank)).transpose()?;
        let (number, drained) = match peer {
            None => (None, Some(drained.into())),
            Some(peer) => {
                // SAFETY: by this function's contract; only marked partitions are read.
                let source = Outgoing::register(&engine, peer, unsafe { SendBuffer::new(data) })?;
                engine.with(|Partitioned { senders, .. }, worker| {
                    let address = (senders.all.vacant_key(), peer, context, tag);
                    let sender = Sender::open(worker, address, source, shared.clone(), drained)?;
                    Ok::<_, Error>((Some(senders.all.insert(sender)), None))
                })?
            }
        };
        let merge_below = engine.settings().partitioned.merge_below.0;
        let is_coarse = size >= merge_below;
        let burst =
            peer.filter(|_| is_coarse && merge_below > 0).and_then(|peer| Burst::new(engine.capabilities(peer), size));
        let held_mask = (HELD_BYTES / (64 * size.max(1))).next_power_of_two() - 1;
        Ok(Self { engine, shared, number, drained, is_coarse, burst, held_mask, _peers: comm.peers().clone() })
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
        self.burst.iter().for_each(|burst| burst.note_call(&self.engine, false));
        self.engine.with_held(|all: &mut Partitioned, _| {
            all.senders.start(number)?.open_round();
            // SAFETY: by this function's contract, nobody waits for the request.
            unsafe { self.shared.completion.reset() };
            Ok(())
        })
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
            self.send_marked();
        }
        Ok(())
    }

    /// Whether this mark ends the holding of small partitions.
    #[inline]
    fn is_due(&self, marked: Marked) -> bool {
        marked == Marked::All || matches!(marked, Marked::Word(full) if full & self.held_mask == 0)
    }

    #[inline(never)]
    fn after_mark(&self, marked: Marked) -> Result<()> {
        if let Marked::Twice(partition) = marked {
            return Err(self.marked_twice(partition));
        }
        let is_in_burst = || self.burst.as_ref().is_some_and(|burst| burst.holds(&self.engine));
        let is_due = self.is_due(marked) || self.is_coarse && !is_in_burst();
        if is_due {
            self.send_marked();
        }
        self.burst.iter().for_each(|burst| burst.note_call(&self.engine, !is_due));
        Ok(())
    }

    /// Sends what is marked, unless another thread has the lock and will do so.
    #[inline]
    fn send_marked(&self) {
        let Some(number) = self.number else { return };
        prefetch_for_store(self.shared.first_entry.load(Ordering::Relaxed));
        self.engine.try_with(|all: &mut Partitioned, worker| {
            all.senders.advance_one(worker, number);
            if all.senders.all[number].is_behind() {
                worker.hints().arm_handover();
            }
        });
        // Copying and packing are this rank's work, and are fastest now, while the data is in this core's cache.
        let mut passes_left = IDLE_PASSES;
        while self.shared.needs_progress.load(Ordering::Relaxed) && passes_left > 0 {
            passes_left = match self.engine.try_progress() {
                Some(true) => IDLE_PASSES,
                Some(false) => passes_left - 1,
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
            all.senders.all[number].abandon(partition);
            all.senders.advance_one(worker, number);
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
            let words = Words(self.engine.heap().allocate(8 * self.partitions())?, self.partitions());
            self.shared.flags.get_or_init(|| Box::new(words));
        }
        Ok(self.shared.flags.get().map_or(&[], |flags| (**flags).as_ref()))
    }
}

impl Drop for Send {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        self.engine.with(|all: &mut Partitioned, worker| {
            all.senders.all[number].abandon_unmarked();
            all.senders.free(worker, number);
        });
    }
}
