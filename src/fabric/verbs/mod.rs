//! Native verbs, on InfiniBand and RoCE.
//!
//! Each peer in use has one reliable queue pair (`link`), set up over datagrams (`connect`, `datagram`). Writes, reads
//! and atomics are the NIC's, and a flush is a read behind the writes. A message is a write with immediate data into a
//! ring at the receiver (`ring`), so receives need no buffers and all peers share one queue of them. Memory that cannot
//! be registered is reached through that ring too. Work requests leave in chains (`queue`), and everything completes on
//! one queue (`nic`).

mod bell;
mod connect;
mod datagram;
mod link;
mod nic;
mod objects;
mod pinning;
mod queue;
mod ring;
mod staging;
mod survey;
mod transfer;
mod wire;

pub use nic::Counts;
pub use survey::{Choice, Device, Gid, GidKind, Limits, Port, Probe, probe};

use super::{
    Access, Backend, Capabilities, Events, Identity, LocalKey, Message, Op, Posted, Regions, RemoteKey, WakeSource,
};
use crate::{Error, Rank, Result, config::Settings, error::error};
use bell::Bell;
use bytemuck::Zeroable;
use connect::Setback;
use datagram::Datagrams;
use link::Link;
use nic::Nic;
use objects::{Memory, string};
use partita_ibverbs_sys::*;
use pinning::Pinned;
use queue::SendQueue;
use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use std::{collections::VecDeque, mem, time::Duration};
use wire::{End, Hello};

/// The verbs backend of one rank.
pub struct Verbs {
    /// By rank. An untouched peer costs this one pointer.
    links: Vec<Option<Box<Link>>>,
    datagrams: Datagrams,
    registrations: Slab<Pinned>,
    /// The memory of lost peers' links, until the next poll.
    orphans: Vec<Memory>,
    bell: Option<Bell>,
    nic: Nic,

    rank: Rank,
    secret: Option<u128>,
    /// How long requests for a connection may go unanswered before the peer is lost, and before the one warning.
    peer_timeout: Option<Duration>,
    warn_after: Option<Duration>,
    setbacks: FxHashMap<Rank, Setback>,
    /// The peers by the number of their local queue pair.
    peers: FxHashMap<u32, Rank>,
    lost: FxHashSet<Rank>,
    /// Losses that were noticed where they could not be reported.
    failed: Vec<(Rank, Error)>,
    /// The links with a chain to push.
    held: Vec<Rank>,
    /// The links to pump.
    unfinished: Vec<Rank>,
    completions: Vec<ibv_wc>,
    /// Frames that have landed, with their immediate data.
    arrivals: VecDeque<(Rank, u32)>,
    /// The sender of the message that the engine is looking at.
    lent: Option<Rank>,
}

// SAFETY: libibverbs objects belong to no thread, and lent memory stays valid whichever thread drives the backend.
// Every `Rc` of the allowance stays inside it.
unsafe impl Send for Verbs {}

/// Opens the port that the settings select. The error says why there is none, and the cure.
pub fn open(settings: &Settings, identity: Identity) -> Result<Verbs> {
    let nic = Nic::open(&settings.verbs, identity.rank.index(), identity.size)?;
    log::info!("verbs uses {}", nic.choice);
    if identity.rank == Rank(0) {
        survey::drawbacks(&nic.choice, nic.atomics).for_each(|drawback| log::warn!("{drawback}"));
    }
    let limit = |seconds: f64| Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero());
    Ok(Verbs {
        links: (0..identity.size).map(|_| None).collect(),
        bell: Some(Bell::new(&nic)?),
        datagrams: Datagrams::new(&nic, identity.directory)?,
        registrations: Slab::new(),
        orphans: Vec::new(),
        nic,
        rank: identity.rank,
        secret: None,
        peer_timeout: limit(settings.peer_timeout_seconds),
        warn_after: limit(settings.stall_seconds),
        setbacks: FxHashMap::default(),
        peers: FxHashMap::default(),
        lost: FxHashSet::default(),
        failed: Vec::new(),
        held: Vec::new(),
        unfinished: Vec::new(),
        completions: Vec::new(),
        arrivals: VecDeque::new(),
        lent: None,
    })
}

fn random() -> Result<u32> {
    let mut bytes = [0; 4];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .map_err(|cause| error!(Resources, "cannot get random bytes: {cause}"))?;
    Ok(u32::from_ne_bytes(bytes))
}

impl Verbs {
    /// What has been asked of the NIC so far.
    pub fn counts(&self) -> Counts {
        self.nic.counts
    }

    /// The port in use.
    pub fn choice(&self) -> &Choice {
        &self.nic.choice
    }

    /// Puts a link that was just used on the lists where it now belongs.
    #[inline]
    fn review(&mut self, peer: Rank) {
        let Some(link) = &mut self.links[peer.index()] else { return };
        if link.queue().holds_any() && !mem::replace(&mut link.is_held, true) {
            self.held.push(peer);
        }
        if link.has_work() && !mem::replace(&mut link.is_unfinished, true) {
            self.unfinished.push(peer);
        }
    }

    /// Ends a connection at once, so that nothing more is reported of it, and tells the engine.
    #[cold]
    fn lose(&mut self, peer: Rank, error: Error) {
        if !self.lost.contains(&peer) {
            self.disconnect(peer);
            self.failed.push((peer, error));
        }
    }

    /// The device itself failed.
    #[cold]
    fn lose_all(&mut self, error: &Error) {
        for peer in self.peers.values().copied().collect::<Vec<_>>() {
            self.lose(peer, error.clone());
        }
    }

    #[inline]
    fn complete(&mut self, completion: &ibv_wc, events: &mut Events) -> Result<()> {
        let peer = match completion.wr_id {
            nic::SHARED_RECEIVE => {
                self.nic.consumed += 1;
                let Some(&peer) = self.peers.get(&completion.qp_num) else { return Ok(()) };
                if completion.status == IBV_WC_SUCCESS {
                    // SAFETY: both members of the union are plain words.
                    self.arrivals.push_back((peer, u32::from_be(unsafe { completion.__bindgen_anon_1.imm_data })));
                }
                peer
            }
            datagram::SEND => {
                self.datagrams.sent(completion);
                return Ok(());
            }
            datagram::RECEIVE.. => {
                let parse = |bytes: &[u8]| Hello::parse(bytes, self.secret?, self.rank, self.links.len());
                if let Some(hello) = self.datagrams.received(&self.nic, completion, parse)?.filter(|it| it.flags != 0) {
                    events.served = true;
                    self.hear(&hello).unwrap_or_else(|error| self.lose(hello.from, error));
                }
                return Ok(());
            }
            id => {
                let (peer, count) = SendQueue::identify(id);
                if let (Some(link), IBV_WC_SUCCESS) = (&mut self.links[peer.index()], completion.status) {
                    link.queue().retire(&mut self.nic, count, events);
                }
                peer
            }
        };
        if completion.status != IBV_WC_SUCCESS && !self.lost.contains(&peer) {
            self.lose(peer, self.explain(peer, completion.status));
        }
        Ok(())
    }

    /// Only missing acknowledgements show that the peer is gone, which the engine passes on to other ranks. Any other
    /// failure, such as a late write into memory that its owner has taken back, ends just this connection.
    #[cold]
    fn explain(&self, peer: Rank, status: ibv_wc_status) -> Error {
        // SAFETY: the library returns a static string for any status.
        let what = unsafe { string((self.nic.domain.library.ibv_wc_status_str)(status)) };
        match status {
            IBV_WC_RETRY_EXC_ERR => error!(
                PeerLost,
                "{peer} does not acknowledge packets: it has died or is cut off; on a congested fabric, raise \
                 verbs.ack_timeout"
            ),
            IBV_WC_REM_ACCESS_ERR => error!(
                Transport,
                "{peer} refused an access to its memory: it has given the operation up, or is exiting"
            ),
            _ => error!(Transport, "the verbs connection to {peer} broke: {what}"),
        }
    }

    /// Gives the latest message's place back to its sender.
    #[inline]
    fn take_back(&mut self) {
        if let Some(peer) = self.lent.take()
            && let Some(link) = &mut self.links[peer.index()]
        {
            link.release(&mut self.nic);
            self.review(peer);
        }
    }

    fn pump(&mut self, regions: &Regions, events: &mut Events) {
        // A link that still has work goes back on the end of the list.
        let count = self.unfinished.len();
        for index in 0..count {
            let peer = self.unfinished[index];
            let Some(link) = &mut self.links[peer.index()] else { continue };
            link.is_unfinished = false;
            match link.pump(&mut self.nic, regions, events).and_then(|()| self.ask(peer)) {
                Ok(()) => self.review(peer),
                Err(error) => self.lose(peer, error),
            }
        }
        self.unfinished.drain(..count);
    }
}

impl Drop for Verbs {
    fn drop(&mut self) {
        log::debug!("verbs closes after {:?}", self.nic.counts);
    }
}

impl Backend for Verbs {
    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.datagrams.card).to_vec()
    }

    fn start(&mut self, secret: u128) -> Result<()> {
        self.secret = Some(secret);
        Ok(())
    }

    fn capabilities(&self) -> Capabilities {
        match self.nic.atomics {
            true => Capabilities::offloaded(ring::MAX_FRAME),
            false => Capabilities::software(ring::MAX_FRAME, None),
        }
    }

    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)> {
        let is_open = access == Access::Target;
        let flags = if is_open { IBV_ACCESS_LOCAL_WRITE | self.nic.remote_access() } else { 0 };
        // SAFETY: the caller's promise.
        let pinned = match unsafe { self.nic.pin(base, len, flags) } {
            Ok(pinned) => pinned,
            Err(cause) => {
                self.nic.counts.refused_registrations += 1;
                let level = match (self.nic.counts.refused_registrations, self.rank) {
                    (1, Rank(0)) => log::Level::Warn,
                    (1, _) => log::Level::Info,
                    _ => log::Level::Debug,
                };
                log::log!(level, "some memory is copied by the CPU, which is slower: {cause}");
                return Ok((LocalKey::NONE, RemoteKey::NONE));
            }
        };
        let (lkey, remote) = (pinned.mr.lkey, if is_open { RemoteKey(pinned.mr.rkey.into()) } else { RemoteKey::NONE });
        Ok((LocalKey((self.registrations.insert(pinned) as u64) << 32 | u64::from(lkey)), remote))
    }

    fn deregister(&mut self, key: LocalKey) {
        if key != LocalKey::NONE {
            self.registrations.remove((key.0 >> 32) as usize);
        }
    }

    #[inline]
    unsafe fn post(&mut self, peer: Rank, op: &Op<'_>, serial: u64) -> Result<Posted> {
        if !self.links[peer.index()].as_ref().is_some_and(|link| link.is_ready()) {
            self.connect(peer)?;
        }
        let Some(link) = self.links[peer.index()].as_mut().filter(|link| link.is_ready()) else {
            return Ok(Posted::Retry);
        };
        // SAFETY: the caller's promise.
        let posted = unsafe { link.post(&mut self.nic, op, serial) };
        self.review(peer);
        Ok(posted)
    }

    #[inline]
    fn push(&mut self, events: &mut Events) {
        while let Some(peer) = self.held.pop() {
            let Some(link) = &mut self.links[peer.index()] else { continue };
            link.is_held = false;
            link.queue().push(&mut self.nic);
            if let Some(error) = link.queue().fault.take() {
                self.lose(peer, error);
            }
        }
        if !self.failed.is_empty() {
            events.failed.append(&mut self.failed);
        }
    }

    fn poll(&mut self, regions: &Regions, events: &mut Events) {
        self.take_back();
        self.orphans.clear();
        let mut outcome = self.nic.drain(&mut self.completions);
        // Losing a peer appends to the list.
        let mut next = 0;
        while let Some(&completion) = self.completions.get(next) {
            outcome = outcome.and(self.complete(&completion, events));
            next += 1;
        }
        self.completions.clear();
        if let Err(error) = outcome.and(self.nic.refill()) {
            self.lose_all(&error);
        }
        if !self.unfinished.is_empty() {
            self.pump(regions, events);
        }
        self.push(events);
    }

    fn receive(&mut self, regions: &Regions, events: &mut Events) -> Option<Message> {
        loop {
            self.take_back();
            let (from, word) = self.arrivals.pop_front()?;
            let Some(link) = &mut self.links[from.index()] else { continue };
            self.lent = Some(from);
            match link.take_frame(word, regions, events) {
                Ok(Some(bytes)) => return Some(Message { from, bytes }),
                Ok(None) => {}
                Err(error) => self.lose(from, error),
            }
        }
    }

    fn is_busy(&self) -> bool {
        !(self.held.is_empty() && self.unfinished.is_empty() && self.failed.is_empty())
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank)) {
        let awaits = |peer: &Rank| self.links[peer.index()].as_ref().is_some_and(|link| link.awaits_peer());
        self.unfinished.iter().copied().filter(awaits).for_each(visit);
    }

    fn wake_peer(&mut self, peer: Rank) {
        let is_rung = self.links[peer.index()].as_mut().is_some_and(|link| link.wake_peer(&mut self.nic));
        self.review(peer);
        if !is_rung && !self.lost.contains(&peer) {
            self.attempt(peer, |this| this.say(peer, 0, End::zeroed(), None))
                .unwrap_or_else(|error| self.lose(peer, error));
        }
    }

    fn wake_source(&mut self) -> Option<Box<dyn WakeSource>> {
        Some(Box::new(self.bell.take()?))
    }

    fn disconnect(&mut self, peer: Rank) {
        self.lost.insert(peer);
        let Some(mut link) = self.links[peer.index()].take() else { return };
        self.peers.remove(&link.end.qpn);
        // Some drivers erase a destroyed pair's completions, and its shared receives would never be posted again. A
        // failure of either call shows at the next poll.
        let _ = link.queue().pair.enter(IBV_QPS_ERR, 0, Default::default());
        let _ = self.nic.drain(&mut self.completions);
        self.orphans.push(link.close(&mut self.nic));
        // Others keep them, and they must not take the room that the budget now gives to others.
        let _ = self.nic.drain(&mut self.completions);
    }
}
