//! How costs grow with the ranks, on [`Conditions::calm`](crate::harness::Conditions::calm). `docs/scaling.md` has the
//! figures, which `make scale` prints.

mod hosts;

use crate::harness::{Nic, Sim, compute, heap_in_use, now};
use partita::{Reduction, Window, World};
use std::{cell::Cell, time::Duration};

/// Long enough for any of the operations.
const SLOT: Duration = Duration::from_micros(400);
/// A halo's face, in partitions and in elements of each.
const FACE: (usize, usize) = (4, 512);

/// One rank's program. It hands the operation that is measured to its second argument.
type Program = fn(&World, &dyn Fn(&mut dyn FnMut()));

fn barrier(world: &World, measure: &dyn Fn(&mut dyn FnMut())) {
    measure(&mut || world.barrier().unwrap());
}

fn allreduce(world: &World, measure: &dyn Fn(&mut dyn FnMut())) {
    measure(&mut || {
        let mut sum = [world.rank() as u64];
        world.allreduce(&mut sum, Reduction::sum()).unwrap();
        assert_eq!(sum, [(world.size() * (world.size() - 1) / 2) as u64]);
    });
}

/// A rank's neighbour behind one of six faces, in a periodic grid of a power of two of ranks that is nearly a cube.
fn neighbour(ranks: usize, me: usize, face: usize) -> usize {
    let side = |axis: usize| 1 << ((ranks.ilog2() as usize + 2 - axis) / 3);
    let (stride, side): (usize, usize) = ((0..face / 2).map(side).product(), side(face / 2));
    me - me / stride % side * stride + (me / stride + [1, side - 1][face % 2]) % side * stride
}

/// Each rank trades a face with its six neighbours.
fn halo(world: &World, measure: &dyn Fn(&mut dyn FnMut())) {
    let me = world.rank();
    let neighbour = |face: usize| neighbour(world.size(), me, face);
    let mut sends: [_; 6] =
        std::array::from_fn(|face| world.partitioned_send(FACE.0, FACE.1, neighbour(face), face as i32).unwrap());
    let mut receives: [_; 6] = std::array::from_fn(|face| {
        world.partitioned_receive::<u64>(FACE.0, FACE.1, neighbour(face ^ 1), face as i32).unwrap()
    });
    measure(&mut || {
        let rounds = receives.each_mut().map(|receive| receive.start().unwrap());
        for mut partition in sends.iter_mut().flat_map(|send| send.start().unwrap()) {
            partition.fill(me as u64);
            partition.ready();
        }
        for (face, round) in rounds.into_iter().enumerate() {
            assert!(round.wait().unwrap().iter().all(|&from| from == neighbour(face ^ 1) as u64));
        }
        sends.iter_mut().for_each(|send| send.wait().unwrap());
    });
}

fn window_creation(world: &World, measure: &dyn Fn(&mut dyn FnMut())) {
    let (mut is_first, mut kept) = (true, None);
    measure(&mut || {
        let window = Window::<u64>::allocate(world, 1 + world.rank() % 3).unwrap();
        if std::mem::take(&mut is_first) { window.free().unwrap() } else { kept = Some(window) }
    });
}

/// The cost of an operation's second run, which all ranks enter at once.
#[derive(Clone, Copy, Debug, Default)]
struct Cost {
    /// Until the last rank leaves.
    time: Duration,
    /// Of the rank that has the most.
    connections: usize,
    /// Of the average rank, afterwards, with the simulator's own.
    heap: isize,
}

fn cost(sim: Sim, ranks: usize, program: Program) -> Cost {
    let (time, before, heap) = (Cell::new(Duration::ZERO), heap_in_use(), Cell::new(0));
    let until = |slots: u32| compute((slots * SLOT).checked_sub(now()).expect("an operation fits its slot"));
    let outcome = sim.ranks(ranks).inspect(|world| {
        program(world, &|operation| {
            operation();
            until(1);
            operation();
            time.set(now() - SLOT);
            until(2);
            if world.rank() == 0 {
                heap.set((heap_in_use() - before) / ranks as isize);
            }
            until(3);
        });
    });
    let connections = outcome.traffic.iter().map(|traffic| traffic.connections).max().unwrap();
    Cost { time: time.get(), connections, heap: heap.get() }
}

/// A network on which only crossings take time, so that the microseconds are the steps that follow each other.
fn ideal() -> Sim {
    Sim::calm(Nic::Offloaded).conditions(|c| (c.gap, c.bytes_per_microsecond) = (Duration::ZERO, u64::MAX))
}

/// Prints a row for each size, and checks the steps and the connections against limits in log2 of the ranks.
fn check(name: &str, program: Program, sizes: &[usize], steps: fn(u32) -> u32, connections: fn(u32) -> u32) {
    let mut last: Option<(usize, Cost)> = None;
    for &ranks in sizes {
        let taken = cost(ideal(), ranks, program).time.as_micros() as u32;
        let (cost, log) = (cost(Sim::calm(Nic::Offloaded), ranks, program), ranks.ilog2());
        let per_peer =
            last.replace((ranks, cost)).map(|(fewer, less)| (cost.heap - less.heap) / (ranks - fewer) as isize);
        println!(
            "{name:16} {ranks:5} ranks {taken:3} steps {:6.1} µs {:3} connections {:7} bytes of heap, {} more per added rank",
            cost.time.as_secs_f64() * 1e6,
            cost.connections,
            cost.heap,
            per_peer.map_or("-".into(), |bytes| bytes.to_string()),
        );
        assert!((1..=steps(log)).contains(&taken), "{name} takes {taken} steps on {ranks} ranks");
        assert!(cost.connections <= connections(log) as usize, "{name} on {ranks} ranks: {cost:?}");
        // Among few ranks, the peers that are in use outweigh the others.
        assert!(ranks < 512 || per_peer < Some(256), "{name} keeps {per_peer:?} bytes for a peer");
    }
}

fn check_all(sizes: &[usize]) {
    check("barrier", barrier, sizes, |log| log, |log| log);
    check("allreduce", allreduce, sizes, |log| log, |log| log);
    check("halo", halo, sizes, |_| 2, |_| 6);
    check("window creation", window_creation, sizes, |log| 2 * log, |log| 2 * log);
}

#[test]
fn steps_connections_and_memory_scale_to_512_ranks() {
    check_all(&[8, 64, 512]);
}

#[test]
#[ignore = "needs a minute and 4 GiB: make scale"]
fn steps_connections_and_memory_scale_to_4096_ranks() {
    check_all(&[8, 64, 512, 4096]);
}

#[test]
fn a_window_connects_only_to_the_targets_in_use() {
    let connections = |targets: &[usize]| {
        let outcome = Sim::calm(Nic::Offloaded).ranks(64).inspect(|world| {
            let window = Window::<u8>::allocate(world, 1).unwrap();
            window.fence().unwrap();
            targets.iter().for_each(|distance| window.put(&[1], (world.rank() + distance) % 64, 0).unwrap());
            window.fence().unwrap();
            window.free().unwrap();
        });
        outcome.traffic.iter().map(|traffic| traffic.connections).max().unwrap()
    };
    let unused = connections(&[]);
    assert!(unused <= 12, "{unused} connections without an access");
    // A rank also tells its address to the two that use it.
    assert_eq!(connections(&[11, 21]), unused + 4);
}
