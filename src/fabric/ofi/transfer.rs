//! The sends and receives that the provider holds.

use super::packet::Packet;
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

pub enum Transfer {
    /// A receive for any peer's packet.
    Receive(Packet),
    /// The send of a packet with frames.
    Send(Rank, Packet),
    /// The send of a packet without frames. Nothing waits for it, and it may fail: its receiver may have left the job.
    Credit(Packet),
    Payload(Payload),
}
