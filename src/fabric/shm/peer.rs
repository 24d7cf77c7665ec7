//! One rank of this host, as seen from another: its heap, the two rings, and the choice of path for each operation.

use super::{
    Card, Header, Shm,
    cross_memory::Attachment,
    long::Longs,
    process::{self, Files},
    ring::{LINE, Reader, Writer, next_step},
};
use crate::{
    Rank, Result,
    fabric::{
        Events, Op, Posted, Regions, Remote, copy,
        heap::{Allocation, View},
        prefetch_for_store,
        software::Software,
    },
};
use std::{
    collections::VecDeque,
    ops::Range,
    os::fd::OwnedFd,
    sync::atomic::{AtomicU64, Ordering, fence},
};

pub struct Peer {
    pub rank: Rank,
    pub attachment: Attachment,
    pub header: *const Header,
    pub view: View,
    bell: OwnedFd,
    pub writer: Writer,
    pub reader: Option<Reader>,
    pub software: Software,
    pub longs: Longs,
    /// Addresses in its library memory that this rank stores to next. Only a hint.
    pub foreseen: Range<u64>,
    /// The frames that each pending flush waits to see consumed, and its serial number.
    flushes: VecDeque<(u64, u64)>,
    is_self: bool,
    _ring: Allocation,
}

impl Peer {
    /// Opens the peer's heap and doorbell. `ring` is the fresh ring that this rank writes to it.
    pub fn open(own: &Shm, rank: Rank, card: &Card, ring: Allocation) -> Result<Self> {
        let Files { heap, bell } = own.process.open(rank, card)?;
        let mut view = View::new(heap);
        let header = view.locate(0, Header::size(own.local_ranks.len()))?.cast();
        // SAFETY: the view keeps the header mapped.
        let gate = unsafe { Header::gate(header, &own.local_ranks, own.rank) }.expect("a rank is on its own host");
        Ok(Self {
            rank,
            attachment: Attachment { pid: card.pid, gate },
            header,
            view,
            bell,
            // SAFETY: the ring is fresh, and lives as long as this peer.
            writer: unsafe { Writer::new(ring.as_ptr(), own.bulk) },
            reader: None,
            software: Software::default(),
            longs: Longs::new(own.cross_memory),
            foreseen: 0..0,
            flushes: VecDeque::new(),
            is_self: rank == own.rank,
            _ring: ring,
        })
    }

    pub fn has_ended(&self) -> bool {
        !self.is_self && process::has_ended(&self.bell)
    }

    #[inline]
    pub fn header(&self) -> &Header {
        // SAFETY: it lies in `view`, which keeps its mappings.
        unsafe { &*self.header }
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
        if !self.writer.is_applied() {
            return Ok(None);
        }
        // SAFETY: a word of an operation is aligned, and its owner keeps it registered.
        Ok(self.map(at, 8)?.map(|word| unsafe { AtomicU64::from_ptr(word.cast()) }))
    }

    /// Whether a long transfer is under way, which nothing may overtake.
    #[inline(always)]
    pub fn is_streaming(&self) -> bool {
        self.longs.is_under_way() || self.software.is_streaming()
    }

    /// # Safety
    /// See [`Op`].
    #[inline(always)]
    pub unsafe fn post(&mut self, op: &Op<'_>, serial: u64) -> Result<Posted> {
        if self.is_streaming() {
            return Ok(Posted::Retry);
        }
        // SAFETY: by this function's contract.
        let posted = unsafe {
            match self.do_directly(op)? {
                true => Posted::Done,
                false if self.begin_long(op, serial) => Posted::Pending,
                false if let Op::Send { head, body } = *op => Software::send(&mut self.writer, head, body),
                false if matches!(op, Op::Flush) => {
                    self.flushes.push_back((self.writer.unapplied(), serial));
                    Posted::Pending
                }
                false => self.software.post(&mut self.writer, op, serial),
            }
        };
        self.wake_if_asleep();
        Ok(posted)
    }

    /// Carries out an operation on mapped memory, if it is one. The orderings pair with the watcher's acquire load.
    #[inline(always)]
    unsafe fn do_directly(&mut self, op: &Op<'_>) -> Result<bool> {
        // SAFETY: the poster lends the local memory, and the peer its registered memory.
        let done = unsafe {
            match *op {
                Op::Send { .. } => None,
                Op::Write { from, to } => self.map(&to, from.len)?.map(|to| copy(from.ptr, to, from.len)),
                Op::Read { into, from } => self.map(&from, into.len)?.map(|from| copy(from, into.ptr, into.len)),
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
                Op::Flush => self.writer.is_applied().then(|| fence(Ordering::SeqCst)),
            }
        };
        Ok(done.is_some())
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.longs.is_under_way() || self.software.has_output() || !self.flushes.is_empty()
    }

    /// Whether an operation cannot end until the peer polls.
    pub fn awaits_poll(&self) -> bool {
        self.software.awaits_peer() || !self.flushes.is_empty() || self.longs.awaits_room()
    }

    /// Moves what is under way.
    pub fn pump(&mut self, regions: &Regions, events: &mut Events) -> Result<()> {
        self.advance_long(events);
        while let Some((_, serial)) = self.flushes.pop_front_if(|(frames, _)| self.writer.has_consumed(*frames)) {
            fence(Ordering::SeqCst);
            events.completed.push((self.rank, serial));
        }
        self.software.pump(&mut self.writer, self.rank, regions, events)?;
        self.wake_if_asleep();
        Ok(())
    }

    /// Spends a moment in which the rank has nothing to do on taking back lines that it stores to next.
    #[inline(always)]
    pub fn use_pause(&mut self) {
        self.writer.use_pause();
        if !self.foreseen.is_empty() {
            let lines = next_step(&mut self.foreseen).step_by(LINE);
            lines.for_each(|at| prefetch_for_store(std::ptr::without_provenance(at as usize)));
        }
    }

    #[inline]
    pub fn wake_if_asleep(&self) {
        // Only a hint: the sleeper also wakes by its timeout.
        if self.header().asleep.load(Ordering::Relaxed) && self.header().asleep.swap(false, Ordering::Relaxed) {
            self.wake_peer();
        }
    }

    /// Wakes the peer's progress thread, unless one of its threads is polling anyway.
    #[cold]
    pub fn wake_peer(&self) {
        if !Header::is_attended(self.header().pulse.load(Ordering::Relaxed)) {
            // A full pipe has rung already.
            let _ = rustix::io::write(&self.bell, &[0]);
        }
    }
}
