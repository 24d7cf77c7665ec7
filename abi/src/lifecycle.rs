//! Joining and leaving the job.
//!
//! A process joins once, in `MPI_Init` or its first `MPI_Session_init`. `MPI_Finalize` leaves, unless the program uses
//! sessions: it may open another at any time, so it leaves when it exits.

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
    /// A forked child shares the exit handler, but is no rank.
    process: u32,
}

/// How `MPI_Init` was called.
pub struct Start {
    pub level: i32,
    pub thread: ThreadId,
}

struct Users {
    /// The buffer of each open session.
    sessions: Vec<Arc<Attachment>>,
    leave_at_exit: bool,
    finalized: bool,
    left: bool,
}

static JOINED: OnceLock<Joined> = OnceLock::new();
static STARTED: OnceLock<Start> = OnceLock::new();
static USERS: Mutex<Users> =
    Mutex::new(Users { sessions: Vec::new(), leave_at_exit: false, finalized: false, left: false });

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

pub fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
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

/// The buffer behind a communicator that is made from a group, which does not tell its session.
pub fn newest_buffer() -> Result<Arc<Attachment>> {
    Ok(lock(&USERS).sessions.last().unwrap_or(process_buffer()?).clone())
}

fn join(users: &Users) -> Result<&'static Joined> {
    ensure!(!users.left, MPI_ERR_OTHER, "this process has left its job in MPI_Finalize, and cannot join it again");
    if let Some(joined) = JOINED.get() {
        return Ok(joined);
    }
    let (job, buffer) = (Job::join(Settings::load()?)?, Arc::<Attachment>::default());
    MPI_INFO_ENV.get()?.set("maxprocs", &job.engine().hosts().len().to_string());
    let predefined = [job.world(), job.alone()].map(|comm| CommObject::new(comms::State::Ready(comm), buffer.clone()));
    Ok(JOINED.get_or_init(|| Joined { engine: job.engine().clone(), predefined, process: std::process::id() }))
}

fn leave(users: &mut Users) -> Result {
    users.left = true;
    Ok(world()?.job().leave()?)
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
    if users.leave_at_exit {
        engine()?.settle();
    } else {
        leave(&mut users)?;
    }
    comms::publish(None);
    Ok(())
}

/// Gives the buffer of the new session, which also names it.
pub fn open_session() -> Result<Arc<Attachment>> {
    let mut users = lock(&USERS);
    join(&users)?;
    if !users.leave_at_exit {
        // SAFETY: the handler is a plain function, which the loader runs before it unloads this library.
        users.leave_at_exit = unsafe { libc::atexit(leave_at_exit) } == 0;
    }
    let buffer = Arc::<Attachment>::default();
    users.sessions.push(buffer.clone());
    Ok(buffer)
}

pub fn close_session(buffer: &Arc<Attachment>) {
    buffer.flush();
    lock(&USERS).sessions.retain(|open| !Arc::ptr_eq(open, buffer));
}

/// A rank that exits with anything still open does not wait for its peers: the launcher reports it.
extern "C" fn leave_at_exit() {
    let Ok(mut users) = USERS.try_lock() else { return };
    let is_rank = JOINED.get().is_some_and(|joined| joined.process == std::process::id());
    if is_rank
        && users.sessions.is_empty()
        && users.finalized == started().is_some()
        && let Err(failure) = leave(&mut users)
    {
        abort(1, &format!("cannot leave the job: {failure}"));
    }
}

/// Ends the whole job, or this process if it is in none.
pub fn abort(status: i32, reason: &str) -> ! {
    let has_left = USERS.try_lock().is_ok_and(|users| users.left);
    match world() {
        Ok(world) if !has_left => world.job().abort(status, reason),
        _ => {
            let rank = place().map(|(rank, _)| rank.0.to_string()).or_else(|| std::env::var("PMI_RANK").ok());
            let line =
                format!("partita: {}error: {reason}\n", rank.map_or(String::new(), |rank| format!("rank {rank}: ")));
            // One write, so that the lines of several ranks do not mix.
            let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
            std::process::exit(bootstrap::abort_status(status).into())
        }
    }
}
