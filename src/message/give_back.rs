//! Receives that the program may give up without losing their message, as a timeout in async Rust does.
//!
//! Such a receive notes which message it has matched. If it is given up, that message returns to its place among the
//! unexpected ones, and its data stays in the buffer of the receive. The next receive copies it from there, after waiting
//! for it if it is still on its way.

use super::{
    Envelope, Messages, Pattern,
    matching::{Arrived, Content, Posted},
    protocol::received,
};
use crate::{
    ErrorKind, Rank,
    datatype::{Sink, Source},
    engine::{Engine, Notice, Outcome, Request, Worker},
};
use std::{
    any::Any,
    sync::{Arc, OnceLock},
};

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

/// The right to give a receive up.
pub struct Returnable {
    receipt: Receipt,
    buffer: Sink,
}

/// The content of a message whose receive was given up.
pub(super) struct Returned {
    pub len: usize,
    request: Request,
    data: Source,
    _owner: Box<dyn Any + Send>,
}

/// A receive that has matched such a message.
pub(super) struct Relay {
    pub from: Rank,
    pub envelope: Envelope,
    pub returned: Box<Returned>,
    pub buffer: Sink,
    pub completion: Notice,
}

/// Starts a receive that can be given up.
///
/// # Safety
/// Nobody uses the buffer until the request is done.
pub unsafe fn receive_returnable(engine: &Engine, pattern: Pattern, buffer: Sink) -> (Request, Returnable) {
    let returnable = Returnable { receipt: Receipt::default(), buffer: buffer.clone() };
    let receipt = Some(returnable.receipt.clone());
    // SAFETY: by this function's contract.
    let request = super::request(engine, |messages, worker, notice| unsafe {
        messages.receive_into(worker, pattern, buffer, receipt, notice)
    });
    (request, returnable)
}

impl Returnable {
    /// Undoes the receive, whether it waits, is under way or is done. This never waits for the sender.
    ///
    /// # Safety
    /// `request` came with `self`, and `owner` keeps its buffer valid and untouched. It may be dropped under the engine's lock.
    pub unsafe fn give_back(self, engine: &Engine, request: &Request, owner: Box<dyn Any + Send>) {
        engine.with(|messages: &mut Messages, worker| {
            let Some(&matched @ Match { from, envelope, len, order }) = self.receipt.get() else {
                if let Request::Pending(completion) = request {
                    messages.cancel(worker, Arc::as_ptr(completion));
                }
                return;
            };
            let returned = Returned { len, request: request.clone(), data: self.buffer.into(), _owner: owner };
            let returned = Box::new(returned);
            match messages.queues.take_posted_for(matched) {
                Some(Posted { buffer, completion, .. }) => {
                    messages.relay(worker, Relay { from, envelope, returned, buffer, completion });
                }
                None => {
                    messages.queues.put_back(Arrived { from, envelope, order, content: Content::Returned(returned) })
                }
            }
        });
    }
}

impl Relay {
    /// Ends the receive if the data has come, and says whether it has.
    pub fn try_finish(&self, worker: &mut Worker) -> bool {
        let Some(first) = self.returned.request.outcome() else { return false };
        let outcome = match first.error {
            Some(error) if error.kind() != ErrorKind::Truncated => error.into(),
            truncation => {
                let mut data = vec![0; first.status.bytes.min(self.buffer.len())];
                // SAFETY: the first receive is done with its buffer, and this one lends its own until it is finished.
                unsafe {
                    self.returned.data.read(0, &mut data);
                    self.buffer.write(0, &data);
                }
                let Outcome { status, error } =
                    received(self.from, &self.envelope, first.status.bytes, self.buffer.len());
                Outcome { status, error: truncation.or(error) }
            }
        };
        self.completion.finish(worker, outcome);
        true
    }
}
