//! Joining and leaving the job.

use super::Communicator;
use crate::{Result, bootstrap, comm};
use std::{ops::Deref, sync::Arc};

/// Joins the job that `partita run` or a cluster's launcher started. Without a launcher, the job has one rank.
///
/// A process joins once. Settings come from `PARTITA_CONFIG` and the `PARTITA_*` variables.
///
/// ```
/// let world = partita::init()?;
/// println!("rank {} of {}", world.rank(), world.size());
/// world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
pub fn init() -> Result<World> {
    Ok(World::new(comm::Job::join(bootstrap::load_settings()?)?))
}

/// This rank's membership of the job. It dereferences to the [`Communicator`] of all ranks.
///
/// Every rank ends with [`finalize`](Self::finalize). Dropping a `World` waits for nobody, so a rank that returns an
/// error or panics cannot hang the others: the launcher sees it end early, and ends the job.
pub struct World {
    communicator: Communicator,
    job: Arc<comm::Job>,
}

impl World {
    #[doc(hidden)]
    pub fn new(job: Arc<comm::Job>) -> Self {
        Self { communicator: Communicator::new(job.world()), job }
    }

    /// The name of the transport that reaches `rank`: `shm`, `tcp`, `ofi` or `verbs`.
    pub fn transport(&self, rank: usize) -> Result<String> {
        let peer = self.communicator.raw().peer(rank)?;
        Ok(self.job.engine().with_worker(|worker| format!("{:?}", worker.fabric().transport(peer)).to_lowercase()))
    }

    /// Finishes the operations whose requests were dropped, waits for all ranks to do the same, and leaves the job.
    pub fn finalize(self) -> Result<()> {
        self.job.leave()
    }

    /// Ends every rank of the job at once, with `status` as the job's exit status.
    pub fn abort(&self, status: i32, reason: &str) -> ! {
        self.job.abort(status, reason)
    }
}

impl Deref for World {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.communicator
    }
}
