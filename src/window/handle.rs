//! What the components of a window share: its targets and epochs, and the ways to use and to wait for its engine state.

use super::{
    connection::{Connection, Mark},
    control::Control,
    directory::{self, Listed},
    epoch::Epoch,
    epochs::Epochs,
    protocol::Windows,
    state::{State, Wait},
    target::Target,
    targets::{Segment, Targets},
    wire::{Head, Kind},
};
use crate::{
    Error, Result,
    engine::{Engine, Worker},
    error::error,
    fabric::{Local, Op, Remote},
};
use bytemuck::{Pod, Zeroable};
use std::sync::{Arc, atomic::Ordering};

pub(super) struct Handle {
    pub targets: Arc<Targets>,
    pub epochs: Epochs,
    pub engine: Arc<Engine>,
}

impl Handle {
    /// A target whose address is known, and whose method has been chosen.
    #[inline]
    pub fn target(&self, rank: usize) -> Result<&Target> {
        let target = self.targets.get(rank)?;
        if target.has_method() { Ok(target) } else { self.resolve(rank) }
    }

    #[cold]
    fn resolve(&self, rank: usize) -> Result<&Target> {
        let target = self.known_target(rank)?;
        self.targets.choose_method(&self.engine, self.targets.peer(rank), target).map(|()| target)
    }

    /// A target whose address is known.
    #[inline]
    pub fn known_target(&self, rank: usize) -> Result<&Target> {
        let target = self.targets.get(rank)?;
        if target.is_known() { Ok(target) } else { self.fetch_address(rank).map(|()| &self.targets.all[rank]) }
    }

    /// See [`directory`].
    #[cold]
    fn fetch_address(&self, rank: usize) -> Result<()> {
        let (targets, peer) = (&self.targets, self.targets.peer(rank));
        if let Some(block) = self.engine.with(|windows: &mut Windows, _| windows.directory.peers.get(&peer).copied()) {
            let mut listed = Listed::zeroed();
            self.read(rank, &mut listed, block)?;
            if let Some(address) = directory::find(&listed, targets.name) {
                targets.all.insert(rank, address);
                return Ok(());
            }
        }
        self.engine.with_worker(|worker| targets.send(worker, peer, Head::new(Kind::Describe), &[]));
        self.wait(Wait::Description(peer), |_, worker| worker.check(peer).map(|()| targets.all[rank].is_known()))
    }

    /// Reads the library's own data at a target. It is not an access to the window, so it bypasses the connection.
    pub fn read(&self, rank: usize, into: &mut [impl Pod], from: Remote) -> Result<()> {
        let (into, peer, mut posted) =
            (Local::new(into.as_mut_ptr().cast(), size_of_val(into)), self.targets.peer(rank), None);
        self.wait(Wait::Target(peer), |_, worker| {
            worker.check(peer)?;
            if into.len > 0 && posted.is_none() {
                // SAFETY: the target keeps such data at least until the window closes, and the read is awaited.
                #[allow(unsafe_code)]
                let number = unsafe { worker.post(peer, Op::Read { into, from }) };
                posted = Some(number);
            }
            Ok(posted.is_none_or(|number| worker.is_complete(number)))
        })
    }

    pub fn segment(&self, rank: usize) -> Result<Segment> {
        self.target(rank).map(|target| self.targets.segment(rank, target))
    }

    /// The control words of a member of a window that is all mapped.
    #[inline]
    pub fn control(&self, rank: usize) -> Result<Control> {
        self.target(rank)?.control().ok_or_else(|| error!(Internal, "the control words of rank {rank} are not mapped"))
    }

    /// See [`Epochs::take_window`].
    #[inline]
    pub fn take_window(&self, to: Epoch, done: &str) -> Result<Epoch> {
        self.epochs.take_window(&self.targets, &self.engine, to, done)
    }

    /// The target and the offset of `len > 0` bytes, if they lie in its part and an epoch is open on it.
    #[inline(always)]
    pub fn offset(&self, rank: usize, displacement: isize, len: usize) -> Option<(&Target, usize)> {
        let target = self.targets.all.get(rank).filter(|target| self.epochs.admit_access(target))?;
        let start = (displacement as u64).checked_mul(target.address.unit)?;
        ((len as u64).wrapping_sub(1) < target.address.size.checked_sub(start)?).then_some((target, start as usize))
    }

    /// The target and the address of such bytes, if they are mapped.
    #[inline(always)]
    pub fn mapped(&self, rank: usize, displacement: isize, len: usize) -> Option<(&Target, *mut u8)> {
        let (target, start) = self.offset(rank, displacement, len)?;
        Some((target, target.data()?.wrapping_add(start)))
    }

    /// Runs `work` under the engine's lock. What it posts may be held back, to share a packet with a later call.
    #[inline(always)]
    pub fn with_state<R>(&self, work: impl FnOnce(&mut State, &mut Worker) -> Result<R>) -> Result<R> {
        self.engine.with_held(|windows: &mut Windows, worker| {
            windows.with(worker, self.targets.window, work).unwrap_or_else(|| Err(freed()))
        })
    }

    /// Runs `work` on the connection to a target that is not lost, and then flushes if too much is in flight.
    #[inline(always)]
    pub fn with_connection<R>(&self, rank: usize, work: impl FnOnce(&mut Connection, &mut Worker) -> R) -> Result<R> {
        let (result, is_full) = self.with_state(|state, worker| {
            state.connections.with(rank, |it| it.check(worker).map(|()| (work(it, worker), it.is_full(worker))))
        })?;
        if is_full {
            self.flush_connection(rank)?;
        }
        Ok(result)
    }

    /// Makes progress until `step` returns true or fails. It runs at once and after each pass, under the engine's lock.
    #[inline]
    pub fn wait(&self, wait: Wait, mut step: impl FnMut(&mut State, &mut Worker) -> Result<bool>) -> Result<()> {
        let (number, mut key) = (self.targets.window, None);
        self.engine.wait_with(|windows: &mut Windows, worker| {
            let answer = windows.with(worker, number, &mut step).unwrap_or_else(|| Err(freed()));
            if matches!(answer, Ok(false)) {
                key.get_or_insert_with(|| windows.waits.insert((number, wait)));
                return None;
            }
            key.inspect(|&key| _ = windows.waits.remove(key));
            Some(answer.map(drop))
        })
    }

    /// [`Handle::wait`] for a store by another CPU. The rank that stores then calls [`Handle::wake`].
    pub fn wait_for_store(&self, wait: Wait, step: impl FnMut(&mut State, &mut Worker) -> Result<bool>) -> Result<()> {
        let sleepers = self.targets.own_control.sleepers();
        sleepers.fetch_add(1, Ordering::Relaxed);
        let outcome = self.wait(wait, step);
        sleepers.fetch_sub(1, Ordering::Relaxed);
        outcome
    }

    /// Wakes a member that may be sleeping until a store of this thread. It only saves time: every sleep has a timeout.
    #[inline]
    pub fn wake(&self, rank: usize) {
        let control = self.target(rank).ok().and_then(Target::control);
        if control.is_some_and(|control| control.sleepers().load(Ordering::Relaxed) != 0) {
            self.send_wake_up(rank);
        }
    }

    #[cold]
    fn send_wake_up(&self, rank: usize) {
        if self.engine.capabilities(self.targets.peer(rank)).mapped_memory {
            // If the member is lost, the call that waits for it reports that.
            let _ = self.with_connection(rank, |it, worker| it.send_unordered(worker, Head::new(Kind::Wake), &[]));
        }
    }

    /// Waits on one target's connection. `take` is tried until it returns a mark, which is then awaited.
    #[inline]
    pub fn reach(&self, rank: usize, mut take: impl FnMut(&mut Connection, &mut Worker) -> Option<Mark>) -> Result<()> {
        let mut mark = None;
        self.wait(Wait::Target(self.targets.peer(rank)), |state, worker| {
            state.connections.with(rank, |connection| {
                connection.check(worker)?;
                if mark.is_none() {
                    mark = take(connection, worker);
                    worker.push();
                }
                Ok(mark.as_ref().is_some_and(|mark| connection.reach(worker, mark)))
            })
        })
    }

    /// Waits until the operations on one target's connection are visible there.
    #[inline(never)]
    pub fn flush_connection(&self, rank: usize) -> Result<()> {
        self.reach(rank, |connection, worker| Some(connection.flush(worker)))
    }

    /// Takes a mark on every connection, and waits for them all.
    pub fn reach_all(&self, take: impl Fn(&mut Connection, &mut Worker) -> Mark) -> Result<()> {
        if self.targets.methods.all_mapped {
            return Ok(());
        }
        let mut marks = None;
        self.wait(Wait::Targets, |state, worker| {
            let marks = marks.get_or_insert_with(|| state.connections.mark_all(worker, &take));
            state.connections.reach_all(worker, marks)
        })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.engine.with(|windows: &mut Windows, worker| windows.with(worker, self.targets.window, State::close));
    }
}

#[cold]
fn freed() -> Error {
    error!(Window, "the window has been freed")
}
