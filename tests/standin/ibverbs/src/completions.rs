//! The memory of a completion queue: a ring buffer that the NIC fills and one process empties.

use crate::protocol::Id;
use partita_ibverbs_sys::ibv_wc;
use rustix::mm::{self, MapFlags, ProtFlags};
use std::{
    io,
    os::fd::AsFd,
    ptr,
    sync::atomic::{AtomicU64, Ordering::SeqCst, fence},
};

#[derive(Clone, Copy)]
pub struct Entry {
    pub completion: ibv_wc,
    pub pair: Id,
    /// The work queue that gets `freed` places back once the entry is polled.
    pub queue: WorkQueue,
    pub freed: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum WorkQueue {
    Send(Id),
    /// That of a queue pair, or a shared one.
    Receive(Id),
}

/// All orderings are sequentially consistent.
#[repr(C, align(64))]
struct Header {
    written: AtomicU64,
    taken: AtomicU64,
    /// 0, or which completions cause an event.
    armed: AtomicU64,
}

const SOLICITED: u64 = 1;
const ANY: u64 = 2;

pub struct Ring {
    base: *mut Header,
    depth: u64,
}

impl Ring {
    pub fn bytes(depth: u32) -> usize {
        size_of::<Header>() + depth as usize * size_of::<Entry>()
    }

    /// Maps a file of [`Ring::bytes`] bytes.
    pub fn map(file: impl AsFd, depth: u32) -> io::Result<Self> {
        let (len, protection) = (Self::bytes(depth), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping overlaps nothing.
        let base = unsafe { mm::mmap(ptr::null_mut(), len, protection, MapFlags::SHARED, file, 0) }?;
        Ok(Self { base: base.cast(), depth: depth.into() })
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping starts with the header, for which zeroes are valid.
        unsafe { &*self.base }
    }

    fn slot(&self, number: u64) -> *mut Entry {
        self.base.wrapping_add(1).cast::<Entry>().wrapping_add((number % self.depth) as usize)
    }

    /// Appends an entry, unless the queue is full. Only the NIC calls it.
    pub fn push(&self, entry: Entry) -> bool {
        let written = self.header().written.load(SeqCst);
        let has_room = written - self.header().taken.load(SeqCst) < self.depth;
        if has_room {
            // SAFETY: the slot lies in the mapping, and the process has taken what it held.
            unsafe { self.slot(written).write(entry) };
            self.header().written.store(written + 1, SeqCst);
        }
        has_room
    }

    pub fn is_empty(&self) -> bool {
        self.header().taken.load(SeqCst) == self.header().written.load(SeqCst)
    }

    /// Takes the oldest entry. One thread at a time calls it.
    pub fn pop(&self) -> Option<Entry> {
        (!self.is_empty()).then(|| {
            // SAFETY: the slot lies in the mapping, and the NIC has filled it.
            let entry = unsafe { self.slot(self.header().taken.load(SeqCst)).read() };
            self.header().taken.fetch_add(1, SeqCst);
            entry
        })
    }

    /// Asks for one event. The entries that are already there cause none.
    pub fn arm(&self, solicited_only: bool) {
        self.header().armed.fetch_max(if solicited_only { SOLICITED } else { ANY }, SeqCst);
        fence(SeqCst);
    }

    /// Whether the entry that was just appended causes an event.
    pub fn fires(&self, is_solicited: bool) -> bool {
        let least = if is_solicited { SOLICITED } else { ANY };
        self.header().armed.fetch_update(SeqCst, SeqCst, |armed| (armed >= least).then_some(0)).is_ok()
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: the mapping belongs to this value alone.
        let _ = unsafe { mm::munmap(self.base.cast(), Self::bytes(self.depth as u32)) };
    }
}
