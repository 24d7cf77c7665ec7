//! The steps of an operation that run a reduction of the program's own. The engine finds a thread for each.

use super::protocol::Collectives;
use crate::{
    Result,
    engine::{Callback, Engine, FloatMode, Worker},
    error::error,
    sync::thread_id,
};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Whether the call that starts an operation also waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The calling thread goes on to [`super::Team::wait`], and no other runs the program's reduction.
    Blocking,
    Nonblocking,
}

/// What an operation's reductions need to know of the thread that started it.
#[derive(Clone, Copy, Default)]
pub(super) struct Starter {
    /// `None` in a blocking call.
    thread: Option<u64>,
    pub float_mode: FloatMode,
}

impl Starter {
    #[inline(always)]
    pub fn this_thread(mode: Mode) -> Self {
        Self { thread: (mode == Mode::Nonblocking).then(thread_id), float_mode: FloatMode::current() }
    }
}

/// `out = left op right`, on `len` bytes.
pub(super) struct Combination {
    pub left: *const u8,
    pub right: *const u8,
    pub out: *mut u8,
    pub len: usize,
}

// SAFETY: the memory is lent to the operation, whichever thread takes its steps.
unsafe impl Send for Combination {}

impl Collectives {
    /// Pauses an operation until a thread of the program has taken its next step.
    #[inline(never)]
    pub(super) fn call_reduction(&mut self, id: usize, step: Combination) {
        let round = self.operations.slots[id].plan.and_then(|plan| self.plans[plan].open_round().cloned());
        let operation = &mut self.operations.slots[id];
        operation.is_calling = true;
        let reducer = operation.reducer.clone().expect("a call that combines has a reducer");
        let run = move |engine: &Engine| {
            let Combination { left, right, out, len } = { step };
            // SAFETY: the step's spans are whole elements that no transfer writes, and the operation neither goes on
            // nor ends while it is calling.
            let ended = catch_unwind(AssertUnwindSafe(|| unsafe { reducer.combine(left, right, out, len) }));
            let result = match &ended {
                Ok(()) => Ok(()),
                Err(_) => Err(error!(Operation, "the reduction panicked or threw an exception on {}", engine.rank())),
            };
            engine.with(|collectives: &mut Self, worker| collectives.return_from_reduction(worker, id, result));
            // Dropping what was thrown could panic again, and a callback must not unwind.
            std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(ended))));
        };
        let request = round.unwrap_or_else(|| operation.completion.clone());
        self.callbacks.push_back(Callback { request, starter: operation.starter.thread, run: Box::new(run) });
    }

    fn return_from_reduction(&mut self, worker: &mut Worker, id: usize, result: Result<()>) {
        let operation = &mut self.operations.slots[id];
        operation.is_calling = false;
        operation.next += 1;
        // A thread that has taken over need not wait for the starter again.
        operation.starter.thread = operation.starter.thread.map(|_| thread_id());
        if let Err(error) = result {
            self.fail(worker, id, &error, None);
        }
        self.resume(worker, id);
    }
}
