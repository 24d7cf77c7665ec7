//! Running the program's code for a protocol: on a thread of the program that tests or waits, with no lock held.
//!
//! A protocol hands the engine a [`Callback`], and its operation pauses until that has run. The progress thread never
//! runs one. A caller takes, in this order:
//!
//! 1. a callback of the request that it tests or waits for, which is the only way for that of a blocking call to run;
//! 2. one whose operation it has started;
//! 3. any other that has been left alone for [`HANDOVER`], unless the thread that started it is in a wait.
//!
//! A program of sleeping tasks has no thread in a call. So the request's task is woken, and then one task after the
//! other, until the poll of one has taken the callback.

use super::{Completion, Engine, State, Worker, lock::Guard};
use crate::sync::thread_id;
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
    task::{Wake, Waker},
    time::Duration,
};

/// How long a callback is left to the thread that started its operation.
const HANDOVER: Duration = Duration::from_millis(2);
/// A wait inside a callback runs those of other requests only after this long, because they may need locks that the
/// outer callback holds. It must in the end, because a peer may wait for them.
const NESTED_WAIT: Duration = Duration::from_secs(1);
/// A test runs the callbacks that are due as it begins, and at most this many that follow from them.
const FOLLOW_UPS: usize = 16;

/// Code of the program that an operation needs to have run.
pub struct Callback {
    /// What the program tests or waits for.
    pub request: Arc<Completion>,
    /// The thread that started the operation, or `None` in a blocking call.
    pub starter: Option<u64>,
    /// Runs the code, and then lets the operation go on. It does not unwind.
    pub run: Box<dyn FnOnce(&Engine) + Send>,
}

/// Who may take a callback.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Request(usize),
    Starter(u64),
    Anyone,
}

impl Claim {
    fn of(request: &Completion) -> Self {
        Self::Request(std::ptr::from_ref(request).addr())
    }
}

impl Callback {
    fn claims(&self) -> impl Iterator<Item = Claim> + use<> {
        let others = self.starter.map(|thread| [Claim::Starter(thread), Claim::Anyone]);
        std::iter::once(Claim::of(&self.request)).chain(others.into_iter().flatten())
    }
}

/// A task that sleeps on a request, for as long as the request holds this.
pub(super) struct Task(pub Waker);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.wake_by_ref();
    }
}

/// Wakes tasks, without the lock. A waker's panic has been printed, and must neither cost other tasks their wake-up nor
/// unwind through a call that has lent memory to the engine.
pub(super) fn wake_all(wakers: Vec<Waker>) {
    for waker in wakers {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| waker.wake())) {
            // Dropping it could panic again.
            std::mem::forget(panic);
        }
    }
}

impl Worker {
    /// Drops something of the program's once the lock is free.
    pub fn drop_unlocked(&mut self, value: impl Send + 'static) {
        // Wakers are consumed after unlocking, so one that does nothing carries the value there.
        struct Carrier<T>(#[allow(dead_code)] std::sync::Mutex<T>);
        #[allow(unknown_lints, clippy::manual_noop_waker)]
        impl<T> Wake for Carrier<T> {
            fn wake(self: Arc<Self>) {}
        }
        self.wake(Arc::new(Carrier(value.into())).into());
    }
}

/// The callbacks that are due, and the threads and tasks that could run them.
pub(super) struct Callbacks {
    /// By serial number, which rises with each.
    due: BTreeMap<u64, Callback>,
    claims: BTreeSet<(Claim, u64)>,
    next_serial: u64,
    /// The callbacks below this serial number have been due since this time at least.
    noticed: (u64, Duration),
    /// The threads that are inside a callback, once for each.
    running: Vec<u64>,
    /// The threads in a long wait.
    pub waiting: Vec<u64>,
    sleepers: VecDeque<Weak<Task>>,
}

/// Removes one mention of the calling thread.
pub(super) fn strike_this_thread(threads: &mut Vec<u64>) {
    if let Some(place) = threads.iter().position(|&thread| thread == thread_id()) {
        threads.swap_remove(place);
    }
}

impl Default for Callbacks {
    fn default() -> Self {
        let (due, claims, noticed, running, sleepers) = Default::default();
        // A wait allocates nothing.
        Self { due, claims, next_serial: 0, noticed, running, waiting: Vec::with_capacity(8), sleepers }
    }
}

impl Callbacks {
    #[inline(always)]
    pub fn any_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn add(&mut self, worker: &mut Worker, callback: Callback) {
        callback.request.wake_task(worker);
        self.claims.extend(callback.claims().map(|claim| (claim, self.next_serial)));
        self.due.insert(self.next_serial, callback);
        self.next_serial += 1;
    }

    fn oldest(&self, claim: Claim) -> Option<u64> {
        self.claims.range((claim, 0)..=(claim, u64::MAX)).next().map(|&(_, serial)| serial)
    }

    pub fn is_due_for(&self, request: &Completion) -> bool {
        self.oldest(Claim::of(request)).is_some()
    }

    /// The oldest callback, if its starter has had its chance.
    fn overdue(&mut self, now: Duration) -> Option<u64> {
        let serial = self.oldest(Claim::Anyone)?;
        if serial >= self.noticed.0 {
            self.noticed = (self.next_serial, now);
        }
        let starter = self.due[&serial].starter?;
        let will_come = self.waiting.contains(&starter) && !self.running.contains(&starter);
        (now >= self.noticed.1 + HANDOVER && !will_come).then_some(serial)
    }

    /// A callback for the calling thread, which tests or waits for `request`, and has been in a wait `since` then.
    #[cold]
    pub fn take(&mut self, engine: &Engine, request: Option<&Completion>, since: Option<Duration>) -> Option<Callback> {
        let serial = request.and_then(|request| self.oldest(Claim::of(request))).or_else(|| {
            let (thread, now) = (thread_id(), engine.now());
            if self.running.contains(&thread) && since.is_none_or(|since| now < since + NESTED_WAIT) {
                return None;
            }
            self.oldest(Claim::Starter(thread)).or_else(|| self.overdue(now))
        })?;
        let callback = self.due.remove(&serial)?;
        callback.claims().for_each(|claim| _ = self.claims.remove(&(claim, serial)));
        Some(callback)
    }

    pub fn add_sleeper(&mut self, task: &Arc<Task>) {
        if self.sleepers.len() == self.sleepers.capacity() {
            self.sleepers.retain(|task| task.strong_count() > 0);
            self.sleepers.reserve(self.sleepers.len());
        }
        self.sleepers.push_back(Arc::downgrade(task));
    }

    /// Wakes the next of the sleeping tasks, if its poll could take a callback.
    pub fn wake_a_sleeper(&mut self, worker: &mut Worker) {
        while self.oldest(Claim::Anyone).is_some()
            && let Some(sleeper) = self.sleepers.pop_front()
        {
            if let Some(task) = sleeper.upgrade() {
                self.sleepers.push_back(sleeper);
                return worker.wake(task.into());
            }
        }
    }
}

impl Engine {
    /// Leaves the engine to run a callback. The progress thread stands in meanwhile, however long it takes.
    #[cold]
    pub(super) fn call_back(&self, mut state: Guard<'_, State>, Callback { request, run, .. }: Callback) {
        state.callbacks.running.push(thread_id());
        self.leave(state);
        drop(request);
        run(self);
        let mut state = self.lock();
        strike_this_thread(&mut state.callbacks.running);
        state.watch.moved = true;
        self.leave(state);
    }

    /// Runs the callbacks that a thread which tests `request` may take. True if there were any.
    #[cold]
    pub(super) fn run_callbacks(&self, request: Option<&Completion>) -> bool {
        let (mut count, mut most) = (0, None);
        loop {
            let mut state = self.lock();
            if count > 0 {
                state.pass();
            }
            let has_time = count < *most.get_or_insert(state.callbacks.due.len() + FOLLOW_UPS);
            let Some(callback) = has_time.then(|| state.callbacks.take(self, request, None)).flatten() else {
                self.leave(state);
                return count > 0;
            };
            self.call_back(state, callback);
            count += 1;
        }
    }
}
