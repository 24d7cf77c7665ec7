//! The program's side of a partitioned receive: starting rounds, and polling partitions without a lock.

#![allow(unsafe_code)]

use super::{
    arrivals::Next,
    protocol::{Partitioned, Unmatched},
    receiver::{Receiver, Shared},
    requests::{Side, check_shape, out_of_range},
};
use crate::{
    Result,
    comm::Comm,
    datatype::Sink,
    element::Element,
    engine::{Completion, Engine, Status},
    group::Group,
    sync::{AtomicBool, Ordering},
    transfer::{MethodTable, ReceiveBuffer, Target},
};
use std::sync::{Arc, OnceLock};

/// A partitioned receive. Dropping it frees it; a round under way runs to its end.
pub struct Receive {
    engine: Arc<Engine>,
    shared: Arc<Shared>,
    /// `None` for a receive from nobody, whose rounds end as they start.
    number: Option<usize>,
    /// Keeps a peer of another job connected.
    _peers: Group,
}

impl Receive {
    /// Receives into `buffer`, seen as `partitions` equal parts, from the rank `source` of `comm`. It does not wait for the sender.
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
        let (completion, is_polled, handout) = (Completion::finished(), AtomicBool::new(false), Default::default());
        let shared =
            Arc::new(Shared { partitions, element, completion, arrivals: OnceLock::new(), is_polled, handout });
        let open = |rank: usize| -> Result<usize> {
            let peer = comm.peer(rank)?;
            let status = Status { source: rank as u32, tag, bytes: buffer.len(), cancelled: false };
            // SAFETY: by this function's contract.
            let buffer = unsafe { ReceiveBuffer::new(buffer) };
            // A long buffer is registered now, because matching happens under the engine's lock.
            let methods = MethodTable::for_partitions(engine.capabilities(peer), engine.settings());
            let target =
                (buffer.len() > methods.eager_limit()).then(|| Target::register_unlocked(&engine, peer, &buffer));
            let mut receiver = Receiver::new(peer, status, buffer, target.flatten(), shared.clone());
            engine.with(|all: &mut Partitioned, worker| {
                worker.check(peer).inspect_err(|_| receiver.release_buffer(worker))?;
                let number = all.receivers.all.insert(receiver);
                all.match_or_queue(worker, (peer, context, tag), Unmatched::Receive(number));
                Ok(number)
            })
        };
        let number = source.map(open).transpose()?;
        Ok(Self { engine, shared, number, _peers: comm.peers().clone() })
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
        // Credit for slots is not urgent, so it may share a packet with the program's next transfer.
        self.engine.with_held(|all: &mut Partitioned, worker| {
            all.receivers.start(number)?.open_round(worker);
            // SAFETY: by this function's contract, nobody waits for the request.
            unsafe { self.shared.completion.reset() };
            Ok(())
        })
    }

    /// Whether a partition has arrived, which is true of all while no round is under way. If not, it makes progress.
    #[inline]
    pub fn arrived(&self, partition: usize) -> Result<bool> {
        if partition >= self.shared.partitions {
            return Err(out_of_range(partition, self.shared.partitions));
        }
        if self.shared.has_arrived(partition) { Ok(true) } else { self.poll_for(partition) }
    }

    #[inline(never)]
    fn poll_for(&self, partition: usize) -> Result<bool> {
        if !self.shared.completion.is_done() {
            self.note_polling();
            self.engine.progress();
        }
        let outcome = self.shared.completion.outcome();
        match outcome.filter(|_| !self.shared.has_arrived(partition)) {
            Some(outcome) => outcome.into_result().map(|_| true),
            None => Ok(self.shared.has_arrived(partition)),
        }
    }

    fn note_polling(&self) {
        if !self.shared.is_polled.load(Ordering::Relaxed) {
            self.shared.is_polled.store(true, Ordering::Relaxed);
        }
    }

    /// Hands out an arrived partition; each goes to one caller in each round. Unless told to `wait`, it may find none.
    #[inline]
    pub fn next(&self, wait: bool) -> Result<Next> {
        match self.shared.handout.take() {
            Some(partition) => Ok(Next::Partition(partition)),
            None => self.next_from_engine(wait),
        }
    }

    #[inline(never)]
    fn next_from_engine(&self, wait: bool) -> Result<Next> {
        let Some(number) = self.number else { return Ok(Next::Exhausted) };
        let take = |all: &mut Partitioned, _: &mut _| all.receivers.all[number].next();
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
        self.engine.with(|all: &mut Partitioned, worker| all.receivers.free(worker, number));
    }
}
