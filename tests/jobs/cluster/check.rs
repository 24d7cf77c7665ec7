//! `partita check`, on healthy transports and on hosts and links with faults.

use super::launchers::{HYDRA_ON_HOSTS, sandboxed};
use crate::support::{Outcome, Path, ibverbs::Device, job, partita, run, scratch};
use serde_json::Value;

/// Ranks that share two cores differ in speed by any factor.
const ANY_SPEED: &str = "--slow-factor=1e9";

/// The kind and the subject of each finding that fails the check, from the report that a script has printed.
fn faults(outcome: &Outcome) -> Vec<String> {
    let json = outcome.stdout.find("{\n").map(|start| &outcome.stdout[start..]);
    let report: Value = serde_json::from_str(json.unwrap_or_else(|| panic!("{outcome}"))).unwrap();
    let findings = report["findings"].as_array().unwrap().iter().filter(|finding| finding["kind"] != "note");
    findings.map(|it| format!("{}: {}", it["kind"].as_str().unwrap(), it["subject"].as_str().unwrap())).collect()
}

#[test]
fn a_healthy_job_passes_on_every_path() {
    let folder = scratch();
    let file = folder.path().join("report.json");
    for path in Path::ALL.into_iter().filter(|path| path.enabled()) {
        let words = [env!("CARGO_BIN_EXE_partita"), "check", "--seconds=0.1", ANY_SPEED, "-o", file.to_str().unwrap()];
        let outcome = job(3).launch(path, &words.map(Into::into));
        assert!(outcome.assert_success().stdout.contains("The check has passed."), "{outcome}");
        let report: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        assert_eq!((&report["format"], &report["ran_collectives"]), (&1.into(), &true.into()));
        let link = &report["links"][0];
        assert!(link["latency_us"].as_f64() > Some(0.0) && link["megabytes_per_second"][1].as_f64() > Some(0.0));
    }
}

#[test]
fn bad_arguments_and_unmet_expectations_fail() {
    let check = |flags: &[&str]| {
        run(partita().env("PARTITA_PRETEND_HOSTS", "2").args(["check", "--seconds", "0.1"]).args(flags))
    };
    check(&["--timeout", "nan"]).assert_failure("between 0.1 and 86400");
    check(&["--slow-factor", "0.5"]).assert_failure("more than 1");
    check(&["-o", "/nonexistent/report"]).assert_failure("cannot write /nonexistent/report");
    let outcome = check(&["--min-bandwidth", "1e9", "-o", "/dev/null"]);
    assert!(outcome.status == 1 && outcome.stdout.contains("where 1000000000 were expected"), "{outcome}");
}

#[test]
fn a_cut_link_and_a_slow_host_are_named() {
    let script = format!(
        "cd $TMPDIR; HOSTS=4 with-hosts sh -ec '
        ip rule add from 198.18.1.2 to 198.18.2.2 blackhole
        tc qdisc add dev port3 root tbf rate 60mbit burst 32k limit 8m
        ! {} -hosts host1,host2,host3,host4 -n 4 $PARTITA check --seconds 0.1 --timeout 3 {ANY_SPEED} --min-bandwidth 10
        cat partita-check.json'",
        HYDRA_ON_HOSTS.trim_start_matches("with-hosts ")
    );
    let Some(outcome) = sandboxed("type mpiexec.hydra tc", "cluster_job", &script) else { return };
    let faults = faults(outcome.assert_success());
    assert_eq!(
        faults[..2],
        ["broken: the link between host1 (eth0) and host2 (eth0)", "slow: host3 (eth0)"],
        "{outcome}"
    );
    assert!(outcome.stdout.contains("Cure: check the route") && outcome.stdout.contains("FAILED"), "{outcome}");
}

#[test]
fn a_host_that_damages_data_is_named_under_pmix() {
    let check = format!("$PARTITA check --seconds 0.1 {ANY_SPEED}");
    let script = format!(
        "cd $TMPDIR; cc -shared -fPIC -o damage.so $TOOLS/../jobs/cluster/damage.c
        ! HOSTS=3 with-hosts mpirun.openmpi --mca plm_rsh_agent $TOOLS/on-host --mca routed direct --bind-to none \
            -H host1,host2 -n 2 {check} : -H host3 -n 1 env LD_PRELOAD=$PWD/damage.so {check}
        cat partita-check.json"
    );
    let Some(outcome) = sandboxed("type mpirun.openmpi cc", "cluster_job", &script) else { return };
    assert_eq!(faults(outcome.assert_success())[0], "wrong: host3 (eth0)", "{outcome}");
}

#[test]
fn each_kind_of_faulty_rdma_device_is_named() {
    if !Path::VerbsMixed.enabled() || !Path::VerbsMixed.is_on_standin() {
        return;
    }
    for (fault, flags, kind, evidence) in [
        ("cut=true", "--timeout=3", "broken", "check its cable"),
        ("corrupt_every=1", "", "wrong", "bytes has 0x"),
        ("unordered=true", "--seconds=12", "wrong", "after its signal"),
        ("delay_us=5000", "--max-latency=4000", "slow", "a latency of"),
    ] {
        let devices = ["connectx5", &format!("connectx5,{fault}"), "connectx5"].map(|it| Device::parse(it).unwrap());
        let seconds = if flags.contains("--seconds") { "" } else { "--seconds=0.1" };
        let script = format!("PARTITA_VERBS_DEVICE=standin$PMI_RANK exec $0 check {seconds} {flags} {ANY_SPEED} -o $1");
        let file = tempfile::NamedTempFile::new().unwrap();
        let words = ["sh", "-c", &script, env!("CARGO_BIN_EXE_partita"), file.path().to_str().unwrap()];
        let job = job(3).env("PARTITA_PRETEND_HOSTS", "3").standin(move |setup| setup.devices = devices.to_vec());
        let mut outcome = job.launch(Path::VerbsMixed, &words.map(Into::into));
        assert!(outcome.status == 1 && outcome.stdout.contains(evidence), "{outcome}");
        outcome.stdout += &std::fs::read_to_string(file.path()).unwrap();
        let first = &faults(&outcome)[0];
        assert!(first.starts_with(kind) && first.contains("#1 (standin1:1)"), "{outcome}");
        // Writes are only sometimes late, so that fault may show on one link alone.
        assert!(!first.contains("link") || fault.starts_with("unordered"), "{outcome}");
    }
}
