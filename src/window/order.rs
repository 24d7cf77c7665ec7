//! Keeps an origin's accesses to one target in order across a local completion.
//!
//! MPI orders accesses only by a full flush, but programs rely on more: once an operation is locally complete, a later
//! one of the same origin does not overtake it. The fabric lets a write or a read overtake anything. So a connection
//! remembers the changes that no flush covers yet, and an access that could overtake one of them either travels as a
//! message behind it or waits for a flush.

use smallvec::SmallVec;
use std::ops::Range;

/// With more separate ranges than this, every address counts as changed.
const MOST_RANGES: usize = 64;
pub(super) const EVERYWHERE: Range<u64> = 0..u64::MAX;

/// The changes at a target that may not have taken effect yet.
#[derive(Default)]
pub(super) struct Unflushed {
    /// The addresses that writes and fetching atomics have changed. Any other accumulate counts as changing all.
    ranges: SmallVec<[Range<u64>; 1]>,
    /// The target's engine carries out some of the changes.
    has_messages: bool,
    /// The program may have been told that some of these changes are locally complete.
    is_reported: bool,
}

impl Unflushed {
    #[inline]
    pub fn clear(&mut self) {
        self.ranges.clear();
        (self.has_messages, self.is_reported) = (false, false);
    }

    #[inline]
    pub fn add_range(&mut self, new: Range<u64>) {
        let has_room = self.ranges.len() < MOST_RANGES;
        match self.ranges.last_mut() {
            Some(last) if new.start <= last.end && last.start <= new.end => {
                *last = last.start.min(new.start)..last.end.max(new.end);
            }
            Some(last) if !has_room => *last = EVERYWHERE,
            _ => self.ranges.push(new),
        }
    }

    #[inline]
    pub fn add_message(&mut self) {
        self.has_messages = true;
    }

    #[inline]
    pub fn has_messages(&self) -> bool {
        self.has_messages
    }

    /// Notes that the program waits for the local completion of all operations so far.
    #[inline]
    pub fn report(&mut self) {
        self.is_reported = self.has_messages || !self.ranges.is_empty();
    }

    /// Whether an access to these addresses must follow some of the changes.
    #[inline]
    pub fn precedes(&self, span: &Range<u64>) -> bool {
        let overlaps = |range: &Range<u64>| range.start < span.end && span.start < range.end;
        self.is_reported && (self.has_messages || self.ranges.iter().rev().any(overlaps))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reported_writes_to_the_same_addresses_hold_an_access_back() {
        let mut unflushed = Unflushed::default();
        [0..8, 8..16, 32..40].into_iter().for_each(|range| unflushed.add_range(range));
        assert!(!unflushed.precedes(&(0..8)));
        unflushed.report();
        assert_eq!([15..17, 16..32, 39..40].map(|span| unflushed.precedes(&span)), [true, false, true]);
        (10..10 + MOST_RANGES as u64).for_each(|index| unflushed.add_range(16 * index..16 * index + 8));
        assert!(unflushed.precedes(&(16..32)));
        unflushed.clear();
        unflushed.report();
        unflushed.add_message();
        assert!(!unflushed.precedes(&(0..8)));
    }
}
