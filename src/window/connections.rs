//! A window's connections. One is made when a target first needs it, so an unused target has none.

use super::{
    agenda::{Agenda, Listing},
    connection::{Connection, Mark},
    targets::Targets,
};
use crate::{Error, Rank, Result, engine::Worker, error::error};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Marks that are not yet reached, each with the peer of its connection.
pub(super) type Marks = Vec<(Rank, Mark)>;

pub(super) struct Connections {
    targets: Arc<Targets>,
    by_peer: FxHashMap<Rank, (Connection, Listing)>,
    /// The connections whose entries in the agenda may be out of date.
    changed: Vec<Rank>,
}

impl Connections {
    pub fn new(targets: Arc<Targets>) -> Self {
        Self { targets, by_peer: FxHashMap::default(), changed: Vec::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.by_peer.values().map(|(connection, _)| connection)
    }

    /// Runs `work` on the connection to a rank of the window.
    #[inline(always)]
    pub fn with<R>(&mut self, rank: usize, work: impl FnOnce(&mut Connection) -> R) -> R {
        let (targets, peer) = (&self.targets, self.targets.peer(rank));
        let new = || (Connection::new(peer, &targets.all[rank].address, targets.window), Listing::default());
        let (connection, listing) = self.by_peer.entry(peer).or_insert_with(new);
        let result = work(connection);
        if listing.is_outdated(connection) {
            self.changed.push(peer);
        }
        result
    }

    /// Takes a mark on every connection, and returns those that are not reached.
    pub fn mark_all(&mut self, worker: &mut Worker, take: impl Fn(&mut Connection, &mut Worker) -> Mark) -> Marks {
        let marks = self.by_peer.values_mut().filter_map(|(connection, listing)| {
            let mark = take(connection, worker);
            let is_pending = !connection.reach(worker, &mark) || connection.check(worker).is_err();
            self.changed.extend(listing.is_outdated(connection).then_some(connection.peer));
            is_pending.then_some((connection.peer, mark))
        });
        marks.collect()
    }

    /// Removes marks that are reached, and returns whether none is left.
    pub fn reach_all(&mut self, worker: &mut Worker, marks: &mut Marks) -> Result<bool> {
        while let Some((peer, mark)) = marks.last() {
            let (connection, _) = self.by_peer.get_mut(peer).expect("a mark has a connection");
            connection.check(worker).inspect_err(|_| self.changed.push(*peer))?;
            if !connection.reach(worker, mark) {
                return Ok(false);
            }
            marks.pop();
        }
        Ok(true)
    }

    pub fn take_reply(&mut self, from: Rank, data: &[u8]) -> Result<()> {
        self.changed.push(from);
        let entry = self.by_peer.get_mut(&from).ok_or_else(|| error!(Internal, "a window's reply to no request"))?;
        entry.0.take_reply(data)
    }

    pub fn end_unpack(&mut self, peer: Rank) {
        self.changed.push(peer);
        self.by_peer.get_mut(&peer).into_iter().for_each(|(connection, _)| connection.end_unpack());
    }

    /// Handles the completion of the sequence number for which the agenda had listed a connection.
    pub fn take_completion(&mut self, worker: &mut Worker, agenda: &mut Agenda, peer: Rank) -> bool {
        self.by_peer.get_mut(&peer).is_some_and(|(connection, listing)| {
            listing.for_completion = false;
            agenda.update(worker, self.targets.window, connection, listing)
        })
    }

    #[inline(always)]
    pub fn update_agenda(&mut self, worker: &mut Worker, agenda: &mut Agenda) {
        while let Some(peer) = self.changed.pop() {
            if let Some((connection, listing)) = self.by_peer.get_mut(&peer) {
                agenda.update(worker, self.targets.window, connection, listing);
            }
        }
    }

    pub fn member_lost(&mut self, worker: &mut Worker, agenda: &mut Agenda, lost: Rank, error: &Error) {
        for (connection, listing) in self.by_peer.values_mut() {
            // The lost rank may hold the lock that a blocked connection waits for.
            if connection.peer == lost || connection.may_be_blocked() {
                connection.fail(worker, error);
                agenda.update(worker, self.targets.window, connection, listing);
            }
        }
    }
}
