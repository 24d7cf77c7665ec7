//! The partitioned requests of one rank: matching them, routing their messages, and driving the active ones.

mod active;

use super::{
    receiver::Receiver,
    sender::Sender,
    wire::{self, Head, Offer},
};
use crate::{
    Error, Rank, Result,
    engine::{Activity, Channel, Installed, Need, Port, Protocol, Stall},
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
    pub(super) fn add_receiver(&mut self, port: &mut Port, context: Context, tag: i32, receiver: Receiver) -> usize {
        let key = (receiver.peer, context, tag);
        let number = self.receivers.insert(receiver);
        self.meet(port, key, Unmatched::Receive(number));
        number
    }

    /// Pairs a send or receive with the oldest of the other kind, or queues it.
    fn meet(&mut self, port: &mut Port, key: (Rank, Context, i32), new: Unmatched) {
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
        self.receivers[receiver].pair(port, receiver, sender, &offer);
        self.tidy_receiver(port, receiver);
    }

    /// Advances one active send, for a thread that has just marked it.
    #[inline]
    pub(super) fn advance_sender(&mut self, port: &mut Port, number: usize) -> bool {
        let sender = &mut self.senders[number];
        let moved = sender.is_active && sender.advance(port);
        if moved && !sender.is_active {
            self.active_senders.remove(number);
            if sender.is_freed {
                self.tidy_sender(port, number);
            }
        }
        moved
    }

    pub(super) fn tidy_sender(&mut self, port: &mut Port, number: usize) {
        tidy_sender(&mut self.senders, port, number);
    }

    pub(super) fn tidy_receiver(&mut self, port: &mut Port, number: usize) {
        tidy_receiver(&mut self.receivers, port, number);
    }
}

fn tidy_sender(senders: &mut Slab<Sender>, port: &mut Port, number: usize) {
    if senders[number].tidy(port) {
        senders.remove(number).remove(port);
    }
}

fn tidy_receiver(receivers: &mut Slab<Receiver>, port: &mut Port, number: usize) {
    if receivers[number].tidy(port) {
        receivers.remove(number).remove(port);
    }
}

impl Installed for Partitioned {
    const CHANNEL: Channel = Channel::Partitioned;

    fn new(_: &Port) -> Self {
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
    fn receive(&mut self, port: &mut Port, from: Rank, message: &[u8]) -> Result<()> {
        let (Head { kind, number, .. }, body) = split(message)?;
        let number = number as usize;
        let unknown = || error!(Internal, "no partitioned request takes a message of kind {kind} for number {number}");
        if kind == wire::OFFER {
            let offer: Offer = split(body)?.0;
            self.meet(port, (from, offer.context, offer.tag), Unmatched::Send(number, offer));
        } else if matches!(kind, wire::AIM | wire::LANDED | wire::SENDER_CLOSED) {
            let receiver = self.receivers.get_mut(number).filter(|it| it.peer == from).ok_or_else(unknown)?;
            match kind {
                wire::AIM => receiver.aim(port, split(body)?.0)?,
                wire::LANDED => receiver.landed(port, split(body)?.0)?,
                _ => receiver.sender_closed(body),
            }
            self.tidy_receiver(port, number);
        } else {
            let sender = self.senders.get_mut(number).filter(|sender| sender.peer == from).ok_or_else(unknown)?;
            match (kind, body) {
                (wire::ACCEPT, _) => sender.accepted(port, split(body)?.0)?,
                (wire::RECEIVER_CLOSED, _) => sender.receiver_closed(),
                (wire::REFUSE, [digit, text @ ..]) => {
                    let kind = *wire::REFUSALS.get(usize::from(digit.wrapping_sub(b'0'))).ok_or_else(unknown)?;
                    sender.refused(&Error::new(kind, String::from_utf8_lossy(text)));
                }
                _ => return Err(unknown()),
            }
            self.tidy_sender(port, number);
        }
        Ok(())
    }

    fn advance(&mut self, port: &mut Port) -> Activity {
        let mut moved = false;
        self.active_senders.pass(|number| {
            let sender = &mut self.senders[number];
            moved |= sender.advance(port);
            if sender.is_active {
                return Some((sender.peer, sender.need()));
            } else if sender.is_freed {
                tidy_sender(&mut self.senders, port, number);
            }
            None
        });
        self.active_receivers.pass(|number| {
            let receiver = &mut self.receivers[number];
            moved |= receiver.advance(port);
            if receiver.is_active {
                return Some((receiver.peer, receiver.need()));
            } else if receiver.is_freed {
                tidy_receiver(&mut self.receivers, port, number);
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

    fn describe(&mut self, _: &mut Port, stall: &mut Stall) {
        self.active_senders.iter().for_each(|number| self.senders[number].describe(stall));
        self.active_receivers.iter().for_each(|number| self.receivers[number].describe(stall));
    }

    fn peer_lost(&mut self, port: &mut Port, peer: Rank, error: &Error) {
        self.unmatched.retain(|key, _| key.0 != peer);
        let senders = self.senders.iter().filter(|(_, sender)| sender.peer == peer).map(|(number, _)| number);
        for number in senders.collect::<Vec<_>>() {
            if self.senders[number].lose(port, error) {
                self.active_senders.remove(number);
            }
            self.tidy_sender(port, number);
        }
        let receivers = self.receivers.iter().filter(|(_, receiver)| receiver.peer == peer).map(|(number, _)| number);
        for number in receivers.collect::<Vec<_>>() {
            if self.receivers[number].lose(port, error) {
                self.active_receivers.remove(number);
            }
            self.tidy_receiver(port, number);
        }
    }
}
