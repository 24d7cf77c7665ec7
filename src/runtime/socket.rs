//! A stream socket between the leaders of two groups. A rank that waits on it goes on serving its peers.

use crate::{
    Result,
    engine::Engine,
    error::{ensure, error},
};
use rustix::{
    event::{PollFd, PollFlags, Timespec},
    io::Errno,
    net::{RecvFlags, SendFlags},
};
use std::{
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};

/// The start of each message, before its length.
const MARK: [u8; 4] = *b"PtL1";
const HEADER: usize = 8;

/// The time at which a wait gives up, if it ever does.
#[derive(Clone, Copy)]
pub(super) struct Deadline(Option<Instant>);

impl Deadline {
    pub const NEVER: Self = Self(None);

    /// 0 is no limit.
    pub fn after(seconds: f64) -> Self {
        let limit = Duration::try_from_secs_f64(seconds).ok().filter(|limit| !limit.is_zero());
        Self(limit.and_then(|limit| Instant::now().checked_add(limit)))
    }

    pub fn left(self) -> Option<Duration> {
        self.0.map(|end| end.saturating_duration_since(Instant::now()))
    }

    pub fn has_passed(self) -> bool {
        self.left() == Some(Duration::ZERO)
    }
}

/// Makes one pass of progress, and then waits a moment for a socket to become ready.
pub(super) fn pause(engine: &Engine, socket: BorrowedFd<'_>, ready: PollFlags) {
    let moment = Timespec { tv_sec: 0, tv_nsec: if engine.progress() { 0 } else { 1_000_000 } };
    // An interrupted wait is only a short one.
    let _ = rustix::event::poll(&mut [PollFd::from_borrowed_fd(socket, ready)], Some(&moment));
}

/// Sends all of `output` while it receives `len` bytes. It reads no further, and changes no flag of the socket.
pub(super) fn transfer(
    engine: &Engine,
    socket: BorrowedFd<'_>,
    mut output: &[u8],
    len: usize,
    deadline: Deadline,
) -> Result<Vec<u8>> {
    let (mut input, mut buffer) = (Vec::new(), [0; 16 << 10]);
    let count = |outcome| match outcome {
        Err(Errno::AGAIN | Errno::INTR) => Ok(None),
        outcome => outcome.map(Some).map_err(|cause| error!(Transport, "the connection has failed: {cause}")),
    };
    loop {
        let mut awaited = PollFlags::empty();
        if !output.is_empty() {
            let sent = count(rustix::net::send(socket, output, SendFlags::DONTWAIT | SendFlags::NOSIGNAL))?;
            output = &output[sent.unwrap_or(0)..];
            awaited.set(PollFlags::OUT, !output.is_empty());
        }
        if input.len() < len {
            let room = buffer.len().min(len - input.len());
            let received = count(rustix::net::recv(socket, &mut buffer[..room], RecvFlags::DONTWAIT).map(|it| it.0))?;
            ensure!(received != Some(0), Transport, "the other side has closed the connection");
            input.extend(&buffer[..received.unwrap_or(0)]);
            awaited.set(PollFlags::IN, input.len() < len);
        }
        if awaited.is_empty() {
            return Ok(input);
        }
        ensure!(!deadline.has_passed(), Transport, "nobody has accepted in time; see processes.timeout_seconds");
        pause(engine, socket, awaited);
    }
}

/// Sends a message, and returns the one that the other side sends.
pub(super) fn swap(engine: &Engine, socket: BorrowedFd<'_>, ours: &[u8]) -> Result<Vec<u8>> {
    let len = u32::try_from(ours.len()).map_err(|_| error!(Resources, "the group is too large to describe"))?;
    let header = transfer(engine, socket, &[MARK, len.to_le_bytes()].concat(), HEADER, Deadline::NEVER)?;
    let &[MARK, len] = header.as_chunks().0 else {
        return Err(error!(Mismatch, "the other side of the socket is not this version of Partita"));
    };
    transfer(engine, socket, ours, u32::from_le_bytes(len) as usize, Deadline::NEVER)
}
