//! The two rings between this rank and one local peer, and the operations that travel through them as frames.

#![allow(unsafe_code)]

use super::{
    header::Header,
    ring::{Reader, Writer},
};
use crate::{
    Rank, Result,
    fabric::{
        Events, Op, Posted, Regions,
        software::{self, Software, Wire},
    },
};

pub struct RingPair {
    /// The peer, and its header.
    pub rank: Rank,
    pub header: Header,
    pub writer: Writer,
    /// `None` until the peer has announced its ring, and again once the peer is lost.
    pub reader: Option<Reader>,
    pub software: Software,
}

impl RingPair {
    /// Whether the peer is writing to this rank by cross-memory attach.
    pub fn is_peer_copying(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.share().is_in_use())
    }

    /// Turns an operation into frames.
    ///
    /// # Safety
    /// See [`Op`].
    #[inline(always)]
    pub unsafe fn post(&mut self, op: &Op<'_>, sequence: u64) -> Posted {
        // SAFETY: by this function's contract.
        unsafe { self.software.post(&mut InTurns(&mut self.writer, &self.reader), op, sequence) }
    }

    /// See [`Software::pump`].
    pub fn pump(&mut self, regions: &Regions, events: &mut Events) -> Result<()> {
        self.software.pump(&mut InTurns(&mut self.writer, &self.reader), self.rank, regions, events)
    }
}

/// The outgoing ring, and the incoming one. Two ranks that write to each other take turns at reading and writing, so that
/// a few migratory buffers carry both writes and stay in the cache.
struct InTurns<'a>(&'a mut Writer, &'a Option<Reader>);

impl Wire for InTurns<'_> {
    #[inline(always)]
    fn max_frame(&self) -> usize {
        self.0.max_frame()
    }

    /// Steps are short, because the reader is idle during the first one and the writer during the last.
    #[inline(always)]
    fn step(&self, len: usize) -> usize {
        (len / 8).next_multiple_of(4096).max(16 * 1024)
    }

    #[inline(always)]
    fn should_pause(&self) -> bool {
        self.1.as_ref().is_some_and(|reader| reader.is_ready() && reader.next_kind() == software::WRITE)
    }

    #[inline(always)]
    fn send(&mut self, kind: u8, head: &[u8], body: &[u8]) -> bool {
        self.0.send(kind, head, body)
    }
}
