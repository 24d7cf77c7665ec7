//! Duplicating a communicator without waiting: the first rank broadcasts the new context.

use super::communicator::Comm;
use crate::{
    Result,
    collective::{Call, CollectiveContext, Root},
    datatype::Sink,
    engine::Request,
    group::Context,
};
use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering},
};

/// A duplicate whose context may still be on its way.
#[derive(Clone)]
pub struct PendingComm(Arc<Pending>);

struct Pending {
    duplicate: Box<dyn Fn(Context) -> Comm + Send + Sync>,
    request: Request,
    /// The request's buffer.
    context: Arc<AtomicU64>,
    made: OnceLock<Arc<Comm>>,
}

impl PendingComm {
    /// The duplicate, once its request has ended without an error.
    #[inline]
    pub fn get(&self) -> Option<&Arc<Comm>> {
        let Pending { duplicate, request, context, made } = &*self.0;
        made.get().or_else(|| {
            request.outcome()?.into_result().ok()?;
            // Relaxed: seeing the request done has acquired what it wrote.
            Some(made.get_or_init(|| duplicate(Context(context.load(Ordering::Relaxed))).into()))
        })
    }
}

impl Comm {
    /// Starts a `dup`, and waits for nobody.
    pub fn idup(&self) -> Result<(PendingComm, Request)> {
        let (engine, everyone) = (self.engine(), self.everyone());
        let rank = everyone.rank_of(engine.rank()).unwrap_or_default();
        let merge = || Box::new(CollectiveContext::new(engine.clone(), self.context().hidden(), everyone, rank, None));
        let collectives = if self.is_inter() { self.both_groups.get_or_init(merge) } else { self.collectives() };
        let context = Arc::new(AtomicU64::new(if rank == 0 { self.job().fresh_context()?.0 } else { 0 }));
        #[allow(unsafe_code)]
        // SAFETY: the request keeps the word, which nobody looks at before it is done.
        let request =
            unsafe { collectives.start(&Call::broadcast(Sink::bytes(context.as_ptr().cast(), 8), Root::At(0)))? };
        if let Request::Pending(completion) = &request {
            engine.keep(completion, Box::new(context.clone()));
        }
        let (duplicate, made) = (Box::new(self.duplicator()), OnceLock::new());
        Ok((PendingComm(Arc::new(Pending { duplicate, request: request.clone(), context, made })), request))
    }
}
