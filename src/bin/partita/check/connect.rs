//! The first step: one message each way between every two hosts, and around the ranks of each host.

use super::watchdog;
use partita::{Communicator, Error, Request, Result, Status};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// The peers that a rank has not heard from.
#[derive(Default, Serialize, Deserialize)]
pub struct Unreachable {
    pub peers: Vec<usize>,
    /// The error of the first.
    pub cause: Option<String>,
}

/// The ranks of each host.
pub fn ranks_by_host(hosts: &[u32]) -> Vec<Vec<usize>> {
    let mut ranks = vec![Vec::new(); hosts.iter().max().map_or(0, |&last| last as usize + 1)];
    hosts.iter().enumerate().for_each(|(rank, &host)| ranks[host as usize].push(rank));
    ranks
}

/// Whom `rank` greets, and is greeted by. The ranks of a host share the other hosts among them.
pub fn peers(by_host: &[Vec<usize>], host: usize, rank: usize) -> Vec<usize> {
    let (local, delegate) = (&by_host[host], |from: usize, to: usize| by_host[from][to % by_host[from].len()]);
    let place = local.binary_search(&rank).expect("a rank is on its host");
    let around = [place + 1, place + local.len() - 1].map(|place| local[place % local.len()]);
    let others = (0..by_host.len()).filter(|&other| other != host && delegate(host, other) == rank);
    let mut peers: Vec<_> = others.map(|other| delegate(other, host)).chain(around).collect();
    peers.sort_unstable();
    peers.dedup();
    peers.retain(|&peer| peer != rank);
    peers
}

/// Greets this rank's peers, and waits until all have answered or none has for `timeout`.
pub fn greet_peers(world: &Communicator, timeout: Duration) -> Unreachable {
    let hosts = world.raw().engine().hosts();
    let mut unreachable = Unreachable::default();
    let mut fail = |peer, error: Error| {
        watchdog::give_up(world, &[peer], &error);
        unreachable.peers.push(peer);
        unreachable.cause.get_or_insert(error.to_string());
    };
    let mut awaited = Vec::new();
    for peer in peers(&ranks_by_host(hosts), hosts[world.rank()] as usize, world.rank()) {
        match greet(world, peer) {
            Ok(answer) => awaited.push((peer, answer)),
            Err(error) => fail(peer, error),
        }
    }
    let mut last_answer = Instant::now();
    while !awaited.is_empty() && last_answer.elapsed() < timeout {
        for (peer, answer) in awaited.extract_if(.., |(_, answer)| answer.test()) {
            last_answer = Instant::now();
            answer.wait().map(drop).unwrap_or_else(|error| fail(peer, error));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    awaited.into_iter().for_each(|(peer, _)| fail(peer, watchdog::silence(timeout)));
    unreachable
}

/// The send runs on by itself. If it fails, the peer reports that.
fn greet(world: &Communicator, peer: usize) -> Result<Request<(Vec<u8>, Status)>> {
    drop(world.start_send(vec![0_u8], peer, 0)?);
    world.start_receive(vec![0], peer, 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn greetings_are_mutual_and_join_every_two_hosts() {
        let hosts = [0, 1, 0, 2, 0, 3, 3, 4, 0];
        let by_host = ranks_by_host(&hosts);
        let greeted = |rank: usize| peers(&by_host, hosts[rank] as usize, rank);
        let mut joined = BTreeSet::new();
        for rank in 0..hosts.len() {
            assert!(!greeted(rank).is_empty());
            for peer in greeted(rank) {
                assert!(greeted(peer).contains(&rank), "{rank} and {peer}");
                joined.extend((hosts[rank] < hosts[peer]).then_some((hosts[rank], hosts[peer])));
            }
        }
        assert_eq!(joined.len(), 5 * 4 / 2);
    }
}
