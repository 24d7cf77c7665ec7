//! The calls that start, probe for and cancel messages. Here the program lends its buffers to the protocol.

#![allow(unsafe_code)]

use super::{
    envelope::{Envelope, Pattern},
    matching::{Queues, Receipt, Unexpected},
    protocol::{Messages, Mode},
    returned::Returned,
};
use crate::{
    Rank, Result,
    datatype::{Sink, Source},
    engine::{Completion, Engine, Notice, Outcome, Protocol, Request, Status, Worker},
    error::error,
    transfer::{ReceiveBuffer, SendBuffer},
};
use std::{any::Any, mem::ManuallyDrop, sync::Arc};

/// A message that a probe has taken out of the queue, for [`receive_matched`].
pub struct Matched(Unexpected);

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
    // SAFETY: by this function's contract; the request ends after the last write from the buffer.
    let data = unsafe { SendBuffer::from_ref(data) };
    engine.with_held(
        #[inline(always)]
        |messages: &mut Messages, worker| messages.send(worker, (peer, envelope), data, mode, || engine.now()),
    )
}

/// Starts a receive.
///
/// # Safety
/// Nobody uses the buffer until the request is done.
#[inline]
pub unsafe fn receive(engine: &Engine, pattern: Pattern, buffer: Sink) -> Result<Request> {
    // SAFETY: by this function's contract.
    let buffer = unsafe { ReceiveBuffer::new(buffer) };
    Ok(request(engine, |messages, worker, notice| messages.start_receive(worker, pattern, buffer, None, notice)))
}

/// Receives, and waits for the end.
///
/// # Safety
/// Nobody uses the buffer meanwhile. A panic in the call aborts the process.
#[inline(always)]
pub unsafe fn receive_blocking(engine: &Engine, pattern: Pattern, buffer: Sink) -> Outcome {
    // SAFETY: by this function's contract; a receive's notice is finished as its entry is removed.
    unsafe {
        let buffer = ReceiveBuffer::new(buffer);
        engine.run_blocking(
            #[inline(always)]
            |messages: &mut Messages, worker, notice| messages.start_receive(worker, pattern, buffer, None, || notice),
        )
    }
}

/// Starts a receive, and allocates a completion only if the receive does not succeed at once.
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
    let buffer = unsafe { ReceiveBuffer::new(buffer) };
    request(engine, |messages, worker, notice| messages.deliver_unexpected(worker, message.0, buffer, notice))
}

/// The right to give a receive up without losing its message, as a timeout in async Rust needs.
pub struct Returnable {
    receipt: Receipt,
    buffer: Source,
}

/// Starts a receive that can be given up.
///
/// # Safety
/// As [`receive`].
pub unsafe fn receive_returnable(engine: &Engine, pattern: Pattern, buffer: Sink) -> (Request, Returnable) {
    let returnable = Returnable { receipt: Receipt::default(), buffer: buffer.as_source() };
    // SAFETY: by this function's contract.
    let (buffer, receipt) = (unsafe { ReceiveBuffer::new(buffer) }, Some(returnable.receipt.clone()));
    (
        request(engine, |messages, worker, notice| messages.start_receive(worker, pattern, buffer, receipt, notice)),
        returnable,
    )
}

impl Returnable {
    /// Undoes the receive, whether it waits, is under way or is done. This never waits for the sender.
    ///
    /// # Safety
    /// `request` came with `self`, and `owner` keeps its buffer valid and untouched. It may be dropped under the engine's lock.
    pub unsafe fn give_back(self, engine: &Engine, request: &Request, owner: Box<dyn Any + Send>) {
        // SAFETY: by this function's contract; the data is read only after `request` is done.
        let data = unsafe { SendBuffer::new(self.buffer) };
        engine.with(|messages: &mut Messages, worker| match (self.receipt.get(), request) {
            (Some(&matched), _) => {
                messages.give_back(worker, matched, Returned::new(matched.len, request.clone(), data, owner))
            }
            (None, Request::Pending(completion)) => messages.cancel(worker, Arc::as_ptr(completion)),
            (None, Request::Done(_)) => {}
        });
    }
}

/// Looks at the first message that a receive would match. Unless told to `wait`, it may find none.
pub fn probe(engine: &Engine, pattern: &Pattern, wait: bool) -> Result<Option<Status>> {
    search(engine, pattern, wait, |queues| queues.peek(pattern).map(Unexpected::status))
}

/// Starts a probe that ends when it finds a message. Whoever no longer wants it must [`cancel`] it.
pub fn start_probe(engine: &Engine, pattern: Pattern) -> Request {
    let completion = Completion::new();
    engine.with(|messages: &mut Messages, worker| {
        messages.probes.start(pattern, completion.clone());
        messages.probes.advance(worker, &mut messages.queues);
    });
    Request::Pending(completion)
}

/// As [`probe`], and takes the message, so that no other receive can match it.
pub fn take(engine: &Engine, pattern: &Pattern, wait: bool) -> Result<Option<Matched>> {
    search(engine, pattern, wait, |queues| queues.take_unexpected(pattern).map(Matched))
}

/// Waits for a message of any length. One that is not a whole number of elements is dropped, with an error.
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
    mut find: impl FnMut(&mut Queues) -> Option<T>,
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
                Ok(None) => messages.probes.note_missed(pattern),
                _ => messages.probes.note_found(pattern),
            }
            found
        });
    }
    let mut waiting = None;
    let found = engine.wait_with(|messages, worker| {
        let found = look(messages, worker).transpose();
        match (&found, waiting) {
            (None, None) => waiting = Some(messages.probes.blocking.insert(pattern.clone())),
            (Some(_), Some(probe)) => drop(messages.probes.blocking.remove(probe)),
            _ => {}
        }
        found
    });
    found.map(Some)
}

/// Waits until every message of this rank is in the buffer of its receive, if that is posted, and else waits at its
/// receiver. No peer may leave the job before this has returned.
pub fn settle(engine: &Engine) {
    settle_with(engine, |_| true);
}

/// As [`settle`], for the messages to some peers. Probes that have found nothing stop counting as waits for their senders.
pub fn settle_with(engine: &Engine, is_meant: impl Fn(Rank) -> bool) {
    engine.with(|messages: &mut Messages, _| messages.probes.forget_missed());
    // The first round delivers the envelopes, and the second the data that the receivers have then asked for.
    for _ in 0..2 {
        engine.with(|messages: &mut Messages, worker| messages.ask_for_confirmations(worker, &is_meant));
        engine.wait_with(|messages: &mut Messages, _| messages.is_settled().then_some(()));
    }
}

/// Cancels a send, receive or probe that has not been matched. The request ends either way; its status says which.
pub fn cancel(engine: &Engine, request: &Request) {
    if let Request::Pending(completion) = request {
        engine.with(|messages: &mut Messages, worker| messages.cancel(worker, Arc::as_ptr(completion)));
    }
}
