//! The state of each peer that has been used.

use super::peer::Peer;
use crate::Rank;
use std::mem;

pub struct Peers {
    pub table: Vec<Option<Box<Peer>>>,
    pub used: Vec<Rank>,
    /// Those that may have output or owe credit.
    pub listed: Vec<Rank>,
}

impl Peers {
    pub fn new(ranks: usize) -> Self {
        Self { table: (0..ranks).map(|_| None).collect(), used: Vec::new(), listed: Vec::new() }
    }

    #[inline(always)]
    pub fn get(&mut self, rank: Rank) -> &mut Peer {
        Self::find(&mut self.table, &mut self.used, rank)
    }

    /// The peer, put on the list of those with output.
    #[inline(always)]
    pub fn list(&mut self, rank: Rank) -> &mut Peer {
        let peer = Self::find(&mut self.table, &mut self.used, rank);
        if !mem::replace(&mut peer.listed, true) {
            self.listed.push(rank);
        }
        peer
    }

    #[inline(always)]
    fn find<'a>(table: &'a mut [Option<Box<Peer>>], used: &mut Vec<Rank>, rank: Rank) -> &'a mut Peer {
        #[cold]
        fn add<'a>(entry: &'a mut Option<Box<Peer>>, used: &mut Vec<Rank>, rank: Rank) -> &'a mut Peer {
            used.push(rank);
            entry.insert(Box::new(Peer::new(rank)))
        }
        match &mut table[rank.index()] {
            Some(peer) => peer,
            entry => add(entry, used, rank),
        }
    }

    pub fn among<'a>(&'a self, ranks: &'a [Rank]) -> impl Iterator<Item = &'a Peer> {
        ranks.iter().filter_map(|rank| self.table[rank.index()].as_deref())
    }
}
