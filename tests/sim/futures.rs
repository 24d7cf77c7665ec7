//! Every kind of request as a future. [`block_on`] lets its task sleep once, until the engine wakes it.

use crate::harness::{Sim, block_on, dawdle, die, seeds, threads};
use partita::{Collective, Contribution, ErrorKind, Partition, Reduction, Window, World};

/// Runs `body` on a ring of three ranks, with the next and the previous rank and a length.
fn on_a_ring(body: impl Fn(&World, usize, usize, usize)) {
    seeds(16, |seed| {
        crate::messages::with_either_way(seed).ranks(3).run(|world| {
            dawdle();
            body(world, (world.rank() + 1) % 3, (world.rank() + 2) % 3, [4, 20_000][seed as usize / 2 % 2]);
        });
    });
}

#[test]
fn messages_wake_their_own_tasks() {
    on_a_ring(|world, next, previous, len| {
        threads(0..2, |tag| {
            let sent = world.start_send(vec![tag; len], next, tag).unwrap();
            let (data, status) = block_on(world.start_receive(vec![-1; len], None, tag).unwrap()).unwrap();
            assert!(status.source == previous && data == block_on(sent).unwrap());
        });
    });
}

#[test]
fn partitioned_rounds_are_futures() {
    on_a_ring(|world, next, previous, len| {
        let mut send = world.partitioned_send::<u8>(2, len, next, 0).unwrap();
        let mut receive = world.partitioned_receive::<u8>(2, len, previous, 0).unwrap();
        for value in 1..4 {
            let (round, mut partitions) = (receive.start().unwrap(), send.start().unwrap());
            partitions.iter_mut().for_each(|partition| partition.fill(value));
            partitions.into_iter().for_each(Partition::ready);
            block_on(&mut send).unwrap();
            assert!(block_on(round).unwrap() == vec![value; 2 * len]);
        }
    });
}

#[test]
fn collectives_are_futures() {
    on_a_ring(|world, _, _, len| {
        let sum = Collective::Allreduce(Reduction::sum());
        block_on(world.start_barrier().unwrap()).unwrap();
        assert!(block_on(world.start_collective(&sum, vec![1u32; len]).unwrap()).unwrap() == vec![3; len]);
        let mut plan = world.plan_collective(&sum, vec![2; len]).unwrap();
        plan.start().unwrap();
        block_on(&mut plan).unwrap();
        assert!(plan.test() && plan.wait().unwrap() == vec![6; len]);
        let mut buckets = world.partitioned_allreduce(2, len, Reduction::<u32>::sum()).unwrap();
        let mut tokens = buckets.start().unwrap();
        tokens.iter_mut().for_each(|token| token.fill(3));
        tokens.into_iter().for_each(Contribution::ready);
        block_on(&mut buckets).unwrap();
        assert!(buckets.wait().unwrap() == vec![9; 2 * len]);
    });
}

#[test]
fn window_accesses_are_futures() {
    on_a_ring(|world, next, _, len| {
        let window = Window::<u8>::allocate(world, len).unwrap();
        let lock = window.lock_all().unwrap();
        let data = block_on(window.start_put(vec![7; len], next, 0).unwrap()).unwrap();
        window.flush(next).unwrap();
        assert!(block_on(window.start_get(vec![0; len], next, 0).unwrap()).unwrap() == data);
        lock.unlock().unwrap();
        window.free().unwrap();
    });
}

#[test]
fn the_death_of_a_peer_wakes_the_task_that_waits_for_it() {
    seeds(16, |seed| {
        Sim::new(seed).run(|world| {
            if world.rank() == 1 {
                dawdle();
                die();
            }
            let error = world.start_receive(vec![0u8], 1, 0).and_then(block_on).unwrap_err();
            assert!(error.kind() == ErrorKind::PeerLost && error.to_string().contains("rank 1"), "{error}");
        });
    });
}
