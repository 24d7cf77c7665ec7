//! Which transport reaches which peer. It is fixed when the fabric opens, so it can be asked without a lock.

use super::{Capabilities, shm};
use crate::{Rank, config::Transport, rank::JobId};
use std::sync::Arc;

/// One of a rank's backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransportId {
    /// Shared memory.
    Local,
    Network,
    /// The links to other jobs.
    Link,
}

/// The peers that shared memory reaches.
#[derive(Clone, Copy)]
pub(super) enum LocalReach {
    Nobody,
    /// The settings force the other ranks of the host onto the network.
    OwnRank,
    OwnHost,
}

/// The transport between any two ranks, and what it can do. Every rank of a job gives the same answers.
#[derive(Clone)]
pub struct Routes {
    pub(super) rank: Rank,
    pub(super) hosts: Arc<[u32]>,
    pub(super) reach: LocalReach,
    pub(super) network: Option<Capabilities>,
    /// The network backend's name.
    pub(super) network_kind: Transport,
}

impl Routes {
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The host of each rank of the own job.
    #[inline]
    pub fn hosts(&self) -> &[u32] {
        &self.hosts
    }

    /// The transport by which `from` reaches `to`. For two ranks of one other job, that is not known here.
    #[inline]
    pub fn between(&self, from: Rank, to: Rank) -> TransportId {
        let host = |rank: Rank| self.hosts.get(rank.index());
        match self.reach {
            LocalReach::OwnRank if from == to => TransportId::Local,
            LocalReach::OwnHost if host(from).is_some() && host(from) == host(to) => TransportId::Local,
            _ if from.job() != JobId::OWN || to.job() != JobId::OWN => TransportId::Link,
            _ => TransportId::Network,
        }
    }

    /// What the endpoint from one rank to another can do. Asking does not connect it.
    #[inline]
    pub fn capabilities(&self, from: Rank, to: Rank) -> &Capabilities {
        match &self.network {
            _ if from.job() != JobId::OWN || to.job() != JobId::OWN => &Capabilities::LINK,
            Some(network) if self.between(from, to) == TransportId::Network => network,
            _ => &shm::CAPABILITIES,
        }
    }

    /// What the network's endpoints can do, if the job has any.
    #[inline]
    pub fn network_capabilities(&self) -> Option<&Capabilities> {
        self.network.as_ref()
    }

    /// The name of the transport that reaches a peer, for reports. A link chooses its own.
    pub fn transport(&self, peer: Rank) -> Transport {
        match self.between(self.rank, peer) {
            TransportId::Local => Transport::Shm,
            TransportId::Network => self.network_kind,
            TransportId::Link => Transport::Auto,
        }
    }
}
