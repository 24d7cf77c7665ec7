//! What all peers share: the endpoint, the packet buffers and the socket for wake-ups.

use super::{
    choice::{self, Choice},
    congestion::Congestion,
    endpoint::{AvIndex, Endpoint},
    packet::{Buffers, Packet},
    plan::Plan,
    rma::{self, Rma},
    slots,
    transfer::{Native, Payload, Transfer},
    wake::WakeSocket,
    wire::{Address, MAX_PACKET, Place, Tags},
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
    /// Where it listens, if the provider uses TCP.
    pub listener: Option<SocketAddr>,
    pub flush_word: Place,
}

pub struct Network {
    /// It comes first, so that it closes before the memory that it uses is freed.
    pub endpoint: Endpoint,
    /// It is there if the backend has a plan.
    pub rma: Option<Box<Rma>>,
    uses_tcp: bool,
    pub wake_socket: WakeSocket,
    pub congestion: Option<Congestion>,
    pub identity: Identity,
    pub address: Address,
    pub secret: [u8; 16],
    pub tags: Tags,
    pub buffers: Buffers,
    /// Received packets whose headers have not been read yet.
    pub arrived: VecDeque<Packet>,
    /// The completed transfers of a backend with a plan that have not been handled yet, with the length received.
    pub finished: Vec<(Native, usize)>,
    /// The receives for packets that the provider holds.
    pub receives: usize,
    wanted_receives: usize,
    /// The packets with frames and the payloads and pieces that the provider holds, over all peers.
    pub in_flight: usize,
    /// A send has started since the provider was last asked for completions.
    pub has_sent: bool,
    /// The provider does not tell whether a payload is moving, so payloads are assumed to move until this time.
    moving_until: Option<Instant>,
    /// Failures that the engine has not been told of yet.
    pub failed: Vec<(Rank, Error)>,
}

impl Network {
    pub fn open(Choice { offer, plan }: &Choice, options: &Options, identity: Identity) -> Result<Self> {
        let (provider, endpoint) = (&offer.provider, Endpoint::open(offer, identity.size)?);
        let suffices = endpoint.max_transfer >= MAX_PACKET && endpoint.tag_mask >= Tags::NEEDED;
        ensure!(suffices, Transport, "the messages or the tags of the provider {} are too short", provider.name);
        let (wake_socket, wake) =
            WakeSocket::open(choice::wake_address(provider, options.wake_interface.as_deref(), identity.one_machine)?)?;
        log::debug!("libfabric provider {} on {}, wake-ups at {wake}", provider.name, provider.interface);
        if wake.ip().is_loopback() && !identity.one_machine && options.interface.is_none() {
            log::warn!("libfabric listens on loopback, which no other host reaches; bring up another interface");
        }
        let address = Address {
            provider: provider.name.clone(),
            name: endpoint.name()?,
            wake,
            plan: 0,
            flush_word: Place::default(),
        };
        let congestion = match address.listener().filter(|_| provider.uses_sockets()) {
            Some(listener) => Congestion::choose(&options.congestion_control, listener)?,
            None => None,
        };
        let mut this = Self {
            endpoint,
            rma: None,
            uses_tcp: provider.uses_tcp(),
            wake_socket,
            congestion,
            identity,
            address,
            secret: [0; 16],
            tags: Tags::default(),
            buffers: Buffers::new(if plan.is_some() { slots::LARGE } else { MAX_PACKET }),
            arrived: VecDeque::new(),
            finished: Vec::new(),
            receives: 0,
            wanted_receives: RECEIVES,
            in_flight: 0,
            has_sent: false,
            moving_until: None,
            failed: Vec::new(),
        };
        if let Some(plan) = *plan {
            let (plan, registry) =
                this.endpoint.prepare(offer, plan, this.identity.rank, options.zero_copy_from.map(|len| len.0));
            log::debug!("libfabric uses {plan}");
            let rma = this.rma.insert(Box::new(Rma::new(plan, registry, &this.endpoint)));
            rma.reserve()?;
            (this.address.plan, this.address.flush_word) = (plan.code(), rma.flush_word);
            this.wanted_receives = rma::RECEIVES;
            this.finished.reserve(2 * rma::RECEIVES);
            this.arrived.reserve(rma::RECEIVES);
            this.buffers.fill();
        }
        Ok(this)
    }

    pub fn plan(&self) -> Option<Plan> {
        self.rma.as_ref().map(|rma| rma.plan)
    }

    #[inline]
    pub fn rma(&mut self) -> &mut Rma {
        self.rma.as_mut().expect("only a backend with a plan has native operations")
    }

    /// Where this rank listens, if the provider uses TCP.
    pub fn listener(&self) -> Option<SocketAddr> {
        self.address.listener().filter(|_| self.uses_tcp)
    }

    /// Looks up a peer's address, and enters it in the provider's address vector.
    #[cold]
    pub fn resolve(&mut self, rank: Rank) -> Result<Route> {
        let address = Address::decode(&(self.identity.directory)(rank)?)?;
        let (ours, theirs) = (&self.address.provider, &address.provider);
        ensure!(ours == theirs, Transport, "{rank} uses the libfabric provider {theirs}, and this rank uses {ours}");
        let cure = "give all ranks the same kind of NIC and the same ofi.operations, or set that to packets";
        ensure!(address.plan == self.address.plan, Transport, "{rank} uses other operations of {ours}; {cure}");
        let (ours, theirs) = (self.address.wake.ip(), address.wake.ip());
        let is_reachable = ours.is_ipv4() == theirs.is_ipv4() && ours.is_loopback() == theirs.is_loopback();
        ensure!(is_reachable, Transport, "{rank} at {theirs} is out of reach from {ours}; set ofi.interface");
        Ok(Route {
            index: self.endpoint.insert(&address.name)?,
            wake: address.wake,
            listener: address.listener().filter(|_| self.uses_tcp),
            flush_word: address.flush_word,
        })
    }

    #[inline(always)]
    pub fn lacks_receives(&self) -> bool {
        self.receives < self.wanted_receives && self.endpoint.is_open()
    }

    /// Posts receives for packets until there are enough.
    pub fn post_receives(&mut self) -> Result<()> {
        while self.receives < self.wanted_receives {
            if let Some(rma) = &mut self.rma {
                if !rma.receive(&mut self.endpoint, self.tags.packet())? {
                    break;
                }
            } else if let Some(refused) = self.endpoint.receive_packet(self.tags.packet(), self.buffers.take())? {
                self.buffers.give(refused);
                break;
            }
            self.receives += 1;
        }
        Ok(())
    }

    /// Starts to send a packet. It comes back if the provider has no room or no connection yet.
    #[inline(always)]
    pub fn send_packet(&mut self, peer: Rank, to: AvIndex, packet: Packet) -> Result<Option<Packet>> {
        let Some(rma) = &mut self.rma else { return self.endpoint.send_packet(peer, to, self.tags.packet(), packet) };
        if !rma.send(&mut self.endpoint, peer, to, self.tags.packet(), &packet)? {
            return Ok(Some(packet));
        }
        self.buffers.give(packet);
        Ok(None)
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
            let Some(transfer) = transfer else {
                log::debug!("libfabric reports: {cause}");
                continue;
            };
            if let Some(peer) = transfer.awaited_for() {
                self.in_flight -= 1;
                self.failed.push((peer, error!(PeerLost, "the connection to {peer} failed: {cause}")));
            }
            self.receives -=
                usize::from(matches!(transfer, Transfer::Receive(_) | Transfer::Native(Native::Receive(_))));
            if let Transfer::Native(transfer) = transfer {
                self.rma().recycle(transfer);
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
