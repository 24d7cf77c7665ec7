//! The methods by which a window works. They are chosen once, from the capabilities of the endpoints.
//!
//! CPU and NIC atomics on one word lose updates. So if any two members are joined by a network with its own atomics,
//! all members, the owner too, change lock words and promised integers through the NIC. Otherwise only CPUs change
//! them.

use super::{control::Control, wire::Address};
use crate::{engine::Worker, fabric::Remote, group::Group};
use bytemuck::{Pod, Zeroable};

/// The most members whose fence counters fit in one cache line.
pub(super) const MOST_IN_CACHE_LINE: usize = 8;
/// Up to this many members, a message to each costs less than a flush and a barrier.
const MOST_BY_MESSAGE: usize = 4;

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Created,
    Allocated,
    Shared,
    Dynamic,
}

/// How an origin reaches one target's part.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    /// By loads and stores, without the engine or its lock.
    Mapped = 1,
    /// By writes and reads that the NIC carries out.
    Nic,
    /// By messages, and by writes and reads that the fabric's software carries out.
    Messages,
}

/// How an origin takes one target's lock.
#[derive(Clone, Copy)]
pub(super) enum LockMethod {
    Cpu(Control),
    Nic,
    Messages,
}

/// What makes accumulates atomic against each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Atomicity {
    /// Whichever CPU applies an accumulate holds the mutex in the target's control words.
    Mutex,
    /// All members have promised aligned 8-byte integers, and each element is changed by an atomic instruction.
    CpuAtomics,
    /// Under the same promise, each element is changed by an atomic of the NIC.
    NicAtomics,
    /// The NIC changes aligned 8-byte integers, and a CPU under the mutex all other elements. MPI makes accumulates
    /// atomic only against those of the same type, so the two never meet on one word.
    NicOrMutex,
}

impl Atomicity {
    #[inline(always)]
    pub fn uses_nic(self) -> bool {
        matches!(self, Self::NicAtomics | Self::NicOrMutex)
    }

    /// Whether a CPU that accumulates holds the mutex. Otherwise the members have promised integers.
    #[inline(always)]
    pub fn uses_mutex(self) -> bool {
        matches!(self, Self::Mutex | Self::NicOrMutex)
    }
}

/// What holds for at least one member. Each word is 0 or 1.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Traits {
    has_private_part: u64,
    has_mappable_part: u64,
    allows_any_element: u64,
    prefers_mutex: u64,
}

impl Traits {
    pub fn of(part: &Address) -> Self {
        let is_private = part.data.shared == Remote::PRIVATE;
        Self {
            has_private_part: (part.size > 0 && is_private).into(),
            has_mappable_part: (part.size > 0 && !is_private).into(),
            allows_any_element: (part.integers == 0).into(),
            prefers_mutex: (part.prefers_atomics == 0).into(),
        }
    }

    pub fn union(self, other: Self) -> Self {
        let [one, other]: [[u64; 4]; 2] = bytemuck::cast([self, other]);
        bytemuck::cast(std::array::from_fn::<_, 4, _>(|index| one[index] | other[index]))
    }
}

/// How the members meet in a fence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FenceMethod {
    /// Each counts its fences in one cache line that all map.
    CacheLine,
    /// Each sends every other a message behind its accesses. No member may map another's part.
    Messages,
    /// Each flushes, and then enters a barrier.
    Barrier,
}

/// The methods on which all members must agree. Each computes them from the same facts.
#[derive(Clone, Copy)]
pub(super) struct Methods {
    /// Every member maps every part, so no origin ever needs a target's engine.
    pub all_mapped: bool,
    /// Only the NIC changes lock words.
    pub nic_locks: bool,
    pub atomicity: Atomicity,
    pub fence: FenceMethod,
}

/// Whether all members can map each other's library memory.
pub(super) fn shares_memory(worker: &Worker, group: &Group, flavor: Flavor) -> bool {
    flavor == Flavor::Shared || group.iter().all(|peer| worker.capabilities(peer).mapped_memory)
}

impl Methods {
    pub fn choose(worker: &Worker, group: &Group, flavor: Flavor, traits: Traits) -> Self {
        let is_local = shares_memory(worker, group, flavor);
        // Another job's network and hosts are not known here, so a window that spans jobs depends on neither.
        let is_one_job = !group.has_other_jobs();
        let nic_locks = is_one_job && !is_local && worker.network_capabilities().is_some_and(|it| it.nic_atomics);
        let all_mapped = is_local && flavor != Flavor::Dynamic && traits.has_private_part == 0;
        let none_mapped = || {
            let is_apart = |one, other| one == other || !worker.capabilities_between(one, other).mapped_memory;
            !is_local && group.iter().all(|one| group.iter().all(|other| is_apart(one, other)))
                || matches!(flavor, Flavor::Created | Flavor::Allocated) && traits.has_mappable_part == 0
        };
        let fence = match group.size() {
            ..=MOST_IN_CACHE_LINE if all_mapped => FenceMethod::CacheLine,
            ..=MOST_BY_MESSAGE if is_one_job && !nic_locks && none_mapped() => FenceMethod::Messages,
            _ => FenceMethod::Barrier,
        };
        let atomicity = match traits.allows_any_element == 0 {
            true if nic_locks => Atomicity::NicAtomics,
            true => Atomicity::CpuAtomics,
            false if nic_locks && traits.prefers_mutex == 0 => Atomicity::NicOrMutex,
            false => Atomicity::Mutex,
        };
        Self { all_mapped, nic_locks, atomicity, fence }
    }
}
