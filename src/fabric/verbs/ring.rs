//! Where frames go in a connection's ring buffer, and the credit that keeps them from overwriting each other.
//!
//! ```text
//! | 64 bytes that nobody reads | frames, each at a multiple of 64 bytes and never split at the end |
//! ```
//!
//! Sender and receiver each compute a frame's offset from the lengths of the frames before it. The receiver returns credit
//! for frames and bytes as immediate data, so no word in memory is polled. Credits, probes and the reads of flushes have
//! the first 64 bytes as their remote address.

use crate::{Result, error::ensure};

/// The longest frame: 8 KiB of data, and room for headers.
pub const MAX_FRAME: usize = 8192 + 256;

/// The most frames that may be unreturned. It bounds one peer's share of the receive queue.
const WINDOW: u32 = 128;

const LINE: usize = 64;

/// A credit has the lines that it returns in this many low bits, and the frames in the 8 bits above them.
const LINE_BITS: u32 = 18;

/// A position in the ring buffer, with wrapping totals of the frames and bytes before it.
#[derive(Clone, Copy)]
struct Cursor {
    size: usize,
    offset: usize,
    frames: u32,
    bytes: u32,
}

impl Cursor {
    fn new(size: usize) -> Self {
        Self { size: size / LINE * LINE, offset: LINE, frames: 0, bytes: 0 }
    }

    /// Moves past a frame, and returns its offset. An empty frame is written as one byte, so it takes a line too.
    #[inline]
    fn advance(&mut self, len: usize) -> usize {
        let len = len.max(1).next_multiple_of(LINE);
        let (offset, skipped) =
            if self.offset + len > self.size { (LINE, self.size - self.offset) } else { (self.offset, 0) };
        self.offset = offset + len;
        self.frames = self.frames.wrapping_add(1);
        self.bytes = self.bytes.wrapping_add((skipped + len) as u32);
        offset
    }

    /// The frames and bytes since an `earlier` state.
    #[inline]
    fn since(&self, earlier: &Self) -> (u32, usize) {
        (self.frames.wrapping_sub(earlier.frames), self.bytes.wrapping_sub(earlier.bytes) as usize)
    }
}

pub struct Sender {
    cursor: Cursor,
    /// The frames and bytes that the receiver has returned.
    returned: Cursor,
}

impl Sender {
    pub fn new(size: usize) -> Self {
        Self { cursor: Cursor::new(size), returned: Cursor::new(size) }
    }

    /// The offset that the next frame would get, if there is credit for it.
    #[inline]
    pub fn next_offset(&self, len: usize) -> Option<usize> {
        let mut next = self.cursor;
        let offset = next.advance(len);
        let (frames, bytes) = next.since(&self.returned);
        (frames <= WINDOW && bytes <= next.size - LINE).then_some(offset)
    }

    /// Whether there is enough credit to spend some on a wake-up.
    pub fn has_spare_credit(&self) -> bool {
        self.cursor.since(&self.returned).0 < WINDOW / 2
    }

    /// Spends the credit for a frame that fits, and returns its offset.
    #[inline]
    pub fn take(&mut self, len: usize) -> usize {
        self.cursor.advance(len)
    }

    /// Takes the credit that the receiver has returned: see [`Receiver::credit`].
    pub fn add_credit(&mut self, credit: u32) -> Result<()> {
        let (frames, bytes) = (credit >> LINE_BITS, credit % (1 << LINE_BITS) * LINE as u32);
        let spent = self.cursor.since(&self.returned);
        ensure!(frames <= spent.0 && bytes as usize <= spent.1, Internal, "a peer returns more credit than was spent");
        self.returned.frames = self.returned.frames.wrapping_add(frames);
        self.returned.bytes = self.returned.bytes.wrapping_add(bytes);
        Ok(())
    }
}

pub struct Receiver {
    cursor: Cursor,
    /// The frames that may be overwritten, and those of them whose credit has been returned.
    released: Cursor,
    reported: Cursor,
}

impl Receiver {
    pub fn new(size: usize) -> Self {
        Self { cursor: Cursor::new(size), released: Cursor::new(size), reported: Cursor::new(size) }
    }

    /// The offset of the next frame, which is at most [`MAX_FRAME`] long.
    #[inline]
    pub fn take(&mut self, len: usize) -> usize {
        self.cursor.advance(len)
    }

    /// The wrapping count of the frames taken.
    pub fn taken(&self) -> u32 {
        self.cursor.frames
    }

    /// Lets the sender overwrite the frames taken so far.
    #[inline]
    pub fn release(&mut self) {
        self.released = self.cursor;
    }

    /// Whether enough is released to be worth a work request.
    #[inline]
    pub fn owes_credit(&self) -> bool {
        let (frames, bytes) = self.released.since(&self.reported);
        frames >= WINDOW / 4 || bytes >= self.released.size / 4
    }

    /// What has been released since the last report, in 26 bits.
    pub fn credit(&self) -> u32 {
        let (frames, bytes) = self.released.since(&self.reported);
        frames << LINE_BITS | (bytes / LINE) as u32
    }

    pub fn mark_reported(&mut self) {
        self.reported = self.released;
    }
}

const _: () = assert!(*crate::config::sections::verbs::RING_SIZES.end() <= LINE << LINE_BITS);

#[cfg(test)]
mod tests {
    use super::*;
    use fastrand::Rng;
    use std::collections::VecDeque;

    #[test]
    fn frames_never_overlap_and_a_drained_ring_takes_any_frame() {
        for (seed, size) in (1..).zip([32 << 10, 33_333, 1 << 20]) {
            let random = &mut Rng::with_seed(seed);
            let (mut sender, mut receiver) = (Sender::new(size), Receiver::new(size));
            // Both counts wrap early on.
            (sender.cursor.frames, sender.cursor.bytes) = (u32::MAX - 500, u32::MAX - 100_000);
            (receiver.cursor, sender.returned) = (sender.cursor, sender.cursor);
            receiver.release();
            receiver.mark_reported();
            let mut live = VecDeque::<(usize, usize)>::new();
            for _ in 0..30_000 {
                let len = [0, random.usize(..100), random.usize(..MAX_FRAME), MAX_FRAME][random.usize(..4)];
                if random.usize(..5) < 3 && sender.next_offset(len).is_some() {
                    let offset = sender.take(len);
                    assert!(offset >= LINE && offset + len.max(1) <= size && live.len() < WINDOW as usize);
                    assert!(live.iter().all(|&(at, n)| at + n.max(1) <= offset || offset + len.max(1) <= at));
                    live.push_back((offset, len));
                } else if let Some((offset, len)) = live.pop_front() {
                    assert_eq!(receiver.take(len), offset);
                    receiver.release();
                    if receiver.owes_credit() {
                        sender.add_credit(receiver.credit()).unwrap();
                        receiver.mark_reported();
                    }
                } else {
                    assert!(sender.next_offset(MAX_FRAME).is_some());
                }
            }
            assert!(sender.add_credit((WINDOW + 1) << LINE_BITS).is_err());
        }
    }
}
