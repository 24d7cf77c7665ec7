//! The [`Backend`] interface on libfabric: posting, polling, and the loss of peers.

// The interface has two unsafe methods, which only pass their contracts on.
#![allow(unsafe_code)]

#[cfg(test)]
mod tests;

use super::{
    choice::{self, Choice, Chooser},
    devices::{self, Device},
    endpoint::Endpoint,
    family::Family,
    library::Library,
    liveness::Liveness,
    network::Network,
    packet::Packet,
    peer::{Peer, Stop},
    peers::Peers,
    plan::Plan,
    provider::Provider,
    transfer::{Native, Payload, Purpose, Transfer},
    wire::{Header, MAX_RANKS, Tags},
};
use crate::{
    Error, Rank, Result,
    bootstrap::reserve_standard_descriptors,
    config::{Settings, Transport},
    error::{ensure, error},
    fabric::{
        Access, Backend, Capabilities, Events, Identity, LocalKey, Message, Op, Posted, Regions, Registrar, Remote,
        RemoteKey, WakeSource,
        lent::{LentOp, LentRegions},
        split,
    },
};
use rustix::net::SocketType;
use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

/// How long to wait for a transfer to end by itself, before it is stopped by force.
const GRACE: Duration = Duration::from_millis(200);

/// How long to wait for a transfer that is bound to end: one whose connection is broken, or a read from a lost peer, which
/// a NIC gives up after its retries.
const LONG_GRACE: Duration = Duration::from_secs(10);

/// How long RxM is polled for late credits, once the peers have sent their last messages.
const SILENCE: Duration = Duration::from_millis(20);

/// A poll may accept a connection, which gets the lowest free descriptor. If the program has closed descriptor 1 or 2, its
/// output would then go to a peer. Programs close those soon after joining, so they are checked and reopened before each
/// of this many first polls, and afterwards at each probe.
const GUARDED_POLLS: u32 = 512;

/// The libfabric backend.
pub struct Ofi {
    network: Network,
    peers: Peers,
    provider: Provider,
    /// The memory that peers' payloads may reach.
    targets: LentRegions,
    /// The length from which a write or a read is a payload.
    zero_copy_from: usize,
    /// The packet that is being applied. It holds the message that the engine has last been given.
    current: Option<(Rank, Packet)>,
    /// Peers whose packet was suspended, and can be applied further now.
    resumable: VecDeque<Rank>,
    /// Peers whose packet found the provider full. They become resumable at the next poll.
    postponed: Vec<Rank>,
    /// Completions that the engine has not been told of yet.
    completed: Vec<(Rank, u64)>,
    /// A piece has completed since the last poll.
    has_moved: bool,
    /// The probes of silent peers, and how long their hosts may fail to answer.
    probes: BTreeMap<Rank, Liveness>,
    host_timeout: Duration,
    /// The polls that are still to be guarded; see [`GUARDED_POLLS`].
    guarded_polls: u32,
    /// See [`Identity::is_link`].
    is_link: bool,
}

/// Opens the provider that the settings name, or else TCP, on the best interface.
pub fn open(settings: &Settings, identity: Identity) -> Result<Ofi> {
    // TCP never looks at devices.
    let devices = if settings.transport == Transport::Tcp { Vec::new() } else { devices::devices(&settings.ofi.sysfs) };
    open_chosen(settings, identity, &devices, |chooser| chooser.by_settings())
}

/// Opens the provider for an EFA, Slingshot or Omni-Path NIC. `None` means that the host has none that the settings allow.
pub fn open_for_device(settings: &Settings, identity: Identity) -> Option<Result<Ofi>> {
    let devices = devices::devices(&settings.ofi.sysfs);
    let (device, provider) = choice::for_device(settings, &devices)?;
    let opened = open_chosen(settings, identity, &devices, |chooser| chooser.by_name(Some(provider)));
    Some(opened.map_err(|cause| Error::new(cause.kind(), format_args!("{} cannot be used: {cause}", device.name))))
}

fn open_chosen(
    settings: &Settings,
    identity: Identity,
    devices: &[Device],
    choose: impl FnOnce(Chooser<'_>) -> Result<Choice>,
) -> Result<Ofi> {
    let Identity { size, one_machine, local, is_link, .. } = identity;
    ensure!(size <= MAX_RANKS, Unsupported, "libfabric jobs have at most {MAX_RANKS} ranks, not {size}");
    let library = Library::get(settings, size)?;
    let choice = choose(Chooser { library, settings, devices, one_machine, turn: local.index })?;
    let zero_copy_from = choice::zero_copy_from(&choice.offer.provider, settings);
    Ok(Ofi {
        network: Network::open(&choice, &settings.ofi, identity)?,
        peers: Peers::new(size),
        provider: choice.offer.provider,
        targets: LentRegions::default(),
        zero_copy_from,
        current: None,
        resumable: VecDeque::new(),
        postponed: Vec::new(),
        completed: Vec::new(),
        has_moved: false,
        probes: BTreeMap::new(),
        guarded_polls: GUARDED_POLLS,
        is_link,
        host_timeout: Duration::from_secs_f64(settings.ofi.host_timeout_seconds),
    })
}

impl Ofi {
    pub fn provider(&self) -> &Provider {
        &self.provider
    }

    /// Lets the provider progress, and handles its completions.
    #[inline(always)]
    fn poll_provider(&mut self) {
        let Self { network, peers, resumable, completed, .. } = self;
        network.has_sent = false;
        let has_failure = network.endpoint.poll(
            #[inline(always)]
            |transfer, len| match transfer {
                Transfer::Receive(packet) => {
                    network.receives -= 1;
                    network.arrived.push_back(packet);
                }
                Transfer::Native(transfer) => network.finished.push((transfer, len)),
                Transfer::Unawaited(packet) => network.buffers.give(packet),
                Transfer::Send(rank, packet) => {
                    network.buffers.give(packet);
                    network.in_flight -= 1;
                    peers.get(rank).complete_send();
                }
                Transfer::Payload(payload @ Payload { peer, bytes, purpose, .. }) => {
                    network.in_flight -= 1;
                    if payload.is_incoming() && len != bytes.len() {
                        return network
                            .failed
                            .push((peer, error!(Internal, "{peer} sent {len} bytes for {}", bytes.len())));
                    }
                    peers.get(peer).complete_payload(&payload, completed);
                    if let Purpose::PeerWrite(_) = purpose {
                        resumable.push_back(peer);
                    }
                }
            },
        );
        if !self.network.finished.is_empty() {
            self.finish_native();
        }
        if has_failure {
            self.network.take_failures();
        }
    }

    /// Handles the completions of a backend with a plan.
    #[inline(never)]
    fn finish_native(&mut self) {
        let network = &mut self.network;
        let mut finished = mem::take(&mut network.finished);
        for (mut transfer, len) in finished.drain(..) {
            match &mut transfer {
                Native::Receive(slot) => {
                    let (mut packet, bytes) = (network.buffers.take(), slot.bytes());
                    packet.fill(&bytes[..len.min(bytes.len())]);
                    network.arrived.push_back(packet);
                    network.receives -= 1;
                }
                Native::Send(peer, _) => {
                    network.in_flight -= 1;
                    self.peers.get(*peer).complete_send();
                }
                Native::Piece(piece) => {
                    network.in_flight -= 1;
                    self.has_moved = true;
                    self.peers.get(piece.peer).complete_piece(piece, &mut self.completed);
                }
                Native::Unawaited(_) | Native::Orphan(_) => {}
            }
            network.rma().recycle(transfer);
        }
        network.finished = finished;
    }

    /// Tells the engine of the completions and failures so far.
    #[inline(always)]
    fn report(&mut self, events: &mut Events) {
        if !self.completed.is_empty() || !self.network.failed.is_empty() {
            self.report_lists(events);
        }
    }

    #[inline(never)]
    fn report_lists(&mut self, events: &mut Events) {
        events.completed.append(&mut self.completed);
        while let Some((rank, error)) = self.network.failed.pop() {
            self.lose(rank, error, events);
        }
    }

    #[cold]
    fn lose(&mut self, rank: Rank, error: Error, events: &mut Events) {
        let peer = self.peers.get(rank);
        if !peer.is_lost() {
            peer.lose();
            events.failed.push((rank, error));
        }
    }

    /// The endpoint itself has failed. The next report tells the engine.
    #[cold]
    fn lose_all(&mut self, error: &Error) {
        self.network.failed.extend(self.peers.used.iter().map(|&rank| (rank, error.clone())));
    }

    /// Polls for at most `limit`, until `stuck` names no peer. Returns the one that it named last otherwise.
    #[cold]
    fn await_end(&mut self, limit: Duration, stuck: impl Fn(&Endpoint) -> Option<Rank>) -> Option<Rank> {
        let deadline = Instant::now() + limit;
        loop {
            self.poll_provider();
            match stuck(&self.network.endpoint) {
                Some(_) if Instant::now() < deadline => thread::yield_now(),
                outcome => return outcome,
            }
        }
    }

    /// Ends the transfers whose peers `stuck` names. libfabric cannot stop one that has begun. Over TCP that takes breaking
    /// the peer's connection. The last resort is to close the endpoint, which loses every peer.
    #[cold]
    fn stop(&mut self, mut limit: Duration, stuck: impl Fn(&Endpoint) -> Option<Rank>) {
        let mut broken = Vec::new();
        while let Some(peer) = self.await_end(limit, &stuck) {
            if !self.provider.uses_tcp() || broken.contains(&peer) {
                self.network.endpoint.close();
                self.network.in_flight = 0;
                let error =
                    error!(PeerLost, "all libfabric connections were closed to stop a long transfer with {peer}");
                return self.lose_all(&error);
            }
            broken.push(peer);
            limit = LONG_GRACE;
            self.peers.get(peer).outbox.break_connections(&mut self.network);
            self.network
                .failed
                .push((peer, error!(PeerLost, "the connection to {peer} was closed to stop a transfer")));
        }
    }

    #[cold]
    fn stop_payloads(&mut self, is_chosen: impl Fn(&Payload) -> bool) {
        self.network.endpoint.cancel(|it| matches!(it, Transfer::Payload(it) if it.is_incoming() && is_chosen(it)));
        self.stop(GRACE, |endpoint| endpoint.payloads().find(|payload| is_chosen(payload)).map(|it| it.peer));
    }

    /// Ends the pieces to a lost peer that use the caller's memory.
    #[cold]
    fn stop_pieces(&mut self, peer: Rank, plan: Plan) {
        // Over TCP this also ends the peer's writes to this rank, which nothing here shows.
        self.peers.get(peer).outbox.break_connections(&mut self.network);
        let any = |endpoint: &Endpoint| endpoint.lent_pieces().map(|(to, _)| to).find(|&to| to == peer);
        if !plan.offload {
            return self.stop(GRACE, any);
        }
        // A NIC takes the source of a write from pinned pages, so such a piece does no harm if it goes on.
        self.await_end(GRACE, any);
        self.stop(LONG_GRACE, |endpoint| {
            endpoint.lent_pieces().find(|&(to, bytes)| to == peer && bytes.is_writable()).map(|_| peer)
        });
    }

    /// The next packet that can be applied, from any peer. Packets from outside the job are dropped.
    #[inline(always)]
    fn next_packet(&mut self, events: &mut Events) -> Option<(Rank, Packet)> {
        while let Some(rank) = self.resumable.pop_front() {
            if let Some(packet) = self.peers.get(rank).next_packet() {
                return Some((rank, packet));
            }
        }
        while let Some(packet) = self.network.arrived.pop_front() {
            let header = split::<Header>(packet.bytes()).ok().map(|(header, _)| header);
            let is_ours = |header: &Header| {
                header.secret == self.network.secret && header.from.index() < self.network.identity.size
            };
            let Some(header) = header.filter(is_ours) else {
                self.network.buffers.give(packet);
                continue;
            };
            let peer = self.peers.get(header.from);
            peer.outbox.take_credit(header.consumed);
            peer.outbox.peer_source_port = header.source_port;
            if peer.is_lost() || !packet.has_frames() {
                self.network.buffers.give(packet);
                continue;
            }
            if peer.inbox.is_next(header.sequence) {
                return Some((header.from, packet));
            }
            match peer.inbox.insert(header.sequence, packet).map(|()| peer.next_packet()) {
                Ok(Some(packet)) => return Some((header.from, packet)),
                Ok(None) => {}
                Err(error) => self.lose(header.from, error, events),
            }
        }
        None
    }

    /// Applies packets up to their next message.
    #[inline(never)]
    fn apply(&mut self, regions: &Regions, events: &mut Events) -> Option<Message> {
        let has_delivered = self.current.is_some();
        loop {
            let (rank, mut packet) = self.current.take().or_else(|| self.next_packet(events))?;
            let peer = self.peers.get(rank);
            if peer.is_lost() {
                continue;
            }
            match peer.apply(&mut self.network, &mut packet, regions, &self.targets, events) {
                Ok(Stop::Message(bytes)) => {
                    self.current = Some((rank, packet));
                    return Some(Message { from: rank, bytes });
                }
                Ok(Stop::End) => {
                    self.network.buffers.give(packet);
                    self.current = peer.next_packet().map(|next| (rank, next));
                }
                Ok(Stop::Payload) => peer.inbox.suspend(packet),
                Ok(Stop::Full) => {
                    peer.inbox.suspend(packet);
                    self.postponed.push(rank);
                }
                Err(error) => {
                    self.lose(rank, error, events);
                    continue;
                }
            }
            if !peer.has_output() && !peer.outbox.owes_credit() {
                continue;
            }
            // Replies are sent at once, unless the protocols have a message or a completion to handle, or more has arrived.
            // Their answers can then share the packet.
            let is_alone = !has_delivered && events.completed.is_empty() && self.network.arrived.is_empty();
            let resumed = peer.resume(&mut self.network, regions, events);
            match resumed.and_then(|()| if is_alone { peer.outbox.flush(&mut self.network) } else { Ok(()) }) {
                Ok(()) => _ = self.peers.schedule(rank),
                Err(error) => self.lose(rank, error, events),
            }
        }
    }

    #[inline(never)]
    fn flush_outboxes(&mut self) {
        let mut next = 0;
        while let Some(&rank) = self.peers.to_push.get(next) {
            let peer = self.peers.get(rank);
            if let Err(error) = peer.outbox.flush(&mut self.network) {
                self.network.failed.push((rank, error));
            }
            peer.is_on_push_list = peer.has_output() || peer.outbox.owes_credit();
            match peer.is_on_push_list {
                true => next += 1,
                false => _ = self.peers.to_push.swap_remove(next),
            }
        }
        // Most sends complete at once. Seeing that now keeps the engine from waking its progress thread for them.
        if self.network.has_sent {
            self.poll_provider();
        }
    }

    /// Continues what has waited for room.
    #[inline(never)]
    fn resume(&mut self, regions: &Regions, events: &mut Events) {
        self.resumable.extend(self.postponed.drain(..));
        for &rank in &self.peers.to_push {
            if let Some(peer) = &mut self.peers.table[rank.index()]
                && let Err(error) = peer.resume(&mut self.network, regions, events)
            {
                self.network.failed.push((rank, error));
            }
        }
    }
}

impl Drop for Ofi {
    fn drop(&mut self) {
        // RxM frees a closing connection before it handles the completions that are queued for it, so a peer's last
        // credit can crash the close. Only its connections over verbs have credits.
        let endpoint = &mut self.network.endpoint;
        let has_lent = endpoint.payloads().next().is_some() || endpoint.has_lent_pieces();
        if Family::of(&self.provider.name) != Family::Verbs || has_lent {
            return;
        }
        if self.is_link {
            endpoint.await_silence(SILENCE);
        } else {
            // Leaving the endpoint open is safe, since it holds only the backend's own buffers.
            endpoint.abandon();
            mem::forget(self.network.rma.take());
        }
    }
}

impl Backend for Ofi {
    fn address(&self) -> Vec<u8> {
        self.network.address.encode()
    }

    fn start(&mut self, secret: u128) -> Result<()> {
        self.network.secret = secret.to_le_bytes();
        self.network.tags = Tags::new(secret, self.network.endpoint.tag_mask);
        self.network.wake_socket.filter(self.network.secret)?;
        self.network.post_receives()
    }

    fn capabilities(&self) -> Capabilities {
        choice::capabilities(self.network.plan(), self.zero_copy_from)
    }

    fn registrar(&self) -> Option<Arc<dyn Registrar>> {
        self.network.rma.as_ref().map(|rma| rma.registry.clone() as _)
    }

    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)> {
        if let Some(rma) = &self.network.rma {
            // SAFETY: by this function's contract.
            return unsafe { rma.registry.register(base, len, access) };
        }
        let key = match access {
            Access::Source => RemoteKey::NONE,
            // SAFETY: the caller keeps the memory mapped until `deregister`, which also stops the payloads in it.
            Access::Target => unsafe { self.targets.insert(base, len) },
        };
        Ok((LocalKey(key.0), key))
    }

    fn deregister(&mut self, key: LocalKey) {
        if let Some(rma) = &self.network.rma {
            return rma.registry.deregister(key);
        }
        if key == LocalKey::NONE {
            return;
        }
        let key = RemoteKey(key.0);
        self.targets.remove(key);
        let uses = |payload: &Payload| [Purpose::PeerWrite(key), Purpose::PeerRead(key)].contains(&payload.purpose);
        for &rank in &self.peers.to_push {
            let Some(peer) = &mut self.peers.table[rank.index()] else { continue };
            if peer.outbox.ready.iter().any(uses) {
                peer.outbox.ready.retain(|payload| !uses(payload));
                self.network.failed.push((rank, error!(Internal, "{rank} reads memory that is no longer registered")));
            }
        }
        if self.network.endpoint.payloads().any(uses) {
            self.stop_payloads(uses);
        }
    }

    fn place(&mut self, peer: Rank, region: &Remote) {
        self.peers.get(peer).place(region);
    }

    #[inline]
    unsafe fn post(&mut self, peer: Rank, op: &Op<'_>, sequence: u64) -> Result<Posted> {
        let state = self.peers.schedule(peer);
        ensure!(!state.is_lost(), PeerLost, "{peer} is lost");
        // SAFETY: the caller lends the operation's memory until the operation is complete or its peer is disconnected.
        let op = unsafe { LentOp::new(op) };
        match self.network.rma {
            None => state.post(&mut self.network, op, sequence, self.zero_copy_from),
            Some(_) => state.post_native(&mut self.network, op, sequence),
        }
    }

    #[inline]
    fn push(&mut self, events: &mut Events) {
        if !self.peers.to_push.is_empty() || self.network.has_sent {
            self.flush_outboxes();
        }
        self.report(events);
    }

    fn poll(&mut self, regions: &Regions, events: &mut Events) {
        if self.guarded_polls > 0 {
            self.guarded_polls -= 1;
            reserve_standard_descriptors();
        }
        if self.network.lacks_receives()
            && let Err(error) = self.network.post_receives()
        {
            self.lose_all(&error);
        }
        if self.network.arrived.is_empty() {
            self.poll_provider();
        }
        events.served |= self.network.is_moving() | mem::take(&mut self.has_moved);
        if !self.postponed.is_empty() || !self.peers.to_push.is_empty() {
            self.resume(regions, events);
        }
        self.report(events);
    }

    #[inline]
    fn receive(&mut self, regions: &Regions, events: &mut Events) -> Option<Message> {
        let has_input = self.current.is_some() || !self.network.arrived.is_empty() || !self.resumable.is_empty();
        if has_input { self.apply(regions, events) } else { None }
    }

    #[inline]
    fn devices(&self) -> Vec<String> {
        vec![self.provider.interface.clone()]
    }

    fn is_busy(&self) -> bool {
        self.network.in_flight > 0
            || !(self.network.arrived.is_empty() && self.resumable.is_empty() && self.postponed.is_empty())
            || !(self.completed.is_empty() && self.network.failed.is_empty())
            || self.peers.among(&self.peers.to_push).any(Peer::has_output)
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank)) {
        self.peers.among(&self.peers.used).filter(|peer| peer.is_awaited()).for_each(|peer| visit(peer.outbox.rank));
    }

    fn probe(&mut self, silent: &[Rank], events: &mut Events) {
        reserve_standard_descriptors();
        self.probes.retain(|rank, _| silent.binary_search(rank).is_ok());
        for &rank in silent {
            let Ok(route) = self.peers.get(rank).outbox.route(&mut self.network) else { continue };
            let probe = self.probes.entry(rank).or_insert_with(|| match route.listener {
                Some(listener) => Liveness::new(listener, SocketType::STREAM),
                None => Liveness::new(route.wake, SocketType::DGRAM),
            });
            if let Err(error) = probe.check(rank, self.host_timeout) {
                self.lose(rank, error, events);
            }
        }
    }

    fn wake_peer(&mut self, peer: Rank) {
        let state = self.peers.get(peer);
        // A peer that cannot be found fails when something is posted to it.
        if !state.is_lost()
            && let Ok(route) = state.outbox.route(&mut self.network)
        {
            self.network.wake_socket.wake_peer(route.wake, self.network.secret);
        }
    }

    fn wake_source(&mut self) -> Option<Box<dyn WakeSource>> {
        Some(Box::new(self.network.wake_socket.clone()))
    }

    fn disconnect(&mut self, peer: Rank) {
        self.peers.get(peer).lose();
        match self.network.plan() {
            None => self.stop_payloads(|payload| payload.peer == peer),
            Some(plan) => self.stop_pieces(peer, plan),
        }
        self.network.in_flight -= self.network.endpoint.write_off(peer);
        self.completed.retain(|&(rank, _)| rank != peer);
    }
}
