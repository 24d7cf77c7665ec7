//! The share of the memlock limit that registrations of the program's and the engine's memory may take.
//!
//! Memory that is not registered is copied, but a connection cannot do without its locked pages. So part of the limit
//! is kept back for connections, which are made on first use.

use super::objects::{Domain, MEMLOCK_CURE, Owned, memlock_limit};
use crate::{Result, error::ensure};
use partita_ibverbs_sys::*;
use rustix::thread::{CapabilitySet, capabilities};
use std::{cell::Cell, rc::Rc};

/// What the backend and the driver lock for the shared queues and the staging slots, and the driver for a queue pair.
const SHARED_BYTES: u64 = 2 << 20;
const QUEUE_PAIR_BYTES: u64 = 96 << 10;

/// The bytes that may still be registered.
pub struct Allowance(Rc<Cell<u64>>);

/// A registration that counts against the [`Allowance`] until it is dropped.
pub struct Pinned {
    pub mr: Owned<ibv_mr>,
    bytes: u64,
    left: Rc<Cell<u64>>,
}

impl Allowance {
    /// Keeps back enough to connect to all `ranks` with rings of `ring_size`, but at most half of the limit.
    pub fn new(ranks: usize, ring_size: usize) -> Self {
        let is_exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
        let needed = SHARED_BYTES + ranks as u64 * (ring_size as u64 + QUEUE_PAIR_BYTES);
        let left = memlock_limit().filter(|_| !is_exempt).map_or(u64::MAX, |limit| limit - needed.min(limit / 2));
        Self(Rc::new(Cell::new(left)))
    }

    /// # Safety
    /// See [`Domain::register`].
    pub unsafe fn pin(&self, domain: &Domain, base: *mut u8, len: usize, access: ibv_access_flags) -> Result<Pinned> {
        let page = rustix::param::page_size();
        let bytes = (base.addr() % page + len).next_multiple_of(page) as u64;
        ensure!(
            bytes <= self.0.get(),
            Resources,
            "cannot register {} KiB: the memlock limit is {} KiB; {MEMLOCK_CURE}",
            len.div_ceil(1024),
            memlock_limit().unwrap_or(u64::MAX) >> 10
        );
        // SAFETY: the caller's promise.
        let mr = unsafe { domain.register(base, len, access) }.map_err(|failure| failure.error)?;
        self.0.set(self.0.get() - bytes);
        Ok(Pinned { mr, bytes, left: self.0.clone() })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.left.set(self.left.get() + self.bytes);
    }
}
