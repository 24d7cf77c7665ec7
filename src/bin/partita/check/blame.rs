//! From bad links to their likely cause.

use std::collections::BTreeMap;

/// What explains some bad links. Devices are named by the rank that tests them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Culprit {
    /// No link is good.
    Network,
    /// Most of its links are bad.
    Device(usize),
    /// Both ends have good links to others.
    Link([usize; 2]),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Blame {
    pub culprit: Culprit,
    /// The indices of the links that it explains.
    pub links: Vec<usize>,
}

/// Explains the bad ones among `links`, each of which is two devices and whether it is bad.
pub fn assign(links: &[([usize; 2], bool)]) -> Vec<Blame> {
    let mut bad: Vec<_> = (0..links.len()).filter(|&index| links[index].1).collect();
    if bad.len() == links.len() && bad.len() > 2 {
        return vec![Blame { culprit: Culprit::Network, links: bad }];
    }
    let count = |indices: &mut dyn Iterator<Item = usize>| {
        let mut counts = BTreeMap::<usize, usize>::new();
        let between_two = indices.map(|index| links[index].0).filter(|[a, b]| a != b);
        between_two.flatten().for_each(|device| *counts.entry(device).or_default() += 1);
        counts
    };
    let (all, mut bad_of) = (count(&mut (0..links.len())), count(&mut bad.iter().copied()));
    let mut blames = Vec::new();
    loop {
        let suspects = bad_of.iter().filter(|&(device, &bad)| bad >= 2 && 2 * bad > all[device]);
        let Some((&device, _)) = suspects.max_by_key(|&(device, &bad)| (bad * 1000 / all[device], bad)) else { break };
        let explained: Vec<_> = bad.extract_if(.., |&mut index| links[index].0.contains(&device)).collect();
        for (end, fewer) in count(&mut explained.iter().copied()) {
            bad_of.entry(end).and_modify(|bad| *bad -= fewer);
        }
        blames.push(Blame { culprit: Culprit::Device(device), links: explained });
    }
    blames.extend(bad.into_iter().map(|index| Blame { culprit: Culprit::Link(links[index].0), links: vec![index] }));
    blames
}

#[cfg(test)]
mod tests {
    use super::{Culprit::*, *};

    fn culprits(devices: usize, is_bad: impl Fn([usize; 2]) -> bool) -> Vec<Culprit> {
        let pairs = (0..devices).flat_map(|b| (0..b).map(move |a| [a, b]));
        assign(&pairs.map(|pair| (pair, is_bad(pair))).collect::<Vec<_>>()).iter().map(|it| it.culprit).collect()
    }

    #[test]
    fn the_fewest_causes_explain_the_bad_links() {
        assert_eq!(culprits(5, |_| false), []);
        assert_eq!(culprits(5, |_| true), [Network]);
        assert_eq!(culprits(2, |_| true), [Link([0, 1])]);
        assert_eq!(culprits(3, |pair| pair.contains(&1)), [Device(1)]);
        assert_eq!(culprits(4, |pair| pair.contains(&3) || pair == [0, 1]), [Device(3), Link([0, 1])]);
        assert_eq!(
            culprits(300, |pair| pair.contains(&7) || pair.contains(&90) || pair == [1, 2]),
            [Device(90), Device(7), Link([1, 2])]
        );
    }
}
