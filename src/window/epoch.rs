//! An access epoch, in a cell that the threads of an origin share.
//!
//! A window has one [`EpochCell`] for all targets together and one for each target. A call that concerns the whole
//! window (fence, lock on all, start, free) takes the window's cell, and then checks that no target's cell is taken. A
//! lock on one target takes that target's cell, and then checks the window's. Both touch the target's cell with a
//! read-modify-write, so when they race, at least one of them sees the other and backs off.

use super::control::Lock;
use crate::sync::{AtomicU32, Ordering};

/// An origin's right to reach one target, or all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Epoch {
    Closed,
    /// A thread is opening or closing the epoch.
    Changing,
    /// For the whole window: single targets may be locked.
    SingleLocks,
    /// A fence has been left, and no access has followed it.
    Fenced,
    /// An access has followed a fence. This epoch and all below it allow access.
    Fence,
    /// A thread is inside a fence. Another thread's access belongs to the epoch before it or to the one after.
    Fencing,
    Started,
    /// The caller has asserted that no lock is needed. This epoch and all below it are passive.
    Unchecked,
    Shared,
    Exclusive,
    /// The lock was requested by message, and the target's engine holds it on this rank's behalf once it is free.
    Served,
}

impl Epoch {
    #[inline]
    pub fn allows_access(self) -> bool {
        self as u32 >= Self::Fence as u32
    }

    #[inline]
    pub fn is_passive(self) -> bool {
        self as u32 >= Self::Unchecked as u32
    }

    /// Whether a target in this epoch is locked, or about to be.
    #[inline]
    pub fn is_locking(self) -> bool {
        self.is_passive() || self == Self::Changing
    }

    /// The lock that this rank has taken itself, by its CPU or its NIC.
    #[inline]
    pub fn held_directly(self) -> Option<Lock> {
        match self {
            Self::Shared => Some(Lock::Shared),
            Self::Exclusive => Some(Lock::Exclusive),
            _ => None,
        }
    }
}

/// Why a call on the whole window cannot begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The window is in this epoch.
    Window(Epoch),
    /// The target with this rank is locked or started.
    Target(usize),
}

/// An [`Epoch`] that threads share. Each release pairs with the acquire of the next call that finds that epoch.
#[derive(Default)]
pub struct EpochCell(AtomicU32);

impl EpochCell {
    #[inline]
    #[allow(unsafe_code)]
    pub fn get(&self) -> Epoch {
        // SAFETY: a cell starts as `Closed`, which is 0, and only epochs are stored in it.
        unsafe { std::mem::transmute::<u32, Epoch>(self.0.load(Ordering::Acquire)) }
    }

    /// Only for the thread that has taken the cell.
    #[inline]
    pub fn set(&self, epoch: Epoch) {
        self.0.store(epoch as u32, Ordering::Release);
    }

    /// Goes from one epoch to another, unless the cell holds something else.
    #[inline]
    pub fn replace(&self, from: Epoch, to: Epoch) -> bool {
        self.0.compare_exchange(from as u32, to as u32, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    /// Takes a target's cell for a lock on that target alone. `self` is the window's cell. The error has the epochs of
    /// the window and of the target that stand in the way.
    #[inline]
    pub fn take_target(&self, target: &Self) -> Result<(), (Epoch, Epoch)> {
        if self.try_take_target(target) { Ok(()) } else { self.take_target_slowly(target) }
    }

    #[inline]
    fn try_take_target(&self, target: &Self) -> bool {
        let is_taken = self.get() == Epoch::SingleLocks && target.replace(Epoch::Closed, Epoch::Changing);
        if is_taken && self.get() != Epoch::SingleLocks {
            target.set(Epoch::Closed);
            return false;
        }
        is_taken
    }

    #[cold]
    fn take_target_slowly(&self, target: &Self) -> Result<(), (Epoch, Epoch)> {
        loop {
            match (self.get(), target.get()) {
                (Epoch::SingleLocks, Epoch::Closed) if self.try_take_target(target) => return Ok(()),
                (Epoch::SingleLocks, Epoch::Closed) => {}
                (idle @ (Epoch::Closed | Epoch::Fenced), Epoch::Closed) => _ = self.replace(idle, Epoch::SingleLocks),
                obstacle => return Err(obstacle),
            }
        }
    }

    /// Takes the window's cell for a call on the whole window, and returns the epoch that it was in. The cell is left
    /// at `to`, which is `Fencing` for a fence and else `Changing`. Only a fence may follow accesses since the last
    /// fence.
    #[inline]
    pub fn take_window<'a>(
        &self,
        to: Epoch,
        targets: impl Iterator<Item = (usize, &'a Self)>,
    ) -> Result<Epoch, Obstacle> {
        loop {
            match self.get() {
                from @ (Epoch::Closed | Epoch::Fenced | Epoch::Fence)
                    if from != Epoch::Fence || to == Epoch::Fencing =>
                {
                    if self.replace(from, to) {
                        return Ok(from);
                    }
                }
                Epoch::SingleLocks if self.replace(Epoch::SingleLocks, Epoch::Changing) => {
                    return self.end_single_locks(to, targets);
                }
                Epoch::SingleLocks => {}
                other => return Err(Obstacle::Window(other)),
            }
        }
    }

    #[cold]
    fn end_single_locks<'a>(
        &self,
        to: Epoch,
        mut targets: impl Iterator<Item = (usize, &'a Self)>,
    ) -> Result<Epoch, Obstacle> {
        // The release pairs with the acquire of a thread that takes the target later, and then finds the window taken.
        let open = targets.find(|(_, target)| !target.replace(Epoch::Closed, Epoch::Closed));
        self.set(if open.is_some() { Epoch::SingleLocks } else { to });
        open.map_or(Ok(Epoch::Closed), |(rank, _)| Err(Obstacle::Target(rank)))
    }

    /// Sets a target's cell, for the thread that has taken the window's. A racing lock may hold the target's cell for
    /// the moment that it needs to back off.
    #[inline]
    pub fn open(&self, to: Epoch, mut pause: impl FnMut()) {
        while !self.replace(Epoch::Closed, to) {
            pause();
        }
    }
}
