//! The rules for which call may follow which, and the errors for the calls that break them.

use super::{
    epoch::{Epoch, EpochCell, Obstacle},
    target::Target,
    targets::Targets,
};
use crate::{Error, Result, engine::Engine, error::error};

const STARTED: &str = "it has started an epoch; complete that first";
const NEEDS_FENCE: &str = "its accesses since the last fence need another fence first";
const IN_ANOTHER_CALL: &str =
    "the window is freed, a fence that lent its parts has failed, or another thread is opening or closing an epoch";

/// The access epochs that concern a whole window. Each [`Target`] has a cell for the epochs on it alone.
#[derive(Default)]
pub(super) struct Epochs {
    /// The epoch of a fence, or of a lock on all.
    pub window: EpochCell,
    /// `Started` from a start until its complete has finished, even if the group of targets is empty.
    pub start: EpochCell,
}

impl Epochs {
    /// Whether an epoch is open on a target. The first access after a fence is recorded here.
    #[inline(always)]
    pub fn admit_access(&self, target: &Target) -> bool {
        match self.window.get() {
            window if window.allows_access() || target.epoch.get().allows_access() => true,
            Epoch::Fenced if self.window.replace(Epoch::Fenced, Epoch::Fence) => true,
            // Another thread has just made the first access, or has begun another epoch.
            Epoch::Fenced => matches!(self.window.get(), Epoch::Fence | Epoch::Fencing | Epoch::Fenced),
            _ => false,
        }
    }

    #[inline(always)]
    pub fn is_locked(&self, target: &Target) -> bool {
        self.window.get().is_passive() || target.epoch.get().is_passive()
    }

    /// Takes the window's cell for a call that no lock and no start may precede, and returns the epoch that it held.
    /// The caller sets the next one. `done` says, for an error, what the call does to the window.
    #[inline]
    pub fn take_window(&self, targets: &Targets, engine: &Engine, to: Epoch, done: &str) -> Result<Epoch> {
        loop {
            match self.window.take_window(to, targets.all.known().map(|(rank, target)| (rank, &target.epoch))) {
                Ok(before) if self.start.get() == Epoch::Closed => return Ok(before),
                // The fences of several threads take turns, so that every rank counts the same number.
                Err(Obstacle::Window(Epoch::Fencing)) if to == Epoch::Fencing => {
                    engine.wait_until(|| self.window.get() != Epoch::Fencing);
                }
                refused => return Err(self.cannot_take_window(targets, refused, done)),
            }
        }
    }

    #[cold]
    fn cannot_take_window(&self, targets: &Targets, refused: Result<Epoch, Obstacle>, done: &str) -> Error {
        let rule = match refused {
            Ok(before) => {
                self.window.set(before);
                STARTED
            }
            Err(Obstacle::Target(rank)) if targets.all[rank].epoch.get() == Epoch::Started => STARTED,
            Err(Obstacle::Target(rank)) => &format!("it holds a lock on rank {rank}; unlock that first"),
            Err(Obstacle::Window(Epoch::Fence)) => NEEDS_FENCE,
            Err(Obstacle::Window(epoch)) if epoch.is_passive() => "it has locked all ranks; unlock them first",
            Err(Obstacle::Window(_)) => IN_ANOTHER_CALL,
        };
        error!(Epoch, "the window cannot be {done} by rank {}: {rule}", targets.rank)
    }

    /// The error for a lock that meets these epochs of the window and of the target.
    #[cold]
    pub fn cannot_lock(targets: &Targets, rank: usize, obstacle: (Epoch, Epoch)) -> Error {
        let rule = match obstacle {
            (Epoch::Fence, _) => NEEDS_FENCE,
            (Epoch::Changing | Epoch::Fencing, _) => IN_ANOTHER_CALL,
            (_, Epoch::Started) => "it has started on that rank and not completed",
            _ => "it holds a lock on that rank already",
        };
        error!(Epoch, "rank {} cannot lock rank {rank}: {rule}", targets.rank)
    }

    /// The error for a call that needs a lock on one target.
    #[cold]
    pub fn no_lock(&self, targets: &Targets, call: &str, rank: usize) -> Error {
        let rule = match self.window.get().is_passive() {
            true => "it has locked all ranks, and must unlock all",
            false => "it holds no lock on that rank",
        };
        error!(Epoch, "rank {} cannot {call} rank {rank}: {rule}", targets.rank)
    }
}
