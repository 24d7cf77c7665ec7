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

use partita::raw::{
    Rank, bootstrap,
    comm::{self, Job},
    config::Settings,
    engine::Engine,
};

use crate::{
    objects::{attributes, buffer::Attachment, comm as comms},
    prelude::*,
};

struct Joined {
    engine: Arc<Engine>,
    /// They serve as `MPI_COMM_WORLD` and `MPI_COMM_SELF` between `MPI_Init` and `MPI_Finalize`.
    predefined: [CommObject; 2],
    program_number: Option<i32>,
    universe_size: i32,
    /// A forked child shares the exit handler, but is no rank.
    process: u32,
}

/// How `MPI_Init` was called.
pub struct Start {
    pub level: i32,
    pub thread: ThreadId,
}

/// Where a process that has joined stands in its job.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// It is between `MPI_Init` and `MPI_Finalize`, or has a session open.
    Active,
    /// It has nothing open, but its peers may still need it.
    Idle,
    /// It has nothing open, and its peers have been done too.
    Suspended,
    /// Its transports are closed.
    Left,
}

struct Users {
    /// The buffer of each open session.
    sessions: Vec<Arc<Attachment>>,
    has_used_sessions: bool,
    finalized: bool,
    phase: Phase,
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
static USERS: Mutex<Users> = Mutex::new(Users {
    sessions: Vec::new(),
    has_used_sessions: false,
    finalized: false,
    phase: Phase::Active,
    exiting: false,
});

#[inline(always)]
fn joined() -> Result<&'static Joined> {
    JOINED.get().ok_or_else(|| failure!(MPI_ERR_OTHER, "neither MPI_Init nor MPI_Session_init has been called"))
}

#[inline(always)]
pub fn engine() -> Result<&'static Engine> {
    Ok(&joined()?.engine)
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

fn join(users: &mut Users) -> Result<&'static Joined> {
    if let Some(joined) = JOINED.get() {
        ensure!(
            users.phase != Phase::Left,
            MPI_ERR_OTHER,
            "this process has left its job, and its launcher takes no rank back; open the first session before \
             MPI_Finalize"
        );
        let job = world()?.job();
        if users.phase != Phase::Active && job.can_resume() {
            job.resume()?;
        }
        users.phase = Phase::Active;
        return Ok(joined);
    }
    let (job, buffer) = (Job::join(Settings::load()?)?, Arc::<Attachment>::default());
    MPI_INFO_ENV.get()?.set("maxprocs", job.engine().hosts().len().to_string());
    let predefined = [job.world(), job.alone()].map(|comm| CommObject::new(comms::State::Ready(comm), buffer.clone()));
    let launcher = job.launcher();
    Ok(JOINED.get_or_init(|| Joined {
        engine: job.engine().clone(),
        predefined,
        program_number: launcher.and_then(|launcher| launcher.program_number()?.try_into().ok()),
        universe_size: launcher.map_or(1, |launcher| launcher.universe_size().try_into().unwrap_or(i32::MAX)),
        process: std::process::id(),
    }))
}

/// Leaves the job for good, from a phase in which nothing is open.
fn leave(users: &mut Users) -> Result {
    let job = world()?.job();
    let outcome = match std::mem::replace(&mut users.phase, Phase::Left) {
        Phase::Left => return Ok(()),
        Phase::Suspended => Ok(()),
        Phase::Idle if job.can_resume() => job.suspend_at_exit(),
        Phase::Active | Phase::Idle => return Ok(job.leave()?),
    };
    job.close();
    Ok(outcome?)
}

pub fn initialize(level: i32) -> Result {
    let mut users = lock(&USERS);
    ensure!(STARTED.get().is_none(), MPI_ERR_OTHER, "a process calls MPI_Init only once");
    let [world, own] = &join(&mut users)?.predefined;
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
    let job = world()?.job();
    match (job.can_resume(), users.sessions.is_empty()) {
        (true, false) => job.await_peers()?,
        (false, false) => job.engine().settle(),
        (_, true) if users.exiting => leave(&mut users)?,
        (true, true) => {
            users.phase = Phase::Suspended;
            job.suspend()?;
        }
        (false, true) if users.has_used_sessions => {
            users.phase = Phase::Idle;
            job.engine().settle();
        }
        (false, true) => leave(&mut users)?,
    }
    comms::publish(None);
    Ok(())
}

/// Gives the buffer of the new session, which also names it.
pub fn open_session() -> Result<Arc<Attachment>> {
    let mut users = lock(&USERS);
    join(&mut users)?;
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
    users.phase = Phase::Idle;
    let job = world()?.job();
    if job.can_resume() {
        job.set_idle()?;
    }
    if users.exiting { leave(&mut users) } else { Ok(()) }
}

/// The loader runs it after the program's exit handlers and static destructors, which may still use MPI.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

/// A rank that exits with anything still open does not wait for its peers: the launcher reports it.
extern "C" fn at_exit() {
    let Ok(mut users) = USERS.try_lock() else { return };
    users.exiting = true;
    let is_rank = JOINED.get().is_some_and(|joined| joined.process == std::process::id());
    if is_rank
        && users.has_nothing_open()
        && let Err(failure) = leave(&mut users)
    {
        abort(1, &format!("cannot leave the job: {failure}"));
    }
}

/// Ends the whole job, or this process if it is in none.
pub fn abort(status: i32, reason: &str) -> ! {
    let has_left = USERS.try_lock().is_ok_and(|users| matches!(users.phase, Phase::Suspended | Phase::Left));
    match world() {
        Ok(world) if !has_left => world.job().abort(status, reason),
        _ => bootstrap::exit_with_error(status, place().map(|(rank, _)| rank), reason),
    }
}
