//! Duplicating a communicator without waiting.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::Comm;
use crate::Result;
use crate::datatype::{Sink, Source};
use crate::engine::Request;
use crate::group::Context;
use crate::message::{self, Envelope, Mode, Pattern, Sender};

const TAG: i32 = -2;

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
        let (everyone, hidden, context) = (self.everyone(), self.context.hidden(), Arc::new(AtomicU64::new(0)));
        let keep = |request: Request| {
            if let Request::Pending(completion) = &request {
                completion.keep(&self.engine, Box::new(context.clone()));
            }
            request
        };
        let (first, bytes) = (everyone.member(0), context.as_ptr().cast());
        let request = if first == self.engine.rank() {
            context.store(self.job.fresh_context()?.0, Ordering::Relaxed);
            let envelope = Envelope { context: hidden, source: 0, tag: TAG };
            for rank in everyone.iter().skip(1) {
                // SAFETY: the request keeps the word, which nobody writes again.
                keep(unsafe { message::send(&self.engine, rank, envelope, &Source::bytes(bytes, 8), Mode::Standard)? });
            }
            Request::DONE
        } else {
            let pattern = Pattern { context: hidden, sender: Sender::One(first), tag: Some(TAG) };
            // SAFETY: the request keeps the word, which nobody reads before it is done.
            keep(unsafe { message::receive(&self.engine, pattern, Sink::bytes(bytes, 8))? })
        };
        let pending = Pending { twin: Box::new(self.twin()), request: request.clone(), context, made: OnceLock::new() };
        Ok((PendingComm(Arc::new(pending)), request))
    }
}
