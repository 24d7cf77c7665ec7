//! What the engine does when time passes and nothing moves: it rings peers, checks them for life, and explains.
//!
//! A peer is alive if its engine answers a ping, which its agent does while the program computes. The first rank to lose
//! a peer tells those it is connected to, so that ranks that wait for it only through others learn the same name.

use super::{Channel, Need, Port, Stall, State};
use crate::{
    Error, ErrorKind, Rank, Result,
    config::Settings,
    error::{ensure, error},
    fabric::split,
};
use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use std::time::Duration;

const FIRST_RING_SHM: Duration = Duration::from_micros(20);
const FIRST_RING_NETWORK: Duration = Duration::from_micros(50);
/// A peer that holds nothing up here is left this long to look by itself.
const LAG: Duration = Duration::from_millis(1);
/// Rings go out this often while other traffic keeps the engine from ever being idle.
const BUSY_RING: Duration = Duration::from_millis(5);
const LONGEST_RING: Duration = Duration::from_millis(100);
/// A longer gap between two looks means that this rank was not waiting, or not running.
const GAP: Duration = Duration::from_secs(1);
/// The ranks of a job that print what they wait for, and the lines that each prints.
const REPORTERS: usize = 16;
const LINES: usize = 8;

const PING: u8 = 0;
const PONG: u8 = 1;
const LOST: u8 = 2;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Head {
    channel: u8,
    kind: u8,
    subject: Rank,
}

fn tell(port: &mut Port, peer: Rank, kind: u8, subject: Rank, text: &[u8]) {
    port.chat(peer, &Head { channel: Channel::Engine as u8, kind, subject }, text);
}

enum Traffic {
    Flowing,
    IdleFor(Duration),
}

pub(super) struct Watch {
    /// Something has moved since the last look.
    pub moved: bool,
    /// Callers' passes since the last look.
    pub passes: u32,
    idle_since: Duration,
    first_ring: Duration,
    next_ring: Duration,
    last_ring: Duration,
    peer_timeout: Option<Duration>,
    next_check: Duration,
    /// The checks that each pinged peer has left unanswered.
    silent: FxHashMap<Rank, u32>,
    stall_after: Option<Duration>,
    /// Since when callers have polled in vain, and when one last did. `None` after the report.
    stalled: Option<(Duration, Duration)>,
    /// The peers whose service was needed at the last ring, and the list before that, kept for its memory.
    awaited: Vec<Rank>,
    spare: Vec<Rank>,
}

/// A peer is lost after this many checks without an answer. Counting checks forgives a rank that was itself stopped.
const CHECKS: u32 = 4;

impl Watch {
    pub fn new(settings: &Settings, network: bool) -> Self {
        let limit = |seconds: f64| Duration::try_from_secs_f64(seconds).ok().filter(|limit| !limit.is_zero());
        let peer_timeout = limit(settings.peer_timeout_seconds).filter(|_| settings.progress.agent);
        Self {
            moved: true,
            passes: 0,
            idle_since: Duration::ZERO,
            first_ring: if network { FIRST_RING_NETWORK } else { FIRST_RING_SHM },
            next_ring: Duration::ZERO,
            last_ring: Duration::ZERO,
            peer_timeout,
            next_check: peer_timeout.unwrap_or_default() / (CHECKS + 1),
            silent: FxHashMap::default(),
            stall_after: limit(settings.stall_seconds),
            stalled: None,
            awaited: Vec::with_capacity(8),
            spare: Vec::with_capacity(8),
        }
    }

    #[cold]
    pub fn receive(&mut self, port: &mut Port, from: Rank, message: &[u8]) -> Result<()> {
        let (Head { channel, kind, subject }, text) = split(message)?;
        ensure!(channel == Channel::Engine as u8, Internal, "no protocol has channel {channel}");
        ensure!(subject.index() < port.size(), Internal, "the job has no {subject}");
        match kind {
            PING => tell(port, from, PONG, from, &[]),
            PONG => _ = self.silent.remove(&from),
            LOST if subject == port.rank() => {}
            LOST => port.lose(subject, Error::new(ErrorKind::PeerLost, String::from_utf8_lossy(text))),
            _ => return Err(error!(Internal, "a message of unknown kind {kind}")),
        }
        Ok(())
    }
}

/// Tells the connected peers of a loss. Other errors are this rank's own, and no news about the peer.
pub(super) fn spread_loss(port: &mut Port, lost: Rank, error: &Error) {
    if error.kind() == ErrorKind::PeerLost {
        let (text, own) = (error.to_string(), port.rank());
        for peer in port.connected().filter(|&peer| peer != own).collect::<Vec<_>>() {
            tell(port, peer, LOST, lost, &text.as_bytes()[..text.len().min(1024)]);
        }
    }
}

impl Port {
    /// Whether this is one of the few ranks that print what they wait for.
    pub fn is_reporter(&self) -> bool {
        self.rank().index().is_multiple_of(self.size().div_ceil(REPORTERS))
    }
}

impl State {
    /// Does what is due at `now`, and gives the time since anything moved.
    pub(super) fn look(&mut self, now: Duration, by_caller: bool) -> Duration {
        let watch = &mut self.watch;
        watch.passes = 0;
        if std::mem::take(&mut watch.moved) {
            (watch.idle_since, watch.next_ring, watch.stalled) = (now, now + watch.first_ring, Some((now, now)));
            if now >= watch.last_ring + BUSY_RING {
                watch.last_ring = now;
                self.ring_awaited(Traffic::Flowing);
            }
        } else if now >= watch.next_ring {
            (watch.last_ring, watch.next_ring) = (now, now + (3 * (now - watch.idle_since)).min(LONGEST_RING));
            let idle = now - watch.idle_since;
            self.ring_awaited(Traffic::IdleFor(idle));
        }
        if let Some(timeout) = self.watch.peer_timeout.filter(|_| now >= self.watch.next_check) {
            self.watch.next_check = now + timeout / (CHECKS + 1);
            self.check_peers(timeout);
        }
        if let (Some(limit), Some((since, last)), true) = (self.watch.stall_after, self.watch.stalled, by_caller) {
            let since = if now - last > GAP { now } else { since };
            self.watch.stalled = Some((since, now));
            if now - since >= limit {
                self.watch.stalled = None;
                self.report_stall(limit);
            }
        }
        now - self.watch.idle_since
    }

    fn awaited(&self, need: Option<Need>, lagging: bool, peers: &mut Vec<Rank>) {
        let mut add = |peer| {
            if peers.last() != Some(&peer) && peer != self.port.rank() {
                peers.push(peer);
            }
        };
        self.port.awaited(&mut add);
        if lagging {
            self.port.fabric.lagging(&mut add);
        }
        if need.is_none() {
            self.port.unfinished(&mut add);
        }
        for slot in self.protocols.iter().flatten() {
            slot.protocol.awaited(&mut |peer, why| {
                if need.is_none_or(|need| need == why) {
                    add(peer);
                }
            });
        }
        peers.sort_unstable();
        peers.dedup();
    }

    /// While traffic flows, only peers that have been awaited since the last such call are rung, and not the one that it
    /// comes from.
    fn ring_awaited(&mut self, traffic: Traffic) {
        let (flowing, lagging) = match traffic {
            Traffic::Flowing => (true, true),
            Traffic::IdleFor(time) => (false, time >= LAG),
        };
        let mut peers = std::mem::take(&mut self.watch.spare);
        peers.clear();
        self.awaited(Some(Need::Service), lagging, &mut peers);
        let heard = self.port.last_heard.take();
        for &peer in &peers {
            let is_due = !flowing || heard != Some(peer) && self.watch.awaited.binary_search(&peer).is_ok();
            if is_due && self.port.check(peer).is_ok() {
                self.port.fabric.ring(peer);
            }
        }
        self.watch.spare = std::mem::replace(&mut self.watch.awaited, peers);
        self.port.fabric.push();
    }

    fn check_peers(&mut self, timeout: Duration) {
        let mut peers = Vec::new();
        self.awaited(None, true, &mut peers);
        self.watch.silent.retain(|peer, _| peers.binary_search(peer).is_ok());
        for peer in peers {
            if let Err(error) = self.port.check(peer) {
                self.protocols
                    .iter_mut()
                    .flatten()
                    .for_each(|slot| slot.protocol.peer_lost(&mut self.port, peer, &error));
                continue;
            }
            let checks = self.watch.silent.entry(peer).or_insert(0);
            *checks += 1;
            match *checks {
                1 => tell(&mut self.port, peer, PING, peer, &[]),
                ..=CHECKS => {}
                _ => self.port.lose(
                    peer,
                    error!(PeerLost, "{peer} has not answered within {timeout:?}: it is dead, stopped or cut off"),
                ),
            }
            if self.port.check(peer).is_ok() {
                self.port.fabric.push();
                self.port.fabric.ring(peer);
            }
        }
    }

    #[cold]
    fn report_stall(&mut self, limit: Duration) {
        let mut stall = Stall::default();
        for slot in self.protocols.iter_mut().flatten() {
            slot.protocol.describe(&mut self.port, &mut stall);
        }
        if stall.lines.is_empty() {
            self.port.awaited(&mut |peer| stall.waits(format!("{peer} has not taken what was sent to it")));
        }
        if !stall.lines.is_empty() && (stall.is_cause || self.port.is_reporter()) {
            self.port.report(&format!("no progress for {limit:?}, still waiting"));
            stall.lines.iter().take(LINES).for_each(|line| self.port.report(line));
            if stall.lines.len() > LINES {
                self.port.report(&format!("and {} more operations", stall.lines.len() - LINES));
            }
        }
    }
}
