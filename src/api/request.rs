//! The handle of a started operation.

#![allow(unsafe_code)]

use crate::{
    Result,
    engine::{self, Engine, Status},
    message::Returnable,
    profile::profiled,
};
use std::{
    any::Any,
    fmt,
    future::Future,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

/// The buffers of an operation, and how they become its result.
trait Buffers<T>: Any + Send {
    fn into_result(self: Box<Self>, status: Status) -> T;
}

impl<T, F: FnOnce(Status) -> T + Send + 'static> Buffers<T> for F {
    fn into_result(self: Box<Self>, status: Status) -> T {
        self(status)
    }
}

/// An operation under way. It owns the operation's buffers, and gives them back as a `T` when it ends.
///
/// [`wait`](Self::wait) for it, poll it with [`test`](Self::test), or `.await` it on any executor. It moves on while
/// the program does something else. Dropping it is allowed: the operation runs to its end and frees the buffers then.
/// A dropped receive is withdrawn instead, so a timeout loses nothing: its message goes to the next receive that
/// matches, even if it has already arrived.
///
/// The buffers of an operation that fails are leaked, because a peer may still write to them.
#[must_use = "a dropped request still runs, but its result and its error are lost"]
pub struct Request<T: 'static> {
    engine: Arc<Engine>,
    raw: engine::Request,
    buffers: Option<Box<dyn Buffers<T>>>,
    /// For a receive whose outcome the program has not taken.
    returnable: Option<Returnable>,
}

impl<T: 'static> Request<T> {
    /// `finish` owns the buffers, whose memory must not move with it. If the request is dropped early, `finish` is
    /// dropped under the engine's lock, so it must hold nothing whose `Drop` calls the engine.
    pub(crate) fn new(
        engine: &Arc<Engine>,
        raw: engine::Request,
        finish: impl FnOnce(Status) -> T + Send + 'static,
    ) -> Self {
        Self { engine: engine.clone(), raw, buffers: Some(Box::new(finish)), returnable: None }
    }

    /// Makes a drop give the message back.
    ///
    /// # Safety
    /// `returnable` came with this request's receive.
    pub(super) unsafe fn returnable(mut self, returnable: Returnable) -> Self {
        self.returnable = Some(returnable);
        self
    }

    /// Blocks until the operation ends.
    pub fn wait(mut self) -> Result<T> {
        profiled!("Request::wait", None, self.wait());
        let outcome = self.raw.wait(&self.engine);
        self.conclude(outcome)
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        profiled!("Request::test", None, self.test());
        self.raw.test(&self.engine).is_some()
    }

    fn conclude(&mut self, outcome: engine::Outcome) -> Result<T> {
        self.returnable = None;
        let status = outcome.into_result()?;
        Ok(self.buffers.take().expect("a request is not polled after it has ended").into_result(status))
    }
}

impl<T: 'static> Future for Request<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let outcome = match &self.raw {
            engine::Request::Done(status) => (*status).into(),
            engine::Request::Pending(completion) => std::task::ready!(self.engine.poll(completion, context)),
        };
        Poll::Ready(self.conclude(outcome))
    }
}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        let Some(buffers) = self.buffers.take() else { return };
        match (self.returnable.take(), &self.raw) {
            // SAFETY: it came with this receive, whose buffer `buffers` owns.
            (Some(returnable), raw) => unsafe { returnable.give_back(&self.engine, raw, buffers) },
            (None, engine::Request::Pending(completion)) => self.engine.keep(completion, buffers),
            (None, engine::Request::Done(_)) => {}
        }
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("done", &self.raw.is_done()).finish()
    }
}
