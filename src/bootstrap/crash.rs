//! The backtrace of a rank that crashes.
//!
//! The handler allocates nothing, and takes no lock of this library or of C's streams. The unwinder and `dladdr` take
//! the loader's lock, which a thread that waits for the crashed one may hold, so a timer ends the process in any case.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_int, c_void},
    io::{Cursor, Write},
    mem::zeroed,
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicI32, Ordering},
    },
};

use crate::Rank;

const SIGNALS: [(c_int, &str); 5] = [
    (libc::SIGSEGV, "Segmentation fault"),
    (libc::SIGBUS, "Bus error"),
    (libc::SIGILL, "Illegal instruction"),
    (libc::SIGFPE, "Floating point exception"),
    (libc::SIGABRT, "Aborted"),
];
const MAX_FRAMES: usize = 48;
/// The handler's own stack, without which it could not report an overflow. Untouched pages take no memory.
const STACK: usize = 256 << 10;
const TIMEOUT_SECONDS: libc::time_t = 2;
/// From `dlfcn.h`.
const RTLD_DL_LINKMAP: c_int = 2;

/// The process that is the rank, and its description. A forked child has the handler too, and is no rank.
static RANK: OnceLock<(u32, String)> = OnceLock::new();
/// The id of the thread that reports, or 0. It orders no other memory.
static REPORTER: AtomicI32 = AtomicI32::new(0);

/// Handles the signals of a crash that the program neither handles nor ignores. Only the first call counts.
pub fn report_crashes(rank: Rank) {
    let (process, host) = (std::process::id(), rustix::system::uname());
    let description = format!("{rank} on {} (process {process})", host.nodename().to_string_lossy());
    if RANK.set((process, description)).is_err() {
        return;
    }
    // SAFETY: zeros are valid for these structures, each call gets room for what it writes, and the stack is never freed.
    unsafe {
        // The first call loads the unwinder, which allocates.
        libc::backtrace([ptr::null_mut()].as_mut_ptr(), 1);
        let mut stack: libc::stack_t = zeroed();
        if libc::sigaltstack(ptr::null(), &raw mut stack) == 0 && stack.ss_flags & libc::SS_DISABLE != 0 {
            let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let memory = libc::mmap(ptr::null_mut(), STACK, access, flags, -1, 0);
            if memory != libc::MAP_FAILED {
                libc::sigaltstack(&libc::stack_t { ss_sp: memory, ss_flags: 0, ss_size: STACK }, ptr::null_mut());
            }
        }
        for (signal, _) in SIGNALS {
            let mut action: libc::sigaction = zeroed();
            if libc::sigaction(signal, ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_DFL {
                action.sa_sigaction = handle as *const () as usize;
                action.sa_flags = libc::SA_ONSTACK | libc::SA_NODEFER;
                libc::sigaction(signal, &raw const action, ptr::null_mut());
            }
        }
    }
}

/// It takes the signal's number alone, since a program's handler may call the one that it has replaced in that way.
extern "C" fn handle(signal: c_int) {
    if let Some((_, rank)) = RANK.get().filter(|(process, _)| *process == std::process::id()) {
        let thread = rustix::thread::gettid().as_raw_pid();
        match REPORTER.compare_exchange(0, thread, Ordering::Relaxed, Ordering::Relaxed) {
            Ok(_) => {
                start_timer(signal, thread);
                report(signal, rank);
            }
            // The report has crashed, or its time is up.
            Err(reporter) if reporter == thread => {}
            // SAFETY: `sleep` is safe in a handler.
            Err(_) => _ = unsafe { libc::sleep(TIMEOUT_SECONDS as u32) },
        }
    }
    // SAFETY: both calls are safe in a handler. The process ends, and dumps its core, as it would have without this one.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Sends `signal` to `thread` again later.
fn start_timer(signal: c_int, thread: c_int) {
    // SAFETY: zeros are valid for these structures, and the kernel's timer is an int. glibc's wrappers may allocate.
    unsafe {
        let (mut event, mut time, mut timer): (libc::sigevent, libc::itimerspec, c_int) = zeroed();
        (event.sigev_notify, event.sigev_signo, event.sigev_notify_thread_id) = (libc::SIGEV_THREAD_ID, signal, thread);
        time.it_value.tv_sec = TIMEOUT_SECONDS;
        if libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &raw mut event, &raw mut timer) == 0 {
            libc::syscall(libc::SYS_timer_settime, timer, 0, &raw const time, ptr::null_mut::<c_void>());
        }
    }
}

/// Writes one line at once, so that those of several ranks do not mix. A line that is too long is cut.
fn print(describe: impl FnOnce(&mut Cursor<&mut [u8]>) -> std::io::Result<()>) {
    let mut line = [0; 512];
    let mut cursor = Cursor::new(&mut line[..511]);
    let _ = describe(&mut cursor);
    let length = cursor.position() as usize;
    line[length] = b'\n';
    // SAFETY: the bytes are valid, and `write` is safe in a handler.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), length + 1) };
}

#[inline(never)]
fn report(signal: c_int, rank: &str) {
    let name = SIGNALS.iter().find(|(known, _)| *known == signal).map_or("", |(_, name)| name);
    print(|line| write!(line, "partita: {rank} got signal {signal} ({name}) in:"));
    let mut frames = [ptr::null_mut(); MAX_FRAMES];
    // SAFETY: the array has that many entries, and the unwinder is loaded.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), MAX_FRAMES as c_int) };
    let rank = rank.split(" on ").next().unwrap_or_default();
    // The first three are this function, the handler, and the kernel's way back from it.
    for (number, &frame) in frames[..count as usize].iter().skip(3).enumerate() {
        // The first is the faulting instruction. The others are return addresses, which may belong to the next line.
        let address = (frame as usize).saturating_sub(usize::from(number > 0));
        print(|line| write!(line, "partita: {rank}: #{number} ").and_then(|()| describe(line, address)));
    }
}

/// Writes the file and the address within it, as `addr2line` takes them, and the function if that is exported.
fn describe(line: &mut impl Write, address: usize) -> std::io::Result<()> {
    // SAFETY: zeros are a valid `Dl_info`. On success the names are null or C strings, and the first member of the
    // link map is the object's base address.
    unsafe {
        let (mut found, mut map): (libc::Dl_info, *mut c_void) = zeroed();
        if libc::dladdr1(address as _, &raw mut found, &raw mut map, RTLD_DL_LINKMAP) == 0 || found.dli_fname.is_null()
        {
            return write!(line, "{address:#x}");
        }
        line.write_all(CStr::from_ptr(found.dli_fname).to_bytes())?;
        write!(line, " {:#x}", address.wrapping_sub(*map.cast::<usize>()))?;
        if !found.dli_sname.is_null() {
            line.write_all(b" ").and_then(|()| line.write_all(CStr::from_ptr(found.dli_sname).to_bytes()))?;
        }
    }
    Ok(())
}
