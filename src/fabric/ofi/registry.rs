//! The memory that is registered with the provider. Any thread may register, without the engine's lock.

#![allow(unsafe_code)]

use super::{call::call, family::Family, library::Library};
use crate::{
    Rank, Result,
    error::{ensure, error},
    fabric::{Access, LocalKey, Registrar, RemoteKey, verbs},
};
use partita_libfabric_sys as sys;
use rustix::{
    process::{Resource, getrlimit},
    thread::{CapabilitySet, capabilities},
};
use slab::Slab;
use std::{
    env,
    ffi::c_void,
    hash::{BuildHasher, RandomState},
    ptr::null_mut,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, RwLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

/// How often a key that is taken is drawn again.
const KEY_DRAWS: usize = 8;

/// The lengths from which a buffer is registered and not copied through slots, if the registration can be cached and if not.
const REGISTER_FROM_IF_CACHED: usize = 64 << 10;
const REGISTER_FROM: usize = 512 << 10;

/// The provider's name for local memory. It is null for memory that is not registered.
#[derive(Clone, Copy)]
pub struct Descriptor(pub *mut c_void);

// SAFETY: it is only passed back to the provider, which is thread-safe.
unsafe impl Send for Descriptor {}

impl Descriptor {
    pub const NONE: Self = Self(null_mut());
}

/// The objects that regions belong to.
pub struct Owners {
    pub domain: *mut sys::fid_domain,
    /// It is set if regions must be bound to the endpoint.
    pub endpoint: Option<*mut sys::fid_ep>,
}

// SAFETY: the domain is opened with `FI_THREAD_SAFE`.
unsafe impl Send for Owners {}
// SAFETY: as above.
unsafe impl Sync for Owners {}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Backend,
    Program,
}

struct Region {
    object: *mut sys::fid_mr,
    descriptor: Descriptor,
    owner: Owner,
    len: u64,
    /// The region is closed when this falls to 0.
    holders: u32,
}

// SAFETY: as for `Owners`.
unsafe impl Send for Region {}

/// Its atomics are counters that guard no other memory, so all their orderings are relaxed.
pub struct Registry {
    library: &'static Library,
    rank: Rank,
    /// It is `None` once the registry is closed. Each call into the provider holds it for reading.
    owners: RwLock<Option<Owners>>,
    /// A [`LocalKey`] is an index in this table.
    table: Mutex<Slab<Region>>,
    /// Whether the local buffer of a transfer must be registered.
    pub registers_local: bool,
    register_from: usize,
    can_be_cached: bool,
    /// Keys that this side chooses are random, since a key is all that a stranger would need on TCP.
    keys: RandomState,
    keys_drawn: AtomicU64,
    key_mask: u64,
    /// The bytes of the program's memory that may still be registered.
    allowance: AtomicU64,
    has_refused: AtomicBool,
}

/// Keeps a region open until it is dropped.
pub struct Hold {
    registry: Arc<Registry>,
    key: LocalKey,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.registry.deregister(self.key);
    }
}

impl Registry {
    /// # Safety
    /// The owners are open and thread-safe until [`Registry::close`] or [`Registry::abandon`] has returned.
    pub unsafe fn new(
        library: &'static Library,
        rank: Rank,
        family: Family,
        attributes: &sys::fi_domain_attr,
        owners: Owners,
        register_from: Option<usize>,
    ) -> Self {
        // Only rdma-core can tell that a fork leaves registered pages in place. A provider's own cache may use `userfaultfd`.
        let can_be_cached = family.locks_memory()
            && env::var_os("FI_MR_CACHE_MAX_COUNT").is_none_or(|count| count == "0")
            && verbs::load().is_ok_and(verbs::kernel_handles_fork);
        // Memory that cannot be registered is copied, but a connection cannot do without its locked pages.
        let is_exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
        let limit = getrlimit(Resource::Memlock).current.filter(|_| family.locks_memory() && !is_exempt);
        Self {
            library,
            rank,
            owners: RwLock::new(Some(owners)),
            table: Mutex::default(),
            registers_local: family.has_nic_rma() || attributes.mr_mode as u32 & sys::FI_MR_LOCAL != 0,
            register_from: register_from.unwrap_or(if can_be_cached { REGISTER_FROM_IF_CACHED } else { REGISTER_FROM }),
            can_be_cached,
            keys: RandomState::new(),
            keys_drawn: 0.into(),
            // Without its top bit, a key is none of those that `RemoteKey` reserves.
            key_mask: u64::MAX >> (65 - 8 * attributes.mr_key_size.clamp(2, 8)),
            allowance: limit.map_or(u64::MAX, |limit| limit / 2).into(),
            has_refused: false.into(),
        }
    }

    fn table(&self) -> MutexGuard<'_, Slab<Region>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn descriptor(&self, key: LocalKey) -> Option<Descriptor> {
        self.table().get(key.0 as usize).map(|region| region.descriptor)
    }

    /// Keeps a region open after it has been deregistered, for a transfer that cannot be stopped.
    pub fn hold(self: &Arc<Self>, key: LocalKey) -> Option<Hold> {
        self.table().get_mut(key.0 as usize)?.holders += 1;
        Some(Hold { registry: self.clone(), key })
    }

    /// Registers memory of the backend, until the registry is closed.
    ///
    /// # Safety
    /// The memory stays mapped until then, or for ever if the registry is abandoned.
    pub unsafe fn register_own(&self, base: *mut u8, len: usize, access: u32) -> Result<(Descriptor, RemoteKey)> {
        // SAFETY: by this function's contract.
        let (key, remote) = unsafe { self.open(base, len, access, Owner::Backend) }?;
        Ok((self.descriptor(key).unwrap_or(Descriptor::NONE), remote))
    }

    /// # Safety
    /// The memory stays mapped until it is deregistered.
    unsafe fn register_or_warn(&self, base: *mut u8, len: usize, access: u32) -> Option<(LocalKey, RemoteKey)> {
        let opened = match self.allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(len as u64)) {
            // SAFETY: by this function's contract.
            Ok(_) => unsafe { self.open(base, len, access, Owner::Program) }
                .inspect_err(|_| _ = self.allowance.fetch_add(len as u64, Relaxed)),
            Err(_) => Err(error!(Resources, "cannot register {len} bytes; raise the memlock limit with `ulimit -l`")),
        };
        let warn = |cause: &_| {
            let level = match (self.has_refused.swap(true, Relaxed), self.rank) {
                (false, Rank(0)) => log::Level::Warn,
                (false, _) => log::Level::Info,
                (true, _) => log::Level::Debug,
            };
            log::log!(level, "some memory is copied by the CPU, which is slower: {cause}");
        };
        opened.inspect_err(warn).ok()
    }

    /// # Safety
    /// The memory stays mapped until the region is closed.
    unsafe fn open(&self, base: *mut u8, len: usize, access: u32, owner: Owner) -> Result<(LocalKey, RemoteKey)> {
        let owners = self.owners.read().unwrap_or_else(PoisonError::into_inner);
        let Owners { domain, endpoint } = *owners.as_ref().ok_or_else(|| error!(Transport, "libfabric is closed"))?;
        let (mut object, mut code) = (null_mut::<sys::fid_mr>(), 0);
        // SAFETY: the owners are open while the lock is held. The region is used only once it is open.
        let (descriptor, key) = unsafe {
            for _ in 0..KEY_DRAWS {
                let key = self.keys.hash_one(self.keys_drawn.fetch_add(1, Relaxed)) & self.key_mask;
                let (base, access) = (base.cast(), access.into());
                code = call!((*domain).mr => reg(domain.cast(), base, len, access, 0, key, 0, &mut object, null_mut()));
                if code.unsigned_abs() != sys::FI_ENOKEY as usize {
                    break;
                }
            }
            if let (0, Some(endpoint)) = (code, endpoint) {
                let region = object.cast::<sys::fid>();
                code = match call!((*region).ops => bind(region, endpoint.cast(), 0)) {
                    0 => call!((*region).ops => control(region, sys::FI_ENABLE as i32, null_mut())),
                    failure => failure,
                };
                if code != 0 {
                    self.close_region(object);
                }
            }
            ensure!(code == 0, Resources, "cannot register {len} bytes: {}", self.library.failure(code));
            (Descriptor((*object).mem_desc), RemoteKey((*object).key))
        };
        let index = self.table().insert(Region { object, descriptor, owner, len: len as u64, holders: 1 });
        Ok((LocalKey(index as u64), key))
    }

    /// # Safety
    /// The region and its owners are open, and it is not used again.
    unsafe fn close_region(&self, object: *mut sys::fid_mr) {
        // SAFETY: by this function's contract.
        let code = unsafe { call!((*object).fid.ops => close(object.cast())) };
        if code != 0 {
            log::warn!("libfabric cannot end a registration: {}", self.library.failure(code));
        }
    }

    /// Closes all regions, and refuses new ones. It waits for the calls that are running.
    pub fn close(&self) {
        self.close_those(|_| true);
    }

    /// As [`Registry::close`], for an endpoint that stays open and keeps the backend's own memory.
    pub fn abandon(&self) {
        self.close_those(|region| region.owner == Owner::Program);
    }

    fn close_those(&self, is_chosen: fn(&Region) -> bool) {
        let mut owners = self.owners.write().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the table is empty once the owners are gone.
        self.table().drain().filter(is_chosen).for_each(|region| unsafe { self.close_region(region.object) });
        *owners = None;
    }
}

impl Registrar for Registry {
    unsafe fn register(&self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)> {
        const TARGET: u32 = sys::FI_READ | sys::FI_WRITE | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;
        // SAFETY: the caller keeps the memory mapped until it is deregistered.
        let keys = unsafe {
            match access {
                Access::Target => self.register_or_warn(base, len, TARGET),
                Access::Source if self.registers_local => {
                    self.register_or_warn(base, len, sys::FI_WRITE).map(|(key, _)| (key, RemoteKey::NONE))
                }
                Access::Source => None,
            }
        };
        Ok(keys.unwrap_or((LocalKey::NONE, RemoteKey::NONE)))
    }

    fn may_outlive_memory(&self) -> bool {
        self.can_be_cached
    }

    fn copy_limit(&self) -> usize {
        // A provider that needs no registration takes any buffer in place.
        if self.registers_local { self.register_from.saturating_sub(1) } else { usize::MAX }
    }

    fn room(&self) -> usize {
        self.allowance.load(Relaxed) as usize
    }

    fn deregister(&self, key: LocalKey) {
        let _open = self.owners.read().unwrap_or_else(PoisonError::into_inner);
        let (mut table, index) = (self.table(), key.0 as usize);
        let Some(region) = table.get_mut(index) else { return };
        region.holders -= 1;
        if region.holders == 0 {
            let region = table.remove(index);
            // Unpinning is slow, so it happens after the table has been unlocked.
            drop(table);
            // SAFETY: the table had the region, so the registry is not closed, and cannot be while the lock is held.
            unsafe { self.close_region(region.object) };
            self.allowance.fetch_add(region.len, Relaxed);
        }
    }
}
