//! Chooses how long writes reach a local peer that is polling: through the ring, or by cross-memory attach.
//!
//! The ring copies twice, once on each core, and leaves the data in the cache that will read it. The kernel copies once.
//! Either can be three times as fast as the other, depending on how far apart the cores are and on what the program does
//! with the buffers between writes. So now and then a few writes are timed with each method, and the faster one is kept.

use std::time::Duration;

/// Shorter transfers are through the ring before the kernel has pinned their pages.
pub const LONG_FROM: usize = 32 * 1024;
/// Each power of two of the length has a selector of its own, and the last selector takes all longer writes.
const CLASSES: usize = 6;
/// A trial has at least this many writes and bytes. Its result is the median of its last writes.
const SAMPLES: usize = 3;
const TRIAL_BYTES: usize = 512 * 1024;
/// The kernel's first copy to an address is slow. So its trial counts writes only once the program has come back to the
/// first address, or after this many writes.
const PLACES: u32 = 64;
/// The kernel's copy must be this much faster, because the target has yet to fetch the data from the writer's cache.
const HANDICAP: f32 = 1.3;
/// After timing both methods, the faster is used for this many times as many writes as the last trial had. The factor is
/// the shortest after a change of method, and doubles while the choice stands.
const SHORTEST_INTERVAL: u32 = 4;
const LONGEST_INTERVAL: u32 = 64;
/// After a trial in which the other method took this much longer, the factor is the longest at once.
const CLEARLY: f32 = 1.25;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    #[default]
    Ring,
    Kernel,
}

/// The timed writes of one method.
#[derive(Clone, Copy, Default)]
struct Trial {
    /// The address of the first write, until the program writes there again.
    warming: Option<u64>,
    writes: u32,
    counted: usize,
    bytes: usize,
    /// The nanoseconds per byte of the last writes.
    costs: [f32; SAMPLES],
}

impl Trial {
    /// Adds a write, and returns the trial's cost if that write ends it.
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
        (self.counted >= SAMPLES && self.bytes >= TRIAL_BYTES).then(|| {
            self.costs.sort_by(f32::total_cmp);
            self.costs[SAMPLES / 2]
        })
    }
}

#[derive(Clone, Copy)]
enum Phase {
    /// Nothing is timed for this many more writes.
    Settled(u32),
    TimingCurrent(Trial),
    /// The second value is the cost of the current method.
    TimingOther(Trial, f32),
}

/// The choice of method for writes of one size class.
#[derive(Clone, Copy)]
pub struct Selector {
    current: Method,
    phase: Phase,
    interval: u32,
}

/// The selectors of one writer with one target.
pub struct Selectors([Selector; CLASSES]);

impl Default for Selectors {
    fn default() -> Self {
        Self([Selector { current: Method::Ring, phase: Phase::Settled(2), interval: SHORTEST_INTERVAL / 2 }; CLASSES])
    }
}

impl Selectors {
    /// The selector of writes of `len` bytes, which is at least [`LONG_FROM`].
    pub fn of(&mut self, len: usize) -> &mut Selector {
        &mut self.0[((len / LONG_FROM).ilog2() as usize).min(CLASSES - 1)]
    }
}

impl Selector {
    /// The method of the next write, and whether its time is wanted.
    pub fn next(&mut self) -> (Method, bool) {
        match self.phase {
            Phase::Settled(writes) => {
                self.phase =
                    if writes > 1 { Phase::Settled(writes - 1) } else { Phase::TimingCurrent(Trial::default()) };
                (self.current, false)
            }
            Phase::TimingCurrent(_) => (self.current, true),
            Phase::TimingOther(..) => (self.other(), true),
        }
    }

    /// Whether the next write begins a trial of the ring, after a time in which the kernel did the copying.
    pub fn is_ring_starting(&self) -> bool {
        self.current == Method::Kernel && matches!(self.phase, Phase::TimingOther(Trial { writes: 0, .. }, _))
    }

    fn other(&self) -> Method {
        if self.current == Method::Ring { Method::Kernel } else { Method::Ring }
    }

    /// Records how long a timed write of `len` bytes to the address `place` took to arrive.
    pub fn record(&mut self, place: u64, len: usize, time: Duration) {
        let other = self.other();
        match &mut self.phase {
            Phase::Settled(_) => {}
            Phase::TimingCurrent(trial) => {
                if let Some(cost) = trial.add(place, len, time, false) {
                    self.phase = Phase::TimingOther(Trial::default(), cost);
                }
            }
            Phase::TimingOther(trial, current_cost) => {
                let Some(cost) = trial.add(place, len, time, other == Method::Kernel) else { return };
                let (ring, kernel) = if other == Method::Ring { (cost, *current_cost) } else { (*current_cost, cost) };
                let winner = if kernel * HANDICAP < ring { Method::Kernel } else { Method::Ring };
                self.interval = match winner == self.current {
                    true if cost > CLEARLY * *current_cost => LONGEST_INTERVAL,
                    true => (2 * self.interval).min(LONGEST_INTERVAL),
                    false => SHORTEST_INTERVAL,
                };
                // Before the kernel is timed again, it must have written to each address of the ring's trial.
                let least = if (self.current, winner) == (Method::Kernel, Method::Kernel) { PLACES } else { 0 };
                (self.current, self.phase) = (winner, Phase::Settled((self.interval * trial.writes).max(least)));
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
    fn kernel_share(selectors: &mut Selectors, places: usize, warm: u64) -> f32 {
        let (mut last, writes) = (vec![Method::Ring; places], 20_000);
        let methods = (0..writes).map(|write| {
            let (selector, place) = (selectors.of(LEN), write % places);
            let (method, is_timed) = selector.next();
            let micros = match (std::mem::replace(&mut last[place], method), method) {
                (_, Method::Ring) => 30,
                (Method::Ring, Method::Kernel) => 60,
                (Method::Kernel, Method::Kernel) => warm,
            };
            if is_timed {
                selector.record(
                    place as u64,
                    LEN,
                    Duration::from_micros(micros + if write % 10 == 0 { 500 } else { 0 }),
                );
            }
            method
        });
        methods.skip(writes / 2).filter(|&method| method == Method::Kernel).count() as f32 / (writes / 2) as f32
    }

    #[test]
    fn nearly_all_writes_use_the_method_that_is_faster_now() {
        for places in 1..=PLACES as usize {
            let mut selectors = Selectors::default();
            for (warm, expected) in [(15, 1.0), (60, 0.0), (15, 1.0), (29, 0.0)] {
                let share = kernel_share(&mut selectors, places, warm);
                assert!((share - expected).abs() < 0.03, "{places} places, {warm} µs: {share}");
            }
        }
    }

    #[test]
    fn each_size_has_its_own_winner() {
        let mut selectors = Selectors::default();
        kernel_share(&mut selectors, 1, 15);
        let methods = [LONG_FROM, LEN - 1, LEN, 2 * LEN - 1, usize::MAX].map(|len| selectors.of(len).current);
        assert_eq!(methods, [Method::Ring, Method::Ring, Method::Kernel, Method::Kernel, Method::Ring]);
    }
}
