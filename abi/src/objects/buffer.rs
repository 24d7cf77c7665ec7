//! The buffers of buffered sends.
//!
//! An attached buffer is an allowance: each message in flight is copied to the heap and counted against it.

use std::{collections::VecDeque, sync::Mutex};

use super::request::Started;
use crate::{lifecycle, prelude::*};

#[derive(Default)]
pub struct Attachment(Mutex<Option<Attached>>);

struct Attached {
    buffer: Buffer,
    size: usize,
    /// The sum of the sizes in `sends`.
    used: usize,
    sends: VecDeque<(Started, usize)>,
}

impl Attached {
    fn has_room(&self, bytes: usize) -> bool {
        self.buffer == MPI_BUFFER_AUTOMATIC || self.used + bytes <= self.size
    }
}

impl Attachment {
    pub fn attach(&self, buffer: Buffer, size: impl Int) -> Result {
        let size = if buffer == MPI_BUFFER_AUTOMATIC { 0 } else { size.natural("the size of the buffer")? };
        let mut attached = lock(&self.0);
        ensure!(attached.is_none(), MPI_ERR_BUFFER, "a buffer is attached already; detach it first");
        *attached = Some(Attached { buffer, size, used: 0, sends: VecDeque::new() });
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
        if let Ok(engine) = lifecycle::engine() {
            self.sends().iter().for_each(|send| engine.wait_until(|| send.is_done()));
        }
    }

    /// Runs `send`, which copies and sends a message of `bytes`, if there is room for it.
    pub fn admit(&self, bytes: usize, send: impl FnOnce() -> Result<Started>) -> Result<Started> {
        let mut attached = lock(&self.0);
        let Some(attached) = &mut *attached else {
            return Err(failure!(MPI_ERR_BUFFER, "a buffered send needs a buffer: call MPI_Buffer_attach"));
        };
        while let Some((_, bytes)) = attached.sends.pop_front_if(|(send, _)| send.is_done()) {
            attached.used -= bytes;
        }
        if !attached.has_room(bytes) {
            lifecycle::engine()?.catch_up();
            attached.sends.retain(|(send, _)| !send.is_done());
            attached.used = attached.sends.iter().map(|(_, bytes)| bytes).sum();
        }
        let (size, used) = (attached.size, attached.used);
        ensure!(
            attached.has_room(bytes),
            MPI_ERR_BUFFER,
            "no room for {bytes} bytes: the attached buffer has {size}, and {used} are in use"
        );
        let started = send()?;
        attached.used += bytes;
        attached.sends.push_back((started.clone(), bytes));
        Ok(started)
    }
}
