//! Making and ending registrations.
//!
//! Registering has two steps. *Pinning* gets the network's keys, which on verbs takes a system call and time for each
//! page. *Exposing* enters the memory in the fabric's table and finds it in the heap, which is quick. Only the second
//! needs the engine's lock, if the backend has a [`Registrar`](crate::fabric::Registrar).
//!
//! Memory that lives long, such as a window, has a registration of its own, which ends with it. The buffer of one
//! operation takes a [`Lease`] instead. A backend without a registrar registers quickly, and has no cache.

#![allow(unsafe_code)]

use super::cache::{Cache, Lease, RegistrationCounts};
use crate::{
    Result,
    config::Settings,
    fabric::{Access, Fabric, Local, LocalKey, Remote, RemoteKey, TransportId},
};
use std::sync::Arc;

/// Registered memory. It must be given back with [`super::Memory::deregister`].
#[derive(Debug)]
pub struct Region {
    pub local: Local,
    /// Of use to peers only if the memory was registered as [`Access::Target`].
    pub remote: Remote,
    /// `None` if the registration is the region's own.
    lease: Option<Lease>,
}

// SAFETY: it describes memory and does not touch it.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

/// Memory that has been through [`Registry::pin`], and has yet to be exposed.
pub struct Pinned {
    base: *mut u8,
    len: usize,
    access: Access,
    /// `None` if the backend has to register it under the lock.
    keys: Option<(LocalKey, RemoteKey)>,
}

/// Enters memory in the fabric's table if peers are to reach it, and gives its first byte.
///
/// # Safety
/// What peers reach of it stays valid until it is withdrawn.
#[inline]
unsafe fn describe(fabric: &mut Fabric, Local { ptr, len, .. }: Local, access: Access, network: RemoteKey) -> Remote {
    let (software, shared) = match access {
        Access::Source => (RemoteKey::NONE, None),
        // SAFETY: by this function's contract.
        Access::Target => (unsafe { fabric.regions().insert(ptr, len) }, fabric.heap().offset_of(ptr, len)),
    };
    let shared = shared.unwrap_or(Remote::PRIVATE);
    Remote { base: ptr.expose_provenance() as u64, offset: 0, network, software, shared }
}

/// A rank's way to register memory. A clone serves the threads that do not hold the engine's lock.
#[derive(Clone)]
pub struct Registry {
    /// `None` unless the network backend has a [`Registrar`](crate::fabric::Registrar).
    cache: Option<Arc<Cache>>,
    copy_limit: usize,
}

impl Registry {
    pub fn new(fabric: &Fabric, settings: &Settings) -> Self {
        let registrar = fabric.network().and_then(|network| network.registrar());
        Self {
            cache: registrar.as_ref().map(|registrar| Cache::new(registrar, &settings.memory)),
            copy_limit: registrar.map_or(usize::MAX, |registrar| registrar.copy_limit()),
        }
    }

    #[inline]
    fn cache(&self) -> Option<&Arc<Cache>> {
        self.cache.as_ref().filter(|cache| cache.is_open())
    }

    /// Whether registering with the network is so slow that an operation should take a [`Lease`] instead.
    #[inline]
    pub fn is_slow(&self) -> bool {
        self.cache.is_some()
    }

    /// Whether an operation's local buffer of this length is left unregistered.
    #[inline]
    pub fn copies(&self, len: usize) -> bool {
        len <= self.copy_limit
    }

    /// All are 0 unless registering [is slow](Registry::is_slow).
    pub fn counts(&self) -> RegistrationCounts {
        self.cache.as_ref().map(|cache| cache.counts()).unwrap_or_default()
    }

    /// A lease on memory that is lent to an operation, if a registration of it exists. It is quick.
    pub fn find(&self, memory: Local, access: Access) -> Option<Lease> {
        self.cache()?.find(memory, access)
    }

    /// A lease on `memory`, which is not empty. It may have to register, so the caller does not hold the engine's lock.
    /// If the memory cannot be registered, the lease has no key, and the backend copies.
    ///
    /// # Safety
    /// The memory stays valid for `access` while the lease lives.
    pub unsafe fn lease(&self, memory: Local, access: Access) -> Lease {
        // SAFETY: by this function's contract.
        self.cache().map_or(Lease::refused(memory.ptr.addr()), |cache| unsafe { cache.lease(memory, access) })
    }

    /// Lets operations on any part of a region for [`Access::Target`] use its registration. The library itself must own the
    /// memory, since a program may free its own before it frees the object that has registered it.
    pub fn offer(&self, Region { local, remote, .. }: &Region) {
        if let Some(cache) = self.cache().filter(|_| local.key != LocalKey::NONE) {
            cache.offer(*local, remote.network);
        }
    }

    /// Ends the registrations of memory that has been unmapped, and others that are of no more use. It may be slow.
    pub fn tidy(&self) {
        self.cache().inspect(|cache| cache.tidy());
    }

    /// Keeps the present leases' registrations from outlasting them, because a lost peer may have their keys.
    pub fn revoke_leases(&self) {
        self.cache().inspect(|cache| cache.revoke());
    }

    /// The first step of registering. Without `network`, only peers with mapped memory can reach the region.
    ///
    /// # Safety
    /// The memory stays valid for `access` until it is deregistered.
    #[inline]
    pub unsafe fn pin(&self, base: *mut u8, len: usize, access: Access, network: bool) -> Result<Pinned> {
        let keys = match network && len > 0 {
            // SAFETY: by this function's contract.
            true => self.cache().map(|cache| unsafe { cache.register(Local::new(base, len), access) }).transpose()?,
            false => Some((LocalKey::NONE, RemoteKey::NONE)),
        };
        Ok(Pinned { base, len, access, keys })
    }

    /// The second step of registering.
    pub fn expose(&self, fabric: &mut Fabric, Pinned { base, len, access, keys }: Pinned) -> Result<Region> {
        let (key, network) = match (keys, fabric.backend(TransportId::Network)) {
            // SAFETY: the caller of `pin` has lent the memory.
            (None, Some(backend)) => unsafe { backend.register(base, len, access)? },
            _ => keys.unwrap_or((LocalKey::NONE, RemoteKey::NONE)),
        };
        // SAFETY: as above.
        let remote = unsafe { describe(fabric, Local::new(base, len), access, network) };
        Ok(Region { local: Local { ptr: base, len, key }, remote, lease: None })
    }

    /// See [`super::Memory::expose`].
    ///
    /// # Safety
    /// The memory stays valid for `access` until it is deregistered.
    pub(super) unsafe fn expose_leased(fabric: &mut Fabric, memory: Local, access: Access, lease: Lease) -> Region {
        // Some networks count offsets from the registration's first byte, so the place does too.
        let before = memory.ptr.addr() - lease.start;
        let from_start = Local::new(memory.ptr.wrapping_sub(before), before + memory.len);
        // SAFETY: peers are told of the buffer alone, and reach nothing before it.
        let remote = unsafe { describe(fabric, from_start, access, lease.remote_key) }.at(before);
        Region { local: Local { key: lease.key(), ..memory }, remote, lease: Some(lease) }
    }

    /// Both steps of registering, for a caller that holds the lock.
    ///
    /// # Safety
    /// See [`Registry::pin`].
    pub unsafe fn register(&self, fabric: &mut Fabric, memory: Local, access: Access, network: bool) -> Result<Region> {
        // SAFETY: by this function's contract.
        self.expose(fabric, unsafe { self.pin(memory.ptr, memory.len, access, network) }?)
    }

    /// The first step of deregistering. Returns the key that is left for [`Registry::unpin`], if any is.
    #[must_use]
    pub fn withdraw(&self, fabric: &mut Fabric, Region { local, remote, lease }: Region) -> Option<LocalKey> {
        if remote.software != RemoteKey::NONE {
            fabric.regions().remove(remote.software);
        }
        let key = Some(local.key).filter(|&key| key != LocalKey::NONE && lease.is_none())?;
        if let Some(cache) = self.cache() {
            cache.withdraw(local);
            return Some(key);
        }
        fabric.backend(TransportId::Network)?.deregister(key);
        None
    }

    /// The second step of deregistering, after which no peer reaches the memory.
    pub fn unpin(&self, key: LocalKey) {
        self.cache().inspect(|cache| cache.deregister(key));
    }

    /// Both steps of deregistering, for a caller that holds the lock.
    pub fn deregister(&self, fabric: &mut Fabric, region: Region) {
        self.withdraw(fabric, region).inspect(|&key| self.unpin(key));
    }
}
