//! The messages of the collective protocol. Each is a [`Head`] and a body.

use super::signature::Signature;
use crate::{
    Error, ErrorKind, Rank,
    engine::{Channel, Worker},
    fabric::Remote,
    group::Context,
};
use bytemuck::{Pod, Zeroable};

/// The name of an operation, the same on all its ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Key {
    pub context: Context,
    /// The number of the call, or of the call that made the plan, among the team's.
    pub sequence: u64,
    /// 0 without a plan. A plan counts its rounds from 1 on, or the partitions of its rounds.
    pub instance: u64,
}

/// A fragment of an eager transfer. Flags: [`LAST`], and [`ON_CREDIT`] or [`WANTS_ANSWER`].
pub(super) const DATA: u8 = 0;
/// The answer to data: its receiver has entered the operation.
pub(super) const TAKEN: u8 = 1;
/// An [`Offer`].
pub(super) const OFFER: u8 = 2;
/// The offered buffer has been written, with as many bytes as the body says.
pub(super) const WRITTEN: u8 = 3;
/// Returns `ordinal` bytes of credit.
pub(super) const CREDIT: u8 = 4;
/// The operation has failed: `ordinal` says how and the body why. Flag: [`WANTS_ANSWER`].
pub(super) const ABORT: u8 = 5;
/// The answer to an abort: its receiver takes up no offer any more.
pub(super) const ABORTED: u8 = 6;
/// The sender will never again use its lane.
pub(super) const CLOSE: u8 = 7;
/// Asks how far the receiver is with an operation.
pub(super) const ASK: u8 = 8;
/// `ordinal` says how far, the signature with what, and the body whom the sender waits for.
pub(super) const ANSWER: u8 = 9;
/// The length of a long transfer whose sender waits for an offer, in a call whose signature has no length.
pub(super) const LENGTH: u8 = 10;
/// The answer to an offer of a roomy buffer: the operation has ended here, so what it sent came as [`DATA`] before this.
pub(super) const ENDED: u8 = 11;
/// Takes back an offer of a roomy buffer, which [`DATA`] has filled.
pub(super) const WITHDRAW: u8 = 12;

pub(super) const LAST: u8 = 1;
pub(super) const ON_CREDIT: u8 = 2;
pub(super) const WANTS_ANSWER: u8 = 4;

/// With 8 bytes of data it still fits one cache line of a shared-memory ring.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Head {
    channel: u8,
    pub kind: u8,
    pub flags: u8,
    unused: u8,
    pub ordinal: u32,
    pub signature: Signature,
    pub key: Key,
}

impl Head {
    #[inline]
    pub fn new(kind: u8, key: Key, signature: Signature, ordinal: u32) -> Self {
        Self { channel: Channel::Collective as u8, kind, flags: 0, unused: 0, signature, ordinal, key }
    }

    /// Sends it back with another kind.
    pub fn answer(self, worker: &mut Worker, peer: Rank, kind: u8) {
        worker.send(peer, &Self { kind, flags: 0, ..self }, &[]);
    }
}

/// The buffer that a long transfer is to be written to.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Offer {
    pub to: Remote,
    pub len: u64,
}

/// The kinds of error that keep their kind on the way to a peer.
const KINDS: [ErrorKind; 9] = {
    use ErrorKind::*;
    [Internal, Mismatch, Count, Truncated, Operation, Request, Resources, PeerLost, Settings]
};
const LONGEST_TEXT: usize = 1024;

/// Tells a peer, unless it is lost, that an operation has failed.
pub(super) fn abort(worker: &mut Worker, peer: Rank, head: Head, error: &Error) {
    if worker.check(peer).is_ok() {
        let ordinal = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0) as u32;
        let text = error.to_string();
        worker.send(peer, &Head { kind: ABORT, ordinal, ..head }, &text.as_bytes()[..text.len().min(LONGEST_TEXT)]);
    }
}

/// The error in an abort.
pub(super) fn error_of(head: &Head, text: &[u8]) -> Error {
    Error::new(*KINDS.get(head.ordinal as usize).unwrap_or(&KINDS[0]), String::from_utf8_lossy(text))
}
