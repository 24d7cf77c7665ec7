//! What the engine does when time passes and nothing moves: it wakes peers, checks them for life, and explains.

mod health;

pub(super) use health::spread_loss;

use super::{Need, Stall, State, Worker};
use crate::{Rank, Result, config::Settings};
use health::Health;
use std::time::Duration;

const FIRST_RING_SHM: Duration = Duration::from_micros(20);
const FIRST_RING_NETWORK: Duration = Duration::from_micros(50);
/// A peer that holds nothing up here is left this long to look by itself.
const LAG: Duration = Duration::from_millis(1);
/// Rings go out this often while other traffic keeps the engine from ever being idle.
const BUSY_RING: Duration = Duration::from_millis(5);
const LONGEST_RING: Duration = Duration::from_millis(100);
/// A longer gap between two polls, that is also over a quarter of the stall time, means that the program was not waiting.
const GAP: Duration = Duration::from_secs(1);
/// The ranks of a job that print what they wait for, and the lines that each prints.
const REPORTERS: usize = 16;
const LINES: usize = 8;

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
    health: Health,
    stall_after: Option<Duration>,
    /// Since when callers have polled in vain, and when one last did. `None` after the report.
    stalled: Option<(Duration, Duration)>,
    /// The peers whose service was needed at the last ring, and the list before that, kept for its memory.
    awaited: Vec<Rank>,
    spare: Vec<Rank>,
}

/// A setting in seconds, of which 0 means no limit.
fn limit(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok().filter(|limit| !limit.is_zero())
}

impl Watch {
    pub fn new(settings: &Settings, network: bool) -> Self {
        Self {
            moved: true,
            passes: 0,
            idle_since: Duration::ZERO,
            first_ring: if network { FIRST_RING_NETWORK } else { FIRST_RING_SHM },
            next_ring: Duration::ZERO,
            last_ring: Duration::ZERO,
            health: Health::new(settings),
            stall_after: limit(settings.stall_seconds),
            stalled: None,
            awaited: Vec::with_capacity(8),
            spare: Vec::with_capacity(8),
        }
    }

    #[cold]
    pub fn receive(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<()> {
        self.health.receive(worker, from, message)
    }
}

impl Worker {
    /// Whether this is one of the few ranks that print what they wait for.
    pub fn is_reporter(&self) -> bool {
        self.rank().index().is_multiple_of(self.size().div_ceil(REPORTERS))
    }
}

impl State {
    /// Does what is due at `now`, and gives the time since anything moved.
    pub(super) fn look(&mut self, now: Duration, by_caller: bool) -> Duration {
        let watch = &mut self.watch;
        // A program that tests now and then makes too few passes to look for itself.
        let has_polled = std::mem::take(&mut watch.passes) > 0 || by_caller;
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
        if self.watch.health.is_due(now) {
            self.check_peers();
        }
        if let (Some(limit), Some((since, last)), true) = (self.watch.stall_after, self.watch.stalled, has_polled) {
            let since = if now - last > GAP.max(limit / 4) { now } else { since };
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
            if peers.last() != Some(&peer) && peer != self.worker.rank() {
                peers.push(peer);
            }
        };
        self.worker.awaited(&mut add);
        if lagging {
            self.worker.fabric.lagging(&mut add);
        }
        if need.is_none() {
            self.worker.unfinished(&mut add);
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
        let heard = self.worker.last_heard.take();
        for &peer in &peers {
            let is_due = !flowing || heard != Some(peer) && self.watch.awaited.binary_search(&peer).is_ok();
            if is_due && self.worker.check(peer).is_ok() {
                self.worker.fabric.wake_peer(peer);
            }
        }
        self.watch.spare = std::mem::replace(&mut self.watch.awaited, peers);
        self.worker.fabric.push();
    }

    #[cold]
    fn report_stall(&mut self, limit: Duration) {
        let mut stall = Stall::default();
        for slot in self.protocols.iter_mut().flatten() {
            slot.protocol.describe(&mut self.worker, &mut stall);
        }
        if stall.lines.is_empty() {
            self.worker.awaited(&mut |peer| stall.waits(format!("{peer} has not taken what was sent to it")));
        }
        if !stall.lines.is_empty() && (stall.is_cause || self.worker.is_reporter()) {
            self.watch.health.describe(&mut stall);
            self.worker.report(&format!("no progress for {limit:?}, still waiting"));
            stall.lines.iter().take(LINES).for_each(|line| self.worker.report(line));
            if stall.lines.len() > LINES {
                self.worker.report(&format!("and {} more operations", stall.lines.len() - LINES));
            }
        }
    }
}
