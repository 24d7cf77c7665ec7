//! Requests.
//!
//! A request has one owner, so its reference count is not used. Each thread keeps a few vacant slots of the table, and all
//! sends that are complete at once share one handle. So the usual request costs no allocation and no atomic update.

#![allow(unsafe_code)]

use std::{cell::Cell, collections::VecDeque, sync::Mutex};

use super::{
    file_request::FileRequest,
    generalized::Generalized,
    kind::{Kind, kind},
    outcome::{Class, Phase, Round, conclude, phase},
    partitioned::Partitioned,
};
pub use crate::engine::Request as Started;
use crate::{
    Rank,
    engine::{Completion, Engine},
    message,
    mpi::{
        failure::cold,
        prelude::*,
        process,
        table::{Holder, Slot, Vacant},
    },
};

pub struct RequestObject {
    origin: Origin,
    work: Work,
}

type Starter = dyn Fn(&Engine) -> Result<Started>;

enum Work {
    Once(Class, Started),
    /// A receive from this rank. The engine holds the address of the completion, so the object must live until it is done.
    Posted(Rank, Completion),
    Persistent(Class, Box<Starter>, Round),
    Partitioned(Box<Partitioned>),
    Compound(Compound),
    Generalized(Generalized),
    File(Box<FileRequest>),
}

/// Several messages that complete as one request, with the status of the receive.
pub struct Compound {
    pub receive: Option<Started>,
    pub sends: Vec<Started>,
}

#[inline(always)]
fn report(started: &Started, class: Class, status: Out<Status>) -> Result {
    conclude(started.outcome().unwrap_or_default(), class, status)
}

#[inline(always)]
fn report_receive(completion: &Completion, status: Out<Status>) -> Result {
    conclude(completion.outcome().unwrap_or_default(), Class::Receive, status)
}

#[cold]
fn already_freed() -> Failure {
    failure!(MPI_ERR_REQUEST, "the generalized request has been freed, and can only be completed")
}

impl Kind for RequestKind {
    kind!(RequestObject, "request", MPI_ERR_REQUEST, MPI_REQUEST_NULL, RequestKind);
    const PREDEFINED_FIRST: bool = false;

    #[inline(always)]
    fn predefined(handle: Request) -> Option<&'static RequestObject> {
        static DONE: Constant =
            Constant(RequestObject { origin: Origin::NONE, work: Work::Once(Class::Send, Started::DONE) });
        (handle == COMPLETE_AT_ONCE).then_some(&DONE.0)
    }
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
            // A wait on a freed request must go on to report that, and not block.
            Work::Generalized(generalized) => generalized.is_complete() || generalized.is_abandoned(),
            Work::File(access) => access.is_done(),
            _ => false,
        }
    }

    /// The result of a request that is not pending.
    #[inline(never)]
    fn peek(&self, status: Out<Status>) -> Result {
        match &self.work {
            _ if self.phase() == Phase::Inactive => status.report_empty(),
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
            Work::Generalized(generalized) if generalized.is_abandoned() => Err(already_freed()),
            Work::Generalized(generalized) => generalized.query(status),
            Work::File(access) => access.report(status),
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
                round.set(Some(start(process::engine()?)?));
                Ok(())
            }
            _ => Err(failure!(MPI_ERR_REQUEST, "only a persistent request can be started")),
        }
    }

    pub fn cancel(&self) -> Result {
        let cancel = |started: &Started| {
            // The thread that waits may end the request as soon as it is cancelled.
            message::cancel(process::engine()?, &started.clone());
            Ok(())
        };
        match &self.work {
            Work::Once(Class::Collective, _) | Work::Persistent(Class::Collective, ..) => Err(failure!(
                MPI_ERR_REQUEST,
                "a collective cannot be cancelled; it may be freed, and then runs to its end"
            )),
            Work::Partitioned(_) => Err(failure!(MPI_ERR_REQUEST, "a partitioned request cannot be cancelled")),
            Work::Once(Class::OneSided, _) | Work::Compound(_) | Work::File(_) => Ok(()),
            Work::Once(_, started) => cancel(started),
            Work::Posted(_, completion) => {
                let completion = std::ptr::from_ref(completion);
                process::engine().map(|engine| message::direct::cancel(engine, completion))
            }
            Work::Persistent(.., round) => round.get().map_or(Ok(()), cancel),
            Work::Generalized(generalized) if generalized.is_abandoned() => Err(already_freed()),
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

/// The handle of every send or one-sided operation that was complete at once. It is an arbitrary constant above the
/// range that the standard reserves. `abi/peers/front.h` knows it.
const COMPLETE_AT_ONCE: Request = Request::at(0x3c0_11e7);

struct Constant(RequestObject);

// SAFETY: the one value of this type holds no cell and no closure.
unsafe impl Sync for Constant {}

/// How many vacant slots a thread keeps for reuse.
const SPARES: usize = 1024;

struct Spares(Cell<Vec<Vacant<RequestObject>>>);

impl Drop for Spares {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|slot| RequestKind::table().recycle(slot));
    }
}

thread_local! {
    static SPARE: Spares = const { Spares(Cell::new(Vec::new())) };
}

/// Runs `change` on this thread's vacant slots, unless the thread is ending.
#[inline(always)]
fn with_spares<R>(change: impl FnOnce(&mut Vec<Vacant<RequestObject>>) -> R) -> Option<R> {
    // SAFETY: the list is this thread's, and no `change` comes back here.
    SPARE.try_with(|spares| change(unsafe { &mut *spares.0.as_ptr() })).ok()
}

/// Keeps a slot for this thread, or returns it to the table if the thread has enough.
#[inline(always)]
fn spare(slot: Vacant<RequestObject>) {
    let mut slot = Some(slot);
    with_spares(|spares| spares.extend(slot.take_if(|_| spares.len() < SPARES)));
    if let Some(slot) = slot {
        cold(move || RequestKind::table().recycle(slot));
    }
}

/// Receives that were freed while pending, in the order in which they are checked again.
static ORPHANS: Mutex<VecDeque<Request>> = Mutex::new(VecDeque::new());

/// Keeps a freed receive until it is done, under a handle that the program does not have. Each call also checks two
/// earlier ones, so that those that are done do not pile up.
#[cold]
fn adopt_orphan(slot: &Slot<RequestObject>) {
    let mut orphans = lock(&ORPHANS);
    for _ in 0..2 {
        match orphans.pop_front() {
            Some(orphan) if orphan.phase() == Phase::Pending => orphans.push_back(orphan),
            Some(orphan) => orphan.recycle(),
            None => break,
        }
    }
    slot.hide();
    orphans.push_back(Request::of(slot));
}

impl Request {
    #[inline(always)]
    fn insert(origin: Origin, work: impl FnOnce() -> Work) -> &'static Slot<RequestObject> {
        let slot = with_spares(Vec::pop).flatten().unwrap_or_else(|| cold(|| RequestKind::table().reserve()));
        slot.fill(Holder::Program, || RequestObject { origin, work: work() })
    }

    #[inline(always)]
    fn make(origin: Origin, work: impl FnOnce() -> Work) -> Self {
        Self::of(Self::insert(origin, work))
    }

    #[inline(always)]
    pub fn once(origin: Origin, class: Class, started: Started) -> Self {
        match (class, started) {
            (Class::Send | Class::OneSided, Started::Done(_)) => COMPLETE_AT_ONCE,
            (_, Started::Done(status)) => Self::make(origin, || Work::Once(class, Started::Done(status))),
            (_, Started::Pending(completion)) => Self::make(origin, || Work::Once(class, Started::Pending(completion))),
        }
    }

    /// A receive from `peer`, if `post` hands its completion to the engine.
    #[inline(always)]
    pub fn posted(origin: Origin, peer: Rank, post: impl FnOnce(&Completion) -> bool) -> Option<Self> {
        let slot = Self::insert(origin, || Work::Posted(peer, Completion::default()));
        let request = Self::of(slot);
        if matches!(&slot.value().work, Work::Posted(_, completion) if post(completion)) {
            return Some(request);
        }
        request.recycle();
        None
    }

    /// The sender of a request that [`Request::posted`] has made.
    #[inline(always)]
    pub fn sender(self) -> Option<Rank> {
        if let Work::Posted(peer, _) = self.slot()?.value().work { Some(peer) } else { None }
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

    pub fn file(origin: Origin, access: FileRequest) -> Self {
        Self::make(origin, || Work::File(Box::new(access)))
    }

    pub fn generalized(generalized: Generalized) -> Self {
        Self::make(Origin::NONE, || Work::Generalized(generalized))
    }

    /// Refuses a handle that is neither valid nor null.
    #[inline(always)]
    pub fn check(self) -> Result {
        if self == MPI_REQUEST_NULL || self == COMPLETE_AT_ONCE { Ok(()) } else { self.get().map(drop) }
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
        match self.slot() {
            Some(slot) => slot.value().phase(),
            None if self == COMPLETE_AT_ONCE => Phase::Done,
            None => Phase::Inactive,
        }
    }

    /// Gives the result of a request that is not pending, and leaves it as it is.
    pub fn peek(self, status: Out<Status>) -> Result {
        match self == MPI_REQUEST_NULL {
            true => status.report_empty(),
            false => self.with(|object| object.peek(status)),
        }
    }

    /// Ends the request. The program does not use the handle again.
    #[inline(always)]
    fn recycle(self) {
        if let Some(slot) = self.slot() {
            // SAFETY: each caller has given up the handle, and is done with the object.
            spare(unsafe { slot.remove() });
        }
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
        if generalized.complete() { self.end() } else { Ok(()) }
    }
}

impl InOut<Request> {
    /// The fast path of completion. Ends a send that was complete at once, or a posted receive that has succeeded, and
    /// returns its status. Any other request stays as it is.
    #[inline(always)]
    pub fn complete_usual(self) -> Option<Status> {
        let handle = self.get().ok()?;
        let status = if handle == COMPLETE_AT_ONCE {
            Status::EMPTY
        } else {
            let slot = handle.slot()?;
            let Work::Posted(_, completion) = &slot.value().work else { return None };
            let status = completion.success().filter(|status| !status.cancelled)?;
            // SAFETY: the program's handle is cleared below. A completion that has succeeded holds nothing to drop.
            spare(unsafe { slot.forget() });
            status.into()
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
            Work::Generalized(generalized) if generalized.is_abandoned() => Err(already_freed()),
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
            Work::Generalized(generalized) if generalized.is_abandoned() => return Err(already_freed()),
            Work::Generalized(generalized) => generalized.abandon(),
            Work::Posted(_, completion) if !completion.is_done() => {
                handle.slot().inspect(|slot| adopt_orphan(slot));
                false
            }
            _ => true,
        };
        self.set(MPI_REQUEST_NULL)?;
        if is_last { handle.end() } else { Ok(()) }
    }
}
