//! Partitioned transfers.

use std::cell::Cell;

use crate::{collective::PartitionedPlan, partitioned};

use super::messages::FROM_NOBODY;
use crate::mpi::{
    failure::cold,
    objects::request::{Class, Phase, Round, Started, conclude, phase},
    prelude::*,
};

/// A request with partitions. Other threads mark and poll them through `end` alone.
pub struct Partitioned {
    end: End,
    /// Started, and not yet completed by a test or a wait.
    is_active: Cell<bool>,
}

pub(super) enum End {
    Send(partitioned::Send),
    Receive { receive: partitioned::Receive, from_nobody: bool },
    Collective(PartitionedPlan, Round),
}

impl Partitioned {
    pub(super) fn give(end: End, comm: Comm, request: Out<Request>) -> Result {
        request.set(Request::partitioned(comm.get()?.handler.origin(), Self { end, is_active: Cell::new(false) }))
    }

    #[inline(always)]
    fn is_done(&self) -> bool {
        match &self.end {
            End::Send(send) => send.completion().is_done(),
            End::Receive { receive, .. } => receive.completion().is_done(),
            End::Collective(_, round) => round.get().is_none_or(Started::is_done),
        }
    }

    #[inline(always)]
    pub(crate) fn phase(&self) -> Phase {
        if self.is_active.get() { phase(self.is_done()) } else { Phase::Inactive }
    }

    #[inline(always)]
    pub(crate) fn start(&self) -> Result {
        ensure!(!self.is_active.get(), MPI_ERR_REQUEST, "the request is active: complete it before the next start");
        // SAFETY: the program lets no other thread use a request that it is starting.
        unsafe {
            match &self.end {
                End::Send(send) => send.start()?,
                End::Receive { receive, .. } => receive.start()?,
                End::Collective(plan, round) => {
                    round.set(None);
                    round.set(Some(plan.start()?));
                }
            }
        }
        self.is_active.set(true);
        Ok(())
    }

    /// The result of a round that is done.
    #[inline(always)]
    pub(crate) fn report(&self, status: Out<Status>) -> Result {
        let (outcome, class) = match &self.end {
            End::Send(send) => (send.completion().outcome(), Class::Send),
            End::Receive { from_nobody: true, .. } => (Some(FROM_NOBODY.into()), Class::Receive),
            End::Receive { receive, .. } => (receive.completion().outcome(), Class::Receive),
            End::Collective(_, round) => (round.get().and_then(Started::outcome), Class::Collective),
        };
        conclude(outcome.unwrap_or_default(), class, status)
    }

    #[inline(always)]
    pub(crate) fn complete(&self, status: Out<Status>) -> Result {
        if self.is_active.replace(false) { self.report(status) } else { MPI_REQUEST_NULL.peek(status) }
    }

    /// Marks `partitions` of a collective, or has `mark` do it on a send.
    #[inline(always)]
    fn ready(
        &self,
        partitions: impl IntoIterator<Item = usize>,
        mark: impl FnOnce(&partitioned::Send) -> crate::Result<()>,
    ) -> Result {
        match &self.end {
            End::Collective(plan, _) => cold(move || {
                // SAFETY: the program leaves a ready partition alone until it has arrived.
                partitions.into_iter().try_for_each(|partition| Ok(unsafe { plan.ready(partition) }?))
            }),
            _ => Ok(mark(self.as_send()?)?),
        }
    }

    #[inline(always)]
    fn arrived(&self, partition: usize) -> Result<bool> {
        match &self.end {
            End::Collective(plan, _) => cold(move || Ok(plan.test_arrived(partition)?)),
            _ => Ok(self.as_receive()?.arrived(partition)?),
        }
    }

    #[inline(always)]
    pub(super) fn as_send(&self) -> Result<&partitioned::Send> {
        match &self.end {
            End::Send(send) => Ok(send),
            _ => Err(failure!(MPI_ERR_REQUEST, "the request is not a partitioned send")),
        }
    }

    #[inline(always)]
    pub(super) fn as_receive(&self) -> Result<&partitioned::Receive> {
        match &self.end {
            End::Receive { receive, .. } => Ok(receive),
            _ => Err(failure!(MPI_ERR_REQUEST, "the request is not a partitioned receive")),
        }
    }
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
    Partitioned::give(End::Send(send), comm, request)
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
    Partitioned::give(End::Receive { receive, from_nobody: from.is_none() }, comm, request)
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
        move |object| object.partitioned()?.ready([partition as usize], |send| send.ready(partition as usize)),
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
