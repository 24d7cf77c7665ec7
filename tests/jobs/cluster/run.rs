//! `partita run`: what it forwards, how it ends a job, and whom it blames.

use std::{
    fs,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use partita::raw::{Rank, bootstrap::join, config::Settings};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Running, job, partita, run, scratch};

const LIMIT: Duration = Duration::from_secs(60);

fn script(ranks: u32, script: &str) -> Command {
    let mut command = partita();
    command.args(["run", "-n", &ranks.to_string(), "sh", "-c", script]);
    command
}

/// Asserts that the processes whose ids `output` lists, one a line, end.
fn assert_gone(output: &str) {
    let started = Instant::now();
    for pid in output.lines().filter_map(|line| line.strip_prefix("pid ")) {
        let alive = || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
        while alive() {
            assert!(started.elapsed() < LIMIT, "process {pid} is left behind");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

#[test]
fn arguments_output_and_input_reach_the_ranks() {
    let folder = scratch();
    fs::write(folder.path().join("input"), "for rank 0\n").unwrap();
    let mut command = script(3, r#"echo "$PMI_RANK/$PMI_SIZE $0 $1 [$(cat)]"; echo oops >&2"#);
    let outcome = run(command.args(["-np", "--bind"]).stdin(fs::File::open(folder.path().join("input")).unwrap()));
    let mut lines: Vec<_> = outcome.assert_success().stdout.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["0/3 -np --bind [for rank 0]", "1/3 -np --bind []", "2/3 -np --bind []"]);
    assert_eq!(outcome.stderr, "oops\n".repeat(3));
}

#[test]
fn np_counts_ranks_before_the_program_and_not_after_it() {
    for flags in [["-np", "1"], ["--ranks", "1"], ["-n1", "--"]] {
        assert_eq!(run(partita().arg("run").args(flags).args(["echo", "-np"])).assert_success().stdout, "-np\n");
    }
}

#[test]
fn habits_from_other_launchers_work_or_are_refused() {
    let folder = scratch();
    std::os::unix::fs::symlink("/bin/sh", folder.path().join("a.out")).unwrap();
    std::os::unix::fs::symlink("/bin/false", folder.path().join("true")).unwrap();
    let start = |words: &str| run(partita().current_dir(&folder).arg("run").args(words.split(' ')));
    assert_eq!(start("-np 2 a.out -f -c echo").assert_success().stdout, "\n\n");
    start("-n 1 true").assert_success();
    start("-n 2 -hostlist a,b true").assert_failure("-hostlist is not a flag");
    assert!(start("--version").assert_success().stdout.starts_with("partita "));
}

#[test]
fn rank_0_reads_from_a_terminal() {
    let folder = scratch();
    fs::write(folder.path().join("input"), "typed\n").unwrap();
    let line = format!("'{}' run -n 1 sh -c 'read word; echo got $word'", env!("CARGO_BIN_EXE_partita"));
    let input = fs::File::open(folder.path().join("input")).unwrap();
    let outcome = run(Command::new("script").args(["-qec", &line, "/dev/null"]).env("SHELL", "/bin/sh").stdin(input));
    assert!(outcome.assert_success().stdout.contains("got typed"), "{outcome}");
}

#[test]
fn the_first_failure_ends_the_job_and_all_that_it_started() {
    for (failure, status, message) in
        [("exit 7", 7, "rank 1 exited with status 7"), ("kill -KILL $$", 137, "rank 1 was killed by signal 9")]
    {
        let outcome = run(&mut script(3, &format!("sleep 600 & echo pid $!; [ $PMI_RANK != 1 ] || {failure}; wait")));
        assert_eq!(outcome.assert_failure(message).status, status);
        assert_gone(&outcome.stdout);
    }
}

#[test]
fn nothing_outlives_a_killed_launcher() {
    let mut job = Running::start(&mut script(3, "sleep 600 & echo pid $!; echo pid $$; wait"));
    let output = job.await_output("\n", 6);
    job.child.kill().unwrap();
    assert_gone(&output);
}

#[test]
fn signals_reach_every_rank() {
    let body = "trap 'echo usr1' USR1; trap 'echo term; exit 3' TERM; echo ready; while :; do sleep 0.05; done";
    let mut job = Running::start(&mut script(2, body));
    for (awaited, signal) in [("ready", Signal::USR1), ("usr1", Signal::TERM)] {
        job.await_output(awaited, 2);
        kill_process(Pid::from_child(&job.child), signal).unwrap();
    }
    let outcome = job.finish(LIMIT);
    assert_eq!((outcome.status, outcome.stdout.matches("term").count()), (3, 2), "{outcome}");
}

#[test]
fn a_program_that_cannot_start_is_named() {
    assert_eq!(
        run(partita().args(["run", "-n", "2", "./no-such-program"])).assert_failure("no-such-program").status,
        127
    );
    run(partita().args(["run", "-n", "0", "true"])).assert_failure("--ranks");
    run(partita().args(["run", "-n", "1000000", "true"])).assert_failure("4096");
    run(partita().args(["run", "--transport", "verb", "-n", "1", "true"])).assert_failure("did you mean `verbs`?");
}

#[test]
fn a_job_may_have_many_more_ranks_than_cores() {
    assert_eq!(run(&mut script(200, "echo")).assert_success().stdout.len(), 200);
}

#[test]
fn the_library_comes_first_on_the_path() {
    crate::support::build_library();
    let outcome = run(script(1, "echo $LD_LIBRARY_PATH").env("LD_LIBRARY_PATH", "/elsewhere"));
    let (first, rest) = outcome.stdout.split_once(':').unwrap();
    assert!(Path::new(first).join("libmpi_abi.so.1").exists() && rest == "/elsewhere\n", "{outcome}");
}

#[test]
fn a_rank_that_never_joins_is_named() {
    let body = || {
        if std::env::var("PMI_RANK").unwrap() != "1" {
            join(&Settings::default()).unwrap().exchange(b"card").unwrap();
        }
    };
    job(3).inspect(body, |outcome| {
        outcome.assert_failure("partita: rank 1 exited without calling Init");
    });
}

#[test]
fn the_rank_that_was_lost_is_blamed_though_it_ends_later() {
    let body = || {
        let launcher = join(&Settings::default()).unwrap();
        launcher.exchange(b"card").unwrap();
        if launcher.rank() == Rank(0) {
            launcher.lost(Rank(1));
            std::process::exit(5);
        }
        launcher.barrier().unwrap_err();
        std::process::exit(6);
    };
    // Rank 1 has lost rank 0 in turn, in the barrier; the blame does not come back.
    job(2).keep_going().inspect(body, |outcome| assert_eq!(outcome.assert_failure("partita: rank 1 exited").status, 6));
}

#[test]
fn nonsense_on_the_launchers_socket_ends_the_job() {
    let mut command = partita();
    command.args(["run", "-n", "1", "bash", "-c", "echo hello >&$PMI_FD; sleep 600"]);
    run(&mut command).assert_failure("rank 0 broke the launcher's protocol: not a PMI-1 line: `hello");
}

#[test]
#[cfg(feature = "hwloc")]
fn ranks_are_bound_to_their_shares_unless_they_are_too_many() {
    let cpus = partita::raw::topology::own_cpus().len();
    let shares = |ranks: usize, bind: &str| {
        let outcome = run(script(ranks as u32, "nproc").env("PARTITA_BIND", bind).env_remove("OMP_NUM_THREADS"));
        outcome.assert_success().stdout.lines().map(|line| line.parse().unwrap()).collect::<Vec<usize>>()
    };
    assert_eq!(shares(cpus, "core"), vec![1; cpus]);
    assert_eq!(shares(cpus, "none"), vec![cpus; cpus]);
    assert_eq!(shares(cpus + 1, "core"), vec![cpus; cpus + 1]);
}
