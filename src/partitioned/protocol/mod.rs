//! The partitioned requests of one rank: matching them, routing their messages, and driving the active ones.

mod active;

use super::{
    receiver::Receiver,
    sender::Sender,
    wire::{self, Head, Offer},
};
use crate::{
    Error, Rank, Result,
    engine::{Activity, Channel, Installed, Need, Protocol, Stall, Worker},
    error::error,
    fabric::split,
    group::Context,
};
use active::Active;
use rustc_hash::FxHashMap;
use slab::Slab;
use std::collections::{VecDeque, hash_map::Entry};

/// The side that came first. One key's queue holds one kind at a time.
enum Unmatched {
    Send(usize, Offer),
    Receive(usize),
}

/// The partitioned transfers of one rank.
pub struct Partitioned {
    pub(super) senders: Slab<Sender>,
    pub(super) receivers: Slab<Receiver>,
    pub(super) active_senders: Active,
    pub(super) active_receivers: Active,
    unmatched: FxHashMap<(Rank, Context, i32), VecDeque<Unmatched>>,
}

impl Partitioned {
    pub(super) fn add_receiver(
        &mut self,
        worker: &mut Worker,
        context: Context,
        tag: i32,
        receiver: Receiver,
    ) -> usize {
        let key = (receiver.peer, context, tag);
        let number = self.receivers.insert(receiver);
        self.meet(worker, key, Unmatched::Receive(number));
        number
    }

    /// Pairs a send or receive with the oldest of the other kind, or queues it.
    fn meet(&mut self, worker: &mut Worker, key: (Rank, Context, i32), new: Unmatched) {
        let Entry::Occupied(mut queue) = self.unmatched.entry(key) else {
            self.unmatched.insert(key, VecDeque::from([new]));
            return;
        };
        let (receiver, sender, offer) = match (&queue.get()[0], new) {
            (&Unmatched::Send(sender, offer), Unmatched::Receive(receiver))
            | (&Unmatched::Receive(receiver), Unmatched::Send(sender, offer)) => (receiver, sender, offer),
            (_, new) => return queue.get_mut().push_back(new),
        };
        queue.get_mut().pop_front();
        if queue.get().is_empty() {
            queue.remove();
        }
        self.receivers[receiver].pair(worker, receiver, sender, &offer);
        self.tidy_receiver(worker, receiver);
    }

    /// Advances one active send, for a thread that has just marked it.
    #[inline]
    pub(super) fn advance_sender(&mut self, worker: &mut Worker, number: usize) -> bool {
        let sender = &mut self.senders[number];
        let moved = sender.is_active && sender.advance(worker);
        if moved && !sender.is_active {
            self.active_senders.remove(number);
            if sender.is_freed {
                self.tidy_sender(worker, number);
            }
        }
        moved
    }

    pub(super) fn tidy_sender(&mut self, worker: &mut Worker, number: usize) {
        tidy_sender(&mut self.senders, worker, number);
    }

    pub(super) fn tidy_receiver(&mut self, worker: &mut Worker, number: usize) {
        tidy_receiver(&mut self.receivers, worker, number);
    }
}

fn tidy_sender(senders: &mut Slab<Sender>, worker: &mut Worker, number: usize) {
    if senders[number].tidy(worker) {
        senders.remove(number).remove(worker);
    }
}

fn tidy_receiver(receivers: &mut Slab<Receiver>, worker: &mut Worker, number: usize) {
    if receivers[number].tidy(worker) {
        receivers.remove(number).remove(worker);
    }
}

impl Installed for Partitioned {
    const CHANNEL: Channel = Channel::Partitioned;

    fn new(_: &Worker) -> Self {
        Self {
            senders: Slab::new(),
            receivers: Slab::new(),
            active_senders: Active::new(),
            active_receivers: Active::new(),
            unmatched: FxHashMap::default(),
        }
    }
}

impl Protocol for Partitioned {
    fn receive(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<()> {
        let (Head { kind, number, .. }, body) = split(message)?;
        let number = number as usize;
        let unknown = || error!(Internal, "no partitioned request takes a message of kind {kind} for number {number}");
        if kind == wire::OFFER {
            let offer: Offer = split(body)?.0;
            self.meet(worker, (from, offer.context, offer.tag), Unmatched::Send(number, offer));
        } else if matches!(kind, wire::AIM | wire::LANDED | wire::SENDER_CLOSED) {
            let receiver = self.receivers.get_mut(number).filter(|it| it.peer == from).ok_or_else(unknown)?;
            match kind {
                wire::AIM => receiver.place(worker, split(body)?.0)?,
                wire::LANDED => receiver.landed(worker, split(body)?.0)?,
                _ => receiver.sender_closed(body),
            }
            self.tidy_receiver(worker, number);
        } else {
            let sender = self.senders.get_mut(number).filter(|sender| sender.peer == from).ok_or_else(unknown)?;
            match (kind, body) {
                (wire::ACCEPT, _) => sender.accepted(worker, split(body)?.0)?,
                (wire::RECEIVER_CLOSED, _) => sender.receiver_closed(),
                (wire::REFUSE, [digit, text @ ..]) => {
                    let kind = *wire::REFUSALS.get(usize::from(digit.wrapping_sub(b'0'))).ok_or_else(unknown)?;
                    sender.refused(&Error::new(kind, String::from_utf8_lossy(text)));
                }
                _ => return Err(unknown()),
            }
            self.tidy_sender(worker, number);
        }
        Ok(())
    }

    fn advance(&mut self, worker: &mut Worker) -> Activity {
        let mut moved = false;
        self.active_senders.pass(|number| {
            let sender = &mut self.senders[number];
            moved |= sender.advance(worker);
            if sender.is_active {
                return Some((sender.peer, sender.need()));
            } else if sender.is_freed {
                tidy_sender(&mut self.senders, worker, number);
            }
            None
        });
        self.active_receivers.pass(|number| {
            let receiver = &mut self.receivers[number];
            moved |= receiver.advance(worker);
            if receiver.is_active {
                return Some((receiver.peer, receiver.need()));
            } else if receiver.is_freed {
                tidy_receiver(&mut self.receivers, worker, number);
            }
            None
        });
        Activity::new(moved, self.is_busy())
    }

    #[inline]
    fn is_busy(&self) -> bool {
        !self.active_senders.is_empty() || !self.active_receivers.is_empty()
    }

    fn is_settled(&self) -> bool {
        !self.active_senders.iter().any(|number| self.senders[number].is_freed)
            && !self.active_receivers.iter().any(|number| self.receivers[number].is_freed)
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        let (senders, receivers) = (&self.senders, &self.receivers);
        self.active_senders.awaited(|number| (senders[number].peer, senders[number].need()), visit);
        self.active_receivers.awaited(|number| (receivers[number].peer, receivers[number].need()), visit);
    }

    fn describe(&mut self, _: &mut Worker, stall: &mut Stall) {
        self.active_senders.iter().for_each(|number| self.senders[number].describe(stall));
        self.active_receivers.iter().for_each(|number| self.receivers[number].describe(stall));
    }

    fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        self.unmatched.retain(|key, _| key.0 != peer);
        let senders = self.senders.iter().filter(|(_, sender)| sender.peer == peer).map(|(number, _)| number);
        for number in senders.collect::<Vec<_>>() {
            if self.senders[number].lose(worker, error) {
                self.active_senders.remove(number);
            }
            self.tidy_sender(worker, number);
        }
        let receivers = self.receivers.iter().filter(|(_, receiver)| receiver.peer == peer).map(|(number, _)| number);
        for number in receivers.collect::<Vec<_>>() {
            if self.receivers[number].lose(worker, error) {
                self.active_receivers.remove(number);
            }
            self.tidy_receiver(worker, number);
        }
    }
}
