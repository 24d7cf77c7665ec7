//! The results. The fields are those of the JSON file, and `Display` gives the summary for people.

use super::{
    connect::Unreachable,
    host::{Counters, Description},
    link::{Side, Test},
};
use serde::Serialize;
use std::{collections::BTreeMap, fmt};

/// The version of the JSON layout. A later one only adds fields.
const FORMAT: u32 = 1;
/// The most findings of one kind in the summary.
const SHOWN: usize = 12;

#[derive(Serialize)]
pub struct Report {
    format: u32,
    pub findings: Vec<Finding>,
    pub ran_collectives: bool,
    /// The name of each host.
    hosts: Vec<String>,
    pub ranks: Vec<RankReport>,
    pub links: Vec<Link>,
}

#[derive(Serialize)]
pub struct RankReport {
    pub host: u32,
    /// The first rank of the host that has the same devices. It tests them for all.
    pub tester: usize,
    #[serde(flatten)]
    pub description: Description,
    pub unreachable: Unreachable,
    pub errors: Counters,
    pub collective_fault: Option<String>,
}

#[derive(Serialize)]
pub struct Link {
    pub ranks: [usize; 2],
    transport: String,
    latency_us: Option<f64>,
    /// From each of the two ranks to the other.
    megabytes_per_second: [Option<f64>; 2],
    pub wrong: BTreeMap<Test, String>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Broken,
    Wrong,
    Slow,
    /// Worth a look, but the check passes.
    Note,
}

#[derive(Serialize)]
pub struct Finding {
    pub kind: Kind,
    /// The host, device or link.
    pub subject: String,
    pub evidence: String,
    pub cure: Option<&'static str>,
}

/// The measurements of the links of one kind, each in ascending order.
#[derive(Default)]
pub struct Speeds {
    pub bandwidths: Vec<f64>,
    pub latencies: Vec<f64>,
}

impl Link {
    /// Joins the two sides of each link, given the sides of each rank.
    pub fn join(sides: Vec<Vec<Side>>) -> Vec<Self> {
        let mut links = BTreeMap::new();
        for (rank, sides) in sides.into_iter().enumerate() {
            for Side { peer, transport, latency_us, megabytes_per_second, wrong, error } in sides {
                let ranks = [rank.min(peer), rank.max(peer)];
                let link = links.entry(ranks).or_insert_with(|| Self {
                    ranks,
                    transport,
                    latency_us,
                    megabytes_per_second: [None; 2],
                    wrong: BTreeMap::new(),
                    error: None,
                });
                link.megabytes_per_second[usize::from(rank > peer)] = megabytes_per_second;
                link.latency_us = either(link.latency_us, latency_us, f64::max);
                link.wrong.extend(wrong.into_iter().map(|(test, what)| (test, format!("on rank {rank}, {what}"))));
                link.error = link.error.take().or(error);
            }
        }
        links.into_values().collect()
    }

    /// The bandwidth of the slower direction, and the latency.
    pub fn speed(&self) -> Option<(f64, f64)> {
        let [there, back] = self.megabytes_per_second;
        Some((there?.min(back?), self.latency_us?))
    }
}

fn either(a: Option<f64>, b: Option<f64>, choose: fn(f64, f64) -> f64) -> Option<f64> {
    a.into_iter().chain(b).reduce(choose)
}

/// The first few of `names`, and how many more there are.
pub fn list(names: &[String]) -> String {
    match names.split_at(names.len().min(4)) {
        (all, []) => all.join(", "),
        (first, rest) => format!("{} and {} more", first.join(", "), rest.len()),
    }
}

impl Report {
    pub fn new(host_of_rank: &[u32], ranks: Vec<(Description, Unreachable)>) -> Self {
        let (mut testers, mut names) = (BTreeMap::new(), BTreeMap::new());
        let ranks = host_of_rank.iter().zip(ranks).enumerate().map(|(rank, (&host, (description, unreachable)))| {
            names.entry(host).or_insert_with(|| description.hostname.clone());
            let tester = *testers.entry((host, description.devices.clone())).or_insert(rank);
            RankReport { host, tester, description, unreachable, errors: Counters::default(), collective_fault: None }
        });
        let ranks = ranks.collect();
        // Containers and pretend hosts may share a name.
        let is_shared = |name| names.values().filter(|&other| other == name).count() > 1;
        let hosts =
            names.iter().map(|(host, name)| if is_shared(name) { format!("{name}#{host}") } else { name.clone() });
        let hosts = hosts.collect();
        Self { format: FORMAT, findings: Vec::new(), ran_collectives: false, hosts, ranks, links: Vec::new() }
    }

    /// Keeps the better measurements of the links that were tested twice.
    pub fn add_second_look(&mut self, links: Vec<Link>) {
        for second in links {
            let Ok(index) = self.links.binary_search_by_key(&second.ranks, |link| link.ranks) else { continue };
            let link = &mut self.links[index];
            link.latency_us = either(link.latency_us, second.latency_us, f64::min);
            for (first, second) in link.megabytes_per_second.iter_mut().zip(second.megabytes_per_second) {
                *first = either(*first, second, f64::max);
            }
            link.error = link.error.take().or(second.error);
        }
    }

    pub fn is_connected(&self) -> bool {
        self.ranks.iter().all(|rank| rank.unreachable.peers.is_empty())
            && self.links.iter().all(|it| it.error.is_none())
    }

    pub fn has_passed(&self) -> bool {
        self.findings.iter().all(|finding| finding.kind == Kind::Note)
    }

    pub fn is_within_host(&self, [a, b]: [usize; 2]) -> bool {
        self.ranks[a].host == self.ranks[b].host
    }

    pub fn host_name(&self, rank: usize) -> String {
        self.hosts[self.ranks[rank].host as usize].clone()
    }

    /// Such as `node7 (mlx5_0:1)`.
    pub fn device_name(&self, rank: usize) -> String {
        match &self.ranks[rank].description.devices[..] {
            [] => self.host_name(rank),
            devices => format!("{} ({})", self.host_name(rank), devices.join(", ")),
        }
    }

    /// Links of one kind should be equally fast.
    pub fn kind_of(&self, link: &Link) -> String {
        format!(
            "{}, {}",
            if self.is_within_host(link.ranks) { "within a host" } else { "between hosts" },
            link.transport
        )
    }

    pub fn speeds(&self) -> BTreeMap<String, Speeds> {
        let mut kinds = BTreeMap::<_, Speeds>::new();
        for (link, (bandwidth, latency)) in self.links.iter().filter_map(|link| Some((link, link.speed()?))) {
            let speeds = kinds.entry(self.kind_of(link)).or_default();
            speeds.bandwidths.push(bandwidth);
            speeds.latencies.push(latency);
        }
        let lists = kinds.values_mut().flat_map(|speeds| [&mut speeds.bandwidths, &mut speeds.latencies]);
        lists.for_each(|list| list.sort_by(f64::total_cmp));
        kinds
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Ranks: {}. Hosts: {}. Links tested: {}.\n", self.ranks.len(), self.hosts.len(), self.links.len())?;
        writeln!(f, "{:22}{:>6}{:>30}{:>36}", "", "", "latency, µs", "bandwidth, MB/s")?;
        let (best, median, worst) = ("best", "median", "worst");
        writeln!(f, "{:22}{:>6}{best:>10}{median:>10}{worst:>10}{best:>12}{median:>12}{worst:>12}", "", "links")?;
        for (kind, Speeds { bandwidths, latencies }) in self.speeds() {
            let places = [0, latencies.len() / 2, latencies.len() - 1];
            write!(f, "{kind:22}{:6}", latencies.len())?;
            places.iter().try_for_each(|&place| write!(f, "{:10.2}", latencies[place]))?;
            places.iter().rev().try_for_each(|&place| write!(f, "{:12.1}", bandwidths[place]))?;
            writeln!(f)?;
        }
        for findings in self.findings.chunk_by(|a, b| a.kind == b.kind) {
            for Finding { kind, subject, evidence, cure } in findings.iter().take(SHOWN) {
                writeln!(f, "\n{kind:?}: {subject}\n  {evidence}")?;
                cure.iter().try_for_each(|cure| writeln!(f, "  Cure: {cure}."))?;
            }
            if findings.len() > SHOWN {
                writeln!(f, "\nThe report has {} more of this kind.", findings.len() - SHOWN)?;
            }
        }
        if !self.ran_collectives {
            writeln!(f, "\nCollectives were not tested, since a link is broken.")?;
        }
        writeln!(f, "\nThe check has {}.", if self.has_passed() { "passed" } else { "FAILED" })
    }
}
