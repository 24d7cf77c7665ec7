//! The tests of one link, which its two ranks run in step.
//!
//! Wrong data is noted and changes nobody's course, so the ranks stay in step. An error ends the link.

use super::{
    mapping::{Mapping, Renewal},
    watchdog::{self, Heartbeat},
};
use anyhow::{Context, Result};
use partita::{AtomicWindow, Communicator, Error, ErrorKind, Update, Window, World};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

/// The first and the longest message of the bandwidth test, in words, and how many are under way at once.
const SHORTEST: usize = (16 << 10) / 8;
const LONGEST: usize = (4 << 20) / 8;
const BURST: usize = 4;

/// The limits of the long transfers in the other tests, in words. The lower one is long enough to go without a copy.
const LONG: std::ops::RangeInclusive<usize> = (256 << 10) / 8..=(1 << 20) / 8;

/// The number of time slices of a link: one for latency, two for bandwidth, and one for each test of data.
const SPEED_SLICES: u32 = 3;
const SLICES: u32 = SPEED_SLICES + 5;

/// The tags of the tests' data, of the background load, and of keeping in step.
const DATA: i32 = 0;
const LOAD: i32 = 1;
const STEP: i32 = 2;

/// A test that can find wrong data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    Messages,
    Ordering,
    Atomics,
    Registration,
}

/// What one end has found out about a link.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Side {
    pub peer: usize,
    pub transport: String,
    pub latency_us: Option<f64>,
    /// From this end to the peer.
    pub megabytes_per_second: Option<f64>,
    /// The first wrong value of each test.
    pub wrong: BTreeMap<Test, String>,
    pub error: Option<String>,
}

/// How much of a link is tested.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Speed,
    SpeedAndData,
}

/// Tests the link to `peer` for about `time`.
pub fn test(world: &World, peer: usize, depth: Depth, time: Duration, timeout: Duration) -> Side {
    let mut side = Side { peer, transport: world.transport(peer).unwrap_or_default(), ..Side::default() };
    let outcome = watchdog::watch(world, &[peer], timeout, |heartbeat| {
        let both = world.raw().group().include(&[world.rank().min(peer), world.rank().max(peer)])?;
        let pair = &Communicator::new(world.raw().create_group(&both, 0)?.context("a rank is not in its pair")?);
        let slices = if depth == Depth::Speed { SPEED_SLICES } else { SLICES };
        let (other, slice, long) = (1 - pair.rank(), time / slices, *LONG.start());
        Tester { pair, other, slice, long, heartbeat, side: &mut side }.run(depth)
    });
    if let Err(error) = outcome {
        watchdog::give_up(world, &[peer], &Error::new(ErrorKind::Transport, &error));
        side.error = Some(format!("{error:#}"));
    }
    side
}

/// A word that depends on all three arguments, so that stale, shifted and swapped data all show.
fn word(sender: usize, serial: usize, index: usize) -> u64 {
    ((serial as u64) << 33 | (index as u64) << 1 | sender as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn fill(words: &mut [u64], sender: usize, serial: usize) {
    words.iter_mut().enumerate().for_each(|(index, slot)| *slot = word(sender, serial, index));
}

fn pattern(len: usize, sender: usize, serial: usize) -> Vec<u64> {
    (0..len).map(|index| word(sender, serial, index)).collect()
}

struct Tester<'a> {
    pair: &'a Communicator,
    /// The peer's rank in `pair`.
    other: usize,
    slice: Duration,
    /// The length of a long transfer in words. It is shorter on a slow link.
    long: usize,
    heartbeat: &'a Heartbeat,
    side: &'a mut Side,
}

impl Tester<'_> {
    fn run(&mut self, depth: Depth) -> Result<()> {
        self.latency().context("measuring latency")?;
        let reached = self.bandwidth(0).and_then(|first| Ok(first.min(self.bandwidth(1)?)));
        self.long = reached.context("measuring bandwidth")?.clamp(*LONG.start(), *LONG.end());
        if depth == Depth::Speed {
            return Ok(());
        }
        self.messages().context("testing messages")?;
        self.notified_puts().context("testing puts and gets")?;
        self.partitions().context("testing partitioned transfers")?;
        self.atomics().context("testing atomics")?;
        self.registration().context("testing registration")
    }

    fn own(&self) -> usize {
        self.pair.rank()
    }

    /// Sends `value`, and returns the peer's.
    fn trade(&self, value: u64) -> Result<u64> {
        let mut theirs = [0];
        self.pair.exchange(&[value], self.other, &mut theirs, self.other, STEP)?;
        self.heartbeat.beat();
        Ok(theirs[0])
    }

    /// Runs numbered steps until either rank's time slice is over, and at least `least` of them.
    fn repeat(&mut self, least: usize, mut step: impl FnMut(&mut Self, usize) -> Result<()>) -> Result<()> {
        let start = Instant::now();
        for number in 0.. {
            step(self, number)?;
            let has_time = start.elapsed() < self.slice;
            if (self.trade(has_time.into())? == 0 || !has_time) && number + 1 >= least {
                break;
            }
        }
        Ok(())
    }

    /// As `repeat`, while a long message travels each way during every step.
    fn repeat_under_load(&mut self, least: usize, mut step: impl FnMut(&mut Self, usize) -> Result<()>) -> Result<()> {
        self.repeat(least, |this, number| {
            let receive = this.pair.start_receive(vec![0; this.long], this.other, LOAD)?;
            let send = this.pair.start_send(pattern(this.long, this.own(), number), this.other, LOAD)?;
            step(this, number)?;
            send.wait()?;
            this.verify(Test::Messages, "a long message", &receive.wait()?.0, this.other, number);
            Ok(())
        })
    }

    fn note(&mut self, test: Test, what: String) {
        self.side.wrong.entry(test).or_insert(what);
    }

    fn verify(&mut self, test: Test, what: &str, words: &[u64], sender: usize, serial: usize) {
        if let Some(index) = (0..words.len()).find(|&index| words[index] != word(sender, serial, index)) {
            let (bytes, found, wanted) = (8 * words.len(), words[index], word(sender, serial, index));
            self.note(test, format!("{what} of {bytes} bytes has {found:#x} for {wanted:#x} at byte {}", 8 * index));
        }
    }

    /// Half of a round trip of 8 bytes. The slower nine tenths are left out, since they measure the hosts' noise.
    fn latency(&mut self) -> Result<()> {
        let mut trips = Vec::new();
        self.repeat(2, |Self { pair, other, .. }, _| {
            for _ in 0..16 {
                let (start, mut ball) = (Instant::now(), [0_u64]);
                for sender in [0, 1] {
                    if sender == *other {
                        pair.receive(&mut ball, *other, DATA)?;
                    } else {
                        pair.send(&ball, *other, DATA)?;
                    }
                }
                trips.push(start.elapsed());
            }
            Ok(())
        })?;
        trips.sort_unstable();
        self.side.latency_us = Some(trips[trips.len() / 10].as_nanos() as f64 / 2e3);
        Ok(())
    }

    /// Times bursts of ever longer messages from `sender`, and keeps the best of the longest. Returns that length.
    fn bandwidth(&mut self, sender: usize) -> Result<usize> {
        let (mut buffers, mut best) = (vec![Vec::new(); BURST], 0.0_f64);
        self.repeat(4, |this, number| {
            // Each length gets two bursts, since the first pays for page faults and registration.
            let len = (SHORTEST << (number / 2 * 2).min(16)).min(LONGEST);
            if len != buffers[0].len() {
                (buffers, best) = (vec![pattern(len, sender, 0); BURST], 0.0);
                this.trade(0)?;
            }
            let (start, lent) = (Instant::now(), std::mem::take(&mut buffers).into_iter());
            if sender == this.own() {
                let sends = lent.map(|buffer| this.pair.start_send(buffer, this.other, DATA));
                for send in sends.collect::<Result<Vec<_>, _>>()? {
                    buffers.push(send.wait()?);
                }
            } else {
                let receives = lent.map(|buffer| this.pair.start_receive(buffer, this.other, DATA));
                for receive in receives.collect::<Result<Vec<_>, _>>()? {
                    buffers.push(receive.wait()?.0);
                }
            }
            this.trade(0)?;
            best = best.max((BURST * len * 8) as f64 / start.elapsed().as_secs_f64());
            Ok(())
        })?;
        if sender == self.own() {
            self.side.megabytes_per_second = Some((best / 1e4).round() / 100.0);
        }
        Ok(buffers[0].len())
    }

    /// Messages of every method's length, all under way at once, arrive whole and in order.
    fn messages(&mut self) -> Result<()> {
        self.repeat(1, |this, number| {
            let lengths = [1, this.long, 3, 1200, 16, 9000, 500, 2];
            let serial = |place| number * lengths.len() + place;
            let mut sends = Vec::new();
            for (place, len) in lengths.into_iter().enumerate() {
                sends.push(this.pair.start_send(pattern(len, this.own(), serial(place)), this.other, DATA)?);
            }
            for (place, len) in lengths.into_iter().enumerate() {
                let (words, _) = this.pair.receive_vec(this.other, DATA)?;
                if words.len() != len {
                    this.note(Test::Messages, format!("{} bytes came in place of {}", 8 * words.len(), 8 * len));
                }
                this.verify(Test::Messages, "a message", &words, this.other, serial(place));
            }
            sends.into_iter().try_for_each(|send| Ok(send.wait().map(drop)?))
        })
    }

    /// Written data is there as soon as its signal is, and a get after a flush sees it.
    fn notified_puts(&mut self) -> Result<()> {
        let window = Window::from_vec(self.pair, vec![0_u64; self.long])?;
        let lock = window.lock_all()?;
        self.repeat_under_load(2, |this, step| {
            let lengths = [this.long, 1, 700, 1, 16, 1, 3, 100];
            for (number, len) in (step * lengths.len()..).zip(lengths) {
                let mut words = pattern(len, this.own(), number);
                window.put_notify(&words, this.other, 0, 0)?;
                window.wait_notifications(0, number as u64 + 1)?;
                window.read(&mut words, 0)?;
                this.verify(Test::Ordering, "after its signal, a put", &words, this.other, number);
                window.flush(this.other)?;
                window.get(&mut words, this.other, 0)?;
                this.verify(Test::Ordering, "after a flush, a get", &words, this.own(), number);
                this.trade(0)?;
            }
            Ok(())
        })?;
        lock.unlock()?;
        Ok(window.free()?)
    }

    /// A partition is whole as soon as it has arrived.
    fn partitions(&mut self) -> Result<()> {
        const COUNT: usize = 16;
        let mut send = self.pair.partitioned_send::<u64>(COUNT, self.long / COUNT, self.other, DATA)?;
        let mut receive = self.pair.partitioned_receive::<u64>(COUNT, self.long / COUNT, self.other, DATA)?;
        self.repeat_under_load(2, |this, number| {
            let round = receive.start()?;
            for mut partition in send.start()?.into_iter().rev() {
                let serial = number * COUNT + partition.index();
                fill(&mut partition, this.own(), serial);
                partition.ready();
            }
            for arrival in round.arrivals() {
                let (index, words) = arrival?;
                this.verify(Test::Ordering, "after its signal, a partition", words, this.other, number * COUNT + index);
            }
            round.wait()?;
            Ok(send.wait()?)
        })
    }

    /// Both ranks add to the same words, one word on each rank, and no addition is lost or seen twice.
    fn atomics(&mut self) -> Result<()> {
        const ADDITIONS: u64 = 16;
        let window = AtomicWindow::allocate(self.pair, 2)?;
        let lock = window.lock_all()?;
        self.repeat_under_load(2, |this, number| {
            let (target, before) = (number % 2, number as u64 / 2 * 2 * ADDITIONS);
            // One bit for each value that a fetch-add has returned, and the number of swaps that have succeeded.
            let (mut seen, mut swapped) = (0, 0);
            for step in 0..ADDITIONS {
                seen ^= 1 << window.fetch_and_update(1, target, 0, Update::Sum)?.wrapping_sub(before).min(63);
                let expected = before / 2 + step;
                swapped += u64::from(window.compare_and_swap(expected, expected + 1, target, 1)? == expected);
            }
            window.flush(target)?;
            if seen ^ this.trade(seen)? != (1 << (2 * ADDITIONS)) - 1 {
                this.note(Test::Atomics, "fetch-adds on one word have lost or repeated a value".into());
            }
            if swapped + this.trade(swapped)? != ADDITIONS {
                this.note(Test::Atomics, "a compare-and-swap has succeeded on both ranks, or on neither".into());
            }
            Ok(())
        })?;
        lock.unlock()?;
        Ok(window.free()?)
    }

    /// Long messages between buffers that are used twice, and then get new pages at the same address.
    fn registration(&mut self) -> Result<()> {
        const RENEWALS: [Renewal; 3] = [Renewal::Unmap, Renewal::MapOver, Renewal::Discard];
        let mut buffers = vec![Mapping::new(self.long)?, Mapping::new(self.long)?];
        self.repeat_under_load(RENEWALS.len() + 1, |this, number| {
            let [source, target] = &mut buffers[..] else { unreachable!("there are two buffers") };
            for serial in [2 * number, 2 * number + 1] {
                fill(source.words(), this.own(), serial);
                this.pair.exchange(source.words(), this.other, target.words(), this.other, DATA)?;
                this.verify(Test::Registration, "in remapped memory, a message", target.words(), this.other, serial);
            }
            let renewed = buffers.drain(..).map(|buffer| buffer.renew(RENEWALS[number % RENEWALS.len()]));
            buffers = renewed.collect::<Result<_, _>>()?;
            Ok(())
        })
    }
}
