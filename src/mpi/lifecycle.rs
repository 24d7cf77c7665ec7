//! Joining and leaving the job.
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

use crate::{
    Rank, comm,
    config::Settings,
    engine::Engine,
    runtime::{Departure, Runtime},
};

use crate::mpi::{
    objects::{
        attributes,
        buffer::Attachment,
        comm::{self as comms, State},
    },
    prelude::*,
};

struct Joined {
    runtime: &'static Runtime,
    engine: &'static Engine,
    /// They serve as `MPI_COMM_WORLD` and `MPI_COMM_SELF` between `MPI_Init` and `MPI_Finalize`.
    predefined: [CommObject; 2],
    program_number: Option<i32>,
    universe_size: i32,
}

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

static JOINED: OnceLock<Joined> = OnceLock::new();
static STARTED: OnceLock<Start> = OnceLock::new();
static USERS: Mutex<Users> =
    Mutex::new(Users { sessions: Vec::new(), has_used_sessions: false, finalized: false, exiting: false });

#[inline(always)]
fn joined() -> Result<&'static Joined> {
    JOINED.get().ok_or_else(|| failure!(MPI_ERR_OTHER, "neither MPI_Init nor MPI_Session_init has been called"))
}

#[inline(always)]
pub fn engine() -> Result<&'static Engine> {
    Ok(joined()?.engine)
}

/// All ranks, also for a program that uses only sessions.
pub fn world() -> Result<&'static comm::Comm> {
    joined()?.predefined[0].comm()
}

/// This rank, and the number of ranks.
pub fn place() -> Option<(Rank, usize)> {
    JOINED.get().map(|joined| (joined.engine.rank(), joined.engine.hosts().len()))
}

/// The value of `MPI_APPNUM`.
pub fn program_number() -> Option<&'static i32> {
    JOINED.get()?.program_number.as_ref()
}

/// The value of `MPI_UNIVERSE_SIZE`.
pub fn universe_size() -> Option<&'static i32> {
    Some(&JOINED.get()?.universe_size)
}

pub fn started() -> Option<&'static Start> {
    STARTED.get()
}

pub fn is_finalized() -> bool {
    lock(&USERS).finalized
}

/// The buffer of `MPI_Buffer_attach`.
pub fn process_buffer() -> Result<&'static Arc<Attachment>> {
    Ok(&joined()?.predefined[0].outer_buffer)
}

/// Enters the runtime, unless MPI is using it already.
fn join(users: &Users) -> Result<&'static Joined> {
    if !users.has_nothing_open() {
        return joined();
    }
    let runtime = Runtime::enter(Settings::load)?;
    let (engine, launcher, environment) = (runtime.engine(), runtime.launcher(), MPI_INFO_ENV.get()?);
    Ok(JOINED.get_or_init(|| {
        environment.set("maxprocs", engine.hosts().len().to_string());
        let states =
            [State::World(crate::World::all_ranks(runtime)), State::Ready(comm::Comm::alone(runtime.job().clone()))];
        let buffer = Arc::<Attachment>::default();
        Joined {
            runtime,
            engine,
            predefined: states.map(|state| CommObject::new(state, buffer.clone())),
            program_number: launcher.program_number().and_then(|number| number.try_into().ok()),
            universe_size: launcher.universe_size().try_into().unwrap_or(i32::MAX),
        }
    }))
}

pub fn initialize(level: i32) -> Result {
    let users = lock(&USERS);
    ensure!(STARTED.get().is_none(), MPI_ERR_OTHER, "a process calls MPI_Init only once");
    let [world, own] = &join(&users)?.predefined;
    world.handler.register(Scope::Comm(MPI_COMM_WORLD));
    own.handler.register(Scope::Comm(MPI_COMM_SELF));
    comms::publish(Some([world, own]));
    STARTED.get_or_init(|| Start { level, thread: thread::current().id() });
    Ok(())
}

pub fn finalize() -> Result {
    // The callbacks may still use the whole library.
    for comm in [MPI_COMM_SELF, MPI_COMM_WORLD] {
        attributes::delete_all(comm)?;
        comm.get()?.buffer.flush();
    }
    process_buffer()?.flush();
    let mut users = lock(&USERS);
    users.finalized = true;
    let runtime = joined()?.runtime;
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

/// Gives the buffer of the new session, which also names it.
pub fn open_session() -> Result<Arc<Attachment>> {
    let mut users = lock(&USERS);
    join(&users)?;
    users.has_used_sessions = true;
    let buffer = Arc::<Attachment>::default();
    users.sessions.push(buffer.clone());
    Ok(buffer)
}

pub fn close_session(buffer: &Arc<Attachment>) -> Result {
    buffer.flush();
    let mut users = lock(&USERS);
    users.sessions.retain(|open| !Arc::ptr_eq(open, buffer));
    if !users.has_nothing_open() {
        return Ok(());
    }
    let runtime = joined()?.runtime;
    runtime.exit(Departure::Idle)?;
    if users.exiting { Ok(runtime.leave_at_exit()?) } else { Ok(()) }
}

/// The loader runs it after the program's exit handlers and static destructors, which may still use MPI.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

/// A rank that exits with anything still open does not wait for its peers: the launcher reports it.
extern "C" fn at_exit() {
    let Ok(mut users) = USERS.try_lock() else { return };
    users.exiting = true;
    if let Some(Err(error)) = JOINED.get().map(|joined| joined.runtime.leave_at_exit()) {
        abort(1, &format!("cannot leave the job: {error}"));
    }
}

/// Ends the whole job, or this process if it is in none.
pub fn abort(status: i32, reason: &str) -> ! {
    Runtime::abort(status, reason)
}
