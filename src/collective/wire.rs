//! The packets of the collective protocol. Each is a [`Header`] and a body.
//!
//! ```text
//! eager        sender --Data, Data ... (LAST)--> receiver     (and Acknowledge back, if the sender had no credit)
//! rendezvous   sender <--ClearToSend--           receiver     (unasked: both sides know the length)
//!              sender --RDMA write, Written-->   receiver     (or Piece, Piece ..., which are reduced as they come)
//! ```
//!
//! A packet finds its operation by [`CallId`], and its transfer by the order of the transfers between the two ranks.

use super::signature::{CallId, Signature};
use crate::{
    Error, ErrorKind, Rank, Result,
    engine::{Channel, Worker},
    error::error,
};
use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Packet {
    /// A fragment of an eager transfer. Its flags are [`LAST`], and [`ON_CREDIT`] or [`WANTS_REPLY`].
    Data,
    /// The reply to data that was sent without credit: the receiver has entered the operation.
    Acknowledge,
    /// The body is a [`crate::transfer::ClearToSend`] for the whole transfer.
    ClearToSend,
    /// The sender has written into the receiver's buffer. The body is the number of bytes.
    Written,
    /// The body is the length of a rendezvous transfer. It is sent only if the call's signature has no length.
    ReadyToSend,
    /// The reply to a clear-to-send for a buffer with spare room, if the operation has already ended at the sender.
    /// Whatever the sender had for that buffer was short, and has come as data before this packet.
    Ended,
    /// Takes back a clear-to-send for a buffer with spare room, because the block has come as data instead.
    Withdraw,
    /// Returns `index` bytes of credit.
    Credit,
    /// The operation has failed. `index` is the kind of error, and the body its text. It may have [`WANTS_REPLY`].
    Abort,
    /// The reply to an abort: the sender of this packet will not write into the operation's buffers any more.
    Aborted,
    /// The sender will never again use the flags that were set up by this call.
    Close,
    /// Asks how far the receiver has got with a call.
    Query,
    /// The reply to a query. `index` says how far the sender has got, and the body whom it waits for.
    Status,
    /// Asks for slots for the short broadcasts of a communicator.
    AskForSlots,
    /// The body is the address of the slots. They serve the calls from this packet's on.
    GrantSlots,
    /// `index` has a bit for each slot that may be used again.
    ReturnSlots,
    /// The sender will never again use the slots that it has asked for.
    CloseSlots,
    /// The next piece of a rendezvous transfer whose receiver has asked for a stream.
    Piece,
}

pub(super) const LAST: u8 = 1;
pub(super) const ON_CREDIT: u8 = 2;
pub(super) const WANTS_REPLY: u8 = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    channel: u8,
    packet: u8,
    pub flags: u8,
    unused: u8,
    /// The number of the transfer among those between the two ranks, unless [`Packet`] says otherwise.
    pub index: u32,
    pub signature: Signature,
    pub call: CallId,
}

// With 8 bytes of data and the ring's own 8 bytes, a packet fills exactly one cache line of a shared-memory ring.
const _: () = assert!(size_of::<Header>() == 48);

impl Header {
    #[inline]
    pub fn new(packet: Packet, call: CallId, signature: Signature, index: u32) -> Self {
        Self { channel: Channel::Collective as u8, packet: packet as u8, flags: 0, unused: 0, signature, index, call }
    }

    /// Whether it is of this protocol and kind.
    #[inline(always)]
    pub fn is(&self, packet: Packet) -> bool {
        (self.channel, self.packet) == (Channel::Collective as u8, packet as u8)
    }

    #[inline(always)]
    pub fn packet(&self) -> Result<Packet> {
        use Packet::*;
        #[rustfmt::skip]
        const ALL: [Packet; 18] = [
            Data, Acknowledge, ClearToSend, Written, ReadyToSend, Ended, Withdraw, Credit, Abort, Aborted, Close, Query, Status,
            AskForSlots, GrantSlots, ReturnSlots, CloseSlots, Piece,
        ];
        let packet = ALL.get(usize::from(self.packet)).copied();
        packet.ok_or_else(|| error!(Internal, "a collective message of unknown kind {}", self.packet))
    }

    /// Sends `peer` a packet without a body that refers to the same transfer.
    pub fn reply(self, worker: &mut Worker, peer: Rank, packet: Packet) {
        worker.send(peer, &Self { packet: packet as u8, flags: 0, ..self }, &[]);
    }

    /// Tells `peer`, unless it is lost, that the call has failed.
    pub fn abort(self, worker: &mut Worker, peer: Rank, error: &Error) {
        if worker.check(peer).is_ok() {
            let index = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0) as u32;
            let (header, text) = (Self { packet: Packet::Abort as u8, index, ..self }, error.to_string());
            worker.send(peer, &header, &text.as_bytes()[..text.len().min(LONGEST_TEXT)]);
        }
    }

    /// The error that an abort carries.
    pub fn error(&self, text: &[u8]) -> Error {
        Error::new(*KINDS.get(self.index as usize).unwrap_or(&KINDS[0]), String::from_utf8_lossy(text))
    }
}

/// The kinds of error that an abort can carry. Any other arrives as the first.
const KINDS: [ErrorKind; 9] = {
    use ErrorKind::*;
    [Internal, Mismatch, Count, Truncated, Operation, Request, Resources, PeerLost, Settings]
};
const LONGEST_TEXT: usize = 1024;
