//! Names that the tests still use.

use crate::{
    comm::{Comm, Job},
    engine::Engine,
    group::{Context, Group},
};
use std::sync::Arc;

impl Job {
    pub fn over(engine: Arc<Engine>) -> Arc<Self> {
        super::simulated_job(engine)
    }

    pub fn world(self: &Arc<Self>) -> Comm {
        Comm::new(self.clone(), Context::WORLD, Group::world(self.engine().hosts().len()), None)
    }

    pub fn alone(self: &Arc<Self>) -> Comm {
        Comm::new(self.clone(), Context::SELF, Group::from_ranks(vec![self.engine().rank()]), None)
    }
}
