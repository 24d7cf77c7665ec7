//! Which ranks share a host.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::{Result, config::Settings, error::error};

/// The host of every rank.
#[derive(Debug, PartialEq, Eq)]
pub struct Hosts {
    /// Numbered from 0 in order of first appearance.
    pub of_rank: Vec<u32>,
    /// Whether the launcher put all ranks on one machine.
    pub one_machine: bool,
}

impl Hosts {
    /// Takes the launcher's machine for each rank, and splits machines into the pretend hosts of the settings.
    pub fn new(machines: &[impl Eq + Hash], settings: &Settings) -> Result<Self> {
        let size = machines.len() as u64;
        let pretend: Vec<u64> = match &settings.pretend_layout {
            Some(layout) => {
                layout.split(',').map(|host| host.trim().parse()).collect::<Result<_, _>>().map_err(|_| {
                    error!(Settings, "pretend_layout: expected host numbers such as `0,1,0,2`, found `{layout}`")
                })?
            }
            None => (0..size).map(|rank| rank * u64::from(settings.pretend_hosts) / size).collect(),
        };
        let mut numbers = FxHashMap::default();
        let of_rank = machines.iter().zip(pretend.iter().cycle()).map(|host| {
            let next = numbers.len() as u32;
            *numbers.entry(host).or_insert(next)
        });
        Ok(Self { of_rank: of_rank.collect(), one_machine: machines.windows(2).all(|pair| pair[0] == pair[1]) })
    }

    /// Expands a `PMI_process_mapping` to the machine of each of `size` ranks.
    ///
    /// `(vector,(0,2,4),(2,1,3))` gives 4 ranks to each of the 2 machines from number 0 on, then 3 to machine 2.
    /// The pattern repeats until all ranks are placed.
    pub fn parse_mapping(mapping: &str, size: usize) -> Result<Vec<u32>> {
        let bad = || error!(Launcher, "cannot understand the launcher's process mapping `{mapping}`");
        let blocks = mapping.strip_prefix("(vector,(").and_then(|rest| rest.strip_suffix("))")).ok_or_else(bad)?;
        let mut machines = Vec::new();
        for block in blocks.split("),(") {
            let numbers: Vec<u32> = block.split(',').map(str::parse).collect::<Result<_, _>>().map_err(|_| bad())?;
            let [first, count @ (1..), each @ (1..)] = numbers[..] else { return Err(bad()) };
            let range = first..first.checked_add(count).ok_or_else(bad)?;
            let room = size - machines.len();
            machines.extend(range.flat_map(|machine| std::iter::repeat_n(machine, each as usize)).take(room));
        }
        Ok(machines.into_iter().cycle().take(size).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_expands_by_blocks_and_repeats() {
        assert_eq!(Hosts::parse_mapping("(vector,(0,2,2),(2,1,1))", 7).unwrap(), [0, 0, 1, 1, 2, 0, 0]);
        assert_eq!(Hosts::parse_mapping("(vector,(0,4000000000,4000000000))", 2).unwrap(), [0, 0]);
        for bad in ["", "(vector,())", "(vector,(0,0,1))", "(vector,(0,1))", "(vector,(4294967295,2,1))"] {
            assert!(Hosts::parse_mapping(bad, 2).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_mangled_mapping_is_an_error_or_places_every_rank() {
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..crate::fuzz::cases(20_000) {
            let mapping = crate::fuzz::mangled(b"(vector,(0,2,4),(429496729,19,3))", random);
            let size = random.usize(1..20);
            assert!(
                Hosts::parse_mapping(&String::from_utf8_lossy(&mapping), size).ok().is_none_or(|it| it.len() == size)
            );
        }
    }

    #[test]
    fn pretend_hosts_split_machines_and_never_join_them() {
        let hosts = |machines: &[u32], settings| Hosts::new(machines, &settings).unwrap();
        let halves = hosts(&[7; 5], Settings { pretend_hosts: 2, ..Settings::default() });
        assert_eq!(halves, Hosts { of_rank: vec![0, 0, 0, 1, 1], one_machine: true });
        let uneven = hosts(&[3, 3, 3, 1], Settings { pretend_layout: Some("5, 2".into()), ..Settings::default() });
        assert_eq!(uneven, Hosts { of_rank: vec![0, 1, 0, 2], one_machine: false });
    }
}
