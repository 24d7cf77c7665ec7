//! The C programs of `tests/c/`. Each opens with `// ranks: N`, and prints `ok` if all is well.

use std::{ffi::OsStr, fs, path::PathBuf, process::Command, sync::Once};

use super::{Job, Outcome, Path, is_rank, job, partita, repository, run};

/// Builds `libmpi_abi.so`, which `cargo test` does not. `make test` has built it, and says so in a variable.
pub fn build_library() {
    static BUILT: Once = Once::new();
    BUILT.call_once(|| {
        if std::env::var_os("PARTITA_TEST_PREBUILT").is_some() {
            return;
        }
        let folder = std::path::Path::new(env!("CARGO_BIN_EXE_partita")).parent().unwrap();
        let profile = folder.file_name().filter(|&name| name != "debug").unwrap_or("dev".as_ref());
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .current_dir(repository())
            .args(["build", "--lib", "-p", "partita", "-p", "partita-abi", "--profile"])
            .arg(profile);
        let output = cargo.args(cfg!(feature = "hwloc").then_some("--features=partita/hwloc")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    });
}

/// `tests/c/NAME.c`.
pub fn c_program(name: &str) -> CProgram {
    let source = repository().join("tests/c").join(name).with_extension("c");
    let text = fs::read_to_string(&source).unwrap_or_else(|cause| panic!("{}: {cause}", source.display()));
    let ranks = text.strip_prefix("// ranks:").and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    CProgram { job: job(ranks.expect("the first line is `// ranks: N`")), source, arguments: Vec::new() }
}

pub struct CProgram {
    source: PathBuf,
    job: Job,
    arguments: Vec<String>,
}

impl CProgram {
    pub fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.with(|job| job.env(name, value))
    }

    /// Changes the job: `.with(|job| job.keep_going())`.
    pub fn with(self, change: impl FnOnce(Job) -> Job) -> Self {
        Self { job: change(self.job), ..self }
    }

    pub fn arg(mut self, argument: &str) -> Self {
        self.arguments.push(argument.into());
        self
    }

    /// Compiles the program. The binary is kept, so the guest, where compiling is slow, finds the host's.
    pub fn compile(&self) -> PathBuf {
        build_library();
        let command = std::path::Path::new(env!("CARGO_BIN_EXE_partita"));
        let folder = command.with_file_name("c-tests");
        let binary = folder.join(self.source.file_stem().unwrap());
        let modified = |path: &std::path::Path| fs::metadata(path).and_then(|file| file.modified()).ok();
        let files =
            ["tests/c", "abi/include"].into_iter().flat_map(|folder| fs::read_dir(repository().join(folder)).unwrap());
        let headers = files.map(|file| file.unwrap().path()).filter(|file| file.extension() == Some("h".as_ref()));
        if headers.chain([self.source.clone()]).any(|input| modified(&input) >= modified(&binary)) {
            fs::create_dir_all(&folder).unwrap();
            // Another test may be running the old binary.
            let draft = tempfile::tempdir_in(&folder).unwrap();
            let output = draft.path().join("program");
            let flags = ["cc", "-O1", "-g", "-Wall", "-Werror", "-pthread"];
            run(partita().args(flags).arg(&self.source).args(["-lm", "-o"]).arg(&output)).assert_success();
            fs::rename(output, &binary).unwrap();
        }
        binary
    }

    /// Runs on shared memory alone.
    #[track_caller]
    pub fn run(&self) {
        self.on(&[Path::Shm]);
    }

    /// Runs on [`Path::MAIN`].
    #[track_caller]
    pub fn on_every_transport(&self) {
        self.on(&Path::MAIN);
    }

    /// Runs on [`Path::ALL`].
    #[track_caller]
    pub fn on_every_path(&self) {
        self.on(&Path::ALL);
    }

    /// Runs on each of `paths` that is enabled, and asserts that the job succeeds and prints `ok`.
    #[track_caller]
    pub fn on(&self, paths: &[Path]) {
        self.inspect_on(paths, |outcome| {
            assert!(outcome.assert_success().stdout.lines().any(|line| line.starts_with("ok")), "no `ok`: {outcome}");
        });
    }

    /// Runs on each of `paths` that is enabled, and hands each outcome to `check`.
    #[track_caller]
    pub fn inspect_on(&self, paths: &[Path], mut check: impl FnMut(&Outcome)) {
        for path in Path::implied_by(paths).iter().filter(|&&path| self.job.runs_on(path) && !is_rank()) {
            let program = [self.compile().into()].into_iter().chain(self.arguments.iter().map(Into::into));
            check(&self.job.launch(*path, &program.collect::<Vec<_>>()));
        }
    }
}
