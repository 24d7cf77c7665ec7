//! Collectives against a serial model, on every number of ranks up to 33 and on uneven hosts.

mod disagreement;
mod faults;
mod hosts;
#[path = "../../scenarios/collectives.rs"]
mod model;
mod partitioned;
mod semantics;

use crate::harness::{Nic, Sim, dawdle, seeds, threads, traffic};
use model::awkward;
use partita::{
    Collective, Reduction,
    raw::config::{Settings, Size},
};

/// Thresholds so low that short data takes every algorithm's path.
fn shrink(settings: &mut Settings, rng: &mut fastrand::Rng) {
    let mut pick = |sizes: &[usize]| Size(sizes[rng.usize(..sizes.len())]);
    let tuning = &mut settings.collective;
    (tuning.eager_limit, tuning.eager_limit_tcp) = (Some(pick(&[0, 40, 300])), pick(&[0, 40, 9000]));
    (tuning.large_from, tuning.small_block) = (pick(&[1, 100, 1 << 20]), pick(&[0, 64, 1 << 20]));
    (tuning.segment, tuning.piece) = (pick(&[500, 1 << 20]), pick(&[100, 1 << 20]));
    (tuning.run_ahead, tuning.scratch_memory) = (pick(&[0, 2000, 1 << 20]), pick(&[0, 1 << 20]));
}

/// A job with random thresholds, on one host, a host for each rank, uneven hosts in or out of order, or
/// hosts that take the ranks in turn.
fn job(seed: u64, ranks: usize) -> Sim {
    let mut rng = fastrand::Rng::with_seed(seed);
    let spread = rng.u32(2..7);
    let mut hosts: Vec<_> = (0..ranks).map(|_| rng.u32(..spread)).collect();
    match rng.u8(..6) {
        0 => hosts.fill(0),
        1 => hosts = (0..ranks as u32).collect(),
        2 => {}
        5 => hosts = (0..ranks as u32).map(|rank| rank % spread).collect(),
        _ => hosts.sort_unstable(),
    }
    Sim::new(seed).hosts(&hosts).settings(|settings| {
        shrink(settings, &mut rng);
        settings.collective.synchronize = rng.u8(..8) == 0;
    })
}

#[test]
fn every_collective_matches_the_model_on_1_to_33_ranks() {
    seeds(33, |seed| drop(job(seed, seed as usize % 33 + 1).run(|it| model::within_group(it.raw(), seed, 24, dawdle))));
}

#[test]
fn every_collective_matches_the_model_under_many_settings() {
    seeds(80, |seed| {
        job(seed + 1000, seed as usize % 8 + 2).run(|world| model::within_group(world.raw(), seed, 80, dawdle));
    });
}

#[test]
fn collectives_whose_steps_run_outside_the_lock_match_the_model() {
    seeds(4, |seed| {
        Sim::new(seed).ranks(seed as usize % 2 + 3).run(|world| {
            dawdle();
            model::Started::predefined(world.raw(), 70_000, seed).finish(world.raw());
        });
    });
}

#[test]
fn collectives_between_two_groups_match_the_model() {
    seeds(40, |seed| {
        job(seed, seed as usize % 10 + 2).run(|world| model::between_groups(world.raw(), seed, 12, dawdle));
    });
}

#[test]
fn a_sum_has_the_same_bits_whatever_the_rank_root_algorithm_length_and_timing() {
    for hosts in [&[0, 1, 2, 3, 4, 5, 6][..], &[0, 0, 0, 1, 2, 2, 2, 2, 2, 1, 3]] {
        let first = std::cell::OnceCell::new();
        seeds(8, |seed| {
            let sim = Sim::new(seed).hosts(hosts).settings(|it| shrink(it, &mut fastrand::Rng::with_seed(seed)));
            sim.run(|world| {
                let (mine, root) = (awkward(world.rank(), 90), seed as usize % world.size());
                let (mut all, mut at_root, mut tail) = (mine.clone(), mine.clone(), mine[87..].to_vec());
                world.allreduce(&mut all, Reduction::sum()).unwrap();
                world.allreduce(&mut tail, Reduction::sum()).unwrap();
                world.collective(&Collective::Reduce { reduction: Reduction::sum(), root }, &mut at_root).unwrap();
                assert_eq!(&all, first.get_or_init(|| all.clone()));
                assert_eq!(tail, all[87..]);
                assert_eq!(at_root, if world.rank() == root { all } else { mine });
            });
        });
    }
}

#[test]
fn sequence_numbers_do_not_wrap() {
    seeds(4, |seed| drop(job(seed, 3).run(|world| model::around_powers_of_two(world, seed, dawdle))));
}

#[test]
fn thousands_are_outstanding_on_many_communicators_and_threads() {
    seeds(2, |seed| {
        Sim::new(seed).ranks(3).run(|world| {
            let communicators: Vec<_> = (0..8).map(|_| world.duplicate().unwrap()).collect();
            threads(communicators, |communicator| {
                dawdle();
                model::pile_up(communicator, 150);
            });
        });
    });
}

#[test]
fn a_barrier_after_the_first_is_one_add_for_each_doubling_and_no_message() {
    Sim::calm(Nic::Offloaded).ranks(8).run(|world| {
        world.barrier().unwrap();
        let before = traffic();
        (0..10).for_each(|_| world.barrier().unwrap());
        assert_eq!((traffic().atomics - before.atomics, traffic().messages), (30, before.messages));
    });
}
