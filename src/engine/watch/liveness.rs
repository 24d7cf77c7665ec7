//! Finds out which of the awaited peers are lost.
//!
//! Silence proves nothing: a peer may be stopped in a debugger, or its answer may wait behind a long transfer. So a peer is
//! lost only on evidence, unless `peer_timeout_seconds` sets a limit. About once a second a rank checks the peers that it
//! waits for. The kernel tells whether a process of this host has ended. Any other peer gets a ping, which makes a broken
//! connection fail, and if that is not answered the transport probes the peer's host.
//!
//! A rank that waits for any of very many peers cannot ping them all. It starts a *sweep* instead: the ranks of the job form
//! a tree, and each pings its neighbours in the tree for as long as the sweep keeps coming from another neighbour.
//!
//! The first rank to lose a peer tells those it is connected to, so that ranks that wait for it only through others learn
//! the same name.

use crate::{
    Error, ErrorKind, Rank, Result,
    config::Settings,
    engine::{Channel, Stall, Worker, dispatch::Protocols},
    error::{ensure, error},
    fabric::{Life, split},
    rank::JobId,
};
use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use std::time::Duration;

/// The time between two checks, unless a timeout needs more of them.
const PERIOD: Duration = Duration::from_secs(1);
/// A timeout lasts at least this many checks. Counting checks, and not time, forgives a rank that was itself stopped.
const TIMEOUT_CHECKS: u32 = 5;
/// A process that is known to exist is pinged at this check, only so that a stall report can say whether it answers.
const LATE_PING: u32 = 10;
/// The children of a rank in the tree of a sweep.
const FAN_OUT: usize = 16;

const PING: u8 = 0;
const PONG: u8 = 1;
const LOST: u8 = 2;
/// A ping that its receiver passes on to its other neighbours in the tree.
const SWEEP: u8 = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Head {
    channel: u8,
    kind: u8,
    /// The lost rank, in a message of the kind `LOST`.
    subject: Rank,
}

fn tell(worker: &mut Worker, peer: Rank, kind: u8, subject: Rank, text: &[u8]) {
    worker.send_control(peer, &Head { channel: Channel::Engine as u8, kind, subject }, text);
}

/// A setting in seconds, of which 0 means no limit.
pub(super) fn limit(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok().filter(|limit| !limit.is_zero())
}

/// How long a peer has been awaited without an answer.
#[derive(Default)]
struct Silence {
    checks: u32,
    pings: u32,
}

pub(super) struct Liveness {
    timeout: Option<Duration>,
    period: Duration,
    next_check: Duration,
    silent: FxHashMap<Rank, Silence>,
    /// The tree neighbours from which a sweep has come since the last check.
    sweepers: Vec<Rank>,
    /// The peers whose processes have just been found ended, and that are not given up yet.
    pub ended: Vec<(Rank, Error)>,
}

impl Liveness {
    pub fn new(settings: &Settings) -> Self {
        // Without a progress thread, a peer that computes does not answer.
        let timeout = limit(settings.peer_timeout_seconds).filter(|_| settings.progress.agent);
        let period = timeout.map_or(PERIOD, |timeout| PERIOD.min(timeout / TIMEOUT_CHECKS));
        Self {
            timeout,
            period,
            next_check: period,
            silent: FxHashMap::default(),
            sweepers: Vec::new(),
            ended: Vec::new(),
        }
    }

    /// Whether it is time for a check, which the caller then makes.
    pub fn is_due(&mut self, now: Duration) -> bool {
        let is_due = now >= self.next_check;
        if is_due {
            self.next_check = now + self.period;
        }
        is_due
    }

    pub fn receive(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<()> {
        let (Head { channel, kind, subject }, text) = split(message)?;
        ensure!(channel == Channel::Engine as u8, Internal, "no protocol has channel {channel}");
        ensure!(subject.index() < worker.size(), Internal, "the job has no {subject}");
        match kind {
            PING | SWEEP => tell(worker, from, PONG, Rank(0), &[]),
            PONG => _ = self.silent.remove(&from),
            LOST if subject == worker.rank() => {}
            LOST => worker.lose(subject, Error::new(ErrorKind::PeerLost, String::from_utf8_lossy(text))),
            _ => return Err(error!(Internal, "a message of unknown kind {kind}")),
        }
        if kind == SWEEP && !self.sweepers.contains(&from) {
            self.sweepers.push(from);
        }
        Ok(())
    }

    /// Names the awaited peers that have left a ping unanswered.
    pub fn describe(&self, stall: &mut Stall) {
        let silent = self.silent.iter().filter(|(_, silence)| silence.pings > 1).map(|(&peer, _)| peer);
        let (Some(first), others) = (silent.clone().min(), silent.count().saturating_sub(1)) else { return };
        let others = if others > 0 { format!(", nor do {others} more ranks") } else { String::new() };
        let line = format!("{first} does not answer{others}: it may be stopped, or behind a slow link or a firewall");
        stall.lines.insert(0, line);
    }

    /// The neighbours in the tree to which a sweep goes now: all if this rank `starts` one, else those it has not come from.
    fn sweep(&mut self, own: Rank, size: usize, starts: bool) -> Vec<Rank> {
        let parent = own.index().checked_sub(1).map(|place| place / FAN_OUT);
        let children = (own.index() * FAN_OUT + 1..size).take(FAN_OUT);
        let sweepers = std::mem::take(&mut self.sweepers);
        let neighbours = parent.into_iter().chain(children).map(|rank| Rank(rank as u32));
        neighbours.filter(|neighbour| starts || sweepers.iter().any(|sweeper| sweeper != neighbour)).collect()
    }

    /// Checks the `awaited` peers, which are in ascending order, and those that a sweep goes to.
    pub fn check_peers(&mut self, worker: &mut Worker, protocols: &mut Protocols, mut awaited: Vec<Rank>) {
        worker.health.count_check();
        let swept = self.sweep(worker.rank(), worker.size(), protocols.iter().any(|protocol| protocol.awaits_anyone()));
        awaited.extend(&swept);
        awaited.sort_unstable();
        awaited.dedup();
        self.silent.retain(|peer, _| awaited.binary_search(peer).is_ok());
        awaited.retain(|&peer| match worker.check(peer) {
            Ok(()) => self.check_peer(worker, peer, swept.contains(&peer)),
            Err(error) => {
                protocols.peer_lost(worker, peer, &error);
                false
            }
        });
        worker.fabric.probe(&awaited);
    }

    /// Returns whether the transport should probe the peer.
    fn check_peer(&mut self, worker: &mut Worker, peer: Rank, sweeps: bool) -> bool {
        let silence = self.silent.entry(peer).or_default();
        silence.checks += 1;
        let exists = match (worker.fabric.life(peer), self.timeout) {
            (Life::Lost(error), _) => {
                self.ended.push((peer, error));
                return false;
            }
            (_, Some(timeout)) if silence.checks >= TIMEOUT_CHECKS && self.period * silence.checks >= timeout => {
                Err(error!(PeerLost, "{peer} has not answered within {timeout:?}: it is dead, stopped or cut off"))
            }
            (life, _) => Ok(matches!(life, Life::Exists)),
        };
        let Ok(exists) = exists.map_err(|error| worker.lose(peer, error)) else { return false };
        if sweeps || !exists || self.timeout.is_some() || silence.checks >= LATE_PING {
            // A peer that does not take what it has been sent gets no more.
            if silence.pings == 0 || !worker.endpoints.of(peer).has_backlog() {
                tell(worker, peer, if sweeps { SWEEP } else { PING }, Rank(0), &[]);
            }
            silence.pings += 1;
            if worker.check(peer).is_ok() {
                worker.wake_peer(peer);
            }
        }
        !exists && silence.pings > 1
    }
}

/// Tells the connected peers of a loss. Other errors are this rank's own, and no news about the peer. The news stays
/// within the own job, since other jobs have other names for its ranks.
pub(in crate::engine) fn spread_loss(worker: &mut Worker, lost: Rank, error: &Error) {
    if error.kind() == ErrorKind::PeerLost && lost.job() == JobId::OWN {
        let (text, own) = (error.to_string(), worker.rank());
        for peer in worker.connected().filter(|&peer| peer != own && peer.job() == JobId::OWN).collect::<Vec<_>>() {
            tell(worker, peer, LOST, lost, &text.as_bytes()[..text.len().min(1024)]);
        }
    }
}
