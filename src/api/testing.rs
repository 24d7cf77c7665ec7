//! A program's own tests, on several ranks.

use super::{World, init};
use crate::Result;
use std::{
    cell::Cell,
    env,
    io::{self, BufRead, BufReader},
    process::{self, Command, Stdio},
};

/// Tells a rank which of its test's calls of [`test()`] it belongs to.
const CALL: &str = "PARTITA_TEST_CALL";
/// What a rank prints when it has passed. Without it, a test that selects no test would pass too.
const PASSED: &str = "partita: this rank has passed";

/// Runs `body` as a job of `ranks` ranks on this host, from within a `#[test]`.
///
/// Each rank is the test binary, started again on this test by `partita run`. That command is on the `PATH`, or is named
/// by the variable `PARTITA`. What the ranks print becomes the test's output.
///
/// A test may call this several times. What it does before a call happens in that call's ranks too.
///
/// ```no_run
/// #[test]
/// fn every_rank_counts() {
///     partita::test(3, |world| {
///         assert_eq!(world.sum(1)?, 3);
///         Ok(())
///     });
/// }
/// # fn main() {}
/// ```
///
/// # Panics
/// If a rank panics or returns an error, or if the job cannot start.
#[track_caller]
#[allow(clippy::test_attr_in_doctest)]
pub fn test(ranks: usize, body: impl FnOnce(&World) -> Result<()>) {
    thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
    let call = CALLS.replace(CALLS.get() + 1).to_string();
    match env::var(CALL) {
        Ok(own) if own == call => be_a_rank(body),
        Ok(_) => {}
        Err(_) => {
            if let Err(reason) = launch(ranks, &call) {
                panic!("{reason}");
            }
        }
    }
}

fn be_a_rank(body: impl FnOnce(&World) -> Result<()>) -> ! {
    if let Err(error) = init().and_then(|world| body(&world).and_then(|()| world.finalize())) {
        eprintln!("Error: {error:?}");
        process::exit(1);
    }
    println!("{PASSED}");
    process::exit(0)
}

fn launch(ranks: usize, call: &str) -> Result<(), String> {
    let thread = std::thread::current();
    let name = thread.name().filter(|&name| name != "main");
    let name = name.ok_or("`partita::test` must be called on the thread of a `#[test]`")?;
    let launcher = env::var_os("PARTITA").unwrap_or_else(|| "partita".into());
    let start = || {
        let (output, input) = io::pipe()?;
        let mut command = Command::new(&launcher);
        // Tests run side by side, and would all bind to the same cores.
        command.args(["run", "--bind", "none", "-n", &ranks.to_string()]).arg(env::current_exe()?);
        command.args([name, "--exact", "--nocapture", "--include-ignored", "--quiet"]).env(CALL, call);
        io::Result::Ok((command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).spawn()?, output))
    };
    let (mut job, output) = start().map_err(|cause| {
        format!(
            "cannot run {}: {cause}; put the `partita` command on the PATH, or name it in PARTITA",
            launcher.display()
        )
    })?;
    let mut passed = 0;
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        passed += line.matches(PASSED).count();
        if !["", PASSED, "running 1 test"].contains(&&*line) {
            println!("{line}");
        }
    }
    match job.wait().map_err(|cause| format!("cannot wait for the job: {cause}"))? {
        status if !status.success() => Err(format!("the job of {ranks} ranks has failed ({status})")),
        _ if passed != ranks => Err(format!("only {passed} of {ranks} ranks have run the test `{name}` to its end")),
        _ => Ok(()),
    }
}
