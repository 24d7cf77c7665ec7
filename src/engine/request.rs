//! The handle that a caller holds for a started operation.

use super::{Completion, Engine, Outcome, Status};
use std::sync::Arc;

/// A started operation. Dropping it lets the operation run to its end.
#[derive(Clone)]
pub enum Request {
    /// It finished within the call that started it, and costs no allocation.
    Done(Status),
    Pending(Arc<Completion>),
}

impl Request {
    /// A finished operation with nothing to report.
    pub const DONE: Self = Self::Done(Status { source: 0, tag: 0, bytes: 0, cancelled: false });

    /// Whether the operation has ended. It makes no progress.
    #[inline]
    pub fn is_done(&self) -> bool {
        match self {
            Self::Done(_) => true,
            Self::Pending(completion) => completion.is_done(),
        }
    }

    /// The outcome, if the operation has ended. It makes no progress.
    #[inline]
    pub fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::Done(status) => Some((*status).into()),
            Self::Pending(completion) => completion.outcome(),
        }
    }

    #[inline]
    pub fn test(&self, engine: &Engine) -> Option<Outcome> {
        if let Self::Pending(completion) = self
            && !completion.is_done()
        {
            engine.progress_for(Some(completion));
        }
        self.outcome()
    }

    #[inline]
    pub fn wait(&self, engine: &Engine) -> Outcome {
        match self {
            Self::Done(status) => (*status).into(),
            Self::Pending(completion) => engine.wait(completion),
        }
    }
}
