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
    atomic::{AtomicBool, AtomicPtr, Ordering},
};

pub(super) struct Members {
    /// Each points to `blank`, or to one of `known`.
    slots: Box<[AtomicPtr<Target>]>,
    blank: Arc<Target>,
    /// It only grows.
    known: Mutex<Vec<(usize, Arc<Target>)>>,
    /// Every member is known, so `slots` can be walked without the mutex.
    is_complete: AtomicBool,
}

impl Members {
    pub fn new(size: usize) -> Self {
        let blank = Arc::new(Target::new(Address::zeroed()));
        let slots = (0..size).map(|_| AtomicPtr::new(Arc::as_ptr(&blank).cast_mut())).collect();
        Self { slots, blank, known: Mutex::default(), is_complete: AtomicBool::new(false) }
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
            self.is_complete.store(known.len() == self.len(), Ordering::Release);
        }
    }

    /// The members that are known. A thread that uses any other has taken the mutex after this one, so it sees what
    /// this thread did before.
    #[inline]
    pub fn known(&self) -> impl Iterator<Item = (usize, &Target)> {
        // Pairs with the store in `insert`.
        let is_complete = self.is_complete.load(Ordering::Acquire);
        let rank_at = move |index| match is_complete {
            true => Some(index).filter(|&rank| rank < self.len()),
            false => self.lock().get(index).map(|(rank, _)| *rank),
        };
        (0..).map_while(rank_at).map(|rank| (rank, &self[rank]))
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
