//! `partita info`.

use std::{os::unix::process::CommandExt, process::Command};

use crate::support::{c_program, confine, partita, run};

#[test]
fn a_job_that_hits_a_trap_says_what_info_says() {
    let with_trap = || {
        let mut command = partita();
        command.env("PARTITA_TRANSPORT", "tcp").env("PARTITA_OFI_LIBRARY", "libnothing.so");
        command
    };
    let json = run(with_trap().args(["info", "--json"]));
    let report: serde_json::Value = serde_json::from_str(&json.assert_success().stdout).unwrap();
    let diagnosis = report["diagnoses"][0].as_str().unwrap();
    assert!(diagnosis.contains("libnothing.so") && report["between_hosts"]["transport"].is_null(), "{json}");
    assert!(run(with_trap().arg("info")).assert_success().stdout.contains(diagnosis));
    run(with_trap().args(["run", "-n", "2"]).arg(c_program("cluster_job").compile())).assert_failure(diagnosis);
}

#[test]
fn the_method_tables_follow_the_settings() {
    let info = |flags: &[&str]| {
        let mut command = partita();
        command.env("PARTITA_TRANSPORT", "shm").env("PARTITA_MESSAGE_EAGER_LIMIT", "2KiB");
        run(command.arg("info").args(flags)).assert_success().stdout.clone()
    };
    let table = "Methods on shm\n  messages\n    0 to 1024 bytes: inline\n    1025 to 2048 bytes: eager\n    \
                 2049 bytes and more: zero copy, or pipelined copy with gaps\n  collectives\n";
    assert!(info(&[]).contains(table));
    let report: serde_json::Value = serde_json::from_str(&info(&["--json"])).unwrap();
    let longest = serde_json::json!({"from_bytes": 2049, "contiguous": "zero copy", "with_gaps": "pipelined copy"});
    assert_eq!(report["methods"]["shm"]["messages"][2], longest);
}

/// The command, in a process that may use neither cross-memory attach nor `userfaultfd`, as in many containers.
fn confined() -> Command {
    let mut command = partita();
    // SAFETY: `confine` makes system calls only.
    unsafe { command.pre_exec(confine) };
    command
}

#[test]
fn where_cross_memory_attach_is_forbidden_info_says_so_and_jobs_run() {
    let message = "cross-memory attach is forbidden (Operation not permitted";
    assert!(run(confined().arg("info")).assert_success().stdout.contains(message));
    let program = c_program("cluster_absent").compile();
    let outcome = run(confined().env("PARTITA_LOG", "info").args(["run", "-n", "2"]).arg(program));
    assert!(outcome.assert_success().stdout.starts_with("ok") && outcome.stderr.contains(message), "{outcome}");
}

#[test]
fn where_userfaultfd_is_forbidden_info_says_that_the_cache_is_off_and_what_that_costs() {
    let outcome = run(confined().env("PARTITA_TRANSPORT", "ofi").env("FI_PROVIDER", "tcp;ofi_rxm").arg("info"));
    for words in ["registration cache: off", "(userfaultfd fails: Operation not permitted", "for each RDMA transfer"] {
        assert!(outcome.assert_success().stdout.contains(words), "{outcome}");
    }
}

#[test]
#[cfg(feature = "hwloc")]
fn ranks_of_a_two_socket_machine_get_their_own_cores_and_the_nic_beside_them() {
    let places = |flags: &str| {
        let machine = crate::support::repository().join("tests/cluster/two-sockets.xml");
        let outcome = run(partita().env("HWLOC_XMLFILE", machine).arg("info").args(flags.split(' ')));
        let ranks =
            outcome.assert_success().stdout.lines().filter_map(|line| line.strip_prefix("  rank ")?.split_once(": "));
        ranks.map(|(_, place)| place.to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(places("-n 3"), ["CPUs 0,4, mlx5_1", "CPUs 1,5, mlx5_1", "CPUs 2-3,6-7, mlx5_0"]);
    assert_eq!(places("-n 3 --bind numa"), ["CPUs 0-1,4-5, mlx5_1", "CPUs 0-1,4-5, mlx5_1", "CPUs 2-3,6-7, mlx5_0"]);
    assert_eq!(places("-n 9")[..2], ["not bound, mlx5_1", "not bound, mlx5_0"]);
}
