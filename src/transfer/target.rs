//! The memory that a peer is told to write to.

#![allow(unsafe_code)]

use super::buffer::{ReceiveBuffer, SendBytes};
use crate::{
    Rank, Result,
    engine::{Engine, Worker},
    error::error,
    fabric::{Access, Local, Remote},
    memory::{Region, Slot},
};
use std::{any::Any, mem::ManuallyDrop, ops::Range};

/// Registered memory that a peer writes to. It is a part of a [`ReceiveBuffer`], or else staging memory.
pub struct Target(Backing);

enum Backing {
    Buffer(Region),
    /// Staging memory of its own, which is freed only after the registration has ended.
    Own(Region, ManuallyDrop<Vec<u8>>),
    /// A slot of the rank's staging memory, and the peer that writes to it.
    Slot(Slot, Rank),
}

/// The memory of a target, before it is registered.
struct Unregistered {
    memory: Local,
    /// Empty if the memory is the buffer's.
    staging: Vec<u8>,
}

// SAFETY: the memory is its own, or is lent to the transfer on any thread.
unsafe impl Send for Unregistered {}

impl Unregistered {
    /// Takes `direct`, or else allocates `staged` bytes.
    fn new(direct: Option<Local>, staged: usize) -> Result<Self> {
        let mut staging: Vec<u8> = bytemuck::allocation::try_zeroed_vec(if direct.is_some() { 0 } else { staged })
            .map_err(|()| error!(Resources, "no memory to stage {staged} bytes"))?;
        Ok(Self { memory: direct.unwrap_or(Local::new(staging.as_mut_ptr(), staged)), staging })
    }

    fn register(self, register: impl FnOnce(Local) -> Result<Region>) -> Result<Target> {
        let region = register(self.memory)?;
        Ok(Target(match self.staging.is_empty() {
            true => Backing::Buffer(region),
            false => Backing::Own(region, ManuallyDrop::new(self.staging)),
        }))
    }
}

impl Target {
    /// Registers the first `len` bytes of a buffer for `peer`. If the buffer has gaps, it registers `staged` bytes instead.
    pub fn register(
        worker: &mut Worker,
        peer: Rank,
        buffer: &ReceiveBuffer,
        len: usize,
        staged: usize,
    ) -> Result<Self> {
        let network = worker.capabilities(peer).needs_registration;
        // SAFETY: the memory stays valid until the target is released.
        Unregistered::new(buffer.part(0..len), staged)?
            .register(|to| unsafe { worker.memory().register(to.ptr, to.len, Access::Target, network) })
    }

    /// Registers a whole buffer, unless it has gaps, for a caller that does not hold the engine's lock.
    pub fn register_unlocked(engine: &Engine, peer: Rank, buffer: &ReceiveBuffer) -> Option<Result<Self>> {
        let (whole, network) = (buffer.part(0..buffer.len())?, engine.capabilities(peer).needs_registration);
        // SAFETY: the buffer is lent until the target is released.
        let region = unsafe { engine.register(whole.ptr, whole.len, Access::Target, network) };
        Some(region.map(|region| Self(Backing::Buffer(region))))
    }

    /// A slot of `len` bytes, if the rank's staging memory has room for it.
    pub(super) fn in_slot(worker: &mut Worker, peer: Rank, len: usize) -> Option<Self> {
        worker.memory().take_slot(len).map(|slot| Self(Backing::Slot(slot, peer)))
    }

    /// The first `len` bytes of a buffer without gaps, if a registration of them exists.
    pub(super) fn find(worker: &mut Worker, buffer: &ReceiveBuffer, len: usize) -> Option<Self> {
        let (to, mut memory) = (buffer.part(0..len)?, worker.memory());
        let lease = memory.registry.find(to, Access::Target)?;
        // SAFETY: the buffer is lent until the target is released.
        Some(Self(Backing::Buffer(unsafe { memory.expose(to, Access::Target, lease) })))
    }

    /// As [`Target::register`], through the cache and in a task that runs without the lock.
    pub(super) fn lease_in_task<P: Any>(
        worker: &mut Worker,
        buffer: ReceiveBuffer,
        (len, staged): (usize, usize),
        then: impl FnOnce(&mut P, &mut Worker, ReceiveBuffer, Result<Self>) + Send + 'static,
    ) {
        let registry = worker.memory().registry.clone();
        let lease = move || {
            let memory = Unregistered::new(buffer.part(0..len), staged);
            // SAFETY: the memory stays valid until the target is released.
            (memory.map(|it| (unsafe { registry.lease(it.memory, Access::Target) }, it)), buffer)
        };
        worker.run_unlocked(lease, |protocol, worker, (leased, buffer)| {
            let target = leased.and_then(|(lease, memory)| {
                // SAFETY: as above.
                memory.register(|to| Ok(unsafe { worker.memory().expose(to, Access::Target, lease) }))
            });
            then(protocol, worker, buffer, target);
        });
    }

    /// Directs the next placed write of `peer` at a range of a buffer. If there is no buffer, or it has gaps or is too short,
    /// the write goes to staging memory.
    pub(super) fn place(
        worker: &mut Worker,
        peer: Rank,
        buffer: Option<&ReceiveBuffer>,
        range: Range<usize>,
    ) -> Result<Self> {
        let len = range.len();
        // SAFETY: the memory stays valid until the target is released.
        Unregistered::new(buffer.and_then(|buffer| buffer.part(range)), len)?
            .register(|to| unsafe { worker.place(peer, to) })
    }

    /// The first byte, for the peer.
    #[inline]
    pub fn remote(&self) -> Remote {
        match &self.0 {
            Backing::Buffer(region) | Backing::Own(region, _) => region.remote,
            Backing::Slot(slot, _) => slot.remote,
        }
    }

    #[inline]
    fn staging(&self) -> Local {
        match &self.0 {
            Backing::Buffer(region) => region.local.part(0, 0),
            Backing::Own(region, _) => region.local,
            Backing::Slot(slot, _) => slot.local(),
        }
    }

    /// The length of the staging memory, which is 0 if the peer writes straight into the buffer.
    #[inline]
    pub fn staging_len(&self) -> usize {
        self.staging().len
    }

    /// Gives the work that unpacks a range of the staging memory, which the peer has finished writing, into `buffer` from
    /// `offset` on. The target must not be released before that has run.
    pub fn unpacking(
        &self,
        range: Range<usize>,
        buffer: &ReceiveBuffer,
        offset: usize,
    ) -> impl FnOnce() + Send + use<> {
        // SAFETY: the staging memory stays until the release, and so does the loan of the buffer.
        unsafe { buffer.unpacking(offset, SendBytes::new(self.staging()).part(range)) }
    }

    /// Ends the registration, and gives the staging memory if that is its own.
    pub fn release(self, worker: &mut Worker) -> Vec<u8> {
        match self.0 {
            Backing::Buffer(region) => worker.memory().deregister(region),
            Backing::Own(region, staging) => {
                worker.memory().deregister(region);
                return ManuallyDrop::into_inner(staging);
            }
            Backing::Slot(slot, peer) if worker.check(peer).is_ok() => worker.memory().give_slot(slot),
            // A peer that was given up for lost may still write to the slot.
            Backing::Slot(..) => {}
        }
        Vec::new()
    }
}
