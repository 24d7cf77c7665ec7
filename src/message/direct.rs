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

/// The sender, the context and the tag of a receive. `None` takes any tag.
pub type Wanted = (Rank, Context, Option<i32>);

/// The longest message that passes between two ranks of a host without a queue or a request.
const SHORT: usize = 1024;

/// A receive watches its sender's ring this many times, for about a microsecond, and serves nobody else meanwhile.
const LOOKS: u32 = 2000;

/// After this many receives in a row, one takes the general way, so that the rest of the engine gets its turn.
const STREAK: u32 = 16;

/// The most messages that one [`drain`] takes.
const RUN: usize = 256;

impl Messages {
    #[inline(always)]
    fn may_shortcut(&mut self) -> bool {
        self.streak = (self.streak + 1) % STREAK;
        self.streak != 0
    }
}

/// Sends in the standard mode, if that can be done at once.
#[inline(always)]
pub fn send(engine: &Engine, peer: Rank, envelope: Envelope, data: &[u8]) -> bool {
    data.len() <= SHORT
        && engine.prepare_message(peer)
        && engine.with_held(
            #[inline(always)]
            |messages: &mut Messages, worker| {
                let head = Eager::new(wire::EAGER, envelope);
                let sent = messages.credit.covers(peer, data.len())
                    && worker.local_peer(peer).is_some_and(
                        #[inline(always)]
                        |mut neighbour| neighbour.try_send(bytemuck::bytes_of(&head), data),
                    );
                if sent {
                    messages.credit.charge(peer, data.len());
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
    if room > SHORT || !engine.is_local_peer(peer) {
        return None;
    }
    let looks = if engine.spins() { LOOKS } else { 1 };
    engine.with_held(
        #[inline(always)]
        |messages: &mut Messages, worker| {
            // An earlier receive or an earlier message has the first claim.
            if !messages.may_shortcut() || !messages.queues.is_empty(context) {
                return None;
            }
            let status = worker.local_peer(peer)?.try_receive(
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
            messages.credit.discharge(worker, peer, status.bytes);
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
            if messages.queues.has_arrived(context) || worker.first_loss().is_some() {
                return false;
            }
            messages.queues.post_with(context, || Posted {
                pattern: Pattern { context, sender: Sender::One(peer), tag },
                // SAFETY: by this function's contract.
                buffer: unsafe { Sink::bytes(buffer, room) },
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

/// Hands a neighbour's next messages to the oldest posted receives, for as long as they fit and keep coming. It waits
/// for none once `is_enough`, which must not call the engine.
#[inline(always)]
pub fn drain(engine: &Engine, peer: Rank, mut is_enough: impl FnMut() -> bool) {
    if !engine.is_local_peer(peer) {
        return;
    }
    let patience = if engine.spins() { LOOKS } else { 1 };
    engine.with_held(
        #[inline(always)]
        |messages: &mut Messages, worker| {
            if !messages.may_shortcut() {
                return;
            }
            let Some(mut neighbour) = worker.local_peer(peer) else { return };
            let (mut count, mut bytes) = (0, 0);
            neighbour.receive_while(
                || if is_enough() { 0 } else { patience },
                #[inline(always)]
                |message| {
                    let (head, data) =
                        split::<Eager>(message).ok().filter(|(head, _)| head.is(wire::EAGER) && count < RUN)?;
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
            messages.credit.discharge_many(worker, peer, count, bytes);
        },
    )
}
