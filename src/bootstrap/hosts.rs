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
    /// The hosts of a job of one rank.
    pub fn single() -> Self {
        Self { of_rank: vec![0], one_machine: true }
    }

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
    /// A bare `5` stands for `(5,1,1)`, and `[A,B]x3` for three times `A,B`. The whole repeats until all ranks are placed.
    pub fn parse_mapping(mapping: &str, size: usize) -> Result<Vec<u32>> {
        let text: String = mapping.split_whitespace().collect();
        let blocks = text.strip_prefix("(vector,").and_then(|rest| rest.strip_suffix(')'));
        let machines = blocks.and_then(|blocks| expand(blocks, size)).ok_or_else(|| {
            error!(Launcher, "cannot understand the process mapping `{}`", &text[..text.floor_char_boundary(200)])
        })?;
        Ok(machines.into_iter().cycle().take(size).collect())
    }
}

/// The machines of at least one and at most `size` ranks, from the blocks of a process mapping.
fn expand(mut rest: &str, size: usize) -> Option<Vec<u32>> {
    let skip = |rest: &mut &str, text: &str| rest.strip_prefix(text).map(|after| *rest = after);
    let number = |rest: &mut &str| {
        let digits;
        (digits, *rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        digits.parse::<u32>().ok()
    };
    let positive_after = |rest: &mut &str, text: &str| skip(rest, text).and_then(|()| number(rest)).filter(|&n| n > 0);
    // `open` holds the first rank of each repeat that has not ended.
    let (mut machines, mut open) = (Vec::new(), Vec::new());
    loop {
        while skip(&mut rest, "[").is_some() {
            open.push(machines.len());
        }
        let (first, count, each) = if skip(&mut rest, "(").is_some() {
            let block = (number(&mut rest)?, positive_after(&mut rest, ",")?, positive_after(&mut rest, ",")?);
            skip(&mut rest, ")").map(|()| block)?
        } else {
            (number(&mut rest)?, 1, 1)
        };
        let block = (first..first.checked_add(count)?).flat_map(|machine| std::iter::repeat_n(machine, each as usize));
        machines.extend(block.take(size - machines.len()));
        while rest.starts_with(']') {
            let (start, times) = (open.pop()?, positive_after(&mut rest, "]x")? as usize);
            let more = (machines.len() - start).saturating_mul(times - 1).min(size - machines.len());
            (start..start + more).for_each(|rank| machines.push(machines[rank]));
        }
        if rest.is_empty() {
            return open.is_empty().then_some(machines);
        }
        skip(&mut rest, ",")?;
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
    fn a_mapping_may_have_bare_machines_and_bracketed_repeats() {
        for (mapping, machines) in [
            ("(vector,0)", &[0][..]),
            ("(vector,[(0,2,1)]x2)", &[0, 1, 0, 1]),
            ("(vector,(0,1,2),1)", &[0, 0, 1]),
            ("(vector,3,[(0,1,2),1]x2,[2,0]x2,4)", &[3, 0, 0, 1, 0, 0, 1, 2, 0, 2, 0, 4]),
            ("(vector, [[0]x2, 1]x4000000000)", &[0, 0, 1, 0, 0]),
        ] {
            assert_eq!(Hosts::parse_mapping(mapping, machines.len()).unwrap(), machines, "{mapping}");
        }
        for bad in ["(vector,[0)", "(vector,0]x2)", "(vector,[0]x0)", "(vector,[0])", "(vector,0,)", "(vector,)"] {
            assert!(Hosts::parse_mapping(bad, 2).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_mangled_mapping_is_an_error_or_places_every_rank() {
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..crate::fuzz::cases(20_000) {
            let mapping = crate::fuzz::mangled(b"(vector,[(0,2,4),7]x2,(429496729,19,3))", random);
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
