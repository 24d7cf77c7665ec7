//! Asking a launcher for another job, and the names that it keeps.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Seek, Write},
    path::Path,
    process::{Command, ExitStatus},
};

use serde::{Deserialize, Serialize};

use crate::Result;

/// The key under which a PMI-1 launcher keeps [`SpawnRequest::parent`] for the new job.
pub const PARENT_KEY: &str = "partita-parent";

/// One program of a new job.
#[derive(Serialize, Deserialize)]
pub struct Program {
    /// The program's file, and its arguments.
    pub command: Vec<OsString>,
    pub ranks: u32,
    /// The working folder.
    pub folder: OsString,
    pub host: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct SpawnRequest {
    pub programs: Vec<Program>,
    /// Letters, digits and dots, which tell the new job how to find its parent.
    pub parent: String,
}

/// A new job whose launcher tells when it ends. Dropping it before it is adopted ends it.
pub trait SpawnedJob {
    /// How it has ended, if it has: "ended with status 3".
    fn end(&mut self) -> Result<Option<String>>;

    /// Reports that it has connected to its parent, so that its failure is one of the parent's job.
    fn adopt(self: Box<Self>) -> Result<()>;
}

/// A launcher's table of published names. Names and ports are letters and digits.
pub trait NameService: Sync {
    fn publish(&self, name: &str, port: &str) -> Result<()>;

    fn look_up(&self, name: &str) -> Option<String>;

    fn unpublish(&self, name: &str) -> Result<()>;
}

/// The command by which `partita` runs a spawned job. It reads the request, in JSON, from its standard input.
pub fn spawn_command(partita: &Path, request: &[u8]) -> io::Result<Command> {
    let mut input = File::from(rustix::fs::memfd_create("partita-spawn", rustix::fs::MemfdFlags::CLOEXEC)?);
    input.write_all(request).and_then(|()| input.rewind())?;
    let mut command = Command::new(partita);
    command.arg("spawned").stdin(input);
    Ok(command)
}

/// For [`SpawnedJob::end`].
pub fn describe_end(status: ExitStatus) -> String {
    status.code().map_or_else(|| format!("ended with {status}"), |code| format!("ended with status {code}"))
}
