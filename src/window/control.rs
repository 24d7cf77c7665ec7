//! The control words that each rank keeps beside its part of a window. The constants are their offsets.
//!
//! The lock is a ticket lock, so readers and writers enter in the order in which they asked, and it needs only
//! fetch-add. Its two words count exclusive locks in their low halves and shared locks in their high halves.
//!
//! A *late* shared lock, which a lock on all takes on first use, must not wait for a writer that itself only waits. So
//! the first writer in the queue opens a gate while it waits, and late readers overtake it there. Only CPUs use the
//! gate, and a writer that gets the lock at once never does.

#![allow(unsafe_code)]

use crate::sync::{AtomicU64, Ordering, SPINS, shared_word};

/// The locks that have been asked for. The value that a rank finds here is its ticket.
pub(super) const REQUESTED: usize = 0;
pub(super) const RELEASED: usize = 8;
/// A mutex, which is not 0 while a CPU accumulates on this rank's memory.
const BUSY: usize = 16;
const SLEEPERS: usize = 24;
/// 0 while the gate is closed. Otherwise it is [`OPEN`], plus [`OVERTAKER`] for each reader that has overtaken and is in.
const GATE: usize = 32;
const OPEN: u64 = 1;
const OVERTAKER: u64 = 2;
/// The summary of a dynamic window's log of regions.
pub(super) const LOG_SUMMARY: usize = 48;
/// A word for each round of a barrier. Closing has its own words, so that a fence is never mistaken for a close.
pub(super) const FENCE_ROUNDS: usize = 128;
pub(super) const CLOSE_ROUNDS: usize = FENCE_ROUNDS + 8 * ROUNDS;
pub(super) const ROUNDS: usize = 24;
/// Each notification counter is the sum of a word that CPUs add to and one that the NIC adds to.
pub(super) const CPU_COUNTERS: usize = CLOSE_ROUNDS + 8 * ROUNDS;
pub(super) const NIC_COUNTERS: usize = CPU_COUNTERS + 8 * COUNTERS;
pub(super) const SIZE: usize = NIC_COUNTERS + 8 * COUNTERS;
/// If all members share memory, a [`Pair`] of this size follows for each origin.
pub(super) const PAIR: usize = 16;

/// The notification counters that each rank has in a window.
pub const COUNTERS: usize = 32;

/// Spins for a microsecond or two, and returns whether `is_done` became true.
#[inline(always)]
pub(super) fn spin(mut is_done: impl FnMut() -> bool) -> bool {
    is_done() || (0..SPINS).inspect(|_| std::hint::spin_loop()).any(|_| is_done())
}

/// Counts one target's posts to one origin, and that origin's completes. Each word has one writer. They share a cache
/// line, so that reading one fetches the line for writing the other.
pub(super) struct Pair<'a> {
    posts: &'a AtomicU64,
    completes: &'a AtomicU64,
}

impl Pair<'_> {
    #[inline]
    pub fn post(&self) {
        self.posts.fetch_add(1, Ordering::Release);
    }

    #[inline]
    pub fn complete(&self) {
        self.completes.fetch_add(1, Ordering::Release);
    }

    /// Whether the target has posted and the origin has not completed. The loads pair with the two methods above.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.posts.load(Ordering::Acquire) > self.completes.load(Ordering::Acquire)
    }
}

/// Whether other ranks may hold the same lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Any number of ranks hold it together.
    Shared,
    /// One rank holds it alone.
    Exclusive,
}

impl Lock {
    /// What it adds to the lock's words.
    #[inline]
    pub(super) fn step(self) -> u64 {
        if self == Self::Exclusive { 1 } else { 1 << 32 }
    }

    /// Whether every conflicting lock that was requested before `ticket` has been released.
    #[inline]
    pub(super) fn admits(self, ticket: u64, released: u64) -> bool {
        if self == Self::Exclusive { ticket == released } else { ticket as u32 == released as u32 }
    }

    pub(super) fn name(self) -> &'static str {
        if self == Self::Exclusive { "exclusive" } else { "shared" }
    }
}

/// A rank's control words, mapped into this process.
#[derive(Clone, Copy)]
pub(super) struct Control(*mut u8);

// SAFETY: it only gives access to atomics.
unsafe impl Send for Control {}
// SAFETY: as above.
unsafe impl Sync for Control {}

impl Control {
    /// # Safety
    /// `base` is aligned, and [`SIZE`] bytes stay mapped there while the result is used.
    #[inline]
    pub unsafe fn new(base: *mut u8) -> Self {
        Self(base)
    }

    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < SIZE);
        // SAFETY: the word is aligned and lies in the block.
        unsafe { shared_word(self.0.add(offset)) }
    }

    /// # Safety
    /// The block has a pair for `origin`, and outlives the result.
    #[inline]
    pub unsafe fn pair<'a>(self, origin: usize) -> Pair<'a> {
        // SAFETY: by this function's contract.
        let word = |offset| unsafe { shared_word(self.0.add(SIZE + PAIR * origin + offset)) };
        Pair { posts: word(0), completes: word(8) }
    }

    /// Asks for the lock, and returns the ticket.
    #[inline]
    pub fn draw(self, lock: Lock) -> u64 {
        // Relaxed: the holder's accesses are ordered by `released`.
        self.word(REQUESTED).fetch_add(lock.step(), Ordering::Relaxed)
    }

    #[inline]
    pub fn released(self) -> u64 {
        // Pairs with `release`.
        self.word(RELEASED).load(Ordering::Acquire)
    }

    /// Gives up the lock. It pairs with `released`, and is also the full fence that a flush needs.
    #[inline]
    pub fn release(self, lock: Lock) {
        self.word(RELEASED).fetch_add(lock.step(), Ordering::SeqCst);
    }

    /// Whether a ticket that has to wait has the lock now. A writer that has asked once must go on asking this way.
    #[inline]
    pub fn try_enter(self, lock: Lock, ticket: u64) -> bool {
        let (released, gate) = (self.released(), self.word(GATE));
        if lock == Lock::Shared || !Lock::Shared.admits(ticket, released) {
            return lock.admits(ticket, released);
        }
        // Relaxed: only the first writer opens and closes the gate.
        let is_open = gate.load(Ordering::Relaxed) != 0;
        if lock.admits(ticket, released) {
            // Pairs with `leave_gate`.
            return !is_open || gate.compare_exchange(OPEN, 0, Ordering::Acquire, Ordering::Relaxed).is_ok();
        }
        if !is_open {
            // Pairs with `try_overtake`, so that a reader sees what the writer before this one wrote.
            gate.store(OPEN, Ordering::Release);
        }
        false
    }

    /// Takes a shared lock ahead of the waiting writers, if the gate is open.
    pub fn try_overtake(self) -> bool {
        let enter = |gate| (gate != 0).then_some(gate + OVERTAKER);
        self.word(GATE).fetch_update(Ordering::Acquire, Ordering::Relaxed, enter).is_ok()
    }

    /// Gives up a lock from [`Control::try_overtake`]. Like `release`, it is a full fence.
    pub fn leave_gate(self) {
        self.word(GATE).fetch_sub(OVERTAKER, Ordering::SeqCst);
    }

    /// Runs `work` under the accumulate mutex, unless another CPU holds that. Returns whether it ran.
    #[inline(always)]
    pub fn try_alone(self, work: impl FnOnce()) -> bool {
        // The acquire pairs with the store below.
        let is_taken = self.word(BUSY).compare_exchange(0, 1, Ordering::Acquire, Ordering::Relaxed).is_ok();
        if is_taken {
            work();
            self.word(BUSY).store(0, Ordering::Release);
        }
        is_taken
    }

    #[inline]
    pub fn is_busy(self) -> bool {
        // Relaxed: it is only a hint of when to try.
        self.word(BUSY).load(Ordering::Relaxed) != 0
    }

    /// Counts this rank's threads that may sleep until another CPU's store. It is a hint, so relaxed accesses suffice.
    #[inline]
    pub fn sleepers(&self) -> &AtomicU64 {
        self.word(SLEEPERS)
    }

    /// The fences that a member has entered, if they are counted in one cache line. That line is rank 0's.
    #[inline]
    pub fn fences_of(&self, rank: usize) -> &AtomicU64 {
        self.word(FENCE_ROUNDS + 8 * rank)
    }

    #[inline]
    pub fn notify(self, counter: usize) {
        // Pairs with `notifications`.
        self.word(CPU_COUNTERS + 8 * counter).fetch_add(1, Ordering::Release);
    }

    #[inline]
    pub fn notifications(self, counter: usize) -> u64 {
        // Pairs with `notify`, and with a backend's add.
        [CPU_COUNTERS, NIC_COUNTERS].iter().map(|first| self.word(first + 8 * counter).load(Ordering::Acquire)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tickets_are_served_in_order_also_where_the_halves_wrap() {
        for start in [0, u64::from(u32::MAX), u64::MAX, u64::MAX << 32] {
            let mut words = [0; SIZE / 8];
            (words[REQUESTED / 8], words[RELEASED / 8]) = (start, start);
            // SAFETY: the words outlive it.
            let control = unsafe { Control::new(words.as_mut_ptr().cast()) };
            let locks = [Lock::Shared, Lock::Shared, Lock::Exclusive, Lock::Shared, Lock::Exclusive];
            let tickets = locks.map(|lock| control.draw(lock));
            for (first, admitted) in [&[0, 1][..], &[1], &[2], &[3], &[4]].into_iter().enumerate() {
                let inside = (first..locks.len()).filter(|&i| locks[i].admits(tickets[i], control.released()));
                assert_eq!(inside.collect::<Vec<_>>(), admitted);
                control.release(locks[first]);
            }
        }
    }
}
