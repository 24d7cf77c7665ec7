//! Which way long writes take to a neighbour that is polling.
//!
//! The ring copies twice, once on each core, and leaves the data in the cache that will read it. The kernel copies once.
//! Either can take a third of the other's time, by the distance of the cores and by what the program does with the
//! buffers between writes. So a few writes of each way are timed now and then.

use std::time::Duration;

/// Shorter transfers are through the ring before the kernel has pinned their pages.
pub const LONG_FROM: usize = 32 * 1024;
/// Each power of two has its own race, and the last takes all that is longer.
const CLASSES: usize = 6;
/// A leg has at least this many writes and bytes. The median of its last writes counts.
const SAMPLES: usize = 3;
const LEG_BYTES: usize = 512 * 1024;
/// The kernel's copy is slow until it has been to a place once. A program is followed through this many places.
const PLACES: u32 = 64;
/// The kernel's copy must be this much faster, because the target has yet to fetch the data from the writer's cache.
const HANDICAP: f32 = 1.3;
/// A rest lasts so many times the writes of its race: the least after a change, and doubling from there.
const SHORTEST_REST: u32 = 4;
const LONGEST_REST: u32 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Way {
    #[default]
    Ring,
    Kernel,
}

/// The timed writes of one way.
#[derive(Clone, Copy, Default)]
struct Leg {
    /// The first write's place, while the leg waits to come back there.
    warming: Option<u64>,
    writes: u32,
    counted: usize,
    bytes: usize,
    /// Nanoseconds a byte.
    costs: [f32; SAMPLES],
}

impl Leg {
    /// Adds a write, and gives the leg's cost if that was its last.
    fn add(&mut self, place: u64, len: usize, time: Duration, warms: bool) -> Option<f32> {
        self.warming = match self.writes {
            0 => warms.then_some(place),
            writes => self.warming.filter(|&first| first != place && writes < PLACES),
        };
        self.writes += 1;
        if self.warming.is_none() {
            self.costs[self.counted % SAMPLES] = time.as_nanos() as f32 / len as f32;
            (self.counted, self.bytes) = (self.counted + 1, self.bytes + len);
        }
        (self.counted >= SAMPLES && self.bytes >= LEG_BYTES).then(|| {
            self.costs.sort_by(f32::total_cmp);
            self.costs[SAMPLES / 2]
        })
    }
}

#[derive(Clone, Copy)]
enum Phase {
    /// For this many more writes.
    Rest(u32),
    Holder(Leg),
    /// With the holder's cost.
    Challenger(Leg, f32),
}

#[derive(Clone, Copy)]
pub struct Race {
    holder: Way,
    phase: Phase,
    rest: u32,
}

/// The races of one writer with one target.
pub struct Races([Race; CLASSES]);

impl Default for Races {
    fn default() -> Self {
        Self([Race { holder: Way::Ring, phase: Phase::Rest(2), rest: SHORTEST_REST / 2 }; CLASSES])
    }
}

impl Races {
    /// The race of writes of `len` bytes, which is at least [`LONG_FROM`].
    pub fn of(&mut self, len: usize) -> &mut Race {
        &mut self.0[((len / LONG_FROM).ilog2() as usize).min(CLASSES - 1)]
    }
}

impl Race {
    /// The way of the next write, and whether its time is wanted.
    pub fn next(&mut self) -> (Way, bool) {
        match self.phase {
            Phase::Rest(writes) => {
                self.phase = if writes > 1 { Phase::Rest(writes - 1) } else { Phase::Holder(Leg::default()) };
                (self.holder, false)
            }
            Phase::Holder(_) => (self.holder, true),
            Phase::Challenger(..) => (self.challenger(), true),
        }
    }

    /// Whether the next write is the first that the ring takes from the kernel.
    pub fn is_ring_starting(&self) -> bool {
        self.holder == Way::Kernel && matches!(self.phase, Phase::Challenger(Leg { writes: 0, .. }, _))
    }

    fn challenger(&self) -> Way {
        if self.holder == Way::Ring { Way::Kernel } else { Way::Ring }
    }

    /// Takes the time until the write that [`Race::next`] chose was in its place.
    pub fn record(&mut self, place: u64, len: usize, time: Duration) {
        let challenger = self.challenger();
        match &mut self.phase {
            Phase::Rest(_) => {}
            Phase::Holder(leg) => {
                if let Some(cost) = leg.add(place, len, time, false) {
                    self.phase = Phase::Challenger(Leg::default(), cost);
                }
            }
            Phase::Challenger(leg, held) => {
                let Some(cost) = leg.add(place, len, time, challenger == Way::Kernel) else { return };
                let (ring, kernel) = if challenger == Way::Ring { (cost, *held) } else { (*held, cost) };
                let winner = if kernel * HANDICAP < ring { Way::Kernel } else { Way::Ring };
                self.rest = if winner == self.holder { (2 * self.rest).min(LONGEST_REST) } else { SHORTEST_REST };
                // The kernel must have been back to the places of the ring's leg before it is timed again.
                let least = if (self.holder, winner) == (Way::Kernel, Way::Kernel) { PLACES } else { 0 };
                (self.holder, self.phase) = (winner, Phase::Rest((self.rest * leg.writes).max(least)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 256 * 1024;

    /// Writes to `places` in turn, and gives the share of the last half that went by the kernel. The ring takes 30 µs. The
    /// kernel takes 60 µs to a place where the ring was last, and else `warm`. Every tenth write meets an interrupt.
    fn kernel_share(races: &mut Races, places: usize, warm: u64) -> f32 {
        let (mut last, writes) = (vec![Way::Ring; places], 20_000);
        let ways = (0..writes).map(|write| {
            let (race, place) = (races.of(LEN), write % places);
            let (way, is_timed) = race.next();
            let micros = match (std::mem::replace(&mut last[place], way), way) {
                (_, Way::Ring) => 30,
                (Way::Ring, Way::Kernel) => 60,
                (Way::Kernel, Way::Kernel) => warm,
            };
            if is_timed {
                race.record(place as u64, LEN, Duration::from_micros(micros + if write % 10 == 0 { 500 } else { 0 }));
            }
            way
        });
        ways.skip(writes / 2).filter(|&way| way == Way::Kernel).count() as f32 / (writes / 2) as f32
    }

    #[test]
    fn nearly_all_writes_take_the_way_that_is_faster_now() {
        for places in 1..=PLACES as usize {
            let mut races = Races::default();
            for (warm, expected) in [(15, 1.0), (60, 0.0), (15, 1.0), (29, 0.0)] {
                let share = kernel_share(&mut races, places, warm);
                assert!((share - expected).abs() < 0.03, "{places} places, {warm} µs: {share}");
            }
        }
    }

    #[test]
    fn each_size_has_its_own_winner() {
        let mut races = Races::default();
        kernel_share(&mut races, 1, 15);
        let holders = [LONG_FROM, LEN - 1, LEN, 2 * LEN - 1, usize::MAX].map(|len| races.of(len).holder);
        assert_eq!(holders, [Way::Ring, Way::Ring, Way::Kernel, Way::Kernel, Way::Ring]);
    }
}
