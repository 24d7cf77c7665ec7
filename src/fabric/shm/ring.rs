//! A one-way pipe of frames between two processes.
//!
//! ```text
//! | consumed | share | cells: 128 bytes each | bulk bytes | as many for migratory buffers |
//! ```
//!
//! 1. Each frame takes one cell, which starts with a stamp: the frame's number, place, kind, shift and length.
//! 2. A short frame lies in its cell, so it costs one cache line, or two adjacent ones that processors fetch together. A
//!    long frame lies in a [migratory buffer](super::migratory) if the writer holds one. Otherwise it lies in the bulk
//!    area, where both sides find it by the same rule.
//! 3. The writer stores the stamp last, and the reader polls it.
//! 4. The reader publishes how much it has consumed. The writer reads that only when it runs out of room.

#![allow(unsafe_code)]

use super::{
    copier::{self, Copier},
    migratory::{Migratory, Units},
    share::Share,
};
use crate::{
    Result,
    datatype::copy_bytes,
    error::{ensure, error},
    fabric::{prefetch_for_load, prefetch_for_store, software},
    sync::{AtomicU64, Ordering, shared_word},
};
use std::{mem, ops::Range};

pub const LINE: usize = 64;
const CELL: usize = 2 * LINE;
const INLINE: usize = CELL - 8;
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

/// The cells of a ring with a bulk area of `bulk` bytes. A longer burst of frames waits in the sender's backlog.
const fn cells(bulk: usize) -> usize {
    if bulk > 128 << 10 { bulk / 512 } else { 256 }
}

/// The offset in a ring of a byte of its bulk area.
const fn in_bulk(cells: usize, offset: usize) -> usize {
    HEADER + cells * CELL + offset
}

/// The bytes of a ring with a bulk area of `bulk` bytes.
pub const fn ring_size(bulk: usize) -> usize {
    in_bulk(cells(bulk), 2 * bulk)
}

/// Where the fields of a stamp begin. The length comes first. The place is 0, or one more than the first migratory unit.
const SHIFT_AT: u32 = 18;
const KIND_AT: u32 = 24;
const PLACE_AT: u32 = 32;
const NUMBER_AT: u32 = 42;

/// One side's place in the ring.
#[derive(Clone)]
struct Cursor {
    base: *mut u8,
    /// The length of the bulk area, which is a power of two.
    bulk: u64,
    /// So is the number of cells.
    cells: u64,
    /// The frames and the bulk bytes that this side has passed so far.
    frames: u64,
    bytes: u64,
}

impl Cursor {
    fn new(base: *mut u8, bulk: usize) -> Self {
        Self { base, bulk: bulk as u64, cells: cells(bulk) as u64, frames: 0, bytes: 0 }
    }

    /// The address of a byte of the bulk area, by its number among all that pass through there.
    #[inline(always)]
    fn bulk_byte(&self, number: u64) -> *mut u8 {
        self.base.wrapping_add(in_bulk(self.cells as usize, (number & (self.bulk - 1)) as usize))
    }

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

    fn migratory_area(&self) -> (*mut u8, usize) {
        (self.base.wrapping_add(in_bulk(self.cells as usize, self.bulk as usize)), self.bulk as usize)
    }

    #[inline]
    fn cell(&self) -> *mut u8 {
        self.base.wrapping_add(HEADER + (self.frames & (self.cells - 1)) as usize * CELL)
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
        (self.bulk_byte(start).wrapping_add(shift), start + len)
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
    migratory: Migratory,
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
        let at = Cursor::new(base, bulk);
        Self {
            at,
            seen: [0; 2],
            unapplied: 0,
            copier: Copier::default(),
            migratory: Migratory::default(),
            shift_mask: LINE - 1,
            waited_at: 0,
            to_prefetch: 0..0,
        }
    }

    /// Begins to use migratory buffers, with the peer whose ring `reader` reads. One of the two ranks `is_lower`.
    pub fn pair_with(&mut self, reader: &Reader, is_lower: bool) {
        self.migratory = Migratory::new(self.at.migratory_area(), reader.0.migratory_area(), is_lower);
    }

    /// Takes over the buffer of a frame of the peer's, which nothing reads any more.
    #[inline(always)]
    pub fn inherit(&mut self, units: Units) {
        self.migratory.gain(units);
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
            let next = self.at.bulk_byte(self.at.bytes);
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
        let lines = self.next_prefetch().step_by(LINE);
        lines.for_each(|at| prefetch_for_store(self.at.bulk_byte(at)));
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
        self.at.frames.wrapping_sub(self.seen[0]) < self.at.cells && bytes.wrapping_sub(self.seen[1]) <= self.at.bulk
    }

    /// The most bytes of one frame.
    #[inline]
    pub fn max_frame(&self) -> usize {
        self.at.max_frame()
    }

    /// Copies the frame of `kind`, `head` and `body` into the ring, or returns false if there is no room now.
    #[inline(always)]
    pub fn send(&mut self, kind: u8, head: &[u8], body: &[u8]) -> bool {
        self.write(
            kind,
            head,
            (body.len(), body.as_ptr().addr()),
            #[inline(always)]
            // SAFETY: `write` gives room for the body.
            |to, copier| unsafe {
                match copier {
                    Some(copier) if body.len() >= copier::LONG_FROM => copier.copy(body, to),
                    _ => copy_bytes(body.as_ptr(), to, body.len()),
                }
            },
        )
    }

    /// As [`Writer::send`], for a body of `len` bytes that `fill` writes in its place.
    #[inline(always)]
    pub fn send_with(&mut self, kind: u8, head: &[u8], len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        // SAFETY: `write` gives room for the body, which is this side's alone for now.
        self.write(kind, head, (len, 0), |to, _| fill(unsafe { std::slice::from_raw_parts_mut(to, len) }))
    }

    /// Sends a frame whose body has so many bytes, and is best aligned as that address is. `fill` gets the body's place,
    /// and the copier if that lies in the bulk area.
    #[inline(always)]
    fn write(
        &mut self,
        kind: u8,
        head: &[u8],
        (body, address): (usize, usize),
        fill: impl FnOnce(*mut u8, Option<&mut Copier>),
    ) -> bool {
        let len = head.len() + body;
        assert!(len <= MAX_FRAME || len <= self.max_frame());
        if !self.has_room(self.at.bytes) {
            return false;
        }
        let shift = if len < ALIGNED_FROM { 0 } else { address.wrapping_sub(head.len()) & self.shift_mask };
        let (to, place, is_bulk) = if len <= INLINE {
            if 8 + len > LINE {
                prefetch_for_store(self.at.cell().wrapping_add(LINE));
            }
            (self.at.cell().wrapping_add(8), 0, false)
        } else if let Some((units, start)) = self.migratory.take(shift + len) {
            (start.wrapping_add(shift), units.first() as u64 + 1, false)
        } else {
            let (to, bytes) = self.at.place(len, shift);
            if !self.has_room(bytes) {
                return false;
            }
            self.at.bytes = bytes;
            (to, 0, true)
        };
        // SAFETY: the reader is done with these bytes of the ring, or this rank has held the migratory buffer.
        unsafe { copy_bytes(head.as_ptr(), to, head.len()) };
        fill(to.wrapping_add(head.len()), is_bulk.then_some(&mut self.copier));
        let shape = u64::from(kind) << KIND_AT | (shift << SHIFT_AT | len) as u64;
        let stamp = (self.at.frames + 1) << NUMBER_AT | place << PLACE_AT | shape;
        // Pairs with the load in `Reader::is_ready`.
        self.at.stamp().store(stamp, Ordering::Release);
        self.at.frames += 1;
        self.prefetch_ahead(if place == 0 { len } else { 0 });
        if software::changes_memory(kind) {
            self.unapplied = self.at.frames;
        }
        true
    }

    #[inline(always)]
    fn has_room(&mut self, bytes: u64) -> bool {
        self.fits(bytes) || {
            self.refresh();
            self.fits(bytes)
        }
    }
}

/// A frame that has been taken from a ring.
pub struct Frame {
    pub kind: u8,
    pub bytes: *const [u8],
    /// Its migratory buffer, for [`Writer::inherit`].
    pub units: Units,
}

/// The reading end. A clone can read ahead without consuming anything.
#[derive(Clone)]
pub struct Reader(Cursor);

impl Reader {
    /// # Safety
    /// As [`Writer::new`], with no other reader.
    pub unsafe fn new(base: *mut u8, bulk: usize) -> Self {
        Self(Cursor::new(base, bulk))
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
        self.0.stamp().load(Ordering::Acquire) >> NUMBER_AT == (self.0.frames + 1) & u64::MAX >> NUMBER_AT
    }

    /// Polls up to `polls` times, and says whether a frame is waiting. It fetches both lines of the cell, so that they
    /// cross together.
    #[inline(always)]
    pub fn poll(&self, polls: u32) -> bool {
        (0..polls).any(|poll| {
            if poll > 0 {
                std::hint::spin_loop();
            }
            prefetch_for_load(self.0.cell().wrapping_add(LINE));
            self.is_ready()
        })
    }

    /// The kind of the frame that [`Reader::is_ready`] saw.
    #[inline]
    pub fn next_kind(&self) -> u8 {
        (self.0.stamp().load(Ordering::Relaxed) >> KIND_AT) as u8
    }

    /// The frame that [`Reader::is_ready`] saw. `writer` leads to the same peer. The bytes stay valid until
    /// [`Reader::release`], or until the writer inherits them.
    #[inline(always)]
    pub fn take(&mut self, writer: &Writer) -> Result<Frame> {
        let stamp = self.0.stamp().load(Ordering::Relaxed);
        let len = stamp as usize % (1 << SHIFT_AT);
        let (mut from, mut units) = (self.0.cell().wrapping_add(8), Units::default());
        if len > INLINE {
            ensure!(len <= self.0.max_frame(), Internal, "a frame of {len} bytes in shared memory");
            let (place, shift) = ((stamp % (1 << NUMBER_AT)) >> PLACE_AT, (stamp >> SHIFT_AT) as usize % LINE);
            match (place as usize).checked_sub(1) {
                None => (from, self.0.bytes) = self.0.place(len, shift),
                Some(first) => {
                    let found = writer.migratory.locate(first, shift + len);
                    (units, from) = found.ok_or_else(|| error!(Internal, "a frame lies outside shared memory"))?;
                    let claimed = if writer.migratory.claims_lines { shift + len } else { 0 };
                    (0..claimed).step_by(LINE).for_each(|offset| prefetch_for_store(from.wrapping_add(offset)));
                    from = from.wrapping_add(shift);
                }
            }
        }
        self.0.frames += 1;
        Ok(Frame { kind: (stamp >> KIND_AT) as u8, bytes: std::ptr::slice_from_raw_parts(from, len), units })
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

    impl software::Wire for Writer {
        fn max_frame(&self) -> usize {
            self.max_frame()
        }

        fn send(&mut self, kind: u8, head: &[u8], body: &[u8]) -> bool {
            self.send(kind, head, body)
        }
    }

    #[test]
    fn frames_in_both_directions_cross_whole_and_need_no_bulk_area_while_they_balance() {
        const BULK: usize = 64 * 1024;
        let mut memory = [(); 2].map(|()| vec![0u64; ring_size(BULK) / 8]);
        let bases = memory.each_mut().map(|ring| ring.as_mut_ptr().cast::<u8>());
        // SAFETY: `memory` is two zeroed rings, and outlives all ends.
        let mut ends =
            [0, 1].map(|side| unsafe { (Writer::new(bases[side], BULK), Reader::new(bases[1 - side], BULK)) });
        ends.iter_mut().zip([true, false]).for_each(|((writer, reader), is_lower)| writer.pair_with(reader, is_lower));
        let frame =
            |side: usize, n: usize| vec![(2 * n + side) as u8; if n < 200 { 9000 } else { n * n * 31 % MAX_FRAME }];
        let (random, mut sent, mut read) = (&mut fastrand::Rng::with_seed(1), [0; 2], [0; 2]);
        let mut step = |side: usize, sends: bool| {
            let (writer, reader) = &mut ends[side];
            if sends {
                sent[side] += usize::from(writer.send(1, &[], &frame(side, sent[side])));
            } else if reader.is_ready() {
                let Frame { bytes, units, .. } = reader.take(writer).unwrap();
                // SAFETY: the frame is not released yet.
                assert_eq!(unsafe { &*bytes }, frame(1 - side, read[side]));
                read[side] += 1;
                reader.release();
                writer.inherit(units);
            }
            writer.at.bytes
        };
        for _ in 0..200 {
            assert_eq!([step(0, true), step(1, true), step(0, false), step(1, false)], [0; 4]);
        }
        let bulk_bytes = (0..10_000).map(|_| step(random.usize(..2), random.bool())).max();
        assert!(bulk_bytes > Some(BULK as u64) && read[0].min(read[1]) > 2000);
    }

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
            let (mut reader, unpaired) =
                unsafe { (Reader::new(base as *mut u8, BULK), Writer::new(base as *mut u8, BULK)) };
            for n in 0..3000 {
                while !reader.is_ready() {
                    std::thread::yield_now();
                }
                let Frame { kind, bytes, .. } = reader.take(&unpaired).unwrap();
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
        let prefetched_after = |writer: &mut Writer, frames: usize, len: usize| {
            (0..frames).for_each(|_| assert!(writer.send(1, &[], &vec![0; len])));
            let steps: Vec<_> =
                std::iter::repeat_with(|| writer.next_prefetch()).take_while(|s| !s.is_empty()).collect();
            assert!(steps.iter().all(|step| step.end - step.start <= PREFETCH_STEP));
            (writer.at.bytes, steps.first().zip(steps.last()).map(|(first, last)| first.start..last.end))
        };
        let (bytes, prefetched) = prefetched_after(&mut writer, 1, 8000);
        assert_eq!(prefetched, Some(bytes..2 * bytes));
        assert_eq!(prefetched_after(&mut writer, 0, 0).1, None);
        assert_eq!(prefetched_after(&mut writer, 1, 500).1, None);
        let (bytes, prefetched) = prefetched_after(&mut writer, 4, 8000);
        assert_eq!(prefetched, Some(bytes..BULK));

        while reader.is_ready() {
            reader.take(&writer).unwrap();
        }
        reader.release();
        let (later, prefetched) = prefetched_after(&mut writer, 2, 8000);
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
                assert_eq!(unsafe { &*reader.take(&writer).unwrap().bytes }, frame(read));
                reader.release();
            }
        };
        stream(512);
        // SAFETY: the rest of the ring, which nothing writes now.
        let rest = unsafe {
            std::slice::from_raw_parts(base.add(in_bulk(cells(BULK), FRONT as usize)), BULK - FRONT as usize)
        };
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
                base.write_bytes(0, in_bulk(cells(BULK), 256));
                let (mut writer, mut reader) = (Writer::new(base, BULK), Reader::new(base, BULK));
                if random.bool() {
                    writer.pair_with(&reader, true);
                }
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
                    let Frame { kind, bytes: frame, units } = reader.take(&writer)?;
                    assert!(frame.addr() + frame.len() <= base.addr() + ring_size(BULK));
                    software.apply(kind, &*frame, peer, &regions, &mut events)?;
                    writer.inherit(units);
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
