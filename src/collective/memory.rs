//! An operation's buffers as plain runs of bytes, and the scratch memory that operations share.
//!
//! A buffer with gaps is packed into scratch memory at the start, and unpacked from it at the end.

use super::{
    call::Call,
    schedule::{Schedule, Span},
};
use crate::{
    Result,
    datatype::{Sink, Source},
    engine::{Block, Worker},
    fabric::{Access, Local, Region, Remote},
};
use std::slice;

/// Blocks that have been used before, so that their pages are mapped and registered. Sizes are powers of two.
#[derive(Default)]
pub(super) struct Pool {
    free: Vec<Vec<Block>>,
    bytes: usize,
}

impl Pool {
    #[inline]
    fn take(&mut self, worker: &mut Worker, len: usize) -> Result<Block> {
        let rounded = len.max(128).next_power_of_two();
        match self.free.get_mut(rounded.ilog2() as usize).and_then(Vec::pop) {
            Some(block) => {
                self.bytes -= rounded;
                Ok(block)
            }
            None => {
                worker.allocate(if rounded <= worker.settings().collective.scratch_memory.0 { rounded } else { len })
            }
        }
    }

    #[inline]
    fn give(&mut self, worker: &mut Worker, block: Block) {
        let len = block.local().len;
        if !len.is_power_of_two() || self.bytes + len > worker.settings().collective.scratch_memory.0 {
            return worker.free(block);
        }
        let class = len.ilog2() as usize;
        if self.free.len() <= class {
            self.free.resize_with(class + 1, Vec::new);
        }
        self.bytes += len;
        self.free[class].push(block);
    }
}

struct Buffer {
    local: Local,
    /// `None` until it is registered.
    remote: Option<Remote>,
}

/// The buffers of a plan that stay registered from round to round, by their number.
pub(super) type Pinned = Vec<(usize, Region)>;

/// Registers the buffers that a schedule's writes use.
///
/// # Safety
/// They stay valid until the regions are deregistered.
pub(super) unsafe fn pin(worker: &mut Worker, call: &Call, schedule: &Schedule, pinned: &mut Pinned) -> Result<()> {
    let sources: Vec<_> =
        call.receive.buffers().iter().map(Sink::as_source).chain(call.send.buffers().to_vec()).collect();
    let mut used: Vec<_> = schedule.transfers.iter().filter(|it| !it.eager).map(|it| it.span.buffer).collect();
    used.sort_unstable();
    used.dedup();
    for buffer in used.into_iter().filter(|&buffer| buffer > 0) {
        let (source, access) =
            (&sources[buffer - 1], if schedule.writes(buffer) { Access::Target } else { Access::Source });
        if let Some(base) = source.as_contiguous() {
            // SAFETY: by this function's contract.
            pinned.push((buffer, unsafe {
                worker.register(base.cast_mut(), source.len(), access, schedule.writes_far)?
            }));
        }
    }
    Ok(())
}

#[derive(Default)]
pub(super) struct Memory {
    /// In the order that [`Span`] gives.
    buffers: Vec<Buffer>,
    /// The scratch memory, kept from one operation to the next if it is small.
    scratch: Option<Block>,
    /// Packed copies, and where to unpack those that are written, in the order of their buffers' numbers.
    staged: Vec<(usize, Block, Option<Sink>)>,
    regions: Vec<Region>,
}

/// Scratch memory up to this size stays with an operation's slot.
const KEPT: usize = 256;

impl Memory {
    /// # Safety
    /// The call's buffers are valid, and are left alone until [`Memory::release`].
    #[inline]
    pub unsafe fn bind(
        &mut self,
        worker: &mut Worker,
        pool: &mut Pool,
        call: &Call,
        schedule: &Schedule,
    ) -> Result<()> {
        self.buffers.clear();
        if self.scratch.as_ref().map_or(0, |block| block.local().len) < schedule.scratch {
            let block = pool.take(worker, schedule.scratch)?;
            self.scratch.replace(block).into_iter().for_each(|small| pool.give(worker, small));
        }
        let local = self.scratch.as_ref().map_or(Local::new(std::ptr::dangling(), 0), Block::local);
        self.buffers.push(Buffer { local, remote: None });
        // SAFETY: by this function's contract.
        unsafe {
            for sink in call.receive.buffers() {
                match sink.as_contiguous() {
                    Some(base) => self.buffers.push(Buffer { local: Local::new(base, sink.len()), remote: None }),
                    None if schedule.writes(self.buffers.len()) => {
                        self.stage(worker, pool, &sink.as_source(), schedule.preloads, Some(sink.clone()))?;
                    }
                    None => self.stage(worker, pool, &sink.as_source(), schedule.preloads, None)?,
                }
            }
            for source in call.send.buffers() {
                match source.as_contiguous() {
                    Some(base) => self.buffers.push(Buffer { local: Local::new(base, source.len()), remote: None }),
                    None => self.stage(worker, pool, source, true, None)?,
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn stage(
        &mut self,
        worker: &mut Worker,
        pool: &mut Pool,
        of: &Source,
        pack: bool,
        to: Option<Sink>,
    ) -> Result<()> {
        let block = pool.take(worker, of.len())?;
        let local = block.local().part(0, of.len());
        if pack {
            // SAFETY: the block is this operation's, and `bind`'s caller vouches for the source.
            unsafe { of.read(0, slice::from_raw_parts_mut(local.ptr, local.len)) };
        }
        self.buffers.push(Buffer { local, remote: Some(block.remote()) });
        self.staged.push((self.buffers.len() - 1, block, to));
        Ok(())
    }

    pub fn adopt(&mut self, pinned: &Pinned) {
        for (buffer, region) in pinned {
            self.buffers[*buffer] = Buffer { local: region.local, remote: Some(region.remote) };
        }
    }

    #[inline]
    pub fn local(&self, span: Span) -> Local {
        self.buffers[span.buffer].local.part(span.offset, span.len)
    }

    /// The span's place for a peer to write to. Its buffer stays registered until [`Memory::release`].
    pub fn expose(&mut self, worker: &mut Worker, span: Span, network: bool) -> Result<Remote> {
        let buffer = &mut self.buffers[span.buffer];
        let remote = match (&self.scratch, buffer.remote) {
            (Some(scratch), _) if span.buffer == 0 => scratch.remote(),
            (_, Some(remote)) => remote,
            _ => {
                // SAFETY: a buffer that is received into is writable until the operation ends.
                let region = unsafe { worker.register(buffer.local.ptr, buffer.local.len, Access::Target, network)? };
                *buffer = Buffer { local: region.local, remote: Some(region.remote) };
                self.regions.push(region);
                self.regions[self.regions.len() - 1].remote
            }
        };
        Ok(remote.at(span.offset))
    }

    /// Sees to it that the part of a receive buffer which no data has come for stays as it is.
    #[cold]
    pub fn preserve(&mut self, unfilled: Span) {
        let place = self.staged.binary_search_by_key(&unfilled.buffer, |(buffer, ..)| *buffer);
        if let Ok((_, _, Some(sink))) = place.map(|place| &self.staged[place]) {
            let to = self.local(unfilled);
            // SAFETY: the span lies in the sink's packed copy, and its transfer has ended.
            unsafe { sink.as_source().read(unfilled.offset, slice::from_raw_parts_mut(to.ptr, to.len)) };
        }
    }

    /// Lets go of the buffers, after unpacking the results if there are any.
    #[inline]
    pub fn release(&mut self, worker: &mut Worker, pool: &mut Pool, has_results: bool) {
        if let Some(block) = self.scratch.take_if(|block| block.local().len > KEPT) {
            pool.give(worker, block);
        }
        while let Some(region) = self.regions.pop() {
            worker.deregister(region);
        }
        while let Some((_, block, sink)) = self.staged.pop() {
            if let Some(sink) = sink.filter(|_| has_results) {
                // SAFETY: the block holds the sink's packed bytes, and the sink is lent until the operation ends.
                unsafe { sink.write(0, slice::from_raw_parts(block.local().ptr, sink.len())) };
            }
            pool.give(worker, block);
        }
    }

    /// Never reuses the library memory, because a peer that was given up for lost may still write to it.
    pub fn abandon(&mut self) {
        self.scratch = None;
        self.staged.clear();
    }
}
