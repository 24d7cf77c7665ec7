//! Memory that is lent to a transfer. Each unsafe constructor states the terms of the loan, and the methods are safe.

#![allow(unsafe_code)]

use crate::{
    Rank,
    datatype::{Sink, Source, copy_bytes},
    engine::{SequenceNumber, Worker},
    fabric::{Local, LocalKey, Remote},
};
use std::{marker::PhantomData, ops::Range, slice};

/// The data of a send, in any layout. Offsets count its packed bytes.
#[derive(Clone)]
#[repr(transparent)]
pub struct SendBuffer(Source);

impl SendBuffer {
    /// # Safety
    /// The memory stays valid while this or a clone is used, and until every write posted from it is complete or its peer
    /// is lost. Nobody changes bytes that are being read or written from.
    #[inline(always)]
    pub unsafe fn new(source: Source) -> Self {
        Self(source)
    }

    /// # Safety
    /// As [`SendBuffer::new`].
    #[inline(always)]
    pub unsafe fn from_ref(source: &Source) -> &Self {
        // SAFETY: the type is a transparent wrapper of a `Source`.
        unsafe { &*std::ptr::from_ref(source).cast() }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes, if the layout has no gaps.
    #[inline(always)]
    pub fn contiguous(&self) -> Option<SendBytes<'_>> {
        self.0.as_contiguous().map(|base| SendBytes(Local::new(base, self.len()), PhantomData))
    }

    /// Fills `out` with the packed bytes from `offset` on.
    #[inline]
    pub fn pack(&self, offset: usize, out: &mut [u8]) {
        // SAFETY: the buffer is lent for reading, so `out` is other memory. `read` checks the range.
        unsafe { self.0.read(offset, out) }
    }

    /// A copy of a range of the packed bytes.
    pub fn packed(&self, range: Range<usize>) -> Vec<u8> {
        let mut packed = vec![0; range.len()];
        self.pack(range.start, &mut packed);
        packed
    }
}

/// Contiguous data of a send, with its registration if it has one.
#[derive(Clone, Copy)]
pub struct SendBytes<'a>(Local, PhantomData<&'a [u8]>);

impl<'a> SendBytes<'a> {
    /// # Safety
    /// As [`SendBuffer::new`]. The same holds for the registration.
    #[inline(always)]
    pub unsafe fn new(local: Local) -> Self {
        Self(local, PhantomData)
    }

    #[inline(always)]
    #[must_use]
    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.0.len);
        Self(self.0.part(range.start, range.end - range.start), PhantomData)
    }

    /// The same bytes, with the key of a registration that lasts as long as their loan.
    #[inline(always)]
    #[must_use]
    pub(super) fn with_key(self, key: LocalKey) -> Self {
        Self(Local { key, ..self.0 }, PhantomData)
    }

    #[inline(always)]
    pub fn local(self) -> Local {
        self.0
    }

    #[inline(always)]
    pub fn as_slice(self) -> &'a [u8] {
        // SAFETY: the bytes are lent for reading. The pointer may be null only if there are none.
        if self.0.len == 0 { &[] } else { unsafe { slice::from_raw_parts(self.0.ptr, self.0.len) } }
    }

    /// Posts a write of the bytes to the place that the peer has named for them.
    #[inline(always)]
    pub fn write(self, worker: &mut Worker, peer: Rank, to: Remote) -> SequenceNumber {
        // SAFETY: the bytes are lent until the write is complete, and the peer answers for its own memory.
        unsafe { worker.write(peer, self.0, to) }
    }
}

/// Changes a flag that the peer has named for this rank, behind all earlier writes. See [`Worker::set_flag`].
#[inline(always)]
pub fn set_flag(worker: &mut Worker, peer: Rank, at: Remote, old: u64, new: u64) -> SequenceNumber {
    // SAFETY: no local memory is lent, and the peer answers for its own.
    unsafe { worker.set_flag(peer, at, old, new) }
}

/// The room of a receive, in any layout. Offsets count its packed bytes.
pub struct ReceiveBuffer(Sink);

impl ReceiveBuffer {
    /// # Safety
    /// The memory stays valid while this is used, and until every [`Target`](super::Target) made of it is released. Nobody else uses bytes
    /// that are being unpacked into, or that a peer has been told to write.
    #[inline(always)]
    pub unsafe fn new(sink: Sink) -> Self {
        Self(sink)
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first byte, if the layout has no gaps.
    #[inline(always)]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.0.as_contiguous()
    }

    /// Stores `data` as the packed bytes from `offset` on.
    #[inline(always)]
    pub fn unpack(&self, offset: usize, data: &[u8]) {
        assert!(offset <= self.len() && data.len() <= self.len() - offset);
        // SAFETY: the range lies in the buffer, which is lent for writing, so `data` is other memory.
        unsafe {
            match self.as_contiguous() {
                Some(base) => copy_bytes(data.as_ptr(), base.wrapping_add(offset), data.len()),
                None => self.0.write(offset, data),
            }
        }
    }

    /// Gives the work that stores `data` as the packed bytes from `offset` on.
    ///
    /// # Safety
    /// Both loans last until the work has run.
    pub(super) unsafe fn unpacking(&self, offset: usize, data: SendBytes<'_>) -> impl FnOnce() + Send + use<> {
        // SAFETY: by this function's contract.
        let (from, buffer) = (SendBuffer(unsafe { Source::bytes(data.0.ptr, data.0.len) }), Self(self.0.clone()));
        move || from.contiguous().into_iter().for_each(|bytes| buffer.unpack(offset, bytes.as_slice()))
    }

    /// The part of a buffer without gaps that a peer can write straight into.
    pub(super) fn part(&self, range: Range<usize>) -> Option<Local> {
        let base = self.as_contiguous().filter(|_| range.start <= range.end && range.end <= self.len())?;
        Some(Local::new(base.wrapping_add(range.start), range.len()))
    }
}
