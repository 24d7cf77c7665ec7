//! Reading the settings: the file first, then the variables over it.

use std::{collections::BTreeMap, ffi::OsString, fs::File, io::Read, ops::Range, path::Path};

use toml::de::{DeTable, DeValue};

use super::{Key, Settings, value::nearest};
use crate::{
    Error, Result,
    error::{ensure, error},
};

/// The largest settings file that is read.
const MAX_FILE: u64 = 1 << 20;

/// Variables that Partita reads, though they are not settings.
const OTHER_VARIABLES: [&str; 4] = ["PARTITA_CONFIG", "PARTITA_CC", "PARTITA_CXX", "PARTITA_FC"];

/// Module systems and build scripts describe an installation in variables with these endings, such as `PARTITA_BINDIR`.
const INSTALLATION_ENDINGS: &str = "BASE BIN DIR DIRS DOC DOCS FLAGS HOME INC INCLUDE INCLUDES INSTALL LIB LIB64 LIBRARIES \
    LIBS LINK LOADED MAN MODULE PATH PREFIX RELEASE ROOT SHARE SRC VER VERSION";

/// Settings, and where they came from.
#[derive(Debug, Default)]
pub struct Loaded {
    pub settings: Settings,
    /// The variable, or the file and line, of each setting that is not at its default; by dotted name.
    pub sources: BTreeMap<String, String>,
    /// Variables that start with `PARTITA_` and have no effect, apart from those that describe an installation.
    pub ignored: Vec<String>,
}

impl Settings {
    /// The settings in force for this process.
    pub fn load() -> Result<Self> {
        Loaded::from_variables(std::env::vars_os()).map(|loaded| loaded.settings)
    }
}

impl Loaded {
    /// Reads the file that `PARTITA_CONFIG` names, and the variables. An empty variable counts as not set.
    pub fn from_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self> {
        let ours = |(name, value): (OsString, OsString)| {
            let name = name.into_string().ok().filter(|name| name.starts_with("PARTITA_"))?;
            (!value.is_empty() && !name.starts_with("PARTITA_TEST_")).then_some((name, value))
        };
        let variables: BTreeMap<_, _> = variables.into_iter().filter_map(ours).collect();
        let mut loaded = Self::default();
        if let Some(path) = variables.get("PARTITA_CONFIG").map(Path::new) {
            loaded.apply_file(&path.display().to_string(), &read(path)?)?;
        }
        for (name, value) in variables.iter().filter(|(name, _)| !OTHER_VARIABLES.contains(&name.as_str())) {
            loaded.apply_variable(name, value.to_string_lossy().trim())?;
        }
        Ok(loaded)
    }

    fn apply_variable(&mut self, name: &str, text: &str) -> Result<()> {
        let mut keys = self.settings.keys();
        if let Some(key) = keys.iter_mut().find(|key| key.variable() == name) {
            key.set(text).map_err(|why| error!(Settings, "{name}: {why}"))?;
            self.sources.insert(key.path(), name.into());
            return Ok(());
        }
        let short = |name: &str| name["PARTITA_".len()..].to_owned();
        let known = keys.iter().map(Key::variable).chain(OTHER_VARIABLES.map(String::from));
        let misplaced = keys.iter().find(|key| key.name.eq_ignore_ascii_case(&short(name))).map(Key::variable);
        let misspelt = nearest(&short(name), known.map(|name| short(&name))).filter(|&(_, likeness)| likeness >= 0.6);
        let meant = misplaced.or(misspelt.map(|(meant, _)| format!("PARTITA_{meant}")));
        let in_table = keys.iter().any(|key| short(name).starts_with(&format!("{}_", key.table.to_uppercase())));
        let is_installation = !in_table && INSTALLATION_ENDINGS.split_whitespace().any(|end| name.ends_with(end));
        // Only the value tells `PARTITA_BIN=core`, a misspelt `PARTITA_BIND`, from `PARTITA_BIN=/opt/partita/bin`.
        let fits = |meant: &str| {
            let mut defaults = Settings::default();
            let key = defaults.keys().into_iter().find(|key| key.variable() == meant);
            key.map_or_else(|| Path::new(text).is_file(), |mut key| key.set(text).is_ok())
        };
        match meant {
            Some(meant) if fits(&meant) || !is_installation && !Path::new(text).is_dir() => {
                return Err(error!(Settings, "{name} is not a setting; did you mean {meant}?"));
            }
            _ if is_installation => {}
            _ => self.ignored.push(name.into()),
        }
        Ok(())
    }

    /// Applies the text of a settings file, which errors call `file`.
    pub fn apply_file(&mut self, file: &str, text: &str) -> Result<()> {
        let source = Source { file, text };
        let table = DeTable::parse(text).map_err(|cause| source.syntax_error(&cause))?;
        self.apply_table(source, "", table.get_ref())
    }

    fn apply_table(&mut self, source: Source<'_>, prefix: &str, table: &DeTable<'_>) -> Result<()> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        for (name, value) in entries {
            let (path, span) = (format!("{prefix}{}", name.get_ref()), name.span());
            let mut keys = self.settings.keys();
            let is_table = keys.iter().any(|key| !path.is_empty() && key.table == path);
            let key = keys.iter_mut().find(|key| key.path() == path);
            match (key, value.get_ref()) {
                (Some(key), value) => {
                    let wrong_type = format!("expected {}, found a TOML {}", key.expects(), value.type_str());
                    let outcome = plain_text(value).map_or(Err(wrong_type), |text| key.set(text.trim()));
                    outcome.map_err(|why| source.error(span.clone(), &format!("`{path}`: {why}")))?;
                    self.sources.insert(path, source.place(span));
                }
                (None, DeValue::Table(table)) if is_table => self.apply_table(source, &format!("{path}."), table)?,
                (None, _) if is_table => {
                    return Err(source.error(span, &format!("`{path}` is a table: write `[{path}]` above its keys")));
                }
                (None, DeValue::Table(_)) if prefix.is_empty() => {
                    let meant = nearest(&path, keys.iter().map(|key| key.table).filter(|table| !table.is_empty()));
                    let meant = meant.map_or("", |(table, _)| table);
                    return Err(source.error(span, &format!("unknown table `[{path}]`; did you mean `[{meant}]`?")));
                }
                (None, _) => return Err(source.error(span, &unknown_key(&keys, &path, name.get_ref()))),
            }
        }
        Ok(())
    }
}

fn unknown_key(keys: &[Key<'_>], path: &str, name: &str) -> String {
    let advice = match keys.iter().find(|key| key.name == name) {
        Some(Key { table: "", .. }) => format!("`{name}` belongs before the first table"),
        Some(Key { table, .. }) => format!("`{name}` belongs under `[{table}]`"),
        None => format!("did you mean `{}`?", nearest(path, keys.iter().map(Key::path)).unwrap_or_default().0),
    };
    format!("unknown key `{path}`; {advice}")
}

/// A value as a variable would spell it.
fn plain_text(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(
            i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |number| number.to_string()),
        ),
        DeValue::Float(number) => Some(number.to_string()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}

fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    let file = path.display();
    File::open(path)
        .and_then(|opened| opened.take(MAX_FILE + 1).read_to_string(&mut text))
        .map_err(|cause| error!(Settings, "cannot read the settings file {file}: {cause}"))?;
    ensure!(text.len() as u64 <= MAX_FILE, Settings, "the settings file {file} is larger than the limit of 1 MiB");
    Ok(text)
}

#[derive(Clone, Copy)]
struct Source<'a> {
    file: &'a str,
    text: &'a str,
}

impl Source<'_> {
    fn line_index(self, span: Range<usize>) -> usize {
        self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count()
    }

    fn place(self, span: Range<usize>) -> String {
        format!("{}:{}", self.file, self.line_index(span) + 1)
    }

    /// Improves on the parser's message, which calls an unquoted `tcp` a misspelt `true`, and `64KiB` a bad number.
    fn syntax_error(self, cause: &toml::de::Error) -> Error {
        let span = cause.span().unwrap_or_default();
        let line = self.text.lines().nth(self.line_index(span.clone())).unwrap_or_default();
        let code = line.trim_start_matches('\u{feff}').split('#').next().unwrap_or_default();
        let value = code.split_once('=').map_or("", |(_, value)| value.trim());
        if !code.is_ascii() {
            return self.error(span, "a curly quote, no-break space or other special character; type the line again");
        }
        if value.starts_with(char::is_alphanumeric) && DeValue::parse(value).is_err() {
            return self.error(
                span,
                &format!("`{value}` is not a TOML value; text and sizes must be quoted, as in \"{value}\""),
            );
        }
        self.error(span, cause.message())
    }

    /// Quotes the line, with whatever is not plain ASCII made visible, such as a curly quote or a no-break space.
    fn error(self, span: Range<usize>, what: &str) -> Error {
        let line = self.text.lines().nth(self.line_index(span.clone())).unwrap_or_default();
        let show = |c: char| {
            if c.is_ascii_graphic() || " \t".contains(c) { c.to_string() } else { c.escape_unicode().to_string() }
        };
        error!(Settings, "{}: {what}\n    {}", self.place(span), line.chars().take(120).map(show).collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Size, Transport, Value};

    fn from_text(text: &str) -> Result<Loaded> {
        let mut loaded = Loaded::default();
        loaded.apply_file("site.toml", text).map(|()| loaded)
    }

    fn from_variables(variables: &[(&str, &str)]) -> Result<Loaded> {
        Loaded::from_variables(variables.iter().map(|&(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        let clean =
            from_text("transport = \"tcp\"\nstall_seconds = 1000\n[shm]\ncross_memory = false\n").unwrap().settings;
        assert_eq!((clean.transport, clean.stall_seconds), (Transport::Tcp, 1000.0));
        assert_ne!(clean.shm, Settings::default().shm);
        let typed = "\u{feff}  transport='TCP' # café\r\n\r\nstall_seconds\t= 1_000.0\r\nshm.cross_memory = \"no\"";
        assert_eq!(from_text(typed).unwrap().settings, clean);
    }

    #[test]
    fn an_error_in_a_file_names_the_line_and_what_was_meant() {
        for (text, expected) in [
            ("\ntranport = \"tcp\"", "site.toml:2: unknown key `tranport`; did you mean `transport`?"),
            (
                "transport = \"verb\"",
                "site.toml:1: `transport`: expected one of auto, shm, tcp, ofi, verbs, found `verb`; did you mean `verbs`?",
            ),
            (
                "[shm]\n\ntransport = \"tcp\"",
                "site.toml:3: unknown key `shm.transport`; `transport` belongs before the first table",
            ),
            ("cross_memory = false", "`cross_memory` belongs under `[shm]`"),
            ("[SHM]", "site.toml:1: unknown table `[SHM]`; did you mean `[shm]`?"),
            ("shm = true", "`shm` is a table"),
            ("stall_seconds = -1", "expected a number from 0 to 1e9, found `-1`"),
            ("stall_seconds = nan", "found `nan`"),
            ("stall_seconds = [1]", "found a TOML array"),
            ("pretend_hosts = 5000000000", "a whole number from 0 to 4294967295"),
            ("[verbs]\nservice_level = 16", "site.toml:2: `verbs.service_level`: expected a whole number from 0 to 15"),
            ("verbs.mtu = 1500", "expected one of 0, 256, 512, 1024, 2048, 4096, found `1500`"),
            ("verbs.ring_size = '1KiB'", "expected a size from \"32KiB\" to \"16MiB\""),
            ("log = \"info\"\nlog = \"off\"", "site.toml:2: duplicate key"),
            ("transport = tcp", "must be quoted, as in \"tcp\""),
            ("shm.ring_memory = 4MiB # each", "must be quoted, as in \"4MiB\""),
            ("transport = “tcp”", "special character; type the line again\n    transport = \\u{201c}tcp"),
        ] {
            let error = from_text(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_misspelt_variable_is_an_error_and_an_unrelated_one_is_not() {
        for (name, value, meant) in [
            ("PARTITA_TRANPORT", "x", "PARTITA_TRANSPORT?"),
            ("PARTITA_CROSS_MEMORY", "x", "PARTITA_SHM_CROSS_MEMORY?"),
            ("PARTITA_BIN", "core", "PARTITA_BIND?"),
            ("PARTITA_OFI_LIB", "/opt/libfabric.so", "PARTITA_OFI_LIBRARY?"),
            ("PARTITA_CONFIG_DIR", file!(), "PARTITA_CONFIG?"),
        ] {
            assert!(from_variables(&[(name, value)]).unwrap_err().to_string().ends_with(meant));
        }
        let loaded =
            from_variables(&[("PARTITA_COLOUR", "red"), ("PARTITA_LOGS", "/"), ("PARTITA_TRANSPORT", "")]).unwrap();
        assert_eq!((loaded.settings, loaded.ignored.len()), (Settings::default(), 2));
    }

    #[test]
    fn the_variables_of_module_files_are_passed_over_in_silence() {
        for name in "BINDIR BIN BIN_DIR LIBDIR LIB LIBS INC ROOT HOME DIR LOGDIR CONFIG_DIR VERSION CXXFLAGS".split(' ')
        {
            let loaded = from_variables(&[(&format!("PARTITA_{name}"), "/opt/partita/0.1")]).unwrap();
            assert_eq!((loaded.settings, loaded.ignored.len()), (Settings::default(), 0), "{name}");
        }
    }

    #[test]
    fn sizes_have_units() {
        for (text, bytes) in
            [("4096", 4096), ("64KiB", 65536), ("64 kib", 65536), ("64K", 65536), ("64KB", 64000), ("1.5MiB", 3 << 19)]
        {
            let mut size = Size(0);
            size.set(text).unwrap();
            assert_eq!(size.0, bytes, "{text}");
        }
        for text in ["", "-1", "KiB", "1,5MiB", "64 bananas", "99999999999GiB"] {
            assert!(Size(0).set(text).is_err(), "{text}");
        }
    }

    #[test]
    fn every_default_can_be_written_in_a_file_and_has_a_variable_of_its_own() {
        let mut defaults = Settings::default();
        let keys = defaults.keys();
        let text: String =
            keys.iter().filter_map(|key| Some(format!("{} = {}\n", key.path(), key.value.show()?))).collect();
        assert_eq!(from_text(&text).unwrap().settings, Settings::default());
        assert_eq!(keys.iter().map(Key::variable).collect::<std::collections::BTreeSet<_>>().len(), keys.len());
    }
}
