//! The windows of a rank as its engine sees them.

use super::{
    Lock, Members, Positions,
    agenda::Agenda,
    control::{self, Control},
    dynamic::Table,
    link::{Link, Mark},
    serve::Server,
    wire::{Head, Kind},
};
use crate::{
    Error, Rank, Result,
    engine::{Activity, Block, Channel, Installed, Need, Protocol, Stall, Worker},
    error::{ensure, error},
    fabric::split,
};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::{
    any::Any,
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError, atomic::Ordering},
    thread::ThreadId,
};

/// The most windows that one pass polls, and the most whose exposure epochs are checked for lost origins.
pub(super) const TURNS: usize = 32;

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

/// What a barrier is for.
#[derive(Clone, Copy)]
pub(super) enum Meeting {
    /// A caller polls its flags.
    Fence,
    /// Its signals are messages, so that any number of dropped windows can wait without being polled.
    Close,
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
    /// The links whose entries in the agenda may be out of date.
    changed: Vec<Rank>,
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
    /// It is among the agenda's polled windows.
    is_listed: bool,
}

/// The protocol of windows.
#[derive(Default)]
pub struct Windows {
    pub(super) windows: FxHashMap<u32, Box<State>>,
    pub(super) agenda: Agenda,
    /// The latest windows whose exposure epochs the program has tested in vain.
    pub(super) tested: VecDeque<u32>,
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
        let result = work(link);
        if link.needs_listing() {
            self.changed.push(rank);
        }
        result
    }

    /// Takes a mark on every link, and lists those that are not reached.
    pub fn mark_all(
        &mut self,
        worker: &mut Worker,
        take: impl Fn(&mut Link, &mut Worker) -> Mark,
    ) -> Vec<(Rank, Mark)> {
        let marks = self.links.values_mut().filter_map(|link| {
            let mark = take(link, worker);
            let is_pending = !link.reach(worker, &mark) || link.check(worker).is_err();
            self.changed.extend(link.needs_listing().then_some(link.rank));
            is_pending.then_some((link.rank, mark))
        });
        marks.collect()
    }

    /// Strikes out the marks that are reached, and says whether that was all.
    pub fn reach_all(&mut self, worker: &mut Worker, marks: &mut Vec<(Rank, Mark)>) -> Result<bool> {
        while let Some((rank, mark)) = marks.last() {
            let link = self.links.get_mut(rank).expect("a mark has a link");
            link.check(worker).inspect_err(|_| self.changed.push(*rank))?;
            if !link.reach(worker, mark) {
                return Ok(false);
            }
            marks.pop();
        }
        Ok(true)
    }

    /// Enters a barrier unless this rank is in one, and says whether it is through.
    #[inline]
    pub fn meet(&mut self, worker: &mut Worker, meeting: Meeting) -> bool {
        let words = if matches!(meeting, Meeting::Fence) { control::FENCE_ROUNDS } else { control::CLOSE_ROUNDS };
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
            let (peer, card) = (group.member(partner), &targets[partner].card);
            match meeting {
                // SAFETY: the partner keeps its words until this rank has closed the window too.
                Meeting::Fence => unsafe {
                    worker.set_flag(peer, card.control.at(words + 8 * next as usize), *number - 1, *number);
                },
                Meeting::Close => {
                    let mut head = Head::new(Kind::Close);
                    (head.mode, head.window, head.sender) = (next as u8, card.window, self.number);
                    worker.send(peer, &head, &[]);
                }
            }
        }
    }

    /// Says whether anything moved, and whether the window has closed.
    fn advance(&mut self, worker: &mut Worker) -> (bool, bool) {
        let moved = !self.server.held_up.is_empty() && self.server.advance(worker);
        if let Some(Closing::Flushing(mut marks)) = self.closing.take_if(|step| matches!(step, Closing::Flushing(_))) {
            let is_flushed = self.reach_all(worker, &mut marks).unwrap_or(false);
            self.closing = Some(if is_flushed { Closing::Meeting } else { Closing::Flushing(marks) });
        }
        let is_closed = self.is_meeting() && self.meet(worker, Meeting::Close);
        (moved || is_closed, is_closed)
    }

    fn is_meeting(&self) -> bool {
        matches!(self.closing, Some(Closing::Meeting)) && self.failure.is_none()
    }

    #[inline]
    fn needs_polling(&self) -> bool {
        !self.server.held_up.is_empty() || matches!(self.closing, Some(Closing::Flushing(_))) && self.failure.is_none()
    }

    /// Brings the agenda up to date with this window. True if a request or a packed copy has ended.
    #[inline(always)]
    fn update_agenda(&mut self, worker: &mut Worker, agenda: &mut Agenda) -> bool {
        let mut moved = false;
        while let Some(rank) = self.changed.pop() {
            moved |= self.links.get_mut(&rank).is_some_and(|link| agenda.update(worker, self.number, link));
        }
        if !self.is_listed && self.needs_polling() {
            self.is_listed = true;
            agenda.polled.push_back(self.number);
        }
        moved
    }

    /// Gives back all that peers could reach.
    fn release(self, worker: &mut Worker) {
        self.server.regions.into_values().for_each(|region| worker.deregister(region));
        self.table.release(worker);
        worker.free(self.block);
    }
}

impl Windows {
    /// Adds a window without memory or members, whose words include that many pairs.
    pub(super) fn open(&mut self, worker: &mut Worker, pairs: usize) -> Result<&mut State> {
        let block = worker.allocate(control::SIZE + pairs * control::PAIR)?;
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
            changed: Vec::new(),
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
    pub(super) fn remove(&mut self, worker: &mut Worker, number: u32) {
        if let Some(state) = self.windows.remove(&number) {
            state.release(worker);
        }
    }

    /// Runs `work` on a window, unless it has closed.
    #[inline(always)]
    pub(super) fn with<R>(
        &mut self,
        worker: &mut Worker,
        number: u32,
        work: impl FnOnce(&mut State, &mut Worker) -> R,
    ) -> Option<R> {
        let state = self.windows.get_mut(&number)?;
        let result = work(state, worker);
        state.update_agenda(worker, &mut self.agenda);
        Some(result)
    }

    /// Lets one window serve its origins and go on closing. True if anything moved.
    fn advance_window(&mut self, worker: &mut Worker, number: u32) -> bool {
        let Some(state) = self.windows.get_mut(&number) else { return false };
        let (moved, is_closed) = state.advance(worker);
        state.update_agenda(worker, &mut self.agenda);
        if is_closed {
            self.agenda.closing.remove(&number);
            self.remove(worker, number);
        } else if state.is_meeting() {
            self.agenda.closing.insert(number);
        }
        moved
    }

    /// Has the origins of a window's exposure epoch checked for life, although no caller waits for them.
    pub(super) fn note_test(&mut self, number: u32) {
        if !self.tested.contains(&number) {
            self.tested.truncate(TURNS - 1);
            self.tested.push_front(number);
        }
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

    fn new(_: &Worker) -> Self {
        Self::default()
    }
}

impl Protocol for Windows {
    fn receive(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<()> {
        let (head, body) = split::<Head>(message)?;
        let kind = head.kind()?;
        let outcome = self.with(worker, head.window, |state, worker| match kind {
            _ if kind.waits_in_line() => state.server.take(worker, from, message),
            Kind::Reply => {
                let link = state.links.get_mut(&from);
                state.changed.push(from);
                link.ok_or_else(|| error!(Internal, "a window's reply to no request"))?.take_reply(body)
            }
            Kind::Close => {
                let round = usize::from(head.mode);
                ensure!(round < control::ROUNDS, Internal, "a window's barrier has no round {round}");
                // Relaxed: only the holder of the engine's lock uses this word.
                state.control().word(control::CLOSE_ROUNDS + 8 * round).store(1, Ordering::Relaxed);
                Ok(())
            }
            Kind::Post => {
                state.server.guest(from).posts += 1;
                Ok(())
            }
            Kind::Nudge => Ok(()),
            _ => state.take_inquiry(worker, from, &head, body),
        });
        if matches!(kind, Kind::Close | Kind::Unlock) {
            self.advance_window(worker, head.window);
        }
        match outcome {
            None if kind.waits_in_line() => Err(error!(Window, "an access to a window that is freed")),
            outcome => outcome.unwrap_or(Ok(())),
        }
    }

    fn advance(&mut self, worker: &mut Worker) -> Activity {
        let (mut moved, mut place) = (false, 0);
        while let Some((number, peer)) = self.agenda.next_completed(worker, &mut place) {
            if let Some(link) = self.windows.get_mut(&number).and_then(|state| state.links.get_mut(&peer)) {
                link.is_queued = false;
                moved |= self.agenda.update(worker, number, link);
            }
        }
        for _ in 0..self.agenda.polled.len().min(TURNS) {
            let Some(number) = self.agenda.polled.pop_front() else { break };
            self.windows.get_mut(&number).into_iter().for_each(|state| state.is_listed = false);
            moved |= self.advance_window(worker, number);
        }
        Activity::new(moved, self.is_busy())
    }

    #[inline]
    fn is_busy(&self) -> bool {
        !self.agenda.is_empty()
    }

    /// A window that was dropped need not close: another rank may keep its part to the end.
    fn is_settled(&self) -> bool {
        !self.agenda.has_accesses()
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        self.visit_awaited(visit);
    }

    fn describe(&mut self, worker: &mut Worker, stall: &mut Stall) {
        self.describe_waits(worker, stall);
    }

    fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        for state in self.windows.values_mut() {
            if state.members.as_ref().is_none_or(|members| members.group.contains(peer)) {
                state.server.forget(peer);
                // The lost rank may hold the lock that a link waits for.
                let links = state.links.values_mut().filter(|link| link.rank == peer || !link.is_open());
                for link in links {
                    link.fail(worker, error);
                    self.agenda.update(worker, state.number, link);
                }
                if state.members.is_some() {
                    state.failure.get_or_insert_with(|| error.clone());
                    self.agenda.closing.remove(&state.number);
                }
            }
        }
        self.agenda.forget(peer);
    }
}
