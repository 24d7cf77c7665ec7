//! The backends of one rank: opening them, and passing each call to the right one.
//!
//! Shared memory is held by its own type, so that its calls are static and inlined. The network costs one virtual call,
//! which is lost in its latency.

#![allow(unsafe_code)]

use super::{
    Backend, Capabilities, Directory, Events, Identity, Life, Link, Links, Message, NextCells, Op, Posted, Regions,
    Remote, Routes, TransportId, WakeSource,
    heap::Heap,
    routes::LocalReach,
    shm::{self, LocalPeer, Shm},
    split,
};
use crate::{
    ErrorKind, Rank, Result,
    bootstrap::Launcher,
    config::{Settings, Transport},
    error::{ensure, error},
    rank::JobId,
};
use std::sync::{Arc, OnceLock};

/// Shared memory, at most one network backend, and the links to other jobs.
pub struct Fabric {
    routes: Routes,
    local: Option<Shm>,
    network: Option<Box<dyn Backend>>,
    /// `None` until the rank first connects to another job.
    links: Option<Box<Links>>,
    heap: Arc<Heap>,
    regions: Regions,
    /// What each backend has reported, by [`TransportId`].
    events: [Events; 3],
}

/// Evaluates `$call` with `$backend` bound to one of the backends, or gives `$absent` if the rank lacks that one.
macro_rules! dispatch {
    ($fabric:ident, $transport:expr, |$backend:ident| $call:expr, $absent:expr) => {
        match $transport {
            TransportId::Local if let Some($backend) = &mut $fabric.local => $call,
            TransportId::Network if let Some($backend) = &mut $fabric.network => $call,
            TransportId::Link if let Some($backend) = &mut $fabric.links => $call,
            _ => $absent,
        }
    };
}

/// Opens the network backend that the settings ask for, and says which it is.
fn open_network(settings: &Settings, identity: impl Fn() -> Identity) -> Result<(Box<dyn Backend>, Transport)> {
    let automatic = settings.transport == Transport::Auto;
    // Why the RDMA network is not used. A NIC that only libfabric serves well comes first, and so does its obstacle.
    let mut obstacle = None;
    match automatic.then(|| super::ofi::open_for_device(settings, identity())).flatten() {
        Some(Ok(backend)) => return Ok((Box::new(backend), Transport::Ofi)),
        Some(Err(cause)) if cause.kind() == ErrorKind::Settings => return Err(cause),
        Some(Err(cause)) => obstacle = Some(("ofi.provider = \"tcp\"", cause)),
        None => {}
    }
    if settings.transport == Transport::Verbs || automatic && settings.verbs.enabled {
        match super::verbs::open(settings, identity()) {
            Ok(backend) => {
                obstacle.inspect(|(_, cause)| log::info!("hosts talk over verbs: {cause}"));
                return Ok((Box::new(backend), Transport::Verbs));
            }
            Err(cause) if automatic && cause.kind() != ErrorKind::Settings => {
                obstacle.get_or_insert(("verbs.enabled = false", cause));
            }
            Err(cause) => return Err(cause),
        }
    }
    let backend = super::ofi::open(settings, identity());
    let is_tcp = backend.as_ref().ok().is_none_or(|backend| backend.provider().uses_sockets());
    if let Some((silencer, cause)) = obstacle.filter(|_| is_tcp) {
        let level = if identity().rank == Rank(0) { log::Level::Warn } else { log::Level::Info };
        log::log!(level, "hosts talk over TCP, not RDMA ({silencer} silences this): {cause}");
    }
    Ok((
        Box::new(backend?),
        if is_tcp && settings.transport != Transport::Ofi { Transport::Tcp } else { Transport::Ofi },
    ))
}

/// Finds the network's part of a peer's address, if the peer has opened the same transport as this rank.
fn network_directory(launcher: Arc<dyn Launcher>, own: Arc<OnceLock<u8>>) -> Directory {
    Box::new(move |peer| match split::<shm::Address>(&launcher.address(peer)?)?.1.split_first() {
        Some((kind, address)) if Some(kind) == own.get() => Ok(address.to_vec()),
        _ => Err(error!(Transport, "{peer} opened another transport than this rank; name one with `--transport`")),
    })
}

impl Fabric {
    /// Opens the backends that this job needs, and exchanges their addresses. Every rank of the job calls it.
    pub fn open(settings: &Settings, launcher: &Arc<dyn Launcher>) -> Result<Self> {
        Self::open_as(settings, launcher, false, |address| launcher.exchange(address))
    }

    /// As [`Fabric::open`], for a link to other jobs. `exchange` takes the place of the launcher's.
    pub fn open_for_link(
        settings: &Settings,
        launcher: &Arc<dyn Launcher>,
        exchange: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<Self> {
        Self::open_as(settings, launcher, true, exchange)
    }

    fn open_as(
        settings: &Settings,
        launcher: &Arc<dyn Launcher>,
        is_link: bool,
        exchange: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<Self> {
        let (rank, hosts) = (launcher.rank(), Arc::<[u32]>::from(launcher.hosts()));
        ensure!(hosts.len() <= JobId::MAX_RANKS, Unsupported, "a job has at most {} ranks", JobId::MAX_RANKS);
        let one_host = hosts.iter().all(|&host| host == hosts[0]);
        ensure!(
            one_host || settings.transport != Transport::Shm,
            Settings,
            "the transport is shm, but the job spans several hosts; use auto"
        );
        let is_forced = !matches!(settings.transport, Transport::Auto | Transport::Shm);

        // A rank's address is that of shared memory, then the network's kind in one byte, then the network's address.
        let (heap, peers) = (Heap::shared()?, launcher.clone());
        let host = shm::Linux::new(rank, heap.clone(), Box::new(move |peer| peers.address(peer)))?;
        let local = Shm::open(settings, rank, &hosts, heap, Box::new(host))?;
        let mut address = local.address();
        let (mut network, mut network_kind) = (None, Transport::Shm);
        if is_forced || !one_host {
            let own = Arc::new(OnceLock::new());
            // Pretend hosts share the NICs of their machine.
            let shares = |host: &&u32| launcher.one_machine() || **host == hosts[rank.index()];
            let sharing = |ranks: usize| hosts[..ranks].iter().filter(shares).count();
            let identity = || Identity {
                rank,
                size: hosts.len(),
                one_machine: launcher.one_machine(),
                local: super::LocalRanks { index: sharing(rank.index()), count: sharing(hosts.len()) },
                is_link,
                directory: network_directory(launcher.clone(), own.clone()),
            };
            let (backend, kind) = open_network(settings, identity)?;
            address.push(*own.get_or_init(|| kind as u8));
            address.extend(backend.address());
            (network, network_kind) = (Some(backend), kind);
        }
        exchange(&address)?;
        if let Some(network) = &mut network {
            network.start(launcher.secret())?;
        }
        let mut fabric = Self::new(rank, hosts, Some(local), network);
        fabric.routes.network_kind = network_kind;
        if is_forced {
            fabric.routes.reach = LocalReach::OwnRank;
        }
        Ok(fabric)
    }

    /// A fabric of backends that have been started. Without `local`, the network reaches every rank, this one included.
    pub fn new(rank: Rank, hosts: Arc<[u32]>, local: Option<Shm>, network: Option<Box<dyn Backend>>) -> Self {
        let routes = Routes {
            rank,
            hosts,
            reach: if local.is_some() { LocalReach::OwnHost } else { LocalReach::Nobody },
            network: network.as_ref().map(|network| network.capabilities()),
            network_kind: Transport::Auto,
        };
        let heap = local.as_ref().map_or_else(Heap::private, |local| local.heap().clone());
        Self { routes, local, network, links: None, heap, regions: Regions::default(), events: Default::default() }
    }

    /// Makes a link of this fabric. `peers` has the name of each of its ranks that belongs to another job.
    pub fn into_link(self, peers: Vec<Option<Rank>>) -> Result<Link> {
        let longest = self.routes.network.map_or(usize::MAX, |network| network.max_message);
        ensure!(
            longest >= Capabilities::LINK.max_message,
            Transport,
            "the network's messages are too short for a link"
        );
        Ok(Link::new(self.routes, [self.local.map(|local| Box::new(local) as _), self.network], peers))
    }

    pub fn links(&self) -> Option<&Links> {
        self.links.as_deref()
    }

    pub fn links_mut(&mut self) -> &mut Links {
        self.links.get_or_insert_default()
    }

    #[inline]
    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    pub fn heap(&self) -> &Arc<Heap> {
        &self.heap
    }

    /// The memory that peers may reach through this rank's software.
    pub fn regions(&mut self) -> &mut Regions {
        &mut self.regions
    }

    /// The network backend, if the job has one.
    pub fn network(&self) -> Option<&dyn Backend> {
        self.network.as_deref()
    }

    /// One of the backends, for a call that is on no fast path.
    pub fn backend(&mut self, transport: TransportId) -> Option<&mut dyn Backend> {
        match transport {
            TransportId::Local => self.local.as_mut().map(|local| local as _),
            TransportId::Network => self.network.as_deref_mut(),
            TransportId::Link => self.links.as_deref_mut().map(|links| links as _),
        }
    }

    /// All backends, shared memory first.
    pub fn backends(&self) -> impl Iterator<Item = &dyn Backend> {
        self.local.iter().map(|local| local as _).chain(self.network()).chain(self.links().map(|links| links as _))
    }

    fn backends_mut(&mut self) -> impl Iterator<Item = &mut dyn Backend> {
        let links = self.links.as_deref_mut().map(|links| links as _);
        self.local.iter_mut().map(|local| local as _).chain(self.network.as_deref_mut()).chain(links)
    }

    /// Prepares the endpoint to a peer, and says which transport carries it.
    pub fn open_endpoint(&mut self, peer: Rank) -> Result<TransportId> {
        let transport = self.routes.between(self.routes.rank, peer);
        dispatch!(self, transport, |backend| backend.open_endpoint(peer), Ok(())).map(|()| transport)
    }

    /// See [`Backend::map`]. A peer on this host can be mapped even if its endpoint uses the network.
    pub fn map(&mut self, peer: Rank, remote: &Remote, len: usize) -> Result<Option<*mut u8>> {
        if peer.job() != JobId::OWN {
            return Ok(None);
        }
        self.backends_mut().find_map(|backend| backend.map(peer, remote, len).transpose()).transpose()
    }

    /// # Safety
    /// See [`Op`].
    #[inline(always)]
    pub unsafe fn post(&mut self, transport: TransportId, peer: Rank, op: &Op<'_>, sequence: u64) -> Result<Posted> {
        // SAFETY: by this function's contract.
        unsafe {
            match (transport, &mut self.local, &mut self.network) {
                (TransportId::Local, Some(local), _) => local.post(peer, op, sequence),
                // Passing a copy to the virtual call lets the operation stay in registers on the path above.
                (TransportId::Network, _, Some(network)) => network.post(peer, &{ *op }, sequence),
                (TransportId::Link, ..) if let Some(links) = &mut self.links => links.post(peer, &{ *op }, sequence),
                _ => Err(error!(Internal, "no network reaches {peer}")),
            }
        }
    }

    /// Sends what the backends hold.
    #[inline]
    pub fn push(&mut self) {
        let [local, network, _] = &mut self.events;
        dispatch!(self, TransportId::Local, |backend| backend.push(local), ());
        dispatch!(self, TransportId::Network, |backend| backend.push(network), ());
    }

    /// Polls one backend. Returns false if the rank lacks it.
    #[inline(always)]
    pub fn poll(&mut self, transport: TransportId) -> bool {
        let events = &mut self.events[transport as usize];
        dispatch!(self, transport, |backend| backend.poll(&self.regions, events), return false);
        true
    }

    /// The next message that the last poll of this backend found.
    #[inline(always)]
    pub fn receive(&mut self, transport: TransportId) -> Option<Message> {
        dispatch!(self, transport, |backend| backend.receive(&self.regions, &mut self.events[transport as usize]), None)
    }

    #[inline]
    pub fn events(&mut self, transport: TransportId) -> &mut Events {
        &mut self.events[transport as usize]
    }

    /// See [`Backend::expedite`].
    #[inline]
    pub fn expedite(&mut self, peer: Rank) {
        if let Some(network) = &mut self.network
            && peer.job() == JobId::OWN
        {
            network.expedite(peer);
        }
    }

    /// See [`Backend::wake_peer`].
    pub fn wake_peer(&mut self, peer: Rank) {
        dispatch!(self, self.routes.between(self.routes.rank, peer), |backend| backend.wake_peer(peer), ());
    }

    /// The message rings of a peer that is connected through shared memory.
    #[inline(always)]
    pub fn local_peer(&mut self, peer: Rank) -> Option<LocalPeer<'_>> {
        self.local.as_mut()?.local_peer(peer)
    }

    pub fn next_cells(&self) -> Arc<NextCells> {
        self.local.as_ref().map_or_else(Arc::default, Shm::next_cells)
    }

    /// See [`Shm::signal_waiter`].
    #[inline]
    pub fn signal_waiter(&self, peer: Rank) {
        self.local.iter().for_each(|local| local.signal_waiter(peer));
    }

    /// See [`Shm::peek`].
    #[inline(always)]
    pub fn peek_local<R>(&mut self, polls: u32, look: impl FnOnce(Rank, &[u8]) -> Option<R>) -> Option<R> {
        self.local.as_mut()?.peek(polls, look)
    }

    /// See [`Shm::release_message`].
    #[inline(always)]
    pub fn release_local_message(&mut self) {
        self.local.iter_mut().for_each(Shm::release_message);
    }

    /// See [`Shm::help`].
    #[inline]
    pub fn help(&mut self) -> bool {
        self.local.as_mut().is_some_and(|local| local.help(&self.regions))
    }

    /// See [`Shm::set_polling`].
    #[inline]
    pub fn set_polling(&mut self, is_polling: bool) {
        self.local.iter_mut().for_each(|local| local.set_polling(is_polling));
    }

    /// See [`Shm::arm_wake_up`].
    pub fn arm_wake_up(&self, is_armed: bool) {
        self.local.iter().for_each(|local| local.arm_wake_up(is_armed));
    }

    /// Hands out the sources of wake-ups, once. They are dropped before the fabric.
    pub fn wake_sources(&mut self) -> Vec<Box<dyn WakeSource>> {
        let network = self.network.as_mut().and_then(|network| network.wake_source());
        self.local.iter().flat_map(Shm::wake_sources).chain(network).collect()
    }

    /// What any backend knows of a peer's process, whichever carries its endpoint.
    pub fn life(&self, peer: Rank) -> Life {
        if peer.job() != JobId::OWN {
            return self.links().map_or(Life::Unknown, |links| links.life(peer));
        }
        let mut answers = self.backends().map(|backend| backend.life(peer));
        answers.find(|life| !matches!(life, Life::Unknown)).unwrap_or(Life::Unknown)
    }

    /// See [`Backend::probe`].
    pub fn probe(&mut self, silent: &[Rank]) {
        for transport in [TransportId::Local, TransportId::Network, TransportId::Link] {
            let is_meant = |peer: &&Rank| (peer.job() != JobId::OWN) == (transport == TransportId::Link);
            let silent: Vec<_> = silent.iter().filter(is_meant).copied().collect();
            dispatch!(self, transport, |backend| backend.probe(&silent, &mut self.events[transport as usize]), ());
        }
    }

    /// Forgets a lost peer. Afterwards it can reach only this rank's library memory.
    pub fn disconnect(&mut self, peer: Rank) {
        match peer.job() {
            JobId::OWN => self.backends_mut().for_each(|backend| backend.disconnect(peer)),
            _ => self.links_mut().disconnect(peer),
        }
    }

    /// Closes the network and the links, after which no peer on them reaches this rank's memory.
    pub fn close(&mut self) {
        self.network = None;
        if let Some(mut links) = self.links.take() {
            links.peers().collect::<Vec<_>>().into_iter().for_each(|peer| links.disconnect(peer));
        }
    }
}
