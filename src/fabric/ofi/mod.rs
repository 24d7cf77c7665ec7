//! The libfabric backend: one reliable endpoint, on any provider that has tagged messages.
//!
//! - All that is posted to a peer between two pushes becomes frames of one **packet**, which is one send. The peer
//!   applies the frames in order, as [`super::software`] says.
//! - A long write or read is a frame that names a place and a tag, and a **payload** that travels under that tag,
//!   straight from and into its places. The frames behind a long write wait until its payload has landed.
//! - Packets are numbered, since providers complete large and small receives in any order, and **credited**, since
//!   some buffer whatever arrives.
//! - Rings are UDP datagrams, so data wakes nobody.
//!
//! The provider is never given memory that peers can reach: the target checks each access itself.

mod bell;
mod congestion;
mod endpoint;
mod environment;
mod format;
mod link;
mod liveness;
mod outbox;
mod packet;
mod peer;
mod peers;
mod provider;
#[cfg(test)]
mod tests;

pub use provider::{Probe, Provider, probe};

use super::{
    Access, Backend, Capabilities, Events, Identity, LocalKey, Message, Op, Posted, Regions, Remote, RemoteKey,
    WakeSource, split,
};
use crate::{
    Error, Rank, Result,
    bootstrap::reserve_standard_descriptors,
    config::Settings,
    error::{ensure, error},
};
use bell::Bell;
use congestion::Congestion;
use endpoint::Endpoint;
use format::{Card, Header, MAX_MESSAGE, MAX_PACKET, MAX_RANKS, Tags};
use link::{Link, Payload, Purpose, Transfer};
use liveness::Liveness;
use packet::Packet;
use peer::{Peer, Stop};
use peers::Peers;
use provider::Choice;
use rustix::net::SocketType;
use std::{
    collections::{BTreeMap, VecDeque},
    thread,
    time::{Duration, Instant},
};

/// How long a transfer that must stop may take to end by itself, before the endpoint is closed on it.
const GRACE: Duration = Duration::from_millis(200);

/// The length from which a payload is faster over sockets than a copy into a packet.
const ZERO_COPY_FROM: usize = 64 << 10;

/// A poll may accept a connection, on the lowest free descriptor. Programs that close their output do so soon after joining,
/// so the standard descriptors are reserved before this many first polls, and then once a second.
const GUARDED_POLLS: u32 = 512;

/// The libfabric backend.
pub struct Ofi {
    link: Link,
    peers: Peers,
    provider: Provider,
    /// The memory that peers' payloads may reach.
    targets: Regions,
    /// The length from which a write or a read is a payload.
    long: usize,
    /// The packet that is being applied. It holds the message that the engine has last been given.
    current: Option<(Rank, Packet)>,
    /// Peers whose suspended packet can go on.
    resumable: VecDeque<Rank>,
    /// Peers whose suspended packet goes on after the next poll.
    postponed: Vec<Rank>,
    /// Completions that the engine has yet to hear of.
    completed: Vec<(Rank, u64)>,
    /// The probes of silent peers, and how long their hosts may fail to answer.
    probes: BTreeMap<Rank, Liveness>,
    host_timeout: Duration,
    /// The polls that are still to be guarded; see [`GUARDED_POLLS`].
    guarded_polls: u32,
}

/// Opens the provider that the settings name, on the best interface.
pub fn open(settings: &Settings, identity: Identity) -> Result<Ofi> {
    let size = identity.size;
    ensure!(size <= MAX_RANKS, Unsupported, "libfabric jobs have at most {MAX_RANKS} ranks, not {size}");
    let (choice, endpoint) = environment::with_defaults(size, || {
        let choice = Choice::new(settings, identity.one_machine)?;
        Endpoint::open(&choice, size).map(|endpoint| (choice, endpoint))
    })?;
    let provider = choice.provider.clone();
    let suffices = endpoint.max_transfer >= MAX_PACKET && endpoint.tag_mask >= Tags::NEEDED;
    ensure!(suffices, Transport, "the messages or the tags of the provider {} are too short", provider.name);
    let (bell, address) = Bell::open(choice.ring_address(identity.one_machine)?)?;
    log::debug!("libfabric provider {} on {}, rings at {address}", provider.name, provider.interface);
    if address.ip().is_loopback() && !identity.one_machine && settings.ofi.interface.is_none() {
        log::warn!("libfabric listens on loopback, which no other host reaches; bring up another interface");
    }
    let card = Card { provider: provider.name.clone(), name: endpoint.name()?, bell: address };
    let congestion = match card.listener().filter(|_| provider.uses_sockets()) {
        Some(listener) => Congestion::choose(&settings.ofi.congestion_control, listener)?,
        None => None,
    };
    // A provider that registers memory fails a transfer in a mapped file or beyond the memlock limit, and cannot repeat it.
    let usual = if provider.uses_sockets() { ZERO_COPY_FROM } else { usize::MAX };
    let long = settings.ofi.zero_copy_from.map_or(usual, |len| len.0);
    let link = Link {
        card,
        congestion,
        endpoint,
        bell,
        identity,
        secret: [0; 16],
        tags: Tags::default(),
        buffers: Default::default(),
        arrived: VecDeque::new(),
        listening: 0,
        in_flight: 0,
        has_sent: false,
        moving_until: None,
        failed: Vec::new(),
    };
    Ok(Ofi {
        link,
        peers: Peers::new(size),
        provider,
        targets: Regions::default(),
        long,
        current: None,
        resumable: VecDeque::new(),
        postponed: Vec::new(),
        completed: Vec::new(),
        probes: BTreeMap::new(),
        guarded_polls: GUARDED_POLLS,
        host_timeout: Duration::from_secs_f64(settings.ofi.host_timeout_seconds),
    })
}

impl Ofi {
    /// The provider and the interface in use.
    pub fn provider(&self) -> &Provider {
        &self.provider
    }

    /// Lets the provider work, and books what it has finished.
    #[inline(always)]
    fn reap(&mut self) {
        let Self { link, peers, resumable, completed, .. } = self;
        link.has_sent = false;
        let has_failure = link.endpoint.reap(
            #[inline(always)]
            |transfer, len| match transfer {
                Transfer::Listen(mut packet) => {
                    link.listening -= 1;
                    // SAFETY: the provider has filled that much of the room.
                    unsafe { packet.set_len(len) };
                    link.arrived.push_back(packet);
                }
                Transfer::Credit(packet) => link.buffers.give(packet),
                Transfer::Packet(rank, packet) => {
                    link.buffers.give(packet);
                    link.in_flight -= 1;
                    peers.get(rank).note_sent();
                }
                Transfer::Sent(rank, payload) => {
                    link.in_flight -= 1;
                    peers.get(rank).finish(payload.purpose, false, completed);
                }
                Transfer::Received(rank, payload) => {
                    link.in_flight -= 1;
                    if len != payload.bytes.len {
                        let error = error!(Internal, "{rank} sent {len} bytes for {}", payload.bytes.len);
                        return link.failed.push((rank, error));
                    }
                    peers.get(rank).finish(payload.purpose, true, completed);
                    if let Purpose::Landing(_) = payload.purpose {
                        resumable.push_back(rank);
                    }
                }
            },
        );
        if has_failure {
            self.link.book_failures();
        }
    }

    /// Tells the engine what has been booked.
    #[inline(always)]
    fn report(&mut self, events: &mut Events) {
        if !self.completed.is_empty() || !self.link.failed.is_empty() {
            self.report_lists(events);
        }
    }

    #[inline(never)]
    fn report_lists(&mut self, events: &mut Events) {
        events.completed.append(&mut self.completed);
        while let Some((rank, error)) = self.link.failed.pop() {
            self.fail(rank, error, events);
        }
    }

    #[cold]
    fn fail(&mut self, rank: Rank, error: Error, events: &mut Events) {
        if self.forget(rank) {
            events.failed.push((rank, error));
        }
    }

    /// Drops all that is held for a peer, and says whether it was in use until now.
    fn forget(&mut self, rank: Rank) -> bool {
        let peer = self.peers.get(rank);
        let (listed, was_lost) = (peer.listed, peer.lost);
        *peer = Peer::new(rank);
        (peer.listed, peer.lost) = (listed, true);
        !was_lost
    }

    /// Ends the chosen payloads. A provider need not be able to stop one that has begun, so the last resort is to close
    /// the endpoint, which loses every peer.
    #[cold]
    fn stop_payloads(&mut self, chosen: impl Fn(Rank, &Payload) -> bool) {
        let is_chosen = |transfer: &Transfer| transfer.payload().is_some_and(|(rank, payload)| chosen(rank, payload));
        self.link.endpoint.cancel(|transfer| matches!(transfer, Transfer::Received(..)) && is_chosen(transfer));
        let deadline = Instant::now() + GRACE;
        let stuck = loop {
            self.reap();
            let stuck = self.link.endpoint.notes().find(|transfer| is_chosen(transfer));
            match stuck.and_then(Transfer::payload) {
                None => return,
                Some((rank, _)) if Instant::now() > deadline => break rank,
                Some(_) => thread::yield_now(),
            }
        };
        self.link.endpoint.close();
        self.link.in_flight = 0;
        let error = error!(PeerLost, "all libfabric connections were closed to stop a long transfer with {stuck}");
        self.link.failed.extend(self.peers.used.iter().map(|&rank| (rank, error.clone())));
    }

    /// The next packet whose turn it is.
    #[inline(always)]
    fn next_packet(&mut self, events: &mut Events) -> Option<(Rank, Packet)> {
        while let Some(rank) = self.resumable.pop_front() {
            if let Some(packet) = self.peers.get(rank).resume() {
                return Some((rank, packet));
            }
        }
        while let Some(packet) = self.link.arrived.pop_front() {
            let header = split::<Header>(packet.bytes()).ok().map(|(header, _)| header);
            let is_ours =
                |header: &Header| header.secret == self.link.secret && header.from.index() < self.link.identity.size;
            let Some(header) = header.filter(is_ours) else {
                self.link.buffers.give(packet);
                continue;
            };
            let peer = self.peers.get(header.from);
            peer.outbox.take_credit(header.consumed);
            if peer.lost || !packet.has_frames() {
                self.link.buffers.give(packet);
                continue;
            }
            match peer.admit(header.sequence, packet) {
                Ok(Some(packet)) => return Some((header.from, packet)),
                Ok(None) => {}
                Err(error) => self.fail(header.from, error, events),
            }
        }
        None
    }

    #[inline(always)]
    fn has_input(&self) -> bool {
        self.current.is_some() || !self.link.arrived.is_empty() || !self.resumable.is_empty()
    }

    /// Applies packets up to their next message.
    #[inline(never)]
    fn apply(&mut self, regions: &Regions, events: &mut Events) -> Option<Message> {
        let has_delivered = self.current.is_some();
        loop {
            let (rank, mut packet) = self.current.take().or_else(|| self.next_packet(events))?;
            let peer = self.peers.get(rank);
            if peer.lost {
                continue;
            }
            match peer.apply(&mut self.link, &mut packet, [regions, &self.targets], events) {
                Ok(Stop::Message(bytes)) => {
                    self.current = Some((rank, packet));
                    return Some(Message { from: rank, bytes });
                }
                Ok(Stop::End) => {
                    self.link.buffers.give(packet);
                    self.current = peer.resume().map(|next| (rank, next));
                }
                Ok(Stop::Landing) => peer.suspend(packet),
                Ok(Stop::Full) => {
                    peer.suspend(packet);
                    self.postponed.push(rank);
                }
                Err(error) => {
                    self.fail(rank, error, events);
                    continue;
                }
            }
            if !peer.has_output() && !peer.outbox.owes_credit() {
                continue;
            }
            // Replies leave before the protocols have their turn, unless those have news that they may answer too.
            let is_alone = !has_delivered && events.completed.is_empty() && self.link.arrived.is_empty();
            let pumped = peer.pump(&mut self.link, regions, events);
            match pumped.and_then(|()| if is_alone { peer.outbox.flush(&mut self.link) } else { Ok(()) }) {
                Ok(()) => _ = self.peers.list(rank),
                Err(error) => self.fail(rank, error, events),
            }
        }
    }

    #[inline(never)]
    fn send_listed(&mut self) {
        let mut next = 0;
        while let Some(&rank) = self.peers.listed.get(next) {
            let peer = self.peers.get(rank);
            if let Err(error) = peer.outbox.flush(&mut self.link) {
                self.link.failed.push((rank, error));
            }
            peer.listed = peer.has_output() || peer.outbox.owes_credit();
            match peer.listed {
                true => next += 1,
                false => _ = self.peers.listed.swap_remove(next),
            }
        }
        // Most sends complete at once. To learn so now keeps the engine from handing them to its progress thread.
        if self.link.has_sent {
            self.reap();
        }
    }

    /// Goes on with what had to wait for room.
    #[inline(never)]
    fn pump(&mut self, regions: &Regions, events: &mut Events) {
        self.resumable.extend(self.postponed.drain(..));
        for &rank in &self.peers.listed {
            if let Some(peer) = &mut self.peers.table[rank.index()]
                && let Err(error) = peer.pump(&mut self.link, regions, events)
            {
                self.link.failed.push((rank, error));
            }
        }
    }
}

impl Drop for Ofi {
    fn drop(&mut self) {
        // RxM frees a closing connection before it handles the completions that are queued for it, so a peer's last
        // credit can crash the close. Without a payload the provider knows only buffers that the notes own.
        let endpoint = &mut self.link.endpoint;
        if self.provider.name.ends_with("ofi_rxm") && endpoint.notes().all(|transfer| transfer.payload().is_none()) {
            endpoint.abandon();
        }
    }
}

impl Backend for Ofi {
    fn address(&self) -> Vec<u8> {
        self.link.card.encode()
    }

    fn start(&mut self, secret: u128) -> Result<()> {
        self.link.secret = secret.to_le_bytes();
        self.link.tags = Tags::new(secret, self.link.endpoint.tag_mask);
        self.link.bell.guard(self.link.secret)?;
        self.link.listen()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::software(MAX_MESSAGE, Some(self.long.max(1)))
    }

    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)> {
        let key = match access {
            Access::Source => RemoteKey::NONE,
            // SAFETY: the caller keeps the memory mapped until `deregister` removes it.
            Access::Target => unsafe { self.targets.insert(base, len) },
        };
        Ok((LocalKey(key.0), key))
    }

    fn deregister(&mut self, key: LocalKey) {
        if key == LocalKey::NONE {
            return;
        }
        let key = RemoteKey(key.0);
        self.targets.remove(key);
        let uses = |payload: &Payload| [Purpose::Landing(key), Purpose::Reply(key)].contains(&payload.purpose);
        for &rank in &self.peers.listed {
            let Some(peer) = &mut self.peers.table[rank.index()] else { continue };
            if peer.outbox.ready.iter().any(uses) {
                peer.outbox.ready.retain(|payload| !uses(payload));
                self.link.failed.push((rank, error!(Internal, "{rank} reads memory that is no longer registered")));
            }
        }
        if self.link.endpoint.notes().filter_map(Transfer::payload).any(|(_, payload)| uses(payload)) {
            self.stop_payloads(|_, payload| uses(payload));
        }
    }

    fn place(&mut self, peer: Rank, region: &Remote) {
        self.peers.get(peer).place(region);
    }

    #[inline]
    unsafe fn post(&mut self, peer: Rank, op: &Op<'_>, serial: u64) -> Result<Posted> {
        let state = self.peers.list(peer);
        ensure!(!state.lost, PeerLost, "{peer} is lost");
        // SAFETY: the caller's promise.
        unsafe { state.post(&mut self.link, op, serial, self.long) }
    }

    #[inline]
    fn push(&mut self, events: &mut Events) {
        if !self.peers.listed.is_empty() || self.link.has_sent {
            self.send_listed();
        }
        self.report(events);
    }

    fn poll(&mut self, regions: &Regions, events: &mut Events) {
        if self.guarded_polls > 0 {
            self.guarded_polls -= 1;
            reserve_standard_descriptors();
        }
        if self.link.lacks_receives()
            && let Err(error) = self.link.listen()
        {
            self.link.failed.extend(self.peers.used.iter().map(|&rank| (rank, error.clone())));
        }
        if self.link.arrived.is_empty() {
            self.reap();
        }
        events.served |= self.link.is_moving();
        if !self.postponed.is_empty() || !self.peers.listed.is_empty() {
            self.pump(regions, events);
        }
        self.report(events);
    }

    #[inline]
    fn receive(&mut self, regions: &Regions, events: &mut Events) -> Option<Message> {
        if self.has_input() { self.apply(regions, events) } else { None }
    }

    #[inline]
    fn is_busy(&self) -> bool {
        self.link.in_flight > 0
            || !(self.link.arrived.is_empty() && self.resumable.is_empty() && self.postponed.is_empty())
            || !(self.completed.is_empty() && self.link.failed.is_empty())
            || self.peers.among(&self.peers.listed).any(Peer::has_output)
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank)) {
        self.peers.among(&self.peers.used).filter(|peer| peer.is_awaited()).for_each(|peer| visit(peer.outbox.rank));
    }

    fn probe(&mut self, silent: &[Rank], events: &mut Events) {
        reserve_standard_descriptors();
        self.probes.retain(|rank, _| silent.binary_search(rank).is_ok());
        for &rank in silent {
            let Ok(route) = self.peers.get(rank).outbox.route(&mut self.link) else { continue };
            let probe = self.probes.entry(rank).or_insert_with(|| match route.listener {
                Some(listener) if self.provider.uses_tcp() => Liveness::new(listener, SocketType::STREAM),
                _ => Liveness::new(route.bell, SocketType::DGRAM),
            });
            if let Err(error) = probe.check(rank, self.host_timeout) {
                self.fail(rank, error, events);
            }
        }
    }

    fn wake_peer(&mut self, peer: Rank) {
        let state = self.peers.get(peer);
        // A peer that cannot be found fails when something is posted to it.
        if !state.lost
            && let Ok(route) = state.outbox.route(&mut self.link)
        {
            self.link.bell.wake_peer(route.bell, self.link.secret);
        }
    }

    fn wake_source(&mut self) -> Option<Box<dyn WakeSource>> {
        Some(Box::new(self.link.bell.clone()))
    }

    fn disconnect(&mut self, peer: Rank) {
        self.forget(peer);
        self.stop_payloads(|rank, _| rank == peer);
        self.completed.retain(|&(rank, _)| rank != peer);
    }
}
