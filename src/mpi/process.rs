//! What MPI knows of this process once it has joined its job.

use std::sync::OnceLock;

use super::prelude::*;
use crate::{engine::Engine, runtime::Runtime};

pub struct Process {
    pub runtime: &'static Runtime,
    pub engine: &'static Engine,
    /// The attribute `MPI_APPNUM`, which the program reads in place.
    pub program_number: Option<i32>,
    /// The attribute `MPI_UNIVERSE_SIZE`, which the program reads in place.
    pub universe_size: i32,
}

static PROCESS: OnceLock<Process> = OnceLock::new();

/// Records that the process has joined its job. Later calls change nothing.
pub fn set(runtime: &'static Runtime) {
    let least = runtime.engine().settings().processes.universe_size as usize;
    PROCESS.get_or_init(|| Process {
        runtime,
        engine: runtime.engine(),
        program_number: runtime.launcher().program_number().and_then(|number| number.try_into().ok()),
        universe_size: runtime.launcher().universe_size().max(least).try_into().unwrap_or(i32::MAX),
    });
}

#[inline(always)]
pub fn get() -> Result<&'static Process> {
    PROCESS.get().ok_or_else(not_joined)
}

#[cold]
pub fn not_joined() -> Failure {
    failure!(MPI_ERR_OTHER, "neither MPI_Init nor MPI_Session_init has been called")
}

#[inline(always)]
pub fn engine() -> Result<&'static Engine> {
    Ok(get()?.engine)
}
