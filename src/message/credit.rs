//! The bound on what a peer may send before it is received.

use super::wire::{self, Control};
use crate::{Rank, engine::Worker};

/// A message is charged for its envelope too, so that a flood of empty ones is bounded.
const OVERHEAD: usize = size_of::<wire::Eager>();

/// Longer messages leave a quarter of the credit to these, on whose not waiting programs rely.
const SHORT: usize = 8 << 10;

/// The longer messages of all senders together take at most so many times the limit of one.
const ALL_SENDERS: usize = 64;

/// The bytes of such messages between this rank and one peer.
#[derive(Clone, Copy, Default)]
struct Flow {
    /// Sent, and not yet credited.
    sent: u32,
    /// Received by the program, and not yet credited.
    owed: u32,
}

pub(super) struct Credit {
    flows: Vec<Flow>,
    limit: usize,
    /// The part of it that longer messages may take.
    share: usize,
    /// So much is given back at once: seldom enough that a reply usually takes the credit along, and before a stream of
    /// longer messages runs out of it.
    refund: u32,
    longest: usize,
}

impl Credit {
    pub fn new(worker: &Worker) -> Self {
        let settings = &worker.settings().message;
        let limit = settings.unreceived_limit.0.min(1 << 30);
        let share = (limit / 4 * 3).min(limit * ALL_SENDERS / worker.size());
        let refund = (share / 2).max(SHORT.min(limit / 8 * 3)) as u32;
        Self { flows: vec![Flow::default(); worker.size()], limit, share, refund, longest: settings.eager_limit.0 }
    }

    /// Whether a message may travel before its receive is known.
    #[inline(always)]
    pub fn covers(&self, peer: Rank, len: usize) -> bool {
        let sent = self.flows[peer.index()].sent as usize;
        len <= self.longest && if len <= SHORT { sent < self.limit } else { sent + len <= self.share }
    }

    /// Counts such a message as it is sent.
    #[inline(always)]
    pub fn charge(&mut self, peer: Rank, len: usize) {
        self.flows[peer.index()].sent += (len + OVERHEAD) as u32;
    }

    /// Counts one that the program has received, and gives credit back.
    #[inline(always)]
    pub fn discharge(&mut self, worker: &mut Worker, from: Rank, len: usize) {
        self.discharge_many(worker, from, 1, len);
    }

    #[inline(always)]
    pub fn discharge_many(&mut self, worker: &mut Worker, from: Rank, messages: usize, bytes: usize) {
        let flow = &mut self.flows[from.index()];
        flow.owed += (bytes + messages * OVERHEAD) as u32;
        if flow.owed >= self.refund {
            self.give_back(worker, from);
        }
    }

    /// Gives credit back in a packet that leaves anyway, so that a peer's next stream has nearly all of it.
    #[inline(always)]
    pub fn give_along(&mut self, worker: &mut Worker, peer: Rank) {
        if self.flows[peer.index()].owed > self.refund / 6 {
            self.give_back(worker, peer);
        }
    }

    #[cold]
    fn give_back(&mut self, worker: &mut Worker, peer: Rank) {
        let owed = std::mem::take(&mut self.flows[peer.index()].owed);
        worker.send(peer, &Control::new(wire::CREDIT, owed.into()), &[]);
    }

    /// Takes the credit that a peer gives back.
    pub fn regain(&mut self, peer: Rank, bytes: u64) {
        let flow = &mut self.flows[peer.index()];
        flow.sent = flow.sent.saturating_sub(bytes as u32);
    }
}
