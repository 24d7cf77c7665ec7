//! What travels: each rank's card, and the messages that a target's engine serves.
//!
//! An access is a [`Head`], a list of [`Runs`] at addresses of the target, and the packed operand. The origin flattens
//! its datatype piece by piece, so the target needs none, and checks only addresses.

use crate::{
    Result,
    datatype::Datatype,
    engine::Channel,
    error::{ensure, error},
    fabric::Remote,
};
use bytemuck::{Pod, Zeroable};
use std::ops::Range;

/// What a rank tells all others when a window is made.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    pub data: Remote,
    pub control: Remote,
    pub size: u64,
    /// The bytes of one displacement; 0 from a rank that could not make its part.
    pub unit: u64,
    /// The window's number in that rank's engine.
    pub window: u32,
    /// Not 0 if the rank promises 8-byte integers.
    pub integers: u32,
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Kind { $($(#[$doc])* $name,)* }

        const KINDS: &[Kind] = &[$(Kind::$name),*];
    };
}

kinds! {
    Put,
    Get,
    Accumulate,
    GetAccumulate,
    /// The operand is the new value, then the expected one.
    CompareSwap,
    /// Asks for an empty reply.
    Sync,
    /// Draws a sequence number. Later messages wait for its turn.
    Lock,
    /// Later messages wait for the turn of a sequence number that the sender drew itself.
    Queue,
    Unlock,
    /// The sender is in a fence. Later messages wait until the receiver has left it.
    Fence,
    Complete,
    Notify,
    /// This kind and those below never wait behind others.
    Reply,
    Post,
    /// A round, given as the mode, of the barrier that closes the window.
    Close,
    /// Says nothing. It wakes a rank that sleeps while it waits for a store.
    Nudge,
    /// Asks a target to find out who holds its lock.
    WhoHolds,
    /// A target's question to the others, on behalf of a waiter.
    DoYouHold,
    /// Tells a waiter of a holder.
    Holds,
}

impl Kind {
    pub fn has_reply(self) -> bool {
        matches!(self, Self::Get | Self::GetAccumulate | Self::CompareSwap | Self::Sync)
    }

    pub fn waits_in_line(self) -> bool {
        (self as u8) < Self::Reply as u8
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Head {
    channel: u8,
    kind: u8,
    /// An operator's code, or whether a lock is exclusive.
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

    #[inline]
    pub fn locking(kind: Kind, lock: super::Lock) -> Self {
        Self { mode: u8::from(lock == super::Lock::Exclusive), ..Self::new(kind) }
    }

    /// A message of another kind to the sender of this one.
    #[inline]
    pub fn answer(&self, kind: Kind) -> Self {
        Self { window: self.sender, sender: self.window, ..Self::new(kind) }
    }

    #[inline]
    pub fn kind(&self) -> Result<Kind> {
        let kind = KINDS.get(usize::from(self.kind)).copied();
        kind.ok_or_else(|| error!(Internal, "a window message of unknown kind {}", self.kind))
    }

    #[inline]
    pub fn lock(&self) -> super::Lock {
        if self.mode == 0 { super::Lock::Shared } else { super::Lock::Exclusive }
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

    /// Tells the address and length of each run of some packed bytes.
    pub fn each_run(&self, bytes: Range<usize>, mut visit: impl FnMut(u64, usize)) {
        let visit = |offset: isize, len| visit(self.address.wrapping_add_signed(offset as i64), len);
        self.datatype.for_each_run_in(self.count, bytes.start, bytes.len(), visit);
    }

    /// Lists the runs of the first of these packed bytes: whole units, as many as fit in `room` together with the list.
    /// Gives their number. One unit always fits.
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
