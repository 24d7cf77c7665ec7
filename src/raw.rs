//! The layers below the safe API, for the C ABI, the `partita` command and the tests.
//!
//! Nothing here is a stable interface.

macro_rules! layers {
    ($($layer:ident)*) => { $(pub mod $layer { pub use crate::$layer::*; })* };
}

layers! {
    bootstrap
    comm
    config
    topology
    collective
    datatype
    group
    message
    partitioned
    window
    engine
    fabric
    memory
    transfer
    runtime
    io
    profile
}

#[cfg(feature = "mpi")]
layers!(mpi);

pub use crate::rank::{JobId, Rank};
