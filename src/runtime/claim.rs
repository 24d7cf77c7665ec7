//! Keeps a second copy of the library in this process from starting an engine.
//!
//! A Rust program that also loads `libmpi_abi.so` has two copies, which share no static variable. With `partita-mpi` only
//! the program's is used. Otherwise two engines would both talk on the launcher's one connection. So each copy first takes a
//! file lock on a directory in `/proc` that only this process's user can open. The kernel grants it to one copy, and drops it
//! when the process ends or calls `exec`.

use crate::{Result, bootstrap, error::ensure};
use rustix::{
    fs::{FlockOperation, flock},
    io::Errno,
};
use std::fs::File;

/// The right to run the engine of this process, for as long as the value lives.
pub(super) struct Claim {
    /// `None` where `/proc` is not mounted, and a second copy cannot be seen.
    _lock: Option<File>,
}

impl Claim {
    pub fn take() -> Result<Self> {
        bootstrap::reserve_standard_descriptors();
        let lock = File::open("/proc/self/fd").ok();
        ensure!(
            lock.as_ref()
                .is_none_or(|lock| flock(lock, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK)),
            Launcher,
            "another copy of Partita has already started in this process, and a process has only one engine; a Rust \
             program that also uses libmpi_abi.so calls `partita_mpi::init`, from the crate partita-mpi"
        );
        Ok(Self { _lock: lock })
    }
}
