//! Windows whose members prefer the NIC's atomics, and gets that the NIC makes into buffers with gaps.

use super::scenes::barrier;
use crate::harness::{Nic, Sim, dawdle, seeds, traffic};
use partita::{
    World,
    raw::{
        datatype::{Datatype, Operator, Primitive, Sink, Source},
        window::{Options, Place, Terms, Window},
    },
};

fn allocate(world: &World, size: usize, prefers_atomics: bool) -> Window {
    let terms = Terms::from(Options { size, unit: 1, integers_only: false }).preferring_atomics(prefers_atomics);
    let window = Window::allocate(world.raw(), terms).unwrap();
    window.lock_all(true).unwrap();
    window
}

/// Applies an operator to one element of rank 0, and returns the bits that it held.
fn fetch(window: &Window, operator: Operator, operand: u64, primitive: Primitive, at: isize) -> u64 {
    let mut before = 0u64;
    let (from, into) = ((&raw const operand).cast(), (&raw mut before).cast());
    // SAFETY: both hold an element, and outlive the flush.
    unsafe { window.fetch_and_op(from, into, primitive, 0, at, operator) }.and_then(|()| window.flush(0)).unwrap();
    before
}

#[test]
fn one_aligned_integer_is_one_atomic_if_all_ranks_prefer_that() {
    use Primitive::{F64, I64, U32};
    for preferring in [2, 1] {
        let counts = Sim::calm(Nic::Offloaded).run(|world| {
            let window = allocate(world, 64, world.rank() < preferring);
            let count = |(primitive, at)| {
                let before = traffic();
                fetch(&window, Operator::Sum, 1, primitive, at);
                (traffic().atomics - before.atomics, traffic().messages - before.messages)
            };
            let counts = (world.rank() == 1).then(|| [(I64, 0), (I64, 12), (F64, 24), (U32, 32)].map(count));
            barrier(world).unwrap();
            counts
        });
        let (atomic, message) = ((1, 0), (0, 1));
        assert_eq!(counts[1], Some([if preferring == 2 { atomic } else { message }, message, message, message]));
    }
}

/// The simulated NIC loses what a CPU does to a word meanwhile. Ranks 0 and 1 may share memory.
#[test]
fn the_nic_and_the_cpus_never_meet_on_a_word() {
    const ROUNDS: u64 = 6;
    seeds(12, |seed| {
        Sim::new(2 * seed).hosts(&[0, 0, 1]).run(|world| {
            let mut window = allocate(world, 64, true);
            // Integers at 0, 12, 24 and 36, of which every other is aligned.
            let (integer, ones) = (Datatype::of(Primitive::U64), [1u64; 4]);
            let spread = integer.hvector(4, 1, 12).unwrap();
            for _ in 0..ROUNDS {
                let place = Place { target: 0, displacement: 0, count: 1, datatype: &spread };
                // SAFETY: the operand outlives the flush in `fetch`.
                unsafe { window.accumulate(&Source::new(ones.as_ptr().cast(), 4, integer), place, Operator::Sum) }
                    .unwrap();
                for at in [0, 12] {
                    fetch(&window, Operator::Sum, 1, Primitive::U64, at);
                    fetch(&window, Operator::Max, 1, Primitive::U64, at);
                    dawdle();
                }
                fetch(&window, Operator::Sum, 1f64.to_bits(), Primitive::F64, 48);
            }
            barrier(world).unwrap();
            let sums = [0, 12, 24, 36].map(|at| fetch(&window, Operator::NoOp, 0, Primitive::U64, at));
            assert_eq!(sums, [6, 6, 3, 3].map(|each| each * ROUNDS));
            assert_eq!(f64::from_bits(fetch(&window, Operator::NoOp, 0, Primitive::F64, 48)), 3.0 * ROUNDS as f64);
            window.unlock_all().and_then(|()| window.free()).unwrap();
        });
    });
}

/// The pieces are unpacked by tasks, except for the short one at the end.
#[test]
fn a_long_get_into_a_buffer_with_gaps_is_whole_when_it_completes() {
    const RUN: usize = 1024;
    const RUNS: usize = 1025;
    seeds(6, |seed| {
        Sim::new(2 * seed).hosts(&[0, 1]).run(|world| {
            let (mut window, target) = (allocate(world, RUN * RUNS, false), 1 - world.rank());
            let data = Vec::from_iter((0..RUNS).map(|run| [1 + (run % 251) as u8; RUN]));
            // SAFETY: the part has these bytes, and nobody else uses it yet.
            unsafe { window.segment(world.rank()).unwrap().base.copy_from(data.as_ptr().cast(), RUN * RUNS) };
            barrier(world).unwrap();
            let spread = Datatype::bytes().hvector(RUNS, RUN, 2 * RUN as isize).unwrap();
            let place = Place { target, displacement: 0, count: RUN * RUNS, datatype: Datatype::bytes() };
            let mut buffer = vec![[0u8; RUN]; 2 * RUNS];
            // SAFETY: the buffer has the layout's span, and outlives the wait.
            unsafe { window.get(&Sink::new(buffer.as_mut_ptr().cast(), 1, &spread), place) }.unwrap();
            match world.rank() {
                0 => window.flush_local(target).unwrap(),
                _ => _ = window.request(target).unwrap().wait(window.engine()).into_result().unwrap(),
            }
            assert!(buffer.chunks(2).zip(&data).all(|(pair, run)| pair == [*run, [0; RUN]]));
            window.unlock_all().and_then(|()| window.free()).unwrap();
        });
    });
}
