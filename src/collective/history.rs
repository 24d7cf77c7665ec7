//! What a rank remembers of each communicator's calls, and of the ranks that it has lost.

use super::{
    cache::Cache,
    members::Members,
    signature::{CallId, Signature, mismatch},
    wire::Header,
};
use crate::{Error, ErrorKind, Rank, error::error, group::Context};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// How many of its latest calls a communicator remembers, to name them in a mismatch.
const REMEMBERED: usize = 16;
/// How many freed communicators a rank remembers, so that it can refuse packets that come too late for them.
const RETIRED: usize = 256;

/// The history of one communicator.
#[derive(Default)]
pub(super) struct Calls {
    /// The sequence number of the next call.
    pub next: u64,
    recent: [Signature; REMEMBERED],
    pub cache: Cache,
    /// The queue of its flag collectives, from the first one on.
    pub flag_queue: Option<usize>,
    /// The loss of a rank that has made one of its calls fail.
    loss: Option<Error>,
}

impl Calls {
    /// Gives a call the next sequence number.
    #[inline]
    pub fn record(&mut self, context: Context, signature: Signature) -> CallId {
        self.recent[self.next as usize % REMEMBERED] = signature;
        self.next += 1;
        CallId { context, sequence: self.next - 1, instance: 0 }
    }
}

#[derive(Default)]
pub(super) struct History {
    communicators: FxHashMap<Context, Box<Calls>>,
    /// The freed communicators that are still remembered, oldest first.
    retired: VecDeque<Context>,
    lost: Vec<(Rank, Error)>,
    /// Some call has failed on this rank, so late packets are to be expected and deserve no warning.
    pub has_failed: bool,
}

impl History {
    #[inline(always)]
    pub fn of(&mut self, context: Context) -> &mut Calls {
        self.communicators.entry(context).or_default()
    }

    /// The queue of a communicator's flag collectives, if it has one, and the communicator's history.
    #[inline(always)]
    pub fn flag_queue(&mut self, context: Context) -> Option<(usize, &mut Calls)> {
        self.communicators.get_mut(&context).and_then(|calls| Some((calls.flag_queue?, &mut **calls)))
    }

    /// Takes a queue of flag collectives from its communicator. False if it is not the communicator's.
    pub fn forget_flag_queue(&mut self, context: Context, queue: usize) -> bool {
        self.communicators.get_mut(&context).and_then(|calls| calls.flag_queue.take_if(|own| *own == queue)).is_some()
    }

    /// Notes that a communicator has been freed, and returns the queue of its flag collectives.
    pub fn retire(&mut self, context: Context) -> Option<usize> {
        let calls = self.communicators.get_mut(&context)?;
        calls.cache = Cache::default();
        let flag_queue = calls.flag_queue.take();
        self.retired.push_back(context);
        if self.retired.len() > RETIRED
            && let Some(oldest) = self.retired.pop_front()
        {
            self.communicators.remove(&oldest);
        }
        flag_queue
    }

    /// The signature of a call, if it is one of the latest on its communicator.
    pub fn recall(&self, id: CallId) -> Option<Signature> {
        let calls = self.communicators.get(&id.context)?;
        let age = calls.next.checked_sub(id.sequence)?;
        (1..=REMEMBERED as u64).contains(&age).then(|| calls.recent[id.sequence as usize % REMEMBERED])
    }

    /// The sequence number of a communicator's next call.
    pub fn next(&self, context: Context) -> u64 {
        self.communicators.get(&context).map_or(0, |calls| calls.next)
    }

    /// Whether this rank has made a call that is not persistent.
    pub fn has_made(&self, id: CallId) -> bool {
        id.instance == 0 && self.communicators.get(&id.context).is_some_and(|calls| id.sequence < calls.next)
    }

    /// Notes that the program will get an error from a call on a communicator.
    #[cold]
    pub fn note_failure(&mut self, context: Context, error: &Error) {
        self.has_failed = true;
        if let (Some(calls), ErrorKind::PeerLost) = (self.communicators.get_mut(&context), error.kind()) {
            calls.loss.get_or_insert_with(|| error.clone());
        }
    }

    pub fn note_loss(&mut self, peer: Rank, error: &Error) {
        if self.lost.iter().all(|(known, _)| *known != peer) {
            self.lost.push((peer, error.clone()));
        }
    }

    #[inline(always)]
    pub fn has_losses(&self) -> bool {
        !self.lost.is_empty()
    }

    pub fn loss_among(&self, members: &Members) -> Option<Error> {
        self.lost.iter().find(|(peer, _)| members.contains(*peer)).map(|(_, error)| error.clone())
    }

    /// Says why the call that this rank made, `own`, has no use for a packet from `peer`.
    pub fn explain_late(&self, own: (Rank, Option<Signature>), peer: Rank, header: &Header) -> Error {
        let signature = own.1.or_else(|| self.recall(header.call));
        if let Some(signature) = signature.filter(|signature| !signature.agrees_with(header.signature)) {
            return mismatch(header.call, (own.0, signature), (peer, header.signature));
        }
        // After a loss, the sender has done nothing wrong. It may just not have heard of the loss yet.
        let loss = self.communicators.get(&header.call.context).and_then(|calls| calls.loss.clone());
        loss.unwrap_or_else(|| has_left(own.0, header.signature, peer))
    }
}

pub(super) fn has_left(rank: Rank, call: Signature, peer: Rank) -> Error {
    error!(Count, "{rank} has left {call}, where {peer} expects more of it")
}
