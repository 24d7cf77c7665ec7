//! The connections by peer, and the lists of those that need attention.

use super::{connection::Connection, failure::Attempt, nic::Nic};
use crate::Rank;
use rustc_hash::{FxHashMap, FxHashSet};
use std::mem;

#[derive(Default)]
pub struct Connections {
    /// By rank. A peer that is never used costs this one pointer.
    table: Vec<Option<Box<Connection>>>,
    /// The peers by the number of their local queue pair.
    pub peers: FxHashMap<u32, Rank>,
    pub lost: FxHashSet<Rank>,
    /// How many connections to a peer have been closed, for each peer that has had one closed.
    generations: FxHashMap<Rank, u32>,
    /// The connections that have a chain of work requests to post.
    pub to_push: Vec<Rank>,
    /// The connections that have unfinished work, which each poll resumes.
    pub to_resume: Vec<Rank>,
}

impl Connections {
    pub fn new(ranks: usize) -> Self {
        Self { table: (0..ranks).map(|_| None).collect(), ..Self::default() }
    }

    pub fn get(&self, peer: Rank) -> Option<&Connection> {
        self.table[peer.index()].as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, peer: Rank) -> Option<&mut Connection> {
        self.table[peer.index()].as_deref_mut()
    }

    pub fn len(&self) -> usize {
        self.peers.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Rank, &Connection)> {
        self.peers.values().filter_map(|&peer| Some((peer, self.get(peer)?)))
    }

    pub fn for_each_mut(&mut self, mut visit: impl FnMut(Rank, &mut Connection)) {
        for &peer in self.peers.values() {
            self.table[peer.index()].iter_mut().for_each(|connection| visit(peer, connection));
        }
    }

    /// The generation of the connection to a peer, or of the next one.
    pub fn generation(&self, peer: Rank) -> u32 {
        self.generations.get(&peer).copied().unwrap_or(0)
    }

    pub fn get_or_create(&mut self, nic: &mut Nic, peer: Rank) -> Attempt<&mut Connection> {
        let generation = self.generation(peer);
        match &mut self.table[peer.index()] {
            Some(connection) => Ok(connection),
            entry => {
                let connection = Connection::new(nic, peer, generation)?;
                self.peers.insert(connection.info.qpn, peer);
                Ok(entry.insert(Box::new(connection)))
            }
        }
    }

    /// Takes a connection out. Any later one is of the next generation.
    pub fn remove(&mut self, peer: Rank) -> Option<Box<Connection>> {
        self.generations.insert(peer, self.generation(peer).wrapping_add(1));
        self.table[peer.index()].take().inspect(|connection| _ = self.peers.remove(&connection.info.qpn))
    }

    /// Puts a connection that was just used on the lists where it now belongs.
    #[inline]
    pub fn schedule(&mut self, peer: Rank) {
        let Some(connection) = &mut self.table[peer.index()] else { return };
        if connection.queue().needs_push() && !mem::replace(&mut connection.is_on_push_list, true) {
            self.to_push.push(peer);
        }
        if connection.has_work() && !mem::replace(&mut connection.is_on_resume_list, true) {
            self.to_resume.push(peer);
        }
    }
}
