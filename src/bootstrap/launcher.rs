//! What the library needs from any launcher.

use std::sync::OnceLock;

use super::{
    hosts::Hosts,
    spawn::{NameService, SpawnRequest, SpawnedJob},
};
use crate::{Rank, Result, error::error};

/// What a launcher says about the job. The methods of [`Launcher`] describe the fields.
pub struct JobInfo {
    pub(super) rank: Rank,
    pub(super) hosts: Hosts,
    pub(super) program_number: Option<u32>,
    pub(super) universe_size: usize,
    pub(super) secret: OnceLock<u128>,
}

/// The process manager that started this rank. Any thread may call it.
pub trait Launcher: Send + Sync {
    fn job(&self) -> &JobInfo;

    /// This process's world rank.
    fn rank(&self) -> Rank {
        self.job().rank
    }

    /// The host of every rank of the job, numbered from 0 in order of first appearance.
    fn hosts(&self) -> &[u32] {
        &self.job().hosts.of_rank
    }

    /// Whether all ranks share one machine, whatever hosts they pretend to be on. Such a job listens on loopback.
    fn one_machine(&self) -> bool {
        self.job().hosts.one_machine
    }

    /// Which of the programs on the launcher's command line this rank runs, counted from 0, if the launcher says.
    fn program_number(&self) -> Option<u32> {
        self.job().program_number
    }

    /// How many processes the launcher has room for, the job's own included.
    fn universe_size(&self) -> usize {
        self.job().universe_size
    }

    /// A random number that every rank of the job knows, and nobody else. Valid after [`Launcher::exchange`].
    fn secret(&self) -> u128 {
        *self.job().secret.get().expect("the secret is asked for after the exchange")
    }

    /// Publishes this rank's address and waits until every rank has. Called once.
    fn exchange(&self, address: &[u8]) -> Result<()>;

    /// Fetches the address of one peer.
    fn address(&self, peer: Rank) -> Result<Vec<u8>>;

    /// Waits until every rank has called it.
    fn barrier(&self) -> Result<()>;

    /// Leaves `bytes` with the launcher, under a new key of letters and digits. All ranks can read them after a barrier.
    fn post(&self, _key: &str, _bytes: &[u8]) -> Result<()> {
        Err(error!(Launcher, "this launcher keeps no values"))
    }

    /// What `author` has posted under `key`.
    fn read(&self, _author: Rank, _key: &str) -> Result<Vec<u8>> {
        Err(error!(Launcher, "this launcher keeps no values"))
    }

    /// Reports that this rank has lost `peer`, so that the launcher blames the peer if this rank now fails.
    fn lost(&self, _peer: Rank) {}

    /// Reports that this rank ends normally.
    fn finalize(&self) -> Result<()>;

    /// The requests for joining again after [`Launcher::finalize`], as MPI sessions may. Most launchers lack them.
    fn rejoin(&self) -> Option<&dyn Rejoin> {
        None
    }

    /// Starts another job. It is returned if this launcher tells when it ends.
    fn spawn(&self, _request: &SpawnRequest) -> Result<Option<Box<dyn SpawnedJob + '_>>> {
        Err(error!(Unsupported, "this launcher cannot start more processes; use `partita run`, Hydra or mpirun"))
    }

    /// If this job was spawned, the text that its parent left for it.
    fn parent(&self) -> Option<String> {
        None
    }

    /// The launcher's table of published names, if it has one.
    fn names(&self) -> Option<&dyn NameService> {
        None
    }

    /// Ends the whole job with `status`.
    fn abort(&self, status: i32, reason: &str) -> !;
}

/// The requests of a rank that may open another session after it has closed its last one.
pub trait Rejoin {
    /// Reports that this rank uses the job, so that its exit would be a failure.
    fn set_active(&self) -> Result<()>;

    /// Reports that this rank may exit now. Unlike after [`Launcher::finalize`], peers may still be waiting for it.
    fn set_idle(&self) -> Result<()>;

    /// Waits until every rank has called it or has ended.
    fn exit_barrier(&self) -> Result<()>;
}

/// The exit status for an abort code: its low byte, or 1 if that would report success.
pub fn abort_status(code: i32) -> u8 {
    (code as u8).max(1)
}

/// 128 random bits from the kernel.
pub fn new_secret() -> Result<u128> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .map_err(|cause| error!(Launcher, "cannot draw a secret: {cause}"))?;
    Ok(u128::from_le_bytes(bytes))
}

/// Prints why the job is aborted, for a launcher that does not.
pub(super) fn announce_abort(code: i32, reason: &str) {
    log::error!("aborting with code {code}: {reason}");
}
