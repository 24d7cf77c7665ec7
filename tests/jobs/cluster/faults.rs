//! A rank that fails ends the job, and is the one named.

use std::process::Command;

use crate::support::{Path, c_program, job, run, scratch};

#[test]
fn the_culprit_and_the_cause_are_named() {
    for (how, status, message) in [
        ("kill", 137, "partita: rank 2 was killed by signal 9"),
        ("segv", 139, "partita: rank 2 was killed by signal 11"),
        ("abort", 42, "partita: rank 2 aborted the job with code 42"),
        ("exit", 1, "partita: rank 2 exited without calling Finalize"),
    ] {
        let program = c_program("cluster_job").arg(how).with(|job| job.under(["prlimit", "--core=0"]));
        program.inspect_on(&[Path::Shm, Path::Tcp], |outcome| {
            assert_eq!(outcome.assert_failure(message).status, status, "{outcome}");
            // What the rank printed last is not lost.
            assert!(outcome.stdout.contains("last words"), "{outcome}");
        });
    }
}

/// Connects every rank to rank 1.
fn meet_rank_1(world: &partita::World) {
    if world.rank() != 1 {
        return world.send(&[0u8], 1, 0).unwrap();
    }
    for peer in [0, 2] {
        world.receive(&mut [0u8], peer, 0).unwrap();
    }
}

#[test]
fn a_rank_that_panics_is_named() {
    let body = || {
        let world = partita::init().unwrap();
        meet_rank_1(&world);
        assert_ne!(world.rank(), 1, "the culprit");
        world.receive(&mut [0u8], 1, 0).unwrap();
    };
    job(3).inspect_on(&[Path::Shm, Path::Tcp], body, |outcome| {
        outcome.assert_failure("the culprit").assert_failure("partita: rank 1 ");
    });
}

#[test]
fn survivors_of_a_kill_get_an_error_that_names_the_dead_rank() {
    let body = || {
        let world = partita::init().unwrap();
        meet_rank_1(&world);
        if world.rank() == 1 {
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL).unwrap();
        }
        let error = world.receive(&mut [0u8], 1, 0).unwrap_err();
        println!("survived: {error:?}");
        assert!(world.finalize().is_err());
    };
    job(3).keep_going().inspect_on(&[Path::Shm, Path::Tcp], body, |outcome| {
        assert_eq!(outcome.assert_failure("partita: rank 1 was killed").status, 137);
        let named = |line: &&str| line.starts_with("survived: PeerLost") && line.contains("rank 1");
        assert_eq!(outcome.stdout.lines().filter(named).count(), 2, "{outcome}");
    });
}

#[test]
fn a_rank_that_crashes_shows_where_unless_it_has_a_handler() {
    let crash = |how: &str| c_program("launch_crash").arg(how).with(|job| job.under(["prlimit", "--core=0"]));
    let heading = format!("partita: rank 1 on {} (process", rustix::system::uname().nodename().to_str().unwrap());
    for (how, status, function) in [("null", 139, "culprit"), ("overflow", 139, "descend"), ("abort", 134, "main")] {
        crash(how).inspect_on(&[Path::Shm], |outcome| {
            assert_eq!(outcome.assert_failure(&heading).status, status, "{outcome}");
            let own = outcome.stderr.lines().find_map(|line| line.split_once("/launch_crash ")).expect("a frame").1;
            let place = run(Command::new("addr2line").arg("-fe").arg(crash(how).compile()).arg(own));
            assert!(place.stdout.starts_with(function), "{place}\n{outcome}");
        });
    }
    for (program, status) in [(crash("handled"), 41), (crash("null").env("PARTITA_BACKTRACE", "false"), 139)] {
        program.inspect_on(&[Path::Shm], |outcome| {
            assert!(outcome.status == status && !outcome.stderr.contains(&heading), "{outcome}");
        });
    }

    // Another thread keeps the lock that the backtrace needs.
    let folder = scratch();
    let source = "#include <signal.h>\n#include <unistd.h>\n\
        __attribute__((constructor)) static void stay(void) { raise(SIGUSR1); for (;;) pause(); }";
    std::fs::write(folder.path().join("stay.c"), source).unwrap();
    run(Command::new("cc").args(["-shared", "-fPIC", "stay.c"]).current_dir(&folder)).assert_success();
    crash("locked").arg(folder.path().join("a.out").to_str().unwrap()).inspect_on(&[Path::Shm], |outcome| {
        assert_eq!(outcome.assert_failure(&heading).status, 139, "{outcome}");
    });
}
