//! The flags that `run`, `bench`, `check` and `info` have in common.

#![allow(unsafe_code)]

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, Result};
use partita::raw::config::{Binding, Settings, Transport, start_logging};

/// The flags that stand for settings.
#[derive(clap::Args, Clone, Default)]
pub struct Options {
    /// How ranks reach each other: auto, shm, tcp, ofi or verbs
    #[arg(long)]
    pub transport: Option<Transport>,
    /// What each rank is bound to: core, numa or none
    #[arg(long)]
    pub bind: Option<Binding>,
    /// The settings file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// End the job with a table of the time in each call, and of who waited for whom
    #[arg(long)]
    pub profile: bool,
    /// Also write every call to this file, as a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub timeline: Option<PathBuf>,
    /// Settings that were given as variables for the ranks.
    #[arg(skip)]
    pub variables: Vec<(OsString, OsString)>,
}

impl Options {
    /// Turns the flags into variables, for this process and its ranks, and loads the settings. The process must
    /// not have started a thread.
    pub fn apply(&self) -> Result<Settings> {
        let config = self.config.as_deref().map(std::path::absolute).transpose().context("--config")?;
        let timeline = self.timeline.as_deref().map(std::path::absolute).transpose().context("--timeline")?;
        let variables = [
            ("PARTITA_PROFILE", self.profile.then(|| "true".into())),
            ("PARTITA_TIMELINE", timeline.map(OsString::from)),
            ("PARTITA_TRANSPORT", self.transport.map(|transport| transport.to_string().into())),
            ("PARTITA_BIND", self.bind.map(|bind| bind.to_string().into())),
            ("PARTITA_CONFIG", config.map(OsString::from)),
        ];
        let flags = variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
        for (name, value) in flags.chain(self.variables.iter().cloned()) {
            // SAFETY: every subcommand calls this first, while the process has one thread.
            unsafe { std::env::set_var(name, value) };
        }
        let settings = Settings::load()?;
        start_logging(settings.log, None);
        Ok(settings)
    }
}
