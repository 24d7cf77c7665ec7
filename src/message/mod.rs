//! Tagged messages.
//!
//! A short message travels whole, and waits at the receiver if no receive is posted. Each peer may have only so many
//! such bytes waiting, and gets credit back as they are received. Any other message is a rendezvous:
//!
//! ```text
//! sender    OFFER ->            write, WRITTEN ->
//! receiver           <- ACCEPT
//! ```
//!
//! The envelopes of both kinds share one ordered stream, which keeps MPI's order.

mod matching;
mod protocol;
mod rendezvous;
mod wire;

pub use matching::{Envelope, Pattern, Sender};
pub use protocol::Messages;

use crate::{
    Rank, Result,
    datatype::{Sink, Source},
    engine::{Engine, Request, Status},
};

/// When a send may finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As soon as its buffer is free.
    Standard,
    /// Not before a receive has matched it.
    Synchronous,
}

/// A message that a probe has taken out of the queue, for [`receive_matched`].
pub struct Matched(matching::Arrived);

impl Matched {
    pub fn status(&self) -> Status {
        self.0.status()
    }
}

/// Starts a send.
///
/// # Safety
/// Nobody writes the buffer until the request is done.
#[inline]
pub unsafe fn send(engine: &Engine, peer: Rank, envelope: Envelope, data: &Source, mode: Mode) -> Result<Request> {
    // SAFETY: by this function's contract.
    engine.with(|messages: &mut Messages, port| unsafe { messages.send(port, peer, envelope, data, mode) })
}

/// Starts a receive.
///
/// # Safety
/// Nobody uses the buffer until the request is done.
#[inline]
pub unsafe fn receive(engine: &Engine, pattern: Pattern, buffer: Sink) -> Result<Request> {
    // SAFETY: by this function's contract.
    engine.with(|messages: &mut Messages, port| unsafe { messages.receive_into(port, pattern, buffer) })
}

/// Starts the receive of a message that [`take`] gave.
///
/// # Safety
/// As [`receive`].
pub unsafe fn receive_matched(engine: &Engine, message: Matched, buffer: Sink) -> Request {
    // SAFETY: by this function's contract.
    engine.with(|messages: &mut Messages, port| unsafe { messages.deliver_arrived(port, message.0, buffer) })
}

/// Looks at the first message that a receive would match. Unless told to `wait`, it may find none.
pub fn probe(engine: &Engine, pattern: &Pattern, wait: bool) -> Result<Option<Status>> {
    search(engine, pattern, wait, |queues| queues.peek(pattern).map(matching::Arrived::status))
}

/// As [`probe`], and takes the message, so that no other receive can match it.
pub fn take(engine: &Engine, pattern: &Pattern, wait: bool) -> Result<Option<Matched>> {
    search(engine, pattern, wait, |queues| queues.take_arrived(pattern).map(Matched))
}

fn search<T>(
    engine: &Engine,
    pattern: &Pattern,
    wait: bool,
    mut find: impl FnMut(&mut matching::Queues) -> Option<T>,
) -> Result<Option<T>> {
    let mut look = |messages: &mut Messages, port: &mut _| match find(&mut messages.queues) {
        None => pattern.check(port).map(|()| None),
        found => Ok(found),
    };
    if !wait {
        engine.progress();
        return engine.with(look);
    }
    let probe = engine.with(|messages: &mut Messages, _| messages.probes.insert(pattern.clone()));
    let found = engine.wait_with(|messages, port| look(messages, port).transpose());
    engine.with(|messages: &mut Messages, _| messages.probes.remove(probe));
    found.map(Some)
}

/// Cancels a send or receive that has not been matched. The request ends either way; its status says which.
pub fn cancel(engine: &Engine, request: &Request) {
    if let Request::Pending(completion) = request {
        engine.with(|messages: &mut Messages, port| messages.cancel(port, completion));
    }
}
