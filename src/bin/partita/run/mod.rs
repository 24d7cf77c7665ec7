//! `partita run`: starts a job on this host, serves PMI-1 to it, and ends it as a whole.
//!
//! `arguments` and `plan` turn the command line into a job. One with other hosts goes to another launcher (`remote`),
//! whose ranks start through `exec`.

#![deny(unsafe_code)]

mod arguments;
mod binding;
mod blame;
mod escaped;
mod exec;
mod hosts;
mod labels;
mod lines;
mod mapping;
mod options;
mod output;
mod plan;
mod process;
mod programs;
mod remote;
mod server;
mod signals;
mod spawned;
mod supervisor;

use std::{ffi::OsString, process::ExitCode};

use anyhow::{Result, ensure};
use partita::raw::{bootstrap::spawn::SpawnRequest, config::Binding};

use crate::redirect::Redirection;
use arguments::Via;
pub use arguments::{Arguments, respell};
pub use exec::{Exec, Rank, exec, rank};
use labels::Label;
pub use options::Options;
use plan::{Plan, Route};
use programs::{MAX_RANKS, Program};

/// How a job on this host is run.
#[derive(Default)]
struct Manner {
    options: Options,
    keep_going: bool,
    label: Option<Label>,
    report_bindings: bool,
    /// The text by which a spawned job finds its parent.
    parent: Option<String>,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let plan = Plan::new(arguments)?;
    if plan.route != Route::Via(Via::Local) {
        let binding = plan.options.apply()?.bind;
        let is_chosen = binding != Binding::Core || std::env::var_os("PARTITA_BIND").is_some();
        return remote::hand_over(&plan, is_chosen.then_some(binding));
    }
    let Plan { programs, options, keep_going, label, report_bindings, .. } = plan;
    let total: u32 = programs.iter().map(|program| program.ranks).sum();
    ensure!(total <= MAX_RANKS, "the job has {total} ranks, and the limit on one host is {MAX_RANKS}");
    start(programs, Manner { options, keep_going, label, report_bindings, parent: None })
}

#[derive(clap::Args)]
pub struct Spawned {
    #[arg(long)]
    keep_going: bool,
}

/// Runs the job that a rank has asked for. The request is the standard input.
pub fn spawned(Spawned { keep_going }: Spawned) -> Result<ExitCode> {
    let SpawnRequest { programs, parent } = serde_json::from_reader(std::io::stdin().lock())?;
    let total = programs.iter().map(|it| u64::from(it.ranks)).sum::<u64>();
    ensure!(total <= MAX_RANKS.into(), "a spawn asks for {total} processes, and the limit is {MAX_RANKS}");
    ensure!(total > 0 && programs.iter().all(|it| !it.command.is_empty()), "a spawn names no program");
    let programs = programs.into_iter().map(|it| Program {
        ranks: it.ranks,
        command: it.command,
        folder: Some(it.folder.into()),
        variables: vec![("PMI_SPAWNED".into(), "1".into())],
    });
    // Bound ranks would get the cores that their parents have.
    let options = Options { bind: Some(Binding::None), ..Options::default() };
    start(programs.collect(), Manner { options, keep_going, parent: Some(parent), ..Manner::default() })
}

/// Runs `command` as a job of `ranks` ranks, and returns the status of its first failure.
pub fn launch(ranks: u32, options: &Options, command: &[OsString]) -> Result<ExitCode> {
    let program = Program { ranks, command: command.into(), ..Program::default() };
    start(vec![program], Manner { options: options.clone(), ..Manner::default() })
}

fn start(mut programs: Vec<Program>, manner: Manner) -> Result<ExitCode> {
    let Manner { options, keep_going, label, report_bindings, parent } = manner;
    let numbered = programs.iter().enumerate();
    let program_of_rank: Vec<_> = numbered.flat_map(|(number, program)| vec![number; program.ranks as usize]).collect();
    let ranks = program_of_rank.len() as u32;
    let settings = options.apply()?;
    let redirection = Redirection::find();
    programs.iter_mut().try_for_each(|program| program.prepare(&redirection))?;
    let bindings = binding::shares(ranks, settings.bind)?;
    if report_bindings {
        (0..ranks as usize).for_each(|rank| binding::report(rank, bindings.get(rank).copied()));
    }
    let signals = signals::Signals::catch()?;
    let spawner = process::Spawner::new(ranks)?;
    let mut output = output::Output::start(ranks, label)?;
    let mut processes = Vec::new();
    let mut sockets = Vec::new();
    for (rank, &number) in program_of_rank.iter().enumerate() {
        let command = &programs[number].command;
        match spawner.spawn(rank, &programs[number], bindings.get(rank).copied(), &mut output) {
            Ok((process, socket)) => {
                processes.push(process);
                sockets.push(socket);
            }
            Err(cause) => {
                eprintln!("partita: cannot start rank {rank} of {}: {cause}", command[0].display());
                return Ok(ExitCode::from(programs::failure_status(&cause)));
            }
        }
    }
    let mut server = server::Server::new(sockets.into_iter().zip(program_of_rank));
    server.spawned.keep_going = keep_going;
    parent.iter().for_each(|parent| server.set_parent(parent));
    supervisor::supervise(processes, server, signals, output, keep_going, parent.is_some()).map(ExitCode::from)
}
