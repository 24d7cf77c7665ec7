//! Collectives whose partitions start one by one.

use super::{awkward, job};
use crate::harness::{Sim, compute, dawdle, seeds, threads};
use partita::{ErrorKind, Reduction};
use std::time::Duration;

#[test]
fn partitions_marked_in_any_order_give_the_bits_of_the_ordinary_allreduce() {
    seeds(20, |seed| {
        job(seed, seed as usize % 7 + 1).run(|world| {
            let mut partitioned = world.partitioned_allreduce(5, 17, Reduction::sum()).unwrap();
            for round in 0..3 {
                let mut whole = awkward(world.rank() + 100 * round, 5 * 17);
                threads(partitioned.start().unwrap(), |mut partition| {
                    dawdle();
                    let first = 17 * partition.index();
                    partition.copy_from_slice(&whole[first..][..17]);
                    partition.ready();
                });
                world.allreduce(&mut whole, Reduction::sum()).unwrap();
                assert_eq!(partitioned.wait().unwrap(), whole);
            }
        });
    });
}

#[test]
fn a_partition_arrives_before_the_others_are_marked() {
    seeds(8, |seed| {
        job(seed, 4).run(|world| {
            let sum = world.partitioned_allreduce(3, 20, Reduction::sum()).unwrap();
            for (mut collective, expected) in [(sum, 10), (world.partitioned_broadcast(3, 20, 2).unwrap(), 3)] {
                let mut tokens = collective.start().unwrap();
                for partition in (0..3).rev() {
                    assert_eq!(collective.arrived(partition).unwrap(), None);
                    world.barrier().unwrap();
                    if let Some(mut token) = tokens.pop() {
                        token.fill(world.rank() + 1);
                        token.ready();
                    }
                    compute(Duration::from_millis(100));
                    assert_eq!(collective.arrived(partition).unwrap(), Some(&[expected; 20][..]));
                }
                assert_eq!(collective.wait().unwrap(), [expected; 60]);
            }
        });
    });
}

#[test]
fn a_token_that_is_dropped_fails_the_round_everywhere() {
    seeds(8, |seed| {
        job(seed, 5).run(|world| {
            let mut sum = world.partitioned_allreduce::<u64>(4, 30, Reduction::sum()).unwrap();
            dawdle();
            sum.start()
                .unwrap()
                .into_iter()
                .filter(|it| (world.rank(), it.index()) != (3, 1))
                .for_each(|it| it.ready());
            assert_eq!(sum.wait().unwrap_err().to_string(), "rank 3 gave up partition 1 unmarked");
            assert!(sum.start().is_err());
        });
    });
}

#[test]
fn misuse_is_an_error_and_an_unmarked_partition_is_reported() {
    let outcome = Sim::new(0).inspect(|world| {
        let none = world.partitioned_allreduce::<u8>(0, 1, Reduction::sum());
        assert_eq!(none.unwrap_err().kind(), ErrorKind::Argument);
        let mut sum = world.partitioned_allreduce::<u8>(2, 1, Reduction::sum()).unwrap();
        let tokens = sum.start().unwrap();
        assert_eq!(sum.start().unwrap_err().kind(), ErrorKind::Request);
        assert_eq!(sum.arrived(2).unwrap_err().kind(), ErrorKind::Argument);
        // One thread waits early, while another is slow to mark.
        threads(tokens.into_iter().map(Some).chain([None]), |token| match token {
            Some(token) => {
                compute(Duration::from_secs(4 * (token.index() * world.rank()) as u64));
                token.ready();
            }
            None => drop(sum.wait().unwrap()),
        });
    });
    let line = "rank 1: partitioned allreduce of 1 bytes on the world: partition 1 of 2 was never marked ready";
    assert!(outcome.reports.contains(&line.into()), "{:#?}", outcome.reports);
}
