//! Becoming a rank that another launcher has started: `partita exec`, and `partita rank` for a job that was handed over.

use std::{ffi::OsString, os::unix::process::CommandExt, process::ExitCode};

use anyhow::{Context, Result};

use super::{
    arguments::Via,
    binding, escaped,
    options::Options,
    programs::{Place, Program, failure_status},
};
use crate::redirect::Redirection;

#[derive(clap::Args)]
pub struct Exec {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn exec(Exec { command }: Exec) -> Result<ExitCode> {
    replace_process(Program { command, ..Program::default() })
}

#[derive(clap::Args)]
pub struct Rank {
    #[arg(long)]
    report_bindings: bool,
    via: Via,
    /// The rank's program, or under srun all programs of the job
    programs: Vec<String>,
}

pub fn rank(Rank { report_bindings, via, programs }: Rank) -> Result<ExitCode> {
    let place = place(via).context("the launcher has not said which rank this process is")?;
    let mut programs = escaped::read(&programs).context("the launcher has garbled the command")?;
    let mut earlier = place.rank;
    while programs.len() > 1 && earlier >= programs[0].ranks as usize {
        earlier -= programs.remove(0).ranks as usize;
    }
    let mut program = programs.swap_remove(0);
    program.variables.extend(place.variables().map(|(name, value)| (name.into(), value.into())));
    // Slurm binds by itself, and knows which CPUs other steps have.
    if via != Via::Srun {
        let shares = binding::shares(place.local_size as u32, Options::default().apply()?.bind)?;
        if let Some(cpus) = shares.get(place.local_rank) {
            rustix::thread::sched_setaffinity(None, cpus).context("cannot bind the rank")?;
        }
    }
    if report_bindings {
        binding::report(place.rank, None);
    }
    replace_process(program)
}

fn place(via: Via) -> Option<Place> {
    let text = |name: &str| std::env::var(name).ok();
    let number = |name: &str| text(name)?.parse().ok();
    let [rank, size, local_rank, local_size] = match via {
        Via::Local => return None,
        Via::Hydra => ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"].map(number),
        Via::Prrte => {
            let [rank, size, local_rank, local_size] =
                ["RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"].map(|name| number(&format!("OMPI_COMM_WORLD_{name}")));
            [rank, size, local_rank, local_size]
        }
        Via::Srun => {
            let local_size = tasks_on_node(&text("SLURM_STEP_TASKS_PER_NODE")?, number("SLURM_NODEID")?);
            [number("SLURM_PROCID"), number("SLURM_STEP_NUM_TASKS"), number("SLURM_LOCALID"), local_size]
        }
    };
    Some(Place { rank: rank?, size: size?, local_rank: local_rank?, local_size: local_size? })
}

/// Reads one node's count from a list such as `4(x2),3`.
fn tasks_on_node(list: &str, node: usize) -> Option<usize> {
    let counts = list.split(',').flat_map(|entry| {
        let (count, nodes) = entry.trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
        std::iter::repeat_n(count, nodes.parse().unwrap_or(0))
    });
    { counts }.nth(node)?.parse().ok()
}

fn replace_process(mut program: Program) -> Result<ExitCode> {
    program.prepare(&Redirection::find())?;
    let cause = program.to_command().exec();
    eprintln!("partita: cannot start {}: {cause}", program.command[0].display());
    Ok(ExitCode::from(failure_status(&cause)))
}
