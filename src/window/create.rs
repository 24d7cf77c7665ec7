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
    element::Element,
    engine::Worker,
    error::{ensure, error},
    fabric::{Access, Remote},
    group::Group,
};
use bytemuck::{Pod, Zeroable};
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

/// [`Options`], and what only some callers ask for.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    options: Options,
    element: Element,
    is_padded: bool,
}

impl From<Options> for Terms {
    fn from(options: Options) -> Self {
        Self { options, element: Element::UNTYPED, is_padded: false }
    }
}

impl Terms {
    /// Requires all ranks that name an element type to name this one.
    pub fn of<T>(self) -> Self {
        Self { element: Element::of::<T>(), ..self }
    }

    /// Lets each part of a shared window start on a page of its own. It counts if all ranks allow it.
    pub fn padded(self, is_padded: bool) -> Self {
        Self { is_padded, ..self }
    }
}

/// What a rank tells all others while a window is made.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Proposal {
    card: Card,
    element: Element,
    /// The bytes of memory that the rank has brought.
    len: u64,
    /// One of the steps below. The values are unlikely data for any other collective that meets this one.
    step: u32,
    is_padded: u32,
}

const MAKE: u32 = u32::from_le_bytes(*b"winM");
const MAKE_DYNAMIC: u32 = u32::from_le_bytes(*b"winD");
const MEASURE_SHARED: u32 = u32::from_le_bytes(*b"winL");
const MAKE_SHARED: u32 = u32::from_le_bytes(*b"winS");

impl Proposal {
    fn new(step: u32, terms: &Terms, card: Card, len: usize) -> Self {
        Self { card, element: terms.element, len: len as u64, step, is_padded: terms.is_padded.into() }
    }

    /// Fails, on every rank alike, unless all ranks make the same window.
    fn check(all: &[Self], step: u32) -> Result<()> {
        if let Some(rank) = all.iter().position(|other| other.step != step) {
            return Err(error!(Mismatch, "rank {rank} makes another kind of window, or another collective call"));
        }
        let mut typed = all.iter().map(|proposal| &proposal.element).enumerate().filter(|(_, it)| it.is_typed());
        let Some((first, element)) = typed.next() else { return Ok(()) };
        typed.find(|(_, other)| !other.agrees_with(element)).map_or(Ok(()), |(rank, other)| {
            Err(error!(
                Mismatch,
                "the elements of the window are {element} on rank {first}, but {other} on rank {rank}"
            ))
        })
    }

    /// Where each part of a shared window starts, and the bytes of them all.
    fn lay_out(all: &[Self]) -> (Vec<usize>, usize) {
        let align = if all.iter().all(|proposal| proposal.is_padded != 0) { rustix::param::page_size() } else { 1 };
        let mut end = 0usize;
        let starts = all.iter().map(|proposal| {
            let size = proposal.card.size as usize;
            let start = if size == 0 { end } else { end.checked_next_multiple_of(align).unwrap_or(usize::MAX) };
            end = start.saturating_add(size);
            start
        });
        (starts.collect(), end)
    }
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

fn allocate(comm: &Comm, flavor: Flavor, len: usize) -> Result<Memory> {
    let heap = comm.engine().heap();
    let allocation = if flavor == Flavor::Shared { heap.allocate_mappable(len) } else { heap.allocate(len) }?;
    Ok(Memory { base: allocation.as_ptr(), len, owner: Box::new(allocation) })
}

impl Routes {
    fn new(worker: &Worker, group: &Group, flavor: Flavor, cards: &[Card]) -> Self {
        let fabric = worker.fabric();
        let is_local = flavor == Flavor::Shared || group.iter().all(|rank| !worker.is_network(rank));
        let network = fabric.network_capabilities().filter(|_| !is_local);
        let nic = network.is_some_and(|network| network.nic_atomics);
        let apart =
            || group.iter().all(|one| group.iter().all(|other| one == other || !fabric.shares_memory(one, other)));
        let is_mapped = |card: &Card| card.size == 0 || card.data.shared != Remote::PRIVATE;
        let is_private = |card: &Card| card.size == 0 || card.data.shared == Remote::PRIVATE;
        let none_maps = || {
            !is_local && apart()
                || matches!(flavor, Flavor::Created | Flavor::Allocated) && cards.iter().all(is_private)
        };
        Self {
            nic,
            offloaded: network.is_some_and(|network| network.offload),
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
    pub unsafe fn create(
        comm: &Comm,
        base: *mut u8,
        terms: impl Into<Terms>,
        owner: Box<dyn Any + Send>,
    ) -> Result<Self> {
        let terms @ Terms { options, .. } = terms.into();
        let memory = match base.is_null() && options.size > 0 {
            true => Err(error!(Buffer, "the base of a window of {} bytes is null", options.size)),
            false => Ok(Memory { base, len: options.size, owner }),
        };
        Self::assemble(comm, Flavor::Created, terms, memory)
    }

    /// Makes a window over zeroed library memory. Collective.
    pub fn allocate(comm: &Comm, terms: impl Into<Terms>) -> Result<Self> {
        let terms = terms.into();
        Self::assemble(comm, Flavor::Allocated, terms, allocate(comm, Flavor::Allocated, terms.options.size))
    }

    /// Makes a window whose parts lie one behind the other in memory that all its ranks map. Collective.
    pub fn allocate_shared(comm: &Comm, terms: impl Into<Terms>) -> Result<Self> {
        check_communicator(comm)?;
        let terms = terms.into();
        let card = Card { size: terms.options.size as u64, ..Card::zeroed() };
        let sizes = comm.collectives().allgather_value(&Proposal::new(MEASURE_SHARED, &terms, card, 0))?;
        Proposal::check(&sizes, MEASURE_SHARED)?;
        let host = |rank: crate::Rank| comm.engine().hosts()[rank.index()];
        if let Some(far) = comm.group().iter().position(|rank| host(rank) != host(comm.group().member(0))) {
            return Err(error!(Communicator, "a shared window needs one host, but ranks 0 and {far} are on two"));
        }
        let total = if comm.rank() == 0 { Proposal::lay_out(&sizes).1 } else { 0 };
        let window = Self::assemble(comm, Flavor::Shared, terms, allocate(comm, Flavor::Shared, total))?;
        ensure!(!window.segment(0)?.base.is_null(), Unsupported, "the ranks of this job cannot share memory");
        window.located(window.rank())?;
        Ok(window)
    }

    /// Makes a window without memory, whose displacements are addresses. Collective.
    pub fn dynamic(comm: &Comm) -> Result<Self> {
        Self::dynamic_with(comm, Element::UNTYPED)
    }

    /// [`Window::dynamic`] for ranks that must agree on the element type.
    pub(crate) fn dynamic_with(comm: &Comm, element: Element) -> Result<Self> {
        let memory = Memory { base: std::ptr::null_mut(), len: 0, owner: Box::new(()) };
        let terms = Terms { element, ..Options { size: 0, unit: 1, integers_only: false }.into() };
        Self::assemble(comm, Flavor::Dynamic, terms, Ok(memory))
    }

    /// A rank that fails still takes part, so that all ranks get an error.
    fn assemble(comm: &Comm, flavor: Flavor, terms: Terms, memory: Result<Memory>) -> Result<Self> {
        check_communicator(comm)?;
        let (engine, group, index) = (comm.engine().clone(), comm.group().clone(), comm.rank());
        let (base, len) = memory.as_ref().map_or((std::ptr::null_mut(), 0), |memory| (memory.base, memory.len));
        let options = terms.options;
        let own = engine.with(|windows: &mut Windows, worker| {
            ensure!(options.unit > 0, Argument, "the displacement unit of a window must be positive");
            ensure!(isize::try_from(options.size).is_ok(), Argument, "the size of a window must not be negative");
            let network = flavor != Flavor::Shared && group.iter().any(|rank| worker.is_network(rank));
            let (memory, state) = (memory?, windows.open(worker, if network { 0 } else { group.size() })?);
            let (number, card) = (state.number, state.furnish(worker, memory, options, network));
            card.inspect_err(|_| windows.remove(worker, number))
        });
        let step = match flavor {
            Flavor::Created | Flavor::Allocated => MAKE,
            Flavor::Dynamic => MAKE_DYNAMIC,
            Flavor::Shared => MAKE_SHARED,
        };
        let card = own.as_ref().map_or(Card::zeroed(), |card| *card);
        let proposals = comm.collectives().allgather_value(&Proposal::new(step, &terms, card, len));
        let number = own?.window;
        // After a failed exchange a peer may have the window, so this rank's part stays. All ranks refuse alike.
        let cards = agree(&proposals?, step)
            .inspect_err(|_| engine.with(|windows: &mut Windows, worker| windows.remove(worker, number)))?;
        let integers = cards.iter().all(|card| card.integers != 0);
        let routes = engine.with_worker(|worker| Routes::new(worker, &group, flavor, &cards));
        let targets = cards.into_iter().map(Target::new).collect();
        let members = Arc::new(Members { group, index, all_mapped: routes.all_mapped, targets });
        let window = Self {
            members,
            everyone: EpochCell::default(),
            integers,
            routes,
            flavor,
            has_lazy_locks: AtomicBool::new(false),
            flushes: Default::default(),
            turn_mask: flushes_per_turn(routes, engine.is_crowded()) - 1,
            has_started: AtomicBool::new(false),
            started: Default::default(),
            engine,
            number,
        };
        window.with_state(|state, worker| {
            let is_local_peer = |rank| rank != worker.rank() && !worker.is_network(rank);
            let own = &window.members.targets[index];
            let is_private =
                matches!(flavor, Flavor::Created | Flavor::Dynamic) || own.card.data.shared == Remote::PRIVATE;
            state.is_irrevocable = is_private && window.group().iter().any(is_local_peer);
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
        let before = self.take_window(Epoch::Changing, "freed")?;
        self.with_state(|state, worker| {
            ensure!(state.exposed.is_none(), Epoch, "rank {} cannot free a window between post and wait", self.rank());
            state.close(worker);
            Ok(())
        })
        .inspect_err(|_| self.everyone.set(before))?;
        let outcome = self.wait(Wait::Free, |state, _| state.check().map(|()| None::<()>));
        let is_gone = self.engine.with(|windows: &mut Windows, _| !windows.windows.contains_key(&self.number));
        if is_gone { Ok(()) } else { outcome }
    }
}

/// The cards of a window that all ranks can make.
fn agree(proposals: &[Proposal], step: u32) -> Result<Vec<Card>> {
    Proposal::check(proposals, step)?;
    let mut cards = Vec::from_iter(proposals.iter().map(|proposal| proposal.card));
    if let Some(failed) = cards.iter().position(|card| card.unit == 0) {
        return Err(error!(Window, "rank {failed} could not make its part of the window"));
    }
    if step == MAKE_SHARED {
        let ((starts, total), memory) = (Proposal::lay_out(proposals), cards[0].data);
        ensure!(total as u64 == proposals[0].len, Mismatch, "the ranks make their shared windows in different orders");
        cards.iter_mut().zip(starts).for_each(|(card, start)| card.data = memory.at(start));
    }
    Ok(cards)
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
    fn furnish(&mut self, worker: &mut Worker, memory: Memory, options: Options, network: bool) -> Result<Card> {
        let Memory { base, len, owner } = memory;
        // SAFETY: the memory is valid until the window has closed, which deregisters it.
        let region = unsafe { worker.register(base, len, Access::Target, network)? };
        let data = region.remote;
        if len > 0 {
            self.server.regions.insert(data.base, region);
        } else {
            worker.deregister(region);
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

    fn close(&mut self, worker: &mut Worker) {
        if self.closing.is_none() {
            self.barrier = Default::default();
            self.closing = Some(Closing::Flushing(self.mark_all(worker, Link::flush)));
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.engine.with(|windows: &mut Windows, worker| windows.with(worker, self.number, State::close));
    }
}
