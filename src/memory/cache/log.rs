//! The addresses that have lost their pages, on their way from the monitor's thread to the caches.
//!
//! The one writer never waits and never allocates, so it overwrites what a slow reader has not seen. That reader learns
//! of it, and forgets all that it has cached.

use crate::sync::{AtomicBool, AtomicU64, Ordering};
use std::ops::Range;

/// A ring of address ranges. Each reader has a cursor, which counts the ranges that it has seen.
pub struct Log {
    /// The start and the end of range `n` are in slot `n % len`.
    slots: Box<[[AtomicU64; 2]]>,
    /// The number of ranges so far.
    head: AtomicU64,
    /// The writer may hold ranges that it has not added yet.
    is_writing: AtomicBool,
}

impl Log {
    pub fn new(capacity: usize) -> Self {
        Self {
            slots: (0..capacity).map(|_| Default::default()).collect(),
            head: AtomicU64::new(0),
            is_writing: AtomicBool::new(false),
        }
    }

    fn slot(&self, number: u64) -> &[AtomicU64; 2] {
        &self.slots[(number % self.slots.len() as u64) as usize]
    }

    /// Lets `fetch` add ranges. From before it is called until it has returned, the log is not [complete](Log::is_complete).
    pub fn write<R>(&self, fetch: impl FnOnce(&mut dyn FnMut(Range<u64>)) -> R) -> R {
        // The kernel orders this before the return of a call that `fetch` lets go on.
        self.is_writing.store(true, Ordering::Relaxed);
        let result = fetch(&mut |range| {
            let head = self.head.load(Ordering::Relaxed);
            let [start, end] = self.slot(head);
            // A reader that sees either word also sees the `head` by which it knows that the slot is being reused.
            start.store(range.start, Ordering::Release);
            end.store(range.end, Ordering::Release);
            // Pairs with the first load in `read`.
            self.head.store(head + 1, Ordering::Release);
        });
        // Pairs with the load in `is_complete`.
        self.is_writing.store(false, Ordering::Release);
        result
    }

    /// Whether a later [`Log::read`] finds all that the writer has fetched so far.
    pub fn is_complete(&self) -> bool {
        !self.is_writing.load(Ordering::Acquire)
    }

    /// Visits the ranges from `cursor` on, and moves it past them. If some are lost, it visits all addresses instead.
    pub fn read(&self, cursor: &mut u64, mut visit: impl FnMut(Range<u64>)) {
        let head = self.head.load(Ordering::Acquire);
        for number in std::mem::replace(cursor, head)..head {
            let [start, end] = self.slot(number).each_ref().map(|word| word.load(Ordering::Acquire));
            if self.head.load(Ordering::Relaxed) - number >= self.slots.len() as u64 {
                return visit(0..u64::MAX);
            }
            visit(start..end);
        }
    }
}
