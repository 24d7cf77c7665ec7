//! The extensions, each beside the standard calls that it replaces.

#![allow(unsafe_code)]

use super::{
    collectives::{latency, sum, summed},
    harness::{End, Harness, Words, compute},
    partitioned::{Side, buffer, check, mark_in_order},
    rma::{check_own, locked, place},
};
use anyhow::{Result, ensure};
use partita::raw::{
    collective::Call,
    datatype::{Sink, Source},
    engine::Patience,
    partitioned::{Next, Receive, Send},
};
use std::{
    ptr::with_exposed_provenance_mut,
    sync::{Arc, atomic::Ordering},
    task::{Context, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

pub fn run(harness: &mut Harness<'_>) -> Result<()> {
    arrivals_and_flags(harness)?;
    partitioned_collectives(harness)?;
    notified_put(harness)?;
    futures(harness)
}

fn arrivals_and_flags(harness: &mut Harness<'_>) -> Result<()> {
    const PARTITIONS: usize = 1024;
    const BYTES: usize = 64 * PARTITIONS;
    fn poll_each(receive: &Receive) -> Result<()> {
        for partition in 0..PARTITIONS {
            while !receive.arrived(partition)? {}
        }
        Ok(())
    }
    fn take_each(receive: &Receive) -> Result<()> {
        let mut taken = 0;
        while let Next::Partition(_) = receive.next(true)? {
            taken += 1;
        }
        ensure!(taken == PARTITIONS, "{taken} partitions were handed out");
        Ok(())
    }
    fn store_flags(send: &Send) -> Result<()> {
        send.flags()?.iter().for_each(|flag| flag.store(send.round(), Ordering::Release));
        Ok(())
    }
    let pair = harness.pair();
    for (series, mark, watch) in [
        ("Pready, Parrived", mark_in_order as fn(&Send) -> _, poll_each as fn(&Receive) -> _),
        ("Pready, Parrived_any", mark_in_order, take_each),
        ("Pready_flags, Parrived", store_flags, poll_each),
    ] {
        let words = buffer(pair, BYTES);
        let side = Side::new(pair, &words, PARTITIONS)?;
        harness.time(series, BYTES, PARTITIONS, || side.round(pair, mark, watch))?;
        check(pair, &words, series)?;
    }
    Ok(())
}

/// Times a partitioned collective from its last Pready to its end, and the ordinary collective for comparison.
fn partitioned_collectives(harness: &mut Harness<'_>) -> Result<()> {
    const PARTITIONS: usize = 16;
    let (comm, bytes) = (harness.comm(), harness.largest().min(4 << 20).next_multiple_of(8 * PARTITIONS));
    for (whole, series, reduces) in
        [("Allreduce", "Pallreduce, from the last Pready", true), ("Bcast", "Pbcast, from the last Pready", false)]
    {
        let (own, result, reducer) = (Words::of(comm.rank(), bytes), Words::new(bytes), sum()?);
        // The last rank is the root, since the first rank's times are reported.
        let root = comm.size() - 1;
        let buffers = [&own, &result].map(|words| words.as_ptr().expose_provenance());
        let call = move |first: usize, len: usize| {
            // SAFETY: the bytes lie in the words, which outlive every call.
            let [own, result] = buffers.map(|at| unsafe { Sink::bytes(with_exposed_provenance_mut(at + first), len) });
            match reduces {
                true => Call::allreduce(Some(own.as_source()), result, reducer.clone()),
                false => Call::broadcast(own, root),
            }
        };
        let alone = latency(harness, whole, bytes, &call(0, bytes))?;
        let (gap, len) = (alone / 4 + Duration::from_micros(200), bytes / PARTITIONS);
        // SAFETY: nothing writes the buffers but the plan, whose rounds end below.
        unsafe {
            result.as_ptr().write_bytes(0, bytes);
            if !reduces && comm.rank() != root {
                own.as_ptr().write_bytes(0, bytes);
            }
            let plan = comm.collectives().plan_partitioned(PARTITIONS, move |partition| call(partition * len, len))?;
            harness.time_part(series, bytes, PARTITIONS, || {
                comm.collectives().barrier()?;
                let (round, mut due) = (plan.start()?, Instant::now());
                for partition in 0..PARTITIONS {
                    due += gap;
                    compute(due.saturating_duration_since(Instant::now()));
                    if reduces || comm.rank() == root {
                        plan.ready(partition)?;
                    }
                }
                comm.collectives().wait(round)?;
                Ok(Some(due.elapsed()))
            })?;
        }
        match reduces {
            true => result.check(series, |index| summed(comm, index))?,
            false => own.check(series, |index| Words::pattern(root, index))?,
        }
    }
    Ok(())
}

/// A round trip in which each side hands a word to the other.
fn notified_put(harness: &mut Harness<'_>) -> Result<()> {
    let pair = harness.pair();
    let word = Words::of(pair.comm.rank(), 8);
    for (series, notified) in [("put, flush, send", false), ("Put_notify", true)] {
        locked(pair, 8, false, |window| {
            let produce = || {
                // SAFETY: the word never changes, and outlives the epoch.
                unsafe {
                    if notified {
                        return Ok(window.put_notify(&word.source(), place(pair, 0, 8), 0)?);
                    }
                    window.put(&word.source(), place(pair, 0, 8))?;
                }
                window.flush(pair.peer)?;
                pair.send(&Source::empty())
            };
            let mut trips = 0;
            harness.time(series, 8, 2, || {
                trips += 1;
                let consume =
                    || if notified { Ok(window.wait_notifications(0, trips)?) } else { pair.receive(Sink::empty()) };
                match pair.end {
                    End::Origin => produce().and_then(|()| consume()),
                    End::Target => consume().and_then(|()| produce()),
                    End::Neither => Ok(()),
                }
            })?;
            if pair.end == End::Neither {
                Ok(())
            } else {
                check_own(window, 8, series, |_| Words::pattern(pair.peer, 0))
            }
        })?;
    }
    Ok(())
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// A round whose receiver awaits it on the plainest executor, beside one whose receiver waits for it.
fn futures(harness: &mut Harness<'_>) -> Result<()> {
    let (pair, waker) = (harness.pair(), Waker::from(Arc::new(Unpark(thread::current()))));
    for (series, is_awaited) in [("round, waited for", false), ("round, awaited", true)] {
        let words = buffer(pair, 8);
        let side = Side::new(pair, &words, 1)?;
        let watch = |receive: &Receive| {
            let (patience, mut context) = (Patience::default(), Context::from_waker(&waker));
            while is_awaited && receive.engine().poll_with(receive.completion(), &patience, &mut context).is_pending() {
                thread::park();
            }
            Ok(())
        };
        harness.time(series, 8, 1, || side.round(pair, mark_in_order, watch))?;
        check(pair, &words, series)?;
    }
    Ok(())
}
