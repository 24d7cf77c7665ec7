//! The members of a window as this rank sees them. Callers and the engine share this table without a lock.
//!
//! Nothing is mapped or connected for a target before its first use. A `usize` is a rank in the window's group, and a
//! [`Rank`] names the same member as a peer of the engine.

#![allow(unsafe_code)]

use super::{
    control::{self, Control, Pair},
    members::Members,
    method::{Flavor, LockMethod, Methods},
    target::Target,
    wire::{Address, Head, Name, Named},
};
use crate::{
    Error, Rank, Result,
    engine::{Engine, Worker},
    error::error,
    group::Group,
};
use std::ptr;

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

pub(super) struct Targets {
    pub all: Members,
    pub name: Name,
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
    /// `own` describes memory of this process, which stays valid until the window has closed.
    pub unsafe fn new(name: Name, methods: Methods, flavor: Flavor, group: Group, rank: usize, own: Address) -> Self {
        let all = Members::new(group.size());
        all.insert(rank, own);
        let control = ptr::with_exposed_provenance_mut(own.control.address() as usize);
        // An empty part may have a null base, but counts as mapped.
        let data = ptr::with_exposed_provenance_mut(own.data.base.max(1) as usize);
        if flavor != Flavor::Shared {
            all[rank].set((flavor != Flavor::Dynamic).then_some(data), Some(control), false);
        }
        // SAFETY: by this function's contract.
        let own_control = unsafe { Control::new(control) };
        Self { all, name, methods, flavor, group, rank, window: own.window, own_control }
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

    /// Sends a message of a kind that is named. No flush waits for it.
    pub fn send(&self, worker: &mut Worker, peer: Rank, head: Head, body: &[u8]) {
        worker.send(peer, &Named(head, self.name), body);
    }

    /// Maps what can be mapped of a known target, and chooses its method.
    pub fn choose_method(&self, engine: &Engine, peer: Rank, target: &Target) -> Result<()> {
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
        target.data().is_some() && !self.methods.atomicity.uses_nic()
    }

    /// Whether a target may have operations that are not complete.
    #[inline(always)]
    pub fn may_have_pending(&self, target: &Target) -> bool {
        !self.is_synchronous(target) && target.is_known()
    }

    pub fn segment(&self, rank: usize, target: &Target) -> Segment {
        let Address { size, unit, data, .. } = target.address;
        // An empty part keeps the address that its owner gave.
        let is_given = self.flavor == Flavor::Created && rank == self.rank;
        let base = if is_given { Some(ptr::with_exposed_provenance_mut(data.base as usize)) } else { target.data() };
        Segment { base: base.unwrap_or_default(), size: size as usize, unit: unit as usize }
    }

    /// The counts of posts and completes for `origin`, among the `control` words of a member.
    #[inline]
    pub fn pair(&self, control: Control, origin: usize) -> Pair<'_> {
        assert!(self.methods.all_mapped && origin < self.size());
        // SAFETY: in a window that is all mapped, each member's block has a pair for each origin.
        unsafe { control.pair(origin) }
    }
}
