//! Joining and leaving the job.

use super::Comm;
use crate::{
    Result,
    bootstrap::{self, Launcher, Rejoin},
    collective::Collectives,
    config::Settings,
    engine::{Engine, Os},
    error::{ensure, error},
    fabric::Fabric,
    group::{Context, Contexts, Group},
    message::Messages,
};
use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
    time::Duration,
};

/// The exit status of a Rust program that panics.
const PANICKED: i32 = 101;

/// What a rank has when it is a process, and not simulated.
struct Process {
    launcher: Arc<dyn Launcher>,
    os: Arc<Os>,
    agent: Mutex<Option<JoinHandle<()>>>,
}

impl Drop for Process {
    fn drop(&mut self) {
        // A running progress thread keeps the engine, and so the backends, for good.
        if self.agent.get_mut().is_ok_and(|agent| agent.is_none()) {
            self.os.drop_wake_sources();
        }
    }
}

/// This rank's part in the job.
pub struct Job {
    /// First, so that the doorbells go before the engine's backends.
    process: Option<Process>,
    engine: Arc<Engine>,
    contexts: Contexts,
}

impl Job {
    /// Joins the job that the launcher started. A process does that once.
    pub fn join(settings: Settings) -> Result<Arc<Self>> {
        static JOINED: AtomicBool = AtomicBool::new(false);
        ensure!(!JOINED.swap(true, Ordering::Relaxed), Launcher, "this process has joined its job before");
        let launcher = bootstrap::join(&settings)?;
        let mut fabric = Fabric::open(&settings, &launcher)?;
        let spin = Duration::from_micros(settings.progress.spin_microseconds);
        let os = Arc::new(Os::new(launcher.clone(), fabric.wake_sources(), spin)?);
        let engine = Arc::new(Engine::new(fabric, os.clone(), Arc::new(settings)));
        let job = Self::with_protocols(engine, Some(Process { launcher, os, agent: Mutex::new(None) }));
        if job.engine.settings().progress.agent {
            job.start_progress_thread()?;
        }
        Ok(job)
    }

    /// A rank on an engine whose owner runs the progress thread, as the simulator does.
    pub fn over(engine: Arc<Engine>) -> Arc<Self> {
        Self::with_protocols(engine, None)
    }

    fn with_protocols(engine: Arc<Engine>, process: Option<Process>) -> Arc<Self> {
        engine.install::<Messages>();
        engine.install::<Collectives>();
        engine.install::<crate::partitioned::Partitioned>();
        engine.install::<crate::window::Windows>();
        Arc::new(Self { engine, contexts: Contexts::default(), process })
    }

    fn start_progress_thread(&self) -> Result<()> {
        let Some(process) = &self.process else { return Ok(()) };
        let mut agent = process.agent.lock().unwrap_or_else(PoisonError::into_inner);
        if agent.is_none() {
            let (engine, launcher) = (self.engine.clone(), process.launcher.clone());
            let run = move || {
                if std::panic::catch_unwind(AssertUnwindSafe(|| engine.run_progress_thread())).is_err() {
                    launcher.abort(PANICKED, "the progress thread panicked");
                }
            };
            let thread = without_signals(|| std::thread::Builder::new().name("partita-agent".into()).spawn(run));
            *agent = Some(thread.map_err(|cause| error!(Resources, "cannot start the progress thread: {cause}"))?);
        }
        Ok(())
    }

    fn stop_progress_thread(&self) {
        let Some(process) = &self.process else { return };
        if let Some(agent) = process.agent.lock().unwrap_or_else(PoisonError::into_inner).take() {
            self.engine.stop_progress_thread();
            // A panic there has aborted the job.
            let _ = agent.join();
        }
    }

    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// A context that no communicator has had.
    pub fn fresh_context(&self) -> Result<Context> {
        self.contexts.fresh(self.engine.rank())
    }

    /// The communicator of all ranks. Make it once.
    pub fn world(self: &Arc<Self>) -> Comm {
        Comm::new(self.clone(), Context::WORLD, Group::world(self.engine.hosts().len()), None)
    }

    /// The communicator of this rank alone. Make it once.
    pub fn alone(self: &Arc<Self>) -> Comm {
        Comm::new(self.clone(), Context::SELF, Group::from_ranks(vec![self.engine.rank()]), None)
    }

    /// The launcher, unless the rank is simulated.
    pub fn launcher(&self) -> Option<&dyn Launcher> {
        self.process.as_ref().map(|process| &*process.launcher)
    }

    /// Finishes what was left to run, serves the peers until all have done the same, and closes the transports.
    pub fn leave(&self) -> Result<()> {
        let together = self.await_peers();
        self.close();
        together.and(self.launcher().map_or(Ok(()), Launcher::finalize))
    }

    /// Finishes what was left to run, and serves the peers until all have done the same.
    pub fn await_peers(&self) -> Result<()> {
        if self.process.is_some() {
            crate::message::settle(&self.engine);
        }
        self.engine.settle();
        let Some(launcher) = self.launcher() else { return Ok(()) };
        // A lost peer would never reach the barrier.
        let lost = self.engine.with_worker(|worker| worker.first_loss().cloned());
        lost.map_or_else(|| self.serve_during(|| launcher.barrier()), Err)
    }

    /// Runs the progress thread during `wait`, whatever the settings say.
    fn serve_during(&self, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        self.start_progress_thread()?;
        let outcome = wait();
        if !self.engine.settings().progress.agent {
            self.stop_progress_thread();
        }
        outcome
    }

    /// Closes the transports, without a word to the peers.
    pub fn close(&self) {
        let Some(process) = &self.process else { return };
        self.stop_progress_thread();
        process.os.drop_wake_sources();
        self.engine.close();
    }

    /// Whether the launcher lets this rank use [`Job::suspend`], [`Job::resume`] and [`Job::suspend_at_exit`].
    pub fn can_resume(&self) -> bool {
        self.rejoin().is_ok()
    }

    fn rejoin(&self) -> Result<&dyn Rejoin> {
        self.launcher().and_then(Launcher::rejoin).ok_or_else(|| error!(Launcher, "the launcher takes no rank back"))
    }

    /// As [`Job::leave`], but the transports stay open, so that the rank can resume.
    pub fn suspend(&self) -> Result<()> {
        let together = self.await_peers();
        self.stop_progress_thread();
        together.and(self.launcher().map_or(Ok(()), Launcher::finalize))
    }

    /// Finishes what was left to run, and tells the launcher that the process may end. It waits for no peer to be done.
    pub fn set_idle(&self) -> Result<()> {
        self.engine.settle();
        self.rejoin()?.set_idle()
    }

    /// Takes part in the job again, after [`Job::suspend`] or [`Job::set_idle`].
    pub fn resume(&self) -> Result<()> {
        self.rejoin()?.set_active()?;
        if self.engine.settings().progress.agent { self.start_progress_thread() } else { Ok(()) }
    }

    /// As [`Job::suspend`], for an idle rank whose peers may have ended already.
    pub fn suspend_at_exit(&self) -> Result<()> {
        let together = self.serve_during(|| self.rejoin()?.exit_barrier());
        self.stop_progress_thread();
        together.and(self.launcher().map_or(Ok(()), Launcher::finalize))
    }

    /// Ends the whole job.
    pub fn abort(&self, status: i32, reason: &str) -> ! {
        match &self.process {
            Some(process) => process.launcher.abort(status, reason),
            None => panic!("{} aborts with status {status}: {reason}", self.engine.rank()),
        }
    }
}

/// Runs `spawn` with every signal blocked, so that the new thread never runs the program's handlers.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are this function's, and the mask is put back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    }
}
