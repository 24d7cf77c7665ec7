//! The policies of `--map-by` and `--bind-to`, and the host of each rank.

use anyhow::{Context, Result, bail};
use partita::raw::{config::Binding, topology::Resource};

use super::hosts::Host;

/// How ranks are dealt to hosts. When all slots are taken, dealing starts again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Order {
    /// Each host's slots are filled before the next host's.
    #[default]
    Block,
    /// The hosts take turns.
    Cyclic,
    /// Each host gets this many in a row, whatever its slots.
    PerHost(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mapping {
    pub order: Order,
    pub cores_per_rank: Option<u32>,
    pub oversubscribe: bool,
}

fn resource(name: &str) -> Result<Resource> {
    Resource::named(name).with_context(|| format!("`{name}` is none of socket, numa, l3cache, core and hwthread"))
}

fn positive(text: &str) -> Result<u32> {
    let number = text.parse::<u16>().ok().filter(|&number| number > 0);
    number.map(u32::from).with_context(|| format!("expected a number from 1 to 65535, found `{text}`"))
}

impl Mapping {
    /// Reads Open MPI's syntax. Within a host the ranks always get equal shares in order, so `socket` is like `slot`.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.to_ascii_lowercase();
        let mut parts = text.split([':', ',']);
        let order = match parts.next().unwrap_or_default() {
            "" | "slot" => Order::Block,
            "node" => Order::Cyclic,
            "ppr" => Order::PerHost(
                positive(parts.next().unwrap_or_default())?
                    * match parts.next().unwrap_or_default() {
                        "node" => 1,
                        part => resource(part)?.count(),
                    },
            ),
            part => resource(part).map(|_| Order::Block).context("expected slot, node, ppr or a part of a host")?,
        };
        let mut mapping = Self { order, ..Self::default() };
        for modifier in parts {
            match modifier.strip_prefix("pe=") {
                Some(cores) => mapping.cores_per_rank = Some(positive(cores)?),
                None if modifier == "oversubscribe" => mapping.oversubscribe = true,
                None => bail!("`{modifier}` is neither PE=N nor OVERSUBSCRIBE"),
            }
        }
        Ok(mapping)
    }
}

/// The binding that is nearest to what `--bind-to` asks for.
pub fn binding(text: &str) -> Result<Binding> {
    let text = text.to_ascii_lowercase();
    let mut parts = text.split([':', ',']);
    let binding = match parts.next().unwrap_or_default() {
        "none" => Binding::None,
        part => match resource(part)? {
            Resource::Package | Resource::NumaNode => Binding::Numa,
            _ => Binding::Core,
        },
    };
    // A number is Hydra's count of cores for each rank. All cores are dealt out anyway.
    match parts.find(|it| !["overload-allowed", "if-supported"].contains(it) && positive(it).is_err()) {
        Some(modifier) => bail!("`{modifier}` is not a modifier that Partita knows"),
        None => Ok(binding),
    }
}

impl Order {
    /// How many ranks fill the hosts once.
    pub fn slots(self, hosts: &[Host]) -> u64 {
        hosts.iter().map(|host| u64::from(self.slots_of(host))).sum()
    }

    fn slots_of(self, host: &Host) -> u32 {
        if let Self::PerHost(ranks) = self { ranks } else { host.slots }
    }

    /// The host of each rank, without end.
    pub fn deal(self, hosts: &[Host]) -> impl Iterator<Item = &str> {
        let passes = if self == Self::Cyclic { hosts.iter().map(|host| host.slots).max().unwrap_or(0) } else { 1 };
        let share = move |pass, host: &Host| match self {
            Self::Cyclic => usize::from(pass < host.slots),
            _ => self.slots_of(host) as usize,
        };
        let pass = move |pass| hosts.iter().flat_map(move |host| std::iter::repeat_n(&*host.name, share(pass, host)));
        (0..passes).flat_map(pass).cycle()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_dealt_to_hosts_as_the_policy_says() {
        let hosts = [("a", 3), ("b", 1)].map(|(name, slots)| Host { name: name.into(), slots });
        for (policy, expected) in
            [("slot", "aaabaa"), ("Socket:PE=2", "aaabaa"), ("node", "abaaab"), ("ppr:2:node:oversubscribe", "aabbaa")]
        {
            assert_eq!(Mapping::parse(policy).unwrap().order.deal(&hosts).take(6).collect::<String>(), expected);
        }
        for policy in ["seq", "ppr:0:node", "ppr:2", "slot:span", "node:PE=x"] {
            assert!(Mapping::parse(policy).is_err(), "{policy}");
        }
    }
}
