//! Job scripts that were written for MPICH's and Open MPI's launchers.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use crate::support::{Outcome, run, scratch};

/// Runs a script in a new folder. Its `PATH` has `mpirun`, `sh`, and mocks that print their names and arguments.
fn with_mocks(mocks: &[&str], script: &str) -> Outcome {
    let folder = scratch();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_partita"), folder.path().join("mpirun")).unwrap();
    std::os::unix::fs::symlink("/bin/sh", folder.path().join("sh")).unwrap();
    for mock in mocks {
        let file = folder.path().join(mock);
        fs::write(&file, format!("#!/bin/sh\necho {mock} \"$@\"\n")).unwrap();
        fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut shell = Command::new("/bin/bash");
    shell.args(["-ec", script]).env_clear().env("PATH", folder.path()).env("PARTITA", env!("CARGO_BIN_EXE_partita"));
    run(shell.current_dir(&folder))
}

#[track_caller]
fn lines(script: &str) -> Vec<String> {
    let mut lines: Vec<_> = with_mocks(&[], script).assert_success().stdout.lines().map(String::from).collect();
    lines.sort_unstable();
    lines
}

#[test]
fn variables_and_folders_reach_the_programs_that_they_are_given_for() {
    let script = r#"echo 'echo "$OMPI_COMM_WORLD_LOCAL_RANK $A|$B|$C|$D|$E $(pwd)"' >show; show=$PWD/show
        E=inherited mpirun -x 'A=a b=c' -x E -genv B -b -env C first -wdir / -np 1 sh $show : \
            --oversubscribe -n 1 -genvall -env D=d -x A= --wdir=/usr sh $show"#;
    assert_eq!(lines(script), ["0 a b=c|-b|first||inherited /", "1 |-b||d|inherited /usr"]);
    assert_eq!(lines("printf '#!/bin/sh\npwd' >where; /bin/chmod +x where; mpirun -wd / -n 1 ./where"), ["/"]);
}

#[test]
fn lines_get_either_peers_labels() {
    let body = r#"sh -c 'printf "a\nb"; printf "c\n"; echo d >&2'"#;
    let labelled =
        |labels: [&str; 6]| labels.iter().zip(["a", "bc", "d"].repeat(2)).map(|(a, b)| [a, b].concat()).collect();
    let mut expected: Vec<_> = labelled(["[0] ", "[0] ", "[0] ", "[1] ", "[1] ", "[1] "]);
    assert_eq!(lines(&format!("mpirun -l -n 2 {body} 2>&1")), expected);
    expected = ["[1,0]<stderr>:d", "[1,0]<stdout>:a", "[1,0]<stdout>:bc"].map(String::from).into();
    assert_eq!(lines(&format!("mpirun --tag-output -n 1 {body} 2>errors; echo \"$(<errors)\"")), expected);
}

#[test]
fn hosts_that_are_this_one_need_no_other_launcher_and_count_the_ranks() {
    for (flags, ranks) in [
        ("-host localhost:3", 3),
        ("-H localhost,127.0.0.1,$HOSTNAME -np 5", 5),
        ("-f hosts", 4),
        ("-machinefile hosts -ppn 2", 2),
        ("--map-by ppr:3:node --bind-to core:overload-allowed --allow-run-as-root", 3),
    ] {
        let script = format!("printf '\\xef\\xbb\\xbflocalhost slots=4\\r\\n' >hosts; mpirun {flags} sh -c echo");
        assert_eq!(lines(&script).len(), ranks, "{flags}");
    }
}

#[test]
fn tuning_gets_one_notice_and_any_other_flag_is_refused_by_name() {
    let outcome = with_mocks(&[], "mpirun --mca btl ^openib -mca pml ob1 -n 2 sh -c true : --mca a b -n 1 sh -c true");
    assert_eq!(outcome.assert_success().stderr.lines().filter(|line| line.contains("--mca")).count(), 1, "{outcome}");
    for (flags, message) in [
        ("-hostlist a", "-hostlist is not a flag"),
        ("--output-filename out", "--output-filename is not a flag"),
        ("--map-by seq", "'seq'"),
        ("--bind-to board", "`board`"),
        ("-f missing", "the host file missing"),
        ("-wdir /missing", "/missing does not exist"),
        ("-host 'a;b'", "`a;b` is not the name"),
        ("-host 127.0.0.2", "PATH has no mpiexec.hydra or prterun or orterun"),
        ("-host 127.0.0.2 --via local", "cannot start ranks on 127.0.0.2"),
    ] {
        with_mocks(&[], &format!("mpirun -n 1 {flags} sh -c true")).assert_failure(message);
    }
}

#[test]
fn a_job_goes_to_the_launcher_that_is_there() {
    let all = ["srun", "mpiexec.hydra", "prterun"];
    let batch = "SLURM_JOB_ID=1 SLURMD_NODENAME=a";
    for (mocks, line, expected) in [
        (&all[..], "mpirun -hosts a:2,b -n 7", "mpiexec.hydra -hosts a:2,b:1 "),
        (&all, "mpirun -hosts a:2,b:2 --map-by node", "mpiexec.hydra -hosts a:1,b:1 "),
        (&all, "printf 'a\\na\\nb\\n' >nodes; PBS_NODEFILE=nodes mpirun", "mpiexec.hydra -hosts a:2,b:1 "),
        (&all[2..], "mpirun -hosts a,b -ppn 2 -n 3", " -n 3 --host a:2,b:1 "),
        (
            &all,
            &format!("{batch} SLURM_JOB_NUM_NODES=3 $PARTITA run -ppn 2"),
            "--nodes=3 --ntasks-per-node=2 --ntasks=6 ",
        ),
        (
            &all,
            &format!("{batch} SLURM_JOB_NUM_NODES=1 mpirun -n 2 --map-by slot:PE=4"),
            "--ntasks=2 --cpus-per-task=4 ",
        ),
        (&all, &format!("{batch} SLURM_JOB_NUM_NODES=1 $PARTITA run -n 1"), "here\n"),
        (&all, &format!("{batch} SLURM_JOB_NUM_NODES=3 SLURM_STEP_ID=0 mpirun -n 1"), "here\n"),
    ] {
        let outcome = with_mocks(mocks, &format!("{line} sh -c 'echo here'"));
        assert!(outcome.assert_success().stdout.contains(expected), "no `{expected}`: {outcome}");
    }
}
