//! The process of one rank.
//!
//! A rank leads a process group, so that whatever it starts ends with a job that fails. It also inherits a lifeline: a
//! pipe whose other end only the launcher holds, set up so that the kernel kills the group when that end closes. So
//! nothing outlives a launcher that is killed. When the job succeeds, the launcher disarms the lifelines.

#![allow(unsafe_code)]

use std::{
    io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write},
    os::{
        fd::AsRawFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, ChildStdin, ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::CpuSet,
};

use super::{
    output::Output,
    programs::{Place, Program},
};

/// From `fcntl.h`; the libc crate has it on few targets.
const F_SETSIG: libc::c_int = 10;

/// What all ranks of a job are started with.
pub struct Spawner {
    size: u32,
}

impl Spawner {
    pub fn new(size: u32) -> Result<Self> {
        // The launcher holds a few descriptors for each rank, and a rank some for each peer.
        let files = getrlimit(Resource::Nofile);
        if files.current.is_some_and(|limit| limit < 8 * u64::from(size) + 256) {
            setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })
                .context("cannot raise the limit on open files")?;
        }
        Ok(Self { size })
    }

    /// Starts a rank, on `cpus` if given, and returns it with the launcher's end of its PMI socket.
    pub fn spawn(
        &self,
        rank: usize,
        program: &Program,
        cpus: Option<CpuSet>,
        output: &mut Output,
    ) -> io::Result<(Process, UnixStream)> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let (their_lifeline, lifeline) = io::pipe()?;
        let (pmi_fd, lifeline_fd) = (theirs.as_raw_fd(), their_lifeline.as_raw_fd());

        let (mut command, size) = (program.to_command(), self.size as usize);
        command.process_group(0).envs(Place { rank, size, local_rank: rank, local_size: size }.variables());
        output.connect(&mut command)?;
        command
            .env("PMI_FD", pmi_fd.to_string())
            .env("PMI_RANK", rank.to_string())
            .env("PMI_SIZE", self.size.to_string());
        // Without it, a library that libfabric may link to handles SIGINT and SIGTERM itself while it is being loaded.
        command.env("IPATH_NO_BACKTRACE", "1");
        command.stdin(match rank {
            // Only the foreground group, which is the launcher's, may read a terminal.
            0 if io::stdin().is_terminal() => Stdio::piped(),
            0 => Stdio::inherit(),
            _ => Stdio::null(),
        });
        let prepare = move || {
            if let Some(cpus) = &cpus {
                rustix::thread::sched_setaffinity(None, cpus)?;
            }
            // This ends a rank that has closed its lifeline, as some programs do with descriptors they do not know.
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
            super::signals::restore();
            let group = rustix::process::getpid().as_raw_pid();
            for (fd, operation, argument) in [
                (pmi_fd, libc::F_SETFD, 0),
                (lifeline_fd, libc::F_SETFD, 0),
                (lifeline_fd, libc::F_SETOWN, -group),
                (lifeline_fd, F_SETSIG, libc::SIGKILL),
                (lifeline_fd, libc::F_SETFL, libc::O_ASYNC),
            ] {
                // SAFETY: both descriptors are open until `spawn` returns, and each operation takes an int.
                if unsafe { libc::fcntl(fd, operation, argument) } < 0 {
                    return Err(io::Error::last_os_error());
                }
            }
            Ok(())
        };
        // SAFETY: `prepare` makes system calls only; it neither allocates nor locks.
        let mut child = unsafe { command.pre_exec(prepare) }.spawn()?;
        if let Some(input) = child.stdin.take() {
            std::thread::Builder::new().spawn(|| forward_terminal(input))?;
        }
        Ok((Process { child, status: None, _lifeline: lifeline, their_lifeline }, socket))
    }
}

fn forward_terminal(mut input: ChildStdin) {
    let mut buffer = [0; 4096];
    loop {
        match io::stdin().read(&mut buffer) {
            // The job is in the background, and may read the terminal again later.
            Err(cause) if cause.raw_os_error() == Some(libc::EIO) => std::thread::sleep(Duration::from_millis(200)),
            Ok(length @ 1..) if input.write_all(&buffer[..length]).is_ok() => {}
            _ => return,
        }
    }
}

/// A rank's process. Dropping it kills it and, unless they are spared, the processes that it started.
pub struct Process {
    child: Child,
    status: Option<ExitStatus>,
    /// Closing it kills the group only while the other end is open, so this field comes first.
    _lifeline: PipeWriter,
    their_lifeline: PipeReader,
}

impl Process {
    pub fn running(&self) -> bool {
        self.status.is_none()
    }

    /// Collects the status if the process has ended since the last call.
    pub fn reap(&mut self) -> io::Result<Option<ExitStatus>> {
        if !self.running() {
            return Ok(None);
        }
        self.status = self.child.try_wait()?;
        Ok(self.status)
    }

    /// Lets the processes that the rank started outlive the launcher.
    pub fn spare_children(&self) -> io::Result<()> {
        Ok(rustix::fs::fcntl_setfl(&self.their_lifeline, rustix::fs::OFlags::empty())?)
    }

    /// Signals the rank's process group.
    pub fn signal(&self, signal: libc::c_int) {
        if self.running() {
            // SAFETY: `kill` touches no memory, and the id is not reused before its process is reaped.
            unsafe { libc::kill(-(self.child.id() as libc::pid_t), signal) };
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        // Both fail only if the process is gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
