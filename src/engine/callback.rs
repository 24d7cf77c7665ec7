//! Running the program's code for a protocol: on a thread of the program that tests or waits, with no lock held.
//!
//! A protocol hands the engine a [`Callback`], and its operation pauses until that has run. The progress thread never
//! runs one. A caller takes, in this order:
//!
//! 1. a callback of the request that it tests or waits for, which is the only way for that of a blocking call to run;
//! 2. one whose operation it has started;
//! 3. any other that has been left alone for [`HANDOVER`], unless the thread that started it is in a wait.
//!
//! If all of a program's async tasks sleep, no thread is in a call. So the engine wakes the request's task, and then the
//! others in turn, until the poll of one of them has taken the callback.

use super::{Completion, Platform, Worker, completion::Sleeper, worker::Task};
use crate::sync::thread_id;
use std::{
    any::Any,
    cell::Cell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, Weak},
    time::Duration,
};

/// How long a callback is left to the thread that started its operation.
const HANDOVER: Duration = Duration::from_millis(2);
/// A wait inside a callback runs the callbacks of other requests only after this long, because they may need locks that
/// the outer callback holds. It cannot put them off for ever, because a peer may be waiting for them.
const NESTED_WAIT: Duration = Duration::from_secs(1);
/// A test runs the callbacks that are due as it begins, and at most this many that follow from them.
const FOLLOW_UPS: usize = 16;

thread_local! {
    static REFUSES: Cell<bool> = const { Cell::new(false) };
}

/// Marks the calling thread as the library's own, so that its waits run no callback.
pub fn refuse_callbacks() {
    REFUSES.set(true);
}

/// Code of the program that an operation needs to have run.
pub struct Callback {
    /// What the program tests or waits for.
    request: Arc<Completion>,
    /// The thread that started the operation, or `None` in a blocking call.
    starter: Option<u64>,
    task: Task,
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
    /// `work` runs the program's code with no lock held, and does not unwind. `then` gets its result under the lock,
    /// with the protocol of type `P`.
    pub fn new<P: Any, R: 'static>(
        request: Arc<Completion>,
        starter: Option<u64>,
        work: impl FnOnce() -> R + Send + 'static,
        then: impl FnOnce(&mut P, &mut Worker, R) + Send + 'static,
    ) -> Self {
        Self { request, starter, task: Task::new(work, then) }
    }

    pub(super) fn into_task(self) -> Task {
        self.task
    }

    fn claims(&self) -> impl Iterator<Item = Claim> + use<> {
        let others = self.starter.map(|thread| [Claim::Starter(thread), Claim::Anyone]);
        std::iter::once(Claim::of(&self.request)).chain(others.into_iter().flatten())
    }
}

/// The callbacks that are due, and the threads and tasks that could run them.
#[derive(Default)]
pub(super) struct Callbacks {
    /// The callbacks by sequence number, in the order in which they were added.
    due: BTreeMap<u64, Callback>,
    /// Who may take each of them.
    claims: BTreeSet<(Claim, u64)>,
    next_sequence: u64,
    /// The callbacks below this sequence number have been due since this time at least.
    noticed: (u64, Duration),
    /// The threads that are inside a callback, once for each.
    pub running: Threads,
    /// The threads in a long wait.
    pub waiting: Threads,
    /// The async tasks that sleep on a request, in the order in which they are woken.
    sleepers: VecDeque<Weak<Sleeper>>,
}

/// A list of threads, in which one may appear several times.
pub(super) struct Threads(Vec<u64>);

impl Default for Threads {
    fn default() -> Self {
        // With room from the start, a wait allocates nothing.
        Self(Vec::with_capacity(8))
    }
}

impl Threads {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add_current(&mut self) {
        self.0.push(thread_id());
    }

    pub fn remove_current(&mut self) {
        if let Some(place) = self.0.iter().position(|&thread| thread == thread_id()) {
            self.0.swap_remove(place);
        }
    }
}

impl Callbacks {
    #[inline(always)]
    pub fn any_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// The most callbacks that a test which begins now runs.
    pub fn limit_for_test(&self) -> usize {
        self.due.len() + FOLLOW_UPS
    }

    pub fn add(&mut self, worker: &mut Worker, callback: Callback) {
        callback.request.wake_task(worker);
        self.claims.extend(callback.claims().map(|claim| (claim, self.next_sequence)));
        self.due.insert(self.next_sequence, callback);
        self.next_sequence += 1;
    }

    fn oldest(&self, claim: Claim) -> Option<u64> {
        self.claims.range((claim, 0)..=(claim, u64::MAX)).next().map(|&(_, sequence)| sequence)
    }

    pub fn is_due_for(&self, request: &Completion) -> bool {
        self.oldest(Claim::of(request)).is_some()
    }

    /// The oldest callback, if the thread that started its operation has left it alone for long enough.
    fn overdue(&mut self, now: Duration) -> Option<u64> {
        let sequence = self.oldest(Claim::Anyone)?;
        if sequence >= self.noticed.0 {
            self.noticed = (self.next_sequence, now);
        }
        let starter = self.due[&sequence].starter?;
        let will_come = self.waiting.0.contains(&starter) && !self.running.0.contains(&starter);
        (now >= self.noticed.1 + HANDOVER && !will_come).then_some(sequence)
    }

    /// Takes a callback that the calling thread may run. The thread tests or waits for `request`, and `since` is when its
    /// wait began.
    #[cold]
    pub fn take(
        &mut self,
        clock: &dyn Platform,
        request: Option<&Completion>,
        since: Option<Duration>,
    ) -> Option<Callback> {
        if REFUSES.get() {
            return None;
        }
        let sequence = request.and_then(|request| self.oldest(Claim::of(request))).or_else(|| {
            let (thread, now) = (thread_id(), clock.now());
            if self.running.0.contains(&thread) && since.is_none_or(|since| now < since + NESTED_WAIT) {
                return None;
            }
            self.oldest(Claim::Starter(thread)).or_else(|| self.overdue(now))
        })?;
        let callback = self.due.remove(&sequence)?;
        callback.claims().for_each(|claim| _ = self.claims.remove(&(claim, sequence)));
        Some(callback)
    }

    pub fn add_sleeper(&mut self, task: &Arc<Sleeper>) {
        if self.sleepers.len() == self.sleepers.capacity() {
            self.sleepers.retain(|task| task.strong_count() > 0);
            self.sleepers.reserve(self.sleepers.len());
        }
        self.sleepers.push_back(Arc::downgrade(task));
    }

    /// Whether any task still sleeps.
    pub fn has_sleeper(&mut self) -> bool {
        while self.sleepers.pop_front_if(|task| task.strong_count() == 0).is_some() {}
        !self.sleepers.is_empty()
    }

    /// Wakes the next of the sleeping tasks, if its poll could take a callback.
    pub fn wake_a_sleeper(&mut self, worker: &mut Worker) {
        while self.oldest(Claim::Anyone).is_some()
            && let Some(sleeper) = self.sleepers.pop_front()
        {
            if let Some(task) = sleeper.upgrade() {
                self.sleepers.push_back(sleeper);
                return worker.hints().wake(task.into());
            }
        }
    }
}
