//! Communicators.

use crate::comm::{self, Domain};
use crate::topology::Resource;

use super::{groups, sessions};
use crate::mpi::{
    lifecycle,
    objects::{
        attributes,
        comm::{CommObject, State},
        info::InfoObject,
    },
    parent,
    prelude::*,
};

pub fn comm_rank(comm: Comm, rank: Out<i32>) -> Result {
    rank.set(comm.comm()?.rank() as i32)
}

pub fn comm_size(comm: Comm, size: Out<i32>) -> Result {
    size.set(comm.comm()?.group().size() as i32)
}

pub fn comm_group(comm: Comm, group: Out<Group>) -> Result {
    groups::give_in(Some(&comm.get()?.outer_buffer), comm.comm()?.group().clone(), group)
}

pub fn comm_compare(comm1: Comm, comm2: Comm, result: Out<i32>) -> Result {
    result.set(groups::similarity(comm1.comm()?.compare(comm2.comm()?)))
}

pub fn comm_test_inter(comm: Comm, flag: Out<i32>) -> Result {
    flag.set(comm.comm()?.is_inter().into())
}

fn remote<'call>(comm: Comm) -> Result<&'call crate::group::Group> {
    comm.comm()?.remote_group().ok_or_else(|| failure!(MPI_ERR_COMM, "this is not an intercommunicator"))
}

pub fn comm_remote_size(comm: Comm, size: Out<i32>) -> Result {
    size.set(remote(comm)?.size() as i32)
}

pub fn comm_remote_group(comm: Comm, group: Out<Group>) -> Result {
    groups::give_in(Some(&comm.get()?.outer_buffer), remote(comm)?.clone(), group)
}

fn finish_duplicate(comm: Comm, state: State, hints: &InfoObject, newcomm: Out<Comm>) -> Result {
    newcomm.set(MPI_COMM_NULL)?;
    let copy = comm.get()?.child(state, hints)?;
    attributes::copy(comm, copy.handle())?;
    newcomm.set(copy.into_handle())
}

pub fn comm_dup(comm: Comm, newcomm: Out<Comm>) -> Result {
    comm_dup_with_info(comm, MPI_INFO_NULL, newcomm)
}

pub fn comm_dup_with_info(comm: Comm, info: Info, newcomm: Out<Comm>) -> Result {
    let (hints, newcomm) = (info.hints()?, newcomm.required()?);
    finish_duplicate(comm, State::Ready(comm.comm()?.dup()?.into()), hints, newcomm)
}

pub fn comm_idup(comm: Comm, newcomm: Out<Comm>, request: Out<Request>) -> Result {
    comm_idup_with_info(comm, MPI_INFO_NULL, newcomm, request)
}

pub fn comm_idup_with_info(comm: Comm, info: Info, newcomm: Out<Comm>, request: Out<Request>) -> Result {
    let (hints, newcomm, request) = (info.hints()?, newcomm.required()?, request.required()?);
    let (pending, started) = comm.comm()?.idup()?;
    finish_duplicate(comm, State::Pending(pending), hints, newcomm)?;
    request.set(Request::collective(comm.get()?.handler.origin(), started))
}

pub fn comm_split(comm: Comm, color: i32, key: i32, newcomm: Out<Comm>) -> Result {
    let color = (color != MPI_UNDEFINED).then(|| color.natural("the colour")).transpose()?;
    comm.give(comm.comm()?.split(color.map(|color| color as u32), key.into())?, newcomm)
}

/// The only hardware resource that it splits by is the host.
const RESOURCE_KEY: &str = "mpi_hw_resource_type";
const SHARED_MEMORY: &str = "mpi_shared_memory";

/// The name of a domain in hints.
pub(super) fn domain_name(domain: Domain) -> String {
    match domain {
        Domain::Host => SHARED_MEMORY.into(),
        Domain::Within(resource) => format!("hwloc://{}", resource.name()),
    }
}

fn domain_named(name: &str) -> Option<Domain> {
    let name = name.strip_prefix("hwloc://").unwrap_or(name);
    let is_host = [SHARED_MEMORY, "machine", "node"].iter().any(|host| host.eq_ignore_ascii_case(name));
    if is_host { Some(Domain::Host) } else { Resource::named(name).map(Domain::Within) }
}

pub fn comm_split_type(comm: Comm, split_type: i32, key: i32, info: Info, newcomm: Out<Comm>) -> Result {
    let hints = info.hints()?;
    let domain = match split_type {
        MPI_COMM_TYPE_SHARED => Some(Domain::Host),
        MPI_UNDEFINED => None,
        MPI_COMM_TYPE_HW_UNGUIDED => return split_unguided(comm, key, info, newcomm),
        MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED => {
            if let Some(name) = hints.get("mpi_pset_name").filter(|_| split_type == MPI_COMM_TYPE_RESOURCE_GUIDED) {
                let first = sessions::process_set(&name).ok().map(|set| set.member(0).0);
                return comm.give(comm.comm()?.split_within_job(first.map(i64::from), key.into())?, newcomm);
            }
            hints.get(RESOURCE_KEY).as_deref().and_then(domain_named)
        }
        _ => return Err(failure!(MPI_ERR_ARG, "{split_type} is not a split type")),
    };
    comm.give(comm.comm()?.split_type(domain, key.into())?, newcomm)
}

/// The resource is named in the new communicator's hints, and in `info` too, where programs written for MPICH look.
fn split_unguided(comm: Comm, key: i32, info: Info, newcomm: Out<Comm>) -> Result {
    let Some((made, domain)) = comm.comm()?.split_unguided(key.into())? else { return newcomm.set(MPI_COMM_NULL) };
    comm.give(made, newcomm)?;
    newcomm.get()?.get()?.hints.set(RESOURCE_KEY, domain_name(domain));
    if !info.is_constant() {
        info.get()?.set(RESOURCE_KEY, domain_name(domain));
    }
    Ok(())
}

pub fn comm_create(comm: Comm, group: Group, newcomm: Out<Comm>) -> Result {
    comm.give(comm.comm()?.create(group.get()?)?, newcomm)
}

pub fn comm_create_group(comm: Comm, group: Group, tag: i32, newcomm: Out<Comm>) -> Result {
    comm.give(comm.comm()?.create_group(group.get()?, tag)?, newcomm)
}

/// Runs a constructor that has no parent communicator, and so is given the error handler.
fn without_parent(
    group: Group,
    info: Info,
    errhandler: Errhandler,
    out: Out<Comm>,
    make: impl FnOnce(&comm::Comm) -> Result<Option<comm::Comm>>,
) -> Result {
    let errhandler = if errhandler == MPI_ERRHANDLER_NULL { MPI_ERRORS_ARE_FATAL } else { errhandler };
    Scope::Comm(MPI_COMM_NULL).check(errhandler)?;
    let run = || {
        let (hints, out) = (info.hints()?, out.required()?);
        let Some(made) = make(lifecycle::world()?)? else { return out.set(MPI_COMM_NULL) };
        let buffer = group.get()?.session.clone().unwrap_or(lifecycle::process_buffer()?.clone());
        let object = CommObject::new(State::Ready(made.into()), buffer);
        out.set(object.finish(errhandler, hints)?.into_handle())
    };
    run().map_err(|failure| failure.on(Scope::Given(errhandler)))
}

pub fn comm_create_from_group(
    group: Group,
    stringtag: Text,
    info: Info,
    errhandler: Errhandler,
    newcomm: Out<Comm>,
) -> Result {
    without_parent(group, info, errhandler, newcomm, |world| {
        Ok(world.create_from_group(group.get()?, &stringtag.escaped()?)?)
    })
}

pub fn intercomm_create_from_groups(
    local_group: Group,
    local_leader: i32,
    remote_group: Group,
    remote_leader: i32,
    stringtag: Text,
    info: Info,
    errhandler: Errhandler,
    newintercomm: Out<Comm>,
) -> Result {
    without_parent(local_group, info, errhandler, newintercomm, |world| {
        let (local, remote, name) = (local_group.get()?, remote_group.get()?, stringtag.escaped()?);
        Ok(world.intercomm_from_groups(local, local_leader as usize, remote, remote_leader as usize, &name)?)
    })
}

pub fn intercomm_create(
    local_comm: Comm,
    local_leader: i32,
    peer_comm: Comm,
    remote_leader: i32,
    tag: i32,
    newintercomm: Out<Comm>,
) -> Result {
    let (local, leader, newintercomm) = (local_comm.comm()?, groups::index(local_leader)?, newintercomm.required()?);
    let bridge = if local.rank() == leader { Some((peer_comm.comm()?, groups::index(remote_leader)?)) } else { None };
    local_comm.give(local.intercomm(leader, bridge, tag)?, newintercomm)
}

pub fn intercomm_merge(intercomm: Comm, high: i32, newintracomm: Out<Comm>) -> Result {
    intercomm.give(intercomm.comm()?.merge(high != 0)?, newintracomm)
}

pub fn comm_free(comm: InOut<Comm>) -> Result {
    let handle = comm.get()?;
    handle.get()?;
    ensure!(!handle.is_constant(), MPI_ERR_COMM, "a predefined communicator cannot be freed");
    attributes::delete_all(handle)?;
    handle.get()?.buffer.flush();
    parent::forget(handle);
    comm.free()
}

pub fn comm_disconnect(comm: InOut<Comm>) -> Result {
    ensure!(!comm.get()?.is_constant(), MPI_ERR_COMM, "this communicator cannot be disconnected");
    let handle = comm.get()?;
    // A failure comes after the handle is gone, and goes to the error handler that it had.
    let (disconnection, origin) = (handle.comm()?.disconnection(), handle.get()?.handler.origin());
    comm_free(comm)?;
    disconnection.finish().map_err(|error| Failure::from(error).on(Scope::Origin(origin)))
}

pub fn comm_set_info(comm: Comm, info: Info) -> Result {
    comm.get()?.hints.update(info.hints()?);
    Ok(())
}

pub fn comm_get_info(comm: Comm, info_used: Out<Info>) -> Result {
    info_used.create(comm.get()?.hints.clone())
}
