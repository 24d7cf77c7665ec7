//! Sessions.

use std::sync::Arc;

use super::{buffer::Attachment, errhandler::Handler};
use crate::mpi::prelude::*;

pub struct SessionObject {
    pub handler: Handler,
    /// Shared with the communicators that come from the session.
    pub buffer: Arc<Attachment>,
}

impl Kind for SessionObject {
    const NAME: &str = "session";
    const CLASS: i32 = MPI_ERR_SESSION;
    const NULL: Session = MPI_SESSION_NULL;
}
