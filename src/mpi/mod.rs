//! MPI's objects and calls.

// The standard fixes the signatures.
#![allow(clippy::too_many_arguments)]

mod arguments;
mod callbacks;
pub mod calls;
mod constants;
pub mod failure;
mod handle;
pub mod lifecycle;
mod objects;
mod ordered_map;
mod status;

/// The vocabulary of a signature.
pub mod prelude {
    pub use crate::datatype::{Datatype as Layout, Sink, Source};

    pub(crate) use crate::mpi::failure::{ensure, failure};
    pub use crate::mpi::{
        arguments::*,
        callbacks::*,
        constants::*,
        failure::{Failure, Result},
        handle::*,
        objects::*,
        status::Status,
    };
}
