//! What a window says when a member is late or dead.

use super::{
    scenes::{barrier, refused},
    with_world,
};
use crate::support::{Path, job};
use partita::{ErrorKind, Lock, Window};
use std::{thread, time::Duration};

const PATHS: [Path; 3] = [Path::Shm, Path::Tcp, Path::Verbs];

fn stay_away() {
    thread::sleep(Duration::from_millis(if Path::in_guest() { 3000 } else { 1200 }));
}

#[test]
fn a_stalled_lock_names_its_holder() {
    job(3).env("PARTITA_STALL_SECONDS", "0.2").inspect_on(
        &PATHS,
        || {
            with_world(|world| {
                let window = Window::<u8>::allocate(world, 1)?;
                let held = (world.rank() == 2).then(|| window.lock(0, Lock::Exclusive)).transpose()?;
                held.as_ref().map(|_| window.flush(0)).transpose()?;
                barrier(world)?;
                match world.rank() {
                    1 => window.lock(0, Lock::Shared)?.unlock()?,
                    _ => stay_away(),
                }
                drop(held);
                window.free()
            })
        },
        |outcome| {
            let lines = ["waits for the shared lock on rank 0", "rank 2 holds the exclusive lock on rank 0"];
            assert!(lines.iter().all(|line| outcome.assert_success().stderr.contains(line)), "{outcome}");
        },
    );
}

/// Rank 3 is late for a fence with rank 0, a post to rank 1 and a complete on rank 2.
#[test]
fn a_stalled_active_epoch_names_who_is_late() {
    job(4).env("PARTITA_STALL_SECONDS", "0.2").inspect_on(
        &PATHS[..2],
        || {
            with_world(|world| {
                let (window, only) = (Window::<u8>::allocate(world, 1)?, |rank| world.group().include(&[rank]));
                match world.rank() {
                    1 => window.start(&only(3)?).and_then(|()| window.complete())?,
                    2 => window.post(&only(3)?).and_then(|()| window.wait())?,
                    3 => {
                        stay_away();
                        window.post(&only(1)?)?;
                        window.start(&only(2)?)?;
                        window.complete().and_then(|()| window.wait())?;
                    }
                    _ => {}
                }
                window.fence()?;
                window.free()
            })
        },
        |outcome| {
            let lines = outcome.assert_success().stderr.lines();
            let says = |words: [&str; 3]| lines.clone().any(|line| words.iter().all(|word| line.contains(word)));
            assert!(says(["rank 0: window 1: fence waits for", "rank 3", "to enter"]), "{outcome}");
            assert!(says(["rank 1: window 1: start waits for", "rank 3", "to post"]), "{outcome}");
            assert!(says(["rank 2: window 1: waits for", "rank 3", "to complete"]), "{outcome}");
        },
    );
}

/// Rank 5 dies with a lock, and each of the others waits for it in another way.
#[test]
fn the_death_of_a_member_fails_every_wait() {
    const SAID: &str = "the error names the dead rank";
    let timeout = if Path::in_guest() { "6" } else { "2" };
    job(6).keep_going().env("PARTITA_PEER_TIMEOUT_SECONDS", timeout).inspect_on(
        &PATHS,
        || {
            let world = partita::init().unwrap();
            let (window, dead) = (Window::<u8>::allocate(&world, 1).unwrap(), world.group().include(&[5]).unwrap());
            if world.rank() == 5 {
                std::mem::forget(window.lock(0, Lock::Exclusive).unwrap());
                window.flush(0).unwrap();
            }
            barrier(&world).unwrap();
            let outcome = match world.rank() {
                0 => window.fence(),
                1 => window.lock(0, Lock::Shared).and_then(|lock| lock.unlock()),
                2 => window.start(&dead),
                3 => window.post(&dead).and_then(|()| window.wait()),
                4 => window.wait_notifications(0, 1),
                _ => {
                    stay_away();
                    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL).unwrap();
                    unreachable!()
                }
            };
            refused(outcome, ErrorKind::PeerLost, &["rank 5"]);
            println!("{SAID}");
            // A rank that left at once would be a second loss.
            stay_away();
            refused(world.finalize(), ErrorKind::PeerLost, &[]);
        },
        |outcome| assert_eq!(outcome.stdout.matches(SAID).count(), 5, "{outcome}"),
    );
}
