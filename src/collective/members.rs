//! The ranks that take part in a collective, and how they are spread over hosts.
//!
//! A `usize` is a rank in a communicator or a subgroup, and a [`Rank`] is a world rank.

use crate::{
    Rank,
    engine::Worker,
    group::{Context, Group, locate},
};
use std::{
    fmt,
    sync::{OnceLock, atomic::AtomicBool},
};

pub(super) struct Members {
    pub context: Context,
    pub group: Group,
    /// This process's rank in the group.
    pub rank: usize,
    /// The remote group of an intercommunicator.
    pub remote: Option<Group>,
    /// It is an intracommunicator in which any two ranks share memory, or have NICs that write and add by themselves.
    pub has_data_flags: bool,
    /// The communicator has been freed, though operations may still run. The engine's lock orders its accesses.
    pub is_freed: AtomicBool,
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
    /// Among the leaders of the hosts, the root of the call may take the place of its host's first rank.
    root_world_rank: Rank,
}

/// The two stages of a hierarchical algorithm. Where a hierarchy is of no use, each rank counts as a host of its own.
pub(super) struct Levels {
    /// The ranks on this host. Their root is the call's if that is among them, and else the first.
    pub host: Subgroup,
    /// The rank among them that leads the host.
    pub leader: usize,
    /// `None` unless this rank leads its host.
    pub leaders: Option<Subgroup>,
}

/// Who leads the host of a call's root. Every other host is led by its first rank.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Leader {
    /// Long data is spared a copy within the host.
    Root,
    /// The same few ranks use the network, and the same connections, whichever rank is the root.
    First,
}

impl Subgroup {
    fn new(group: &Group, rank: usize, root: usize) -> Self {
        Self { group: group.clone(), rank, root, root_world_rank: group.member(root) }
    }

    /// The ranks of a host, with another root.
    pub fn rooted_at(&self, root: usize) -> Self {
        Self::new(&self.group, self.rank, root)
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
        let has_data_flags = remote.is_none()
            && !group.has_other_jobs()
            && (worker.network_capabilities().is_none_or(|network| network.has_offloaded_flags())
                || group.iter().all(|peer| worker.capabilities(peer).mapped_memory));
        Self { context, group, rank, remote, has_data_flags, is_freed: false.into(), hosts: OnceLock::new() }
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

    fn hosts(&self, host_of: &[u32]) -> Option<&Hosts> {
        self.hosts.get_or_init(|| Hosts::new(&self.group, host_of, self.rank)).as_ref()
    }

    /// See [`Group::by_host`]. The table has an entry for each rank, so it is not kept.
    pub fn by_host(&self, host_of: &[u32]) -> Option<Vec<Vec<usize>>> {
        self.hosts(host_of).and_then(|_| self.group.by_host(host_of))
    }

    /// The stages of an algorithm. If it needs the ranks `in_order`, it gets two only if each host's are consecutive.
    pub fn levels(&self, host_of: &[u32], root: usize, leader: Leader, in_order: bool) -> Levels {
        let (own, root_world_rank) = (self.group.member(self.rank), self.group.member(root));
        let Some(Hosts { local, leaders, .. }) = self.hosts(host_of).filter(|it| it.consecutive || !in_order) else {
            let host = Subgroup::new(&Group::single(own), 0, 0);
            return Levels { host, leader: 0, leaders: Some(self.whole_group(root)) };
        };
        let host = Subgroup::new(local, local.rank_of(own).unwrap_or(0), local.rank_of(root_world_rank).unwrap_or(0));
        let host_index = |rank: Rank| leaders.iter().position(|first| host_of[first.index()] == host_of[rank.index()]);
        let leading = if leader == Leader::Root { host.root } else { 0 };
        let leaders = (host.rank == leading).then(|| {
            let firsts = Subgroup::new(leaders, host_index(own).unwrap_or(0), host_index(root_world_rank).unwrap_or(0));
            if leader == Leader::Root { Subgroup { root_world_rank, ..firsts } } else { firsts }
        });
        Levels { host, leader: leading, leaders }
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
    fn new(group: &Group, host_of: &[u32], own: usize) -> Option<Self> {
        let hosts = group.by_host(host_of)?;
        Some(Self {
            local: hosts[locate(&hosts, own).0].iter().map(|&rank| group.member(rank)).collect(),
            leaders: hosts.iter().map(|ranks| group.member(ranks[0])).collect(),
            consecutive: hosts.iter().all(|ranks| ranks[ranks.len() - 1] - ranks[0] < ranks.len()),
        })
    }
}
