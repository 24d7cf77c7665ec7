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
//! It promises nothing else. Writes land in any order, among themselves and byte by byte. A read may miss an earlier write, and
//! anything may overtake a read. A write or read may overtake an atomic. A signal or atomic may overtake the handling of
//! an earlier message. Operations complete in any order, and a complete write or add has only given its source back.

#![allow(unsafe_code)]

use super::{Access, Capabilities, Events, LocalKey, Message, Op, Posted, Regions, Remote, RemoteKey};
use crate::{Error, Rank, Result};
use std::{any::Any, os::fd::BorrowedFd, sync::Arc};

/// A descriptor on which the progress thread sleeps until a peer wakes it. It works without the engine's lock.
pub trait WakeSource: Send {
    /// Readable after a wake-up or a request for a connection, and not for ordinary data.
    fn fd(&self) -> BorrowedFd<'_>;

    /// Consumes the wake-ups that have come, without blocking, and asks for the next.
    fn clear(&mut self);
}

/// Looks up the address that a peer's backend of the same kind published. It may ask the launcher, so keep the answer.
pub type Directory = Box<dyn Fn(Rank) -> Result<Vec<u8>> + Send>;

/// The ranks of a job that share this rank's host, and so its NICs.
#[derive(Clone, Copy, Debug)]
pub struct LocalRanks {
    /// This rank's place among them.
    pub index: usize,
    pub count: usize,
}

impl LocalRanks {
    pub const ALONE: Self = Self { index: 0, count: 1 };
}

/// What a backend is told about its rank and job when it is opened.
pub struct Identity {
    pub rank: Rank,
    /// The number of ranks in the job.
    pub size: usize,
    /// The whole job runs on this machine, so nothing may listen beyond loopback.
    pub one_machine: bool,
    pub local: LocalRanks,
    /// The backend belongs to a link to other jobs. A process may open and close any number of those.
    pub is_link: bool,
    /// It can be asked once [`Backend::start`] is called.
    pub directory: Directory,
}

/// Registers memory for a backend from any thread, so that the engine's lock is free while the kernel pins pages.
///
/// Its keys are interchangeable with those of [`Backend::register`] and [`Backend::deregister`]. A call may still be
/// running when the backend is dropped. No two live registrations have the same local key, and they may overlap.
///
/// The layers above cache what a registrar makes, and give its keys for any part of the registered memory. The
/// [`Remote::base`] of such a part is still the registration's first byte.
pub trait Registrar: Send + Sync {
    /// As [`Backend::register`].
    ///
    /// # Safety
    /// The memory is mapped. It stays so until it is deregistered, unless [`Registrar::may_outlive_memory`].
    unsafe fn register(&self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)>;

    /// As [`Registrar::register`], for memory that peers only write: no read, signal or atomic reaches it.
    ///
    /// # Safety
    /// See [`Registrar::register`].
    unsafe fn register_data(&self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)> {
        // SAFETY: both functions have the same contract.
        unsafe { self.register(base, len, access) }
    }

    /// As [`Backend::deregister`].
    fn deregister(&self, key: LocalKey);

    /// Whether memory may be unmapped, or the process may fork, while a registration of it lies unused. Otherwise nothing
    /// is cached. It must be false if the backend's library itself watches memory with `userfaultfd`.
    fn may_outlive_memory(&self) -> bool;

    /// Up to this length, an operation's local buffer is left unregistered, since the backend copies it in less time.
    fn copy_limit(&self) -> usize;

    /// The bytes that can still be registered.
    fn room(&self) -> usize {
        usize::MAX
    }
}

/// What a backend knows of a peer's process without asking the peer.
pub enum Life {
    Exists,
    Lost(Error),
    /// The process is on another host, or in another PID namespace.
    Unknown,
}

/// A transport. One thread at a time calls it, and no call blocks.
///
/// Connections are made on first use, by either side or both at once, and a rank may be its own peer.
pub trait Backend: Any + Send {
    /// What peers need to reach this rank.
    fn address(&self) -> Vec<u8>;

    /// Called once when all addresses are published, before any post. Traffic that lacks `secret` is dropped.
    fn start(&mut self, secret: u128) -> Result<()>;

    /// What the endpoints of this backend can do.
    fn capabilities(&self) -> Capabilities;

    /// The ports, such as `mlx5_0:1`, or the network interfaces that the backend uses, for reports.
    fn devices(&self) -> Vec<String> {
        Vec::new()
    }

    /// Prepares the endpoint to a peer that is about to be used. An error loses the peer.
    fn open_endpoint(&mut self, _peer: Rank) -> Result<()> {
        Ok(())
    }

    /// Registers `len > 0` bytes. A [`Remote`] with its key must have this `base`, since some networks go by offset.
    ///
    /// For memory that the device refuses, both keys are `NONE`. Every operation still works
    /// on it and keeps its promises: the backend copies it, and peers reach it through this rank's [`Regions`].
    ///
    /// # Safety
    /// The memory stays mapped until it is deregistered.
    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)>;

    /// Ends a registration that no pending operation of this rank uses. No peer reaches the memory afterwards.
    fn deregister(&mut self, key: LocalKey);

    /// The backend's registrar, if registering is slow. The backend holds it for as long as it lives.
    fn registrar(&self) -> Option<Arc<dyn Registrar>> {
        None
    }

    /// Chooses the region that a peer's next writes to [`Remote::PLACED`] reach.
    fn place(&mut self, _peer: Rank, _region: &Remote) {}

    /// Posts an operation. The backend may hold it until [`Backend::push`], to send several as one.
    ///
    /// `sequence` rises with each operation taken for this peer, or is [`super::NO_SEQUENCE`]. An error loses the peer.
    ///
    /// # Safety
    /// See [`Op`].
    unsafe fn post(&mut self, peer: Rank, op: &Op<'_>, sequence: u64) -> Result<Posted>;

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

    /// Wakes the peer's progress thread, connected or not. A wake-up may be lost, since the engine repeats it.
    fn wake_peer(&mut self, peer: Rank);

    /// Says that the message just posted is a request for the peer's engine. If that costs no further packet, the backend
    /// makes it wake the peer's progress thread.
    fn expedite(&mut self, _peer: Rank) {}

    /// Hands out the source of this rank's wake-ups. It is called at most once, and the source is dropped before the
    /// backend.
    fn wake_source(&mut self) -> Option<Box<dyn WakeSource>> {
        None
    }

    /// Forgets a lost peer. Afterwards no operation posted to it touches local memory or is reported.
    fn disconnect(&mut self, peer: Rank);

    /// Says whether a peer's process has ended, if the backend can tell without traffic.
    fn life(&self, _peer: Rank) -> Life {
        Life::Unknown
    }

    /// Names the peers that have yet to carry out something that is already complete here.
    fn lagging(&self, _visit: &mut dyn FnMut(Rank)) {}

    /// The address in this process of `len` bytes of a peer's library memory, or of any memory of this rank, if they can
    /// be mapped. The mapping lasts until the peer frees the memory or the backend is dropped.
    fn map(&mut self, _peer: Rank, _remote: &Remote, _len: usize) -> Result<Option<*mut u8>> {
        Ok(None)
    }
}
