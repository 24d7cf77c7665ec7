//! Post, start, complete and wait.
//!
//! In a window that is all mapped, posts and completes are counted in the target's control words. Otherwise each is a
//! message, and a complete travels behind the epoch's accesses. A start waits for its posts.

use super::{
    control::spin,
    epoch::Epoch,
    handle::Handle,
    protocol::Windows,
    state::{State, Wait},
    targets::Ranks,
    wire::{Head, Kind},
};
use crate::{
    Result,
    engine::Worker,
    error::{ensure, error},
    group::Group,
};
use std::sync::{
    Mutex, PoisonError,
    atomic::{Ordering, fence},
};

/// The ranks that a group's members have in the window.
fn ranks_of(handle: &Handle, group: &Group) -> Result<Ranks> {
    let rank = |peer| {
        handle.targets.group.rank_of(peer).ok_or_else(|| error!(Group, "{peer} of the job is not in the window"))
    };
    group.iter().map(rank).collect()
}

/// The origin's side: the targets of a start, until a thread takes them to complete.
#[derive(Default)]
pub(super) struct Started(Mutex<Option<Ranks>>);

impl Started {
    fn replace(&self, ranks: Option<Ranks>) -> Option<Ranks> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), ranks)
    }

    pub fn start(&self, handle: &Handle, group: &Group, no_check: bool) -> Result<()> {
        let ranks = ranks_of(handle, group)?;
        let before = handle.take_window(Epoch::Changing, "started")?;
        for &rank in &ranks {
            let posted = if no_check { Ok(()) } else { await_post(handle, rank) };
            posted.and_then(|()| handle.known_target(rank)).inspect_err(|_| handle.epochs.window.set(before))?;
        }
        ranks.iter().for_each(|&rank| handle.targets.all[rank].epoch.open(Epoch::Started, std::thread::yield_now));
        handle.epochs.start.set(Epoch::Started);
        self.replace(Some(ranks));
        handle.epochs.window.set(Epoch::Closed);
        Ok(())
    }

    pub fn complete(&self, handle: &Handle) -> Result<()> {
        let (targets, ranks) = (&handle.targets, self.replace(None));
        let ranks = ranks.ok_or_else(|| error!(Epoch, "rank {} cannot complete: it has not started", targets.rank))?;
        ranks.iter().for_each(|&rank| targets.all[rank].epoch.set(Epoch::Closed));
        let count_complete = |&rank| {
            targets.pair(handle.control(rank)?, targets.rank).complete();
            handle.wake(rank);
            Ok(())
        };
        let outcome = if targets.methods.all_mapped {
            ranks.iter().try_for_each(count_complete)
        } else {
            send_completes(handle, ranks)
        };
        // Only now may another thread start, or it could mistake this epoch's post for its own.
        handle.epochs.start.set(Epoch::Closed);
        outcome
    }
}

fn await_post(handle: &Handle, rank: usize) -> Result<()> {
    let (targets, peer) = (&handle.targets, handle.targets.peer(rank));
    let posted_or_lost = |worker: &Worker, posted| if posted { Ok(true) } else { worker.check(peer).map(|()| false) };
    if !targets.methods.all_mapped {
        return handle.wait(Wait::Post(peer), |state, worker| {
            let posts = &mut state.server.origin(peer).posts;
            posted_or_lost(worker, posts.checked_sub(1).map(|left| *posts = left).is_some())
        });
    }
    let pair = targets.pair(handle.control(rank)?, targets.rank);
    if spin(|| pair.is_open()) {
        return Ok(());
    }
    handle.wait_for_store(Wait::Post(peer), |_, worker| posted_or_lost(worker, pair.is_open()))
}

/// A lost target does not keep the others from getting their completes.
fn send_completes(handle: &Handle, mut left: Ranks) -> Result<()> {
    // Pairs with the fence in `end_exposure`, for the targets that were reached by stores.
    fence(Ordering::SeqCst);
    let (mut marks, mut outcome) = (Vec::new(), Ok(()));
    handle.wait(Wait::Targets, |state, worker| {
        left.retain(|&mut rank| {
            state.connections.with(rank, |connection| {
                match connection.check(worker) {
                    Ok(()) if !connection.is_ready_to_close(worker) => return true,
                    Ok(()) => {
                        connection.send(worker, Head::new(Kind::Complete), None, &[], None);
                        connection.end_epoch();
                        let mark = connection.mark();
                        marks.extend((!connection.reach(worker, &mark)).then_some((connection.peer, mark)));
                    }
                    Err(error) => outcome = Err(error),
                }
                false
            })
        });
        Ok(left.is_empty() && state.connections.reach_all(worker, &mut marks)?)
    })?;
    outcome
}

pub(super) fn post(handle: &Handle, group: &Group, no_check: bool) -> Result<()> {
    let (targets, origins) = (&handle.targets, ranks_of(handle, group)?);
    handle.with_state(|state, worker| {
        ensure!(state.exposed_to.is_none(), Epoch, "rank {} cannot post again before its wait", targets.rank);
        state.exposed_to = Some(Ranks::from_slice(&origins));
        if targets.methods.all_mapped {
            origins.iter().for_each(|&origin| targets.pair(targets.own_control, origin).post());
            return Ok(());
        }
        // The program's stores are visible before an origin hears of the post.
        fence(Ordering::SeqCst);
        for &origin in &origins {
            state.server.origin(targets.peer(origin)).exposures += 1;
            if !no_check {
                targets.send(worker, targets.peer(origin), Head::new(Kind::Post), &[]);
            }
        }
        worker.push();
        Ok(())
    })?;
    origins.iter().filter(|_| targets.methods.all_mapped).for_each(|&origin| handle.wake(origin));
    Ok(())
}

pub(super) fn wait(handle: &Handle) -> Result<()> {
    let targets = &handle.targets;
    let step = |state: &mut State, worker: &mut Worker| Ok(end_exposure(state, worker)?.is_none());
    if !targets.methods.all_mapped {
        return handle.wait(Wait::Completes, step);
    }
    while let Some(origin) = handle.with_state(end_exposure)? {
        let pair = targets.pair(targets.own_control, origin);
        if !spin(|| !pair.is_open()) {
            return handle.wait_for_store(Wait::Completes, step);
        }
    }
    Ok(())
}

pub(super) fn test(handle: &Handle) -> Result<bool> {
    handle.engine.progress();
    let has_ended = handle.with_state(end_exposure)?.is_none();
    if !has_ended {
        handle.engine.with_held(|windows: &mut Windows, _| windows.note_test(handle.targets.window));
    }
    Ok(has_ended)
}

/// Ends the exposure epoch, or returns an origin that has not completed. The loss of such an origin ends it too.
#[inline]
fn end_exposure(state: &mut State, worker: &mut Worker) -> Result<Option<usize>> {
    ensure!(state.exposed_to.is_some(), Epoch, "rank {} cannot wait or test: it has not posted", state.targets.rank);
    while let Some(&origin) = state.exposed_to.as_ref().and_then(|origins| origins.last()) {
        if !state.has_completed(origin) {
            let any_loss = worker.health().first_loss();
            let lost = any_loss.and_then(|_| state.unfinished_origins().find_map(|peer| worker.check(peer).err()));
            return lost.map_or(Ok(Some(origin)), Err).inspect_err(|_| state.exposed_to = None);
        }
        state.exposed_to.as_mut().and_then(Ranks::pop);
    }
    state.exposed_to = None;
    // Pairs with the fence in `send_completes`.
    fence(Ordering::Acquire);
    Ok(None)
}
