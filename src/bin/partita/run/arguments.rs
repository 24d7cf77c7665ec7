//! The command line of `partita run`, which also takes the flags of MPICH's and Open MPI's launchers.

use std::{ffi::OsString, os::unix::ffi::OsStrExt, path::PathBuf};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum, ValueHint};
use partita::raw::config::Binding;

use super::{
    labels::Label,
    mapping::{self, Mapping},
    options::Options,
};

/// The most ranks of a job on several hosts.
pub const MAX_JOB: u32 = 1 << 24;

const OTHERS: &str = "Flags of other launchers";

#[derive(Args)]
#[command(args_override_self = true, after_help = "Long flags may have one dash, as in `-np 4 -hostfile hosts`.")]
pub struct Arguments {
    #[command(flatten)]
    pub first: ProgramArguments,
    #[command(flatten)]
    pub options: Options,
    /// Let the other ranks run on when one fails
    #[arg(long)]
    pub keep_going: bool,
    /// The launcher that starts the ranks. By default it is this one if all are on this host
    #[arg(long, value_name = "LAUNCHER")]
    pub via: Option<Via>,
    /// Put this many ranks on each host
    #[arg(short = 'N', long, visible_aliases = ["npernode", "perhost"], value_name = "N", help_heading = OTHERS)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_JOB)))]
    pub ppn: Option<u32>,
    /// How ranks are dealt to hosts: slot, node or ppr:N:node, with :PE=N for the cores of each
    #[arg(long, value_name = "POLICY", value_parser = Mapping::parse, help_heading = OTHERS)]
    pub map_by: Option<Mapping>,
    /// Like --bind: hwthread and caches count as core, and socket as numa
    #[arg(long, value_name = "WHAT", value_parser = mapping::binding, conflicts_with = "bind", help_heading = OTHERS)]
    pub bind_to: Option<Binding>,
    /// Set a variable in all programs
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true, help_heading = OTHERS)]
    pub genv: Vec<OsString>,
    /// Start each line of output with `[RANK] `
    #[arg(short = 'l', long, help_heading = OTHERS)]
    prepend_rank: bool,
    /// Start each line of output with `[1,RANK]<stdout>:`
    #[arg(long, conflicts_with = "prepend_rank", help_heading = OTHERS)]
    tag_output: bool,
    /// Without -n, start a rank for each hardware thread
    #[arg(long, help_heading = OTHERS)]
    pub use_hwthread_cpus: bool,
    /// Print the CPUs of each rank
    #[arg(long, help_heading = OTHERS)]
    pub report_bindings: bool,
    /// Print no notice about flags that have no effect
    #[arg(short, long, help_heading = OTHERS)]
    pub quiet: bool,
    /// It was started as `mpirun` or `mpiexec`.
    #[arg(long, hide = true)]
    pub as_mpirun: bool,
}

impl Arguments {
    pub fn label(&self) -> Option<Label> {
        self.prepend_rank.then_some(Label::Rank).or(self.tag_output.then_some(Label::Stream))
    }
}

/// The flags that each program of a job may have.
#[derive(Args)]
pub struct ProgramArguments {
    /// How many ranks to start. By default there is one for each slot of the hosts, or each core of this one
    #[arg(short = 'n', short_alias = 'c', long, visible_alias = "np", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_JOB)))]
    pub ranks: Option<u32>,
    /// The hosts, as in `a,b` or `a:4,b:4`
    #[arg(short = 'H', long, visible_alias = "hosts", value_name = "LIST", value_hint = ValueHint::Hostname)]
    pub host: Vec<String>,
    /// A file with a host on each line, as in `a:4` or `a slots=4`
    #[arg(short = 'f', long, visible_alias = "machinefile", value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// The working folder of the ranks
    #[arg(long, visible_alias = "wd", value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub wdir: Option<PathBuf>,
    /// Set a variable, in all programs if it is given for the first. Ranks inherit the environment anyway
    #[arg(short = 'x', value_name = "NAME[=VALUE]", help_heading = OTHERS)]
    pub export: Vec<OsString>,
    /// Set a variable in this program
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true, help_heading = OTHERS)]
    pub env: Vec<OsString>,
    /// Passed on to srun and PRRTE. The other launchers allow more ranks than cores anyway
    #[arg(long, help_heading = OTHERS)]
    pub oversubscribe: bool,
    /// Passed on to PRRTE. The other launchers run as root anyway
    #[arg(long, help_heading = OTHERS)]
    pub allow_run_as_root: bool,
    /// No effect: it tunes Open MPI
    #[arg(long, aliases = ["gmca", "omca", "prtemca", "pmixmca"], num_args = 2, value_names = ["KEY", "VALUE"])]
    #[arg(allow_hyphen_values = true, help_heading = OTHERS)]
    pub mca: Vec<OsString>,
    /// No effect: it tunes Open MPI
    #[arg(long, alias = "am", value_name = "FILE", help_heading = OTHERS)]
    pub tune: Vec<OsString>,
    /// No effect: ranks inherit the environment
    #[arg(long, alias = "envall", help_heading = OTHERS)]
    genvall: bool,
    /// The program and its arguments; `: -n N PROGRAM ARGS...` adds another program to the job
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

/// Who starts the ranks.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Via {
    /// This command, on this host
    Local,
    /// Slurm's srun
    Srun,
    /// MPICH's mpiexec.hydra
    Hydra,
    /// Open MPI's prterun or orterun
    Prrte,
}

/// Spells the flags before each program as the parser needs them, and refuses those that it does not know.
///
/// The parser would read `-hostfile` as `-h`, and succeed without a job.
pub fn respell(words: &[OsString]) -> Result<Vec<OsString>> {
    let mut definition = Arguments::augment_args(clap::Command::new("run").version(""));
    definition.build();
    let programs = words.split(|word| word == ":").map(|words| respell_program(words, &definition));
    Ok(programs.collect::<Result<Vec<_>>>()?.join(&OsString::from(":")))
}

fn respell_program(words: &[OsString], definition: &clap::Command) -> Result<Vec<OsString>> {
    let (mut words, mut spelled) = (words.iter().cloned().peekable(), Vec::new());
    while let Some(word) = words.next_if(|word| word.as_bytes().starts_with(b"-") && word != "--") {
        let (flag, attached) = split_at_equals(&word);
        let flag = flag.to_string_lossy();
        let name = flag.strip_prefix("--").unwrap_or(&flag[1..]);
        if name.strip_prefix('n').is_some_and(|count| count.parse::<u64>().is_ok()) {
            spelled.push(word);
            continue;
        }
        let Some(known) = definition.get_arguments().find(|known| names(known).any(|it| it == name)) else {
            bail!("{flag} is not a flag that Partita's launcher knows; `partita run --help` lists those that it does");
        };
        let canonical =
            known.get_long().map_or_else(|| format!("-{}", known.get_short().unwrap_or('-')), |it| format!("--{it}"));
        let count = known.get_num_args().map_or(0, |range| range.min_values());
        if count == 0 && attached.is_some() {
            bail!("{flag} takes no value");
        }
        let mut values: Vec<_> = attached.or_else(|| (count > 0).then(|| words.next())?).into_iter().collect();
        // Hydra also takes `-env NAME=VALUE`.
        if ["--env", "--genv"].contains(&&*canonical)
            && let Some((name, Some(value))) = values.first().map(|first| split_at_equals(first))
        {
            values = vec![name, value];
        }
        values.extend(words.by_ref().take(count.saturating_sub(values.len())));
        spelled.push(canonical.into());
        spelled.extend(values);
    }
    spelled.extend(words);
    Ok(spelled)
}

fn names(flag: &clap::Arg) -> impl Iterator<Item = String> {
    let long = flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default());
    let short = flag.get_short().into_iter().chain(flag.get_all_short_aliases().unwrap_or_default());
    long.map(String::from).chain(short.map(String::from))
}

/// `NAME=VALUE`, or a name alone.
pub fn split_at_equals(word: &std::ffi::OsStr) -> (OsString, Option<OsString>) {
    let mut parts =
        word.as_bytes().splitn(2, |&byte| byte == b'=').map(|part| std::ffi::OsStr::from_bytes(part).into());
    (parts.next().unwrap_or_default(), parts.next())
}
