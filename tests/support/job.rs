//! A closure as the ranks of a job.

use std::{
    cell::{Cell, RefCell},
    ffi::{OsStr, OsString},
    process::Command,
    rc::Rc,
    time::Duration,
};

use super::{
    Outcome, Path, Running,
    ibverbs::{self, Device, Fabric, Setup},
    partita,
};

/// Tells a rank which of its test's jobs it belongs to.
const JOB: &str = "PARTITA_TEST_JOB";
const PROVIDER: &str = "PARTITA_TEST_PROVIDER";

thread_local! {
    static JOBS_SEEN: Cell<u32> = const { Cell::new(0) };
    /// The fabrics of the commands that a test starts by itself. They last until it ends.
    static FABRICS: RefCell<Vec<Fabric>> = const { RefCell::new(Vec::new()) };
}

/// Whether this process is a rank, and not the test that started it.
pub fn is_rank() -> bool {
    std::env::var_os(JOB).is_some()
}

/// A job of `ranks` ranks.
pub fn job(ranks: u32) -> Job {
    Job {
        ranks,
        variables: Vec::new(),
        flags: Vec::new(),
        wrapper: Vec::new(),
        timeout: Duration::from_secs(60),
        changes: Vec::new(),
        needs_standin: false,
        skips_providers: false,
    }
}

type Change = Rc<dyn Fn(&mut Setup)>;

#[derive(Clone)]
pub struct Job {
    ranks: u32,
    variables: Vec<(OsString, OsString)>,
    flags: Vec<&'static str>,
    wrapper: Vec<OsString>,
    timeout: Duration,
    changes: Vec<Change>,
    needs_standin: bool,
    skips_providers: bool,
}

impl Job {
    /// Sets a variable for the launcher and the ranks.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    /// Leaves [`Path::Ofi`] out, for a test that counts allocations or registrations. With shuffled completions, queues
    /// keep reaching new lengths.
    pub fn without_providers(self) -> Self {
        Self { skips_providers: true, ..self }
    }

    /// Chooses the provider of [`Path::Ofi`].
    pub fn provider(self, name: &str) -> Self {
        self.env(PROVIDER, name)
    }

    /// Replaces the limit of 60 seconds. The guest gets five times as long.
    pub fn timeout(mut self, seconds: u64) -> Self {
        self.timeout = Duration::from_secs(seconds);
        self
    }

    /// Lets the other ranks run on when one fails.
    pub fn keep_going(mut self) -> Self {
        self.flags.push("--keep-going");
        self
    }

    /// Puts a command, such as `count-packets`, in front of `partita run`.
    pub fn under(mut self, wrapper: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.wrapper = wrapper.into_iter().map(|word| word.as_ref().into()).collect();
        self
    }

    /// Changes the stand-in's devices or adds faults. The job then runs on verbs only where the stand-in is used.
    pub fn standin(mut self, change: impl Fn(&mut Setup) + 'static) -> Self {
        self.changes.push(Rc::new(change));
        Self { needs_standin: true, ..self }
    }

    /// Gives the stand-in one device of this profile: for a test that needs, say, atomics. Soft-RoCE runs it too.
    pub fn profile(mut self, profile: &str) -> Self {
        let device = Device::parse(profile).unwrap();
        self.changes.push(Rc::new(move |setup| setup.devices = vec![device.clone()]));
        self
    }

    /// Whether the job runs on a path that it names.
    pub fn runs_on(&self, path: Path) -> bool {
        if self.skips_providers && path == Path::Ofi {
            return false;
        }
        path.enabled() && (!self.needs_standin || ibverbs::is_used() || !path.name().starts_with("verbs"))
    }

    /// Runs on shared memory alone: for what does not depend on the transport.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce()) {
        self.on(&[Path::Shm], body);
    }

    /// Runs on [`Path::MAIN`].
    #[track_caller]
    pub fn on_every_transport(&self, body: impl FnOnce()) {
        self.on(&Path::MAIN, body);
    }

    /// Runs on [`Path::ALL`]: for the few tests that are worth the slow variants.
    #[track_caller]
    pub fn on_every_path(&self, body: impl FnOnce()) {
        self.on(&Path::ALL, body);
    }

    /// Runs on each of `paths` that is enabled, and asserts that the job succeeds.
    #[track_caller]
    pub fn on(&self, paths: &[Path], body: impl FnOnce()) {
        self.inspect_on(paths, body, |outcome| {
            outcome.assert_success();
            assert_eq!(outcome.stdout.matches(DONE).count(), self.ranks as usize, "a rank left early: {outcome}");
        });
    }

    /// Runs on shared memory, and hands the outcome, good or bad, to `check`.
    #[track_caller]
    pub fn inspect(&self, body: impl FnOnce(), check: impl FnMut(&Outcome)) {
        self.inspect_on(&[Path::Shm], body, check);
    }

    /// Runs on each of `paths` that is enabled, and hands each outcome to `check`.
    #[track_caller]
    pub fn inspect_on(&self, paths: &[Path], body: impl FnOnce(), mut check: impl FnMut(&Outcome)) {
        let Some(program) = Self::program(body) else { return };
        for path in Path::implied_by(paths).iter().filter(|&&path| self.runs_on(path)) {
            check(&self.launch(*path, &program));
        }
    }

    /// The command line of a process that runs `body`, for any launcher. In a rank, it runs `body` and exits if
    /// this is its job, and returns `None` if not.
    pub fn program(body: impl FnOnce()) -> Option<Vec<OsString>> {
        let number = JOBS_SEEN.replace(JOBS_SEEN.get() + 1).to_string();
        match std::env::var(JOB) {
            Ok(own) if own == number => {
                body();
                println!("{DONE}");
                std::process::exit(0)
            }
            Ok(_) => None,
            Err(_) => {
                let test = std::thread::current().name().expect("a job starts on its test's thread").to_owned();
                let mut words =
                    vec!["env".into(), format!("{JOB}={number}").into(), std::env::current_exe().unwrap().into()];
                words.extend([&test, "--exact", "--nocapture", "--include-ignored", "--quiet"].map(OsString::from));
                Some(words)
            }
        }
    }

    /// The `partita run` command that starts `program` on `path`.
    pub fn command(&self, path: Path, program: &[OsString]) -> Command {
        let (command, fabric) = self.prepare(path, program);
        FABRICS.with_borrow_mut(|fabrics| fabrics.extend(fabric));
        command
    }

    fn prepare(&self, path: Path, program: &[OsString]) -> (Command, Option<Fabric>) {
        let mut command = partita();
        if let [wrapper, arguments @ ..] = &self.wrapper[..] {
            let launcher = std::mem::replace(&mut command, Command::new(wrapper));
            command.args(arguments).arg(launcher.get_program()).stdin(std::process::Stdio::null());
        }
        // Tests run side by side, and would all bind to the same cores.
        command.env("PARTITA_BIND", "none").env("PARTITA_TEST_PATH", path.name());
        if path == Path::Ofi {
            let named = self.variables.iter().find(|(name, _)| name == PROVIDER).and_then(|(_, value)| value.to_str());
            command.envs(super::providers::variables(&named.map_or_else(super::providers::of_this_test, Into::into)));
        }
        command.envs(path.variables().iter().copied()).envs(self.variables.iter().cloned());
        command.args(["run", "-n", &self.ranks.to_string()]).args(&self.flags).args(program);
        let fabric = path.is_on_standin().then(|| {
            let mut setup = ibverbs::usual_setup();
            self.changes.iter().for_each(|change| change(&mut setup));
            Fabric::start(setup).unwrap()
        });
        if let Some(fabric) = &fabric {
            fabric.attach(&mut command);
            // Its default depends on the processor, and the stand-in is stricter with it.
            let relaxed = "PARTITA_VERBS_RELAXED_ORDERING";
            if self.variables.iter().all(|(name, _)| name != relaxed) {
                command.env(relaxed, "true");
            }
        }
        (command, fabric)
    }

    /// Runs `program` on `path`, enabled or not.
    #[track_caller]
    pub fn launch(&self, path: Path, program: &[OsString]) -> Outcome {
        let (mut command, fabric) = self.prepare(path, program);
        let outcome = Running::start(&mut command).finish(self.timeout * if Path::in_guest() { 5 } else { 1 });
        let (reports, violations) = fabric.map(Fabric::finish).unwrap_or_default();
        assert!(violations.is_empty(), "{violations:#?}\n{outcome}");
        Outcome { reports, ..outcome }
    }
}

/// What a rank prints after its closure.
const DONE: &str = "(the rank is done)";

/// Joins the job, runs `body` and leaves again.
pub fn in_world(body: impl FnOnce(&partita::World)) {
    let world = partita::init().unwrap();
    body(&world);
    world.finalize().unwrap();
}
