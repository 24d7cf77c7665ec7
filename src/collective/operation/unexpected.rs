//! The packets that came before their operation was started.

use crate::{Rank, collective::wire::Header, fabric::split};

#[derive(Default)]
pub(in crate::collective) struct Unexpected {
    /// The sender and the length of each.
    packets: Vec<(Rank, usize)>,
    bytes: Vec<u8>,
}

impl Unexpected {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn push(&mut self, from: Rank, packet: &[u8]) {
        self.packets.push((from, packet.len()));
        self.bytes.extend_from_slice(packet);
    }

    pub fn drain(&mut self, mut take: impl FnMut(Rank, &Header, &[u8])) {
        let mut rest = &self.bytes[..];
        for (from, len) in self.packets.drain(..) {
            if let Some(Ok((header, body))) = rest.split_off(..len).map(split) {
                take(from, &header, body);
            }
        }
        self.bytes.clear();
    }
}
