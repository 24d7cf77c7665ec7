//! Lists of hosts, on the command line and in files, in MPICH's and Open MPI's syntax.

use std::{collections::HashMap, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};

/// The largest host file that is read.
const MAX_FILE: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// Letters, digits, dots, dashes and underscores, so that no launcher or remote shell gives it a meaning.
    pub name: String,
    pub slots: u32,
}

/// Whether `name` is loopback or this host's own name. No name server is asked.
pub fn is_this_host(name: &str) -> bool {
    let own = rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase();
    let name = name.to_ascii_lowercase();
    let shortens = |long: &str, short: &str| long.split('.').next() == Some(short);
    ["localhost", "127.0.0.1", &own].contains(&&*name) || shortens(&own, &name) || shortens(&name, &own)
}

/// Reads the values of `--host`.
pub fn from_lists(lists: &[String]) -> Result<Vec<Host>> {
    let entries = lists.iter().flat_map(|list| list.split(',')).filter(|entry| !entry.trim().is_empty());
    merged(entries.map(entry)).context("--host")
}

pub fn from_file(path: &Path) -> Result<Vec<Host>> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE, "it is larger than {} MiB", MAX_FILE >> 20);
        from_bytes(&bytes)
    };
    read().with_context(|| format!("the host file {}", path.display()))
}

fn from_bytes(bytes: &[u8]) -> Result<Vec<Host>> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or_default().trim()).zip(1..);
    let lines = lines.filter(|(line, _)| !line.is_empty());
    merged(lines.map(|(line, number)| entry(line).with_context(|| format!("line {number}"))))
}

/// Adds up the slots of a host that is named more than once, as the files of batch systems do.
fn merged(entries: impl Iterator<Item = Result<Host>>) -> Result<Vec<Host>> {
    let (mut hosts, mut places) = (Vec::new(), HashMap::new());
    for entry in entries {
        let Host { name, slots } = entry?;
        let place = *places.entry(name.to_ascii_lowercase()).or_insert(hosts.len());
        if place == hosts.len() {
            hosts.push(Host { name, slots: 0 });
        }
        hosts[place].slots = hosts[place].slots.saturating_add(slots);
    }
    // Slots of 0 keep a host out of the job.
    hosts.retain(|host| host.slots > 0);
    ensure!(!hosts.is_empty(), "it names no host with a slot");
    Ok(hosts)
}

/// Reads `NAME`, `NAME:SLOTS` or `NAME slots=SLOTS`.
fn entry(text: &str) -> Result<Host> {
    let number = |text: &str| text.parse::<u32>().with_context(|| format!("`{}` is not a count", text.escape_debug()));
    let spaced = text.replace(':', " : ").replace('=', " = ");
    let words: Vec<_> = spaced.split_whitespace().collect();
    let name = words.first().copied().unwrap_or_default();
    ensure!(
        name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-_".contains(letter)),
        "`{}` is not the name or the IPv4 address of a host",
        name.escape_debug()
    );
    let (mut rest, mut slots, mut most) = (&words[1..], None, None);
    while !rest.is_empty() {
        rest = match rest {
            [":", count, rest @ ..] if slots.is_none() => {
                slots = Some(number(count)?);
                rest
            }
            [key, "=", count, rest @ ..] => {
                match &*key.to_ascii_lowercase() {
                    "slots" | "cpu" | "count" if slots.is_none() => slots = Some(number(count)?),
                    "max_slots" | "max-slots" => most = Some(number(count)?),
                    _ => bail!("`{}=` is not expected here; a host takes slots= and max_slots=", key.escape_debug()),
                }
                rest
            }
            _ => bail!("expected `NAME`, `NAME:SLOTS` or `NAME slots=SLOTS`, found `{}`", text.escape_debug()),
        };
    }
    Ok(Host { name: name.into(), slots: slots.or(most).unwrap_or(1) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{cases, mangled};

    #[test]
    fn every_way_to_save_a_host_file_gives_the_same_hosts() {
        let expected = from_lists(&["a:2,b".into()]).unwrap();
        assert_eq!(expected, [("a", 2), ("b", 1)].map(|(name, slots)| Host { name: name.into(), slots }));
        let utf16: Vec<_> = "\u{feff}a:2\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [
            &b"a:2\nb\n"[..],
            b"\xef\xbb\xbfa slots=2\r\nb slots=1",
            b"# caf\xe9\r\r  a\tslots = 2 max_slots=4 # two\rb\r",
            b"a\nb\nA\nhead slots=0\n\n",
            b"a\xc2\xa0max-slots=2\nb : 1",
            &utf16,
        ] {
            assert_eq!(from_bytes(file).unwrap(), expected, "{}", file.escape_ascii());
        }
    }

    #[test]
    fn a_line_that_is_not_understood_is_named() {
        for line in ["a b", "a,b", "a:x", "a:1:2", "a:1 slots=2", "-oProxyCommand=x", "a;true", "a user=me", "a:-1"] {
            let error = format!("{:#}", from_bytes(format!("ok\r\n\r\n{line}").as_bytes()).unwrap_err());
            assert!(error.starts_with("line 3: "), "{line}: {error}");
        }
        assert!(from_bytes(b"# nothing\n").is_err());
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..cases(2000) {
            for Host { name, slots } in from_bytes(&mangled(b"a:2\nb slots=3 # c\n", random)).unwrap_or_default() {
                assert!(slots > 0 && !name.starts_with('-') && name.is_ascii() && !name.contains([' ', ',', ';', '$']));
            }
        }
    }
}
