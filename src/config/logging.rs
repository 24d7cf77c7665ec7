//! The log: whole lines on standard error, tagged by rank.

use std::sync::OnceLock;

use log::{Level, LevelFilter};

use super::LogLevel;
use crate::Rank;

static RANK: OnceLock<Rank> = OnceLock::new();

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &log::Record<'_>) {
        let rank = RANK.get().map(|rank| format!("{rank}: ")).unwrap_or_default();
        let level = match record.level() {
            Level::Warn => "warning".to_owned(),
            level => level.as_str().to_lowercase(),
        };
        // A single write keeps the lines of different ranks apart, and bypasses the stream's lock, which the program may
        // hold. A closed standard error is no reason to stop.
        let line = format!("partita: {rank}{level}: {}\n", record.args());
        let _ = rustix::io::retry_on_intr(|| rustix::io::write(std::io::stderr(), line.as_bytes()));
    }

    fn flush(&self) {}
}

/// Starts logging, unless the program has a logger of its own, which then gets Partita's records.
pub fn start_logging(level: LogLevel, rank: Option<Rank>) {
    if let Some(rank) = rank {
        RANK.get_or_init(|| rank);
    }
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(match level {
            LogLevel::Off => LevelFilter::Off,
            LogLevel::Error => LevelFilter::Error,
            LogLevel::Warn => LevelFilter::Warn,
            LogLevel::Info => LevelFilter::Info,
            LogLevel::Debug => LevelFilter::Debug,
            LogLevel::Trace => LevelFilter::Trace,
        });
    }
}
