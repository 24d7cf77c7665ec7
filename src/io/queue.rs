//! Nonblocking accesses, which a thread of the library runs in order. The thread exists only while there is work.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Condvar, Mutex, PoisonError},
    time::Duration,
};

use super::stage::lock;
use crate::{
    Result,
    comm::Job,
    engine::{Completion, Outcome, Request, Status},
    error::error,
    runtime::spawn_thread,
};

/// How long the thread waits for more work before it ends.
const LINGER: Duration = Duration::from_secs(1);

/// An access, which returns its bytes.
type Task = Box<dyn FnOnce() -> Result<usize> + Send>;

#[derive(Default)]
struct State {
    tasks: VecDeque<(Task, Arc<Completion>)>,
    /// The completion of the newest task.
    newest: Option<Arc<Completion>>,
    has_thread: bool,
}

pub(super) struct Queue(Arc<Shared>);

struct Shared {
    job: Arc<Job>,
    state: Mutex<State>,
    has_tasks: Condvar,
}

fn outcome(result: Result<usize>) -> Outcome {
    result.map_or_else(Outcome::from, |bytes| Status { bytes, ..Status::default() }.into())
}

impl Queue {
    pub fn new(job: Arc<Job>) -> Self {
        Self(Arc::new(Shared { job, state: Mutex::default(), has_tasks: Condvar::new() }))
    }

    /// A request that has ended with `result`.
    pub fn finished(&self, result: Result<usize>) -> Request {
        if let Ok(bytes) = result {
            return Request::Done(Status { bytes, ..Status::default() });
        }
        let engine = self.0.job.engine();
        let completion = engine.begin_outside();
        engine.finish_outside(&completion, outcome(result));
        Request::Pending(completion)
    }

    pub fn push(&self, task: impl FnOnce() -> Result<usize> + Send + 'static) -> Result<Request> {
        let mut state = lock(&self.0.state);
        if !state.has_thread {
            let shared = self.0.clone();
            spawn_thread("partita-io", move || shared.work())
                .map_err(|cause| error!(Resources, "cannot start a thread for a nonblocking file access: {cause}"))?;
            state.has_thread = true;
        }
        let completion = self.0.job.engine().begin_outside();
        state.tasks.push_back((Box::new(task), completion.clone()));
        let earlier = state.newest.replace(completion.clone());
        drop((state, earlier));
        self.0.has_tasks.notify_one();
        Ok(Request::Pending(completion))
    }

    /// Waits until every task so far has ended and been dropped.
    pub fn drain(&self) {
        let newest = lock(&self.0.state).newest.clone();
        if let Some(newest) = newest {
            self.0.job.engine().wait(&newest);
        }
    }
}

impl Shared {
    fn work(&self) {
        crate::engine::refuse_callbacks();
        while let Some((task, completion)) = self.next() {
            match catch_unwind(AssertUnwindSafe(task)) {
                Ok(result) => self.job.engine().finish_outside(&completion, outcome(result)),
                // Messages may still use the memory that the panic has freed.
                Err(_) => self.job.abort(101, "a nonblocking file access panicked"),
            }
            let newest = lock(&self.state).newest.take_if(|newest| Arc::ptr_eq(newest, &completion));
            drop(newest);
        }
    }

    fn next(&self) -> Option<(Task, Arc<Completion>)> {
        let waited = self.has_tasks.wait_timeout_while(lock(&self.state), LINGER, |state| state.tasks.is_empty());
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.has_thread = !state.tasks.is_empty();
        state.tasks.pop_front()
    }
}
