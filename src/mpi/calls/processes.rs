//! Dynamic processes.

#![allow(unsafe_code)]

use std::{
    cell::Cell,
    ffi::OsString,
    os::{fd::BorrowedFd, unix::ffi::OsStringExt},
    str::FromStr,
};

use crate::{
    Error, ErrorKind, comm,
    mpi::{parent, prelude::*, process},
    runtime::{self, Command},
};

/// Gives a failure the class of its call, unless it is the loss of a peer.
fn of_class(class: i32) -> impl Fn(Error) -> Failure {
    move |error| match error.kind() {
        ErrorKind::PeerLost => error.into(),
        _ => Failure::from(error).with_code(class),
    }
}

/// Lets the root's faulty argument fail the call on all ranks.
fn at_root<T>(read: impl Fn() -> Result<T>) -> impl Fn() -> crate::Result<T> {
    move || read().map_err(|failure| Error::new(ErrorKind::Argument, failure))
}

/// Checks the arguments that count on all ranks.
fn with_root<'call>(comm: Comm, root: i32, newcomm: Out<Comm>) -> Result<(&'call comm::Comm, usize)> {
    let comm = comm.comm()?;
    newcomm.set(MPI_COMM_NULL)?;
    ensure!(!comm.is_inter(), MPI_ERR_COMM, "this call needs an intracommunicator");
    ensure!((root as usize) < comm.size(), MPI_ERR_ROOT, "the communicator has no rank {root}");
    Ok((comm, root as usize))
}

fn parsed<T: FromStr>(info: Info, key: &'static str) -> Result<Option<T>> {
    let invalid = |value: &str| failure!(MPI_ERR_INFO_VALUE, "{value:?} is not a valid {key}");
    info.hints()?.get(key).map(|value| value.trim().parse().map_err(|_| invalid(&value))).transpose()
}

pub fn comm_get_parent(parent: Out<Comm>) -> Result {
    parent.set(parent::get())
}

pub fn open_port(info: Info, port_name: TextOut) -> Result {
    let (address, number) = (parsed(info, "ip_address")?, parsed(info, "ip_port")?.unwrap_or(0));
    port_name.set("", MPI_MAX_PORT_NAME)?;
    let name = runtime::open_port(process::get()?.runtime, address, number).map_err(of_class(MPI_ERR_PORT))?;
    port_name.set(name, MPI_MAX_PORT_NAME).map(drop)
}

pub fn close_port(port_name: Text) -> Result {
    runtime::close_port(&port_name.get()?).map_err(of_class(MPI_ERR_PORT))
}

pub fn comm_accept(port_name: Text, info: Info, root: i32, comm: Comm, newcomm: Out<Comm>) -> Result {
    let (group, root) = with_root(comm, root, newcomm)?;
    let name = at_root(|| info.hints().and(port_name.get()).map(String::from));
    comm.give(runtime::accept(group, root, name).map_err(of_class(MPI_ERR_PORT))?, newcomm)
}

pub fn comm_connect(port_name: Text, info: Info, root: i32, comm: Comm, newcomm: Out<Comm>) -> Result {
    let (group, root) = with_root(comm, root, newcomm)?;
    let port = at_root(|| Ok((port_name.get()?.into(), parsed(info, "timeout")?)));
    comm.give(runtime::connect(group, root, port).map_err(of_class(MPI_ERR_PORT))?, newcomm)
}

pub fn comm_join(fd: i32, intercomm: Out<Comm>) -> Result {
    intercomm.set(MPI_COMM_NULL)?;
    ensure!(fd >= 0, MPI_ERR_ARG, "{fd} is not a descriptor");
    // SAFETY: the program keeps its socket open during the call.
    let socket = unsafe { BorrowedFd::borrow_raw(fd) };
    MPI_COMM_SELF.give(runtime::join(MPI_COMM_SELF.comm()?, socket)?, intercomm)
}

fn command(name: Text, argv: Out<TextOut>, maxprocs: i32, info: Info) -> Result<Command> {
    let text = |text: Text| Ok::<_, Failure>(OsString::from_vec(text.bytes()?.into()));
    let mut arguments = Vec::new();
    while let Some(word) = argv.optional().map(|argv| argv.nth(arguments.len()).get()).transpose()?
        && !word.is_null()
    {
        arguments.push(text(word.input())?);
    }
    ensure!(maxprocs >= 0, MPI_ERR_ARG, "the number of processes is negative: {maxprocs}");
    let hints = info.hints()?;
    let [folder, path] = ["wdir", "path"].map(|key| hints.bytes(key.as_bytes()).map(OsString::from_vec));
    Ok(Command { name: text(name)?, arguments, ranks: maxprocs as u32, folder, path, host: hints.get("host") })
}

thread_local! {
    /// How many error codes this thread's last spawn has written, for a front end that converts them.
    pub static CODES_WRITTEN: Cell<usize> = const { Cell::new(0) };
}

/// Only the root calls `commands`. All processes are started, or none.
fn spawn(
    commands: impl Fn() -> Result<Vec<Command>>,
    (root, comm): (i32, Comm),
    intercomm: Out<Comm>,
    errcodes: Out<i32>,
) -> Result {
    CODES_WRITTEN.set(0);
    let (group, root) = with_root(comm, root, intercomm)?;
    let total = |commands: &[Command]| commands.iter().map(|command| u64::from(command.ranks)).sum::<u64>();
    let own = if group.rank() == root { commands().map_or(0, |commands| total(&commands)) } else { 0 };
    let count = group.collectives().allgather_value(&own)?[root];
    let checked = at_root(|| {
        let mut commands = commands()?;
        ensure!(count > 0, MPI_ERR_ARG, "a spawn needs at least one process");
        commands.retain(|command| command.ranks > 0);
        Ok(commands)
    });
    let spawned = runtime::spawn(process::get()?.runtime, group, root, checked);
    let code = if spawned.is_ok() { MPI_SUCCESS } else { MPI_ERR_SPAWN };
    errcodes.optional().map_or(Ok(()), |codes| codes.fill((0..count).map(|_| code)))?;
    CODES_WRITTEN.set(count as usize);
    comm.give(spawned.map_err(of_class(MPI_ERR_SPAWN))?, intercomm)
}

pub fn comm_spawn(
    command: Text,
    argv: Out<TextOut>,
    maxprocs: i32,
    info: Info,
    root: i32,
    comm: Comm,
    intercomm: Out<Comm>,
    errcodes: Out<i32>,
) -> Result {
    spawn(|| Ok(vec![self::command(command, argv, maxprocs, info)?]), (root, comm), intercomm, errcodes)
}

pub fn comm_spawn_multiple(
    count: i32,
    commands: Out<TextOut>,
    argv: Out<Out<TextOut>>,
    maxprocs: In<i32>,
    info: In<Info>,
    root: i32,
    comm: Comm,
    intercomm: Out<Comm>,
    errcodes: Out<i32>,
) -> Result {
    let read = || {
        let count = count.natural("the number of commands")?;
        let (maxprocs, info) = (maxprocs.slice(count)?, info.slice(count)?);
        let one = |index: usize| {
            let words = argv.optional().map_or(Ok(MPI_ARGV_NULL), |lists| lists.nth(index).get())?;
            command(commands.nth(index).get()?.input(), words, maxprocs[index], info[index])
        };
        (0..count).map(one).collect()
    };
    spawn(read, (root, comm), intercomm, errcodes)
}

pub fn publish_name(service_name: Text, info: Info, port_name: Text) -> Result {
    let (port, _) = (port_name.bytes()?, info.hints()?);
    ensure!(port.len() < MPI_MAX_PORT_NAME as usize, MPI_ERR_PORT, "the port's name is too long");
    runtime::publish(process::get()?.runtime, service_name.bytes()?, port).map_err(of_class(MPI_ERR_SERVICE))
}

pub fn unpublish_name(service_name: Text, info: Info, port_name: Text) -> Result {
    info.hints()?;
    runtime::unpublish(service_name.bytes()?, port_name.bytes()?).map_err(of_class(MPI_ERR_SERVICE))
}

pub fn lookup_name(service_name: Text, info: Info, port_name: TextOut) -> Result {
    info.hints()?;
    let port = runtime::look_up(process::get()?.runtime, service_name.bytes()?).map_err(of_class(MPI_ERR_NAME))?;
    port_name.set(port, MPI_MAX_PORT_NAME).map(drop)
}
