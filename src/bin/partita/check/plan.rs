//! Who tests which link, and when.

use super::{
    connect,
    findings::{self, Expectations},
    report::Report,
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, time::Duration};

/// The most peers that a device is tested with. The time of a check does not grow with the cluster.
const ROUNDS: usize = 11;
/// The most rounds in which slow links are measured again.
const SECOND_ROUNDS: usize = 4;
/// A link needs no more time than this.
const LONGEST_ROUND: Duration = Duration::from_secs(3);

/// The pairs of ranks that test their links at the same time.
type Round = Vec<[usize; 2]>;

/// The part of one rank.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    /// Its peer in each round.
    pub peers: Vec<Option<usize>>,
    pub time_per_round: Duration,
    /// Whether all ranks run collectives after the rounds.
    pub has_collectives: bool,
}

impl Plan {
    /// The first and the last rank of each host meet, and then each device meets some or all devices of other hosts.
    pub fn survey(report: &Report, time: Duration) -> Vec<Self> {
        let hosts: Vec<_> = report.ranks.iter().map(|rank| rank.host).collect();
        let within = connect::ranks_by_host(&hosts).into_iter().map(|ranks| [ranks[0], ranks[ranks.len() - 1]]);
        let testers: Vec<_> = (0..hosts.len()).filter(|&rank| report.ranks[rank].tester == rank).collect();
        let mut rounds = tournament(&testers);
        rounds.iter_mut().for_each(|round| round.retain(|&[a, b]| hosts[a] != hosts[b]));
        rounds.push(within.filter(|[first, last]| first != last).collect());

        // A link that is known to be broken would only hold its round up.
        let broken = report.ranks.iter().flat_map(|rank| rank.unreachable.peers.iter().map(|&peer| (rank.host, peer)));
        let broken: BTreeSet<_> = broken.flat_map(|(host, peer)| [(host, hosts[peer]), (hosts[peer], host)]).collect();
        rounds.iter_mut().for_each(|round| round.retain(|&[a, b]| !broken.contains(&(hosts[a], hosts[b]))));
        rounds.retain(|round| !round.is_empty());
        Self::for_each_rank(hosts.len(), &rounds, time, false)
    }

    /// Slow links are measured again, with less traffic around them, so that a passing disturbance blames nobody.
    pub fn second_look(report: &Report, expectations: &Expectations, time: Duration) -> Vec<Self> {
        let mut rounds = vec![Round::new(); SECOND_ROUNDS];
        let mut busy = BTreeSet::new();
        let slow = report.links.iter().zip(findings::slowness(report, expectations)).filter(|(_, why)| why.is_some());
        for (turn, (link, _)) in slow.enumerate() {
            let mut choices = (turn..turn + SECOND_ROUNDS).map(|round| round % SECOND_ROUNDS);
            if let Some(round) = choices.find(|&round| link.ranks.iter().all(|&rank| !busy.contains(&(round, rank)))) {
                busy.extend(link.ranks.map(|rank| (round, rank)));
                rounds[round].push(link.ranks);
            }
        }
        rounds.retain(|round| !round.is_empty());
        Self::for_each_rank(report.ranks.len(), &rounds, time, report.is_connected())
    }

    fn for_each_rank(size: usize, rounds: &[Round], time: Duration, has_collectives: bool) -> Vec<Self> {
        // One round lies within the hosts, and the collectives take as long as one.
        let time_per_round = (time / (ROUNDS + SECOND_ROUNDS + 2) as u32).min(LONGEST_ROUND);
        let mut plans = vec![Self { peers: vec![None; rounds.len()], time_per_round, has_collectives }; size];
        for (number, round) in rounds.iter().enumerate() {
            for &[a, b] in round {
                (plans[a].peers[number], plans[b].peers[number]) = (Some(b), Some(a));
            }
        }
        plans
    }
}

/// The rounds of a round-robin tournament, or an even sample of them. Each mixes near and far pairs.
fn tournament(players: &[usize]) -> Vec<Round> {
    // In round `r`, seats whose numbers add up to `r` meet. One seat would meet itself, and meets the odd player out.
    let seats = (players.len() - 1) | 1;
    let round = |sum: usize| {
        let pair = |seat: usize| match (sum + seats - seat) % seats {
            other if other == seat => Some([players[seat], *players.get(seats)?]),
            other => (seat < other).then(|| [players[seat], players[other]]),
        };
        (0..seats).filter_map(pair).collect()
    };
    (0..seats.min(ROUNDS)).map(|number| round(number * seats / seats.min(ROUNDS))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tournament_is_complete_when_small_and_bounded_when_large() {
        for size in [1, 2, 3, 4, 7, 12, 13, 1024, 4097] {
            let rounds = tournament(&(0..size).collect::<Vec<_>>());
            assert!(rounds.len() <= ROUNDS);
            let mut met = vec![BTreeSet::new(); size];
            for round in &rounds {
                assert_eq!(round.as_flattened().iter().collect::<BTreeSet<_>>().len(), size / 2 * 2);
                round.iter().for_each(|&[a, b]| assert!(met[a].insert(b) && met[b].insert(a)));
            }
            let least = if size <= ROUNDS + 1 { size - 1 } else { ROUNDS - 1 };
            assert!(met.iter().all(|peers| peers.len() >= least), "{size}");
        }
    }
}
