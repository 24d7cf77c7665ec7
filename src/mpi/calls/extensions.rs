//! Beyond MPI 5.0.

#![allow(unsafe_code)]

use crate::{collective::Call, partitioned::Next, window};

use super::{
    one_sided::place,
    partitioned::{give, whole},
    windows::on_target,
};
use crate::mpi::{
    objects::{outcome::Round, partitioned::End},
    prelude::*,
};

/// Hands out an arrived partition, each once a round. After the last, *flag is true and *partition is MPI_UNDEFINED.
pub fn parrived_any(request: Request, partition: Out<i32>, flag: Out<i32>) -> Result {
    let (partition, flag) = (partition.required()?, flag.required()?);
    let next = match request == MPI_REQUEST_NULL {
        true => Next::Exhausted,
        false => request.with(|object| Ok(object.partitioned()?.as_receive()?.next(false)?))?,
    };
    flag.set((next != Next::NotYet).into())?;
    partition.set(if let Next::Partition(index) = next { index as i32 } else { MPI_UNDEFINED })
}

/// Gives a word per partition, and the round last started. Storing the round in a word marks its partition ready.
pub fn pready_flags(request: Request, flags: Out<Out<u64>>, round: Out<u64>) -> Result {
    request.with(|object| {
        let send = object.partitioned()?.as_send()?;
        flags.set(Out::at(send.flags()?.as_ptr().expose_provenance()))?;
        round.set(send.round())
    })
}

/// Checks a buffer of partitions, and gives a function that describes each.
fn parts(
    buffer: Buffer,
    partitions: i32,
    count: i64,
    datatype: Datatype,
) -> Result<impl Fn(usize) -> Sink + Send + 'static> {
    whole(buffer, partitions, count, datatype)?;
    let layout = datatype.committed()?.clone();
    let stride = layout.extent().wrapping_mul(count as isize);
    // SAFETY: the program keeps the whole buffer while the request lives, and its size fits.
    Ok(move |partition| unsafe {
        Sink::new(buffer.offset(stride.wrapping_mul(partition as isize)).0, count as usize, &layout)
    })
}

fn plan(
    partitions: i32,
    comm: Comm,
    info: Info,
    request: Out<Request>,
    call_of: impl Fn(usize) -> Call + Send + 'static,
) -> Result {
    let (_, request) = (info.hints()?, request.required()?);
    // SAFETY: the program keeps the buffers while the request lives.
    let plan = unsafe { comm.comm()?.collectives().plan_partitioned(partitions as usize, call_of) }?;
    give(End::Collective(plan, Round::default()), comm, request)
}

/// An allreduce of partitions of count elements each, which MPI_Pready and MPI_Parrived drive.
pub fn pallreduce_init(
    sendbuf: Input,
    recvbuf: Buffer,
    partitions: i32,
    count: i64,
    datatype: Datatype,
    op: Op,
    comm: Comm,
    info: Info,
    request: Out<Request>,
) -> Result {
    let input = (sendbuf != MPI_IN_PLACE).then(|| parts(sendbuf, partitions, count, datatype)).transpose()?;
    let (result, reducer) = (parts(recvbuf, partitions, count, datatype)?, op.reducer(datatype)?);
    plan(partitions, comm, info, request, move |partition| {
        Call::allreduce(input.as_ref().map(|input| input(partition).as_source()), result(partition), reducer.clone())
    })
}

/// A broadcast of partitions of count elements each, which only the root marks ready.
pub fn pbcast_init(
    buffer: Buffer,
    partitions: i32,
    count: i64,
    datatype: Datatype,
    root: i32,
    comm: Comm,
    info: Info,
    request: Out<Request>,
) -> Result {
    let part = parts(buffer, partitions, count, datatype)?;
    plan(partitions, comm, info, request, move |partition| Call::broadcast(part(partition), root as usize))
}

const _: () = assert!(window::COUNTERS == 32, "abi/build/mpi_ext.h.in states MPIX_WIN_NOTIFY_COUNTERS");

/// MPI_Put, which then adds 1 to a counter of the target. It needs no flush to arrive.
pub fn put_notify<N: Int>(
    origin_addr: Input,
    origin_count: N,
    origin_datatype: Datatype,
    target_rank: i32,
    target_disp: isize,
    target_count: N,
    target_datatype: Datatype,
    counter: i32,
    win: Win,
) -> Result {
    on_target(target_rank, win, |window, target| {
        let (from, place) = (
            origin_addr.source(origin_count, origin_datatype)?,
            place(target, target_disp, target_count, target_datatype)?,
        );
        // SAFETY: the program leaves the buffer alone until the operation is locally complete.
        Ok(unsafe { window.put_notify(&from, place, counter as usize) }?)
    })
}

/// Says whether count notified puts have arrived on a counter since the window was made.
pub fn win_notify_test(win: Win, counter: i32, count: i64, flag: Out<i32>) -> Result {
    flag.set((win.window()?.notifications(counter as usize)? >= count.count()? as u64).into())
}

/// Waits until count notified puts have arrived on a counter.
pub fn win_notify_wait(win: Win, counter: i32, count: i64) -> Result {
    Ok(win.window()?.wait_notifications(counter as usize, count.count()? as u64)?)
}
