//! Manual pages and shell completions, made from the definition of the command line.

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub struct Manual {
    /// The folder for the pages, such as share/man/man1
    #[arg(value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

pub fn pages(Manual { folder }: Manual, definition: clap::Command) -> Result<ExitCode> {
    // `run` shows the command's own name with its version, and the pages are named by what is shown.
    let definition = definition.mut_subcommand("run", |run| run.display_name("partita-run"));
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(definition, &folder))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

pub fn completions(Completions { shell }: Completions, mut definition: clap::Command) -> Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition, "partita", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
