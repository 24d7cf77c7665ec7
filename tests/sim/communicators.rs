//! Communicators and topologies, with many sizes and orders of events.

#[path = "../scenarios/communicators.rs"]
mod scenarios;

use crate::harness::{Sim, seeds, threads};

#[test]
fn every_constructor_gives_the_right_members() {
    seeds(17, |seed| _ = Sim::new(seed).ranks(1 + seed as usize % 17).run(scenarios::all));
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
