//! The launcher's loop: serves requests, forwards signals, collects statuses and decides when the job is over.

use std::{
    io::Write,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{
    blame::{Cause, Failures, Phase},
    output::Output,
    process::Process,
    server::Server,
    signals::{self, Signals},
};

/// How long the other ranks have, after a failure, to print their own errors and to end by themselves.
const FAILURE_GRACE: Duration = Duration::from_millis(100);
/// How long the launcher waits for the end of a peer that the failed rank had lost.
const LOST_PEER_GRACE: Duration = Duration::from_millis(600);
/// How long ranks have to end after a forwarded signal, once one of them has died of it.
const SIGNAL_GRACE: Duration = Duration::from_secs(5);
/// How long a job that has succeeded waits for the processes that its ranks started to close their output.
const CHILDREN_GRACE: Duration = Duration::from_secs(10);

struct Supervisor {
    processes: Vec<Process>,
    server: Server,
    signals: Signals,
    output: Output,
    failures: Failures,
    /// The signal that asked the job to end.
    interrupted: Option<i32>,
    keep_going: bool,
}

/// Runs the job to its end, and returns its status.
pub fn supervise(
    processes: Vec<Process>,
    server: Server,
    signals: Signals,
    output: Output,
    keep_going: bool,
    is_spawned: bool,
) -> Result<u8> {
    let mut job =
        Supervisor { processes, server, signals, output, failures: Failures::default(), interrupted: None, keep_going };
    let mut failed_at = None;
    while job.processes.iter().any(Process::running) || job.server.spawned.any_running() {
        let left = job.grace().map(|grace| grace.saturating_sub(failed_at.get_or_insert_with(Instant::now).elapsed()));
        if left == Some(Duration::ZERO) {
            break;
        }
        job.serve(left)?;
        job.take_signals()?;
        job.server.spawned.take_failures().into_iter().for_each(|(rank, cause)| job.failures.add(rank, cause));
        job.check_barrier();
    }
    if job.failures.verdict(&job.server.conduct).is_none() {
        job.await_children()?;
    }
    job.processes.iter().for_each(|process| process.signal(libc::SIGKILL));
    job.processes.clear();
    job.server.spawned.cancel_all();
    job.output.catch_up();
    let cut_short = job.await_output(None)?;
    let of = if is_spawned { " of a spawned job" } else { "" };
    let (message, status) = match (job.failures.verdict(&job.server.conduct), cut_short) {
        (None, None) => return Ok(job.output.is_lost.into()),
        (None, Some(signal)) => (ended_by(signal), Cause::Signalled(signal).status()),
        (Some(verdict), _) => match *verdict.cause {
            Cause::Signalled(signal) if job.interrupted == Some(signal) => (ended_by(signal), verdict.cause.status()),
            _ => (format!("rank {}{of} {}", verdict.rank, verdict.cause), verdict.cause.status()),
        },
    };
    // If the wait was cut short, the reader of the output may have stopped, and writing the message would block.
    if cut_short.is_none() {
        let margin = if job.output.is_mid_line { "\n" } else { "" };
        // The status must come through even if standard error is a closed pipe.
        let _ = std::io::stderr().write_all(format!("{margin}partita: {message}\n").as_bytes());
    }
    Ok(status)
}

fn ended_by(signal: i32) -> String {
    format!("the job was ended by {}", signals::describe(signal))
}

impl Supervisor {
    /// Gives the processes that the ranks started time to finish, and lets those that need longer run on.
    fn await_children(&mut self) -> Result<()> {
        // The ranks have dealt with any earlier signal.
        self.interrupted = None;
        self.interrupted = self.await_output(Some(CHILDREN_GRACE))?;
        match self.interrupted {
            Some(signal) => self.failures.add(0, Cause::Signalled(signal)),
            None => self.processes.iter().try_for_each(Process::spare_children)?,
        }
        Ok(())
    }

    /// Waits for the relays to report, for `limit` at most. Returns the signal that cut the wait short, if one did.
    fn await_output(&mut self, limit: Option<Duration>) -> Result<Option<i32>> {
        // A job that was told to end does not wait for ever for a reader that has stopped.
        let (limit, started) = (limit.or(self.interrupted.map(|_| SIGNAL_GRACE)), Instant::now());
        while !self.output.is_done() {
            let left = limit.map(|limit| limit.saturating_sub(started.elapsed()));
            if left == Some(Duration::ZERO) {
                return Ok(self.interrupted);
            }
            self.output.wait(self.signals.as_fd(), left)?;
            if let Some(signal) = std::iter::from_fn(|| self.signals.take()).find(|it| signals::ENDING.contains(it)) {
                return Ok(Some(signal));
            }
        }
        Ok(None)
    }

    /// How long after its first failure the job is killed.
    fn grace(&self) -> Option<Duration> {
        let verdict = self.failures.verdict(&self.server.conduct)?;
        if self.interrupted.is_some() {
            return Some(SIGNAL_GRACE);
        }
        // Nobody waits for a rank that has finalized, and the others may be writing their results.
        let harmless = self.server.conduct[verdict.rank].phase == Phase::Finalized
            && !self
                .server
                .conduct
                .iter()
                .any(|rank| rank.phase == Phase::Active && (rank.lost.is_some() || rank.has_rejoined));
        let aborted = matches!(verdict.cause, Cause::Aborted { .. });
        if (self.keep_going || harmless) && !aborted {
            return None;
        }
        Some(if verdict.certain { FAILURE_GRACE } else { LOST_PEER_GRACE })
    }

    /// Sleeps until something happens, and answers the ranks that have asked.
    fn serve(&mut self, timeout: Option<Duration>) -> Result<()> {
        let (ranks, mut fds): (Vec<_>, Vec<_>) =
            self.server.sockets().map(|(rank, socket)| (rank, PollFd::new(socket, PollFlags::IN))).unzip();
        fds.push(PollFd::new(&self.signals, PollFlags::IN));
        let timeout = timeout.map(Timespec::try_from).transpose()?;
        rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref())).context("cannot wait for the ranks")?;
        let ready: Vec<_> =
            ranks.into_iter().zip(fds).filter(|(_, fd)| !fd.revents().is_empty()).map(|(rank, _)| rank).collect();
        ready.into_iter().for_each(|rank| self.serve_rank(rank));
        Ok(())
    }

    fn serve_rank(&mut self, rank: usize) {
        if let Some(cause) = self.server.serve(rank) {
            self.failures.add(rank, cause);
        }
    }

    fn take_signals(&mut self) -> Result<()> {
        while let Some(signal) = self.signals.take() {
            let forwarded = match signal {
                libc::SIGCHLD => {
                    self.reap()?;
                    continue;
                }
                libc::SIGTTIN => continue,
                // A second Ctrl-C ends ranks that ignore the first.
                libc::SIGINT if self.interrupted == Some(signal) => libc::SIGKILL,
                _ => signal,
            };
            if signals::ENDING.contains(&signal) {
                self.interrupted = Some(forwarded);
            }
            self.processes.iter().for_each(|process| process.signal(forwarded));
            self.server.spawned.signal(forwarded);
            if signal == libc::SIGTSTP {
                rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP)?;
            }
        }
        Ok(())
    }

    fn reap(&mut self) -> Result<()> {
        self.server.spawned.reap().context("cannot collect the status of a spawned job")?;
        for rank in 0..self.processes.len() {
            if let Some(status) = self.processes[rank].reap().context("cannot collect the status of a rank")? {
                // Its last request may be an abort that has not been read yet.
                self.serve_rank(rank);
                self.server.disconnect(rank);
                if let Some(cause) = Cause::of(status, &self.server.conduct[rank]) {
                    self.failures.add(rank, cause);
                }
            }
        }
        Ok(())
    }

    /// Fails the job if ranks wait in the barrier for one that has ended.
    fn check_barrier(&mut self) {
        if self.server.barrier_is_waiting()
            && let Some(absent) = self.processes.iter().position(|process| !process.running())
        {
            self.failures.add(absent, Cause::Absent);
            // Ranks that are about to be killed would only repeat the launcher's message.
            if self.grace().is_none() {
                self.server.break_barrier(absent);
            }
        }
    }
}
