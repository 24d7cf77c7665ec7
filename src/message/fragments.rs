//! Eager messages that take several packets.
//!
//! The packets of one message follow each other, so each sender has at most one message here.

use super::{envelope::Envelope, matching::Posted};
use crate::{
    Rank, Result,
    error::{ensure, error},
    transfer::LONGEST_FRAGMENTED,
};
use rustc_hash::FxHashMap;

/// Where the data of a message goes.
pub(super) enum Destination {
    /// Into the buffer of its receive, as far as that has room.
    Receive(Posted),
    /// No receive was posted when it began. Once it is whole, it is delivered like any eager message.
    Kept(Vec<u8>),
}

/// A message whose last packet has not come.
pub(super) struct Partial {
    pub envelope: Envelope,
    pub len: usize,
    received: usize,
    pub destination: Destination,
}

#[derive(Default)]
pub(super) struct Fragments(FxHashMap<Rank, Partial>);

impl Fragments {
    /// Begins a message of `len` bytes. `take_receive` takes the receive that matches it, if one is posted.
    pub fn begin(
        &mut self,
        (from, envelope): (Rank, Envelope),
        len: usize,
        take_receive: impl FnOnce() -> Option<Posted>,
    ) -> Result<()> {
        let is_valid = len <= LONGEST_FRAGMENTED && !self.0.contains_key(&from);
        ensure!(is_valid, Internal, "a message of {len} bytes cannot come in fragments now");
        let destination =
            take_receive().map_or_else(|| Destination::Kept(Vec::with_capacity(len)), Destination::Receive);
        self.0.insert(from, Partial { envelope, len, received: 0, destination });
        Ok(())
    }

    /// Takes the next fragment, and gives its message if that is now whole.
    pub fn add(&mut self, from: Rank, data: &[u8]) -> Result<Option<Partial>> {
        let message = self.0.get_mut(&from).filter(|message| data.len() <= message.len - message.received);
        let message = message.ok_or_else(|| error!(Internal, "a fragment belongs to no message"))?;
        match &mut message.destination {
            Destination::Receive(Posted { buffer, .. }) => {
                let offset = message.received.min(buffer.len());
                buffer.unpack(offset, &data[..data.len().min(buffer.len() - offset)]);
            }
            Destination::Kept(kept) => kept.extend_from_slice(data),
        }
        message.received += data.len();
        Ok(if message.received == message.len { self.remove(from) } else { None })
    }

    pub fn remove(&mut self, from: Rank) -> Option<Partial> {
        self.0.remove(&from)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Rank, &Partial)> {
        self.0.iter().map(|(&peer, message)| (peer, message))
    }
}
