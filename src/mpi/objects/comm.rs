//! Communicators.

#![allow(unsafe_code)]

use std::{
    ptr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicPtr, Ordering},
    },
};

use crate::comm::{self, PendingComm};

use super::{
    attributes::{Labels, Owner},
    buffer::Attachment,
    errhandler::Handler,
    info::{InfoObject, MEMORY_KINDS},
    kind::{Kind, Shared, kind},
};
use crate::mpi::{error_codes, prelude::*, process};

pub struct CommObject {
    state: State,
    pub handler: Handler,
    pub hints: InfoObject,
    /// The communicator's own buffer for buffered sends.
    pub buffer: Arc<Attachment>,
    /// The buffer of its session or of the process, which is used if it has none of its own attached.
    pub outer_buffer: Arc<Attachment>,
    labels: Labels,
}

pub enum State {
    /// The Rust API may share it.
    Ready(Arc<comm::Comm>),
    /// Made by `MPI_Comm_idup`, and usable once that request is complete.
    Pending(PendingComm),
}

/// The objects of `MPI_COMM_WORLD` and `MPI_COMM_SELF`, or null while those handles are invalid.
static PREDEFINED: [AtomicPtr<CommObject>; 2] = [const { AtomicPtr::new(ptr::null_mut()) }; 2];

/// Makes the predefined communicators valid, or invalid again.
pub fn publish(world_and_self: Option<[&'static CommObject; 2]>) {
    for (index, slot) in PREDEFINED.iter().enumerate() {
        // Pairs with the load in `predefined`.
        slot.store(world_and_self.map_or(ptr::null(), |both| both[index]).cast_mut(), Ordering::Release);
    }
}

impl Kind for CommKind {
    kind!(CommObject, "communicator", MPI_ERR_COMM, MPI_COMM_NULL, CommKind);

    #[inline(always)]
    fn predefined(handle: Comm) -> Option<&'static CommObject> {
        // Pairs with the store in `publish`.
        let object = PREDEFINED.get(handle.value().wrapping_sub(MPI_COMM_WORLD.value()))?.load(Ordering::Acquire);
        // SAFETY: it is null or came from a `'static` reference.
        unsafe { object.as_ref() }
    }
}

impl Owner for CommKind {
    fn labels(object: &CommObject) -> &Labels {
        &object.labels
    }

    fn predefined_attribute(_: &CommObject, keyval: i32) -> Option<Option<Opaque>> {
        Some(match keyval {
            MPI_TAG_UB => Some(Opaque::of(&i32::MAX)),
            MPI_IO => Some(Opaque::of(&MPI_ANY_SOURCE)),
            MPI_HOST => Some(Opaque::of(&MPI_PROC_NULL)),
            MPI_WTIME_IS_GLOBAL => Some(Opaque::of(&0i32)),
            MPI_LASTUSEDCODE => Some(Opaque::of(&error_codes::LAST_USED)),
            MPI_APPNUM => process::get().ok().and_then(|process| process.program_number.as_ref()).map(Opaque::of),
            MPI_UNIVERSE_SIZE => process::get().ok().map(|process| Opaque::of(&process.universe_size)),
            _ => return None,
        })
    }

    fn default_name(handle: Comm) -> &'static str {
        let names =
            [(MPI_COMM_WORLD, "MPI_COMM_WORLD"), (MPI_COMM_SELF, "MPI_COMM_SELF"), (MPI_COMM_NULL, "MPI_COMM_NULL")];
        names.iter().find(|name| name.0 == handle).map_or("", |name| name.1)
    }
}

impl CommObject {
    pub fn new(state: State, outer_buffer: Arc<Attachment>) -> Self {
        static HINTS: LazyLock<InfoObject> = LazyLock::new(|| {
            let assertions = [
                "mpi_assert_no_any_tag",
                "mpi_assert_no_any_source",
                "mpi_assert_exact_length",
                "mpi_assert_allow_overtaking",
                "mpi_assert_strict_persistent_collective_ordering",
            ];
            assertions.map(|key| (key, "false")).into_iter().chain([MEMORY_KINDS]).collect()
        });
        Self {
            state,
            handler: Handler::new(MPI_ERRORS_ARE_FATAL),
            hints: HINTS.clone(),
            buffer: Arc::default(),
            outer_buffer,
            labels: Labels::default(),
        }
    }

    /// Makes the handle of a new communicator.
    pub fn finish(self, errhandler: Errhandler, hints: &InfoObject) -> Result<Shared<CommKind>> {
        self.handler.set(errhandler)?;
        self.hints.update(hints);
        let comm = Shared::<CommKind>::new(self);
        comm.handle().get()?.handler.register(Scope::Comm(comm.handle()));
        Ok(comm)
    }

    /// A new communicator that inherits this one's error handler.
    pub fn child(&self, state: State, hints: &InfoObject) -> Result<Shared<CommKind>> {
        Self::new(state, self.outer_buffer.clone()).finish(self.handler.get().handle(), hints)
    }

    #[inline(always)]
    pub fn comm(&self) -> Result<&comm::Comm> {
        self.shared().map(|comm| &**comm)
    }

    #[inline(always)]
    pub fn shared(&self) -> Result<&Arc<comm::Comm>> {
        match &self.state {
            State::Ready(comm) => Ok(comm),
            State::Pending(pending) => {
                pending.get().ok_or_else(|| failure!(MPI_ERR_COMM, "the MPI_Comm_idup that makes it is not complete"))
            }
        }
    }
}

impl Comm {
    #[inline(always)]
    pub fn comm<'call>(self) -> Result<&'call comm::Comm> {
        self.get()?.comm()
    }

    /// Gives the program a communicator that was made from this one, or the null handle.
    pub fn give(self, made: impl Into<Option<comm::Comm>>, out: Out<Comm>) -> Result {
        match made.into() {
            Some(made) => out.set(self.get()?.child(State::Ready(made.into()), MPI_INFO_NULL.hints()?)?.into_handle()),
            None => out.set(MPI_COMM_NULL),
        }
    }
}
