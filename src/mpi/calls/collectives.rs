//! Collectives.
//!
//! An argument that means nothing on this rank may hold anything, and is not looked at.

#![allow(unsafe_code)]

use std::sync::Arc;

use crate::collective::{Blocks, Call, CollectiveContext, Mode, Neighbourhood, Root};

use crate::mpi::{
    objects::{outcome::Class, request::Started},
    prelude::*,
};

/// Which of `MPI_Bcast`, `MPI_Ibcast` and `MPI_Bcast_init` was called.
pub enum Form {
    Blocking,
    Nonblocking(Out<Request>),
    Persistent(Info, Out<Request>),
}

/// Runs a call in its form. `start` is a quicker way to start what `call` describes.
#[inline(always)]
fn launch_by(
    comm: Comm,
    form: Form,
    start: impl FnOnce(&CollectiveContext, Mode) -> crate::Result<Started>,
    call: impl FnOnce() -> Call,
) -> Result {
    let object = comm.get()?;
    let (collectives, origin) = (object.comm()?.collectives(), object.handler.origin());
    match form {
        Form::Blocking => Ok(collectives.wait(start(collectives, Mode::Blocking)?)?),
        Form::Nonblocking(request) => {
            request.required()?.set(Request::collective(origin, start(collectives, Mode::Nonblocking)?))
        }
        Form::Persistent(info, request) => {
            let (_, request) = (info.hints()?, request.required()?);
            // SAFETY: the program keeps the buffers while the collective may be started, and leaves them alone while it runs.
            unsafe {
                let plan = collectives.plan(call())?;
                request.set(Request::persistent(origin, Class::Collective, move |_| Ok(plan.start()?)))
            }
        }
    }
}

#[inline(always)]
fn launch(comm: Comm, form: Form, mut call: Call) -> Result {
    // MPI asks for counts that match, but programs pass the capacity of their receive buffers, which other libraries allow.
    call.allow_spare_room();
    // SAFETY: the program leaves the buffers alone while the collective runs.
    launch_by(comm, form, |collectives, mode| unsafe { collectives.start_as(mode, &call) }, || call.clone())
}

/// What this rank does in a collective with a root.
struct Role {
    root: Root,
    is_root: bool,
    /// It has a block of its own, as every rank of an intracommunicator does.
    is_leaf: bool,
}

impl Role {
    #[inline(always)]
    fn new(comm: Comm, root: i32) -> Result<Self> {
        let comm = comm.comm()?;
        let size = comm.peers().size();
        Ok(match root {
            MPI_ROOT if comm.is_inter() => Self { root: Root::ThisRank, is_root: true, is_leaf: false },
            MPI_PROC_NULL if comm.is_inter() => Self { root: Root::ProcNull, is_root: false, is_leaf: false },
            _ => {
                ensure!((root as usize) < size, MPI_ERR_ROOT, "the root is {root}, but there are {size} ranks");
                let is_root = !comm.is_inter() && root as usize == comm.rank();
                Self { root: Root::At(root as usize), is_root, is_leaf: true }
            }
        })
    }

    /// The rank's own block, or `None` in place.
    #[inline(always)]
    fn leaf<B: Block>(&self, buffer: Buffer, count: impl Int, datatype: Datatype) -> Result<Option<B>> {
        if self.is_leaf { unless_in_place(buffer, || B::of(buffer, count, datatype)) } else { Ok(Some(B::none())) }
    }
}

/// A [`Source`] or a [`Sink`].
trait Block: Sized {
    fn of(buffer: Buffer, count: impl Int, datatype: Datatype) -> Result<Self>;
    fn none() -> Self;
}

impl Block for Source {
    #[inline(always)]
    fn of(buffer: Buffer, count: impl Int, datatype: Datatype) -> Result<Self> {
        buffer.source(count, datatype)
    }

    fn none() -> Self {
        Self::empty()
    }
}

impl Block for Sink {
    #[inline(always)]
    fn of(buffer: Buffer, count: impl Int, datatype: Datatype) -> Result<Self> {
        buffer.sink(count, datatype)
    }

    fn none() -> Self {
        Self::empty()
    }
}

#[inline(always)]
fn unless_in_place<T>(buffer: Buffer, describe: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    if buffer == MPI_IN_PLACE { Ok(None) } else { describe().map(Some) }
}

#[inline(always)]
fn input(buffer: Input, count: impl Int, datatype: Datatype) -> Result<Option<Source>> {
    unless_in_place(buffer, || buffer.source(count, datatype))
}

/// `MPI_IN_PLACE` for a send buffer that is also the receive buffer of `count` elements. MPI forbids that, but programs do
/// it, and the call would otherwise overwrite input that it has not read yet.
#[inline(always)]
fn unaliased(sendbuf: Input, recvbuf: Buffer, count: i64) -> Input {
    if sendbuf == recvbuf && count > 0 { MPI_IN_PLACE } else { sendbuf }
}

#[inline(always)]
fn peers(comm: Comm) -> Result<usize> {
    Ok(comm.comm()?.peers().size())
}

/// `blocks` blocks of `count` elements, in a row.
#[inline(always)]
fn even<B: Block>(blocks: usize, buffer: Buffer, count: impl Int, datatype: Datatype) -> Result<Blocks<B>> {
    count.count()?;
    Ok(Blocks::Even(B::of(buffer, count.wide().saturating_mul(blocks as i64), datatype)?))
}

#[inline(always)]
fn listed<B>(count: usize, block: impl Fn(usize) -> Result<B>) -> Result<Blocks<B>> {
    let mut blocks = Vec::with_capacity(count);
    for index in 0..count {
        blocks.push(block(index)?);
    }
    Ok(Blocks::Varying(blocks))
}

/// Blocks at displacements in elements: the `v` forms.
fn varied<B: Block>(
    blocks: usize,
    buffer: Buffer,
    counts: In<impl Int>,
    displs: In<impl Int>,
    datatype: Datatype,
) -> Result<Blocks<B>> {
    let (counts, displs) = (counts.slice(blocks)?, displs.slice(blocks)?);
    let plain = buffer.plain(1, datatype);
    let block = |index: usize| {
        if let Some((_, size)) = plain {
            return B::of(
                buffer.offset((displs[index].wide() as isize).wrapping_mul(size as isize)),
                counts[index],
                datatype,
            );
        }
        let (layout, count) = datatype.elements(counts[index])?;
        buffer.check(layout, if buffer == MPI_BOTTOM && displs[index].wide() != 0 { 0 } else { count })?;
        B::of(buffer.offset((displs[index].wide() as isize).wrapping_mul(layout.extent())), counts[index], datatype)
    };
    listed(blocks, block)
}

/// Blocks with a datatype each, at displacements in bytes: the `w` forms.
fn typed<B: Block>(
    blocks: usize,
    buffer: Buffer,
    counts: In<impl Int>,
    displs: In<impl Int>,
    types: In<Datatype>,
) -> Result<Blocks<B>> {
    let (counts, displs, types) = (counts.slice(blocks)?, displs.slice(blocks)?, types.slice(blocks)?);
    let block = |index: usize| match counts[index].wide() {
        0 => Ok(B::none()),
        count => B::of(buffer.offset(displs[index].wide() as isize), count, types[index]),
    };
    listed(blocks, block)
}

#[inline(always)]
pub fn barrier(comm: Comm, form: Form) -> Result {
    launch_by(
        comm,
        form,
        #[inline(always)]
        |collectives, mode| collectives.start_barrier(mode),
        Call::barrier,
    )
}

#[inline(always)]
pub fn bcast<N: Int>(buffer: Buffer, count: N, datatype: Datatype, root: i32, comm: Comm, form: Form) -> Result {
    let Role { root, .. } = Role::new(comm, root)?;
    let buffer = if root == Root::ProcNull { Sink::empty() } else { buffer.sink(count, datatype)? };
    launch(comm, form, Call::broadcast(buffer, root))
}

pub fn gather<N: Int>(
    sendbuf: Input,
    sendcount: N,
    sendtype: Datatype,
    recvbuf: Buffer,
    recvcount: N,
    recvtype: Datatype,
    root: i32,
    comm: Comm,
    form: Form,
) -> Result {
    let role = Role::new(comm, root)?;
    let all =
        if role.is_root { even(peers(comm)?, recvbuf, recvcount, recvtype)? } else { Blocks::Even(Sink::empty()) };
    launch(comm, form, Call::gather(role.leaf(sendbuf, sendcount, sendtype)?, all, role.root))
}

pub fn gatherv<N: Int, D: Int>(
    sendbuf: Input,
    sendcount: N,
    sendtype: Datatype,
    recvbuf: Buffer,
    recvcounts: In<N>,
    displs: In<D>,
    recvtype: Datatype,
    root: i32,
    comm: Comm,
    form: Form,
) -> Result {
    let role = Role::new(comm, root)?;
    let all = varied(if role.is_root { peers(comm)? } else { 0 }, recvbuf, recvcounts, displs, recvtype)?;
    launch(comm, form, Call::gather(role.leaf(sendbuf, sendcount, sendtype)?, all, role.root))
}

pub fn scatter<N: Int>(
    sendbuf: Input,
    sendcount: N,
    sendtype: Datatype,
    recvbuf: Buffer,
    recvcount: N,
    recvtype: Datatype,
    root: i32,
    comm: Comm,
    form: Form,
) -> Result {
    let role = Role::new(comm, root)?;
    let all =
        if role.is_root { even(peers(comm)?, sendbuf, sendcount, sendtype)? } else { Blocks::Even(Source::empty()) };
    launch(comm, form, Call::scatter(all, role.leaf(recvbuf, recvcount, recvtype)?, role.root))
}

pub fn scatterv<N: Int, D: Int>(
    sendbuf: Input,
    sendcounts: In<N>,
    displs: In<D>,
    sendtype: Datatype,
    recvbuf: Buffer,
    recvcount: N,
    recvtype: Datatype,
    root: i32,
    comm: Comm,
    form: Form,
) -> Result {
    let role = Role::new(comm, root)?;
    let all = varied(if role.is_root { peers(comm)? } else { 0 }, sendbuf, sendcounts, displs, sendtype)?;
    launch(comm, form, Call::scatter(all, role.leaf(recvbuf, recvcount, recvtype)?, role.root))
}

pub fn allgather<N: Int>(
    sendbuf: Input,
    sendcount: N,
    sendtype: Datatype,
    recvbuf: Buffer,
    recvcount: N,
    recvtype: Datatype,
    comm: Comm,
    form: Form,
) -> Result {
    let all = even(peers(comm)?, recvbuf, recvcount, recvtype)?;
    launch(comm, form, Call::allgather(input(sendbuf, sendcount, sendtype)?, all))
}

pub fn allgatherv<N: Int, D: Int>(
    sendbuf: Input,
    sendcount: N,
    sendtype: Datatype,
    recvbuf: Buffer,
    recvcounts: In<N>,
    displs: In<D>,
    recvtype: Datatype,
    comm: Comm,
    form: Form,
) -> Result {
    let all = varied(peers(comm)?, recvbuf, recvcounts, displs, recvtype)?;
    launch(comm, form, Call::allgather(input(sendbuf, sendcount, sendtype)?, all))
}

#[inline(always)]
pub fn alltoall<N: Int>(
    sendbuf: Input,
    sendcount: N,
    sendtype: Datatype,
    recvbuf: Buffer,
    recvcount: N,
    recvtype: Datatype,
    comm: Comm,
    form: Form,
) -> Result {
    let (peers, is_alike) = (peers(comm)?, sendtype == recvtype && sendcount.wide() == recvcount.wide());
    let sendbuf = if is_alike { unaliased(sendbuf, recvbuf, recvcount.wide()) } else { sendbuf };
    let send = unless_in_place(sendbuf, || even(peers, sendbuf, sendcount, sendtype))?;
    launch(comm, form, Call::alltoall(send, even(peers, recvbuf, recvcount, recvtype)?))
}

pub fn alltoallv<N: Int, D: Int>(
    sendbuf: Input,
    sendcounts: In<N>,
    sdispls: In<D>,
    sendtype: Datatype,
    recvbuf: Buffer,
    recvcounts: In<N>,
    rdispls: In<D>,
    recvtype: Datatype,
    comm: Comm,
    form: Form,
) -> Result {
    let peers = peers(comm)?;
    let send = unless_in_place(sendbuf, || varied(peers, sendbuf, sendcounts, sdispls, sendtype))?;
    launch(comm, form, Call::alltoall(send, varied(peers, recvbuf, recvcounts, rdispls, recvtype)?))
}

pub fn alltoallw<N: Int, D: Int>(
    sendbuf: Input,
    sendcounts: In<N>,
    sdispls: In<D>,
    sendtypes: In<Datatype>,
    recvbuf: Buffer,
    recvcounts: In<N>,
    rdispls: In<D>,
    recvtypes: In<Datatype>,
    comm: Comm,
    form: Form,
) -> Result {
    let peers = peers(comm)?;
    let send = unless_in_place(sendbuf, || typed(peers, sendbuf, sendcounts, sdispls, sendtypes))?;
    launch(comm, form, Call::alltoall(send, typed(peers, recvbuf, recvcounts, rdispls, recvtypes)?))
}

pub fn reduce<N: Int>(
    sendbuf: Input,
    recvbuf: Buffer,
    count: N,
    datatype: Datatype,
    op: Op,
    root: i32,
    comm: Comm,
    form: Form,
) -> Result {
    let role = Role::new(comm, root)?;
    let reducer = if role.root == Root::ProcNull { MPI_BOR.reducer(MPI_BYTE) } else { op.reducer(datatype) }?;
    let result = if role.is_root { recvbuf.sink(count, datatype)? } else { Sink::empty() };
    let sendbuf = if role.is_root && role.is_leaf { unaliased(sendbuf, recvbuf, count.wide()) } else { sendbuf };
    launch(comm, form, Call::reduce(role.leaf(sendbuf, count, datatype)?, result, reducer, role.root))
}

#[inline(always)]
pub fn allreduce<N: Int>(
    sendbuf: Input,
    recvbuf: Buffer,
    count: N,
    datatype: Datatype,
    op: Op,
    comm: Comm,
    form: Form,
) -> Result {
    let send = input(unaliased(sendbuf, recvbuf, count.wide()), count, datatype)?;
    let receive = recvbuf.sink(count, datatype)?;
    let reducer = op.reducer(datatype)?;
    launch_by(
        comm,
        form,
        #[inline(always)]
        // SAFETY: the program leaves the buffers alone while the collective runs.
        |collectives, mode| unsafe { collectives.start_allreduce(mode, send.as_ref(), &receive, &reducer) },
        || Call::allreduce(send.clone(), receive.clone(), reducer.clone()),
    )
}

/// The call for `total` elements, of which this rank gets `own`.
fn reduce_then_scatter(
    [sendbuf, recvbuf]: [Buffer; 2],
    total: i64,
    own: i64,
    shares: Option<Vec<usize>>,
    datatype: Datatype,
    op: Op,
) -> Result<Call> {
    let sendbuf = unaliased(sendbuf, recvbuf, own);
    let result = recvbuf.sink(if sendbuf == MPI_IN_PLACE { total } else { own }, datatype)?;
    Ok(Call::reduce_scatter(input(sendbuf, total, datatype)?, result, shares, op.reducer(datatype)?))
}

pub fn reduce_scatter<N: Int>(
    sendbuf: Input,
    recvbuf: Buffer,
    recvcounts: In<N>,
    datatype: Datatype,
    op: Op,
    comm: Comm,
    form: Form,
) -> Result {
    let (counts, size) = (recvcounts.counts(comm.comm()?.size())?, datatype.committed()?.size());
    let (total, own) =
        (counts.iter().map(|&count| count as i64).fold(0, i64::saturating_add), counts[comm.comm()?.rank()]);
    let shares = counts.iter().map(|count| count.saturating_mul(size)).collect();
    launch(comm, form, reduce_then_scatter([sendbuf, recvbuf], total, own as i64, Some(shares), datatype, op)?)
}

pub fn reduce_scatter_block<N: Int>(
    sendbuf: Input,
    recvbuf: Buffer,
    recvcount: N,
    datatype: Datatype,
    op: Op,
    comm: Comm,
    form: Form,
) -> Result {
    let own = recvcount.count()? as i64;
    let total = own.saturating_mul(comm.comm()?.size() as i64);
    launch(comm, form, reduce_then_scatter([sendbuf, recvbuf], total, own, None, datatype, op)?)
}

pub fn scan<N: Int>(
    sendbuf: Input,
    recvbuf: Buffer,
    count: N,
    datatype: Datatype,
    op: Op,
    comm: Comm,
    form: Form,
) -> Result {
    let send = input(unaliased(sendbuf, recvbuf, count.wide()), count, datatype)?;
    launch(comm, form, Call::scan(send, recvbuf.sink(count, datatype)?, op.reducer(datatype)?))
}

pub fn exscan<N: Int>(
    sendbuf: Input,
    recvbuf: Buffer,
    count: N,
    datatype: Datatype,
    op: Op,
    comm: Comm,
    form: Form,
) -> Result {
    let send = input(unaliased(sendbuf, recvbuf, count.wide()), count, datatype)?;
    let result =
        if send.is_some() && comm.comm()?.rank() == 0 { Sink::empty() } else { recvbuf.sink(count, datatype)? };
    launch(comm, form, Call::exclusive_scan(send, result, op.reducer(datatype)?))
}

/// The neighbourhood, and how many blocks come in and go out.
fn neighbours(comm: Comm) -> Result<(Arc<Neighbourhood>, usize, usize)> {
    let neighbours = comm.comm()?.neighbours()?.clone();
    let (incoming, outgoing) = (neighbours.sources.len(), neighbours.destinations.len());
    Ok((neighbours, incoming, outgoing))
}

pub fn neighbor_allgather<N: Int>(
    sendbuf: Input,
    sendcount: N,
    sendtype: Datatype,
    recvbuf: Buffer,
    recvcount: N,
    recvtype: Datatype,
    comm: Comm,
    form: Form,
) -> Result {
    let (around, sources, _) = neighbours(comm)?;
    let receive = even(sources, recvbuf, recvcount, recvtype)?;
    launch(comm, form, Call::neighbour_allgather(sendbuf.source(sendcount, sendtype)?, receive, around))
}

pub fn neighbor_allgatherv<N: Int, D: Int>(
    sendbuf: Input,
    sendcount: N,
    sendtype: Datatype,
    recvbuf: Buffer,
    recvcounts: In<N>,
    displs: In<D>,
    recvtype: Datatype,
    comm: Comm,
    form: Form,
) -> Result {
    let (around, sources, _) = neighbours(comm)?;
    let receive = varied(sources, recvbuf, recvcounts, displs, recvtype)?;
    launch(comm, form, Call::neighbour_allgather(sendbuf.source(sendcount, sendtype)?, receive, around))
}

pub fn neighbor_alltoall<N: Int>(
    sendbuf: Input,
    sendcount: N,
    sendtype: Datatype,
    recvbuf: Buffer,
    recvcount: N,
    recvtype: Datatype,
    comm: Comm,
    form: Form,
) -> Result {
    let (around, sources, destinations) = neighbours(comm)?;
    let send = even(destinations, sendbuf, sendcount, sendtype)?;
    launch(comm, form, Call::neighbour_alltoall(send, even(sources, recvbuf, recvcount, recvtype)?, around))
}

pub fn neighbor_alltoallv<N: Int, D: Int>(
    sendbuf: Input,
    sendcounts: In<N>,
    sdispls: In<D>,
    sendtype: Datatype,
    recvbuf: Buffer,
    recvcounts: In<N>,
    rdispls: In<D>,
    recvtype: Datatype,
    comm: Comm,
    form: Form,
) -> Result {
    let (around, sources, destinations) = neighbours(comm)?;
    let send = varied(destinations, sendbuf, sendcounts, sdispls, sendtype)?;
    launch(comm, form, Call::neighbour_alltoall(send, varied(sources, recvbuf, recvcounts, rdispls, recvtype)?, around))
}

pub fn neighbor_alltoallw<N: Int>(
    sendbuf: Input,
    sendcounts: In<N>,
    sdispls: In<isize>,
    sendtypes: In<Datatype>,
    recvbuf: Buffer,
    recvcounts: In<N>,
    rdispls: In<isize>,
    recvtypes: In<Datatype>,
    comm: Comm,
    form: Form,
) -> Result {
    let (around, sources, destinations) = neighbours(comm)?;
    let send = typed(destinations, sendbuf, sendcounts, sdispls, sendtypes)?;
    launch(comm, form, Call::neighbour_alltoall(send, typed(sources, recvbuf, recvcounts, rdispls, recvtypes)?, around))
}
