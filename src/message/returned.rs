//! The message of a receive that the program has given up.
//!
//! The message returns to its place among the unexpected ones, but its data stays in the buffer of that receive. The next
//! receive that matches it copies the data from there, after waiting for it if it is still on its way.

use super::envelope::Envelope;
use crate::{
    ErrorKind, Rank,
    engine::{Activity, Notice, Outcome, Request, Worker},
    transfer::{ReceiveBuffer, SendBuffer, rendezvous::SEGMENT},
};
use std::any::Any;

/// The content of such a message.
pub(super) struct Returned {
    pub len: usize,
    /// The receive that was given up, and its buffer.
    request: Request,
    data: SendBuffer,
    _owner: Box<dyn Any + Send>,
}

impl Returned {
    pub fn new(len: usize, request: Request, data: SendBuffer, owner: Box<dyn Any + Send>) -> Box<Self> {
        Box::new(Self { len, request, data, _owner: owner })
    }
}

/// A receive that has matched such a message.
pub(super) struct Relay {
    from: Rank,
    envelope: Envelope,
    returned: Box<Returned>,
    buffer: ReceiveBuffer,
    completion: Notice,
    copied: usize,
}

impl Relay {
    pub fn new(
        from: Rank,
        envelope: Envelope,
        returned: Box<Returned>,
        buffer: ReceiveBuffer,
        completion: Notice,
    ) -> Self {
        Self { from, envelope, returned, buffer, completion, copied: 0 }
    }

    /// Copies one segment if the data has come. The answer is `Idle` when the receive has ended.
    pub fn advance(&mut self, worker: &mut Worker) -> Activity {
        let Some(first) = self.returned.request.outcome() else { return Activity::Waiting };
        let outcome = match first.error {
            Some(error) if error.kind() != ErrorKind::Truncated => error.into(),
            truncation => {
                let Outcome { status, error } = self.envelope.outcome(self.from, first.status.bytes, self.buffer.len());
                let end = status.bytes.min(self.copied + SEGMENT);
                match self.returned.data.contiguous() {
                    Some(bytes) => self.buffer.unpack(self.copied, bytes.part(self.copied..end).as_slice()),
                    None => self.buffer.unpack(self.copied, &self.returned.data.packed(self.copied..end)),
                }
                self.copied = end;
                if end < status.bytes {
                    return Activity::Moved;
                }
                Outcome { status, error: truncation.or(error) }
            }
        };
        self.completion.finish(worker, outcome);
        Activity::Idle
    }
}
