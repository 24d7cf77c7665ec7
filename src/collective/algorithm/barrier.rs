//! The barrier: up a tree within each host, recursive doubling between hosts, and down again.
//!
//! Where hosts do not matter, its hops are those of a short allreduce, in the order that [`Cube`] lays down.

use super::{Cube, Role, Tree, distances};
use crate::{
    Rank,
    collective::{
        members::{Circle, Levels, Members},
        schedule::{Builder, Span},
    },
};

/// What data that comes with a signal is to this rank's.
#[derive(Clone, Copy, Debug)]
pub enum Merge {
    Left,
    Right,
    /// The result.
    Whole,
}

#[derive(Clone, Copy, Debug)]
pub enum Hop {
    /// Tells a partner that this rank has come so far.
    Signal(usize),
    Await(usize, Merge),
}

/// A rank's part in a barrier. It signals each partner once, and awaits each once.
#[derive(Default)]
pub struct Barrier {
    pub partners: Vec<Rank>,
    pub hops: Vec<Hop>,
}

impl Barrier {
    pub fn new(members: &Members, host_of: &[u32]) -> Self {
        let (mut barrier, Levels { host, leaders }) = (Self::default(), members.levels(host_of, 0, false));
        barrier.through_root(&host, |barrier| match (&leaders, &members.remote) {
            (None, _) => {}
            (Some(leaders), None) => barrier.doubling(leaders),
            (Some(leaders), Some(remote)) => barrier.through_root(leaders, |barrier| {
                if leaders.me == leaders.root {
                    barrier.meet(remote.member(0), Merge::Whole);
                }
            }),
        });
        barrier
    }

    /// Runs it on messages, which carry `len` bytes for each partner from buffer 2 to buffer 1.
    pub fn by_messages(&self, b: &mut Builder, len: usize) {
        let record = |buffer, partner| if len == 0 { Span::EMPTY } else { Span { buffer, offset: partner * len, len } };
        for &hop in &self.hops {
            match hop {
                Hop::Signal(partner) => b.send(self.partners[partner], record(2, partner)),
                Hop::Await(partner, _) => {
                    let receipt = b.receive(self.partners[partner], record(1, partner));
                    b.wait(receipt);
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

    fn expect(&mut self, peer: Rank, merge: Merge) {
        let partner = self.partner(peer);
        self.hops.push(Hop::Await(partner, merge));
    }

    fn meet(&mut self, peer: Rank, merge: Merge) {
        self.signal(peer);
        self.expect(peer, merge);
    }

    /// Runs `between` on the root when all have arrived, and lets them go afterwards.
    fn through_root(&mut self, circle: &Circle, between: impl FnOnce(&mut Self)) {
        let tree = Tree::new(circle);
        tree.children.iter().for_each(|(child, _)| self.expect(*child, Merge::Right));
        match tree.parent {
            Some(parent) => self.meet(parent, Merge::Whole),
            None => between(self),
        }
        tree.children.iter().rev().for_each(|(child, _)| self.signal(*child));
    }

    fn doubling(&mut self, circle: &Circle) {
        let cube = Cube::new(circle);
        let paired = match cube.role {
            Role::LeavesTo(other) => return self.meet(other, Merge::Whole),
            Role::ActsFor(place) => Some(circle.rank(place)),
            Role::Alone => None,
        };
        paired.into_iter().for_each(|other| self.expect(other, Merge::Right));
        for distance in distances(cube.corners) {
            self.meet(cube.across(distance), if cube.corner & distance == 0 { Merge::Right } else { Merge::Left });
        }
        paired.into_iter().for_each(|other| self.signal(other));
    }
}
