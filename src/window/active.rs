//! Fence, and post, start, complete and wait.
//!
//! A fence flushes and meets the others in a barrier. Where that would cost round trips between a few ranks, it is one
//! message to each instead, behind the data. Post and complete are messages too; a start waits for its posts.

use super::{
    Epoch, Window,
    control::FENCE_ROUNDS,
    link::Link,
    protocol::{State, Wait},
    wire::{Head, Kind},
};
use crate::{
    Result,
    engine::Port,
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
        self.check_no_lock_or_start("fenced")?;
        fence(Ordering::SeqCst);
        let outcome = if self.routes.fence_by_message { self.fence_by_message() } else { self.fence_by_barrier() };
        fence(Ordering::SeqCst);
        self.everyone.set(if assertions.no_succeed || outcome.is_err() { Epoch::Closed } else { Epoch::Fenced });
        outcome
    }

    fn fence_by_barrier(&self) -> Result<()> {
        if !self.routes.all_mapped {
            self.reach_all(Link::flush)?;
        }
        self.wait(
            Wait::Fence,
            |state, port| if state.meet(port, FENCE_ROUNDS) { Ok(Some(())) } else { state.check().map(|()| None) },
        )
    }

    fn fence_by_message(&self) -> Result<()> {
        let others = || (0..self.size()).filter(|&index| index != self.rank());
        let mut marks = None;
        self.wait(Wait::Fence, |state, port| {
            state.check()?;
            if marks.is_none() && state.links.values().all(|link| link.has_read_all(port)) {
                others().for_each(|index| state.link(index, |link| link.send_gate(port, Head::new(Kind::Fence), &[])));
                marks = Some(state.mark_all(port, |link, _| link.mark()));
            }
            let Some(marks) = &mut marks else { return Ok(None) };
            let left = state.server.fences;
            let is_through = others().all(|index| state.server.guest(self.peer(index)).fences > left)
                && state.reach_all(port, marks)?;
            state.server.fences += u64::from(is_through);
            Ok(is_through.then_some(()))
        })
    }

    /// The positions of a group's ranks in the window.
    fn positions(&self, group: &Group) -> Result<Vec<usize>> {
        let position = |rank| {
            self.members.group.position(rank).ok_or_else(|| error!(Group, "{rank} of the job is not in the window"))
        };
        group.iter().map(position).collect()
    }

    /// Opens this rank's memory to the origins in a group.
    pub fn post(&self, origins: &Group, assertions: Assertions) -> Result<()> {
        let positions = self.positions(origins)?;
        fence(Ordering::SeqCst);
        self.with_state(|state, port| {
            ensure!(state.exposed.is_none(), Epoch, "rank {} cannot post again before its wait", self.rank());
            state.exposed = Some(origins.iter().collect());
            for &index in positions.iter().filter(|_| !assertions.no_check) {
                state.link(index, |link| link.tell(port, Head::new(Kind::Post), &[]));
            }
            port.push();
            Ok(())
        })
    }

    pub(super) fn started(&self) -> MutexGuard<'_, Option<Vec<usize>>> {
        self.started.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the targets in a group have posted, and opens an epoch on them.
    pub fn start(&self, targets: &Group, assertions: Assertions) -> Result<()> {
        self.check_no_access_epoch("started")?;
        let positions = self.positions(targets)?;
        for rank in targets.iter().filter(|_| !assertions.no_check) {
            self.wait(Wait::Post(rank), |state, port| {
                let posts = &mut state.server.guest(rank).posts;
                if *posts == 0 {
                    return port.check(rank).map(|()| None);
                }
                *posts -= 1;
                Ok(Some(()))
            })?;
        }
        self.everyone.set(Epoch::Closed);
        positions.iter().for_each(|&index| self.members.targets[index].epoch.set(Epoch::Started));
        *self.started() = Some(positions);
        Ok(())
    }

    /// Closes the epoch that [`Window::start`] opened. The buffers of its operations are free afterwards.
    pub fn complete(&self) -> Result<()> {
        let positions = self.started().take();
        let positions =
            positions.ok_or_else(|| error!(Epoch, "rank {} cannot complete: it has not started", self.rank()))?;
        positions.iter().for_each(|&index| self.members.targets[index].epoch.set(Epoch::Closed));
        fence(Ordering::SeqCst);
        let (mut left, mut marks, mut outcome) = (positions, Vec::new(), Ok(()));
        self.wait(Wait::Targets, |state, port| {
            left.retain(|&index| {
                state.link(index, |link| {
                    match link.check(port) {
                        Ok(()) if !link.is_ready_to_close(port) => return true,
                        Ok(()) => {
                            link.send(port, Head::new(Kind::Complete), None, &[], None);
                            marks.push((link.rank, link.mark()));
                        }
                        Err(error) => outcome = Err(error),
                    }
                    false
                })
            });
            Ok((left.is_empty() && state.reach_all(port, &mut marks)?).then_some(()))
        })?;
        outcome
    }

    /// Waits until all origins of the post have completed, and closes the exposure epoch.
    pub fn wait_for_origins(&self) -> Result<()> {
        self.wait(Wait::Completes, |state, port| Ok(self.end_exposure(state, port)?.then_some(())))
    }

    /// Makes progress. True is exactly [`Window::wait_for_origins`].
    pub fn test_origins(&self) -> Result<bool> {
        self.engine.progress();
        self.with_state(|state, port| self.end_exposure(state, port))
    }

    fn end_exposure(&self, state: &mut State, port: &mut Port) -> Result<bool> {
        let origins = state.exposed.as_mut();
        let origins =
            origins.ok_or_else(|| error!(Epoch, "rank {} cannot wait or test: it has not posted", self.rank()))?;
        while let Some(&origin) = origins.last() {
            let completes = &mut state.server.guest(origin).completes;
            if *completes == 0 {
                return port.check(origin).map(|()| false).inspect_err(|_| state.exposed = None);
            }
            *completes -= 1;
            origins.pop();
        }
        state.exposed = None;
        fence(Ordering::SeqCst);
        Ok(true)
    }
}
