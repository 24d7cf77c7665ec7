//! Nonblocking operations on borrowed buffers.
//!
//! The scope lists every operation that it starts, and does not end before they all have. So soundness depends on no
//! handle's `Drop`.

#![allow(unsafe_code)]

use super::{
    Buffer, BufferMut, Collective, Communicator, Data, Sender, Status,
    message::Lent,
    pending::sealed::{Sealed, State},
    request::Cancellation,
};
use crate::{
    Result,
    engine::{self, Completion, Engine},
    message,
    profile::profiled,
};
use smallvec::SmallVec;
use std::{
    fmt,
    marker::PhantomData,
    mem::{self, ManuallyDrop, MaybeUninit},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

type Started = SmallVec<[Arc<Completion>; 8]>;

impl Communicator {
    /// Runs `work` with a [`Scope`], whose operations borrow their buffers, and then waits for all of them.
    ///
    /// The result is that of `work`, or else the first error of an operation that nobody has waited for.
    ///
    /// If `work` fails or panics, its messages are cancelled first. A collective cannot be, and needs the other ranks. If
    /// the operations have not ended after `stall_seconds`, the job is aborted, since their buffers must not be freed.
    ///
    /// ```
    /// let world = partita::init()?;
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let mut line = [0.0, 1.0, 2.0, 3.0];
    /// let (ghost, own) = line.split_at_mut(1);
    /// let sum: f64 = world.scope(|scope| {
    ///     scope.receive(ghost, previous, 0)?;
    ///     scope.send(&own[2..], next, 0)?;
    ///     Ok(own.iter().sum())
    /// })?;
    /// assert_eq!((line[0], sum), (3.0, 6.0));
    /// # world.finalize()?;
    /// # Ok::<(), partita::Error>(())
    /// ```
    pub fn scope<'env, R>(
        &'env self,
        work: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        let scope = Scope { communicator: self, started: Mutex::default(), lifetimes: PhantomData };
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&scope)));
        let ended = scope.end(matches!(outcome, Ok(Ok(_))));
        outcome.unwrap_or_else(|panic| resume_unwind(panic)).and_then(|result| ended.map(|()| result))
    }
}

/// Starts operations on borrowed buffers, which stay borrowed until [`Communicator::scope`] returns.
///
/// Threads may share it. Each call gives a [`Scoped`], which may be dropped.
pub struct Scope<'scope, 'env: 'scope> {
    communicator: &'env Communicator,
    /// The operations that are running, or whose error nobody has seen. It is never held during a call of the engine.
    started: Mutex<Started>,
    /// Neither may shrink, or an operation could borrow something that ends before the scope does.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a send.
    pub fn send<T: Data, B>(&'scope self, data: B, to: usize, tag: i32) -> Result<Scoped<'scope, B>>
    where
        B: Buffer<T> + 'scope,
    {
        profiled!("Scope::send", None, self.send(data, to, tag));
        // SAFETY: `lend` keeps the buffer until the operation has ended.
        self.lend(data, |_, _| (), |data| unsafe { self.communicator.post_send(&data.source()?, to, tag) })
    }

    /// Starts a receive into the start of `buffer`.
    pub fn receive<T: Data, B>(
        &'scope self,
        buffer: B,
        from: impl Sender,
        tag: impl Into<Option<i32>>,
    ) -> Result<Scoped<'scope, (B, Status)>>
    where
        B: BufferMut<T> + 'scope,
    {
        profiled!("Scope::receive", None, self.receive(buffer, from, tag));
        let (from, tag, unknown) = (from.rank(), tag.into(), Status::new(engine::Status::default()));
        self.lend(
            (buffer, unknown),
            |(_, status), ended| *status = Status::new(ended),
            // SAFETY: `lend` keeps the buffer until the operation has ended.
            |(buffer, _)| unsafe { self.communicator.post_receive(buffer.sink()?, from, tag) },
        )
    }

    /// Starts a collective in place, as [`Communicator::collective`] runs it.
    pub fn collective<T: Data, B>(&'scope self, collective: &Collective<'_, T>, data: B) -> Result<Scoped<'scope, B>>
    where
        B: BufferMut<T> + 'scope,
    {
        profiled!("Scope::collective", None, self.collective(collective, data));
        self.lend(
            data,
            |_, _| (),
            |data| {
                let call = collective.in_place(self.communicator, data.sink()?)?;
                // SAFETY: `lend` keeps the buffer until the operation has ended.
                unsafe { self.communicator.raw().collectives().start(&call) }
            },
        )
    }

    /// Starts a collective out of place, as [`Communicator::collective_into`] runs it.
    pub fn collective_into<T: Data, I, O>(
        &'scope self,
        collective: &Collective<'_, T>,
        input: I,
        output: O,
    ) -> Result<Scoped<'scope, (I, O)>>
    where
        I: Buffer<T> + 'scope,
        O: BufferMut<T> + 'scope,
    {
        profiled!("Scope::collective_into", None, self.collective_into(collective, input, output));
        // SAFETY: `lend` keeps the buffers until the operation has ended, and the output is borrowed alone.
        self.lend(
            (input, output),
            |_, _| (),
            |(input, output)| unsafe {
                let call = collective.out_of_place(self.communicator, input.source()?, output.sink()?)?;
                self.communicator.raw().collectives().start(&call)
            },
        )
    }

    /// Starts an operation on `buffers`, which nobody can reach until it has ended.
    fn lend<B: 'scope>(
        &'scope self,
        buffers: B,
        finish: fn(&mut B, engine::Status),
        start: impl FnOnce(&mut B) -> Result<engine::Request>,
    ) -> Result<Scoped<'scope, B>> {
        let mut buffers = Parked(MaybeUninit::new(buffers));
        // SAFETY: it has just been filled.
        let raw = start(unsafe { buffers.0.assume_init_mut() })?;
        self.adopt(&raw);
        Ok(Scoped { engine: self.communicator.raw().engine(), started: &self.started, raw, buffers, finish })
    }

    /// Makes the scope outlast an operation.
    pub(super) fn adopt(&self, request: &engine::Request) {
        if let engine::Request::Pending(completion) = request {
            let mut started = lock(&self.started);
            if started.len() == started.capacity() {
                started.retain(|earlier| earlier.success().is_none());
                let len = started.len();
                started.reserve(len);
            }
            started.push(completion.clone());
        }
    }

    fn end(&self, has_succeeded: bool) -> Result<()> {
        profiled!("Communicator::scope", None, self.end(has_succeeded));
        let (started, comm) = (mem::take(&mut *lock(&self.started)), self.communicator.raw());
        let lent = Lent(comm.job());
        if !has_succeeded {
            self.give_up(&started);
        }
        let outcomes = started.iter().map(|completion| comm.engine().wait(completion).error.map_or(Ok(()), Err));
        lent.end(outcomes.fold(Ok(()), Result::and))
    }

    /// Ends the operations without their peers' programs if it can, since those may be waiting for this rank.
    #[cold]
    fn give_up(&self, started: &Started) {
        let (engine, job) = (self.communicator.raw().engine(), self.communicator.raw().job());
        started.iter().for_each(|it| message::cancel(engine, &engine::Request::Pending(it.clone())));
        let (since, limit) = (engine.now(), engine.settings().stall_seconds);
        let have_ended = || started.iter().all(|completion| completion.is_done());
        engine.wait_until(|| have_ended() || limit > 0.0 && (engine.now() - since).as_secs_f64() > limit);
        if !have_ended() {
            job.abort(101, "a scope failed or panicked, and the other ranks have not finished what borrows its buffers")
        }
    }
}

fn lock(started: &Mutex<Started>) -> MutexGuard<'_, Started> {
    started.lock().unwrap_or_else(PoisonError::into_inner)
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("communicator", self.communicator).finish_non_exhaustive()
    }
}

/// References whose memory an operation uses. Moving a bare `&mut` would claim that nothing else does.
struct Parked<B>(MaybeUninit<B>);

impl<B> Parked<B> {
    fn into_inner(self) -> B {
        // SAFETY: it is always filled, and is not dropped.
        unsafe { ManuallyDrop::new(self).0.assume_init_read() }
    }
}

impl<B> Drop for Parked<B> {
    fn drop(&mut self) {
        // SAFETY: it is always filled. Dropping a borrow does not touch what it borrows.
        unsafe { self.0.assume_init_drop() }
    }
}

/// An operation of a [`Scope`]. Waiting for it gives its buffers back before the scope ends.
pub struct Scoped<'scope, B> {
    engine: &'scope Engine,
    started: &'scope Mutex<Started>,
    raw: engine::Request,
    buffers: Parked<B>,
    /// Completes the result.
    finish: fn(&mut B, engine::Status),
}

impl<B> Scoped<'_, B> {
    /// Blocks until the operation ends. The scope does not report an error again that this has given.
    pub fn wait(self) -> Result<B> {
        profiled!("Scoped::wait", None, self.wait());
        self.conclude().map(|(buffers, _)| buffers)
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        profiled!("Scoped::test", None, self.test());
        self.raw.test(self.engine).is_some()
    }

    /// See [`Request::cancel`](crate::Request::cancel).
    pub fn cancel(self) -> Result<Cancellation<B>> {
        profiled!("Scoped::cancel", None, self.cancel());
        message::cancel(self.engine, &self.raw);
        self.conclude().map(|(buffers, status)| Cancellation::new(buffers, status.cancelled))
    }

    fn conclude(self) -> Result<(B, engine::Status)> {
        let status = self.raw.wait(self.engine).into_result().inspect_err(|_| {
            if let engine::Request::Pending(own) = &self.raw {
                lock(self.started).retain(|other| !Arc::ptr_eq(own, other));
            }
        })?;
        let mut buffers = self.buffers.into_inner();
        (self.finish)(&mut buffers, status);
        Ok((buffers, status))
    }
}

impl<B> Sealed for Scoped<'_, B> {
    fn state(&self) -> State<'_> {
        State::of(self.engine, &self.raw)
    }
}

impl<B> fmt::Debug for Scoped<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scoped").field("done", &self.raw.is_done()).finish()
    }
}
