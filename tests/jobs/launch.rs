//! How jobs start and end, and what becomes of their output.

use std::{ffi::OsString, fs, process::Command, time::Duration};

use crate::support::{Outcome, Path, Running, c_program, cannot_run, job, partita, run, scratch};

/// Runs a shell command in a new folder, in which `$RUN` is `partita run`.
fn shell(script: &str) -> Outcome {
    let (folder, launcher) = (scratch(), format!("{} run --bind none", env!("CARGO_BIN_EXE_partita")));
    run(Command::new("bash").args(["-c", script]).env("RUN", launcher).current_dir(&folder))
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// These tests do not depend on the NIC, and are too slow for the emulated guest.
fn on_host() -> bool {
    Path::Shm.enabled() && !Path::in_guest()
}

#[test]
fn no_line_is_lost_when_a_rank_fails() {
    let expected: Vec<_> = (0..30).map(|line| format!("rank {} step {}", line / 10, line % 10)).collect();
    for how in ["kill", "abort", "error"] {
        c_program("launch_output").arg(how).inspect_on(&[Path::Shm], |outcome| {
            assert_eq!(sorted_lines(&outcome.assert_failure("partita: rank 1 ").stdout), expected, "{outcome}");
        });
    }
}

#[test]
fn no_line_of_python_is_lost_when_a_rank_fails() {
    if !on_host() {
        return;
    }
    if shell("python3 -c ''").status != 0 {
        return cannot_run("there is no python3");
    }
    let outcome =
        shell("env -u PYTHONUNBUFFERED $RUN -n 1 python3 -c 'import os; print(1, 2); os.kill(os.getpid(), 9)'");
    assert_eq!(outcome.assert_failure("signal 9").stdout, "1 2\n");
}

#[test]
fn long_lines_that_are_written_in_pieces_stay_whole() {
    c_program("launch_output").arg("pieces").inspect_on(&[Path::Shm], |outcome| {
        for text in [&outcome.assert_success().stdout, &outcome.stderr] {
            assert!(sorted_lines(text) == ["a", "b", "c"].map(|letter| letter.repeat(100_000)), "lines are torn");
        }
    });
}

#[test]
fn an_abort_flushes_files_while_other_threads_hold_streams() {
    for how in ["abort", "error"] {
        let folder = scratch();
        let file = folder.path().join("results");
        c_program("launch_output").arg(how).arg(file.to_str().unwrap()).inspect_on(&[Path::Shm], |outcome| {
            outcome.assert_failure("partita: rank 1 aborted the job");
            assert_eq!(fs::read_to_string(&file).unwrap(), "results");
        });
    }
}

#[test]
fn an_abort_ends_the_job_while_another_thread_holds_rusts_streams() {
    let body = || {
        let world = partita::init().unwrap();
        let (locked, is_locked) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let _locks = (std::io::stdout().lock(), std::io::stderr().lock());
            locked.send(()).unwrap();
            std::thread::sleep(Duration::MAX);
        });
        is_locked.recv().unwrap();
        world.abort(3, "enough")
    };
    job(1).inspect(body, |outcome| assert_eq!(outcome.assert_failure("enough").status, 3));
}

#[test]
fn closed_standard_descriptors_never_become_the_librarys() {
    for how in ["close-before", "close-after"] {
        c_program("launch_output").arg(how).inspect_on(&Path::MAIN, |outcome| _ = outcome.assert_success());
    }
    if on_host() {
        let program = c_program("launch_output").compile();
        shell(&format!("$RUN -n 3 {} lines <&- >&- 2>&-", program.display())).assert_success();
    }
}

#[test]
fn a_prompt_arrives_before_its_answer_is_given() {
    if !on_host() {
        return;
    }
    let script = "[ $PMI_RANK = 1 ] || { printf 'name? '; read name; echo hello $name; }";
    let mut command = partita();
    let mut job =
        Running::start(command.args(["run", "-n", "2", "sh", "-c", script]).stdin(std::process::Stdio::piped()));
    job.await_output("name? ", 1);
    std::io::Write::write_all(job.child.stdin.as_mut().unwrap(), b"you\n").unwrap();
    assert_eq!(job.finish(Duration::from_secs(60)).assert_success().stdout, "name? hello you\n");
}

#[test]
fn output_survives_a_slow_reader_and_keeps_binary_data_and_the_order_of_the_streams() {
    if !on_host() {
        return;
    }
    let script = r#"head -c 3000000 "$BASH" > data
        $RUN -n 2 sh -c '[ $PMI_RANK = 0 ] || { cat data; exit 3; }' | { sleep 0.3; cmp - data; } &&
        $RUN -n 2 sh -c '[ $PMI_RANK = 0 ] || { echo 1; echo 2 >&2; echo 3 >>/dev/stdout; }' 2>&1"#;
    assert_eq!(shell(script).assert_success().stdout, "1\n2\n3\n");
}

#[test]
fn a_closed_reader_ends_the_job_and_a_full_disk_fails_it() {
    if !on_host() {
        return;
    }
    assert_eq!(shell("$RUN -n 2 yes | head -n 1; echo ${PIPESTATUS[0]}").stdout, "y\n141\n");
    shell("$RUN -n 2 echo lost >/dev/full").assert_failure("cannot write the ranks' output: No space left");
}

#[test]
fn the_children_of_a_job_that_succeeds_finish_their_work() {
    if !on_host() {
        return;
    }
    let outcome = shell("$RUN -n 2 sh -c '(sleep 0.3; echo late; echo data >>file) &' && cat file");
    assert_eq!(outcome.assert_success().stdout, "late\nlate\ndata\ndata\n");
    // One that has given up the job's output is not waited for.
    let detached = "$RUN -n 1 sh -c '(until [ -e go ]; do sleep 0.02; done; touch done) >/dev/null 2>&1 &'";
    shell(&format!("{detached}; touch go; timeout 30 sh -c 'until [ -e done ]; do sleep 0.02; done'")).assert_success();
}

#[test]
fn a_stopped_rank_does_not_end_the_job() {
    if !on_host() {
        return;
    }
    let program = c_program("launch_attributes").compile();
    let stop = "[ $PMI_RANK = 0 ] || { (sleep 1; kill -CONT $$) & kill -STOP $$; }";
    let outcome = shell(&format!("$RUN -n 2 sh -c '{stop}; exec {}'", program.display()));
    assert_eq!(outcome.assert_success().stdout.matches(" of 2,").count(), 2);
}

#[test]
fn programs_between_colons_form_one_job_and_know_their_numbers() {
    if !on_host() {
        return;
    }
    let program = c_program("launch_attributes").compile();
    let outcome = shell(&format!("$RUN -n 1 {0} a : -np 2 {0} b", program.display()));
    let line = |(rank, name, number)| format!("{name}: rank {rank} of 3, 3 here, program {number}, universe 3");
    assert_eq!(sorted_lines(&outcome.assert_success().stdout), [(0, "a", 0), (1, "b", 1), (2, "b", 1)].map(line));
    for (words, message) in [
        ("-n 1 true : true", "expected `-n N PROGRAM` after `:`"),
        ("-n 1 true :", "expected `-n N PROGRAM` after `:`"),
        ("-n 1 : -n 1 true", "a program must come before"),
        ("-n 4096 true : -n 1 true", "4097 ranks"),
        ("--via local -n 1 true : -n 1 -host other true", "cannot start ranks on other"),
        ("-n 1 true : -n 1 ./missing", "rank 1 of ./missing"),
    ] {
        shell(&format!("$RUN {words}")).assert_failure(message);
    }
}

#[test]
fn a_launcher_that_cannot_be_reached_is_refused_but_a_ranks_child_runs_alone() {
    if !on_host() {
        return;
    }
    let program = c_program("launch_attributes").compile();
    let program = program.display();
    shell(&format!("PMI_SIZE=2 PMI_RANK=0 PALS_RANKID=0 {program}")).assert_failure("--pmi=pmix");
    shell(&format!("$RUN -n 2 bash -c 'exec {{PMI_FD}}>&-; {program}'")).assert_failure("not an open socket");
    shell(&format!("PMI_SIZE=2 PALS_RANKID=1 $RUN -n 1 {program}")).assert_success();
    let outcome = shell(&format!("$RUN -n 2 {program} parent '{program} child && env -u PMI_FD {program} child'"));
    assert_eq!(outcome.assert_success().stdout.matches("child: rank 0 of 1,").count(), 4, "{outcome}");
}

/// Runs `tests/c/launch_order.c`, which explains the letters, with the steps of each rank.
fn take_steps(path: Path, steps: &str) -> Outcome {
    let folder = scratch();
    let words = [c_program("launch_order").compile().into()].into_iter().chain(steps.split(' ').map(OsString::from));
    run(job(3).command(path, &words.collect::<Vec<_>>()).current_dir(&folder))
}

#[test]
fn sessions_init_and_finalize_come_in_any_order() {
    for path in Path::MAIN.into_iter().filter(|path| path.enabled()) {
        // The last: two ranks use a session after the third has ended.
        for steps in ["IF(3)(3)", "I(3)|F(3)", "IF(2) IFz(2) IF"] {
            take_steps(path, steps).assert_success();
        }
    }
    if on_host() {
        for steps in ["(3)IF", "(I3F3)", "I(F|3)", "|(3)IF", "I()F IF", "IF(3) IF(3) IFz(3)", "(3) i(3)F"] {
            take_steps(Path::Shm, steps).assert_success();
        }
        take_steps(Path::Shm, "IF(3) IF(_ IF(3)").assert_failure("rank 1 exited without calling Finalize");
        run(Command::new(c_program("launch_order").compile()).arg("IF()|()")).assert_success();
    }
}

#[test]
fn finalize_waits_for_the_peers_and_then_nobody_waits_for_the_process() {
    if !on_host() {
        return;
    }
    for steps in ["IF? I()F? IzmF", "IF_ IFx IFz", "I(3)F_ I(3)Fx I(3)Fz", "IF(2) IF(2) IFx", "IFw IF|m IFw"] {
        take_steps(Path::Shm, steps).assert_success();
    }
}
