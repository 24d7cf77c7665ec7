//! The partitioned requests of one rank: matching them, and handing each packet to its request.

use super::{
    receiver::{Location, Receiver},
    requests::{Requests, Side},
    sender::Sender,
    wire::{self, Header, Ready, Run},
};
use crate::{
    Error, Rank, Result,
    engine::{Activity, Channel, Installed, Need, Protocol, Stall, Worker},
    error::error,
    fabric::split,
    group::Context,
    transfer::Placements,
};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// The side that came first, with its own number. One key's queue holds one kind at a time.
pub(super) enum Unmatched {
    Send(u32, Ready),
    Receive(usize),
}

/// The sender, the context and the tag.
type Key = (Rank, Context, i32);

/// The partitioned transfers of one rank.
pub struct Partitioned {
    pub(super) senders: Requests<Sender>,
    pub(super) receivers: Requests<Receiver>,
    unmatched: FxHashMap<Key, VecDeque<Unmatched>>,
    /// The runs that are on their way by direct placement, each with the number of its receive.
    placements: Placements<(usize, Run, Location)>,
}

impl Partitioned {
    /// Matches a send or receive with the oldest of the other kind, or queues it.
    pub(super) fn match_or_queue(&mut self, worker: &mut Worker, key: Key, new: Unmatched) {
        let queue = self.unmatched.entry(key).or_default();
        let (receiver, sender, ready) = match (queue.front(), new) {
            (Some(&Unmatched::Send(sender, ready)), Unmatched::Receive(receiver))
            | (Some(&Unmatched::Receive(receiver)), Unmatched::Send(sender, ready)) => (receiver, sender, ready),
            (_, new) => return queue.push_back(new),
        };
        queue.pop_front();
        if queue.is_empty() {
            self.unmatched.remove(&key);
        }
        self.receivers.all[receiver].answer(worker, receiver, sender, &ready);
        self.receivers.clean_up(worker, receiver);
    }
}

impl Installed for Partitioned {
    const CHANNEL: Channel = Channel::Partitioned;

    fn new(_: &Worker) -> Self {
        let (unmatched, placements) = Default::default();
        Self { senders: Requests::new(), receivers: Requests::new(), unmatched, placements }
    }
}

impl Protocol for Partitioned {
    fn receive(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<()> {
        let (Header { kind, number, .. }, body) = split(message)?;
        let (senders, receivers, index) = (&mut self.senders, &mut self.receivers, number as usize);
        match kind {
            wire::READY_TO_SEND => {
                let ready: Ready = split(body)?.0;
                self.match_or_queue(worker, (from, ready.context, ready.tag), Unmatched::Send(number, ready));
            }
            wire::CLEAR_TO_SEND | wire::REFUSE | wire::RECEIVER_CLOSED => {
                let sender = senders.named_by(from, index)?;
                match kind {
                    wire::CLEAR_TO_SEND => sender.cleared(worker, split(body)?.0)?,
                    wire::REFUSE => sender.refused(body)?,
                    _ => sender.life_mut().peer_closed(),
                }
                senders.clean_up(worker, index);
            }
            wire::SENDER_CLOSED => {
                receivers.named_by(from, index)?.sender_closed(worker, body);
                receivers.clean_up(worker, index);
            }
            wire::ANNOUNCE => {
                let run: Run = split(body)?.0;
                receivers.named_by(from, index)?.choose_place(run, |buffer, bytes, location| {
                    self.placements.begin(worker, from, (Some(buffer), bytes), (index, run, location)).map(drop)
                })?;
            }
            wire::PLACED => {
                let ((index, run, location), _) = self.placements.end(worker, from)?;
                receivers.named_by(from, index)?.add_unlogged(run, location);
            }
            wire::DATA => {
                let (offset, data) = split::<u64>(body)?;
                receivers.named_by(from, index)?.unpack(offset as usize, data)?;
            }
            wire::SENT => receivers.named_by(from, index)?.add_unlogged(split(body)?.0, Location::Buffer),
            _ => return Err(error!(Internal, "a partitioned packet of unknown kind {kind}")),
        }
        Ok(())
    }

    fn advance(&mut self, worker: &mut Worker) -> Activity {
        Activity::new(self.senders.advance(worker) | self.receivers.advance(worker), self.is_busy())
    }

    #[inline]
    fn is_busy(&self) -> bool {
        self.senders.is_busy() || self.receivers.is_busy()
    }

    fn is_settled(&self) -> bool {
        self.senders.is_settled() && self.receivers.is_settled()
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        self.senders.awaited(visit);
        self.receivers.awaited(visit);
    }

    fn describe(&mut self, _: &mut Worker, stall: &mut Stall) {
        self.senders.describe(stall);
        self.receivers.describe(stall);
    }

    fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        self.unmatched.retain(|key, _| key.0 != peer);
        // This comes first, so that the peer no longer reaches a buffer when its receive fails.
        drop(self.placements.end(worker, peer));
        self.senders.peer_lost(worker, peer, error);
        self.receivers.peer_lost(worker, peer, error);
    }
}
