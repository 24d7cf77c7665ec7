//! Shared memory between the ranks of one host.
//!
//! An operation on library memory is a load, store or copy on a mapping of the owner's heap. Messages, and operations
//! on the user's own memory, go through a ring that the sender makes on first use and announces in the receiver's
//! header. A long transfer goes by cross-memory attach instead, where that is allowed and either is faster or finds the
//! target away.

mod board;
mod copier;
mod cross_memory;
mod gate;
mod kernel;
mod local_peer;
mod long;
mod peer;
mod process;
mod race;
mod ring;
mod share;

pub use cross_memory::obstacle as cross_memory_obstacle;
pub use local_peer::LocalPeer;
pub use process::Card;

use super::{
    Directory, Events, Message, NextCells, Op, Posted, Regions, Remote, RemoteKey, WakeSource,
    heap::{Allocation, Heap},
    split,
};
use crate::{
    Error, Rank, Result,
    config::Settings,
    error::{ensure, error},
};
use board::Board;
use crossbeam_utils::CachePadded;
use gate::Gate;
use peer::Peer;
use process::Process;
use ring::{Reader, ring_size};
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

/// The longest message.
pub const MAX_MESSAGE: usize = ring::MAX_FRAME;

/// Whether a write that the target aims is faster for `len` bytes than a message, and than asking for the target's place.
/// A message that has to wait for room is copied aside. A long write does ask, because the kernel's copy needs the place.
#[inline]
pub fn places(len: usize, has_to_wait: bool) -> bool {
    len > if has_to_wait { 4 * 1024 } else { 16 * 1024 } && len < race::LONG_FROM
}

/// Frames taken from one peer before the others get their turn.
const BURST: usize = 16;

/// The unit of ring offsets in announcements; no page is smaller.
const PAGE: u64 = 4096;

/// What the kernel of this host says of a peer.
pub enum Life {
    Exists,
    Lost(Error),
    /// It is on another host, or in another PID namespace.
    Unknown,
}

/// The start of a rank's heap. Its [`Board`] follows, and then a [`Gate`] for each rank of the host.
#[repr(C)]
struct Header {
    /// The rank sleeps in a wait, and would like to be rung for anything.
    asleep: CachePadded<AtomicBool>,
    /// Rises by 2 with each poll, and is odd while a thread polls without pause.
    pulse: CachePadded<AtomicU64>,
}

impl Header {
    fn size(local_ranks: usize) -> usize {
        size_of::<Self>() + Board::size(local_ranks) + Gate::SIZE * local_ranks
    }

    /// The gate through which `rank` reaches the header's owner, if it is on this host.
    ///
    /// # Safety
    /// As [`Header::board`].
    unsafe fn gate(header: *const Self, local_ranks: &[Rank], rank: Rank) -> Option<Gate> {
        let at = Self::size(local_ranks.len()) - Gate::SIZE * (1 + local_ranks.binary_search(&rank).ok()?);
        // SAFETY: the header's allocation has room for it.
        Some(unsafe { Gate::new(header.cast_mut().cast::<u8>().add(at)) })
    }

    fn is_attended(pulse: u64) -> bool {
        pulse & 1 == 1
    }

    /// # Safety
    /// `header` is that of a rank whose host has `local_ranks`, and outlives the result.
    #[inline]
    unsafe fn board(header: *const Self, local_ranks: usize) -> Board {
        // SAFETY: the header's allocation has room for it.
        unsafe { Board::new(header.add(1).cast_mut().cast(), local_ranks) }
    }
}

/// The shared-memory backend. Its methods are those of [`super::Backend`], with a [`PeerId`] for a rank.
pub struct Shm {
    rank: Rank,
    local_ranks: Box<[Rank]>,
    bulk: usize,
    cross_memory: bool,
    heap: Arc<Heap>,
    header: Allocation,
    process: Arc<Process>,
    directory: Directory,
    peers: Vec<Peer>,
    /// Lost peers. Their mappings stay, because protocols may still hold pointers into them.
    lost: Vec<bool>,
    announced: usize,
    pulse: u64,
    /// The peer that `receive` is at, and the frames it may still take there.
    turn: (usize, usize),
    /// The peer whose last frame is a message in the engine's hands.
    lent: Option<usize>,
    /// Some peer may have output.
    pumping: bool,
    next_cells: Arc<NextCells>,
}

// SAFETY: its pointers lead into mappings that it owns.
unsafe impl Send for Shm {}

/// A connected peer.
#[derive(Clone, Copy, Debug)]
pub struct PeerId(u32);

impl Shm {
    /// `local_ranks` are the ranks of this host, in ascending order.
    pub fn open(settings: &Settings, rank: Rank, local_ranks: Box<[Rank]>, directory: Directory) -> Result<Self> {
        let heap = Heap::shared()?;
        let header = heap.allocate(Header::size(local_ranks.len()))?;
        // The rings of a rank share a budget, which bounds a host's memory when all its ranks talk to each other.
        let share = (settings.shm.ring_memory.0 / local_ranks.len()).clamp(64 << 10, 512 << 10);
        Ok(Self {
            rank,
            local_ranks,
            bulk: 1 << share.ilog2(),
            cross_memory: settings.shm.cross_memory,
            process: Process::new(heap.clone())?,
            heap,
            header,
            directory,
            peers: Vec::new(),
            lost: Vec::new(),
            announced: 0,
            pulse: 0,
            turn: (0, 0),
            lent: None,
            pumping: false,
            next_cells: Arc::default(),
        })
    }

    pub fn address(&self) -> Card {
        self.process.card
    }

    pub fn heap(&self) -> &Arc<Heap> {
        &self.heap
    }

    pub fn next_cells(&self) -> Arc<NextCells> {
        self.next_cells.clone()
    }

    pub fn wake_sources(&self) -> [Box<dyn WakeSource>; 2] {
        self.process.wake_sources()
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the allocation is zeroed, aligned and large enough.
        unsafe { &*self.header.as_ptr().cast() }
    }

    /// Connects to a rank of this host, unless it is connected.
    pub fn connect(&mut self, rank: Rank) -> Result<PeerId> {
        if let Some(known) = self.peers.iter().position(|peer| peer.rank == rank) {
            return Ok(PeerId(known as u32));
        }
        let card = self.card_of(rank)?;
        let ring = self.heap.allocate(ring_size(self.bulk))?;
        let announcement = (ring.offset() / PAGE) << 32 | u64::from(self.bulk.ilog2()) << 27 | u64::from(self.rank.0);
        let peer = Peer::open(self, rank, &card, ring)?;
        // SAFETY: the peer's view keeps its header mapped.
        let is_posted = unsafe { Header::board(peer.header, self.local_ranks.len()) }.post(announcement);
        ensure!(is_posted, Internal, "{rank} has more neighbours than its host has ranks");
        self.peers.push(peer);
        self.lost.push(false);
        Ok(PeerId(self.peers.len() as u32 - 1))
    }

    #[cold]
    fn accept(&mut self, announcement: u64, events: &mut Events) {
        self.announced += 1;
        events.served = true;
        let rank = Rank(announcement as u32 & ((1 << 27) - 1));
        let bulk = 1 << (announcement >> 27 & 31);
        let opened = self.connect(rank).and_then(|id| {
            let peer = &mut self.peers[id.0 as usize];
            let ring = peer.view.locate((announcement >> 32) * PAGE, ring_size(bulk))?;
            // SAFETY: the peer made this ring for this rank alone, and `view` keeps it mapped.
            peer.reader = (!self.lost[id.0 as usize]).then(|| unsafe { Reader::new(ring, bulk) });
            Ok(())
        });
        if let Err(error) = opened {
            events.failed.push((rank, error));
        }
    }

    /// The address of a peer's library memory in this process. It stays mapped until the backend is dropped.
    #[inline]
    pub fn map(&mut self, id: PeerId, remote: &Remote, len: usize) -> Result<Option<*mut u8>> {
        self.peers[id.0 as usize].map(remote, len)
    }

    pub fn place(&mut self, id: PeerId, region: RemoteKey) {
        self.peers[id.0 as usize].software.aim = Some(region);
    }

    /// # Safety
    /// See [`Op`].
    #[inline(always)]
    pub unsafe fn post(&mut self, id: PeerId, op: &Op<'_>, serial: u64) -> Result<Posted> {
        let peer = &mut self.peers[id.0 as usize];
        // SAFETY: by this function's contract.
        let posted = unsafe { peer.post(op, serial)? };
        self.next_cells.note(peer.rank, peer.writer.next_cell());
        self.pumping |= posted == Posted::Pending;
        Ok(posted)
    }

    #[inline]
    pub fn poll(&mut self, regions: &Regions, events: &mut Events) {
        self.pulse += 2;
        self.header().pulse.store(self.pulse, Ordering::Relaxed);
        // SAFETY: it is this rank's own header.
        let board = unsafe { Header::board(self.header.as_ptr().cast(), self.local_ranks.len()) };
        if let Some(next) = board.read(self.announced) {
            self.accept(next, events);
        }
        if self.pumping {
            self.pump(regions, events);
        }
        self.turn = (0, BURST);
    }

    #[inline(never)]
    fn pump(&mut self, regions: &Regions, events: &mut Events) {
        self.pumping = false;
        for (peer, _) in self.peers.iter_mut().zip(&self.lost).filter(|(peer, lost)| peer.has_output() && !**lost) {
            if let Err(error) = peer.pump(regions, events) {
                events.failed.push((peer.rank, error));
            }
            self.pumping |= peer.has_output();
        }
    }

    #[inline(always)]
    pub fn receive(&mut self, regions: &Regions, events: &mut Events) -> Option<Message> {
        if let Some(reader) = self.lent.take().and_then(|index| self.peers[index].reader.as_ref()) {
            reader.release();
        }
        while let Some(peer) = self.peers.get_mut(self.turn.0) {
            let Some(reader) = peer.reader.as_mut().filter(|reader| self.turn.1 > 0 && reader.is_ready()) else {
                self.turn = (self.turn.0 + 1, BURST);
                continue;
            };
            self.turn.1 -= 1;
            let outcome = reader.take().and_then(|(kind, bytes)| {
                // SAFETY: the frame stays in place until it is released.
                let is_message = peer.software.apply(kind, unsafe { &*bytes }, peer.rank, regions, events)?;
                Ok(is_message.then_some(bytes))
            });
            match outcome {
                Ok(Some(bytes)) => {
                    self.lent = Some(self.turn.0);
                    return Some(Message { from: peer.rank, bytes });
                }
                Ok(None) => reader.release(),
                Err(error) => {
                    peer.reader = None;
                    events.failed.push((peer.rank, error));
                }
            }
            if peer.software.has_output() {
                self.pump(regions, events);
            }
        }
        None
    }

    /// Copies a piece of some peer's long write to this rank, or else prepares the next copies. True if there was a piece.
    #[inline]
    pub fn help(&mut self, regions: &Regions) -> bool {
        self.peers.iter_mut().any(|peer| {
            peer.help(regions) || {
                peer.use_pause();
                false
            }
        })
    }

    pub fn is_busy(&self) -> bool {
        self.pumping
    }

    pub fn awaited(&self, visit: &mut dyn FnMut(Rank)) {
        for (peer, _) in self.peers.iter().zip(&self.lost).filter(|(_, lost)| !**lost) {
            if peer.awaits_poll() {
                visit(peer.rank);
            }
        }
    }

    /// Names the peers that have yet to carry out something that is complete here.
    pub fn lagging(&self, visit: &mut dyn FnMut(Rank)) {
        let peers = self.peers.iter().zip(&self.lost);
        peers.filter(|(peer, lost)| !**lost && peer.writer.has_unapplied()).for_each(|(peer, _)| visit(peer.rank));
    }

    pub fn wake_peer(&self, id: PeerId) {
        self.peers[id.0 as usize].wake_peer();
    }

    #[inline(always)]
    pub fn local_peer(&mut self, id: PeerId) -> LocalPeer<'_> {
        LocalPeer { peer: &mut self.peers[id.0 as usize], next_cells: &self.next_cells }
    }

    #[inline]
    pub fn signal_waiter(&self, id: PeerId) {
        self.peers[id.0 as usize].wake_if_asleep();
    }

    /// Tells peers whether a thread of this rank is polling without pause.
    #[inline]
    pub fn set_polling(&mut self, attended: bool) {
        self.pulse = self.pulse & !1 | u64::from(attended);
        self.header().pulse.store(self.pulse, Ordering::Relaxed);
    }

    /// Asks peers to ring for the next thing that they post, or no longer.
    pub fn arm_wake_up(&self, asleep: bool) {
        self.header().asleep.store(asleep, Ordering::Relaxed);
    }

    fn card_of(&self, rank: Rank) -> Result<Card> {
        Ok(if rank == self.rank { self.address() } else { split(&(self.directory)(rank)?)?.0 })
    }

    pub fn life(&self, rank: Rank) -> Life {
        let exists = match self.peers.iter().find(|peer| peer.rank == rank) {
            Some(peer) if peer.attachment.gate.is_closed() => {
                return Life::Lost(error!(PeerLost, "{rank} has left the job, or has given this rank up"));
            }
            Some(peer) => Some(!peer.has_ended()),
            None if self.local_ranks.binary_search(&rank).is_err() => None,
            None => self.card_of(rank).ok().and_then(|card| self.process.sees(&card)),
        };
        match exists {
            Some(true) => Life::Exists,
            Some(false) => Life::Lost(error!(PeerLost, "the process of {rank} has ended")),
            None => Life::Unknown,
        }
    }

    /// Answers the peers that ask for this rank's files, in case there is no progress thread to do it.
    pub fn serve_requests(&self) {
        self.process.serve();
    }

    pub fn disconnect(&mut self, rank: Rank) {
        if let Some(index) = self.peers.iter().position(|peer| peer.rank == rank) {
            self.lost[index] = true;
            self.peers[index].reader = None;
        }
        // SAFETY: it is this rank's own header.
        let Some(gate) = (unsafe { Header::gate(self.header.as_ptr().cast(), &self.local_ranks, rank) }) else {
            return;
        };
        // A peer that was stopped in a copy goes on with it later, so only its end or the copy's makes the memory safe.
        while !gate.close() && matches!(self.life(rank), Life::Exists) {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}
