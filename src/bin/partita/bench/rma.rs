//! One-sided operations from the first rank on the last, each completed by a flush or the end of its epoch.

#![allow(unsafe_code)]

use super::harness::{End, Harness, Pair, Words};
use anyhow::{Result, ensure};
use partita::raw::{
    datatype::{Datatype, Operator, Primitive, Source},
    group::Group,
    window::{Assertions, Lock, Options, Place, Window},
};

/// The puts between two flushes when the message rate is measured.
const BURST: usize = 64;

/// Runs `work` on a zeroed window of library memory.
pub fn with_window(
    pair: Pair<'_>,
    size: usize,
    integers_only: bool,
    work: impl FnOnce(&Window) -> Result<()>,
) -> Result<()> {
    let mut window = Window::allocate(pair.comm, Options { size, unit: 8, integers_only })?;
    work(&window)?;
    Ok(window.free()?)
}

/// The peer's first `bytes` from word `first` on.
pub fn place(pair: Pair<'_>, first: usize, bytes: usize) -> Place<'static> {
    Place { target: pair.peer, displacement: first as isize, count: bytes / 8, datatype: Datatype::of(Primitive::U64) }
}

/// Checks the first `bytes` of this rank's part of a window.
pub fn check_own(window: &Window, bytes: usize, series: &str, expected: impl Fn(usize) -> u64) -> Result<()> {
    let copy = Words::new(bytes);
    window.sync();
    // SAFETY: this rank's part has at least `bytes` bytes, and nobody writes them now.
    unsafe { copy.as_ptr().copy_from_nonoverlapping(window.segment(window.rank())?.base, bytes) };
    copy.check(series, expected)
}

/// Times `step` at the origin. Then the target checks its window against `expected(steps made, index)`.
fn row(
    harness: &mut Harness<'_>,
    (series, bytes, operations): (&str, usize, usize),
    window: &Window,
    mut step: impl FnMut() -> partita::Result<()>,
    expected: impl Fn(u64, usize) -> u64,
) -> Result<()> {
    let (pair, mut steps) = (harness.pair(), 0);
    harness.time(series, bytes, operations, || {
        steps += 1;
        Ok(if pair.end == End::Origin { step() } else { Ok(()) }?)
    })?;
    if pair.end == End::Target {
        check_own(window, bytes, series, |index| expected(steps, index))?;
    }
    Ok(pair.comm.collectives().barrier()?)
}

/// As [`with_window`], inside a passive epoch on all ranks.
pub fn locked(
    pair: Pair<'_>,
    size: usize,
    integers_only: bool,
    work: impl FnOnce(&Window) -> Result<()>,
) -> Result<()> {
    with_window(pair, size, integers_only, |window| {
        window.lock_all(false)?;
        work(window)?;
        Ok(window.unlock_all()?)
    })
}

pub fn run(harness: &mut Harness<'_>) -> Result<()> {
    let pair = harness.pair();
    let (peer, sent) = (pair.peer, |_, index| Words::pattern(0, index));
    let added = |steps: u64, index| Words::pattern(0, index).wrapping_mul(steps);
    for bytes in harness.sizes.clone() {
        let (data, fetched, all) = (Words::of(0, bytes), Words::new(bytes), place(pair, 0, bytes));
        locked(pair, bytes, false, |window| {
            // SAFETY: the flush ends each operation.
            let put = || unsafe { window.put(&data.source(), all) }.and_then(|()| window.flush(peer));
            row(harness, ("put", bytes, 1), window, put, sent)?;
            // SAFETY: as above.
            let get = || unsafe { window.get(&fetched.sink(), all) }.and_then(|()| window.flush(peer));
            row(harness, ("get", bytes, 1), window, get, sent)
        })?;
        if pair.end == End::Origin {
            fetched.check("get", |index| Words::pattern(0, index))?;
        }
        locked(pair, bytes, false, |window| {
            // SAFETY: as above.
            let add =
                || unsafe { window.accumulate(&data.source(), all, Operator::Sum) }.and_then(|()| window.flush(peer));
            row(harness, ("accumulate", bytes, 1), window, add, added)
        })?;
        on_heap(harness, &data, bytes)?;
    }

    let (data, fetched) = (Words::of(0, 8 * BURST), Words::new(8));
    locked(pair, 8 * BURST, false, |window| {
        // SAFETY: each word lies in `data`, and the flush ends the operations.
        let put = |word| unsafe { window.put(&Source::bytes(data.as_ptr().add(8 * word), 8), place(pair, word, 8)) };
        let burst = || (0..BURST).try_for_each(put).and_then(|()| window.flush(peer));
        row(harness, (&format!("{BURST} puts of 8 bytes"), 8 * BURST, BURST), window, burst, sent)
    })?;
    for (series, integers_only) in [("fetch-add", false), ("fetch-add, integer window", true)] {
        locked(pair, 8, integers_only, |window| {
            let add = || {
                // SAFETY: both buffers hold a word, and the flush ends the operation.
                unsafe {
                    window.fetch_and_op(data.as_ptr(), fetched.as_ptr(), Primitive::U64, peer, 0, Operator::Sum)?
                };
                window.flush(peer)
            };
            row(harness, (series, 8, 1), window, add, added)
        })?;
    }
    locked(pair, 8, true, |window| {
        let (mut expected, mut before, mut misses) = (0u64, 0u64, 0);
        let swap = || {
            let next = expected + 1;
            let [from, old] = [&raw const next, &raw const expected].map(<*const u64>::cast);
            // SAFETY: each buffer is a word, and the flush ends the operation.
            unsafe { window.compare_and_swap(from, old, (&raw mut before).cast(), Primitive::U64, peer, 0)? };
            window.flush(peer)?;
            (misses, expected) = (misses + u64::from(before != expected), next);
            Ok(())
        };
        row(harness, ("compare-swap, integer window", 8, 1), window, swap, |steps, _| steps)?;
        ensure!(misses == 0, "compare-swap fetched a wrong value {misses} times");
        Ok(())
    })?;
    let word = Words::of(0, 8);
    with_window(pair, 8, false, |window| {
        let epoch = || {
            window.lock(peer, Lock::Exclusive, false)?;
            // SAFETY: the unlock ends the operation.
            unsafe { window.put(&word.source(), place(pair, 0, 8))? };
            window.unlock(peer)
        };
        row(harness, ("lock, put, unlock", 8, 1), window, epoch, sent)
    })?;
    active_epochs(harness, &word)
}

/// Put and get on a window over the program's own memory, which no peer can map.
fn on_heap(harness: &mut Harness<'_>, data: &Words, bytes: usize) -> Result<()> {
    let (pair, memory, fetched) = (harness.pair(), Words::new(bytes), Words::new(bytes));
    let (all, options) = (place(pair, 0, bytes), Options { size: bytes, unit: 8, integers_only: false });
    let sent = |_, index| Words::pattern(0, index);
    // SAFETY: the window owns its memory, and a flush ends each operation.
    unsafe {
        let mut window = Window::create(pair.comm, memory.as_ptr(), options, Box::new(memory))?;
        window.lock_all(false)?;
        let put = || window.put(&data.source(), all).and_then(|()| window.flush(pair.peer));
        row(harness, ("put, heap window", bytes, 1), &window, put, sent)?;
        let get = || window.get(&fetched.sink(), all).and_then(|()| window.flush(pair.peer));
        row(harness, ("get, heap window", bytes, 1), &window, get, sent)?;
        window.unlock_all().and_then(|()| window.free())?;
    }
    if pair.end == End::Origin { fetched.check("get, heap window", |index| sent(0, index)) } else { Ok(()) }
}

/// An epoch with one put, in which the target takes part.
fn active_epochs(harness: &mut Harness<'_>, word: &Words) -> Result<()> {
    let (pair, none) = (harness.pair(), Assertions::default());
    let peer = Group::single(pair.comm.group().member(pair.peer));
    for (series, is_fenced) in [("put, fence", true), ("post, start, put, complete, wait", false)] {
        with_window(pair, 8, false, |window| {
            // SAFETY: the end of the epoch ends the operation.
            let put = || unsafe { window.put(&word.source(), place(pair, 0, 8)) };
            window.fence(none)?;
            harness.time(series, 8, 1, || {
                Ok(match (is_fenced, pair.end) {
                    (true, End::Origin) => put().and_then(|()| window.fence(none)),
                    (true, _) => window.fence(none),
                    (false, End::Origin) => {
                        window.start(&peer, none).and_then(|()| put()).and_then(|()| window.complete())
                    }
                    (false, End::Target) => window.post(&peer, none).and_then(|()| window.wait_for_origins()),
                    (false, End::Neither) => Ok(()),
                }?)
            })?;
            if pair.end == End::Target { check_own(window, 8, series, |_| Words::pattern(0, 0)) } else { Ok(()) }
        })?;
    }
    Ok(())
}
