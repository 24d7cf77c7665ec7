//! Commands with a time limit and captured output.

use std::{
    fmt,
    fs::{self, File},
    io::Write,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use standin_ibverbs::{Counts, Report};
use tempfile::TempDir;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A new folder, removed when dropped.
pub fn scratch() -> TempDir {
    tempfile::Builder::new().prefix("partita-test-").tempdir().unwrap()
}

/// The `partita` command, with no input.
pub fn partita() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_partita"));
    command.stdin(Stdio::null());
    command
}

/// Says that a test cannot run here. Under CI that is a failure.
pub fn cannot_run(why: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    assert!(std::env::var_os("CI").is_none(), "{test} cannot run: {why}");
    // Past the harness, which hides what a passing test prints.
    std::io::stderr().write_all(format!("SKIPPED {test}: {why}\n").as_bytes()).unwrap();
}

/// Runs a command to its end, within two minutes.
pub fn run(command: &mut Command) -> Outcome {
    Running::start(command).finish(Duration::from_secs(120))
}

/// A command that has ended.
pub struct Outcome {
    pub command: String,
    /// 128 and the signal's number if a signal ended it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
    /// For a job on the stand-in for libibverbs: what each process has done on each device.
    pub reports: Vec<Report>,
}

impl Outcome {
    /// The sum of the reports.
    pub fn counts(&self) -> Counts {
        self.reports.iter().map(|report| report.counts).sum()
    }

    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        assert!(self.status == 0, "{self}");
        self
    }

    /// Asserts that the command failed, and that its standard error holds `message`.
    #[track_caller]
    pub fn assert_failure(&self, message: &str) -> &Self {
        assert!(self.status != 0 && self.stderr.contains(message), "expected a failure with `{message}`\n{self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr, elapsed, .. } = self;
        write!(f, "{command}\nstatus {status} after {elapsed:.2?}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

/// A command that has started. Dropping it kills it.
pub struct Running {
    pub child: Child,
    command: String,
    output: TempDir,
    started: Instant,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let output = scratch();
        let file = |name| File::options().create(true).append(true).open(output.path().join(name)).unwrap();
        let child = command.stdout(file("stdout")).stderr(file("stderr")).spawn();
        let child = child.unwrap_or_else(|cause| panic!("cannot start {command:?}: {cause}"));
        Self { child, command: format!("{command:?}"), output, started: Instant::now() }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(name)).unwrap()).into_owned()
    }

    /// Waits until standard output holds `text` at least `count` times, and returns all of it.
    #[track_caller]
    pub fn await_output(&mut self, text: &str, count: usize) -> String {
        loop {
            let over = self.child.try_wait().unwrap().is_some() || self.started.elapsed() > Duration::from_secs(120);
            let stdout = self.read("stdout");
            if stdout.matches(text).count() >= count {
                return stdout;
            }
            assert!(!over, "{} did not print `{text}`\n{stdout}{}", self.command, self.read("stderr"));
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Waits for the end, and panics if it does not come within `limit` of the start.
    #[track_caller]
    pub fn finish(mut self, limit: Duration) -> Outcome {
        let status = loop {
            match self.child.try_wait().unwrap() {
                Some(status) => break status.code().or(status.signal().map(|signal| 128 + signal)),
                None if self.started.elapsed() > limit => break None,
                None => std::thread::sleep(
                    (self.started.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(50)),
                ),
            }
        };
        let (stdout, stderr, elapsed) = (self.read("stdout"), self.read("stderr"), self.started.elapsed());
        let outcome = Outcome {
            command: self.command.clone(),
            status: status.unwrap_or(-1),
            stdout,
            stderr,
            elapsed,
            reports: Vec::new(),
        };
        assert!(status.is_some(), "timed out: {outcome}");
        outcome
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
