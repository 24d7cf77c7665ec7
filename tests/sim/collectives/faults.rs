//! Bad arguments, calls that differ, ranks that stay away and ranks that die.

use super::job;
use crate::harness::{Sim, compute, dawdle, die, now, seeds};
use partita::{Collective, ErrorKind, Reduction};
use std::time::Duration;

const STALL: Duration = Duration::from_secs(4);

#[test]
fn a_bad_root_or_count_is_refused_at_the_call_and_does_no_harm() {
    Sim::new(0).ranks(3).run(|world| {
        let kind = |collective: Collective<u32>| world.collective(&collective, &mut [0; 4]).unwrap_err().kind();
        assert_eq!(kind(Collective::Broadcast { root: 3 }), ErrorKind::Root);
        assert_eq!(kind(Collective::Alltoall), ErrorKind::Count);
        assert_eq!(kind(Collective::Allgather { counts: Some(&[2, 2]) }), ErrorKind::Count);
        assert_eq!(kind(Collective::Allgather { counts: Some(&[2, 2, usize::MAX]) }), ErrorKind::Count);
        assert_eq!(kind(Collective::ReduceScatter { reduction: Reduction::sum(), counts: None }), ErrorKind::Count);
        if world.rank() == 0 {
            kind(Collective::Broadcast { root: 9 });
        }
        let mut one = [1];
        world.allreduce(&mut one, Reduction::sum()).unwrap();
        assert_eq!(one, [3]);
    });
}

#[test]
fn a_barrier_against_a_broadcast_is_an_error_that_names_both() {
    seeds(16, |seed| {
        let (root, len) = (seed as usize / 2 % 2, [1, 300_000][seed as usize / 4 % 2]);
        let results = Sim::new(seed).run(|world| {
            (0..seed / 8 % 2).for_each(|_| world.barrier().unwrap());
            dawdle();
            if world.rank() == 0 { world.barrier() } else { world.broadcast(&mut vec![0u8; len], root) }
        });
        let error = results[0].clone().unwrap_err();
        let expected = format!("rank 0 calls barrier, but rank 1 calls broadcast of {len} bytes with root {root}");
        assert!(error.kind() == ErrorKind::Mismatch && error.to_string().contains(&expected), "{error}");
        assert!(results[1].is_err() || (root, len) == (1, 1));
    });
}

#[test]
fn a_rank_with_another_length_fails_all_and_overruns_nothing() {
    seeds(30, |seed| {
        job(seed, 5).run(|world| {
            let len = if world.rank() as u64 == seed % 5 { [1, 99, 300][seed as usize % 3] } else { 100 };
            let mut data = vec![7u64; 400];
            dawdle();
            let error = world.allreduce(&mut data[..len], Reduction::sum()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
            // The buffer is the program's again at once, and the communicator still works.
            data[..len].fill(7);
            let mut one = [1];
            world.allreduce(&mut one, Reduction::sum()).unwrap();
            compute(Duration::from_millis(5));
            assert_eq!((one, data), ([5], vec![7; 400]));
        });
    });
}

#[test]
fn a_block_longer_than_its_place_is_an_error() {
    // Both ends take the block for a short one, they differ on that, and both take it for a long one.
    seeds(16, |seed| {
        let scale = [1, 10_000, 100_000, 300_000][seed as usize / 2 % 4];
        let results = Sim::new(seed).run(|world| {
            let mut data = vec![0u8; [2, 3][world.rank()] * scale];
            world.collective(&Collective::Gather { root: 0, counts: Some(&[scale, scale]) }, &mut data)
        });
        assert_eq!(results[0].clone().unwrap_err().kind(), ErrorKind::Truncated);
    });
}

#[test]
fn a_reduction_that_panics_fails_the_collective() {
    Sim::new(0).ranks(3).run(|world| {
        let panics = Reduction::new(|_: u8, _| std::panic::resume_unwind(Box::new(())));
        assert_eq!(world.allreduce(&mut [1], panics).unwrap_err().kind(), ErrorKind::Operation);
    });
}

#[test]
fn a_slow_reduction_holds_up_nothing_else_and_keeps_its_buffer_past_a_death() {
    seeds(8, |seed| {
        Sim::new(seed).ranks(4).run(|world| {
            let (me, other) = (world.rank(), world.duplicate().unwrap());
            let slow = Reduction::new(move |a: u8, b| {
                compute(if me == 0 { STALL } else { Duration::ZERO });
                a + b
            });
            let sum = other.start_collective(&Collective::Allreduce(Reduction::sum()), vec![1]).unwrap();
            let slow = world.start_collective(&Collective::Allreduce(slow), vec![1]).unwrap();
            if me > 0 {
                assert_eq!(sum.wait().unwrap(), [4]);
                assert!(now() < STALL);
            }
            if me == 3 {
                compute(Duration::from_millis(100));
                die();
            }
            let result = slow.wait();
            assert!(result.is_err() || result == Ok(vec![4]));
            assert!(me != 0 || now() >= STALL);
        });
    });
}

#[test]
fn a_death_during_a_long_reduction_ends_it_and_frees_its_buffer() {
    seeds(12, |seed| {
        Sim::new(seed).ranks(3).run(|world| {
            world.barrier().unwrap();
            let mut data = vec![1u64; 200_000];
            if world.rank() == 2 {
                let _sum = world.start_collective(&Collective::Allreduce(Reduction::sum()), data).unwrap();
                compute(Duration::from_micros(1 << (seed % 12)));
                die();
            }
            match world.allreduce(&mut data, Reduction::sum()) {
                Ok(()) => assert!(data.iter().all(|&sum| sum == 3)),
                Err(error) => assert_eq!(error.kind(), ErrorKind::PeerLost, "{error}"),
            }
            data.fill(7);
            compute(Duration::from_millis(5));
            assert!(data.iter().all(|&element| element == 7));
        });
    });
}

fn reports_without(ranks: usize, absent: &[usize]) -> Vec<String> {
    let outcome = Sim::new(0).ranks(ranks).inspect(|world| {
        world.barrier().unwrap();
        compute(if absent.contains(&world.rank()) { STALL } else { Duration::ZERO });
        world.barrier().unwrap();
    });
    outcome.reports
}

#[test]
fn a_stall_report_names_the_ranks_that_have_not_entered() {
    let reports = reports_without(6, &[3, 5]);
    assert!(
        reports.contains(&"rank 0: ranks 3, 5 have not entered barrier, call 2 on the world".into()),
        "{reports:#?}"
    );
}

#[test]
fn in_a_large_job_a_few_ranks_trace_the_one_that_has_not_entered() {
    let reports = reports_without(100, &[85]);
    assert!(reports.contains(&"rank 0: rank 85 has not entered barrier, call 2 on the world".into()), "{reports:#?}");
    assert!(reports.len() <= 48, "{reports:#?}");
}

#[test]
fn a_dead_rank_fails_pending_and_later_collectives_by_name() {
    seeds(12, |seed| {
        let dead = seed as usize % 6;
        job(seed, 6).run(|world| {
            world.barrier().unwrap();
            if world.rank() == dead {
                compute(Duration::from_millis(100));
                die();
            }
            let sum = world.start_collective(&Collective::Allreduce(Reduction::sum()), vec![1u64; 200]).unwrap();
            let errors = [world.barrier(), sum.wait().map(drop), world.barrier()].map(Result::unwrap_err);
            for error in errors {
                assert!(
                    error.kind() == ErrorKind::PeerLost && error.to_string().contains(&format!("rank {dead}")),
                    "{error}"
                );
            }
        });
    });
}

#[test]
fn a_rank_that_knows_of_a_death_names_it_to_one_that_entered_before() {
    seeds(48, |seed| {
        let [dead, witness, early] = [0, 1 + seed % 3, 1 + (seed % 3 + 1 + seed / 3 % 2) % 3].map(|rank| rank as usize);
        job(seed, 4).run(|world| {
            match world.rank() {
                rank if rank == dead => die(),
                rank if rank == witness => while world.send(&[0u8], dead, 0).is_ok() {},
                _ => {}
            }
            compute(Duration::from_millis(match world.rank() {
                rank if rank == early => 5,
                rank if rank == witness => 10,
                _ => 20,
            }));
            let error = world.barrier().unwrap_err();
            assert!(error.kind() == ErrorKind::PeerLost && error.to_string().contains("rank 0"), "{error}");
        });
    });
}
