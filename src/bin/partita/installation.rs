//! Where this command's library and headers are, and the other names that it is installed under.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

pub const SONAME: &str = "libmpi_abi.so.1";

/// The command line, with names such as `mpicc` and `mpirun` turned into the subcommands that they stand for.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let subcommand = match arguments.first().and_then(|name| Path::new(name).file_name()?.to_str()) {
        Some("mpicc") => Some("cc"),
        Some("mpicxx" | "mpic++" | "mpiCC") => Some("cxx"),
        Some("mpifort" | "mpif90" | "mpif77") => Some("fort"),
        Some("mpiexec" | "mpirun") => Some("run"),
        _ => None,
    };
    if let Some(subcommand) = subcommand {
        arguments.splice(..1, ["partita".into(), subcommand.into()]);
    }
    if subcommand == Some("run") {
        arguments.insert(2, "--as-mpirun".into());
    }
    arguments
}

/// The folders of the C library.
pub struct Installation {
    pub library: PathBuf,
    pub include: PathBuf,
}

impl Installation {
    /// Looks beside this command, as in a build folder, and then in the prefix that it is installed under.
    pub fn find() -> Result<Self> {
        let command = std::env::current_exe().context("cannot find this command's own file")?;
        let folder = command.parent().unwrap_or(Path::new("/"));
        let prefix = folder.parent().unwrap_or(folder);
        if folder.join("libmpi_abi.so").exists() {
            // Cargo cannot give a library a versioned name. Several commands may make the link at once.
            let link = folder.join(SONAME);
            if let Err(cause) = std::os::unix::fs::symlink("libmpi_abi.so", &link)
                && !link.exists()
            {
                bail!("cannot make {}: {cause}", link.display());
            }
            return Ok(Self {
                library: folder.into(),
                include: Path::new(env!("CARGO_MANIFEST_DIR")).join("abi/include"),
            });
        }
        if prefix.join("lib").join(SONAME).exists() {
            return Ok(Self { library: prefix.join("lib"), include: prefix.join("include") });
        }
        bail!(
            "{SONAME} is in neither {} nor {}; `make build` builds it and `make install` installs it",
            folder.display(),
            prefix.join("lib").display()
        )
    }
}
