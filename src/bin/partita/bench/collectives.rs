//! Nonblocking collectives over all ranks: their latency, and how much of it is hidden while the ranks make no call.

#![allow(unsafe_code)]

use super::harness::{Harness, Words};
use anyhow::Result;
use partita::raw::{
    collective::{Blocks, Call},
    comm::Comm,
    datatype::{Datatype, Operator, Primitive, Reducer, Reduction},
    engine::Request,
};
use std::time::{Duration, Instant};

/// Overlap is measured from this size on; a shorter operation is over before a thread could wake.
const OVERLAP_FROM: usize = 256 << 10;

pub fn sum() -> Result<Reducer> {
    Ok(Reducer::new(&Reduction::Builtin(Operator::Sum), Datatype::of(Primitive::U64))?)
}

/// The word at `index` of the sum of all ranks' patterns.
pub fn summed(comm: &Comm, index: usize) -> u64 {
    (0..comm.size()).map(|rank| Words::pattern(rank, index)).sum()
}

fn start(comm: &Comm, call: &Call) -> Result<Request> {
    // SAFETY: the buffers are left alone until the request has been waited for.
    Ok(unsafe { comm.collectives().start(call) }?)
}

pub fn latency(harness: &mut Harness<'_>, series: &str, bytes: usize, call: &Call) -> Result<Duration> {
    let comm = harness.comm();
    harness.time(series, bytes, 1, || Ok(comm.collectives().wait(start(comm, call)?)?))
}

/// The time inside the library when the ranks sleep between start and wait, which leaves the progress threads a core.
fn overlap(harness: &mut Harness<'_>, series: &str, bytes: usize, call: &Call, alone: Duration) -> Result<()> {
    let comm = harness.comm();
    let exposed = harness.time_part(&format!("{series}, overlapped"), bytes, 1, || {
        comm.collectives().barrier()?;
        let before = Instant::now();
        let request = start(comm, call)?;
        let starting = before.elapsed();
        std::thread::sleep(2 * alone + Duration::from_micros(500));
        let back = Instant::now();
        comm.collectives().wait(request)?;
        Ok(Some(starting + back.elapsed()))
    })?;
    harness.note_overlap(alone, exposed);
    Ok(())
}

pub fn run(harness: &mut Harness<'_>) -> Result<()> {
    let comm = harness.comm();
    let (rank, ranks, sizes) = (comm.rank(), comm.size(), harness.sizes.clone());
    latency(harness, "barrier", 0, &Call::barrier())?;
    let mut measure = |series: &str, bytes: usize, call: Call| -> Result<()> {
        let alone = latency(harness, series, bytes, &call)?;
        if bytes >= OVERLAP_FROM { overlap(harness, series, bytes, &call, alone) } else { Ok(()) }
    };
    for &bytes in &sizes {
        let data = Words::of(rank, bytes);
        measure("broadcast", bytes, Call::broadcast(data.sink(), 0))?;
        data.check("broadcast", |index| Words::pattern(0, index))?;
    }
    for &bytes in &sizes {
        let (own, result) = (Words::of(rank, bytes), Words::new(bytes));
        measure("allreduce", bytes, Call::allreduce(Some(own.source()), result.sink(), sum()?))?;
        result.check("allreduce", |index| summed(comm, index))?;
    }
    // The size of these two is a rank's whole result, so that memory does not grow with the job.
    for block in sizes.iter().map(|bytes| bytes / 8 / ranks).filter(|&words| words > 0) {
        let bytes = 8 * block * ranks;
        let (own, result) = (Words::of(rank, 8 * block), Words::new(bytes));
        measure("allgather", bytes, Call::allgather(Some(own.source()), Blocks::Even(result.sink())))?;
        result.check("allgather", |index| Words::pattern(index / block, index % block))?;

        let (own, result) = (Words::of(rank, bytes), Words::new(bytes));
        measure("alltoall", bytes, Call::alltoall(Some(Blocks::Even(own.source())), Blocks::Even(result.sink())))?;
        result.check("alltoall", |index| Words::pattern(index / block, rank * block + index % block))?;
    }
    Ok(())
}
