//! What the results say is wrong, and its cure.

use super::{
    blame::{self, Blame, Culprit},
    connect,
    link::Test,
    report::{Finding, Kind, Link, Report, list},
};
use std::collections::BTreeMap;

/// When a link counts as slow.
#[derive(clap::Args, Clone, Copy)]
pub struct Expectations {
    /// A link is slow if good links have this many times its bandwidth, or it has twice this many times their latency
    #[arg(long, value_name = "FACTOR", default_value = "2", value_parser = factor)]
    slow_factor: f64,
    /// Also count a link between hosts as slow below this many megabytes per second
    #[arg(long, value_name = "MB/S", value_parser = positive)]
    min_bandwidth: Option<f64>,
    /// Also count a link between hosts as slow above this latency
    #[arg(long, value_name = "MICROSECONDS", value_parser = positive)]
    max_latency: Option<f64>,
}

fn factor(text: &str) -> Result<f64, &'static str> {
    positive(text).ok().filter(|&factor| factor > 1.0).ok_or("it must be more than 1")
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0).ok_or("it must be a positive number")
}

/// All findings, the gravest first.
pub fn of(report: &Report, expectations: &Expectations) -> Vec<Finding> {
    let mut findings = broken(report);
    let mut judge = |kind, cure: &dyn Fn(Culprit) -> &'static str, why: Vec<Option<String>>| {
        let measured = report.links.iter().zip(why).filter(|(link, why)| link.error.is_none() || why.is_some());
        findings.extend(explain(report, kind, cure, measured.map(|(link, why)| (link.ranks, why)).collect()));
    };
    for test in [Test::Messages, Test::Ordering, Test::Atomics, Test::Registration] {
        // Damaged data fails the other tests too, for no fault of theirs.
        let counts = |link: &Link| test == Test::Messages || !link.wrong.contains_key(&Test::Messages);
        let wrong = report.links.iter().map(|link| link.wrong.get(&test).filter(|_| counts(link)).cloned());
        judge(Kind::Wrong, &|_| cure_for_wrong(test), wrong.collect());
    }
    judge(Kind::Slow, &cure_for_slow, slowness(report, expectations));

    let faults = report.ranks.iter().enumerate().filter_map(|(rank, it)| Some((rank, it.collective_fault.as_ref()?)));
    if let Some((rank, fault)) = faults.clone().next() {
        findings.push(Finding {
            kind: Kind::Wrong,
            subject: "collectives among all ranks".into(),
            evidence: format!("they fail on {} ranks; on {}: {fault}", faults.count(), report.device_name(rank)),
            cure: Some("mend the links above, if there are any; otherwise send us the report"),
        });
    }
    findings.extend(notes(report));
    findings
}

/// The greetings that went unanswered, and the links whose tests ended in an error.
fn broken(report: &Report) -> Vec<Finding> {
    if report.is_connected() {
        return Vec::new();
    }
    let hosts: Vec<_> = report.ranks.iter().map(|rank| rank.host).collect();
    let by_host = connect::ranks_by_host(&hosts);
    let mut links = BTreeMap::<[usize; 2], Option<&String>>::new();
    let mut add = |a: usize, b: usize, why| {
        let known = links.entry([a.min(b), a.max(b)]).or_default();
        *known = known.or(why);
    };
    for (rank, it) in report.ranks.iter().enumerate() {
        connect::peers(&by_host, it.host as usize, rank).into_iter().for_each(|peer| add(rank, peer, None));
        it.unreachable.peers.iter().for_each(|&peer| add(rank, peer, it.unreachable.cause.as_ref()));
    }
    let cure = |culprit| match culprit {
        Culprit::Network => {
            "check the firewall and the subnet manager, and that the hosts have chosen devices on one network \
             (verbs.device, verbs.gid_index, verbs.pkey, ofi.interface)"
        }
        Culprit::Device(_) => {
            "check its cable, its switch port, its firewall and its MTU, and compare `partita info` there with a good host"
        }
        Culprit::Link(_) => {
            "check the route, the firewall and the MTU between the two; if they are on separate rails, set verbs.device"
        }
    };
    // The two are judged apart, since a device may pass every greeting and fail every long transfer.
    let greetings = links.into_iter().map(|(ranks, why)| (ranks, why.cloned())).collect();
    let tests = report.links.iter().map(|link| (link.ranks, link.error.clone())).collect();
    [greetings, tests].into_iter().flat_map(|links| explain(report, Kind::Broken, &cure, links)).collect()
}

/// One finding for each culprit behind the links that come with a complaint.
fn explain(
    report: &Report,
    kind: Kind,
    cure: &dyn Fn(Culprit) -> &'static str,
    links: Vec<([usize; 2], Option<String>)>,
) -> Vec<Finding> {
    let (within, between): (Vec<_>, Vec<_>) = links.into_iter().partition(|(ranks, _)| report.is_within_host(*ranks));
    let devices = between.iter().map(|(ranks, why)| (ranks.map(|rank| report.ranks[rank].tester), why.is_some()));
    let finding = |Blame { culprit, links }| {
        let (ranks, why) = &between[links[0]];
        let ([a, b], why) = (ranks.map(|rank| report.device_name(rank)), why.as_deref().unwrap_or_default());
        let example = format!("{} links, such as {a} to {b}: {why}", links.len());
        let (subject, evidence) = match culprit {
            Culprit::Network => ("the whole network".into(), example),
            Culprit::Device(rank) => (report.device_name(rank), example),
            Culprit::Link(_) => (format!("the link between {a} and {b}"), why.into()),
        };
        Finding { kind, subject, evidence, cure: Some(cure(culprit)) }
    };
    let mut findings: Vec<_> = blame::assign(&devices.collect::<Vec<_>>()).into_iter().map(finding).collect();
    let hosts: BTreeMap<_, _> =
        within.into_iter().filter_map(|([a, _], why)| Some((report.host_name(a), why?))).collect();
    findings.extend(hosts.into_iter().map(|(host, evidence)| Finding {
        kind,
        subject: format!("the ranks within {host}"),
        evidence,
        cure: Some(match kind {
            Kind::Slow => "look for other processes there, and check the ranks' binding and the CPU's clock",
            _ => "run `partita info` there, and look for memory errors in the kernel's log",
        }),
    }));
    findings
}

fn cure_for_wrong(test: Test) -> &'static str {
    match test {
        Test::Messages => {
            "run no job there; look for PCIe and memory errors in the kernel's log, and replace the cable or the NIC"
        }
        Test::Ordering => {
            "run no job there; turn off forced PCIe relaxed ordering in the NIC's firmware, and send us the report"
        }
        Test::Atomics => "set verbs.atomics = false, and send us the report",
        Test::Registration => "set memory.cache_entries = 0, and send us the report",
    }
}

fn cure_for_slow(culprit: Culprit) -> &'static str {
    match culprit {
        Culprit::Network => {
            "check with `partita info` that the job uses the fast network, and that each rank has a core"
        }
        Culprit::Device(_) => {
            "check its cable, its port's rate and error counters, and its PCIe slot, and look for other processes there"
        }
        Culprit::Link(_) => "check the switches and cables on the way, and look for other jobs' traffic",
    }
}

/// For each link, why it counts as slow, if it does.
pub fn slowness(report: &Report, expectations: &Expectations) -> Vec<Option<String>> {
    // The good links are the best quarter. The median would do only while fewer than half of the links are slow.
    let good: BTreeMap<_, _> = (report.speeds().into_iter())
        .map(|(kind, it)| {
            (kind, (it.bandwidths[it.bandwidths.len() * 3 / 4], it.latencies[(it.latencies.len() - 1) / 4]))
        })
        .collect();
    let judge = |link: &Link| {
        let (bandwidth, latency) = link.speed()?;
        let (good_bandwidth, good_latency) = good[&report.kind_of(link)];
        let is_remote = !report.is_within_host(link.ranks);
        if bandwidth * expectations.slow_factor < good_bandwidth {
            Some(format!("{bandwidth:.1} MB/s, where good links have {good_bandwidth:.1}"))
        } else if latency > 2.0 * expectations.slow_factor * good_latency {
            Some(format!("a latency of {latency:.2} µs, where good links have {good_latency:.2}"))
        } else if let Some(least) = expectations.min_bandwidth.filter(|&least| is_remote && bandwidth < least) {
            Some(format!("{bandwidth:.1} MB/s, where {least} were expected"))
        } else {
            let most = expectations.max_latency.filter(|&most| is_remote && latency > most)?;
            Some(format!("a latency of {latency:.2} µs, where {most} were expected"))
        }
    };
    report.links.iter().map(judge).collect()
}

/// Rising error counters, hosts that differ from most others, and what the hosts have found by themselves.
fn notes(report: &Report) -> Vec<Finding> {
    let note = |subject, evidence, cure| Finding { kind: Kind::Note, subject, evidence, cure };
    let (mut notes, mut facts, mut diagnoses) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    for (rank, it) in report.ranks.iter().enumerate().filter(|(rank, it)| it.tester == *rank) {
        if !it.errors.0.is_empty() {
            let risen: Vec<_> = it.errors.0.iter().map(|(name, rise)| format!("{name} rose by {rise}")).collect();
            let cure = "check its cable; on Ethernet, lost packets also come from a lack of flow control";
            notes.push(note(report.host_name(rank), risen.join(", "), Some(cure)));
        }
        for (name, value) in &it.description.facts {
            let values: &mut BTreeMap<_, Vec<_>> = facts.entry(name).or_default();
            values.entry(value).or_default().push(report.device_name(rank));
        }
        for diagnosis in &it.description.diagnoses {
            diagnoses.entry(diagnosis).or_insert_with(Vec::new).push(report.host_name(rank));
        }
    }
    for (name, values) in facts {
        let Some((usual, _)) = values.iter().max_by_key(|(_, devices)| devices.len()) else { continue };
        for (value, devices) in values.iter().filter(|(value, _)| *value != usual) {
            let evidence = format!("differs in {name}: `{value}`, where the others have `{usual}`");
            notes.push(note(list(devices), evidence, Some("make the hosts alike, unless they are meant to differ")));
        }
    }
    for (diagnosis, mut hosts) in diagnoses {
        hosts.dedup();
        notes.push(note(list(&hosts), diagnosis.clone(), None));
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::{
        super::{host::Description, link::Side, plan::Plan},
        *,
    };
    use std::time::Duration;

    /// Plans a check of hosts with two NICs each, and lets `change` alter what each rank measures.
    fn findings(hosts: usize, change: impl Fn(usize, &mut Side)) -> Vec<(Kind, String)> {
        let describe = |rank: usize| {
            let (hostname, devices) = (format!("node{}", rank / 2), vec![format!("mlx5_{}:1", rank % 2)]);
            let facts = [("the NIC's firmware".into(), if rank == 1 { "old" } else { "new" }.into())].into();
            (Description { hostname, devices, facts, diagnoses: Vec::new() }, Default::default())
        };
        let host_of_rank: Vec<_> = (0..2 * hosts).map(|rank| rank as u32 / 2).collect();
        let mut report = Report::new(&host_of_rank, (0..2 * hosts).map(describe).collect());
        let measure = |(rank, plan): (usize, Plan)| {
            assert!(plan.time_per_round * plan.peers.len() as u32 <= Duration::from_secs(45));
            let side = |peer| {
                let mut side = Side { peer, latency_us: Some(1.0), megabytes_per_second: Some(2e4), ..Side::default() };
                change(rank, &mut side);
                side
            };
            plan.peers.into_iter().flatten().map(side).collect()
        };
        let plans = Plan::survey(&report, Duration::from_secs(45));
        report.links = Link::join(plans.into_iter().enumerate().map(measure).collect());
        of(&report, &Expectations { slow_factor: 2.0, min_bandwidth: None, max_latency: None })
            .into_iter()
            .map(|finding| (finding.kind, finding.subject))
            .collect()
    }

    #[test]
    fn the_bad_devices_among_a_thousand_hosts_are_named() {
        let found = findings(1024, |rank, side| match rank {
            _ if rank / 2 == side.peer / 2 => {}
            11 => side.megabytes_per_second = Some(5e3),
            600 => side.latency_us = Some(9.0),
            1400 => _ = side.wrong.insert(Test::Atomics, "lost".into()),
            2001 => side.error = Some("no answer".into()),
            _ => {}
        });
        for (kind, subject) in [
            (Kind::Broken, "node1000 (mlx5_1:1)"),
            (Kind::Wrong, "node700 (mlx5_0:1)"),
            (Kind::Slow, "node300 (mlx5_0:1)"),
            (Kind::Slow, "node5 (mlx5_1:1)"),
            (Kind::Note, "node0 (mlx5_1:1)"),
        ] {
            assert!(found.contains(&(kind, subject.into())), "no {subject} in {found:?}");
        }
        assert_eq!(found.len(), 5, "{found:?}");
    }
}
