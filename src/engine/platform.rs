//! Time and sleep: the operating system's, or the simulator's.

use crate::{Rank, Result, bootstrap::Launcher, error::error, fabric::WakeSource};
use rustix::{
    event::{PollFd, PollFlags},
    time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec},
};
use smallvec::SmallVec;
use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc, Condvar, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

/// How a thread with nothing to do spends its time.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The idle passes between two readings of the clock.
    pub passes_per_clock_read: u32,
    /// It keeps its core for this long.
    pub spin: Duration,
    /// It yields between passes until this long has gone by, and then sleeps.
    pub stay_awake: Duration,
}

/// All that the engine needs from its surroundings.
pub trait Platform: Send + Sync {
    fn pace(&self) -> Pace;

    /// The time since some fixed moment.
    fn now(&self) -> Duration;

    /// Lets other threads run.
    fn yield_now(&self);

    /// Yields for a waiter. Returns false without yielding if recent yields have each lost a whole time slice, in which
    /// case a sleep gives the core back sooner.
    fn yield_to_peers(&self) -> bool {
        self.yield_now();
        true
    }

    /// A waiter's sleep. [`Platform::wake_waiters`] may end it early.
    fn sleep(&self, timeout: Duration);

    /// Ends the sleep of this rank's waiters.
    fn wake_waiters(&self);

    /// The progress thread's sleep. Returns whether a peer's wake-up ended it.
    fn progress_thread_sleep(&self, timeout: Duration) -> bool;

    /// Ends the progress thread's present or next sleep after `delay` at the latest.
    fn wake_progress_thread(&self, delay: Duration);

    /// Lets the wake-ups of the link with this number end the progress thread's sleep.
    fn add_wake_sources(&self, _link: usize, _sources: Vec<Box<dyn WakeSource>>) {}

    /// Drops the wake sources of a link.
    fn remove_wake_sources(&self, _link: usize) {}

    /// Shows the user one line.
    fn report(&self, line: &str);

    /// Tells the launcher that a peer is lost, so that it blames that peer if this rank then fails.
    fn blame(&self, _peer: Rank) {}
}

/// A wake source, and the number of its link if it belongs to one.
type Source = (Option<usize>, Box<dyn WakeSource>);

/// The operating system's time and sleep.
pub struct Os {
    launcher: Arc<dyn Launcher>,
    pace: Pace,
    start: Instant,
    timer: OwnedFd,
    /// The progress thread holds them while it sleeps.
    wake_sources: Mutex<Vec<Source>>,
    /// A thread that waits for the wake sources holds this, so that the progress thread does not take them again first.
    turnstile: Mutex<()>,
    waiters: (Mutex<()>, Condvar),
    /// The slow yields in a row, and the microsecond until which waiters make no more. Both are only hints.
    slow_yields: AtomicU64,
    no_yields_until: AtomicU64,
}

/// A yield that takes this long has given the core to a thread that computes, and not to another waiter.
const SLOW_YIELD: Duration = Duration::from_micros(700);
/// After two of those in a row, waiters sleep instead for this long.
const NO_YIELDS: Duration = Duration::from_millis(50);

impl Os {
    pub fn new(launcher: Arc<dyn Launcher>, wake_sources: Vec<Box<dyn WakeSource>>, spin: Duration) -> Result<Self> {
        let (hosts, own) = (launcher.hosts(), launcher.hosts()[launcher.rank().index()]);
        let local_ranks =
            if launcher.one_machine() { hosts.len() } else { hosts.iter().filter(|&&h| h == own).count() };
        // With more ranks than cores, spinning keeps a peer from running. The host's cores count, not this rank's.
        #[allow(unsafe_code)]
        // SAFETY: `sysconf` has no preconditions.
        let crowded = local_ranks as libc::c_long > unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
        let timer =
            rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)
                .map_err(|cause| error!(Resources, "cannot create a timer: {cause}; see `ulimit -n`"))?;
        // A core that has slept comes back with cold caches. So if nobody else needs the core, a waiter stays awake for
        // as long as a usual imbalance between ranks lasts.
        let (passes_per_clock_read, spin, yielding) = if crowded { (2, Duration::ZERO, 2) } else { (32, spin, 10) };
        let pace = Pace { passes_per_clock_read, spin, stay_awake: spin + Duration::from_millis(yielding) };
        let wake_sources = Mutex::new(wake_sources.into_iter().map(|source| (None, source)).collect());
        let (start, (turnstile, waiters, slow_yields, no_yields_until)) = (Instant::now(), Default::default());
        Ok(Self { launcher, pace, start, timer, wake_sources, turnstile, waiters, slow_yields, no_yields_until })
    }

    fn change_wake_sources(&self, change: impl FnOnce(&mut Vec<Source>)) {
        let _first = self.turnstile.lock().unwrap_or_else(PoisonError::into_inner);
        self.wake_progress_thread(Duration::ZERO);
        change(&mut self.wake_sources.lock().unwrap_or_else(PoisonError::into_inner));
    }

    /// Drops the wake sources, which must go before their backends. The progress thread has ended.
    pub fn drop_wake_sources(&self) {
        self.wake_sources.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

fn timespec(duration: Duration) -> Timespec {
    Timespec { tv_sec: duration.as_secs() as _, tv_nsec: duration.subsec_nanos().into() }
}

impl Platform for Os {
    fn pace(&self) -> Pace {
        self.pace
    }

    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn yield_now(&self) {
        std::thread::yield_now();
    }

    fn yield_to_peers(&self) -> bool {
        let before = self.now();
        if (before.as_micros() as u64) < self.no_yields_until.load(Ordering::Relaxed) {
            return false;
        }
        self.yield_now();
        let after = self.now();
        let slow = if after - before < SLOW_YIELD { 0 } else { self.slow_yields.load(Ordering::Relaxed) + 1 };
        self.slow_yields.store(slow, Ordering::Relaxed);
        if slow >= 2 {
            self.no_yields_until.store((after + NO_YIELDS).as_micros() as u64, Ordering::Relaxed);
        }
        true
    }

    fn sleep(&self, timeout: Duration) {
        let guard = self.waiters.0.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.waiters.1.wait_timeout(guard, timeout));
    }

    fn wake_waiters(&self) {
        self.waiters.1.notify_all();
    }

    fn progress_thread_sleep(&self, timeout: Duration) -> bool {
        drop(self.turnstile.lock());
        let mut wake_sources = self.wake_sources.lock().unwrap_or_else(PoisonError::into_inner);
        let fds = wake_sources.iter().map(|(_, source)| source.fd()).chain([self.timer.as_fd()]);
        let mut fds: SmallVec<[_; 4]> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // An interrupted sleep is only a short one.
        let _ = rustix::event::poll(&mut fds, Some(&timespec(timeout)));
        let ready: SmallVec<[bool; 4]> = fds.into_iter().map(|fd| !fd.revents().is_empty()).collect();
        if ready[wake_sources.len()] {
            let _ = rustix::io::read(&self.timer, &mut [0; 8]);
        }
        wake_sources.iter_mut().zip(&ready).filter(|(_, ready)| **ready).map(|(it, _)| it.1.clear()).count() > 0
    }

    fn wake_progress_thread(&self, delay: Duration) {
        let once = Itimerspec {
            it_interval: timespec(Duration::ZERO),
            it_value: timespec(delay.max(Duration::from_nanos(1))),
        };
        // It cannot fail on a timer of our own, and the progress thread's sleep has a timeout.
        let _ = rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once);
    }

    fn add_wake_sources(&self, link: usize, sources: Vec<Box<dyn WakeSource>>) {
        self.change_wake_sources(|all| all.extend(sources.into_iter().map(|source| (Some(link), source))));
    }

    fn remove_wake_sources(&self, link: usize) {
        self.change_wake_sources(|all| all.retain(|source| source.0 != Some(link)));
    }

    fn blame(&self, peer: Rank) {
        self.launcher.lost(peer);
    }

    fn report(&self, line: &str) {
        // One write, so that the lines of several ranks do not mix.
        let _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("partita: {}: {line}\n", self.launcher.rank()).as_bytes(),
        );
    }
}
