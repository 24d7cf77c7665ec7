//! Collectives whose partitions start one by one.

#![allow(unsafe_code)]

use super::{
    Communicator, Reduction,
    collective::poll_round,
    partitioned::Buffer,
    pending::sealed::{Sealed, State},
    reduction::number_kind,
};
use crate::{
    Result,
    collective::{Call, PartitionedPlan},
    datatype::{Primitive, Sink},
    engine::{self, Engine, Patience},
    error::error,
    profile::profiled,
};
use bytemuck::Pod;
use std::{
    fmt,
    future::Future,
    ops::{Deref, DerefMut},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

impl Communicator {
    /// Sets up a repeated allreduce of `partitions` parts with `partition_len` elements each. It counts as a collective
    /// call, but waits for nobody.
    ///
    /// A partition is reduced as soon as every rank has marked it, with the same bits as
    /// [`allreduce`](Self::allreduce) gives.
    ///
    /// ```
    /// let world = partita::init()?;
    /// let mut gradients = world.partitioned_allreduce(4, 100, partita::Reduction::<f32>::sum())?;
    /// for mut bucket in gradients.start()?.into_iter().rev() {
    ///     bucket.fill(1.0);
    ///     bucket.ready();
    /// }
    /// assert_eq!(gradients.wait()?, [world.size() as f32; 400]);
    /// # world.finalize()?;
    /// # Ok::<(), partita::Error>(())
    /// ```
    pub fn partitioned_allreduce<T: Pod + Send + Sync>(
        &self,
        partitions: usize,
        partition_len: usize,
        reduction: Reduction<T>,
    ) -> Result<PartitionedCollective<T>> {
        let reducer = reduction.reducer?;
        self.partitioned(partitions, partition_len, true, move |part| Call::allreduce(None, part, reducer.clone()))
    }

    /// Sets up a repeated broadcast, each of whose partitions leaves when the root marks it. The other ranks get no tokens.
    pub fn partitioned_broadcast<T: Pod + Send + Sync>(
        &self,
        partitions: usize,
        partition_len: usize,
        root: usize,
    ) -> Result<PartitionedCollective<T>> {
        let element = number_kind::<T>().filter(|&kind| kind != Primitive::U8);
        let call = move |part| Call::broadcast(part, root).of_elements(element);
        self.partitioned(partitions, partition_len, root == self.rank(), call)
    }

    fn partitioned<T: Pod>(
        &self,
        partitions: usize,
        partition_len: usize,
        contributes: bool,
        call: impl Fn(Sink) -> Call + Send + 'static,
    ) -> Result<PartitionedCollective<T>> {
        let engine = self.raw().engine().clone();
        let buffer = Buffer::new(&engine, partitions, partition_len)?;
        let (memory, bytes) = (buffer.memory.clone(), partition_len * size_of::<T>());
        // SAFETY: the plan holds the memory, and a partition is lent to the program only while it is not under way.
        let plan = unsafe {
            let call_of = move |partition| call(Sink::bytes(memory.as_ptr().add(partition * bytes), bytes));
            self.raw().collectives().plan_partitioned(partitions, call_of)?
        };
        let shared = Arc::new(Shared { engine, plan, buffer });
        Ok(PartitionedCollective { shared, contributes, round: engine::Request::DONE, patience: Patience::default() })
    }
}

struct Shared<T> {
    engine: Arc<Engine>,
    plan: PartitionedPlan,
    buffer: Buffer<T>,
}

/// A partitioned allreduce or broadcast and its buffer, made by [`Communicator::partitioned_allreduce`] or
/// [`Communicator::partitioned_broadcast`].
///
/// Each round is [`start`](Self::start), [`Contribution::ready`] on every token from any thread, then
/// [`wait`](Self::wait) or `(&mut collective).await`. If it is dropped during a round, the round still runs to its end.
pub struct PartitionedCollective<T> {
    shared: Arc<Shared<T>>,
    contributes: bool,
    round: engine::Request,
    patience: Patience,
}

impl<T> PartitionedCollective<T> {
    /// Begins a round, after the last has ended, and gives one token per partition, in order. They hold the last round's
    /// result, at first zeros.
    pub fn start(&mut self) -> Result<Vec<Contribution<T>>> {
        profiled!("PartitionedCollective::start", None, self.start());
        // SAFETY: this handle is borrowed alone, and while a token lives the round is under way or has failed for good.
        self.round = unsafe { self.shared.plan.start() }?;
        let tokens = if self.contributes { self.shared.plan.partitions() } else { 0 };
        Ok((0..tokens).map(|index| Contribution { shared: self.shared.clone(), index, is_ready: false }).collect())
    }

    /// The result for one partition, if it is there. If not, it makes progress.
    pub fn arrived(&self, partition: usize) -> Result<Option<&[T]>> {
        profiled!("PartitionedCollective::arrived", None, self.arrived(partition));
        if self.shared.plan.test_arrived(partition)? {
            // SAFETY: its token is gone, and nothing writes it before the next start.
            return Ok(Some(unsafe { &*self.shared.buffer.part(partition, 1) }));
        }
        self.round.outcome().and_then(|outcome| outcome.error).map_or(Ok(None), Err)
    }

    /// Blocks until the round has ended, and gives all the elements. Other threads may still be marking.
    pub fn wait(&self) -> Result<&[T]> {
        profiled!("PartitionedCollective::wait", None, self.wait());
        self.round.wait(&self.shared.engine).into_result()?;
        // SAFETY: every partition has arrived.
        Ok(unsafe { &*self.shared.buffer.part(0, self.shared.plan.partitions()) })
    }
}

impl<T> Future for PartitionedCollective<T> {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        poll_round(&self.round, &self.shared.engine, &self.patience, context)
    }
}

impl<T> Sealed for PartitionedCollective<T> {
    fn state(&self) -> State<'_> {
        State::of(&self.shared.engine, &self.round)
    }
}

impl<T> Drop for PartitionedCollective<T> {
    fn drop(&mut self) {
        if let engine::Request::Pending(completion) = &self.round {
            self.shared.buffer.lend_to(&self.shared.engine, completion);
        }
    }
}

impl<T> fmt::Debug for PartitionedCollective<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionedCollective").field("done", &self.round.is_done()).finish_non_exhaustive()
    }
}

/// The right to fill one partition of a collective in one round. It dereferences to the partition's elements.
///
/// Dropping it without [`ready`](Self::ready) fails the round on every rank, so a thread that panics hangs nobody.
#[must_use = "the round ends only when every partition is marked ready"]
pub struct Contribution<T> {
    shared: Arc<Shared<T>>,
    index: usize,
    is_ready: bool,
}

impl<T> Contribution<T> {
    /// Its index among the partitions, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Hands the partition to the collective. An error shows in [`PartitionedCollective::wait`].
    pub fn ready(mut self) {
        self.is_ready = true;
    }
}

impl<T> Drop for Contribution<T> {
    fn drop(&mut self) {
        let (Shared { engine, plan, .. }, index) = (&*self.shared, self.index);
        // Marking fails only if the round has failed, and `wait` reports that error.
        let _ = match self.is_ready {
            // SAFETY: this was the partition's only token.
            true => unsafe { plan.ready(index) },
            false => plan.abandon(index, error!(Request, "{} gave up partition {index} unmarked", engine.rank())),
        };
    }
}

impl<T> Deref for Contribution<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: this is the partition's only token, and nothing else touches it before the mark.
        unsafe { &*self.shared.buffer.part(self.index, 1) }
    }
}

impl<T> DerefMut for Contribution<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.shared.buffer.part(self.index, 1) }
    }
}

impl<T> fmt::Debug for Contribution<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Contribution").field("index", &self.index).finish_non_exhaustive()
    }
}
