//! The fast path for short contiguous messages between two ranks that share memory.
//!
//! Each call either does the whole operation or nothing. In the second case the caller takes the general path.

#![allow(unsafe_code)]

use super::{
    envelope::{Envelope, Pattern, Sender},
    matching::Posted,
    protocol::Messages,
    wire::{self, Header},
};
use crate::{
    Rank,
    datatype::{Sink, copy_bytes},
    engine::{Completion, Engine, Notice, Status, Worker},
    fabric::split,
    group::Context,
    transfer::{INLINE, ReceiveBuffer},
};

/// The sender, the context and the tag of a receive. `None` takes any tag.
pub type Wanted = (Rank, Context, Option<i32>);

/// A receive polls its sender's ring this many times, which takes a few microseconds, and serves nobody else meanwhile.
const POLLS: u32 = 100;

/// The longest message. It fits a packet of any ring.
const LONGEST: usize = 16 << 10;

/// One [`drain`] stops after this many messages, or bytes.
const RUN: (usize, usize) = (256, 256 << 10);

/// Sends in the standard mode, if that can be done at once.
#[inline(always)]
pub fn send(engine: &Engine, peer: Rank, envelope: Envelope, data: &[u8]) -> bool {
    data.len() <= LONGEST
        && engine.prepare_message(peer)
        && engine.with_held(
            #[inline(always)]
            |messages: &mut Messages, worker| {
                let head = Header::new(wire::EAGER, envelope);
                let sent = data.len() <= messages.direct_limit
                    && messages.credits.covers(peer, data.len())
                    && match worker.local_peer(peer) {
                        Some(mut local) => local.try_send(bytemuck::bytes_of(&head), data),
                        None => join_backlog(worker, peer, head, data),
                    };
                if sent {
                    messages.credits.spend(peer, data.len());
                    messages.sent.eager += if data.len() > INLINE { data.len() as u64 } else { 0 };
                }
                sent
            },
        )
}

/// Queues a short message behind those that wait for room in a local peer's ring, if there are any.
#[inline(never)]
fn join_backlog(worker: &mut Worker, peer: Rank, head: Header, data: &[u8]) -> bool {
    let joins = data.len() <= INLINE && worker.has_backlog(peer) && worker.capabilities(peer).mapped_memory;
    joins.then(|| worker.send(peer, &head, data)).is_some()
}

/// Looks at the next message from any local peer, if that matches and arrives now or very soon. The message stays in its
/// ring, from where [`receive`] can take it, and still comes before those of all other peers.
#[inline(always)]
pub fn probe(engine: &Engine, (peer, context, tag): (Option<Rank>, Context, Option<i32>)) -> Option<Status> {
    let polls = if engine.spins() { POLLS } else { 1 };
    engine.with_held(
        #[inline(always)]
        |messages: &mut Messages, worker| {
            let is_local = peer.map_or(worker.network_capabilities().is_none(), |peer| engine.is_local_peer(peer));
            let is_usual = is_local && worker.health().first_loss().is_none() && messages.queues.is_empty(context);
            (is_usual && messages.may_take_fast_path()).then_some(())?;
            worker.peek_local(polls, |from, message| {
                let (head, data) = split::<Header>(message).ok()?;
                let pattern = Pattern { context, sender: Sender::One(peer.unwrap_or(from)), tag };
                (head.is(wire::EAGER) && pattern.matches(from, &head.envelope))
                    .then(|| head.envelope.status(data.len()))
            })
        },
    )
}

/// Receives the sender's next message, if that matches and arrives now or very soon.
///
/// # Safety
/// `buffer` has room for `room` bytes, which nobody uses meanwhile.
#[inline(always)]
pub unsafe fn receive(engine: &Engine, (peer, context, tag): Wanted, buffer: *mut u8, room: usize) -> Option<Status> {
    if !engine.is_local_peer(peer) {
        return None;
    }
    let polls = if engine.spins() { POLLS } else { 1 };
    engine.with_held(
        #[inline(always)]
        |messages: &mut Messages, worker| {
            // An earlier receive or an earlier message has the first claim.
            if !messages.may_take_fast_path() || !messages.queues.is_empty(context) {
                return None;
            }
            let status = worker.local_peer(peer)?.try_receive(
                polls,
                #[inline(always)]
                |message| {
                    let (head, data) = split::<Header>(message).ok()?;
                    let pattern = Pattern { context, sender: Sender::One(peer), tag };
                    (head.is(wire::EAGER) && pattern.matches(peer, &head.envelope) && data.len() <= room).then(|| {
                        // SAFETY: the data fits the buffer.
                        unsafe { copy_bytes(data.as_ptr(), buffer, data.len()) };
                        head.envelope.status(data.len())
                    })
                },
            )?;
            messages.consume(worker, peer, 1, status.bytes);
            Some(status)
        },
    )
}

/// Posts a receive, unless a message of its context waits or a peer is lost.
///
/// # Safety
/// `buffer` has room for `room` bytes, which nobody uses until the receive is done. `completion` is new, and stays
/// in place until then.
#[inline(always)]
pub unsafe fn post(
    engine: &Engine,
    (peer, context, tag): Wanted,
    buffer: *mut u8,
    room: usize,
    completion: &Completion,
) -> bool {
    engine.with(
        #[inline(always)]
        |messages: &mut Messages, worker| {
            if messages.queues.has_unexpected(context) || worker.health().first_loss().is_some() {
                return false;
            }
            messages.queues.post_with(context, tag.is_none(), || Posted {
                pattern: Pattern { context, sender: Sender::One(peer), tag },
                // SAFETY: by this function's contract.
                buffer: unsafe { ReceiveBuffer::new(Sink::bytes(buffer, room)) },
                completion: Notice::Borrowed(completion),
                receipt: None,
            });
            true
        },
    )
}

/// Cancels what [`post`] has posted, unless it is matched. The completion may be gone by now.
pub fn cancel(engine: &Engine, completion: *const Completion) {
    engine.with(|messages: &mut Messages, worker| messages.cancel(worker, completion));
}

/// Hands a local peer's next messages to their posted receives, for as long as they fit and keep coming. It stops waiting
/// for more once `is_enough` says so. That closure must not call the engine. True if it has only stopped to free the lock.
#[inline(always)]
pub fn drain(engine: &Engine, peer: Rank, mut is_enough: impl FnMut() -> bool) -> bool {
    if !engine.is_local_peer(peer) {
        return false;
    }
    let patience = if engine.spins() { POLLS } else { 1 };
    engine.with_held(
        #[inline(always)]
        |messages: &mut Messages, worker| {
            let Some(mut local) = messages.may_take_fast_path().then(|| worker.local_peer(peer)).flatten() else {
                return false;
            };
            let (mut count, mut bytes) = (0, 0);
            local.receive_while(
                || if is_enough() { 0 } else { patience },
                #[inline(always)]
                |message| {
                    let is_wanted = |head: &Header| head.is(wire::EAGER) && count < RUN.0 && bytes < RUN.1;
                    let (head, data) = split::<Header>(message).ok().filter(|(head, _)| is_wanted(head))?;
                    let (to, completion) = messages.queues.take_plain(peer, &head.envelope, data.len())?;
                    // SAFETY: the receive lends its buffer, which the data fits, and its completion, which is new.
                    unsafe {
                        copy_bytes(data.as_ptr(), to, data.len());
                        (*completion).succeed(head.envelope.status(data.len()));
                    }
                    (count, bytes) = (count + 1, bytes + data.len());
                    Some(())
                },
            );
            messages.consume(worker, peer, count, bytes);
            count >= RUN.0 || bytes >= RUN.1
        },
    )
}
