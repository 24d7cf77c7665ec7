//! The table of `docs/semantics.md`: whose entry the completion of each collective implies.

use super::{
    job,
    model::{Case, KINDS, Kind, Kind::*, ROOT, Seat, Started},
};
use crate::harness::{Sim, compute, now, seeds};
use partita::{Collective, Reduction};
use std::time::Duration;

const LATE: Duration = Duration::from_millis(200);

/// Says for each rank whether it waited for a rank that entered late.
fn waits_for(sim: &Sim, case: &Case, late: usize) -> Vec<bool> {
    sim.run(|world| {
        let mut prepared = case.prepare(&Seat::of(world.raw()));
        world.barrier().unwrap();
        compute(if world.rank() == late { LATE } else { Duration::ZERO });
        // SAFETY: the buffers outlive the call.
        unsafe { world.raw().collectives().run(&prepared.call) }.unwrap();
        prepared.verify(world.rank());
        now() >= LATE
    })
}

/// Checks that a rank's completion waits for the ranks that `implies` names, whatever the algorithm.
fn holds(kinds: &[Kind], implies: fn(usize, usize) -> bool) {
    seeds(9, |seed| {
        let (sim, late) = (job(seed, 9), seed as usize % 9);
        for &kind in kinds {
            let waited = waits_for(&sim, &Case::plain(kind, [1, 40][seed as usize % 2]), late);
            let early: Vec<_> = (0..9).filter(|&rank| implies(rank, late) && !waited[rank]).collect();
            assert!(early.is_empty(), "ranks {early:?} left {kind:?} before rank {late} had entered");
        }
    });
}

#[test]
fn barrier_allreduce_allgather_alltoall_and_reduce_scatter_imply_everyones_entry() {
    holds(&[Barrier, Allreduce, Allgather, Alltoall, ReduceScatter], |_, _| true);
}

#[test]
fn allgatherv_and_reduce_scatter_imply_everyones_entry_even_for_empty_blocks() {
    seeds(14, |seed| {
        let (late, counts) = (seed as usize % 7, Some(&[0, 0, 3, 0, 0, 0, 0][..]));
        for collective in
            [Collective::Allgather { counts }, Collective::ReduceScatter { reduction: Reduction::sum(), counts }]
        {
            job(seed, 7).run(|world| {
                compute(if world.rank() == late { LATE } else { Duration::ZERO });
                world.collective(&collective, &mut [1u64; 3]).unwrap();
                assert!(now() >= LATE, "rank {} left {collective:?} early", world.rank());
            });
        }
    });
}

#[test]
fn broadcast_and_scatter_imply_the_roots_entry() {
    holds(&[Broadcast, Scatter], |_, late| late == ROOT);
}

#[test]
fn gather_and_reduce_imply_everyones_entry_at_the_root() {
    holds(&[Gather, Reduce], |rank, _| rank == ROOT);
}

#[test]
fn scans_imply_the_entry_of_lower_ranks() {
    holds(&[Scan, ExclusiveScan], |rank, late| late < rank);
}

#[test]
fn neighbourhood_collectives_imply_the_entry_of_their_sources() {
    holds(&[NeighbourAllgather, NeighbourAlltoall], |rank, late| [1, 8].contains(&rank.abs_diff(late)));
}

#[test]
fn the_v_variants_imply_the_entry_of_just_the_ranks_that_data_comes_from() {
    let left_late = Sim::new(0).ranks(3).run(|world| {
        compute(if world.rank() == 0 { LATE } else { Duration::ZERO });
        // Rank 0 sends to rank 1, and that is all.
        let [send, receive] = [[[0, 1, 0], [0; 3]], [[0; 3], [1, 0, 0]], [[0; 3]; 2]][world.rank()];
        let mut data = vec![0u8; usize::from(world.rank() < 2)];
        world.collective(&Collective::AlltoallVaried { send: &send, receive: &receive }, &mut data).unwrap();
        now() >= LATE
    });
    assert_eq!(left_late, [true, true, false]);
}

#[test]
fn a_small_broadcast_or_scatter_does_not_hold_its_root() {
    for (kind, ranks, late) in [(Broadcast, 3, 0), (Broadcast, 12, 8), (Scatter, 3, 1), (Scatter, 12, 3)] {
        seeds(2, |seed| {
            assert!(!waits_for(&Sim::new(seed).ranks(ranks), &Case::plain(kind, 4), late)[ROOT], "{kind:?}")
        });
    }
}

#[test]
fn collectives_of_no_data_imply_nothing() {
    for &kind in KINDS[1..].iter().filter(|kind| !matches!(kind, NeighbourAllgather | NeighbourAlltoall)) {
        assert_eq!(waits_for(&Sim::new(0).ranks(3), &Case::plain(kind, 0), ROOT), [false, false, true], "{kind:?}");
    }
}

#[test]
fn a_setting_makes_every_collective_imply_everyones_entry() {
    seeds(4, |seed| {
        let sim = Sim::new(seed).ranks(4).settings(|settings| settings.collective.synchronize = true);
        for kind in KINDS {
            assert_eq!(
                waits_for(&sim, &Case::plain(kind, seed as usize / 2 % 2), seed as usize % 4),
                [true; 4],
                "{kind:?}"
            );
        }
    });
}

#[test]
fn a_root_runs_only_so_far_ahead() {
    let sent = Sim::new(0).run(|world| {
        compute(if world.rank() == 1 { LATE } else { Duration::ZERO });
        let broadcast = |_: &u32| {
            world.broadcast(&mut [0u8; 1024], 0).unwrap();
            now() < LATE
        };
        (0..1000).filter(broadcast).count()
    });
    assert!((100..256).contains(&sent[0]), "{} broadcasts of 1 KiB were sent ahead", sent[0]);
}

#[test]
fn every_collective_finishes_while_the_other_ranks_compute() {
    seeds(6, |seed| {
        let stays = seed as usize % 5;
        job(seed, 5).run(|world| {
            let started = Started::every_kind(world.raw(), 30);
            compute(if world.rank() == stays { Duration::ZERO } else { 10 * LATE });
            assert!(world.rank() == stays || started.is_done());
            started.finish(world.raw());
            assert!(world.rank() != stays || now() < 5 * LATE);
        });
    });
}

#[test]
fn a_dropped_request_runs_to_its_end_before_its_rank_leaves() {
    seeds(6, |seed| {
        job(seed, 3).run(|world| {
            compute(if world.rank() == 0 { Duration::ZERO } else { LATE });
            let sum = Collective::Allreduce(Reduction::sum());
            let (request, mut plan) =
                (world.start_collective(&sum, vec![1; 99]), world.plan_collective(&sum, vec![2; 99]).unwrap());
            plan.start().unwrap();
            if world.rank() > 0 {
                assert_eq!(request.unwrap().wait().unwrap(), [3; 99]);
                assert_eq!(plan.wait().unwrap(), [6; 99]);
            }
        });
    });
}
