//! Registrations of the program's and the engine's memory. Any thread may make them, without the engine's lock.
//!
//! Memory that cannot be registered is copied instead, but a connection cannot work without its locked pages. So these
//! registrations get only an allowance from the memlock limit, and the rest is kept for connections that are made later.

#![allow(unsafe_code)]

use super::{
    failure::{Failure, MEMLOCK_CURE, memlock_limit},
    ibv::{Domain, Mr},
    survey,
};
use crate::{
    Rank, Result,
    config::sections::verbs::Verbs as Options,
    error::{ensure, error},
    fabric::{Access, Identity, LocalKey, Registrar, RemoteKey},
};
use partita_ibverbs_sys::*;
use rustix::thread::{CapabilitySet, capabilities};
use slab::Slab;
use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicU64, Ordering::Relaxed},
};

/// The memory that is locked for the shared queues and the staging slots.
const SHARED_BYTES: u64 = 2 << 20;

/// The memory that a driver locks for one queue pair.
const QUEUE_PAIR_BYTES: u64 = 96 << 10;

/// Its atomics are counters that guard no other memory, so all their orderings are relaxed.
pub struct Registry {
    domain: Arc<Domain>,
    rank: Rank,
    /// The device's limit for one registration.
    max_len: u64,
    copy_limit: usize,
    /// What peers may do to memory that is open to them.
    pub remote_access: ibv_access_flags,
    /// The bytes that may still be registered.
    allowance: Arc<AtomicU64>,
    refusals: AtomicU64,
    /// A [`LocalKey`] holds the index in this table in its upper half, and the lkey in its lower half.
    table: Mutex<Slab<Registration>>,
}

/// A memory region that counts against the allowance until it is dropped.
struct Registration {
    mr: Mr,
    _charge: Charge,
}

struct Charge {
    bytes: u64,
    allowance: Arc<AtomicU64>,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.allowance.fetch_add(self.bytes, Relaxed);
    }
}

impl Registry {
    /// Keeps back enough to connect to all ranks but at most half of the limit.
    pub fn new(domain: Arc<Domain>, job: &Identity, options: &Options, max_len: u64, atomics: bool) -> Self {
        let is_exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
        let needed = SHARED_BYTES + job.size as u64 * (options.ring_size.0 as u64 + QUEUE_PAIR_BYTES);
        let left = memlock_limit().filter(|_| !is_exempt).map_or(u64::MAX, |limit| limit - needed.min(limit / 2));
        let remote_access =
            IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | if atomics { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        let (allowance, refusals, table) = (Arc::new(left.into()), 0.into(), Mutex::default());
        let copy_limit = options.stage_limit.0;
        Self { domain, rank: job.rank, max_len, copy_limit, remote_access, allowance, refusals, table }
    }

    /// How many calls of [`Registrar::register`] have returned no keys.
    pub fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }

    /// # Safety
    /// See [`Registrar::register`].
    unsafe fn pin(&self, base: *mut u8, len: usize, access: ibv_access_flags) -> Result<Registration> {
        let (device, most, page) = (&self.domain.device, self.max_len, rustix::param::page_size());
        ensure!(
            len as u64 <= most,
            Resources,
            "cannot register {len} bytes: {device} takes at most {most} in one piece"
        );
        let bytes = (base.addr() % page + len).next_multiple_of(page) as u64;
        self.allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).map_err(|_| {
            let (wanted, limit) = (len.div_ceil(1024), memlock_limit().unwrap_or(u64::MAX) >> 10);
            error!(Resources, "cannot register {wanted} KiB: the memlock limit is {limit} KiB; {MEMLOCK_CURE}")
        })?;
        let _charge = Charge { bytes, allowance: self.allowance.clone() };
        // SAFETY: by this function's contract.
        let mr = unsafe { self.domain.register(base, len, access) }.map_err(Failure::into_error)?;
        Ok(Registration { mr, _charge })
    }
}

impl Registrar for Registry {
    unsafe fn register(&self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)> {
        let is_open = access == Access::Target;
        // SAFETY: both functions have the same contract.
        match unsafe { self.pin(base, len, if is_open { IBV_ACCESS_LOCAL_WRITE | self.remote_access } else { 0 }) } {
            Ok(registration) => {
                let Mr { lkey, rkey, .. } = registration.mr;
                let index = self.table.lock().unwrap_or_else(PoisonError::into_inner).insert(registration);
                let remote = if is_open { RemoteKey(rkey.into()) } else { RemoteKey::NONE };
                Ok((LocalKey((index as u64) << 32 | u64::from(lkey)), remote))
            }
            Err(cause) => {
                let level = match (self.refusals.fetch_add(1, Relaxed), self.rank) {
                    (0, Rank(0)) => log::Level::Warn,
                    (0, _) => log::Level::Info,
                    _ => log::Level::Debug,
                };
                log::log!(level, "some memory is copied by the CPU, which is slower: {cause}");
                Ok((LocalKey::NONE, RemoteKey::NONE))
            }
        }
    }

    fn deregister(&self, key: LocalKey) {
        if key != LocalKey::NONE {
            let registration = self.table.lock().unwrap_or_else(PoisonError::into_inner).remove((key.0 >> 32) as usize);
            // Unpinning is slow, so it happens after the table has been unlocked.
            drop(registration);
        }
    }

    fn may_outlive_memory(&self) -> bool {
        survey::load().is_ok_and(survey::kernel_handles_fork)
    }

    fn copy_limit(&self) -> usize {
        self.copy_limit
    }

    fn room(&self) -> usize {
        self.allowance.load(Relaxed) as usize
    }
}
