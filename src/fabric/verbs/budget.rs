//! The budget of connections: who gets the next one, and which ones are closed to make room.
//!
//! A connection takes a place in the budgets of both its ranks. A peer that finds no place waits in one queue, whether
//! this rank wants the connection or the peer has asked for it. While any waits, the connections that were used least
//! recently are closed.
//!
//! A rank that asks holds its own place until it gets an answer. So that ranks cannot wait for each other in a circle,
//! unanswered requests never take a rank's last place.

use super::{
    connection::{Connection, Usage},
    connections::Connections,
    nic::MIN_CONNECTIONS,
    wire::Hello,
};
use crate::Rank;
use rustc_hash::FxHashMap;
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// The time between two searches for connections to close.
const SCAN_INTERVAL: Duration = Duration::from_micros(100);
/// A connection may be closed once it has been idle for the first time, or open for the second.
const IDLE: Duration = Duration::from_micros(500);
const TURN: Duration = Duration::from_millis(20);
/// If a connection takes longer to close, its peer may be stopped, and another one is closed too.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Budget {
    limit: usize,
    queue: VecDeque<Rank>,
    /// The peers in the queue, each with its latest request if it has made one.
    requests: FxHashMap<Rank, Option<Hello>>,
    next_scan: Instant,
}

fn unanswered(connections: &Connections) -> usize {
    connections.iter().filter(|(_, connection)| connection.is_unanswered()).count()
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, queue: VecDeque::new(), requests: FxHashMap::default(), next_scan: Instant::now() }
    }

    #[inline]
    pub fn has_waiting(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Whether a connection to `peer` may be made now, at its `request` or else for this rank. If not, the peer waits.
    pub fn admits(&mut self, connections: &Connections, peer: Rank, request: Option<&Hello>) -> bool {
        let is_admitted = !self.has_waiting()
            && connections.get(peer).is_none()
            && connections.len() < self.limit
            && (request.is_some() || self.may_ask(connections));
        if !is_admitted {
            self.enqueue(peer, request);
        }
        is_admitted
    }

    fn enqueue(&mut self, peer: Rank, request: Option<&Hello>) {
        let latest = self.requests.entry(peer).or_insert_with(|| {
            self.queue.push_back(peer);
            None
        });
        if let Some(request) = request {
            *latest = Some(*request);
        }
    }

    fn may_ask(&self, connections: &Connections) -> bool {
        connections.len() + 1 < self.limit || unanswered(connections) + 1 < self.limit
    }

    /// The places in the queue of the peers that only lack room.
    fn ready<'a>(&'a self, connections: &'a Connections) -> impl Iterator<Item = usize> + 'a {
        let may_ask = self.may_ask(connections);
        let is_ready = move |peer| connections.get(peer).is_none() && (may_ask || self.requests[&peer].is_some());
        (0..self.queue.len()).filter(move |&index| is_ready(self.queue[index]))
    }

    /// Takes the first peer that can be connected now out of the queue.
    pub fn next(&mut self, connections: &Connections) -> Option<(Rank, Option<Hello>)> {
        let index = (connections.len() < self.limit).then(|| self.ready(connections).next())??;
        self.requests.remove_entry(&self.queue.remove(index)?)
    }

    pub fn forget(&mut self, peer: Rank) {
        if self.requests.remove(&peer).is_some() {
            self.queue.retain(|&other| other != peer);
        }
    }

    /// Lowers the limit to the connections that exist, because there are no resources for one to `peer`, which then
    /// waits. Returns false if they are too few.
    pub fn shrink(&mut self, connections: &Connections, peer: Rank, request: Option<&Hello>) -> bool {
        let can_shrink = connections.len() >= MIN_CONNECTIONS.max(unanswered(connections) + 1);
        if can_shrink {
            self.limit = connections.len();
            self.enqueue(peer, request);
        }
        can_shrink
    }

    /// Starts to close connections for the peers that wait, but at most half of all at a time.
    pub fn make_room(&mut self, connections: &mut Connections) {
        let now = Instant::now();
        if now < self.next_scan || connections.len() < self.limit {
            return;
        }
        self.next_scan = now + SCAN_INTERVAL;
        let mut wanted = self.ready(connections).take(self.limit / 2).count();
        let (mut candidates, mut unconfirmed) = (Vec::new(), Vec::new());
        connections.for_each_mut(|peer, connection| match connection.closing_since() {
            Some(since) => wanted = wanted.saturating_sub(usize::from(now < since + PATIENCE)),
            None if connection.is_established() => candidates.extend(idle_since(connection, now).map(|at| (at, peer))),
            None => unconfirmed.push(peer),
        });
        candidates.sort_unstable();
        for &(_, peer) in candidates.iter().take(wanted) {
            connections.get_mut(peer).into_iter().for_each(Connection::start_closing);
            connections.schedule(peer);
        }
        // A connection whose last `Hello` was lost could otherwise never be closed.
        for peer in unconfirmed.into_iter().filter(|_| candidates.len() < wanted) {
            connections.get_mut(peer).into_iter().for_each(Connection::start_asking);
            connections.schedule(peer);
        }
    }
}

/// When a connection was last seen to be used, if it may be closed.
fn idle_since(connection: &mut Connection, now: Instant) -> Option<Instant> {
    let Usage { since, last_active, .. } = connection.observe(now);
    (now >= last_active + IDLE || now >= since + TURN).then_some(last_active)
}
