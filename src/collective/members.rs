//! Who takes part, and how they are spread over hosts.

use crate::{
    Rank,
    engine::Worker,
    group::{Context, Group},
};
use rustc_hash::FxHashSet;
use std::{fmt, sync::OnceLock};

pub(super) struct Members {
    pub context: Context,
    pub group: Group,
    pub position: usize,
    /// The other side of an intercommunicator.
    pub remote: Option<Group>,
    /// They are one group, all of whose routes are shared memory.
    pub share_memory: bool,
    hosts: OnceLock<Option<Hosts>>,
}

/// A group that spans several hosts, and has several ranks on some.
struct Hosts {
    /// The members on this rank's host.
    near: Group,
    /// The first member on each host.
    leaders: Group,
    /// Each host's members follow each other in the group.
    consecutive: bool,
}

/// The ranks that one stage of an algorithm runs among.
pub(super) struct Circle {
    group: Group,
    pub me: usize,
    /// The place where this stage's data comes from or goes to.
    pub root: usize,
    /// The rank in that place, which stands in for its host's leader.
    root_rank: Rank,
}

/// The two stages of an algorithm. Where hosts do not matter, every rank leads a host of its own.
pub(super) struct Levels {
    /// Its root is the host's leader.
    pub host: Circle,
    /// `None` unless this rank leads its host.
    pub leaders: Option<Circle>,
}

impl Circle {
    fn new(group: &Group, me: usize, root: usize) -> Self {
        Self { group: group.clone(), me, root, root_rank: group.member(root) }
    }

    pub fn size(&self) -> usize {
        self.group.size()
    }

    pub fn rank(&self, place: usize) -> Rank {
        if place == self.root { self.root_rank } else { self.group.member(place) }
    }
}

impl Members {
    pub fn new(worker: &Worker, context: Context, group: Group, position: usize, remote: Option<Group>) -> Self {
        let share_memory = remote.is_none()
            && (worker.fabric().network_capabilities().is_none() || !group.iter().any(|rank| worker.is_network(rank)));
        Self { context, group, position, remote, share_memory, hosts: OnceLock::new() }
    }

    /// The ranks that data comes from and goes to.
    pub fn peers(&self) -> &Group {
        self.remote.as_ref().unwrap_or(&self.group)
    }

    pub fn contains(&self, rank: Rank) -> bool {
        self.group.contains(rank) || self.peers().contains(rank)
    }

    pub fn everyone(&self) -> impl Iterator<Item = Rank> {
        self.group.iter().chain(self.remote.iter().flat_map(Group::iter))
    }

    pub fn circle(&self, root: usize) -> Circle {
        Circle::new(&self.group, self.position, root)
    }

    /// With `in_order`, going through the hosts' members in turn visits the group in its order.
    pub fn levels(&self, host_of: &[u32], root: usize, in_order: bool) -> Levels {
        let (own, root_rank) = (self.group.member(self.position), self.group.member(root));
        let hosts = self.hosts.get_or_init(|| Hosts::survey(&self.group, host_of, own));
        let Some(Hosts { near, leaders, .. }) = hosts.as_ref().filter(|hosts| hosts.consecutive || !in_order) else {
            return Levels { host: Circle::new(&Group::single(own), 0, 0), leaders: Some(self.circle(root)) };
        };
        let host = Circle::new(near, near.rank_of(own).unwrap_or(0), near.rank_of(root_rank).unwrap_or(0));
        let place = |rank: Rank| leaders.iter().position(|leader| host_of[leader.index()] == host_of[rank.index()]);
        let leaders = (host.me == host.root).then(|| Circle {
            root_rank,
            ..Circle::new(leaders, place(own).unwrap_or(0), place(root_rank).unwrap_or(0))
        });
        Levels { host, leaders }
    }
}

impl fmt::Display for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.context {
            Context::WORLD => f.write_str("the world"),
            _ => write!(f, "a communicator of {} ranks", self.everyone().count()),
        }
    }
}

impl Hosts {
    fn survey(group: &Group, host_of: &[u32], own: Rank) -> Option<Self> {
        let host = |rank: Rank| host_of[rank.index()];
        let mut seen = FxHashSet::default();
        let leaders: Group = group.iter().filter(|&rank| seen.insert(host(rank))).collect();
        (1 < leaders.size() && leaders.size() < group.size()).then(|| {
            let changes = group.iter().zip(group.iter().skip(1)).filter(|&(a, b)| host(a) != host(b)).count();
            let near = group.iter().filter(|&rank| host(rank) == host(own)).collect();
            Self { near, consecutive: changes + 1 == leaders.size(), leaders }
        })
    }
}
