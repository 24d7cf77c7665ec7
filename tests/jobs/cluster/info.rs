//! `partita info`.

use crate::support::{c_program, partita, run};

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
