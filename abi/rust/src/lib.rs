//! Rust and C in one process, on one engine.
//!
//! A program that uses this crate holds all of MPI's functions. `libmpi_abi.so.1` finds them as it is loaded, and passes
//! every call on to them. So a C library that is linked to it, such as HDF5 or PETSc, works on the program's engine,
//! whichever of the two starts first.
//!
//! ```no_run
//! # use std::ffi::c_void;
//! unsafe extern "C" {
//!     fn solve(comm: *mut c_void);
//! }
//!
//! # fn main() -> partita::Result<()> {
//! let world = partita::init()?;
//! let mpi = partita_mpi::init()?;
//! let handle = mpi.handle(&world)?;
//! unsafe { solve(handle.as_ptr()) };
//! drop(handle);
//! mpi.finalize()?;
//! world.finalize()
//! # }
//! ```

#![warn(missing_debug_implementations, missing_docs)]

mod exports;
mod front;
mod note;

use partita::{
    Communicator, Error, ErrorKind, Result,
    raw::mpi::{
        calls::communicators::comm_free,
        lifecycle,
        objects::comm::{CommObject, State},
        prelude::{Comm, Failure, MPI_ERRORS_ARE_FATAL, MPI_INFO_NULL, MPI_THREAD_MULTIPLE, Out},
    },
};
use std::{
    marker::PhantomData,
    ptr,
    sync::{Mutex, PoisonError},
};

/// Keeps one thread from dropping the object of a handle while another looks at it.
static OBJECTS: Mutex<()> = Mutex::new(());

fn failed(kind: ErrorKind) -> impl Fn(Failure) -> Error {
    move |failure| Error::new(kind, failure)
}

/// Calls `MPI_Init_thread` with `MPI_THREAD_MULTIPLE`, unless MPI has been initialized. It may come before or after
/// [`partita::init`].
pub fn init() -> Result<Mpi> {
    if lifecycle::is_finalized() {
        return Err(Error::new(ErrorKind::Launcher, "MPI has been finalized, and cannot start again"));
    }
    let is_owner = lifecycle::started().is_none();
    if is_owner {
        lifecycle::initialize(MPI_THREAD_MULTIPLE).map_err(failed(ErrorKind::Launcher))?;
    }
    Ok(Mpi { is_owner })
}

/// The program's use of MPI. Every rank ends it with [`finalize`](Self::finalize).
#[derive(Debug)]
#[must_use = "every rank must finalize it"]
pub struct Mpi {
    /// Whether this has initialized MPI, and so has to finalize it.
    is_owner: bool,
}

impl Mpi {
    /// An `MPI_Comm` for a communicator. It involves no other rank.
    ///
    /// The two are one communicator: a message sent on either can be received on the other, and their collectives form
    /// one sequence.
    pub fn handle(&self, communicator: &Communicator) -> Result<Handle<'_>> {
        let make = || {
            let object =
                CommObject::new(State::Ready(communicator.shared().clone()), lifecycle::process_buffer()?.clone());
            Ok(object.finish(MPI_ERRORS_ARE_FATAL, MPI_INFO_NULL.hints()?)?.into_handle())
        };
        make().map(|comm| Handle(comm.value(), PhantomData)).map_err(failed(ErrorKind::Communicator))
    }

    /// The communicator behind an `MPI_Comm`, which C may then free. It involves no other rank.
    ///
    /// An invalid handle, or that of an intercommunicator, is an error.
    pub fn communicator<T>(&self, comm: *mut T) -> Result<Communicator> {
        let _guard = OBJECTS.lock().unwrap_or_else(PoisonError::into_inner);
        let comm = Comm::at(comm.addr()).get().and_then(CommObject::shared).map_err(failed(ErrorKind::Communicator))?;
        match comm.is_inter() {
            true => Err(Error::new(ErrorKind::Communicator, "the Rust API has no intercommunicators")),
            false => Ok(Communicator::new(comm.clone())),
        }
    }

    /// Calls `MPI_Finalize`, if [`init`] has initialized MPI. It may come before or after
    /// [`World::finalize`](partita::World::finalize); the later of the two leaves the job.
    pub fn finalize(self) -> Result<()> {
        if !self.is_owner || lifecycle::is_finalized() {
            return Ok(());
        }
        lifecycle::finalize().map_err(failed(ErrorKind::Launcher))
    }
}

/// An `MPI_Comm` of the standard ABI. Dropping it frees the handle, and the communicator lives on.
#[derive(Debug)]
pub struct Handle<'mpi>(usize, PhantomData<&'mpi Mpi>);

impl Handle<'_> {
    /// The `MPI_Comm`, as whatever pointer the library's bindings declare it.
    pub fn as_ptr<T>(&self) -> *mut T {
        ptr::without_provenance_mut(self.0)
    }

    /// The handle as Fortran has it in the standard ABI.
    pub fn to_int(&self) -> i32 {
        Comm::at(self.0).to_int()
    }
}

impl Drop for Handle<'_> {
    fn drop(&mut self) {
        // C may have freed it already. If not, the object outlasts the callbacks of its attributes, which need no lock.
        let Ok(held) = Comm::at(self.0).share() else { return };
        let _ = comm_free(Out::to(&mut held.handle()));
        let _guard = OBJECTS.lock().unwrap_or_else(PoisonError::into_inner);
        drop(held);
    }
}
