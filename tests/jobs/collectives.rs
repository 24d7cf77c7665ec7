//! Collectives between real processes.

#[path = "../scenarios/collectives.rs"]
mod model;

use crate::{
    allocations,
    support::{Job, Path, c_program, in_world, job},
};
use model::{awkward, within_group};
use partita::{
    Collective, ErrorKind, Reduction,
    raw::{
        collective::Call,
        datatype::{Datatype, Operator, Primitive, Reducer, Sink},
    },
};
use std::{thread, time::Duration};

/// Thresholds so low that short data takes the paths of long data.
fn shrunk(ranks: u32) -> Job {
    let sizes = [("EAGER_LIMIT", 64), ("EAGER_LIMIT_TCP", 64), ("LARGE_FROM", 256), ("SEGMENT", 4096), ("PIECE", 512)];
    sizes.iter().fold(job(ranks), |job, (name, size)| job.env(&format!("PARTITA_COLLECTIVE_{name}"), size.to_string()))
}

fn rounds(on_the_host: u64) -> u64 {
    if Path::in_guest() { 1 } else { on_the_host }
}

#[test]
fn every_collective_matches_the_model() {
    shrunk(5).on_every_path(|| {
        in_world(|world| {
            for seed in 0..rounds(3) {
                within_group(world.raw(), seed, 300, || ());
                model::between_groups(world.raw(), seed, 60, || ());
            }
        });
    });
}

#[test]
fn short_allreduces_and_barriers_of_one_host_match_the_model() {
    for ranks in [1, 2, 3, 6] {
        job(ranks).run(|| in_world(|world| model::short_calls(world.raw(), 600)));
    }
}

#[test]
fn short_allreduces_that_differ_are_both_named_at_once() {
    job(3).env("PARTITA_STALL_SECONDS", "0").run(|| {
        in_world(|world| {
            for (len, theirs) in [(0, "barrier"), (2, "allreduce of 16 bytes"), (1000, "allreduce of 8000 bytes")] {
                let own = world.duplicate().unwrap();
                own.barrier().unwrap();
                world.barrier().unwrap();
                let error = match (own.rank(), len) {
                    (2, 0) => own.barrier(),
                    (rank, _) => own.allreduce(&mut vec![1u64; if rank == 2 { len } else { 1 }], Reduction::sum()),
                };
                let both = format!("rank 0 calls allreduce of 8 bytes, but rank 2 calls {theirs}");
                assert!(error.clone().unwrap_err().to_string().contains(&both), "{error:?}");
            }
        });
    });
}

#[test]
fn long_data_matches_the_model() {
    for ranks in [2, 3] {
        job(ranks).on_every_transport(|| {
            in_world(|world| (0..rounds(2)).for_each(|seed| within_group(world.raw(), seed, 20_000, || ())));
        });
    }
}

/// The most memory that this process has had resident, in KiB.
fn peak_memory() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_broadcast_or_allreduce_of_matrix_rows_makes_no_packed_copy_of_the_whole() {
    const ROWS: usize = 512;
    const ROW: usize = 8 << 10;
    job(2).env("PARTITA_COLLECTIVE_SEGMENT", "1048576").run(|| {
        in_world(|world| {
            let mut matrix = vec![world.rank() as u64 + 1; ROWS * (ROW + 1)];
            let rows = Datatype::of(Primitive::U64).vector(ROWS, ROW, ROW as isize + 1).unwrap();
            let sum = Reducer::new(&Operator::Sum.into(), Datatype::of(Primitive::U64)).unwrap();
            let before = peak_memory();
            // SAFETY: the matrix holds the rows, and outlives both calls.
            unsafe {
                let data = Sink::new(matrix.as_mut_ptr().cast(), 1, &rows);
                world.raw().collectives().run(&Call::broadcast(data.clone(), 1)).unwrap();
                world.raw().collectives().run(&Call::allreduce(None, data, sum)).unwrap();
            }
            assert!(peak_memory() - before < 16 << 10, "the 32 MiB were staged whole");
            let is_right = |row: &[u64]| row[..ROW] == [4; ROW] && row[ROW] == world.rank() as u64 + 1;
            assert!(matrix.chunks(ROW + 1).all(is_right));
        });
    });
}

#[test]
fn a_sum_has_the_same_bits_on_every_rank_length_and_transport() {
    job(4).on_every_transport(|| {
        in_world(|world| {
            let all = [0, 1, 2, 3].map(|rank| awkward(rank, 40_000));
            for len in [1, 7, 3000, 40_000] {
                let mut sum = all[world.rank()][..len].to_vec();
                world.allreduce(&mut sum, Reduction::sum()).unwrap();
                assert!((0..len).all(|i| sum[i] == (all[0][i] + all[1][i]) + (all[2][i] + all[3][i])), "{len}");
            }
        });
    });
}

#[test]
fn sequence_numbers_do_not_wrap() {
    job(3).on_every_transport(|| in_world(|world| model::around_powers_of_two(world, 0, || ())));
}

#[test]
fn thousands_are_outstanding_on_many_communicators_and_threads() {
    job(3).on_every_transport(|| {
        in_world(|world| {
            let communicators = [(); 4].map(|()| world.duplicate().unwrap());
            thread::scope(|scope| {
                for communicator in communicators {
                    scope.spawn(|| model::pile_up(communicator, 125 * rounds(4) as usize));
                }
            });
        });
    });
}

#[test]
fn every_collective_finishes_while_the_other_ranks_sleep() {
    job(3).on_every_transport(|| {
        in_world(|world| {
            for count in [1, 10_000] {
                let started = model::Started::every_kind(world.raw(), count);
                // Only the progress threads can finish it.
                while world.rank() > 0 && !started.is_done() {
                    thread::sleep(Duration::from_millis(5));
                }
                started.finish(world.raw());
            }
        });
    });
}

#[test]
fn short_collectives_allocate_nothing() {
    job(1).run(|| {
        in_world(|world| {
            let mut plan = world.plan_collective(&Collective::Allreduce(Reduction::sum()), vec![1]).unwrap();
            let mut round = || {
                world.barrier().unwrap();
                world.broadcast(&mut [1], 0).unwrap();
                world.allreduce(&mut [1], Reduction::sum()).unwrap();
                plan.start().unwrap();
                plan.wait().unwrap();
            };
            (0..10).for_each(|_| round());
            assert_eq!(allocations::during(|| (0..100).for_each(|_| round())), 0);
        });
    });
}

#[test]
fn partitions_marked_by_threads_give_the_bits_of_the_ordinary_allreduce() {
    job(3).on_every_path(|| {
        in_world(|world| {
            for len in [3, 20_000] {
                let mut sum = world.partitioned_allreduce(4, len, Reduction::sum()).unwrap();
                let mut copy = world.partitioned_broadcast(4, len, 1).unwrap();
                for round in 0..2 {
                    let mut whole = awkward(world.rank() + 3 * round, 4 * len);
                    let mut tokens: Vec<_> = sum.start().unwrap().into_iter().chain(copy.start().unwrap()).collect();
                    fastrand::Rng::with_seed(world.rank() as u64).shuffle(&mut tokens);
                    thread::scope(|scope| {
                        for mut token in tokens {
                            let part = &whole[token.index() * len..][..len];
                            scope.spawn(move || {
                                token.copy_from_slice(part);
                                token.ready();
                            });
                        }
                    });
                    world.allreduce(&mut whole, Reduction::sum()).unwrap();
                    assert!(sum.wait().unwrap() == whole);
                    assert!(copy.wait().unwrap() == awkward(1 + 3 * round, 4 * len));
                }
            }
        });
    });
}

#[test]
fn a_partition_is_reduced_while_the_others_are_unmarked() {
    job(3).on_every_transport(|| {
        in_world(|world| {
            let mut sum = world.partitioned_allreduce(3, 10_000, Reduction::sum()).unwrap();
            for mut token in sum.start().unwrap().into_iter().rev() {
                let partition = token.index();
                assert_eq!(sum.arrived(partition).unwrap(), None);
                token.fill(world.rank() + partition);
                token.ready();
                while sum.arrived(partition).unwrap().is_none() {
                    thread::yield_now();
                }
                assert!(sum.arrived(partition).unwrap().unwrap().iter().all(|&it| it == 3 + 3 * partition));
            }
            sum.wait().unwrap();
        });
    });
}

#[test]
fn a_stall_report_names_the_rank_that_has_not_entered() {
    job(4).env("PARTITA_STALL_SECONDS", "0.2").inspect_on(
        &Path::MAIN,
        || {
            in_world(|world| {
                world.barrier().unwrap();
                if world.rank() == 3 {
                    thread::sleep(Duration::from_secs(if Path::in_guest() { 4 } else { 2 }));
                }
                world.allreduce(&mut [1u64], Reduction::sum()).unwrap();
            });
        },
        |outcome| {
            let line = "rank 0: rank 3 has not entered allreduce of 8 bytes, call 2 on the world";
            assert!(outcome.assert_success().stderr.contains(line), "{outcome}");
        },
    );
}

#[test]
fn mismatched_collectives_are_both_named() {
    job(2).env("PARTITA_STALL_SECONDS", "0.2").on_every_transport(|| {
        in_world(|world| {
            // With earlier calls, and without: those set up counters and slots.
            for (earlier, root, len) in [(0, 0, 1), (3, 0, 1), (3, 1, 300_000)] {
                let own = world.duplicate().unwrap();
                for _ in 0..earlier {
                    own.barrier().unwrap();
                    own.allreduce(&mut [1u8], Reduction::sum()).unwrap();
                }
                let result = if own.rank() == 0 { own.barrier() } else { own.broadcast(&mut vec![0u8; len], root) };
                let error = result.unwrap_err();
                let both = format!("rank 0 calls barrier, but rank 1 calls broadcast of {len} bytes with root {root}");
                assert!(error.kind() == ErrorKind::Mismatch && error.to_string().contains(&both), "{error}");
            }
        });
    });
}

#[test]
fn a_dead_rank_fails_pending_collectives_by_name() {
    job(3).keep_going().env("PARTITA_PEER_TIMEOUT_SECONDS", "2").inspect_on(
        &Path::MAIN,
        || {
            let world = partita::init().unwrap();
            world.barrier().unwrap();
            world.barrier().unwrap();
            if world.rank() == 2 {
                thread::sleep(Duration::from_millis(300));
                std::process::exit(3);
            }
            let sum = Collective::Allreduce(Reduction::sum());
            let [short, long] = [1, 100_000].map(|len| world.start_collective(&sum, vec![1u64; len]));
            let sums = [short, long].map(|request| request?.wait().map(drop));
            for error in sums.into_iter().chain([world.barrier()]).map(Result::unwrap_err) {
                assert!(error.kind() == ErrorKind::PeerLost && error.to_string().contains("rank 2"), "{error}");
            }
            println!("rank {} was told", world.rank());
        },
        |outcome| assert_eq!(outcome.stdout.matches("was told").count(), 2, "{outcome}"),
    );
}

#[test]
fn a_collective_with_one_buffer_for_both_sides_works_in_place() {
    c_program("coll_same_buffer").on(&[Path::Shm, Path::Tcp]);
}

#[test]
fn a_receive_count_may_exceed_what_is_sent() {
    c_program("coll_spare_room").on(&[Path::Shm, Path::Tcp, Path::Verbs]);
}

#[test]
fn short_allreduces_of_another_type_operation_or_call_are_errors() {
    job(2).run(|| {
        in_world(|world| {
            for (case, expected) in
                ["of type F64", "with the operation Max", "but not for rank"].into_iter().enumerate()
            {
                let own = world.duplicate().unwrap();
                own.barrier().unwrap();
                if (world.rank(), case) == (1, 2) {
                    own.allreduce::<u64>(&mut [], Reduction::sum()).unwrap();
                }
                let error = match (world.rank(), case) {
                    (1, 0) => own.allreduce(&mut [1.0f64], Reduction::sum()),
                    (1, 1) => own.allreduce(&mut [1u64], Reduction::max()),
                    _ => own.allreduce(&mut [1u64], Reduction::sum()),
                };
                let error = error.unwrap_err();
                assert!(error.kind() == ErrorKind::Mismatch && error.to_string().contains(expected), "{error}");
            }
        });
    });
}

#[test]
fn barriers_pending_on_many_communicators_hold_up_no_other() {
    job(2).on_every_transport(|| {
        in_world(|world| {
            let many: Vec<_> = (0..200).map(|_| world.duplicate().unwrap()).collect();
            many.iter().for_each(|own| own.barrier().unwrap());
            let start = || many.iter().map(|own| own.start_barrier().unwrap()).collect::<Vec<_>>();
            let early = (world.rank() == 0).then(start);
            (0..20).for_each(|_| world.barrier().unwrap());
            early.unwrap_or_else(start).into_iter().rev().for_each(|request| request.wait().unwrap());
        });
    });
}
