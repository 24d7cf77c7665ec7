//! The calls on a window. Each goes to one component, except that a contiguous access to mapped memory is copied here.

#![allow(unsafe_code)]

use super::{
    access::{Buffers, Place},
    accumulate::{self, try_word, update_for},
    control::Lock,
    copy::copy,
    create::{self, Terms},
    dynamic, fence,
    flush::{self, Flusher},
    handle::Handle,
    lock::Locks,
    memory::Owner,
    method::Flavor,
    notify::Counter,
    own::OwnPart,
    pscw::{self, Started},
    targets::Segment,
    transfer,
    update::{Change, Operands},
};
use crate::{
    Result,
    collective::CollectiveContext,
    comm::Comm,
    datatype::{Operator, Primitive, Sink, Source},
    element::Element,
    engine::{Engine, Request},
    group::{Context, Group},
};
use std::sync::Arc;

/// What a caller asserts (MPI 5.0, section 12.5.5). The other assertions allow nothing that would help.
#[derive(Clone, Copy, Debug, Default)]
pub struct Assertions {
    /// For post and start: the posts have happened when the start is called, and both sides say so.
    pub no_check: bool,
    /// For a fence: no access follows it.
    pub no_succeed: bool,
}

/// One rank's view of a window. Any thread may call it. A target is a rank in the window's group.
///
/// Dropping it waits for nobody: the window closes, and its memory goes, once all members have dropped or freed it.
pub struct Window {
    handle: Handle,
    flusher: Flusher,
    locks: Locks,
    started: Started,
    /// For the barriers of [`Window::fence_around`], whose first call makes it.
    collectives: Option<Box<CollectiveContext>>,
}

/// # Making a window, and its memory
///
/// Making and freeing are collective. An `owner` may be dropped by any thread that makes progress.
impl Window {
    fn new(handle: Handle) -> Self {
        Self {
            flusher: Flusher::new(&handle),
            handle,
            locks: Locks::default(),
            started: Started::default(),
            collectives: None,
        }
    }

    /// Makes a window over the caller's memory.
    ///
    /// # Safety
    /// The memory stays valid until the window is freed, or while `owner` lives.
    pub unsafe fn create(comm: &Comm, base: *mut u8, terms: impl Into<Terms>, owner: Owner) -> Result<Self> {
        // SAFETY: by this function's contract.
        unsafe { create::over(comm, base, terms.into(), owner) }.map(Self::new)
    }

    /// Makes a window over zeroed library memory.
    pub fn allocate(comm: &Comm, terms: impl Into<Terms>) -> Result<Self> {
        create::allocated(comm, terms.into()).map(Self::new)
    }

    /// Makes a window whose parts lie one behind the other in memory that all its ranks map.
    pub fn allocate_shared(comm: &Comm, terms: impl Into<Terms>) -> Result<Self> {
        create::shared(comm, terms.into()).map(Self::new)
    }

    /// Makes a window without memory, whose displacements are addresses.
    pub fn dynamic(comm: &Comm) -> Result<Self> {
        Self::dynamic_with(comm, Element::UNTYPED)
    }

    /// [`Window::dynamic`] for ranks that must agree on the element type.
    pub(crate) fn dynamic_with(comm: &Comm, element: Element) -> Result<Self> {
        create::dynamic(comm, element).map(Self::new)
    }

    /// Waits until all members have done the same and their operations are complete, then releases the memory. Inside
    /// an epoch it is an error, and the window stays usable. After success the window may only be dropped.
    pub fn free(&mut self) -> Result<()> {
        create::free(&self.handle)
    }

    /// Lets origins reach `len` bytes of a dynamic window, by their addresses.
    ///
    /// # Safety
    /// The memory stays valid until it is detached or the window is freed, or while `owner` lives.
    pub unsafe fn attach(&self, base: *mut u8, len: usize, owner: Owner) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe { dynamic::attach(&self.handle, base, len, owner) }
    }

    /// Takes back the memory that was attached at `base`, and returns its owner. No access to it may be in flight.
    pub fn detach(&self, base: *const u8) -> Result<Owner> {
        dynamic::detach(&self.handle, base)
    }

    /// Keeps something until no peer can reach the window any more.
    pub fn keep(&self, owner: Owner) -> Result<()> {
        self.handle.with_state(|state, _| {
            state.server.memory.kept.push(owner);
            Ok(())
        })
    }

    pub fn own_part(&self) -> OwnPart<'_> {
        OwnPart(&self.handle, &self.flusher)
    }

    /// A member's part.
    pub fn segment(&self, rank: usize) -> Result<Segment> {
        self.handle.segment(rank)
    }

    /// The bytes of a member's part.
    pub fn size_at(&self, rank: usize) -> Result<usize> {
        Ok(self.handle.known_target(rank)?.address.size as usize)
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.handle.engine
    }

    pub fn group(&self) -> &Group {
        &self.handle.targets.group
    }

    pub fn rank(&self) -> usize {
        self.handle.targets.rank
    }

    pub fn size(&self) -> usize {
        self.handle.targets.size()
    }

    pub fn flavor(&self) -> Flavor {
        self.handle.targets.flavor
    }

    /// Whether all members have promised that accumulates are on 8-byte integers only.
    pub fn has_integers_only(&self) -> bool {
        !self.handle.targets.methods.atomicity.uses_mutex()
    }
}

/// # Accesses
///
/// The unsafe calls share one contract. Until the operation is locally complete its buffers stay valid, nothing changes
/// a buffer that it reads, and nothing uses a buffer that it fills. A bare pointer leads to `len` bytes, or to one
/// element.
#[allow(clippy::missing_safety_doc)]
impl Window {
    /// Copies `from` to a place.
    #[inline(always)]
    pub unsafe fn put(&self, from: &Source, place: Place<'_>) -> Result<()> {
        // SAFETY: by the contract of accesses.
        unsafe {
            match from.as_contiguous().filter(|_| place.is_plain(from.len())) {
                Some(first) => self.put_bytes(first, from.len(), place.target, place.displacement),
                None => transfer::put(&self.handle, from, &{ place }).map(drop),
            }
        }
    }

    /// [`Window::put`] without gaps on either side.
    #[inline(always)]
    pub unsafe fn put_bytes(&self, from: *const u8, len: usize, target: usize, displacement: isize) -> Result<()> {
        // SAFETY: by the contract of accesses, and mapped bytes are checked.
        unsafe {
            match self.handle.mapped(target, displacement, len) {
                Some((_, memory)) => copy(from, memory, len),
                None => return transfer::bytes::<true>(&self.handle, from, len, target, displacement),
            }
        }
        Ok(())
    }

    /// Copies a place to `into`.
    #[inline(always)]
    pub unsafe fn get(&self, into: &Sink, place: Place<'_>) -> Result<()> {
        // SAFETY: by the contract of accesses.
        unsafe {
            match into.as_contiguous().filter(|_| place.is_plain(into.len())) {
                Some(first) => self.get_bytes(first, into.len(), place.target, place.displacement),
                None => transfer::get(&self.handle, into, &{ place }),
            }
        }
    }

    /// [`Window::get`] without gaps on either side.
    #[inline(always)]
    pub unsafe fn get_bytes(&self, into: *mut u8, len: usize, target: usize, displacement: isize) -> Result<()> {
        // SAFETY: by the contract of accesses, and mapped bytes are checked.
        unsafe {
            match self.handle.mapped(target, displacement, len) {
                Some((_, memory)) => copy(memory, into, len),
                None => return transfer::bytes::<false>(&self.handle, into, len, target, displacement),
            }
        }
        Ok(())
    }

    /// Sets each element of a place to `from op element`, atomically.
    #[inline]
    pub unsafe fn accumulate(&self, from: &Source, place: Place<'_>, operator: Operator) -> Result<()> {
        let mut before = 0u64;
        // SAFETY: by the contract of accesses, and `before` has room for any integer that `try_word` takes.
        unsafe {
            if let (Some(operand), Some(primitive)) = (from.as_contiguous(), place.datatype.primitive())
                && let Some(change) = Change::of(operator)
                && from.len() == primitive.size()
                && place.is_plain(from.len())
                && let io = (Operands { operand, result: (&raw mut before).cast() })
                && try_word(&self.handle, change, primitive, (place.target, place.displacement), io)
            {
                return Ok(());
            }
            accumulate::apply(&self.handle, &update_for(operator, &place)?, Buffers { from, into: None }, &place)
        }
    }

    /// As [`Window::accumulate`], and copies the elements to `into` first. [`Operator::NoOp`] ignores `from`.
    #[inline]
    pub unsafe fn get_accumulate(&self, from: &Source, into: &Sink, place: Place<'_>, op: Operator) -> Result<()> {
        // SAFETY: by the contract of accesses.
        unsafe { accumulate::apply(&self.handle, &update_for(op, &place)?, Buffers { from, into: Some(into) }, &place) }
    }

    /// [`Window::get_accumulate`] on one element.
    #[inline(always)]
    pub unsafe fn fetch_and_op(
        &self,
        from: *const u8,
        into: *mut u8,
        primitive: Primitive,
        target: usize,
        displacement: isize,
        operator: Operator,
    ) -> Result<()> {
        let (io, at) = (Operands { operand: from, result: into }, (target, displacement));
        // SAFETY: by the contract of accesses.
        unsafe {
            match Change::of(operator) {
                Some(change) if try_word(&self.handle, change, primitive, at, io) => Ok(()),
                _ => accumulate::fetch_and_op(&self.handle, operator, primitive, at, io),
            }
        }
    }

    /// [`Window::fetch_and_op`] for the sum of 8-byte integers on mapped memory. Returns false if it has done nothing.
    #[inline(always)]
    pub unsafe fn try_fetch_add(&self, from: *const u8, into: *mut u8, target: usize, displacement: isize) -> bool {
        let io = Operands { operand: from, result: into };
        // SAFETY: by the contract of accesses.
        unsafe { try_word(&self.handle, Change::Add, Primitive::U64, (target, displacement), io) }
    }

    /// Stores `from` in one element if that equals `expected`, and copies what it held to `into`.
    #[inline]
    pub unsafe fn compare_and_swap(
        &self,
        from: *const u8,
        expected: *const u8,
        into: *mut u8,
        primitive: Primitive,
        target: usize,
        displacement: isize,
    ) -> Result<()> {
        let (io, at) = (Operands { operand: from, result: into }, (target, displacement));
        // SAFETY: by the contract of accesses.
        unsafe {
            let is_done = try_word(&self.handle, Change::SwapIf(expected), primitive, at, io);
            if is_done { Ok(()) } else { accumulate::compare_and_swap(&self.handle, expected, primitive, at, io) }
        }
    }

    /// As [`Window::put`], and adds 1 to a counter of the target once the data is there. It is never held back.
    pub unsafe fn put_notify(&self, from: &Source, place: Place<'_>, counter: usize) -> Result<()> {
        // SAFETY: by the contract of accesses.
        Counter::new(counter)?.notify(&self.handle, place.target, unsafe { transfer::put(&self.handle, from, &place)? })
    }

    /// Makes progress, and returns the number of notified puts whose data has arrived on a counter.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        Ok(Counter::new(counter)?.poll(&self.handle))
    }

    /// Waits until a counter has reached `count`.
    pub fn wait_notifications(&self, counter: usize, count: u64) -> Result<()> {
        Counter::new(counter)?.wait(&self.handle, count)
    }
}

/// # Completion and epochs
impl Window {
    /// Waits until the operations on a locked target are visible to all ranks.
    #[inline(always)]
    pub fn flush(&self, target: usize) -> Result<()> {
        self.flusher.flush(&self.handle, target)
    }

    pub fn flush_all(&self) -> Result<()> {
        flush::check_any_locked(&self.handle).and_then(|()| self.flusher.complete_all(&self.handle))
    }

    /// Waits until the buffers of the operations on a locked target are free.
    #[inline]
    pub fn flush_local(&self, target: usize) -> Result<()> {
        flush::check_locked(&self.handle, target).and_then(|_| self.finish_locally(target))
    }

    pub fn flush_local_all(&self) -> Result<()> {
        flush::check_any_locked(&self.handle).and_then(|()| self.flusher.complete_all_locally(&self.handle))
    }

    /// [`Window::flush_local`] in any epoch.
    #[inline]
    pub fn finish_locally(&self, target: usize) -> Result<()> {
        self.flusher.complete_locally(&self.handle, target)
    }

    /// A request that ends when all operations issued on a target so far are locally complete.
    #[inline]
    pub fn request(&self, target: usize) -> Result<Request> {
        flush::request(&self.handle, target)
    }

    /// Orders this thread's loads and stores on the window with all operations.
    #[inline(always)]
    pub fn sync(&self) {
        self.flusher.sync(&self.handle);
    }

    /// Opens a passive epoch on a target. With `unchecked` the caller asserts that no other lock conflicts.
    #[inline]
    pub fn lock(&self, target: usize, lock: Lock, unchecked: bool) -> Result<()> {
        self.locks.lock(&self.handle, target, lock, unchecked)
    }

    /// Waits until the lock that this thread has last asked for is granted.
    pub fn await_lock(&self) -> Result<()> {
        self.locks.await_request(&self.handle)
    }

    /// Completes the operations on a target, and closes the epoch on it.
    #[inline]
    pub fn unlock(&self, target: usize) -> Result<()> {
        self.locks.unlock(&self.handle, &self.flusher, target)
    }

    /// Opens a passive epoch on all ranks, with a shared lock on each unless `unchecked`. A rank of another host is
    /// locked when it is first accessed.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        self.locks.lock_all(&self.handle, &self.flusher, unchecked)
    }

    /// Completes all operations, and closes the epoch that [`Window::lock_all`] opened.
    pub fn unlock_all(&self) -> Result<()> {
        self.locks.unlock_all(&self.handle, &self.flusher)
    }

    /// Completes all operations of all members, and opens an epoch on all. Collective.
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        fence::fence(&self.handle, assertions.no_succeed)
    }

    /// A fence, within which all members run their `work` while none can access the window. Collective.
    pub fn fence_around<R>(&mut self, work: impl FnOnce() -> R) -> Result<R> {
        let Handle { targets, engine, .. } = &self.handle;
        let collectives = self.collectives.get_or_insert_with(|| {
            let context = Context::named(&format!("\0window {} {}", targets.name.context, targets.name.number));
            Box::new(CollectiveContext::new(engine.clone(), context, targets.group.clone(), targets.rank, None))
        });
        fence::around(&self.handle, collectives, work)
    }

    /// Opens an exposure epoch for the origins in a group.
    pub fn post(&self, origins: &Group, assertions: Assertions) -> Result<()> {
        pscw::post(&self.handle, origins, assertions.no_check)
    }

    /// Waits until the targets in a group have posted, and opens an epoch on them.
    pub fn start(&self, targets: &Group, assertions: Assertions) -> Result<()> {
        self.started.start(&self.handle, targets, assertions.no_check)
    }

    /// Closes the epoch that [`Window::start`] opened. The buffers of its operations are free afterwards.
    pub fn complete(&self) -> Result<()> {
        self.started.complete(&self.handle)
    }

    /// Waits until all origins of the post have completed, and closes the exposure epoch.
    pub fn wait_for_origins(&self) -> Result<()> {
        pscw::wait(&self.handle)
    }

    /// Makes progress. If it returns true, it has done all that [`Window::wait_for_origins`] does.
    pub fn test_origins(&self) -> Result<bool> {
        pscw::test(&self.handle)
    }
}
