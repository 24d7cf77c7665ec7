//! Dynamic processes under `partita run`, and without a launcher. `cluster/launchers.rs` has the other launchers.

use std::process::Command;

use crate::support::{Path, c_program, is_rank, partita, run};

#[test]
fn every_protocol_works_across_spawned_jobs() {
    c_program("spawn_traffic").on(&[Path::Shm, Path::Tcp, Path::Mixed, Path::Verbs, Path::VerbsMixed]);
}

#[test]
fn a_link_does_not_warn_of_the_atomics_that_it_turns_off() {
    c_program("spawn_loop").with(|job| job.profile("connectx7")).inspect_on(&[Path::Verbs], |outcome| {
        assert!(!outcome.assert_success().stderr.contains("atomics"), "{outcome}");
    });
}

#[test]
fn spawning_in_a_loop_leaks_nothing() {
    c_program("spawn_loop").on(&[Path::Shm, Path::Tcp, Path::Rxm]);
}

#[test]
fn a_program_that_does_not_start_is_an_error_that_names_it() {
    c_program("spawn_errors").run();
}

#[test]
fn a_spawned_job_that_fails_after_it_has_disconnected_fails_the_launcher() {
    c_program("spawn_errors").arg("late").inspect_on(&[Path::Shm], |outcome| {
        assert_eq!(outcome.assert_failure("rank 0 spawned a job that failed with status 7").status, 7);
    });
}

#[test]
fn parents_that_keep_going_learn_of_a_childs_death_and_finalize() {
    c_program("spawn_errors").arg("early").with(|job| job.keep_going()).inspect_on(&[Path::Shm], |outcome| {
        let outcome = outcome.assert_failure("rank 0 of a spawned job exited with status 7");
        assert!(outcome.stdout.contains("ok"), "{outcome}");
    });
}

#[test]
fn a_process_without_a_launcher_spawns() {
    if Path::Shm.enabled() && !is_rank() {
        for program in ["spawn_traffic", "spawn_loop"] {
            let outcome = run(&mut Command::new(c_program(program).compile()));
            assert!(outcome.assert_success().stdout.contains("ok"), "{outcome}");
        }
    }
}

#[test]
fn jobs_that_were_started_apart_connect_by_a_published_name() {
    for path in [Path::Shm, Path::Tcp].into_iter().filter(|path| path.enabled() && !is_rank()) {
        let (program, scope) = (&c_program("spawn_ports").compile(), &format!("test {}", std::process::id()));
        // Only the client names a transport, which the link then takes.
        let side = move |role: &str, ranks: &str, variables: &[(&str, &str)]| {
            let mut command = partita();
            command.args(["run", "-n", ranks]).arg(program).arg(role).env("PARTITA_PROCESSES_NAME_SCOPE", scope);
            let outcome = run(command.envs(variables.iter().copied()));
            assert!(outcome.assert_success().stdout.contains("ok"), "{outcome}");
        };
        std::thread::scope(|threads| {
            threads.spawn(move || side("server", "2", &[]));
            side("client", "3", path.variables());
        });
    }
}
