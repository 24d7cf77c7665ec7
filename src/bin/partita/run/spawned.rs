//! The jobs that ranks have spawned. Each has a launcher of its own, which is a child of this one.

#![allow(unsafe_code)]

use std::{
    collections::BTreeMap,
    io,
    os::unix::process::CommandExt,
    process::{Child, ExitStatus},
};

use partita::raw::bootstrap::spawn::spawn_command;

use super::blame::Cause;

struct Job {
    /// The rank that asked for it.
    parent: usize,
    launcher: Child,
    status: Option<ExitStatus>,
    /// It has met its parent. Until then its end is only an error of the spawn.
    is_adopted: bool,
}

impl Drop for Job {
    /// The ranks end with their launcher.
    fn drop(&mut self) {
        // Both fail only if the process is gone.
        let _ = self.launcher.kill();
        let _ = self.launcher.wait();
    }
}

#[derive(Default)]
pub struct SpawnedJobs {
    pub keep_going: bool,
    jobs: BTreeMap<u64, Job>,
    started: u64,
}

impl SpawnedJobs {
    /// Returns the job's number.
    pub fn start(&mut self, parent: usize, request: &[u8]) -> io::Result<u64> {
        // This link still works if the command's file has been replaced.
        let mut command = spawn_command("/proc/self/exe".as_ref(), request)?;
        command.arg0("partita").args(self.keep_going.then_some("--keep-going")).process_group(0);
        let prepare = || {
            super::signals::restore();
            Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?)
        };
        // SAFETY: `prepare` makes system calls only; it neither allocates nor locks.
        let launcher = unsafe { command.pre_exec(prepare) }.spawn()?;
        self.started += 1;
        self.jobs.insert(self.started, Job { parent, launcher, status: None, is_adopted: false });
        Ok(self.started)
    }

    pub fn status(&self, number: u64) -> Option<ExitStatus> {
        self.jobs.get(&number)?.status
    }

    pub fn adopt(&mut self, number: u64) {
        self.jobs.entry(number).and_modify(|job| job.is_adopted = true);
    }

    pub fn cancel(&mut self, number: u64) {
        self.jobs.remove(&number);
    }

    /// Ends the jobs that a rank which has ended was still waiting for.
    pub fn cancel_unadopted(&mut self, parent: usize) {
        self.jobs.retain(|_, job| job.is_adopted || job.parent != parent);
    }

    pub fn cancel_all(&mut self) {
        self.jobs.clear();
    }

    pub fn any_running(&self) -> bool {
        self.jobs.values().any(|job| job.status.is_none())
    }

    /// Each launcher passes the signal on to its ranks.
    pub fn signal(&self, signal: libc::c_int) {
        for job in self.jobs.values().filter(|job| job.status.is_none()) {
            // SAFETY: `kill` touches no memory, and the id is not reused before its process is reaped.
            unsafe { libc::kill(job.launcher.id() as libc::pid_t, signal) };
        }
    }

    pub fn reap(&mut self) -> io::Result<()> {
        self.jobs.values_mut().try_for_each(|job| job.launcher.try_wait().map(|status| job.status = status))
    }

    /// Forgets the adopted jobs that have ended, and returns their failures with the ranks that spawned them.
    pub fn take_failures(&mut self) -> Vec<(usize, Cause)> {
        let ended = self.jobs.extract_if(.., |_, job| job.is_adopted && job.status.is_some());
        let failure = |job: Job| Some((job.parent, Cause::of(job.status?, &Default::default())?.status()));
        ended.filter_map(|(_, job)| failure(job)).map(|(rank, status)| (rank, Cause::Spawned(status))).collect()
    }
}
