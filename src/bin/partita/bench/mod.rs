//! `partita bench`: times transfers between real ranks, and checks the data that they moved.

#![deny(unsafe_code)]

mod collectives;
mod extensions;
mod harness;
mod partitioned;
mod plot;
mod report;
mod results;
mod rma;

use crate::run;
use anyhow::{Context, Result, ensure};
use harness::Harness;
use partita::raw::config::{Size, Value};
use std::{ffi::OsString, fs::File, io::Write, path::PathBuf, process::ExitCode, time::Duration};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Suite {
    /// Partitioned rounds by count and size, beside one bulk send
    Partitioned,
    /// Put, get and atomics: latency, bandwidth and message rate
    Rma,
    /// Collectives: latency, bandwidth and overlap with computing
    Collectives,
    /// The extensions, each beside the standard calls that it replaces
    Extensions,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// What to measure; all of it by default
    suites: Vec<Suite>,
    /// How many ranks to start, unless a launcher has. Transfers run between the first and the last
    #[arg(short = 'n', long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..=4096))]
    ranks: u32,
    #[command(flatten)]
    options: run::Options,
    /// The largest transfer, up to 1GiB
    #[arg(long, value_name = "SIZE", default_value = "4MiB", value_parser = largest_size)]
    max_size: usize,
    /// The factor from one size to the next
    #[arg(long, value_name = "FACTOR", default_value_t = 8, value_parser = clap::value_parser!(u32).range(2..=1024))]
    step: u32,
    /// The least time of each of a row's 7 batches
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 10, value_parser = clap::value_parser!(u64).range(..=10_000))]
    batch: u64,
    /// How to write the results
    #[arg(long, value_enum, default_value_t)]
    format: report::Format,
    /// Write them to this file, and not to standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn largest_size(text: &str) -> Result<usize> {
    let mut size = Size(0);
    size.set(text).map_err(anyhow::Error::msg)?;
    let Size(bytes) = size;
    ensure!((8..=1 << 30).contains(&bytes), "it must lie between 8 bytes and 1GiB");
    Ok(bytes)
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    if !partita::raw::bootstrap::has_launcher() {
        let own: Vec<OsString> =
            [std::env::current_exe()?.into()].into_iter().chain(std::env::args_os().skip(1)).collect();
        return run::launch(arguments.ranks, &arguments.options, &own);
    }
    arguments.options.apply()?;
    let world = partita::init()?;
    ensure!(world.size() >= 2, "the benchmarks need at least 2 ranks");
    // The file is opened now, so that a bad path fails at once, but emptied only at the end, so that a failed run keeps it.
    let open = |path: &PathBuf| {
        File::options().append(true).create(true).open(path).with_context(|| format!("cannot write {}", path.display()))
    };
    let file = arguments.output.as_ref().filter(|_| world.rank() == 0).map(open).transpose()?;

    let sizes = std::iter::successors(Some(8), |size| Some(size * arguments.step as usize));
    let largest = arguments.max_size / 8 * 8;
    let sizes = sizes.take_while(|&size| size < largest).chain([largest]).collect();
    let mut harness = Harness::new(&world, sizes, Duration::from_millis(arguments.batch));
    type Run = fn(&mut Harness<'_>) -> Result<()>;
    for (suite, name, run) in [
        (Suite::Partitioned, "partitioned", partitioned::run as Run),
        (Suite::Rma, "rma", rma::run),
        (Suite::Collectives, "collectives", collectives::run),
        (Suite::Extensions, "extensions", extensions::run),
    ] {
        if arguments.suites.is_empty() || arguments.suites.contains(&suite) {
            harness.suite = name;
            run(&mut harness)?;
        }
    }
    let results = harness.finish()?;

    if world.rank() == 0 {
        let text = report::render(&results, arguments.format)?;
        match file {
            Some(mut file) if file.metadata()?.is_file() => {
                file.set_len(0).and_then(|()| file.write_all(text.as_bytes()))
            }
            Some(mut device) => device.write_all(text.as_bytes()),
            None => std::io::stdout().write_all(text.as_bytes()),
        }
        .context("cannot write the results")?;
    }
    world.finalize()?;
    Ok(ExitCode::SUCCESS)
}
