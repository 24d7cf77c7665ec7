//! The calls that a program makes most, and bandwidth, on one rank that is its own peer.
//!
//! This times the library's instructions. `partita bench` times transfers between processes.

use criterion::{BenchmarkId, Criterion, Throughput};
use partita::{
    World,
    raw::{
        datatype::{Datatype, Operator, Primitive, Reducer, Sink, Source},
        partitioned::{Receive, Send},
        window::{Options, Place, Window},
    },
};
use std::{
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering},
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
        self.start();
        let marking = timed(|| (0..last).for_each(|partition| self.send.ready(black_box(partition)).unwrap()));
        while last > 0 && !self.receive.arrived(last - 1).unwrap() {}
        let polling =
            timed(|| (0..last).for_each(|partition| assert!(self.receive.arrived(black_box(partition)).unwrap())));
        self.finish();
        [marking, polling]
    }

    /// Runs a round in which each thread marks its share, and gives the time from the first mark to the last.
    fn round_on_threads(&self, threads: usize) -> Duration {
        let (share, arrived) = ((self.send.partitions() - 1) / threads, AtomicUsize::new(0));
        let mark = |thread: usize| {
            arrived.fetch_add(1, Ordering::Relaxed);
            while arrived.load(Ordering::Relaxed) < threads {}
            let start = Instant::now();
            (thread * share..(thread + 1) * share).for_each(|partition| self.send.ready(partition).unwrap());
            (start, Instant::now())
        };
        self.start();
        let (start, end) = std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads).map(|thread| scope.spawn(move || mark(thread))).collect();
            let own = mark(0);
            others
                .into_iter()
                .map(|other| other.join().unwrap())
                .fold(own, |all, one| (all.0.min(one.0), all.1.max(one.1)))
        });
        self.finish();
        end - start
    }

    fn start(&self) {
        // SAFETY: no other thread runs between rounds.
        unsafe { (self.receive.start().unwrap(), self.send.start().unwrap()) };
    }

    /// Marks the last partition, and waits.
    fn finish(&self) {
        self.send.ready(self.send.partitions() - 1).unwrap();
        self.send.engine().wait_until(|| self.send.completion().is_done() && self.receive.completion().is_done());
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

    const MARKS: usize = 1 << 16;
    let transfer = Transfer::new(world, MARKS + 1, 0);
    let mut threads = criterion.benchmark_group("pready_threads");
    threads.throughput(Throughput::Elements(MARKS as u64));
    for count in [1, 2] {
        threads.bench_function(BenchmarkId::from_parameter(count), |bencher| {
            bencher.iter_custom(|rounds| (0..rounds).map(|_| transfer.round_on_threads(count)).sum())
        });
    }
    threads.finish();

    let mut bandwidth = criterion.benchmark_group("partitioned_round");
    for (partitions, size) in [(1, 8), (1024, 64), (256, 4096), (16, 256 << 10)] {
        let transfer = Transfer::new(world, partitions, size);
        bandwidth.throughput(Throughput::Bytes((partitions * size) as u64));
        bandwidth.bench_function(BenchmarkId::new(partitions.to_string(), size), |bencher| {
            bencher.iter(|| transfer.round())
        });
    }
}

fn rma(criterion: &mut Criterion, world: &World) {
    const SIZE: usize = 1 << 20;
    let mut window = Window::allocate(world.raw(), Options { size: SIZE, unit: 1, integers_only: false }).unwrap();
    let mut buffer = vec![1u8; SIZE];
    window.lock_all(false).unwrap();
    let mut group = criterion.benchmark_group("rma");
    for size in [8, 4096, SIZE] {
        let place = Place { target: 0, displacement: 0, count: size / 8, datatype: Datatype::of(Primitive::U64) };
        // SAFETY: the buffer outlives the benchmarks, and a flush ends each operation.
        unsafe {
            let local = Sink::bytes(buffer.as_mut_ptr(), size);
            let flush = |issued: partita::Result<()>| issued.and_then(|()| window.flush(0)).unwrap();
            group.throughput(Throughput::Bytes(size as u64));
            group.bench_function(BenchmarkId::new("put", size), |b| {
                b.iter(|| flush(window.put(&local.as_source(), black_box(place))))
            });
            group.bench_function(BenchmarkId::new("get", size), |b| {
                b.iter(|| flush(window.get(&local, black_box(place))))
            });
            group.bench_function(BenchmarkId::new("accumulate", size), |b| {
                b.iter(|| flush(window.accumulate(&local.as_source(), black_box(place), Operator::Sum)))
            });
        }
    }
    window.unlock_all().unwrap();
    window.free().unwrap();
}

/// Strided copies and reductions, each beside the loop that one would write for that case alone.
fn datatypes(criterion: &mut Criterion) {
    const LEN: usize = 4096;
    let (spread, mut packed) = (vec![1.0f64; 2 * LEN], vec![0.0f64; LEN]);
    let (from, double) = (spread.as_ptr().cast::<u8>(), Datatype::of(Primitive::F64));
    let (alternate, sum) = (double.vector(LEN, 1, 2).unwrap(), Reducer::new(&Operator::Sum.into(), double).unwrap());
    let mut group = criterion.benchmark_group("datatypes");
    group.throughput(Throughput::Bytes(8 * LEN as u64));
    group.bench_function("pack", |b| {
        // SAFETY: `spread` holds the vector.
        b.iter(|| unsafe { alternate.pack(from, 1, 0, bytemuck::cast_slice_mut(black_box(&mut packed))) })
    });
    group.bench_function("pack_by_hand", |b| {
        b.iter(|| black_box(&mut packed).iter_mut().zip(spread.chunks_exact(2)).for_each(|(to, from)| *to = from[0]))
    });
    group.bench_function("sum", |b| {
        // SAFETY: both buffers hold `LEN` numbers.
        b.iter(|| unsafe { sum.fold(from, black_box(packed.as_mut_ptr()).cast(), 8 * LEN) })
    });
    group.bench_function("sum_by_hand", |b| {
        b.iter(|| black_box(&mut packed).iter_mut().zip(&spread).for_each(|(to, from)| *to += from))
    });
}

fn main() {
    let world = partita::init().unwrap();
    let mut criterion = Criterion::default().configure_from_args();
    partitioned(&mut criterion, &world);
    rma(&mut criterion, &world);
    datatypes(&mut criterion);
    criterion.final_summary();
    world.finalize().unwrap();
}
