//! Making and freeing a window.
//!
//! Each rank registers its part and allocates its control words, and an allgather exchanges their addresses. A rank
//! that fails still takes part in that, so that all ranks get an error. Rank 0 allocates all parts of a shared window.

#![allow(unsafe_code)]

use super::{
    control::{self, ROUNDS},
    epoch::Epoch,
    epochs::Epochs,
    handle::Handle,
    memory::{ExposedMemory, Owner},
    method::{Flavor, shares_memory},
    protocol::Windows,
    state::{Phase, Wait},
    targets::Targets,
    wire::Address,
};
use crate::{
    Result,
    comm::Comm,
    element::Element,
    error::{ensure, error},
    fabric::{Access, Remote},
};
use bytemuck::{Pod, Zeroable};
use std::sync::Arc;

/// What one rank asks of a window.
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
    address: Address,
    element: Element,
    /// The bytes of memory that the rank has brought.
    len: u64,
    /// One of the steps below. The values are unlikely data for any other collective that is mismatched with this one.
    step: u32,
    is_padded: u32,
}

const MAKE: u32 = u32::from_le_bytes(*b"winM");
const MAKE_DYNAMIC: u32 = u32::from_le_bytes(*b"winD");
const MEASURE_SHARED: u32 = u32::from_le_bytes(*b"winL");
const MAKE_SHARED: u32 = u32::from_le_bytes(*b"winS");

fn exchange(comm: &Comm, step: u32, terms: &Terms, address: Address, len: usize) -> Result<Vec<Proposal>> {
    let Terms { element, is_padded, .. } = *terms;
    comm.collectives().allgather_value(&Proposal {
        address,
        element,
        len: len as u64,
        step,
        is_padded: is_padded.into(),
    })
}

/// Fails, on every rank alike, unless all ranks make the same window.
fn check_agreement(all: &[Proposal], step: u32) -> Result<()> {
    if let Some(rank) = all.iter().position(|other| other.step != step) {
        return Err(error!(Mismatch, "rank {rank} makes another kind of window, or another collective call"));
    }
    let mut typed = all.iter().map(|proposal| &proposal.element).enumerate().filter(|(_, it)| it.is_typed());
    let Some((first, element)) = typed.next() else { return Ok(()) };
    typed.find(|(_, other)| !other.agrees_with(element)).map_or(Ok(()), |(rank, other)| {
        Err(error!(Mismatch, "the elements of the window are {element} on rank {first}, but {other} on rank {rank}"))
    })
}

/// Where each part of a shared window starts, and the bytes of them all.
fn lay_out(all: &[Proposal]) -> (Vec<usize>, usize) {
    let align = if all.iter().all(|proposal| proposal.is_padded != 0) { rustix::param::page_size() } else { 1 };
    let mut end = 0usize;
    let starts = all.iter().map(|proposal| {
        let size = proposal.address.size as usize;
        let start = if size == 0 { end } else { end.checked_next_multiple_of(align).unwrap_or(usize::MAX) };
        end = start.saturating_add(size);
        start
    });
    (starts.collect(), end)
}

/// The addresses of all parts, if every rank can make the window.
fn addresses(all: &[Proposal], step: u32) -> Result<Vec<Address>> {
    check_agreement(all, step)?;
    let mut addresses = Vec::from_iter(all.iter().map(|proposal| proposal.address));
    if let Some(failed) = addresses.iter().position(|address| address.unit == 0) {
        return Err(error!(Window, "rank {failed} could not make its part of the window"));
    }
    if step == MAKE_SHARED {
        let ((starts, total), memory) = (lay_out(all), addresses[0].data);
        ensure!(total as u64 == all[0].len, Mismatch, "the ranks make their shared windows in different orders");
        addresses.iter_mut().zip(starts).for_each(|(address, start)| address.data = memory.at(start));
    }
    Ok(addresses)
}

fn check_communicator(comm: &Comm) -> Result<()> {
    ensure!(comm.remote_group().is_none(), Communicator, "a window cannot be made on an intercommunicator");
    ensure!(comm.size() <= 1 << ROUNDS, Communicator, "a window has at most {} ranks", 1 << ROUNDS);
    Ok(())
}

/// The memory that this rank brings. It stays valid until the window has closed.
struct Part {
    base: *mut u8,
    len: usize,
    owner: Owner,
}

/// # Safety
/// The memory stays valid until the window is freed, or while `owner` lives.
pub(super) unsafe fn over(comm: &Comm, base: *mut u8, terms: Terms, owner: Owner) -> Result<Handle> {
    let part = match terms.options.size {
        len @ 1.. if base.is_null() => Err(error!(Buffer, "the base of a window of {len} bytes is null")),
        len => Ok(Some(Part { base, len, owner })),
    };
    assemble(comm, Flavor::Created, terms, part)
}

pub(super) fn allocated(comm: &Comm, terms: Terms) -> Result<Handle> {
    let len = terms.options.size;
    let part = comm.engine().heap().allocate(len).map(|it| Some(Part { base: it.as_ptr(), len, owner: Box::new(it) }));
    assemble(comm, Flavor::Allocated, terms, part)
}

pub(super) fn shared(comm: &Comm, terms: Terms) -> Result<Handle> {
    check_communicator(comm)?;
    let (engine, group) = (comm.engine(), comm.group());
    let sizes =
        exchange(comm, MEASURE_SHARED, &terms, Address { size: terms.options.size as u64, ..Address::zeroed() }, 0)?;
    check_agreement(&sizes, MEASURE_SHARED)?;
    let host = |peer: crate::Rank| engine.hosts()[peer.index()];
    if let Some(far) = group.iter().position(|peer| host(peer) != host(group.member(0))) {
        return Err(error!(Communicator, "a shared window needs one host, but ranks 0 and {far} are on two"));
    }
    let len = if comm.rank() == 0 { lay_out(&sizes).1 } else { 0 };
    let part =
        engine.heap().allocate_mappable(len).map(|it| Some(Part { base: it.as_ptr(), len, owner: Box::new(it) }));
    let handle = assemble(comm, Flavor::Shared, terms, part)?;
    ensure!(handle.target(0)?.data().is_some(), Unsupported, "the ranks of this job cannot share memory");
    handle.target(comm.rank())?;
    Ok(handle)
}

pub(super) fn dynamic(comm: &Comm, element: Element) -> Result<Handle> {
    let terms = Terms { element, ..Options { size: 0, unit: 1, integers_only: false }.into() };
    assemble(comm, Flavor::Dynamic, terms, Ok(None))
}

fn assemble(comm: &Comm, flavor: Flavor, terms: Terms, part: Result<Option<Part>>) -> Result<Handle> {
    check_communicator(comm)?;
    let (engine, len) = (comm.engine().clone(), part.iter().flatten().map(|part| part.len).sum());
    let step = match flavor {
        Flavor::Created | Flavor::Allocated => MAKE,
        Flavor::Dynamic => MAKE_DYNAMIC,
        Flavor::Shared => MAKE_SHARED,
    };
    let own = expose(comm, flavor, terms.options, part);
    let proposals = exchange(comm, step, &terms, own.as_ref().map_or(Address::zeroed(), |own| *own), len);
    let number = own?.window;
    // After a failed exchange a peer may have the window, so this rank's part stays. All ranks refuse alike.
    let addresses = addresses(&proposals?, step).inspect_err(|_| {
        let mut memory = engine.with(|windows: &mut Windows, _| windows.cancel(number));
        engine.with_worker(|worker| memory.withdraw(worker))();
        engine.with_worker(|worker| memory.free_blocks(worker));
    })?;
    let targets = engine.with(|windows: &mut Windows, worker| {
        // SAFETY: the engine keeps this rank's part and control words until the window has closed.
        let targets = Arc::new(unsafe { Targets::new(worker, flavor, comm.group().clone(), comm.rank(), addresses) });
        windows.open(worker, targets.clone());
        targets
    });
    Ok(Handle { targets, epochs: Epochs::default(), engine })
}

/// Registers this rank's part, and adds the window to the engine.
fn expose(comm: &Comm, flavor: Flavor, options: Options, part: Result<Option<Part>>) -> Result<Address> {
    let (engine, group, Options { size, unit, integers_only }) = (comm.engine(), comm.group(), options);
    ensure!(unit > 0, Argument, "the displacement unit of a window must be positive");
    ensure!(isize::try_from(size).is_ok(), Argument, "the size of a window must not be negative");
    let network = flavor != Flavor::Shared && group.iter().any(|peer| engine.capabilities(peer).needs_registration);
    let register = |Part { base, len, owner }| {
        // SAFETY: a part is valid until the window has closed, which deregisters it.
        unsafe { engine.register(base, len, Access::Target, network) }.map(|region| (region, owner))
    };
    let mut part = part?.map(register).transpose()?;
    let data = part.as_ref().map_or(Remote::zeroed(), |(region, _)| region.remote);
    let is_private = matches!(flavor, Flavor::Created | Flavor::Dynamic) || data.shared == Remote::PRIVATE;
    let has_local_peer = group.iter().any(|peer| peer != engine.rank() && engine.capabilities(peer).mapped_memory);
    let address = engine.with(|windows: &mut Windows, worker| {
        let pairs = if shares_memory(worker, group, flavor) { group.size() } else { 0 };
        let block = worker.memory().allocate(control::SIZE + pairs * control::PAIR)?;
        let control = block.remote();
        let window = windows.add(ExposedMemory::new(block, part.take(), is_private && has_local_peer));
        Ok(Address { data, control, size: size as u64, unit: unit as u64, window, integers: integers_only.into() })
    });
    part.into_iter().for_each(|(unused, _owner)| engine.deregister(unused));
    address
}

pub(super) fn free(handle: &Handle) -> Result<()> {
    let (before, Targets { rank, window, .. }) = (handle.take_window(Epoch::Changing, "freed")?, &*handle.targets);
    let begun = handle.with_state(|state, worker| {
        ensure!(state.exposed_to.is_none(), Epoch, "rank {rank} cannot free a window between post and wait");
        state.close(worker);
        Ok(())
    });
    begun.inspect_err(|_| handle.epochs.window.set(before))?;
    // The wait ends with an error either way: a member is lost before the barrier ends, or the window is gone.
    let outcome = handle.wait(Wait::Free, |state, _| match state.phase {
        Phase::Releasing => Ok(false),
        _ => state.done_or_lost(false),
    });
    let is_gone =
        handle.engine.with(|windows: &mut Windows, worker| windows.with(worker, *window, |_, _| ()).is_none());
    if is_gone { Ok(()) } else { outcome }
}
