//! Copies a long frame into a ring, with ordinary stores or with streaming stores that bypass the writer's cache.
//!
//! If the two cores share a cache, ordinary stores are fastest. If they do not, as on two sockets or two chiplets, each
//! line must first be taken back from the reader, and stores that stream to memory take a fraction of the time. Ranks
//! move, and virtual machines hide the layout, so the writer times one frame of each kind now and then.

#![allow(unsafe_code)]

use std::time::Instant;

/// Shorter frames always go through the cache.
pub const LONG_FROM: usize = 2048;
/// The time of a shorter copy says little, since its stores are still on their way.
const TIMED_FROM: usize = 12 * 1024;
/// The frames until the next trial, after a trial that confirms the choice and after one that contradicts it.
const SETTLED: u32 = 128;
const DOUBTFUL: u32 = 2;
/// This many contradicting trials in a row change the choice. A single one may have been slowed by an interrupt.
const DOUBTS: u8 = 3;
/// Streaming slows the reader, so it must save the writer this many nanoseconds a byte. It saves up to 0.1 with a
/// shared cache, and 0.2 to 0.5 without. A ratio would not do, because a cold source adds the same to both copies.
const MARGIN: f32 = 0.13;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trial {
    /// The next trial begins after this many more frames.
    In(u32),
    /// An ordinary copy has taken this many nanoseconds per byte, and a streaming copy is timed next.
    After(f32),
}

/// The kind of store that one ring's writer uses, and the state of its timing.
pub struct Copier {
    streams: bool,
    doubts: u8,
    trial: Trial,
}

impl Default for Copier {
    fn default() -> Self {
        // The first lap of a ring only shows the cost of its page faults.
        Self { streams: false, doubts: 0, trial: Trial::In(16) }
    }
}

impl Copier {
    /// Copies `body`. A release store that follows publishes it.
    ///
    /// # Safety
    /// `to` has room for `body`, and nobody else uses it meanwhile.
    #[inline(never)]
    pub unsafe fn copy(&mut self, body: &[u8], to: *mut u8) {
        // SAFETY: by this function's contract.
        let copy = |streams| unsafe {
            if streams { stream(body, to) } else { to.copy_from_nonoverlapping(body.as_ptr(), body.len()) }
        };
        let timed = |streams| {
            let start = Instant::now();
            copy(streams);
            start.elapsed().as_nanos() as f32 / body.len() as f32
        };
        match self.trial {
            _ if body.len() < TIMED_FROM => copy(self.streams),
            Trial::In(0) => self.trial = Trial::After(timed(false)),
            Trial::In(frames) => {
                self.trial = Trial::In(frames - 1);
                copy(self.streams);
            }
            Trial::After(cached) => self.judge(cached, timed(true)),
        }
    }

    pub fn streams(&self) -> bool {
        self.streams
    }

    /// Begins a trial with the next long frame.
    pub fn retime_copies(&mut self) {
        self.trial = Trial::In(0);
    }

    fn judge(&mut self, cached: f32, streamed: f32) {
        self.doubts = if (cached > streamed + MARGIN) == self.streams { 0 } else { self.doubts + 1 };
        if self.doubts == DOUBTS {
            (self.streams, self.doubts) = (!self.streams, 0);
        }
        self.trial = Trial::In(if self.doubts == 0 { SETTLED } else { DOUBTFUL });
    }
}

/// # Safety
/// As [`Copier::copy`].
#[cfg(target_arch = "x86_64")]
unsafe fn stream(body: &[u8], to: *mut u8) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    let (head, rest) = body.split_at(to.align_offset(64).min(body.len()));
    let (lines, tail) = rest.as_chunks::<64>();
    // SAFETY: the three parts cover `body`, and the lines start at a line of `to`. Every x86-64 has SSE2.
    unsafe {
        to.copy_from_nonoverlapping(head.as_ptr(), head.len());
        let aligned = to.add(head.len()).cast::<__m128i>();
        for (index, line) in lines.iter().enumerate() {
            for quarter in 0..4 {
                let bytes = _mm_loadu_si128(line.as_ptr().cast::<__m128i>().add(quarter));
                _mm_stream_si128(aligned.add(4 * index + quarter), bytes);
            }
        }
        to.add(body.len() - tail.len()).copy_from_nonoverlapping(tail.as_ptr(), tail.len());
        // A release store alone does not order streaming stores.
        _mm_sfence();
    }
}

/// # Safety
/// As [`Copier::copy`].
#[cfg(not(target_arch = "x86_64"))]
unsafe fn stream(body: &[u8], to: *mut u8) {
    // SAFETY: by this function's contract.
    unsafe { to.copy_from_nonoverlapping(body.as_ptr(), body.len()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streamed_copy_is_exact_at_every_alignment() {
        let source: Vec<u8> = (0..400).map(|index| (index % 251 + 1) as u8).collect();
        for (shift, len) in (0..64).flat_map(|shift| (0..300).map(move |len| (shift, len))) {
            let (body, mut target) = (&source[len % 64..][..len], [0; 400]);
            // SAFETY: the target has room.
            unsafe { stream(body, target.as_mut_ptr().add(shift)) };
            assert_eq!(target[..], [&[0; 400][..shift], body, &[0; 400][shift + len..]].concat());
        }
    }

    #[test]
    fn only_several_trials_in_a_row_change_the_choice() {
        let (mut copier, near, far) = (Copier::default(), 1.0, 4.0);
        let choices = [far, far, near, far, far, far, near, far, near, near, near].map(|cached| {
            copier.judge(cached, 1.0);
            u8::from(copier.streams)
        });
        assert_eq!(choices, [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 0]);
        assert_eq!(copier.trial, Trial::In(SETTLED));
    }
}
