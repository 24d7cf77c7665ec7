//! Making and ending registrations.
//!
//! Registering has two steps. *Pinning* gets the network's keys, which on verbs takes a system call and time for each
//! page. *Exposing* enters the memory in the fabric's table and finds it in the heap, which is quick. Only the second
//! needs the engine's lock, if the backend has a [`Registrar`].
//!
//! Every slow registration passes through [`Registry::pin`] and [`Registry::unpin`], so a registration cache belongs
//! behind those two.

#![allow(unsafe_code)]

use crate::{
    Result,
    fabric::{Access, Fabric, Local, LocalKey, Registrar, Remote, RemoteKey, TransportId},
};
use std::sync::{Arc, Weak};

/// Registered memory. It must be given back with [`super::Memory::deregister`].
#[derive(Debug)]
pub struct Region {
    pub local: Local,
    /// Of use to peers only if the memory was registered as [`Access::Target`].
    pub remote: Remote,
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

/// A rank's way to register memory. A clone serves the threads that do not hold the engine's lock.
#[derive(Clone)]
pub struct Registry {
    /// It is held weakly, so that closing the network ends all registrations.
    registrar: Option<Weak<dyn Registrar>>,
}

impl Registry {
    pub fn new(fabric: &Fabric) -> Self {
        Self { registrar: fabric.network().and_then(|network| network.registrar()).as_ref().map(Arc::downgrade) }
    }

    #[inline]
    fn registrar(&self) -> Option<Arc<dyn Registrar>> {
        self.registrar.as_ref()?.upgrade()
    }

    /// The first step of registering. Without `network`, only peers with mapped memory can reach the region.
    ///
    /// # Safety
    /// The memory stays valid for `access` until it is deregistered.
    #[inline]
    pub unsafe fn pin(&self, base: *mut u8, len: usize, access: Access, network: bool) -> Result<Pinned> {
        let keys = match network && len > 0 {
            // SAFETY: by this function's contract.
            true => self.registrar().map(|registrar| unsafe { registrar.register(base, len, access) }).transpose()?,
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
        let (software, shared) = match access {
            Access::Source => (RemoteKey::NONE, None),
            // SAFETY: as above.
            Access::Target => (unsafe { fabric.regions().insert(base, len) }, fabric.heap().offset_of(base, len)),
        };
        let shared = shared.unwrap_or(Remote::PRIVATE);
        let remote = Remote { base: base.expose_provenance() as u64, offset: 0, network, software, shared };
        Ok(Region { local: Local { ptr: base, len, key }, remote })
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
    pub fn withdraw(&self, fabric: &mut Fabric, Region { local, remote }: Region) -> Option<LocalKey> {
        if remote.software != RemoteKey::NONE {
            fabric.regions().remove(remote.software);
        }
        let key = Some(local.key).filter(|&key| key != LocalKey::NONE)?;
        if self.registrar().is_some() {
            return Some(key);
        }
        fabric.backend(TransportId::Network)?.deregister(key);
        None
    }

    /// The second step of deregistering, after which no peer reaches the memory.
    pub fn unpin(&self, key: LocalKey) {
        self.registrar().inspect(|registrar| registrar.deregister(key));
    }

    /// Both steps of deregistering, for a caller that holds the lock.
    pub fn deregister(&self, fabric: &mut Fabric, region: Region) {
        self.withdraw(fabric, region).inspect(|&key| self.unpin(key));
    }
}
