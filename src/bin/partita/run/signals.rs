//! Signals, as events on a descriptor.

#![allow(unsafe_code)]

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, BorrowedFd, FromRawFd},
    ptr,
};

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGUSR1, SIGUSR2, c_int};

/// The signals that ask a job to end.
pub const ENDING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

pub struct Signals(File);

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: all zeros is the empty set on Linux.
    let mut set = unsafe { std::mem::zeroed() };
    for signal in signals {
        // SAFETY: the set is initialized.
        unsafe { libc::sigaddset(&raw mut set, signal) };
    }
    set
}

fn ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and a null new action only reads the current one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

impl Signals {
    /// Blocks the signals that the launcher handles. The process must not have started a thread.
    pub fn catch() -> io::Result<Self> {
        // What `nohup` ignores stays ignored.
        let ending = ENDING.into_iter().filter(|&signal| !ignored(signal));
        let set = set_of(ending.chain([SIGCHLD, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT, SIGTTIN]));
        // SAFETY: the set is valid. An ignored SIGCHLD, if inherited, would discard the ranks' statuses.
        let fd = unsafe {
            libc::signal(SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &raw const set, ptr::null_mut());
            libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK)
        };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    /// A signal that has arrived.
    pub fn take(&mut self) -> Option<c_int> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        self.0.read_exact(&mut info).ok()?;
        info.first_chunk().copied().map(c_int::from_ne_bytes)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Prepares a forked rank: it blocks nothing, and may write to the terminal from its own process group.
pub fn restore() {
    // SAFETY: the set is valid, and both calls are safe between fork and exec.
    unsafe {
        libc::sigprocmask(libc::SIG_SETMASK, &set_of([]), ptr::null_mut());
        libc::signal(libc::SIGTTOU, libc::SIG_IGN);
    }
}

/// Such as `signal 9 (Killed)`.
pub fn describe(signal: c_int) -> String {
    // SAFETY: `strsignal` returns a C string for any number, valid until the next call, and only this thread calls it.
    let name = unsafe { std::ffi::CStr::from_ptr(libc::strsignal(signal)) };
    format!("signal {signal} ({})", name.to_string_lossy())
}
