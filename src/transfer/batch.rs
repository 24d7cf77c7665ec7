//! Lets sends that follow each other closely share packets, on an endpoint where each packet costs a system call.
//!
//! The first sends of a burst leave at once. After those, a packet leaves whenever the burst has doubled, so at most half
//! of it is held. A held send completes in the next pass of the engine, which also sends its packet. A wait, a test or the
//! progress thread makes that pass.

use crate::{
    Rank,
    engine::{Completion, Request, Status, Worker},
};
use std::{sync::Arc, time::Duration};

/// This many sends at the start of a burst leave one by one.
const UNBATCHED: u32 = 4;
/// A longer time between two sends ends a burst.
const GAP: Duration = Duration::from_micros(30);

/// The current burst of sends.
#[derive(Default)]
pub struct Batch {
    /// The peer and the time of the last send, and the number of sends to that peer in a row.
    last: Option<(Rank, Duration, u32)>,
    held: Vec<Arc<Completion>>,
}

impl Batch {
    /// Pushes or holds the send that was just posted, and gives its request, which stays pending while the send is held.
    #[inline(never)]
    pub fn add(&mut self, worker: &mut Worker, peer: Rank, request: Request, now: impl Fn() -> Duration) -> Request {
        if self.last.is_none() {
            // A single send leaves before the clock is read.
            worker.push();
            self.last = Some((peer, now(), 1));
            return request;
        }
        let time = now();
        let before = self.last.filter(|&(rank, then, _)| rank == peer && time < then + GAP);
        let sends = before.map_or(1, |(.., sends)| sends.wrapping_add(1));
        if sends <= UNBATCHED || sends.is_power_of_two() {
            worker.push();
            self.release(worker);
            self.last = Some((peer, now(), sends));
            return request;
        }
        worker.hints().arm_handover();
        self.last = Some((peer, time, sends));
        match request {
            Request::Done(_) => Request::Pending(self.held.push_mut(Completion::new()).clone()),
            pending => pending,
        }
    }

    /// Ends the burst, in a pass of the engine. True if any send was held.
    #[inline]
    pub fn end(&mut self, worker: &mut Worker) -> bool {
        self.last = None;
        !self.is_empty() && {
            self.release(worker);
            true
        }
    }

    fn release(&mut self, worker: &mut Worker) {
        self.held.drain(..).for_each(|send| send.finish(worker, Status::default()));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }
}
