//! What all peers share: the endpoint, the packet buffers and the bell.

use super::{
    bell::Bell,
    congestion::Congestion,
    endpoint::{Address, Endpoint},
    format::{Card, Tags},
    packet::{Buffers, Packet},
};
use crate::{
    Error, Rank, Result,
    error::{ensure, error},
    fabric::{Identity, Local, RemoteKey},
};
use std::{
    collections::VecDeque,
    net::SocketAddr,
    time::{Duration, Instant},
};

/// The receives that are kept posted for packets.
const LISTENING: usize = 8;

/// Why a payload travels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A write or a read of ours. Its last piece has its serial number.
    Own(Option<u64>),
    /// The peer writes into this region.
    Landing(RemoteKey),
    /// The peer reads from this region.
    Reply(RemoteKey),
}

/// Bytes that travel on their own, straight from and into their places.
#[derive(Clone, Copy)]
pub struct Payload {
    pub bytes: Local,
    pub tag: u64,
    pub purpose: Purpose,
}

// SAFETY: the bytes are lent until the transfer ends, whichever thread drives it.
unsafe impl Send for Payload {}

/// Something that the provider holds.
pub enum Transfer {
    /// A receive for anybody's packet.
    Listen(Packet),
    Packet(Rank, Packet),
    /// A packet without frames. Nothing depends on its fate: its receiver may have left the job.
    Credit(Packet),
    Sent(Rank, Payload),
    Received(Rank, Payload),
}

impl Transfer {
    /// The peer and the payload, if this uses memory that is not the backend's.
    pub fn payload(&self) -> Option<(Rank, &Payload)> {
        match self {
            Self::Sent(rank, payload) | Self::Received(rank, payload) => Some((*rank, payload)),
            _ => None,
        }
    }
}

/// Where a peer is.
#[derive(Clone, Copy)]
pub struct Route {
    pub address: Address,
    pub bell: SocketAddr,
    pub listener: Option<SocketAddr>,
}

pub struct Link {
    pub endpoint: Endpoint<Transfer>,
    pub bell: Bell,
    pub congestion: Option<Congestion>,
    pub identity: Identity,
    pub card: Card,
    pub secret: [u8; 16],
    pub tags: Tags,
    pub buffers: Buffers,
    /// Packets that nobody has looked at yet.
    pub arrived: VecDeque<Packet>,
    /// The [`Transfer::Listen`]s that the provider holds.
    pub listening: usize,
    /// The packets and payloads that the provider holds, over all peers.
    pub in_flight: usize,
    /// A send has started since the provider was last asked for completions.
    pub has_sent: bool,
    /// Until then, payloads are taken to be moving. The provider does not tell.
    pub moving_until: Option<Instant>,
    /// Failures that the engine has yet to hear of.
    pub failed: Vec<(Rank, Error)>,
}

impl Link {
    #[cold]
    pub fn find(&mut self, rank: Rank) -> Result<Route> {
        let card = Card::decode(&(self.identity.directory)(rank)?)?;
        let (ours, theirs) = (&self.card.provider, &card.provider);
        ensure!(ours == theirs, Transport, "{rank} uses the libfabric provider {theirs}, and this rank uses {ours}");
        if self.card.bell.is_ipv4() != card.bell.is_ipv4()
            || self.card.bell.ip().is_loopback() != card.bell.ip().is_loopback()
        {
            let (ours, theirs) = (self.card.bell.ip(), card.bell.ip());
            return Err(error!(Transport, "{rank} at {theirs} is out of reach from {ours}; set ofi.interface"));
        }
        Ok(Route { address: self.endpoint.insert(&card.name)?, bell: card.bell, listener: card.listener() })
    }

    #[inline(always)]
    pub fn lacks_receives(&self) -> bool {
        self.listening < LISTENING && self.endpoint.is_open()
    }

    /// Posts receives for packets until there are enough.
    pub fn listen(&mut self) -> Result<()> {
        while self.listening < LISTENING {
            let mut packet = self.buffers.take();
            // SAFETY: the note owns the room.
            let refused =
                unsafe { self.endpoint.receive(self.tags.packet(), packet.room(), packet, Transfer::Listen) }?;
            if let Some(packet) = refused {
                self.buffers.give(packet);
                break;
            }
            self.listening += 1;
        }
        Ok(())
    }

    /// Posts the receive of a payload. False means that there is no room.
    ///
    /// # Safety
    /// The bytes stay writable until the transfer ends.
    pub unsafe fn expect(&mut self, from: Rank, payload: Payload) -> Result<bool> {
        let note = |payload| Transfer::Received(from, payload);
        // SAFETY: the caller's promise.
        let posted = unsafe { self.endpoint.receive(payload.tag, payload.bytes, payload, note) }?.is_none();
        if posted {
            self.note_payload(payload.bytes.len);
        }
        Ok(posted)
    }

    /// Books the failed transfers that stand first among the provider's completions.
    #[cold]
    pub fn book_failures(&mut self) {
        while let Some((transfer, cause)) = self.endpoint.take_failure() {
            match transfer {
                None => log::debug!("libfabric reports: {cause}"),
                Some(Transfer::Listen(_)) => self.listening -= 1,
                Some(Transfer::Credit(_)) => {}
                Some(Transfer::Packet(rank, _) | Transfer::Sent(rank, _) | Transfer::Received(rank, _)) => {
                    self.in_flight -= 1;
                    self.failed.push((rank, error!(PeerLost, "the connection to {rank} failed: {cause}")));
                }
            }
        }
    }

    /// Counts a payload that the provider has taken, and allows it a nanosecond for each byte.
    pub fn note_payload(&mut self, len: usize) {
        self.in_flight += 1;
        self.moving_until = self.moving_until.max(Some(Instant::now() + Duration::from_nanos(len as u64)));
    }

    /// Whether a payload is likely on the move, so that sleeping would hold it up.
    #[inline]
    pub fn is_moving(&mut self) -> bool {
        self.moving_until.take_if(|until| self.in_flight == 0 || Instant::now() >= *until);
        self.moving_until.is_some()
    }
}
