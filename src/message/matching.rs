//! The receives that wait for a message, and the messages that wait for a receive.

use super::wire::Offer;
use crate::{
    Rank, Result,
    datatype::Sink,
    engine::{Completion, Need, Notice, Port, Status},
    group::{Context, Group},
};
use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;
use std::{collections::VecDeque, fmt};

/// Contexts share queues by hash, so that a communicator costs nothing and a flood on one slows few others.
const BUCKETS: usize = 16;

/// A receive from any member of a larger group checks none of them for life, which would connect to them all.
const WATCHED_GROUP: usize = 64;

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Envelope {
    pub context: Context,
    /// The sender's position in its group.
    pub source: u32,
    pub tag: i32,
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

    pub(super) fn depends_on(&self, peer: Rank) -> bool {
        match &self.sender {
            Sender::One(rank) => *rank == peer,
            Sender::Any(group) => group.contains(peer),
        }
    }

    /// Fails if a rank that could send the message is lost.
    #[inline(always)]
    pub(super) fn check(&self, port: &Port) -> Result<()> {
        if port.first_loss().is_none() { Ok(()) } else { self.find_loss(port) }
    }

    #[cold]
    fn find_loss(&self, port: &Port) -> Result<()> {
        match &self.sender {
            Sender::One(rank) => port.check(*rank),
            Sender::Any(group) => group.iter().try_for_each(|rank| port.check(rank)),
        }
    }

    pub(super) fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        match &self.sender {
            Sender::One(rank) => visit(*rank, Need::Arrival),
            Sender::Any(group) if group.size() <= WATCHED_GROUP => {
                group.iter().for_each(|rank| visit(rank, Need::Arrival))
            }
            Sender::Any(_) => {}
        }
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

pub(super) struct Posted {
    pub pattern: Pattern,
    pub buffer: Sink,
    pub completion: Notice,
}

pub(super) enum Content {
    Data(SmallVec<[u8; 32]>),
    Offer(Offer),
}

pub(super) struct Arrived {
    pub from: Rank,
    pub envelope: Envelope,
    pub content: Content,
}

impl Envelope {
    #[inline]
    pub(super) fn status(&self, bytes: usize) -> Status {
        Status { source: self.source, tag: self.tag, bytes, cancelled: false }
    }
}

impl Arrived {
    pub fn status(&self) -> Status {
        self.envelope.status(match &self.content {
            Content::Data(data) => data.len(),
            Content::Offer(offer) => offer.len as usize,
        })
    }
}

#[derive(Default)]
pub(super) struct Queues {
    posted: [VecDeque<Posted>; BUCKETS],
    arrived: [VecDeque<Arrived>; BUCKETS],
    posted_count: usize,
}

#[inline]
fn bucket(context: Context) -> usize {
    (context.0 ^ context.0 >> 31) as usize % BUCKETS
}

/// Removes the first entry that fits. That is nearly always the front one.
#[inline(always)]
fn take_first<T>(queue: &mut VecDeque<T>, fits: impl Fn(&T) -> bool) -> Option<T> {
    if fits(queue.front()?) { queue.pop_front() } else { queue.iter().position(fits).and_then(|at| queue.remove(at)) }
}

impl Queues {
    #[inline]
    pub fn has_posted(&self) -> bool {
        self.posted_count > 0
    }

    /// True only if neither a receive nor a message of this context waits.
    #[inline(always)]
    pub fn is_empty(&self, context: Context) -> bool {
        self.posted[bucket(context)].is_empty() && self.arrived[bucket(context)].is_empty()
    }

    /// False only if no message of this context waits.
    #[inline(always)]
    pub fn has_arrived(&self, context: Context) -> bool {
        !self.arrived[bucket(context)].is_empty()
    }

    /// Makes the entry once there is room for it, so that it is written straight into its place.
    #[inline(always)]
    pub fn post_with(&mut self, context: Context, receive: impl FnOnce() -> Posted) {
        let queue = &mut self.posted[bucket(context)];
        queue.reserve(1);
        // SAFETY: the room was just reserved.
        unsafe { std::hint::assert_unchecked(queue.len() != queue.capacity()) };
        queue.push_back(receive());
        self.posted_count += 1;
    }

    /// The receive that [`Queues::take_posted`] would take.
    pub fn find_posted(&self, from: Rank, envelope: &Envelope) -> Option<&Posted> {
        self.posted[bucket(envelope.context)].iter().find(|receive| receive.pattern.matches(from, envelope))
    }

    #[inline(always)]
    pub fn take_posted(&mut self, from: Rank, envelope: &Envelope) -> Option<Posted> {
        let found = take_first(&mut self.posted[bucket(envelope.context)], |r| r.pattern.matches(from, envelope))?;
        self.posted_count -= 1;
        Some(found)
    }

    /// Takes the oldest receive of a context, if it matches, has room for `len` bytes without gaps, and has borrowed its
    /// completion.
    #[inline(always)]
    pub fn take_oldest_plain(
        &mut self,
        from: Rank,
        envelope: &Envelope,
        len: usize,
    ) -> Option<(*mut u8, *const Completion)> {
        let queue = &mut self.posted[bucket(envelope.context)];
        let Posted {
            pattern: pattern @ Pattern { sender: Sender::One(_), .. },
            buffer,
            completion: Notice::Borrowed(completion),
        } = queue.front()?
        else {
            return None;
        };
        let found =
            (buffer.as_contiguous().filter(|_| pattern.matches(from, envelope) && len <= buffer.len())?, *completion);
        // Such an entry holds nothing to drop.
        std::mem::forget(queue.pop_front());
        self.posted_count -= 1;
        Some(found)
    }

    /// Removes the receives for which `ends` answers true.
    pub fn end_posted(&mut self, mut ends: impl FnMut(&Posted) -> bool) {
        self.posted.iter_mut().for_each(|queue| queue.retain(|receive| !ends(receive)));
        self.posted_count = self.posted.iter().map(VecDeque::len).sum();
    }

    pub fn posted(&self) -> impl Iterator<Item = &Posted> {
        self.posted.iter().flatten()
    }

    pub fn arrive(&mut self, message: Arrived) {
        self.arrived[bucket(message.envelope.context)].push_back(message);
    }

    pub fn peek(&self, pattern: &Pattern) -> Option<&Arrived> {
        self.arrived[bucket(pattern.context)].iter().find(|message| pattern.matches(message.from, &message.envelope))
    }

    #[inline]
    pub fn take_arrived(&mut self, pattern: &Pattern) -> Option<Arrived> {
        take_first(&mut self.arrived[bucket(pattern.context)], |message| {
            pattern.matches(message.from, &message.envelope)
        })
    }

    pub fn arrived(&self) -> impl Iterator<Item = &Arrived> {
        self.arrived.iter().flatten()
    }

    /// Removes an offer that no receive has matched, and says whether there was one.
    pub fn withdraw(&mut self, from: Rank, send: u64) -> bool {
        let is_it =
            |message: &Arrived| message.from == from && matches!(message.content, Content::Offer(o) if o.send == send);
        self.arrived.iter_mut().any(|queue| take_first(queue, is_it).is_some())
    }
}
