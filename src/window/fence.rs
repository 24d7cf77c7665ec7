//! The fence, by each [`FenceMethod`].

use super::{
    barrier::{self, Purpose},
    connection::Connection,
    control::spin,
    epoch::Epoch,
    handle::Handle,
    method::FenceMethod,
    state::Wait,
    wire::{Head, Kind},
};
use crate::{Result, collective::CollectiveContext};
use std::sync::atomic::{self, Ordering};

pub(super) fn fence(handle: &Handle, no_succeed: bool) -> Result<()> {
    handle.take_window(Epoch::Fencing, "fenced")?;
    let outcome = synchronize(handle);
    handle.epochs.window.set(if no_succeed || outcome.is_err() { Epoch::Closed } else { Epoch::Fenced });
    outcome
}

/// Two fences, and `work` between them, while no member can reach any part.
///
/// A member that calls plain fences instead would match these, and could put between them. So `barrier`, which only this
/// function enters, proves that all members are here. One that leaves early, by an error or a panic, leaves its window
/// closed for good, because the others may still be at work.
pub(super) fn around<R>(handle: &Handle, barrier: &CollectiveContext, work: impl FnOnce() -> R) -> Result<R> {
    handle.take_window(Epoch::Fencing, "fenced")?;
    handle.epochs.window.set(Epoch::Changing);
    synchronize(handle)?;
    barrier.barrier()?;
    let result = work();
    synchronize(handle)?;
    handle.epochs.window.set(Epoch::Fenced);
    Ok(result)
}

#[inline(always)]
fn synchronize(handle: &Handle) -> Result<()> {
    match handle.targets.methods.fence {
        FenceMethod::CacheLine => in_cache_line(handle),
        method => {
            // These order the program's loads and stores with the signals. They pair with those of the other members.
            atomic::fence(Ordering::SeqCst);
            let outcome = if method == FenceMethod::Messages { by_messages(handle) } else { by_barrier(handle) };
            atomic::fence(Ordering::SeqCst);
            outcome
        }
    }
}

fn in_cache_line(handle: &Handle) -> Result<()> {
    let (targets, line) = (&handle.targets, handle.control(0)?);
    // The release pairs with the other members' loads of this count.
    let number = line.fences_of(targets.rank).fetch_add(1, Ordering::Release) + 1;
    let all_entered = || (0..targets.size()).all(|rank| line.fences_of(rank).load(Ordering::Acquire) >= number);
    if all_entered() {
        targets.others().for_each(|rank| handle.wake(rank));
    } else if !spin(all_entered) {
        handle.wait_for_store(Wait::CacheLineFence(number), |state, _| state.done_or_lost(all_entered()))?;
    }
    Ok(())
}

fn by_barrier(handle: &Handle) -> Result<()> {
    barrier::partners(&handle.targets).try_for_each(|rank| handle.known_target(rank).map(drop))?;
    handle.reach_all(Connection::flush)?;
    handle.wait(Wait::Fence, |state, worker| {
        let has_passed = state.barrier.advance(worker, &handle.targets, Purpose::Fence);
        state.done_or_lost(has_passed)
    })
}

/// A member's message arrives after its accesses. The target holds later accesses back until it has left the fence too.
fn by_messages(handle: &Handle) -> Result<()> {
    let (targets, mut marks) = (&handle.targets, None);
    handle.wait(Wait::Fence, |state, worker| {
        state.check()?;
        if marks.is_none() && state.connections.iter().all(|connection| connection.has_completed_reads(worker)) {
            for rank in targets.others() {
                state.connections.with(rank, |connection| {
                    connection.send_blocking(worker, Head::new(Kind::Fence), &[]);
                    connection.end_epoch();
                });
            }
            marks = Some(state.connections.mark_all(worker, |connection, _| connection.mark()));
        }
        let Some(marks) = &mut marks else { return Ok(false) };
        let has_passed = targets.others().all(|rank| state.server.has_entered_fence(targets.peer(rank)))
            && state.connections.reach_all(worker, marks)?;
        state.server.fences += u64::from(has_passed);
        Ok(has_passed)
    })
}
