//! The buffers of buffered sends.
//!
//! The attached memory is never written. Each message in flight is copied to the heap, and counted against its size.

use std::{collections::VecDeque, sync::Mutex};

use crate::{
    engine::Request as Started,
    mpi::{prelude::*, process},
};

#[derive(Default)]
pub struct Attachment(Mutex<Option<Attached>>);

struct Attached {
    buffer: Buffer,
    size: usize,
    /// The sum of the sizes in `sends`.
    used: usize,
    /// The sends in flight and their sizes, roughly in the order of their start.
    sends: VecDeque<(Started, usize)>,
    /// When `sends` grows to this length, all of them are checked, so that those that are done do not pile up.
    sweep_at: usize,
}

impl Attached {
    fn has_room(&self, bytes: usize) -> bool {
        self.buffer == MPI_BUFFER_AUTOMATIC || self.used + bytes <= self.size
    }

    /// Forgets sends that are done until there is room for `bytes`, and says whether there is.
    ///
    /// It searches from both ends, so that many sends that wait for a slow receiver do not slow down the others.
    fn make_room(&mut self, bytes: usize) -> bool {
        while let Some((_, bytes)) = self.sends.pop_front_if(|(send, _)| send.is_done()) {
            self.used -= bytes;
        }
        if self.sends.len() >= self.sweep_at {
            self.sends.retain(|(send, _)| !send.is_done());
            self.used = self.sends.iter().map(|(_, bytes)| bytes).sum();
            self.sweep_at = 2 * self.sends.len() + 16;
        }
        let mut pending = 0;
        while !self.has_room(bytes) && pending < self.sends.len() {
            let index = if pending % 2 == 0 { self.sends.len() - 1 - pending / 2 } else { pending / 2 };
            if self.sends[index].0.is_done() {
                self.used -= self.sends.remove(index).map_or(0, |(_, bytes)| bytes);
            } else {
                pending += 1;
            }
        }
        self.has_room(bytes)
    }
}

impl Attachment {
    pub fn attach(&self, buffer: Buffer, size: impl Int) -> Result {
        let size = if buffer == MPI_BUFFER_AUTOMATIC { 0 } else { size.natural("the size of the buffer")? };
        let mut attached = lock(&self.0);
        ensure!(attached.is_none(), MPI_ERR_BUFFER, "a buffer is attached already; detach it first");
        *attached = Some(Attached { buffer, size, used: 0, sends: VecDeque::new(), sweep_at: 0 });
        Ok(())
    }

    pub fn detach<N: Int>(&self, address: OpaqueOut, size: Out<N>) -> Result {
        self.flush();
        let mut attached = lock(&self.0);
        address.set(attached.as_ref().map_or(MPI_BOTTOM, |attached| attached.buffer))?;
        size.set(N::or_undefined(Some(attached.as_ref().map_or(0, |attached| attached.size))))?;
        *attached = None;
        Ok(())
    }

    pub fn is_attached(&self) -> bool {
        lock(&self.0).is_some()
    }

    /// The sends that are in the buffer now.
    pub fn sends(&self) -> Vec<Started> {
        lock(&self.0).iter().flat_map(|attached| &attached.sends).map(|(send, _)| send.clone()).collect()
    }

    pub fn flush(&self) {
        if let Ok(engine) = process::engine() {
            self.sends().iter().for_each(|send| engine.wait_until(|| send.is_done()));
        }
    }

    /// Runs `send`, which copies and sends a message of `bytes`, if there is room for it.
    pub fn admit(&self, bytes: usize, send: impl FnOnce() -> Result<Started>) -> Result<Started> {
        let mut attached = lock(&self.0);
        if attached.as_mut().is_some_and(|attached| !attached.make_room(bytes)) {
            // Progress may run the program's code, so the lock is released for it.
            drop(attached);
            process::engine()?.catch_up();
            attached = lock(&self.0);
        }
        let Some(attached) = &mut *attached else {
            return Err(failure!(MPI_ERR_BUFFER, "a buffered send needs a buffer: call MPI_Buffer_attach"));
        };
        let (fits, size, used) = (attached.make_room(bytes), attached.size, attached.used);
        ensure!(
            fits,
            MPI_ERR_BUFFER,
            "no room for {bytes} bytes: the attached buffer has {size}, and {used} are in use"
        );
        let started = send()?;
        attached.used += bytes;
        attached.sends.push_back((started.clone(), bytes));
        Ok(started)
    }
}
