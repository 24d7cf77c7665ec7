//! An executor for one future, whose task sleeps in virtual time until it is woken.

use partita::raw::{
    Rank,
    fabric::sim::scheduler::{self, Cue},
};
use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

const WOKEN: Cue = Cue::Other(2);

struct Task(Rank, AtomicBool);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.1.store(true, Relaxed);
        scheduler::notify(self.0, WOKEN);
    }
}

/// Polls a future until it is ready or its task sleeps. A task that wakes itself is polled again after a moment.
fn poll_until_asleep<T>(task: &Arc<Task>, mut future: Pin<&mut impl Future<Output = T>>) -> Poll<T> {
    let waker = Waker::from(task.clone());
    loop {
        let polled = future.as_mut().poll(&mut Context::from_waker(&waker));
        if polled.is_ready() || !task.1.swap(false, Relaxed) {
            return polled;
        }
        scheduler::park(Duration::from_nanos(200), None);
    }
}

/// Polls a future, and once more after it has slept. A lost wake-up is a hang, and a needless one a panic.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    run(future, 1)
}

/// As [`block_on`], for a task that may also be woken to run a reduction of the program's.
pub fn block_on_with_callbacks<T>(future: impl Future<Output = T>) -> T {
    run(future, usize::MAX)
}

fn run<T>(future: impl Future<Output = T>, mut sleeps: usize) -> T {
    let task = Arc::new(Task(scheduler::current().expect("a rank is running"), false.into()));
    let mut future = std::pin::pin!(future);
    loop {
        if let Poll::Ready(output) = poll_until_asleep(&task, future.as_mut()) {
            return output;
        }
        sleeps = sleeps.checked_sub(1).expect("a task was woken before its operation had ended");
        while !task.1.swap(false, Relaxed) {
            scheduler::park(Duration::MAX, Some(WOKEN));
        }
    }
}
