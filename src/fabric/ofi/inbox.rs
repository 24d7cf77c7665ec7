//! Puts the packets from one peer in sequence.

use super::{packet::Packet, wire::WINDOW};
use crate::{Result, error::ensure};
use std::collections::VecDeque;

#[derive(Default)]
pub struct Inbox {
    /// The sequence number of the packet that is being applied, or else of the next.
    expected: u32,
    /// The waiting packets, from `expected` on. A gap is a packet that has not arrived, or is being applied.
    backlog: VecDeque<Option<Packet>>,
}

impl Inbox {
    /// Whether a packet that has just arrived is the next, and none is waiting.
    #[inline(always)]
    pub fn is_next(&self, sequence: u32) -> bool {
        sequence == self.expected && self.backlog.is_empty()
    }

    /// Keeps a packet that has just arrived until its turn.
    #[inline(never)]
    pub fn insert(&mut self, sequence: u32, packet: Packet) -> Result<()> {
        let index = sequence.wrapping_sub(self.expected) as usize;
        let is_new = self.backlog.get(index).is_none_or(Option::is_none);
        ensure!(index <= WINDOW as usize && is_new, Internal, "packet {sequence} is out of sequence");
        self.put(index, packet);
        Ok(())
    }

    /// Keeps the packet that is being applied, so that [`Inbox::take`] returns it again.
    pub fn suspend(&mut self, packet: Packet) {
        self.put(0, packet);
    }

    fn put(&mut self, index: usize, packet: Packet) {
        self.backlog.resize_with(self.backlog.len().max(index + 1), || None);
        self.backlog[index] = Some(packet);
    }

    /// The next packet, if it has arrived.
    #[inline]
    pub fn take(&mut self) -> Option<Packet> {
        self.backlog.front_mut()?.take()
    }

    /// Moves on after a packet has been applied to its end.
    #[inline(always)]
    pub fn advance(&mut self) {
        self.backlog.pop_front();
        self.expected = self.expected.wrapping_add(1);
    }
}
