//! The operations that a backend takes, the memory that they name, and what comes back.

use crate::{Error, Rank};
use bytemuck::{Pod, Zeroable};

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
    /// Stands for the key that the target has last given to [`super::Backend::place`].
    pub const PLACED: Self = Self(u64::MAX - 1);

    /// The key that this one stands for at a target that has chosen the region `placed` for direct placement.
    #[inline]
    pub fn or_placed(self, placed: Option<Self>) -> Self {
        placed.filter(|_| self == Self::PLACED).unwrap_or(self)
    }
}

/// Bytes of this process that an operation reads or fills.
///
/// Without a key, the backend sends them inline or copies them.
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
    /// The key in the owner's [`super::Regions`], for operations that its software applies.
    pub software: RemoteKey,
    /// Where `base` lies in the owner's shared heap, or [`Remote::PRIVATE`].
    pub shared: u64,
}

impl Remote {
    /// The value of `shared` for memory that no other process can map.
    pub const PRIVATE: u64 = u64::MAX;

    /// Direct placement: the start of the region that the target has chosen for this rank's writes. See
    /// [`super::Capabilities::places_from`].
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
    /// A message of `head` then `body`: at least one byte and at most [`super::Capabilities::max_message`].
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

/// The sequence number of a message whose completion nobody waits for.
pub const NO_SEQUENCE: u64 = 0;

/// The answer to a post.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    /// Taken and complete.
    Done,
    /// Taken. Its sequence number appears in [`Events::completed`] once.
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
    /// Peers and sequence numbers of pending operations that are now complete.
    pub completed: Vec<(Rank, u64)>,
    /// Peers that are lost. The engine answers with [`super::Backend::disconnect`].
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
