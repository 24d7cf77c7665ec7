//! Communicators and topologies, with many sizes and orders of events.

#[path = "../scenarios/communicators.rs"]
mod scenarios;

use crate::harness::{Sim, seeds, threads};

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
