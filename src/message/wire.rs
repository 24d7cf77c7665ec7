//! The headers of tagged messages.

use super::Envelope;
use crate::{engine::Channel, fabric::Remote};
use bytemuck::{Pod, Zeroable};

/// An [`Eager`] head, then the data.
pub const EAGER: u8 = 0;
/// An [`Eager`] head, then an [`Offer`].
pub const OFFER: u8 = 1;
/// The rest are [`Control`] heads. An [`Accept`] follows this one.
pub const ACCEPT: u8 = 2;
/// The data of a rendezvous follows, or has been written if nothing does.
pub const WRITTEN: u8 = 3;
/// Its number is the credit returned.
pub const CREDIT: u8 = 4;
/// The sender takes its offer back, if it can.
pub const WITHDRAW: u8 = 5;
pub const WITHDRAWN: u8 = 6;
/// The answer to an offer that held all of its data.
pub const TAKEN: u8 = 7;
/// An announced message is in its place.
pub const LANDED: u8 = 8;
/// An [`Eager`] head, then the length of the aimed write that follows.
pub const ANNOUNCE: u8 = 9;
/// Asks for a [`CONFIRMED`], which shows that all earlier messages have been handled.
pub const CONFIRM: u8 = 10;
pub const CONFIRMED: u8 = 11;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Eager {
    kind: u64,
    pub envelope: Envelope,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    kind: u64,
    /// The send or receive that it is about.
    pub number: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Offer {
    pub send: u64,
    pub len: u64,
    /// The data, if it fits. The receive then ends before the send does, and in one round trip.
    pub data: [u8; 31],
    /// Not 0 if the sender must pack the data, which it then does a segment at a time.
    pub has_gaps: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Accept {
    pub receive: u64,
    /// The bytes that the receiver takes in all: fewer than offered if it truncates, none if it has failed.
    pub total: u64,
    /// The segment of them that it asks for now.
    pub offset: u64,
    pub len: u64,
    /// Unused for data that fits a message.
    pub buffer: Remote,
}

const fn tagged(kind: u8) -> u64 {
    u64::from_ne_bytes([Channel::Message as u8, kind, 0, 0, 0, 0, 0, 0])
}

impl Eager {
    #[inline]
    pub fn new(kind: u8, envelope: Envelope) -> Self {
        Self { kind: tagged(kind), envelope }
    }

    #[inline]
    pub fn is(&self, kind: u8) -> bool {
        self.kind == tagged(kind)
    }
}

impl Control {
    pub fn new(kind: u8, number: u64) -> Self {
        Self { kind: tagged(kind), number }
    }
}
