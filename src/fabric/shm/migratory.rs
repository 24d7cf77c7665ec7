//! Buffers that change their owner with each frame, so that a rank writes into the cache lines that it has just read.
//!
//! In a ring, each cache line crosses between the cores twice for each use: the writer takes it back, and the reader
//! fetches it. A migratory buffer stays with its reader, who puts its own next frame there. So traffic in both directions
//! needs half the transfers. Traffic in one direction soon leaves all buffers with the reader, and goes on in the ring.
//!
//! Each rank of a pair contributes an area, which is divided into *units*, and holds those at first. Both take the
//! lowest units that they hold, so the same few stay in use. The frame's stamp is all that passes them on.

use std::sync::LazyLock;

const UNIT: usize = 2048;
/// The words of the bitmap that each area takes.
const WORDS: usize = 4;
/// The longest area.
pub const LONGEST: usize = WORDS * 64 * UNIT;

/// Whether a load takes a line away from the core that has changed it, as AMD's do. Otherwise both keep it, and the
/// reader has to ask for ownership.
static LOADS_MIGRATE: LazyLock<bool> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    return std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth";
    #[cfg(not(target_arch = "x86_64"))]
    false
});

/// Adjacent units, as bits of one word of the bitmap. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Units {
    word: usize,
    bits: u64,
}

impl Units {
    /// The number of the first.
    #[inline(always)]
    pub fn first(self) -> usize {
        64 * self.word + self.bits.trailing_zeros() as usize
    }
}

/// One rank's view of the areas of a pair. The default has none.
#[derive(Default)]
pub struct Migratory {
    /// The start and the length of the lower rank's area, and of the higher rank's.
    areas: [(*mut u8, usize); 2],
    held: [u64; 2 * WORDS],
    /// A bit for each word of `held` that is not 0.
    filled: u8,
    /// The reader has to prefetch a frame for storing, in order to own its cache lines.
    pub claims_lines: bool,
}

impl Migratory {
    /// Each area has at most [`LONGEST`] bytes. A rank that is its own peer passes one area twice.
    pub fn new(own: (*mut u8, usize), theirs: (*mut u8, usize), is_lower: bool) -> Self {
        let areas = if is_lower { [own, theirs] } else { [theirs, own] };
        let mut this = Self { areas, claims_lines: !*LOADS_MIGRATE, ..Self::default() };
        for unit in 0..own.1 / UNIT {
            this.gain(Units { word: WORDS * usize::from(!is_lower) + unit / 64, bits: 1 << (unit % 64) });
        }
        this
    }

    /// Gives up the lowest adjacent units that hold `len` bytes, from 1 to 64 units, if this rank has such.
    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Option<(Units, *mut u8)> {
        let (count, mut words) = (len.div_ceil(UNIT), self.filled);
        while words != 0 {
            let word = words.trailing_zeros() as usize;
            // A bit stays set if so many units are held from there on.
            let (mut starts, mut covered) = (self.held[word], 1);
            while covered < count {
                let step = covered.min(count - covered);
                (starts, covered) = (starts & starts >> step, covered + step);
            }
            if starts != 0 {
                let units = Units { word, bits: u64::MAX >> (64 - count) << starts.trailing_zeros() };
                self.held[word] &= !units.bits;
                self.filled &= !(u8::from(self.held[word] == 0) << word);
                return Some((units, self.areas[word / WORDS].0.wrapping_add(units.first() % (64 * WORDS) * UNIT)));
            }
            words &= words - 1;
        }
        None
    }

    /// The units of a peer's frame of `len > 0` bytes, unless they would lie outside the areas.
    #[inline(always)]
    pub fn locate(&self, first: usize, len: usize) -> Option<(Units, *mut u8)> {
        let (count, word, offset) = (len.div_ceil(UNIT), first / 64, first % (64 * WORDS) * UNIT);
        let &(area, room) = self.areas.get(word / WORDS)?;
        let is_valid = first % 64 + count <= 64 && offset + count * UNIT <= room;
        is_valid.then(|| (Units { word, bits: u64::MAX >> (64 - count) << (first % 64) }, area.wrapping_add(offset)))
    }

    /// Takes over the units of a frame that has been read.
    #[inline(always)]
    pub fn gain(&mut self, Units { word, bits }: Units) {
        if bits != 0 {
            self.held[word % (2 * WORDS)] |= bits;
            self.filled |= 1 << word;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{collections::VecDeque, ops::Range, ptr::without_provenance_mut};

    fn pair(len: usize) -> [Migratory; 2] {
        let [low, high] = [1, 2].map(|place| (without_provenance_mut(place * LONGEST), len));
        [Migratory::new(low, high, true), Migratory::new(high, low, false)]
    }

    #[test]
    fn ranks_that_swap_frames_keep_to_the_same_bytes() {
        let mut sides = pair(LONGEST);
        let mut swap = || {
            let sent = [0, 1].map(|side| sides[side].take(5000).unwrap());
            (0..2).for_each(|side| sides[1 - side].gain(sent[side].0));
            sent.map(|(_, place)| place.addr())
        };
        let [_, _, _, third, fourth] = [(); 5].map(|()| swap());
        assert_eq!(fourth, [third[1], third[0]], "each writes where it has just read");
    }

    #[test]
    fn frames_on_their_way_never_overlap_and_no_unit_is_lost() {
        for room in [64 << 10, LONGEST] {
            let (mut sides, random) = (pair(room), &mut fastrand::Rng::with_seed(1));
            let (mut sent, mut refused) = ([(); 2].map(|()| VecDeque::<(usize, Range<usize>)>::new()), 0);
            for _ in 0..20_000 {
                let (side, len) = (random.usize(..2), random.usize(1..34 << 10));
                if random.u8(..5) < 2 {
                    if let Some((first, bytes)) = sent[side].pop_front() {
                        let (units, place) = sides[1 - side].locate(first, bytes.len()).unwrap();
                        assert_eq!(place.addr(), bytes.start);
                        sides[1 - side].gain(units);
                    }
                } else if let Some((units, place)) = sides[side].take(len) {
                    let new = place.addr()..place.addr() + len;
                    assert!(sent.iter().flatten().all(|(_, old)| old.end <= new.start || new.end <= old.start));
                    sent[side].push_back((units.first(), new));
                } else {
                    refused += 1;
                }
            }
            let held: u32 = sides.iter().flat_map(|side| side.held).map(u64::count_ones).sum();
            let away: usize = sent.iter().flatten().map(|(_, bytes)| bytes.len().div_ceil(UNIT)).sum();
            assert_eq!(held as usize + away, 2 * room / UNIT);
            assert!(refused > 0);
        }
    }

    #[test]
    fn a_frame_outside_the_areas_is_refused() {
        let [side, _] = pair(64 << 10);
        assert!(side.locate(31, UNIT).is_some() && side.locate(256, 200).is_some());
        assert_eq!([(31, UNIT + 1), (64, 200), (512, 200)].map(|(first, len)| side.locate(first, len)), [None; 3]);
    }
}
