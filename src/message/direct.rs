//! Short ways for the usual messages: plain bytes, to or from one rank.
//!
//! Each call either does the whole operation or nothing, and then the caller takes the general way.

use super::{
    Envelope, Messages, Pattern, Sender,
    matching::Posted,
    wire::{self, Eager},
};
use crate::{
    Rank,
    datatype::Sink,
    engine::{Completion, Engine, Notice, Status},
    fabric::{self, split},
    group::Context,
};
use std::sync::Arc;

/// The sender, the context and the tag of a receive. `None` takes any tag.
pub type Wanted = (Rank, Context, Option<i32>);

/// The longest message that passes between two ranks of a host without a queue or a request.
const SHORT: usize = 1024;

/// A receive watches its sender's ring this many times, for about a microsecond, and serves nobody else meanwhile.
const LOOKS: u32 = 2000;

/// After this many receives in a row, one takes the general way, so that the rest of the engine gets its turn.
const STREAK: u32 = 16;

/// Sends in the standard mode, if that can be done at once.
#[inline(always)]
pub fn send(engine: &Engine, peer: Rank, envelope: Envelope, data: &[u8]) -> bool {
    data.len() <= SHORT
        && engine.prepare_message(peer)
        && engine.with_held(
            #[inline(always)]
            |messages: &mut Messages, port| {
                let head = Eager::new(wire::EAGER, envelope);
                let sent = messages.may_send_eagerly(peer, data.len())
                    && port.neighbour(peer).is_some_and(
                        #[inline(always)]
                        |mut neighbour| neighbour.try_send(bytemuck::bytes_of(&head), data),
                    );
                if sent {
                    messages.charge(peer, data.len());
                }
                sent
            },
        )
}

/// Receives a message that is its sender's next, and comes now or very soon.
///
/// # Safety
/// `buffer` has room for `room` bytes, which nobody uses meanwhile.
#[inline(always)]
pub unsafe fn receive(engine: &Engine, (peer, context, tag): Wanted, buffer: *mut u8, room: usize) -> Option<Status> {
    if room > SHORT || !engine.is_neighbour(peer) {
        return None;
    }
    let looks = if engine.spins() { LOOKS } else { 1 };
    engine.with_held(
        #[inline(always)]
        |messages: &mut Messages, port| {
            messages.streak = (messages.streak + 1) % STREAK;
            // An earlier receive or an earlier message has the first claim.
            if messages.streak == 0 || !messages.queues.is_empty(context) {
                return None;
            }
            let status = port.neighbour(peer)?.try_receive(
                looks,
                #[inline(always)]
                |message| {
                    let (head, data) = split::<Eager>(message).ok()?;
                    let pattern = Pattern { context, sender: Sender::One(peer), tag };
                    (head.is(wire::EAGER) && pattern.matches(peer, &head.envelope) && data.len() <= room).then(|| {
                        // SAFETY: the data fits the buffer.
                        unsafe { fabric::copy(data.as_ptr(), buffer, data.len()) };
                        head.envelope.status(data.len())
                    })
                },
            )?;
            messages.discharge(port, peer, status.bytes);
            Some(status)
        },
    )
}

/// Posts a receive, unless a message of its context waits or a peer is lost.
///
/// # Safety
/// `buffer` has room for `room` bytes, which nobody uses until the receive is done.
#[inline(always)]
pub unsafe fn post(
    engine: &Engine,
    (peer, context, tag): Wanted,
    buffer: *mut u8,
    room: usize,
) -> Option<Arc<Completion>> {
    engine.with(
        #[inline(always)]
        |messages: &mut Messages, port| {
            if messages.queues.has_arrived(context) || port.first_loss().is_some() {
                return None;
            }
            let completion = messages.spares.take();
            let notice = Notice::Shared(completion.clone());
            messages.queues.post_with(context, || Posted {
                pattern: Pattern { context, sender: Sender::One(peer), tag },
                // SAFETY: by this function's contract.
                buffer: unsafe { Sink::bytes(buffer, room) },
                completion: notice,
            });
            Some(completion)
        },
    )
}
