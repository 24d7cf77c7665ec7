//! The state of the tool interface.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::mpi::prelude::*;

/// How many calls of `MPI_T_init_thread` have not been finalized. It guards no other data.
pub static STARTS: AtomicUsize = AtomicUsize::new(0);

/// What a call of the tool interface returns: `code`, unless the interface is not started.
pub fn answer(code: i32) -> i32 {
    if STARTS.load(Relaxed) == 0 { MPI_T_ERR_NOT_INITIALIZED } else { code }
}
