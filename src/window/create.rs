//! Making and freeing a window.
//!
//! Each rank registers its part and allocates its control words, and then the ranks reach an agreement. A rank
//! that fails still takes part in that, so that all ranks get an error. Rank 0 allocates all parts of a shared window.

#![allow(unsafe_code)]

use super::{
    agreement::{self, Heard, MEASURE_SHARED, Proposal, check_same_window, lay_out},
    control::{self, ROUNDS},
    epoch::Epoch,
    epochs::Epochs,
    handle::Handle,
    memory::{ExposedMemory, Owner},
    method::{Flavor, Methods, shares_memory},
    protocol::Windows,
    state::{Phase, Wait},
    targets::Targets,
    wire::{Address, Name},
};
use crate::{
    Result,
    comm::Comm,
    element::Element,
    error::{ensure, error},
    fabric::{Access, Remote},
};
use bytemuck::Zeroable;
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
    prefers_atomics: bool,
}

impl From<Options> for Terms {
    fn from(options: Options) -> Self {
        Self { options, element: Element::UNTYPED, is_padded: false, prefers_atomics: false }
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

    /// Has the NIC accumulate on aligned 8-byte integers, if it can. That is faster for single words and slower for
    /// long runs, and promises nothing. It counts if all ranks prefer it.
    pub fn preferring_atomics(self, prefers_atomics: bool) -> Self {
        Self { prefers_atomics, ..self }
    }
}

fn exchange(comm: &Comm, step: u32, terms: &Terms, address: Address, len: usize) -> Result<Heard> {
    let Terms { element, is_padded, .. } = *terms;
    agreement::exchange(comm, &Proposal { address, element, len: len as u64, step, is_padded: is_padded.into() })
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
    // The unit of 0 has the proposals gathered in any group.
    let size = Address { size: terms.options.size as u64, ..Address::zeroed() };
    let Heard::All(sizes) = exchange(comm, MEASURE_SHARED, &terms, size, 0)? else {
        return Err(error!(Internal, "the sizes of a shared window were not gathered"));
    };
    check_same_window(&sizes, MEASURE_SHARED)?;
    let host = |peer: crate::Rank| engine.hosts()[peer.index()];
    ensure!(!group.has_other_jobs(), Communicator, "a shared window needs ranks of one job");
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
    let (step, own) = (agreement::step_of(flavor), expose(comm, flavor, &terms, part));
    let heard = exchange(comm, step, &terms, own.as_ref().map_or(Address::zeroed(), |own| *own), len);
    let own = own?;
    // After a failed exchange a peer may have the window, so this rank's part stays. All ranks refuse alike.
    let agreement = heard?.agree(step).inspect_err(|_| {
        let mut memory = engine.with(|windows: &mut Windows, _| windows.cancel(own.window));
        engine.with_worker(|worker| memory.withdraw(worker))();
        engine.with_worker(|worker| memory.free_blocks(worker));
    })?;
    let name = Name { context: comm.context().0, number: agreement.number };
    let methods = engine.with_worker(|worker| Methods::choose(worker, comm.group(), flavor, agreement.traits));
    // Rank 0 has allocated this rank's part of a shared window.
    let own = agreement.addresses.get(comm.rank()).copied().unwrap_or(own);
    // SAFETY: the engine keeps this rank's part and control words until the window has closed.
    let targets = Arc::new(unsafe { Targets::new(name, methods, flavor, comm.group().clone(), comm.rank(), own) });
    let is_listed = agreement.addresses.is_empty();
    agreement.addresses.into_iter().enumerate().for_each(|(rank, address)| targets.all.insert(rank, address));
    engine.with(|windows: &mut Windows, worker| windows.open(worker, targets.clone(), is_listed));
    Ok(Handle { targets, epochs: Epochs::default(), engine })
}

/// Registers this rank's part, and adds the window to the engine.
fn expose(comm: &Comm, flavor: Flavor, terms: &Terms, part: Result<Option<Part>>) -> Result<Address> {
    let (engine, group, Options { size, unit, integers_only }) = (comm.engine(), comm.group(), terms.options);
    ensure!(unit > 0, Argument, "the displacement unit of a window must be positive");
    ensure!(isize::try_from(size).is_ok(), Argument, "the size of a window must not be negative");
    let network = flavor != Flavor::Shared && group.iter().any(|peer| engine.capabilities(peer).needs_registration);
    let register = |Part { base, len, owner }| {
        // SAFETY: a part is valid until the window has closed, which deregisters it.
        unsafe { engine.register(base, len, Access::Target, network) }.map(|region| (region, owner))
    };
    let mut part = part?.map(register).transpose()?;
    if let (Some((region, _)), Flavor::Allocated) = (&part, flavor) {
        engine.registry().offer(region);
    }
    let data = part.as_ref().map_or(Remote::zeroed(), |(region, _)| region.remote);
    let is_private = matches!(flavor, Flavor::Created | Flavor::Dynamic) || data.shared == Remote::PRIVATE;
    let has_local_peer = group.iter().any(|peer| peer != engine.rank() && engine.capabilities(peer).mapped_memory);
    let address = engine.with(|windows: &mut Windows, worker| {
        let pairs = if shares_memory(worker, group, flavor) { group.size() } else { 0 };
        let block = worker.memory().allocate(control::SIZE + pairs * control::PAIR)?;
        let control = block.remote();
        let window = windows.add(ExposedMemory::new(block, part.take(), is_private && has_local_peer));
        let (integers, prefers_atomics) = (integers_only.into(), terms.prefers_atomics.into());
        Ok(Address { data, control, size: size as u64, unit: unit as u64, window, integers, prefers_atomics })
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
