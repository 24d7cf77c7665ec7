//! Ranks that die, stall or run out of something.

use crate::support::{Outcome, Path, job};
use partita::{ErrorKind, Partition};
use rustix::{
    mm::{MapFlags, ProtFlags},
    process::{Resource, Rlimit, Signal},
};
use std::{thread, time::Duration};

const TRANSPORTS: &[Path] = &[Path::Shm, Path::Tcp, Path::Rxm, Path::Verbs];

fn die() {
    rustix::process::kill_process(rustix::process::getpid(), Signal::KILL).unwrap();
}

#[test]
fn a_dead_peer_fails_every_pending_operation_by_name() {
    let body = || {
        let world = partita::init().unwrap();
        world.barrier().unwrap();
        if world.rank() == 1 {
            thread::sleep(Duration::from_millis(50));
            die();
        }
        let start = || -> partita::Result<_> {
            let (mut send, receive) =
                (world.partitioned_send::<u8>(2, 9000, 1, 0)?, world.start_receive(vec![0u8], 1, 1)?);
            send.start()?.into_iter().for_each(Partition::ready);
            let (long, barrier) = (world.start_send(vec![0u8; 2 << 20], 1, 2)?, world.start_barrier()?);
            let arrival = world.partitioned_receive::<u8>(1, 8, 1, 0)?.start()?.wait().map(drop);
            Ok([
                arrival,
                send.wait(),
                receive.wait().map(drop),
                long.wait().map(drop),
                barrier.wait(),
                world.send(&[0u8], 1, 0),
            ])
        };
        // On a slow machine the loss may be known before all has started.
        for outcome in start().map_or_else(|error| vec![Err(error)], Vec::from) {
            let error = outcome.unwrap_err();
            assert!(error.kind() == ErrorKind::PeerLost && error.to_string().contains("rank 1"), "{error:?}");
        }
        println!("survived");
    };
    job(3).keep_going().inspect_on(TRANSPORTS, body, |outcome| {
        assert_eq!(outcome.stdout.matches("survived").count(), 2, "{}", outcome.stderr);
    });
}

#[test]
fn a_peer_that_computes_past_the_timeout_is_not_dead() {
    job(2).env("PARTITA_PEER_TIMEOUT_SECONDS", "1.5").on(TRANSPORTS, || {
        let world = partita::init().unwrap();
        if world.rank() == 1 {
            thread::sleep(Duration::from_secs(3));
            world.send(&[5u8], 0, 0).unwrap();
        } else {
            assert_eq!(world.receive_vec::<u8>(1, 0).unwrap().0, [5]);
        }
        world.finalize().unwrap();
    });
}

#[test]
fn a_stall_report_names_the_receive_and_the_message_that_nearly_matches() {
    let body = || {
        let world = partita::init().unwrap();
        if world.rank() == 1 {
            world.send(&[1u8], 0, 8).unwrap();
            thread::sleep(Duration::from_millis(1200));
            world.send(&[1u8], 0, 7).unwrap();
        } else {
            world.receive(&mut [0u8], 1, 7).unwrap();
        }
        world.finalize().unwrap();
    };
    job(2).env("PARTITA_STALL_SECONDS", "0.3").inspect(body, |outcome| {
        let line =
            "rank 0: receive from rank 1, tag 7: no message matches; a message from rank 1 with tag 8 is waiting";
        assert_eq!(outcome.assert_success().stderr.matches(line).count(), 1, "{}", outcome.stderr);
    });
    job(2).env("PARTITA_STALL_SECONDS", "0").inspect(body, |outcome| assert_eq!(outcome.assert_success().stderr, ""));
}

#[test]
fn descriptors_that_run_out_are_named_with_the_cure() {
    let body = || {
        let world = partita::init().unwrap();
        if world.rank() == 0 {
            let limit = rustix::process::getrlimit(Resource::Nofile);
            rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(3), ..limit }).unwrap();
            let error = world.send(&[0u8], 1, 0).unwrap_err();
            println!("{error:?}");
        } else {
            world.finalize().unwrap();
        }
    };
    job(2).inspect(body, |Outcome { stdout, .. }| {
        assert!(
            stdout.contains("Resources: cannot open the shared memory of rank 1") && stdout.contains("ulimit -n"),
            "{stdout}"
        );
    });
}

#[test]
fn forking_and_mapping_again_at_one_address_never_give_stale_data() {
    const LEN: usize = 1 << 19;
    job(2).on_every_transport(|| {
        let world = partita::init().unwrap();
        let (mut address, mut placement) = (std::ptr::null_mut(), MapFlags::PRIVATE);
        for round in 1..=4u8 {
            // SAFETY: the mapping is new, or replaces this test's own, of which no slice is left.
            let data = unsafe {
                address =
                    rustix::mm::mmap_anonymous(address, LEN, ProtFlags::READ | ProtFlags::WRITE, placement).unwrap();
                std::slice::from_raw_parts_mut(address.cast::<u8>(), LEN)
            };
            placement |= MapFlags::FIXED;
            for value in [round, round + 100] {
                if world.rank() == 0 {
                    data.fill(value);
                    world.send(data, 1, 0).unwrap();
                } else {
                    world.receive(data, 0, 0).unwrap();
                    assert!(data.iter().all(|&byte| byte == value));
                }
                // SAFETY: the child only sleeps and exits; meanwhile the parent's pages are copy-on-write.
                unsafe {
                    if libc::fork() == 0 {
                        libc::usleep(50_000);
                        libc::_exit(0);
                    }
                }
            }
        }
        world.finalize().unwrap();
    });
}
