//! When MPI starts and stops using the process's runtime.
//!
//! A process joins once, in `MPI_Init` or its first `MPI_Session_init`, and may open a session at any later time. So
//! where the launcher takes a rank back, the transports stay open until the process exits:
//!
//! - `MPI_Finalize` waits for the peers. If no session is open, the process may then end in any way.
//! - Closing the last session waits for nobody, so the process serves its peers at exit until all are done.
//!
//! Under other launchers `MPI_Finalize` leaves for good, unless the process has used a session: then it leaves at exit.

use std::{
    sync::{Arc, Mutex, OnceLock},
    thread::{self, ThreadId},
};

use super::{
    file_log,
    objects::{
        attributes,
        buffer::Attachment,
        comm::{self as comms, CommObject, State},
        tools,
    },
    parent,
    prelude::*,
    process,
};
use crate::{
    comm,
    runtime::{Departure, Runtime},
};

/// How `MPI_Init` was called.
pub struct Start {
    pub level: i32,
    pub thread: ThreadId,
}

struct Users {
    /// The buffer of each open session.
    sessions: Vec<Arc<Attachment>>,
    has_used_sessions: bool,
    finalized: bool,
    /// [`at_exit`] has run, so whatever closes last must leave the job itself.
    exiting: bool,
}

impl Users {
    fn has_nothing_open(&self) -> bool {
        self.sessions.is_empty() && self.finalized == started().is_some()
    }
}

/// The objects behind `MPI_COMM_WORLD` and `MPI_COMM_SELF`. The handles are valid between `MPI_Init` and `MPI_Finalize`.
static PREDEFINED: OnceLock<[CommObject; 2]> = OnceLock::new();
static STARTED: OnceLock<Start> = OnceLock::new();
static USERS: Mutex<Users> =
    Mutex::new(Users { sessions: Vec::new(), has_used_sessions: false, finalized: false, exiting: false });

fn predefined() -> Result<&'static [CommObject; 2]> {
    PREDEFINED.get().ok_or_else(process::not_joined)
}

/// All ranks, also for a program that uses only sessions.
pub fn world() -> Result<&'static comm::Comm> {
    predefined()?[0].comm()
}

pub fn started() -> Option<&'static Start> {
    STARTED.get()
}

pub fn is_finalized() -> bool {
    lock(&USERS).finalized
}

/// The buffer of `MPI_Buffer_attach`.
pub fn process_buffer() -> Result<&'static Arc<Attachment>> {
    Ok(&predefined()?[0].outer_buffer)
}

/// Enters the runtime, unless MPI is using it already.
fn join(users: &Users) -> Result<&'static [CommObject; 2]> {
    if !users.has_nothing_open() {
        return predefined();
    }
    let (runtime, environment) = (Runtime::enter(tools::control::load_settings)?, MPI_INFO_ENV.get()?);
    process::set(runtime);
    if runtime.engine().settings().backtrace {
        crate::bootstrap::report_crashes(runtime.launcher().rank());
    }
    tools::performance::start_counting();
    let is_first = PREDEFINED.get().is_none();
    let both = PREDEFINED.get_or_init(|| {
        environment.set("maxprocs", runtime.engine().hosts().len().to_string());
        let alone = comm::Comm::alone(runtime.job().clone());
        let states = [crate::World::all_ranks(runtime).clone(), alone.into()].map(State::Ready);
        let buffer = Arc::<Attachment>::default();
        states.map(|state| CommObject::new(state, buffer.clone()))
    });
    if is_first {
        parent::meet(runtime, both[0].comm()?, &both[0].outer_buffer)?;
    }
    Ok(both)
}

pub fn initialize(level: i32) -> Result {
    let users = lock(&USERS);
    ensure!(STARTED.get().is_none(), MPI_ERR_OTHER, "a process calls MPI_Init only once");
    let [world, own] = join(&users)?;
    world.handler.register(Scope::Comm(MPI_COMM_WORLD));
    own.handler.register(Scope::Comm(MPI_COMM_SELF));
    comms::publish(Some([world, own]));
    STARTED.get_or_init(|| Start { level, thread: thread::current().id() });
    Ok(())
}

pub fn finalize() -> Result {
    file_log::flush();
    // The callbacks may still use the whole library.
    for comm in [MPI_COMM_SELF, MPI_COMM_WORLD] {
        attributes::delete_all(comm)?;
        comm.get()?.buffer.flush();
    }
    process_buffer()?.flush();
    let mut users = lock(&USERS);
    users.finalized = true;
    let runtime = process::get()?.runtime;
    match (runtime.launcher().rejoin().is_some(), users.sessions.is_empty()) {
        (true, false) => runtime.await_peers()?,
        (false, false) => runtime.engine().settle(),
        (_, true) if users.exiting => runtime.exit(Departure::Final)?,
        (false, true) if users.has_used_sessions => {
            runtime.engine().settle();
            runtime.exit(Departure::Idle)?;
        }
        (_, true) => runtime.exit(Departure::Suspend)?,
    }
    comms::publish(None);
    Ok(())
}

/// Returns the buffer of the new session. Its address identifies the session.
pub fn open_session() -> Result<Arc<Attachment>> {
    let mut users = lock(&USERS);
    join(&users)?;
    users.has_used_sessions = true;
    let buffer = Arc::<Attachment>::default();
    users.sessions.push(buffer.clone());
    Ok(buffer)
}

pub fn close_session(buffer: &Arc<Attachment>) -> Result {
    file_log::flush();
    buffer.flush();
    let mut users = lock(&USERS);
    users.sessions.retain(|open| !Arc::ptr_eq(open, buffer));
    if !users.has_nothing_open() {
        return Ok(());
    }
    let runtime = process::get()?.runtime;
    runtime.exit(Departure::Idle)?;
    if users.exiting { Ok(runtime.leave_at_exit()?) } else { Ok(()) }
}

/// A front end calls this after the program's exit handlers and static destructors, which may still use MPI.
///
/// A rank that exits with anything still open does not wait for its peers: the launcher reports it.
pub extern "C" fn at_exit() {
    let Ok(mut users) = USERS.try_lock() else { return };
    users.exiting = true;
    if let Ok(Err(error)) = process::get().map(|process| process.runtime.leave_at_exit()) {
        Runtime::abort(1, &format!("cannot leave the job: {error}"));
    }
}
