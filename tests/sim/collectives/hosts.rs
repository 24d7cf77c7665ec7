//! Collectives on several hosts of several ranks each, and those that run on the counters of NICs.

use super::model::{self, awkward};
use crate::harness::{Nic, Sim, compute, dawdle, die, now, seeds, traffic};
use partita::{Collective, Communicator, ErrorKind, Reduction, raw::config::Size};
use std::time::Duration;

/// Even hosts, ranks dealt in turn, a lone rank beside a large host, no pattern, and more hosts than any has ranks.
const LAYOUTS: [&[u32]; 5] = [
    &[0, 0, 0, 1, 1, 1, 2, 2, 2],
    &[0, 1, 2, 0, 1, 2, 0, 1, 2, 0],
    &[0, 1, 1, 1, 1, 1, 1, 1],
    &[2, 0, 0, 2, 1, 2, 2, 0, 3, 2, 2],
    &[0, 0, 1, 2, 2, 3, 4, 4, 5, 6, 6],
];
const LATE: Duration = Duration::from_millis(100);

fn layout(seed: u64) -> Sim {
    Sim::new(seed).hosts(LAYOUTS[seed as usize % LAYOUTS.len()])
}

/// A layout on a hostile network whose NICs do the writes and atomics.
fn rdma(seed: u64) -> Sim {
    layout(seed).nic(Nic::Offloaded).shared_memory(seed % 2 == 1)
}

fn alltoall(world: &Communicator, block: usize) -> partita::Result<()> {
    let (me, size) = (world.rank(), world.size());
    let blocks = |from: usize, to: usize| (0..block).map(move |at| (from << 16 | to << 8 | at) as u32);
    let mut data: Vec<_> = (0..size).flat_map(|to| blocks(me, to)).collect();
    world.collective(&Collective::Alltoall, &mut data)?;
    assert_eq!(data, Vec::from_iter((0..size).flat_map(|from| blocks(from, me))));
    Ok(())
}

fn broadcast(world: &Communicator, root: usize, value: u64) -> partita::Result<()> {
    let mut data = [if world.rank() == root { value } else { 0 }];
    world.broadcast(&mut data, root).map(|()| assert_eq!(data, [value]))
}

#[test]
fn an_alltoall_by_host_is_right_in_one_round_or_many_and_by_any_method() {
    seeds(20, |seed| {
        let sim = layout(seed).settings(|it| {
            it.collective.segment = Size([1, 1 << 20][seed as usize / 5 % 2]);
            let limit = Size([0, 100, 1 << 14][seed as usize % 3]);
            (it.collective.eager_limit, it.collective.eager_limit_tcp) = (Some(limit), limit);
        });
        sim.run(|world| {
            for block in [1, 7, 64] {
                dawdle();
                alltoall(world, block).unwrap();
            }
        });
    });
}

#[test]
fn each_collective_connects_two_hosts_through_one_pair_of_ranks_however_they_are_placed() {
    let programs: [fn(&Communicator); 6] = [
        |world| alltoall(world, 2).unwrap(),
        |world| world.collective(&Collective::Allgather { counts: None }, &mut [0u8; 16]).unwrap(),
        |world| world.allreduce(&mut [0u8; 999], Reduction::sum()).unwrap(),
        |world| (0..16).for_each(|root| broadcast(world, root, 7).unwrap()),
        |world| {
            let reduce = |root| world.collective(&Collective::Reduce { reduction: Reduction::sum(), root }, &mut [1u8]);
            (0..16).try_for_each(reduce).unwrap();
        },
        |world| drop(world.raw().split(None, 0).unwrap()),
    ];
    for place in [|rank| rank / 4, |rank| rank % 4] as [fn(u32) -> u32; 2] {
        let hosts: Vec<_> = (0..16).map(place).collect();
        for (index, program) in programs.into_iter().enumerate() {
            let traffic = Sim::calm(Nic::Offloaded).shared_memory(true).hosts(&hosts).inspect(|it| program(it)).traffic;
            let of_host =
                |host| (0..16).filter(|&rank| hosts[rank] == host).map(|rank| traffic[rank].connections).sum();
            assert!((0..4).map(of_host).all(|sum: usize| sum <= 3), "program {index}: {traffic:?}");
        }
    }
}

#[test]
fn short_allreduces_and_barriers_in_a_row_match_the_model() {
    seeds(6, |seed| drop(rdma(seed).run(|world| model::short_calls(world.raw(), 30))));
}

#[test]
fn a_sum_on_counters_has_the_bits_of_a_scheduled_one() {
    seeds(10, |seed| {
        rdma(seed).run(|world| {
            let (mut long, mut short) = (awkward(world.rank(), 120), awkward(world.rank(), 120)[..50].to_vec());
            world.allreduce(&mut long, Reduction::sum()).unwrap();
            world.allreduce(&mut short, Reduction::sum()).unwrap();
            assert_eq!(short, long[..50]);
        });
    });
}

/// The writes, atomics and messages of all ranks in 16 calls, after a few, on 8 hosts of 2 ranks.
fn counts(nic: Nic, call: fn(&Communicator)) -> [u64; 3] {
    let hosts: Vec<_> = (0..16).map(|rank| rank / 2).collect();
    let ranks = Sim::calm(nic).shared_memory(true).hosts(&hosts).run(|world| {
        let calls = |count: u32, first: u32| {
            for step in first..first + count {
                call(world);
                compute((Duration::from_millis(2) * (step + 1)).saturating_sub(now()));
            }
            let traffic = traffic();
            [traffic.writes, traffic.atomics + traffic.signals, traffic.messages]
        };
        let (before, after) = (calls(3, 0), calls(16, 3));
        [0, 1, 2].map(|kind| after[kind] - before[kind])
    });
    [0, 1, 2].map(|kind| ranks.iter().map(|rank| rank[kind]).sum())
}

#[test]
fn a_short_allreduce_on_rdma_is_a_write_and_an_add_for_each_doubling_and_on_tcp_a_message() {
    let allreduce = |world: &Communicator| world.allreduce(&mut [1u64; 56], Reduction::sum()).unwrap();
    assert_eq!(counts(Nic::Offloaded, allreduce), [16 * 8 * 3, 16 * 8 * 3, 0]);
    assert_eq!(counts(Nic::Software, allreduce), [0, 0, 16 * 8 * 3]);
}

#[test]
fn a_short_broadcast_on_rdma_is_a_write_and_an_add_for_each_host_and_on_tcp_a_message() {
    let broadcast = |world: &Communicator| broadcast(world, 5, 9).unwrap();
    // A receiver returns its slots eight at a time.
    assert_eq!(counts(Nic::Offloaded, broadcast), [16 * 7, 16 * 7, 2 * 7]);
    assert_eq!(counts(Nic::Software, broadcast), [0, 0, 16 * 7]);
}

/// Makes short calls until every rank has its counters and slots.
fn warm_up(world: &Communicator) {
    for _ in 0..4 {
        broadcast(world, 0, 1).unwrap();
        world.barrier().unwrap();
    }
}

#[test]
fn a_root_that_has_filled_its_slots_still_runs_ahead_and_may_free_the_communicator() {
    seeds(6, |seed| {
        Sim::new(seed).ranks(3).nic(Nic::Offloaded).run(|world| {
            let other = world.duplicate().unwrap();
            warm_up(&other);
            let (start, before) = (now(), traffic().writes);
            compute(if world.rank() == 0 { Duration::ZERO } else { LATE });
            (0..50).for_each(|value| broadcast(&other, 0, value).unwrap());
            drop(other);
            if world.rank() == 0 {
                assert!(now() - start < LATE, "the root was held");
                compute(3 * LATE);
                assert!(traffic().writes > before, "the root had no slots");
            }
        });
    });
}

#[test]
fn communicators_that_come_and_go_give_their_slots_and_counters_back() {
    Sim::calm(Nic::Offloaded).run(|world| {
        let cycles = |count| {
            let before = traffic().writes;
            (0..count).for_each(|_| warm_up(&world.duplicate().unwrap()));
            (traffic().registrations, (traffic().writes - before) / count)
        };
        let first = cycles(10);
        assert!(world.rank() > 0 || first.1 > 0);
        assert_eq!(cycles(300), first);
    });
}

#[test]
fn short_calls_that_differ_are_errors_on_counters_and_slots_too() {
    let calls: [fn(&Communicator, bool) -> partita::Result<()>; 5] = [
        |world, differs| if differs { world.barrier() } else { world.allreduce(&mut [1u8], Reduction::sum()) },
        |world, differs| world.allreduce(&mut [1u8; 9][usize::from(differs)..], Reduction::sum()),
        |world, differs| world.allreduce(&mut [1u8], if differs { Reduction::max() } else { Reduction::sum() }),
        |world, differs| world.broadcast(&mut [1u8; 9][usize::from(differs)..], 0),
        |world, differs| if differs { world.barrier() } else { world.broadcast(&mut [1u8], 0) },
    ];
    seeds(10, |seed| {
        let results = Sim::new(seed).hosts(&[0, 0, 1]).nic(Nic::Offloaded).shared_memory(seed % 2 == 1).run(|world| {
            warm_up(world);
            dawdle();
            calls[seed as usize % 5](world, world.rank() == 2)
        });
        assert_eq!(results[2].clone().unwrap_err().kind(), ErrorKind::Mismatch, "{results:?}");
    });
}

#[test]
fn a_death_fails_what_waits_for_a_leader_a_counter_or_a_slot() {
    seeds(15, |seed| {
        let dead = seed as usize % 8;
        rdma(seed).run(|world| {
            warm_up(world);
            if world.rank() == dead {
                compute(LATE);
                die();
            }
            let result = match seed % 3 {
                0 => alltoall(world, 1),
                1 => world.allreduce(&mut [1u64], Reduction::sum()),
                _ => broadcast(world, dead, 1),
            };
            let error = result.unwrap_err();
            assert!(
                error.kind() == ErrorKind::PeerLost && error.to_string().contains(&format!("rank {dead}")),
                "{error}"
            );
        });
    });
}
