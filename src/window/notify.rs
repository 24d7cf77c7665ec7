//! The counters of notified puts. A counter rises after its put's data has arrived, with no flush between them.

use super::{
    control::{COUNTERS, spin},
    handle::Handle,
    state::Wait,
};
use crate::{Result, error::ensure};

/// The number of a counter that exists.
#[derive(Clone, Copy)]
pub(super) struct Counter(u8);

impl Counter {
    pub fn new(counter: usize) -> Result<Self> {
        ensure!(counter < COUNTERS, Argument, "there is no counter {}: a window has {COUNTERS}", counter as isize);
        Ok(Self(counter as u8))
    }

    /// Adds 1 at a target, after a put that went by stores or by the connection.
    pub fn notify(self, handle: &Handle, rank: usize, was_stored: bool) -> Result<()> {
        let target = &handle.targets.all[rank];
        let Some(control) = target.control().filter(|_| was_stored || target.data().is_some()) else {
            return handle.with_connection(rank, |connection, worker| connection.notify(worker, self.0));
        };
        control.notify(self.0.into());
        handle.wake(rank);
        Ok(())
    }

    pub fn poll(self, handle: &Handle) -> u64 {
        handle.engine.progress();
        handle.targets.own_control.notifications(self.0.into())
    }

    pub fn wait(self, handle: &Handle, count: u64) -> Result<()> {
        let is_reached = || handle.targets.own_control.notifications(self.0.into()) >= count;
        if is_reached() || handle.targets.methods.all_mapped && spin(is_reached) {
            return Ok(());
        }
        handle.wait_for_store(Wait::Notification(self.0.into(), count), |state, _| state.done_or_lost(is_reached()))
    }
}
