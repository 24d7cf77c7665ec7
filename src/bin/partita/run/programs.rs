//! The programs of a job, which the command line separates by colons.

use std::{ffi::OsString, path::Path};

use anyhow::{Result, anyhow, ensure};
use clap::{Parser, builder::RangedI64ValueParser};

pub const MAX_RANKS: u32 = 4096;

pub fn rank_count() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(MAX_RANKS))
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct Program {
    #[arg(short = 'n', long, value_name = "N", value_parser = rank_count())]
    pub ranks: u32,
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
    /// The working folder of a spawned program.
    #[arg(skip)]
    pub folder: Option<OsString>,
}

/// Splits the words from the first program's name on. That program has `ranks` ranks.
pub fn split(ranks: u32, words: &[OsString]) -> Result<Vec<Program>> {
    let mut parts = words.split(|word| word == ":");
    let mut programs = vec![Program { ranks, command: parts.next().unwrap_or_default().into(), folder: None }];
    ensure!(!programs[0].command.is_empty(), "a program must come before `:`");
    for part in parts {
        programs.push(Program::try_parse_from(part).map_err(|_| {
            anyhow!(
                "expected `-n N PROGRAM` after `:`, with N from 1 to {MAX_RANKS}, found `{}`; other options belong \
                 before the first program, and a program that needs `:` as an argument can be started with `sh -c`",
                part.join(" ".as_ref()).display()
            )
        })?);
    }
    let total: u64 = programs.iter().map(|program| u64::from(program.ranks)).sum();
    ensure!(total <= MAX_RANKS.into(), "the programs have {total} ranks in all, and the limit is {MAX_RANKS}");
    programs.iter_mut().for_each(|program| locate(&mut program.command[0]));
    Ok(programs)
}

/// As under other launchers, a name that is not on the path may be a program in the working folder.
fn locate(name: &mut OsString) {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let here = Path::new(".").join(&name);
    let is_bare = !name.as_encoded_bytes().contains(&b'/');
    if is_bare && here.is_file() && !std::env::split_paths(&path).any(|folder| folder.join(&name).is_file()) {
        *name = here.into();
    }
}
