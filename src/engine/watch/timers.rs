//! When to wake the peers that this rank waits for, when to check them, and when to report a stall.
//!
//! A rank that has been idle for a moment wakes the peers whose engines have something to do for it, and repeats that
//! with back-off. Wake-ups only save time, since every sleep has a timeout.

use super::liveness::{Liveness, limit};
use crate::{
    Error, Rank, Result,
    engine::{Need, Stall, Worker, dispatch::Protocols},
    fabric::TransportId,
};
use std::{mem, time::Duration};

/// The idle time before the first wake-up, in a job without a network and in one with.
const FIRST_WAKE_UP_LOCAL: Duration = Duration::from_micros(20);
const FIRST_WAKE_UP_NETWORK: Duration = Duration::from_micros(50);
/// A peer that has work to apply, but holds nothing up here, is left this long to poll by itself.
const LAG: Duration = Duration::from_millis(1);
/// Wake-ups go out this often while other traffic keeps the engine from ever being idle.
const BUSY_INTERVAL: Duration = Duration::from_millis(5);
const LONGEST_INTERVAL: Duration = Duration::from_millis(100);
/// If two polls are further apart than this, and than a quarter of the stall time, the program was not waiting.
const GAP: Duration = Duration::from_secs(1);
/// The most lines of a stall report.
const LINES: usize = 8;

enum Traffic {
    Flowing,
    IdleFor(Duration),
}

/// Which of the peers that this rank waits for are meant. Each kind includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Awaited {
    /// Those whose engine must act before something here can move.
    Blocking,
    /// Those that have yet to apply something that is complete here.
    Lagging,
    /// Those whose death would leave an operation unfinished.
    All,
}

pub struct Watch {
    /// Something has moved since the clock was last read.
    pub moved: bool,
    /// The passes by callers since the clock was last read.
    pub passes: u32,
    idle_since: Duration,
    first_wake_up: Duration,
    next_wake_up: Duration,
    last_wake_up: Duration,
    liveness: Liveness,
    stall_after: Option<Duration>,
    /// Since when callers have polled in vain, and when one last did. It is `None` after the report.
    stalled: Option<(Duration, Duration)>,
    /// The peers that were awaited at the last wake-up, and the list before that, which is kept for its memory.
    awaited: Vec<Rank>,
    spare: Vec<Rank>,
}

impl Watch {
    pub fn new(worker: &Worker) -> Self {
        Self {
            moved: true,
            passes: 0,
            idle_since: Duration::ZERO,
            first_wake_up: worker.network_capabilities().map_or(FIRST_WAKE_UP_LOCAL, |_| FIRST_WAKE_UP_NETWORK),
            next_wake_up: Duration::ZERO,
            last_wake_up: Duration::ZERO,
            liveness: Liveness::new(worker.settings()),
            stall_after: limit(worker.settings().stall_seconds),
            stalled: None,
            awaited: Vec::with_capacity(8),
            spare: Vec::with_capacity(8),
        }
    }

    /// Handles a message of the engine's own.
    #[cold]
    pub fn receive(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<()> {
        self.liveness.receive(worker, from, message)
    }

    /// Does what is due at `now`, and returns the time since anything moved.
    pub fn check_time(
        &mut self,
        worker: &mut Worker,
        protocols: &mut Protocols,
        now: Duration,
        by_caller: bool,
    ) -> Duration {
        // A program that tests only now and then makes too few passes to read the clock itself.
        let has_polled = mem::take(&mut self.passes) > 0 || by_caller;
        if mem::take(&mut self.moved) {
            (self.idle_since, self.next_wake_up, self.stalled) = (now, now + self.first_wake_up, Some((now, now)));
            if now >= self.last_wake_up + BUSY_INTERVAL {
                self.last_wake_up = now;
                self.wake_awaited(worker, protocols, Traffic::Flowing);
            }
        } else if now >= self.next_wake_up {
            let idle = now - self.idle_since;
            (self.last_wake_up, self.next_wake_up) = (now, now + (3 * idle).min(LONGEST_INTERVAL));
            self.wake_awaited(worker, protocols, Traffic::IdleFor(idle));
        }
        if self.liveness.is_due(now) {
            let peers = list_awaited(worker, protocols, Awaited::All, Vec::new());
            self.liveness.check_peers(worker, protocols, peers);
        }
        if let (Some(limit), Some((since, last)), true) = (self.stall_after, self.stalled, has_polled) {
            let since = if now - last > GAP.max(limit / 4) { now } else { since };
            self.stalled = Some((since, now));
            if now - since >= limit {
                self.stalled = None;
                self.report_stall(worker, protocols, limit);
            }
        }
        now - self.idle_since
    }

    /// The peers that the last check has found ended. The caller gives them up.
    pub fn take_ended(&mut self) -> Vec<(Rank, Error)> {
        mem::take(&mut self.liveness.ended)
    }

    /// Enters `time` of a caller's wait in the profile, under the peers that pending operations wait for.
    #[cold]
    pub fn profile_wait(&mut self, worker: &Worker, protocols: &Protocols, time: Duration) {
        self.spare = list_awaited(worker, protocols, Awaited::All, mem::take(&mut self.spare));
        crate::profile::note_wait(&self.spare, time);
    }

    /// While traffic flows, a peer is woken only if it was awaited last time too, and is not where the traffic comes from.
    fn wake_awaited(&mut self, worker: &mut Worker, protocols: &Protocols, traffic: Traffic) {
        let kind =
            if matches!(traffic, Traffic::IdleFor(time) if time < LAG) { Awaited::Blocking } else { Awaited::Lagging };
        let peers = list_awaited(worker, protocols, kind, mem::take(&mut self.spare));
        let heard = worker.health.last_heard.take();
        for &peer in &peers {
            let is_due = match traffic {
                Traffic::Flowing => heard != Some(peer) && self.awaited.binary_search(&peer).is_ok(),
                Traffic::IdleFor(_) => true,
            };
            if is_due && worker.check(peer).is_ok() {
                worker.fabric.wake_peer(peer);
            }
        }
        self.spare = mem::replace(&mut self.awaited, peers);
        worker.push();
    }

    #[cold]
    fn report_stall(&self, worker: &mut Worker, protocols: &mut Protocols, limit: Duration) {
        let mut stall = Stall::default();
        protocols.iter_mut().for_each(|protocol| protocol.describe(worker, &mut stall));
        if stall.lines.is_empty() {
            must_poll(worker, &mut |peer| stall.waits(format!("{peer} has not taken what was sent to it")));
        }
        let health = worker.health();
        if !stall.lines.is_empty() && (stall.is_cause || health.is_reporter()) {
            self.liveness.describe(&mut stall);
            health.report(&format!("no progress for {limit:?}, still waiting"));
            stall.lines.iter().take(LINES).for_each(|line| health.report(line));
            if stall.lines.len() > LINES {
                health.report(&format!("and {} more operations", stall.lines.len() - LINES));
            }
        }
    }
}

/// Names the peers that must poll before something posted can move. A NIC drains a backlog without its peer's CPU.
fn must_poll(worker: &Worker, visit: &mut dyn FnMut(Rank)) {
    worker.fabric.backends().for_each(|backend| backend.awaited(visit));
    let offloaded = worker.network_capabilities().is_some_and(|network| network.offload);
    let backlogged = worker.endpoints.backlogged();
    let on_cpu = backlogged.filter(|endpoint| !offloaded || endpoint.transport() != Some(TransportId::Network));
    on_cpu.for_each(|endpoint| visit(endpoint.peer));
}

/// Fills `peers` with the awaited peers of one kind, in ascending order.
fn list_awaited(worker: &Worker, protocols: &Protocols, kind: Awaited, mut peers: Vec<Rank>) -> Vec<Rank> {
    peers.clear();
    let mut add = |peer| {
        if peers.last() != Some(&peer) && peer != worker.rank() {
            peers.push(peer);
        }
    };
    must_poll(worker, &mut add);
    if kind >= Awaited::Lagging {
        worker.fabric.backends().for_each(|backend| backend.lagging(&mut add));
    }
    if kind == Awaited::All {
        worker.endpoints.unfinished().for_each(&mut add);
    }
    for protocol in protocols.iter() {
        protocol.awaited(&mut |peer, need| {
            if kind == Awaited::All || need == Need::Service {
                add(peer);
            }
        });
    }
    peers.sort_unstable();
    peers.dedup();
    peers
}
