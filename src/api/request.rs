//! The handle of a started operation.

#![allow(unsafe_code)]

use super::pending::sealed::{Sealed, State};
use crate::{
    Result,
    engine::{self, Engine, Patience, Status},
    message::{self, Returnable},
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
    on_drop: OnDrop,
    patience: Patience,
}

/// What becomes of an operation whose outcome the program does not take.
#[derive(Default)]
enum OnDrop {
    #[default]
    RunOn,
    GiveBack(Returnable),
    Cancel,
}

/// What has come of a [`Request::cancel`]. Either way the buffers are back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancellation<T> {
    /// Nothing was sent or received. A [`Status`](crate::Status) in here means nothing.
    Cancelled(T),
    /// It was too late, and the operation has ended as usual.
    Completed(T),
}

impl<T> Cancellation<T> {
    pub(super) fn new(buffers: T, is_cancelled: bool) -> Self {
        if is_cancelled { Self::Cancelled(buffers) } else { Self::Completed(buffers) }
    }
}

impl<T: 'static> Request<T> {
    /// `finish` owns the buffers, whose memory must not move with it. If the request is dropped early, `finish` is
    /// dropped under the engine's lock, so it must hold nothing whose `Drop` calls the engine.
    pub(crate) fn new(
        engine: &Arc<Engine>,
        raw: engine::Request,
        finish: impl FnOnce(Status) -> T + Send + 'static,
    ) -> Self {
        let (on_drop, patience) = Default::default();
        Self { engine: engine.clone(), raw, buffers: Some(Box::new(finish)), on_drop, patience }
    }

    /// For an operation without buffers.
    pub(super) fn cancelled_by_drop(mut self) -> Self {
        self.on_drop = OnDrop::Cancel;
        self
    }

    /// Makes a drop give the message back.
    ///
    /// # Safety
    /// `returnable` came with this request's receive.
    pub(super) unsafe fn returnable(mut self, returnable: Returnable) -> Self {
        self.on_drop = OnDrop::GiveBack(returnable);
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

    /// Withdraws a send, a receive or a probe that nothing has matched yet, and waits for the operation to end either way.
    ///
    /// A short send has left already, and the other operations cannot be withdrawn.
    pub fn cancel(mut self) -> Result<Cancellation<T>> {
        profiled!("Request::cancel", None, self.cancel());
        message::cancel(&self.engine, &self.raw);
        let outcome = self.raw.wait(&self.engine);
        let is_cancelled = outcome.status.cancelled;
        self.conclude(outcome).map(|buffers| Cancellation::new(buffers, is_cancelled))
    }

    fn conclude(&mut self, outcome: engine::Outcome) -> Result<T> {
        self.on_drop = OnDrop::RunOn;
        let status = outcome.into_result()?;
        Ok(self.buffers.take().expect("a request is not polled after it has ended").into_result(status))
    }
}

impl<T: 'static> Future for Request<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let outcome = match &self.raw {
            engine::Request::Done(status) => (*status).into(),
            engine::Request::Pending(completion) => {
                std::task::ready!(self.engine.poll_with(completion, &self.patience, context))
            }
        };
        Poll::Ready(self.conclude(outcome))
    }
}

impl<T> Sealed for Request<T> {
    fn state(&self) -> State<'_> {
        State::of(&self.engine, &self.raw)
    }
}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        let Some(buffers) = self.buffers.take() else { return };
        match (std::mem::take(&mut self.on_drop), &self.raw) {
            // SAFETY: it came with this receive, whose buffer `buffers` owns.
            (OnDrop::GiveBack(returnable), raw) => unsafe { returnable.give_back(&self.engine, raw, buffers) },
            (OnDrop::Cancel, raw) => message::cancel(&self.engine, raw),
            (OnDrop::RunOn, engine::Request::Pending(completion)) => self.engine.keep(completion, buffers),
            (OnDrop::RunOn, engine::Request::Done(_)) => {}
        }
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("done", &self.raw.is_done()).finish()
    }
}
