//! Locks and accumulates on words that the NIC owns. None of it needs the target's CPU.

use super::{
    Lock, Window,
    access::{Spot, packed},
    control::{DRAWN, RELEASED},
    link::Link,
    protocol::Wait,
    update::Update,
    wire::{Head, Kind},
};
use crate::{
    Result,
    datatype::{Operator, Sink, Source},
    fabric::{Op, Remote},
};
use std::ops::Range;

/// The elements whose atomics are in flight together.
const BATCH: usize = 128;

/// How often a waiter reads a lock before it asks the target's engine to watch it instead, and sleeps.
const LOOKS: usize = 256;

impl Window {
    /// Posts atomics and waits for their results.
    ///
    /// # Safety
    /// Their words are registered, and their results valid during the call.
    unsafe fn fetch(&self, target: usize, ops: impl IntoIterator<Item = Op<'static>>) -> Result<()> {
        self.reach(target, |link, worker| {
            // SAFETY: by this function's contract.
            ops.into_iter().for_each(|op| unsafe { link.post_update(worker, op) });
            link.mark()
        })
    }

    pub(super) fn lock_by_nic(&self, target: usize, lock: Lock) -> Result<()> {
        let (words, mut sequence_number, mut released) = (self.members.targets[target].card.control, 0, 0);
        for looks in 0..LOOKS {
            let draw = (looks == 0).then(|| Op::FetchAdd {
                at: words.at(DRAWN),
                value: lock.step(),
                result: &raw mut sequence_number,
            });
            // An atomic, since a read may be torn.
            let look = Op::FetchAdd { at: words.at(RELEASED), value: 0, result: &raw mut released };
            self.reach(target, |link, worker| {
                // SAFETY: the words are the target's, and the results are awaited.
                draw.into_iter().chain([look]).for_each(|op| unsafe { link.post(worker, true, op) });
                link.mark()
            })?;
            if lock.admits(sequence_number, released) {
                return Ok(());
            }
        }
        let queue = Head::locking(Kind::Queue, lock);
        self.with_link(target, |link, worker| link.send_gate(worker, queue, &sequence_number.to_ne_bytes()))?;
        self.await_grant(target, lock)
    }

    /// Waits until the target's engine has let this rank through to its lock.
    pub(super) fn await_grant(&self, target: usize, lock: Lock) -> Result<()> {
        let mut is_asked = false;
        self.wait(Wait::Lock(self.peer(target), lock), |state, worker| {
            let failure = state.check();
            state.link(target, |link| {
                link.check(worker)?;
                if link.is_open() {
                    return Ok(Some(()));
                }
                // The lost rank may hold the lock, and then no reply ever comes.
                failure.inspect_err(|error| link.fail(worker, error))?;
                if !std::mem::replace(&mut is_asked, true) {
                    link.flush(worker);
                }
                Ok(None)
            })
        })
    }

    pub(super) fn unlock_by_nic(&self, target: usize, lock: Lock) -> Result<()> {
        let release = Op::Add { at: self.members.targets[target].card.control.at(RELEASED), value: lock.step() };
        self.reach(target, Link::flush)?;
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        self.with_link(target, |link, worker| {
            // SAFETY: the word is the target's.
            unsafe { link.post(worker, true, release) };
            worker.push();
        })
    }

    /// # Safety
    /// The buffers and the spot hold these bytes as aligned 8-byte integers, and `into` is lent until the operation is
    /// complete.
    pub(super) unsafe fn update_by_nic(
        &self,
        update: &Update,
        from: &Source,
        into: Option<&Sink>,
        bytes: Range<usize>,
        spot: &Spot<'_>,
    ) -> Result<()> {
        // An atomic follows the NIC's own earlier writes, but not what the target's CPU has yet to carry out.
        let would_overtake = self.with_link(spot.target, |link, worker| {
            link.unflushed(worker).precedes(&spot.elements.span()) && self.needs_target_cpu(link, worker)
        })?;
        if would_overtake {
            self.reach(spot.target, Link::flush)?;
        }
        let (mut scratch, mut words) = (Vec::new(), smallvec::SmallVec::<[Remote; 1]>::new());
        let in_place = into.and_then(Sink::as_contiguous).filter(|first| first.cast::<u64>().is_aligned());
        for skip in bytes.clone().step_by(8 * BATCH) {
            let len = (8 * BATCH).min(bytes.end - skip);
            words.clear();
            spot.elements.each_run(skip..skip + len, |address, len| {
                words.extend((address..address + len as u64).step_by(8).map(|address| spot.remote(address)));
            });
            // SAFETY: by this function's contract.
            unsafe {
                let operand = packed(from, skip, update.operand_len(len), &mut scratch);
                let value =
                    |index: usize| operand.get(8 * index..8 * index + 8).map_or(0, bytemuck::pod_read_unaligned);
                let op = |index: usize, results: Option<*mut u64>| {
                    let (at, value, expected) = (words[index], value(index), value(1));
                    match (results.map(|first| first.add(index)), update.operator) {
                        (Some(result), None) => Op::CompareSwap { at, expected, value, result },
                        (Some(result), Some(_)) => Op::FetchAdd { at, value, result },
                        (None, _) => Op::Add { at, value },
                    }
                };
                let is_native = matches!(update.operator, None | Some(Operator::Sum | Operator::NoOp));
                if is_native && into.is_some() == in_place.is_some() {
                    let results = in_place.map(|first| first.add(skip).cast());
                    self.with_link(spot.target, |link, worker| {
                        (0..words.len()).for_each(|index| link.post_update(worker, op(index, results)));
                    })?;
                    continue;
                }
                let mut before = vec![0; words.len()];
                if is_native {
                    let results = Some(before.as_mut_ptr());
                    self.fetch(spot.target, (0..words.len()).map(|index| op(index, results)))?;
                } else {
                    self.swap_until_done(spot.target, &words, &mut before, |index, old| {
                        update.after(value(index), old)
                    })?;
                }
                into.inspect(|into| into.write(skip, bytemuck::cast_slice(&before)));
            }
        }
        Ok(())
    }

    /// Changes words by compare-swap, from the guesses in `before`, which end as what the words held.
    unsafe fn swap_until_done(
        &self,
        target: usize,
        words: &[Remote],
        before: &mut [u64],
        change: impl Fn(usize, u64) -> u64,
    ) -> Result<()> {
        let (mut left, mut found) = (Vec::from_iter(0..words.len()), vec![0; words.len()]);
        while !left.is_empty() {
            let results = found.as_mut_ptr();
            let swap = |&index: &usize| {
                let (expected, result) = (before[index], results.wrapping_add(index));
                Op::CompareSwap { at: words[index], expected, value: change(index, expected), result }
            };
            // SAFETY: the caller vouches for the words, and `found` has a place for each.
            unsafe { self.fetch(target, left.iter().map(swap))? };
            left.retain(|&index| std::mem::replace(&mut before[index], found[index]) != found[index]);
        }
        Ok(())
    }
}
