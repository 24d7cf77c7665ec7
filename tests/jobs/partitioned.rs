//! Partitioned transfers between real processes.

use crate::{
    allocations,
    support::{Path, job},
};
use partita::{
    Communicator, ErrorKind, Partition,
    raw::{
        datatype::{Sink, Source},
        partitioned,
    },
};
use rayon::prelude::*;
use std::{
    sync::{Mutex, atomic::Ordering},
    thread,
    time::{Duration, Instant},
};

fn value(round: u32, index: usize) -> u32 {
    round.wrapping_mul(0x0101_0101) ^ index as u32
}

fn fill(partition: &mut Partition<u32>, round: u32) {
    let first = partition.index() * partition.len();
    partition.iter_mut().zip(first..).for_each(|(cell, index)| *cell = value(round, index));
}

fn fill_and_mark(mut partition: Partition<u32>, round: u32) {
    fill(&mut partition, round);
    partition.ready();
}

#[track_caller]
fn check(data: &[u32], first: usize, round: u32) {
    assert_eq!(data.iter().zip(first..).position(|(&cell, index)| cell != value(round, index)), None, "round {round}");
}

fn with_world(body: impl FnOnce(&Communicator)) {
    let world = partita::init().unwrap();
    body(&world);
    world.finalize().unwrap();
}

#[test]
fn every_shape_goes_round_a_ring_in_any_order() {
    // Sender's partitions, receiver's partitions, elements in all, rounds.
    const SHAPES: [(usize, usize, usize, u32); 7] = [
        (1, 1, 2, 40),
        (6, 4, 24, 40),
        (64, 1, 1024, 9),
        (3, 7, 21_000, 4),
        (200, 50, 40_000, 3),
        (4, 8, 400_000, 2),
        (5, 3, 0, 3),
    ];
    job(3).on_every_path(|| {
        with_world(|world| {
            let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
            for (sent, received, len, rounds) in SHAPES {
                let mut send = world.partitioned_send(sent, len / sent, next, 1).unwrap();
                let mut receive = world.partitioned_receive(received, len / received, previous, 1).unwrap();
                for round in 0..rounds {
                    let arriving = receive.start().unwrap();
                    let mut partitions = send.start().unwrap();
                    fastrand::Rng::with_seed(round.into()).shuffle(&mut partitions);
                    for partition in partitions {
                        fill_and_mark(partition, round);
                        if round % 2 == 1 {
                            send.test();
                        }
                    }
                    check(arriving.wait().unwrap(), 0, round);
                    send.wait().unwrap();
                }
            }
        });
    });
}

#[test]
fn a_round_that_begins_before_its_receive_leaves_the_last_rounds_data_alone() {
    const ROUNDS: u32 = 6;
    job(2).env("PARTITA_PARTITIONED_SLOT_LIMIT", "512KiB").on_every_transport(|| {
        with_world(|world| {
            let other = 1 - world.rank();
            let tell = || world.send(&[0u8; 0], other, 0).unwrap();
            let hear = || _ = world.receive_vec::<u8>(other, 0).unwrap();
            // On libfabric, partitions that travel in a packet and behind one.
            for len in [5_000, 30_000] {
                if world.rank() == 0 {
                    let mut send = world.partitioned_send(3, len, other, 1).unwrap();
                    for round in 0..ROUNDS {
                        let mut partitions = send.start().unwrap();
                        fill_and_mark(partitions.remove(round as usize % 3), round);
                        send.test();
                        tell();
                        hear();
                        partitions.into_iter().for_each(|partition| fill_and_mark(partition, round));
                        send.wait().unwrap();
                    }
                    tell();
                    continue;
                }
                let mut receive = world.partitioned_receive(3, len, other, 1).unwrap();
                hear();
                for round in 0..ROUNDS {
                    let arriving = receive.start().unwrap();
                    tell();
                    let data = arriving.wait().unwrap();
                    hear();
                    check(data, 0, round);
                }
            }
        });
    });
}

#[test]
fn requests_with_one_tag_match_in_order_also_with_oneself() {
    job(2).on_every_transport(|| {
        with_world(|world| {
            for peer in [world.rank(), 1 - world.rank()] {
                let mut sends = [0; 3].map(|_| world.partitioned_send(2, 600, peer, 5).unwrap());
                let mut receives = [0; 3].map(|_| world.partitioned_receive(1, 1200, peer, 5).unwrap());
                let rounds = receives.each_mut().map(|receive| receive.start().unwrap());
                for (index, send) in sends.iter_mut().enumerate().rev() {
                    send.start().unwrap().into_iter().for_each(|partition| fill_and_mark(partition, index as u32));
                }
                rounds.into_iter().zip(0..).for_each(|(round, index)| check(round.wait().unwrap(), 0, index));
            }
        });
    });
}

#[test]
fn rayon_marks_while_another_thread_waits_and_each_arrival_is_handed_out_once() {
    job(2).on_every_transport(|| {
        with_world(|world| {
            let mut send = world.partitioned_send(96, 50, 1 - world.rank(), 0).unwrap();
            let mut receive = world.partitioned_receive(40, 120, 1 - world.rank(), 0).unwrap();
            for round in 0..3 {
                let (arriving, partitions) = (receive.start().unwrap(), send.start().unwrap());
                assert!(!send.test(), "nothing is marked yet");
                let seen = Mutex::new(Vec::new());
                thread::scope(|scope| {
                    scope.spawn(|| send.wait().unwrap());
                    for _ in 0..2 {
                        scope.spawn(|| {
                            for (index, data) in arriving.arrivals().map(Result::unwrap) {
                                check(data, index * 120, round);
                                seen.lock().unwrap().push(index);
                            }
                        });
                    }
                    partitions.into_par_iter().for_each(|partition| fill_and_mark(partition, round));
                });
                let mut seen = seen.into_inner().unwrap();
                seen.sort_unstable();
                assert_eq!(seen, (0..40).collect::<Vec<_>>());
            }
        });
    });
}

/// A thread that has long been the only one to ask takes its partitions without locked instructions.
#[test]
fn a_second_thread_can_join_one_that_has_taken_all_arrivals_so_far() {
    const PARTITIONS: usize = 4000;
    job(1).on(&[Path::Shm], || {
        with_world(|world| {
            for _ in 0..10 {
                let mut send = world.partitioned_send::<u8>(PARTITIONS, 1, 0, 0).unwrap();
                let mut receive = world.partitioned_receive::<u8>(PARTITIONS, 1, 0, 0).unwrap();
                let round = receive.start().unwrap();
                send.start().unwrap().into_iter().for_each(Partition::ready);
                let take = |most| Vec::from_iter(round.arrivals().take(most).map(|arrival| arrival.unwrap().0));
                let (mut seen, both) = (take(PARTITIONS / 2), std::sync::Barrier::new(2));
                thread::scope(|scope| {
                    let rest = || (both.wait(), take(PARTITIONS)).1;
                    let other = scope.spawn(rest);
                    seen.extend([rest(), other.join().unwrap()].concat());
                });
                seen.sort_unstable();
                assert!(seen.into_iter().eq(0..PARTITIONS));
                send.wait().unwrap();
            }
        });
    });
}

/// Stays out of the library until a file exists, which the other rank makes.
fn stay_away_until(file: &std::path::Path) {
    let start = Instant::now();
    while !file.exists() {
        assert!(start.elapsed() < Duration::from_secs(40), "the partition did not travel by itself");
        thread::sleep(Duration::from_millis(2));
    }
}

#[test]
fn a_ready_partition_travels_though_its_sender_never_calls_again() {
    let folder = tempfile::tempdir().unwrap();
    job(2).env("ARRIVED", folder.path()).on_every_transport(|| {
        with_world(|world| {
            for len in [1, 2000, 200_000] {
                let name = format!("{}-{len}", std::os::unix::process::parent_id());
                let file = std::path::Path::new(&std::env::var_os("ARRIVED").unwrap()).join(name);
                if world.rank() == 0 {
                    let mut send = world.partitioned_send(3, len, 1, 0).unwrap();
                    let mut partitions = send.start().unwrap();
                    fill_and_mark(partitions.remove(1), 7);
                    stay_away_until(&file);
                    partitions.into_iter().for_each(|partition| fill_and_mark(partition, 7));
                    send.wait().unwrap();
                } else {
                    thread::sleep(Duration::from_millis(20));
                    let mut receive = world.partitioned_receive(3, len, 0, 0).unwrap();
                    let round = receive.start().unwrap();
                    let middle = std::iter::repeat_with(|| round.arrived(1).unwrap()).find_map(|data| data).unwrap();
                    check(middle, len, 7);
                    assert!(round.arrived(0).unwrap().is_none());
                    std::fs::write(file, "").unwrap();
                    check(round.wait().unwrap(), 0, 7);
                }
            }
        });
    });
}

#[test]
fn a_store_to_a_flag_marks_a_partition_while_the_host_waits() {
    job(2).on_every_transport(|| {
        with_world(|world| {
            let mut send = world.partitioned_send(4, 3000, 1 - world.rank(), 0).unwrap();
            let mut receive = world.partitioned_receive(4, 3000, 1 - world.rank(), 0).unwrap();
            for round in 0..3 {
                let arriving = receive.start().unwrap();
                let flagged: Vec<_> =
                    send.start().unwrap().into_iter().map(|part| part.into_flagged().unwrap()).collect();
                let device = thread::spawn(move || {
                    for (index, partition) in flagged.into_iter().enumerate().rev() {
                        thread::sleep(Duration::from_millis(2));
                        // SAFETY: the send lives, and the flag has not been stored.
                        let (data, flag) = unsafe { (&mut *partition.data, &*partition.flag) };
                        data.iter_mut().zip(index * 3000..).for_each(|(cell, index)| *cell = value(round, index));
                        flag.store(partition.round, Ordering::Release);
                    }
                });
                send.wait().unwrap();
                check(arriving.wait().unwrap(), 0, round);
                device.join().unwrap();
            }
        });
    });
}

#[test]
fn rounds_are_futures_that_the_engine_wakes() {
    job(2).on_every_transport(|| {
        with_world(|world| {
            let mut send = world.partitioned_send(2, 5000, 1 - world.rank(), 0).unwrap();
            let mut receive = world.partitioned_receive(2, 5000, 1 - world.rank(), 0).unwrap();
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            for round in 0..3 {
                let (mut arriving, partitions) = (receive.start().unwrap(), send.start().unwrap());
                let late = thread::spawn(move || {
                    thread::sleep(Duration::from_millis(30));
                    partitions.into_iter().for_each(|partition| fill_and_mark(partition, round));
                });
                // A task polls for itself for its first 50 µs.
                let (mut polls, mut first) = (0, None::<std::time::Instant>);
                let counted = std::future::poll_fn(|context| {
                    polls += u32::from(first.is_some_and(|first| first.elapsed() > Duration::from_millis(1)));
                    let polled = std::pin::Pin::new(&mut arriving).poll(context);
                    first.get_or_insert_with(std::time::Instant::now);
                    polled
                });
                let (sent, received) = runtime.block_on(async { tokio::join!(&mut send, counted) });
                sent.unwrap();
                check(received.unwrap(), 0, round);
                assert!(polls <= 3, "{polls} polls are a busy loop");
                late.join().unwrap();
            }
        });
    });
}

#[test]
fn failures_reach_both_sides_and_name_their_cause() {
    job(2).on_every_transport(|| {
        with_world(|world| {
            let errors = if world.rank() == 0 {
                let mut longer = world.partitioned_send::<u32>(2, 11, 1, 0).unwrap();
                let mismatch = longer.start().and_then(|partitions| {
                    partitions.into_iter().for_each(Partition::ready);
                    longer.wait()
                });
                let mut given_up = world.partitioned_send::<u32>(2, 5000, 1, 1).unwrap();
                let mut partitions = given_up.start().unwrap();
                partitions.remove(0).ready();
                drop(partitions);
                [mismatch, given_up.wait()]
            } else {
                let receive = |len, tag| world.partitioned_receive::<u32>(2, len, 0, tag)?.start()?.wait().map(drop);
                [receive(10, 0), receive(5000, 1)]
            };
            let [mismatch, given_up] = errors.map(Result::unwrap_err);
            assert_eq!(mismatch.kind(), ErrorKind::Count);
            assert!(
                mismatch.to_string().contains("the sender has 88 bytes in all, but the receiver has 80"),
                "{mismatch}"
            );
            assert!(given_up.to_string().contains("partition 1 of 2 was given up unmarked"), "{given_up}");
            let too_many = world.partitioned_send::<()>(1 << 40, 1, 0, 0).err().unwrap();
            assert!(too_many.to_string().contains("more than the limit"), "{too_many}");
        });
    });
}

#[test]
fn requests_dropped_in_mid_round_run_to_their_end() {
    job(2).on_every_transport(|| {
        with_world(|world| {
            for tag in 0..2 {
                if world.rank() == 0 {
                    let partitions = world.partitioned_send(4, 100_000, 1, tag).unwrap().start().unwrap();
                    partitions.into_iter().for_each(|partition| fill_and_mark(partition, 3));
                } else {
                    let mut receive = world.partitioned_receive(4, 100_000, 0, tag).unwrap();
                    let round = receive.start().unwrap();
                    if tag == 1 {
                        check(round.wait().unwrap(), 0, 3);
                    }
                }
            }
        });
    });
}

#[test]
fn marking_and_polling_allocate_nothing_in_the_steady_state() {
    job(2).without_providers().on(&[Path::Shm, Path::Tcp, Path::Verbs], || {
        with_world(|world| {
            for size in [8, 512, 40_000] {
                let (out, mut into) = (vec![1u8; 16 * size], vec![0u8; 16 * size]);
                let peer = Some(1 - world.rank());
                // SAFETY: the buffers outlive the requests, and are left alone meanwhile.
                let (send, receive) = unsafe {
                    (
                        partitioned::Send::new(world.raw(), peer, 0, Source::bytes(out.as_ptr(), out.len()), 16),
                        partitioned::Receive::new(world.raw(), peer, 0, Sink::bytes(into.as_mut_ptr(), into.len()), 16),
                    )
                };
                let (send, receive) = (send.unwrap(), receive.unwrap());
                let round = || {
                    // SAFETY: there is one thread.
                    unsafe { (receive.start().unwrap(), send.start().unwrap()) };
                    (0..16).for_each(|partition| send.ready(partition).unwrap());
                    (0..16).for_each(|partition| while !receive.arrived(partition).unwrap() {});
                    send.engine().wait_until(|| send.completion().is_done() && receive.completion().is_done());
                };
                // A queue that reaches a new length allocates once, at a moment that depends on timing.
                let is_steady = |_: &u8| allocations::during(|| (0..8).for_each(|_| round())) == 0;
                assert!((0..5).filter(is_steady).count() > 0, "partitions of {size} bytes");
                drop((send, receive));
                assert_eq!(into, out);
            }
        });
    });
}

#[test]
fn a_stall_report_names_the_unmarked_partition_once() {
    let body = || {
        with_world(|world| {
            if world.rank() == 1 {
                world.partitioned_receive::<u32>(8, 1, 0, 0).unwrap().start().unwrap().wait().unwrap();
                return;
            }
            let mut send = world.partitioned_send::<u32>(8, 1, 1, 0).unwrap();
            let mut partitions = send.start().unwrap();
            let forgotten = partitions.remove(5);
            partitions.into_iter().for_each(Partition::ready);
            thread::spawn(move || {
                thread::sleep(Duration::from_millis(1500));
                forgotten.ready();
            });
            send.wait().unwrap();
        });
    };
    job(2).env("PARTITA_STALL_SECONDS", "0.3").inspect(body, |outcome| {
        let count = |line| outcome.stderr.matches(line).count();
        assert_eq!(
            count("rank 0: partitioned send to rank 1, tag 0: partition 5 of 8 was never marked ready"),
            1,
            "{}",
            outcome.stderr
        );
        assert_eq!(
            count("rank 1: partitioned receive from rank 0, tag 0: partition 5 of 8 has not arrived"),
            1,
            "{}",
            outcome.stderr
        );
    });
}
