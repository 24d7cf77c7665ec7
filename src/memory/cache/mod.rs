//! The registration cache. It knows no transport: it registers through a backend's [`Registrar`].
//!
//! An operation on a long buffer holds a [`Lease`], which is the first of these that applies:
//!
//! 1. a part of a registration of library memory, such as an allocated window;
//! 2. a cached registration;
//! 3. a new one, which is cached if its memory is private and anonymous, and otherwise ends with the operation.
//!
//! A stale registration would move the wrong bytes and report no error. So the `monitor` logs all pages that are unmapped,
//! moved or discarded, and a look-up first removes their registrations from the `table`. If the log may lack an event, the
//! look-up misses.
//!
//! The cache's own lock is never held while the kernel pins or unpins pages.

mod log;
mod mappings;
mod monitor;
mod table;
#[cfg(test)]
mod tests;
mod userfaultfd;

use crate::{
    Result,
    config::sections::memory::Memory as Options,
    fabric::{Access, Local, LocalKey, Registrar, RemoteKey},
};
use monitor::Monitor;
use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};
use table::{Fate, Limits, Registration, Table};

/// What a rank has registered with the network, and what its cache has saved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegistrationCounts {
    /// The registrations that were made, of the program's memory and of the library's.
    pub registrations: u64,
    pub deregistrations: u64,
    /// The times that the backend refused memory, which was then copied.
    pub refusals: u64,
    /// The buffers that found a registration.
    pub hits: u64,
    /// The buffers that had to be registered.
    pub misses: u64,
    /// The cached registrations that were dropped to make room.
    pub evictions: u64,
    /// The cached registrations that were dropped because their memory was unmapped, moved or discarded.
    pub invalidations: u64,
    /// The bytes that are cached now.
    pub cached_bytes: u64,
}

/// Why no registration can be cached in this process, with the cost and the cure. `None` if they can.
pub fn cache_obstacle(options: &Options) -> Option<String> {
    const COST: &str = "so a long buffer is registered and deregistered for each RDMA transfer, which can take longer \
                        than the transfer";
    if options.cache_entries == 0 || options.cache_size.0 == 0 {
        return Some(format!("the registration cache is off by memory.cache_entries or memory.cache_size, {COST}"));
    }
    Monitor::get().err().map(|cause| {
        format!(
            "the registration cache is off ({cause}), {COST}; it needs Linux 5.15 or later, and a container's seccomp \
             profile must allow userfaultfd"
        )
    })
}

/// The use of a registration for one operation. Drop it once the NIC has finished with the buffer, and before the program
/// gets the buffer back.
pub struct Lease {
    /// The first address of the registration, which may lie before the buffer.
    pub(super) start: usize,
    key: LocalKey,
    pub(super) remote_key: RemoteKey,
    /// `None` if there is nothing to give back.
    cache: Option<Arc<Cache>>,
}

impl Lease {
    fn new(registration: &Registration, cache: Option<&Arc<Cache>>) -> Self {
        let Registration { addresses, key, remote_key, .. } = registration;
        Self { start: addresses.start, key: *key, remote_key: *remote_key, cache: cache.cloned() }
    }

    /// The lease of a buffer that is not registered, so that the backend copies it.
    pub(super) fn refused(start: usize) -> Self {
        Self { start, key: LocalKey::NONE, remote_key: RemoteKey::NONE, cache: None }
    }

    /// The key for any part of the buffer.
    pub fn key(&self) -> LocalKey {
        self.key
    }
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Lease").field(&self.key).finish()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.cache.as_ref().inspect(|cache| cache.release(self.key));
    }
}

#[derive(Default)]
struct State {
    table: Table,
    /// The table knows the monitor's log up to here.
    cursor: u64,
    /// The registrations of library memory that operations may use, by their first address.
    offered: BTreeMap<usize, Registration>,
    counts: RegistrationCounts,
}

impl State {
    fn read_log(&mut self, monitor: &Monitor) {
        monitor.log.read(&mut self.cursor, |lost| {
            self.counts.invalidations +=
                self.table.remove_overlapping(lost.start as usize..lost.end as usize, |_| true);
        });
    }
}

pub(super) struct Cache {
    /// It is held weakly, so that closing the network ends all registrations.
    registrar: Weak<dyn Registrar>,
    limits: Limits,
    /// The fate of a registration that is not cached.
    uncached: Fate,
    state: Mutex<State>,
}

fn addresses(memory: Local) -> Range<usize> {
    memory.ptr.addr()..memory.ptr.addr() + memory.len
}

fn pages(memory: Local) -> Range<usize> {
    let (Range { start, end }, page) = (addresses(memory), rustix::param::page_size());
    start / page * page..end.next_multiple_of(page)
}

impl Cache {
    pub fn new(registrar: &Arc<dyn Registrar>, options: &Options) -> Arc<Self> {
        let (entries, uncached) = match registrar.may_outlive_memory() {
            true => (options.cache_entries as usize, Fate::EndsSoon),
            false => (0, Fate::EndsAtOnce),
        };
        // The other half is for the memory that the backend and other libraries lock.
        let limits = Limits { entries, bytes: options.cache_size.0.min(registrar.room() / 2) };
        Arc::new(Self { registrar: Arc::downgrade(registrar), limits, uncached, state: Mutex::default() })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn counts(&self) -> RegistrationCounts {
        let state = self.lock();
        RegistrationCounts { cached_bytes: state.table.bytes as u64, ..state.counts }
    }

    /// Whether the backend is still there.
    pub fn is_open(&self) -> bool {
        self.registrar.strong_count() > 0
    }

    /// A registration that exists, if it is certain to be good. It is quick, and does not wait.
    pub fn find(self: &Arc<Self>, memory: Local, access: Access) -> Option<Lease> {
        self.find_with(memory, access, Monitor::started().filter(|monitor| monitor.is_up_to_date()))
    }

    /// Without a monitor that was up to date after the buffer was lent, only library memory is found.
    fn find_with(self: &Arc<Self>, memory: Local, access: Access, monitor: Option<&Monitor>) -> Option<Lease> {
        let (wanted, mut state) = (addresses(memory), self.lock());
        let lease = match state.offered.range(..=wanted.start).next_back() {
            Some((_, registration)) if registration.serves(&wanted, access) => Lease::new(registration, None),
            _ => {
                state.read_log(monitor?);
                Lease::new(&state.table.acquire(&wanted, access)?, Some(self))
            }
        };
        state.counts.hits += 1;
        Some(lease)
    }

    /// Finds or makes a registration. Peers may only write to it.
    ///
    /// # Safety
    /// The memory stays valid for `access` while the lease lives.
    #[allow(unsafe_code)]
    pub unsafe fn lease(self: &Arc<Self>, memory: Local, access: Access) -> Lease {
        if let Some(lease) = self.find_with(memory, access, Monitor::started().filter(|it| it.catch_up())) {
            return lease;
        }
        let pages = pages(memory);
        let fits = self.limits.entries > 0 && pages.len() <= self.limits.bytes;
        let (addresses, fate) = match fits && Monitor::get().is_ok_and(|monitor| monitor.watch(&pages)) {
            true => (pages, Fate::Cached),
            false => (addresses(memory), self.uncached),
        };
        let whole = Local::new(memory.ptr.with_addr(addresses.start), addresses.len());
        // SAFETY: the buffer's pages are mapped, and the registration outlives them only if the registrar allows it.
        let keys = self.register_by(whole, |it| unsafe { it.register_data(whole.ptr, whole.len, access) });
        let keys = keys.inspect_err(|cause| ::log::debug!("{cause}"));
        let mut state = self.lock();
        state.counts.misses += 1;
        let Some((key, remote_key)) = keys.ok().filter(|&(key, _)| key != LocalKey::NONE) else {
            return Lease::refused(memory.ptr.addr());
        };
        let registration = Registration { addresses, access, key, remote_key };
        let lease = Lease::new(&registration, Some(self));
        state.table.insert(registration, fate);
        state.counts.evictions += state.table.trim(self.limits);
        lease
    }

    fn release(&self, key: LocalKey) {
        let mut state = self.lock();
        let ends = state.table.release(key);
        state.counts.evictions += state.table.trim(self.limits);
        drop(state);
        if ends {
            self.deregister(key);
        }
    }

    /// Makes a registration that the caller ends. Cached ones give way to it if the backend is short of room.
    ///
    /// # Safety
    /// See [`Registrar::register`].
    #[allow(unsafe_code)]
    pub unsafe fn register(&self, memory: Local, access: Access) -> Result<(LocalKey, RemoteKey)> {
        // SAFETY: by this function's contract.
        self.register_by(memory, |registrar| unsafe { registrar.register(memory.ptr, memory.len, access) })
    }

    fn register_by(
        &self,
        memory: Local,
        register: impl FnOnce(&dyn Registrar) -> Result<(LocalKey, RemoteKey)>,
    ) -> Result<(LocalKey, RemoteKey)> {
        let Some(registrar) = self.registrar.upgrade() else { return Ok((LocalKey::NONE, RemoteKey::NONE)) };
        self.tidy();
        if let lacking @ 1.. = pages(memory).len().saturating_sub(registrar.room()) {
            self.evict(lacking);
        }
        let keys = register(&*registrar)?;
        let counts = &mut self.lock().counts;
        *if keys.0 == LocalKey::NONE { &mut counts.refusals } else { &mut counts.registrations } += 1;
        Ok(keys)
    }

    /// Ends idle registrations of this length in all, if there are enough.
    fn evict(&self, bytes: usize) {
        let mut state = self.lock();
        if state.table.idle_bytes() >= bytes {
            let limits = Limits { bytes: state.table.bytes - bytes, ..self.limits };
            state.counts.evictions += state.table.trim(limits);
        }
        drop(state);
        self.tidy();
    }

    pub fn deregister(&self, key: LocalKey) {
        if let Some(registrar) = self.registrar.upgrade() {
            registrar.deregister(key);
            self.lock().counts.deregistrations += 1;
        }
    }

    /// Ends the registrations that are of no more use, so that the kernel can have their pages back.
    pub fn tidy(&self) {
        let mut state = self.lock();
        Monitor::started().inspect(|monitor| state.read_log(monitor));
        let garbage = std::mem::take(&mut state.table.garbage);
        drop(state);
        garbage.into_iter().for_each(|key| self.deregister(key));
    }

    /// Lets operations use a registration for [`Access::Target`], until it is withdrawn.
    pub fn offer(&self, memory: Local, remote_key: RemoteKey) {
        let registration =
            Registration { addresses: addresses(memory), access: Access::Target, key: memory.key, remote_key };
        self.lock().offered.insert(memory.ptr.addr(), registration);
    }

    /// Takes a registration back, if it was offered.
    pub fn withdraw(&self, memory: Local) {
        let offered = &mut self.lock().offered;
        if offered.get(&memory.ptr.addr()).is_some_and(|registration| registration.key == memory.key) {
            offered.remove(&memory.ptr.addr());
        }
    }

    /// Has the registrations that are in use end with their leases.
    pub fn revoke(&self) {
        self.lock().table.revoke();
    }
}
