//! A one-way pipe of frames between two processes.
//!
//! ```text
//! | consumed | share | cells: 128 bytes each | bulk bytes |
//! ```
//!
//! 1. Each frame takes one cell, which starts with a stamp: the frame's number, kind, shift and length.
//! 2. A short frame lies in its cell, so it costs one cache line, or two adjacent ones that processors fetch together. A
//!    long frame lies in the bulk area, where both sides find it by the same rule.
//! 3. The writer stores the stamp last, and the reader polls it.
//! 4. The reader publishes how much it has consumed. The writer reads that only when it runs out of room.

#![allow(unsafe_code)]

use super::{
    copier::{self, Copier},
    share::Share,
};
use crate::{
    Result,
    error::ensure,
    fabric::{prefetch_for_store, software::Wire},
    sync::{AtomicU64, Ordering, shared_word},
};
use std::{mem, ops::Range};

pub const LINE: usize = 64;
const CELL: usize = 2 * LINE;
const INLINE: usize = CELL - 8;
const CELLS: u64 = 256;
/// The offset of the share. It is not in the cache line of `consumed`, which the reader writes for every frame.
const SHARE: usize = 128;
const HEADER: usize = SHARE + Share::SIZE.next_multiple_of(128);

/// Long transfers move in steps of this size, so that the writer's copy and the reader's overlap. Two fit any ring.
pub const MAX_FRAME: usize = 16 * 1024 + LINE;
/// The longest frame in a large ring.
const LARGE_FRAME: usize = 32 * 1024 + LINE;
/// From this length on, a frame is shifted so that its body is aligned as its source is. That makes both copies faster.
const ALIGNED_FROM: usize = 1024;

/// Frames of up to this length wrap around after the first [`FRONT`] bytes of the bulk area, so that a stream of them
/// touches few pages.
const SHORT: u64 = 512 + LINE as u64;
const FRONT: u64 = 64 * 1024;

/// After each frame the writer prefetches the cell that lies this many frames ahead, which the reader does not poll yet.
const CELLS_AHEAD: u64 = 4;
/// After a frame of up to this length, it also prefetches the place of the next frame in the bulk area.
const EAGER_PREFETCH: usize = 2048 + LINE;
/// For longer frames that would slow a stream down, so the writer prefetches while its rank waits. It covers as many bytes
/// as it has written since the last wait, up to this limit.
const IDLE_PREFETCH: u64 = 128 * 1024;
/// The bytes that are prefetched in one idle pass.
const PREFETCH_STEP: u64 = 1024;

/// Takes the bytes for one idle pass off the front of those that are still to be prefetched.
pub fn next_step(to_prefetch: &mut Range<u64>) -> Range<u64> {
    let end = to_prefetch.end.min(to_prefetch.start + PREFETCH_STEP);
    mem::replace(&mut to_prefetch.start, end)..end
}

/// The bytes of a ring with a bulk area of `bulk` bytes.
pub const fn ring_size(bulk: usize) -> usize {
    HEADER + CELLS as usize * CELL + bulk
}

/// One side's place in the ring.
#[derive(Clone)]
struct Cursor {
    base: *mut u8,
    /// The length of the bulk area, which is a power of two.
    bulk: u64,
    /// The frames and the bulk bytes that this side has passed so far.
    frames: u64,
    bytes: u64,
}

impl Cursor {
    /// The `frames` and `bytes` that the reader has published.
    #[inline]
    fn consumed(&self) -> [&AtomicU64; 2] {
        // SAFETY: the ring's first bytes, aligned and mapped for as long as the cursor lives.
        unsafe { [shared_word(self.base), shared_word(self.base.add(8))] }
    }

    #[inline]
    fn share(&self) -> Share {
        // SAFETY: it lies in the ring, and the ring's ends are its two sides.
        unsafe { Share::new(self.base.add(SHARE)) }
    }

    #[inline]
    fn cell(&self) -> *mut u8 {
        self.base.wrapping_add(HEADER + (self.frames % CELLS) as usize * CELL)
    }

    #[inline]
    fn stamp(&self) -> &AtomicU64 {
        // SAFETY: each cell of the ring starts with an aligned word.
        unsafe { shared_word(self.cell()) }
    }

    #[inline]
    fn max_frame(&self) -> usize {
        if self.bulk >= 256 * 1024 { LARGE_FRAME } else { MAX_FRAME }
    }

    /// Where the next long frame lies, `shift` bytes into a cache line, and the byte count after it. A frame never
    /// wraps around the end.
    #[inline]
    fn place(&self, len: usize, shift: usize) -> (*mut u8, u64) {
        let len = (shift + len).next_multiple_of(LINE) as u64;
        let offset = self.bytes & (self.bulk - 1);
        let end = if len <= SHORT && offset <= FRONT { FRONT.min(self.bulk) } else { self.bulk };
        let start = if offset + len > end { self.bytes + self.bulk - offset } else { self.bytes };
        (self.base.wrapping_add(ring_size((start & (self.bulk - 1)) as usize) + shift), start + len)
    }
}

/// The writing end.
pub struct Writer {
    at: Cursor,
    /// What `consumed` held when it was last read.
    seen: [u64; 2],
    /// The frames that must be consumed before the reader's memory shows all that was sent.
    unapplied: u64,
    copier: Copier,
    /// `LINE - 1`, or 0 if a frame's place must not depend on the address of its source.
    shift_mask: usize,
    /// The byte count at the rank's last wait, and the bytes that are still to be prefetched.
    waited_at: u64,
    to_prefetch: Range<u64>,
}

impl Writer {
    /// # Safety
    /// `base` is a zeroed, aligned ring of [`ring_size`]`(bulk)` bytes with no other writer, and outlives the result.
    pub unsafe fn new(base: *mut u8, bulk: usize) -> Self {
        let at = Cursor { base, bulk: bulk as u64, frames: 0, bytes: 0 };
        Self {
            at,
            seen: [0; 2],
            unapplied: 0,
            copier: Copier::default(),
            shift_mask: LINE - 1,
            waited_at: 0,
            to_prefetch: 0..0,
        }
    }

    /// Makes the room that frames take independent of where their sources lie, so that a simulation replays exactly.
    pub fn ignore_alignment(&mut self) {
        self.shift_mask = 0;
    }

    /// The cell that the next frame takes.
    #[inline]
    pub fn next_cell(&self) -> *mut u8 {
        self.at.cell()
    }

    /// Where this end publishes its long writes.
    #[inline]
    pub fn share(&self) -> Share {
        self.at.share()
    }

    /// Times both kinds of store again, with the next long frames.
    pub fn retime_copies(&mut self) {
        self.copier.retime_copies();
    }

    fn refresh(&mut self) {
        // Pairs with `Reader::release`: the reader is done with those frames, and what they changed is visible.
        self.seen = self.at.consumed().map(|count| count.load(Ordering::Acquire));
    }

    /// Whether the reader has carried out every frame that changes its memory.
    #[inline]
    pub fn is_applied(&mut self) -> bool {
        self.has_consumed(self.unapplied)
    }

    #[inline]
    pub fn has_consumed(&mut self, frames: u64) -> bool {
        self.seen[0] >= frames || {
            self.refresh();
            self.seen[0] >= frames
        }
    }

    /// The number of frames up to the last one that changes the reader's memory.
    #[inline]
    pub fn unapplied(&self) -> u64 {
        self.unapplied
    }

    /// Whether a frame that changes the reader's memory may still lie in the ring.
    pub fn has_unapplied(&self) -> bool {
        self.at.consumed()[0].load(Ordering::Relaxed) < self.unapplied
    }

    /// Prefetches the cache lines that later frames will take, if they too have `len` bytes.
    #[inline(always)]
    fn prefetch_ahead(&self, len: usize) {
        let cell = Cursor { frames: self.at.frames + CELLS_AHEAD, ..self.at }.cell();
        prefetch_for_store(cell);
        if len > INLINE && len <= EAGER_PREFETCH {
            let next = self.at.base.wrapping_add(ring_size((self.at.bytes & (self.at.bulk - 1)) as usize));
            (0..len).step_by(LINE).for_each(|offset| prefetch_for_store(next.wrapping_add(offset)));
        } else if len <= INLINE && 8 + len > LINE {
            prefetch_for_store(cell.wrapping_add(LINE));
        }
    }

    /// Prefetches some cache lines of the next frames. It is called when the rank has nothing to do.
    #[inline(always)]
    pub fn prefetch_while_idle(&mut self) {
        if self.waited_at != self.at.bytes || !self.to_prefetch.is_empty() {
            self.prefetch_step();
        }
    }

    #[inline(never)]
    fn prefetch_step(&mut self) {
        let Cursor { base, bulk, .. } = self.at;
        let lines = self.next_prefetch().step_by(LINE);
        lines.for_each(|at| prefetch_for_store(base.wrapping_add(ring_size((at & (bulk - 1)) as usize))));
    }

    /// The next bytes to prefetch. They never include any that the reader has yet to consume.
    fn next_prefetch(&mut self) -> Range<u64> {
        let bytes = self.at.bytes;
        let written = bytes - mem::replace(&mut self.waited_at, bytes);
        if written > 0 {
            // Streaming stores would only have to evict the lines again.
            let is_worth = written > EAGER_PREFETCH as u64 && !self.copier.streams();
            let end = bytes + if is_worth { written.min(IDLE_PREFETCH) } else { 0 };
            if !self.fits(end) {
                self.refresh();
            }
            self.to_prefetch = bytes..end.min(self.seen[1].wrapping_add(self.at.bulk));
        }
        next_step(&mut self.to_prefetch)
    }

    #[inline]
    fn fits(&self, bytes: u64) -> bool {
        self.at.frames.wrapping_sub(self.seen[0]) < CELLS && bytes.wrapping_sub(self.seen[1]) <= self.at.bulk
    }
}

impl Wire for Writer {
    #[inline]
    fn max_frame(&self) -> usize {
        self.at.max_frame()
    }

    /// Steps are short, because the reader is idle during the first one and the writer during the last.
    #[inline]
    fn step(&self, len: usize) -> usize {
        (len / 8).next_multiple_of(4096).max(16 * 1024)
    }

    #[inline(always)]
    fn send(&mut self, kind: u8, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        assert!(len <= MAX_FRAME || len <= self.max_frame());
        let shift =
            if len < ALIGNED_FROM { 0 } else { body.as_ptr().addr().wrapping_sub(head.len()) & self.shift_mask };
        let (to, bytes) =
            if len <= INLINE { (self.at.cell().wrapping_add(8), self.at.bytes) } else { self.at.place(len, shift) };
        if !self.fits(bytes) {
            self.refresh();
            if !self.fits(bytes) {
                return false;
            }
        }
        // SAFETY: `fits` showed that the reader is done with these bytes of the ring.
        unsafe {
            crate::fabric::copy(head.as_ptr(), to, head.len());
            match body.len() {
                ..copier::LONG_FROM => crate::fabric::copy(body.as_ptr(), to.add(head.len()), body.len()),
                _ => self.copier.copy(body, to.add(head.len())),
            }
        }
        let stamp = (self.at.frames + 1) << 32 | u64::from(kind) << 24 | (shift << 18 | len) as u64;
        // Pairs with the load in `Reader::is_ready`.
        self.at.stamp().store(stamp, Ordering::Release);
        (self.at.frames, self.at.bytes) = (self.at.frames + 1, bytes);
        self.prefetch_ahead(len);
        if crate::fabric::software::changes_memory(kind) {
            self.unapplied = self.at.frames;
        }
        true
    }
}

/// The reading end. A clone can read ahead without consuming anything.
#[derive(Clone)]
pub struct Reader(Cursor);

impl Reader {
    /// # Safety
    /// As [`Writer::new`], with no other reader.
    pub unsafe fn new(base: *mut u8, bulk: usize) -> Self {
        Self(Cursor { base, bulk: bulk as u64, frames: 0, bytes: 0 })
    }

    /// Where the other end publishes its long writes.
    #[inline]
    pub fn share(&self) -> Share {
        self.0.share()
    }

    /// Whether a frame is waiting.
    #[inline]
    pub fn is_ready(&self) -> bool {
        // Pairs with the store in `Writer::send`.
        self.0.stamp().load(Ordering::Acquire) >> 32 == (self.0.frames + 1) & 0xffff_ffff
    }

    /// The kind and bytes of the frame that [`Reader::is_ready`] saw. They stay valid until [`Reader::release`].
    #[inline(always)]
    pub fn take(&mut self) -> Result<(u8, *const [u8])> {
        let stamp = self.0.stamp().load(Ordering::Relaxed);
        let len = (stamp & 0x3_ffff) as usize;
        let mut from = self.0.cell().wrapping_add(8);
        if len > INLINE {
            ensure!(len <= self.0.max_frame(), Internal, "a frame of {len} bytes in shared memory");
            (from, self.0.bytes) = self.0.place(len, (stamp >> 18) as usize % LINE);
        }
        self.0.frames += 1;
        Ok(((stamp >> 24) as u8, std::ptr::slice_from_raw_parts(from, len)))
    }

    /// Gives the frames taken back to the writer.
    #[inline]
    pub fn release(&self) {
        // Pairs with `Writer::refresh`.
        self.0.consumed()[1].store(self.0.bytes, Ordering::Release);
        self.0.consumed()[0].store(self.0.frames, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_of_every_size_cross_whole_and_in_order() {
        const BULK: usize = 64 * 1024;
        let mut memory = vec![0u64; ring_size(BULK) / 8];
        let base = memory.as_mut_ptr().expose_provenance();
        let frame = |n: usize| vec![n as u8; n * n * 31 % if n.is_multiple_of(3) { MAX_FRAME } else { 100 }];
        std::thread::scope(|scope| {
            scope.spawn(|| {
                // SAFETY: `memory` is a zeroed ring and outlives the scope.
                let mut writer = unsafe { Writer::new(base as *mut u8, BULK) };
                for n in 0..3000 {
                    while !writer.send(n as u8, &[], &frame(n)) {
                        std::thread::yield_now();
                    }
                }
            });
            // SAFETY: as above.
            let mut reader = unsafe { Reader::new(base as *mut u8, BULK) };
            for n in 0..3000 {
                while !reader.is_ready() {
                    std::thread::yield_now();
                }
                let (kind, bytes) = reader.take().unwrap();
                // SAFETY: the frame is not released yet.
                assert_eq!((kind, unsafe { &*bytes }), (n as u8, &frame(n)[..]));
                reader.release();
            }
        });
    }

    #[test]
    fn a_waiting_writer_prefetches_as_much_as_it_last_wrote_and_no_unread_line() {
        const BULK: u64 = 64 * 1024;
        let mut memory = vec![0u64; ring_size(BULK as usize) / 8];
        let base = memory.as_mut_ptr().cast();
        // SAFETY: `memory` is a zeroed ring and outlives both ends.
        let (mut writer, mut reader) = unsafe { (Writer::new(base, BULK as usize), Reader::new(base, BULK as usize)) };
        let mut prefetched_after = |frames: usize, len: usize| {
            (0..frames).for_each(|_| assert!(writer.send(1, &[], &vec![0; len])));
            let steps: Vec<_> =
                std::iter::repeat_with(|| writer.next_prefetch()).take_while(|s| !s.is_empty()).collect();
            assert!(steps.iter().all(|step| step.end - step.start <= PREFETCH_STEP));
            (writer.at.bytes, steps.first().zip(steps.last()).map(|(first, last)| first.start..last.end))
        };
        let (bytes, prefetched) = prefetched_after(1, 8000);
        assert_eq!(prefetched, Some(bytes..2 * bytes));
        assert_eq!(prefetched_after(0, 0).1, None);
        assert_eq!(prefetched_after(1, 500).1, None);
        let (bytes, prefetched) = prefetched_after(4, 8000);
        assert_eq!(prefetched, Some(bytes..BULK));

        while reader.is_ready() {
            reader.take().unwrap();
        }
        reader.release();
        let (later, prefetched) = prefetched_after(2, 8000);
        assert_eq!(prefetched, Some(later..2 * later - bytes));
        assert!(2 * later - bytes > BULK);
    }

    #[test]
    fn short_frames_stay_in_the_front_and_never_overwrite_unread_ones() {
        const BULK: usize = 512 * 1024;
        let mut memory = vec![0u64; ring_size(BULK) / 8];
        let base = memory.as_mut_ptr().cast();
        // SAFETY: `memory` is a zeroed ring and outlives both ends.
        let (mut writer, mut reader) = unsafe { (Writer::new(base, BULK), Reader::new(base, BULK)) };
        let mut stream = |longest: usize| {
            let frame = |n: usize| vec![n as u8 | 1; n * 37 % if n.is_multiple_of(50) { longest } else { 512 }];
            let mut sent = 0;
            for read in 0..20_000 {
                while sent < 20_000 && writer.send(1, &[], &frame(sent)) {
                    sent += 1;
                }
                assert!(reader.is_ready());
                // SAFETY: the frame is not released yet.
                assert_eq!(unsafe { &*reader.take().unwrap().1 }, frame(read));
                reader.release();
            }
        };
        stream(512);
        // SAFETY: the rest of the ring, which nothing writes now.
        let rest = unsafe { std::slice::from_raw_parts(base.add(ring_size(FRONT as usize)), BULK - FRONT as usize) };
        assert!(rest.iter().all(|&byte| byte == 0));
        stream(MAX_FRAME);
    }

    /// Shared memory, verbs and libfabric all hand their frames to [`Software`].
    #[test]
    fn mangled_frames_touch_nothing_outside_a_region_or_a_reply() {
        use crate::fabric::{Local, Op, Regions, Remote, software::Software};
        const BULK: usize = 64 * 1024;
        const GUARD: u64 = 0x5a5a_5a5a_5a5a_5a5a;
        let (random, peer) = (&mut fastrand::Rng::with_seed(1), crate::Rank(1));
        let (mut ring, mut memory) = (vec![0u64; ring_size(BULK) / 8], [[GUARD; 16]; 5]);
        let (mut regions, base, mut refused) = (Regions::default(), ring.as_mut_ptr().cast::<u8>(), 0);
        let [_, region, _, reply, _] = memory.each_mut().map(|part| part.as_mut_ptr());
        // SAFETY: `ring` and `memory` outlive all that is made here, and each case zeroes the cells that it may reach.
        unsafe {
            let at =
                Remote { software: regions.insert(region.cast(), 128), offset: 24, ..bytemuck::Zeroable::zeroed() };
            let local = Local::new(reply.cast(), 104);
            let operations = [
                Op::Write { from: local, to: at },
                Op::Signal { at, value: 1 },
                Op::Read { into: local, from: at },
                Op::CompareSwap { at, expected: 1, value: 2, result: reply.add(15) },
                Op::FetchAdd { at, value: 3, result: reply.add(15) },
                Op::Flush,
            ];
            for _ in 0..crate::fuzz::cases(10_000) {
                base.write_bytes(0, ring_size(256));
                let (mut writer, mut reader) = (Writer::new(base, BULK), Reader::new(base, BULK));
                let (mut software, mut events) = (Software::default(), Default::default());
                operations.iter().for_each(|op| _ = software.post(&mut writer, op, 1));
                // The rank is its own peer, so the replies come this way too.
                let mut step = || {
                    let place = [reader.0.cell(), reader.0.place(CELL, 0).0][usize::from(random.u8(..4) == 0)];
                    let head = std::slice::from_raw_parts_mut(place, 40);
                    if random.u8(..6) == 0 {
                        crate::fuzz::mangled(head, random).iter().zip(head).for_each(|(from, to)| *to = *from);
                    }
                    ensure!(reader.is_ready(), Transport, "the ring is empty");
                    let (kind, frame) = reader.take()?;
                    assert!(frame.addr() + frame.len() <= base.addr() + ring_size(BULK));
                    software.apply(kind, &*frame, peer, &regions, &mut events)?;
                    software.pump(&mut writer, peer, &regions, &mut events)
                };
                let end = std::iter::repeat_with(&mut step).find_map(Result::err).unwrap();
                refused += u32::from(end.kind() == crate::ErrorKind::Internal);
            }
        }
        assert!(refused > 1000 && memory[1] != [GUARD; 16] && memory[3] != [GUARD; 16], "{refused}");
        assert_eq!([memory[0], memory[2], memory[4]], [[GUARD; 16]; 3]);
    }
}
