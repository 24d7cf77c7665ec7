//! The `partita` command.

#![deny(unsafe_code)]

mod bench;
mod cc;
mod check;
mod fort;
#[cfg(test)]
#[path = "../../fuzz.rs"]
mod fuzz;
mod info;
mod installation;
mod manual;
mod redirect;
mod run;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Starts, compiles and measures jobs that communicate through Partita.
#[derive(Parser)]
#[command(name = "partita", version)]
enum Command {
    /// Start a job
    #[command(version, display_name = "partita")]
    Run(Box<run::Arguments>),
    /// Run a program on Partita under another launcher, whichever MPI library it was built for
    Exec(run::Exec),
    /// Compile and link a C program
    #[command(disable_help_flag = true)]
    Cc(cc::Arguments),
    /// Compile and link a C++ program
    #[command(disable_help_flag = true)]
    Cxx(cc::Arguments),
    /// Compile and link a Fortran program
    #[command(disable_help_flag = true)]
    Fort(cc::Arguments),
    /// Time partitioned transfers, one-sided operations and collectives
    Bench(bench::Arguments),
    /// Test the hosts and links of a cluster, and name what is wrong or slow
    Check(check::Arguments),
    /// Show devices, topology, settings and routes, and diagnose what is wrong
    Info(info::Arguments),
    /// Print the completions for a shell
    Completions(manual::Completions),
    /// Write the manual pages
    Manual(manual::Manual),
    /// Become a rank of a job that `run` has handed to another launcher
    #[command(hide = true)]
    Rank(run::Rank),
    /// Run a job that a rank has spawned
    #[command(hide = true)]
    Spawned(run::Spawned),
}

fn arguments() -> anyhow::Result<Vec<std::ffi::OsString>> {
    let mut words = installation::arguments();
    if words.get(1).is_some_and(|subcommand| subcommand == "run") {
        let rest = words.split_off(2);
        words.extend(run::respell(&rest)?);
    }
    Ok(words)
}

fn main() -> ExitCode {
    let outcome = arguments().and_then(|arguments| match Command::parse_from(arguments) {
        Command::Run(arguments) => run::main(*arguments),
        Command::Exec(arguments) => run::exec(arguments),
        Command::Rank(arguments) => run::rank(arguments),
        Command::Completions(arguments) => manual::completions(arguments, Command::command()),
        Command::Manual(arguments) => manual::pages(arguments, Command::command()),
        Command::Spawned(arguments) => run::spawned(arguments),
        Command::Bench(arguments) => bench::main(arguments),
        Command::Check(arguments) => check::main(arguments),
        Command::Info(arguments) => info::main(arguments),
        Command::Cc(arguments) => cc::main(arguments, &cc::C),
        Command::Cxx(arguments) => cc::main(arguments, &cc::CXX),
        Command::Fort(arguments) => fort::main(arguments),
    });
    outcome.unwrap_or_else(|error| {
        // One write keeps the line whole when many ranks fail at once.
        let line = format!("partita: {error:#}\n");
        eprint!("{line}");
        ExitCode::FAILURE
    })
}
