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
    datatype::Sink,
    engine::{Completion, Engine, Notice, Status},
    fabric::{self, split},
    group::Context,
    transfer::{INLINE, ReceiveBuffer},
};

/// The sender, the context and the tag of a receive. `None` takes any tag.
pub type Wanted = (Rank, Context, Option<i32>);

/// A receive polls its sender's ring this many times, which takes about a microsecond, and serves nobody else meanwhile.
const POLLS: u32 = 2000;

/// The most messages that one [`drain`] takes.
const RUN: usize = 256;

/// Sends in the standard mode, if that can be done at once.
#[inline(always)]
pub fn send(engine: &Engine, peer: Rank, envelope: Envelope, data: &[u8]) -> bool {
    data.len() <= INLINE
        && engine.prepare_message(peer)
        && engine.with_held(
            #[inline(always)]
            |messages: &mut Messages, worker| {
                let head = Header::new(wire::EAGER, envelope);
                let sent = data.len() <= messages.inline_limit
                    && messages.credits.covers(peer, data.len())
                    && worker.local_peer(peer).is_some_and(
                        #[inline(always)]
                        |mut local| local.try_send(bytemuck::bytes_of(&head), data),
                    );
                if sent {
                    messages.credits.spend(peer, data.len());
                }
                sent
            },
        )
}

/// Receives the sender's next message, if that matches and arrives now or very soon.
///
/// # Safety
/// `buffer` has room for `room` bytes, which nobody uses meanwhile.
#[inline(always)]
pub unsafe fn receive(engine: &Engine, (peer, context, tag): Wanted, buffer: *mut u8, room: usize) -> Option<Status> {
    if room > INLINE || !engine.is_local_peer(peer) {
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
                        unsafe { fabric::copy(data.as_ptr(), buffer, data.len()) };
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
            messages.queues.post_with(context, || Posted {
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

/// Hands a local peer's next messages to the oldest posted receives, for as long as they fit and keep coming. It stops
/// waiting for more once `is_enough` says so. That closure must not call the engine.
#[inline(always)]
pub fn drain(engine: &Engine, peer: Rank, mut is_enough: impl FnMut() -> bool) {
    if !engine.is_local_peer(peer) {
        return;
    }
    let patience = if engine.spins() { POLLS } else { 1 };
    engine.with_held(
        #[inline(always)]
        |messages: &mut Messages, worker| {
            if !messages.may_take_fast_path() {
                return;
            }
            let Some(mut local) = worker.local_peer(peer) else { return };
            let (mut count, mut bytes) = (0, 0);
            local.receive_while(
                || if is_enough() { 0 } else { patience },
                #[inline(always)]
                |message| {
                    let (head, data) =
                        split::<Header>(message).ok().filter(|(head, _)| head.is(wire::EAGER) && count < RUN)?;
                    let (to, completion) = messages.queues.take_oldest_plain(peer, &head.envelope, data.len())?;
                    // SAFETY: the receive lends its buffer, which the data fits, and its completion, which is new.
                    unsafe {
                        fabric::copy(data.as_ptr(), to, data.len());
                        (*completion).succeed(head.envelope.status(data.len()));
                    }
                    (count, bytes) = (count + 1, bytes + data.len());
                    Some(())
                },
            );
            messages.consume(worker, peer, count, bytes);
        },
    )
}
