//! The intercommunicator to the processes that spawned this job.

use std::sync::Mutex;

use super::{
    objects::{
        attributes,
        buffer::Attachment,
        comm::{CommObject, State},
    },
    prelude::*,
};
use crate::{
    comm,
    runtime::{self, Runtime},
};

static PARENT: Mutex<Comm> = Mutex::new(MPI_COMM_NULL);

/// Meets the parents, if there are any. A process does so once.
pub fn meet(runtime: &Runtime, world: &comm::Comm, buffer: &std::sync::Arc<Attachment>) -> Result {
    let Some(parents) = runtime::meet_parent(runtime, world)? else { return Ok(()) };
    let object = CommObject::new(State::Ready(parents.into()), buffer.clone());
    let handle = object.finish(MPI_ERRORS_ARE_FATAL, MPI_INFO_NULL.hints()?)?.into_handle();
    *lock(&PARENT) = handle;
    attributes::set_name(handle, c"MPI_COMM_PARENT".into())
}

pub fn get() -> Comm {
    *lock(&PARENT)
}

/// Takes note that a communicator is freed.
pub fn forget(comm: Comm) {
    let mut parent = lock(&PARENT);
    if *parent == comm {
        *parent = MPI_COMM_NULL;
    }
}
