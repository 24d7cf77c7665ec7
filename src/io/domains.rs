//! Which rank aggregates which part of a file.
//!
//! The file is cut into *domains* of one size, from offset 0 on, so they start on the file system's blocks or stripes.
//! They are dealt out to the aggregators in turn, and one domain for each aggregator makes a *round*.

use std::collections::HashMap;

use super::{file_system::FileSystem, options::Hints};

/// A job on few hosts has this many aggregators, because one rank does not use up a host's bandwidth.
const FEWEST_AGGREGATORS: usize = 8;
/// No domain is larger, whatever the hints say.
const LARGEST_DOMAIN: u64 = 1 << 30;

#[derive(Debug)]
pub(super) struct Domains {
    /// The hints that the program has given.
    pub hints: Hints,
    pub is_local: bool,
    pub block_size: u64,
    /// The bytes of a domain.
    pub size: usize,
    /// Ranks of the file's communicator.
    pub aggregators: Vec<usize>,
}

impl Domains {
    /// `hosts` has the host of each rank. All ranks pass the same values.
    pub fn new(hints: Hints, is_local: bool, block_size: u64, hosts: &[u32]) -> Self {
        let or = |hint: u64, default: u64| if hint == 0 { default } else { hint };
        let unit = or(hints.striping_unit, block_size);
        let default_size = if is_local { FileSystem::Local.piece_size() as u64 * 4 } else { unit.max(8 << 20) };
        let room = or(hints.buffer_size.div_ceil(2), default_size).min(LARGEST_DOMAIN);
        let size = match room.checked_div(unit) {
            // Each aggregator then writes to one storage target, whose lock it keeps.
            Some(1..) if hints.striping_factor > 1 && hints.striping_unit > 0 => unit,
            Some(units @ 1..) => units * unit,
            _ => 1 << room.ilog2(),
        };

        // Each host's first rank comes before any host's second.
        let mut seen = HashMap::<u32, usize>::new();
        let mut order = Vec::from_iter(
            hosts
                .iter()
                .enumerate()
                .map(|(rank, host)| (*seen.entry(*host).and_modify(|earlier| *earlier += 1).or_default(), rank)),
        );
        order.sort_unstable();
        let mut count = seen.len().max(FEWEST_AGGREGATORS).min(hosts.len()) as u64;
        if hints.striping_factor > 0 && count > hints.striping_factor {
            count -= count % hints.striping_factor;
        }
        let aggregators = order.into_iter().take(or(hints.aggregators, count) as usize).map(|(_, rank)| rank).collect();
        Self { hints, is_local, block_size, size: size as usize, aggregators }
    }

    /// The hints as they are in effect.
    pub fn effective_hints(&self) -> Hints {
        let mut hints = self.hints;
        hints.aggregators = self.aggregators.len() as u64;
        if hints.buffer_size == 0 {
            hints.buffer_size = 2 * self.size as u64;
        }
        hints
    }

    pub fn aggregator_of(&self, domain: usize) -> usize {
        self.aggregators[domain % self.aggregators.len()]
    }

    pub fn round_of(&self, domain: usize) -> usize {
        domain / self.aggregators.len()
    }

    /// The first domain from `domain` on that has the same aggregator as `like`.
    pub fn next_like(&self, like: usize, domain: usize) -> usize {
        let count = self.aggregators.len();
        domain + (like % count + count - domain % count) % count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hints(change: impl FnOnce(&mut Hints)) -> Hints {
        let mut hints = Hints::default();
        change(&mut hints);
        hints
    }

    #[test]
    fn aggregators_are_spread_over_the_hosts() {
        let hosts = [0, 0, 0, 1, 1, 2];
        let of = |count| Domains::new(hints(|it| it.aggregators = count), false, 4096, &hosts).aggregators;
        assert_eq!(of(4), [0, 3, 5, 1]);
        assert_eq!(of(99).len(), 6);
        let many = Vec::from_iter((0..400).map(|rank| rank / 4));
        let chosen = Domains::new(Hints::default(), false, 4096, &many).aggregators;
        assert_eq!(chosen, Vec::from_iter((0..400).step_by(4)));
    }

    #[test]
    fn domains_keep_to_the_stripes_and_to_the_buffer() {
        let size = |block, change: fn(&mut Hints)| Domains::new(hints(change), false, block, &[0]).size;
        assert_eq!(size(16 << 20, |_| ()), 16 << 20);
        assert_eq!(size(4096, |it| it.buffer_size = 20_000), 8192);
        assert_eq!(size(4096, |it| it.buffer_size = 1), 1);
        assert_eq!(size(4096, |it| it.striping_unit = 3 << 20), 6 << 20);
        assert_eq!(size(4096, |it| (it.striping_unit, it.striping_factor) = (1 << 20, 4)), 1 << 20);
    }
}
