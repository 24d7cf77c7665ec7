//! Writes `docs/mpi-coverage.md`.

use crate::entry::{Area, Entry};

/// Lists the entries, with a `_c` form folded into its plain one.
fn list(entries: &[Entry]) -> String {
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
        table += &format!("| {} | {} |\n", area.title, area.entries.len());
        sections += &format!("\n## {}\n\n{}.\n", area.title, list(&area.entries));
    }
    let is_in_abi = |area: &&Area| !area.is_extension() && area.module != "conversions";
    let all: usize = areas.iter().filter(is_in_abi).map(|area| area.entries.len()).sum();
    format!(
        "# MPI coverage

This page is generated from the export table: `UPDATE_GENERATED=1 cargo test -p partita-abi` rewrites it.

`libmpi_abi.so.1` implements the {all} functions of the standard ABI, each with a `PMPI_` twin.
It also has the calls that convert handles and statuses for Fortran, which that ABI leaves out.
`[_c]` marks a call that also has a large-count form.

| Area | Functions |
|---|---:|
{table}{sections}"
    )
}
