//! The transfers that the provider holds.

use super::{
    packet::Packet,
    registry::{Descriptor, Hold},
    slots::Slot,
};
use crate::{
    Rank,
    fabric::{RemoteKey, lent::Lent},
};

/// The operation that a payload belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// This rank's write. Only the last payload of an operation has its sequence number.
    Write(Option<u64>),
    Read(Option<u64>),
    /// The peer's write into this region.
    PeerWrite(RemoteKey),
    /// The peer's read from this region.
    PeerRead(RemoteKey),
}

/// Bytes that travel under a tag of their own, straight from and into their buffers.
#[derive(Clone, Copy)]
pub struct Payload {
    pub peer: Rank,
    pub bytes: Lent,
    pub tag: u64,
    pub purpose: Purpose,
}

impl Payload {
    pub fn is_incoming(&self) -> bool {
        matches!(self.purpose, Purpose::Read(_) | Purpose::PeerWrite(_))
    }
}

/// One of the provider's own operations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Write,
    Read,
    Add,
    FetchAdd,
    CompareSwap,
}

/// An atomic, or all or part of a write or a read.
pub struct Piece {
    pub peer: Rank,
    pub number: u64,
    /// The memory that the provider uses. An atomic's has three words: the result, the operand and the expected value.
    pub slot: Option<Slot>,
    /// With a slot, where its first bytes go on completion. Without one, the memory that the provider uses.
    pub bytes: Option<Lent>,
    pub descriptor: Descriptor,
    /// Keeps the region of `bytes` open once the peer is lost.
    pub hold: Option<Hold>,
}

impl Piece {
    pub fn through(slot: Slot, peer: Rank, number: u64, destination: Option<Lent>) -> Self {
        Self { peer, number, descriptor: slot.descriptor, slot: Some(slot), bytes: destination, hold: None }
    }

    pub fn in_place(bytes: Lent, descriptor: Descriptor, peer: Rank, number: u64) -> Self {
        Self { peer, number, slot: None, bytes: Some(bytes), descriptor, hold: None }
    }

    /// The caller's memory, if the provider itself uses it.
    pub fn lent(&self) -> Option<Lent> {
        self.bytes.filter(|_| self.slot.is_none())
    }
}

/// A transfer of a backend with a plan.
pub enum Native {
    /// A receive for any peer's packet.
    Receive(Slot),
    /// The send of a packet with frames.
    Send(Rank, Slot),
    /// As [`Transfer::Unawaited`].
    Unawaited(Slot),
    Piece(Piece),
    /// A piece to a lost peer. Nothing waits for it, and it may never end.
    Orphan(Piece),
}

pub enum Transfer {
    /// A receive for any peer's packet.
    Receive(Packet),
    /// The send of a packet with frames.
    Send(Rank, Packet),
    /// The send of a packet that only returns credit, or whose peer is lost. Nothing waits for it, and it may fail.
    Unawaited(Packet),
    Payload(Payload),
    Native(Native),
}

impl Transfer {
    /// The peer whose operation waits for this transfer.
    pub fn awaited_for(&self) -> Option<Rank> {
        match *self {
            Self::Send(peer, _) | Self::Payload(Payload { peer, .. }) => Some(peer),
            Self::Native(Native::Send(peer, _) | Native::Piece(Piece { peer, .. })) => Some(peer),
            _ => None,
        }
    }
}
