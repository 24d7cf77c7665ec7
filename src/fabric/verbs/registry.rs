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
    /// The flag for relaxed ordering, or 0.
    relaxed: ibv_access_flags,
    /// The second NIC, and the length from which memory is registered there too. Its rkey is the upper half of a
    /// [`RemoteKey`], which is 0 if there is none.
    rail: Option<(Arc<Domain>, usize)>,
}

/// A memory region that counts against the allowance until it is dropped.
struct Registration {
    mr: Mr,
    _charge: Charge,
    on_rail: Option<(Mr, Charge)>,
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

/// AMD's processors reach a NIC's full bandwidth only with relaxed ordering.
fn is_amd() -> bool {
    // The register holds the start of "AuthenticAMD".
    #[cfg(target_arch = "x86_64")]
    return std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth";
    #[cfg(not(target_arch = "x86_64"))]
    false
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
        let relaxed = if options.relaxed_ordering.unwrap_or_else(is_amd) { IBV_ACCESS_RELAXED_ORDERING } else { 0 };
        Self {
            domain,
            rank: job.rank,
            max_len,
            copy_limit: options.stage_limit.0,
            remote_access,
            allowance,
            refusals,
            table,
            relaxed,
            rail: None,
        }
    }

    /// Registers memory of at least `from` bytes with a second NIC too.
    pub fn add_rail(&mut self, domain: Arc<Domain>, from: usize) {
        self.rail = Some((domain, from));
    }

    /// The lkey of a registration on the second NIC.
    pub fn key_on_rail(&self, key: LocalKey) -> Option<u32> {
        let table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        Some(table.get((key.0 >> 32) as usize)?.on_rail.as_ref()?.0.lkey)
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
        let on_rail = self.rail.as_ref().filter(|(_, from)| len >= *from).and_then(|(domain, _)| {
            self.allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).ok()?;
            let charge = Charge { bytes, allowance: self.allowance.clone() };
            // SAFETY: as above.
            Some((unsafe { domain.register(base, len, access & !IBV_ACCESS_REMOTE_ATOMIC) }.ok()?, charge))
        });
        Ok(Registration { mr, _charge, on_rail })
    }

    /// Registers memory with the flags `open` if peers may reach it. A source is only read, so it may be relaxed.
    ///
    /// # Safety
    /// See [`Registrar::register`].
    unsafe fn add(&self, base: *mut u8, len: usize, access: Access, open: u32) -> Result<(LocalKey, RemoteKey)> {
        let is_open = access == Access::Target;
        // SAFETY: both functions have the same contract.
        match unsafe { self.pin(base, len, if is_open { IBV_ACCESS_LOCAL_WRITE | open } else { self.relaxed }) } {
            Ok(registration) => {
                let Mr { lkey, rkey, .. } = registration.mr;
                let on_rail = registration.on_rail.as_ref().map_or(0, |(mr, _)| u64::from(mr.rkey));
                let index = self.table.lock().unwrap_or_else(PoisonError::into_inner).insert(registration);
                let remote = if is_open { RemoteKey(on_rail << 32 | u64::from(rkey)) } else { RemoteKey::NONE };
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
}

impl Registrar for Registry {
    unsafe fn register(&self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)> {
        // SAFETY: both functions have the same contract.
        unsafe { self.add(base, len, access, self.remote_access) }
    }

    /// Whatever tells of a write into such memory arrives in memory without relaxed ordering, and so cannot overtake it.
    unsafe fn register_data(&self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)> {
        // SAFETY: both functions have the same contract.
        unsafe { self.add(base, len, access, IBV_ACCESS_REMOTE_WRITE | self.relaxed) }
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
