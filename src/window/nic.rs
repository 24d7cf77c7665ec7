//! Accumulates by the NIC's atomics. They need no CPU at the target.

#![allow(unsafe_code)]

use super::{access::Access, update::Update};
use crate::{
    Result,
    datatype::{Operator, Sink},
    fabric::{Op, Remote},
};
use std::ops::Range;

/// The elements whose atomics are in flight together.
const BATCH: usize = 128;

/// Accumulates on some packed bytes of an access, which must be aligned 8-byte integers.
pub(super) fn accumulate(access: &Access<'_>, update: &Update, bytes: Range<usize>) -> Result<()> {
    let (handle, rank, into) = (access.handle, access.rank, access.buffers.into);
    // An atomic follows the NIC's own earlier writes, but not what a CPU has yet to carry out.
    let span = access.elements.span();
    if handle.with_connection(rank, |it, worker| it.must_follow(worker, &span) && it.needs_cpu(worker))? {
        handle.flush_connection(rank)?;
    }
    let (mut scratch, mut words) = (Vec::new(), smallvec::SmallVec::<[Remote; 1]>::new());
    let in_place = into.and_then(Sink::as_contiguous).filter(|first| first.cast::<u64>().is_aligned());
    let is_native = matches!(update.operator, None | Some(Operator::Sum | Operator::NoOp));
    for skip in bytes.clone().step_by(8 * BATCH) {
        let len = (8 * BATCH).min(bytes.end - skip);
        words.clear();
        access.elements.each_run(skip..skip + len, |address, len| {
            words.extend((address..address + len as u64).step_by(8).map(|address| access.remote(address)));
        });
        let operand = access.operand(skip, update.operand_len(len), &mut scratch);
        let value = |index: usize| operand.get(8 * index..8 * index + 8).map_or(0, bytemuck::pod_read_unaligned);
        let op = |index: usize, results: Option<*mut u64>| {
            let (at, value, expected) = (words[index], value(index), value(1));
            match (results.map(|first| first.wrapping_add(index)), update.operator) {
                (Some(result), None) => Op::CompareSwap { at, expected, value, result },
                (Some(result), Some(_)) => Op::FetchAdd { at, value, result },
                (None, _) => Op::Add { at, value },
            }
        };
        if is_native && into.is_some() == in_place.is_some() {
            let results = in_place.map(|first| first.wrapping_add(skip).cast());
            handle.with_connection(rank, |connection, worker| {
                // SAFETY: the words are checked, and the buffer for the results is lent.
                (0..words.len()).for_each(|index| unsafe { connection.post_update(worker, op(index, results)) });
            })?;
            continue;
        }
        // The results are awaited here. An operator that the NIC lacks repeats compare-swap until its guess is right.
        let (mut left, mut guess, mut found) =
            (Vec::from_iter(0..words.len()), vec![0; words.len()], vec![0; words.len()]);
        while !left.is_empty() {
            let results = found.as_mut_ptr();
            handle.reach(rank, |connection, worker| {
                for &index in &left {
                    let (at, expected, result) = (words[index], guess[index], results.wrapping_add(index));
                    let swap = || Op::CompareSwap { at, expected, value: update.after(value(index), expected), result };
                    // SAFETY: the word is checked, and `found` has a place for its result.
                    unsafe {
                        connection.post_update(worker, if is_native { op(index, Some(results)) } else { swap() })
                    };
                }
                Some(connection.mark())
            })?;
            left.retain(|&index| !is_native && std::mem::replace(&mut guess[index], found[index]) != found[index]);
        }
        access.destination(skip, len).inspect(|destination| destination.fill(bytemuck::cast_slice(&found)));
    }
    Ok(())
}
