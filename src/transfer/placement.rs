//! Direct placement: a write that leaves at once, and whose destination the receiver chooses.
//!
//! ```text
//! sender    announcement, write, "placed" ->
//! ```
//!
//! The endpoint carries out the write after the receiver has handled the announcement, and before it handles the last
//! packet. So the receiver can direct the write at the program's buffer if that is ready, and otherwise at library memory.
//! Unlike a rendezvous, this takes no round trip.

use super::{
    buffer::{ReceiveBuffer, SendBytes},
    rendezvous::{self, Packet},
    target::Target,
};
use crate::{
    Rank, Result,
    engine::{SequenceNumber, Worker},
    error::{ensure, error},
    fabric::Remote,
};
use bytemuck::NoUninit;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Sends contiguous bytes. They are free again when the sequence number is complete.
#[inline(never)]
pub fn send(
    worker: &mut Worker,
    peer: Rank,
    bytes: SendBytes<'_>,
    (head, body): Packet<'_, impl NoUninit>,
    placed: Packet<'_, impl NoUninit>,
) -> SequenceNumber {
    worker.send(peer, head, body);
    rendezvous::write(worker, peer, bytes, Remote::PLACED, placed)
}

/// The receiver's side: the write that each peer has announced, with the protocol's note of what it is for.
pub struct Placements<T>(FxHashMap<Rank, (Target, T)>);

impl<T> Default for Placements<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> Placements<T> {
    /// Directs the announced write at a range of `buffer`, or at staging memory if that cannot take it. Gives the note
    /// back if the write goes into the buffer.
    pub fn begin(
        &mut self,
        worker: &mut Worker,
        peer: Rank,
        (buffer, range): (Option<&ReceiveBuffer>, Range<usize>),
        note: T,
    ) -> Result<Option<&mut T>> {
        let is_valid = !range.is_empty() && !self.0.contains_key(&peer);
        ensure!(is_valid, Internal, "a write of {} bytes cannot be placed now", range.len());
        let target = Target::place(worker, peer, buffer, range)?;
        let (target, note) = self.0.entry(peer).or_insert((target, note));
        Ok((target.staging_len() == 0).then_some(note))
    }

    /// Ends the placement, after the write or instead of it. Gives the note, and the data if it was staged.
    pub fn end(&mut self, worker: &mut Worker, peer: Rank) -> Result<(T, Vec<u8>)> {
        let (target, note) = self.0.remove(&peer).ok_or_else(|| error!(Internal, "no write was announced"))?;
        Ok((note, target.release(worker)))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Rank, &T)> {
        self.0.iter().map(|(&peer, (_, note))| (peer, note))
    }
}
