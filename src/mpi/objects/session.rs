//! Sessions.

use std::sync::Arc;

use super::{
    buffer::Attachment,
    errhandler::Handler,
    kind::{Kind, kind},
};
use crate::mpi::prelude::*;

pub struct SessionObject {
    pub handler: Handler,
    /// Shared with the communicators that come from the session.
    pub buffer: Arc<Attachment>,
}

impl Kind for SessionKind {
    kind!(SessionObject, "session", MPI_ERR_SESSION, MPI_SESSION_NULL, SessionKind);
}
