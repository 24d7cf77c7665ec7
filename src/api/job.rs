//! Joining and leaving the job.

use super::Communicator;
use crate::{
    Result, bootstrap,
    comm::{Comm, Job},
    error::ensure,
    runtime::{Departure, Runtime},
};
use std::{
    fmt,
    ops::Deref,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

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
    static HAS_JOINED: Mutex<bool> = Mutex::new(false);
    let mut has_joined = HAS_JOINED.lock().unwrap_or_else(PoisonError::into_inner);
    ensure!(!*has_joined, Launcher, "this process has joined its job before");
    let runtime = Runtime::enter(bootstrap::load_settings)?;
    *has_joined = true;
    Ok(World { communicator: Communicator::new(World::all_ranks(runtime).clone()), runtime: Some(runtime) })
}

/// This rank's membership of the job. It dereferences to the [`Communicator`] of all ranks.
///
/// Every rank ends with [`finalize`](Self::finalize). Dropping a `World` waits for nobody, so a rank that returns an
/// error or panics cannot hang the others: the launcher sees it end early, and ends the job.
pub struct World {
    communicator: Communicator,
    /// A simulated rank has none.
    runtime: Option<&'static Runtime>,
}

impl World {
    #[doc(hidden)]
    pub fn new(job: Arc<Job>) -> Self {
        Self { communicator: Communicator::new(Comm::world(job)), runtime: None }
    }

    /// The process's communicator of all ranks. `MPI_COMM_WORLD` is the same one, so that collectives through the two
    /// interfaces form one sequence.
    #[doc(hidden)]
    pub fn all_ranks(runtime: &Runtime) -> &'static Arc<Comm> {
        static ALL_RANKS: OnceLock<Arc<Comm>> = OnceLock::new();
        ALL_RANKS.get_or_init(|| Arc::new(Comm::world(runtime.job().clone())))
    }

    /// The name of the transport that reaches `rank`: `shm`, `tcp`, `ofi` or `verbs`.
    pub fn transport(&self, rank: usize) -> Result<String> {
        let peer = self.communicator.raw().peer(rank)?;
        Ok(format!("{:?}", self.raw().engine().transport(peer)).to_lowercase())
    }

    /// Finishes the operations whose requests were dropped, waits for all ranks to do the same, and leaves the job.
    pub fn finalize(self) -> Result<()> {
        let Some(runtime) = self.runtime else {
            self.raw().engine().settle();
            return Ok(());
        };
        runtime.exit(Departure::Final)
    }

    /// Ends every rank of the job at once, with `status` as the job's exit status.
    pub fn abort(&self, status: i32, reason: &str) -> ! {
        self.raw().job().abort(status, reason)
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

impl Deref for World {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.communicator
    }
}
