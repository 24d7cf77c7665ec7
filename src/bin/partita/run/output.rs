//! The way from the ranks to the launcher's standard output and error.
//!
//! Ranks write straight to a terminal, unless their lines get labels. Otherwise each rank gets a pipe of its own, and a *relay* merges these.
//! The relay is a process, so that a slow reader holds up no request or signal, and so that it can outlive the launcher:
//! it ends when all its pipes have closed, or when its reader has, which closes the ranks' pipes in turn.

#![allow(unsafe_code)]

use std::{
    cell::Cell,
    io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::net::UnixStream,
    },
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::{
    buffer::spare_capacity,
    event::{PollFd, PollFlags, Timespec, epoll, poll},
    io::Errno,
    process::{Pid, WaitOptions, waitpid},
};

use super::{
    labels::{Label, Labels},
    lines::Lines,
};

/// How long the whole lines of other ranks wait for one rank to finish its line.
const LINE_TIMEOUT: Duration = Duration::from_secs(10);

// The bits of a relay's report, which it sends when it ends, or when it has caught up at the launcher's request.
const ENDED: u8 = 1;
const LOST: u8 = 2;
const MID_LINE: u8 = 4;

/// The launcher's side of the relays.
pub struct Output {
    relays: Vec<Relay>,
    /// A write has failed, for another reason than a closed reader.
    pub is_lost: bool,
    /// Standard error ends in the middle of a line.
    pub is_mid_line: bool,
}

struct Relay {
    streams: Streams,
    process: Pid,
    control: UnixStream,
    /// The pipes of the ranks that have not started, in descending order of rank.
    pipes: Vec<PipeWriter>,
}

#[derive(Clone, Copy, PartialEq)]
enum Streams {
    Out,
    Error,
    /// They are one file, so one pipe keeps the order of each rank's writes.
    Both,
}

impl Output {
    /// Starts the relays. The process must not have started a thread, and must have blocked the signals that end a job.
    pub fn start(ranks: u32, label: Option<Label>) -> Result<Self> {
        let (out, error) = (io::stdout(), io::stderr());
        let file = |fd: BorrowedFd<'_>| rustix::fs::fstat(fd).ok().map(|file| (file.st_dev, file.st_ino));
        let is_direct = |fd: BorrowedFd<'_>| label.is_none() && fd.is_terminal();
        let needed: &[Streams] = match (is_direct(out.as_fd()), is_direct(error.as_fd())) {
            (true, true) => &[],
            (true, false) => &[Streams::Error],
            (false, true) => &[Streams::Out],
            _ if label != Some(Label::Stream) && file(out.as_fd()) == file(error.as_fd()) => &[Streams::Both],
            _ => &[Streams::Out, Streams::Error],
        };
        let mut output = Self { relays: Vec::new(), is_lost: false, is_mid_line: false };
        for &streams in needed {
            output.fork_relay(streams, ranks, label).context("cannot set up the ranks' output")?;
        }
        Ok(output)
    }

    fn fork_relay(&mut self, streams: Streams, ranks: u32, label: Option<Label>) -> io::Result<()> {
        let (readers, mut pipes): (Vec<_>, Vec<_>) = (0..ranks).map(|_| io::pipe()).collect::<io::Result<_>>()?;
        let (control, theirs) = UnixStream::pair()?;
        // SAFETY: the process has one thread.
        match unsafe { libc::fork() } {
            ..0 => Err(io::Error::last_os_error()),
            0 => {
                drop((std::mem::take(&mut self.relays), pipes, control));
                run_relay(streams, label, readers, &theirs)
            }
            process => {
                pipes.reverse();
                let process = Pid::from_raw(process).expect("it is positive");
                self.relays.push(Relay { streams, process, control, pipes });
                Ok(())
            }
        }
    }

    /// Gives `command` the output of the next rank.
    pub fn connect(&mut self, command: &mut Command) -> io::Result<()> {
        for relay in &mut self.relays {
            let pipe = relay.pipes.pop().expect("each rank starts once");
            if relay.streams != Streams::Out {
                command.stderr(pipe.try_clone()?);
            }
            if relay.streams != Streams::Error {
                command.stdout(pipe);
                // The library makes C's streams write each line. Python has buffers of its own.
                if std::env::var_os("PYTHONUNBUFFERED").is_none()
                    && command.get_envs().all(|(name, _)| name != "PYTHONUNBUFFERED")
                {
                    command.env("PYTHONUNBUFFERED", "1");
                }
            }
        }
        Ok(())
    }

    /// Whether every relay has reported.
    pub fn is_done(&self) -> bool {
        self.relays.is_empty()
    }

    /// Asks the relays to report as soon as they have passed on what has been written so far.
    pub fn catch_up(&self) {
        // It fails only for a relay that has ended.
        self.relays.iter().for_each(|relay| _ = (&relay.control).write_all(&[0]));
    }

    /// Sleeps until a relay reports, `other` can be read, or `timeout` has passed.
    pub fn wait(&mut self, other: BorrowedFd<'_>, timeout: Option<Duration>) -> Result<()> {
        let fds = self.relays.iter().map(|relay| relay.control.as_fd()).chain([other]);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout = timeout.map(Timespec::try_from).transpose()?;
        rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref())).context("cannot wait for the output")?;
        if let Some(index) = fds[..self.relays.len()].iter().position(|fd| !fd.revents().is_empty()) {
            let (mut relay, mut report) = (self.relays.remove(index), [0]);
            // A relay that says nothing was killed.
            let report = relay.control.read_exact(&mut report).map_or(ENDED | LOST, |()| report[0]);
            self.is_lost |= report & LOST != 0;
            self.is_mid_line |= report & MID_LINE != 0 && relay.streams != Streams::Out;
            if report & ENDED != 0 {
                waitpid(Some(relay.process), WaitOptions::empty())?;
            }
        }
        Ok(())
    }
}

/// The main function of a relay's process.
fn run_relay(streams: Streams, label: Option<Label>, pipes: Vec<PipeReader>, mut control: &UnixStream) -> ! {
    // Whoever is at the other end of the launcher's other streams must not wait for this process.
    if let Ok(nothing) = std::fs::File::open("/dev/null") {
        for fd in [libc::STDIN_FILENO].into_iter().chain((streams == Streams::Error).then_some(libc::STDOUT_FILENO)) {
            // SAFETY: this process uses neither descriptor.
            unsafe { libc::dup2(nothing.as_raw_fd(), fd) };
        }
    }
    let (out, error, is_lost) = (io::stdout(), io::stderr(), &Cell::new(false));
    let sink = Sink { fd: if streams == Streams::Error { error.as_fd() } else { out.as_fd() }, is_lost };
    let mut lines = Lines::new(sink, pipes.len());
    let report = |lines: &Lines<_>| (u8::from(is_lost.get()) * LOST) | (u8::from(lines.is_mid_line()) * MID_LINE);
    let name = if streams == Streams::Error { "stderr" } else { "stdout" };
    let labels = label.map(|label| Labels::new(label, name, pipes.len()));
    if let Err(cause) = merge(pipes, labels, control, &mut lines, report)
        && cause.kind() != io::ErrorKind::BrokenPipe
    {
        report_loss(&cause, is_lost);
    }
    // The launcher may have ended.
    let _ = control.write_all(&[ENDED | report(&lines)]);
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}

fn merge<W: Write>(
    pipes: Vec<PipeReader>,
    mut labels: Option<Labels>,
    mut control: &UnixStream,
    lines: &mut Lines<W>,
    report: impl Fn(&Lines<W>) -> u8,
) -> io::Result<()> {
    // With one-shot events the pipes are reported in the order in which they were written to.
    let (events, once) =
        (epoll::create(epoll::CreateFlags::CLOEXEC)?, epoll::EventFlags::IN | epoll::EventFlags::ONESHOT);
    let name = |index: usize| epoll::EventData::new_u64(index as u64);
    for (index, fd) in pipes.iter().map(AsFd::as_fd).chain([control.as_fd()]).enumerate() {
        epoll::add(&events, fd, name(index), once)?;
    }
    let (mut ready, mut buffer) = (Vec::with_capacity(pipes.len() + 1), vec![0; 1 << 20]);
    let (mut open, mut time_left) = (pipes.len(), LINE_TIMEOUT);
    while open > 0 {
        // Only time in which the ranks could have written counts, and not the time that a slow reader takes.
        let (is_held, started) = (lines.holds_up_reader(), Instant::now());
        let timeout = Timespec::try_from(time_left).ok().filter(|_| is_held);
        match epoll::wait(&events, spare_capacity(&mut ready), timeout.as_ref()) {
            Err(Errno::INTR) => continue,
            outcome => outcome?,
        };
        time_left = if is_held { time_left.saturating_sub(started.elapsed()) } else { LINE_TIMEOUT };
        let mut is_asked = false;
        for index in ready.drain(..).map(|event| event.data.u64() as usize) {
            let Some(mut pipe) = pipes.get(index) else {
                is_asked = control.read_exact(&mut [0]).is_ok();
                continue;
            };
            let length = pipe.read(&mut buffer)?;
            if length == 0 {
                open -= 1;
            } else {
                epoll::modify(&events, pipe, name(index), once)?;
            }
            let labelled = labels.as_mut().map(|labels| labels.add(index, &buffer[..length]));
            lines.add(index, labelled.as_deref().unwrap_or(&buffer[..length]))?;
            if !lines.holds_up_reader() {
                time_left = LINE_TIMEOUT;
            }
        }
        // All output from before the request has now been read: its pipes were reported with the request at the latest,
        // and one read empties a pipe.
        if is_asked && open > 0 {
            lines.flush()?;
            let _ = control.write_all(&[report(lines)]);
        }
        if time_left.is_zero() {
            lines.break_line()?;
            time_left = LINE_TIMEOUT;
        }
    }
    lines.flush()
}

/// The launcher's file or pipe. After a failure, as on a full disk, the job runs on, and so do the attempts to write.
struct Sink<'a> {
    fd: BorrowedFd<'a>,
    is_lost: &'a Cell<bool>,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match rustix::io::write(self.fd, bytes) {
            Err(Errno::AGAIN) => {
                poll(&mut [PollFd::from_borrowed_fd(self.fd, PollFlags::OUT)], None)?;
                Err(io::ErrorKind::Interrupted.into())
            }
            Err(cause) if cause != Errno::PIPE && cause != Errno::INTR => {
                report_loss(&cause.into(), self.is_lost);
                Ok(bytes.len())
            }
            outcome => Ok(outcome?),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn report_loss(cause: &io::Error, is_lost: &Cell<bool>) {
    if !is_lost.replace(true) {
        let _ = io::stderr().write_all(format!("partita: cannot write the ranks' output: {cause}\n").as_bytes());
    }
}
