//! The inboxes and outboxes of one rank, and the packets that open, refill and close them.

use super::memory::{Inbox, Outbox, Record};
use crate::{
    Rank, Result,
    collective::{
        lingering::Lingering,
        signature::{CallId, Signature},
        wire::{Header, Packet},
    },
    engine::Worker,
    fabric::split,
    group::Context,
};
use rustc_hash::FxHashMap;
use std::collections::{VecDeque, hash_map::Entry};

/// The most inboxes of a rank, and the most outboxes. Each takes 8 KiB. Beyond them, broadcasts go on by packets.
const MOST_BOXES: usize = 256;

/// How far a sender has got with one receiver on one communicator.
enum Sending {
    /// It has sent one broadcast, which is too few to be worth slots.
    Once,
    Asked,
    Granted(Box<Outbox>),
}

/// A receive that has started, and whose data may come in a slot.
#[derive(Clone, Copy)]
pub struct Watch {
    /// The index of its operation in the executor.
    pub operation: usize,
    pub call: CallId,
    pub peer: Rank,
}

#[derive(Default)]
pub(in crate::collective) struct Slots {
    sending: FxHashMap<Context, FxHashMap<Rank, Sending>>,
    outboxes: usize,
    inboxes: FxHashMap<(Context, Rank), Inbox>,
    /// Those that have ended by other means are dropped when a pass comes to them.
    pub watched: VecDeque<Watch>,
    lingering: Lingering,
}

fn tell(worker: &mut Worker, peer: Rank, packet: Packet, (context, sequence): (Context, u64), index: u32, body: &[u8]) {
    if worker.check(peer).is_ok() {
        let call = CallId { context, sequence, instance: 0 };
        worker.send(peer, &Header::new(packet, call, Signature::default(), index), body);
    }
}

impl Slots {
    /// Sends data through a slot, if there is one. The communicator must not have been closed.
    pub fn send(&mut self, worker: &mut Worker, peer: Rank, call: CallId, signature: Signature, data: &[u8]) -> bool {
        match self.sending.entry(call.context).or_default().entry(peer) {
            Entry::Vacant(entry) => _ = entry.insert(Sending::Once),
            Entry::Occupied(entry) => match entry.into_mut() {
                Sending::Granted(outbox) => return outbox.send(worker, peer, call.sequence, signature, data),
                sending @ Sending::Once if self.outboxes < MOST_BOXES => {
                    (*sending, self.outboxes) = (Sending::Asked, self.outboxes + 1);
                    tell(worker, peer, Packet::AskForSlots, (call.context, 0), 0, &[]);
                }
                _ => {}
            },
        }
        false
    }

    /// Takes the data of a receive if it has come in a slot. If it still may, the receive is watched.
    pub fn take(&mut self, worker: &mut Worker, watch: Watch) -> Option<Record> {
        let Watch { call, peer, .. } = watch;
        let inbox = self.inboxes.get_mut(&(call.context, peer))?;
        let Some(record) = inbox.take(call.sequence) else {
            self.watched.push_back(watch);
            return None;
        };
        if let Some(slots) = inbox.returns() {
            tell(worker, peer, Packet::ReturnSlots, (call.context, 0), slots.into(), &[]);
        } else if inbox.is_closed {
            self.free_if_finished(worker, (call.context, peer));
        }
        Some(record)
    }

    /// An inbox that holds the data of a call that failed is never freed.
    fn free_if_finished(&mut self, worker: &mut Worker, key: (Context, Rank)) {
        if let Entry::Occupied(entry) = self.inboxes.entry(key)
            && entry.get().is_finished()
        {
            worker.memory().free(entry.remove().block);
        }
    }

    /// Takes a packet about slots. `next` is the sequence number of this rank's next call on the packet's communicator.
    #[inline(never)]
    pub fn receive(&mut self, worker: &mut Worker, from: Rank, header: &Header, body: &[u8], next: u64) -> Result<()> {
        let key @ (context, _) = (header.call.context, from);
        match (header.packet()?, self.sending.get_mut(&context).and_then(|peers| peers.get_mut(&from))) {
            (Packet::AskForSlots, _) if self.inboxes.len() < MOST_BOXES && !self.inboxes.contains_key(&key) => {
                if let Ok(inbox) = Inbox::new(worker) {
                    tell(
                        worker,
                        from,
                        Packet::GrantSlots,
                        (context, next),
                        0,
                        bytemuck::bytes_of(&inbox.block.remote()),
                    );
                    self.inboxes.insert(key, inbox);
                }
            }
            (Packet::GrantSlots, Some(sending @ Sending::Asked)) => {
                if let Ok(outbox) = Outbox::new(worker, split(body)?.0, header.call.sequence) {
                    *sending = Sending::Granted(Box::new(outbox));
                }
            }
            (Packet::ReturnSlots, Some(Sending::Granted(outbox))) => outbox.free |= header.index as u16,
            (Packet::CloseSlots, _) => {
                self.inboxes.entry(key).and_modify(|inbox| inbox.is_closed = true);
                self.free_if_finished(worker, key);
            }
            // There is no room for another inbox, or this rank has freed the communicator.
            _ => {}
        }
        Ok(())
    }

    /// Gives up the slots that this rank has at its peers for a communicator.
    pub fn close(&mut self, worker: &mut Worker, context: Context) {
        for (peer, sending) in self.sending.remove(&context).into_iter().flatten() {
            if !matches!(sending, Sending::Once) {
                self.outboxes -= 1;
                tell(worker, peer, Packet::CloseSlots, (context, 0), 0, &[]);
            }
            if let Sending::Granted(outbox) = sending {
                let (block, writes) = outbox.into_block();
                self.lingering.free(worker, block, writes);
            }
        }
    }
}
