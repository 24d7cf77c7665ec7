//! Joining the job, and ending a process that could not.

use std::sync::Arc;

use super::{
    detect::{self, Protocol},
    launcher::{Launcher, abort_status},
    pmi, pmi_socket, pmi2, pmix, singleton, streams,
};
use crate::{
    Rank, Result,
    config::{Loaded, Settings, start_logging},
};

/// Whether a launcher started this process as a rank.
pub fn has_launcher() -> bool {
    !matches!(detect::protocol(), Ok(Protocol::Alone))
}

/// The settings for [`join`]. If they are wrong, the launcher learns that this process is a rank, so that its exit ends
/// the job.
pub fn load_settings() -> Result<Settings> {
    Settings::load().inspect_err(|_| _ = pmi_socket::fail_before_joining(None))
}

/// Connects to the launcher that started this process, and starts the log. Without one, the job has one rank.
pub fn join(settings: &Settings) -> Result<Arc<dyn Launcher>> {
    streams::reserve_standard_descriptors();
    start_logging(settings.log, None);
    let launcher: Arc<dyn Launcher> = match detect::protocol()? {
        Protocol::Pmi => Arc::new(pmi::Pmi::inherit(settings)?),
        Protocol::Pmix => Arc::new(pmix::Pmix::connect(settings)?),
        Protocol::Cray => Arc::new(pmi2::Pmi2::connect(settings)?),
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

/// Ends a process that is in no job, or could not join one, and makes sure that `reason` is seen.
pub fn exit_with_error(code: i32, rank: Option<Rank>, reason: &str) -> ! {
    let announced =
        || ["PMI_RANK", "PMIX_RANK", "PALS_RANKID"].into_iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
    let rank = rank.or_else(|| announced().map(Rank)).map_or(String::new(), |rank| format!("{rank}: "));
    // A single write keeps the line whole, and bypasses the stream's lock, which another thread may hold.
    let explain = || _ = rustix::io::write(std::io::stderr(), format!("partita: {rank}error: {reason}\n").as_bytes());
    let end_job = || {
        streams::await_launcher();
        pmi_socket::fail_before_joining(Some(abort_status(code)));
    };
    streams::flush_and_end(explain, end_job, abort_status(code))
}
