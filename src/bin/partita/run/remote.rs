//! Handing a job to `srun`, Hydra or PRRTE. This process becomes that launcher, so signals and the status are its own.
//!
//! The launcher is told where the ranks go, and starts `partita rank` for each. That does the rest in the same way
//! under all of them: the folder, the variables, the binding and the choice of library.

use std::{
    collections::HashMap,
    env,
    fs::File,
    io::Write,
    os::{fd::IntoRawFd, unix::process::CommandExt},
    path::PathBuf,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use partita::raw::config::Binding;

use super::{
    arguments::Via,
    escaped,
    mapping::Order,
    plan::{Plan, Route},
    programs::{Program, find_on},
};
use crate::redirect::Redirection;

fn commands(via: Via) -> &'static [&'static str] {
    match via {
        Via::Local => &[],
        Via::Srun => &["srun"],
        Via::Hydra => &["mpiexec.hydra"],
        Via::Prrte => &["prterun", "orterun"],
    }
}

fn find(route: Route) -> Result<(Via, PathBuf)> {
    let candidates = match route {
        Route::Via(via) => vec![via],
        Route::AnyRemote => {
            env::var_os("SLURM_JOB_ID").map(|_| Via::Srun).into_iter().chain([Via::Hydra, Via::Prrte]).collect()
        }
    };
    let names = candidates.iter().flat_map(|&via| commands(via).iter().map(move |&name| (via, name)));
    let path = env::var_os("PATH").unwrap_or_default();
    names.clone().find_map(|(via, name)| Some((via, find_on(&path, name.as_ref())?))).with_context(|| {
        format!(
            "ranks on other hosts need another launcher, and PATH has no {}; install one, or run on this host alone \
             with `--via local`",
            names.map(|(_, name)| name).collect::<Vec<_>>().join(" or ")
        )
    })
}

/// `binding` is given only if the user has chosen one.
pub fn hand_over(plan: &Plan, binding: Option<Binding>) -> Result<ExitCode> {
    let (via, file) = find(plan.route)?;
    ensure!(!plan.keep_going, "--keep-going needs Partita's own launcher, on one host: add `--via local`");
    let own = env::current_exe().context("cannot find this command's own file")?;
    let name = via.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    let rank = |command: &mut Command, programs: &[Program]| {
        command.arg(&own).arg("rank").args(plan.report_bindings.then_some("--report-bindings"));
        command.arg(&name).args(escaped::write(programs));
    };
    let mut command = Command::new(&file);
    if via == Via::Srun {
        srun_flags(&mut command, plan, binding)?;
        rank(&mut command, &plan.programs);
    } else {
        // Processes that the ranks spawn get the launcher's environment.
        command.envs(Redirection::find().variables(|name| env::var_os(name), None));
        if via == Via::Hydra {
            hydra_flags(&mut command, plan)
        } else {
            prrte_flags(&mut command, plan)
        }
        let mut hosts = &plan.hosts[..];
        for (number, program) in plan.programs.iter().enumerate() {
            command.args((number > 0).then_some(":")).args(["-n", &program.ranks.to_string()]);
            if via == Via::Prrte {
                if let Some(own) = hosts.split_off(..program.ranks as usize) {
                    command.args(["--host", &list(totals(own))]);
                }
                prrte_variables(&mut command, plan);
            }
            rank(&mut command, std::slice::from_ref(program));
        }
    }
    log::info!("the job goes to {command:?}");
    Err(command.exec()).with_context(|| format!("cannot run {}", file.display()))
}

fn runs(hosts: &[String]) -> impl Iterator<Item = (&str, usize)> {
    hosts.chunk_by(|a, b| a == b).map(|run| (&*run[0], run.len()))
}

/// The number of ranks on each host, in the order of their first ranks.
fn totals(hosts: &[String]) -> impl Iterator<Item = (&str, usize)> {
    let mut counts = HashMap::<_, usize>::new();
    runs(hosts).for_each(|(name, count)| *counts.entry(name).or_default() += count);
    runs(hosts).filter_map(move |(name, _)| counts.remove_entry(name))
}

fn list<'a>(hosts: impl Iterator<Item = (&'a str, usize)>) -> String {
    hosts.map(|(name, count)| format!("{name}:{count}")).collect::<Vec<_>>().join(",")
}

fn srun_flags(command: &mut Command, plan: &Plan, binding: Option<Binding>) -> Result<()> {
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    let mut ranks: u32 = plan.programs.iter().map(|program| program.ranks).sum();
    command.args(["--kill-on-bad-exit=1", "--export=ALL"]);
    if env::var_os("SLURM_MPI_TYPE").is_none() {
        command.arg("--mpi=pmi2");
    }
    // The step of an interactive shell holds the CPUs.
    command.args(env::var_os("SLURM_PTY_PORT").map(|_| "--overlap"));
    if !plan.hosts.is_empty() {
        srun_hosts(command, plan)?;
        for name in ["SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_NTASKS_PER_NODE"] {
            command.env_remove(name);
        }
    } else if let Order::PerHost(each) = plan.mapping.order {
        let nodes = if ranks == 0 { number("SLURM_JOB_NUM_NODES").unwrap_or(1) } else { ranks.div_ceil(each) };
        ranks = if ranks == 0 { nodes.saturating_mul(each) } else { ranks };
        command.args([format!("--nodes={nodes}"), format!("--ntasks-per-node={each}")]);
    } else if plan.mapping.order == Order::Cyclic {
        command.arg("--distribution=cyclic");
    }
    command.args((ranks > 0).then(|| format!("--ntasks={ranks}")));
    // Some versions of srun do not inherit the batch script's value.
    let allocated = number("SLURM_CPUS_PER_TASK").filter(|_| number("SLURM_NTASKS").is_some_and(|it| ranks <= it));
    command.args(plan.mapping.cores_per_rank.or(allocated).map(|cpus| format!("--cpus-per-task={cpus}")));
    command.args(plan.mapping.oversubscribe.then_some("--overcommit")).args(plan.label.map(|_| "--label"));
    command.args(binding.map(|binding| match binding {
        Binding::Core => "--cpu-bind=cores",
        Binding::Numa => "--cpu-bind=ldoms",
        Binding::None => "--cpu-bind=none",
    }));
    Ok(())
}

fn srun_hosts(command: &mut Command, plan: &Plan) -> Result<()> {
    let names: Vec<_> = totals(&plan.hosts).map(|(name, _)| name).collect();
    let in_a_row = runs(&plan.hosts).next().map_or(1, |(_, count)| count);
    let is_regular = plan.hosts.iter().enumerate().all(|(rank, name)| name == names[rank / in_a_row % names.len()]);
    // Slurm takes a regular layout's hosts in an order of its own, which could swap the hosts of two programs. With an
    // arbitrary one, its PMI-2 tells the ranks that no two of them share a host.
    let list = if is_regular && (plan.programs.len() == 1 || names.len() == 1) {
        command.args([format!("--nodes={}", names.len()), format!("--distribution=plane={in_a_row}")]);
        names.join("\n")
    } else {
        command.arg("--distribution=arbitrary");
        plan.hosts.join("\n")
    };
    // The list may be too long for a command line.
    let mut file = File::from(rustix::fs::memfd_create("partita-hosts", rustix::fs::MemfdFlags::empty())?);
    writeln!(file, "{list}")?;
    command.arg(format!("--nodelist=/proc/self/fd/{}", file.into_raw_fd()));
    Ok(())
}

fn hydra_flags(command: &mut Command, plan: &Plan) {
    let hosts = &plan.hosts;
    if let Some(first) = hosts.first() {
        // Hydra repeats its list, and takes a host that the list names twice for two hosts.
        let starts_again = |&rank: &usize| hosts[rank] == *first && hosts[rank - 1] != *first;
        let period = (1..hosts.len()).find(starts_again).filter(|&period| hosts.starts_with(&hosts[period..]));
        let round = &hosts[..period.unwrap_or(hosts.len())];
        command.args(["-hosts", &list(runs(round))]);
    }
    command.args(["-genvall", "-bind-to", "none"]).args(plan.label.map(|_| "-prepend-rank"));
}

fn prrte_flags(command: &mut Command, plan: &Plan) {
    let order = if plan.mapping.order == Order::Cyclic { "node" } else { "slot" };
    // Each host gets a slot for each of its ranks, so the slots that a batch system counts must not be in the way.
    command.args(["--map-by", &format!("{order}:OVERSUBSCRIBE"), "--bind-to", "none"]);
    command.args(plan.allow_root.then_some("--allow-run-as-root"));
    let is_older = command.get_program().as_encoded_bytes().ends_with(b"orterun");
    // Only as Open MPI's launcher does PRRTE tell a rank its place on its host.
    command.args((!is_older).then_some(["--personality", "ompi"]).into_iter().flatten());
    if plan.label.is_some() {
        command.args(if is_older { &["--tag-output"][..] } else { &["--output", "tag"] });
    }
}

/// PRRTE passes on only the variables that are named. Values stay off the command line, where others could read them.
fn prrte_variables(command: &mut Command, plan: &Plan) {
    const OF_THIS_HOST: &[&str] = &["DISPLAY", "HOST", "HOSTNAME", "OLDPWD", "PWD", "SHLVL", "TMPDIR", "_"];
    const OF_LAUNCHERS: &[&str] = &["OMPI_", "PMI_", "PMIX_", "PRTE_", "SLURM_", "SSH_", "XDG_"];
    let added: Vec<_> = command.get_envs().map(|(name, _)| name.to_owned()).collect();
    let inherited = env::vars_os().map(|(name, _)| name).filter(|name| !added.contains(name));
    for name in inherited.chain(added.clone()) {
        let is_passed = name.to_str().is_some_and(|text| {
            let is_general = !OF_THIS_HOST.contains(&text) && !OF_LAUNCHERS.iter().any(|it| text.starts_with(it));
            text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
                && (is_general || plan.exported.contains(&name))
        });
        if is_passed {
            command.arg("-x").arg(name);
        }
    }
}
