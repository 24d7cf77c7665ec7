//! A time limit for blocking calls.

use partita::{Communicator, Error, ErrorKind, raw::Rank};
use std::{
    sync::{
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

/// How many times the watchdog looks within one timeout.
const LOOKS: u32 = 10;

/// Tells the watchdog that the work advances.
pub struct Heartbeat(AtomicBool);

impl Heartbeat {
    pub fn beat(&self) {
        self.0.store(true, Relaxed);
    }
}

pub fn silence(timeout: Duration) -> Error {
    Error::new(ErrorKind::Transport, format_args!("no answer within {timeout:?}"))
}

/// Gives up `peers`, which ends every operation with them in `error`.
pub fn give_up(world: &Communicator, peers: &[usize], error: &Error) {
    let engine = world.raw().engine();
    engine.with_worker(|worker| peers.iter().for_each(|&peer| worker.lose(Rank(peer as u32), error.clone())));
    engine.progress();
}

/// Runs `work`, and gives `peers` up if it goes without a heartbeat for `timeout`.
pub fn watch<R>(world: &Communicator, peers: &[usize], timeout: Duration, work: impl FnOnce(&Heartbeat) -> R) -> R {
    let heartbeat = &Heartbeat(AtomicBool::new(false));
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut missed = 0;
            while ended.recv_timeout(timeout / LOOKS) == Err(RecvTimeoutError::Timeout) {
                missed = if heartbeat.0.swap(false, Relaxed) { 0 } else { missed + 1 };
                if missed == LOOKS {
                    return give_up(world, peers, &silence(timeout));
                }
            }
        });
        work(heartbeat)
    })
}
