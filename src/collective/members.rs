//! The ranks that take part in a collective, and how they are spread over hosts.
//!
//! A `usize` is a rank in a communicator or a subgroup, and a [`Rank`] is a world rank.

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
    /// This process's rank in the group.
    pub rank: usize,
    /// The remote group of an intercommunicator.
    pub remote: Option<Group>,
    /// It is an intracommunicator whose ranks can all map each other's library memory.
    pub all_mapped: bool,
    hosts: OnceLock<Option<Hosts>>,
}

/// The layout of a group that spans several hosts, and has several ranks on some.
struct Hosts {
    /// The members on this rank's host.
    local: Group,
    /// The first member on each host.
    leaders: Group,
    /// The members on each host have consecutive ranks.
    consecutive: bool,
}

/// The ranks that one stage of an algorithm runs among.
pub(super) struct Subgroup {
    group: Group,
    /// This process's rank in the subgroup.
    pub rank: usize,
    /// The rank that the stage's data comes from or goes to.
    pub root: usize,
    /// Among the leaders of the hosts, the root of the call takes the place of its host's leader.
    root_world_rank: Rank,
}

/// The two stages of a hierarchical algorithm. Where a hierarchy is of no use, each rank counts as a host of its own.
pub(super) struct Levels {
    /// The ranks on this host. Their root is the host's leader.
    pub host: Subgroup,
    /// `None` unless this rank leads its host.
    pub leaders: Option<Subgroup>,
}

impl Subgroup {
    fn new(group: &Group, rank: usize, root: usize) -> Self {
        Self { group: group.clone(), rank, root, root_world_rank: group.member(root) }
    }

    pub fn size(&self) -> usize {
        self.group.size()
    }

    pub fn world_rank(&self, rank: usize) -> Rank {
        if rank == self.root { self.root_world_rank } else { self.group.member(rank) }
    }
}

impl Members {
    pub fn new(worker: &Worker, context: Context, group: Group, rank: usize, remote: Option<Group>) -> Self {
        let all_mapped = remote.is_none()
            && (worker.network_capabilities().is_none()
                || group.iter().all(|peer| worker.capabilities(peer).mapped_memory));
        Self { context, group, rank, remote, all_mapped, hosts: OnceLock::new() }
    }

    /// The group that data comes from and goes to.
    pub fn peers(&self) -> &Group {
        self.remote.as_ref().unwrap_or(&self.group)
    }

    pub fn contains(&self, rank: Rank) -> bool {
        self.group.contains(rank) || self.peers().contains(rank)
    }

    pub fn everyone(&self) -> impl Iterator<Item = Rank> {
        self.group.iter().chain(self.remote.iter().flat_map(Group::iter))
    }

    pub fn whole_group(&self, root: usize) -> Subgroup {
        Subgroup::new(&self.group, self.rank, root)
    }

    /// The stages of an algorithm. If it needs the ranks `in_order`, it gets two only if each host's are consecutive.
    pub fn levels(&self, host_of: &[u32], root: usize, in_order: bool) -> Levels {
        let (own, root_world_rank) = (self.group.member(self.rank), self.group.member(root));
        let hosts = self.hosts.get_or_init(|| Hosts::new(&self.group, host_of, own));
        let Some(Hosts { local, leaders, .. }) = hosts.as_ref().filter(|hosts| hosts.consecutive || !in_order) else {
            return Levels { host: Subgroup::new(&Group::single(own), 0, 0), leaders: Some(self.whole_group(root)) };
        };
        let host = Subgroup::new(local, local.rank_of(own).unwrap_or(0), local.rank_of(root_world_rank).unwrap_or(0));
        let leader_of = |rank: Rank| leaders.iter().position(|leader| host_of[leader.index()] == host_of[rank.index()]);
        let leaders = (host.rank == host.root).then(|| Subgroup {
            root_world_rank,
            ..Subgroup::new(leaders, leader_of(own).unwrap_or(0), leader_of(root_world_rank).unwrap_or(0))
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
    fn new(group: &Group, host_of: &[u32], own: Rank) -> Option<Self> {
        let host = |rank: Rank| host_of[rank.index()];
        let mut seen = FxHashSet::default();
        let leaders: Group = group.iter().filter(|&rank| seen.insert(host(rank))).collect();
        (1 < leaders.size() && leaders.size() < group.size()).then(|| {
            let changes = group.iter().zip(group.iter().skip(1)).filter(|&(a, b)| host(a) != host(b)).count();
            let local = group.iter().filter(|&rank| host(rank) == host(own)).collect();
            Self { local, consecutive: changes + 1 == leaders.size(), leaders }
        })
    }
}
