//! An executor for one future, whose task sleeps in virtual time until it is woken.

use partita::raw::{
    Rank,
    fabric::sim::scheduler::{self, Cue},
};
use std::{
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

/// Polls a future, and again after its wake-up. A lost wake-up is a hang, and a needless one a panic.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let task = Arc::new(Task(scheduler::current().expect("a rank is running"), false.into()));
    let (mut future, waker) = (std::pin::pin!(future), Waker::from(task.clone()));
    let mut poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
    if let Poll::Ready(output) = poll() {
        return output;
    }
    while !task.1.load(Relaxed) {
        scheduler::park(Duration::MAX, Some(WOKEN));
    }
    let Poll::Ready(output) = poll() else { panic!("a task was woken before its operation had ended") };
    output
}

/// As [`block_on`], for a task that may also be woken to run a reduction of the program's.
pub fn block_on_with_callbacks<T>(future: impl Future<Output = T>) -> T {
    let task = Arc::new(Task(scheduler::current().expect("a rank is running"), false.into()));
    let (mut future, waker) = (std::pin::pin!(future), Waker::from(task.clone()));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        while !task.1.swap(false, Relaxed) {
            scheduler::park(Duration::MAX, Some(WOKEN));
        }
    }
}
