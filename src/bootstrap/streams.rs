//! The program's standard descriptors and C streams, whose output must not be lost when a job ends abruptly.

#![allow(unsafe_code)]

use std::{
    ffi::{c_int, c_void},
    io::Write,
    os::fd::{AsFd, AsRawFd, IntoRawFd},
    sync::Once,
    thread,
    time::{Duration, Instant},
};

use libc::FILE;
use rustix::fs::{FileType, Mode, OFlags};

// The libc crate lacks these functions of glibc.
unsafe extern "C" {
    static mut stdout: *mut FILE;
    fn __fbufsize(stream: *mut FILE) -> usize;
    fn __flbf(stream: *mut FILE) -> c_int;
    fn __fpending(stream: *mut FILE) -> usize;
    fn ftrylockfile(stream: *mut FILE) -> c_int;
    fn funlockfile(stream: *mut FILE);
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_iter_begin() -> *mut c_void;
    fn _IO_iter_end() -> *mut c_void;
    fn _IO_iter_next(iterator: *mut c_void) -> *mut c_void;
    fn _IO_iter_file(iterator: *mut c_void) -> *mut FILE;
}

/// Lines up to this length leave in one write.
const LINE_BUFFER: usize = 64 << 10;
/// How long an abort waits for a stream with unwritten data that another thread has locked.
const LOCK_TIMEOUT: Duration = Duration::from_millis(100);
/// How long an abort waits for all output to be written and read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a launcher gets to pass on the output that it has read.
const FORWARDING: Duration = Duration::from_millis(50);

/// Runs when the library is loaded, so that a program's own `setvbuf` comes later and holds.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = buffer_by_lines;

/// Makes a rank's C standard output write each line at once. Launchers give ranks pipes, for which C would buffer
/// kilobytes. That output would be lost when the job is killed, and would be written in pieces that end in mid-line.
extern "C" fn buffer_by_lines() {
    if ["PMI_FD", "PMIX_NAMESPACE"].into_iter().all(|name| std::env::var_os(name).is_none()) {
        return;
    }
    // SAFETY: `stdout` is valid for the life of the process, and so is the buffer, which is never freed.
    unsafe {
        let is_unbuffered = __fbufsize(stdout) == 1;
        if !is_unbuffered && __flbf(stdout) == 0 && libc::fileno(stdout) >= 0 {
            libc::setvbuf(stdout, libc::malloc(LINE_BUFFER).cast(), libc::_IOLBF, LINE_BUFFER);
        }
    }
}

/// Fills those of descriptors 0 to 2 that are closed, so that `printf` cannot write into a socket or into shared memory.
/// Reading and writing them still fails, and programs that this one starts still find them closed.
pub fn reserve_standard_descriptors() {
    while let Ok(fd) = rustix::fs::open("/dev/null", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        && fd.as_raw_fd() <= libc::STDERR_FILENO
    {
        let _ = fd.into_raw_fd();
    }
}

/// Writes out the program's buffered streams, runs `explain`, and then `end`. If a stream's lock or its reader holds
/// that up for too long, `end` runs anyway.
pub(super) fn flush_and_end(explain: impl FnOnce(), end: impl Fn() + Sync, status: u8) -> ! {
    let once = Once::new();
    let end = || {
        once.call_once(&end);
        // SAFETY: `_exit` has no preconditions. Exit handlers must not run: they could wait for peers that are gone.
        unsafe { libc::_exit(status.into()) }
    };
    thread::scope(|scope| {
        // If no thread can be started, the flush is still worth its small risk.
        let _ = thread::Builder::new().spawn_scoped(scope, || {
            thread::sleep(FLUSH_TIMEOUT);
            end()
        });
        // SAFETY: `stdout` is valid for the life of the process.
        unsafe { flush(stdout) };
        explain();
        flush_all();
        let _ = std::io::stdout().flush();
        end()
    })
}

/// Flushes every C stream. `fflush(NULL)` would wait for every stream's lock, which a thread in `fgets` holds until
/// input comes.
fn flush_all() {
    // SAFETY: the list's lock keeps its streams open.
    unsafe {
        _IO_list_lock();
        let mut iterator = _IO_iter_begin();
        while iterator != _IO_iter_end() {
            flush(_IO_iter_file(iterator));
            iterator = _IO_iter_next(iterator);
        }
        _IO_list_unlock();
    }
}

/// # Safety
/// The stream is valid.
unsafe fn flush(stream: *mut FILE) {
    let started = Instant::now();
    // SAFETY: the caller's promise. The count is read without the lock, and only as a hint.
    unsafe {
        while __fpending(stream) > 0 && started.elapsed() < LOCK_TIMEOUT {
            if ftrylockfile(stream) == 0 {
                libc::fflush(stream);
                return funlockfile(stream);
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Waits until the launcher has read this process's output. Other launchers than `partita run` drop unread output when
/// they kill a job.
pub(super) fn await_launcher() {
    let unread = |fd| {
        let is_pipe = rustix::fs::fstat(fd).is_ok_and(|file| FileType::from_raw_mode(file.st_mode) == FileType::Fifo);
        is_pipe && rustix::io::ioctl_fionread(fd).is_ok_and(|bytes| bytes > 0)
    };
    let (out, error, started) = (std::io::stdout(), std::io::stderr(), Instant::now());
    while [out.as_fd(), error.as_fd()].into_iter().any(unread) && started.elapsed() < FLUSH_TIMEOUT / 2 {
        thread::sleep(Duration::from_millis(1));
    }
    thread::sleep(FORWARDING);
}
