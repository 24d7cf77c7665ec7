//! Posting operations to peers, and giving peers up.
//!
//! What a backend has no room for waits in its endpoint, in order. The ordering promises are those of
//! [`crate::fabric::Backend`]'s module, and hold along one [`Route`].

#![allow(unsafe_code)]

use super::{
    Health, Hints, SequenceNumber,
    endpoint::{EndpointState, Endpoints},
};
use crate::{
    Error, ErrorKind, Rank, Result,
    config::Settings,
    engine::Platform,
    fabric::{Access, Backend, Capabilities, Fabric, Local, Op, Remote, TransportId, shm::LocalPeer},
    memory::{Arena, Memory, Region, Registry},
    profile::events,
    rank::JobId,
};
use std::{
    any::{Any, TypeId},
    collections::VecDeque,
    sync::Arc,
};

/// A backlog of this many operations makes a route congested.
const CONGESTED: usize = 256;

/// The way to a peer. A [`Rank`] converts to its usual one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Usual(Rank),
    Nic(Rank),
}

impl Route {
    /// Through the network even to a local peer or to oneself, for words that the NIC's atomics own.
    pub fn nic(peer: Rank) -> Self {
        Self::Nic(peer)
    }
}

impl From<Rank> for Route {
    #[inline]
    fn from(peer: Rank) -> Self {
        Self::Usual(peer)
    }
}

/// Work that runs without the lock, and returns what its protocol then does under the lock.
pub struct Task(pub Box<dyn FnOnce() -> Continuation + Send>);

/// The end of a [`Task`], and the type of the protocol that it is for.
pub struct Continuation(pub TypeId, pub Box<Resume>);

type Resume = dyn FnOnce(&mut dyn Any, &mut Worker);

impl Task {
    pub fn new<P: Any, R: 'static>(
        work: impl FnOnce() -> R + Send + 'static,
        then: impl FnOnce(&mut P, &mut Worker, R) + Send + 'static,
    ) -> Self {
        Self(Box::new(move || {
            let result = work();
            let resume = move |protocol: &mut dyn Any, worker: &mut Worker| {
                then(protocol.downcast_mut().expect("the protocol was found by its type"), worker, result);
            };
            Continuation(TypeId::of::<P>(), Box::new(resume))
        }))
    }
}

/// A rank's access to its peers.
pub struct Worker {
    /// It comes first, so that the network closes before the arena frees memory that peers could reach.
    pub(in crate::engine) fabric: Fabric,
    pub(in crate::engine) endpoints: Endpoints,
    pub(in crate::engine) health: Health,
    pub(in crate::engine) hints: Hints,
    /// The work that waits to run without the lock. A task that is running leaves `None` at the front.
    pub(in crate::engine) tasks: VecDeque<Option<Task>>,
    /// Where the body of a message is put together, unless it can be written in its place.
    body: Vec<u8>,
    arena: Arena,
    registry: Registry,
    settings: Arc<Settings>,
}

impl Worker {
    pub(in crate::engine) fn new(fabric: Fabric, platform: Arc<dyn Platform>, settings: Arc<Settings>) -> Self {
        let (rank, size) = (fabric.routes().rank(), fabric.routes().hosts().len());
        let (endpoints, health) = (Endpoints::new(rank, size), Health::new(platform, rank, size));
        let (registry, (hints, tasks, body, arena)) = (Registry::new(&fabric, &settings), Default::default());
        Self { fabric, endpoints, health, hints, tasks, body, arena, registry, settings }
    }

    #[inline]
    pub fn memory(&mut self) -> Memory<'_> {
        Memory { arena: &mut self.arena, registry: &self.registry, fabric: &mut self.fabric }
    }

    #[inline]
    pub fn hints(&mut self) -> &mut Hints {
        &mut self.hints
    }

    #[inline]
    pub fn health(&self) -> &Health {
        &self.health
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    #[inline]
    pub fn rank(&self) -> Rank {
        self.fabric.routes().rank()
    }

    /// The number of ranks in the own job.
    #[inline]
    pub fn size(&self) -> usize {
        self.hosts().len()
    }

    /// The host of each rank of the own job.
    #[inline]
    pub fn hosts(&self) -> &[u32] {
        self.fabric.routes().hosts()
    }

    /// What the endpoint to a peer can do. Asking does not connect it.
    #[inline]
    pub fn capabilities(&self, peer: Rank) -> &Capabilities {
        self.capabilities_between(self.rank(), peer)
    }

    /// What the endpoint between any two ranks of the own job can do. All ranks get the same answer.
    #[inline]
    pub fn capabilities_between(&self, from: Rank, to: Rank) -> &Capabilities {
        self.fabric.routes().capabilities(from, to)
    }

    /// What a [`Route::nic`] can do. `None` means that the job has no network, so that all its ranks' memory is mapped.
    #[inline]
    pub fn network_capabilities(&self) -> Option<&Capabilities> {
        self.fabric.routes().network_capabilities()
    }

    /// The network backend, for a test that reads its counters.
    pub fn network_backend(&self) -> Option<&dyn Backend> {
        self.fabric.network()
    }

    /// The peers that this rank has used, and has neither lost nor parted from.
    pub fn connected(&self) -> impl Iterator<Item = Rank> {
        let is_open = |peer: &Rank| peer.job() == JobId::OWN || self.fabric.links().is_some_and(|it| it.is_open(*peer));
        self.endpoints.connected().filter(is_open)
    }

    /// The number of a route's endpoint, which is opened on first use.
    #[inline(always)]
    fn endpoint(&mut self, route: Route) -> u32 {
        match route {
            Route::Usual(peer) if let id @ 1.. = self.endpoints.id_of(peer) => id,
            _ => self.open_endpoint(route),
        }
    }

    #[inline(never)]
    fn open_endpoint(&mut self, route: Route) -> u32 {
        let (Route::Usual(peer) | Route::Nic(peer)) = route;
        if self.endpoints.id_of(peer) == 0 {
            assert!(peer.job() != JobId::OWN || peer.index() < self.size(), "there is no {peer}");
            match self.health.closed.clone().map_or_else(|| self.fabric.open_endpoint(peer), Err) {
                Ok(transport) => {
                    self.endpoints.add(peer, EndpointState::Open(transport));
                    events::raise(events::Kind::Connection, peer, 0, 0);
                }
                Err(error) => self.lose(peer, error),
            }
        }
        if route == Route::Nic(peer) { self.endpoints.through_nic(peer) } else { self.endpoints.id_of(peer) }
    }

    /// Posts any operation. Empty reads and writes are not allowed.
    ///
    /// # Safety
    /// The operation's local memory stays valid until the sequence number is complete or the peer is lost, and its remote
    /// memory is registered and large enough.
    #[inline(always)]
    pub unsafe fn post(&mut self, route: impl Into<Route>, op: Op<'_>) -> SequenceNumber {
        let endpoint = self.endpoint(route.into());
        // SAFETY: by this function's contract.
        unsafe {
            let (sequence, posted) = self.endpoints.post(&mut self.fabric, endpoint, &op);
            if let Err(error) = posted {
                self.enqueue(endpoint, &{ op }, error);
            }
            SequenceNumber { endpoint, sequence }
        }
    }

    /// # Safety
    /// See [`Worker::post`].
    #[cold]
    unsafe fn enqueue(&mut self, endpoint: u32, op: &Op<'_>, error: Option<Error>) {
        let peer = self.endpoints.get(endpoint).peer;
        error.into_iter().for_each(|error| self.lose(peer, error));
        // SAFETY: by this function's contract.
        if !unsafe { self.endpoints.enqueue(endpoint, op) } {
            self.health.remind_of_loss(peer);
        }
    }

    /// Sends a message of at most [`Capabilities::max_message`] bytes, whose first byte is a
    /// [`Channel`](crate::engine::Channel). The bytes are copied.
    #[inline(always)]
    pub fn send(&mut self, peer: Rank, head: &impl bytemuck::NoUninit, body: &[u8]) -> SequenceNumber {
        // SAFETY: a message lends no memory.
        unsafe { self.post(peer, Op::Send { head: bytemuck::bytes_of(head), body }) }
    }

    /// Sends a message of the engine's own. It overtakes the backlog, which may take longer than a peer waits for it.
    pub(in crate::engine) fn send_control(&mut self, peer: Rank, head: &impl bytemuck::NoUninit, body: &[u8]) {
        let id = self.endpoint(peer.into());
        if self.endpoints.get(id).has_backlog() {
            return self.endpoints.get_mut(id).jump_backlog([bytemuck::bytes_of(head), body].concat().into());
        }
        self.send(peer, head, body);
        self.endpoints.get_mut(id).note_control();
    }

    /// Posts a write. An empty one posts nothing.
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

    /// Changes a word that the peer polls from `old` to `new`. Whoever sees the change also sees the writes before it.
    ///
    /// A NIC does not order a plain store behind earlier writes, so it adds the difference. Two changes that are under way
    /// together may land in either order. `old` matters only with NIC atomics.
    ///
    /// # Safety
    /// The word is registered, and only this rank changes it.
    #[inline]
    pub unsafe fn set_flag(&mut self, peer: Rank, at: Remote, old: u64, new: u64) -> SequenceNumber {
        // SAFETY: by this function's contract.
        unsafe {
            match self.capabilities(peer).nic_atomics {
                true => self.post(peer, Op::Add { at, value: new.wrapping_sub(old) }),
                false => self.post(peer, Op::Signal { at, value: new }),
            }
        }
    }

    /// Whether earlier posts to a peer wait for room, so that a message would be copied aside.
    #[inline]
    pub fn has_backlog(&self, peer: Rank) -> bool {
        self.endpoints.of(peer).has_backlog()
    }

    /// As [`Worker::send`], for a body of `len` bytes that `fill` writes.
    pub fn send_with(&mut self, peer: Rank, head: &impl bytemuck::NoUninit, len: usize, fill: impl Fn(&mut [u8])) {
        if !self.local_peer(peer).is_some_and(|mut local| local.try_send_with(bytemuck::bytes_of(head), len, &fill)) {
            let mut body = std::mem::take(&mut self.body);
            body.resize(body.len().max(len), 0);
            fill(&mut body[..len]);
            self.send(peer, head, &body[..len]);
            self.body = body;
        }
    }

    /// Registers `to`, and has a peer's next writes to [`Remote::PLACED`] reach it.
    ///
    /// # Safety
    /// The memory stays writable until it is deregistered.
    pub unsafe fn place(&mut self, peer: Rank, to: Local) -> Result<Region> {
        let network = self.capabilities(peer).needs_registration;
        // SAFETY: by this function's contract.
        let region = unsafe { self.memory().register(to.ptr, to.len, Access::Target, network) }?;
        let id = self.endpoint(peer.into());
        if let Some(backend) = self.endpoints.get(id).transport().and_then(|transport| self.fabric.backend(transport)) {
            backend.place(peer, &region.remote);
        }
        Ok(region)
    }

    /// The sequence number of all that has been posted on a route.
    #[inline]
    pub fn latest(&mut self, route: impl Into<Route>) -> SequenceNumber {
        let endpoint = self.endpoint(route.into());
        SequenceNumber { endpoint, sequence: self.endpoints.get(endpoint).issued }
    }

    #[inline]
    pub fn is_complete(&self, SequenceNumber { endpoint, sequence }: SequenceNumber) -> bool {
        self.endpoints.get(endpoint).is_complete(sequence)
    }

    /// Whether so much waits for a route that a caller should make progress before it posts more.
    #[inline]
    pub fn is_congested(&mut self, route: impl Into<Route>) -> bool {
        let id = self.endpoint(route.into());
        self.endpoints.get(id).backlog_len() >= CONGESTED
    }

    /// Sends what the backends hold now, for a caller of [`with_held`](crate::engine::Engine::with_held).
    #[inline]
    pub fn push(&mut self) {
        self.fabric.push();
    }

    /// The message rings of a peer that is connected through shared memory, while its endpoint has no backlog.
    #[inline(always)]
    pub fn local_peer(&mut self, peer: Rank) -> Option<LocalPeer<'_>> {
        let endpoint = self.endpoints.of(peer);
        let is_usable = endpoint.transport() == Some(TransportId::Local) && !endpoint.has_backlog();
        if is_usable { self.fabric.local_peer(peer) } else { None }
    }

    /// See [`Shm::peek`](crate::fabric::shm::Shm::peek).
    #[inline(always)]
    pub fn peek_local<R>(&mut self, polls: u32, look: impl FnOnce(Rank, &[u8]) -> Option<R>) -> Option<R> {
        self.fabric.peek_local(polls, look)
    }

    /// Has the message just sent wake the peer's progress thread, if the network can do that for free.
    #[inline]
    pub fn expedite(&mut self, peer: Rank) {
        self.fabric.expedite(peer);
    }

    /// Wakes a peer's progress thread, for a message that nothing waits for.
    pub fn wake_peer(&mut self, peer: Rank) {
        self.fabric.push();
        self.fabric.wake_peer(peer);
    }

    /// Wakes a local peer if it sleeps in a wait, after a store to its mapped memory.
    #[inline]
    pub fn signal_waiter(&mut self, peer: Rank) {
        self.fabric.signal_waiter(peer);
    }

    /// Has `work` run without the lock on whichever thread drives progress, and `then` under the lock afterwards, with
    /// the protocol of type `P`. Both always run, even after a loss. Tasks run one at a time, in the order given.
    ///
    /// `work` is the library's own code, such as a long copy or a built-in reduction. It must not call the engine.
    pub fn run_unlocked<P: Any, R: 'static>(
        &mut self,
        work: impl FnOnce() -> R + Send + 'static,
        then: impl FnOnce(&mut P, &mut Worker, R) + Send + 'static,
    ) {
        self.tasks.push_back(Some(Task::new(work, then)));
        self.hints.arm_handover();
    }

    /// The error of a peer that is lost.
    #[inline(always)]
    pub fn check(&self, peer: Rank) -> Result<()> {
        if self.health.first_loss().is_none() { Ok(()) } else { self.find_loss(peer) }
    }

    #[cold]
    fn find_loss(&self, peer: Rank) -> Result<()> {
        match &self.endpoints.of(peer).state {
            EndpointState::Lost(error) => Err(error.clone()),
            _ => self.health.closed.clone().map_or(Ok(()), Err),
        }
    }

    /// Gives a peer up. The protocols hear of it at the end of the pass.
    #[cold]
    pub fn lose(&mut self, peer: Rank, error: Error) {
        if matches!(self.endpoints.of(peer).state, EndpointState::Lost(_)) {
            return;
        }
        // A peer that has heard this rank's goodbye may close the link before its own has arrived.
        if self.fabric.links().is_some_and(|links| links.is_parting(peer)) {
            self.fabric.disconnect(peer);
            return self.endpoints.clear(peer);
        }
        let names_peer = error.kind() != ErrorKind::PeerLost || error.to_string().contains(&peer.to_string());
        let error = if names_peer { error } else { Error::new(error.kind(), format_args!("{peer} is lost: {error}")) };
        let error = self.health.with_first_loss(error);
        log::debug!("{error}");
        self.endpoints.fail(peer, &error);
        self.fabric.disconnect(peer);
        self.registry.revoke_leases();
        if self.health.closed.is_none() {
            events::raise(events::Kind::PeerLost, peer, 0, 0);
        }
        self.health.record_loss(peer, error);
    }

    /// From now on, the loss of a peer is not passed on to the other peers, which may still reach it.
    pub fn keep_losses_private(&mut self) {
        self.health.spreads_losses = false;
    }

    /// Closes the network, and gives every peer up with `error`.
    pub(in crate::engine) fn close(&mut self, error: Error) {
        self.health.closed = Some(error.clone());
        let peers: Vec<_> = self.connected().chain([self.rank()]).collect();
        self.fabric.close();
        for peer in peers {
            self.lose(peer, error.clone());
        }
    }
}
