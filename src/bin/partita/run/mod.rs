//! `partita run`: starts a job on this host, serves PMI-1 to it, and ends it as a whole.

#![deny(unsafe_code)]

mod blame;
mod lines;
mod options;
mod output;
mod process;
mod programs;
mod server;
mod signals;
mod spawned;
mod supervisor;

use std::{ffi::OsString, process::ExitCode};

use anyhow::Result;
use partita::raw::{bootstrap::spawn::SpawnRequest, config::Binding, topology::Machine};
use rustix::thread::CpuSet;

use crate::installation::Installation;
pub use options::Options;
use programs::Program;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = programs::rank_count())]
    ranks: u32,
    #[command(flatten)]
    options: Options,
    /// Let the other ranks run on when one fails
    #[arg(long)]
    keep_going: bool,
    /// The program and its arguments; `: -n N PROGRAM ARGS...` adds another program to the job
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn main(Arguments { ranks, options, keep_going, command }: Arguments) -> Result<ExitCode> {
    start(&programs::split(ranks, &command)?, &options, keep_going, None)
}

#[derive(clap::Args)]
pub struct Spawned {
    #[arg(long)]
    keep_going: bool,
}

/// Runs the job that a rank has asked for. The request is the standard input.
pub fn spawned(Spawned { keep_going }: Spawned) -> Result<ExitCode> {
    let SpawnRequest { programs, parent } = serde_json::from_reader(std::io::stdin().lock())?;
    let (total, most) = (programs.iter().map(|it| u64::from(it.ranks)).sum::<u64>(), programs::MAX_RANKS);
    anyhow::ensure!(total <= most.into(), "a spawn asks for {total} processes, and the limit is {most}");
    anyhow::ensure!(total > 0 && programs.iter().all(|it| !it.command.is_empty()), "a spawn names no program");
    let programs =
        programs.into_iter().map(|it| Program { ranks: it.ranks, command: it.command, folder: Some(it.folder) });
    // Bound ranks would get the cores that their parents have.
    let options = Options { bind: Some(Binding::None), ..Options::default() };
    start(&programs.collect::<Vec<_>>(), &options, keep_going, Some(&parent))
}

/// Runs `command` as a job of `ranks` ranks, and returns the status of its first failure.
pub fn launch(ranks: u32, options: &Options, command: &[OsString]) -> Result<ExitCode> {
    start(&[Program { ranks, command: command.into(), folder: None }], options, false, None)
}

/// `parent` is the text by which a spawned job finds its parent.
fn start(programs: &[Program], options: &Options, keep_going: bool, parent: Option<&str>) -> Result<ExitCode> {
    let numbered = programs.iter().enumerate();
    let program_of_rank: Vec<_> = numbered.flat_map(|(number, program)| vec![number; program.ranks as usize]).collect();
    let ranks = program_of_rank.len() as u32;
    let settings = options.apply()?;
    let bindings = bindings(ranks, settings.bind)?;
    let signals = signals::Signals::catch()?;
    // A Rust program needs no library, and `cargo install` brings none.
    let library = Installation::find().ok().map(|installation| installation.library);
    let spawner = process::Spawner::new(ranks, library)?;
    let mut output = output::Output::start(ranks)?;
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
                // The statuses that a shell gives.
                return Ok(ExitCode::from(if cause.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }));
            }
        }
    }
    let mut server = server::Server::new(sockets.into_iter().zip(program_of_rank));
    server.spawned.keep_going = keep_going;
    parent.into_iter().for_each(|parent| server.set_parent(parent));
    supervisor::supervise(processes, server, signals, output, keep_going, parent.is_some()).map(ExitCode::from)
}

/// The CPUs of each rank; empty if the ranks are not bound.
fn bindings(ranks: u32, binding: Binding) -> Result<Vec<CpuSet>> {
    // A single rank would get all cores anyway.
    if binding == Binding::None || ranks == 1 {
        return Ok(Vec::new());
    }
    let machine = match Machine::discover() {
        Ok(machine) if machine.is_real => machine,
        outcome => {
            let why = outcome.err().map_or("hwloc describes another machine".into(), |cause| cause.to_string());
            let asked = std::env::var_os("PARTITA_BIND").is_some();
            log::log!(if asked { log::Level::Warn } else { log::Level::Info }, "the ranks are not bound: {why}");
            return Ok(Vec::new());
        }
    };
    let bind = |(rank, cpus): (usize, Vec<usize>)| {
        log::info!("rank {rank} is bound to CPUs {cpus:?}");
        let mut set = CpuSet::new();
        for cpu in cpus {
            anyhow::ensure!(
                cpu < CpuSet::MAX_CPU,
                "cannot bind to CPU {cpu}, past the limit of {}; use --bind none",
                CpuSet::MAX_CPU
            );
            set.set(cpu);
        }
        Ok(set)
    };
    machine.place(ranks as usize, binding).into_iter().enumerate().map(bind).collect()
}
