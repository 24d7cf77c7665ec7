//! Collectives: blocking, started and planned.

#![allow(unsafe_code)]

use super::{
    Communicator, Data, Reduction, Request,
    data::{packed_size, sink, source},
    message::Lent,
    pending::sealed::{Sealed, State},
    reduction::number_kind,
};
use crate::{
    Result,
    collective::{self, Blocks, Call, Mode},
    datatype::{self, Primitive, Sink, Source},
    engine::{self, Engine, Patience},
    error::{ensure, error},
    profile::profiled,
};
use std::{
    fmt,
    future::Future,
    ops::Range,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

/// What a collective does with one buffer, `data`, which holds its input and then its result.
///
/// [Run](Communicator::collective), [start](Communicator::start_collective) or [plan](Communicator::plan_collective) it.
/// Where `data` holds *blocks*, it has one for each rank, back to back in the ranks' order. They are of equal length,
/// unless `counts` gives the elements of each. [`Communicator::collective_into`] has the input and the result apart.
///
/// ```
/// use partita::{Collective, Reduction};
///
/// let world = partita::init()?;
/// let mut squares = vec![0; world.size()];
/// squares[world.rank()] = world.rank().pow(2);
/// world.collective(&Collective::Allgather { counts: None }, &mut squares)?;
///
/// let request = world.start_collective(&Collective::Scan(Reduction::sum()), vec![1])?;
/// assert_eq!(request.wait()?, [world.rank() + 1]);
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Collective<'a, T> {
    /// Waits until every rank has entered. It ignores `data`.
    Barrier,
    /// Copies the root's `data` to every rank's.
    Broadcast { root: usize },
    /// The root's `data` holds blocks, of which it has filled its own. Every other rank's `data` is its block.
    Gather { root: usize, counts: Option<&'a [usize]> },
    /// The root's `data` holds blocks, and stays as it is. Every other rank's `data` receives its block.
    Scatter { root: usize, counts: Option<&'a [usize]> },
    /// `data` holds blocks. Each rank fills its own, and gets all others.
    Allgather { counts: Option<&'a [usize]> },
    /// `data` holds equal blocks. Each goes to its rank, and what that rank has for this one takes its place.
    Alltoall,
    /// `data` holds the blocks to send, and behind them room for the blocks that come, with these counts.
    AlltoallVaried { send: &'a [usize], receive: &'a [usize] },
    /// Combines all ranks' `data`, element by element, into the root's.
    Reduce { reduction: Reduction<T>, root: usize },
    /// Combines all ranks' `data`, element by element, into every rank's.
    Allreduce(Reduction<T>),
    /// `data` holds blocks. Each rank gets its block of the combination, at the start of `data`.
    ReduceScatter { reduction: Reduction<T>, counts: Option<&'a [usize]> },
    /// Gives each rank the combination of its own `data` and that of all lower ranks.
    Scan(Reduction<T>),
    /// Gives each rank the combination of all lower ranks' `data`. The first rank's stays as it is.
    ExclusiveScan(Reduction<T>),
}

/// Cuts a buffer of `len` packed bytes into pieces with these counts, which must use it up.
fn cut<T: Data, B>(len: usize, counts: &[usize], piece: impl Fn(Range<usize>) -> B) -> Result<Vec<B>> {
    let (total, size) = (counts.iter().copied().fold(0, usize::saturating_add), packed_size::<T>());
    let fits = total.checked_mul(size) == Some(len);
    ensure!(fits, Count, "the counts come to {total} elements, but the buffer has {}", len / size.max(1));
    let mut end = 0;
    let next = |count: &usize| {
        end += count * size;
        piece(end - count * size..end)
    };
    Ok(counts.iter().map(next).collect())
}

/// A buffer that holds a block for each rank.
trait Whole: Sized {
    fn bytes(&self) -> usize;

    fn piece(&self, bytes: Range<usize>) -> Self;

    fn blocks<T: Data>(self, ranks: usize, counts: Option<&[usize]>) -> Result<Blocks<Self>> {
        let len = self.bytes() / packed_size::<T>().max(1);
        match counts {
            Some(counts) => cut::<T, _>(self.bytes(), counts, |bytes| self.piece(bytes)).map(Blocks::Varying),
            None if len.is_multiple_of(ranks) => Ok(Blocks::Even(self)),
            None => Err(error!(Count, "{len} elements are not {ranks} equal blocks")),
        }
    }
}

impl Whole for Source {
    fn bytes(&self) -> usize {
        self.len()
    }

    fn piece(&self, bytes: Range<usize>) -> Self {
        self.slice(bytes)
    }
}

impl Whole for Sink {
    fn bytes(&self) -> usize {
        self.len()
    }

    fn piece(&self, bytes: Range<usize>) -> Self {
        self.slice(bytes)
    }
}

/// What a rank that is not the root passes for the root's blocks.
fn no_blocks<B>(empty: B, counts: Option<&[usize]>) -> Blocks<B> {
    counts.map_or(Blocks::Even(empty), |_| Blocks::Varying(Vec::new()))
}

impl<T: Data> Collective<'_, T> {
    pub(super) fn in_place(&self, communicator: &Communicator, data: Sink) -> Result<Call> {
        let me = communicator.rank();
        match *self {
            Self::Gather { root, .. } | Self::Reduce { root, .. } if root != me => {
                self.call(communicator, Some(data.into()), Sink::empty())
            }
            Self::AlltoallVaried { send, receive } => {
                let mut outgoing = cut::<T, _>(data.len(), &[send, receive].concat(), |bytes| data.slice(bytes))?;
                let incoming = Blocks::Varying(outgoing.split_off(send.len()));
                let outgoing = Blocks::Varying(outgoing.into_iter().map(Source::from).collect());
                Ok(Self::typed(Call::alltoall(Some(outgoing), incoming)))
            }
            _ => self.call(communicator, None, data),
        }
    }

    /// # Safety
    /// Both buffers may be used now, and do not overlap.
    pub(super) unsafe fn out_of_place(&self, communicator: &Communicator, input: Source, output: Sink) -> Result<Call> {
        if matches!(*self, Self::Broadcast { root } if root == communicator.rank()) {
            let (len, room) = (input.len(), output.len());
            ensure!(len == room, Count, "the root broadcasts {len} bytes, but its output has {room}");
            // SAFETY: by this function's contract.
            unsafe { datatype::copy(&input, &output) };
        }
        self.call(communicator, Some(input), output)
    }

    /// Without an `input`, it is in `output`.
    fn call(&self, communicator: &Communicator, input: Option<Source>, output: Sink) -> Result<Call> {
        let (me, ranks) = (communicator.rank(), communicator.size());
        let reducer = |reduction: &Reduction<T>| reduction.reducer.clone();
        Ok(Self::typed(match *self {
            Self::Barrier => return Ok(Call::barrier()),
            Self::Broadcast { root } => Call::broadcast(output, root),
            Self::Gather { root, counts } if root == me => {
                Call::gather(input, output.blocks::<T>(ranks, counts)?, root)
            }
            Self::Gather { root, counts } => Call::gather(input, no_blocks(Sink::empty(), counts), root),
            Self::Scatter { root, counts } if root == me => match input {
                Some(input) => Call::scatter(input.blocks::<T>(ranks, counts)?, Some(output), root),
                None => Call::scatter(Source::from(output).blocks::<T>(ranks, counts)?, None, root),
            },
            Self::Scatter { root, counts } => Call::scatter(no_blocks(Source::empty(), counts), Some(output), root),
            Self::Allgather { counts } => Call::allgather(input, output.blocks::<T>(ranks, counts)?),
            Self::Alltoall => Call::alltoall(
                input.map(|it| it.blocks::<T>(ranks, None)).transpose()?,
                output.blocks::<T>(ranks, None)?,
            ),
            Self::AlltoallVaried { send, receive } => {
                let input = input.map(|input| input.blocks::<T>(ranks, Some(send))).transpose()?;
                Call::alltoall(input, output.blocks::<T>(ranks, Some(receive))?)
            }
            Self::Reduce { ref reduction, root } => {
                Call::reduce(input, if root == me { output } else { Sink::empty() }, reducer(reduction)?, root)
            }
            Self::Allreduce(ref reduction) => Call::allreduce(input, output, reducer(reduction)?),
            Self::ReduceScatter { ref reduction, counts } => {
                let shares = counts.map(|counts| counts.iter().map(|n| n.saturating_mul(packed_size::<T>())).collect());
                Call::reduce_scatter(input, output, shares, reducer(reduction)?)
            }
            Self::Scan(ref reduction) => Call::scan(input, output, reducer(reduction)?),
            Self::ExclusiveScan(ref reduction) => Call::exclusive_scan(input, output, reducer(reduction)?),
        }))
    }

    fn typed(call: Call) -> Call {
        // Bytes may stand for any type.
        call.of_elements(number_kind::<T>().filter(|&kind| kind != Primitive::U8))
    }
}

/// # Collectives
///
/// All ranks make the same collective calls on a communicator, in the same order, with the same roots, element types and
/// reductions, and with matching lengths. Calls that differ fail with an error that names both, at the latest when the
/// stall is reported.
///
/// ```
/// use partita::Reduction;
///
/// let world = partita::init()?;
/// let mut seed = [if world.rank() == 0 { 42 } else { 0 }];
/// world.broadcast(&mut seed, 0)?;
/// world.allreduce(&mut seed, Reduction::sum())?;
/// assert_eq!(seed, [42 * world.size()]);
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
impl Communicator {
    /// Waits until every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        profiled!("Communicator::barrier", None, self.barrier());
        self.raw().collectives().barrier()
    }

    /// Copies the root's `data` to every rank's.
    pub fn broadcast<T: Data>(&self, data: &mut [T], root: usize) -> Result<()> {
        profiled!("Communicator::broadcast", Some(size_of_val(data)), self.broadcast(data, root));
        self.collective(&Collective::Broadcast { root }, data)
    }

    /// Combines all ranks' `data`, element by element, into every rank's.
    pub fn allreduce<T: Data>(&self, data: &mut [T], reduction: Reduction<T>) -> Result<()> {
        profiled!("Communicator::allreduce", Some(size_of_val(data)), self.allreduce(data, reduction));
        self.run_allreduce(None, data, &reduction)
    }

    /// Combines all ranks' `input`, element by element, into every rank's `output`.
    pub fn allreduce_into<T: Data>(&self, input: &[T], output: &mut [T], reduction: Reduction<T>) -> Result<()> {
        profiled!(
            "Communicator::allreduce_into",
            Some(size_of_val(input)),
            self.allreduce_into(input, output, reduction)
        );
        let (len, room) = (input.len(), output.len());
        ensure!(len == room, Count, "the input has {len} elements, but the output has {room}");
        self.run_allreduce(Some(input), output, &reduction)
    }

    /// [`allreduce`](Self::allreduce) with an associative closure, which may borrow. See [`Reduction::new`].
    pub fn allreduce_with<T: Data>(&self, data: &mut [T], operation: impl Fn(T, T) -> T + Sync) -> Result<()> {
        type Operation<'a, T> = dyn Fn(T, T) -> T + Sync + 'a;
        struct Borrowed<T: 'static>(*const Operation<'static, T>);
        impl<T> Copy for Borrowed<T> {}
        impl<T> Clone for Borrowed<T> {
            fn clone(&self) -> Self {
                *self
            }
        }
        // SAFETY: it stands for a reference to something that is `Sync`.
        unsafe impl<T> Send for Borrowed<T> {}
        // SAFETY: as for `Send`.
        unsafe impl<T> Sync for Borrowed<T> {}

        // SAFETY: this changes only the lifetime of a pointer.
        let borrowed = Borrowed(unsafe {
            std::mem::transmute::<*const Operation<'_, T>, *const Operation<'static, T>>(&operation)
        });
        // SAFETY: a reduction is called only before its collective has ended, which is within this call.
        self.allreduce(data, Reduction::new(move |a, b| unsafe { (*{ borrowed }.0)(a, b) }))
    }

    #[inline(always)]
    fn run_allreduce<T: Data>(&self, input: Option<&[T]>, output: &mut [T], reduction: &Reduction<T>) -> Result<()> {
        let (collectives, reducer) = (self.raw().collectives(), reduction.reducer.as_ref().map_err(Clone::clone)?);
        let (input, lent) = (input.map(source), Lent(self.raw().job()));
        // SAFETY: the buffers are borrowed until the operation has ended.
        let request = unsafe { collectives.start_allreduce(Mode::Blocking, input.as_ref(), &sink(output), reducer) };
        lent.end(request.and_then(|request| collectives.wait(request)))
    }

    /// Runs any collective, and returns when this rank's part is done.
    pub fn collective<T: Data>(&self, collective: &Collective<'_, T>, data: &mut [T]) -> Result<()> {
        profiled!("Communicator::collective", Some(size_of_val(data)), self.collective(collective, data));
        let (call, lent) = (collective.in_place(self, sink(data))?, Lent(self.raw().job()));
        // SAFETY: `data` is borrowed until the operation has ended.
        lent.end(unsafe { self.raw().collectives().run(&call) })
    }

    /// Runs any collective out of place: `input` is what this rank sends, and `output` has room for exactly what it gets.
    ///
    /// So the root's `output` holds the blocks of a gather, and a reduce-scatter's holds one block. A buffer for which this
    /// rank has no use is ignored, and may be empty.
    ///
    /// ```
    /// use partita::{Collective, Reduction};
    ///
    /// let world = partita::init()?;
    /// let (blocks, mut own) = (vec![1; 2 * world.size()], [0; 2]);
    /// world.collective_into(&Collective::ReduceScatter { reduction: Reduction::sum(), counts: None }, &blocks, &mut own)?;
    /// assert_eq!(own, [world.size(); 2]);
    /// # world.finalize()?;
    /// # Ok::<(), partita::Error>(())
    /// ```
    pub fn collective_into<T: Data>(
        &self,
        collective: &Collective<'_, T>,
        input: &[T],
        output: &mut [T],
    ) -> Result<()> {
        profiled!(
            "Communicator::collective_into",
            Some(size_of_val(input)),
            self.collective_into(collective, input, output)
        );
        // SAFETY: both are borrowed until the operation has ended, and `output` alone.
        unsafe {
            let (call, lent) = (collective.out_of_place(self, source(input), sink(output))?, Lent(self.raw().job()));
            lent.end(self.raw().collectives().run(&call))
        }
    }

    /// Starts a barrier. The request ends when every rank has started it.
    pub fn start_barrier(&self) -> Result<Request<()>> {
        profiled!("Communicator::start_barrier", None, self.start_barrier());
        Ok(Request::new(self.raw().engine(), self.raw().collectives().start_barrier(Mode::Nonblocking)?, drop))
    }

    /// Starts any collective. It finishes while the ranks compute, unless it has to run a closure from
    /// [`Reduction::new`]. The request gives `data` back.
    pub fn start_collective<T: Data + Send>(
        &self,
        collective: &Collective<'_, T>,
        mut data: Vec<T>,
    ) -> Result<Request<Vec<T>>> {
        profiled!(
            "Communicator::start_collective",
            Some(size_of_val(&data[..])),
            self.start_collective(collective, data)
        );
        let call = collective.in_place(self, sink(&mut data))?;
        // SAFETY: the request owns `data` until the operation has ended.
        let raw = unsafe { self.raw().collectives().start(&call) }?;
        Ok(Request::new(self.raw().engine(), raw, move |_| data))
    }

    /// Prepares a collective to be started many times. It counts as a collective call, but waits for nobody.
    ///
    /// ```
    /// use partita::{Collective, Reduction};
    ///
    /// let world = partita::init()?;
    /// let mut total = world.plan_collective(&Collective::Allreduce(Reduction::sum()), vec![0])?;
    /// for step in 0..3 {
    ///     total.wait()?[0] = step;
    ///     total.start()?;
    ///     assert_eq!(total.wait()?, [step * world.size()]);
    /// }
    /// # world.finalize()?;
    /// # Ok::<(), partita::Error>(())
    /// ```
    pub fn plan_collective<T: Data + Send>(&self, collective: &Collective<'_, T>, mut data: Vec<T>) -> Result<Plan<T>> {
        profiled!("Communicator::plan_collective", None, self.plan_collective(collective, data));
        let call = collective.in_place(self, sink(&mut data))?;
        // SAFETY: the plan owns `data`, and leaves it to a round that outlives it.
        let raw = Some(unsafe { self.raw().collectives().plan(call) }?);
        Ok(Plan {
            engine: self.raw().engine().clone(),
            raw,
            round: engine::Request::DONE,
            data,
            patience: Patience::default(),
        })
    }
}

/// A persistent collective and its buffer, made by [`Communicator::plan_collective`].
///
/// Ranks may start their plans in any order. `(&mut plan).await` waits for a round. If a plan is dropped during a round,
/// the round still runs to its end.
pub struct Plan<T: Send + 'static> {
    engine: Arc<Engine>,
    /// `None` only while it is dropped.
    raw: Option<collective::Plan>,
    round: engine::Request,
    data: Vec<T>,
    patience: Patience,
}

impl<T: Send> Plan<T> {
    /// Begins a round. If the last has not ended, this waits for that first.
    pub fn start(&mut self) -> Result<()> {
        profiled!("Plan::start", None, self.start());
        self.wait()?;
        self.round = engine::Request::DONE;
        if let Some(raw) = &self.raw {
            // SAFETY: `data` is lent out only when the round has ended.
            self.round = unsafe { raw.start() }?;
        }
        Ok(())
    }

    /// Blocks until no round is under way, and lends the buffer: to read the result, and to fill for the next round.
    pub fn wait(&mut self) -> Result<&mut [T]> {
        profiled!("Plan::wait", None, self.wait());
        self.round.wait(&self.engine).into_result().map(|_| &mut self.data[..])
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        profiled!("Plan::test", None, self.test());
        self.round.test(&self.engine).is_some()
    }
}

pub(super) fn poll_round(
    round: &engine::Request,
    engine: &Engine,
    patience: &Patience,
    context: &mut Context<'_>,
) -> Poll<Result<()>> {
    match round {
        engine::Request::Done(_) => Poll::Ready(Ok(())),
        engine::Request::Pending(round) => {
            engine.poll_with(round, patience, context).map(|outcome| outcome.into_result().map(drop))
        }
    }
}

impl<T: Send> Future for Plan<T> {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        poll_round(&self.round, &self.engine, &self.patience, context)
    }
}

impl<T: Send> Sealed for Plan<T> {
    fn state(&self) -> State<'_> {
        State::of(&self.engine, &self.round)
    }
}

impl<T: Send> Drop for Plan<T> {
    fn drop(&mut self) {
        self.raw = None;
        if let engine::Request::Pending(completion) = &self.round {
            self.engine.keep(completion, Box::new(std::mem::take(&mut self.data)));
        }
    }
}

impl<T: Send> fmt::Debug for Plan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").field("done", &self.round.is_done()).finish_non_exhaustive()
    }
}
