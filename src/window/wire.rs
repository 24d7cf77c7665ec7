//! What travels between the members of a window.
//!
//! An access by message is a [`Head`], a list of [`Runs`] at the target's addresses, and the packed operand. The origin
//! flattens its datatype piece by piece, so the target needs no datatype and checks only addresses.

use super::control::Lock;
use crate::{
    Result,
    datatype::Datatype,
    engine::Channel,
    error::{ensure, error},
    fabric::Remote,
};
use bytemuck::{CheckedBitPattern, Pod, Zeroable};
use std::ops::Range;

/// What the other members need in order to reach a rank's part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Address {
    pub data: Remote,
    pub control: Remote,
    pub size: u64,
    /// The displacement unit. It is 0 if the rank could not make its part.
    pub unit: u64,
    /// The window's number in that rank's engine.
    pub window: u32,
    /// Not 0 if the rank promises that all accumulates are on 8-byte integers.
    pub integers: u16,
    /// Not 0 if it wants the NIC to accumulate on such integers.
    pub prefers_atomics: u16,
}

/// A window's name, which is the same on all members.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Name {
    /// That of the communicator on which it was made.
    pub context: u64,
    /// Its number at rank 0.
    pub number: u64,
}

/// The head of a message that needs no [`Address`] of the receiver.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Named(pub Head, pub Name);

/// The body of a [`Kind::Description`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Description {
    /// The sender's rank in the window.
    pub rank: u64,
    pub address: Address,
    /// Where the sender lists its addresses.
    pub directory: Remote,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern)]
#[repr(u8)]
pub(super) enum Kind {
    Put,
    Get,
    Accumulate,
    GetAccumulate,
    /// The operand is the new value, then the expected one.
    CompareSwap,
    /// Asks for an empty reply.
    Flush,
    /// Asks for the lock. Later messages wait until it is granted.
    Lock,
    /// Carries a ticket that the sender has drawn itself. Later messages wait until that ticket has the lock.
    AwaitTicket,
    /// Asks for a shared lock that may overtake waiting writers. It carries a ticket if the sender has drawn one.
    LateLock,
    Unlock,
    /// The sender has entered a fence. Later messages wait until the receiver has left it.
    Fence,
    Complete,
    Notify,
    /// This kind and those below it are handled on arrival, even if earlier messages are waiting.
    Reply,
    /// Has no content. It wakes a rank that sleeps while it waits for a store.
    Wake,
    /// This kind and those below it have a [`Named`] head.
    Post,
    /// A round of the barrier that closes the window.
    Close,
    /// Asks for a description.
    Describe,
    Description,
    /// The receiver's late lock has overtaken a writer.
    Overtaken,
    /// For a stall report: a waiter asks a target who holds its lock.
    WhoHolds,
    /// The target passes that question on to the other members.
    DoYouHold,
    /// The answer, which goes to the waiter.
    Holds,
}

impl Kind {
    /// Whether the target's server handles it, after all earlier such messages of the same origin.
    pub fn is_ordered(self) -> bool {
        (self as u8) < Self::Reply as u8
    }

    #[inline]
    pub fn is_named(self) -> bool {
        self as u8 >= Self::Post as u8
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Head {
    channel: u8,
    kind: u8,
    /// By kind: an operator's code, whether a lock is exclusive, a counter, or a round.
    pub mode: u8,
    pub primitive: u8,
    /// The number of [`Runs`] that follow.
    pub runs: u32,
    /// The window's number at the receiver, and at the sender.
    pub window: u32,
    pub sender: u32,
}

impl Head {
    #[inline]
    pub fn new(kind: Kind) -> Self {
        Self { channel: Channel::Window as u8, kind: kind as u8, ..Self::zeroed() }
    }

    pub fn with_mode(kind: Kind, mode: u8) -> Self {
        Self { mode, ..Self::new(kind) }
    }

    pub fn locking(kind: Kind, lock: Lock) -> Self {
        Self::with_mode(kind, u8::from(lock == Lock::Exclusive))
    }

    #[inline]
    pub fn reply(&self) -> Self {
        Self { window: self.sender, sender: self.window, ..Self::new(Kind::Reply) }
    }

    #[inline]
    pub fn kind(&self) -> Result<Kind> {
        bytemuck::checked::try_cast(self.kind)
            .map_err(|_| error!(Internal, "a window message of unknown kind {}", self.kind))
    }

    #[inline]
    pub fn lock(&self) -> Lock {
        if self.mode == 0 { Lock::Shared } else { Lock::Exclusive }
    }
}

/// `count` runs of `len` bytes, `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Runs {
    pub address: u64,
    pub stride: i64,
    pub len: u32,
    pub count: u32,
}

impl Runs {
    #[inline]
    pub fn one(address: u64, len: usize) -> Self {
        Self { address, stride: 0, len: len as u32, count: 1 }
    }

    #[inline]
    pub fn bytes(self) -> usize {
        self.len as usize * self.count as usize
    }

    #[inline]
    pub fn addresses(self) -> impl Iterator<Item = u64> {
        (0..self.count).map(move |index| self.address.wrapping_add_signed(self.stride.wrapping_mul(index.into())))
    }

    /// From the lowest byte to past the highest, unless that overflows or there is none.
    #[inline]
    pub fn span(self) -> Option<Range<u64>> {
        let last = self.address.checked_add_signed(self.stride.checked_mul(self.count.checked_sub(1)?.into())?)?;
        Some(last.min(self.address)..last.max(self.address).checked_add(self.len.into())?).filter(|_| self.len > 0)
    }

    /// Takes `count` of them off the front of a message.
    #[inline]
    pub fn split(bytes: &[u8], count: u32) -> Result<(&[Self], &[u8])> {
        let len = count as usize * size_of::<Self>();
        ensure!(len <= bytes.len(), Internal, "a window message ends within its list of addresses");
        Ok((bytemuck::cast_slice(&bytes[..len]), &bytes[len..]))
    }
}

/// The head of an access to one run.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Single(pub Head, pub Runs);

/// `count` elements of a datatype at an address.
#[derive(Clone, Copy)]
pub(super) struct Elements<'a> {
    pub address: u64,
    pub count: usize,
    pub datatype: &'a Datatype,
}

impl Elements<'_> {
    /// From the lowest address to past the highest.
    #[inline]
    pub fn span(&self) -> Range<u64> {
        let span = self.datatype.span(self.count);
        self.address.wrapping_add_signed(span.start as i64)..self.address.wrapping_add_signed(span.end as i64)
    }

    /// Visits the address and length of each run that holds some of these packed bytes.
    pub fn each_run(&self, bytes: Range<usize>, mut visit: impl FnMut(u64, usize)) {
        let visit = |offset: isize, len| visit(self.address.wrapping_add_signed(offset as i64), len);
        self.datatype.for_each_run_in(self.count, bytes.start, bytes.len(), visit);
    }

    /// Takes as many whole units from the start of these packed bytes as fit in `room` together with their list of
    /// runs. Fills `list`, and returns the number of bytes taken. One unit always fits.
    pub fn cut(&self, bytes: Range<usize>, unit: usize, room: usize, list: &mut Vec<Runs>) -> usize {
        let mut len = bytes.len().min((room - size_of::<Runs>()) / unit * unit);
        loop {
            list.clear();
            self.each_run(bytes.start..bytes.start + len, |address, len| append(list, address, len));
            let needed = len + size_of_val(&list[..]);
            if needed <= room || len <= unit {
                return len;
            }
            len = ((len * room / needed).min(len - len / 16) / unit * unit).max(unit);
        }
    }
}

/// Adds a run to a list, by extending the last entry if the run continues its stride.
fn append(list: &mut Vec<Runs>, address: u64, len: usize) {
    if let Some(last) = list.last_mut().filter(|last| last.len as usize == len) {
        let distance = address.wrapping_sub(last.address) as i64;
        if last.count == 1 {
            last.stride = distance;
        }
        if last.stride.checked_mul(last.count.into()) == Some(distance) {
            last.count += 1;
            return;
        }
    }
    list.push(Runs::one(address, len));
}
