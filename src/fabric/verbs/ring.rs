//! Where frames go in a connection's memory, and the credit that keeps them from overwriting each other.
//!
//! ```text
//! | credit word, padded to 64 bytes | frames, each at a multiple of 64 bytes and never split at the end |
//! ```
//!
//! Both ends work out each frame's place from the lengths alone. The receiver writes back how many frames and bytes it
//! is done with, as two wrapping 32-bit counts in the sender's credit word.

/// The longest frame: 8 KiB of data, and room for headers.
pub const MAX_FRAME: usize = 8192 + 256;

/// The most frames under way. It bounds one peer's share of the receive queue.
const WINDOW: u32 = 128;

const LINE: usize = 64;

/// How far one end has come.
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

    /// Moves past a frame, and gives its offset. An empty frame is written as one byte, so it has a place too.
    #[inline]
    fn advance(&mut self, len: usize) -> usize {
        let len = len.max(1).next_multiple_of(LINE);
        let (place, skipped) =
            if self.offset + len > self.size { (LINE, self.size - self.offset) } else { (self.offset, 0) };
        self.offset = place + len;
        self.frames = self.frames.wrapping_add(1);
        self.bytes = self.bytes.wrapping_add((skipped + len) as u32);
        place
    }

    /// The frames and bytes since `credit`.
    #[inline]
    fn since(&self, credit: u64) -> (u32, usize) {
        (self.frames.wrapping_sub((credit >> 32) as u32), self.bytes.wrapping_sub(credit as u32) as usize)
    }

    fn credit(&self) -> u64 {
        u64::from(self.frames) << 32 | u64::from(self.bytes)
    }
}

pub struct Sender(Cursor);

impl Sender {
    pub fn new(size: usize) -> Self {
        Self(Cursor::new(size))
    }

    /// Where a frame would go, if the credit word leaves room for it.
    #[inline]
    pub fn next_place(&self, len: usize, credit: u64) -> Option<usize> {
        let mut next = self.0;
        let place = next.advance(len);
        let (frames, bytes) = next.since(credit);
        (frames <= WINDOW && bytes <= next.size - LINE).then_some(place)
    }

    pub fn fits(&self, len: usize, credit: u64) -> bool {
        self.next_place(len, credit).is_some()
    }

    /// Whether there is credit to spare for a frame that is not needed.
    pub fn is_relaxed(&self, credit: u64) -> bool {
        self.0.since(credit).0 < WINDOW / 2
    }

    /// Takes the place of a frame that fits.
    #[inline]
    pub fn place(&mut self, len: usize) -> usize {
        self.0.advance(len)
    }
}

pub struct Receiver {
    cursor: Cursor,
    /// The credit for the frames that nobody looks at any more.
    released: Cursor,
    reported: u64,
}

impl Receiver {
    pub fn new(size: usize) -> Self {
        Self { cursor: Cursor::new(size), released: Cursor::new(size), reported: 0 }
    }

    /// The offset of the next frame, which is at most [`MAX_FRAME`] long.
    #[inline]
    pub fn take(&mut self, len: usize) -> usize {
        self.cursor.advance(len)
    }

    /// Lets the sender overwrite the frames taken so far.
    #[inline]
    pub fn release(&mut self) {
        self.released = self.cursor;
    }

    /// Whether enough is released to be worth a write.
    #[inline]
    pub fn owes_credit(&self) -> bool {
        let (frames, bytes) = self.released.since(self.reported);
        frames >= WINDOW / 4 || bytes >= self.released.size / 4
    }

    /// The word to write back.
    pub fn credit(&self) -> u64 {
        self.released.credit()
    }

    pub fn mark_reported(&mut self) {
        self.reported = self.credit();
    }
}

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
            (sender.0.frames, sender.0.bytes) = (u32::MAX - 500, u32::MAX - 100_000);
            receiver.cursor = sender.0;
            receiver.release();
            receiver.mark_reported();
            let mut credit = receiver.credit();
            let mut live = VecDeque::<(usize, usize)>::new();
            for _ in 0..30_000 {
                let len = [0, random.usize(..100), random.usize(..MAX_FRAME), MAX_FRAME][random.usize(..4)];
                if random.usize(..5) < 3 && sender.fits(len, credit) {
                    let place = sender.place(len);
                    assert!(place >= LINE && place + len.max(1) <= size && live.len() < WINDOW as usize);
                    assert!(live.iter().all(|&(at, n)| at + n.max(1) <= place || place + len.max(1) <= at));
                    live.push_back((place, len));
                } else if let Some((place, len)) = live.pop_front() {
                    assert_eq!(receiver.take(len), place);
                    receiver.release();
                    if receiver.owes_credit() {
                        receiver.mark_reported();
                        credit = receiver.credit();
                    }
                } else {
                    assert!(sender.fits(MAX_FRAME, credit));
                }
            }
        }
    }
}
