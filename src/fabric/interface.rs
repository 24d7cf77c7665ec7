//! What a backend offers, and what it promises.
//!
//! # Order
//!
//! Operations are posted to one peer one after another, and a backend promises exactly this much:
//!
//! - Messages are received in the order sent.
//! - A message takes effect after every earlier [`Op::Write`], signal and atomic: whoever sees it also sees their data.
//! - So does an [`Op::Signal`], but only on a backend without NIC atomics. A NIC cannot order a store, so there a flag is
//!   an [`Op::Add`].
//! - An atomic takes effect after every earlier write, and after earlier atomics on the same word. Two adds may swap.
//! - When an [`Op::Flush`] is complete, every earlier write, signal and atomic is visible to every rank.
//! - A write to [`Remote::PLACED`] lands after every earlier message has been handled, and before any later one is.
//!
//! Nothing else. Writes land in any order, among themselves and byte by byte. A read may miss an earlier write, and
//! anything may overtake a read. A write or read may overtake an atomic. A signal or atomic may overtake the handling of
//! an earlier message. Operations complete in any order, and a complete write or add has only given its source back.

use super::{Capabilities, Regions};
use crate::{Error, Rank, Result};
use bytemuck::{Pod, Zeroable};
use std::{any::Any, os::fd::BorrowedFd};

/// A backend's name for a registration, for local use. [`LocalKey::NONE`] is memory that is not registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalKey(pub u64);

impl LocalKey {
    pub const NONE: Self = Self(u64::MAX);
}

/// A backend's name for a registration, for peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct RemoteKey(pub u64);

impl RemoteKey {
    pub const NONE: Self = Self(u64::MAX);
    /// Stands for the key that the target has last given to [`Backend::place`].
    pub const PLACED: Self = Self(u64::MAX - 1);

    /// The key that this one stands for at a target with this `aim`.
    #[inline]
    pub fn or_placed(self, aim: Option<Self>) -> Self {
        aim.filter(|_| self == Self::PLACED).unwrap_or(self)
    }
}

/// Bytes of this process that an operation reads or fills.
///
/// Without a key, the backend sends them inline, stages them, or registers them for the one operation.
#[derive(Clone, Copy, Debug)]
pub struct Local {
    pub ptr: *mut u8,
    pub len: usize,
    pub key: LocalKey,
}

impl Local {
    /// Memory that is not registered.
    #[inline]
    pub fn new(ptr: *const u8, len: usize) -> Self {
        Self { ptr: ptr.cast_mut(), len, key: LocalKey::NONE }
    }

    /// The `len` bytes from `offset` on.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        debug_assert!(offset + len <= self.len);
        Self { ptr: self.ptr.wrapping_add(offset), len, key: self.key }
    }
}

/// A place in a region that its owner registered. It travels in messages and works on every route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Remote {
    /// The region's first byte, in its owner's address space.
    pub base: u64,
    /// The place, in bytes from `base`.
    pub offset: u64,
    /// The key of the owner's network backend.
    pub network: RemoteKey,
    /// The key in the owner's [`Regions`], for operations that its software applies.
    pub software: RemoteKey,
    /// Where `base` lies in the owner's shared heap, or [`Remote::PRIVATE`].
    pub shared: u64,
}

impl Remote {
    /// The value of `shared` for memory that no other process can map.
    pub const PRIVATE: u64 = u64::MAX;

    /// The start of the region at which the target has aimed this rank's writes. See [`Capabilities::places_from`].
    pub const PLACED: Self =
        Self { base: 0, offset: 0, network: RemoteKey::PLACED, software: RemoteKey::PLACED, shared: Self::PRIVATE };

    /// The place `bytes` further on. The fields may come from a peer, so they wrap; the owner checks the access.
    #[inline]
    #[must_use]
    pub fn at(self, bytes: usize) -> Self {
        Self { offset: self.offset.wrapping_add(bytes as u64), ..self }
    }

    /// The place in its owner's address space.
    #[inline]
    pub fn address(&self) -> u64 {
        self.base.wrapping_add(self.offset)
    }
}

/// One operation on a peer. Words are 8 bytes, aligned. Reads and writes have any length but 0.
///
/// The memory behind a [`Local`] or a `result` stays valid until the operation is complete. Everything else is copied
/// by the post.
#[derive(Clone, Copy, Debug)]
pub enum Op<'a> {
    /// A message of `head` then `body`: at least one byte and at most [`Capabilities::max_message`].
    Send { head: &'a [u8], body: &'a [u8] },
    /// Copies bytes to the peer.
    Write { from: Local, to: Remote },
    /// Stores a word, whole: a flag for the writes before it. Not for a backend with NIC atomics.
    Signal { at: Remote, value: u64 },
    /// Adds to a word atomically, wrapping.
    Add { at: Remote, value: u64 },
    /// Adds to a word atomically, wrapping, and fetches what it held.
    FetchAdd { at: Remote, value: u64, result: *mut u64 },
    /// Stores `value` if the word holds `expected`, and fetches what it held.
    CompareSwap { at: Remote, expected: u64, value: u64, result: *mut u64 },
    /// Copies bytes from the peer.
    Read { into: Local, from: Remote },
    /// Completes when all earlier writes, signals and atomics are visible.
    Flush,
}

/// Stands for the serial number of a message whose completion nobody awaits.
pub const NO_SERIAL: u64 = 0;

/// The answer to a post.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    /// Taken and complete.
    Done,
    /// Taken. Its serial number appears in [`Events::completed`] once.
    Pending,
    /// Not taken, for want of room or of a connection. The same operation comes again before any other to this peer.
    Retry,
}

/// What registered memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only the source of this rank's writes. It may be read-only, and no peer can reach it.
    Source,
    /// Anything, by this rank or by peers.
    Target,
}

/// What a backend noticed since the engine last looked.
#[derive(Debug, Default)]
pub struct Events {
    /// Peers and serial numbers of pending operations that are now complete.
    pub completed: Vec<(Rank, u64)>,
    /// Peers that are lost. The engine answers with [`Backend::disconnect`].
    pub failed: Vec<(Rank, Error)>,
    /// Something else moved, such as a peer's operation being applied. It keeps the poller from going to sleep.
    pub served: bool,
}

/// A message, valid until the backend's next `poll` or `receive`. Posting does not disturb it.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub from: Rank,
    pub bytes: *const [u8],
}

/// The end of a rank's ring channel that its progress thread sleeps on. It works without the engine's lock.
pub trait WakeSource: Send {
    /// Readable after a ring or a request for a connection, and not for ordinary data.
    fn fd(&self) -> BorrowedFd<'_>;

    /// Takes the rings that have come, without blocking, and arms the bell again.
    fn clear(&mut self);
}

/// Looks up the card that a peer's backend of the same kind published. It may ask the launcher, so keep the answer.
pub type Directory = Box<dyn Fn(Rank) -> Result<Vec<u8>> + Send>;

/// Who is opening a backend.
pub struct Identity {
    pub rank: Rank,
    /// The ranks in the job.
    pub size: usize,
    /// The whole job runs on this machine, so nothing may listen beyond loopback.
    pub one_machine: bool,
    /// Works from [`Backend::start`] on.
    pub directory: Directory,
}

/// A transport. One thread at a time calls it, and no call blocks.
///
/// Connections are made on first use, by either side or both at once, and a rank may be its own peer.
pub trait Backend: Any + Send {
    /// What peers need to reach this rank.
    fn address(&self) -> Vec<u8>;

    /// Called once when all cards are published, before any post. Traffic that lacks `secret` is dropped.
    fn start(&mut self, secret: u128) -> Result<()>;

    /// What the endpoints of this backend can do.
    fn capabilities(&self) -> Capabilities;

    /// Registers `len > 0` bytes. For memory that the device refuses, both keys are `NONE`. Every operation still works
    /// on it and keeps its promises: the backend copies it, and peers reach it through this rank's [`Regions`].
    ///
    /// # Safety
    /// The memory stays mapped until it is deregistered.
    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)>;

    /// Ends a registration that no pending operation of this rank uses. No peer reaches the memory afterwards.
    fn deregister(&mut self, key: LocalKey);

    /// Chooses the region that a peer's next writes to [`Remote::PLACED`] reach.
    fn place(&mut self, _peer: Rank, _region: &Remote) {}

    /// Posts an operation. The backend may hold it until [`Backend::push`], to send several as one.
    ///
    /// `serial` rises with each operation taken for this peer, or is [`NO_SERIAL`]. An error loses the peer.
    ///
    /// # Safety
    /// See [`Op`].
    unsafe fn post(&mut self, peer: Rank, op: &Op<'_>, serial: u64) -> Result<Posted>;

    /// Sends what is held. Called after nearly every post and poll, so it is cheap when nothing is.
    fn push(&mut self, events: &mut Events);

    /// Makes one round of progress.
    fn poll(&mut self, regions: &Regions, events: &mut Events);

    /// The next message that the last poll found, if any. It does not look for more.
    fn receive(&mut self, regions: &Regions, events: &mut Events) -> Option<Message>;

    /// Whether anything taken has yet to leave, even if it was answered `Done`. Polling goes on while it has.
    fn is_busy(&self) -> bool;

    /// Names the peers that must poll before something held here can move.
    fn awaited(&self, visit: &mut dyn FnMut(Rank));

    /// Looks for evidence that peers which do not answer pings have ended, and reports those in [`Events::failed`]. It is
    /// called about once a second with all such peers, in ascending order. A peer that is only stopped or slow is not lost.
    fn probe(&mut self, _silent: &[Rank], _events: &mut Events) {}

    /// Wakes the peer's progress thread, connected or not. Rings may be lost; they are repeated.
    fn wake_peer(&mut self, peer: Rank);

    /// Hands out this rank's doorbell. Called at most once, and the bell is dropped before the backend.
    fn wake_source(&mut self) -> Option<Box<dyn WakeSource>>;

    /// Forgets a lost peer. Afterwards no operation posted to it touches local memory or is reported.
    fn disconnect(&mut self, peer: Rank);
}
