//! The thread that hears of unmapping. A process has at most one, which starts when the first buffer is cached.
//!
//! A thread that unmaps watched memory waits for this one, perhaps while it holds the allocator's lock or any other. So
//! this thread takes no lock, allocates nothing and runs no signal handler. It also never ends: a forked child may keep the
//! descriptor open, and the next `munmap` would then wait for ever.

use super::{log::Log, mappings, userfaultfd::Userfaultfd};
use rustix::{
    io::Errno,
    process::{Pid, getpid},
};
use std::{
    ops::Range,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

/// A cache that misses more events than this in a row starts afresh.
pub const LOG_CAPACITY: usize = 4096;

/// How often a thread yields to the monitor before it would rather register.
const PATIENCE: usize = 32;

pub struct Monitor {
    events: Userfaultfd,
    pub log: Log,
    /// A forked child has the descriptor, but that is about its parent's memory.
    process: Pid,
    is_listening: AtomicBool,
}

static MONITOR: OnceLock<Result<&'static Monitor, String>> = OnceLock::new();

impl Monitor {
    /// The process's monitor, which the first call starts. The error says why there is none.
    pub fn get() -> Result<&'static Self, &'static str> {
        MONITOR.get_or_init(Self::start).as_ref().copied().map_err(String::as_str)
    }

    /// The process's monitor, if it has been started.
    pub fn started() -> Option<&'static Self> {
        MONITOR.get()?.as_ref().ok().copied()
    }

    fn start() -> Result<&'static Self, String> {
        let (events, log) = (Userfaultfd::open()?, Log::new(LOG_CAPACITY));
        let this = &*Box::leak(Box::new(Self { events, log, process: getpid(), is_listening: false.into() }));
        thread::Builder::new()
            .name("partita-unmap".into())
            .spawn(move || this.listen())
            .map_err(|cause| format!("cannot start a thread: {cause}"))?;
        // A starting thread frees memory, so nothing may be watched yet. This pairs with the first store in `listen`.
        while !this.is_listening.load(Ordering::Acquire) {
            thread::yield_now();
        }
        Ok(this)
    }

    fn listen(&self) {
        block_signals();
        self.is_listening.store(true, Ordering::Release);
        loop {
            // An error of `poll` only ends the wait early.
            let _ = self.events.wait();
            match self.log.write(|add| self.events.read(add)) {
                Ok(()) | Err(Errno::AGAIN | Errno::INTR) => {}
                // The program has closed the descriptor. From now on the log is never complete, so every look-up misses.
                Err(_) => self.log.write(|_| sleep_for_ever()),
            }
        }
    }

    /// Has the log tell when `pages` are lost. False if it cannot.
    ///
    /// It watches whole mappings, because watching a part would split one. `mremap` would then refuse it, and a process
    /// can have only so many.
    pub fn watch(&self, pages: &Range<usize>) -> bool {
        getpid() == self.process
            && mappings::private_anonymous(pages).is_some_and(|mappings| self.events.watch(&mappings).is_ok())
    }

    /// Whether the log holds all that has happened to watched memory before this call.
    pub fn is_up_to_date(&self) -> bool {
        // An event goes from the kernel to the writer and then to the log, so the questions follow in that order.
        getpid() == self.process && !self.events.has_unread() && self.log.is_complete()
    }

    /// As [`Monitor::is_up_to_date`], but it gives an event that is under way a moment to reach the log.
    pub fn catch_up(&self) -> bool {
        for _ in 0..PATIENCE {
            if self.is_up_to_date() {
                return true;
            }
            thread::yield_now();
        }
        false
    }
}

fn sleep_for_ever() -> ! {
    loop {
        thread::park();
    }
}

#[allow(unsafe_code)]
fn block_signals() {
    let mut all = std::mem::MaybeUninit::uninit();
    // SAFETY: the first call fills the set, and the second changes only this thread's mask.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}
