//! The engine and its progress thread. A tick is a yield, and a rest has no end: a lost wake-up is a deadlock, which loom reports.

use crate::{
    Error, Rank, Result,
    engine::{Activity, Channel, Completion, Engine, Installed, Need, Pace, Platform, Protocol, Stall, Status, Worker},
    sync::{AtomicBool, Ordering, spawn},
};
use loom::sync::{Condvar, Mutex};
use std::{
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

const TAG: i32 = 7;

/// A flag that a thread can sleep on.
#[derive(Default)]
pub struct Event(Mutex<bool>, Condvar);

impl Event {
    fn set(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_all();
    }

    fn take(&self, wait: bool) {
        let mut is_set = self.0.lock().unwrap();
        while wait && !*is_set {
            is_set = self.1.wait(is_set).unwrap();
        }
        *is_set = false;
    }
}

impl Wake for Event {
    fn wake(self: Arc<Self>) {
        self.set();
    }
}

impl Platform for Event {
    fn pace(&self) -> Pace {
        Pace { passes_per_clock_read: 1, spin: Duration::ZERO, stay_awake: Duration::ZERO }
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn yield_now(&self) {
        loom::thread::yield_now();
    }

    fn sleep(&self, _: Duration) {
        loom::thread::yield_now();
    }

    fn wake_waiters(&self) {}

    fn progress_thread_sleep(&self, timeout: Duration) -> bool {
        match timeout > Duration::from_millis(1) {
            true => self.take(true),
            false => loom::thread::yield_now(),
        }
        false
    }

    fn wake_progress_thread(&self, _: Duration) {
        self.set();
    }

    fn report(&self, _: &str) {}
}

/// An operation that ends in the first pass after its gate is open.
#[derive(Default)]
struct Operation {
    gate: AtomicBool,
    completion: Completion,
    ended: Event,
}

struct Gated(Option<Arc<Operation>>);

impl Installed for Gated {
    const CHANNEL: Channel = Channel::Message;

    fn new(_: &Worker) -> Self {
        Self(None)
    }
}

impl Protocol for Gated {
    fn receive(&mut self, _: &mut Worker, _: Rank, _: &[u8]) -> Result<()> {
        unreachable!("nothing is sent")
    }

    fn advance(&mut self, worker: &mut Worker) -> Activity {
        let open = self.0.take_if(|operation| operation.gate.load(Ordering::Acquire));
        if let Some(operation) = &open {
            operation.completion.finish(worker, Status { tag: TAG, ..Status::default() });
            operation.ended.set();
        }
        Activity::new(open.is_some(), self.is_busy())
    }

    fn is_busy(&self) -> bool {
        self.0.is_some()
    }

    fn is_settled(&self) -> bool {
        true
    }

    fn awaited(&self, _: &mut dyn FnMut(Rank, Need)) {}

    fn describe(&mut self, _: &mut Worker, _: &mut Stall) {}

    fn peer_lost(&mut self, _: &mut Worker, _: Rank, _: &Error) {}
}

/// Starts an operation while the progress thread is anywhere between its first tick and its rest.
fn beside_the_progress_thread(is_open: bool, caller: impl FnOnce(&Engine, &Operation)) {
    let engine = crate::transfers::engine();
    engine.install::<Gated>();
    let (operation, own) = (Arc::new(Operation { gate: is_open.into(), ..Operation::default() }), engine.clone());
    let progress_thread = spawn(move || own.run_progress_thread());
    // loom varies a schedule only where the threads have met, so the progress thread gets a start.
    (0..3).for_each(|_| loom::thread::yield_now());
    engine.with(|gated: &mut Gated, _| gated.0 = Some(operation.clone()));
    caller(&engine, &operation);
    engine.stop_progress_thread();
    progress_thread.join().unwrap();
}

pub fn work_that_a_caller_leaves_wakes_a_resting_progress_thread() {
    beside_the_progress_thread(true, |_, operation| operation.ended.take(true));
}

pub fn a_sleeping_task_is_woken() {
    beside_the_progress_thread(false, |engine, operation| {
        let woken = Arc::new(Event::default());
        let waker = Waker::from(woken.clone());
        let poll = || engine.poll(&operation.completion, &mut Context::from_waker(&waker));
        assert!(poll().is_pending());
        operation.gate.store(true, Ordering::Release);
        if poll().is_pending() {
            woken.take(true);
        }
        assert!(matches!(poll(), Poll::Ready(outcome) if outcome.status.tag == TAG));
    });
}

pub fn a_waiter_sees_the_outcome_whoever_finishes() {
    beside_the_progress_thread(true, |engine, operation| {
        assert_eq!(engine.wait(&operation.completion).status.tag, TAG)
    });
}

pub fn an_outcome_is_read_whole_without_the_lock() {
    let (engine, completion) = (crate::transfers::engine(), Completion::new());
    let shared = completion.clone();
    let reader = spawn(move || {
        assert!(shared.success().is_none_or(|status| status.tag == TAG));
        assert!(shared.outcome().is_none_or(|outcome| outcome.status.tag == TAG));
    });
    engine.with_worker(|worker| completion.finish(worker, Status { tag: TAG, ..Status::default() }));
    reader.join().unwrap();
}

pub fn a_thread_that_cannot_take_the_lock_is_served() {
    beside_the_progress_thread(false, |engine, operation| {
        operation.gate.store(true, Ordering::Release);
        engine.try_with(|gated: &mut Gated, worker| gated.advance(worker));
        operation.ended.take(true);
    });
}
