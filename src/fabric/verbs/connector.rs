//! The handshake that establishes connections.
//!
//! It is the same on both sides, so it does not matter who starts, or if both do.
//!
//! 1. A rank that wants to send creates its queue pair, and sends a [`Hello`] that describes it.
//! 2. A rank that gets a `Hello` creates its own pair if need be, connects it, and replies if the sender wants that.
//! 3. A connection is established once a `Hello` or a frame shows that the other side can receive.
//!
//! Every step can be repeated, and a rank that wants to send repeats its `Hello` with a growing pause. That one measure
//! covers a lost datagram, a stopped peer, and a call that fails for the moment.
//!
//! Each side first needs a place in its `budget`. A `Hello` names the generation of its connection, so that a late one
//! cannot revive a connection that has been closed.

use super::{
    budget::Budget,
    connection::Connection,
    connections::Connections,
    datagram::Datagrams,
    failure::{Attempt, Failure, TRIES, pause_after},
    nic::Nic,
    wire::{Address, Hello},
};
use crate::{
    ErrorKind, Rank, Result,
    config::Settings,
    error::{ensure, error},
    fabric::Identity,
};
use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// The transient failures of calls for one peer's connection.
struct Backoff {
    count: u32,
    /// No step is tried before this time.
    until: Instant,
}

pub struct Connector {
    pub datagrams: Datagrams,
    pub budget: Budget,
    /// The job's secret, once the backend has been started.
    pub secret: Option<u128>,
    rank: Rank,
    size: usize,
    /// How long requests may go unanswered before the peer is lost.
    peer_timeout: Option<Duration>,
    /// How long they may go unanswered before a warning, which is given once.
    warn_after: Option<Duration>,
    backoffs: FxHashMap<Rank, Backoff>,
}

impl Connector {
    pub fn new(nic: &Nic, settings: &Settings, Identity { rank, size, directory, .. }: Identity) -> Result<Self> {
        let limit = |seconds: f64| Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero());
        let (peer_timeout, warn_after) = (limit(settings.peer_timeout_seconds), limit(settings.stall_seconds));
        let (datagrams, backoffs) = (Datagrams::new(nic, directory)?, FxHashMap::default());
        let budget = Budget::new(nic.max_connections);
        Ok(Self { datagrams, budget, secret: None, rank, size, peer_timeout, warn_after, backoffs })
    }

    /// Starts to connect, unless that has begun, the old connection is still closing, or there is no room yet.
    #[cold]
    pub fn connect(&mut self, nic: &mut Nic, connections: &mut Connections, peer: Rank) -> Result<()> {
        ensure!(!connections.lost.contains(&peer), PeerLost, "the connection to {peer} is lost");
        if connections.get(peer).is_none() && !self.budget.admits(connections, peer, None) {
            return Ok(());
        }
        self.open(nic, connections, peer, None)
    }

    /// Takes the next step for a peer that has a place in the budget: answers its `request`, or else asks it. A rank's
    /// queue pair to itself is connected to itself, at once.
    pub fn open(
        &mut self,
        nic: &mut Nic,
        connections: &mut Connections,
        peer: Rank,
        request: Option<&Hello>,
    ) -> Result<()> {
        let outcome = self.attempt(peer, |this| {
            let connection = connections.get_or_create(nic, peer)?;
            match request {
                Some(&Hello { flags, address, info, rail, .. }) => {
                    connection.connect(nic, (address.port, info, rail), flags & Hello::CAN_RECEIVE != 0)?;
                    if flags & Hello::WANTS_REPLY != 0 {
                        this.send(nic, peer, Some(connection), Some(address))?;
                    }
                }
                None if peer == this.rank => {
                    connection.connect(nic, (nic.adapter.address, connection.info, connection.rail_info()), true)?;
                }
                None => connection.start_asking(),
            }
            Ok(())
        });
        connections.schedule(peer);
        match (outcome, connections.get_mut(peer)) {
            (Ok(()), Some(connection)) => self.request(nic, connection, peer),
            (Err(error), None) if error.kind() == ErrorKind::Resources => {
                log::info!("no more than {} verbs connections are kept open: {error}", connections.len());
                if self.budget.shrink(connections, peer, request) { Ok(()) } else { Err(error) }
            }
            (outcome, _) => outcome,
        }
    }

    /// Sends the next request for a connection, if this rank waits for one and the pause has passed.
    pub fn request(&mut self, nic: &mut Nic, connection: &mut Connection, peer: Rank) -> Result<()> {
        let Some(requests) = connection.requests.as_mut().filter(|it| it.next <= Instant::now()) else { return Ok(()) };
        let waited = requests.first.elapsed();
        let silence = || {
            format!(
                "{peer} has not answered requests for a verbs connection in {:.1} s: it is stopped or has died, or the \
                 two ports do not reach each other; compare `partita info` on both hosts, and choose ports with \
                 verbs.device and verbs.gid_index",
                waited.as_secs_f64()
            )
        };
        ensure!(self.peer_timeout.is_none_or(|timeout| waited < timeout), PeerLost, "{}", silence());
        if self.warn_after.take_if(|limit| waited >= *limit).is_some() {
            log::warn!("{}", silence());
        }
        requests.count = requests.count.saturating_add(1);
        requests.next = Instant::now() + pause_after(requests.count);
        self.attempt(peer, |this| this.send(nic, peer, Some(connection), None))
    }

    /// Whether a datagram is a valid step of a handshake. A wake-up is not: its arrival has done all that it is for.
    pub fn is_handshake(&self, hello: &Hello) -> bool {
        hello.flags != Hello::WAKE_UP && self.secret.is_some_and(|secret| hello.is_valid(secret, self.rank, self.size))
    }

    /// Acts on a peer's step of the handshake.
    #[cold]
    pub fn receive(&mut self, nic: &mut Nic, connections: &mut Connections, hello: &Hello) -> Result<()> {
        let peer = hello.from;
        // The peer may be one generation ahead, if this side has yet to finish closing.
        let lead = hello.generation.wrapping_sub(connections.generation(peer));
        if connections.lost.contains(&peer) || lead > u32::from(connections.get(peer).is_some()) {
            return Ok(());
        }
        self.datagrams.address.check_compatible(&hello.address, peer)?;
        let is_known = connections.get_mut(peer).is_some_and(|connection| {
            if lead == 1 {
                connection.note_peer_has_left();
            }
            lead == 0
        });
        if is_known || self.budget.admits(connections, peer, Some(hello)) {
            self.open(nic, connections, peer, Some(hello))?;
        }
        Ok(())
    }

    /// Wakes a peer by a datagram, which needs no connection.
    pub fn wake_peer(&mut self, nic: &mut Nic, peer: Rank) -> Result<()> {
        self.attempt(peer, |this| this.send(nic, peer, None, None))
    }

    /// Sends a `Hello` that describes a connection, or else a wake-up.
    fn send(
        &mut self,
        nic: &mut Nic,
        to: Rank,
        connection: Option<&Connection>,
        known: Option<Address>,
    ) -> Attempt<()> {
        let secret = self.secret.ok_or_else(|| error!(Internal, "verbs is used before it is started"))?.to_ne_bytes();
        let mut hello = Hello { secret, from: self.rank, to, address: self.datagrams.address, ..Hello::zeroed() };
        if let Some(it) = connection {
            (hello.flags, hello.generation, hello.info, hello.rail) =
                (it.hello_flags(), it.generation, it.info, it.rail_info());
        }
        self.datagrams.send(nic, &hello, known)
    }

    /// Runs a step, unless the pause after this peer's last failure is not over. A transient failure becomes an error only
    /// when it is the last of [`TRIES`].
    fn attempt(&mut self, peer: Rank, step: impl FnOnce(&mut Self) -> Attempt<()>) -> Result<()> {
        let backoff = self.backoffs.get(&peer);
        if backoff.is_some_and(|backoff| Instant::now() < backoff.until) {
            return Ok(());
        }
        let count = backoff.map_or(0, |backoff| backoff.count) + 1;
        match step(self) {
            Err(Failure { error, is_transient: true }) if count < TRIES => {
                log::debug!("the connection to {peer} is tried again: {error}");
                self.backoffs.insert(peer, Backoff { count, until: Instant::now() + pause_after(count) });
                Ok(())
            }
            outcome => outcome.map_err(Failure::into_error),
        }
    }
}
