//! Joining a job: what the launcher says about it, and the exchange of addresses.

mod detect;
mod hosts;
pub mod line;
mod pmi;
mod pmix;
mod singleton;
mod streams;

use std::sync::Arc;

use detect::Protocol;
pub use hosts::Hosts;
pub use pmix::open_pmix;
pub use streams::reserve_standard_descriptors;

use crate::{
    Rank, Result,
    config::{Loaded, Settings, start_logging},
    error::error,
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

    /// Which of the programs on the launcher's command line this rank runs, counted from 0, if the launcher says.
    fn program_number(&self) -> Option<u32> {
        None
    }

    /// How many processes the launcher has room for, the job's own included.
    fn universe_size(&self) -> usize {
        self.hosts().len()
    }

    /// A random number that every rank of the job knows, and nobody else. Valid after [`Launcher::exchange`].
    fn secret(&self) -> u128;

    /// Publishes this rank's address card and waits until every rank has. Called once.
    fn exchange(&self, card: &[u8]) -> Result<()>;

    /// Fetches the card of one peer.
    fn address(&self, peer: Rank) -> Result<Vec<u8>>;

    /// Waits until every rank has called it.
    fn barrier(&self) -> Result<()>;

    /// Says that this rank has lost `peer`, so that the launcher blames the peer if this rank now fails.
    fn lost(&self, _peer: Rank) {}

    /// Says that this rank ends in good order.
    fn finalize(&self) -> Result<()>;

    /// The means to take part again after [`Launcher::finalize`], which most launchers lack.
    fn rejoin(&self) -> Option<&dyn Rejoin> {
        None
    }

    /// Ends the whole job with `status`.
    fn abort(&self, status: i32, reason: &str) -> !;
}

/// What a launcher offers to a rank that may use the job again after it seemed done.
pub trait Rejoin {
    /// Says that this rank uses the job, so that its exit would be a failure.
    fn set_active(&self) -> Result<()>;

    /// Says that this rank may exit now. Unlike after [`Launcher::finalize`], peers may still be waiting for it.
    fn set_idle(&self) -> Result<()>;

    /// Waits until every rank has called it or has ended.
    fn exit_barrier(&self) -> Result<()>;
}

/// Whether a launcher started this process as a rank.
pub fn has_launcher() -> bool {
    !matches!(detect::protocol(), Ok(Protocol::Alone))
}

/// The settings for [`join`]. If they are wrong, the launcher learns that this process is a rank, so that its exit ends
/// the job.
pub fn load_settings() -> Result<Settings> {
    Settings::load().inspect_err(|_| _ = pmi::fail_before_joining(None))
}

/// Connects to the launcher that started this process, and starts the log. Without one, the job has one rank.
pub fn join(settings: &Settings) -> Result<Arc<dyn Launcher>> {
    reserve_standard_descriptors();
    start_logging(settings.log, None);
    let launcher: Arc<dyn Launcher> = match detect::protocol()? {
        Protocol::Pmi => Arc::new(pmi::Pmi::inherit(settings)?),
        Protocol::Pmix => Arc::new(pmix::Pmix::connect(settings)?),
        Protocol::Alone => Arc::new(singleton::Singleton::new()?),
    };
    detect::mark_as_rank();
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

/// Ends a process that is in no job, or could not join one, and makes sure that `reason` is seen.
pub fn exit_with_error(code: i32, rank: Option<Rank>, reason: &str) -> ! {
    let announced = || ["PMI_RANK", "PMIX_RANK"].into_iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
    let rank = rank.or_else(|| announced().map(Rank)).map_or(String::new(), |rank| format!("{rank}: "));
    // One write, past the stream's lock.
    let explain = || _ = rustix::io::write(std::io::stderr(), format!("partita: {rank}error: {reason}\n").as_bytes());
    let end_job = || {
        streams::await_launcher();
        pmi::fail_before_joining(Some(abort_status(code)));
    };
    streams::flush_and_end(explain, end_job, abort_status(code))
}

/// Prints why the job is aborted, for a launcher that does not.
fn announce_abort(code: i32, reason: &str) {
    log::error!("aborting with code {code}: {reason}");
}
