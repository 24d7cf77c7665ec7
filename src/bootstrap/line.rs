//! One line of the PMI-1 wire protocol: `cmd=NAME key=value ...`.

use std::str::FromStr;

use crate::{Result, error::error};

/// The longest request that `partita run` accepts.
pub const MAX_LINE: usize = 4096;

/// The longest reply that a rank accepts. Slurm's process mapping grows with the job, whatever limit it states.
pub const MAX_REPLY: usize = 64 << 20;

/// The longest value that `partita run` stores; other launchers state their own limit.
pub const MAX_VALUE: usize = 1024;

/// A request or a reply.
#[derive(Debug)]
pub struct Line(String);

impl Line {
    /// Checks that `bytes` is text of at most `limit` bytes that names a command.
    pub fn parse(bytes: &[u8], limit: usize) -> Result<Self> {
        match str::from_utf8(bytes) {
            Ok(text) if text.len() <= limit && text.starts_with("cmd=") => Ok(Self(text.trim_end().to_owned())),
            _ => Err(error!(Launcher, "not a PMI-1 line: `{}`", bytes[..bytes.len().min(80)].escape_ascii())),
        }
    }

    /// The name after `cmd=`.
    pub fn command(&self) -> &str {
        self.get("cmd").unwrap_or_default()
    }

    /// The value of a field.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split(' ').find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
    }

    /// The value of a field that must be there.
    pub fn field<T: FromStr>(&self, key: &str) -> Result<T> {
        let value = self.get(key).and_then(|value| value.parse().ok());
        value.ok_or_else(|| error!(Launcher, "the PMI-1 line `{}` has no valid `{key}`", self.0))
    }

    /// The `msg` field, which comes last and may hold spaces.
    pub fn message(&self) -> &str {
        self.0.split_once(" msg=").map_or("", |(_, message)| message)
    }

    /// Whether a reply reports success. Launchers leave `rc` out of some that do.
    pub fn succeeded(&self) -> bool {
        self.get("rc").is_none_or(|code| code == "0")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_by_their_whole_name() {
        let line = Line::parse(b"cmd=get_result  rc=0 values=1 value=a=b found=TRUE msg=all is well\n", 99).unwrap();
        assert_eq!((line.command(), line.get("value"), line.message()), ("get_result", Some("a=b"), "all is well"));
        assert!(line.succeeded() && line.field::<u32>("value").is_err() && line.get("key").is_none());
    }

    #[test]
    fn other_text_is_refused() {
        for bad in [&b""[..], b"hello", b"cmd=\xff", &[&b"cmd="[..], &[b'x'; MAX_LINE]].concat()] {
            assert!(Line::parse(bad, MAX_LINE).is_err());
        }
    }
}
