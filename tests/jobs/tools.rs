//! The profiler, and MPI's tool interface.

use crate::support::{Outcome, Path, c_program, in_world, job, scratch};
use serde_json::Value;

/// The words of the first line of the table that starts with `start`, after that start.
#[track_caller]
fn row<'a>(outcome: &'a Outcome, start: &str) -> Vec<&'a str> {
    let found = outcome.stderr.lines().find_map(|line| line.strip_prefix(start));
    found.unwrap_or_else(|| panic!("no row `{start}`: {outcome}")).split_whitespace().collect()
}

#[test]
fn variables_and_events_tell_what_the_library_does() {
    c_program("tools_interface").on(&[Path::Shm, Path::Tcp, Path::Verbs]);
}

#[test]
fn the_table_counts_the_calls_and_names_the_late_rank() {
    let folder = scratch();
    let file = folder.path().join("time \"line\".json");
    let program = c_program("tools_profiled").env("PARTITA_TIMELINE", &file).env("PARTITA_TIMELINE_CALLS", "12");
    program.inspect_on(&[Path::Shm, Path::Tcp, Path::Verbs], |outcome| {
        assert_eq!(row(outcome.assert_success(), "partita: profile of ")[..2], ["3", "ranks:"]);
        assert_eq!(row(outcome, "MPI_Allreduce ")[0], "21", "{outcome}");
        assert_eq!(row(outcome, "up to 64B "), ["21", "336", "B"]);
        assert_eq!(row(outcome, "longer "), ["2", "4.00", "MiB"]);
        assert_eq!(row(outcome, "rank ")[0], "2", "{outcome}");
        assert_eq!(row(outcome, "Messages sent: "), ["rendezvous", "4.00", "MiB"]);
        assert!(["shm", "tcp", "ofi", "verbs"].contains(&row(outcome, "Connections: ")[0]), "{outcome}");
        assert!(outcome.stderr.contains("The timeline lacks"), "{outcome}");

        let timeline: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        let calls: Vec<_> = timeline["traceEvents"].as_array().unwrap().iter().filter(|it| it["ph"] == "X").collect();
        let barrier = |rank: u32| calls.iter().find(|it| it["name"] == "MPI_Barrier" && it["pid"] == rank).unwrap();
        let micros = |call: &Value, field: &str| call[field].as_f64().unwrap();
        assert_eq!(calls.len(), 3 * 12);
        // No rank leaves a barrier before the last has entered it.
        assert!(micros(barrier(0), "ts") + micros(barrier(0), "dur") >= micros(barrier(2), "ts") - 100.0);
        assert!(micros(barrier(0), "ts") + 1e5 < micros(barrier(2), "ts"));
    });
}

#[test]
fn a_program_that_uses_only_a_session_is_profiled() {
    c_program("tools_profiled").arg("session").env("PARTITA_PROFILE", "1").inspect_on(&[Path::Shm], |outcome| {
        assert_eq!(row(outcome.assert_success(), "MPI_Barrier ")[0], "3");
    });
}

#[test]
fn the_rust_api_is_profiled_on_every_thread_and_through_a_deep_tree() {
    let body = || {
        in_world(|world| {
            let (next, last) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
            let exchange = || world.exchange(&[7_u32; 8], next, &mut [0; 8], last, 0).unwrap();
            std::thread::scope(|scope| [scope.spawn(exchange), scope.spawn(exchange)].map(|it| it.join().unwrap()));
        })
    };
    job(19).env("PARTITA_PROFILE", "1").inspect(body, |outcome| {
        assert_eq!(row(outcome.assert_success(), "Communicator::exchange ")[0], "38");
        assert_eq!(row(outcome, "Messages sent: "), ["inline", "1.19", "KiB"]);
        assert!(!outcome.stderr.contains("Communicator::receive"), "an inner call counts: {outcome}");
    });
}

#[test]
fn ranks_that_lack_the_setting_hold_nobody_up() {
    let program = c_program("cluster_job").compile();
    for (path, script, expected) in [
        (Path::Tcp, "PARTITA_PROFILE=$((PMI_RANK != 1)) exec $0", "profile of 3 of 4 ranks"),
        (Path::Shm, "PARTITA_PROFILE=$((PMI_RANK != 0)) exec $0", ""),
    ] {
        let outcome = job(4).launch(path, &["sh".into(), "-c".into(), script.into(), program.clone().into()]);
        assert!(outcome.assert_success().stderr.contains(expected), "{outcome}");
        assert_eq!(outcome.stderr.is_empty(), expected.is_empty(), "{outcome}");
    }
}

#[test]
fn a_timeline_that_cannot_be_written_is_reported() {
    let program = |file| c_program("cluster_job").env("PARTITA_TIMELINE", file);
    program("/nonexistent/timeline").inspect_on(&[Path::Shm], |outcome| {
        outcome.assert_failure("cannot write the timeline to /nonexistent/timeline");
    });
    program("/dev/full").inspect_on(&[Path::Shm], |outcome| {
        assert!(outcome.assert_success().stderr.contains("cannot write the timeline to /dev/full"), "{outcome}");
    });
}
