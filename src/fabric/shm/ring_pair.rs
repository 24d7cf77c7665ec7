//! The two rings between this rank and one local peer, and the operations that travel through them as frames.

use super::{
    header::Header,
    ring::{Reader, Writer},
};
use crate::{Rank, fabric::software::Software};

pub struct RingPair {
    /// The peer, and its header.
    pub rank: Rank,
    pub header: Header,
    pub writer: Writer,
    /// `None` until the peer has announced its ring, and again once the peer is lost.
    pub reader: Option<Reader>,
    pub software: Software,
}

impl RingPair {
    /// Whether the peer is writing to this rank by cross-memory attach.
    pub fn is_peer_copying(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.share().is_in_use())
    }
}
