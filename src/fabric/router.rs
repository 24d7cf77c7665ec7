//! The backends of one rank, and the choice of a route to each peer.

use super::{
    Access, Backend, Capabilities, Directory, Events, Identity, Local, LocalKey, Message, NextCells, Op, Posted,
    Regions, Remote, RemoteKey, WakeSource,
    heap::Heap,
    shm::{self, PeerId, Shm},
};
use crate::{
    ErrorKind, Rank, Result,
    bootstrap::Launcher,
    config::{Settings, Transport},
    error::{ensure, error},
};
use std::sync::Arc;

/// The backend that carries operations to one peer.
#[derive(Clone, Copy, Debug)]
pub enum Lane {
    Shm(PeerId),
    Network,
}

/// Registered memory. It must be given back with [`Fabric::deregister`].
#[derive(Debug)]
pub struct Region {
    pub local: Local,
    /// Of use to peers only if the memory was registered as [`Access::Target`].
    pub remote: Remote,
}

// SAFETY: it describes memory and does not touch it.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

/// Shared memory and at most one network backend.
pub struct Fabric {
    rank: Rank,
    hosts: Arc<[u32]>,
    shm: Option<Shm>,
    network: Option<Box<dyn Backend>>,
    /// The network's transport.
    transport: Transport,
    /// Peers on this host use the network too.
    forced: bool,
    heap: Arc<Heap>,
    regions: Regions,
    /// Of shared memory, and of the network.
    events: [Events; 2],
    network_capabilities: Option<Capabilities>,
}

/// Opens the network backend that the settings ask for, and says which it is.
fn open_network(settings: &Settings, identity: impl Fn() -> Identity) -> Result<(Box<dyn Backend>, Transport)> {
    let automatic = settings.transport == Transport::Auto;
    if settings.transport == Transport::Verbs || automatic && settings.verbs.enabled {
        match super::verbs::open(settings, identity()) {
            Ok(backend) => return Ok((Box::new(backend), Transport::Verbs)),
            Err(cause) if automatic && cause.kind() != ErrorKind::Settings => log::log!(
                if identity().rank == Rank(0) { log::Level::Warn } else { log::Level::Info },
                "hosts talk over TCP, not RDMA (verbs.enabled = false silences this): {cause}"
            ),
            Err(cause) => return Err(cause),
        }
    }
    let kind = if settings.transport == Transport::Ofi { Transport::Ofi } else { Transport::Tcp };
    Ok((Box::new(super::ofi::open(settings, identity())?), kind))
}

impl Fabric {
    /// Opens the backends that this job needs, and exchanges their cards. Every rank of the job calls it.
    pub fn open(settings: &Settings, launcher: &Arc<dyn Launcher>) -> Result<Self> {
        let (rank, hosts) = (launcher.rank(), Arc::<[u32]>::from(launcher.hosts()));
        let is_local = |peer: &Rank| hosts[peer.index()] == hosts[rank.index()];
        let local_ranks: Box<[Rank]> = (0..hosts.len() as u32).map(Rank).filter(is_local).collect();
        let one_host = local_ranks.len() == hosts.len();
        ensure!(
            one_host || settings.transport != Transport::Shm,
            Settings,
            "the transport is shm, but the job spans several hosts; use auto"
        );
        let forced = !matches!(settings.transport, Transport::Auto | Transport::Shm);

        // A card is the shared-memory card, then the network's transport and card.
        let shm_card = launcher.clone();
        let shm = Shm::open(settings, rank, local_ranks, Box::new(move |peer| shm_card.address(peer)))?;
        let mut card = bytemuck::bytes_of(&shm.address()).to_vec();
        let (mut network, mut transport) = (None, Transport::Shm);
        if forced || !one_host {
            let own = Arc::new(std::sync::OnceLock::new());
            let identity = || Identity {
                rank,
                size: hosts.len(),
                one_machine: launcher.one_machine(),
                directory: network_directory(launcher.clone(), own.clone()),
            };
            let (backend, kind) = open_network(settings, identity)?;
            card.push(*own.get_or_init(|| kind as u8));
            card.extend(backend.address());
            (network, transport) = (Some(backend), kind);
        }
        launcher.exchange(&card)?;
        if let Some(network) = &mut network {
            network.start(launcher.secret())?;
        }
        let (heap, regions, events) = (shm.heap().clone(), Regions::default(), Default::default());
        let network_capabilities = network.as_ref().map(|network| network.capabilities());
        Ok(Self {
            rank,
            hosts,
            shm: Some(shm),
            network_capabilities,
            network,
            transport,
            forced,
            heap,
            regions,
            events,
        })
    }

    /// A fabric of one started backend, which reaches every rank, this one included.
    pub fn over(backend: Box<dyn Backend>, rank: Rank, hosts: Arc<[u32]>) -> Self {
        Self {
            rank,
            hosts,
            shm: None,
            network_capabilities: Some(backend.capabilities()),
            network: Some(backend),
            transport: Transport::Auto,
            forced: true,
            heap: Heap::private(),
            regions: Regions::default(),
            events: Default::default(),
        }
    }

    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The host of each rank.
    pub fn hosts(&self) -> &Arc<[u32]> {
        &self.hosts
    }

    pub fn heap(&self) -> &Arc<Heap> {
        &self.heap
    }

    pub fn next_cells(&self) -> Arc<NextCells> {
        self.shm.as_ref().map_or_else(Arc::default, Shm::next_cells)
    }

    /// Whether `from` reaches `to` by shared memory. Every rank gives the same answer.
    #[inline]
    pub fn shares_memory(&self, from: Rank, to: Rank) -> bool {
        self.shm.is_some() && (from == to || !self.forced && self.hosts[from.index()] == self.hosts[to.index()])
    }

    /// The transport that reaches a peer.
    pub fn transport(&self, peer: Rank) -> Transport {
        if self.shares_memory(self.rank, peer) { Transport::Shm } else { self.transport }
    }

    /// The network backend, to ask what it can do.
    #[inline]
    pub fn network(&self) -> Option<&dyn Backend> {
        self.network.as_deref()
    }

    /// What the endpoint to a peer can do. Asking does not connect it.
    #[inline]
    pub fn capabilities(&self, peer: Rank) -> &Capabilities {
        match &self.network_capabilities {
            Some(network) if !self.shares_memory(self.rank, peer) => network,
            _ => &const { Capabilities::mapped(shm::MAX_MESSAGE) },
        }
    }

    /// What the network's endpoints can do, if the job has any.
    #[inline]
    pub fn network_capabilities(&self) -> Option<&Capabilities> {
        self.network_capabilities.as_ref()
    }

    /// The lane to a peer: its route, or the network whatever the route.
    pub fn lane(&mut self, peer: Rank, network: bool) -> Result<Lane> {
        let shared = !network && self.shares_memory(self.rank, peer);
        match &mut self.shm {
            Some(shm) if shared => shm.connect(peer).map(Lane::Shm),
            _ => Ok(Lane::Network),
        }
    }

    /// The address in this process of library memory of a rank on this host, whatever the route to it.
    pub fn map(&mut self, peer: Rank, remote: &Remote, len: usize) -> Result<Option<*mut u8>> {
        match &mut self.shm {
            Some(shm) if self.hosts[peer.index()] == self.hosts[self.rank.index()] => {
                let id = shm.connect(peer)?;
                shm.map(id, remote, len)
            }
            _ => Ok(None),
        }
    }

    /// Registers memory, with the network backend too if `network` is set and there is one.
    ///
    /// # Safety
    /// The memory stays valid for `access` until it is deregistered.
    pub unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access, network: bool) -> Result<Region> {
        let (key, network) = match &mut self.network {
            // SAFETY: by this function's contract.
            Some(backend) if network && len > 0 => unsafe { backend.register(base, len, access)? },
            _ => (LocalKey::NONE, RemoteKey::NONE),
        };
        let (software, shared) = match access {
            Access::Source => (RemoteKey::NONE, None),
            // SAFETY: by this function's contract.
            Access::Target => (unsafe { self.regions.insert(base, len) }, self.heap.offset_of(base, len)),
        };
        let shared = shared.unwrap_or(Remote::PRIVATE);
        let remote = Remote { base: base.expose_provenance() as u64, offset: 0, network, software, shared };
        Ok(Region { local: Local { ptr: base, len, key }, remote })
    }

    /// Ends a registration that no pending operation of this rank uses.
    pub fn deregister(&mut self, region: Region) {
        if let Some(network) = self.network.as_mut().filter(|_| region.local.key != LocalKey::NONE) {
            network.deregister(region.local.key);
        }
        if region.remote.software != RemoteKey::NONE {
            self.regions.remove(region.remote.software);
        }
    }

    /// Whether a write of `len` bytes to a peer can, and should, go to [`Remote::PLACED`].
    #[inline]
    pub fn places(&self, peer: Rank, len: usize, has_to_wait: bool) -> bool {
        peer != self.rank
            && match self.shares_memory(self.rank, peer) {
                true => shm::places(len, has_to_wait),
                false => self.capabilities(peer).places_from.is_some_and(|least| len >= least),
            }
    }

    /// See [`Backend::place`].
    pub fn place(&mut self, lane: Lane, peer: Rank, region: &Region) {
        match (lane, &mut self.shm, &mut self.network) {
            (Lane::Shm(id), Some(shm), _) => shm.place(id, region.remote.software),
            (_, _, Some(network)) => network.place(peer, &region.remote),
            _ => {}
        }
    }

    /// # Safety
    /// See [`Op`].
    #[inline(always)]
    pub unsafe fn post(&mut self, lane: Lane, peer: Rank, op: &Op<'_>, serial: u64) -> Result<Posted> {
        // SAFETY: by this function's contract.
        unsafe {
            match (lane, &mut self.shm, &mut self.network) {
                (Lane::Shm(id), Some(shm), _) => shm.post(id, op, serial),
                // The copy keeps the operation out of memory on the path above.
                (_, _, Some(network)) => network.post(peer, &{ *op }, serial),
                _ => Err(error!(Internal, "no network reaches {peer}")),
            }
        }
    }

    #[inline]
    pub fn push(&mut self) {
        if let Some(network) = &mut self.network {
            network.push(&mut self.events[1]);
        }
    }

    /// Polls shared memory; the messages found then come from [`Fabric::receive_local`].
    #[inline(always)]
    pub fn poll_local(&mut self) {
        if let Some(shm) = &mut self.shm {
            shm.poll(&self.regions, &mut self.events[0]);
        }
    }

    #[inline(always)]
    pub fn receive_local(&mut self) -> Option<Message> {
        self.shm.as_mut()?.receive(&self.regions, &mut self.events[0])
    }

    /// Polls the network, if there is one; the messages found then come from [`Fabric::receive_network`].
    #[inline]
    pub fn poll_network(&mut self) -> bool {
        self.network.as_mut().map(|network| network.poll(&self.regions, &mut self.events[1])).is_some()
    }

    #[inline]
    pub fn receive_network(&mut self) -> Option<Message> {
        self.network.as_mut()?.receive(&self.regions, &mut self.events[1])
    }

    /// What shared memory or the network has reported.
    #[inline]
    pub fn events(&mut self, network: bool) -> &mut Events {
        &mut self.events[usize::from(network)]
    }

    pub fn is_busy(&self) -> bool {
        self.shm.as_ref().is_some_and(Shm::is_busy) || self.network().is_some_and(Backend::is_busy)
    }

    /// Names the peers that must poll before something here can move.
    pub fn awaited(&self, visit: &mut dyn FnMut(Rank)) {
        self.shm.iter().for_each(|shm| shm.awaited(visit));
        self.network.iter().for_each(|network| network.awaited(visit));
    }

    /// Names the peers that have yet to carry out something that is complete here.
    pub fn lagging(&self, visit: &mut dyn FnMut(Rank)) {
        self.shm.iter().for_each(|shm| shm.lagging(visit));
    }

    pub fn wake_peer(&mut self, peer: Rank) {
        match (self.lane(peer, false), &mut self.shm, &mut self.network) {
            (Ok(Lane::Shm(id)), Some(shm), _) => shm.wake_peer(id),
            (Ok(_), _, Some(network)) => network.wake_peer(peer),
            _ => {}
        }
    }

    #[inline(always)]
    pub fn local_peer(&mut self, lane: Lane) -> Option<shm::LocalPeer<'_>> {
        let Lane::Shm(id) = lane else { return None };
        Some(self.shm.as_mut()?.local_peer(id))
    }

    /// Rings a rank of this host that has asked for it with [`Fabric::arm_wake_up`].
    #[inline]
    pub fn signal_waiter(&self, lane: Lane) {
        if let (Lane::Shm(id), Some(shm)) = (lane, &self.shm) {
            shm.signal_waiter(id);
        }
    }

    /// Spends a moment on a long write that a rank of this host is making to this one, or else on preparing
    /// this rank's next copies. True if there was such a write.
    #[inline]
    pub fn help(&mut self) -> bool {
        self.shm.as_mut().is_some_and(|shm| shm.help(&self.regions))
    }

    /// Tells the ranks of this host whether a thread is polling without pause.
    #[inline]
    pub fn set_polling(&mut self, attended: bool) {
        if let Some(shm) = &mut self.shm {
            shm.set_polling(attended);
        }
    }

    /// Asks the ranks of this host to ring for the next thing that they post, or no longer.
    pub fn arm_wake_up(&self, asleep: bool) {
        if let Some(shm) = &self.shm {
            shm.arm_wake_up(asleep);
        }
    }

    /// Hands out the doorbells, once. They are dropped before the fabric.
    pub fn wake_sources(&mut self) -> Vec<Box<dyn WakeSource>> {
        self.shm
            .iter()
            .flat_map(Shm::wake_sources)
            .chain(self.network.as_mut().and_then(|network| network.wake_source()))
            .collect()
    }

    /// What this host's kernel knows of a peer.
    pub fn life(&mut self, peer: Rank) -> shm::Life {
        self.shm.as_mut().map_or(shm::Life::Unknown, |shm| shm.life(peer))
    }

    /// Does what is due about once a second. See [`Backend::probe`].
    pub fn probe(&mut self, silent: &[Rank]) {
        self.shm.iter().for_each(Shm::serve_requests);
        if let Some(network) = &mut self.network {
            network.probe(silent, &mut self.events[1]);
        }
    }

    /// Afterwards the peer reaches no memory of this rank but the library's.
    pub fn disconnect(&mut self, peer: Rank) {
        self.shm.iter_mut().for_each(|shm| shm.disconnect(peer));
        self.network.iter_mut().for_each(|network| network.disconnect(peer));
    }

    /// Closes the network, after which no peer on it reaches this rank's memory.
    pub fn close(&mut self) {
        self.network = None;
    }
}

fn network_directory(launcher: Arc<dyn Launcher>, own: Arc<std::sync::OnceLock<u8>>) -> Directory {
    Box::new(move |peer| match super::split::<shm::Card>(&launcher.address(peer)?)?.1.split_first() {
        Some((kind, card)) if Some(kind) == own.get() => Ok(card.to_vec()),
        _ => Err(error!(Transport, "{peer} opened another transport than this rank; name one with `--transport`")),
    })
}
