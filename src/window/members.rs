//! The table from a rank to its [`Target`], which threads read without a lock.
//!
//! It costs one pointer for each member. All members whose addresses are not known point to one blank target, which has
//! no bytes and no epoch. So a fast path needs no test for them: it fails its range check, and the slow path fetches
//! the address.

#![allow(unsafe_code)]

use super::{target::Target, wire::Address};
use bytemuck::Zeroable;
use std::sync::{
    Arc, Mutex, MutexGuard, PoisonError,
    atomic::{AtomicPtr, Ordering},
};

pub(super) struct Members {
    /// Each points to `blank`, or to one of `known`.
    slots: Box<[AtomicPtr<Target>]>,
    blank: Arc<Target>,
    /// It only grows.
    known: Mutex<Vec<(usize, Arc<Target>)>>,
}

impl Members {
    pub fn new(size: usize) -> Self {
        let blank = Arc::new(Target::new(Address::zeroed()));
        let slots = (0..size).map(|_| AtomicPtr::new(Arc::as_ptr(&blank).cast_mut())).collect();
        Self { slots, blank, known: Mutex::default() }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline(always)]
    pub fn get(&self, rank: usize) -> Option<&Target> {
        // SAFETY: `self` keeps every target that a slot points to. The load pairs with the store in `insert`.
        self.slots.get(rank).map(|slot| unsafe { &*slot.load(Ordering::Acquire) })
    }

    /// Records a member's address, unless it is known.
    pub fn insert(&self, rank: usize, address: Address) {
        let mut known = self.lock();
        if std::ptr::eq(&self[rank], &*self.blank) {
            let target = Arc::new(Target::new(address));
            self.slots[rank].store(Arc::as_ptr(&target).cast_mut(), Ordering::Release);
            known.push((rank, target));
        }
    }

    /// The members that are known when the iteration begins. A thread that uses any other has synchronized with this
    /// one through the mutex, so it sees what this thread did before.
    pub fn known(&self) -> impl Iterator<Item = (usize, &Target)> {
        let ranks = std::iter::once_with(|| Vec::from_iter(self.lock().iter().map(|(rank, _)| *rank)));
        ranks.flatten().map(|rank| (rank, &self[rank]))
    }

    /// Whether any known member passes a test.
    pub fn any(&self, test: impl Fn(&Target) -> bool) -> bool {
        // Scanning a few slots costs less than the mutex.
        match self.len() {
            ..=64 => (0..self.len()).any(|rank| test(&self[rank])),
            _ => self.lock().iter().any(|(_, target)| test(target)),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(usize, Arc<Target>)>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::ops::Index<usize> for Members {
    type Output = Target;

    #[inline(always)]
    fn index(&self, rank: usize) -> &Target {
        self.get(rank).expect("the rank is in the window")
    }
}
