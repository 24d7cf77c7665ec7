//! Groups.

use std::{ops::Deref, sync::Arc};

use super::buffer::Attachment;
use super::kind::{Kind, kind};
use crate::{group::Group as GroupObject, mpi::prelude::*};

/// A group, and the session that it came from.
pub struct SessionGroup {
    pub members: GroupObject,
    /// The session's buffer, which serves the buffered sends of a communicator that is made from the group.
    pub session: Option<Arc<Attachment>>,
}

impl Deref for SessionGroup {
    type Target = GroupObject;

    fn deref(&self) -> &GroupObject {
        &self.members
    }
}

impl Kind for GroupKind {
    kind!(SessionGroup, "group", MPI_ERR_GROUP, MPI_GROUP_NULL, GroupKind);

    fn predefined(handle: Group) -> Option<&'static SessionGroup> {
        static EMPTY: SessionGroup = SessionGroup { members: GroupObject::empty(), session: None };
        (handle == MPI_GROUP_EMPTY).then_some(&EMPTY)
    }
}
