//! The registration of a send's buffer, which is made while the ready to send travels and the receiver makes its own.

#![allow(unsafe_code)]

use super::buffer::SendBuffer;
use crate::{Rank, engine::Worker, fabric::Access, memory::Lease};
use std::any::Any;

/// How a send that has to wait for its receiver comes by the registration of its buffer.
pub enum SourceLease {
    /// It has one, or needs none because the data is copied.
    Ready(Option<Lease>),
    /// A task has to make it: see [`lease_in_task`].
    Missing,
}

/// Looks for a registration of `data`, if writing it to `peer` needs one.
#[inline]
pub fn find(worker: &mut Worker, peer: Rank, data: &SendBuffer) -> SourceLease {
    let is_copied = worker.memory().registry.copies(data.len()) || !worker.capabilities(peer).needs_registration;
    let Some(bytes) = data.contiguous().filter(|_| !is_copied) else { return SourceLease::Ready(None) };
    // The look-up makes a system call, which what has been posted need not wait for.
    worker.push();
    let found = worker.memory().registry.find(bytes.local(), Access::Source);
    found.map_or(SourceLease::Missing, |lease| SourceLease::Ready(Some(lease)))
}

/// Registers `data` without the lock. `then` gets the result, and the protocol of type `P`. The send must not end before that.
pub fn lease_in_task<P: Any>(
    worker: &mut Worker,
    data: SendBuffer,
    then: impl FnOnce(&mut P, &mut Worker, Option<Lease>) + Send + 'static,
) {
    let registry = worker.memory().registry.clone();
    // SAFETY: the buffer is lent until its send ends, which drops the lease first.
    let lease = move || data.contiguous().map(|bytes| unsafe { registry.lease(bytes.local(), Access::Source) });
    worker.run_unlocked(lease, then);
}
