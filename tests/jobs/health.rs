//! A peer is lost on evidence, within seconds, and never because it is stopped or slow.

use crate::support::{Path, c_program, job};
use partita::{ErrorKind, World};
use rustix::process::{Pid, Signal, getpid, kill_process};
use std::{
    process::{Child, Command},
    thread::sleep,
    time::Duration,
};

/// On `mixed`, ranks 0 and 1 of two are on different hosts, so that only the network can tell.
const PATHS: &[Path] = &[Path::Shm, Path::Tcp, Path::Mixed, Path::Verbs, Path::VerbsMixed];

/// Stops this process, as a debugger does, and returns when it has been continued.
fn stop_for(seconds: u32) {
    let own = Pid::as_raw(Some(getpid()));
    let script = format!("kill -STOP {own}; sleep {seconds}; kill -CONT {own}");
    assert!(Command::new("sh").args(["-c", &script]).spawn().as_mut().map(Child::wait).unwrap().unwrap().success());
}

/// Rank 1 ends with a receive, so that it may die at once and take no message with it.
fn greet(world: &World) {
    if world.rank() == 1 {
        world.send(&[0u8], 0, 9).unwrap();
        world.receive(&mut [0u8], 0, 9).unwrap();
    } else {
        world.receive(&mut [0u8], 1, 9).unwrap();
        world.send(&[0u8], 1, 9).unwrap();
    }
}

#[test]
fn silence_loses_no_peer_by_default() {
    assert_eq!(partita::raw::config::Settings::default().peer_timeout_seconds, 0.0);
    for is_connected in [false, true] {
        // The host of a stopped rank answers, so not even a short limit for hosts applies.
        job(2).env("PARTITA_OFI_HOST_TIMEOUT_SECONDS", "1").on(PATHS, || {
            let world = partita::init().unwrap();
            is_connected.then(|| greet(&world));
            if world.rank() == 1 {
                stop_for(4);
                world.send(&[5u8], 0, 0).unwrap();
            } else {
                assert_eq!(world.receive_vec::<u8>(1, 0).unwrap().0, [5]);
            }
            world.finalize().unwrap();
        });
    }
}

#[test]
fn a_killed_peer_is_named_by_default() {
    // A NIC says nothing of a process to which it has no connection.
    for (is_connected, paths) in [(true, PATHS), (false, &PATHS[..4])] {
        let body = || {
            let world = partita::init().unwrap();
            is_connected.then(|| greet(&world));
            if world.rank() == 1 {
                kill_process(getpid(), Signal::KILL).unwrap();
            }
            // A program that only polls learns of it too.
            let error = loop {
                match world.probe(1, 0) {
                    Ok(_) => sleep(Duration::from_millis(10)),
                    Err(error) => break error,
                }
            };
            assert!(error.kind() == ErrorKind::PeerLost && error.to_string().contains("rank 1"), "{error:?}");
            println!("survived");
        };
        let job = job(2).keep_going().timeout(30);
        job.inspect_on(paths, body, |outcome| assert!(outcome.stdout.contains("survived"), "{outcome}"));
    }
}

#[test]
fn a_wildcard_receive_in_a_large_job_learns_of_a_death() {
    c_program("wildcard_death").with(|job| job.keep_going()).inspect_on(&[Path::Shm], |outcome| {
        assert!(outcome.stdout.contains("the process of rank 40 has ended"), "{outcome}");
    });
}

#[test]
fn a_program_that_polls_gets_a_stall_report() {
    for probes in [false, true] {
        let body = || {
            let world = partita::init().unwrap();
            if world.rank() == 1 {
                sleep(Duration::from_millis(1500));
                world.send(&[1u8], 0, 7).unwrap();
            } else {
                let receive = (!probes).then(|| world.start_receive(vec![0u8], 1, 7).unwrap());
                while !receive.as_ref().map_or_else(|| world.probe(1, 7).unwrap().is_some(), |receive| receive.test()) {
                    sleep(Duration::from_millis(20));
                }
            }
            world.finalize().unwrap();
        };
        job(2).env("PARTITA_STALL_SECONDS", "0.3").inspect(body, |outcome| {
            let line = "rank 0: receive from rank 1, tag 7: no message matches";
            assert_eq!(outcome.assert_success().stderr.matches(line).count(), 1, "{outcome}");
        });
    }
}

#[test]
fn a_peer_that_was_given_up_no_longer_writes_to_a_returned_buffer() {
    const LEN: usize = 2 << 20;
    let body = || {
        let world = partita::init().unwrap();
        greet(&world);
        if world.rank() == 1 {
            // It is told where to write while it is stopped, and does that when it runs again.
            let sending = world.start_send(vec![0x41u8; LEN], 0, 0).unwrap();
            world.send(&[0u8], 0, 1).unwrap();
            stop_for(4);
            return assert!(sending.wait().is_err() || Path::current() != Path::Shm);
        }
        world.receive(&mut [0u8], 1, 1).unwrap();
        sleep(Duration::from_millis(1000));
        let mut buffer = vec![0u8; LEN];
        assert_eq!(world.receive(&mut buffer, 1, 0).unwrap_err().kind(), ErrorKind::PeerLost);
        buffer.fill(7);
        sleep(Duration::from_secs(4));
        println!("overwritten: {}.", std::hint::black_box(buffer).iter().filter(|&&byte| byte != 7).count());
    };
    job(2).keep_going().env("PARTITA_PEER_TIMEOUT_SECONDS", "1").inspect_on(&[Path::Shm, Path::Tcp], body, |outcome| {
        assert!(outcome.stdout.contains("overwritten: 0.") && !outcome.stderr.contains("panicked"), "{outcome}");
    });
}

#[test]
fn ranks_that_are_not_dumpable_share_memory() {
    for agent in ["true", "false"] {
        job(3).env("PARTITA_PROGRESS_AGENT", agent).run(|| {
            // Root may open any process's files, unless it gives up its capabilities.
            let none = rustix::thread::CapabilitySet::empty();
            let sets = rustix::thread::CapabilitySets { effective: none, permitted: none, inheritable: none };
            rustix::thread::set_capabilities(None, sets).unwrap();
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).unwrap();
            let world = partita::init().unwrap();
            let mut data = vec![world.rank(); 1 << 17];
            world.allreduce(&mut data, partita::Reduction::sum()).unwrap();
            assert!(data.iter().all(|&sum| sum == 3));
            world.finalize().unwrap();
        });
    }
}
