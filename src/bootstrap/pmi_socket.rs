//! The socket to a PMI-1 launcher, which several threads may use at once.

#![allow(unsafe_code)]

use std::{
    io::{BufRead, BufReader, Read},
    os::{
        fd::{AsRawFd, BorrowedFd, RawFd},
        unix::net::UnixStream,
    },
    sync::{
        Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use rustix::net::SendFlags;

use super::{
    detect,
    line::{Line, MAX_REPLY},
};
use crate::{
    Result,
    error::{ensure, error},
};

pub const INIT: &str = "cmd=init pmi_version=1 pmi_subversion=1";

/// The launcher's descriptor, if it is an open socket. Only copies of it are ever closed: Hydra kills a rank whose socket
/// closes, before the rank can say what went wrong.
fn borrow(fd: RawFd) -> Option<BorrowedFd<'static>> {
    // SAFETY: the descriptor is open, the launcher made it for this library, and the library never closes it.
    detect::is_socket(fd).then(|| unsafe { BorrowedFd::borrow_raw(fd) })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The socket. One request and one barrier may be outstanding at once, so that a rank that waits in the last
/// barrier can still fetch the address of a peer that connects to it.
pub struct Socket {
    socket: UnixStream,
    asking: Mutex<()>,
    writing: Mutex<()>,
    inbox: Mutex<Inbox>,
    delivered: Condvar,
}

struct Inbox {
    /// The thread that is reading, for both the request and the barrier, has taken it.
    reader: Option<BufReader<UnixStream>>,
    /// The reply to the request, then the one to the barrier.
    replies: [Option<Line>; 2],
}

impl Socket {
    /// Takes over the socket that the launcher left open as descriptor `fd`.
    pub fn inherit(fd: RawFd) -> Result<Self> {
        // Relaxed: the flag guards no memory.
        ensure!(!TAKEN.swap(true, Ordering::Relaxed), Launcher, "a process can join its job only once");
        let inherited = borrow(fd).ok_or_else(|| {
            error!(
                Launcher,
                "PMI_FD={fd} is not an open socket: a wrapper must not close it; to run this program as a job of its \
                 own, put `partita run -n 1` before it"
            )
        })?;
        let socket = rustix::io::fcntl_setfd(inherited, rustix::io::FdFlags::CLOEXEC)
            .and_then(|()| rustix::io::fcntl_dupfd_cloexec(inherited, 0))
            .map_err(|cause| error!(Launcher, "cannot use PMI_FD: {cause}"))?;
        Self::new(socket.into())
    }

    pub fn new(socket: UnixStream) -> Result<Self> {
        let reader = socket.try_clone().map_err(|cause| error!(Launcher, "cannot use PMI_FD: {cause}"))?;
        let inbox = Mutex::new(Inbox { reader: Some(BufReader::new(reader)), replies: [None, None] });
        Ok(Self { socket, asking: Mutex::new(()), writing: Mutex::new(()), inbox, delivered: Condvar::new() })
    }

    pub fn send(&self, line: &str) -> Result<()> {
        let _writing = lock(&self.writing);
        // Slurm takes whatever one read returns for one command, so wait until it has read the previous line.
        let mut unread: libc::c_int = 0;
        // SAFETY: TIOCOUTQ stores one int.
        while unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut unread) } == 0 && unread > 0 {
            std::thread::sleep(Duration::from_micros(50));
        }
        let line = format!("{line}\n");
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            let sent = rustix::io::retry_on_intr(|| rustix::net::send(&self.socket, rest, SendFlags::NOSIGNAL));
            rest = &rest[sent.map_err(|cause| error!(Launcher, "the launcher is gone: {cause}"))?..];
        }
        Ok(())
    }

    fn receive(&self, barrier: bool) -> Result<Line> {
        let mut inbox = lock(&self.inbox);
        loop {
            if let Some(reply) = inbox.replies[usize::from(barrier)].take() {
                return Ok(reply);
            }
            let Some(mut reader) = inbox.reader.take() else {
                inbox = self.delivered.wait(inbox).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(inbox);
            let mut bytes = Vec::new();
            let read = (&mut reader).take(MAX_REPLY as u64 + 1).read_until(b'\n', &mut bytes);
            inbox = lock(&self.inbox);
            inbox.reader = Some(reader);
            self.delivered.notify_all();
            ensure!(read.is_ok_and(|length| length > 0), Launcher, "the launcher is gone");
            let reply = Line::parse(&bytes, MAX_REPLY)?;
            let slot = usize::from(reply.command() == "barrier_out");
            inbox.replies[slot] = Some(reply);
        }
    }

    /// Sends a request and waits for its reply, which must report success.
    pub fn ask(&self, request: &str) -> Result<Line> {
        // The error leaves the value out, since that may be the secret.
        self.ask_as(request.split(" value=").next().unwrap_or_default(), request)
    }

    /// As [`Socket::ask`], with the `name` that an error gives the request.
    pub fn ask_as(&self, name: &str, request: &str) -> Result<Line> {
        let _asking = lock(&self.asking);
        self.send(request)?;
        let reply = self.receive(false)?;
        ensure!(reply.succeeded(), Launcher, "the launcher refused `{name}`: {}", reply.message());
        Ok(reply)
    }

    /// Asks a launcher other than `partita run` to end the job, and gives it time to.
    pub fn abort(&self, status: u8) {
        let _ = self.send(&format!("cmd=abort exitcode={status}"));
        std::thread::sleep(Duration::from_millis(50));
    }

    pub fn barrier(&self, request: &str) -> Result<()> {
        self.send(request)?;
        let reply = self.receive(true)?;
        ensure!(reply.succeeded(), PeerLost, "{}", reply.message());
        Ok(())
    }
}

/// Whether this process has begun to talk to the launcher.
static TAKEN: AtomicBool = AtomicBool::new(false);

/// Makes a process that fails before joining known to the launcher. Hydra would take it for a program without MPI, and
/// leave the other ranks waiting. With a `status`, it also asks any launcher but `partita run` to end the job.
pub fn fail_before_joining(status: Option<u8>) -> Option<()> {
    // Relaxed: the flag guards no memory.
    let fd = std::env::var("PMI_FD").ok().filter(|_| !TAKEN.load(Ordering::Relaxed))?;
    let socket = Socket::new(borrow(fd.parse().ok()?)?.try_clone_to_owned().ok()?.into()).ok()?;
    if socket.ask(INIT).ok()?.get("launcher") != Some("partita") {
        socket.abort(status?);
    }
    Some(())
}
