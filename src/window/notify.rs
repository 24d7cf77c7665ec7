//! Notified put: the data, and then one more on a counter of the target, with no flush between them.

use super::{
    Place, Window,
    control::{COUNTERS, Control, counter_offset, soon},
    protocol::Wait,
    wire::{Head, Kind},
};
use crate::{Result, datatype::Source, error::ensure, fabric::Op};

fn check_counter(counter: usize) -> Result<()> {
    ensure!(counter < COUNTERS, Argument, "there is no counter {}: a window has {COUNTERS}", counter as isize);
    Ok(())
}

impl Window {
    /// As [`Window::put`], and adds 1 to a counter of the target once the data is there. It leaves at once.
    ///
    /// # Safety
    /// As for [`Window::put`].
    pub unsafe fn put_notify(&self, from: &Source, place: Place<'_>, counter: usize) -> Result<()> {
        check_counter(counter)?;
        // SAFETY: by this function's contract.
        let was_stored = unsafe { self.put_slowly(from, &place)? };
        let target = &self.members.targets[place.target];
        if let Some(control) = target.control().filter(|_| was_stored || !target.data().is_null()) {
            control.notify(counter);
            self.signal_waiter(place.target);
            return Ok(());
        }
        self.with_link(place.target, |link, worker| {
            if link.has_messages() {
                let mut head = Head::new(Kind::Notify);
                head.mode = counter as u8;
                link.send(worker, head, None, &[], None);
            } else {
                let at =
                    target.card.control.at(counter_offset(counter, self.routes.nic && worker.is_network(link.rank)));
                // SAFETY: the word is the target's.
                unsafe { link.post(worker, false, Op::Add { at, value: 1 }) };
            }
            // The target may take the data and detach its memory.
            link.table.doubt();
            worker.push();
        })
    }

    fn own_control(&self, counter: usize) -> Result<Control> {
        check_counter(counter)?;
        Ok(self.members.targets[self.rank()].control().expect("a rank maps its own words"))
    }

    /// Makes progress, and gives the notified puts that have arrived on a counter since the window was made. Their data
    /// can be read.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        let control = self.own_control(counter)?;
        self.engine.progress();
        Ok(control.notifications(counter))
    }

    /// Waits until a counter has reached `count`.
    pub fn wait_notifications(&self, counter: usize, count: u64) -> Result<()> {
        let control = self.own_control(counter)?;
        let is_reached = || control.notifications(counter) >= count;
        if if self.routes.all_mapped { soon(is_reached) } else { is_reached() } {
            return Ok(());
        }
        self.watch(Wait::Notification { counter, count }, |state, _| {
            if is_reached() { Ok(Some(())) } else { state.check().map(|()| None) }
        })
    }
}
