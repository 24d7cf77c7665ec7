//! The `partita` command.

#![deny(unsafe_code)]

mod bench;
mod cc;
mod check;
#[cfg(test)]
#[path = "../../fuzz.rs"]
mod fuzz;
mod info;
mod installation;
mod run;

use std::process::ExitCode;

use clap::Parser;

/// Starts, compiles and measures jobs that communicate through Partita.
#[derive(Parser)]
#[command(name = "partita", version)]
enum Command {
    /// Start a job on this host
    #[command(version, display_name = "partita")]
    Run(run::Arguments),
    /// Compile and link a C program
    #[command(disable_help_flag = true)]
    Cc(cc::Arguments),
    /// Compile and link a C++ program
    #[command(disable_help_flag = true)]
    Cxx(cc::Arguments),
    /// Time partitioned transfers, one-sided operations and collectives
    Bench(bench::Arguments),
    /// Test the hosts and links of a cluster, and name what is wrong or slow
    Check(check::Arguments),
    /// Show devices, topology, settings and routes, and diagnose what is wrong
    Info(info::Arguments),
    /// Run a job that a rank has spawned
    #[command(hide = true)]
    Spawned(run::Spawned),
}

fn main() -> ExitCode {
    let outcome = installation::arguments().and_then(|arguments| match Command::parse_from(arguments) {
        Command::Run(arguments) => run::main(arguments),
        Command::Spawned(arguments) => run::spawned(arguments),
        Command::Bench(arguments) => bench::main(arguments),
        Command::Check(arguments) => check::main(arguments),
        Command::Info(arguments) => info::main(arguments),
        Command::Cc(arguments) => cc::main(arguments, &cc::C),
        Command::Cxx(arguments) => cc::main(arguments, &cc::CXX),
    });
    outcome.unwrap_or_else(|error| {
        eprintln!("partita: {error:#}");
        ExitCode::FAILURE
    })
}
