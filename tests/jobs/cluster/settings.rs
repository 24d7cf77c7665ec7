//! Settings as a job and `partita info` see them, and the profiles of `cluster-configs/`.

use std::fs;

use partita::raw::config::{Loaded, Transport};
use serde_json::Value;

use crate::support::{c_program, partita, repository, run, scratch};

#[test]
fn flags_beat_variables_and_variables_beat_the_file() {
    let folder = scratch();
    fs::write(folder.path().join("site.toml"), "transport = 'tcp'\nbind = 'numa'\n\nstall_seconds = 5\n").unwrap();
    let mut command = partita();
    command.current_dir(&folder).env("PARTITA_TRANSPORT", "verbs").env("PARTITA_BIND", "none");
    // The rank changes folder, and must still find the file.
    command.args(["run", "--config", "site.toml", "--transport", "shm", "-n", "1", "env", "--chdir=/"]);
    let outcome = run(command.args([env!("CARGO_BIN_EXE_partita"), "info", "--json"]));
    let report: Value = serde_json::from_str(&outcome.assert_success().stdout).unwrap();
    let settings = &report["settings"];
    assert_eq!(
        ["transport", "bind", "stall_seconds"].map(|key| settings[key]["value"].to_string()),
        ["\"shm\"", "\"none\"", "5"]
    );
    assert!(settings["stall_seconds"]["source"].as_str().unwrap().ends_with("/site.toml:4"));
    assert!(settings["log"]["source"].is_null());
}

#[test]
fn a_bad_file_stops_the_job_before_it_starts() {
    let folder = scratch();
    let file = folder.path().join("site.toml");
    let start =
        |file: &std::path::Path| run(partita().env("PARTITA_CONFIG", file).args(["run", "-n", "4", "echo", "started"]));
    start(&file).assert_failure("site.toml: No such file");
    start("/dev/zero".as_ref()).assert_failure("larger than the limit of 1 MiB");
    for (text, message) in [
        (
            &b"\n[shm]\nring_memroy = '1MiB'"[..],
            "site.toml:3: unknown key `shm.ring_memroy`; did you mean `shm.ring_memory`?",
        ),
        (b"\xff\xfel\0o\0g\0", "UTF-8"),
    ] {
        fs::write(&file, text).unwrap();
        let outcome = start(&file);
        assert!(
            outcome.assert_failure(message).stdout.is_empty() && outcome.stderr.matches(message).count() == 1,
            "{outcome}"
        );
    }
}

#[test]
fn logs_are_levelled_and_tagged_by_rank() {
    let program = c_program("cluster_job").compile();
    let log = |level| {
        run(partita().env("PARTITA_LOG", level).env("PARTITA_COLOUR", "red").args(["run", "-n", "2"]).arg(&program))
    };
    assert_eq!(log("off").assert_success().stderr, "");
    assert_eq!(log("").stderr, "partita: rank 0: warning: PARTITA_COLOUR is not a setting, and has no effect\n");
    assert!(log("info").stderr.contains("partita: rank 1: info: "));
}

#[test]
fn every_profile_loads_and_runs_or_says_what_it_lacks() {
    let program = c_program("cluster_job").compile();
    let files = fs::read_dir(repository().join("cluster-configs")).unwrap().map(|file| file.unwrap().path());
    let profiles: Vec<_> = files.filter(|file| file.extension() == Some("toml".as_ref())).collect();
    assert!(profiles.len() >= 7);
    for profile in profiles {
        let mut loaded = Loaded::default();
        let text = fs::read_to_string(&profile).unwrap();
        loaded.apply_file("profile", &text).unwrap();
        // The settings that a profile suggests in its comments are valid too.
        let suggested = text
            .lines()
            .map(|line| line.strip_prefix("# ").filter(|rest| rest.split(' ').nth(1) == Some("=")).unwrap_or(line));
        Loaded::default().apply_file("suggested", &suggested.collect::<Vec<_>>().join("\n")).unwrap();

        let outcome = run(partita().args(["run", "-n", "2", "--config"]).arg(&profile).arg(&program));
        let verbs = partita::raw::fabric::verbs::probe(&loaded.settings);
        if loaded.settings.transport == Transport::Verbs && verbs.choice.is_none() {
            outcome.assert_failure(&verbs.diagnoses[0]);
        } else {
            assert!(outcome.assert_success().stdout.starts_with("ok"), "{outcome}");
        }
    }
}
