//! Joining a job: what the launcher says about it, and the exchange of addresses.

mod hosts;
pub mod line;
mod pmi;
mod pmix;
mod singleton;

use std::sync::Arc;

pub use hosts::Hosts;
pub use pmix::open_pmix;

use crate::{
    Rank, Result,
    config::{Loaded, Settings, start_logging},
    error::{ensure, error},
};

/// The process manager that started this rank. Any thread may call it.
pub trait Launcher: Send + Sync {
    /// This process.
    fn rank(&self) -> Rank;

    /// The host of every rank of the job, numbered from 0 in order of first appearance.
    fn hosts(&self) -> &[u32];

    /// Whether all ranks share one machine, whatever hosts they pretend to be on. Such a job listens on loopback.
    fn one_machine(&self) -> bool {
        self.hosts().iter().all(|&host| host == 0)
    }

    /// A random number that every rank of the job knows, and nobody else. Valid after [`Launcher::exchange`].
    fn secret(&self) -> u128;

    /// Publishes this rank's address card and waits until every rank has. Called once.
    fn exchange(&self, card: &[u8]) -> Result<()>;

    /// Fetches the card of one peer.
    fn card(&self, peer: Rank) -> Result<Vec<u8>>;

    /// Waits until every rank has called it.
    fn barrier(&self) -> Result<()>;

    /// Says that this rank has lost `peer`, so that the launcher blames the peer if this rank now fails.
    fn lost(&self, _peer: Rank) {}

    /// Says that this rank ends in good order.
    fn finalize(&self) -> Result<()>;

    /// Ends the whole job with `status`.
    fn abort(&self, status: i32, reason: &str) -> !;
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some()
}

/// Whether a launcher started this process as a rank.
pub fn has_launcher() -> bool {
    is_set("PMI_FD") || is_set("PMIX_NAMESPACE")
}

/// Connects to the launcher that started this process, and starts the log. Without one, the job has one rank.
pub fn join(settings: &Settings) -> Result<Arc<dyn Launcher>> {
    start_logging(settings.log, None);
    // PMI-1 comes first, for `partita run` inside a step of Slurm.
    let launcher: Arc<dyn Launcher> = if is_set("PMI_FD") {
        Arc::new(pmi::Pmi::inherit(settings)?)
    } else if is_set("PMIX_NAMESPACE") {
        Arc::new(pmix::Pmix::connect(settings)?)
    } else {
        ensure!(
            !is_set("PMI_PORT"),
            Launcher,
            "the launcher offers PMI_PORT, but Partita needs PMI_FD; leave out Hydra's -pmi-port"
        );
        let tasks = std::env::var("SLURM_STEP_NUM_TASKS").ok().and_then(|tasks| tasks.parse().ok()).unwrap_or(1u32);
        ensure!(
            tasks <= 1,
            Launcher,
            "srun started {tasks} tasks that cannot find each other; add --mpi=pmi2 or --mpi=pmix, or put \
             `partita run -n 1` before the program to make each task a job of its own"
        );
        Arc::new(singleton::Singleton::new()?)
    };
    start_logging(settings.log, Some(launcher.rank()));
    let hosts = launcher.hosts();
    log::info!(
        "process {} joins a job of {} ranks, on host {}",
        std::process::id(),
        hosts.len(),
        hosts[launcher.rank().index()]
    );
    if launcher.rank() == Rank(0) {
        for name in Loaded::from_variables(std::env::vars_os()).map(|loaded| loaded.ignored).unwrap_or_default() {
            log::warn!("{name} is not a setting, and has no effect");
        }
    }
    Ok(launcher)
}

/// The exit status that stands for an abort code. It is never 0, and no code is cut down to 0.
pub fn abort_status(code: i32) -> u8 {
    (code as u8).max(1)
}

fn new_secret() -> Result<u128> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .map_err(|cause| error!(Launcher, "cannot draw the job's secret: {cause}"))?;
    Ok(u128::from_le_bytes(bytes))
}

/// Writes out what the program has printed through C's buffered streams, which a kill would lose.
fn flush_output() {
    // SAFETY: a null stream means all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Prints why the job is aborted, for a launcher that does not.
fn announce_abort(code: i32, reason: &str) {
    flush_output();
    log::error!("aborting with code {code}: {reason}");
    // Launchers kill the job at once, and drop the output that they have not yet read.
    std::thread::sleep(std::time::Duration::from_millis(50));
}

/// Ends this process without running exit handlers, which could wait for peers that are gone.
fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(abort_status(code).into()) }
}
