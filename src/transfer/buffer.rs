//! Memory that is lent to a transfer. Each unsafe constructor states the terms of the loan, and the methods are safe.

#![allow(unsafe_code)]

use crate::{
    Rank, Result,
    datatype::{Sink, Source},
    engine::{Engine, SequenceNumber, Worker},
    error::error,
    fabric::{self, Access, Local, Remote},
    memory::Region,
};
use std::{any::Any, marker::PhantomData, mem::ManuallyDrop, ops::Range, slice};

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
    /// The memory stays valid while this is used, and until every [`Target`] made of it is released. Nobody else uses bytes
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
                Some(base) => fabric::copy(data.as_ptr(), base.wrapping_add(offset), data.len()),
                None => self.0.write(offset, data),
            }
        }
    }

    /// The part of a buffer without gaps that a peer can write straight into.
    fn part(&self, range: Range<usize>) -> Option<Local> {
        let base = self.as_contiguous().filter(|_| range.start <= range.end && range.end <= self.len())?;
        Some(Local::new(base.wrapping_add(range.start), range.len()))
    }
}

/// Registered memory that a peer writes to. It is a part of a [`ReceiveBuffer`], or else staging memory of its own.
pub struct Target {
    region: Region,
    /// It is freed only after the registration has ended.
    staging: ManuallyDrop<Vec<u8>>,
}

impl Target {
    /// Registers the first `len` bytes of a buffer for `peer`. If the buffer has gaps, it registers `staged` bytes instead.
    pub fn register(
        worker: &mut Worker,
        peer: Rank,
        buffer: &ReceiveBuffer,
        len: usize,
        staged: usize,
    ) -> Result<Self> {
        let network = worker.capabilities(peer).needs_registration;
        // SAFETY: `new` passes memory that stays valid until the target is released.
        Self::new(buffer.part(0..len), staged, |to| unsafe {
            worker.memory().register(to.ptr, to.len, Access::Target, network)
        })
    }

    /// Registers a whole buffer, unless it has gaps, for a caller that does not hold the engine's lock.
    pub fn register_unlocked(engine: &Engine, peer: Rank, buffer: &ReceiveBuffer) -> Option<Result<Self>> {
        let (whole, network) = (buffer.part(0..buffer.len())?, engine.capabilities(peer).needs_registration);
        // SAFETY: the buffer is lent until the target is released.
        Some(Self::new(Some(whole), 0, |to| unsafe { engine.register(to.ptr, to.len, Access::Target, network) }))
    }

    /// Registers the first `len` bytes of a buffer without gaps with the network, in a task that runs without the lock.
    pub(super) fn register_in_task<P: Any>(
        worker: &mut Worker,
        buffer: ReceiveBuffer,
        len: usize,
        then: impl FnOnce(&mut P, &mut Worker, ReceiveBuffer, Result<Self>) + Send + 'static,
    ) {
        let registry = worker.memory().registry.clone();
        let pin = move || {
            let to = buffer.part(0..len).expect("the buffer has no gaps");
            // SAFETY: the buffer is lent until the target is released.
            (unsafe { registry.pin(to.ptr, to.len, Access::Target, true) }, buffer)
        };
        worker.run_unlocked(pin, |protocol, worker, (pinned, buffer)| {
            let memory = worker.memory();
            let region = pinned.and_then(|pinned| memory.registry.expose(memory.fabric, pinned));
            then(protocol, worker, buffer, region.map(|region| Self { region, staging: ManuallyDrop::default() }));
        });
    }

    /// Directs the next placed write of `peer` at a range of a buffer. If there is no buffer, or it has gaps or is too short,
    /// the write goes to staging memory.
    pub(super) fn place(
        worker: &mut Worker,
        peer: Rank,
        buffer: Option<&ReceiveBuffer>,
        range: Range<usize>,
    ) -> Result<Self> {
        let len = range.len();
        // SAFETY: `new` passes memory that stays valid until the target is released.
        Self::new(buffer.and_then(|buffer| buffer.part(range)), len, |to| unsafe { worker.place(peer, to) })
    }

    fn new(direct: Option<Local>, staged: usize, register: impl FnOnce(Local) -> Result<Region>) -> Result<Self> {
        let mut staging: Vec<u8> = bytemuck::allocation::try_zeroed_vec(if direct.is_some() { 0 } else { staged })
            .map_err(|()| error!(Resources, "no memory to stage {staged} bytes"))?;
        let region = register(direct.unwrap_or(Local::new(staging.as_mut_ptr(), staged)))?;
        Ok(Self { region, staging: ManuallyDrop::new(staging) })
    }

    /// The first byte, for the peer.
    #[inline]
    pub fn remote(&self) -> Remote {
        self.region.remote
    }

    /// The length of the staging memory, which is 0 if the peer writes straight into the buffer.
    #[inline]
    pub fn staging_len(&self) -> usize {
        self.staging.len()
    }

    /// Gives the work that unpacks a range of the staging memory, which the peer has finished writing, into `buffer` from
    /// `offset` on. The target must not be released before that has run.
    pub fn unpacking(
        &self,
        range: Range<usize>,
        buffer: &ReceiveBuffer,
        offset: usize,
    ) -> impl FnOnce() + Send + use<> {
        assert!(range.start <= range.end && range.end <= self.staging.len());
        // SAFETY: the range lies in the staging memory, which stays until the release. So does the loan of the buffer.
        let from = SendBuffer(unsafe { Source::bytes(self.region.local.ptr.add(range.start), range.len()) });
        let buffer = ReceiveBuffer(buffer.0.clone());
        move || from.contiguous().into_iter().for_each(|bytes| buffer.unpack(offset, bytes.as_slice()))
    }

    /// Ends the registration, and gives the staging memory.
    pub fn release(self, worker: &mut Worker) -> Vec<u8> {
        worker.memory().deregister(self.region);
        ManuallyDrop::into_inner(self.staging)
    }
}
