//! Sends runs of ready partitions, by the method that the receiver's clear to send calls for.
//!
//! A run that needs neither staging nor packets is posted at once. Other runs wait in a queue, and each pass of the
//! engine packs and sends one more segment of them. So no packed copy of a long buffer is ever made.

#![allow(unsafe_code)]

use super::{
    requests::Lifecycle,
    slots::{MAX_DEPTH, Slots},
    wire::{self, Clear, Header, Run},
};
use crate::{
    Rank, Result,
    datatype::copy_bytes,
    engine::{Engine, SequenceNumber, Worker},
    error::ensure,
    fabric::{Access, Local},
    memory::Region,
    transfer::{
        Method, MethodTable, SendBuffer, SendBytes, eager, placement,
        rendezvous::{SEGMENT, STAGED},
        set_flag,
    },
};
use bytemuck::bytes_of;
use std::{
    collections::VecDeque,
    mem,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
};

/// From this length of a round on, the cache lines of the next mapped slot are fetched ahead.
const PREFETCHED_FROM: usize = 2048;
/// So many bytes at the start of a slot's data are not prefetched, because they may share a line with the log that the receiver polls.
const POLLED: usize = 128;

/// The program's buffer, and the registered memory that writes read: the buffer itself or, if it has gaps, staging memory.
pub struct Outgoing {
    pub data: SendBuffer,
    registered: Local,
    region: Option<Region>,
    _staging: Vec<u8>,
}

// SAFETY: the program lends the buffer to the request, whichever thread drives it.
unsafe impl Send for Outgoing {}

impl Outgoing {
    /// Registers the memory, for a caller that does not hold the engine's lock.
    pub fn register(engine: &Engine, peer: Rank, data: SendBuffer) -> Result<Self> {
        let mut staging = vec![0; if data.contiguous().is_some() { 0 } else { data.len().min(STAGED) }];
        let Local { ptr, len, .. } =
            data.contiguous().map_or(Local::new(staging.as_mut_ptr(), staging.len()), SendBytes::local);
        // SAFETY: the buffer is lent until `release`, and the staging memory lives as long as this.
        let region =
            unsafe { engine.register(ptr, len, Access::Source, engine.capabilities(peer).needs_registration) }?;
        Ok(Self { data, registered: region.local, region: Some(region), _staging: staging })
    }

    /// Ends the registration, once no write reads the memory.
    pub fn release(&mut self, worker: &mut Worker) {
        self.region.take().into_iter().for_each(|region| worker.memory().deregister(region));
    }
}

/// Where the data of a round goes.
#[derive(Clone, Copy, PartialEq)]
enum Destination {
    /// The receiver's slots, at this address of this process.
    Mapped(*mut u8),
    /// The receiver's slots or its buffer, by writes.
    Remote,
    /// A long buffer with gaps, in packets.
    Packets,
}

/// The runs that are sent piece by piece.
#[derive(Default)]
struct Pipeline {
    runs: VecDeque<Range<usize>>,
    /// The bytes of the first run that have been sent.
    sent: usize,
    /// The bytes sent since the last time that all posts were complete. They fill the start of the staging memory.
    in_flight: usize,
}

/// The sending end of a matched pair of requests.
pub struct Writer {
    clear: Clear,
    slots: Slots,
    destination: Destination,
    methods: MethodTable,
    /// What each entry of the receiver's logs holds, if entries are changed by NIC atomics. Otherwise it is empty.
    logged: Vec<u64>,
    pipeline: Option<Pipeline>,
    /// Covers all that has been posted.
    sequence_number: SequenceNumber,
}

// SAFETY: the mapping belongs to the process, and is used under the engine's lock.
unsafe impl Send for Writer {}

impl Writer {
    pub fn new(worker: &mut Worker, life: &Lifecycle, clear: Clear, data: &SendBuffer, count: usize) -> Result<Self> {
        let (depth, capabilities) = (usize::from(clear.depth), *worker.capabilities(life.peer));
        let is_valid = depth.is_power_of_two() && depth <= MAX_DEPTH && clear.buffer.fits(data);
        ensure!(is_valid, Internal, "{life}: the clear to send does not fit it");
        let slots = Slots::new(depth, count, data.len());
        let destination = if clear.takes_packets != 0 {
            Destination::Packets
        } else if depth > 1 && capabilities.mapped_memory {
            worker.memory().map(life.peer, &clear.slots, slots.size())?.map_or(Destination::Remote, Destination::Mapped)
        } else {
            Destination::Remote
        };
        let is_pipelined = match destination {
            Destination::Mapped(_) => false,
            Destination::Remote => data.contiguous().is_none(),
            Destination::Packets => true,
        };
        Ok(Self {
            clear,
            slots,
            destination,
            methods: MethodTable::for_partitions(&capabilities, worker.settings()),
            logged: vec![0; if capabilities.nic_atomics { depth * count } else { 0 }],
            pipeline: is_pipelined.then(Pipeline::default),
            sequence_number: SequenceNumber::default(),
        })
    }

    /// The address of a round's next log entry, if the log is mapped.
    #[inline]
    pub fn mapped_entry(&self, round: u64) -> Option<*mut u8> {
        let Destination::Mapped(base) = self.destination else { return None };
        Some(base.wrapping_add(self.slots.entry(round)))
    }

    /// Lets the next wait fetch the cache lines of the next round's slot, so that the copy into them is local.
    #[inline]
    pub fn prefetch_next_slot(&self, worker: &mut Worker, life: &Lifecycle, len: usize) {
        if let (Destination::Mapped(base), PREFETCHED_FROM..) = (self.destination, len)
            && let Some(data) = self.slots.data(life.round + 1)
            && let Some(mut local) = worker.local_peer(life.peer)
        {
            local.prefetch_when_idle(base.wrapping_add(data + POLLED), len - POLLED);
        }
    }

    /// Whether runs wait to be packed.
    #[inline]
    pub fn has_queued(&self) -> bool {
        self.pipeline.as_ref().is_some_and(|pipeline| !pipeline.runs.is_empty())
    }

    /// Whether no post reads the buffer any more.
    #[inline]
    pub fn is_complete(&self, worker: &Worker) -> bool {
        worker.is_complete(self.sequence_number)
    }

    /// Whether it takes more runs now.
    #[inline]
    pub fn has_room(&self, worker: &mut Worker, peer: Rank) -> bool {
        matches!(self.destination, Destination::Mapped(_)) || !worker.is_congested(peer)
    }

    /// Sends or queues a run of marked partitions, in a round for which there is credit.
    #[inline]
    pub fn send(&mut self, worker: &mut Worker, life: &Lifecycle, source: &Outgoing, run: Range<usize>) {
        let (bytes, round) = (self.slots.bytes_of(&run), life.round);
        if let (Destination::Mapped(base), Some(data)) = (self.destination, self.slots.data(round)) {
            let (entry, value) = (self.slots.entry(round), self.slots.encode(round, run));
            // SAFETY: the mapping covers all slots, and the credit gives this one to this round. The partitions are marked.
            unsafe {
                // The two stores follow each other at once, or the receiver's polling would take their line away.
                let to = base.add(data + bytes.start);
                match source.data.contiguous() {
                    Some(from) => copy_bytes(from.local().ptr.wrapping_add(bytes.start), to, bytes.len()),
                    None => source.data.pack(bytes.start, std::slice::from_raw_parts_mut(to, bytes.len())),
                }
                // Pairs with the load in `Receiver::next_run`.
                AtomicU64::from_ptr(base.add(entry).cast()).store(value, Ordering::Release);
            }
            worker.signal_waiter(life.peer);
            self.slots.step(round);
        } else if let Some(pipeline) = &mut self.pipeline {
            pipeline.runs.push_back(run);
        } else {
            self.write(worker, life, source.registered.part(bytes.start, bytes.len()), bytes.start, run);
        }
    }

    /// Writes all or part of a run, from `offset` in the round's data on. The write that ends the run also signals it.
    #[inline]
    fn write(&mut self, worker: &mut Worker, life: &Lifecycle, from: Local, offset: usize, run: Range<usize>) {
        let (peer, round, bytes) = (life.peer, life.round, self.slots.bytes_of(&run));
        // SAFETY: the bytes belong to marked partitions or are staged. Neither is reused before the post is complete.
        let (len, from) = (from.len, unsafe { SendBytes::new(from) });
        let slot = self.slots.data(round);
        // A rank carries out a write to itself before it has seen the announcement.
        let may_place = slot.is_some() && len == bytes.len() && peer != worker.rank();
        if may_place && self.methods.choose(len, true) == Method::DirectPlacement {
            let [announce, placed] = [wire::ANNOUNCE, wire::PLACED].map(|kind| Header::new(kind, life.peer_number));
            let run = Run::new(round, run);
            self.sequence_number = placement::send(worker, peer, from, (&announce, bytes_of(&run)), (&placed, &[]));
            return;
        }
        let to = slot.map_or(self.clear.buffer.to, |data| self.clear.slots.at(data)).at(offset);
        self.sequence_number = from.write(worker, peer, to);
        if offset + len == bytes.end {
            let (entry, value) = (self.clear.slots.at(self.slots.entry(round)), self.slots.encode(round, run));
            let old = self.logged.get_mut(self.slots.entry_index(round)).map_or(0, |old| mem::replace(old, value));
            self.sequence_number = set_flag(worker, peer, entry, old, value);
            self.slots.step(round);
        }
    }

    /// Sends up to a segment of the queued runs. True if anything left.
    #[inline(never)]
    pub fn send_queued(&mut self, worker: &mut Worker, life: &Lifecycle, source: &Outgoing) -> bool {
        let Some(mut pipeline) = self.pipeline.take() else { return false };
        if self.is_complete(worker) {
            pipeline.in_flight = 0;
        }
        let (limit, mut moved) = (STAGED.min(pipeline.in_flight + SEGMENT), false);
        while let Some(run) = pipeline.runs.front().cloned()
            && pipeline.in_flight < limit
            && self.has_room(worker, life.peer)
        {
            let bytes = self.slots.bytes_of(&run);
            let start = bytes.start + pipeline.sent;
            let piece = start..bytes.end.min(start + limit - pipeline.in_flight);
            if self.destination == Destination::Packets {
                self.send_packets(worker, life, &source.data, piece.clone(), run);
            } else {
                assert!(pipeline.in_flight + piece.len() <= source.registered.len);
                let staged = source.registered.part(pipeline.in_flight, piece.len());
                // SAFETY: the buffer has gaps, so this is staging memory, and no pending write reads this part of it.
                source.data.pack(start, unsafe { std::slice::from_raw_parts_mut(staged.ptr, staged.len) });
                self.write(worker, life, staged, start, run);
            }
            pipeline.in_flight += piece.len();
            pipeline.sent += piece.len();
            if piece.end == bytes.end {
                pipeline.sent = 0;
                pipeline.runs.pop_front();
            }
            moved = true;
        }
        self.pipeline = Some(pipeline);
        moved
    }

    /// Sends a piece of a run in packets. The piece that ends the run also says so.
    fn send_packets(
        &mut self,
        worker: &mut Worker,
        life: &Lifecycle,
        data: &SendBuffer,
        piece: Range<usize>,
        run: Range<usize>,
    ) {
        let (header, mut offset) =
            (bytemuck::cast::<_, u64>(Header::new(wire::DATA, life.peer_number)), piece.start as u64);
        eager::send_fragments(worker, life.peer, data, piece.clone(), |_, len, _| {
            offset += len as u64;
            [header, offset - len as u64]
        });
        if piece.end == self.slots.bytes_of(&run).end {
            life.send(worker, wire::SENT, bytes_of(&Run::new(life.round, run)));
        }
        self.sequence_number = worker.latest(life.peer);
    }
}
