//! The posted receives, which wait for a message, and the unexpected messages, which wait for a receive.

use super::{
    envelope::{ANY_RANK, ANY_TAG, Envelope, Pattern, Sender},
    queue::{Key, Queue, View},
    returned::Returned,
    wire::Ready,
};
use crate::{
    Rank,
    engine::{Completion, Notice, Status},
    group::Context,
    transfer::ReceiveBuffer,
};
use smallvec::SmallVec;
use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

/// Contexts share queues by hash, so that a communicator costs nothing and a flood on one slows few others.
const BUCKETS: usize = 16;

/// The message that a receive has matched.
#[derive(Clone, Copy)]
pub(super) struct Match {
    pub from: Rank,
    pub envelope: Envelope,
    pub len: usize,
    /// Its place in the order of arrival.
    pub order: u64,
}

pub(super) type Receipt = Arc<OnceLock<Match>>;

pub(super) struct Posted {
    pub pattern: Pattern,
    pub buffer: ReceiveBuffer,
    pub completion: Notice,
    /// Where a receive that can be given up notes its message.
    pub receipt: Option<Receipt>,
}

pub(super) enum Content {
    Data(SmallVec<[u8; 32]>),
    /// The sender waits for a rendezvous.
    Ready(Ready),
    Returned(Box<Returned>),
}

impl Content {
    pub fn data(data: Cow<'_, [u8]>) -> Self {
        Self::Data(match data {
            Cow::Borrowed(data) => SmallVec::from_slice(data),
            Cow::Owned(data) => data.into(),
        })
    }
}

pub(super) struct Unexpected {
    pub from: Rank,
    pub envelope: Envelope,
    /// Rises with each message that reaches this rank.
    pub order: u64,
    pub content: Content,
}

impl Unexpected {
    pub fn status(&self) -> Status {
        self.envelope.status(match &self.content {
            Content::Data(data) => data.len(),
            Content::Ready(ready) => ready.transfer.bytes(),
            Content::Returned(returned) => returned.len,
        })
    }
}

#[derive(Default)]
pub(super) struct Queues {
    posted: [Queue<Posted>; BUCKETS],
    unexpected: [Queue<Unexpected>; BUCKETS],
    posted_count: usize,
    /// A receive with a wildcard has been posted since the last time that none was posted at all.
    has_wildcards: bool,
    /// The place of the latest message in the order of arrival.
    order: u64,
}

#[inline]
fn bucket(context: Context) -> usize {
    (context.0 ^ context.0 >> 31) as usize % BUCKETS
}

const BY_PATTERN: View<Posted> = View(0, |receive| receive.pattern.key());
const BY_SENDER: View<Posted> = View(1, |receive| receive.pattern.sender_key());
const BY_COMPLETION: View<Posted> = View(2, |receive| match &receive.completion {
    Notice::Shared(completion) => completion_key(Arc::as_ptr(completion)),
    Notice::Borrowed(completion) => completion_key(*completion),
});
const BY_SEND: View<Unexpected> = View(4, |message| match message.content {
    Content::Ready(ready) => (ready.send, message.from.0, 0),
    _ => (0, ANY_RANK, 0),
});

/// The view in which the messages that a pattern matches have that pattern's key.
fn view(pattern: &Pattern) -> &'static View<Unexpected> {
    match (&pattern.sender, pattern.tag) {
        (Sender::One(_), Some(_)) => &View(0, |m| (m.envelope.context.0, m.from.0, m.envelope.tag)),
        (Sender::One(_), None) => &View(1, |m| (m.envelope.context.0, m.from.0, ANY_TAG)),
        (Sender::Any(_), Some(_)) => &View(2, |m| (m.envelope.context.0, ANY_RANK, m.envelope.tag)),
        (Sender::Any(_), None) => &View(3, |m| (m.envelope.context.0, ANY_RANK, ANY_TAG)),
    }
}

pub(super) fn completion_key(completion: *const Completion) -> Key {
    (completion.addr() as u64, 0, 0)
}

/// The keys of the patterns that match a message, with or without those that have wildcards.
#[inline(always)]
fn pattern_keys(from: Rank, &Envelope { context, tag, .. }: &Envelope, wildcards: bool) -> impl Iterator<Item = Key> {
    let key = move |kind: u8| {
        (context.0, if kind < 2 { from.0 } else { ANY_RANK }, if kind & 1 == 0 { tag } else { ANY_TAG })
    };
    (0..if wildcards { 4 } else { 1 }).map(key)
}

impl Queues {
    #[inline]
    pub fn has_posted(&self) -> bool {
        self.posted_count > 0
    }

    /// True only if neither a receive nor a message of this context waits.
    #[inline(always)]
    pub fn is_empty(&self, context: Context) -> bool {
        self.posted[bucket(context)].is_empty() && self.unexpected[bucket(context)].is_empty()
    }

    /// False only if no message of this context waits.
    #[inline(always)]
    pub fn has_unexpected(&self, context: Context) -> bool {
        !self.unexpected[bucket(context)].is_empty()
    }

    #[inline(always)]
    pub fn post_with(&mut self, context: Context, has_wildcard: bool, receive: impl FnOnce() -> Posted) {
        self.has_wildcards = self.has_wildcards & self.has_posted() | has_wildcard;
        self.posted[bucket(context)].push_with(receive);
        self.posted_count += 1;
    }

    /// The receive that [`Queues::take_posted`] would take.
    pub fn find_posted(&self, from: Rank, envelope: &Envelope) -> Option<&Posted> {
        let fits = |receive: &Posted| receive.pattern.matches(from, envelope);
        self.posted[bucket(envelope.context)].find(fits, &BY_PATTERN, pattern_keys(from, envelope, self.has_wildcards))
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
        let keys = || pattern_keys(from, &envelope, self.has_wildcards);
        let found = self.posted[bucket(envelope.context)].take(fits, &BY_PATTERN, keys)?;
        self.posted_count -= 1;
        if let Some(receipt) = &found.receipt {
            receipt.get_or_init(|| message);
        }
        Some(found)
    }

    /// Takes the oldest receive that matches, if it names its sender, has room for `len` bytes without gaps, and has
    /// borrowed its completion.
    #[inline(always)]
    pub fn take_plain(&mut self, from: Rank, envelope: &Envelope, len: usize) -> Option<(*mut u8, *const Completion)> {
        let queue = &mut self.posted[bucket(envelope.context)];
        let fits = |receive: &Posted| receive.pattern.matches(from, envelope);
        let (at, receive) = queue.locate(fits, &BY_PATTERN, || pattern_keys(from, envelope, self.has_wildcards))?;
        let Posted {
            pattern: Pattern { sender: Sender::One(_), .. },
            buffer,
            completion: Notice::Borrowed(completion),
            ..
        } = receive
        else {
            return None;
        };
        let found = (buffer.as_contiguous().filter(|_| len <= buffer.len())?, *completion);
        // Such an entry holds nothing to drop.
        std::mem::forget(queue.remove(at));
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
    pub fn add_unexpected(&mut self, from: Rank, envelope: Envelope, content: Content) {
        self.unexpected[bucket(envelope.context)].push_with(|| Unexpected {
            from,
            envelope,
            order: self.order,
            content,
        });
    }

    /// Returns a message to its place in the order of arrival.
    pub fn put_back(&mut self, message: Unexpected) {
        let order = message.order;
        self.unexpected[bucket(message.envelope.context)].insert(message, |other| other.order < order);
    }

    pub fn peek(&self, pattern: &Pattern) -> Option<&Unexpected> {
        let fits = |message: &Unexpected| pattern.matches(message.from, &message.envelope);
        self.unexpected[bucket(pattern.context)].find(fits, view(pattern), [pattern.key()])
    }

    #[inline]
    pub fn take_unexpected(&mut self, pattern: &Pattern) -> Option<Unexpected> {
        let fits = |message: &Unexpected| pattern.matches(message.from, &message.envelope);
        let queue = Some(&mut self.unexpected[bucket(pattern.context)]).filter(|queue| !queue.is_empty())?;
        queue.take(fits, view(pattern), || [pattern.key()])
    }

    /// The numbers of posted receives and of unexpected messages.
    pub fn lengths(&self) -> (usize, usize) {
        (self.posted_count, self.unexpected.iter().map(Queue::len).sum())
    }

    pub fn unexpected(&self) -> impl Iterator<Item = &Unexpected> {
        self.unexpected.iter().flat_map(Queue::iter)
    }

    /// Removes a rendezvous that no receive has matched, and says whether there was one.
    pub fn withdraw(&mut self, from: Rank, send: u64) -> bool {
        let key = (send, from.0, 0);
        self.unexpected
            .iter_mut()
            .any(|queue| queue.take(|message| BY_SEND.1(message) == key, &BY_SEND, || [key]).is_some())
    }
}
