//! From the command line to a job: its programs, the host of each rank, and who starts them.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use partita::raw::topology::Resource;

use super::{
    arguments::{Arguments, MAX_JOB, ProgramArguments, Via, split_at_equals},
    hosts::{self, Host},
    labels::Label,
    mapping::{Mapping, Order},
    options::Options,
    programs::Program,
};

pub struct Plan {
    /// A single program has 0 ranks if `srun` is to count them.
    pub programs: Vec<Program>,
    /// The host of each rank, or nothing if no host is named.
    pub hosts: Vec<String>,
    pub mapping: Mapping,
    /// The names that `-x` gives without a value.
    pub exported: Vec<OsString>,
    pub options: Options,
    pub label: Option<Label>,
    pub keep_going: bool,
    pub allow_root: bool,
    pub report_bindings: bool,
    pub route: Route,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Via(Via),
    /// Whichever launcher for several hosts is installed.
    AnyRemote,
}

/// A program after a colon.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
struct Later {
    #[command(flatten)]
    program: ProgramArguments,
}

/// Takes the later programs off the end of the first one's command.
fn split(mut first: ProgramArguments) -> Result<Vec<ProgramArguments>> {
    let words = std::mem::take(&mut first.command);
    let mut parts = words.split(|word| word == ":");
    first.command = parts.next().unwrap_or_default().into();
    ensure!(!first.command.is_empty(), "a program must come before `:`");
    let mut all = vec![first];
    for part in parts {
        let later = Later::try_parse_from(part).ok().filter(|later| later.program.ranks.is_some());
        all.push(later.map(|later| later.program).ok_or_else(|| {
            anyhow!(
                "expected `-n N PROGRAM` after `:`, found `{}`; options for the whole job belong before the first \
                 program, and a program that needs `:` as an argument can be started with `sh -c`",
                part.join(" ".as_ref()).display()
            )
        })?);
    }
    ensure!(all.len() == 1 || all[0].ranks.is_some(), "each of several programs needs `-n N`");
    Ok(all)
}

fn named_hosts(program: &ProgramArguments) -> Result<Option<Vec<Host>>> {
    if !program.host.is_empty() {
        return hosts::from_lists(&program.host).map(Some);
    }
    program.hostfile.as_deref().map(hosts::from_file).transpose()
}

fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some_and(|value| !value.is_empty())
}

/// Whether a launcher has started this process, which then must not claim the allocation again.
fn is_in_a_rank() -> bool {
    // The shell of `salloc` or `srun --pty` is a step too, and has a terminal.
    let is_task = is_set("SLURM_STEP_ID") && !is_set("SLURM_PTY_PORT");
    is_task || is_set("PMI_FD") || (is_set("PMIX_NAMESPACE") && !is_set("SLURM_PTY_PORT"))
}

/// Whether a job that names no host goes to `srun`. `partita run` keeps an allocation of this host alone to itself.
fn belongs_to_slurm(as_mpirun: bool) -> bool {
    let is_this_host = is_set("SLURMD_NODENAME") && std::env::var("SLURM_JOB_NUM_NODES").is_ok_and(|it| it == "1");
    let has_srun =
        || super::programs::find_on(&std::env::var_os("PATH").unwrap_or_default(), "srun".as_ref()).is_some();
    is_set("SLURM_JOB_ID") && !is_in_a_rank() && (!is_this_host || (as_mpirun && has_srun()))
}

/// The hosts that PBS or LSF has given to this batch job.
fn allocated_hosts() -> Result<Option<Vec<Host>>> {
    let variable = ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE"].into_iter().find(|name| is_set(name) && !is_in_a_rank());
    let read = |name| hosts::from_file(&PathBuf::from(std::env::var_os(name).unwrap_or_default())).context(name);
    variable.map(read).transpose()
}

fn pairs(words: &[OsString]) -> impl Iterator<Item = (OsString, OsString)> {
    words.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone()))
}

fn assigned(program: &ProgramArguments) -> impl Iterator<Item = (OsString, OsString)> {
    program.export.iter().map(|word| split_at_equals(word)).filter_map(|(name, value)| Some((name, value?)))
}

impl Plan {
    pub fn new(arguments: Arguments) -> Result<Self> {
        let label = arguments.label();
        let Arguments { first, mut options, keep_going, via, ppn, map_by, bind_to, genv, .. } = arguments;
        let all = split(first)?;
        let mut mapping = map_by.unwrap_or_default();
        mapping.order = ppn.map_or(mapping.order, Order::PerHost);
        mapping.oversubscribe |= all.iter().any(|program| program.oversubscribe);
        options.bind = options.bind.or(bind_to);
        if !arguments.quiet && all.iter().any(|program| !program.mca.is_empty() || !program.tune.is_empty()) {
            eprintln!("partita: notice: --mca and --tune are for Open MPI, and have no effect");
        }

        let own_hosts = all.iter().map(named_hosts).collect::<Result<Vec<_>>>()?;
        let is_slurms = via.map_or_else(|| belongs_to_slurm(arguments.as_mpirun), |via| via == Via::Srun);
        let shared_hosts = match &own_hosts[0] {
            None if !is_slurms && via != Some(Via::Local) => allocated_hosts()?,
            hosts => hosts.clone(),
        };
        let names_hosts = shared_hosts.is_some() || own_hosts.iter().any(Option::is_some);
        let shared_hosts = shared_hosts.unwrap_or_else(|| {
            let unit = if arguments.use_hwthread_cpus { Resource::HardwareThread } else { Resource::Core };
            let slots = (unit.count() / mapping.cores_per_rank.unwrap_or(1)).max(1);
            vec![Host { name: rustix::system::uname().nodename().to_string_lossy().into(), slots }]
        });

        let common: Vec<_> = pairs(&genv).chain(assigned(&all[0])).collect();
        let (mut programs, mut hosts, mut total) = (Vec::new(), Vec::new(), 0);
        let mut shared = mapping.order.deal(&shared_hosts);
        for (number, (given, own_hosts)) in all.iter().zip(&own_hosts).enumerate() {
            let by_default = if is_slurms && !names_hosts { 0 } else { mapping.order.slots(&shared_hosts) };
            let ranks = given.ranks.map_or(by_default, u64::from);
            total += ranks;
            ensure!(total <= MAX_JOB.into(), "the job has {total} ranks, and the limit is {MAX_JOB}");
            match own_hosts {
                Some(own) if number > 0 => hosts.extend(mapping.order.deal(own).take(ranks as usize).map(String::from)),
                _ if names_hosts => hosts.extend(shared.by_ref().take(ranks as usize).map(String::from)),
                _ => {}
            }
            let variables: Vec<_> = common.iter().cloned().chain(assigned(given)).chain(pairs(&given.env)).collect();
            ensure!(variables.iter().all(|(name, _)| !name.is_empty()), "a variable needs a name");
            let folder = given.wdir.as_ref().or(all[0].wdir.as_ref());
            let folder = folder.map(std::path::absolute).transpose().context("--wdir")?;
            programs.push(Program { ranks: ranks as u32, command: given.command.clone(), folder, variables });
        }
        // The launcher reads some settings too.
        options.variables =
            common.into_iter().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PARTITA_")).collect();

        let other_host = hosts.chunk_by(|a, b| a == b).map(|run| &run[0]).find(|name| !hosts::is_this_host(name));
        let route = match (via, other_host) {
            (Some(Via::Local), Some(name)) => anyhow::bail!("--via local cannot start ranks on {name}"),
            (Some(via), _) => Route::Via(via),
            (None, Some(_)) => Route::AnyRemote,
            (None, None) => Route::Via(if is_slurms && !names_hosts { Via::Srun } else { Via::Local }),
        };
        let exported = all.iter().flat_map(|program| &program.export).map(|word| split_at_equals(word));
        Ok(Self {
            programs,
            exported: exported.filter(|(_, value)| value.is_none()).map(|(name, _)| name).collect(),
            hosts,
            mapping,
            options,
            label,
            keep_going,
            allow_root: all.iter().any(|program| program.allow_run_as_root),
            report_bindings: arguments.report_bindings,
            route,
        })
    }
}
