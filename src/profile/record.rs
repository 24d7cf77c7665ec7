//! The logs in which threads enter their calls and their waits.
//!
//! A thread has a log to itself, so threads do not slow each other. When it ends, the next new thread takes its log over.

use super::{
    summary::{Summary, Tally},
    switch::{self, Use},
};
use crate::Rank;
use rustc_hash::FxHashMap;
use std::{
    cell::Cell,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

/// One call on the timeline. Times are in nanoseconds since the rank started profiling.
#[derive(Clone, Copy)]
pub struct Span {
    pub name: &'static str,
    pub start: u64,
    pub duration: u64,
    pub bytes: Option<usize>,
}

#[derive(Default)]
struct Log {
    /// The key is the address of the name, which is quicker to hash than its text.
    calls: FxHashMap<(usize, usize), (&'static str, Tally)>,
    /// The nanoseconds spent waiting for each peer.
    waits: FxHashMap<Rank, u64>,
    spans: Vec<Span>,
    /// How many spans it may still take from the rank's allowance without asking.
    room: usize,
    /// The calls that found no room on the timeline.
    dropped: u64,
}

struct Profile {
    started: Instant,
    /// The same moment by the system's clock, which the ranks have in common.
    epoch: Duration,
    has_timeline: bool,
    /// The spans that no log has claimed yet.
    allowance: AtomicUsize,
    logs: Mutex<Vec<Arc<Mutex<Log>>>>,
}

static PROFILE: OnceLock<Profile> = OnceLock::new();

/// A log claims this many spans at a time.
const CLAIM: usize = 256;

thread_local! {
    static LOG: Option<Arc<Mutex<Log>>> = PROFILE.get().map(Profile::free_log);
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Profile {
    fn free_log(&self) -> Arc<Mutex<Log>> {
        let mut logs = lock(&self.logs);
        let free = logs.iter().find(|log| Arc::strong_count(log) == 1).cloned();
        free.unwrap_or_else(|| logs.push_mut(Arc::default()).clone())
    }

    fn claim(&self) -> usize {
        let left = self.allowance.fetch_update(Relaxed, Relaxed, |left| (left > 0).then(|| left.saturating_sub(CLAIM)));
        left.unwrap_or(0).min(CLAIM)
    }
}

/// Starts timing calls. The timeline, if there is one, keeps the first `spans` of them.
pub fn start(spans: Option<usize>) {
    PROFILE.get_or_init(|| Profile {
        started: Instant::now(),
        epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        has_timeline: spans.is_some(),
        allowance: AtomicUsize::new(spans.unwrap_or(0)),
        logs: Mutex::default(),
    });
    resume(true);
}

/// Pauses or resumes the timing, if it has been started.
pub fn resume(is_timing: bool) {
    switch::set(Use::Timing, is_timing && PROFILE.get().is_some());
}

/// The start of a call, if calls are timed.
#[inline]
pub fn now() -> Option<Instant> {
    switch::is_timing().then(Instant::now)
}

/// A thread that is ending has no log left, and its last calls go unrecorded.
fn with_log(change: impl FnOnce(&Profile, &mut Log)) {
    if let Some(profile) = PROFILE.get() {
        let _ = LOG.try_with(|log| log.as_ref().map(|log| change(profile, &mut lock(log))));
    }
}

/// Enters a call that began at `start` and ends now. `bytes` is the length of the data that it moves, if it names one.
pub fn note_call(name: &'static str, start: Instant, bytes: Option<usize>) {
    let duration = start.elapsed().as_nanos() as u64;
    with_log(|profile, log| {
        log.calls
            .entry((name.as_ptr().addr(), name.len()))
            .or_insert((name, Tally::default()))
            .1
            .count(duration, bytes);
        if !profile.has_timeline {
            return;
        }
        if log.room == 0 {
            log.room = profile.claim();
        }
        if log.room > 0 && log.spans.try_reserve(1).is_ok() {
            log.room -= 1;
            log.spans.push(Span { name, start: (start - profile.started).as_nanos() as u64, duration, bytes });
        } else {
            log.dropped += 1;
        }
    });
}

/// Shares `time` of waiting equally among `peers`.
pub fn note_wait(peers: &[Rank], time: Duration) {
    let share = time.as_nanos() as u64 / peers.len().max(1) as u64;
    with_log(|_, log| peers.iter().for_each(|&peer| *log.waits.entry(peer).or_default() += share));
}

/// Whether this thread is outside [`timed`].
#[cold]
pub fn is_outermost() -> bool {
    !IS_IN_CALL.get()
}

/// Runs and enters a call of the Rust API.
#[cold]
#[inline(never)]
pub fn timed<R>(name: &'static str, bytes: Option<usize>, call: impl FnOnce() -> R) -> R {
    struct Inside;
    impl Drop for Inside {
        fn drop(&mut self) {
            IS_IN_CALL.set(false);
        }
    }
    IS_IN_CALL.set(true);
    let (_inside, start) = (Inside, Instant::now());
    let result = call();
    note_call(name, start, bytes);
    result
}

/// The first statement of a function of the Rust API. Its last argument calls that function again, which then goes on
/// past this statement. So the function is compiled once, and pays one branch while nothing is timed.
macro_rules! profiled {
    ($name:literal, $bytes:expr, $again:expr) => {
        if $crate::profile::is_timing() && $crate::profile::is_outermost() {
            return $crate::profile::timed($name, $bytes, move || $again);
        }
    };
}

pub(crate) use profiled;

/// All that a rank has recorded.
pub struct Logs {
    /// It lacks what only the runtime knows.
    pub summary: Summary,
    /// The time at which the spans' times begin, by the system's clock.
    pub epoch: Duration,
    /// The spans of each thread.
    pub threads: Vec<Vec<Span>>,
}

impl Logs {
    /// Ends the timing, and empties the logs.
    pub fn take(rank: Rank) -> Option<Self> {
        resume(false);
        let profile = PROFILE.get()?;
        let (mut summary, mut threads) = (Summary::default(), Vec::new());
        for log in lock(&profile.logs).iter() {
            let Log { calls, waits, spans, dropped, .. } = std::mem::take(&mut *lock(log));
            calls.values().for_each(|(name, tally)| summary.add_calls(name, tally));
            waits.into_iter().for_each(|(peer, time)| summary.add_wait(rank, peer, time));
            summary.dropped_spans += dropped;
            threads.push(spans);
        }
        summary.close(rank, profile.started.elapsed());
        Some(Self { summary, epoch: profile.epoch, threads })
    }
}
