//! Sends that follow each other closely share packets, on a network where each packet costs a system call.
//!
//! The first sends of a burst leave at once. After those, a packet leaves whenever the burst has doubled, so at most half of
//! it is held. A held send ends in the next pass, which also sends its packet: a wait, a test or the progress thread makes that pass.

use crate::{
    Rank,
    engine::{Completion, Request, Status, Worker},
};
use std::{sync::Arc, time::Duration};

/// So many sends of a burst leave one by one.
const ALONE: u32 = 4;
/// A longer time between two sends ends a burst.
const GAP: Duration = Duration::from_micros(30);

#[derive(Default)]
pub(super) struct Burst {
    /// The peer and the time of the last send, and the sends to that peer in a row.
    last: Option<(Rank, Duration, u32)>,
    held: Vec<Arc<Completion>>,
}

impl Burst {
    /// Pushes the message that was just posted, or says that it is held. `now` gives the time.
    #[inline(never)]
    pub fn holds(&mut self, worker: &mut Worker, peer: Rank, now: impl Fn() -> Duration) -> bool {
        if self.last.is_none() {
            // The usual send does not wait for the clock.
            worker.push();
            self.last = Some((peer, now(), 1));
            return false;
        }
        let mut time = now();
        let before = self.last.filter(|&(rank, then, _)| rank == peer && time < then + GAP);
        let sends = before.map_or(1, |(.., sends)| sends.wrapping_add(1));
        let holds = sends > ALONE && !sends.is_power_of_two();
        if holds {
            worker.arm_handover();
        } else {
            worker.push();
            self.release(worker);
            time = now();
        }
        self.last = Some((peer, time, sends));
        holds
    }

    /// The request of a held send that would otherwise be done.
    #[inline(never)]
    pub fn request(&mut self) -> Request {
        Request::Pending(self.held.push_mut(Completion::new()).clone())
    }

    /// Ends the burst, in a pass. True if any send was held.
    #[inline]
    pub fn end(&mut self, worker: &mut Worker) -> bool {
        self.last = None;
        self.is_busy() && {
            self.release(worker);
            true
        }
    }

    fn release(&mut self, worker: &mut Worker) {
        self.held.drain(..).for_each(|send| send.finish(worker, Status::default()));
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.held.is_empty()
    }
}
