//! Jobs under the launchers that sites have, on one host and on several. Each runs in a sandbox of `tests/cluster`.

use std::process::{Command, Stdio};

use crate::support::{Outcome, c_program, cannot_run, repository, run};

pub const HYDRA_ON_HOSTS: &str =
    "with-hosts mpiexec.hydra -launcher ssh -launcher-exec $TOOLS/on-host -localhost 198.18.0.1";

/// Runs a shell script in the sandbox, with the compiled `program` as `$PROGRAM`. `None` if it cannot run here.
pub fn sandboxed(needs: &str, program: &str, script: &str) -> Option<Outcome> {
    let tools = repository().join("tests/cluster");
    let sandbox = |script: &str| {
        let mut command = Command::new(tools.join("sandbox"));
        command
            .args(["bash", "-ec", &format!("PATH=$TOOLS:$PATH; {script}")])
            .env("TOOLS", &tools)
            .stdin(Stdio::null());
        command
    };
    let ready = run(&mut sandbox(needs));
    if ready.status != 0 {
        cannot_run(&format!("`{needs}` fails in the sandbox: {}", ready.stderr));
        return None;
    }
    let (program, configs) = (c_program(program).compile(), repository().join("cluster-configs"));
    Some(run(sandbox(script)
        .env("PROGRAM", program)
        .env("CONFIGS", configs)
        .env("PARTITA", env!("CARGO_BIN_EXE_partita"))))
}

/// Asserts that `launch` runs a job of four ranks, and that it passes on the code of an abort.
fn runs_and_aborts(launcher: &str, cluster: &str, launch: &str, on_this_host: u32) {
    let script = format!("{cluster} sh -ec '{launch} $PROGRAM; {launch} $PROGRAM abort'");
    let Some(outcome) = sandboxed(&format!("type {launcher}"), "cluster_job", &script) else { return };
    assert!(outcome.stdout.contains(&format!("ok: 4 ranks, {on_this_host} on this host")), "{outcome}");
    assert_eq!(outcome.assert_failure("partita: rank 2: error: aborting with code 42").status, 42, "{outcome}");
}

#[test]
fn hydra_runs_a_job() {
    runs_and_aborts("mpiexec.hydra", "", "mpiexec.hydra -launcher fork -n 4", 4);
}

/// Debian's Hydra and MPICH 5's, as shell commands. The second is left out if it is not installed.
fn hydras() -> Vec<String> {
    let newer = std::env::var("PARTITA_TEST_MPICH").ok().map(|prefix| format!("{prefix}/bin/mpiexec.hydra"));
    if newer.is_none() {
        cannot_run("PARTITA_TEST_MPICH does not name an installation of MPICH 5");
    }
    ["mpiexec.hydra".into()].into_iter().chain(newer).map(|hydra| format!("{hydra} -launcher fork")).collect()
}

#[test]
fn other_launchers_spawn() {
    let open_mpi = "mpirun.openmpi -H localhost:5 --bind-to none".to_owned();
    for launcher in hydras().into_iter().chain([open_mpi]) {
        let script = format!("{launcher} -n 1 $PROGRAM");
        let Some(outcome) = sandboxed("type mpiexec.hydra mpirun.openmpi", "spawn_traffic", &script) else { return };
        assert!(outcome.assert_success().stdout.contains("ok"), "{launcher}: {outcome}");
    }
}

#[test]
fn every_form_of_hydras_process_mapping_is_understood() {
    let layouts = [("-n 1", &[1][..]), ("-hosts $A,$B -n 4", &[2; 4]), ("-hosts $A:2,$B:1 -n 3", &[2, 2, 1])];
    for hydra in hydras() {
        let jobs = layouts.iter().enumerate().map(|(job, (flags, _))| format!("{hydra} {flags} $PROGRAM {job}"));
        let script = format!("A=127.0.0.1 B=127.0.0.2; {}", jobs.collect::<Vec<_>>().join("; "));
        let Some(outcome) = sandboxed("type mpiexec.hydra", "launch_attributes", &script) else { return };
        for (job, (_, sharing)) in layouts.iter().enumerate() {
            for (rank, here) in sharing.iter().enumerate() {
                let line = format!("{job}: rank {rank} of {}, {here} here", sharing.len());
                assert!(outcome.assert_success().stdout.contains(&line), "no `{line}`: {outcome}");
            }
        }
    }
}

#[test]
fn other_launchers_number_the_programs_and_let_a_ranks_child_run_alone() {
    let open_mpi = "mpirun.openmpi -H localhost:5 --bind-to none".to_owned();
    for launcher in hydras().into_iter().map(|hydra| hydra + " -usize 5").chain([open_mpi]) {
        let script = format!(r#"{launcher} -n 1 $PROGRAM a : -n 1 $PROGRAM b "$PROGRAM child""#);
        let Some(outcome) = sandboxed("type mpiexec.hydra mpirun.openmpi", "launch_attributes", &script) else {
            return;
        };
        for line in [
            "a: rank 0 of 2, 2 here, program 0, universe 5",
            "b: rank 1 of 2, 2 here, program 1, universe 5",
            "child: rank 0 of 1",
        ] {
            assert!(outcome.assert_success().stdout.contains(line), "no `{line}`: {outcome}");
        }
    }
}

#[test]
fn hydra_shows_an_error_in_init_and_the_lines_before_a_crash() {
    for hydra in hydras() {
        let script = format!(
            "! PARTITA_TRANSPORT=tcp PARTITA_OFI_LIBRARY=/no/libfabric.so {hydra} -n 3 $PROGRAM lines
            ! {hydra} -n 1 $PROGRAM lines : -n 1 env PARTITA_BIND=nowhere $PROGRAM lines
            {hydra} -n 3 $PROGRAM abort"
        );
        let Some(outcome) = sandboxed("type mpiexec.hydra", "launch_output", &script) else { return };
        outcome.assert_failure("found `nowhere`");
        assert_eq!(outcome.assert_failure("/no/libfabric.so").stdout.matches(" step ").count(), 30, "{outcome}");
    }
}

#[test]
fn sessions_and_abrupt_ends_after_finalize_work_under_other_launchers() {
    for launcher in ["mpiexec.hydra -launcher fork", "mpirun.openmpi --oversubscribe"] {
        let script = format!("for steps in 'I(3)|F' '(3)IF(3)' IF_ IFx; do {launcher} -n 3 $PROGRAM $steps; done");
        let Some(outcome) = sandboxed("type mpiexec.hydra mpirun.openmpi", "launch_order", &script) else { return };
        outcome.assert_success();
    }
}

#[test]
fn open_mpi_runs_a_job() {
    runs_and_aborts("mpirun.openmpi", "", "mpirun.openmpi --oversubscribe -n 4", 4);
}

#[test]
fn open_mpi_runs_a_job_on_two_hosts() {
    let launch = "mpirun.openmpi --mca plm_rsh_agent $TOOLS/on-host --bind-to none -H host1:3,host2:1 -n 4";
    runs_and_aborts("mpirun.openmpi", "with-hosts", launch, 3);
}

/// Writes the script `job`, which starts `$PROGRAM` as two programs with words that launchers and shells are apt to read.
const AWKWARD_JOB: &str = r#"
    cat >$TMPDIR/show <<'END'
printf '%s\n' "$OMPI_COMM_WORLD_RANK $OMPI_COMM_WORLD_LOCAL_SIZE $PWD <$A> <$B> $(printf '<%s>' "$@")"
exec $PROGRAM
END
    cat >$TMPDIR/job <<'END'
B='b;c,d' exec $PARTITA run "$@" -wdir /usr -x 'A=$(x) %t' -n 3 sh $TMPDIR/show --mca a '' 'b  "c' : -n 1 sh $TMPDIR/show %t
END"#;

#[track_caller]
fn assert_awkward_job(outcome: &Outcome, local_sizes: [u32; 4]) {
    for (rank, local) in local_sizes.into_iter().enumerate() {
        let words = if rank < 3 { "<--mca><a><><b  \"c>" } else { "<%t>" };
        let line = format!("{rank} {local} /usr <$(x) %t> <b;c,d> {words}\n");
        assert!(outcome.assert_success().stdout.contains(&line), "no `{line}`: {outcome}");
    }
    assert!(outcome.stdout.contains("ok: 4 ranks"), "{outcome}");
}

#[test]
fn a_job_that_is_handed_to_hydra_or_prrte_gets_every_word_as_text() {
    for (launcher, flags) in [
        ("HYDRA_LAUNCHER=fork", "-hosts 127.0.0.1:3,127.0.0.2"),
        ("OMPI_MCA_plm_rsh_agent=$TOOLS/on-host with-hosts", "--via prrte --allow-run-as-root -H host1:3,host2"),
    ] {
        let script = format!("{AWKWARD_JOB}\n{launcher} sh $TMPDIR/job {flags}");
        let Some(outcome) = sandboxed("type mpiexec.hydra orterun", "cluster_job", &script) else { return };
        assert_awkward_job(&outcome, [3, 3, 3, 1]);
    }
}

#[test]
fn a_cray_launcher_is_reached_through_its_library() {
    let script = r#"
        cc -shared -fPIC -Wall -Werror -o $TMPDIR/libpmi2.so.0 $TOOLS/../standin/pmi2.c
        launch() {
            local size=$1 ranks=() spool=$(mktemp -d)
            for ((rank = 0; rank < size; rank++)); do
                PALS_APID=7 PALS_RANKID=$rank PALS_SPOOL_DIR=$spool PMI_SIZE=$size $PROGRAM & ranks+=($!)
            done
            for rank in ${ranks[@]}; do wait $rank || return; done
        }
        ! launch 2
        export LD_LIBRARY_PATH=$TMPDIR
        MAPPING='(vector,(0,1,4))' PARTITA_PRETEND_HOSTS=2 launch 4
        launch 3"#;
    let Some(outcome) = sandboxed("type cc", "cluster_job", script) else { return };
    for line in ["ok: 4 ranks, 2 on this host", "ok: 3 ranks, 3 on this host"] {
        assert!(outcome.assert_success().stdout.contains(line), "no `{line}`: {outcome}");
    }
    assert!(outcome.stderr.contains("module load cray-pmi"), "{outcome}");
}

#[test]
fn ranks_in_containers_of_their_own_are_told_to_share_a_pid_namespace() {
    let script = "$PARTITA run -n 2 unshare --pid --fork --kill-child --mount-proc $PROGRAM";
    let Some(outcome) = sandboxed("true", "cluster_job", script) else { return };
    outcome.assert_failure("give the ranks of a host one PID namespace");
}

#[test]
fn hosts_use_shared_memory_inside_and_tcp_between() {
    let script = format!("{HYDRA_ON_HOSTS} -hosts host1:2,host2:2 -n 4 sh -c '$PROGRAM && cat /proc/net/dev'");
    let Some(outcome) = sandboxed("type mpiexec.hydra", "cluster_job", &script) else { return };
    assert!(outcome.assert_success().stdout.contains("ok: 4 ranks, 2 on this host"), "{outcome}");
    let received = |link: &str| -> Vec<u64> {
        let counters = outcome.stdout.lines().filter_map(|line| line.trim_start().strip_prefix(link));
        counters.map(|counters| counters.split_whitespace().next().unwrap().parse().unwrap()).collect()
    };
    // A host gets 4 MiB from the other, and its own ranks trade 2 MiB.
    assert!(received("eth0:").iter().filter(|&&bytes| bytes >= 4 << 20).count() == 4, "{outcome}");
    assert!(received("lo:").iter().filter(|&&bytes| bytes < 1 << 18).count() == 4, "{outcome}");
    assert_eq!(
        outcome.stderr.lines().filter(|line| line.contains("warning") && line.contains("TCP")).count(),
        1,
        "{outcome}"
    );
}

/// Cuts the link between two hosts, with a timeout of 2 seconds, and expects `message` about each rank at the other.
fn cut_link(timeout: &str, message: impl Fn(usize) -> String) {
    let script = format!(
        "{timeout}=2 PARTITA_CONFIG=$CONFIGS/ethernet.toml \
         {HYDRA_ON_HOSTS} -hosts host1,host2 -n 2 $PROGRAM 'on-host head sysctl -q net.ipv4.ip_forward=0'"
    );
    let Some(outcome) = sandboxed("type mpiexec.hydra", "cluster_cut", &script) else { return };
    for peer in 0..2 {
        let error = |line: &str| {
            line.starts_with(&format!("rank {}", 1 - peer))
                && line.contains("PROC_ABORTED")
                && line.contains(&message(peer))
        };
        assert!(outcome.stdout.lines().any(error), "{outcome}");
    }
    assert!(!outcome.stderr.contains("warning"), "{outcome}");
}

#[test]
fn a_cut_link_is_an_error_that_names_the_peer() {
    cut_link("PARTITA_OFI_HOST_TIMEOUT_SECONDS", |peer| format!("the host of rank {peer} has not answered"));
}

#[test]
fn a_peer_timeout_gives_up_a_peer_behind_a_cut_link() {
    cut_link("PARTITA_PEER_TIMEOUT_SECONDS", |peer| format!("rank {peer} has not answered within 2s"));
}

#[test]
fn slurm_runs_jobs_through_pmi2_and_pmix_and_the_batch_scripts() {
    let script = r#"with-slurm bash -ec '
        cd $TMPDIR
        srun -n 4 --mpi=pmi2 $PROGRAM
        PARTITA_LOG=debug srun -n 3 --mpi=pmix $PROGRAM
        srun -n 1 --mpi=pmix $PARTITA run -n 6 $PROGRAM
        ! srun -n 2 --mpi=none $PROGRAM
        for mpi in pmi2 pmix; do srun -n 4 --mpi=$mpi $PROGRAM abort || echo $mpi aborted; done
        sbatch --output ranks --ntasks-per-node 5 $CONFIGS/slurm-ranks.sbatch $PROGRAM
        sbatch --output threads $CONFIGS/slurm-threads.sbatch $PROGRAM
        sbatch --output handed -n 4 --wrap "sh job --via srun -H localhost:4"
        while [[ $(squeue --noheader) ]]; do sleep 0.1; done
        cat ranks threads handed'"#;
    let script = &format!("{AWKWARD_JOB}\n{script}");
    // Slurm sets the groups of its tasks, which a user namespace forbids.
    let Some(outcome) =
        sandboxed("type slurmd slurmctld srun munged; setpriv --clear-groups true", "cluster_job", script)
    else {
        return;
    };
    assert_awkward_job(&outcome, [4; 4]);
    for expected in (2..=6)
        .map(|ranks| format!("ok: {ranks} ranks, {ranks} on this host"))
        .chain(["pmi2 aborted".into(), "pmix aborted".into()])
    {
        assert!(outcome.stdout.contains(&expected), "no `{expected}`: {outcome}");
    }
    // One process mapping tells the hosts of all ranks.
    assert!(outcome.stderr.contains("joins a job of 3") && !outcome.stderr.contains("is looked up"), "{outcome}");
    assert!(outcome.stderr.contains("add --mpi=pmi2 or --mpi=pmix"), "{outcome}");
    assert_eq!(outcome.stderr.matches("partita: rank 2: error: aborting with code 42").count(), 2, "{outcome}");
}
