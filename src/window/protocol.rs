//! The windows of a rank as its engine sees them.

use super::{
    Lock, Members, Positions,
    control::{self, Control},
    dynamic::Table,
    link::{Link, Mark},
    serve::Server,
    wire::{Head, Kind},
};
use crate::{
    Error, Rank, Result,
    engine::{Activity, Block, Channel, Installed, Need, Port, Protocol, Stall},
    error::error,
    fabric::split,
};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::{
    any::Any,
    sync::{Arc, Mutex, PoisonError, atomic::Ordering},
    thread::ThreadId,
};

/// What a caller waits for. Ranks are the job's.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    /// Its operations on one target.
    Target(Rank),
    /// Its operations on all targets.
    Targets,
    Lock(Rank, Lock),
    /// Another CPU's accumulate on a target.
    Accumulate(Rank),
    Fence,
    /// A fence of that number, on the first member's seats.
    Seats(u64),
    Free,
    Post(Rank),
    /// The origins in [`State::exposed`].
    Completes,
    Notification {
        counter: usize,
        count: u64,
    },
}

/// A dissemination barrier: in round `k` each rank signals the one `2^k` places on.
#[derive(Default)]
pub(super) struct Barrier {
    number: u64,
    /// The round whose signal is awaited, while this rank is in a barrier.
    pub round: Option<u32>,
}

pub(super) enum Closing {
    Flushing(Vec<(Rank, Mark)>),
    Meeting,
}

/// One window.
pub(super) struct State {
    pub number: u32,
    /// `None` until the cards have been exchanged. Peers that already have them may send before.
    pub members: Option<Arc<Members>>,
    pub block: Block,
    pub server: Server,
    pub table: Table,
    pub links: FxHashMap<Rank, Link>,
    /// The links that may have records.
    watched: Vec<Rank>,
    pub barrier: Barrier,
    /// The positions of the origins that may not have completed yet, during an exposure epoch.
    pub exposed: Option<Positions>,
    /// Locks that were asked for by message and may not be granted yet, and the threads that asked.
    pub lazy: Vec<(Rank, Lock, ThreadId)>,
    pub closing: Option<Closing>,
    /// The value of `RELEASED` at which the holders of the lock were last looked for.
    pub surveyed: Option<u64>,
    /// The holders that this rank's latest stall report has named.
    pub holders_named: usize,
    /// The loss of any member.
    pub failure: Option<Error>,
    /// What owns the window's memory, by address. It is dropped under the engine's lock.
    pub owners: FxHashMap<u64, Box<dyn Any + Send>>,
    /// More that lives until the window has closed.
    pub kept: Vec<Box<dyn Any + Send>>,
    /// Another process may write to the program's own memory by cross-memory attach, which nothing revokes.
    pub is_irrevocable: bool,
    is_listed: bool,
}

/// The protocol of windows.
#[derive(Default)]
pub struct Windows {
    pub(super) windows: FxHashMap<u32, Box<State>>,
    /// The windows with work for the engine.
    busy: Vec<u32>,
    pub(super) waits: Slab<(u32, Wait)>,
    last_number: u32,
}

impl State {
    pub fn members(&self) -> &Members {
        self.members.as_ref().expect("the window is complete")
    }

    pub fn control(&self) -> Control {
        self.server.domain.control
    }

    /// The error of any member that is lost.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Runs `work` on the link to the member at `index`.
    #[inline(always)]
    pub fn link<R>(&mut self, index: usize, work: impl FnOnce(&mut Link) -> R) -> R {
        let members = self.members.as_ref().expect("the window is complete");
        let rank = members.group.member(index);
        let link =
            self.links.entry(rank).or_insert_with(|| Link::new(rank, members.targets[index].card.window, self.number));
        let had_records = link.has_records();
        let result = work(link);
        if link.has_records() && !had_records && !self.watched.contains(&rank) {
            self.watched.push(rank);
        }
        result
    }

    /// Takes a mark on every link, and lists those that are not reached.
    pub fn mark_all(&mut self, port: &mut Port, take: impl Fn(&mut Link, &mut Port) -> Mark) -> Vec<(Rank, Mark)> {
        let marks = self.links.values_mut().filter_map(|link| {
            let mark = take(link, port);
            (!link.reach(port, &mark) || link.check(port).is_err()).then_some((link.rank, mark))
        });
        marks.collect()
    }

    /// Strikes out the marks that are reached, and says whether that was all.
    pub fn reach_all(&mut self, port: &mut Port, marks: &mut Vec<(Rank, Mark)>) -> Result<bool> {
        while let Some((rank, mark)) = marks.last() {
            let link = self.links.get_mut(rank).expect("a mark has a link");
            link.check(port)?;
            if !link.reach(port, mark) {
                return Ok(false);
            }
            marks.pop();
        }
        Ok(true)
    }

    /// Enters a barrier unless this rank is in one, and says whether it is through. `words` is where its rounds lie.
    #[inline]
    pub fn meet(&mut self, port: &mut Port, words: usize) -> bool {
        let control = self.control();
        let Members { group, index, targets, .. } = &**self.members.as_ref().expect("the window is complete");
        let Barrier { number, round } = &mut self.barrier;
        loop {
            let next = match *round {
                // Pairs with the signal.
                Some(k) if control.word(words + 8 * k as usize).load(Ordering::Acquire) < *number => {
                    return false;
                }
                Some(k) => k + 1,
                None => {
                    *number += 1;
                    0
                }
            };
            *round = Some(next).filter(|_| 1 << next < targets.len());
            if round.is_none() {
                return true;
            }
            let partner = (index + (1 << next)) % targets.len();
            let word = targets[partner].card.control.at(words + 8 * next as usize);
            // SAFETY: the partner keeps its words until it is through its last barrier, which needs this signal.
            unsafe { port.signal(group.member(partner), word, *number) };
        }
    }

    /// Says whether anything moved, and whether the window has closed.
    fn advance(&mut self, port: &mut Port) -> (bool, bool) {
        let mut moved = !self.server.held_up.is_empty() && self.server.advance(port);
        self.watched.retain(|rank| {
            self.links.get_mut(rank).is_some_and(|link| {
                moved |= link.retire(port);
                link.has_records()
            })
        });
        if let Some(Closing::Flushing(mut marks)) = self.closing.take_if(|step| matches!(step, Closing::Flushing(_))) {
            let is_flushed = self.reach_all(port, &mut marks).unwrap_or(false);
            self.closing = Some(if is_flushed { Closing::Meeting } else { Closing::Flushing(marks) });
        }
        let is_closed = matches!(self.closing, Some(Closing::Meeting))
            && self.failure.is_none()
            && self.meet(port, control::CLOSE_ROUNDS);
        (moved || is_closed, is_closed)
    }

    #[inline]
    fn is_busy(&self) -> bool {
        !self.watched.is_empty() || !self.server.held_up.is_empty() || self.closing.is_some() && self.failure.is_none()
    }

    /// Gives back all that peers could reach.
    fn release(self, port: &mut Port) {
        self.server.regions.into_values().for_each(|region| port.deregister(region));
        self.table.release(port);
        port.free(self.block);
    }
}

impl Windows {
    /// Adds a window without memory or members, whose words include that many pairs.
    pub(super) fn open(&mut self, port: &mut Port, pairs: usize) -> Result<&mut State> {
        let block = port.allocate(control::SIZE + pairs * control::PAIR)?;
        // SAFETY: the window keeps the block until it has closed.
        let control = unsafe { Control::new(block.local().ptr) };
        self.last_number = self.last_number.wrapping_add(1);
        while self.windows.contains_key(&self.last_number) {
            self.last_number = self.last_number.wrapping_add(1);
        }
        let state = State {
            number: self.last_number,
            members: None,
            block,
            server: Server::new(super::update::Domain { control, integers: false }),
            table: Table::default(),
            links: FxHashMap::default(),
            watched: Vec::new(),
            barrier: Barrier::default(),
            exposed: None,
            lazy: Vec::new(),
            closing: None,
            surveyed: None,
            holders_named: 0,
            failure: None,
            owners: FxHashMap::default(),
            kept: Vec::new(),
            is_irrevocable: false,
            is_listed: false,
        };
        Ok(self.windows.entry(self.last_number).or_insert(Box::new(state)))
    }

    /// Removes a window that no peer uses.
    pub(super) fn remove(&mut self, port: &mut Port, number: u32) {
        if let Some(state) = self.windows.remove(&number) {
            state.release(port);
        }
    }

    /// Runs `work` on a window, unless it has closed.
    #[inline(always)]
    pub(super) fn with<R>(&mut self, number: u32, work: impl FnOnce(&mut State) -> R) -> Option<R> {
        let state = self.windows.get_mut(&number)?;
        let result = work(state);
        if !state.is_listed && state.is_busy() {
            state.is_listed = true;
            self.busy.push(number);
        }
        Some(result)
    }
}

impl Drop for Windows {
    /// A member that has not closed a window may still write to it: one that was given up for lost, or one whose other
    /// threads run on while it leaves the job.
    fn drop(&mut self) {
        static ABANDONED: Mutex<Vec<Box<dyn Any + Send>>> = Mutex::new(Vec::new());
        for state in self.windows.values_mut().filter(|state| state.is_irrevocable) {
            let owners = state.kept.drain(..).chain(state.owners.drain().map(|(_, owner)| owner));
            ABANDONED.lock().unwrap_or_else(PoisonError::into_inner).extend(owners);
        }
    }
}

impl Installed for Windows {
    const CHANNEL: Channel = Channel::Window;

    fn new(_: &Port) -> Self {
        Self::default()
    }
}

impl Protocol for Windows {
    fn receive(&mut self, port: &mut Port, from: Rank, message: &[u8]) -> Result<()> {
        let (head, body) = split::<Head>(message)?;
        let kind = head.kind()?;
        let outcome = self.with(head.window, |state| match kind {
            _ if kind.waits_in_line() => state.server.take(port, from, message),
            Kind::Reply => match state.links.get_mut(&from) {
                Some(link) => link.take_reply(body),
                None => Err(error!(Internal, "a window's reply to no request")),
            },
            Kind::Post => {
                state.server.guest(from).posts += 1;
                Ok(())
            }
            Kind::Nudge => Ok(()),
            _ => state.take_inquiry(port, from, &head, body),
        });
        match outcome {
            None if kind.waits_in_line() => Err(error!(Window, "an access to a window that is freed")),
            outcome => outcome.unwrap_or(Ok(())),
        }
    }

    fn advance(&mut self, port: &mut Port) -> Activity {
        let mut moved = false;
        self.busy.retain(|number| {
            let Some(state) = self.windows.get_mut(number) else { return false };
            let (went_on, is_closed) = state.advance(port);
            moved |= went_on;
            state.is_listed = state.is_busy();
            if !is_closed {
                return state.is_listed;
            }
            self.windows.remove(number).into_iter().for_each(|state| state.release(port));
            false
        });
        Activity::new(moved, self.is_busy())
    }

    #[inline]
    fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// A window that was dropped need not close: another rank may keep its part to the end.
    fn is_settled(&self) -> bool {
        self.windows.values().flat_map(|state| state.links.values()).all(|link| !link.has_records())
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        self.visit_awaited(visit);
    }

    fn describe(&mut self, port: &mut Port, stall: &mut Stall) {
        self.describe_waits(port, stall);
    }

    fn peer_lost(&mut self, port: &mut Port, peer: Rank, error: &Error) {
        for state in self.windows.values_mut() {
            if state.members.as_ref().is_none_or(|members| members.group.contains(peer)) {
                state.server.forget(peer);
                // The lost rank may hold the lock that a link waits for.
                let links = state.links.values_mut().filter(|link| link.rank == peer || !link.is_open());
                links.for_each(|link| link.fail(port, error));
                if state.members.is_some() {
                    state.failure.get_or_insert_with(|| error.clone());
                }
            }
        }
    }
}
