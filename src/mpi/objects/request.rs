//! Requests.
//!
//! A request has one owner, so it has no reference count. Each thread keeps a few spare objects, and a send that is
//! complete at once shares one static object. So the usual request costs no allocation and no atomic operation.

use std::{
    cell::{Cell, UnsafeCell},
    collections::VecDeque,
    sync::{
        Mutex,
        atomic::{AtomicU8, Ordering},
    },
};

pub use crate::engine::Request as Started;
use crate::{
    Rank,
    engine::{Completion, Engine, Outcome},
    message,
};

use super::errhandler::Origin;
use crate::mpi::{calls::partitioned::Partitioned, lifecycle, prelude::*};

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Send,
    Receive,
    Collective,
    OneSided,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Null, or persistent and not started.
    Inactive,
    Pending,
    Done,
}

pub struct RequestObject {
    origin: Origin,
    work: Work,
}

type Starter = dyn Fn(&Engine) -> Result<Started>;

enum Work {
    Once(Class, Started),
    /// A receive from this rank. The engine finishes the completion where it lies, so the object must outlast that.
    Posted(Rank, Completion),
    Persistent(Class, Box<Starter>, Round),
    Partitioned(Box<Partitioned>),
    Compound(Compound),
    Generalized(Generalized),
}

/// The running round of a persistent request.
#[derive(Default)]
pub struct Round(UnsafeCell<Option<Started>>);

impl Round {
    #[inline(always)]
    pub fn get(&self) -> Option<&Started> {
        // SAFETY: only a start or a completion writes it, and the program lets neither overlap another use.
        unsafe { (*self.0.get()).as_ref() }
    }

    #[inline(always)]
    pub fn set(&self, round: Option<Started>) {
        // SAFETY: as in `get`, and no caller holds a reference from there across this call.
        unsafe { *self.0.get() = round };
    }
}

/// Several messages that complete as one request, with the status of the receive.
pub struct Compound {
    pub receive: Option<Started>,
    pub sends: Vec<Started>,
}

/// A request whose operation is the program's own.
pub struct Generalized {
    query: Option<GrequestQueryFunction>,
    free: Option<GrequestFreeFunction>,
    cancel: Option<GrequestCancelFunction>,
    extra_state: Opaque,
    /// `COMPLETE` and `ABANDONED`. Whoever sets the second one ends the request. All accesses pair with each other.
    events: AtomicU8,
}

const COMPLETE: u8 = 1;
const ABANDONED: u8 = 2;

impl Generalized {
    pub fn new(
        query: Callback<GrequestQueryFunction>,
        free: Callback<GrequestFreeFunction>,
        cancel: Callback<GrequestCancelFunction>,
        extra_state: Opaque,
    ) -> Self {
        Self {
            query: query.function(),
            free: free.function(),
            cancel: cancel.function(),
            extra_state,
            events: AtomicU8::new(0),
        }
    }

    fn is_complete(&self) -> bool {
        self.events.load(Ordering::Acquire) & COMPLETE != 0
    }

    fn query(&self, out: Out<Status>) -> Result {
        let mut status = Status::EMPTY;
        // SAFETY: the program gave this function for this request, and the status is a local.
        let code = self.query.map_or(0, |query| unsafe { query(self.extra_state, Out::to(&mut status)) });
        out.report(status).and(Failure::from_callback(code, "the query callback"))
    }

    fn cancel(&self) -> Result {
        // SAFETY: the program gave this function for this request.
        let code = self.cancel.map_or(0, |cancel| unsafe { cancel(self.extra_state, self.is_complete().into()) });
        Failure::from_callback(code, "the cancel callback")
    }

    fn free(&self) -> Result {
        // SAFETY: the program gave this function for this request.
        Failure::from_callback(self.free.map_or(0, |free| unsafe { free(self.extra_state) }), "the free callback")
    }
}

/// Reports how an operation ended.
#[inline(always)]
pub fn conclude(outcome: Outcome, class: Class, status: Out<Status>) -> Result {
    if status.optional().is_some() {
        let cancelled = outcome.status.cancelled;
        let mut filled = if class == Class::Receive && !cancelled { outcome.status.into() } else { Status::EMPTY };
        filled.cancelled = cancelled.into();
        status.report(filled)?;
    }
    outcome.error.map_or(Ok(()), |error| Err(error.into()))
}

#[inline(always)]
fn report(started: &Started, class: Class, status: Out<Status>) -> Result {
    conclude(started.outcome().unwrap_or_default(), class, status)
}

#[inline(always)]
fn report_receive(completion: &Completion, status: Out<Status>) -> Result {
    conclude(completion.outcome().unwrap_or_default(), Class::Receive, status)
}

#[inline(always)]
pub fn phase(is_done: bool) -> Phase {
    if is_done { Phase::Done } else { Phase::Pending }
}

impl Kind for RequestObject {
    const NAME: &str = "request";
    const CLASS: i32 = MPI_ERR_REQUEST;
    const NULL: Request = MPI_REQUEST_NULL;
}

impl RequestObject {
    #[inline(always)]
    fn phase(&self) -> Phase {
        match &self.work {
            Work::Once(_, started) => phase(started.is_done()),
            Work::Posted(_, completion) => phase(completion.is_done()),
            Work::Partitioned(partitioned) => partitioned.phase(),
            Work::Persistent(.., round) => round.get().map_or(Phase::Inactive, |round| phase(round.is_done())),
            _ => phase(self.is_other_done()),
        }
    }

    #[inline(never)]
    fn is_other_done(&self) -> bool {
        match &self.work {
            // The newest send is the likeliest to be pending, which ends the search.
            Work::Compound(parts) => parts.receive.iter().chain(parts.sends.iter().rev()).all(Started::is_done),
            Work::Generalized(generalized) => generalized.is_complete(),
            _ => false,
        }
    }

    /// The result of a request that is not pending.
    #[inline(never)]
    fn peek(&self, status: Out<Status>) -> Result {
        match &self.work {
            _ if self.phase() == Phase::Inactive => MPI_REQUEST_NULL.peek(status),
            Work::Once(class, started) => report(started, *class, status),
            Work::Posted(_, completion) => report_receive(completion, status),
            Work::Persistent(class, _, round) => round.get().map_or(Ok(()), |round| report(round, *class, status)),
            Work::Partitioned(partitioned) => partitioned.report(status),
            Work::Compound(Compound { receive, sends }) => {
                let received = receive
                    .as_ref()
                    .map_or_else(|| status.report(Status::EMPTY), |receive| report(receive, Class::Receive, status));
                sends.iter().fold(received, |result, send| result.and(report(send, Class::Send, MPI_STATUS_IGNORE)))
            }
            Work::Generalized(generalized) => generalized.query(status),
        }
    }

    #[inline(always)]
    pub fn start(&self) -> Result {
        match &self.work {
            Work::Partitioned(partitioned) => partitioned.start(),
            Work::Persistent(_, start, round) => {
                ensure!(
                    round.get().is_none(),
                    MPI_ERR_REQUEST,
                    "the request is active: complete it before the next start"
                );
                round.set(Some(start(lifecycle::engine()?)?));
                Ok(())
            }
            _ => Err(failure!(MPI_ERR_REQUEST, "only a persistent request can be started")),
        }
    }

    pub fn cancel(&self) -> Result {
        let cancel = |started: &Started| {
            // The thread that waits may end the request as soon as it is cancelled.
            message::cancel(lifecycle::engine()?, &started.clone());
            Ok(())
        };
        match &self.work {
            Work::Once(Class::Collective, _) | Work::Persistent(Class::Collective, ..) => Err(failure!(
                MPI_ERR_REQUEST,
                "a collective cannot be cancelled; it may be freed, and then runs to its end"
            )),
            Work::Partitioned(_) => Err(failure!(MPI_ERR_REQUEST, "a partitioned request cannot be cancelled")),
            Work::Once(Class::OneSided, _) | Work::Compound(_) => Ok(()),
            Work::Once(_, started) => cancel(started),
            Work::Posted(_, completion) => {
                let completion = std::ptr::from_ref(completion);
                lifecycle::engine().map(|engine| message::direct::cancel(engine, completion))
            }
            Work::Persistent(.., round) => round.get().map_or(Ok(()), cancel),
            Work::Generalized(generalized) => generalized.cancel(),
        }
    }

    #[inline(always)]
    pub fn partitioned(&self) -> Result<&Partitioned> {
        match &self.work {
            Work::Partitioned(partitioned) => Ok(partitioned),
            _ => Err(failure!(MPI_ERR_REQUEST, "the request is not partitioned")),
        }
    }
}

/// Stands for every send or one-sided operation that was complete at once.
static COMPLETE_AT_ONCE: Constant =
    Constant(Object::new(RequestObject { origin: Origin::NONE, work: Work::Once(Class::Send, Started::DONE) }));

struct Constant(Object<RequestObject>);

// SAFETY: the one value of this type holds no cell and no closure.
unsafe impl Sync for Constant {}

/// How many ended requests a thread keeps for reuse.
const SPARES: usize = 256;

thread_local! {
    /// Boxed, because a handle is the address.
    #[allow(clippy::vec_box)]
    static SPARE: Cell<Vec<Box<Object<RequestObject>>>> = const { Cell::new(Vec::new()) };
}

/// Runs `change` on this thread's spare requests, unless the thread is ending.
#[inline(always)]
fn with_spares<R>(change: impl FnOnce(&mut Vec<Box<Object<RequestObject>>>) -> R) -> Option<R> {
    // SAFETY: the list is this thread's, and no `change` comes back here.
    SPARE.try_with(|spare| change(unsafe { &mut *spare.as_ptr() })).ok()
}

/// Keeps an ended request, which holds nothing to drop, for reuse.
#[inline(always)]
fn spare(object: Box<Object<RequestObject>>) {
    with_spares(|spares| spares.extend((spares.len() < SPARES).then_some(object)));
}

/// Receives that were freed while pending, in the order in which they are looked at again.
static ORPHANS: Mutex<VecDeque<Request>> = Mutex::new(VecDeque::new());

/// Keeps a freed receive until it is done. Each one pays for a look at two others, so those that are done do not pile up.
#[cold]
fn adopt_orphan(request: Request) {
    let mut orphans = crate::mpi::handle::lock(&ORPHANS);
    for _ in 0..2 {
        match orphans.pop_front() {
            Some(orphan) if orphan.phase() == Phase::Pending => orphans.push_back(orphan),
            Some(orphan) => orphan.recycle(),
            None => break,
        }
    }
    orphans.push_back(request);
}

#[cold]
fn blank() -> Box<Object<RequestObject>> {
    Box::new(Object::new(RequestObject { origin: Origin::NONE, work: Work::Once(Class::Send, Started::DONE) }))
}

impl Request {
    #[inline(always)]
    fn make(origin: Origin, work: impl FnOnce() -> Work) -> Self {
        let mut object = with_spares(Vec::pop).flatten().unwrap_or_else(blank);
        object.origin = origin;
        // Made last, so that it is written straight into its place. A spare holds nothing to drop.
        std::mem::forget(std::mem::replace(&mut object.work, work()));
        Self::of_box(object)
    }

    #[inline(always)]
    pub fn once(origin: Origin, class: Class, started: Started) -> Self {
        match (class, started) {
            (Class::Send | Class::OneSided, Started::Done(_)) => Self::of_static(&COMPLETE_AT_ONCE.0),
            (_, Started::Done(status)) => Self::make(origin, || Work::Once(class, Started::Done(status))),
            (_, Started::Pending(completion)) => Self::make(origin, || Work::Once(class, Started::Pending(completion))),
        }
    }

    /// A receive from `peer`, if `post` hands its completion to the engine.
    #[inline(always)]
    pub fn posted(origin: Origin, peer: Rank, post: impl FnOnce(&Completion) -> bool) -> Option<Self> {
        let request = Self::make(origin, || Work::Posted(peer, Completion::default()));
        if matches!(request.get(), Ok(RequestObject { work: Work::Posted(_, completion), .. }) if post(completion)) {
            return Some(request);
        }
        request.recycle();
        None
    }

    /// The sender of a request that [`Request::posted`] has made.
    #[inline(always)]
    pub fn sender(self) -> Option<Rank> {
        if let Work::Posted(peer, _) = self.get().ok()?.work { Some(peer) } else { None }
    }

    #[inline(always)]
    pub fn collective(origin: Origin, started: Started) -> Self {
        Self::once(origin, Class::Collective, started)
    }

    pub fn persistent(origin: Origin, class: Class, start: impl Fn(&Engine) -> Result<Started> + 'static) -> Self {
        Self::make(origin, || Work::Persistent(class, Box::new(start), Round::default()))
    }

    pub fn partitioned(origin: Origin, partitioned: Partitioned) -> Self {
        Self::make(origin, || Work::Partitioned(Box::new(partitioned)))
    }

    pub fn compound(origin: Origin, parts: Compound) -> Self {
        Self::make(origin, || Work::Compound(parts))
    }

    pub fn generalized(generalized: Generalized) -> Self {
        Self::make(Origin::NONE, || Work::Generalized(generalized))
    }

    /// Refuses a handle that is neither valid nor null.
    #[inline(always)]
    pub fn check(self) -> Result {
        if self == MPI_REQUEST_NULL { Ok(()) } else { self.get().map(drop) }
    }

    /// Runs `work`, whose failure goes to the handler of the object that the request came from.
    #[inline(always)]
    pub fn with<R>(self, work: impl FnOnce(&RequestObject) -> Result<R>) -> Result<R> {
        let object = self.get()?;
        let origin = object.origin;
        work(object).map_err(|failure| failure.on(Scope::Origin(origin)))
    }

    /// Makes no progress, and does not call the engine.
    #[inline(always)]
    pub fn phase(self) -> Phase {
        match (!self.is_constant()).then(|| self.get()) {
            Some(Ok(object)) => object.phase(),
            _ => Phase::Inactive,
        }
    }

    /// Gives the result of a request that is not pending, and leaves it as it is.
    pub fn peek(self, status: Out<Status>) -> Result {
        match self == MPI_REQUEST_NULL {
            true => status.optional().map_or(Ok(()), |status| status.set(Status::EMPTY)),
            false => self.with(|object| object.peek(status)),
        }
    }

    /// Ends the request. The program does not use the handle again.
    #[inline(always)]
    fn recycle(self) {
        if self == Self::of_static(&COMPLETE_AT_ONCE.0) {
            return;
        }
        // SAFETY: every other request came from `make`, and each caller has given up the handle.
        let mut object = unsafe { self.into_box() };
        match &mut object.work {
            Work::Once(_, started) => *started = Started::DONE,
            other => *other = Work::Once(Class::Send, Started::DONE),
        }
        spare(object);
    }

    /// Ends the request, also if the free callback of a generalized one throws.
    fn end(self) -> Result {
        struct Recycle(Request);

        impl Drop for Recycle {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.recycle();
            }
        }

        let (object, _recycle) = (self.get()?, Recycle(self));
        if let Work::Generalized(generalized) = &object.work { generalized.free() } else { Ok(()) }
    }

    pub fn mark_complete(self) -> Result {
        let Work::Generalized(generalized) = &self.get()?.work else {
            return Err(failure!(MPI_ERR_REQUEST, "the request did not come from MPI_Grequest_start"));
        };
        if generalized.events.fetch_or(COMPLETE, Ordering::AcqRel) == ABANDONED { self.end() } else { Ok(()) }
    }
}

impl InOut<Request> {
    /// Completes one of the usual requests if it has succeeded, and gives its status. Any other stays as it is.
    #[inline(always)]
    pub fn complete_usual(self) -> Option<Status> {
        let handle = self.get().ok().filter(|handle| !handle.is_constant())?;
        let status = match &handle.get().ok()?.work {
            _ if handle == Request::of_static(&COMPLETE_AT_ONCE.0) => Status::EMPTY,
            Work::Posted(_, completion) => {
                let status = completion.success().filter(|status| !status.cancelled)?;
                // SAFETY: the request came from `make`, and the program's handle is cleared below.
                spare(unsafe { handle.into_box() });
                status.into()
            }
            _ => return None,
        };
        self.set(MPI_REQUEST_NULL).ok().map(|()| status)
    }

    /// Gives the result of a request that is not pending. It becomes inactive if it is persistent, and otherwise null.
    #[inline(always)]
    pub fn complete(self, status: Out<Status>) -> Result {
        if let Some(usual) = self.complete_usual() {
            return status.report(usual);
        }
        let handle = self.get()?;
        if handle == MPI_REQUEST_NULL {
            return handle.peek(status);
        }
        let object = handle.get()?;
        let origin = object.origin;
        let result = match &object.work {
            Work::Once(class, started) => {
                let result = report(started, *class, status);
                handle.recycle();
                self.set(MPI_REQUEST_NULL).and(result)
            }
            Work::Partitioned(partitioned) => partitioned.complete(status),
            Work::Persistent(class, _, round) => {
                let result = round.get().map_or_else(|| object.peek(status), |round| report(round, *class, status));
                round.set(None);
                result
            }
            // The handle is cleared before the free callback runs, which may release the memory that holds it.
            _ => object.peek(status).and(self.set(MPI_REQUEST_NULL)).and(handle.end()),
        };
        result.map_err(|failure| failure.on(Scope::Origin(origin)))
    }

    /// Gives up a request in any phase.
    #[inline(always)]
    pub fn abandon(self) -> Result {
        let handle = self.get()?;
        let is_last = match &handle.get()?.work {
            Work::Generalized(generalized) => generalized.events.fetch_or(ABANDONED, Ordering::AcqRel) == COMPLETE,
            Work::Posted(_, completion) if !completion.is_done() => {
                adopt_orphan(handle);
                false
            }
            _ => true,
        };
        self.set(MPI_REQUEST_NULL)?;
        if is_last { handle.end() } else { Ok(()) }
    }
}
