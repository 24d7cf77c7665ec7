//! Coroutines and the virtual clock.
//!
//! A task runs until it parks, and takes no time doing so. Events at the same time happen in the order in which they
//! were scheduled.

#![allow(unsafe_code)]

use crate::Rank;
use corosensei::{Coroutine, CoroutineResult, Yielder, stack::DefaultStack};
use std::{
    cell::RefCell,
    cmp::Reverse,
    collections::BinaryHeap,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

const STACK: usize = 1 << 20;
/// The stacks kept for the thread's next simulation.
const SPARE_STACKS: usize = 64;

/// What ends a task's sleep early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cue {
    /// Something happened that a polling thread of the rank would notice.
    Traffic,
    /// The rank's progress thread was woken.
    WakeUp,
    /// A meaning of the caller's own.
    Other(u8),
}

struct Task {
    rank: Rank,
    /// `None` while it runs, and once it has ended.
    coroutine: Option<Coroutine<(), (), ()>>,
    yielder: *const Yielder<(), ()>,
    /// Counts its resumptions, so that a wake-up for an earlier sleep is ignored.
    turn: u64,
    cue: Option<Cue>,
}

enum Event {
    Resume { task: usize, turn: u64 },
    Call(Box<dyn FnOnce()>),
}

#[derive(Default)]
struct Scheduler {
    now: Duration,
    /// Times in nanoseconds, the order of scheduling, and keys of `events`.
    queue: BinaryHeap<Reverse<(u64, u64, usize)>>,
    events: slab::Slab<Event>,
    made: u64,
    tasks: Vec<Task>,
    /// The tasks of each rank that have yet to end.
    live: Vec<Vec<usize>>,
    live_count: usize,
    /// The ranks that are or were stopped, and when each goes on.
    stopped: Vec<(Rank, Duration)>,
    current: Option<usize>,
    failure: Option<String>,
    stacks: Vec<DefaultStack>,
}

thread_local!(static SCHEDULER: RefCell<Scheduler> = RefCell::default());

impl Scheduler {
    fn schedule(&mut self, time: Duration, event: Event) {
        self.made += 1;
        let time = u64::try_from(time.max(self.now).as_nanos()).unwrap_or(u64::MAX);
        self.queue.push(Reverse((time, self.made, self.events.insert(event))));
    }

    fn resume_at(&mut self, time: Duration, task: usize) {
        self.schedule(time, Event::Resume { task, turn: self.tasks[task].turn });
    }

    fn next(&mut self, deadline: Duration) -> Option<Event> {
        if self.failure.is_some() || self.live_count == 0 {
            return None;
        }
        match self.queue.pop() {
            Some(Reverse((time, _, key))) if Duration::from_nanos(time) <= deadline => {
                self.now = Duration::from_nanos(time);
                Some(self.events.remove(key))
            }
            _ => {
                self.failure = Some(format!("the job hangs: it has not ended after {deadline:?}"));
                None
            }
        }
    }

    fn recycle(&mut self, mut coroutine: Coroutine<(), (), ()>) {
        // SAFETY: no task runs again that could reach the frames left on this stack. Unwinding them instead would run
        // destructors that wait for other tasks.
        unsafe { coroutine.force_reset() };
        if self.stacks.len() < SPARE_STACKS {
            self.stacks.push(coroutine.into_stack());
        }
    }
}

pub(super) fn run(ranks: usize, deadline: Duration, start: impl FnOnce()) -> Result<(), String> {
    SCHEDULER.with_borrow_mut(|s| {
        assert!(s.tasks.is_empty(), "a simulation is already running on this thread");
        *s = Scheduler { live: vec![Vec::new(); ranks], stacks: std::mem::take(&mut s.stacks), ..Default::default() };
    });
    start();
    while let Some(event) = SCHEDULER.with_borrow_mut(|s| s.next(deadline)) {
        match event {
            Event::Call(call) => call(),
            Event::Resume { task, turn } => resume(task, turn),
        }
    }
    SCHEDULER.with_borrow_mut(|s| {
        for coroutine in std::mem::take(&mut s.tasks).into_iter().filter_map(|task| task.coroutine) {
            s.recycle(coroutine);
        }
        s.live.clear();
        s.failure.take().map_or(Ok(()), Err)
    })
}

fn resume(id: usize, turn: u64) {
    let Some(mut coroutine) = SCHEDULER.with_borrow_mut(|s| {
        if let Some(&(_, until)) = s.stopped.iter().find(|&&(rank, until)| rank == s.tasks[id].rank && until > s.now) {
            s.schedule(until, Event::Resume { task: id, turn });
            return None;
        }
        let task = Some(&mut s.tasks[id]).filter(|task| task.turn == turn)?;
        (task.turn, task.cue, s.current) = (turn + 1, None, Some(id));
        task.coroutine.take()
    }) else {
        return;
    };
    let result = coroutine.resume(());
    SCHEDULER.with_borrow_mut(|s| {
        s.current = None;
        match result {
            CoroutineResult::Yield(()) => s.tasks[id].coroutine = Some(coroutine),
            CoroutineResult::Return(()) => {
                s.live[s.tasks[id].rank.index()].retain(|&other| other != id);
                s.live_count -= 1;
                s.recycle(coroutine);
            }
        }
    });
}

/// Starts a thread of `rank`. Its panic fails the simulation.
///
/// # Safety
/// What `body` borrows lives until the task has ended, its rank is halted, or the simulation is over.
pub unsafe fn spawn(rank: Rank, body: impl FnOnce()) {
    SCHEDULER.with_borrow_mut(|s| {
        let id = s.tasks.len();
        let stack = s.stacks.pop().unwrap_or_else(|| DefaultStack::new(STACK).expect("a stack can be mapped"));
        let body: Box<dyn FnOnce() + '_> = Box::new(body);
        // SAFETY: by this function's contract.
        let body = unsafe { std::mem::transmute::<Box<dyn FnOnce() + '_>, Box<dyn FnOnce()>>(body) };
        let coroutine = Coroutine::with_stack(stack, move |yielder: &Yielder<(), ()>, ()| {
            SCHEDULER.with_borrow_mut(|s| s.tasks[id].yielder = yielder);
            if let Err(panic) = catch_unwind(AssertUnwindSafe(body)) {
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                fail(format!("{rank} panicked: {}", text.unwrap_or_default()));
            }
        });
        s.tasks.push(Task { rank, coroutine: Some(coroutine), yielder: std::ptr::null(), turn: 0, cue: None });
        s.live[rank.index()].push(id);
        s.live_count += 1;
        s.resume_at(s.now, id);
    });
}

/// The virtual time.
pub fn now() -> Duration {
    SCHEDULER.with_borrow(|s| s.now)
}

/// The rank of the running task.
pub fn current() -> Option<Rank> {
    SCHEDULER.with_borrow(|s| s.current.map(|task| s.tasks[task].rank))
}

/// Calls `event` at `time`, outside any task.
pub fn at(time: Duration, event: impl FnOnce() + 'static) {
    SCHEDULER.with_borrow_mut(|s| s.schedule(time, Event::Call(Box::new(event))));
}

/// Suspends the running task for `timeout`, or until its rank gets the `cue`.
pub fn park(timeout: Duration, cue: Option<Cue>) {
    let yielder = SCHEDULER.with_borrow_mut(|s| {
        let id = s.current.expect("only a task can park");
        s.tasks[id].cue = cue;
        s.resume_at(s.now.saturating_add(timeout), id);
        s.tasks[id].yielder
    });
    // SAFETY: the yielder lives on the running task's stack.
    unsafe { (*yielder).suspend(()) };
}

/// Wakes the tasks of `rank` that are parked for `cue`.
pub fn notify(rank: Rank, cue: Cue) {
    SCHEDULER.with_borrow_mut(|s| {
        for place in 0..s.live.get(rank.index()).map_or(0, Vec::len) {
            let id = s.live[rank.index()][place];
            if s.tasks[id].cue.take_if(|awaited| *awaited == cue).is_some() {
                s.resume_at(s.now, id);
            }
        }
    });
}

/// Runs no task of `rank` for a `time`, as a debugger would. Its NIC goes on working.
pub fn stop(rank: Rank, time: Duration) {
    SCHEDULER.with_borrow_mut(|s| s.stopped.push((rank, s.now + time)));
}

/// Stops every task of `rank` for good, wherever it is. If the caller is one of them, it does not return.
pub fn halt(rank: Rank) {
    SCHEDULER.with_borrow_mut(|s| {
        for id in std::mem::take(&mut s.live[rank.index()]) {
            s.tasks[id].turn += 1;
            s.live_count -= 1;
        }
    });
    if current() == Some(rank) {
        park(Duration::MAX, None);
    }
}

/// Ends the simulation as soon as the running task parks. The first cause stands.
pub fn fail(cause: String) {
    SCHEDULER.with_borrow_mut(|s| _ = s.failure.get_or_insert(cause));
}
