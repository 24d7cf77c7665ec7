//! Ranks that differ on the type, the operation, the counts or the partitions of a call.

use super::job;
use crate::harness::{dawdle, seeds, threads};
use partita::{Collective, Communicator, ErrorKind, Reduction, Result};

/// Runs a call in which rank 1 differs from the other two. Some rank must fail with this kind, and none may hang.
#[track_caller]
fn fails(kinds: &[ErrorKind], text: &str, call: fn(&Communicator, bool) -> Result<()>) {
    seeds(40, |seed| {
        let results = job(seed, 3).run(|world| {
            dawdle();
            call(world, world.rank() == 1)
        });
        let mut errors = results.iter().filter_map(|result| result.as_ref().err());
        assert!(errors.any(|error| kinds.contains(&error.kind()) && error.to_string().contains(text)), "{results:?}");
    });
}

const MISMATCH: &[ErrorKind] = &[ErrorKind::Mismatch];

#[test]
fn another_type_or_operation_is_an_error() {
    fails(MISMATCH, "of type I64", |world, differs| match differs {
        true => world.allreduce(&mut [1i64], Reduction::sum()),
        false => world.allreduce(&mut [1u64], Reduction::sum()),
    });
    fails(MISMATCH, "of type F32", |world, differs| match differs {
        true => world.broadcast(&mut [1f32], 0),
        false => world.broadcast(&mut [1u32], 0),
    });
    fails(MISMATCH, "with the operation Max", |world, differs| {
        let reduction = if differs { Reduction::max() } else { Reduction::sum() };
        world.collective(&Collective::Reduce { reduction, root: 2 }, &mut [1u8; 99])
    });
    fails(MISMATCH, "an operation of the program's", |world, differs| {
        world.allreduce(&mut [1u8], if differs { Reduction::new(|a, _| a) } else { Reduction::sum() })
    });
}

#[test]
fn other_counts_with_the_same_total_are_an_error() {
    fails(MISMATCH, "with other counts", |world, differs| {
        let counts = Some(if differs { &[1, 3, 0][..] } else { &[3, 1, 0] });
        world.collective(&Collective::ReduceScatter { reduction: Reduction::sum(), counts }, &mut [1u8; 4])
    });
    fails(MISMATCH, "with other counts", |world, differs| {
        let counts = Some(if differs { &[0, 2, 2][..] } else { &[2, 2, 0] });
        world.collective(&Collective::Allgather { counts }, &mut [1u8; 4])
    });
}

#[test]
fn a_block_that_only_one_of_two_ranks_knows_of_is_an_error() {
    const COUNT: &[ErrorKind] = &[ErrorKind::Count, ErrorKind::Truncated];
    fails(COUNT, "rank 1", |world, differs| {
        let send = [3 * usize::from(differs), 0, 0];
        world.collective(&Collective::AlltoallVaried { send: &send, receive: &[0; 3] }, &mut vec![0u8; send[0]])
    });
    fails(COUNT, "rank 1", |world, differs| {
        let receive = [3 * usize::from(differs), 0, 0];
        world.collective(&Collective::AlltoallVaried { send: &[0; 3], receive: &receive }, &mut vec![0u8; receive[0]])
    });
    fails(COUNT, "rank 1", |world, differs| {
        let send = [3 * usize::from(differs), 0, 0];
        let exchange = Collective::AlltoallVaried { send: &send, receive: &[0; 3] };
        let mut plan = world.plan_collective(&exchange, vec![0u8; send[0]])?;
        let result = plan.start().and_then(|()| plan.wait().map(drop));
        world.barrier().and(result)
    });
    fails(COUNT, "rank 1", |world, differs| {
        world.collective(&Collective::Gather { root: 0, counts: Some(&[0; 3]) }, &mut vec![0u8; usize::from(differs)])
    });
    fails(COUNT, "rank 1", |world, _| {
        let mut data = vec![0u8; usize::from(world.rank() == 0)];
        world.collective(&Collective::Scatter { root: 0, counts: Some(&[0, 1, 0]) }, &mut data)
    });
}

#[test]
fn another_number_of_partitions_is_an_error() {
    fails(MISMATCH, "in each of 2 partitions", |world, differs| {
        let mut sum = world.partitioned_allreduce(if differs { 2 } else { 4 }, 1, Reduction::<u64>::sum())?;
        sum.start()?.into_iter().for_each(|partition| partition.ready());
        sum.wait().map(drop)
    });
    fails(MISMATCH, "in each of 2 partitions", |world, differs| {
        let mut data = world.partitioned_broadcast::<u64>(if differs { 2 } else { 4 }, 1, 0)?;
        data.start()?.into_iter().for_each(|partition| partition.ready());
        data.wait().map(drop)
    });
}

#[test]
fn threads_that_race_on_one_communicator_get_errors_or_sums_and_overrun_nothing() {
    seeds(8, |seed| {
        job(seed, 3).run(|world| {
            threads([20, 50, 90], |len| {
                let mut data = vec![1u64; 100];
                dawdle();
                match world.allreduce(&mut data[..len], Reduction::new(|a, b| a + b)) {
                    Ok(()) => assert_eq!(data[..len], vec![3; len]),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}"),
                }
                data[..len].fill(1);
                dawdle();
                assert_eq!(data, [1; 100]);
            });
        });
    });
}
