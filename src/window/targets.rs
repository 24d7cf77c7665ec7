//! The members of a window as this rank sees them. Callers and the engine share this table without a lock.
//!
//! Nothing is mapped or connected for a target until its first use. A `usize` is a rank in the window's group, and a
//! [`Rank`] names the same member as a peer of the engine.

#![allow(unsafe_code)]

use super::{
    control::{self, Control, Pair},
    epoch::EpochCell,
    method::{Atomicity, Flavor, LockMethod, Method, Methods},
    wire::Address,
};
use crate::{
    Error, Rank, Result,
    engine::{Engine, Worker},
    error::error,
    group::Group,
};
use std::{
    ptr,
    sync::atomic::{AtomicPtr, AtomicU8, Ordering},
};

/// Some ranks of a window's group.
pub(super) type Ranks = smallvec::SmallVec<[usize; 8]>;

/// A rank's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    /// Null if this process cannot load and store there.
    pub base: *mut u8,
    pub size: usize,
    pub unit: usize,
}

pub(super) struct Target {
    /// Where its part and its control words are mapped. Each is null before the first use, and if it cannot be mapped.
    data: AtomicPtr<u8>,
    control: AtomicPtr<u8>,
    /// Its [`Method`], or 0 before the first use.
    method: AtomicU8,
    pub epoch: EpochCell,
    pub address: Address,
}

impl Target {
    fn new(address: Address) -> Self {
        let (data, control, method, epoch) = Default::default();
        Self { data, control, method, epoch, address }
    }

    /// Threads that race to the first use all store the same values. The stores pair with the loads below.
    fn set(&self, data: Option<*mut u8>, control: Option<*mut u8>, offload: bool) {
        self.data.store(data.unwrap_or_default(), Ordering::Release);
        self.control.store(control.unwrap_or_default(), Ordering::Release);
        let method = match data {
            Some(_) => Method::Mapped,
            None if offload && control.is_none() => Method::Nic,
            None => Method::Messages,
        };
        self.method.store(method as u8, Ordering::Release);
    }

    #[inline]
    pub fn uses(&self, method: Method) -> bool {
        self.method.load(Ordering::Acquire) == method as u8
    }

    /// The first byte of its part, if the method is [`Method::Mapped`].
    #[inline(always)]
    pub fn data(&self) -> Option<*mut u8> {
        Some(self.data.load(Ordering::Acquire)).filter(|data| !data.is_null())
    }

    #[inline]
    pub fn control(&self) -> Option<Control> {
        let base = self.control.load(Ordering::Acquire);
        // SAFETY: the engine keeps its mappings, and the target its words until all members have freed the window.
        (!base.is_null()).then(|| unsafe { Control::new(base) })
    }
}

pub(super) struct Targets {
    pub all: Box<[Target]>,
    pub methods: Methods,
    pub flavor: Flavor,
    pub group: Group,
    /// This rank in the group.
    pub rank: usize,
    /// The window's number in this rank's engine.
    pub window: u32,
    pub own_control: Control,
}

impl Targets {
    /// # Safety
    /// The address at `rank` describes memory of this process, which stays valid until the window has closed.
    pub unsafe fn new(worker: &Worker, flavor: Flavor, group: Group, rank: usize, addresses: Vec<Address>) -> Self {
        let (methods, own) = (Methods::choose(worker, &group, flavor, &addresses), addresses[rank]);
        let all: Box<[_]> = addresses.into_iter().map(Target::new).collect();
        let control = ptr::with_exposed_provenance_mut(own.control.address() as usize);
        // An empty part may have a null base, but counts as mapped.
        let data = ptr::with_exposed_provenance_mut(own.data.base.max(1) as usize);
        if flavor != Flavor::Shared {
            all[rank].set((flavor != Flavor::Dynamic).then_some(data), Some(control), false);
        }
        // SAFETY: by this function's contract.
        Self { all, methods, flavor, group, rank, window: own.window, own_control: unsafe { Control::new(control) } }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.all.len()
    }

    #[inline]
    pub fn peer(&self, rank: usize) -> Rank {
        self.group.member(rank)
    }

    pub fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.size()).filter(|&rank| rank != self.rank)
    }

    #[inline]
    pub fn get(&self, rank: usize) -> Result<&Target> {
        self.all.get(rank).ok_or_else(|| self.no_such_rank(rank))
    }

    #[cold]
    fn no_such_rank(&self, rank: usize) -> Error {
        error!(Rank, "there is no rank {} in a window of {}", rank as isize, self.size())
    }

    /// A target whose method has been chosen.
    #[inline]
    pub fn resolve(&self, engine: &Engine, rank: usize) -> Result<&Target> {
        let target = self.get(rank)?;
        // Pairs with the store in `Target::set`.
        if target.method.load(Ordering::Acquire) == 0 {
            self.choose_method(engine, self.peer(rank), target)?;
        }
        Ok(target)
    }

    #[cold]
    fn choose_method(&self, engine: &Engine, peer: Rank, target: &Target) -> Result<()> {
        let (capabilities, address) = (engine.capabilities(peer), &target.address);
        let (mut data, mut control) = (None, None);
        if capabilities.mapped_memory || self.flavor == Flavor::Shared {
            let map = |peer, remote, len| engine.with_worker(|worker| worker.memory().map(peer, remote, len));
            let pairs = if self.methods.all_mapped { self.size() } else { 0 };
            control = map(peer, &address.control, control::SIZE + pairs * control::PAIR)?;
            data = match self.flavor {
                Flavor::Dynamic => None,
                Flavor::Shared => map(self.peer(0), &address.data, address.size as usize)?,
                _ if address.size == 0 => Some(ptr::dangling_mut()),
                _ => map(peer, &address.data, address.size as usize)?,
            };
        }
        target.set(data, control, capabilities.offload);
        Ok(())
    }

    #[inline]
    pub fn lock_method(&self, target: &Target) -> LockMethod {
        if self.methods.nic_locks {
            LockMethod::Nic
        } else {
            target.control().map_or(LockMethod::Messages, LockMethod::Cpu)
        }
    }

    /// Whether every operation on a target is complete when its call returns.
    #[inline(always)]
    pub fn is_synchronous(&self, target: &Target) -> bool {
        target.data().is_some() && self.methods.atomicity != Atomicity::NicAtomics
    }

    pub fn segment(&self, engine: &Engine, rank: usize) -> Result<Segment> {
        let target = self.resolve(engine, rank)?;
        let Address { size, unit, data, .. } = target.address;
        // An empty part keeps the address that its owner gave.
        let is_given = self.flavor == Flavor::Created && rank == self.rank;
        let base = if is_given { Some(ptr::with_exposed_provenance_mut(data.base as usize)) } else { target.data() };
        Ok(Segment { base: base.unwrap_or_default(), size: size as usize, unit: unit as usize })
    }

    /// The counts of posts and completes for `origin`, among the `control` words of a member.
    #[inline]
    pub fn pair(&self, control: Control, origin: usize) -> Pair<'_> {
        assert!(self.methods.all_mapped && origin < self.size());
        // SAFETY: in a window that is all mapped, each member's block has a pair for each origin.
        unsafe { control.pair(origin) }
    }
}
