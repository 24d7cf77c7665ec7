//! The protocols that every engine runs.

use crate::{
    collective::Collectives, comm::Job, engine::Engine, message::Messages, partitioned::Partitioned, window::Windows,
};
use std::sync::Arc;

pub(super) fn install(engine: &Engine) {
    engine.install::<Messages>();
    engine.install::<Collectives>();
    engine.install::<Partitioned>();
    engine.install::<Windows>();
}

/// A rank without a launcher. The caller runs the engine's progress thread and closes the engine.
pub fn simulated_job(engine: Arc<Engine>) -> Arc<Job> {
    install(&engine);
    Job::new(engine, None)
}
