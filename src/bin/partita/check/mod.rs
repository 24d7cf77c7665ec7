//! `partita check`: tests a cluster's hosts and links, and names what is wrong or slow.
//!
//! 1. Every host greets every other (`connect`), and each rank describes its host and device (`host`).
//! 2. Rank 0 pairs the devices up in rounds (`plan`). Each pair measures its link and tests it under load (`link`).
//! 3. Links that seem slow are measured again. If no link has failed, all ranks then run collectives (`together`).
//! 4. Rank 0 works out what is to blame (`findings`), and prints and writes the report (`report`).
//!
//! The network is what is being tested, so plans and results travel through the launcher (`board`), and every wait on
//! the network has a time limit (`watchdog`).

#![deny(unsafe_code)]

mod blame;
mod board;
mod connect;
mod findings;
mod host;
mod link;
mod mapping;
mod plan;
mod report;
mod together;
mod watchdog;

use crate::run;
use anyhow::{Context, Result, ensure};
use board::Board;
use findings::Expectations;
use link::Depth;
use partita::World;
use plan::Plan;
use report::{Link, Report};
use serde::{Deserialize, Serialize};
use std::{ffi::OsString, fs::File, io::Write, path::PathBuf, process::ExitCode, time::Duration};

#[derive(clap::Args)]
pub struct Arguments {
    /// How many ranks to start on this host, unless a launcher has started them
    #[arg(short = 'n', long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..=4096))]
    ranks: u32,
    #[command(flatten)]
    options: run::Options,
    /// The time for testing links. A small job needs less
    #[arg(long, value_name = "SECONDS", default_value = "45", value_parser = seconds)]
    seconds: Duration,
    /// How long a link may stay silent before it counts as broken
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
    #[command(flatten)]
    expectations: Expectations,
    /// The file for the full report, in JSON
    #[arg(long, short, value_name = "FILE", default_value = "partita-check.json")]
    output: PathBuf,
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!((0.1..=86_400.0).contains(&seconds), "it must lie between 0.1 and 86400");
    Ok(Duration::from_secs_f64(seconds))
}

/// What a rank has found by the end.
#[derive(Serialize, Deserialize)]
struct Closing {
    links: Vec<link::Side>,
    collective_fault: Option<String>,
    /// The error counters of its devices that have risen.
    errors: host::Counters,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    if !partita::raw::bootstrap::has_launcher() {
        let own: Vec<OsString> =
            [std::env::current_exe()?.into()].into_iter().chain(std::env::args_os().skip(1)).collect();
        return run::launch(arguments.ranks, &arguments.options, &own);
    }
    arguments.options.apply()?;
    let world = partita::init().with_context(|| format!("{} cannot join the job", host::name()))?;
    ensure!(world.size() >= 2, "the check needs at least 2 ranks: start one for each NIC of each host");
    // One broken link must not take the other links of its ends with it.
    world.raw().engine().with_worker(|worker| worker.keep_losses_private());

    // The file is opened now, so that a bad path fails at once, but emptied only at the end.
    let path = &arguments.output;
    let file = (world.rank() == 0).then(|| File::options().append(true).create(true).open(path)).transpose();
    let file = file.with_context(|| format!("cannot write {}", path.display()))?;

    let mut board = Board::new()?;
    let report = examine(&world, &mut board, &arguments)?;
    if let (Some(report), Some(mut file)) = (&report, file) {
        print!("{report}");
        let json = serde_json::to_string_pretty(report)? + "\n";
        let emptied = if file.metadata()?.is_file() { file.set_len(0) } else { Ok(()) };
        emptied
            .and_then(|()| file.write_all(json.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
        println!("The full report is in {}.", path.display());
    }
    board.leave()?;
    Ok(if report.is_none_or(|report| report.has_passed()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs all steps. Rank 0 gets the report.
fn examine(world: &World, board: &mut Board, arguments: &Arguments) -> Result<Option<Report>> {
    let Arguments { seconds, timeout, expectations, .. } = *arguments;
    let description = host::describe(world);
    let errors_before = host::counters(&description.devices);
    board.barrier()?;
    let unreachable = connect::greet_peers(world, timeout);
    let mut report =
        board.gather(&(&description, unreachable))?.map(|ranks| Report::new(world.raw().engine().hosts(), ranks));

    let plan = board.scatter(report.as_ref().map(|report| Plan::survey(report, seconds)))?;
    let sides = run_rounds(world, board, &plan, Depth::SpeedAndData, timeout)?;
    if let (Some(report), Some(sides)) = (&mut report, board.gather(&sides)?) {
        report.links = Link::join(sides);
    }

    let plan = board.scatter(report.as_ref().map(|report| Plan::second_look(report, &expectations, seconds)))?;
    let links = run_rounds(world, board, &plan, Depth::Speed, timeout)?;
    board.barrier()?;
    let collective_fault = plan.has_collectives.then(|| together::run(world, plan.time_per_round, timeout)).flatten();
    let errors = host::counters(&description.devices).risen_since(&errors_before);
    let closings = board.gather(&Closing { links, collective_fault, errors })?;

    Ok(report.zip(closings).map(|(mut report, closings)| {
        let mut sides = Vec::new();
        for (rank, Closing { links, collective_fault, errors }) in report.ranks.iter_mut().zip(closings) {
            (rank.collective_fault, rank.errors) = (collective_fault, errors);
            sides.push(links);
        }
        report.add_second_look(Link::join(sides));
        report.ran_collectives = plan.has_collectives;
        report.findings = findings::of(&report, &expectations);
        report
    }))
}

/// Tests this rank's link of each round. The rounds do not overlap, so a device serves one link at a time.
fn run_rounds(world: &World, board: &Board, plan: &Plan, depth: Depth, timeout: Duration) -> Result<Vec<link::Side>> {
    let mut sides = Vec::new();
    for peer in &plan.peers {
        board.barrier()?;
        sides.extend(peer.map(|peer| link::test(world, peer, depth, plan.time_per_round, timeout)));
    }
    Ok(sides)
}
