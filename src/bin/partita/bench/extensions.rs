//! The extensions, each beside the standard calls that it replaces.

use super::{
    harness::{End, Harness, Words},
    partitioned::{Side, buffer, check, mark_in_order},
    rma::{check_own, locked, place},
};
use anyhow::{Result, ensure};
use partita::raw::{
    datatype::{Sink, Source},
    partitioned::{Next, Receive, Send},
};
use std::{
    sync::{Arc, atomic::Ordering},
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
};

pub fn run(harness: &mut Harness<'_>) -> Result<()> {
    arrivals_and_flags(harness)?;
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

/// A round whose receiver sleeps until the engine wakes it, beside one whose receiver polls.
fn futures(harness: &mut Harness<'_>) -> Result<()> {
    let (pair, waker) = (harness.pair(), Waker::from(Arc::new(Unpark(thread::current()))));
    for (series, sleeps) in [("round, waited for", false), ("round, awaited", true)] {
        let words = buffer(pair, 8);
        let side = Side::new(pair, &words, 1)?;
        let watch = |receive: &Receive| {
            while sleeps
                && matches!(
                    receive.completion().poll(receive.engine(), &mut Context::from_waker(&waker)),
                    Poll::Pending
                )
            {
                thread::park();
            }
            Ok(())
        };
        harness.time(series, 8, 1, || side.round(pair, mark_in_order, watch))?;
        check(pair, &words, series)?;
    }
    Ok(())
}
