//! The memory of a queue of flag collectives, and the steps of one round.

#![allow(unsafe_code)]

use super::{
    call::{FlagCall, ShortAllreduce, StoredCall, compare_labels},
    counter::{self, Counter},
    mailbox::{self, Mailbox},
};
use crate::{
    Rank, Result,
    collective::{
        algorithm::barrier::{Barrier, Hop, Merge},
        call::{Blocks, Call},
        members::Members,
        memory::Lent,
        schedule::{Builder, Schedule, bounds},
        signature::{CallId, Signature},
    },
    datatype::{FloatMode, Sink, Source, copy_bytes},
    engine::{SequenceNumber, Worker},
    error::error,
    fabric::Remote,
    memory::Block,
};
use bytemuck::Zeroable;
use std::{slice, sync::Arc};

impl Lent<FlagCall<'_>> {
    #[inline(always)]
    pub fn store(self) -> Lent<StoredCall> {
        // SAFETY: it is the same call.
        unsafe { Lent::new((*self).store()) }
    }

    /// The call for a schedule, unless it is a barrier.
    #[inline(always)]
    pub(super) fn to_allreduce(self) -> Option<Lent<Call>> {
        let ShortAllreduce { input, output, reducer } = self.allreduce()?;
        // SAFETY: it is the same call.
        Some(unsafe { Lent::new(Call::allreduce(input.cloned(), output.clone(), reducer.clone())) })
    }
}

impl Lent<StoredCall> {
    #[inline(always)]
    pub fn get(&self) -> Lent<FlagCall<'_>> {
        // SAFETY: it is the same call.
        unsafe { Lent::new((**self).get()) }
    }
}

/// What a round has reduced so far. It is aligned for the vector instructions of the reductions.
#[repr(align(64))]
struct Partial([u8; mailbox::LONGEST]);

/// How this rank and one partner signal each other.
enum Entry {
    Mailbox(Mailbox),
    Counter(Counter),
}

pub struct Rounds {
    barrier: Barrier,
    block: Block,
    /// The address of each partner's entry in this rank's block, and of this rank's entry in each partner's block.
    own: Vec<Remote>,
    theirs: Vec<Remote>,
    /// There is one for each partner, once the set-up has ended.
    entries: Vec<Entry>,
    /// The round that runs or will run next, counted from 1, and the next hop in it.
    round: u64,
    next_hop: usize,
    partial: Box<Partial>,
}

impl Rounds {
    pub(in crate::collective) fn new(worker: &mut Worker, members: &Members) -> Result<Self> {
        let barrier = Barrier::new(members, worker.hosts());
        let partners = barrier.partners.len();
        let size = |&peer: &Rank| match worker.capabilities(peer).mapped_memory {
            true => mailbox::SIZE,
            false => counter::size(members.has_data_flags),
        };
        let starts = bounds(barrier.partners.iter().map(size));
        let block = worker.memory().allocate(starts[partners])?;
        let own = starts[..partners].iter().map(|&start| block.remote().at(start)).collect();
        let (theirs, partial) = (vec![Remote::zeroed(); partners], Box::new(Partial([0; mailbox::LONGEST])));
        Ok(Self { barrier, block, own, theirs, entries: Vec::new(), round: 1, next_hop: 0, partial })
    }

    /// The operation that exchanges addresses with the partners. Its queue keeps `self` until it has ended.
    pub(super) fn setup(
        &mut self,
        worker: &Worker,
        members: &Arc<Members>,
        signature: Signature,
    ) -> (Schedule, Lent<Call>) {
        let len = size_of_val(&*self.own);
        // SAFETY: a queue neither runs a round nor drops this while it is being set up, so nothing else uses the lists.
        let call = unsafe {
            let own = Blocks::Even(Source::bytes(self.own.as_ptr().cast(), len));
            Lent::new(Call::alltoall(Some(own), Blocks::Even(Sink::bytes(self.theirs.as_mut_ptr().cast(), len))))
        };
        let mut builder = Builder::new(worker, members, &call);
        self.barrier.by_packets(&mut builder, size_of::<Remote>());
        (builder.finish(signature), call)
    }

    /// Makes the entry for each partner. A mailbox lies in the block of the lower rank.
    pub(in crate::collective) fn connect(&mut self, worker: &mut Worker, members: &Members) -> Result<()> {
        for ((&peer, own), &theirs) in self.barrier.partners.iter().zip(&self.own).zip(&self.theirs) {
            let own = |len| self.block.local().part((own.offset - self.block.remote().offset) as usize, len);
            if !worker.capabilities(peer).mapped_memory {
                // SAFETY: each rank allocated its part for this pair, and keeps it until both have closed their queues.
                let counter = unsafe { Counter::new(peer, own(counter::size(members.has_data_flags)), theirs) };
                self.entries.push(Entry::Counter(counter));
                continue;
            }
            let is_lower = worker.rank() < peer;
            let base = match is_lower {
                true => Some(own(mailbox::SIZE).ptr),
                false => worker.memory().map(peer, &theirs, mailbox::SIZE)?,
            };
            let base = base.ok_or_else(|| error!(Internal, "the memory of {peer} cannot be mapped"))?;
            // SAFETY: its owner allocated it for this pair, and keeps it until both have closed their queues.
            self.entries.push(Entry::Mailbox(unsafe { Mailbox::new(base, is_lower) }));
        }
        Ok(())
    }

    #[inline(always)]
    pub fn has_mailboxes(&self) -> bool {
        // Local peers come first.
        matches!(self.entries.first(), Some(Entry::Mailbox(_)))
    }

    pub fn partners(&self) -> &[Rank] {
        &self.barrier.partners
    }

    /// The partner that the next hop waits for.
    pub fn awaited(&self) -> Option<Rank> {
        let (Hop::Signal(partner) | Hop::Wait(partner, _)) = *self.barrier.hops.get(self.next_hop)?;
        Some(self.barrier.partners[partner])
    }

    /// A value that changes with every hop.
    #[inline(always)]
    pub fn progress(&self) -> (u64, usize) {
        (self.round, self.next_hop)
    }

    /// The block, and the latest writes that read from it.
    pub fn into_block(self) -> (Block, Vec<SequenceNumber>) {
        let writes = self.entries.iter().filter_map(|entry| match entry {
            Entry::Counter(counter) => Some(counter.latest_writes()),
            Entry::Mailbox(_) => None,
        });
        (self.block, writes.flatten().collect())
    }

    /// Takes hops until one has to wait. True if the round has ended; if not, the next call must be the same.
    ///
    /// `float_mode` is that of the thread that started the call, or `None` if that thread is doing so right now.
    /// Empty mailboxes are polled so many more times in all.
    #[inline(always)]
    pub(super) fn run(
        &mut self,
        worker: &mut Worker,
        id: CallId,
        call: Lent<FlagCall>,
        float_mode: Option<FloatMode>,
        mut polls: u32,
    ) -> Result<bool> {
        let (len, partial, round) = (call.bytes(), self.partial.0.as_mut_ptr(), self.round);
        if let (Some(ShortAllreduce { input, output, .. }), 0) = (call.allreduce(), self.next_hop) {
            // SAFETY: the input is lent, and a flag collective's data fits `partial`.
            unsafe {
                match input.map_or_else(|| output.as_contiguous().map(<*mut u8>::cast_const), Source::as_contiguous) {
                    Some(input) => copy_bytes(input, partial, len),
                    None => input.unwrap_or(&output.as_source()).read(0, slice::from_raw_parts_mut(partial, len)),
                }
            }
        }
        while let Some(&hop) = self.barrier.hops.get(self.next_hop) {
            let (Hop::Signal(partner) | Hop::Wait(partner, _)) = hop;
            let peer = self.barrier.partners[partner];
            match (hop, &mut self.entries[partner]) {
                (Hop::Signal(_), Entry::Counter(counter)) => {
                    // SAFETY: as below, and the counter has slots if this communicator's calls have data.
                    if !unsafe { counter.post(worker, round, call.label(id), partial, len) } {
                        return Ok(false);
                    }
                }
                (Hop::Signal(_), Entry::Mailbox(mailbox)) => {
                    // SAFETY: `partial` has `len` bytes, and every round signals and waits for every partner.
                    unsafe { mailbox.post(round, call.label(id), partial, len) };
                    worker.signal_waiter(peer);
                }
                (Hop::Wait(_, merge), entry) => {
                    let signal = match entry {
                        Entry::Mailbox(mailbox) => mailbox.poll(round, len, &mut polls),
                        Entry::Counter(counter) => counter.poll(round),
                    };
                    let Some((data, theirs)) = signal else { return Ok(false) };
                    if theirs != call.label(id) {
                        compare_labels(id, (worker.rank(), call.label(id)), (peer, theirs))?;
                    }
                    if let Some(ShortAllreduce { reducer, .. }) = call.allreduce() {
                        // SAFETY: the labels agree, so both sides have `len` bytes, which are whole elements.
                        let merge = || unsafe {
                            match merge {
                                Merge::Left => reducer.combine(data, partial, partial, len),
                                Merge::Right => reducer.combine(partial, data, partial, len),
                                Merge::Replace => copy_bytes(data, partial, len),
                            }
                        };
                        match float_mode {
                            Some(mode) => mode.run(merge),
                            None => merge(),
                        }
                    }
                }
            }
            self.next_hop += 1;
        }
        if let Some(ShortAllreduce { output, .. }) = call.allreduce() {
            // SAFETY: the output is lent, and has `len` bytes.
            unsafe {
                match output.as_contiguous() {
                    Some(output) => copy_bytes(partial, output, len),
                    None => output.write(0, slice::from_raw_parts(partial, len)),
                }
            }
        }
        (self.round, self.next_hop) = (round + 1, 0);
        Ok(true)
    }
}
