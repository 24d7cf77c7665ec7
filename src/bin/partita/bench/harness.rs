//! Times one row of the results in batches, and provides buffers whose contents can be checked afterwards.

#![allow(unsafe_code)]

use super::results::{Results, Row};
use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use partita::{
    World,
    raw::{
        comm::Comm,
        datatype::{Sink, Source},
        message::{self, Mode},
    },
};
use std::time::{Duration, Instant};

const BATCHES: usize = 7;

/// Words on the ordinary heap, as a C program's would be, which operations reach by address.
pub struct Words(Box<[std::cell::Cell<u64>]>);

impl Words {
    pub fn new(bytes: usize) -> Self {
        Self((0..bytes / 8).map(|_| 0.into()).collect())
    }

    /// The word at `index` of what `rank` sends.
    pub fn pattern(rank: usize, index: usize) -> u64 {
        1_000_003 * (rank as u64 + 1) + index as u64
    }

    /// What `rank` sends.
    pub fn of(rank: usize, bytes: usize) -> Self {
        Self((0..bytes / 8).map(|index| Self::pattern(rank, index).into()).collect())
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr().cast_mut().cast()
    }

    pub fn source(&self) -> Source {
        // SAFETY: every row ends its operations before it drops or reads its buffers.
        unsafe { Source::bytes(self.as_ptr(), size_of_val(&*self.0)) }
    }

    pub fn sink(&self) -> Sink {
        // SAFETY: as above, and the words are cells.
        unsafe { Sink::bytes(self.as_ptr(), size_of_val(&*self.0)) }
    }

    pub fn check(&self, what: &str, expected: impl Fn(usize) -> u64) -> Result<()> {
        for (index, word) in self.0.iter().enumerate() {
            ensure!(word.get() == expected(index), "{what}: word {index} is {}, not {}", word.get(), expected(index));
        }
        Ok(())
    }
}

/// Which end of a transfer a rank is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Origin,
    Target,
    Neither,
}

pub struct Harness<'a> {
    world: &'a World,
    pub sizes: Vec<usize>,
    pub suite: &'static str,
    batch: Duration,
    rows: Vec<Row>,
    progress: ProgressBar,
}

/// One end of the transfers between the first rank and the last.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub comm: &'a Comm,
    pub end: End,
    pub peer: usize,
}

impl Pair<'_> {
    pub fn send(&self, data: &Source) -> Result<()> {
        let (engine, peer, envelope) = (self.comm.engine(), self.comm.peer(self.peer)?, self.comm.envelope(0)?);
        // SAFETY: the send ends here.
        unsafe { message::send(engine, peer, envelope, data, Mode::Standard)? }.wait(engine).into_result()?;
        Ok(())
    }

    pub fn receive(&self, buffer: Sink) -> Result<()> {
        let (engine, pattern) = (self.comm.engine(), self.comm.pattern(Some(self.peer), Some(0))?);
        // SAFETY: the receive ends here.
        unsafe { message::receive(engine, pattern, buffer)? }.wait(engine).into_result()?;
        Ok(())
    }

    /// The target tells the origin that it has the data.
    pub fn acknowledge(&self) -> Result<()> {
        match self.end {
            End::Origin => self.receive(Sink::empty()),
            End::Target => self.send(&Source::empty()),
            End::Neither => Ok(()),
        }
    }
}

/// Keeps the CPU busy without calling the library.
pub fn compute(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

impl<'a> Harness<'a> {
    pub fn new(world: &'a World, sizes: Vec<usize>, batch: Duration) -> Self {
        let progress = if world.rank() == 0 { ProgressBar::no_length() } else { ProgressBar::hidden() };
        let style = ProgressStyle::with_template("{elapsed} row {pos}: {wide_msg}").expect("the template is valid");
        Self { world, sizes, suite: "", batch, rows: Vec::new(), progress: progress.with_style(style) }
    }

    pub fn comm(&self) -> &'a Comm {
        self.world.raw()
    }

    pub fn pair(&self) -> Pair<'a> {
        let (comm, last) = (self.comm(), self.world.size() - 1);
        match comm.rank() {
            0 => Pair { comm, end: End::Origin, peer: last },
            rank => Pair { comm, end: if rank == last { End::Target } else { End::Neither }, peer: 0 },
        }
    }

    pub fn largest(&self) -> usize {
        self.sizes[self.sizes.len() - 1]
    }

    /// Times `step`, which moves `bytes` in `operations` operations. Every rank calls it, and gets rank 0's median.
    pub fn time(
        &mut self,
        series: &str,
        bytes: usize,
        operations: usize,
        mut step: impl FnMut() -> Result<()>,
    ) -> Result<Duration> {
        self.time_part(series, bytes, operations, || step().map(|()| None))
    }

    /// As [`Harness::time`], for a step that times the part of itself that counts, and returns that.
    pub fn time_part(
        &mut self,
        series: &str,
        bytes: usize,
        operations: usize,
        mut step: impl FnMut() -> Result<Option<Duration>>,
    ) -> Result<Duration> {
        self.progress.inc(1);
        self.progress.set_message(format!("{}, {series}, {bytes} bytes", self.suite));
        let collectives = self.comm().collectives();
        // Gives the wall time and the time that counts, in seconds, as rank 0 saw them.
        let mut batch = |steps: u32| -> Result<[f64; 2]> {
            collectives.barrier()?;
            let (start, mut counted) = (Instant::now(), None);
            for _ in 0..steps {
                if let Some(part) = step()? {
                    *counted.get_or_insert(Duration::ZERO) += part;
                }
            }
            let wall = start.elapsed();
            Ok(collectives.allgather_value(&[wall, counted.unwrap_or(wall)].map(|time| time.as_secs_f64()))?[0])
        };
        // Connections and registrations are made before anything counts.
        batch(2)?;
        let mut steps = 1;
        while batch(steps)?[0] < self.batch.as_secs_f64() && steps < 1 << 30 {
            steps *= 2;
        }
        let mut times = [0.0; BATCHES];
        for time in &mut times {
            *time = batch(steps)?[1] / f64::from(steps);
        }
        times.sort_by(f64::total_cmp);
        self.rows.push(Row::new(self.suite, series, bytes, operations, &times));
        Ok(Duration::from_secs_f64(times[BATCHES / 2]))
    }

    /// Notes on the last row how much of an operation's time was hidden behind computing.
    pub fn note_overlap(&mut self, alone: Duration, exposed: Duration) {
        if let Some(row) = self.rows.last_mut() {
            row.overlap_percent = Some((100.0 * (1.0 - exposed.div_duration_f64(alone))).max(0.0).round());
        }
    }

    pub fn finish(self) -> Result<Results> {
        self.progress.finish_and_clear();
        Ok(Results::new(self.world.size(), self.world.transport(self.pair().peer)?, self.rows))
    }
}
