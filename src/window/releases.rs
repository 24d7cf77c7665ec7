//! The releases of this rank's lock that its engine makes on behalf of origins.

use super::{
    control::{Lock, RELEASED},
    targets::Targets,
};
use crate::{
    engine::{Route, SequenceNumber, Worker},
    fabric::Op,
};

#[derive(Default)]
pub(super) struct Releases {
    /// The tickets of shared locks that have overtaken. Each keeps its place in the queue, and is released in its turn.
    pub unused_tickets: Vec<u64>,
    /// The NIC's latest release, until it has landed.
    in_flight: Option<SequenceNumber>,
}

impl Releases {
    #[inline]
    pub fn release(&mut self, worker: &mut Worker, targets: &Targets, lock: Lock) {
        if targets.methods.nic_locks { self.by_nic(worker, targets, lock) } else { targets.own_control.release(lock) }
    }

    #[allow(unsafe_code)]
    fn by_nic(&mut self, worker: &mut Worker, targets: &Targets, lock: Lock) {
        let (route, at) = (Route::nic(worker.rank()), targets.all[targets.rank].address.control.at(RELEASED));
        // SAFETY: the word is among this rank's control words, which stay while a release is in flight.
        self.in_flight = Some(unsafe {
            worker.post(route, Op::Add { at, value: lock.step() });
            worker.post(route, Op::Flush)
        });
        worker.push();
    }

    /// Releases the unused tickets whose turn has come. Returns whether anything moved.
    pub fn advance(&mut self, worker: &mut Worker, targets: &Targets) -> bool {
        let has_landed = self.in_flight.take_if(|number| worker.is_complete(*number)).is_some();
        let released = targets.own_control.released();
        let due = self.unused_tickets.extract_if(.., |ticket| Lock::Shared.admits(*ticket, released)).count();
        (0..due).for_each(|_| self.release(worker, targets, Lock::Shared));
        has_landed || due > 0
    }

    #[inline]
    pub fn are_pending(&self) -> bool {
        self.are_in_flight() || !self.unused_tickets.is_empty()
    }

    #[inline]
    pub fn are_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }
}
