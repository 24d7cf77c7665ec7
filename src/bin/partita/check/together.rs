//! The last test: all ranks at once, in collectives and on one counter.

use super::watchdog::{self, Heartbeat};
use anyhow::Result;
use partita::{AtomicWindow, Communicator, Reduction, Update};
use std::time::{Duration, Instant};

/// Runs for about `time`, and returns what went wrong on this rank.
pub fn run(world: &Communicator, time: Duration, timeout: Duration) -> Option<String> {
    let others: Vec<_> = (0..world.size()).filter(|&rank| rank != world.rank()).collect();
    let mut wrong = None;
    let outcome = watchdog::watch(world, &others, timeout, |heartbeat| {
        rounds(world, time, heartbeat, |what| _ = wrong.get_or_insert(format!("{what} has a wrong result")))
    });
    wrong.or(outcome.err().map(|error| format!("{error:#}")))
}

fn rounds(world: &Communicator, time: Duration, heartbeat: &Heartbeat, mut wrong: impl FnMut(&str)) -> Result<()> {
    let (start, rank, size) = (Instant::now(), world.rank() as u64, world.size() as u64);
    let window = AtomicWindow::allocate(world, 1)?;
    for round in 0_u64.. {
        let root = (round * 7919 % size) as usize;
        for len in [1, 1000, 32 << 10] {
            let mut sums: Vec<u64> = (0..len).map(|index| rank + index + round).collect();
            world.allreduce(&mut sums, Reduction::sum())?;
            if !sums.iter().zip(0..).all(|(&sum, index)| sum == size * (size - 1) / 2 + size * (index + round)) {
                wrong("an allreduce");
            }
            let mut words: Vec<u64> = (0..len).map(|index| rank + index + round).collect();
            world.broadcast(&mut words, root)?;
            if !words.iter().zip(0..).all(|(&word, index)| word == root as u64 + index + round) {
                wrong("a broadcast");
            }
            heartbeat.beat();
        }
        // Many origins meet on one word, but not so many that their connections exhaust its device.
        let (origins, mut totals) = (size.min(64), [0, u64::from(start.elapsed() >= time)]);
        if rank * origins % size < origins {
            let lock = window.lock(0, partita::Lock::Shared)?;
            totals[0] = window.fetch_and_update(1, 0, 0, Update::Sum)?.wrapping_sub(round * origins);
            lock.unlock()?;
        }
        world.allreduce(&mut totals, Reduction::sum())?;
        if totals[0] != origins * (origins - 1) / 2 {
            wrong("a fetch-add by many ranks");
        }
        if totals[1] > 0 {
            break;
        }
    }
    Ok(window.free()?)
}
