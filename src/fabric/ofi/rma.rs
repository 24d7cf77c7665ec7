//! What all peers share when the provider's own operations are used.

use super::{
    endpoint::{AvIndex, Endpoint},
    packet::Packet,
    plan::{Order, Plan},
    registry::Registry,
    slots::{self, Slot, Slots},
    transfer::Native,
    wire::{Header, Place, frame_size},
};
use crate::{Rank, Result, fabric::Remote};
use std::sync::Arc;

/// The longest frame and the longest message. With its headers it fills a slot.
pub const MAX_FRAME: usize = slots::LARGE - size_of::<Header>() - frame_size(0);

/// The number of receives that are kept posted for packets.
pub const RECEIVES: usize = 32;

/// The longest write or read of a provider whose target must poll. Only completions show the origin that the target has to
/// be kept awake, so they must come often.
const POLLED_PIECE: usize = 256 << 10;

/// The longest write or read of any provider.
pub const LONGEST_PIECE: usize = 1 << 30;

pub struct Rma {
    pub plan: Plan,
    pub registry: Arc<Registry>,
    pub slots: Slots,
    /// The slots for receives that are not posted. They are kept apart, so that sends can never use them up.
    pub receive_slots: Vec<Slot>,
    /// Whether a place in a region is named by its address, and not by its offset.
    by_address: bool,
    /// The word that a peer reads to flush its writes, under [`Order::Granted`].
    pub flush_word: Place,
    pub max_piece: usize,
}

impl Rma {
    pub fn new(plan: Plan, registry: Arc<Registry>, endpoint: &Endpoint) -> Self {
        Self {
            plan,
            registry,
            slots: Slots::default(),
            receive_slots: Vec::new(),
            by_address: endpoint.has_virtual_addresses,
            flush_word: Place::default(),
            max_piece: endpoint.max_transfer.min(if plan.offload { LONGEST_PIECE } else { POLLED_PIECE }),
        }
    }

    /// Registers the memory without which nothing could travel.
    pub fn reserve(&mut self) -> Result<()> {
        for _ in 0..RECEIVES {
            self.receive_slots.push(self.slots.take(&self.registry, slots::LARGE)?);
        }
        for len in [slots::SMALL, slots::LARGE] {
            let slot = self.slots.take(&self.registry, len)?;
            self.slots.give(slot);
        }
        if self.plan.order == Order::Granted {
            let (address, key) = self.slots.add_readable_word(&self.registry)?;
            self.flush_word = Place { address: if self.by_address { address } else { 0 }, key: key.0 };
        }
        Ok(())
    }

    #[inline]
    pub fn place(&self, remote: Remote) -> Place {
        Place { address: if self.by_address { remote.address() } else { remote.offset }, key: remote.network.0 }
    }

    /// A slot for `len` bytes, or `None` until another is given back.
    #[inline]
    pub fn slot(&mut self, len: usize) -> Option<Slot> {
        self.slots.take(&self.registry, len).ok()
    }

    /// Takes back the slot of a transfer that has ended or was refused.
    pub fn recycle(&mut self, transfer: Native) {
        match transfer {
            Native::Receive(slot) => self.receive_slots.push(slot),
            Native::Send(_, slot) | Native::Unawaited(slot) => self.slots.give(slot),
            Native::Piece(piece) | Native::Orphan(piece) => piece.slot.into_iter().for_each(|it| self.slots.give(it)),
        }
    }

    /// Sends a copy of a packet. Returns whether there was a slot, and the provider had room.
    pub fn send(
        &mut self,
        endpoint: &mut Endpoint,
        peer: Rank,
        to: AvIndex,
        tag: u64,
        packet: &Packet,
    ) -> Result<bool> {
        let bytes = packet.bytes();
        let Some(mut slot) = self.slot(bytes.len()) else { return Ok(false) };
        slot.bytes()[..bytes.len()].copy_from_slice(bytes);
        let transfer = if packet.has_frames() { Native::Send(peer, slot) } else { Native::Unawaited(slot) };
        let refused = endpoint.post_slot(Some(to), tag, bytes.len(), transfer)?;
        Ok(refused.map(|transfer| self.recycle(transfer)).is_none())
    }

    /// Posts a receive for any peer's packet. Returns whether the provider had room.
    pub fn receive(&mut self, endpoint: &mut Endpoint, tag: u64) -> Result<bool> {
        let Some(slot) = self.receive_slots.pop() else { return Ok(false) };
        let refused = endpoint.post_slot(None, tag, slots::LARGE, Native::Receive(slot))?;
        Ok(refused.map(|transfer| self.recycle(transfer)).is_none())
    }
}
