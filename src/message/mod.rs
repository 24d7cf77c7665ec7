//! Tagged messages.
//!
//! A short message travels whole, and waits at the receiver if no receive is posted. Each peer may have only so many
//! such bytes waiting, and gets credit back as they are received. Except on verbs, a longer one travels that way
//! too, as a write that the receiver aims. Any other message is a rendezvous:
//!
//! ```text
//! sender    OFFER ->            write, WRITTEN ->
//! receiver           <- ACCEPT
//! ```
//!
//! The envelopes of all kinds share one ordered stream, which keeps MPI's order.

mod burst;
mod credit;
pub mod direct;
mod give_back;
mod landing;
mod matching;
mod probes;
mod protocol;
mod queue;
mod rendezvous;
mod wire;

pub use give_back::{Returnable, receive_returnable};
pub use matching::{Envelope, Pattern, Sender};
pub use protocol::Messages;

use crate::{
    Rank, Result,
    datatype::{Sink, Source},
    engine::{Completion, Engine, Notice, Outcome, Protocol, Request, Status, Worker},
    error::error,
};
use std::{mem::ManuallyDrop, sync::Arc};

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
#[inline(always)]
pub unsafe fn send(engine: &Engine, peer: Rank, envelope: Envelope, data: &Source, mode: Mode) -> Result<Request> {
    engine.prepare_message(peer);
    // SAFETY: by this function's contract.
    engine.with_held(
        #[inline(always)]
        |messages: &mut Messages, worker| unsafe {
            messages.send(worker, (peer, envelope), data, mode, || engine.now())
        },
    )
}

/// Starts a receive.
///
/// # Safety
/// Nobody uses the buffer until the request is done.
#[inline]
pub unsafe fn receive(engine: &Engine, pattern: Pattern, buffer: Sink) -> Result<Request> {
    // SAFETY: by this function's contract.
    Ok(request(engine, |messages, worker, notice| unsafe {
        messages.receive_into(worker, pattern, buffer, None, notice)
    }))
}

/// Receives, and waits for the end.
///
/// # Safety
/// Nobody uses the buffer meanwhile. A panic in the call aborts the process.
#[inline(always)]
pub unsafe fn receive_blocking(engine: &Engine, pattern: Pattern, buffer: Sink) -> Outcome {
    // SAFETY: by this function's contract; a receive's notice is finished as its entry is removed.
    unsafe {
        engine.run_blocking(
            #[inline(always)]
            |messages: &mut Messages, worker, notice| messages.receive_into(worker, pattern, buffer, None, || notice),
        )
    }
}

/// Starts a receive that allocates a completion only if it needs one.
#[inline(always)]
fn request(
    engine: &Engine,
    start: impl FnOnce(&mut Messages, &mut Worker, &mut dyn FnMut() -> Notice) -> Option<Outcome>,
) -> Request {
    let mut request = Request::DONE;
    let mut notice = || {
        let completion = Completion::new();
        request = Request::Pending(completion.clone());
        Notice::Shared(completion)
    };
    let status = engine.with(|messages, worker| match start(messages, worker, &mut notice)? {
        Outcome { status, error: None } => Some(status),
        failed => {
            notice().finish(worker, failed);
            None
        }
    });
    status.map_or(request, Request::Done)
}

/// Starts the receive of a message that [`take`] gave.
///
/// # Safety
/// As [`receive`].
pub unsafe fn receive_matched(engine: &Engine, message: Matched, buffer: Sink) -> Request {
    // SAFETY: by this function's contract.
    request(engine, |messages, worker, notice| unsafe { messages.deliver_arrived(worker, message.0, buffer, notice) })
}

/// Looks at the first message that a receive would match. Unless told to `wait`, it may find none.
pub fn probe(engine: &Engine, pattern: &Pattern, wait: bool) -> Result<Option<Status>> {
    search(engine, pattern, wait, |queues| queues.peek(pattern).map(matching::Arrived::status))
}

/// As [`probe`], and takes the message, so that no other receive can match it.
pub fn take(engine: &Engine, pattern: &Pattern, wait: bool) -> Result<Option<Matched>> {
    search(engine, pattern, wait, |queues| queues.take_arrived(pattern).map(Matched))
}

/// Waits for a message of any length. One that is no whole number of elements is dropped, with an error.
pub fn receive_vec<T: bytemuck::Pod>(engine: &Engine, pattern: &Pattern) -> Result<(Vec<T>, Status)> {
    let message = take(engine, pattern, true)?.expect("a probe that waits finds a message");
    let (bytes, size) = (message.status().bytes, size_of::<T>());
    let room = match bytes.is_multiple_of(size).then(|| bytemuck::allocation::try_zeroed_vec(bytes / size.max(1))) {
        None => Err(error!(Count, "the message {pattern} has {bytes} bytes, which are no whole elements of {size}")),
        Some(room) => room.map_err(|()| error!(Resources, "no memory for the {bytes} bytes of the message {pattern}")),
    };
    // It is leaked if a panic leaves the receive running.
    let mut data: ManuallyDrop<Vec<T>> = ManuallyDrop::default();
    let fits = room.map(|room| *data = room);
    // SAFETY: `data` outlives the receive, and any bytes make a `T`.
    let request = unsafe { receive_matched(engine, message, Sink::bytes(data.as_mut_ptr().cast(), data.len() * size)) };
    let status = fits.and(request.wait(engine).into_result());
    let data = ManuallyDrop::into_inner(data);
    Ok((data, status?))
}

fn search<T>(
    engine: &Engine,
    pattern: &Pattern,
    wait: bool,
    mut find: impl FnMut(&mut matching::Queues) -> Option<T>,
) -> Result<Option<T>> {
    let mut look = |messages: &mut Messages, worker: &mut Worker| match find(&mut messages.queues) {
        None => pattern.check(worker).map(|()| None),
        found => Ok(found),
    };
    if !wait {
        engine.progress();
        return engine.with(|messages: &mut Messages, worker| {
            let found = look(messages, worker);
            match found {
                Ok(None) => messages.probes.note_in_vain(pattern),
                _ => messages.probes.note_found(pattern),
            }
            found
        });
    }
    let probe = engine.with(|messages: &mut Messages, _| messages.probes.blocking.insert(pattern.clone()));
    let found = engine.wait_with(|messages, worker| look(messages, worker).transpose());
    engine.with(|messages: &mut Messages, _| messages.probes.blocking.remove(probe));
    found.map(Some)
}

/// Waits until every message of this rank is in the buffer of its receive, if that is posted, and else waits at its
/// receiver. No peer may leave the job before this has returned.
pub fn settle(engine: &Engine) {
    // The first round delivers the envelopes, and the second the data that the receivers have then asked for.
    for _ in 0..2 {
        engine.with(Messages::ask_for_confirmations);
        engine.wait_with(|messages: &mut Messages, _| messages.is_settled().then_some(()));
    }
}

/// Cancels a send or receive that has not been matched. The request ends either way; its status says which.
pub fn cancel(engine: &Engine, request: &Request) {
    if let Request::Pending(completion) = request {
        engine.with(|messages: &mut Messages, worker| messages.cancel(worker, Arc::as_ptr(completion)));
    }
}
