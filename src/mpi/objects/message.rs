//! Messages that a matched probe has taken.

use std::sync::Mutex;

use super::kind::{Kind, kind};
use crate::{message::Matched, mpi::prelude::*};

pub struct MessageObject {
    pub matched: Mutex<Option<Matched>>,
    pub origin: Origin,
}

impl Kind for MessageKind {
    kind!(MessageObject, "message", MPI_ERR_REQUEST, MPI_MESSAGE_NULL, MessageKind);

    fn predefined(handle: Message) -> Option<&'static MessageObject> {
        static NO_PROC: MessageObject = MessageObject { matched: Mutex::new(None), origin: Origin::NONE };
        (handle == MPI_MESSAGE_NO_PROC).then_some(&NO_PROC)
    }
}
