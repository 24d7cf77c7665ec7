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

use super::{
    connection::{Connection, Requests},
    connections::Connections,
    datagram::Datagrams,
    failure::{Attempt, Failure, TRIES, pause_after},
    nic::Nic,
    wire::{Address, Hello, QueuePairInfo},
};
use crate::{
    Rank, Result,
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
        Ok(Self { datagrams, secret: None, rank, size, peer_timeout, warn_after, backoffs })
    }

    /// Starts to connect, unless that has begun. A rank's queue pair to itself is connected to itself, at once.
    #[cold]
    pub fn connect(&mut self, nic: &mut Nic, connections: &mut Connections, peer: Rank) -> Result<()> {
        ensure!(!connections.lost.contains(&peer), PeerLost, "the connection to {peer} is lost");
        self.attempt(peer, |this| {
            let connection = connections.get_or_create(nic, peer)?;
            if peer == this.rank {
                return connection.connect(nic, &this.datagrams.address, connection.info, true);
            }
            connection.requests.get_or_insert(Requests { first: Instant::now(), next: Instant::now(), count: 0 });
            Ok(())
        })?;
        connections.schedule(peer);
        connections.get_mut(peer).map_or(Ok(()), |connection| self.request(nic, connection, peer))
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
        self.attempt(peer, |this| this.send(nic, peer, connection.hello_flags(), connection.info, None))
    }

    /// Whether a datagram is a valid step of a handshake. A wake-up is not: its arrival has done all that it is for.
    pub fn is_handshake(&self, hello: &Hello) -> bool {
        hello.flags != Hello::WAKE_UP && self.secret.is_some_and(|secret| hello.is_valid(secret, self.rank, self.size))
    }

    /// Acts on a peer's step of the handshake.
    #[cold]
    pub fn receive(&mut self, nic: &mut Nic, connections: &mut Connections, hello: &Hello) -> Result<()> {
        let Hello { from: peer, flags, address, info, .. } = *hello;
        if connections.lost.contains(&peer) {
            return Ok(());
        }
        self.datagrams.address.check_compatible(&address, peer)?;
        self.attempt(peer, |this| {
            let connection = connections.get_or_create(nic, peer)?;
            connection.connect(nic, &address, info, flags & Hello::CAN_RECEIVE != 0)?;
            match flags & Hello::WANTS_REPLY {
                0 => Ok(()),
                _ => this.send(nic, peer, connection.hello_flags(), connection.info, Some(address)),
            }
        })
    }

    /// Wakes a peer by a datagram, which needs no connection.
    pub fn wake_peer(&mut self, nic: &mut Nic, peer: Rank) -> Result<()> {
        self.attempt(peer, |this| this.send(nic, peer, Hello::WAKE_UP, QueuePairInfo::zeroed(), None))
    }

    fn send(
        &mut self,
        nic: &mut Nic,
        to: Rank,
        flags: u64,
        info: QueuePairInfo,
        known: Option<Address>,
    ) -> Attempt<()> {
        let secret = self.secret.ok_or_else(|| error!(Internal, "verbs is used before it is started"))?.to_ne_bytes();
        let hello = Hello { secret, from: self.rank, to, flags, address: self.datagrams.address, info };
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
