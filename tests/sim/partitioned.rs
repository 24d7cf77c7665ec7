//! Partitioned transfers through the safe API, from rank 0 to rank 1.

use crate::harness::{Nic, Sim, compute, dawdle, die, now, random, seeds, threads, traffic};
use partita::{ErrorKind, Partition, PartitionedReceive, PartitionedSend};
use std::{cell::RefCell, sync::atomic::Ordering, time::Duration};

const ROUNDS: u32 = 6;

/// Runs rounds on shapes that go through slots and past them, with equal and unequal partitions on the two sides.
fn rounds(send: impl Fn(&mut PartitionedSend<u32>, u32), receive: impl Fn(&mut PartitionedReceive<u32>, u32, usize)) {
    seeds(24, |seed| {
        let (sent, own, len) = [(4, 4, 8), (6, 4, 240), (70, 70, 2100), (2, 5, 20_000)][seed as usize / 2 % 4];
        Sim::new(seed).run(|world| {
            if world.rank() == 0 {
                let mut request = world.partitioned_send(sent, len / sent, 1, 0).unwrap();
                for round in 0..ROUNDS {
                    send(&mut request, round);
                    request.wait().unwrap();
                }
            } else {
                let mut request = world.partitioned_receive(own, len / own, 0, 0).unwrap();
                (0..ROUNDS).for_each(|round| receive(&mut request, round, own));
            }
        });
    });
}

fn elements(round: u32, partition: usize, len: usize) -> impl Iterator<Item = u32> {
    (partition * len..).take(len).map(move |at| round << 24 | at as u32)
}

fn fill(data: &mut [u32], round: u32, partition: usize) {
    elements(round, partition, data.len()).zip(data).for_each(|(value, element)| *element = value);
}

#[track_caller]
fn check(data: &[u32], round: u32, partition: usize) {
    assert!(elements(round, partition, data.len()).eq(data.iter().copied()), "partition {partition} of round {round}");
}

fn shuffled(send: &mut PartitionedSend<u32>) -> Vec<Partition<u32>> {
    let mut partitions = send.start().unwrap();
    fastrand::Rng::with_seed(random(u64::MAX)).shuffle(&mut partitions);
    partitions
}

fn mark_from_threads(send: &mut PartitionedSend<u32>, round: u32) {
    let mut partitions = shuffled(send);
    threads([partitions.split_off(partitions.len() / 2), partitions], |some| {
        dawdle();
        for mut partition in some {
            let index = partition.index();
            fill(&mut partition, round, index);
            partition.ready();
        }
    });
}

#[test]
fn a_partition_that_has_arrived_is_whole() {
    rounds(mark_from_threads, |receive, round, partitions| {
        let under_way = receive.start().unwrap();
        for partition in (0..partitions).rev() {
            check(
                std::iter::repeat_with(|| under_way.arrived(partition).unwrap()).flatten().next().unwrap(),
                round,
                partition,
            );
        }
        dawdle();
        check(under_way.wait().unwrap(), round, 0);
    });
}

#[test]
fn each_arrival_goes_to_one_thread() {
    rounds(mark_from_threads, |receive, round, partitions| {
        let (under_way, handed) = (receive.start().unwrap(), RefCell::new(Vec::new()));
        threads(0..3, |_| {
            dawdle();
            for (partition, data) in under_way.arrivals().map(Result::unwrap) {
                check(data, round, partition);
                handed.borrow_mut().push(partition);
            }
        });
        handed.borrow_mut().sort_unstable();
        assert!(handed.take().into_iter().eq(0..partitions));
    });
}

#[test]
fn a_writer_that_makes_no_call_marks_partitions_by_their_flags() {
    let send = |send: &mut PartitionedSend<u32>, round| {
        let flagged: Vec<_> = shuffled(send).into_iter().map(|p| (p.index(), p.into_flagged().unwrap())).collect();
        let write = || {
            for (index, partition) in &flagged {
                compute(Duration::from_nanos(random(20_000)));
                // SAFETY: the request lives, and the flag is not stored yet.
                unsafe {
                    fill(&mut *partition.data, round, *index);
                    (*partition.flag).store(partition.round, Ordering::Release);
                }
            }
        };
        // The host thread is already waiting, or is away.
        match round % 2 {
            0 => threads([Some(send), None], |host| host.map_or_else(write, |send| send.wait().unwrap())),
            _ => write(),
        }
    };
    rounds(send, |receive, round, _| check(receive.start().unwrap().wait().unwrap(), round, 0));
}

#[test]
fn a_ready_partition_arrives_first_though_its_sender_never_calls_again() {
    const AWAY: Duration = Duration::from_millis(900);
    seeds(20, |seed| {
        let len = [1, 10_000][seed as usize / 2 % 2];
        Sim::new(seed).run(|world| {
            if world.rank() == 0 {
                let mut send = world.partitioned_send::<u32>(3, len, 1, 0).unwrap();
                let mut partitions = send.start().unwrap();
                partitions.remove(1).ready();
                compute(AWAY);
                partitions.into_iter().for_each(Partition::ready);
                return send.wait().unwrap();
            }
            let mut receive = world.partitioned_receive::<u32>(3, len, 0, 0).unwrap();
            let round = receive.start().unwrap();
            assert_eq!(round.arrivals().next().unwrap().unwrap().0, 1);
            assert!(now() < AWAY && round.arrived(0).unwrap().is_none());
            round.wait().unwrap();
        });
    });
}

/// Over TCP, each transfer takes the marking thread through the kernel.
#[test]
fn large_partitions_that_are_marked_close_together_share_a_transfer_only_where_that_is_costly() {
    let (close, apart) = (Duration::from_micros(20), Duration::from_micros(300));
    for (nic, gap, waiting) in [(Nic::Software, close, 3), (Nic::Software, apart, 0), (Nic::Offloaded, close, 0)] {
        Sim::calm(nic).run(|world| {
            if world.rank() == 1 {
                let mut receive = world.partitioned_receive::<u8>(8, 64 << 10, 0, 0).unwrap();
                let round = receive.start().unwrap();
                world.barrier().unwrap();
                return round.wait().map(drop).unwrap();
            }
            let mut send = world.partitioned_send::<u8>(8, 64 << 10, 1, 0).unwrap();
            world.barrier().unwrap();
            compute(Duration::from_millis(10));
            let (partitions, before) = (send.start().unwrap(), traffic().bytes);
            for (index, partition) in partitions.into_iter().enumerate() {
                compute(gap);
                partition.ready();
                let expected = (index + 1) / (waiting + 1) * (waiting + 1);
                assert_eq!((traffic().bytes - before) as usize / (64 << 10), expected, "{nic:?}, {gap:?}");
            }
            send.wait().unwrap();
        });
    }
}

#[test]
fn totals_that_differ_fail_both_sides() {
    seeds(20, |seed| {
        let errors = Sim::new(seed).run(|world| match world.rank() {
            0 => world.partitioned_send::<u8>(2, 50, 1, 0).and_then(|mut send| {
                send.start()?.into_iter().for_each(Partition::ready);
                send.wait()
            }),
            _ => world.partitioned_receive::<u8>(2, 40, 0, 0).and_then(|mut it| it.start()?.wait().map(drop)),
        });
        assert!(errors.iter().all(|error| error.as_ref().is_err_and(|e| e.kind() == ErrorKind::Count)), "{errors:?}");
    });
}

#[test]
fn a_setting_lets_a_receive_be_longer_than_its_send() {
    seeds(20, |seed| {
        let len = [10, 30_000][seed as usize / 2 % 2];
        Sim::new(seed).settings(|settings| settings.partitioned.allow_longer_receive = true).run(|world| {
            if world.rank() == 0 {
                let mut send = world.partitioned_send::<u8>(3, len, 1, 0).unwrap();
                for mut partition in send.start().unwrap() {
                    dawdle();
                    partition.fill(7);
                    partition.ready();
                }
                return send.wait().unwrap();
            }
            let mut receive = world.partitioned_receive::<u8>(3, 2 * len, 0, 0).unwrap();
            let round = receive.start().unwrap();
            let arrivals: Vec<_> = round.arrivals().map(|it| it.map(|(_, data)| data.to_vec()).unwrap()).collect();
            assert_eq!(arrivals.concat(), [vec![7; 3 * len], vec![0; 3 * len]].concat());
        });
    });
}

#[test]
fn more_requests_than_a_pass_looks_at_all_finish_or_name_their_dead_peer() {
    const COUNT: usize = 400;
    for (seed, sender_dies) in [(0, false), (1, false), (2, true), (3, true)] {
        Sim::calm([Nic::Offloaded, Nic::Software][seed % 2]).run(|world| {
            if world.rank() == 0 {
                let mut sends: Vec<_> =
                    (0..COUNT).map(|_| world.partitioned_send::<u32>(1, 1, 1, 0).unwrap()).collect();
                world.barrier().unwrap();
                // From the middle of the receiver's list, which only its sweep reaches.
                for index in (COUNT / 2..COUNT).chain(0..COUNT / 2) {
                    if sender_dies && index == 0 {
                        compute(Duration::from_millis(1));
                        die();
                    }
                    let mut partition = sends[index].start().unwrap().remove(0);
                    partition[0] = index as u32;
                    partition.ready();
                    sends[index].wait().unwrap();
                }
                return;
            }
            let mut receives: Vec<_> =
                (0..COUNT).map(|_| world.partitioned_receive::<u32>(1, 1, 0, 0).unwrap()).collect();
            let rounds: Vec<_> = receives.iter_mut().map(|receive| receive.start().unwrap()).collect();
            world.barrier().unwrap();
            for (index, round) in rounds.into_iter().enumerate() {
                let expected =
                    if sender_dies && index < COUNT / 2 { Err(ErrorKind::PeerLost) } else { Ok(index as u32) };
                assert_eq!(round.wait().map(|data| data[0]).map_err(|error| error.kind()), expected);
            }
        });
    }
}
