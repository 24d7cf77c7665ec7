//! Partitioned sends and receives.

#![allow(unsafe_code)]

use super::{
    Communicator,
    pending::sealed::{Sealed, State},
};
use crate::{
    Result,
    datatype::{Sink, Source},
    element::Element,
    engine::{Completion, Engine, Patience},
    error::{ensure, error},
    fabric::heap::Allocation,
    partitioned::{self, Next},
    profile::profiled,
};
use bytemuck::Pod;
use std::{
    fmt,
    future::Future,
    marker::PhantomData,
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    task::{Context, Poll, ready},
};

/// Zeroed library memory in equal partitions. It is zero-copy on every route, and never moves.
pub(super) struct Buffer<T> {
    pub memory: Arc<Allocation>,
    partitions: usize,
    partition_len: usize,
    elements: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    pub fn new(engine: &Engine, partitions: usize, partition_len: usize) -> Result<Self> {
        ensure!(align_of::<T>() <= 128, Datatype, "elements may be aligned to at most 128 bytes");
        let bytes = partitions.checked_mul(partition_len).and_then(|len| len.checked_mul(size_of::<T>()));
        let bytes =
            bytes.ok_or_else(|| error!(Count, "{partitions} partitions of {partition_len} elements overflow"))?;
        Ok(Self { memory: Arc::new(engine.heap().allocate(bytes)?), partitions, partition_len, elements: PhantomData })
    }

    fn bytes(&self) -> usize {
        self.partitions * self.partition_len * size_of::<T>()
    }
}

impl<T> Buffer<T> {
    pub fn part(&self, first: usize, count: usize) -> *mut [T] {
        let start = self.memory.as_ptr().cast::<T>().wrapping_add(first * self.partition_len);
        std::ptr::slice_from_raw_parts_mut(start, count * self.partition_len)
    }

    /// Lets a round that is under way finish with the memory. The request is dropped before this buffer.
    pub fn lend_to(&self, engine: &Engine, completion: &Completion) {
        engine.keep(completion, Box::new(self.memory.clone()));
    }
}

fn wait(engine: &Engine, completion: &Completion) -> Result<()> {
    engine.wait(completion).into_result().map(drop)
}

impl Communicator {
    /// Sets up a repeated transfer to `destination` of `partitions` parts with `partition_len` elements each.
    ///
    /// It waits for nobody. Sends and receives with one tag between two ranks match in the order of their creation. The
    /// two sides may cut the data differently, but must have as many bytes in all, and the same element type. An array
    /// counts as its elements.
    ///
    /// ```
    /// let world = partita::init()?;
    /// let me = world.rank();
    /// let mut send = world.partitioned_send::<f64>(4, 100, me, 0)?;
    /// let mut receive = world.partitioned_receive::<f64>(2, 200, me, 0)?;
    ///
    /// for step in 0..3 {
    ///     let round = receive.start()?;
    ///     let partitions = send.start()?;
    ///     std::thread::scope(|scope| {
    ///         for mut partition in partitions {
    ///             scope.spawn(move || {
    ///                 partition.fill(f64::from(step));
    ///                 partition.ready();
    ///             });
    ///         }
    ///     });
    ///     assert_eq!(round.wait()?, [f64::from(step); 400]);
    ///     send.wait()?;
    /// }
    /// world.finalize()?;
    /// # Ok::<(), partita::Error>(())
    /// ```
    pub fn partitioned_send<T: Pod + Send + Sync>(
        &self,
        partitions: usize,
        partition_len: usize,
        destination: usize,
        tag: i32,
    ) -> Result<PartitionedSend<T>> {
        let buffer = Buffer::new(self.raw().engine(), partitions, partition_len)?;
        // SAFETY: the buffer outlives the request and its last round, and a marked partition has no token left.
        let raw = unsafe {
            let data = Source::bytes(buffer.memory.as_ptr(), buffer.bytes());
            partitioned::Send::typed(self.raw(), Some(destination), tag, data, partitions, Element::of::<T>())?
        };
        Ok(PartitionedSend(Arc::new(Sending { raw, buffer }), Patience::default()))
    }

    /// Sets up the receiving side of [`partitioned_send`](Self::partitioned_send).
    pub fn partitioned_receive<T: Pod + Send + Sync>(
        &self,
        partitions: usize,
        partition_len: usize,
        source: usize,
        tag: i32,
    ) -> Result<PartitionedReceive<T>> {
        let buffer = Buffer::new(self.raw().engine(), partitions, partition_len)?;
        // SAFETY: the buffer outlives the request and its last round, and a round lends only arrived partitions.
        let raw = unsafe {
            let sink = Sink::bytes(buffer.memory.as_ptr(), buffer.bytes());
            partitioned::Receive::typed(self.raw(), Some(source), tag, sink, partitions, Element::of::<T>())?
        };
        Ok(PartitionedReceive { raw, buffer, is_awaited: AtomicBool::new(false), patience: Patience::default() })
    }
}

struct Sending<T> {
    raw: partitioned::Send,
    buffer: Buffer<T>,
}

impl<T> Drop for Sending<T> {
    fn drop(&mut self) {
        self.buffer.lend_to(self.raw.engine(), self.raw.completion());
    }
}

/// The sending side of a partitioned transfer, made by [`Communicator::partitioned_send`].
///
/// Each round is [`start`](Self::start), [`Partition::ready`] on every token from any thread, then
/// [`wait`](Self::wait) or `(&mut send).await`. If it is dropped during a round, the round still runs to its end.
pub struct PartitionedSend<T>(Arc<Sending<T>>, Patience);

impl<T> PartitionedSend<T> {
    /// Begins a round, and gives one token per partition, in order. They hold the last round's data, at first zeros.
    pub fn start(&mut self) -> Result<Vec<Partition<T>>> {
        profiled!("PartitionedSend::start", None, self.start());
        // SAFETY: this handle is borrowed alone, and while a token lives the round is under way or has failed, so that
        // starting changes nothing.
        unsafe { self.0.raw.start()? };
        Ok((0..self.0.buffer.partitions).map(|index| Partition { send: self.0.clone(), index }).collect())
    }

    /// Blocks until every partition has been marked and has left. Other threads may still be marking.
    pub fn wait(&mut self) -> Result<()> {
        profiled!("PartitionedSend::wait", None, self.wait());
        wait(self.0.raw.engine(), self.0.raw.completion())
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        profiled!("PartitionedSend::test", None, self.test());
        let raw = &self.0.raw;
        raw.completion().is_done() || {
            raw.engine().progress();
            raw.completion().is_done()
        }
    }
}

impl<T> Future for PartitionedSend<T> {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.0
            .raw
            .engine()
            .poll_with(self.0.raw.completion(), &self.1, context)
            .map(|outcome| outcome.into_result().map(drop))
    }
}

/// The right to fill one partition in one round. It dereferences to the partition's elements.
///
/// Dropping it without [`ready`](Self::ready) fails the round on both sides, so a thread that panics hangs nobody.
/// Once marked, the elements are out of reach:
///
/// ```compile_fail,E0382
/// fn late(mut partition: partita::Partition<u8>) {
///     partition.ready();
///     partition[0] = 1;
/// }
/// ```
#[must_use = "the round ends only when every partition is marked ready"]
pub struct Partition<T> {
    send: Arc<Sending<T>>,
    index: usize,
}

/// A partition for code that cannot call Partita, such as a GPU kernel. See [`Partition::into_flagged`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FlaggedPartition<T> {
    /// The elements to fill.
    pub data: *mut [T],
    /// The word that marks the partition. The words of a request lie side by side and never move.
    pub flag: *const AtomicU64,
    /// What to store in the word, with release ordering, once the elements are written.
    pub round: u64,
}

// SAFETY: it holds addresses only; using them is unsafe.
unsafe impl<T: Send> Send for FlaggedPartition<T> {}

impl<T> Partition<T> {
    /// Its place among the partitions, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Sends the partition. It waits for no other thread and allocates nothing; an error shows in
    /// [`PartitionedSend::wait`].
    pub fn ready(self) {
        profiled!("Partition::ready", Some(size_of_val(&*self)), self.ready());
        let (send, index) = self.consume();
        let marked = send.raw.ready(index);
        debug_assert!(marked.is_ok(), "a token is marked once");
    }

    /// Trades the token for plain addresses. They are valid until the flag is stored, as long as the
    /// [`PartitionedSend`] lives.
    pub fn into_flagged(self) -> Result<FlaggedPartition<T>> {
        let flag = &raw const self.send.raw.flags()?[self.index];
        let (send, index) = self.consume();
        Ok(FlaggedPartition { data: send.buffer.part(index, 1), flag, round: send.raw.round() })
    }

    fn consume(self) -> (Arc<Sending<T>>, usize) {
        let this = ManuallyDrop::new(self);
        // SAFETY: `this` is never dropped or used again.
        (unsafe { std::ptr::read(&this.send) }, this.index)
    }
}

impl<T> Deref for Partition<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: this is the partition's only token, and the engine reads it only after the mark.
        unsafe { &*self.send.buffer.part(self.index, 1) }
    }
}

impl<T> DerefMut for Partition<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.send.buffer.part(self.index, 1) }
    }
}

impl<T> Drop for Partition<T> {
    fn drop(&mut self) {
        self.send.raw.abandon(self.index);
    }
}

/// The receiving side of a partitioned transfer, made by [`Communicator::partitioned_receive`].
pub struct PartitionedReceive<T> {
    raw: partitioned::Receive,
    buffer: Buffer<T>,
    /// A task has awaited the latest round, and got no data since. Relaxed will do, since `start` borrows all this.
    is_awaited: AtomicBool,
    patience: Patience,
}

impl<T> PartitionedReceive<T> {
    /// Begins a round. If the last one was dropped before it ended, this waits for that first.
    ///
    /// A round whose `.await` was interrupted, as by a timeout, is not lost: this gives that round again.
    ///
    /// What the last round lent is gone by then:
    ///
    /// ```compile_fail,E0499
    /// fn stale(mut receive: partita::PartitionedReceive<u8>) -> partita::Result<u8> {
    ///     let data = receive.start()?.wait()?;
    ///     let next = receive.start()?;
    ///     Ok(data[0])
    /// }
    /// ```
    pub fn start(&mut self) -> Result<Round<'_, T>> {
        profiled!("PartitionedReceive::start", None, self.start());
        if std::mem::take(self.is_awaited.get_mut()) {
            return Ok(Round(self));
        }
        wait(self.raw.engine(), self.raw.completion())?;
        // SAFETY: the request is borrowed alone.
        unsafe { self.raw.start()? };
        Ok(Round(self))
    }
}

impl<T> Drop for PartitionedReceive<T> {
    fn drop(&mut self) {
        self.buffer.lend_to(self.raw.engine(), self.raw.completion());
    }
}

/// One round of a partitioned receive. Threads may share it, and `.await` on it is [`wait`](Self::wait).
pub struct Round<'a, T>(&'a PartitionedReceive<T>);

impl<'a, T> Round<'a, T> {
    /// The elements of a partition, if it has arrived. If not, it makes progress.
    pub fn arrived(&self, partition: usize) -> Result<Option<&'a [T]>> {
        profiled!("Round::arrived", None, self.arrived(partition));
        // SAFETY: it has arrived.
        Ok(self.0.raw.arrived(partition)?.then(|| unsafe { self.lend(partition, 1) }))
    }

    /// The partitions as they land, each with its index, blocking for the next. Several threads may each iterate: every
    /// partition goes to one of them. An error is the last item.
    pub fn arrivals(&self) -> impl Iterator<Item = Result<(usize, &'a [T])>> + use<'a, T> {
        let mut round = Some(Round(self.0));
        std::iter::from_fn(move || match round.as_ref()?.next_arrival() {
            // SAFETY: it has arrived.
            Ok(Next::Partition(index)) => Some(Ok((index, unsafe { round.as_ref()?.lend(index, 1) }))),
            Ok(_) => None,
            Err(error) => round.take().map(|_| Err(error)),
        })
    }

    fn next_arrival(&self) -> Result<Next> {
        profiled!("Round::arrivals", None, self.next_arrival());
        self.0.raw.next(true)
    }

    /// Blocks until all partitions have arrived, and gives all the elements.
    pub fn wait(self) -> Result<&'a [T]> {
        profiled!("Round::wait", None, self.wait());
        self.0.is_awaited.store(false, Ordering::Relaxed);
        wait(self.0.raw.engine(), self.0.raw.completion())?;
        // SAFETY: all have arrived.
        Ok(unsafe { self.lend(0, self.0.buffer.partitions) })
    }

    /// # Safety
    /// The partitions have arrived.
    unsafe fn lend(&self, first: usize, count: usize) -> &'a [T] {
        // The load keeps polling threads from writing to a cache line that they share.
        if self.0.is_awaited.load(Ordering::Relaxed) {
            self.0.is_awaited.store(false, Ordering::Relaxed);
        }
        // SAFETY: nothing writes an arrived partition before the next start, which ends `'a`.
        unsafe { &*self.0.buffer.part(first, count) }
    }
}

impl<'a, T> Future for Round<'a, T> {
    type Output = Result<&'a [T]>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.is_awaited.store(true, Ordering::Relaxed);
        ready!(self.0.raw.engine().poll_with(self.0.raw.completion(), &self.0.patience, context));
        Poll::Ready(Round(self.0).wait())
    }
}

impl<T> Sealed for PartitionedSend<T> {
    fn state(&self) -> State<'_> {
        State::of_round(self.0.raw.engine(), self.0.raw.completion())
    }
}

impl<T> Sealed for Round<'_, T> {
    fn state(&self) -> State<'_> {
        State::of_round(self.0.raw.engine(), self.0.raw.completion())
    }
}

impl<T> fmt::Debug for PartitionedSend<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionedSend").field("partitions", &self.0.buffer.partitions).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Partition<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition").field("index", &self.index).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for PartitionedReceive<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionedReceive").field("partitions", &self.buffer.partitions).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Round<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Round").field("done", &self.0.raw.completion().is_done()).finish_non_exhaustive()
    }
}
