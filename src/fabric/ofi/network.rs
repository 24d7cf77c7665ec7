//! What all peers share: the endpoint, the packet buffers and the socket for wake-ups.

use super::{
    choice,
    congestion::Congestion,
    endpoint::{AvIndex, Endpoint},
    library::Offer,
    packet::{Buffers, Packet},
    transfer::{Payload, Transfer},
    wake::WakeSocket,
    wire::{Address, MAX_PACKET, Tags},
};
use crate::{
    Error, Rank, Result,
    config::sections::ofi::Ofi as Options,
    error::{ensure, error},
    fabric::Identity,
};
use std::{
    collections::VecDeque,
    net::SocketAddr,
    time::{Duration, Instant},
};

/// The number of receives that are kept posted for packets.
const RECEIVES: usize = 8;

/// Where a peer is.
#[derive(Clone, Copy)]
pub struct Route {
    pub index: AvIndex,
    pub wake: SocketAddr,
    pub listener: Option<SocketAddr>,
}

pub struct Network {
    pub endpoint: Endpoint,
    pub wake_socket: WakeSocket,
    pub congestion: Option<Congestion>,
    pub identity: Identity,
    pub address: Address,
    pub secret: [u8; 16],
    pub tags: Tags,
    pub buffers: Buffers,
    /// Received packets whose headers have not been read yet.
    pub arrived: VecDeque<Packet>,
    /// The receives for packets that the provider holds.
    pub receives: usize,
    /// The packets with frames and the payloads that the provider holds, over all peers.
    pub in_flight: usize,
    /// A send has started since the provider was last asked for completions.
    pub has_sent: bool,
    /// The provider does not tell whether a payload is moving, so payloads are assumed to move until this time.
    moving_until: Option<Instant>,
    /// Failures that the engine has not been told of yet.
    pub failed: Vec<(Rank, Error)>,
}

impl Network {
    pub fn open(offer: &Offer, options: &Options, identity: Identity) -> Result<Self> {
        let (provider, endpoint) = (&offer.provider, Endpoint::open(offer, identity.size)?);
        let suffices = endpoint.max_transfer >= MAX_PACKET && endpoint.tag_mask >= Tags::NEEDED;
        ensure!(suffices, Transport, "the messages or the tags of the provider {} are too short", provider.name);
        let (wake_socket, wake) = WakeSocket::open(choice::wake_address(offer, identity.one_machine)?)?;
        log::debug!("libfabric provider {} on {}, wake-ups at {wake}", provider.name, provider.interface);
        if wake.ip().is_loopback() && !identity.one_machine && options.interface.is_none() {
            log::warn!("libfabric listens on loopback, which no other host reaches; bring up another interface");
        }
        let address = Address { provider: provider.name.clone(), name: endpoint.name()?, wake };
        let congestion = match address.listener().filter(|_| provider.uses_sockets()) {
            Some(listener) => Congestion::choose(&options.congestion_control, listener)?,
            None => None,
        };
        Ok(Self {
            endpoint,
            wake_socket,
            congestion,
            identity,
            address,
            secret: [0; 16],
            tags: Tags::default(),
            buffers: Buffers::default(),
            arrived: VecDeque::new(),
            receives: 0,
            in_flight: 0,
            has_sent: false,
            moving_until: None,
            failed: Vec::new(),
        })
    }

    /// Looks up a peer's address, and enters it in the provider's address vector.
    #[cold]
    pub fn resolve(&mut self, rank: Rank) -> Result<Route> {
        let address = Address::decode(&(self.identity.directory)(rank)?)?;
        let (ours, theirs) = (&self.address.provider, &address.provider);
        ensure!(ours == theirs, Transport, "{rank} uses the libfabric provider {theirs}, and this rank uses {ours}");
        let (ours, theirs) = (self.address.wake.ip(), address.wake.ip());
        let is_reachable = ours.is_ipv4() == theirs.is_ipv4() && ours.is_loopback() == theirs.is_loopback();
        ensure!(is_reachable, Transport, "{rank} at {theirs} is out of reach from {ours}; set ofi.interface");
        Ok(Route { index: self.endpoint.insert(&address.name)?, wake: address.wake, listener: address.listener() })
    }

    #[inline(always)]
    pub fn lacks_receives(&self) -> bool {
        self.receives < RECEIVES && self.endpoint.is_open()
    }

    /// Posts receives for packets until there are enough.
    pub fn post_receives(&mut self) -> Result<()> {
        while self.receives < RECEIVES {
            if let Some(refused) = self.endpoint.receive_packet(self.tags.packet(), self.buffers.take())? {
                self.buffers.give(refused);
                break;
            }
            self.receives += 1;
        }
        Ok(())
    }

    /// Sends a payload `to` a peer, or with `None` posts its receive. Returns whether the provider had room.
    pub fn post_payload(&mut self, to: Option<AvIndex>, payload: Payload) -> Result<bool> {
        let is_posted = self.endpoint.post_payload(to, payload)?;
        if is_posted {
            self.in_flight += 1;
            // The estimate is a nanosecond for each byte.
            let end = Instant::now() + Duration::from_nanos(payload.bytes.len() as u64);
            self.moving_until = self.moving_until.max(Some(end));
        }
        Ok(is_posted)
    }

    /// Takes the failed transfers at the head of the completion queue.
    #[cold]
    pub fn take_failures(&mut self) {
        while let Some((transfer, cause)) = self.endpoint.take_failure() {
            match transfer {
                None => log::debug!("libfabric reports: {cause}"),
                Some(Transfer::Receive(_)) => self.receives -= 1,
                Some(Transfer::Credit(_)) => {}
                Some(Transfer::Send(peer, _) | Transfer::Payload(Payload { peer, .. })) => {
                    self.in_flight -= 1;
                    self.failed.push((peer, error!(PeerLost, "the connection to {peer} failed: {cause}")));
                }
            }
        }
    }

    /// Whether a payload is probably moving, so that sleeping would hold it up.
    #[inline]
    pub fn is_moving(&mut self) -> bool {
        self.moving_until.take_if(|until| self.in_flight == 0 || Instant::now() >= *until);
        self.moving_until.is_some()
    }
}
