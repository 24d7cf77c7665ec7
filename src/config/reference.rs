//! Keeps `docs/settings.md` in step with the definition of the settings. `make docs` writes it anew.

use std::{fmt::Write, fs};

use super::Settings;

const INTRODUCTION: &str = "\
<!-- Generated from src/config by `make docs`. -->
# Settings

Settings come from one TOML file, named by `--config` or `PARTITA_CONFIG`, and each key is also a variable. Flags override
variables, and variables override the file. `partita info` shows the values in force and where each came from.
[cluster-configs/](../cluster-configs) has profiles to start from.

```toml
transport = \"verbs\"

[shm]
cross_memory = false
```

- Give every rank of a job the same settings, apart from the names of devices and interfaces.
- An unknown key or a bad value is an error that names the file, the line and the nearest valid name. So is a variable
  that nearly names a setting. Any other unknown `PARTITA_*` variable gets a warning, unless it describes an
  installation, as `PARTITA_ROOT` and `PARTITA_BINDIR` do. An empty variable counts as not set.
- `64KiB` and `64K` are 65,536 bytes, and `64KB` is 64,000. Whole numbers may be hexadecimal, as in `0x7fff`.
- A key whose default is *auto* is chosen at run time. The value `\"auto\"` restores that default.
- The file is UTF-8, and at most 1 MiB.
";

fn page() -> Result<String, std::fmt::Error> {
    let one_line = |doc: &str| doc.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|");
    let mut page = INTRODUCTION.to_owned();
    for table in Settings::default().keys().chunk_by(|a, b| a.table == b.table) {
        let title = if table[0].table.is_empty() { "The job".into() } else { format!("`[{}]`", table[0].table) };
        writeln!(page, "\n## {title}\n\n{}\n", one_line(table[0].table_doc))?;
        writeln!(page, "| Key and variable | Default | Meaning |\n|---|---|---|")?;
        for key in table {
            let default = key.value.show().map_or("*auto*".into(), |value| format!("`{value}`"));
            let (name, variable, doc, expects) = (key.name, key.variable(), one_line(key.doc), key.expects());
            writeln!(page, "| `{name}`<br>`{variable}` | {default} | {doc} Takes {expects}. |")?;
        }
    }
    Ok(page)
}

#[test]
fn the_reference_page_is_fresh() {
    let (path, page) = (concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md"), page().unwrap());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "docs/settings.md is stale: run `make docs`");
}
