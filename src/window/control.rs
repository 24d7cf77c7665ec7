//! The words that each rank keeps beside its part of a window.
//!
//! The lock is a sequence number lock of two words, so readers and writers enter in the order in which they asked, and
//! fetch-add is all that it needs. Each word counts exclusive locks in its low half and shared ones in its high half:
//! `DRAWN` those asked for, `RELEASED` those given up.

use crate::sync::{AtomicU64, Ordering, SPINS, shared_word};

pub(super) const DRAWN: usize = 0;
pub(super) const RELEASED: usize = 8;
/// Not 0 while a CPU accumulates.
const BUSY: usize = 16;
/// The threads of this rank that may sleep while they wait for another CPU's store.
const WATCHERS: usize = 24;
/// The summary of a dynamic window's table.
pub(super) const TABLE: usize = 48;
/// A word for each round of a barrier, which holds the barrier's number. The barrier that closes the window has its
/// own, so that a rank in a fence never passes for one that has let go.
pub(super) const FENCE_ROUNDS: usize = 128;
pub(super) const CLOSE_ROUNDS: usize = FENCE_ROUNDS + 8 * ROUNDS;
pub(super) const ROUNDS: usize = 24;
/// Each notification counter is the sum of a word that CPUs add to and one that the NIC adds to.
const CPU_COUNTERS: usize = CLOSE_ROUNDS + 8 * ROUNDS;
const NIC_COUNTERS: usize = CPU_COUNTERS + 8 * COUNTERS;
pub(super) const SIZE: usize = NIC_COUNTERS + 8 * COUNTERS;

/// Behind those, where all members share a host, each origin has a [`Pair`].
pub(super) const PAIR: usize = 16;

/// The most members whose fence is one cache line: each has a seat among the first member's [`FENCE_ROUNDS`].
pub(super) const SEATS: usize = 8;

/// The notification counters that each rank has in a window.
pub const COUNTERS: usize = 32;

/// Whether `is_done` turns true within a microsecond or two.
#[inline(always)]
pub(super) fn soon(mut is_done: impl FnMut() -> bool) -> bool {
    is_done() || (0..SPINS).inspect(|_| std::hint::spin_loop()).any(|_| is_done())
}

/// The active epochs of one origin on one target. Each word has one writer, and both share a cache line, so that the
/// read of one fetches the line for the write of the other.
pub(super) struct Pair<'a> {
    posts: &'a AtomicU64,
    completes: &'a AtomicU64,
}

impl Pair<'_> {
    /// Pairs with `is_open`, as `complete` does.
    #[inline]
    pub fn post(&self) {
        self.posts.fetch_add(1, Ordering::Release);
    }

    #[inline]
    pub fn complete(&self) {
        self.completes.fetch_add(1, Ordering::Release);
    }

    /// Whether the target has posted and the origin has not completed.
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

    /// Whether all that conflict with `sequence_number`, and drew before it, have released.
    #[inline]
    pub(super) fn admits(self, sequence_number: u64, released: u64) -> bool {
        if self == Self::Exclusive { sequence_number == released } else { sequence_number as u32 == released as u32 }
    }

    pub(super) fn name(self) -> &'static str {
        if self == Self::Exclusive { "exclusive" } else { "shared" }
    }
}

pub(super) fn counter_offset(counter: usize, nic: bool) -> usize {
    (if nic { NIC_COUNTERS } else { CPU_COUNTERS }) + 8 * counter
}

/// The words of a rank whose memory is mapped.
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

    #[inline]
    pub fn draw(self, lock: Lock) -> u64 {
        // Relaxed: a sequence number orders nothing, its turn does.
        self.word(DRAWN).fetch_add(lock.step(), Ordering::Relaxed)
    }

    #[inline]
    pub fn released(self) -> u64 {
        // Pairs with `release`.
        self.word(RELEASED).load(Ordering::Acquire)
    }

    /// Also a full fence, as a flush is.
    #[inline]
    pub fn release(self, lock: Lock) {
        // Pairs with `released`.
        self.word(RELEASED).fetch_add(lock.step(), Ordering::SeqCst);
    }

    /// Runs `work` while no other CPU accumulates here, unless one does not finish soon.
    #[inline(always)]
    pub fn try_alone(self, work: impl FnOnce()) -> bool {
        self.run_if(self.take() || self.take_when_free(), work)
    }

    /// As [`Control::try_alone`], without waiting at all.
    #[inline(always)]
    pub fn alone_at_once(self, work: impl FnOnce()) -> bool {
        self.run_if(self.take(), work)
    }

    #[inline(always)]
    fn run_if(self, taken: bool, work: impl FnOnce()) -> bool {
        if taken {
            work();
            self.word(BUSY).store(0, Ordering::Release);
        }
        taken
    }

    #[inline(always)]
    fn take(self) -> bool {
        // Pairs with the store in `run_if`.
        self.word(BUSY).compare_exchange(0, 1, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    #[cold]
    fn take_when_free(self) -> bool {
        soon(|| !self.is_busy() && self.take())
    }

    /// Only a hint of whom to wake, so relaxed accesses do.
    #[inline]
    pub fn watchers(&self) -> &AtomicU64 {
        self.word(WATCHERS)
    }

    /// The fences that the member at `index` has entered.
    #[inline]
    pub fn seat(&self, index: usize) -> &AtomicU64 {
        self.word(FENCE_ROUNDS + 8 * index)
    }

    /// # Safety
    /// All members share a host, `origin` is the position of one, and the window outlives the result.
    #[inline]
    pub unsafe fn pair<'a>(self, origin: usize) -> Pair<'a> {
        // SAFETY: such a window's block has a pair for each member.
        let word = |offset| unsafe { shared_word(self.0.add(SIZE + PAIR * origin + offset)) };
        Pair { posts: word(0), completes: word(8) }
    }

    #[inline]
    pub fn is_busy(self) -> bool {
        // Relaxed: only a hint of when to try.
        self.word(BUSY).load(Ordering::Relaxed) != 0
    }

    #[inline]
    pub fn notify(self, counter: usize) {
        // Pairs with `notifications`.
        self.word(counter_offset(counter, false)).fetch_add(1, Ordering::Release);
    }

    #[inline]
    pub fn notifications(self, counter: usize) -> u64 {
        // Pairs with `notify`, and with a backend's add.
        [false, true].iter().map(|&nic| self.word(counter_offset(counter, nic)).load(Ordering::Acquire)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tickets_are_served_in_order_also_where_the_halves_wrap() {
        for start in [0, u64::from(u32::MAX), u64::MAX, u64::MAX << 32] {
            let mut words = [0; SIZE / 8];
            (words[DRAWN / 8], words[RELEASED / 8]) = (start, start);
            // SAFETY: the words outlive it.
            let control = unsafe { Control::new(words.as_mut_ptr().cast()) };
            let locks = [Lock::Shared, Lock::Shared, Lock::Exclusive, Lock::Shared, Lock::Exclusive];
            let sequence_numbers = locks.map(|lock| control.draw(lock));
            for (first, admitted) in [&[0, 1][..], &[1], &[2], &[3], &[4]].into_iter().enumerate() {
                let inside = (first..locks.len()).filter(|&i| locks[i].admits(sequence_numbers[i], control.released()));
                assert_eq!(inside.collect::<Vec<_>>(), admitted);
                control.release(locks[first]);
            }
        }
    }
}
