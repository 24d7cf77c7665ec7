//! The fabric as protocols see it: every post is taken, and completion is a threshold.
//!
//! What a backend has no room for waits here, in order. The ordering promises are those of [`crate::fabric::Backend`]'s
//! module, and hold along one [`Route`].

mod loss;
mod memory;

use super::{Platform, arena::Arena};
use crate::{
    Error, Rank,
    config::Settings,
    fabric::{Capabilities, Fabric, Lane, Local, NO_SERIAL, Op, Posted, Remote, shm::LocalPeer},
};
use std::{collections::VecDeque, ops::Range, sync::Arc, task::Waker};

/// A backlog of this many operations makes a route congested.
const CONGESTED: usize = 256;

/// The way to a peer. A [`Rank`] converts to its usual one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    peer: Rank,
    network: bool,
}

impl Route {
    /// Through the network even to a rank of this host or to oneself: for words that the NIC's atomics own.
    pub fn nic(peer: Rank) -> Self {
        Self { peer, network: true }
    }
}

impl From<Rank> for Route {
    #[inline]
    fn from(peer: Rank) -> Self {
        Self { peer, network: false }
    }
}

/// An operation and all before it on its route. The default sequence number is complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SequenceNumber {
    link: u32,
    serial: u64,
}

enum Held {
    Message(Box<[u8]>),
    /// A message of the engine's own that has jumped the queue, and so has no sequence number.
    Overtaker(Box<[u8]>),
    Other(Op<'static>),
}

struct Link {
    peer: Rank,
    /// `None` once the peer is lost.
    lane: Option<Lane>,
    /// The link of [`Route::nic`], where that is another; 0 for none yet.
    twin: u32,
    /// The last serial number given out. The backlog holds the latest ones.
    issued: u64,
    pending: VecDeque<u64>,
    backlog: VecDeque<Held>,
    /// The entries of the backlog that have no serial number.
    overtakers: u32,
    /// The latest run of the engine's own messages. Their leaving is no progress, or pings would hide a stall.
    chatter: Range<u64>,
    loss: Option<Error>,
}

/// A rank's access to its peers.
pub struct Worker {
    pub(super) fabric: Fabric,
    arena: Arena,
    platform: Arc<dyn Platform>,
    settings: Arc<Settings>,
    /// Each rank's link, or 0 for a peer that is untouched. Link 0 leads nowhere.
    index: Vec<u32>,
    links: Vec<Link>,
    backlogged: Vec<u32>,
    pending: usize,
    /// Losses that the protocols have yet to hear of, and whether each is new.
    losses: Vec<(Rank, bool)>,
    first_loss: Option<Error>,
    closed: Option<Error>,
    wakers: Vec<Waker>,
    /// One of the next two, or a waker, needs the caller's attention as it leaves.
    pub(super) has_deferred_work: bool,
    pub(super) handover_armed: bool,
    /// A task has gone to sleep on an operation.
    pub(super) future_waits: bool,
    /// The peer of the latest message or completion, until the watch takes it.
    pub(super) last_heard: Option<Rank>,
    /// Counts the checks of the peers, which come about once a second.
    pub(super) checks: u32,
    fast_ticks: super::FastTicks,
}

// SAFETY: the pointers in held operations are lent until completion, whichever thread drives it.
unsafe impl Send for Worker {}

impl Link {
    fn new(peer: Rank, lane: Option<Lane>) -> Self {
        Self {
            peer,
            lane,
            twin: 0,
            issued: 0,
            pending: VecDeque::new(),
            backlog: VecDeque::new(),
            overtakers: 0,
            chatter: 0..0,
            loss: None,
        }
    }

    /// The last serial number that the backend has taken.
    #[inline]
    fn taken(&self) -> u64 {
        self.issued + u64::from(self.overtakers) - self.backlog.len() as u64
    }

    /// Strikes an operation from the pending ones, if it is among them. It is nearly always the oldest.
    #[inline(always)]
    fn complete(&mut self, serial: u64) -> bool {
        self.pending.pop_front_if(|oldest| *oldest == serial).is_some()
            || self.pending.binary_search(&serial).is_ok_and(|place| self.pending.remove(place).is_some())
    }

    fn is_progress(&self, serial: u64) -> bool {
        serial != NO_SERIAL && !self.chatter.contains(&serial)
    }
}

impl Worker {
    pub(super) fn new(fabric: Fabric, platform: Arc<dyn Platform>, settings: Arc<Settings>) -> Self {
        Self {
            index: vec![0; fabric.hosts().len()],
            links: vec![Link::new(fabric.rank(), None)],
            fabric,
            arena: Arena::default(),
            platform,
            settings,
            backlogged: Vec::new(),
            pending: 0,
            losses: Vec::new(),
            first_loss: None,
            closed: None,
            wakers: Vec::new(),
            has_deferred_work: false,
            handover_armed: false,
            future_waits: false,
            last_heard: None,
            checks: 0,
            fast_ticks: Default::default(),
        }
    }

    #[inline]
    pub fn rank(&self) -> Rank {
        self.fabric.rank()
    }

    /// The ranks in the job.
    #[inline]
    pub fn size(&self) -> usize {
        self.index.len()
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The routes and what they can do.
    #[inline]
    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// What the endpoint to a peer can do. Asking does not connect it.
    #[inline]
    pub fn capabilities(&self, peer: Rank) -> &Capabilities {
        self.fabric.capabilities(peer)
    }

    /// Whether the route to a peer is the network.
    #[inline]
    pub fn is_network(&self, peer: Rank) -> bool {
        !self.fabric.shares_memory(self.rank(), peer)
    }

    /// The peers that this rank has used.
    pub fn connected(&self) -> impl Iterator<Item = Rank> {
        let links = self.links.iter().enumerate().skip(1);
        links
            .filter(|(id, link)| link.lane.is_some() && self.index[link.peer.index()] == *id as u32)
            .map(|(_, l)| l.peer)
    }

    #[inline(always)]
    fn link(&mut self, route: Route) -> u32 {
        match self.index[route.peer.index()] {
            id if id != 0 && !route.network => id,
            _ => self.open_link(route),
        }
    }

    #[inline(never)]
    fn open_link(&mut self, Route { peer, network }: Route) -> u32 {
        if self.index[peer.index()] == 0 {
            self.index[peer.index()] = self.links.len() as u32;
            self.links.push(Link::new(peer, None));
            match self.closed.clone().map_or_else(|| self.fabric.lane(peer, false), Err) {
                Ok(lane) => self.links[self.index[peer.index()] as usize].lane = Some(lane),
                Err(error) => self.lose(peer, error),
            }
        }
        let usual = self.index[peer.index()] as usize;
        if !network || !matches!(self.links[usual].lane, Some(Lane::Shm(_))) {
            return usual as u32;
        }
        if self.links[usual].twin == 0 {
            self.links[usual].twin = self.links.len() as u32;
            self.links.push(Link::new(peer, Some(Lane::Network)));
        }
        self.links[usual].twin
    }

    /// Posts any operation. Empty reads and writes are not allowed.
    ///
    /// # Safety
    /// The operation's local memory stays valid until the sequence number is complete or the peer is lost, and its remote memory
    /// is registered and large enough.
    #[inline(always)]
    pub unsafe fn post(&mut self, route: impl Into<Route>, op: Op<'_>) -> SequenceNumber {
        let id = self.link(route.into());
        let link = &mut self.links[id as usize];
        link.issued += 1;
        let serial = link.issued;
        let posted = match link.lane {
            // SAFETY: by this function's contract.
            Some(lane) if link.backlog.is_empty() => unsafe { self.fabric.post(lane, link.peer, &op, serial) },
            _ => Ok(Posted::Retry),
        };
        match posted {
            Ok(Posted::Done) => {}
            Ok(Posted::Pending) => {
                link.pending.push_back(serial);
                self.pending += 1;
            }
            _ => self.hold(id, &{ op }, posted.err()),
        }
        SequenceNumber { link: id, serial }
    }

    #[cold]
    fn hold(&mut self, id: u32, op: &Op<'_>, error: Option<Error>) {
        let peer = self.links[id as usize].peer;
        if let Some(error) = error {
            self.lose(peer, error);
        }
        let link = &mut self.links[id as usize];
        if link.lane.is_none() {
            // Its sequence numbers stay incomplete, and the protocols hear of the loss again.
            link.pending.push_back(link.issued);
            link.pending.truncate(1);
            if !self.losses.iter().any(|(lost, _)| *lost == peer) {
                self.losses.push((peer, false));
            }
            return;
        }
        if link.backlog.is_empty() {
            self.backlogged.push(id);
        }
        link.backlog.push_back(match *op {
            Op::Send { head, body } => Held::Message([head, body].concat().into()),
            // SAFETY: only `Send` borrows anything.
            other => Held::Other(unsafe { std::mem::transmute::<Op<'_>, Op<'static>>(other) }),
        });
    }

    /// Sends a message of at most [`Capabilities::max_message`] bytes, whose first byte is a [`super::Channel`]. The bytes are
    /// copied.
    #[inline(always)]
    pub fn send(&mut self, peer: Rank, head: &impl bytemuck::NoUninit, body: &[u8]) -> SequenceNumber {
        // SAFETY: a message lends no memory.
        unsafe { self.post(peer, Op::Send { head: bytemuck::bytes_of(head), body }) }
    }

    /// Sends a message of the engine's own. It overtakes the backlog, which may take longer than a peer waits for it.
    pub(super) fn chat(&mut self, peer: Rank, head: &impl bytemuck::NoUninit, body: &[u8]) {
        let link = &mut self.links[self.index[peer.index()] as usize];
        if !link.backlog.is_empty() {
            // The backend has refused the first entry, and must see that one next.
            link.backlog.insert(1, Held::Overtaker([bytemuck::bytes_of(head), body].concat().into()));
            link.overtakers += 1;
            return;
        }
        let SequenceNumber { link, serial } = self.send(peer, head, body);
        let chatter = &mut self.links[link as usize].chatter;
        *chatter = if chatter.end == serial { chatter.start } else { serial }..serial + 1;
    }

    /// Posts a write; an empty one posts nothing.
    ///
    /// # Safety
    /// See [`Worker::post`].
    #[inline]
    pub unsafe fn write(&mut self, route: impl Into<Route>, from: Local, to: Remote) -> SequenceNumber {
        // SAFETY: by this function's contract.
        if from.len == 0 { self.latest(route) } else { unsafe { self.post(route, Op::Write { from, to }) } }
    }

    /// Posts a signal for the writes before it.
    ///
    /// # Safety
    /// The word is registered.
    #[inline]
    pub unsafe fn signal(&mut self, route: impl Into<Route>, at: Remote, value: u64) -> SequenceNumber {
        // SAFETY: by this function's contract.
        unsafe { self.post(route, Op::Signal { at, value }) }
    }

    /// The sequence number of all that has been posted on a route.
    #[inline]
    pub fn latest(&mut self, route: impl Into<Route>) -> SequenceNumber {
        let link = self.link(route.into());
        SequenceNumber { link, serial: self.links[link as usize].issued }
    }

    #[inline]
    pub fn is_complete(&self, sequence_number: SequenceNumber) -> bool {
        let link = &self.links[sequence_number.link as usize];
        sequence_number.serial <= link.taken() && link.pending.front().is_none_or(|&n| n > sequence_number.serial)
    }

    /// Whether so much waits for a route that a caller should make progress before it posts more.
    #[inline]
    pub fn is_congested(&mut self, route: impl Into<Route>) -> bool {
        let link = self.link(route.into());
        self.links[link as usize].backlog.len() >= CONGESTED
    }

    /// Says that a long operation has started, which the progress thread should take over soon if the caller leaves.
    #[inline]
    pub fn arm_handover(&mut self) {
        (self.handover_armed, self.has_deferred_work) = (true, true);
    }

    pub fn fast_ticks(&self) -> super::FastTicks {
        self.fast_ticks.clone()
    }

    /// Sends what has been held, for a caller of [`super::Engine::with_held`] that turns out to be in a hurry.
    #[inline]
    pub fn push(&mut self) {
        self.fabric.push();
    }

    /// Wakes a peer's progress thread, for a message that nothing waits for.
    pub fn wake_peer(&mut self, peer: Rank) {
        self.fabric.push();
        self.fabric.wake_peer(peer);
    }

    /// The rings of a peer that is connected by shared memory, while nothing waits to be posted to it.
    #[inline(always)]
    pub fn local_peer(&mut self, peer: Rank) -> Option<LocalPeer<'_>> {
        let link = &self.links[self.index[peer.index()] as usize];
        self.fabric.local_peer(link.lane.filter(|_| link.backlog.is_empty())?)
    }

    /// Wakes a peer of this host if it sleeps in a wait, after a store to its mapped memory.
    #[inline]
    pub fn signal_waiter(&mut self, peer: Rank) {
        if let Some(lane) = self.links[self.index[peer.index()] as usize].lane {
            self.fabric.signal_waiter(lane);
        }
    }

    /// Shows the user one line, tagged with this rank.
    pub fn report(&self, line: &str) {
        self.platform.report(line);
    }

    pub(super) fn wake(&mut self, waker: Waker) {
        self.wakers.push(waker);
        self.has_deferred_work = true;
    }

    pub(super) fn await_future(&mut self) {
        (self.future_waits, self.has_deferred_work) = (true, true);
    }

    pub(super) fn take_wakers(&mut self) -> Vec<Waker> {
        self.has_deferred_work = self.handover_armed | self.future_waits;
        std::mem::take(&mut self.wakers)
    }

    /// Whether anything posted has yet to complete or to leave.
    pub(super) fn is_busy(&self) -> bool {
        self.pending > 0 || self.has_backlog() || self.has_losses() || self.fabric.is_busy()
    }

    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        !self.backlogged.is_empty()
    }

    pub(super) fn has_backlog_for(&self, peer: Rank) -> bool {
        !self.links[self.index[peer.index()] as usize].backlog.is_empty()
    }

    /// A number that rises about once a second, for protocols, which read no clock.
    #[inline]
    pub fn checks(&self) -> u32 {
        self.checks
    }

    /// Names the peers that must poll before something posted can move.
    pub(super) fn awaited(&self, visit: &mut dyn FnMut(Rank)) {
        self.fabric.awaited(visit);
        let offloaded = self.fabric.network_capabilities().is_some_and(|network| network.offload);
        let links = self.backlogged.iter().map(|&id| &self.links[id as usize]);
        links.filter(|link| !offloaded || !matches!(link.lane, Some(Lane::Network))).for_each(|link| visit(link.peer));
    }

    /// Names the peers to which something posted is not complete. It never will be, if they are dead.
    pub(super) fn unfinished(&self, visit: &mut dyn FnMut(Rank)) {
        let links = self.links.iter().filter(|link| link.lane.is_some());
        links.filter(|link| !link.pending.is_empty() || !link.backlog.is_empty()).for_each(|link| visit(link.peer));
    }

    /// Takes in what one backend has just reported.
    #[inline(always)]
    pub(super) fn absorb_events(&mut self, network: bool, moved: &mut bool) {
        let events = self.fabric.events(network);
        *moved |= std::mem::take(&mut events.served);
        if !events.completed.is_empty() || !events.failed.is_empty() {
            *moved |= self.absorb_lists(network);
        }
    }

    #[inline(never)]
    fn absorb_lists(&mut self, network: bool) -> bool {
        let events = self.fabric.events(network);
        let mut moved = !events.failed.is_empty();
        for &(peer, serial) in &events.completed {
            self.last_heard = Some(peer);
            let mut link = self.index[peer.index()] as usize;
            if network && self.links[link].twin != 0 {
                link = self.links[link].twin as usize;
            }
            let link = &mut self.links[link];
            moved |= link.is_progress(serial);
            self.pending -= usize::from(link.lane.is_some() && link.complete(serial));
        }
        events.completed.clear();
        if !events.failed.is_empty() {
            std::mem::take(&mut events.failed).into_iter().for_each(|(peer, error)| self.lose(peer, error));
        }
        moved
    }

    /// Posts what has waited for room. True if any of it was taken.
    pub(super) fn drain_backlogs(&mut self) -> bool {
        let mut moved = false;
        self.backlogged.retain(|&id| {
            let link = &mut self.links[id as usize];
            while let (Some(lane), Some(held)) = (link.lane, link.backlog.front()) {
                let (op, serial) = match held {
                    Held::Message(bytes) => (Op::Send { head: bytes, body: &[] }, link.taken() + 1),
                    Held::Overtaker(bytes) => (Op::Send { head: bytes, body: &[] }, NO_SERIAL),
                    Held::Other(op) => (*op, link.taken() + 1),
                };
                // SAFETY: its poster lends the memory until it is complete.
                match unsafe { self.fabric.post(lane, link.peer, &op, serial) } {
                    Ok(Posted::Done | Posted::Pending) if serial == NO_SERIAL => link.overtakers -= 1,
                    Ok(Posted::Done) => {}
                    Ok(Posted::Pending) => {
                        link.pending.push_back(serial);
                        self.pending += 1;
                    }
                    Ok(Posted::Retry) => return true,
                    Err(error) => {
                        self.fabric.events(false).failed.push((link.peer, error));
                        return true;
                    }
                }
                link.backlog.pop_front();
                moved |= link.is_progress(serial);
            }
            false
        });
        self.absorb_events(false, &mut moved);
        moved
    }
}
