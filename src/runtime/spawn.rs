//! Starting another job, and meeting it.
//!
//! 1. The parents' root asks its launcher for the job, and leaves it the text `FAMILY.MACHINE.NAME`. The name is random.
//! 2. Rank 0 of the new job opens a port, on loopback if it is on the root's machine, and publishes it under that name.
//! 3. The root looks the name up until it appears or the job has ended, and connects.

use super::{
    names::{Table, family},
    port::{self, Port},
    process::Runtime,
    socket::Deadline,
};
use crate::{
    Result,
    bootstrap::{
        machine, new_secret,
        spawn::{Program, SpawnRequest},
    },
    comm::Comm,
    error::{ensure, error},
};
use rustix::fs::Access;
use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

/// The pause between two looks for the new job grows to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(16);

/// One program of a spawn, as the caller names it.
pub struct Command {
    pub name: OsString,
    pub arguments: Vec<OsString>,
    pub ranks: u32,
    /// The working folder, the folders to search for the program, and the host.
    pub folder: Option<OsString>,
    pub path: Option<OsString>,
    pub host: Option<String>,
}

impl Command {
    /// Finds the program's file, since most launchers end the whole job when they cannot start one.
    fn locate(self, is_one_host: bool) -> Result<Program> {
        let Self { name, arguments, ranks, folder, path, host } = self;
        let cannot = |why: &str| error!(Argument, "cannot start {}: {why}", name.display());
        let here = std::env::current_dir().map_err(|cause| cannot(&format!("no working folder: {cause}")))?;
        let folder = folder.map_or(here.clone(), |folder| here.join(folder));
        let own = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let is_here =
            |host: &&str| ["localhost", "127.0.0.1", &own, own.split('.').next().unwrap_or(&own)].contains(host);
        let far = host.as_deref().filter(|host| !is_here(host));
        if let Some(far) = far.filter(|_| is_one_host) {
            return Err(cannot(&format!("only Hydra and mpirun start processes on other hosts, such as {far}")));
        }
        let is_bare = !name.as_encoded_bytes().contains(&b'/');
        let lists = [path, std::env::var_os("PATH")].map(|list| list.filter(|_| is_bare));
        let places = lists.iter().flatten().flat_map(std::env::split_paths).chain([folder.clone(), here.clone()]);
        let files: Vec<PathBuf> =
            places.map(|place| here.join(place).join(&name)).filter(|file| file.is_file()).collect();
        let is_executable = |file: &&PathBuf| rustix::fs::access(*file, Access::EXEC_OK).is_ok();
        let file = match files.iter().find(is_executable) {
            // Another host may have files that this one lacks.
            file if far.is_some() => file.map_or(Path::new(&name), |file| file),
            _ if !folder.is_dir() => return Err(cannot(&format!("there is no folder {}", folder.display()))),
            None if files.is_empty() => return Err(cannot("there is no such program")),
            file => file.ok_or_else(|| cannot("it is not executable"))?,
        };
        Ok(Program {
            command: [file.into()].into_iter().chain(arguments).collect(),
            ranks,
            folder: folder.into(),
            host,
        })
    }
}

/// Starts a job, and joins `comm` to it. Only the root calls `commands`.
pub fn spawn(runtime: &Runtime, comm: &Comm, root: usize, commands: impl Fn() -> Result<Vec<Command>>) -> Result<Comm> {
    let (engine, launcher, mut job) = (runtime.engine(), runtime.launcher(), None);
    let children = port::meet(comm, root, || {
        let (commands, name) = (commands()?, format!("{:x}", new_secret()?));
        let names = Vec::from_iter(commands.iter().map(|it| it.name.to_string_lossy())).join(" and ");
        let programs = commands.into_iter().map(|it| it.locate(launcher.names().is_none())).collect::<Result<_>>()?;
        let request = SpawnRequest { programs, parent: format!("{}.{:x}.{name}", family(runtime), machine()) };
        job = launcher.spawn(&request).map_err(|cause| error!(Launcher, "cannot start {names}: {cause}"))?;
        // Without word of the job's end, only a timeout keeps this from waiting for ever.
        let limit = if job.is_some() { 0.0 } else { engine.settings().processes.timeout_seconds };
        let (table, deadline, mut pause) = (Table::of_family(runtime), Deadline::after(limit), LONGEST_PAUSE / 16);
        loop {
            if let Some(port) = table.look_up(name.as_bytes()) {
                return port::dial(engine, &String::from_utf8_lossy(&port), deadline);
            }
            if let Some(end) = job.as_mut().map(|job| job.end()).transpose()?.flatten() {
                return Err(error!(Launcher, "the job of {names} {end} before it had completed MPI_Init"));
            }
            let late = format!("has not called MPI_Init within {limit} s; see processes.timeout_seconds");
            ensure!(!deadline.has_passed(), Launcher, "{names} {late}");
            if !engine.progress() {
                std::thread::sleep(pause);
                pause = LONGEST_PAUSE.min(2 * pause);
            }
        }
    })?;
    job.map_or(Ok(()), |job| job.adopt()).map(|()| children)
}

/// Joins all ranks of a spawned job to the group that has spawned it.
pub fn meet_parent(runtime: &Runtime, world: &Comm) -> Result<Option<Comm>> {
    let (Some(text), engine) = (runtime.launcher().parent(), runtime.engine()) else { return Ok(None) };
    let parents = port::meet(world, 0, || {
        let [_, parents_machine, name] = text.split('.').collect::<Vec<_>>()[..] else {
            return Err(error!(Launcher, "the job was spawned by another version of Partita"));
        };
        let port =
            Port::open((port::listening_address(engine, parents_machine == format!("{:x}", machine()))?, 0).into())?;
        let _published = Table::of_family(runtime).publish(name.as_bytes(), port.name.as_bytes())?;
        let deadline = Deadline::after(engine.settings().processes.timeout_seconds);
        port.accept(engine, || {
            ensure!(!deadline.has_passed(), Launcher, "the process that spawned this job has not connected to it");
            Ok(())
        })
    });
    parents.map(Some)
}
