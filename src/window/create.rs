//! Making and freeing a window.
//!
//! Making one is an allgather of cards, and nothing is connected or mapped until it is used. Freeing one flushes, meets
//! the others in a barrier, and then deregisters; the engine does that, so a caller need not stay for it.

use super::{
    Epoch, EpochCell, Members, Routes, Target, Window, Windows,
    control::ROUNDS,
    link::Link,
    passive::flushes_per_turn,
    protocol::{Closing, State, Wait},
    wire::Card,
};
use crate::{
    Result,
    comm::Comm,
    engine::Port,
    error::{ensure, error},
    fabric::{Access, Remote},
    group::Group,
};
use bytemuck::Zeroable;
use std::{
    any::Any,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicPtr},
    },
};

/// Up to this many ranks, a message to each costs less than a flush and a barrier.
const FENCE_BY_MESSAGE: usize = 4;

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Created,
    Allocated,
    Shared,
    Dynamic,
}

/// One rank's terms for a window.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The bytes of this rank's part.
    pub size: usize,
    /// The bytes that a displacement of 1 stands for.
    pub unit: usize,
    /// Promises that every accumulate is on aligned 8-byte integers. It counts if all ranks promise it.
    pub integers_only: bool,
}

/// A rank's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    /// Null if this process cannot load and store there.
    pub base: *mut u8,
    pub size: usize,
    pub unit: usize,
}

/// This rank's memory, before it is registered.
struct Memory {
    base: *mut u8,
    len: usize,
    owner: Box<dyn Any + Send>,
}

fn allocate(comm: &Comm, len: usize) -> Result<Memory> {
    let allocation = comm.engine().heap().allocate(len)?;
    Ok(Memory { base: allocation.as_ptr(), len, owner: Box::new(allocation) })
}

impl Routes {
    fn new(port: &Port, group: &Group, flavor: Flavor, cards: &[Card]) -> Self {
        let fabric = port.fabric();
        let is_local = flavor == Flavor::Shared || group.iter().all(|rank| !port.is_network(rank));
        let network = fabric.network().filter(|_| !is_local);
        let nic = network.is_some_and(|network| network.has_nic_atomics());
        let apart =
            || group.iter().all(|one| group.iter().all(|other| one == other || !fabric.shares_memory(one, other)));
        let is_mapped = |card: &Card| card.size == 0 || card.data.shared != Remote::PRIVATE;
        let is_private = |card: &Card| card.size == 0 || card.data.shared == Remote::PRIVATE;
        let none_maps = || !is_local && apart() || flavor == Flavor::Created && cards.iter().all(is_private);
        Self {
            nic,
            offloaded: network.is_some_and(|network| network.is_offloaded()),
            fence_by_message: !nic && group.size() <= FENCE_BY_MESSAGE && none_maps(),
            all_mapped: is_local && flavor != Flavor::Dynamic && cards.iter().all(is_mapped),
        }
    }
}

impl Window {
    /// Makes a window over the caller's memory. Collective.
    ///
    /// # Safety
    /// The memory stays valid until the window is freed, or while `owner` lives. That is dropped under the engine's
    /// lock.
    pub unsafe fn create(comm: &Comm, base: *mut u8, options: Options, owner: Box<dyn Any + Send>) -> Result<Self> {
        let memory = match base.is_null() && options.size > 0 {
            true => Err(error!(Buffer, "the base of a window of {} bytes is null", options.size)),
            false => Ok(Memory { base, len: options.size, owner }),
        };
        Self::assemble(comm, Flavor::Created, options, memory)
    }

    /// Makes a window over zeroed library memory. Collective.
    pub fn allocate(comm: &Comm, options: Options) -> Result<Self> {
        Self::assemble(comm, Flavor::Allocated, options, allocate(comm, options.size))
    }

    /// Makes a window whose parts lie one behind the other in memory that all its ranks map. Collective.
    pub fn allocate_shared(comm: &Comm, options: Options) -> Result<Self> {
        check_communicator(comm)?;
        let host = |rank: crate::Rank| comm.engine().hosts()[rank.index()];
        if let Some(far) = comm.group().iter().position(|rank| host(rank) != host(comm.group().member(0))) {
            return Err(error!(Communicator, "a shared window needs one host, but ranks 0 and {far} are on two"));
        }
        let total = comm.team().allgather_value(&options.size)?.into_iter().fold(0, usize::saturating_add);
        let window =
            Self::assemble(comm, Flavor::Shared, options, allocate(comm, if comm.rank() == 0 { total } else { 0 }))?;
        ensure!(!window.segment(0)?.base.is_null(), Unsupported, "the ranks of this job cannot share memory");
        window.located(window.rank())?;
        Ok(window)
    }

    /// Makes a window without memory, whose displacements are addresses. Collective.
    pub fn dynamic(comm: &Comm) -> Result<Self> {
        let memory = Memory { base: std::ptr::null_mut(), len: 0, owner: Box::new(()) };
        Self::assemble(comm, Flavor::Dynamic, Options { size: 0, unit: 1, integers_only: false }, Ok(memory))
    }

    /// A rank that fails still takes part, so that all ranks get an error.
    fn assemble(comm: &Comm, flavor: Flavor, options: Options, memory: Result<Memory>) -> Result<Self> {
        check_communicator(comm)?;
        let (engine, group, index) = (comm.engine().clone(), comm.group().clone(), comm.rank());
        let base = memory.as_ref().map_or(std::ptr::null_mut(), |memory| memory.base);
        let own = engine.with(|windows: &mut Windows, port| {
            ensure!(options.unit > 0, Argument, "the displacement unit of a window must be positive");
            ensure!(isize::try_from(options.size).is_ok(), Argument, "the size of a window must not be negative");
            let network = flavor != Flavor::Shared && group.iter().any(|rank| port.is_network(rank));
            let (memory, state) = (memory?, windows.open(port, if network { 0 } else { group.size() })?);
            let (number, card) = (state.number, state.furnish(port, memory, options, network));
            card.inspect_err(|_| windows.remove(port, number))
        });
        let cards = comm.team().allgather_value(own.as_ref().unwrap_or(&Card::zeroed()));
        let number = own?.window;
        // After any other error a peer may have the window, so this rank's part stays.
        let mut cards = cards?;
        if let Some(failed) = cards.iter().position(|card| card.unit == 0) {
            engine.with(|windows: &mut Windows, port| windows.remove(port, number));
            return Err(error!(Window, "rank {failed} could not make its part of the window"));
        }
        if flavor == Flavor::Shared {
            let mut next = cards[0].data;
            cards.iter_mut().for_each(|card| (card.data, next) = (next, next.at(card.size as usize)));
        }
        let integers = cards.iter().all(|card| card.integers != 0);
        let routes = engine.with_port(|port| Routes::new(port, &group, flavor, &cards));
        let targets = cards.into_iter().map(Target::new).collect();
        let members = Arc::new(Members { group, index, all_mapped: routes.all_mapped, targets });
        let window = Self {
            members,
            everyone: EpochCell::default(),
            integers,
            routes,
            flavor,
            may_hold_locks: AtomicBool::new(false),
            has_lazy_locks: AtomicBool::new(false),
            flushes: Default::default(),
            turn_mask: flushes_per_turn(routes, engine.is_crowded()) - 1,
            has_started: AtomicBool::new(false),
            started: Default::default(),
            engine,
            number,
        };
        window.with_state(|state, port| {
            let is_neighbour = |rank| rank != port.rank() && !port.is_network(rank);
            state.is_irrevocable =
                matches!(flavor, Flavor::Created | Flavor::Dynamic) && window.group().iter().any(is_neighbour);
            let own = &window.members.targets[index];
            let data = if base.is_null() && flavor != Flavor::Dynamic { std::ptr::dangling_mut() } else { base };
            if flavor != Flavor::Shared {
                own.set_own(data, state.block.local().ptr);
            }
            state.server.begin(integers);
            state.members = Some(window.members.clone());
            Ok(())
        })?;
        Ok(window)
    }

    /// A member's part.
    pub fn segment(&self, index: usize) -> Result<Segment> {
        let target = self.located(index)?;
        let Card { size, unit, data, .. } = target.card;
        // An empty part keeps the address that its owner gave.
        let is_given = self.flavor == Flavor::Created && index == self.rank();
        let base = if is_given { std::ptr::with_exposed_provenance_mut(data.base as usize) } else { target.data() };
        Ok(Segment { base, size: size as usize, unit: unit as usize })
    }

    /// The address of `len` bytes of this rank's own part, or of memory that it has attached.
    pub fn own_bytes(&self, displacement: usize, len: usize) -> Result<*mut u8> {
        let Segment { base, size, unit } = self.segment(self.rank())?;
        let (start, rank) = (displacement.saturating_mul(unit), self.rank());
        let bytes = start..start.saturating_add(len);
        if self.flavor == Flavor::Dynamic {
            let is_attached = self.with_state(|state, _| Ok(state.server.contains(start as u64..bytes.end as u64)))?;
            ensure!(is_attached, Range, "rank {rank} has not attached its bytes {bytes:?}");
            return Ok(std::ptr::with_exposed_provenance_mut(start));
        }
        ensure!(
            bytes.end <= size,
            Range,
            "the bytes {bytes:?} lie outside the window, which has {size} on rank {rank}"
        );
        Ok(base.wrapping_add(start))
    }

    /// Keeps something until no peer can reach the window any more. It is dropped under the engine's lock.
    pub fn keep(&self, owner: Box<dyn Any + Send>) -> Result<()> {
        self.with_state(|state, _| {
            state.kept.push(owner);
            Ok(())
        })
    }

    /// The bytes of a member's part.
    pub fn size_at(&self, index: usize) -> Result<usize> {
        Ok(self.target(index)?.card.size as usize)
    }

    /// Waits until all members have done the same and their operations are complete, then lets the memory go.
    ///
    /// Inside an epoch it is an error, and the window stays usable. After success only dropping is left.
    pub fn free(&mut self) -> Result<()> {
        self.check_no_access_epoch("freed")?;
        self.with_state(|state, port| {
            ensure!(state.exposed.is_none(), Epoch, "rank {} cannot free a window between post and wait", self.rank());
            state.close(port);
            Ok(())
        })?;
        self.everyone.set(Epoch::Changing);
        let outcome = self.wait(Wait::Free, |state, _| state.check().map(|()| None::<()>));
        let is_gone = self.engine.with(|windows: &mut Windows, _| !windows.windows.contains_key(&self.number));
        if is_gone { Ok(()) } else { outcome }
    }
}

fn check_communicator(comm: &Comm) -> Result<()> {
    ensure!(comm.remote_group().is_none(), Communicator, "a window cannot be made on an intercommunicator");
    ensure!(comm.size() <= 1 << ROUNDS, Communicator, "a window has at most {} ranks", 1 << ROUNDS);
    Ok(())
}

impl Target {
    fn new(card: Card) -> Self {
        let (data, control) = (AtomicPtr::default(), AtomicPtr::default());
        Self { data, control, is_located: AtomicBool::new(false), epoch: EpochCell::default(), card }
    }

    /// Relaxed: no other thread has the window yet.
    fn set_own(&self, data: *mut u8, control: *mut u8) {
        use std::sync::atomic::Ordering::Relaxed;
        self.data.store(data, Relaxed);
        self.control.store(control, Relaxed);
        self.is_located.store(true, Relaxed);
    }
}

impl State {
    fn furnish(&mut self, port: &mut Port, memory: Memory, options: Options, network: bool) -> Result<Card> {
        let Memory { base, len, owner } = memory;
        // SAFETY: the memory is valid until the window has closed, which deregisters it.
        let region = unsafe { port.register(base, len, Access::Target, network)? };
        let data = region.remote;
        if len > 0 {
            self.server.regions.insert(data.base, region);
        } else {
            port.deregister(region);
        }
        self.kept.push(owner);
        Ok(Card {
            data,
            control: self.block.remote(),
            size: options.size as u64,
            unit: options.unit as u64,
            window: self.number,
            integers: options.integers_only.into(),
        })
    }

    fn close(&mut self, port: &mut Port) {
        if self.closing.is_none() {
            self.barrier = Default::default();
            self.closing = Some(Closing::Flushing(self.mark_all(port, Link::flush)));
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.engine.with(|windows: &mut Windows, port| windows.with(self.number, |state| state.close(port)));
    }
}
