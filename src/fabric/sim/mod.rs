//! Many ranks on one thread, in virtual time from a seed.
//!
//! The [`scheduler`] runs the threads of all ranks as coroutines, and moves the clock from one event to the next. The
//! network turns each posted operation into such events, in any order that the fabric's interface allows, and checks
//! every access against the live registrations. How hostile it is depends on the [`Conditions`]. The ranks of one host
//! can also run the real shared-memory backend.
//!
//! A simulation numbers the ranks of all its jobs in one series, and calls them *nodes*. With one job, a node's number is
//! its world rank. A simulation belongs to the thread that calls [`simulate`], so tests can run several side by side.

#![deny(unsafe_code)]

mod backend;
mod conditions;
mod host;
mod network;
pub mod scheduler;
mod transfer;

pub use conditions::{Conditions, Nic};
pub use network::{Traffic, cut, fingerprint, random, take_wake_up, traffic};

use super::{Fabric, shm::Shm};
use crate::{Rank, config::Settings};
use backend::SimBackend;
use host::SimHost;
use std::{sync::Arc, time::Duration};

/// Calls `start`, which spawns the first tasks, and runs until all tasks have ended.
///
/// The error says why it stopped sooner: a panic, a misuse of the fabric, or the `deadline`. Tasks that have not ended
/// by then are never resumed, and what they own is leaked.
pub fn simulate(
    seed: u64,
    nodes: usize,
    conditions: Conditions,
    deadline: Duration,
    start: impl FnOnce(),
) -> Result<(), String> {
    network::reset(seed, nodes, conditions);
    scheduler::run(nodes, deadline, start)
}

/// The fabric of the rank at `node`, in a job that starts at the node `first` and whose ranks are on `hosts`.
///
/// With [`Conditions::shared_memory`], a job on one host has no network, as a real one has none.
pub fn fabric(settings: &Settings, node: Rank, first: u32, hosts: Arc<[u32]>) -> Fabric {
    let (rank, host) = (Rank(node.0 - first), Box::new(SimHost { node, first }));
    let local = network::with(|network| network.conditions.shared_memory)
        .then(|| Shm::open(settings, rank, &hosts, host.heap(), host).expect("a header fits in an empty heap"));
    let has_network = local.is_none() || hosts.iter().any(|&host| host != hosts[0]);
    let network = has_network.then(|| Box::new(SimBackend::new(node, first)) as _);
    Fabric::new(rank, hosts, local, network)
}

/// The link of the rank at `node` to all nodes. `peers` has its name for each node of another job. Its own job must not
/// use the network.
pub fn link(node: Rank, peers: Vec<Option<Rank>>) -> super::Link {
    let backend = Box::new(SimBackend::new(node, 0));
    let routes = Fabric::new(node, (0..peers.len() as u32).collect(), None, None).routes().clone();
    super::Link::new(routes, [None, Some(backend)], peers)
}
