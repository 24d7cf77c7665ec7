//! An operation's buffers, and the scratch memory that operations share.
//!
//! Transfers and reductions work on contiguous bytes. Where they touch a noncontiguous buffer, they use a packed
//! *staging copy* of it in library memory. The schedule has the steps that pack and unpack that copy.

#![allow(unsafe_code)]

use super::{
    call::Call,
    schedule::{LocalStep, Schedule, Span, Usage},
    work::{Task, Work},
};
use crate::{
    Result,
    datatype::{Sink, Source},
    engine::{Engine, Worker},
    fabric::{Access, Local, Remote},
    memory::{Block, Lease, Region, Registry},
};
use std::ops::Deref;

/// An operation's slot keeps scratch memory up to this size for the next operation.
const KEPT: usize = 256;

/// A call whose buffers the program has lent to the library.
#[derive(Clone, Copy)]
pub(super) struct Lent<T>(T);

impl<T> Lent<T> {
    /// # Safety
    /// The call's buffers stay valid as long as this value exists or an operation that was started from it runs.
    /// While one runs, nothing else uses them. Those that are written overlap no other.
    #[inline(always)]
    pub unsafe fn new(call: T) -> Self {
        Self(call)
    }

    #[inline(always)]
    pub fn as_ref(&self) -> Lent<&T> {
        Lent(&self.0)
    }
}

impl<T> Deref for Lent<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Blocks that have been used before, so that their pages are mapped and registered. Sizes are powers of two.
#[derive(Default)]
pub(super) struct Pool {
    free: Vec<Vec<Block>>,
    bytes: usize,
}

impl Pool {
    #[inline]
    pub fn take(&mut self, worker: &mut Worker, len: usize) -> Result<Block> {
        let rounded = len.max(128).next_power_of_two();
        if let Some(block) = self.free.get_mut(rounded.ilog2() as usize).and_then(Vec::pop) {
            self.bytes -= rounded;
            return Ok(block);
        }
        let len = if rounded <= worker.settings().collective.scratch_memory.0 { rounded } else { len };
        worker.memory().allocate(len)
    }

    #[inline]
    pub fn give(&mut self, worker: &mut Worker, block: Block) {
        let len = block.local().len;
        if !len.is_power_of_two() || self.bytes + len > worker.settings().collective.scratch_memory.0 {
            return worker.memory().free(block);
        }
        let class = len.ilog2() as usize;
        if self.free.len() <= class {
            self.free.resize_with(class + 1, Vec::new);
        }
        self.bytes += len;
        self.free[class].push(block);
    }
}

/// The registrations of some of a call's buffers, each with its buffer's number.
#[derive(Default)]
pub(super) struct Registrations(Vec<(usize, Region)>);

impl Registrations {
    /// Registers the contiguous buffers that a persistent call's rendezvous transfers use. It takes the engine's lock,
    /// but does not hold it while the pages are pinned.
    pub fn add(&mut self, engine: &Engine, call: Lent<&Call>, usage: &[Usage], network: bool) -> Result<()> {
        let sources = call.receive.buffers().iter().map(Sink::as_source).chain(call.send.buffers().to_vec());
        for (buffer, source) in (1..).zip(sources) {
            let Some(base) = source.as_contiguous().filter(|_| usage[buffer].in_rendezvous) else { continue };
            let access = if usage[buffer].is_written { Access::Target } else { Access::Source };
            // SAFETY: the plan that keeps the registrations keeps the lent call as long.
            self.0.push((buffer, unsafe { engine.register(base.cast_mut(), source.len(), access, network) }?));
        }
        Ok(())
    }

    #[inline]
    pub fn release(&mut self, worker: &mut Worker) {
        while let Some((_, region)) = self.0.pop() {
            worker.memory().deregister(region);
        }
    }
}

/// A buffer of a running operation that needs a lease.
struct Wanted {
    buffer: usize,
    memory: Local,
    access: Access,
}

/// The buffers for which the cache has no registration. The operation keeps them until it gets the [`Leased`].
pub(super) struct Unleased(Vec<Wanted>);

// SAFETY: the buffers are lent to the operation, whichever thread works for it.
unsafe impl Send for Unleased {}

pub(super) struct Leased(Vec<(Lease, Wanted)>);

impl Unleased {
    /// It is slow, so the caller does not hold the engine's lock.
    pub fn lease(self, registry: &Registry) -> Leased {
        // SAFETY: the buffers are lent until `Memory::release`, which gives the leases back.
        Leased(self.0.into_iter().map(|it| (unsafe { registry.lease(it.memory, it.access) }, it)).collect())
    }
}

/// The contiguous bytes of a buffer.
#[derive(Clone, Copy)]
struct Buffer {
    local: Local,
    /// `None` until it is registered.
    remote: Option<Remote>,
}

#[inline(always)]
fn local_of(block: &Option<Block>) -> Local {
    block.as_ref().map_or(Local::new(std::ptr::dangling(), 0), Block::local)
}

/// A buffer of the program that has gaps.
struct Noncontiguous {
    buffer: usize,
    source: Source,
    /// `None` for a send buffer.
    sink: Option<Sink>,
    staging: Option<Block>,
}

#[derive(Default)]
pub(super) struct Memory {
    /// They are numbered as in [`Span`].
    buffers: Vec<Buffer>,
    scratch: Option<Block>,
    /// They are in the order of their numbers.
    noncontiguous: Vec<Noncontiguous>,
    registrations: Registrations,
}

impl Memory {
    /// Takes a call's buffers, and the library memory that its schedule needs, until [`Memory::release`].
    #[inline]
    pub fn bind(&mut self, worker: &mut Worker, pool: &mut Pool, call: Lent<&Call>, schedule: &Schedule) -> Result<()> {
        self.buffers.clear();
        if local_of(&self.scratch).len < schedule.scratch {
            let block = pool.take(worker, schedule.scratch)?;
            self.scratch.replace(block).into_iter().for_each(|small| pool.give(worker, small));
        }
        self.buffers.push(Buffer { local: local_of(&self.scratch), remote: None });
        for sink in call.receive.buffers() {
            match sink.as_contiguous() {
                Some(base) => self.buffers.push(Buffer { local: Local::new(base, sink.len()), remote: None }),
                None => self.add_noncontiguous(worker, pool, schedule, sink.as_source(), Some(sink.clone()))?,
            }
        }
        for source in call.send.buffers() {
            match source.as_contiguous() {
                Some(base) => self.buffers.push(Buffer { local: Local::new(base, source.len()), remote: None }),
                None => self.add_noncontiguous(worker, pool, schedule, source.clone(), None)?,
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn add_noncontiguous(
        &mut self,
        worker: &mut Worker,
        pool: &mut Pool,
        schedule: &Schedule,
        source: Source,
        sink: Option<Sink>,
    ) -> Result<()> {
        let buffer = self.buffers.len();
        let staging = schedule.usage[buffer].is_accessed.then(|| pool.take(worker, source.len())).transpose()?;
        self.buffers.push(Buffer { local: local_of(&staging), remote: staging.as_ref().map(Block::remote) });
        self.noncontiguous.push(Noncontiguous { buffer, source, sink, staging });
        Ok(())
    }

    /// Takes scratch memory that is in use, before [`Memory::bind`].
    pub fn adopt_scratch(&mut self, worker: &mut Worker, pool: &mut Pool, scratch: Block) {
        self.scratch.replace(scratch).into_iter().for_each(|old| pool.give(worker, old));
    }

    /// Uses the registrations that a plan keeps from round to round.
    pub fn adopt(&mut self, registrations: &Registrations) {
        for (buffer, region) in &registrations.0 {
            self.buffers[*buffer] = Buffer { local: region.local, remote: Some(region.remote) };
        }
    }

    /// Takes one lease for each of the program's buffers that peers write to, or that is too long to be copied. Gives those
    /// that have to be registered first.
    #[inline(never)]
    pub fn find_leases(&mut self, worker: &mut Worker, usage: &[Usage]) -> Option<Unleased> {
        let mut missing = Vec::new();
        for (buffer, usage) in usage.iter().enumerate().skip(1).filter(|(_, usage)| usage.in_rendezvous) {
            let (Buffer { local: memory, remote }, registry) = (self.buffers[buffer], worker.memory().registry);
            if remote.is_some() || !usage.is_target && registry.copies(memory.len) {
                continue;
            }
            let access = if usage.is_written || usage.is_target { Access::Target } else { Access::Source };
            match registry.find(memory, access) {
                Some(lease) => self.keep_lease(worker, Wanted { buffer, memory, access }, lease),
                None => missing.push(Wanted { buffer, memory, access }),
            }
        }
        (!missing.is_empty()).then_some(Unleased(missing))
    }

    pub fn keep_leases(&mut self, worker: &mut Worker, Leased(leases): Leased) {
        leases.into_iter().for_each(|(lease, wanted)| self.keep_lease(worker, wanted, lease));
    }

    fn keep_lease(&mut self, worker: &mut Worker, Wanted { buffer, memory, access }: Wanted, lease: Lease) {
        // SAFETY: the buffer is lent until `release`.
        let region = unsafe { worker.memory().expose(memory, access, lease) };
        self.buffers[buffer] = Buffer { local: region.local, remote: Some(region.remote) };
        self.registrations.0.push((buffer, region));
    }

    #[inline]
    pub fn local(&self, span: Span) -> Local {
        self.buffers[span.buffer].local.part(span.offset, span.len)
    }

    /// The address at which a peer can write a span. Its buffer stays registered until [`Memory::release`].
    pub fn expose(&mut self, worker: &mut Worker, span: Span, network: bool) -> Result<Remote> {
        let buffer = &mut self.buffers[span.buffer];
        let remote = match (&self.scratch, buffer.remote) {
            (Some(scratch), _) if span.buffer == 0 => scratch.remote(),
            (_, Some(remote)) => remote,
            _ => {
                let Local { ptr, len, .. } = buffer.local;
                // SAFETY: only receive buffers are exposed, and they are lent until `release`.
                let region = unsafe { worker.memory().register(ptr, len, Access::Target, network)? };
                let remote = region.remote;
                *buffer = Buffer { local: region.local, remote: Some(remote) };
                self.registrations.0.push((span.buffer, region));
                remote
            }
        };
        Ok(remote.at(span.offset))
    }

    fn find_noncontiguous(&self, buffer: usize) -> Option<&Noncontiguous> {
        self.noncontiguous.get(self.noncontiguous.binary_search_by_key(&buffer, |it| it.buffer).ok()?)
    }

    /// Turns a step's spans into addresses.
    #[inline(always)]
    pub fn resolve(&self, step: LocalStep) -> Work {
        let address = |span| self.local(span).ptr;
        let layout = |span: Span| self.find_noncontiguous(span.buffer).expect("the schedule has the call's shape");
        let (task, out) = match step {
            LocalStep::Copy { from, to } => (Task::Copy { from: address(from) }, to),
            LocalStep::Strided { from, to, block, count } => {
                let strides = [from, to].map(|span| (span.len - block) / (count - 1));
                (Task::Strided { from: address(from), strides, count }, to.part(0..block))
            }
            LocalStep::Combine { left, right, out } => {
                (Task::Combine { left: address(left), right: address(right) }, out)
            }
            LocalStep::Pack { from, to } => (Task::Pack { from: layout(from).source.clone(), skip: from.offset }, to),
            LocalStep::Unpack { from, to } => {
                let sink = layout(to).sink.clone().expect("a schedule writes no send buffer");
                (Task::Unpack { to: sink, skip: to.offset }, from)
            }
        };
        Work { task, bytes: address(out), len: out.len }
    }

    /// The work that keeps a part of a receive buffer as it is, although its staging copy will be unpacked over it.
    #[cold]
    pub fn preserve(&self, unfilled: Span) -> Option<Work> {
        self.find_noncontiguous(unfilled.buffer).map(|_| self.resolve(LocalStep::Pack { from: unfilled, to: unfilled }))
    }

    /// Gives up the buffers, once nothing reads or writes them any more.
    #[inline]
    pub fn release(&mut self, worker: &mut Worker, pool: &mut Pool) {
        if let Some(block) = self.scratch.take_if(|block| block.local().len > KEPT) {
            pool.give(worker, block);
        }
        self.registrations.release(worker);
        while let Some(Noncontiguous { staging, .. }) = self.noncontiguous.pop() {
            staging.into_iter().for_each(|block| pool.give(worker, block));
        }
    }

    /// Leaks the library memory, because a peer that was given up for lost may still write to it.
    pub fn abandon(&mut self) {
        self.scratch = None;
        self.noncontiguous.clear();
    }
}
