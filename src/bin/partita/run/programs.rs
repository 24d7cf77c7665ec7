//! One program of a job, and the command that starts a rank of it.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::redirect::Redirection;

/// The most ranks that this launcher starts itself.
pub const MAX_RANKS: u32 = 4096;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    pub ranks: u32,
    /// It is not empty.
    pub command: Vec<OsString>,
    /// The working folder, if it is not the launcher's.
    pub folder: Option<PathBuf>,
    /// What is added to the environment. The last value of a name counts.
    pub variables: Vec<(OsString, OsString)>,
}

/// Where a rank is in its job and on its host.
pub struct Place {
    pub rank: usize,
    pub size: usize,
    pub local_rank: usize,
    pub local_size: usize,
}

impl Place {
    /// The variables by which scripts for the other launchers choose a GPU or a log file.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let all = [
            ("OMPI_COMM_WORLD_RANK", self.rank),
            ("OMPI_COMM_WORLD_SIZE", self.size),
            ("OMPI_COMM_WORLD_LOCAL_RANK", self.local_rank),
            ("OMPI_COMM_WORLD_LOCAL_SIZE", self.local_size),
            ("MPI_LOCALRANKID", self.local_rank),
            ("MPI_LOCALNRANKS", self.local_size),
        ];
        all.into_iter().map(|(name, value)| (name, value.to_string()))
    }
}

impl Program {
    /// The value that a rank gets.
    fn variable(&self, name: &str) -> Option<OsString> {
        let own = self.variables.iter().rev().find(|(own, _)| own == name);
        own.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name))
    }

    /// The program's file, if there is one.
    fn file(&self) -> Option<PathBuf> {
        let name = &self.command[0];
        let on_path = || find_on(&self.variable("PATH")?, name);
        (!name.as_encoded_bytes().contains(&b'/')).then(on_path).flatten().or_else(|| {
            // As under other launchers, it may be in the ranks' working folder or in the launcher's.
            let from_launcher = if self.folder.is_some() { std::env::current_dir().ok()? } else { ".".into() };
            self.folder.iter().chain([&from_launcher]).map(|folder| folder.join(name)).find(|file| file.is_file())
        })
    }

    /// Checks what can be checked before a start, and adds the variables that make the program load Partita.
    pub fn prepare(&mut self, redirection: &Redirection) -> Result<()> {
        if let Some(folder) = &self.folder {
            ensure!(folder.is_dir(), "the working folder {} does not exist", folder.display());
        }
        let linkage = self.file().map(|file| redirection.inspect(&file)).transpose()?;
        let added = redirection.variables(|name| self.variable(name), linkage);
        self.variables.extend(added);
        Ok(())
    }

    pub fn to_command(&self) -> Command {
        let name = Path::new(&self.command[0]);
        // The name stays as it was typed wherever that finds the same file.
        let is_found_as_typed = match name.as_os_str().as_encoded_bytes().contains(&b'/') {
            true => self.folder.is_none(),
            false => self.variable("PATH").is_some_and(|path| find_on(&path, name.as_os_str()).is_some()),
        };
        let mut command = Command::new(self.file().filter(|_| !is_found_as_typed).as_deref().unwrap_or(name));
        command.args(&self.command[1..]).envs(self.variables.iter().cloned());
        if let Some(folder) = &self.folder {
            command.current_dir(folder).env("PWD", folder);
        }
        command
    }
}

/// The file of a command in the folders of `path`.
pub fn find_on(path: &OsStr, name: &OsStr) -> Option<PathBuf> {
    let may_run = |file: &PathBuf| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok();
    std::env::split_paths(path).map(|folder| folder.join(name)).find(may_run)
}

/// The status that a shell gives when it cannot start a program.
pub fn failure_status(cause: &std::io::Error) -> u8 {
    if cause.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }
}
