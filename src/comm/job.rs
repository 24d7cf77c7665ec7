//! What all communicators of a rank share.

use super::other_jobs::OtherJobs;
use crate::{
    Result,
    bootstrap::{Launcher, new_secret},
    engine::Engine,
    group::{Context, Contexts, Group},
};
use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

/// This rank's part in the job: its engine, and the source of contexts for new communicators.
pub struct Job {
    engine: Arc<Engine>,
    contexts: Contexts,
    /// Where the contexts count from, once this rank has met another job.
    random_start: OnceLock<u64>,
    others: Mutex<OtherJobs>,
    /// A simulated rank has none.
    pub(super) launcher: Option<Arc<dyn Launcher>>,
}

impl Job {
    /// The engine must have its protocols installed.
    pub fn new(engine: Arc<Engine>, launcher: Option<Arc<dyn Launcher>>) -> Arc<Self> {
        // A hash of 64 bits leaves too much of the secret open to be of use for guessing it.
        let hash = |secret| BuildHasherDefault::<DefaultHasher>::default().hash_one(secret);
        let others = Mutex::new(OtherJobs::new(launcher.as_ref().map_or(0, |launcher| hash(launcher.secret()))));
        Arc::new(Self { engine, contexts: Contexts::default(), random_start: OnceLock::new(), others, launcher })
    }

    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// A context that no communicator has had.
    pub fn fresh_context(&self) -> Result<Context> {
        let context = self.contexts.fresh(self.engine.rank())?;
        Ok(self.random_start.get().map_or(context, |&start| Context::across_jobs(start, context.0 as u32)))
    }

    /// Makes all later contexts of this rank differ from those of other jobs too.
    pub(super) fn expect_other_jobs(&self) -> Result<()> {
        new_secret().map(|random| _ = self.random_start.set(random as u64))
    }

    /// A random number that tells this job from all others.
    pub fn number(&self) -> u64 {
        self.others().name_of(self.engine.rank())[0]
    }

    /// The caller does not hold the engine's lock, and does not wait for peers while it holds this one.
    pub(super) fn others(&self) -> MutexGuard<'_, OtherJobs> {
        self.others.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An equal group that keeps its members of other jobs connected.
    pub(super) fn watched(&self, group: Group) -> Group {
        if group.has_other_jobs() { self.others().watched(group) } else { group }
    }

    /// Two groups as one, in an order that the members of both agree on.
    pub(super) fn both(&self, one: &Group, other: &Group) -> Group {
        let [first, second] = [one, other].map(|group| self.others().name_of(group.member(0)));
        if first < second { one.union(other) } else { other.union(one) }
    }

    /// Ends the whole job.
    pub fn abort(&self, status: i32, reason: &str) -> ! {
        match &self.launcher {
            Some(launcher) => launcher.abort(status, reason),
            None => panic!("{} aborts with status {status}: {reason}", self.engine.rank()),
        }
    }
}
