//! The shared-memory backend: the table of local peers, and the polling of their rings.

#![allow(unsafe_code)]

use super::{
    header::{Header, Pulse},
    host::Host,
    local_peer::LocalPeer,
    migratory::{self, Units},
    peer::{Announcement, Own, Peer, life_of},
    ring::{self, Frame},
};
use crate::{
    Rank, Result,
    config::Settings,
    error::ensure,
    fabric::{
        Access, Backend, Capabilities, Events, Life, LocalKey, Message, NextCells, Op, Posted, Regions, Remote,
        RemoteKey, WakeSource,
        heap::{Allocation, Heap},
        software,
    },
};
use std::{sync::Arc, time::Duration};

/// What an endpoint through shared memory can do.
pub const CAPABILITIES: Capabilities = Capabilities::mapped(ring::MAX_FRAME);

/// The frames taken from one peer before the others get their turn.
const BURST: usize = 16;

/// The index of a rank that is not connected.
const UNCONNECTED: u32 = u32::MAX;

/// The shared-memory backend of one rank.
pub struct Shm {
    own: Own,
    header: Header,
    _header_memory: Allocation,
    /// The connected peers, and the index among them of each world rank.
    peers: Vec<Peer>,
    indices: Vec<u32>,
    /// The announcements that have been read from this rank's board.
    announced: usize,
    pulse: Pulse,
    /// The index of the peer that `receive` reads from, and how many more frames it may take from that peer.
    turn: (usize, usize),
    /// The index of the peer whose turn is next.
    next_turn: usize,
    /// The index of the peer whose frame [`Shm::peek`] has last shown, unless a poll has followed. Its turn comes first.
    peeked: Option<usize>,
    /// The peer whose last frame is a message that the engine is reading, and that frame's migratory buffer.
    lent: Option<(usize, Units)>,
    /// Some peer may have frames to send or a long transfer to move on.
    has_output: bool,
    next_cells: Arc<NextCells>,
}

// SAFETY: its pointers lead into mappings that it owns.
unsafe impl Send for Shm {}

impl Shm {
    /// `hosts` has the host of each world rank. `heap` is the one that peers open through `host`, and is still empty.
    pub fn open(settings: &Settings, rank: Rank, hosts: &[u32], heap: Arc<Heap>, host: Box<dyn Host>) -> Result<Self> {
        let is_local = |peer: &Rank| hosts[peer.index()] == hosts[rank.index()];
        let local_ranks: Box<[Rank]> = (0..hosts.len() as u32).map(Rank).filter(is_local).collect();
        let memory = heap.allocate(Header::size(local_ranks.len()))?;
        // The rings of a rank share a budget, which bounds a host's memory when all its ranks talk to each other.
        let bulk =
            1 << (settings.shm.ring_memory.0 / local_ranks.len() / 2).clamp(64 << 10, migratory::LONGEST).ilog2();
        Ok(Self {
            // SAFETY: the allocation is zeroed and aligned, and lives as long as the backend.
            header: unsafe { Header::new(memory.as_ptr(), local_ranks.len()) },
            _header_memory: memory,
            own: Own { rank, local_ranks, bulk, cross_memory: settings.shm.cross_memory, heap, host },
            peers: Vec::new(),
            indices: vec![UNCONNECTED; hosts.len()],
            announced: 0,
            pulse: Pulse::default(),
            turn: (0, 0),
            next_turn: 0,
            peeked: None,
            lent: None,
            has_output: false,
            next_cells: Arc::default(),
        })
    }

    pub fn heap(&self) -> &Arc<Heap> {
        &self.own.heap
    }

    pub fn next_cells(&self) -> Arc<NextCells> {
        self.next_cells.clone()
    }

    /// The message rings of a connected peer.
    #[inline(always)]
    pub fn local_peer(&mut self, rank: Rank) -> Option<LocalPeer<'_>> {
        let index = self.index_of(rank);
        Some(LocalPeer { peer: self.peers.get_mut(index)?, next_cells: &self.next_cells })
    }

    /// Polls the rings about `polls` times in all, and shows `look` the first frame that it finds if that is a message.
    /// The frame stays in its ring, and no other peer's is shown or received by a poll before it.
    #[inline(always)]
    pub fn peek<R>(&mut self, polls: u32, look: impl FnOnce(Rank, &[u8]) -> Option<R>) -> Option<R> {
        let is_ready = |&index: &usize| self.peers[index].rings.reader.as_ref().is_some_and(|reader| reader.poll(1));
        let index = (0..polls as usize).step_by(self.peers.len().max(1)).find_map(|poll| {
            if poll > 0 {
                std::hint::spin_loop();
            }
            self.peeked.into_iter().chain(0..self.peers.len()).find(is_ready)
        })?;
        self.peeked = Some(index);
        let rings = &self.peers[index].rings;
        let frame = rings.reader.clone()?.take(&rings.writer).ok().filter(|frame| frame.kind == software::MESSAGE)?;
        // SAFETY: the frame stays in place, since it has only been taken by a clone.
        look(rings.rank, unsafe { &*frame.bytes })
    }

    /// Gives up the frame of the message that was last received.
    #[inline(always)]
    pub fn release_message(&mut self) {
        if let Some((index, units)) = self.lent.take() {
            let rings = &mut self.peers[index].rings;
            rings.reader.iter().for_each(ring::Reader::release);
            rings.writer.inherit(units);
        }
    }

    /// The descriptors on which this rank's progress thread sleeps.
    pub fn wake_sources(&self) -> Vec<Box<dyn WakeSource>> {
        self.own.host.wake_sources()
    }

    /// Tells peers whether a thread of this rank is polling without pause, so that they need not wake it.
    #[inline]
    pub fn set_polling(&mut self, is_polling: bool) {
        self.set_pulse(self.pulse.with_polling(is_polling));
    }

    /// Asks peers to wake this rank when they next post to it or store to its memory, or withdraws that request.
    pub fn arm_wake_up(&self, is_armed: bool) {
        self.header.arm_wake_up(is_armed);
    }

    /// Wakes a peer that has asked for it with [`Shm::arm_wake_up`].
    #[inline]
    pub fn signal_waiter(&self, peer: Rank) {
        self.peers.get(self.index_of(peer)).into_iter().for_each(Peer::wake_if_asleep);
    }

    /// Uses an idle moment to copy a piece of a peer's long write to this rank. Returns whether there was one.
    #[inline]
    pub fn help(&mut self, regions: &Regions) -> bool {
        self.peers.iter_mut().any(|peer| peer.help(regions))
    }

    /// The index of a peer, which lies past the end of the table if the peer is not connected.
    #[inline(always)]
    fn index_of(&self, rank: Rank) -> usize {
        self.indices.get(rank.index()).map_or(UNCONNECTED, |&index| index) as usize
    }

    fn local_index(&self, rank: Rank) -> Option<usize> {
        self.own.local_ranks.binary_search(&rank).ok()
    }

    /// The index of a rank of this host, which is connected now if it was not.
    #[inline(always)]
    fn connected(&mut self, rank: Rank) -> Result<usize> {
        let index = self.index_of(rank);
        if index < self.peers.len() { Ok(index) } else { self.connect(rank) }
    }

    #[cold]
    fn connect(&mut self, rank: Rank) -> Result<usize> {
        ensure!(self.local_index(rank).is_some(), Internal, "{rank} is not on this host");
        self.peers.push(Peer::connect(&self.own, rank)?);
        self.indices[rank.index()] = self.peers.len() as u32 - 1;
        Ok(self.peers.len() - 1)
    }

    #[cold]
    fn accept(&mut self, announcement: Announcement, events: &mut Events) {
        self.announced += 1;
        events.served = true;
        let rank = announcement.writer();
        if let Err(error) = self.connected(rank).and_then(|index| self.peers[index].accept(self.own.rank, announcement))
        {
            events.failed.push((rank, error));
        }
    }

    #[inline(never)]
    fn pump(&mut self, regions: &Regions, events: &mut Events) {
        self.has_output = false;
        for peer in self.peers.iter_mut().filter(|peer| peer.has_output() && !peer.is_lost) {
            if let Err(error) = peer.pump(regions, events) {
                events.failed.push((peer.rings.rank, error));
            }
            self.has_output |= peer.has_output();
        }
    }

    fn visit_live_peers(&self, is_wanted: impl Fn(&Peer) -> bool, visit: &mut dyn FnMut(Rank)) {
        self.peers.iter().filter(|peer| !peer.is_lost && is_wanted(peer)).for_each(|peer| visit(peer.rings.rank));
    }

    #[inline]
    fn set_pulse(&mut self, pulse: Pulse) {
        self.pulse = pulse;
        self.header.set_pulse(pulse);
    }
}

impl Backend for Shm {
    fn address(&self) -> Vec<u8> {
        self.own.host.address()
    }

    /// The kernel's permissions keep strangers out, so the secret is not needed.
    fn start(&mut self, _secret: u128) -> Result<()> {
        Ok(())
    }

    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    fn open_endpoint(&mut self, peer: Rank) -> Result<()> {
        self.connected(peer).map(drop)
    }

    /// Peers map library memory, and reach all other memory through this rank's [`Regions`], so there are no keys.
    unsafe fn register(&mut self, _base: *mut u8, _len: usize, _access: Access) -> Result<(LocalKey, RemoteKey)> {
        Ok((LocalKey::NONE, RemoteKey::NONE))
    }

    fn deregister(&mut self, _key: LocalKey) {}

    fn place(&mut self, peer: Rank, region: &Remote) {
        // If the peer cannot be opened, none of its writes arrive either.
        if let Ok(index) = self.connected(peer) {
            self.peers[index].rings.software.place(region.software);
        }
    }

    #[inline(always)]
    unsafe fn post(&mut self, rank: Rank, op: &Op<'_>, sequence: u64) -> Result<Posted> {
        let index = self.connected(rank)?;
        let peer = &mut self.peers[index];
        // SAFETY: by this function's contract.
        let posted = unsafe { peer.post(op, sequence)? };
        self.next_cells.note(rank, peer.rings.writer.next_cell());
        self.has_output |= posted == Posted::Pending;
        Ok(posted)
    }

    /// A frame is visible as soon as it is posted, so nothing is ever held.
    #[inline(always)]
    fn push(&mut self, _events: &mut Events) {}

    #[inline]
    fn poll(&mut self, regions: &Regions, events: &mut Events) {
        self.set_pulse(self.pulse.after_poll());
        if let Some(next) = self.header.board().read(self.announced) {
            self.accept(Announcement(next), events);
        }
        if self.has_output {
            self.pump(regions, events);
        }
        (self.turn, self.next_turn) = self.peeked.take().map_or(((0, BURST), 1), |first| ((first, BURST), 0));
    }

    #[inline(always)]
    fn receive(&mut self, regions: &Regions, events: &mut Events) -> Option<Message> {
        self.release_message();
        while let Some(Peer { rings, .. }) = self.peers.get_mut(self.turn.0) {
            let Some(reader) = rings.reader.as_mut().filter(|reader| self.turn.1 > 0 && reader.is_ready()) else {
                (self.turn, self.next_turn) = ((self.next_turn, BURST), self.next_turn + 1);
                continue;
            };
            self.turn.1 -= 1;
            let outcome = reader.take(&rings.writer).and_then(|Frame { kind, bytes, units }| {
                // SAFETY: the frame stays in place until it is released.
                let is_message = rings.software.apply(kind, unsafe { &*bytes }, rings.rank, regions, events)?;
                Ok((is_message.then_some(bytes), units))
            });
            match outcome {
                Ok((Some(bytes), units)) => {
                    self.lent = Some((self.turn.0, units));
                    return Some(Message { from: rings.rank, bytes });
                }
                Ok((None, units)) => {
                    reader.release();
                    rings.writer.inherit(units);
                }
                Err(error) => {
                    rings.reader = None;
                    events.failed.push((rings.rank, error));
                }
            }
            if rings.software.has_output() {
                self.pump(regions, events);
            }
        }
        None
    }

    fn is_busy(&self) -> bool {
        self.has_output
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank)) {
        self.visit_live_peers(Peer::awaits_poll, visit);
    }

    fn probe(&mut self, _silent: &[Rank], _events: &mut Events) {
        self.own.host.serve_requests();
    }

    fn wake_peer(&mut self, peer: Rank) {
        if let Ok(index) = self.connected(peer) {
            self.peers[index].wake();
        }
    }

    fn disconnect(&mut self, rank: Rank) {
        if let Some(LocalPeer { peer, .. }) = self.local_peer(rank) {
            (peer.is_lost, peer.rings.reader) = (true, None);
        }
        let Some(gate) = self.local_index(rank).map(|index| self.header.gate(index)) else { return };
        // A peer that was stopped in a copy goes on with it later. The program's memory is safe only once that copy or
        // that process has ended.
        while !gate.close() && matches!(self.life(rank), Life::Exists) {
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    fn life(&self, rank: Rank) -> Life {
        if let Some(peer) = self.peers.get(self.index_of(rank)) {
            return peer.life();
        }
        let exists = self.local_index(rank).and_then(|_| self.own.host.exists(rank));
        exists.map_or(Life::Unknown, |exists| life_of(rank, exists))
    }

    fn lagging(&self, visit: &mut dyn FnMut(Rank)) {
        self.visit_live_peers(|peer| peer.rings.writer.has_unapplied(), visit);
    }

    fn map(&mut self, peer: Rank, remote: &Remote, len: usize) -> Result<Option<*mut u8>> {
        if self.local_index(peer).is_none() {
            return Ok(None);
        }
        let index = self.connected(peer)?;
        self.peers[index].map(remote, len)
    }
}
