//! Duplicating a communicator without waiting.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::Comm;
use crate::Result;
use crate::collective::{Call, Root, Team};
use crate::datatype::Sink;
use crate::engine::Request;
use crate::group::Context;

/// A duplicate whose context may still be on its way.
#[derive(Clone)]
pub struct PendingComm(Arc<Pending>);

struct Pending {
    twin: Box<dyn Fn(Context) -> Comm + Send + Sync>,
    request: Request,
    /// The request's buffer.
    context: Arc<AtomicU64>,
    made: OnceLock<Comm>,
}

impl PendingComm {
    /// The duplicate, once its request has ended without an error.
    #[inline]
    pub fn get(&self) -> Option<&Comm> {
        let Pending { twin, request, context, made } = &*self.0;
        made.get().or_else(|| {
            request.outcome()?.into_result().ok()?;
            // Relaxed: seeing the request done has acquired what it wrote.
            Some(made.get_or_init(|| twin(Context(context.load(Ordering::Relaxed)))))
        })
    }
}

impl Comm {
    /// Starts a `dup`, and waits for nobody.
    pub fn idup(&self) -> Result<(PendingComm, Request)> {
        let (team, first) = match self.remote {
            None => (&self.team, self.group.member(0)),
            Some(_) => {
                let everyone = self.everyone();
                let (first, me) = (everyone.member(0), everyone.rank_of(self.engine.rank()).unwrap_or_default());
                let make = || Box::new(Team::new(self.engine.clone(), self.context.hidden(), everyone, me, None));
                (&**self.both_sides.get_or_init(make), first)
            }
        };
        let context =
            Arc::new(AtomicU64::new(if first == self.engine.rank() { self.job.fresh_context()?.0 } else { 0 }));
        // SAFETY: the request keeps the word, which nobody looks at before it is done.
        let request = unsafe { team.start(&Call::broadcast(Sink::bytes(context.as_ptr().cast(), 8), Root::At(0)))? };
        if let Request::Pending(completion) = &request {
            completion.keep(&self.engine, Box::new(context.clone()));
        }
        let pending = Pending { twin: Box::new(self.twin()), request: request.clone(), context, made: OnceLock::new() };
        Ok((PendingComm(Arc::new(pending)), request))
    }
}
