//! Sessions.

use super::groups;
use crate::group::Group as GroupObject;
use crate::mpi::{
    lifecycle,
    objects::{errhandler::Handler, info::MEMORY_KINDS, session::SessionObject},
    prelude::*,
};

const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

pub(super) fn process_set(name: &str) -> Result<GroupObject> {
    let world = lifecycle::world()?;
    match PROCESS_SETS.iter().position(|set| set.eq_ignore_ascii_case(name)) {
        Some(0) => Ok(world.group().clone()),
        Some(_) => Ok(GroupObject::single(world.group().member(world.rank()))),
        None => Err(failure!(MPI_ERR_ARG, "there is no process set {name:?}, only {PROCESS_SETS:?}")),
    }
}

pub fn session_init(info: Info, errhandler: Errhandler, session: Out<Session>) -> Result {
    let errhandler = if errhandler == MPI_ERRHANDLER_NULL { MPI_ERRORS_ARE_FATAL } else { errhandler };
    Scope::Session(MPI_SESSION_NULL).check(errhandler)?;
    let open = || {
        let (level, session) = (info.hints()?.get("thread_level"), session.required()?);
        let is_level = |text: &str| {
            matches!(text.trim().strip_prefix("MPI_THREAD_"), Some("SINGLE" | "FUNNELED" | "SERIALIZED" | "MULTIPLE"))
        };
        if let Some(text) = level.filter(|text| !is_level(text)) {
            return Err(failure!(
                MPI_ERR_INFO_VALUE,
                "thread_level is `{text}`, and not a name such as MPI_THREAD_MULTIPLE"
            ));
        }
        let handler = Handler::new(MPI_ERRORS_ARE_FATAL);
        handler.set(errhandler)?;
        session.create(SessionObject { handler, buffer: lifecycle::open_session()? })
    };
    open().map_err(|failure| failure.on(Scope::Given(errhandler)))
}

pub fn session_finalize(session: InOut<Session>) -> Result {
    lifecycle::close_session(&session.get()?.get()?.buffer)?;
    session.free()
}

pub fn session_get_info(session: Session, info_used: Out<Info>) -> Result {
    session.get()?;
    info_used.create([("thread_level", "MPI_THREAD_MULTIPLE"), MEMORY_KINDS].into_iter().collect())
}

pub fn session_get_num_psets(session: Session, info: Info, npset_names: Out<i32>) -> Result {
    session.get().and(info.hints())?;
    npset_names.set(PROCESS_SETS.len() as i32)
}

pub fn session_get_nth_pset(session: Session, info: Info, n: i32, pset_len: InOut<i32>, pset_name: TextOut) -> Result {
    session.get().and(info.hints())?;
    let name = PROCESS_SETS.get(n as usize).ok_or_else(|| failure!(MPI_ERR_ARG, "there is no process set {n}"))?;
    pset_name.set(name, pset_len.get()?)?;
    pset_len.set(name.len() as i32 + 1)
}

pub fn session_get_pset_info(session: Session, pset_name: Text, info: Out<Info>) -> Result {
    session.get()?;
    info.create([("mpi_size", process_set(&pset_name.get()?)?.size())].into_iter().collect())
}

pub fn group_from_session_pset(session: Session, pset_name: Text, newgroup: Out<Group>) -> Result {
    groups::give_in(Some(&session.get()?.buffer), process_set(&pset_name.get()?)?, newgroup)
}
