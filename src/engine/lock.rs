//! The engine's lock.
//!
//! Taking a free lock costs one atomic operation, and unlocking costs a plain store.
//! A waiter polls with the lock held, and gives way when another thread wants it. A thread that must not wait asks the
//! holder to make another pass instead.

#![allow(unsafe_code)]

use crate::sync::{AtomicBool, AtomicU32, Ordering, SPINS, UnsafeCell};
use std::ops::{Deref, DerefMut};

pub struct Lock<T> {
    held: AtomicBool,
    /// The threads in [`Lock::lock`] that found it held. The count is only a hint to give way, so it orders nothing.
    wanted: AtomicU32,
    /// A thread that found it held has asked for another pass.
    delegated: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `held` gives one thread at a time the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T>(&'a Lock<T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        let (held, delegated) = (AtomicBool::new(false), AtomicBool::new(false));
        Self { held, wanted: AtomicU32::new(0), delegated, value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    fn take(&self) -> Option<Guard<'_, T>> {
        // Pairs with the store in `Guard::drop`.
        self.held.compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed).is_ok().then(|| Guard(self))
    }

    /// Takes the lock if it is free and nobody is queueing for it.
    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        if self.held.load(Ordering::Relaxed) || self.is_wanted() { None } else { self.take() }
    }

    #[inline(always)]
    pub fn lock(&self, give_way: impl Fn()) -> Guard<'_, T> {
        self.take().unwrap_or_else(|| self.queue(&give_way))
    }

    #[cold]
    fn queue(&self, give_way: &dyn Fn()) -> Guard<'_, T> {
        self.wanted.fetch_add(1, Ordering::Relaxed);
        let mut tries = 0;
        loop {
            if !self.held.load(Ordering::Relaxed)
                && let Some(guard) = self.take()
            {
                self.wanted.fetch_sub(1, Ordering::Relaxed);
                return guard;
            }
            if tries == SPINS {
                give_way();
            } else {
                tries += 1;
                std::hint::spin_loop();
            }
        }
    }

    /// Takes the lock, or asks its holder to make another pass.
    ///
    /// The holder does not fence, so it can miss a request that is made as it leaves. The next holder or the progress
    /// thread then sees the request.
    #[inline]
    pub fn lock_or_delegate(&self) -> Option<Guard<'_, T>> {
        self.take().or_else(|| {
            // Pairs with the swap in `Guard::unlock`.
            self.delegated.store(true, Ordering::Release);
            self.try_lock()
        })
    }

    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.wanted.load(Ordering::Relaxed) != 0
    }
}

impl<T> Guard<'_, T> {
    /// Unlocks, and says whether another thread asked the holder to make another pass.
    #[inline(always)]
    pub fn unlock(self) -> bool {
        let delegated = &self.0.delegated;
        drop(self);
        delegated.load(Ordering::Relaxed) && delegated.swap(false, Ordering::Acquire)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        self.0.value.with(|value| unsafe { &*value })
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock.
        self.0.value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the exchange in `Lock::take`.
        self.0.held.store(false, Ordering::Release);
    }
}
