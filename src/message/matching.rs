//! The receives that wait for a message, and the messages that wait for a receive.

use super::{
    give_back::{Match, Receipt, Returned},
    queue::{Key, Queue, View},
    wire::Offer,
};
use crate::{
    Rank, Result,
    datatype::Sink,
    engine::{Completion, Need, Notice, Status, Worker},
    group::{Context, Group},
};
use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;
use std::{fmt, sync::Arc};

/// Contexts share queues by hash, so that a communicator costs nothing and a flood on one slows few others.
const BUCKETS: usize = 16;

/// A receive from any member of a larger group does not check each for life, which would connect to them all. The ranks of
/// the job check each other instead.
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
    pub(super) fn check(&self, worker: &Worker) -> Result<()> {
        if worker.first_loss().is_none() { Ok(()) } else { self.find_loss(worker) }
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
            Sender::Any(_) => {}
        }
    }

    /// Whether it has more possible senders than [`Pattern::awaited`] names.
    pub(super) fn awaits_anyone(&self) -> bool {
        matches!(&self.sender, Sender::Any(group) if group.size() > WATCHED_GROUP)
    }

    fn key(&self) -> Key {
        let sender = if let Sender::One(rank) = self.sender { rank.0 } else { ANY_RANK };
        (self.context.0, sender, self.tag.unwrap_or(ANY_TAG))
    }

    pub(super) fn sender_key(&self) -> Key {
        (self.context.0, self.key().1, 0)
    }

    /// The view in which the messages that it matches have its key.
    fn view(&self) -> &'static View<Arrived> {
        match (&self.sender, self.tag) {
            (Sender::One(_), Some(_)) => &View(0, |m| (m.envelope.context.0, m.from.0, m.envelope.tag)),
            (Sender::One(_), None) => &View(1, |m| (m.envelope.context.0, m.from.0, ANY_TAG)),
            (Sender::Any(_), Some(_)) => &View(2, |m| (m.envelope.context.0, ANY_RANK, m.envelope.tag)),
            (Sender::Any(_), None) => &View(3, |m| (m.envelope.context.0, ANY_RANK, ANY_TAG)),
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
    /// Where a receive that can be given up notes its message.
    pub receipt: Option<Receipt>,
}

pub(super) enum Content {
    Data(SmallVec<[u8; 32]>),
    Offer(Offer),
    Returned(Box<Returned>),
}

pub(super) struct Arrived {
    pub from: Rank,
    pub envelope: Envelope,
    /// Rises with each message that reaches this rank.
    pub order: u64,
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
            Content::Returned(returned) => returned.len,
        })
    }
}

#[derive(Default)]
pub(super) struct Queues {
    posted: [Queue<Posted>; BUCKETS],
    arrived: [Queue<Arrived>; BUCKETS],
    posted_count: usize,
    /// The place of the latest message in the order of arrival.
    order: u64,
}

#[inline]
fn bucket(context: Context) -> usize {
    (context.0 ^ context.0 >> 31) as usize % BUCKETS
}

/// The wildcards in a [`Key`].
const ANY_RANK: u32 = u32::MAX;
const ANY_TAG: i32 = i32::MIN;

const BY_PATTERN: View<Posted> = View(0, |receive| receive.pattern.key());
const BY_SENDER: View<Posted> = View(1, |receive| receive.pattern.sender_key());
const BY_COMPLETION: View<Posted> = View(2, |receive| match &receive.completion {
    Notice::Shared(completion) => completion_key(Arc::as_ptr(completion)),
    Notice::Borrowed(completion) => completion_key(*completion),
});
const BY_OFFER: View<Arrived> = View(4, |message| match message.content {
    Content::Offer(offer) => (offer.send, message.from.0, 0),
    _ => (0, ANY_RANK, 0),
});

pub(super) fn completion_key(completion: *const Completion) -> Key {
    (completion.addr() as u64, 0, 0)
}

/// The keys of the patterns that match a message.
fn pattern_keys(from: Rank, &Envelope { context, tag, .. }: &Envelope) -> [Key; 4] {
    [(from.0, tag), (from.0, ANY_TAG), (ANY_RANK, tag), (ANY_RANK, ANY_TAG)].map(|(rank, tag)| (context.0, rank, tag))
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

    #[inline(always)]
    pub fn post_with(&mut self, context: Context, receive: impl FnOnce() -> Posted) {
        self.posted[bucket(context)].push_with(receive);
        self.posted_count += 1;
    }

    /// The receive that [`Queues::take_posted`] would take.
    pub fn find_posted(&self, from: Rank, envelope: &Envelope) -> Option<&Posted> {
        let fits = |receive: &Posted| receive.pattern.matches(from, envelope);
        self.posted[bucket(envelope.context)].find(fits, &BY_PATTERN, pattern_keys(from, envelope))
    }

    /// Takes the oldest receive that matches a new message of `len` bytes.
    #[inline(always)]
    pub fn take_posted(&mut self, from: Rank, envelope: &Envelope, len: usize) -> Option<Posted> {
        self.order += 1;
        self.take_posted_for(Match { from, envelope: *envelope, len, order: self.order })
    }

    #[inline(always)]
    pub fn take_posted_for(&mut self, message @ Match { from, envelope, .. }: Match) -> Option<Posted> {
        let fits = |receive: &Posted| receive.pattern.matches(from, &envelope);
        let found = self.posted[bucket(envelope.context)].take(fits, &BY_PATTERN, || pattern_keys(from, &envelope))?;
        self.posted_count -= 1;
        if let Some(receipt) = &found.receipt {
            receipt.get_or_init(|| message);
        }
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
            ..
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

    /// Removes the receive that has this completion, if it is still posted.
    pub fn cancel(&mut self, completion: *const Completion) -> Option<Posted> {
        let (fits, keys) = (|receive: &Posted| receive.completion.is(completion), || [completion_key(completion)]);
        let found = self.posted.iter_mut().find_map(|queue| queue.take(fits, &BY_COMPLETION, keys))?;
        self.posted_count -= 1;
        Some(found)
    }

    /// Removes the receives that could take a message from `peer`.
    pub fn take_depending_on(&mut self, peer: Rank) -> Vec<Posted> {
        let ended = self.posted.iter_mut().flat_map(|queue| queue.extract(|receive| receive.pattern.depends_on(peer)));
        let ended: Vec<_> = ended.collect();
        self.posted_count -= ended.len();
        ended
    }

    pub fn posted(&self) -> impl Iterator<Item = &Posted> {
        self.posted.iter().flat_map(Queue::iter)
    }

    /// Visits a pattern for each sender, or group of senders, that a posted receive names.
    pub fn senders(&self, mut visit: impl FnMut(&Pattern)) {
        self.posted.iter().for_each(|queue| queue.sample(&BY_SENDER, |receive| visit(&receive.pattern)));
    }

    /// Keeps the message for which [`Queues::take_posted`] has just found no receive.
    pub fn arrive(&mut self, from: Rank, envelope: Envelope, content: Content) {
        self.arrived[bucket(envelope.context)].push_with(|| Arrived { from, envelope, order: self.order, content });
    }

    /// Returns a message to its place in the order of arrival.
    pub fn put_back(&mut self, message: Arrived) {
        let order = message.order;
        self.arrived[bucket(message.envelope.context)].insert(message, |other| other.order < order);
    }

    pub fn peek(&self, pattern: &Pattern) -> Option<&Arrived> {
        let fits = |message: &Arrived| pattern.matches(message.from, &message.envelope);
        self.arrived[bucket(pattern.context)].find(fits, pattern.view(), [pattern.key()])
    }

    #[inline]
    pub fn take_arrived(&mut self, pattern: &Pattern) -> Option<Arrived> {
        let fits = |message: &Arrived| pattern.matches(message.from, &message.envelope);
        let queue = Some(&mut self.arrived[bucket(pattern.context)]).filter(|queue| !queue.is_empty())?;
        queue.take(fits, pattern.view(), || [pattern.key()])
    }

    pub fn arrived(&self) -> impl Iterator<Item = &Arrived> {
        self.arrived.iter().flat_map(Queue::iter)
    }

    /// Removes an offer that no receive has matched, and says whether there was one.
    pub fn withdraw(&mut self, from: Rank, send: u64) -> bool {
        let key = (send, from.0, 0);
        self.arrived
            .iter_mut()
            .any(|queue| queue.take(|message| BY_OFFER.1(message) == key, &BY_OFFER, || [key]).is_some())
    }
}
