//! A process as a rank of its job.

use super::{claim::Claim, profiler::Profiler, progress_thread::ProgressThread, protocols};
use crate::{
    Result,
    bootstrap::{self, Launcher},
    comm::Job,
    config::Settings,
    engine::{Engine, Os},
    error::{ensure, error},
    fabric::Fabric,
};
use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

/// How the last user of the engine leaves the job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// Waits for the peers, and closes the transports for good.
    Final,
    /// Waits for the peers. If the launcher takes a rank back, the transports stay open for a later user.
    Suspend,
    /// Waits for nobody. The transports stay open, and [`Runtime::leave_at_exit`] waits for the peers.
    Idle,
}

/// Where the process stands in its job.
enum Phase {
    /// It has not tried to join. The claim is kept if the settings were wrong.
    Outside(Option<Claim>),
    /// Joining has failed, and the launcher's connection cannot be used again.
    Failed,
    /// This many users have entered and not exited.
    Active(usize),
    /// It has no user, but its peers may still need it.
    Idle,
    /// It has no user, and its peers have finished too.
    Suspended,
    /// Its transports are closed.
    Left,
}

static PHASE: Mutex<Phase> = Mutex::new(Phase::Outside(None));
static RUNTIME: OnceLock<Runtime> = OnceLock::new();

fn phase() -> MutexGuard<'static, Phase> {
    PHASE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The engine of this process, with its launcher and its progress thread.
pub struct Runtime {
    job: Arc<Job>,
    launcher: Arc<dyn Launcher>,
    os: Arc<Os>,
    progress_thread: ProgressThread,
    /// It is taken when the ranks first wait for each other to finish.
    profiler: Mutex<Option<Profiler>>,
    /// A forked child shares this value and the exit handlers, but is not a rank.
    process_id: u32,
    _claim: Claim,
}

impl Runtime {
    /// Adds a user of the engine. The first one joins the job, with the settings that `load` gives.
    pub fn enter(load: fn() -> Result<Settings>) -> Result<&'static Self> {
        let mut phase = phase();
        if let Phase::Outside(claim) = &mut *phase {
            let taken = claim.take().map_or_else(Claim::take, Ok)?;
            let settings = match load() {
                Ok(settings) => settings,
                Err(error) => {
                    *claim = Some(taken);
                    return Err(error);
                }
            };
            *phase = Phase::Failed;
            let runtime = Self::join(settings, taken)?;
            *phase = Phase::Active(0);
            RUNTIME.get_or_init(|| runtime);
        }
        let runtime = Self::get().ok_or_else(|| error!(Launcher, "this process has failed to join its job before"))?;
        ensure!(
            !matches!(*phase, Phase::Left),
            Launcher,
            "this process has left its job and cannot join it again; start a session, or any other use of Partita, \
             before the last one is finalized"
        );
        match &mut *phase {
            Phase::Active(users) => *users += 1,
            _ => {
                runtime.launcher.rejoin().map_or(Ok(()), |launcher| launcher.set_active())?;
                runtime.start_progress_thread_if_wanted()?;
                *phase = Phase::Active(1);
            }
        }
        Ok(runtime)
    }

    fn join(settings: Settings, claim: Claim) -> Result<Self> {
        let launcher = bootstrap::join(&settings)?;
        let profiler = Profiler::new(&settings, launcher.rank())?;
        let mut fabric = Fabric::open(&settings, &launcher)?;
        let spin = Duration::from_micros(settings.progress.spin_microseconds);
        let os = Arc::new(Os::new(launcher.clone(), fabric.wake_sources(), spin)?);
        let engine = Arc::new(Engine::new(fabric, os.clone(), Arc::new(settings)));
        protocols::install(&engine);
        profiler.iter().for_each(|profiler| profiler.start(&engine));
        let (progress_thread, profiler) = (ProgressThread::default(), Mutex::new(profiler));
        let (job, process_id) = (Job::new(engine, Some(launcher.clone())), std::process::id());
        let runtime = Self { job, launcher, os, progress_thread, profiler, process_id, _claim: claim };
        runtime.start_progress_thread_if_wanted().inspect_err(|_| runtime.close())?;
        Ok(runtime)
    }

    /// The runtime, once the process has joined its job.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        RUNTIME.get()
    }

    pub fn job(&self) -> &Arc<Job> {
        &self.job
    }

    #[inline]
    pub fn engine(&self) -> &Engine {
        self.job.engine()
    }

    pub fn launcher(&self) -> &dyn Launcher {
        &*self.launcher
    }

    /// Ends one use of the engine, and finishes the operations whose requests were freed. The last user leaves the job.
    pub fn exit(&self, departure: Departure) -> Result<()> {
        let mut phase = phase();
        if let Phase::Active(users @ 2..) = &mut *phase {
            *users -= 1;
            drop(phase);
            self.engine().settle();
            return Ok(());
        }
        match (departure, self.launcher.rejoin()) {
            (Departure::Idle, launcher) => {
                *phase = Phase::Idle;
                launcher.map_or(Ok(()), |launcher| {
                    self.engine().settle();
                    launcher.set_idle()
                })
            }
            (Departure::Suspend, Some(_)) => {
                *phase = Phase::Suspended;
                self.suspend(self.await_peers())
            }
            (Departure::Suspend | Departure::Final, _) => {
                *phase = Phase::Left;
                self.leave()
            }
        }
    }

    /// Leaves the job for good, if the engine has no user. A rank that exits while it has one does not wait for its
    /// peers, and the launcher reports it.
    pub fn leave_at_exit(&self) -> Result<()> {
        let Some(mut phase) = PHASE.try_lock().ok().filter(|_| self.process_id == std::process::id()) else {
            return Ok(());
        };
        let outcome = match (&*phase, self.launcher.rejoin()) {
            (Phase::Suspended, _) => Ok(()),
            // The peers may have ended already.
            (Phase::Idle, Some(launcher)) => self.suspend(self.report_profile(|is_profiled| {
                if is_profiled {
                    crate::message::settle(self.engine());
                }
                self.serve_during(|| launcher.exit_barrier())
            })),
            (Phase::Idle, None) => {
                *phase = Phase::Left;
                return self.leave();
            }
            _ => return Ok(()),
        };
        *phase = Phase::Left;
        self.close();
        outcome
    }

    /// Finishes the operations whose requests were freed, and serves the peers until all have done the same.
    pub fn await_peers(&self) -> Result<()> {
        self.report_profile(|_| {
            crate::message::settle(self.engine());
            self.engine().settle();
            // A lost peer would never reach the barrier.
            let lost = self.engine().with_worker(|worker| worker.health().first_loss_in_job().cloned());
            lost.map_or_else(|| self.launcher_barrier(), Err)
        })
    }

    /// Runs the job's last `barrier`, which learns whether a profile is reported after it.
    fn report_profile(&self, barrier: impl FnOnce(bool) -> Result<()>) -> Result<()> {
        let profiler = self.profiler.lock().unwrap_or_else(PoisonError::into_inner).take();
        match profiler {
            Some(profiler) => profiler.finish(self.engine(), || barrier(true)),
            None => barrier(false),
        }
    }

    /// Serves the peers until all ranks have called it. It needs no network.
    pub fn launcher_barrier(&self) -> Result<()> {
        self.serve_during(|| self.launcher.barrier())
    }

    /// Leaves the job for good, together with all ranks, even if some cannot reach each other. Operations that are still
    /// under way fail.
    pub fn leave_despite_losses(&self) -> Result<()> {
        *phase() = Phase::Left;
        let waited = self.launcher_barrier();
        self.close();
        waited.and(self.launcher.finalize())
    }

    /// Ends the whole job, or only this process if it is in none.
    pub fn abort(status: i32, reason: &str) -> ! {
        let has_left = PHASE.try_lock().is_ok_and(|phase| matches!(*phase, Phase::Suspended | Phase::Left));
        match Self::get() {
            Some(runtime) if !has_left => runtime.job.abort(status, reason),
            runtime => bootstrap::exit_with_error(status, runtime.map(|runtime| runtime.engine().rank()), reason),
        }
    }

    fn leave(&self) -> Result<()> {
        let waited = self.await_peers().inspect(|()| self.job.part_from_other_jobs());
        self.close();
        waited.and(self.launcher.finalize())
    }

    /// Tells the launcher that the rank is done, and keeps the transports open.
    fn suspend(&self, waited: Result<()>) -> Result<()> {
        let waited = waited.inspect(|()| self.job.part_from_other_jobs());
        self.progress_thread.stop(self.engine());
        waited.and(self.launcher.finalize())
    }

    /// Closes the transports without telling the peers.
    fn close(&self) {
        self.progress_thread.stop(self.engine());
        self.os.drop_wake_sources();
        self.engine().close();
    }

    fn start_progress_thread_if_wanted(&self) -> Result<()> {
        if self.engine().settings().progress.agent { self.progress_thread.start(&self.job) } else { Ok(()) }
    }

    /// Runs the progress thread during `wait`, whatever the settings say.
    fn serve_during(&self, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        self.progress_thread.start(&self.job)?;
        let outcome = wait();
        if !self.engine().settings().progress.agent {
            self.progress_thread.stop(self.engine());
        }
        outcome
    }
}
