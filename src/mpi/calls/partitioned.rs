//! Partitioned transfers.

#![allow(unsafe_code)]

use crate::{
    mpi::{
        objects::partitioned::{End, Partitioned},
        prelude::*,
    },
    partitioned,
};

/// Gives the program a request for one end of a partitioned transfer.
pub(super) fn give(end: End, comm: Comm, request: Out<Request>) -> Result {
    request.set(Request::partitioned(comm.get()?.handler.origin(), Partitioned::new(end)))
}

/// The whole buffer, and the number of its partitions.
pub(super) fn whole(buffer: Buffer, partitions: i32, count: i64, datatype: Datatype) -> Result<(Sink, usize)> {
    let (partitions, _) = (partitions.natural("the number of partitions")?, count.count()?);
    Ok((buffer.sink(count.saturating_mul(partitions as i64), datatype)?, partitions))
}

pub fn psend_init(
    buf: Input,
    partitions: i32,
    count: i64,
    datatype: Datatype,
    dest: i32,
    tag: i32,
    comm: Comm,
    info: Info,
    request: Out<Request>,
) -> Result {
    let ((data, partitions), _, request) =
        (whole(buf, partitions, count, datatype)?, info.hints()?, request.required()?);
    let to = (dest != MPI_PROC_NULL).then_some(dest as usize);
    // SAFETY: the program keeps the buffer while the request lives, and leaves a ready partition alone.
    let send = unsafe { partitioned::Send::new(comm.comm()?, to, tag, data.as_source(), partitions) }?;
    give(End::Send(send), comm, request)
}

pub fn precv_init(
    buf: Buffer,
    partitions: i32,
    count: i64,
    datatype: Datatype,
    source: i32,
    tag: i32,
    comm: Comm,
    info: Info,
    request: Out<Request>,
) -> Result {
    let ((buffer, partitions), _, request) =
        (whole(buf, partitions, count, datatype)?, info.hints()?, request.required()?);
    let from = (source != MPI_PROC_NULL).then_some(source as usize);
    // SAFETY: the program keeps the buffer while the request lives, and leaves a partition alone until it arrives.
    let receive = unsafe { partitioned::Receive::new(comm.comm()?, from, tag, buffer, partitions) }?;
    give(End::Receive { receive, from_nobody: from.is_none() }, comm, request)
}

/// The plain form already takes an `MPI_Count`, but some headers for the ABI declare this one too.
pub fn psend_init_c(
    buf: Input,
    partitions: i32,
    count: i64,
    datatype: Datatype,
    dest: i32,
    tag: i32,
    comm: Comm,
    info: Info,
    request: Out<Request>,
) -> Result {
    psend_init(buf, partitions, count, datatype, dest, tag, comm, info, request)
}

pub fn precv_init_c(
    buf: Buffer,
    partitions: i32,
    count: i64,
    datatype: Datatype,
    source: i32,
    tag: i32,
    comm: Comm,
    info: Info,
    request: Out<Request>,
) -> Result {
    precv_init(buf, partitions, count, datatype, source, tag, comm, info, request)
}

#[inline(always)]
pub fn pready(partition: i32, request: Request) -> Result {
    request.with(
        #[inline(always)]
        move |object| {
            object.partitioned()?.ready(
                [partition as usize],
                #[inline(always)]
                |send| send.ready(partition as usize),
            )
        },
    )
}

pub fn pready_range(partition_low: i32, partition_high: i32, request: Request) -> Result {
    request.with(|object| {
        let (low, end) = (partition_low.natural("the first partition")?, i64::from(partition_high) + 1);
        ensure!(low as i64 <= end, MPI_ERR_ARG, "the range of partitions {low} to {partition_high} runs backwards");
        object.partitioned()?.ready(low..end as usize, |send| send.ready_range(low..end as usize))
    })
}

pub fn pready_list(length: i32, partitions: In<i32>, request: Request) -> Result {
    request.with(|object| {
        let list = partitions.slice(length.natural("the length of the list")?)?;
        let list = list.iter().map(|&partition| partition as usize);
        object.partitioned()?.ready(list.clone(), |send| send.ready_list(list))
    })
}

#[inline(always)]
pub fn parrived(request: Request, partition: i32, flag: Out<i32>) -> Result {
    if request == MPI_REQUEST_NULL {
        return flag.set(1);
    }
    request.with(
        #[inline(always)]
        move |object| flag.set(object.partitioned()?.arrived(partition as usize)?.into()),
    )
}
