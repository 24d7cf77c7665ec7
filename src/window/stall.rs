//! Whom the windows of a rank wait for, and how that is put in a stall report.
//!
//! A lock's words do not say who holds it, since that would cost every lock a write. A stalled waiter asks the target,
//! which asks the other members, once for each state of the lock however many wait.

use super::{
    Epoch, Members,
    protocol::{Closing, State, TURNS, Wait, Windows},
    wire::{Head, Kind},
};
use crate::{
    Rank, Result,
    engine::{Need, Stall, Worker},
    fabric::split,
};
use std::sync::atomic::Ordering;

/// In a window of more ranks, a wait that any of them could end checks only two neighbours for life.
const FEW: usize = 32;
/// The ranks that one line names.
const NAMED: usize = 8;

fn names(ranks: impl IntoIterator<Item = Rank>) -> String {
    let ranks: Vec<_> = ranks.into_iter().collect();
    let named: Vec<_> = ranks.iter().take(NAMED).map(Rank::to_string).collect();
    let rest = ranks.len() - named.len();
    named.join(", ") + &if rest > 0 { format!(" and {rest} more") } else { String::new() }
}

impl Members {
    /// The member that many places before this rank.
    fn before(&self, places: usize) -> Rank {
        let size = self.targets.len();
        self.group.member((self.index + size - places % size) % size)
    }

    fn visit_anyone(&self, visit: &mut dyn FnMut(Rank, Need)) {
        match self.targets.len() {
            ..=FEW => self.group.iter().for_each(|rank| visit(rank, Need::Arrival)),
            size => [1, size - 1].into_iter().for_each(|places| visit(self.before(places), Need::Arrival)),
        }
    }
}

impl State {
    /// The ranks whose part of a fence or a free is missing.
    fn absent(&self) -> Vec<Rank> {
        let members = self.members();
        if let Some(round) = self.barrier.round {
            return vec![members.before(1 << round)];
        }
        let has_entered = |rank| self.server.guests.get(&rank).is_some_and(|guest| guest.fences > self.server.fences);
        (1..members.targets.len()).map(|places| members.before(places)).filter(|&rank| !has_entered(rank)).collect()
    }

    /// The ranks that have not taken their seats in the fence of that number.
    fn unseated(&self, number: u64) -> Vec<Rank> {
        let Members { group, targets, .. } = self.members();
        // Relaxed: nothing is read on the strength of it.
        let is_seated = |index| targets[0].control().is_some_and(|c| c.seat(index).load(Ordering::Relaxed) >= number);
        (0..targets.len()).filter(|&index| !is_seated(index)).map(|index| group.member(index)).collect()
    }

    /// The origins that an exposure epoch lacks.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = Rank> {
        let has_completed = |index: usize, rank| match self.members().all_mapped {
            // SAFETY: the members of a window that is all mapped share a host.
            true => !unsafe { self.control().pair(index) }.is_open(),
            false => self.server.guests.get(&rank).is_some_and(|guest| guest.completes > 0),
        };
        let origins = self.exposed.iter().flatten().map(|&index| (index, self.members().group.member(index)));
        origins.filter(move |&(index, rank)| !has_completed(index, rank)).map(|(_, rank)| rank)
    }

    fn tell(&mut self, worker: &mut Worker, rank: Rank, head: Head, ranks: &[Rank]) {
        if let (Some(index), Ok(())) = (self.members().group.rank_of(rank), worker.check(rank)) {
            self.link(index, |link| link.tell(worker, head, bytemuck::cast_slice(ranks)));
            worker.wake_peer(rank);
        }
    }

    /// Takes a message about who holds a lock.
    #[cold]
    pub(super) fn take_inquiry(&mut self, worker: &mut Worker, from: Rank, head: &Head, body: &[u8]) -> Result<()> {
        let Some(members) = self.members.clone() else { return Ok(()) };
        match head.kind()? {
            Kind::WhoHolds if self.surveyed != Some(self.control().released()) => {
                self.surveyed = Some(self.control().released());
                let served = self.server.guests.iter().filter_map(|(&rank, guest)| Some((rank, guest.holds?)));
                for (holder, lock) in served.take(NAMED).collect::<Vec<_>>() {
                    self.tell(worker, from, Head::locking(Kind::Holds, lock), &[holder, worker.rank()]);
                }
                members.group.iter().for_each(|rank| self.tell(worker, rank, Head::new(Kind::DoYouHold), &[from]));
            }
            Kind::DoYouHold => {
                let held = members.group.rank_of(from).and_then(|index| members.targets[index].epoch().held_directly());
                if let Some(lock) = held {
                    self.tell(worker, split(body)?.0, Head::locking(Kind::Holds, lock), &[worker.rank(), from]);
                }
            }
            Kind::Holds if self.holders_named < NAMED => {
                self.holders_named += 1;
                let ([holder, target], lock) = (split::<[Rank; 2]>(body)?.0, head.lock().name());
                worker.report(&format!("window {}: {holder} holds the {lock} lock on {target}", self.number));
            }
            _ => {}
        }
        Ok(())
    }

    fn describe_lock(&mut self, worker: &mut Worker, target: Rank, lock: super::Lock) -> String {
        self.holders_named = 0;
        self.tell(worker, target, Head::new(Kind::WhoHolds), &[]);
        format!("waits for the {} lock on {target}", lock.name())
    }

    fn describe(&mut self, worker: &mut Worker, wait: Wait) -> Option<String> {
        let meeting = |call: &str, state: &Self| match state.barrier.round {
            Some(1..) => format!("{call} waits for {}, or for a rank before it, to enter", names(state.absent())),
            _ => format!("{call} waits for {} to enter", names(state.absent())),
        };
        Some(match wait {
            Wait::Lock(target, lock) => self.describe_lock(worker, target, lock),
            Wait::Accumulate(target) => format!("waits for another rank's accumulate on {target} to end"),
            Wait::Fence => meeting("fence", self),
            Wait::Seats(number) => format!("fence waits for {} to enter", names(self.unseated(number))),
            Wait::Free if matches!(self.closing, Some(Closing::Meeting)) => meeting("free", self),
            Wait::Post(target) => format!("start waits for {target} to post"),
            Wait::Notification { counter, count } => {
                let now = self.control().notifications(counter);
                format!("waits for notification {count} on counter {counter}, which stands at {now}")
            }
            Wait::Target(_) | Wait::Targets | Wait::Free | Wait::Completes => return None,
        })
    }

    /// What is under way, whether or not a caller waits in the library.
    fn describe_pending(&mut self, worker: &mut Worker) -> Vec<String> {
        let missing = Some(names(self.unfinished())).filter(|names| !names.is_empty());
        let mut lines = Vec::from_iter(missing.map(|names| format!("waits for {names} to complete")));
        let pending = self.links.values().filter(|link| link.awaits_reply() || !link.has_posted_all(worker));
        for (target, is_open) in pending.map(|link| (link.rank, link.is_open())).collect::<Vec<_>>() {
            lines.push(match self.lazy.iter().find(|lazy| lazy.0 == target && !is_open) {
                Some(&(_, lock, _)) => self.describe_lock(worker, target, lock),
                None => format!("operations on {target} are not complete"),
            });
        }
        lines
    }
}

impl Windows {
    pub(super) fn visit_awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        let complete = |number| self.windows.get(number).filter(|state| state.members.is_some());
        for state in self.tested.iter().filter_map(complete) {
            state.unfinished().for_each(|origin| visit(origin, Need::Arrival));
        }
        for state in self.agenda.polled.iter().take(TURNS).filter_map(complete) {
            // Whoever holds the lock that they queue for may have died.
            if !state.server.held_up.is_empty() && state.failure.is_none() {
                state.members().visit_anyone(visit);
            }
        }
        self.agenda.asked().for_each(|peer| visit(peer, Need::Service));
        for (state, wait) in self.waits.iter().filter_map(|(_, (number, wait))| Some((self.windows.get(number)?, wait)))
        {
            match *wait {
                Wait::Target(rank) | Wait::Post(rank) => visit(rank, Need::Arrival),
                Wait::Lock(rank, _) | Wait::Accumulate(rank) => {
                    visit(rank, Need::Arrival);
                    state.members().visit_anyone(visit);
                }
                Wait::Notification { .. } => state.members().visit_anyone(visit),
                Wait::Fence => state.absent().into_iter().for_each(|rank| visit(rank, Need::Arrival)),
                Wait::Seats(number) => state.unseated(number).into_iter().for_each(|rank| visit(rank, Need::Arrival)),
                Wait::Free if state.barrier.round.is_some() => visit(state.absent()[0], Need::Arrival),
                Wait::Targets | Wait::Free => state.links.keys().for_each(|&rank| visit(rank, Need::Arrival)),
                Wait::Completes => state.unfinished().for_each(|origin| visit(origin, Need::Arrival)),
            }
        }
    }

    pub(super) fn describe_waits(&mut self, worker: &mut Worker, stall: &mut Stall) {
        for (&number, state) in self.windows.iter_mut().filter(|(_, state)| state.members.is_some()) {
            let waits = self.waits.iter().filter(|(_, wait)| wait.0 == number);
            let mut lines: Vec<_> = waits.filter_map(|(_, &(_, wait))| state.describe(worker, wait)).collect();
            lines.extend(state.describe_pending(worker));
            lines.dedup();
            let members = state.members();
            let started = members.targets.iter().zip(members.group.iter());
            let started: Vec<_> = started.filter(|(target, _)| target.epoch() == Epoch::Started).map(|t| t.1).collect();
            if !started.is_empty() {
                lines.push(format!("this rank has started on {} and not completed", names(started)));
            }
            lines.into_iter().for_each(|line| stall.waits(format!("window {number}: {line}")));
        }
    }
}
