//! The calls that a program makes most, and bandwidth, on one rank that is its own peer.
//!
//! This times the library's instructions. `partita bench` times transfers between processes.

use criterion::{BenchmarkId, Criterion, Throughput};
use partita::{
    World,
    raw::{
        datatype::{Sink, Source},
        partitioned::{Receive, Send},
    },
};
use std::{
    hint::black_box,
    time::{Duration, Instant},
};

/// A partitioned transfer from this rank to itself.
struct Transfer {
    send: Send,
    receive: Receive,
    _buffers: [Vec<u8>; 2],
}

impl Transfer {
    fn new(world: &World, partitions: usize, size: usize) -> Self {
        let (out, mut into) = (vec![1; partitions * size], vec![0; partitions * size]);
        // SAFETY: the buffers are dropped after the requests, and nothing else touches them.
        let (send, receive) = unsafe {
            (
                Send::new(world.raw(), Some(0), 0, Source::bytes(out.as_ptr(), out.len()), partitions),
                Receive::new(world.raw(), Some(0), 0, Sink::bytes(into.as_mut_ptr(), into.len()), partitions),
            )
        };
        Self { send: send.unwrap(), receive: receive.unwrap(), _buffers: [out, into] }
    }

    /// Runs a round, and times the marks of all partitions but the last, then a poll of each of those.
    fn round(&self) -> [Duration; 2] {
        let last = self.send.partitions() - 1;
        // SAFETY: there is one thread.
        unsafe { (self.receive.start().unwrap(), self.send.start().unwrap()) };
        let marking = timed(|| (0..last).for_each(|partition| self.send.ready(black_box(partition)).unwrap()));
        while last > 0 && !self.receive.arrived(last - 1).unwrap() {}
        let polling =
            timed(|| (0..last).for_each(|partition| assert!(self.receive.arrived(black_box(partition)).unwrap())));
        self.send.ready(last).unwrap();
        self.send.engine().wait_until(|| self.send.completion().is_done() && self.receive.completion().is_done());
        [marking, polling]
    }
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn partitioned(criterion: &mut Criterion, world: &World) {
    const CALLS: usize = 4096;
    let transfer = Transfer::new(world, CALLS + 1, 8);
    let mut calls = criterion.benchmark_group("calls");
    calls.throughput(Throughput::Elements(CALLS as u64));
    for (phase, name) in ["pready", "parrived"].into_iter().enumerate() {
        calls.bench_function(name, |bencher| {
            bencher.iter_custom(|rounds| (0..rounds).map(|_| transfer.round()[phase]).sum())
        });
    }
    calls.finish();

    let mut bandwidth = criterion.benchmark_group("partitioned_round");
    for (partitions, size) in [(1, 8), (1024, 64), (256, 4096), (16, 256 << 10)] {
        let transfer = Transfer::new(world, partitions, size);
        bandwidth.throughput(Throughput::Bytes((partitions * size) as u64));
        bandwidth.bench_function(BenchmarkId::new(partitions.to_string(), size), |bencher| {
            bencher.iter(|| transfer.round())
        });
    }
}

fn main() {
    let world = partita::init().unwrap();
    let mut criterion = Criterion::default().configure_from_args();
    partitioned(&mut criterion, &world);
    criterion.final_summary();
    world.finalize().unwrap();
}
