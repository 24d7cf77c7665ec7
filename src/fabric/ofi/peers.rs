//! The peers by rank, and the list of those that need attention.

use super::peer::Peer;
use crate::Rank;
use std::mem;

pub struct Peers {
    /// By rank. A peer that is never used costs this one pointer.
    pub table: Vec<Option<Box<Peer>>>,
    pub used: Vec<Rank>,
    /// The peers that may have output or owe credit.
    pub to_push: Vec<Rank>,
}

impl Peers {
    pub fn new(ranks: usize) -> Self {
        Self { table: (0..ranks).map(|_| None).collect(), used: Vec::new(), to_push: Vec::new() }
    }

    #[inline(always)]
    pub fn get(&mut self, rank: Rank) -> &mut Peer {
        Self::find(&mut self.table, &mut self.used, rank)
    }

    /// Returns the peer, and puts it on the list for the next push.
    #[inline(always)]
    pub fn schedule(&mut self, rank: Rank) -> &mut Peer {
        let peer = Self::find(&mut self.table, &mut self.used, rank);
        if !mem::replace(&mut peer.is_on_push_list, true) {
            self.to_push.push(rank);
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
