//! What all communicators of a rank share.

use crate::{
    Result,
    bootstrap::Launcher,
    engine::Engine,
    group::{Context, Contexts},
};
use std::sync::Arc;

/// This rank's part in the job: its engine, and the source of contexts for new communicators.
pub struct Job {
    engine: Arc<Engine>,
    contexts: Contexts,
    /// A simulated rank has none.
    launcher: Option<Arc<dyn Launcher>>,
}

impl Job {
    /// The engine must have its protocols installed.
    pub fn new(engine: Arc<Engine>, launcher: Option<Arc<dyn Launcher>>) -> Arc<Self> {
        Arc::new(Self { engine, contexts: Contexts::default(), launcher })
    }

    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// A context that no communicator has had.
    pub fn fresh_context(&self) -> Result<Context> {
        self.contexts.fresh(self.engine.rank())
    }

    /// Ends the whole job.
    pub fn abort(&self, status: i32, reason: &str) -> ! {
        match &self.launcher {
            Some(launcher) => launcher.abort(status, reason),
            None => panic!("{} aborts with status {status}: {reason}", self.engine.rank()),
        }
    }
}
