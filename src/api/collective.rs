//! Collectives: blocking, started and planned.

#![allow(unsafe_code)]

use super::{
    Communicator, Reduction, Request,
    message::{Lent, sink, source},
    reduction::number_kind,
};
use crate::{
    Result,
    collective::{self, Blocks, Call, Mode},
    datatype::{Primitive, Sink},
    engine::{self, Engine},
    error::ensure,
    profile::profiled,
};
use bytemuck::Pod;
use std::{
    fmt,
    future::Future,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

/// What a collective does with one buffer, `data`, which holds its input and then its result.
///
/// [Run](Communicator::collective), [start](Communicator::start_collective) or [plan](Communicator::plan_collective) it.
/// Where `data` holds *blocks*, it has one for each rank, back to back in the ranks' order. They are of equal length,
/// unless `counts` gives the elements of each.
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

/// Cuts `data` into pieces of these lengths, which must use it up.
fn cut<'a, T>(mut data: &'a mut [T], counts: &[usize]) -> Result<Vec<&'a mut [T]>> {
    let (total, len) = (counts.iter().copied().fold(0, usize::saturating_add), data.len());
    ensure!(total == len, Count, "the counts come to {total} elements, but the buffer has {len}");
    Ok(counts.iter().filter_map(|&count| data.split_off_mut(..count)).collect())
}

fn blocks<T: Pod, B>(
    data: &mut [T],
    ranks: usize,
    counts: Option<&[usize]>,
    of: fn(&mut [T]) -> B,
) -> Result<Blocks<B>> {
    match counts {
        Some(counts) => Ok(Blocks::Varying(cut(data, counts)?.into_iter().map(of).collect())),
        None => {
            ensure!(data.len().is_multiple_of(ranks), Count, "{} elements are not {ranks} equal blocks", data.len());
            Ok(Blocks::Even(of(data)))
        }
    }
}

impl<T: Pod> Collective<'_, T> {
    fn call(&self, communicator: &Communicator, data: &mut [T]) -> Result<Call> {
        let (me, ranks) = (communicator.rank(), communicator.size());
        let reducer = |reduction: &Reduction<T>| reduction.reducer.clone();
        let to_send = |data: &mut [T]| source(data);
        let call = match *self {
            Self::Barrier => return Ok(Call::barrier()),
            Self::Broadcast { root } => Call::broadcast(sink(data), root),
            Self::Gather { root, counts } if root == me => Call::gather(None, blocks(data, ranks, counts, sink)?, root),
            Self::Gather { root, counts } => {
                Call::gather(Some(source(data)), blocks(&mut [], ranks, counts.and(Some(&[])), sink::<T>)?, root)
            }
            Self::Scatter { root, counts } if root == me => {
                Call::scatter(blocks(data, ranks, counts, to_send)?, None, root)
            }
            Self::Scatter { root, counts } => {
                Call::scatter(blocks(&mut [], ranks, counts.and(Some(&[])), to_send)?, Some(sink(data)), root)
            }
            Self::Allgather { counts } => Call::allgather(None, blocks(data, ranks, counts, sink)?),
            Self::Alltoall => Call::alltoall(None, blocks(data, ranks, None, sink)?),
            Self::AlltoallVaried { send, receive } => {
                let mut outgoing = cut(data, &[send, receive].concat())?;
                let incoming = Blocks::Varying(outgoing.split_off(send.len()).into_iter().map(sink).collect());
                Call::alltoall(Some(Blocks::Varying(outgoing.into_iter().map(to_send).collect())), incoming)
            }
            Self::Reduce { ref reduction, root } if root == me => {
                Call::reduce(None, sink(data), reducer(reduction)?, root)
            }
            Self::Reduce { ref reduction, root } => {
                Call::reduce(Some(source(data)), Sink::empty(), reducer(reduction)?, root)
            }
            Self::Allreduce(ref reduction) => Call::allreduce(None, sink(data), reducer(reduction)?),
            Self::ReduceScatter { ref reduction, counts } => {
                let shares = counts.map(|counts| counts.iter().map(|n| n.saturating_mul(size_of::<T>())).collect());
                Call::reduce_scatter(None, sink(data), shares, reducer(reduction)?)
            }
            Self::Scan(ref reduction) => Call::scan(None, sink(data), reducer(reduction)?),
            Self::ExclusiveScan(ref reduction) => Call::exclusive_scan(None, sink(data), reducer(reduction)?),
        };
        // Bytes may stand for any type.
        Ok(call.of_elements(number_kind::<T>().filter(|&kind| kind != Primitive::U8)))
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
    pub fn broadcast<T: Pod>(&self, data: &mut [T], root: usize) -> Result<()> {
        profiled!("Communicator::broadcast", Some(size_of_val(data)), self.broadcast(data, root));
        self.collective(&Collective::Broadcast { root }, data)
    }

    /// Combines all ranks' `data`, element by element, into every rank's.
    pub fn allreduce<T: Pod>(&self, data: &mut [T], reduction: Reduction<T>) -> Result<()> {
        profiled!("Communicator::allreduce", Some(size_of_val(data)), self.allreduce(data, reduction));
        let (collectives, reducer) = (self.raw().collectives(), reduction.reducer.as_ref().map_err(Clone::clone)?);
        let lent = Lent(self.raw().job());
        // SAFETY: `data` is borrowed until the operation has ended.
        let request = unsafe { collectives.start_allreduce(Mode::Blocking, None, &sink(data), reducer) };
        lent.end(request.and_then(|request| collectives.wait(request)))
    }

    /// Runs any collective, and returns when this rank's part is done.
    pub fn collective<T: Pod>(&self, collective: &Collective<'_, T>, data: &mut [T]) -> Result<()> {
        profiled!("Communicator::collective", Some(size_of_val(data)), self.collective(collective, data));
        let (call, lent) = (collective.call(self, data)?, Lent(self.raw().job()));
        // SAFETY: `data` is borrowed until the operation has ended.
        lent.end(unsafe { self.raw().collectives().run(&call) })
    }

    /// Starts a barrier. The request ends when every rank has started it.
    pub fn start_barrier(&self) -> Result<Request<()>> {
        profiled!("Communicator::start_barrier", None, self.start_barrier());
        Ok(Request::new(self.raw().engine(), self.raw().collectives().start_barrier()?, drop))
    }

    /// Starts any collective. It finishes while the ranks compute, unless it has to run a closure from
    /// [`Reduction::new`]. The request gives `data` back.
    pub fn start_collective<T: Pod + Send>(
        &self,
        collective: &Collective<'_, T>,
        mut data: Vec<T>,
    ) -> Result<Request<Vec<T>>> {
        profiled!(
            "Communicator::start_collective",
            Some(size_of_val(&data[..])),
            self.start_collective(collective, data)
        );
        let call = collective.call(self, &mut data)?;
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
    pub fn plan_collective<T: Pod + Send>(&self, collective: &Collective<'_, T>, mut data: Vec<T>) -> Result<Plan<T>> {
        profiled!("Communicator::plan_collective", None, self.plan_collective(collective, data));
        let call = collective.call(self, &mut data)?;
        // SAFETY: the plan owns `data`, and leaves it to a round that outlives it.
        let raw = Some(unsafe { self.raw().collectives().plan(call) }?);
        Ok(Plan { engine: self.raw().engine().clone(), raw, round: engine::Request::DONE, data })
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

pub(super) fn poll_round(round: &engine::Request, engine: &Engine, context: &mut Context<'_>) -> Poll<Result<()>> {
    match round {
        engine::Request::Done(_) => Poll::Ready(Ok(())),
        engine::Request::Pending(round) => engine.poll(round, context).map(|outcome| outcome.into_result().map(drop)),
    }
}

impl<T: Send> Future for Plan<T> {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        poll_round(&self.round, &self.engine, context)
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
