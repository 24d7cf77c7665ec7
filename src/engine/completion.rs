//! How an operation tells its caller that it has finished.

#![allow(unsafe_code)]

use super::Worker;
use crate::{
    Error, Result,
    sync::{AtomicBool, Ordering, UnsafeCell},
};
use std::{
    any::Any,
    sync::Arc,
    task::{Wake, Waker},
};

/// What a finished receive has received. Other operations leave the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The sender's rank in the communicator.
    pub source: u32,
    pub tag: i32,
    pub bytes: usize,
    pub cancelled: bool,
}

impl Status {
    /// A copy made field by field. A wide load of fields that were just stored would stall.
    #[inline(always)]
    fn by_field(&self) -> Self {
        Self { source: self.source, tag: self.tag, bytes: self.bytes, cancelled: self.cancelled }
    }
}

/// How an operation ended. A truncated receive has both a status and an error.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub status: Status,
    pub error: Option<Error>,
}

impl Outcome {
    #[inline]
    pub fn into_result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }

    /// Whether a peer may still reach the buffers. That is so after any error but truncation, which ends the transfer.
    #[inline]
    fn leaves_buffers_exposed(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.kind() != crate::ErrorKind::Truncated)
    }
}

impl From<Status> for Outcome {
    #[inline]
    fn from(status: Status) -> Self {
        Self { status, error: None }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self { status: Status::default(), error: Some(error) }
    }
}

/// An async task that sleeps on a request. It counts as asleep for as long as the request holds this value.
pub(super) struct Sleeper(pub Waker);

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.0.wake_by_ref();
    }
}

/// The flag and the outcome of one operation, shared by its protocol and its caller.
#[derive(Default)]
pub struct Completion {
    done: AtomicBool,
    /// Written before `done` is set, and read after.
    outcome: UnsafeCell<Outcome>,
    /// The engine's lock guards this field and the next.
    waker: UnsafeCell<Option<Arc<Sleeper>>>,
    kept: UnsafeCell<Option<Box<dyn Any + Send>>>,
}

// SAFETY: the fields' comments say who may access each cell. A `&mut Worker` proves that the lock is held.
unsafe impl Sync for Completion {}

impl Completion {
    #[inline]
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// A completion that is done, for a persistent operation that has not started.
    pub fn finished() -> Self {
        Self { done: AtomicBool::new(true), ..Self::default() }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        // Pairs with the store in `finish`.
        self.done.load(Ordering::Acquire)
    }

    /// The outcome, once there is one.
    #[inline]
    pub fn outcome(&self) -> Option<Outcome> {
        self.is_done().then(|| {
            self.outcome.with(|outcome| {
                // SAFETY: nothing writes it while `done` is set.
                let Outcome { status, error } = unsafe { &*outcome };
                Outcome { status: status.by_field(), error: error.clone() }
            })
        })
    }

    /// Ends the operation, unless it has ended. Without an error, nothing touches its buffers from here on.
    #[inline(always)]
    pub fn finish(&self, worker: &mut Worker, outcome: impl Into<Outcome>) {
        if self.done.load(Ordering::Relaxed) {
            return;
        }
        let outcome = outcome.into();
        // SAFETY: the lock is held, and nobody reads the outcome before `done` is set.
        unsafe {
            if outcome.leaves_buffers_exposed() {
                // A peer that was given up for lost may still write to it.
                std::mem::forget(self.kept.with_mut(|kept| (*kept).take()));
            }
            self.outcome.with_mut(|slot| ((*slot).status, (*slot).error) = (outcome.status.by_field(), outcome.error));
            if let Some(waker) = self.waker.with_mut(|waker| (*waker).take()) {
                worker.hints().wake(waker.into());
            }
        }
        // Pairs with the load in `is_done`.
        self.done.store(true, Ordering::Release);
    }

    /// As [`Completion::finish`], for a success that no task awaits.
    ///
    /// # Safety
    /// It is pending, has never failed or been polled, and the engine's lock is held.
    #[inline(always)]
    pub unsafe fn succeed(&self, status: Status) {
        // SAFETY: the lock is held, and nobody reads the outcome before `done` is set.
        self.outcome.with_mut(|slot| unsafe { (*slot).status = status.by_field() });
        // Pairs with the load in `is_done`.
        self.done.store(true, Ordering::Release);
    }

    /// The status, once it has ended without an error.
    #[inline(always)]
    pub fn success(&self) -> Option<Status> {
        // SAFETY: nothing writes it while `done` is set.
        let outcome = self.is_done().then(|| self.outcome.with(|outcome| unsafe { &*outcome }))?;
        outcome.error.is_none().then(|| outcome.status.by_field())
    }

    /// Makes it pending again, for the next round of a persistent operation.
    ///
    /// # Safety
    /// No other thread is in [`Completion::outcome`].
    #[inline]
    pub unsafe fn reset(&self) {
        self.done.store(false, Ordering::Relaxed);
    }

    /// Takes charge of the operation's buffers, and forgets its task. Returns what the caller should drop once it has
    /// unlocked. The worker only shows that the lock is held.
    pub(super) fn take_over(&self, _locked: &mut Worker, buffers: Box<dyn Any + Send>) -> impl Sized + use<> {
        match self.outcome() {
            // SAFETY: the lock is held.
            None => unsafe {
                (self.kept.with_mut(|kept| (*kept).replace(buffers)), self.waker.with_mut(|waker| (*waker).take()))
            },
            Some(outcome) if !outcome.leaves_buffers_exposed() => (Some(buffers), None),
            Some(_) => {
                std::mem::forget(buffers);
                (None, None)
            }
        }
    }

    /// Drops the buffers that it has kept for a caller, after the operation has ended.
    #[inline]
    pub fn drop_kept(&self, worker: &mut Worker) {
        // SAFETY: the lock is held.
        if let Some(buffers) = self.kept.with_mut(|kept| unsafe { (*kept).take() }) {
            worker.hints().drop_unlocked(buffers);
        }
    }

    /// Wakes the task that sleeps on it, although the operation has not ended.
    pub(super) fn wake_task(&self, worker: &mut Worker) {
        // SAFETY: the lock is held.
        if let Some(task) = self.waker.with(|task| unsafe { (*task).clone() }) {
            worker.hints().wake(task.into());
        }
    }

    /// Exchanges the task that sleeps on it for `task`. The worker only shows that the lock is held.
    pub(super) fn swap_task(&self, _locked: &mut Worker, task: &mut Option<Arc<Sleeper>>) {
        // SAFETY: the lock is held.
        self.waker.with_mut(|slot| unsafe { std::ptr::swap(slot, task) });
    }
}

/// A protocol's reference to a completion.
pub enum Notice {
    Shared(Arc<Completion>),
    /// The caller keeps the completion in place until it is done, as [`super::Engine::run_blocking`] does.
    Borrowed(*const Completion),
}

// SAFETY: a completion may be used from any thread.
unsafe impl Send for Notice {}

impl Notice {
    pub fn is(&self, completion: *const Completion) -> bool {
        completion
            == match self {
                Self::Shared(own) => Arc::as_ptr(own),
                Self::Borrowed(own) => *own,
            }
    }

    /// See [`Completion::finish`]. A borrowed one may be gone once this returns.
    #[inline(always)]
    pub fn finish(&self, worker: &mut Worker, outcome: impl Into<Outcome>) {
        match self {
            Self::Shared(completion) => completion.finish(worker, outcome),
            // SAFETY: its owner keeps it until it is done, and setting that is the last access.
            Self::Borrowed(completion) => unsafe { &**completion }.finish(worker, outcome),
        }
    }
}
