//! The target's engine: it carries out, in order, the messages of each origin that cannot do the work itself.
//!
//! An origin's messages wait in a line of their own while its lock is not yet granted, while this rank is still in a
//! fence that the origin has left, or while another CPU accumulates.

use super::{
    Lock,
    control::COUNTERS,
    update::{self, Domain, Operands, Update},
    wire::{Head, Kind, Runs},
};
use crate::{
    Rank, Result,
    engine::Worker,
    error::{ensure, error},
    fabric::{Region, split},
};
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    ptr,
    sync::atomic::{Ordering, fence},
};

enum Gate {
    /// A sequence number's turn, and whether this engine holds the lock for the origin from then on.
    Turn(Lock, u64, bool),
    /// This rank's leaving that many fences.
    Fence(u64),
}

/// One origin.
#[derive(Default)]
pub(super) struct Guest {
    gate: Option<Gate>,
    line: VecDeque<Box<[u8]>>,
    pub holds: Option<Lock>,
    /// The fences that it has entered.
    pub fences: u64,
    /// Its posts and completes that this rank has yet to use up.
    pub posts: u64,
    pub completes: u64,
}

/// A rank's own part of a window.
pub(super) struct Server {
    pub domain: Domain,
    /// By address: the window's memory, or what is attached.
    pub regions: BTreeMap<u64, Region>,
    pub guests: FxHashMap<Rank, Guest>,
    /// The guests with a gate or a line.
    pub held_up: Vec<Rank>,
    /// The fences that this rank has left.
    pub fences: u64,
    /// Until the cards are exchanged, `domain` is not known, and accesses wait.
    has_begun: bool,
    reply: Vec<u8>,
}

impl Server {
    pub fn new(domain: Domain) -> Self {
        Self {
            domain,
            regions: BTreeMap::new(),
            guests: FxHashMap::default(),
            held_up: Vec::new(),
            fences: 0,
            has_begun: false,
            reply: Vec::new(),
        }
    }

    pub fn begin(&mut self, integers: bool) {
        (self.domain.integers, self.has_begun) = (integers, true);
    }

    #[inline]
    pub fn guest(&mut self, rank: Rank) -> &mut Guest {
        self.guests.entry(rank).or_default()
    }

    /// Takes a message of a kind that waits in line.
    pub fn take(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<()> {
        if !self.held_up.is_empty() && self.guests.get(&from).is_some_and(Guest::is_held_up) {
            self.guest(from).line.push_back(message.into());
            return Ok(());
        }
        if !self.serve(worker, from, message)? {
            self.guest(from).line.push_back(message.into());
        }
        if self.guests.get(&from).is_some_and(Guest::is_held_up) && !self.drain(worker, from)?.1 {
            self.held_up.push(from);
        }
        Ok(())
    }

    /// Serves the guests that can go on. True if any did.
    pub fn advance(&mut self, worker: &mut Worker) -> bool {
        let (mut held_up, mut moved) = (std::mem::take(&mut self.held_up), false);
        held_up.retain(|&rank| {
            let (went_on, is_through) = self.drain(worker, rank).unwrap_or_else(|error| {
                worker.lose(rank, error);
                (true, true)
            });
            moved |= went_on;
            !is_through
        });
        self.held_up = held_up;
        moved
    }

    /// Says whether the guest went on, and whether nothing holds it up any more.
    fn drain(&mut self, worker: &mut Worker, from: Rank) -> Result<(bool, bool)> {
        let (control, fences, mut moved) = (self.domain.control, self.fences, false);
        loop {
            let guest = self.guest(from);
            match guest.gate {
                Some(Gate::Turn(lock, sequence_number, _)) if !lock.admits(sequence_number, control.released()) => {
                    break;
                }
                Some(Gate::Fence(number)) if fences < number => break,
                Some(Gate::Turn(lock, _, true)) => guest.holds = Some(lock),
                _ => {}
            }
            moved |= guest.gate.take().is_some();
            let Some(message) = guest.line.pop_front() else { return Ok((moved, true)) };
            if !self.serve(worker, from, &message)? {
                self.guest(from).line.push_front(message);
                break;
            }
            moved = true;
        }
        Ok((moved, false))
    }

    pub fn forget(&mut self, lost: Rank) {
        self.held_up.retain(|&rank| rank != lost);
        if let Some(guest) = self.guests.get_mut(&lost) {
            (guest.gate, guest.line) = (None, VecDeque::new());
        }
    }

    /// False if the message must come again.
    fn serve(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<bool> {
        let ((head, body), control) = (split::<Head>(message)?, self.domain.control);
        match head.kind()? {
            Kind::Sync => {
                // What the origin wrote is visible before it can tell anyone.
                fence(Ordering::SeqCst);
                worker.send(from, &head.answer(Kind::Reply), &[]);
            }
            Kind::Lock => self.guest(from).gate = Some(Gate::Turn(head.lock(), control.draw(head.lock()), true)),
            Kind::Queue => self.guest(from).gate = Some(Gate::Turn(head.lock(), split(body)?.0, false)),
            Kind::Unlock => {
                control.release(self.guest(from).holds.take().ok_or_else(|| error!(Internal, "an unlock of no lock"))?);
            }
            Kind::Fence => {
                let guest = self.guest(from);
                guest.fences += 1;
                guest.gate = Some(Gate::Fence(guest.fences));
            }
            Kind::Complete => self.guest(from).completes += 1,
            Kind::Notify => {
                ensure!(usize::from(head.mode) < COUNTERS, Internal, "a window has no counter {}", head.mode);
                control.notify(head.mode.into());
            }
            _ => return Ok(self.has_begun && self.access(worker, from, &head, body)?),
        }
        Ok(true)
    }

    fn access(&mut self, worker: &mut Worker, from: Rank, head: &Head, body: &[u8]) -> Result<bool> {
        let (kind, (list, operand)) = (head.kind()?, Runs::split(body, head.runs)?);
        let len = self.check(list, worker.capabilities(from).max_message - size_of::<Head>())?;
        let update = if matches!(kind, Kind::Put | Kind::Get) { None } else { Some(Update::from_head(head)?) };
        let expected =
            update.as_ref().map_or(if kind == Kind::Put { len } else { 0 }, |update| update.operand_len(len));
        ensure!(operand.len() == expected, Internal, "an access to {len} bytes comes with {}", operand.len());
        if kind.has_reply() && self.reply.len() < len {
            self.reply.resize(len, 0);
        }
        let result = if kind.has_reply() { self.reply.as_mut_ptr() } else { ptr::null_mut() };
        // SAFETY: the runs lie in the window, and the operand and the reply are as long as they need.
        unsafe {
            match update {
                None if kind == Kind::Put => update::scatter(list, operand.as_ptr()),
                None => update::gather(list, result),
                Some(update) => {
                    self.check_elements(&update, list, len)?;
                    if !update.try_list(self.domain, list, Operands { operand: operand.as_ptr(), result }) {
                        return Ok(false);
                    }
                }
            }
        }
        if kind.has_reply() {
            worker.send(from, &head.answer(Kind::Reply), &self.reply[..len]);
        }
        Ok(true)
    }

    /// Whether the bytes lie in one region, or in several that touch.
    pub fn contains(&self, mut span: Range<u64>) -> bool {
        while let Some((base, region)) = self.regions.range(..=span.start).next_back() {
            match base + region.local.len as u64 {
                end if span.end <= end => return true,
                end if end <= span.start => break,
                end => span.start = end,
            }
        }
        false
    }

    /// The bytes of a list whose runs all lie in the window.
    fn check(&self, list: &[Runs], most: usize) -> Result<usize> {
        let mut total = 0usize;
        for &runs in list {
            total = total.saturating_add(runs.bytes());
            ensure!(total <= most, Internal, "an access to more than {most} bytes in one message");
            let each_fits = || runs.addresses().all(|at| self.contains(at..at + u64::from(runs.len)));
            let fits = runs.span().is_some_and(|span| self.contains(span) || each_fits());
            ensure!(fits, Range, "an access at address {:#x} lies outside the window", { runs.address });
        }
        ensure!(total > 0, Internal, "an access to no bytes");
        Ok(total)
    }

    fn check_elements(&self, update: &Update, list: &[Runs], len: usize) -> Result<()> {
        let size = update.primitive.size();
        let is_whole = len.is_multiple_of(size) && (update.operator.is_some() || list.len() == 1 && len == size);
        let is_aligned = |runs: &Runs| (runs.address | runs.stride as u64 | u64::from(runs.len)).is_multiple_of(8);
        let keeps_promise = !self.domain.integers || update.is_on_integers() && list.iter().all(is_aligned);
        ensure!(is_whole && keeps_promise, Internal, "an accumulate of {len} bytes does not suit its elements");
        Ok(())
    }
}

impl Guest {
    fn is_held_up(&self) -> bool {
        self.gate.is_some() || !self.line.is_empty()
    }
}
