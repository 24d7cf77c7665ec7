//! Runs a command on a stand-in fabric, and then prints the counts.

use standin_ibverbs::{Counts, Device, Fabric, PROFILES, Setup};
use std::{
    env,
    error::Error,
    process::{Command, ExitCode},
};

fn run() -> Result<ExitCode, Box<dyn Error>> {
    let mut words = env::args_os().skip(1);
    let devices = words.by_ref().take_while(|word| word != "--").map(|word| Device::parse(&word.to_string_lossy()));
    let devices = devices.collect::<Result<Vec<_>, _>>()?;
    let usage = format!("usage: with-standin PROFILE[,FIELD=VALUE]... -- COMMAND [ARG]...; profiles: {PROFILES:?}");
    let mut command = Command::new(words.next().ok_or(usage)?);
    let seed = env::var("STANDIN_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let fabric = Fabric::start(Setup { devices, seed, faults: Vec::new() })?;
    fabric.attach(command.args(words));
    let status = command.status()?;
    let (reports, violations) = fabric.finish();
    eprintln!("with-standin: {:?}", reports.iter().map(|report| report.counts).sum::<Counts>());
    Ok(if violations.is_empty() { status.code().map_or(1, |code| code as u8) } else { 1 }.into())
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("with-standin: {error}");
        125.into()
    })
}
