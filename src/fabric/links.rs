//! The way to the processes of other jobs.
//!
//! When two groups connect, their processes open a *link*: a further set of backends, as if they were a job of their own,
//! with its own secret and its own numbers for the *members*. So no backend knows of other jobs, a job on one host gets a
//! network only when it needs one, and closing a link frees all that it took.
//!
//! [`Links`] makes all links of a rank look like one backend. Memory is registered with none of them, so it takes the keys
//! out of each operation, and the target's CPU applies it through its [`Regions`].
//!
//! Two processes part by a goodbye in each direction. It is the last thing that its sender needs to be delivered, so a
//! peer that has said it and has heard it may close the link.

// The interface has two unsafe methods, which only pass their contracts on.
#![allow(unsafe_code)]

use super::{
    Access, Backend, Capabilities, Events, Life, Local, LocalKey, Message, Op, Posted, Regions, Remote, RemoteKey,
    Routes,
};
use crate::{Error, Rank, Result, error::error};
use rustc_hash::FxHashMap;
use slab::Slab;

/// The message of one byte that says goodbye. No channel has this number.
pub const GOODBYE: u8 = u8::MAX;

/// The backends of one link.
pub struct Link {
    routes: Routes,
    /// By [`super::TransportId`].
    backends: [Option<Box<dyn Backend>>; 2],
    /// This rank's name for each member, unless that is in the own job or is gone.
    peers: Vec<Option<Rank>>,
    /// The number of its peers that have not been removed.
    users: usize,
    /// What the backends have reported, under the members' numbers.
    events: Events,
}

impl Link {
    pub(super) fn new(routes: Routes, backends: [Option<Box<dyn Backend>>; 2], peers: Vec<Option<Rank>>) -> Self {
        Self { routes, backends, users: peers.iter().flatten().count(), peers, events: Events::default() }
    }

    fn backends(&self) -> impl Iterator<Item = &dyn Backend> {
        self.backends.iter().flatten().map(|backend| &**backend)
    }

    /// The backend that reaches a member, and the place for its reports.
    fn backend_for(&mut self, member: Rank) -> (&mut dyn Backend, &mut Events) {
        let backend = &mut self.backends[self.routes.between(self.routes.rank(), member) as usize];
        (backend.as_deref_mut().expect("a link has the backends that its routes name"), &mut self.events)
    }

    /// Passes the reports on, under this rank's names.
    fn report(&mut self, events: &mut Events) {
        let peer = |member: Rank| self.peers[member.index()];
        events.served |= std::mem::take(&mut self.events.served);
        events.completed.extend(self.events.completed.drain(..).filter_map(|(member, it)| Some((peer(member)?, it))));
        for (member, error) in self.events.failed.drain(..) {
            events.failed.extend(peer(member).map(|peer| (peer, renamed(&error, member, peer))));
        }
    }

    fn visit_peers(&self, list: impl Fn(&dyn Backend, &mut dyn FnMut(Rank)), visit: &mut dyn FnMut(Rank)) {
        for backend in self.backends() {
            list(backend, &mut |member| self.peers[member.index()].into_iter().for_each(&mut *visit));
        }
    }

    fn is_busy(&self) -> bool {
        !(self.events.completed.is_empty() && self.events.failed.is_empty()) || self.backends().any(Backend::is_busy)
    }
}

/// A backend's error about a member, with this rank's name for it.
fn renamed(error: &Error, member: Rank, peer: Rank) -> Error {
    Error::new(error.kind(), error.to_string().replace(&member.to_string(), &peer.to_string()))
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Open,
    /// This rank has said goodbye.
    Parting,
    /// It is lost, or has closed the link.
    Gone,
}

#[derive(Default)]
struct Peer {
    /// The links that it is a member of, with its number in each. This rank sends on the first and receives on all, since
    /// two threads that connect at once may add their links in one order here and in the other there.
    links: Vec<(usize, Rank)>,
    state: State,
    has_said_goodbye: bool,
}

/// All links of a rank.
#[derive(Default)]
pub struct Links {
    links: Slab<Link>,
    peers: FxHashMap<Rank, Peer>,
    /// The backend that `receive` reads from: twice the number of its link, plus its index there.
    turn: usize,
}

impl Links {
    /// Returns the link's number.
    pub fn add(&mut self, link: Link) -> usize {
        let number = self.links.vacant_key();
        for (member, peer) in (0..).map(Rank).zip(&link.peers) {
            peer.iter().for_each(|&peer| self.peers.entry(peer).or_default().links.push((number, member)));
        }
        self.links.insert(link)
    }

    /// Forgets a peer. Returns the links that nobody is left on, with their numbers, for the caller to close.
    pub fn remove(&mut self, peer: Rank) -> Vec<(usize, Link)> {
        self.disconnect(peer);
        let mut unused = Vec::new();
        for (number, _) in self.peers.remove(&peer).map(|peer| peer.links).unwrap_or_default() {
            self.links[number].users -= 1;
            if self.links[number].users == 0 {
                unused.push((number, self.links.remove(number)));
            }
        }
        unused
    }

    pub fn peers(&self) -> impl Iterator<Item = Rank> {
        self.peers.keys().copied()
    }

    pub fn contains(&self, peer: Rank) -> bool {
        self.peers.contains_key(&peer)
    }

    fn state(&self, peer: Rank) -> State {
        self.peers.get(&peer).map_or(State::Gone, |peer| peer.state)
    }

    /// Whether anything more may be asked of a peer.
    pub fn is_open(&self, peer: Rank) -> bool {
        self.state(peer) == State::Open
    }

    pub fn is_parting(&self, peer: Rank) -> bool {
        self.state(peer) == State::Parting
    }

    /// Records that this rank says goodbye to an open peer.
    pub fn begin_parting(&mut self, peer: Rank) {
        self.peers.entry(peer).and_modify(|peer| peer.state = State::Parting);
    }

    /// Whether the peer has said goodbye, or is gone.
    pub fn has_left(&self, peer: Rank) -> bool {
        self.peers.get(&peer).is_none_or(|peer| peer.has_said_goodbye || peer.state == State::Gone)
    }

    /// Whether the link to a peer has sent all that it has taken.
    pub fn is_drained(&self, peer: Rank) -> bool {
        self.way_to(peer).is_none_or(|(number, _)| !self.links[number].is_busy())
    }

    /// The link on which this rank sends to a peer, and the peer's number there.
    fn way_to(&self, peer: Rank) -> Option<(usize, Rank)> {
        self.peers.get(&peer).filter(|peer| peer.state != State::Gone).map(|peer| peer.links[0])
    }
}

fn without_keys<'a>(op: &Op<'a>) -> Op<'a> {
    let local = |local: Local| Local::new(local.ptr, local.len);
    let remote = |remote: Remote| Remote { network: RemoteKey::NONE, shared: Remote::PRIVATE, ..remote };
    match *op {
        Op::Send { .. } | Op::Flush => *op,
        Op::Write { from, to } => Op::Write { from: local(from), to: remote(to) },
        Op::Read { into, from } => Op::Read { into: local(into), from: remote(from) },
        Op::Signal { at, value } => Op::Signal { at: remote(at), value },
        Op::Add { at, value } => Op::Add { at: remote(at), value },
        Op::FetchAdd { at, value, result } => Op::FetchAdd { at: remote(at), value, result },
        Op::CompareSwap { at, expected, value, result } => Op::CompareSwap { at: remote(at), expected, value, result },
    }
}

impl Backend for Links {
    /// Each link has an address of its own, and is started before it is added.
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn start(&mut self, _secret: u128) -> Result<()> {
        Ok(())
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::LINK
    }

    unsafe fn register(&mut self, _base: *mut u8, _len: usize, _access: Access) -> Result<(LocalKey, RemoteKey)> {
        Ok((LocalKey::NONE, RemoteKey::NONE))
    }

    fn deregister(&mut self, _key: LocalKey) {}

    unsafe fn post(&mut self, peer: Rank, op: &Op<'_>, sequence: u64) -> Result<Posted> {
        let Some((number, member)) = self.way_to(peer) else {
            // The program can no longer name the peer, so a message is only a protocol's late notice, such as a credit.
            return if let Op::Send { .. } = op { Ok(Posted::Done) } else { Err(error!(PeerLost, "{peer} has left")) };
        };
        let (backend, events) = self.links[number].backend_for(member);
        // SAFETY: by this function's contract.
        let posted = unsafe { backend.post(member, &without_keys(op), sequence) };
        backend.push(events);
        posted.map_err(|error| renamed(&error, member, peer))
    }

    /// Each post is pushed at once, so that a rank without links pays nothing for them on its fast paths.
    fn push(&mut self, _events: &mut Events) {}

    fn poll(&mut self, regions: &Regions, events: &mut Events) {
        for (_, link) in &mut self.links {
            link.backends.iter_mut().flatten().for_each(|backend| backend.poll(regions, &mut link.events));
            link.report(events);
        }
        self.turn = 0;
    }

    fn receive(&mut self, regions: &Regions, events: &mut Events) -> Option<Message> {
        while self.turn < 2 * self.links.capacity() {
            let Some(link) = self.links.get_mut(self.turn / 2).filter(|link| link.backends[self.turn % 2].is_some())
            else {
                self.turn += 1;
                continue;
            };
            let backend = link.backends[self.turn % 2].as_mut()?;
            let message = backend.receive(regions, &mut link.events);
            if message.is_none() {
                backend.push(&mut link.events);
                self.turn += 1;
            }
            link.report(events);
            let Some((Some(from), bytes)) = message.map(|it| (link.peers[it.from.index()], it.bytes)) else { continue };
            // SAFETY: the message is valid until the next poll or receive.
            if unsafe { &*bytes } != [GOODBYE] {
                return Some(Message { from, bytes });
            }
            self.peers.entry(from).and_modify(|peer| peer.has_said_goodbye = true);
            events.served = true;
        }
        None
    }

    fn is_busy(&self) -> bool {
        self.links.iter().any(|(_, link)| link.is_busy())
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank)) {
        self.links.iter().for_each(|(_, link)| link.visit_peers(|backend, visit| backend.awaited(visit), visit));
    }

    /// A peer that has yet to say goodbye counts too, so that it is checked for life but is not reported as a stall.
    fn lagging(&self, visit: &mut dyn FnMut(Rank)) {
        self.links.iter().for_each(|(_, link)| link.visit_peers(|backend, visit| backend.lagging(visit), visit));
        self.peers().filter(|&peer| self.is_parting(peer) && !self.has_left(peer)).for_each(visit);
    }

    fn probe(&mut self, silent: &[Rank], events: &mut Events) {
        let mut ways: Vec<_> = silent.iter().filter_map(|&peer| self.way_to(peer)).collect();
        ways.sort_unstable();
        for (number, link) in &mut self.links {
            let members: Vec<_> = ways.iter().filter(|way| way.0 == number).map(|way| way.1).collect();
            link.backends.iter_mut().flatten().for_each(|backend| backend.probe(&members, &mut link.events));
            link.report(events);
        }
    }

    fn wake_peer(&mut self, peer: Rank) {
        if let Some((number, member)) = self.way_to(peer) {
            let (backend, events) = self.links[number].backend_for(member);
            backend.wake_peer(member);
            backend.push(events);
        }
    }

    fn disconnect(&mut self, peer: Rank) {
        let Some(peer) = self.peers.get_mut(&peer).filter(|peer| peer.state != State::Gone) else { return };
        peer.state = State::Gone;
        for &(number, member) in &peer.links {
            let link = &mut self.links[number];
            link.backends.iter_mut().flatten().for_each(|backend| backend.disconnect(member));
            link.events.completed.retain(|&(other, _)| other != member);
            link.peers[member.index()] = None;
        }
    }

    fn life(&self, peer: Rank) -> Life {
        let Some((number, member)) = self.way_to(peer) else { return Life::Unknown };
        match self.links[number].backends().map(|it| it.life(member)).find(|life| !matches!(life, Life::Unknown)) {
            Some(Life::Lost(error)) => Life::Lost(renamed(&error, member, peer)),
            life => life.unwrap_or(Life::Unknown),
        }
    }
}
