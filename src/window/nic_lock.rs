//! Locks by the NIC's atomics. They need no CPU at the target.

#![allow(unsafe_code)]

use super::{
    control::{Lock, RELEASED, REQUESTED},
    handle::Handle,
};
use crate::{Result, fabric::Op};
use std::sync::atomic::{Ordering, fence};

/// How often a waiter reads a lock that is taken.
const POLLS: usize = 256;

/// Draws a ticket and polls the lock for a while. Returns the ticket if the lock has not been granted by then.
pub(super) fn try_lock(handle: &Handle, rank: usize, lock: Lock) -> Result<Option<u64>> {
    let (control, mut ticket, mut released) = (handle.targets.all[rank].address.control, 0, 0);
    for polls in 0..POLLS {
        let draw = Op::FetchAdd { at: control.at(REQUESTED), value: lock.step(), result: &raw mut ticket };
        // The poll is an atomic, because a read may be torn.
        let poll = Op::FetchAdd { at: control.at(RELEASED), value: 0, result: &raw mut released };
        handle.reach(rank, |connection, worker| {
            let ops = (polls == 0).then_some(draw).into_iter().chain([poll]);
            // SAFETY: the words are among the target's control words, and the results are awaited.
            ops.for_each(|op| unsafe { connection.post_to_nic(worker, op) });
            Some(connection.mark())
        })?;
        if lock.admits(ticket, released) {
            return Ok(None);
        }
    }
    Ok(Some(ticket))
}

pub(super) fn unlock(handle: &Handle, rank: usize, lock: Lock) -> Result<()> {
    let release = Op::Add { at: handle.targets.all[rank].address.control.at(RELEASED), value: lock.step() };
    handle.flush_connection(rank)?;
    // Stores to a mapped target are visible before the next holder enters.
    fence(Ordering::SeqCst);
    handle.with_connection(rank, |connection, worker| {
        // SAFETY: the word is among the target's control words.
        unsafe { connection.post_to_nic(worker, release) };
        worker.push();
    })
}
