//! Writes `docs/mpi-coverage.md`.

use crate::entry::{Area, Body, Entry};

fn works(entry: &Entry) -> bool {
    matches!(entry.body, Body::Call { .. } | Body::Widen(_))
}

/// Lists the entries, with a `_c` form folded into its plain one.
fn list(entries: &[&Entry]) -> String {
    let has = |name: &str| entries.iter().any(|entry| entry.name == name);
    let plain = entries.iter().filter(|entry| !entry.name.strip_suffix("_c").is_some_and(has));
    let names =
        plain.map(|Entry { name, .. }| format!("`{name}{}`", if has(&format!("{name}_c")) { "[_c]" } else { "" }));
    names.collect::<Vec<_>>().join(",\n")
}

pub fn page(areas: &[Area]) -> String {
    let mut table = String::new();
    let mut sections = String::new();
    for area in areas {
        let (working, failing): (Vec<_>, Vec<_>) = area.entries.iter().partition(|entry| works(entry));
        table += &format!("| {} | {} | {} |\n", area.title, working.len(), failing.len());
        sections += &format!("\n## {}\n", area.title);
        for (label, entries) in [("Work", working), ("Fail cleanly", failing)] {
            if !entries.is_empty() {
                sections += &format!("\n{label}:\n{}.\n", list(&entries));
            }
        }
    }
    let standard = || areas.iter().filter(|area| !area.is_extension()).flat_map(|area| &area.entries);
    let (all, working) = (standard().count(), standard().filter(|entry| works(entry)).count());
    format!(
        "# MPI coverage

This page is generated from the export table: `UPDATE_GENERATED=1 cargo test -p partita-abi` rewrites it.

`libmpi_abi.so.1` exports {all} standard functions, each with a `PMPI_` twin, and {working} of them work.
`[_c]` marks a call that also has a large-count form.

| Area | Work | Fail cleanly |
|---|---:|---:|
{table}{sections}"
    )
}
