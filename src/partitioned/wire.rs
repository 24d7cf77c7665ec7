//! The packets of partitioned transfers. Each begins with a [`Header`].

use crate::{
    ErrorKind,
    element::Element,
    engine::Channel,
    fabric::Remote,
    group::Context,
    transfer::{ClearToSend, ReadyToSend},
};
use bytemuck::{Pod, Zeroable};
use std::ops::Range;

/// From the sender, with a [`Ready`]. The header has the sender's own number.
pub const READY_TO_SEND: u8 = 0;
/// From the receiver, with a [`Clear`].
pub const CLEAR_TO_SEND: u8 = 1;
/// From the receiver instead, with an index into [`REFUSALS`] and the text of the error.
pub const REFUSE: u8 = 2;
/// The receiver's last packet: it writes no more credit.
pub const RECEIVER_CLOSED: u8 = 3;
/// The sender's last packet: it writes no more data. If it has failed, the text of the error follows.
pub const SENDER_CLOSED: u8 = 4;
/// From the sender, with the [`Run`] that its next write carries by direct placement.
pub const ANNOUNCE: u8 = 5;
/// The announced write is in its place.
pub const PLACED: u8 = 6;
/// For a long receive buffer with gaps: an offset of 8 bytes, and the data from there on.
pub const DATA: u8 = 7;
/// From the sender, with a [`Run`] whose data has all been sent in such packets.
pub const SENT: u8 = 8;

/// The kinds of error with which a receiver refuses a send.
pub const REFUSALS: [ErrorKind; 3] = [ErrorKind::Resources, ErrorKind::Count, ErrorKind::Mismatch];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    channel: u8,
    pub kind: u8,
    padding: u16,
    /// The addressee's number for the request.
    pub number: u32,
}

impl Header {
    pub fn new(kind: u8, number: u32) -> Self {
        Self { channel: Channel::Partitioned as u8, kind, padding: 0, number }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ready {
    pub context: Context,
    pub tag: i32,
    pub partitions: u32,
    pub element: Element,
    /// The word that holds the last round that the sender may write.
    pub credit: Remote,
    pub transfer: ReadyToSend,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Clear {
    /// The receiver's number for the request.
    pub receiver: u32,
    /// The number of slots, a power of two. A single slot has only a log, and the data goes to the buffer.
    pub depth: u16,
    /// Not 0 if the data must come in packets, because the buffer has gaps and is too long to stage.
    pub takes_packets: u16,
    pub slots: Remote,
    pub buffer: ClearToSend,
}

/// Adjacent partitions of one round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    pub round: u64,
    start: u32,
    end: u32,
}

impl Run {
    pub fn new(round: u64, partitions: Range<usize>) -> Self {
        Self { round, start: partitions.start as u32, end: partitions.end as u32 }
    }

    pub fn partitions(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}
