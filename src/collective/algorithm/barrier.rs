//! The barrier: up a tree within each host, recursive doubling between hosts, and down again.
//!
//! A short allreduce takes the same hops. So the tree too follows the order in which [`Doubling`] reduces.

use super::pattern::{Doubling, Role, distances};
use crate::{
    Rank,
    collective::{
        members::{Leader, Levels, Members, Subgroup},
        schedule::{Builder, Span},
    },
};

/// How the data that comes with a signal is merged with this rank's partial result.
#[derive(Clone, Copy, Debug)]
pub enum Merge {
    /// It is the left operand.
    Left,
    Right,
    /// It is the final result.
    Replace,
}

#[derive(Clone, Copy, Debug)]
pub enum Hop {
    /// Tells a partner that this rank has come so far.
    Signal(usize),
    /// Waits for the signal of a partner.
    Wait(usize, Merge),
}

/// A rank's part in a barrier. It signals each partner once, and waits for each once.
#[derive(Default)]
pub struct Barrier {
    pub partners: Vec<Rank>,
    pub hops: Vec<Hop>,
}

impl Barrier {
    pub fn new(members: &Members, host_of: &[u32]) -> Self {
        let (mut barrier, Levels { host, leaders, .. }) =
            (Self::default(), members.levels(host_of, 0, Leader::First, false));
        barrier.through_root(&host, |barrier| match (&leaders, &members.remote) {
            (None, _) => {}
            (Some(leaders), None) => barrier.doubling(leaders),
            (Some(leaders), Some(remote)) => barrier.through_root(leaders, |barrier| {
                if leaders.rank == leaders.root {
                    barrier.exchange(remote.member(0), Merge::Replace);
                }
            }),
        });
        barrier
    }

    /// Adds the barrier to a schedule. Each signal is a packet with `len` bytes, from the block that the send buffer has
    /// for the partner to the block that the partner's receive buffer has for this rank.
    pub fn by_packets(&self, b: &mut Builder, len: usize) {
        let record = |buffer, partner| if len == 0 { Span::EMPTY } else { Span { buffer, offset: partner * len, len } };
        for &hop in &self.hops {
            match hop {
                Hop::Signal(partner) => b.send(self.partners[partner], record(2, partner)),
                Hop::Wait(partner, _) => {
                    let receive = b.receive(self.partners[partner], record(1, partner));
                    b.wait(receive);
                }
            }
        }
        b.schedule.synchronizes = true;
    }

    fn partner(&mut self, peer: Rank) -> usize {
        self.partners.iter().position(|&partner| partner == peer).unwrap_or_else(|| {
            self.partners.push(peer);
            self.partners.len() - 1
        })
    }

    fn signal(&mut self, peer: Rank) {
        let partner = self.partner(peer);
        self.hops.push(Hop::Signal(partner));
    }

    fn wait(&mut self, peer: Rank, merge: Merge) {
        let partner = self.partner(peer);
        self.hops.push(Hop::Wait(partner, merge));
    }

    fn exchange(&mut self, peer: Rank, merge: Merge) {
        self.signal(peer);
        self.wait(peer, merge);
    }

    /// Gathers the signals at the first rank, runs `between` there, and then releases all ranks.
    fn through_root(&mut self, group: &Subgroup, between: impl FnOnce(&mut Self)) {
        let doubling = Doubling::new(group);
        let mut children = match doubling.role {
            Role::Extra(other) => return self.exchange(other, Merge::Replace),
            Role::Proxy(rank) => vec![group.world_rank(rank)],
            Role::Unpaired => Vec::new(),
        };
        let stays = |distance: &usize| doubling.virtual_rank & distance == 0;
        children.extend(distances(doubling.size).take_while(stays).map(|distance| doubling.partner(distance)));
        children.iter().for_each(|&child| self.wait(child, Merge::Right));
        match distances(doubling.size).find(|distance| !stays(distance)) {
            Some(distance) => self.exchange(doubling.partner(distance), Merge::Replace),
            None => between(self),
        }
        children.iter().rev().for_each(|&child| self.signal(child));
    }

    fn doubling(&mut self, group: &Subgroup) {
        let doubling = Doubling::new(group);
        let paired = match doubling.role {
            Role::Extra(other) => return self.exchange(other, Merge::Replace),
            Role::Proxy(rank) => Some(group.world_rank(rank)),
            Role::Unpaired => None,
        };
        paired.into_iter().for_each(|other| self.wait(other, Merge::Right));
        for distance in distances(doubling.size) {
            self.exchange(
                doubling.partner(distance),
                if doubling.virtual_rank & distance == 0 { Merge::Right } else { Merge::Left },
            );
        }
        paired.into_iter().for_each(|other| self.signal(other));
    }
}
