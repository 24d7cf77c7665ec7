//! Communicators and topologies, with many sizes and orders of events.

#[path = "../scenarios/communicators.rs"]
mod scenarios;

use crate::harness::{Sim, die, seeds, threads};
use partita::ErrorKind;

#[test]
fn every_constructor_gives_the_right_members() {
    seeds(17, |seed| _ = Sim::new(seed).ranks(1 + seed as usize % 17).run(scenarios::all));
}

#[test]
fn every_constructor_gives_the_right_members_on_uneven_and_interleaved_hosts() {
    let layouts: [&[u32]; 3] = [&[0, 1, 2, 0, 1, 2, 0], &[0, 0, 0, 0, 0, 1], &[3, 1, 1, 0, 3, 3, 1, 2]];
    seeds(6, |seed| _ = Sim::new(seed).hosts(layouts[seed as usize / 2 % 3]).run(scenarios::all));
}

#[test]
fn threads_construct_at_once() {
    seeds(10, |seed| {
        Sim::new(seed).ranks(3).run(|world| {
            let own = [(); 3].map(|()| world.raw().dup().unwrap());
            threads(own.iter().zip(0..), |(own, tag)| scenarios::construct_beside_other_threads(world, own, tag));
        });
    });
}

#[test]
fn a_death_fails_a_constructor_on_every_rank_that_needs_the_dead_one() {
    seeds(14, |seed| {
        let dead = seed as usize % 7;
        Sim::new(seed).ranks(7).run(|world| {
            let later = world.duplicate().unwrap();
            world.barrier().unwrap();
            later.barrier().ok();
            if world.rank() == dead {
                die();
            }
            for error in [world.split(0, 0).map(drop), world.raw().distributed_graph(&[], false).map(drop)] {
                let error = error.unwrap_err();
                assert!(error.kind() == ErrorKind::PeerLost && error.to_string().contains(&format!("rank {dead}")));
            }
            assert!(world.duplicate().is_err() || dead != 0);
            // No rank may leave, or the others would fail for that reason instead.
            let others = || (0..7).filter(|&rank| rank != dead && rank != world.rank());
            others().for_each(|rank| later.send(&[0u8], rank, 0).unwrap());
            others().for_each(|rank| _ = later.receive(&mut [0u8], rank, 0).unwrap());
        });
    });
}
