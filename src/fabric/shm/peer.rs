//! One rank of this host, as seen from another: its heap, the two rings, and the choice of path for each operation.

#![allow(unsafe_code)]

use super::{
    cross_memory::Attachment,
    gate::Gate,
    header::Header,
    host::{Host, PeerProcess},
    long::LongTransfers,
    migratory,
    ring::{LINE, Reader, Writer, next_step, ring_size},
    ring_pair::RingPair,
};
use crate::{
    Rank, Result,
    datatype::copy_bytes,
    error::{ensure, error},
    fabric::{
        Events, Life, Op, Posted, Regions, Remote,
        heap::{Allocation, Heap, View},
        prefetch_for_store,
        software::{MESSAGE, Software},
    },
};
use std::{
    collections::VecDeque,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering, fence},
    },
};

/// What this rank's connections to its local peers have in common.
pub struct Own {
    pub rank: Rank,
    /// The ranks of this host, in ascending order.
    pub local_ranks: Box<[Rank]>,
    /// The length of the bulk area of each ring that this rank writes.
    pub bulk: usize,
    pub cross_memory: bool,
    pub heap: Arc<Heap>,
    pub host: Box<dyn Host>,
}

/// The word on a peer's board that says who has made a ring for it, and where.
pub struct Announcement(pub u64);

impl Announcement {
    /// The unit of the ring's offset. No page is smaller.
    const PAGE: u64 = 4096;

    fn new(writer: Rank, offset: u64, bulk: usize) -> Self {
        Self((offset / Self::PAGE) << 32 | u64::from(bulk.ilog2()) << 27 | u64::from(writer.0))
    }

    pub fn writer(&self) -> Rank {
        Rank(self.0 as u32 & ((1 << 27) - 1))
    }
}

pub struct Peer {
    pub rings: RingPair,
    view: View,
    process: Box<dyn PeerProcess>,
    /// This rank's permission to reach the peer's own memory.
    gate: Gate,
    longs: LongTransfers,
    /// The addresses in its library memory that this rank expects to store to next, and prefetches while it waits.
    pub to_prefetch: Range<u64>,
    /// For each pending flush, the number of frames that the peer must have consumed, and the sequence number.
    flushes: VecDeque<(u64, u64)>,
    is_self: bool,
    /// A lost peer keeps its mappings, because protocols may still hold pointers into them.
    pub is_lost: bool,
    _ring: Allocation,
}

impl Peer {
    /// Maps the peer's heap, and announces a fresh ring to it.
    pub fn connect(own: &Own, rank: Rank) -> Result<Self> {
        let (mut view, process) = own.host.open(rank)?;
        let (ring, local_ranks) = (own.heap.allocate(ring_size(own.bulk))?, own.local_ranks.len());
        // SAFETY: a heap starts with its owner's header, and the view keeps that mapped for as long as this peer lives.
        let header = unsafe { Header::new(view.locate(0, Header::size(local_ranks))?, local_ranks) };
        let gate = header.gate(own.local_ranks.binary_search(&own.rank).expect("a rank is on its own host"));
        // SAFETY: the ring is fresh, and lives as long as this peer.
        let mut writer = unsafe { Writer::new(ring.as_ptr(), own.bulk) };
        let pid = process.pid();
        if pid.is_none() {
            writer.ignore_alignment();
        }
        let is_posted = header.board().post(Announcement::new(own.rank, ring.offset(), own.bulk).0);
        ensure!(is_posted, Internal, "{rank} has more local peers than its host has ranks");
        Ok(Self {
            rings: RingPair { rank, header, writer, reader: None, software: Software::default() },
            view,
            process,
            gate,
            longs: LongTransfers::new(pid.filter(|_| own.cross_memory).map(|pid| Attachment { pid, gate })),
            to_prefetch: 0..0,
            flushes: VecDeque::new(),
            is_self: rank == own.rank,
            is_lost: false,
            _ring: ring,
        })
    }

    /// Starts to read the ring that the peer has announced.
    pub fn accept(&mut self, own: Rank, Announcement(word): Announcement) -> Result<()> {
        let bulk = 1 << (word >> 27 & 31);
        let ring = self.view.locate((word >> 32) * Announcement::PAGE, ring_size(bulk))?;
        ensure!(bulk <= migratory::LONGEST, Internal, "{} has made a ring of {bulk} bytes", self.rings.rank);
        // SAFETY: the peer made this ring for this rank alone, and the view keeps it mapped.
        let reader = unsafe { Reader::new(ring, bulk) };
        self.rings.writer.pair_with(&reader, own < self.rings.rank);
        self.rings.reader = (!self.is_lost).then_some(reader);
        Ok(())
    }

    pub fn life(&self) -> Life {
        let rank = self.rings.rank;
        if self.gate.is_closed() {
            return Life::Lost(error!(PeerLost, "{rank} has left the job, or has given this rank up"));
        }
        life_of(rank, self.is_self || !self.process.has_ended())
    }

    /// The address of the peer's memory in this process, if it can be mapped.
    #[inline]
    pub fn map(&mut self, remote: &Remote, len: usize) -> Result<Option<*mut u8>> {
        if self.is_self {
            Ok(Some(std::ptr::with_exposed_provenance_mut(remote.address() as usize)))
        } else if remote.shared == Remote::PRIVATE {
            Ok(None)
        } else {
            self.view.locate(remote.shared + remote.offset, len).map(Some)
        }
    }

    /// The peer's word, if it can be mapped and nothing that must come first still lies in the ring.
    #[inline]
    fn word(&mut self, at: &Remote) -> Result<Option<&AtomicU64>> {
        if !self.rings.writer.is_applied() {
            return Ok(None);
        }
        // SAFETY: a word of an operation is aligned, and its owner keeps it registered.
        Ok(self.map(at, 8)?.map(|word| unsafe { AtomicU64::from_ptr(word.cast()) }))
    }

    /// Whether a long transfer is under way, which nothing may overtake.
    #[inline(always)]
    pub fn is_streaming(&self) -> bool {
        self.longs.is_under_way() || self.rings.software.is_streaming()
    }

    /// Carries out an operation directly if its memory is mapped, and otherwise sends it to the peer.
    ///
    /// # Safety
    /// See [`Op`].
    #[inline(always)]
    pub unsafe fn post(&mut self, op: &Op<'_>, sequence: u64) -> Result<Posted> {
        if self.is_streaming() {
            return Ok(Posted::Retry);
        }
        // SAFETY: by this function's contract.
        let posted = unsafe {
            match self.do_directly(op)? {
                true => Posted::Done,
                false if self.longs.begin(&mut self.rings, op, sequence) => Posted::Pending,
                false if let Op::Send { head, body } = *op => match self.rings.writer.send(MESSAGE, head, body) {
                    true => Posted::Done,
                    false => Posted::Retry,
                },
                false if matches!(op, Op::Flush) => {
                    self.flushes.push_back((self.rings.writer.unapplied(), sequence));
                    Posted::Pending
                }
                false => self.rings.post(op, sequence),
            }
        };
        self.wake_if_asleep();
        Ok(posted)
    }

    /// Carries out an operation on mapped memory, if it is one. The orderings pair with the acquire load of whoever polls
    /// the word.
    ///
    /// # Safety
    /// See [`Op`].
    #[inline(always)]
    unsafe fn do_directly(&mut self, op: &Op<'_>) -> Result<bool> {
        // SAFETY: the poster lends the local memory, and the peer its registered memory.
        let done = unsafe {
            match *op {
                Op::Send { .. } => None,
                Op::Write { from, to } => self.map(&to, from.len)?.map(|to| copy_bytes(from.ptr, to, from.len)),
                Op::Read { into, from } => self.map(&from, into.len)?.map(|from| copy_bytes(from, into.ptr, into.len)),
                Op::Signal { at, value } => self.word(&at)?.map(|word| word.store(value, Ordering::Release)),
                Op::Add { at, value } => self.word(&at)?.map(|word| _ = word.fetch_add(value, Ordering::SeqCst)),
                Op::FetchAdd { at, value, result } => {
                    self.word(&at)?.map(|word| result.write_unaligned(word.fetch_add(value, Ordering::SeqCst)))
                }
                Op::CompareSwap { at, expected, value, result } => self.word(&at)?.map(|word| {
                    let (Ok(before) | Err(before)) =
                        word.compare_exchange(expected, value, Ordering::SeqCst, Ordering::SeqCst);
                    result.write_unaligned(before);
                }),
                Op::Flush => self.rings.writer.is_applied().then(|| fence(Ordering::SeqCst)),
            }
        };
        Ok(done.is_some())
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.longs.is_under_way() || self.rings.software.has_output() || !self.flushes.is_empty()
    }

    /// Whether an operation cannot end until the peer polls.
    pub fn awaits_poll(&self) -> bool {
        self.rings.software.awaits_peer() || !self.flushes.is_empty() || self.longs.awaits_room()
    }

    /// Advances the long transfer, the flushes and the replies that are under way.
    pub fn pump(&mut self, regions: &Regions, events: &mut Events) -> Result<()> {
        self.longs.advance(&mut self.rings, events);
        while let Some((_, sequence)) = self.flushes.pop_front_if(|(frames, _)| self.rings.writer.has_consumed(*frames))
        {
            fence(Ordering::SeqCst);
            events.completed.push((self.rings.rank, sequence));
        }
        self.rings.pump(regions, events)?;
        self.wake_if_asleep();
        Ok(())
    }

    /// Copies a piece of the peer's long write to this rank, and returns true, if one is free. Otherwise it prefetches
    /// some of the cache lines that this rank stores to next.
    #[inline(always)]
    pub fn help(&mut self, regions: &Regions) -> bool {
        if self.longs.help(&self.rings, regions) {
            return true;
        }
        self.rings.writer.prefetch_while_idle();
        if !self.to_prefetch.is_empty() {
            let lines = next_step(&mut self.to_prefetch).step_by(LINE);
            lines.for_each(|at| prefetch_for_store(std::ptr::without_provenance(at as usize)));
        }
        false
    }

    #[inline]
    pub fn wake_if_asleep(&self) {
        if self.rings.header.take_wake_up_request() {
            self.wake();
        }
    }

    /// Wakes the peer's progress thread, unless one of its threads is polling anyway.
    #[cold]
    pub fn wake(&self) {
        if !self.rings.header.pulse().is_polling() {
            self.process.wake();
        }
    }
}

pub fn life_of(rank: Rank, process_exists: bool) -> Life {
    if process_exists { Life::Exists } else { Life::Lost(error!(PeerLost, "the process of {rank} has ended")) }
}
