//! Locks on ranges of a file. They belong to the open file, so they also hold between two opens in one process.
//!
//! A *sieving* write reads a range, changes its own bytes and writes the range back, so no other write may run meanwhile.
//! Plain writes do not pay for that. Two bytes beyond the largest offset serve as locks:
//!
//! - An open file whose views never need sieving holds [`PLAIN`] shared, from its first write on.
//! - Any other holds [`SIEVE`] during each write: exclusively if the write sieves, and else shared.
//! - A write sieves only if it also gets [`PLAIN`] exclusively, at once. If not, it writes each run by itself.

#![allow(unsafe_code)]

use std::{
    fs, io,
    ops::Range,
    os::fd::AsRawFd,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{stage::lock, view::OFFSET_LIMIT};

const SIEVE: Range<usize> = OFFSET_LIMIT + 1..OFFSET_LIMIT + 2;
/// It is not next to the other, because the kernel joins locks that touch.
const PLAIN: Range<usize> = OFFSET_LIMIT + 3..OFFSET_LIMIT + 4;

#[derive(Clone, Copy)]
#[repr(i32)]
pub(super) enum Hold {
    Shared = libc::F_RDLCK,
    Exclusive = libc::F_WRLCK,
    Free = libc::F_UNLCK,
}

fn control(file: &fs::File, command: i32, hold: Hold, range: &Range<usize>) -> io::Result<libc::flock> {
    let (l_start, l_len) = (range.start as libc::off_t, range.len() as libc::off_t);
    let mut request = libc::flock { l_type: hold as i16, l_whence: libc::SEEK_SET as i16, l_start, l_len, l_pid: 0 };
    // SAFETY: each lock command takes this structure.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut request) } != 0 {
        let cause = io::Error::last_os_error();
        if cause.kind() != io::ErrorKind::Interrupted {
            return Err(cause);
        }
    }
    Ok(request)
}

/// Fails if the file system has no locks.
pub(super) fn probe(file: &fs::File) -> io::Result<()> {
    control(file, libc::F_OFD_GETLK, Hold::Exclusive, &SIEVE).map(drop)
}

/// Takes one of the two bytes, unless the program has locked the whole file: to wait for that could take for ever.
fn take_byte(file: &fs::File, hold: Hold, byte: &Range<usize>) -> bool {
    let is_ours =
        |holder: libc::flock| holder.l_type == Hold::Free as i16 || holder.l_start == byte.start as libc::off_t;
    control(file, libc::F_OFD_SETLK, hold, byte).is_ok()
        || control(file, libc::F_OFD_GETLK, hold, byte).is_ok_and(is_ours)
            && control(file, libc::F_OFD_SETLKW, hold, byte).is_ok()
}

/// Gives a range up when it is dropped.
struct Held<'a>(&'a fs::File, Range<usize>);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        // Closing the file frees a lock that this cannot.
        let _ = control(self.0, libc::F_OFD_SETLK, Hold::Free, &self.1);
    }
}

/// The kernel does not tell the threads of one open file apart, so they take turns.
#[derive(Default)]
pub(super) struct Locks {
    range_turn: Mutex<()>,
    sieve_turn: Mutex<()>,
    /// It changes only while no access runs.
    may_sieve: AtomicBool,
    holds_plain: AtomicBool,
}

impl Locks {
    /// Runs `work` while `range` is locked.
    pub fn with_range<R>(
        &self,
        file: &fs::File,
        hold: Hold,
        range: Range<usize>,
        work: impl FnOnce() -> R,
    ) -> io::Result<R> {
        let _turn = lock(&self.range_turn);
        control(file, libc::F_OFD_SETLKW, hold, &range)?;
        let _held = Held(file, range);
        Ok(work())
    }

    /// Says whether the writes from now on may sieve. No access is running.
    pub fn allow_sieving(&self, file: &fs::File, may_sieve: bool) {
        self.may_sieve.store(may_sieve, Ordering::Relaxed);
        if may_sieve {
            self.release(file);
        }
    }

    /// Gives up what is held between writes.
    pub fn release(&self, file: &fs::File) {
        if self.holds_plain.swap(false, Ordering::Relaxed) {
            drop(Held(file, PLAIN));
        }
    }

    /// Runs a write on a local file system, and tells it whether it may sieve.
    pub fn with_write<R>(&self, file: &fs::File, wants_to_sieve: bool, write: impl FnOnce(bool) -> R) -> R {
        if !self.may_sieve.load(Ordering::Relaxed) {
            // Relaxed: the kernel orders the lock before the writes of a thread that has seen the flag.
            if !self.holds_plain.load(Ordering::Relaxed) && take_byte(file, Hold::Shared, &PLAIN) {
                self.holds_plain.store(true, Ordering::Relaxed);
            }
            return write(false);
        }
        let _turn = lock(&self.sieve_turn);
        let _held = Held(file, SIEVE.start..PLAIN.end);
        let is_held = take_byte(file, if wants_to_sieve { Hold::Exclusive } else { Hold::Shared }, &SIEVE);
        write(wants_to_sieve && is_held && control(file, libc::F_OFD_SETLK, Hold::Exclusive, &PLAIN).is_ok())
    }
}
