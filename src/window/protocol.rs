//! The table of a rank's windows, which is the protocol that the engine runs.

use super::{
    agenda::Agenda,
    control::{CLOSE_ROUNDS, ROUNDS},
    directory::Directory,
    memory::ExposedMemory,
    stall,
    state::{Phase, State, Wait},
    targets::Targets,
    wire::{Description, Head, Kind, Name, Named},
};
use crate::{
    Error, Rank, Result,
    engine::{Activity, Channel, Installed, Need, Protocol, Stall, Worker},
    error::{ensure, error},
    fabric::split,
};
use rustc_hash::FxHashMap;
use slab::Slab;
use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
};

/// The most windows that one pass polls, and the most whose tested exposure epochs are checked for lost origins.
const MOST_POLLED: usize = 32;

/// A window whose members are still exchanging addresses. A peer that has finished may already send messages.
struct Opening {
    memory: ExposedMemory,
    early: Vec<(Rank, Box<[u8]>)>,
}

/// The protocol of windows. A window has a number that is valid on this rank only.
#[derive(Default)]
pub struct Windows {
    opening: FxHashMap<u32, Opening>,
    windows: FxHashMap<u32, Box<State>>,
    numbers: FxHashMap<Name, u32>,
    /// The named messages that may be for a window that is opening, whose name is not known yet.
    unclaimed: Vec<(Rank, Box<[u8]>)>,
    pub(super) directory: Directory,
    agenda: Agenda,
    /// The latest windows whose exposure epochs the program has tested and found unfinished.
    tested: VecDeque<u32>,
    /// What callers are waiting for, and in which windows.
    pub(super) waits: Slab<(u32, Wait)>,
    last_number: u32,
}

impl Windows {
    /// Adds a window whose members are not yet known, and returns its number.
    pub(super) fn add(&mut self, memory: ExposedMemory) -> u32 {
        self.last_number = self.last_number.wrapping_add(1);
        while self.windows.contains_key(&self.last_number) || self.opening.contains_key(&self.last_number) {
            self.last_number = self.last_number.wrapping_add(1);
        }
        self.opening.insert(self.last_number, Opening { memory, early: Vec::new() });
        self.last_number
    }

    /// Takes back the memory of a window that all members have refused.
    pub(super) fn cancel(&mut self, number: u32) -> ExposedMemory {
        self.opening.remove(&number).expect("the window was added").memory
    }

    /// Opens a window that was added, and handles the messages that came early. `is_listed` puts it in the directory.
    pub(super) fn open(&mut self, worker: &mut Worker, targets: Arc<Targets>, is_listed: bool) {
        let Opening { memory, early } = self.opening.remove(&targets.window).expect("the window was added");
        if is_listed {
            self.directory.add(worker, targets.name, targets.all[targets.rank].address);
        }
        self.numbers.insert(targets.name, targets.window);
        self.windows.insert(targets.window, Box::new(State::new(targets, memory)));
        for (from, message) in early.into_iter().chain(std::mem::take(&mut self.unclaimed)) {
            if let Err(error) = worker.check(from).and_then(|()| self.receive(worker, from, &message)) {
                worker.lose(from, error);
            }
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

    /// Has the origins of a window's exposure epoch checked for life, although no caller waits for them.
    pub(super) fn note_test(&mut self, number: u32) {
        if !self.tested.contains(&number) {
            self.tested.truncate(MOST_POLLED - 1);
            self.tested.push_front(number);
        }
    }

    /// Lets one window serve its blocked origins and go on closing. Returns whether anything moved.
    fn advance_window(&mut self, worker: &mut Worker, number: u32) -> bool {
        let Some(state) = self.windows.get_mut(&number) else { return false };
        let has_served = state.server.is_busy() && state.server.advance(worker);
        let has_closed = state.advance_closing(worker);
        state.update_agenda(worker, &mut self.agenda);
        if has_closed {
            self.agenda.closing.remove(&number);
            self.numbers.remove(&state.targets.name);
            self.directory.remove(state.targets.name);
            state.phase = Phase::Releasing;
            let release = state.server.memory.withdraw(worker);
            worker.run_unlocked(release, move |this: &mut Self, worker, ()| {
                this.windows.remove(&number).expect("a window closes once").server.memory.free_blocks(worker);
            });
        } else if state.is_in_closing_barrier() {
            self.agenda.closing.insert(number);
        }
        has_served || has_closed
    }

    fn start_unpacks(&mut self, worker: &mut Worker) {
        while let Some((number, peer, unpack)) = self.agenda.unpacks.pop() {
            worker.run_unlocked(
                move || unpack.run(),
                move |this: &mut Self, worker, ()| {
                    this.with(worker, number, |state, _| state.connections.end_unpack(peer));
                    this.start_unpacks(worker);
                },
            );
        }
    }

    fn receive_named(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<()> {
        let (Named(head, name), body) = split(message)?;
        let Some((&number, state)) = self.numbers.get(&name).and_then(|it| Some((it, self.windows.get_mut(it)?)))
        else {
            self.unclaimed.extend((!self.opening.is_empty()).then(|| (from, message.into())));
            return Ok(());
        };
        let targets = &state.targets;
        match head.kind()? {
            Kind::Post => state.server.origin(from).posts += 1,
            Kind::Close => {
                let round = usize::from(head.mode);
                ensure!(round < ROUNDS, Internal, "a window's barrier has no round {round}");
                // Relaxed: only the holder of the engine's lock uses this word.
                targets.own_control.word(CLOSE_ROUNDS + 8 * round).store(1, Ordering::Relaxed);
                self.advance_window(worker, number);
            }
            Kind::Describe => {
                let (address, directory) = (targets.all[targets.rank].address, self.directory.remote());
                let own = Description { rank: targets.rank as u64, address, directory };
                targets.send(worker, from, Head::new(Kind::Description), bytemuck::bytes_of(&own));
            }
            Kind::Description => {
                let Description { rank, address, directory } = split(body)?.0;
                let is_sender = rank < targets.size() as u64 && targets.peer(rank as usize) == from;
                ensure!(is_sender && address.unit != 0, Internal, "a window's member describes another's part");
                targets.all.insert(rank as usize, address);
                let capabilities = worker.capabilities(from);
                if directory.base != 0 && (capabilities.offload || capabilities.mapped_memory) {
                    self.directory.peers.insert(from, directory);
                }
            }
            Kind::Overtaken => state.overtaken.push(from),
            _ => stall::take_inquiry(state, worker, from, &head, body)?,
        }
        Ok(())
    }
}

impl Drop for Windows {
    fn drop(&mut self) {
        self.opening.drain().for_each(|(_, opening)| opening.memory.abandon());
        self.windows.drain().for_each(|(_, state)| state.server.memory.abandon());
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
        if kind.is_named() {
            return self.receive_named(worker, from, message);
        }
        let outcome = self.with(worker, head.window, |state, worker| {
            match kind {
                _ if kind.is_ordered() => state.server.receive(worker, from, message)?,
                Kind::Reply => state.connections.take_reply(from, body)?,
                _ => {}
            }
            Ok(())
        });
        if kind == Kind::Unlock {
            self.advance_window(worker, head.window);
        }
        outcome.unwrap_or_else(|| {
            match self.opening.get_mut(&head.window) {
                Some(opening) => opening.early.push((from, message.into())),
                None if kind.is_ordered() => return Err(error!(Window, "an access to a window that is freed")),
                None => {}
            }
            Ok(())
        })
    }

    fn advance(&mut self, worker: &mut Worker) -> Activity {
        let (mut moved, mut cursor) = (false, 0);
        while let Some((number, peer)) = self.agenda.next_completed(worker, &mut cursor) {
            if let Some(state) = self.windows.get_mut(&number) {
                moved |= state.connections.take_completion(worker, &mut self.agenda, peer);
            }
        }
        for _ in 0..self.agenda.polled.len().min(MOST_POLLED) {
            let Some(number) = self.agenda.polled.pop_front() else { break };
            self.windows.get_mut(&number).into_iter().for_each(|state| state.is_polled = false);
            moved |= self.advance_window(worker, number);
        }
        self.start_unpacks(worker);
        Activity::new(moved, self.is_busy())
    }

    #[inline]
    fn is_busy(&self) -> bool {
        self.agenda.has_accesses() || !self.agenda.polled.is_empty() || !self.agenda.closing.is_empty()
    }

    /// A window that was dropped need not close: another rank may keep its part to the end.
    fn is_settled(&self) -> bool {
        !self.agenda.has_accesses()
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        self.agenda.replies.keys().for_each(|&peer| visit(peer, Need::Service));
        for (_, &(_, wait)) in &self.waits {
            if let Wait::Description(peer) = wait {
                visit(peer, Need::Service);
            }
        }
        let tested = self.tested.iter().map(|&number| (number, Wait::Completes));
        let waits = self.waits.iter().map(|(_, wait)| *wait).chain(tested);
        let awaited = waits.filter_map(|(number, wait)| Some(stall::awaited(self.windows.get(&number)?, wait)));
        // Any member may hold the lock for which a blocked origin waits.
        let polled = self.agenda.polled.iter().take(MOST_POLLED).filter_map(|number| self.windows.get(number));
        let blocked = polled.filter(|state| state.server.has_blocked() && state.check().is_ok());
        let holders = blocked.map(|state| stall::anyone(&state.targets));
        awaited.chain(holders).flatten().for_each(|peer| visit(peer, Need::Arrival));
    }

    fn describe(&mut self, worker: &mut Worker, report: &mut Stall) {
        for (&number, state) in &mut self.windows {
            let waits = self.waits.iter().filter_map(|(_, &(window, wait))| (window == number).then_some(wait));
            for line in stall::describe(state, worker, waits) {
                report.waits(format!("window {number}: {line}"));
            }
        }
    }

    fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        for state in self.windows.values_mut().filter(|state| state.targets.group.contains(peer)) {
            state.member_lost(worker, &mut self.agenda, peer, error);
        }
        self.agenda.forget(peer);
    }
}
