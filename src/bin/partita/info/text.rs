//! The report, for people.

use std::fmt;

use super::Report;

/// Such as `0-3,8`.
fn ranges(mut numbers: Vec<usize>) -> String {
    numbers.sort_unstable();
    let range =
        |run: &[usize]| if run.len() == 1 { run[0].to_string() } else { format!("{}-{}", run[0], run[run.len() - 1]) };
    numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(",")
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Partita {}", self.version)?;
        writeln!(f, "  C library: {}", self.library.as_deref().unwrap_or("missing".as_ref()).display())?;
        writeln!(f, "  launchers: PMI-1{}", if self.pmix { ", PMIx" } else { "" })?;
        writeln!(f, "  cross-memory attach: {}", if self.cross_memory { "allowed" } else { "forbidden" })?;
        writeln!(f, "  registration cache: {}", if self.registration_cache { "on" } else { "off" })?;
        writeln!(f, "\nRDMA devices{}", if self.verbs.devices.is_empty() { ": none" } else { "" })?;
        self.verbs.to_string().lines().try_for_each(|line| writeln!(f, "  {line}"))?;
        write!(f, "\n{}", self.libfabric)?;

        if let Some(machine) = &self.topology {
            writeln!(f, "\nTopology{}", if machine.is_real { "" } else { " (of another machine)" })?;
            for node in &machine.nodes {
                writeln!(
                    f,
                    "  NUMA node {}: {} cores, CPUs {}",
                    node.number,
                    node.cores.len(),
                    ranges(node.cores.concat())
                )?;
            }
            for nic in &machine.nics {
                writeln!(f, "  {}: near CPUs {}", nic.name, ranges(nic.cpus.clone()))?;
            }
        }
        for place in &self.placement {
            let cpus =
                if place.cpus.is_empty() { "not bound".into() } else { format!("CPUs {}", ranges(place.cpus.clone())) };
            writeln!(
                f,
                "  rank {}: {cpus}{}",
                place.rank,
                place.nic.as_ref().map(|nic| format!(", {nic}")).unwrap_or_default()
            )?;
        }

        writeln!(f, "\nSettings")?;
        let mut settings: Vec<_> = self.settings.iter().collect();
        settings.sort_by_key(|(key, _)| key.contains('.'));
        for (key, setting) in settings {
            let value = if setting.value.is_null() { "\"auto\"".into() } else { setting.value.to_string() };
            writeln!(
                f,
                "  {key} = {value}{}",
                setting.source.as_ref().map(|source| format!("  # {source}")).unwrap_or_default()
            )?;
        }

        writeln!(f, "\nRoutes")?;
        for (name, route) in [("within a host", &self.within_host), ("between hosts", &self.between_hosts)] {
            let transport = route.transport.map_or("none".into(), |transport| transport.to_string());
            writeln!(f, "  {name}: {transport}, because {}", route.why)?;
        }
        for (transport, methods) in &self.methods {
            write!(f, "\nMethods on {transport}\n{methods}")?;
        }
        writeln!(f, "\nDiagnoses{}", if self.diagnoses.is_empty() { ": none" } else { "" })?;
        self.diagnoses.iter().try_for_each(|diagnosis| writeln!(f, "  - {diagnosis}"))
    }
}
