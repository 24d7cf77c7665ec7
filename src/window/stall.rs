//! Finds the peers that a window waits for, and describes its waits in a stall report.
//!
//! A lock's words do not say who holds it, since that would cost every lock a write. A stalled waiter asks the target,
//! and the target asks the other members. It does so once for each state of the lock, however many ranks wait.

use super::{
    control::Lock,
    epoch::Epoch,
    state::{Phase, RequestedLock, State, Wait},
    targets::Targets,
    wire::{Head, Kind},
};
use crate::{Rank, Result, engine::Worker, fabric::split};
use smallvec::{SmallVec, smallvec};
use std::sync::atomic::Ordering;

/// Every wait that lasts asks for its peers, so the usual few need no allocation.
type Peers = SmallVec<[Rank; 8]>;

/// In a larger window, a wait that any member could end checks only the two adjacent ranks for life.
const MOST_CHECKED: usize = 32;
/// The most ranks that one line names.
const MOST_NAMED: usize = 8;

fn names(peers: impl AsRef<[Rank]>) -> String {
    let peers = peers.as_ref();
    let named: Vec<_> = peers.iter().take(MOST_NAMED).map(Rank::to_string).collect();
    let rest = peers.len() - named.len();
    named.join(", ") + &if rest > 0 { format!(" and {rest} more") } else { String::new() }
}

/// The member that is `distance` ranks before this one.
fn before(targets: &Targets, distance: usize) -> Rank {
    targets.peer((targets.rank + targets.size() - distance % targets.size()) % targets.size())
}

/// The peers to check for life during a wait that any member could end.
pub(super) fn anyone(targets: &Targets) -> Peers {
    match targets.size() {
        ..=MOST_CHECKED => targets.group.iter().collect(),
        size => smallvec![before(targets, 1), before(targets, size - 1)],
    }
}

/// The peers that a wait depends on.
pub(super) fn awaited(state: &State, wait: Wait) -> Peers {
    let targets = &*state.targets;
    match wait {
        Wait::Target(peer) | Wait::Post(peer) | Wait::Description(peer) => smallvec![peer],
        Wait::Lock(peer, _) | Wait::Accumulate(peer) => anyone(targets).into_iter().chain([peer]).collect(),
        Wait::Notification(..) => anyone(targets),
        Wait::Fence | Wait::Free if let Some(round) = state.barrier.round => smallvec![before(targets, 1 << round)],
        Wait::Fence => {
            let others = (1..targets.size()).map(|distance| before(targets, distance));
            others.filter(|&peer| !state.server.has_entered_fence(peer)).collect()
        }
        Wait::CacheLineFence(number) => {
            // Relaxed: nothing else is read because of these counts.
            let fences = |rank| targets.all[0].control().map_or(0, |line| line.fences_of(rank).load(Ordering::Relaxed));
            (0..targets.size()).filter(|&rank| fences(rank) < number).map(|rank| targets.peer(rank)).collect()
        }
        Wait::Targets | Wait::Free => state.connections.iter().map(|connection| connection.peer).collect(),
        Wait::Completes => state.unfinished_origins().collect(),
    }
}

fn send(state: &mut State, worker: &mut Worker, peer: Rank, head: Head, body: &[Rank]) {
    if state.targets.group.contains(peer) && worker.check(peer).is_ok() {
        state.targets.send(worker, peer, head, bytemuck::cast_slice(body));
        worker.wake_peer(peer);
    }
}

/// Takes a message about who holds a lock.
#[cold]
pub(super) fn take_inquiry(state: &mut State, worker: &mut Worker, from: Rank, head: &Head, body: &[u8]) -> Result<()> {
    let (targets, own) = (state.targets.clone(), worker.rank());
    match head.kind()? {
        Kind::WhoHolds if state.inquiry.asked_at != Some(targets.own_control.released()) => {
            state.inquiry.asked_at = Some(targets.own_control.released());
            let served = state.server.origins.iter().filter_map(|(&peer, origin)| Some((peer, origin.holds?.lock())));
            for (holder, lock) in served.take(MOST_NAMED).collect::<Vec<_>>() {
                send(state, worker, from, Head::locking(Kind::Holds, lock), &[holder, own]);
            }
            targets.group.iter().for_each(|peer| send(state, worker, peer, Head::new(Kind::DoYouHold), &[from]));
        }
        Kind::DoYouHold => {
            if let Some(lock) =
                targets.group.rank_of(from).and_then(|rank| targets.all[rank].epoch.get().held_directly())
            {
                send(state, worker, split(body)?.0, Head::locking(Kind::Holds, lock), &[own, from]);
            }
        }
        Kind::Holds if state.inquiry.named < MOST_NAMED => {
            state.inquiry.named += 1;
            let ([holder, target], lock) = (split::<[Rank; 2]>(body)?.0, head.lock().name());
            worker.health().report(&format!("window {}: {holder} holds the {lock} lock on {target}", targets.window));
        }
        _ => {}
    }
    Ok(())
}

fn describe_lock(state: &mut State, worker: &mut Worker, target: Rank, lock: Lock) -> String {
    state.inquiry.named = 0;
    send(state, worker, target, Head::new(Kind::WhoHolds), &[]);
    format!("waits for the {} lock on {target}", lock.name())
}

fn describe_wait(state: &mut State, worker: &mut Worker, wait: Wait) -> Option<String> {
    let absent = |call: &str| match state.barrier.round {
        Some(1..) => format!("{call} waits for {}, or for a rank before it, to enter", names(awaited(state, wait))),
        _ => format!("{call} waits for {} to enter", names(awaited(state, wait))),
    };
    Some(match wait {
        Wait::Lock(target, lock) => describe_lock(state, worker, target, lock),
        Wait::Accumulate(target) => format!("waits for another rank's accumulate on {target} to end"),
        Wait::Fence | Wait::CacheLineFence(_) => absent("fence"),
        Wait::Free if matches!(state.phase, Phase::InBarrier) => absent("free"),
        Wait::Description(target) => format!("waits for the address of the part of {target}"),
        Wait::Post(target) => format!("start waits for {target} to post"),
        Wait::Notification(counter, count) => {
            let now = state.targets.own_control.notifications(counter);
            format!("waits for notification {count} on counter {counter}, which stands at {now}")
        }
        Wait::Target(_) | Wait::Targets | Wait::Free | Wait::Completes => return None,
    })
}

/// The lines of a report: what the callers wait for, and then what is pending whether or not a caller waits.
pub(super) fn describe(state: &mut State, worker: &mut Worker, waits: impl Iterator<Item = Wait>) -> Vec<String> {
    let mut lines: Vec<_> = waits.filter_map(|wait| describe_wait(state, worker, wait)).collect();
    let (targets, unfinished) = (state.targets.clone(), Vec::from_iter(state.unfinished_origins()));
    if !unfinished.is_empty() {
        lines.push(format!("waits for {} to complete", names(unfinished)));
    }
    // A lock that is served and not listed as requested belongs to a lock on all.
    let is_served =
        |peer| targets.group.rank_of(peer).is_some_and(|rank| targets.all[rank].epoch.get() == Epoch::Served);
    let pending = state.connections.iter().filter(|it| it.awaits_reply() || !it.has_completed_posts(worker));
    for (peer, is_blocked) in pending.map(|it| (it.peer, it.may_be_blocked())).collect::<Vec<_>>() {
        lines.push(
            match state.requested_locks.iter().find(|request| is_blocked && targets.peer(request.rank) == peer) {
                Some(&RequestedLock { lock, .. }) => describe_lock(state, worker, peer, lock),
                None if is_blocked && is_served(peer) => describe_lock(state, worker, peer, Lock::Shared),
                None => format!("operations on {peer} are not complete"),
            },
        );
    }
    lines.dedup();
    let started = (0..targets.size()).filter(|&rank| targets.all[rank].epoch.get() == Epoch::Started);
    let started = Vec::from_iter(started.map(|rank| targets.peer(rank)));
    if !started.is_empty() {
        lines.push(format!("this rank has started on {} and not completed", names(started)));
    }
    lines
}
