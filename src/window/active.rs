//! Fence, and post, start, complete and wait.
//!
//! A fence flushes and meets the others in a barrier. Where that would cost round trips between a few ranks, it is one
//! message to each instead, behind the data. Post and complete are messages too; a start waits for its posts.
//!
//! A window that is all mapped needs no engine for either. Post and complete count in the target's words, and up to
//! [`SEATS`] ranks fence in one cache line.

use super::{
    Epoch, Positions, Window, Windows,
    control::{SEATS, soon},
    link::Link,
    protocol::{Meeting, State, Wait},
    wire::{Head, Kind},
};
use crate::{
    Result,
    engine::Worker,
    error::{ensure, error},
    group::Group,
};
use std::sync::{
    MutexGuard, PoisonError,
    atomic::{Ordering, fence},
};

/// What a caller asserts (MPI 5.0, section 12.5.5). The other assertions allow nothing that would help.
#[derive(Clone, Copy, Debug, Default)]
pub struct Assertions {
    /// For post and start: the posts have happened when the start is called, and both sides say so.
    pub no_check: bool,
    /// For a fence: no access follows it.
    pub no_succeed: bool,
}

impl Window {
    /// Completes all operations of all members, and opens an epoch on all. Collective.
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        self.take_window(Epoch::Fencing, "fenced")?;
        let outcome = if self.routes.all_mapped && self.size() <= SEATS {
            self.fence_by_seats()
        } else {
            fence(Ordering::SeqCst);
            let outcome = if self.routes.fence_by_message { self.fence_by_message() } else { self.fence_by_barrier() };
            fence(Ordering::SeqCst);
            outcome
        };
        self.everyone.set(if assertions.no_succeed || outcome.is_err() { Epoch::Closed } else { Epoch::Fenced });
        outcome
    }

    fn fence_by_seats(&self) -> Result<()> {
        let first = self.mapped_control(0)?;
        // The release pairs with the others' loads of this seat.
        let number = first.seat(self.rank()).fetch_add(1, Ordering::Release) + 1;
        let is_through = || (0..self.size()).all(|index| first.seat(index).load(Ordering::Acquire) >= number);
        if is_through() {
            (0..self.size()).filter(|&index| index != self.rank()).for_each(|index| self.signal_waiter(index));
            return Ok(());
        }
        if soon(is_through) {
            return Ok(());
        }
        self.watch(
            Wait::Seats(number),
            |state, _| if is_through() { Ok(Some(())) } else { state.check().map(|()| None) },
        )
    }

    fn fence_by_barrier(&self) -> Result<()> {
        if !self.routes.all_mapped {
            self.reach_all(Link::flush)?;
        }
        self.wait(Wait::Fence, |state, worker| {
            if state.meet(worker, Meeting::Fence) { Ok(Some(())) } else { state.check().map(|()| None) }
        })
    }

    fn fence_by_message(&self) -> Result<()> {
        let others = || (0..self.size()).filter(|&index| index != self.rank());
        let mut marks = None;
        self.wait(Wait::Fence, |state, worker| {
            state.check()?;
            if marks.is_none() && state.links.values().all(|link| link.has_read_all(worker)) {
                for index in others() {
                    state.link(index, |link| {
                        link.send_gate(worker, Head::new(Kind::Fence), &[]);
                        link.end_epoch();
                    });
                }
                marks = Some(state.mark_all(worker, |link, _| link.mark()));
            }
            let Some(marks) = &mut marks else { return Ok(None) };
            let left = state.server.fences;
            let is_through = others().all(|index| state.server.guest(self.peer(index)).fences > left)
                && state.reach_all(worker, marks)?;
            state.server.fences += u64::from(is_through);
            Ok(is_through.then_some(()))
        })
    }

    /// The positions of a group's ranks in the window.
    fn positions(&self, group: &Group) -> Result<Positions> {
        let mut positions = Positions::new();
        for rank in group.iter() {
            let position = self.members.group.rank_of(rank);
            positions.push(position.ok_or_else(|| error!(Group, "{rank} of the job is not in the window"))?);
        }
        Ok(positions)
    }

    /// Opens this rank's memory to the origins in a group.
    pub fn post(&self, origins: &Group, assertions: Assertions) -> Result<()> {
        let positions = self.positions(origins)?;
        self.with_state(|state, worker| {
            ensure!(state.exposed.is_none(), Epoch, "rank {} cannot post again before its wait", self.rank());
            if self.routes.all_mapped {
                // SAFETY: the members of a window that is all mapped share a host.
                positions.iter().for_each(|&index| unsafe { state.control().pair(index) }.post());
            } else if !assertions.no_check {
                fence(Ordering::SeqCst);
                for &index in &positions {
                    state.link(index, |link| link.tell(worker, Head::new(Kind::Post), &[]));
                }
                worker.push();
            }
            state.exposed = Some(Positions::from_slice(&positions));
            Ok(())
        })?;
        positions.iter().filter(|_| self.routes.all_mapped).for_each(|&index| self.signal_waiter(index));
        Ok(())
    }

    fn started(&self) -> MutexGuard<'_, Option<Positions>> {
        self.started.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the targets in a group have posted, and opens an epoch on them.
    pub fn start(&self, targets: &Group, assertions: Assertions) -> Result<()> {
        let positions = self.positions(targets)?;
        let before = self.take_window(Epoch::Changing, "started")?;
        for &index in positions.iter().filter(|_| !assertions.no_check) {
            self.await_post(index).inspect_err(|_| self.everyone.set(before))?;
        }
        for &index in &positions {
            self.members.targets[index].epoch.open(Epoch::Started, std::thread::yield_now);
        }
        // Relaxed: the mutex and the window's epoch each publish it.
        self.has_started.store(true, Ordering::Relaxed);
        *self.started() = Some(positions);
        self.everyone.set(Epoch::Closed);
        Ok(())
    }

    fn await_post(&self, index: usize) -> Result<()> {
        let rank = self.peer(index);
        if self.routes.all_mapped {
            let control = self.mapped_control(index)?;
            // SAFETY: the members of a window that is all mapped share a host.
            let is_open = || unsafe { control.pair(self.rank()) }.is_open();
            if soon(is_open) {
                return Ok(());
            }
            let step = |_: &mut State, worker: &mut Worker| {
                if is_open() { Ok(Some(())) } else { worker.check(rank).map(|()| None) }
            };
            return self.watch(Wait::Post(rank), step);
        }
        self.wait(Wait::Post(rank), |state, worker| {
            let posts = &mut state.server.guest(rank).posts;
            if *posts == 0 {
                return worker.check(rank).map(|()| None);
            }
            *posts -= 1;
            Ok(Some(()))
        })
    }

    /// Closes the epoch that [`Window::start`] opened. The buffers of its operations are free afterwards.
    pub fn complete(&self) -> Result<()> {
        let positions = self.started().take();
        let positions =
            positions.ok_or_else(|| error!(Epoch, "rank {} cannot complete: it has not started", self.rank()))?;
        positions.iter().for_each(|&index| self.members.targets[index].epoch.set(Epoch::Closed));
        let outcome = self.tell_completion(positions);
        // Only now may another thread start, or it could take this epoch's post for its own. Pairs with `take_window`.
        self.has_started.store(false, Ordering::Release);
        outcome
    }

    #[inline]
    fn tell_completion(&self, positions: Positions) -> Result<()> {
        if !self.routes.all_mapped {
            return self.complete_by_message(positions);
        }
        for &index in &positions {
            // SAFETY: the members of a window that is all mapped share a host.
            unsafe { self.mapped_control(index)?.pair(self.rank()) }.complete();
            self.signal_waiter(index);
        }
        Ok(())
    }

    fn complete_by_message(&self, positions: Positions) -> Result<()> {
        fence(Ordering::SeqCst);
        let (mut left, mut marks, mut outcome) = (positions, Vec::new(), Ok(()));
        self.wait(Wait::Targets, |state, worker| {
            left.retain(|&mut index| {
                state.link(index, |link| {
                    match link.check(worker) {
                        Ok(()) if !link.is_ready_to_close(worker) => return true,
                        Ok(()) => {
                            link.send(worker, Head::new(Kind::Complete), None, &[], None);
                            link.end_epoch();
                            let mark = link.mark();
                            marks.extend((!link.reach(worker, &mark)).then_some((link.rank, mark)));
                        }
                        Err(error) => outcome = Err(error),
                    }
                    false
                })
            });
            Ok((left.is_empty() && state.reach_all(worker, &mut marks)?).then_some(()))
        })?;
        outcome
    }

    /// Waits until all origins of the post have completed, and closes the exposure epoch.
    pub fn wait_for_origins(&self) -> Result<()> {
        let step = |state: &mut State, worker: &mut Worker| Ok(self.end_exposure(state, worker)?.then_some(()));
        if !self.routes.all_mapped {
            return self.wait(Wait::Completes, step);
        }
        let has_ended = self.with_state(|state, worker| {
            let mut outcome = Ok(false);
            soon(|| {
                outcome = self.end_exposure(state, worker);
                !matches!(outcome, Ok(false))
            });
            outcome
        })?;
        if has_ended { Ok(()) } else { self.watch(Wait::Completes, step) }
    }

    /// Makes progress. True is exactly [`Window::wait_for_origins`].
    pub fn test_origins(&self) -> Result<bool> {
        self.engine.progress();
        let has_ended = self.with_state(|state, worker| self.end_exposure(state, worker))?;
        if !has_ended {
            self.engine.with_held(|windows: &mut Windows, _| windows.note_test(self.number));
        }
        Ok(has_ended)
    }

    #[inline]
    fn end_exposure(&self, state: &mut State, worker: &mut Worker) -> Result<bool> {
        let control = state.control();
        let origins = state.exposed.as_mut();
        let origins =
            origins.ok_or_else(|| error!(Epoch, "rank {} cannot wait or test: it has not posted", self.rank()))?;
        while let Some(&index) = origins.last() {
            let has_completed = if self.routes.all_mapped {
                // SAFETY: the members of a window that is all mapped share a host.
                !unsafe { control.pair(index) }.is_open()
            } else {
                let completes = &mut state.server.guest(self.peer(index)).completes;
                completes.checked_sub(1).map(|left| *completes = left).is_some()
            };
            if !has_completed {
                let lost =
                    worker.first_loss().and_then(|_| state.unfinished().find_map(|rank| worker.check(rank).err()));
                return lost.map_or(Ok(false), Err).inspect_err(|_| state.exposed = None);
            }
            origins.pop();
        }
        state.exposed = None;
        // Pairs with the origins' fences before their messages.
        fence(Ordering::Acquire);
        Ok(true)
    }
}
