//! The buffers that pieces pass through. A file keeps a few, because new memory costs a page fault for each page.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Result, error::error};

/// An aggregator uses two buffers, and a third for a write with holes.
const KEPT: usize = 3;

/// Locks a mutex of this folder.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub(super) struct Stages(Mutex<Vec<Vec<u8>>>);

impl Stages {
    /// A buffer of at least `len` bytes, which hold anything.
    pub fn take(&self, len: usize) -> Result<Vec<u8>> {
        let mut kept = lock(&self.0);
        match kept.iter().rposition(|stage| stage.len() >= len) {
            Some(index) => Ok(kept.remove(index)),
            None => {
                kept.pop();
                bytemuck::allocation::try_zeroed_vec(len)
                    .map_err(|()| error!(Resources, "no memory for a file buffer of {len} bytes; lower cb_buffer_size"))
            }
        }
    }

    pub fn put_back(&self, stage: Vec<u8>) {
        let mut kept = lock(&self.0);
        if kept.len() < KEPT && !stage.is_empty() {
            kept.push(stage);
        }
    }

    /// Lends `work` a buffer of `len` bytes.
    pub fn with<R>(&self, len: usize, work: impl FnOnce(&mut [u8]) -> Result<R>) -> Result<R> {
        let mut stage = self.take(len)?;
        let result = work(&mut stage[..len]);
        self.put_back(stage);
        result
    }
}
