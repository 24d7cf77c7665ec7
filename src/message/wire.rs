//! The packets of tagged messages. The second byte of each is its kind.

use super::envelope::Envelope;
use crate::{
    engine::Channel,
    transfer::{ClearToSend, MESSAGE_HEADER, ReadyToSend},
};
use bytemuck::{Pod, Zeroable};

/// A [`Header`], then the data.
pub const EAGER: u8 = 0;
/// A [`Header`], then the length of the placed write that follows.
pub const ANNOUNCE: u8 = 1;
/// A [`Header`], then a [`Ready`]. All further kinds begin with a [`Control`].
pub const READY_TO_SEND: u8 = 2;
/// A [`Clear`] follows.
pub const CLEAR_TO_SEND: u8 = 3;
/// A segment has been written. Short data, or the next piece of a stream, follows in this packet instead.
pub const WRITTEN: u8 = 4;
/// Answers a ready to send that held all of its data.
pub const RECEIVED: u8 = 5;
/// The announced write is in its place.
pub const PLACED: u8 = 6;
/// Returns as many bytes of credit as its number says.
pub const CREDIT: u8 = 7;
/// The sender cancels a rendezvous. The answer is [`WITHDRAWN`], unless a receive has matched it.
pub const WITHDRAW: u8 = 8;
pub const WITHDRAWN: u8 = 9;
/// Asks for a [`CONFIRMED`], which shows that all earlier packets have been handled.
pub const CONFIRM: u8 = 10;
pub const CONFIRMED: u8 = 11;
/// Begins an eager message that takes several packets: a [`First`], then some of the data.
pub const FIRST: u8 = 12;
/// The next part of that message's data.
pub const FRAGMENT: u8 = 13;

/// Begins the first packet of a message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    kind: u64,
    pub envelope: Envelope,
}

const _: () = assert!(size_of::<Header>() == MESSAGE_HEADER);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct First {
    pub header: Header,
    /// The length of the whole message.
    pub len: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    kind: u64,
    /// The send or receive that the packet is about.
    pub number: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ready {
    /// The sender's number for the message.
    pub send: u64,
    pub transfer: ReadyToSend,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Clear {
    /// The receiver's number for the message.
    pub receive: u64,
    pub segment: ClearToSend,
}

const fn tagged(kind: u8) -> u64 {
    u64::from_ne_bytes([Channel::Message as u8, kind, 0, 0, 0, 0, 0, 0])
}

impl Header {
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
