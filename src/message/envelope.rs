//! What a message is matched by, and which messages a receive takes.

use super::queue::Key;
use crate::{
    Error, Rank, Result,
    engine::{Need, Outcome, Status, Worker},
    error::error,
    group::{Context, Group},
};
use bytemuck::{Pod, Zeroable};
use std::fmt;

/// A receive from any member of a larger group does not check each for life, which would connect to them all. The ranks of
/// the job check each other instead.
const WATCHED_GROUP: usize = 64;

/// The wildcards in a [`Key`].
pub(super) const ANY_RANK: u32 = u32::MAX;
pub(super) const ANY_TAG: i32 = i32::MIN;

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Envelope {
    pub context: Context,
    /// The sender's rank in its group.
    pub source: u32,
    pub tag: i32,
}

impl Envelope {
    #[inline]
    pub(super) fn status(&self, bytes: usize) -> Status {
        Status { source: self.source, tag: self.tag, bytes, cancelled: false }
    }

    /// The outcome of receiving this message of `len` bytes into a buffer of `room` bytes.
    #[inline]
    pub(super) fn outcome(&self, from: Rank, len: usize, room: usize) -> Outcome {
        Outcome {
            status: self.status(len.min(room)),
            error: (len > room).then(|| truncated(from, self.tag, len, room)),
        }
    }
}

#[cold]
fn truncated(from: Rank, tag: i32, len: usize, room: usize) -> Error {
    error!(Truncated, "the message from {from} with tag {tag} has {len} bytes, but the buffer has room for {room}")
}

/// Whom a receive takes a message from.
#[derive(Clone)]
pub enum Sender {
    One(Rank),
    Any(Group),
}

/// The messages that a receive takes.
#[derive(Clone)]
pub struct Pattern {
    pub context: Context,
    pub sender: Sender,
    /// `None` for any tag.
    pub tag: Option<i32>,
}

impl Pattern {
    #[inline]
    pub(super) fn matches(&self, from: Rank, envelope: &Envelope) -> bool {
        self.context == envelope.context
            && self.tag.is_none_or(|tag| tag == envelope.tag)
            && !matches!(self.sender, Sender::One(rank) if rank != from)
    }

    #[inline(always)]
    pub(super) fn has_wildcard(&self) -> bool {
        self.tag.is_none() || matches!(self.sender, Sender::Any(_))
    }

    pub(super) fn depends_on(&self, peer: Rank) -> bool {
        match &self.sender {
            Sender::One(rank) => *rank == peer,
            Sender::Any(group) => group.contains(peer),
        }
    }

    /// Fails if a rank that could send the message is lost.
    #[inline(always)]
    pub(super) fn check(&self, worker: &Worker) -> Result<()> {
        if worker.health().first_loss().is_none() { Ok(()) } else { self.find_loss(worker) }
    }

    #[cold]
    fn find_loss(&self, worker: &Worker) -> Result<()> {
        match &self.sender {
            Sender::One(rank) => worker.check(*rank),
            Sender::Any(group) => group.iter().try_for_each(|rank| worker.check(rank)),
        }
    }

    pub(super) fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        match &self.sender {
            Sender::One(rank) => visit(*rank, Need::Arrival),
            Sender::Any(group) if group.size() <= WATCHED_GROUP => {
                group.iter().for_each(|rank| visit(rank, Need::Arrival))
            }
            // The ranks of another job are in no sweep of this one.
            Sender::Any(group) => group.of_other_jobs().for_each(|rank| visit(rank, Need::Arrival)),
        }
    }

    /// Whether it has more possible senders than [`Pattern::awaited`] names.
    pub(super) fn awaits_anyone(&self) -> bool {
        matches!(&self.sender, Sender::Any(group) if group.size() > WATCHED_GROUP)
    }

    pub(super) fn key(&self) -> Key {
        let sender = if let Sender::One(rank) = self.sender { rank.0 } else { ANY_RANK };
        (self.context.0, sender, self.tag.unwrap_or(ANY_TAG))
    }

    pub(super) fn sender_key(&self) -> Key {
        (self.context.0, self.key().1, 0)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sender {
            Sender::One(rank) => write!(f, "from {rank}")?,
            Sender::Any(_) => write!(f, "from any rank")?,
        }
        match self.tag {
            Some(tag) => write!(f, ", tag {tag}"),
            None => write!(f, ", any tag"),
        }
    }
}
