//! A program started with no launcher: a job of one rank. It spawns by running the `partita` command.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, OsStr},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Child,
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
};

use super::{
    hosts::Hosts,
    launcher::{JobInfo, Launcher, Rejoin, abort_status, announce_abort, new_secret},
    spawn::{SpawnRequest, SpawnedJob, describe_end, spawn_command},
    streams,
};
use crate::{Rank, Result, error::error};

pub(super) struct Singleton {
    job: JobInfo,
    address: OnceLock<Vec<u8>>,
    /// The launchers of the jobs that it has spawned.
    launchers: Mutex<Vec<Child>>,
}

impl Singleton {
    pub(super) fn new() -> Result<Self> {
        let (hosts, secret) = (Hosts::single(), new_secret()?.into());
        let job = JobInfo { rank: Rank(0), hosts, program_number: None, universe_size: 1, secret };
        Ok(Self { job, address: OnceLock::new(), launchers: Mutex::default() })
    }

    /// The launchers that still run. Those that have ended are collected.
    fn running_launchers(&self) -> MutexGuard<'_, Vec<Child>> {
        let mut launchers = self.launchers.lock().unwrap_or_else(PoisonError::into_inner);
        launchers.retain_mut(|launcher| matches!(launcher.try_wait(), Ok(None)));
        launchers
    }
}

/// The `partita` command beside this library or in its prefix, or else the one on the path.
fn find_command() -> PathBuf {
    // SAFETY: zeros are a valid `Dl_info`. The name that the call may set is a C string that lives as long as this code.
    let library = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(find_command as *const _, &raw mut found);
        found.dli_fname.as_ref().map(|_| Path::new(OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes())))
    };
    let near =
        library.iter().flat_map(|library| ["partita", "../bin/partita"].map(|name| library.with_file_name(name)));
    near.into_iter().find(|command| command.is_file()).unwrap_or("partita".into())
}

/// The launcher of a spawned job, until that is adopted.
struct Spawned<'a>(&'a Singleton, Option<Child>);

impl SpawnedJob for Spawned<'_> {
    fn end(&mut self) -> Result<Option<String>> {
        // Waiting fails if the program has collected the status itself, or ignores its children.
        let ended = self.1.as_mut().and_then(|launcher| launcher.try_wait().transpose());
        Ok(ended.map(|status| status.map_or("ended".into(), describe_end)))
    }

    fn adopt(mut self: Box<Self>) -> Result<()> {
        self.0.running_launchers().extend(self.1.take());
        Ok(())
    }
}

impl Drop for Spawned<'_> {
    fn drop(&mut self) {
        if let Some(launcher) = &mut self.1
            && let Ok(None) = launcher.try_wait()
        {
            // Its ranks end with it.
            let _ = launcher.kill().and_then(|()| launcher.wait());
        }
    }
}

impl Launcher for Singleton {
    fn job(&self) -> &JobInfo {
        &self.job
    }

    fn exchange(&self, address: &[u8]) -> Result<()> {
        self.address.get_or_init(|| address.to_vec());
        Ok(())
    }

    fn address(&self, peer: Rank) -> Result<Vec<u8>> {
        let address = self.address.get().filter(|_| peer == Rank(0));
        address.cloned().ok_or_else(|| error!(Launcher, "{peer} has published no address"))
    }

    fn barrier(&self) -> Result<()> {
        Ok(())
    }

    fn finalize(&self) -> Result<()> {
        Ok(())
    }

    fn rejoin(&self) -> Option<&dyn Rejoin> {
        Some(self)
    }

    fn spawn(&self, request: &SpawnRequest) -> Result<Option<Box<dyn SpawnedJob + '_>>> {
        let (command, request) = (find_command(), serde_json::to_vec(request).map_err(std::io::Error::from));
        let launcher = request.and_then(|request| spawn_command(&command, &request)?.spawn()).map_err(|cause| {
            error!(
                Launcher,
                "a process without a launcher spawns by running {}, which fails: {cause}",
                command.display()
            )
        })?;
        Ok(Some(Box::new(Spawned(self, Some(launcher)))))
    }

    fn abort(&self, status: i32, reason: &str) -> ! {
        let end_job = || self.running_launchers().iter_mut().for_each(|launcher| _ = launcher.kill());
        streams::flush_and_end(|| announce_abort(status, reason), end_job, abort_status(status))
    }
}

impl Rejoin for Singleton {
    fn set_active(&self) -> Result<()> {
        Ok(())
    }

    fn set_idle(&self) -> Result<()> {
        Ok(())
    }

    fn exit_barrier(&self) -> Result<()> {
        Ok(())
    }
}
