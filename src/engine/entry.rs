//! The calls by which the layers above start operations, test them and wait for them.

#![allow(unsafe_code)]

use super::{
    Callback, Completion, Installed, Notice, Outcome, Platform, Worker,
    completion::Sleeper,
    driver::{Driver, Locked},
    progress_thread,
    state::State,
    waiter::{self, Waiter},
    worker::Reason,
};
use crate::{
    Rank, Result,
    config::{Settings, Transport},
    error::error,
    fabric::{Access, Capabilities, Fabric, NextCells, Routes, prefetch_for_store},
    memory::{Heap, Region, Registry},
    sync::{AtomicBool, AtomicU64, Ordering},
};
use std::{
    any::Any,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

/// The progress engine of one rank.
pub struct Engine {
    pub(super) driver: Driver,
    // The fields below are what can be used without the lock.
    routes: Routes,
    heap: Arc<Heap>,
    registry: Registry,
    next_cells: Arc<NextCells>,
    settings: Arc<Settings>,
    stop_progress_thread: AtomicBool,
    /// The operations that run outside the engine. It guards no other data.
    outside: AtomicU64,
    /// How often async tasks may still wait in place. See `awaiting`.
    pub(super) waits_in_place: std::sync::atomic::AtomicU64,
}

impl Engine {
    pub fn new(fabric: Fabric, platform: Arc<dyn Platform>, settings: Arc<Settings>) -> Self {
        let (routes, heap, next_cells) = (fabric.routes().clone(), fabric.heap().clone(), fabric.next_cells());
        let mut worker = Worker::new(fabric, platform.clone(), settings.clone());
        Self {
            routes,
            heap,
            registry: worker.memory().registry.clone(),
            next_cells,
            driver: Driver::new(State::new(worker), platform),
            settings,
            stop_progress_thread: AtomicBool::new(false),
            outside: AtomicU64::new(0),
            waits_in_place: 0.into(),
        }
    }

    /// Adds a protocol, before any progress is made.
    pub fn install<P: Installed>(&self) {
        let State { protocols, worker, .. } = &mut *self.driver.lock();
        protocols.install::<P>(worker);
    }

    #[inline]
    pub fn rank(&self) -> Rank {
        self.routes.rank()
    }

    /// The host of each rank of the own job.
    #[inline]
    pub fn hosts(&self) -> &[u32] {
        self.routes.hosts()
    }

    /// What the endpoint to a peer can do.
    #[inline]
    pub fn capabilities(&self, peer: Rank) -> &Capabilities {
        self.routes.capabilities(self.rank(), peer)
    }

    /// The name of the transport that reaches a peer. It is for reports: protocols ask for [`Engine::capabilities`].
    pub fn transport(&self, peer: Rank) -> Transport {
        self.routes.transport(peer)
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The time since some fixed moment, for callers. Protocols read no clock.
    pub fn now(&self) -> Duration {
        self.driver.platform.now()
    }

    /// Whether a waiting thread may keep its core. It may not if the host has more ranks than cores.
    #[inline(always)]
    pub fn spins(&self) -> bool {
        self.driver.spins()
    }

    /// Prefetches the ring cell for a message that the caller is about to send to `peer`. Returns the same as
    /// [`Engine::is_local_peer`].
    #[inline(always)]
    pub fn prepare_message(&self, peer: Rank) -> bool {
        let cell = self.next_cells.get(peer);
        prefetch_for_store(cell);
        !cell.is_null()
    }

    /// Guesses, without the lock, whether [`Worker::local_peer`] has this peer.
    #[inline(always)]
    pub fn is_local_peer(&self, peer: Rank) -> bool {
        !self.next_cells.get(peer).is_null()
    }

    /// The allocator of memory that needs no extra copy on any transport.
    pub fn heap(&self) -> &Arc<Heap> {
        &self.heap
    }

    /// The registration cache and its counters.
    #[inline]
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// As [`crate::memory::Memory::register`], for a caller that does not hold the lock. The lock stays free while the
    /// pages are pinned.
    ///
    /// # Safety
    /// The memory stays valid for `access` until it is deregistered.
    pub unsafe fn register(&self, base: *mut u8, len: usize, access: Access, network: bool) -> Result<Region> {
        // SAFETY: by this function's contract.
        let pinned = unsafe { self.registry.pin(base, len, access, network) }?;
        self.with_worker(|worker| self.registry.expose(&mut worker.fabric, pinned))
    }

    /// As [`crate::memory::Memory::deregister`], for a caller that does not hold the lock.
    pub fn deregister(&self, region: Region) {
        if let Some(key) = self.with_worker(|worker| self.registry.withdraw(&mut worker.fabric, region)) {
            self.registry.unpin(key);
        }
    }

    /// Runs `work` on a protocol under the lock, then sends what it posted. `work` must not call the engine.
    #[inline(always)]
    pub fn with<P: Installed, R>(&self, work: impl FnOnce(&mut P, &mut Worker) -> R) -> R {
        let mut state = self.driver.lock();
        let result = run(&mut state, work);
        self.push_and_leave(state);
        result
    }

    /// As [`Engine::with`], but what `work` posts may be held for a later call, so that both share a packet. The progress
    /// thread sends it if no call comes.
    #[inline(always)]
    pub fn with_held<P: Installed, R>(&self, work: impl FnOnce(&mut P, &mut Worker) -> R) -> R {
        let mut state = self.driver.lock();
        let result = run(&mut state, work);
        self.driver.leave(state);
        result
    }

    /// As [`Engine::with`] if the lock is free. If not, its holder makes another pass before it leaves.
    #[inline]
    pub fn try_with<P: Installed, R>(&self, work: impl FnOnce(&mut P, &mut Worker) -> R) -> Option<R> {
        let mut state = self.driver.state.lock_or_delegate()?;
        let result = run(&mut state, work);
        self.push_and_leave(state);
        Some(result)
    }

    /// Runs `work` on the worker under the lock, then sends what it posted.
    #[inline]
    pub fn with_worker<R>(&self, work: impl FnOnce(&mut Worker) -> R) -> R {
        let mut state = self.driver.lock();
        let result = work(&mut state.worker);
        self.push_and_leave(state);
        result
    }

    #[inline(always)]
    fn push_and_leave(&self, mut state: Locked<'_>) {
        state.worker.push();
        self.driver.leave(state);
    }

    /// Makes one pass, unless another thread is making them, and runs callbacks. Returns whether anything moved.
    pub fn progress(&self) -> bool {
        self.progress_for(None)
    }

    /// As [`Engine::progress`], for a caller that tests this request.
    #[inline]
    pub(super) fn progress_for(&self, request: Option<&Completion>) -> bool {
        let Some((moved, has_callbacks)) = waiter::try_pass(&self.driver) else {
            // The lock's holder may need this core.
            self.driver.platform.yield_now();
            return false;
        };
        (has_callbacks && self.run_callbacks(request)) | moved
    }

    /// As [`Engine::progress`], but it runs no callback, and returns `None` at once if another thread has the lock.
    pub fn try_progress(&self) -> Option<bool> {
        waiter::try_pass(&self.driver).map(|(moved, _)| moved)
    }

    /// Makes one pass, after any that another thread is making. It runs no callback.
    pub fn catch_up(&self) {
        let mut state = self.driver.lock();
        state.pass();
        self.driver.leave(state);
    }

    /// Runs the callbacks that a thread which tests `request` may take, and returns whether there were any.
    #[cold]
    fn run_callbacks(&self, request: Option<&Completion>) -> bool {
        let (mut count, mut most) = (0, None);
        loop {
            let mut state = self.driver.lock();
            if count > 0 {
                state.pass();
            }
            let has_time = count < *most.get_or_insert(state.callbacks.limit_for_test());
            let next = has_time.then(|| state.callbacks.take(&*self.driver.platform, request, None));
            let Some(callback) = next.flatten() else {
                self.driver.leave(state);
                return count > 0;
            };
            waiter::leave_for_callback(&self.driver, state);
            self.call_back(callback);
            count += 1;
        }
    }

    /// Runs a callback, for which this thread has left the engine.
    #[cold]
    fn call_back(&self, callback: Callback) {
        let continuation = (callback.into_task().0)();
        let mut state = self.driver.lock();
        state.callbacks.running.remove_current();
        state.resume(continuation);
        self.driver.leave(state);
    }

    /// See [`Waiter::wait`].
    #[inline]
    pub(super) fn wait_on(&self, request: Option<&Completion>, mut done: impl FnMut(Option<&mut State>) -> bool) {
        let mut waiter = Waiter::new(&self.driver);
        while let Some(callback) = waiter.wait(request, &mut done) {
            self.call_back(callback);
        }
    }

    /// Makes progress until an operation has ended.
    #[inline]
    pub fn wait(&self, completion: &Completion) -> Outcome {
        if !completion.is_done() {
            self.wait_on(Some(completion), |_| completion.is_done());
        }
        completion.outcome().unwrap_or_default()
    }

    /// Makes progress until `done` returns true. It is called with or without the lock, and must not call the engine.
    /// Like every wait this runs callbacks, so the caller holds no lock that a call of the library takes.
    ///
    /// There is no error: a lost peer fails operations, which `done` must notice. A protocol must be busy with whatever
    /// is waited for, so that peers are woken and checked for life and a stall is explained.
    #[inline]
    pub fn wait_until(&self, mut done: impl FnMut() -> bool) {
        if !done() {
            self.wait_on(None, |_| done());
        }
    }

    /// Makes progress until `step`, which runs under the lock after each pass, has an answer.
    #[inline]
    pub fn wait_with<P: Installed, R>(&self, mut step: impl FnMut(&mut P, &mut Worker) -> Option<R>) -> R {
        let mut answer = self.with(&mut step);
        if answer.is_none() {
            self.wait_on(None, |state| {
                if let Some(state) = state {
                    answer = run(state, &mut step);
                    state.worker.push();
                }
                answer.is_some()
            });
        }
        answer.expect("the wait ends with an answer")
    }

    /// Starts an operation with `start`, and waits for it. Its completion lies on this stack, which saves an allocation
    /// and a reference count. `start` returns an outcome if the operation ends at once.
    ///
    /// # Safety
    /// The protocol drops the notice as it finishes it, or before `start` returns an outcome.
    #[inline(always)]
    pub unsafe fn run_blocking<P: Installed>(
        &self,
        start: impl FnOnce(&mut P, &mut Worker, Notice) -> Option<Outcome>,
    ) -> Outcome {
        /// A panic would leave the protocol with a pointer into a stack frame that is gone.
        struct AbortOnUnwind;
        impl Drop for AbortOnUnwind {
            fn drop(&mut self) {
                std::process::abort();
            }
        }
        let (completion, guard) = (Completion::default(), AbortOnUnwind);
        let notice = Notice::Borrowed(&raw const completion);
        let outcome = self.with(
            #[inline(always)]
            |protocol, worker| start(protocol, worker, notice),
        );
        let outcome = outcome.unwrap_or_else(|| self.wait(&completion));
        std::mem::forget(guard);
        outcome
    }

    /// Polls an operation as a future that sleeps at once. The task is woken when the operation ends, or needs a callback run.
    pub fn poll(&self, completion: &Completion, context: &mut Context<'_>) -> Poll<Outcome> {
        if !completion.is_done() {
            self.progress_for(Some(completion));
            // The task that this one replaces is dropped after the lock has been given up.
            let mut task = Some(Arc::new(Sleeper(context.waker().clone())));
            let mut state = self.driver.lock();
            if !completion.is_done() {
                task.iter().for_each(|task| state.callbacks.add_sleeper(task));
                completion.swap_task(&mut state.worker, &mut task);
                state.worker.hints.set(Reason::SleepingTask);
                if state.callbacks.is_due_for(completion) {
                    completion.wake_task(&mut state.worker);
                }
            }
            self.driver.leave(state);
        }
        completion.outcome().map_or(Poll::Pending, Poll::Ready)
    }

    /// Keeps an operation's buffers alive until it ends, for a caller that no longer waits. They may be dropped under
    /// the lock, and are leaked if the operation fails.
    pub fn keep(&self, completion: &Completion, buffers: Box<dyn Any + Send>) {
        drop(self.with_worker(|worker| completion.take_over(worker, buffers)));
    }

    /// Begins an operation that a thread of the library runs, and not a protocol. [`Engine::settle`] waits for it.
    pub fn begin_outside(&self) -> Arc<Completion> {
        self.outside.fetch_add(1, Ordering::Relaxed);
        Completion::new()
    }

    /// Ends an operation that [`Engine::begin_outside`] began.
    pub fn finish_outside(&self, completion: &Completion, outcome: Outcome) {
        self.with_worker(|worker| completion.finish(worker, outcome));
        self.outside.fetch_sub(1, Ordering::Relaxed);
        self.driver.platform.wake_waiters();
    }

    /// Makes the calling thread the progress thread, until [`Engine::stop_progress_thread`] is called. It can be run again
    /// afterwards.
    pub fn run_progress_thread(&self) {
        progress_thread::run(&self.driver, &self.registry, &self.stop_progress_thread);
    }

    /// Makes [`Engine::run_progress_thread`] return soon.
    pub fn stop_progress_thread(&self) {
        // Pairs with the load in `progress_thread::run`.
        self.stop_progress_thread.store(true, Ordering::Release);
        self.driver.platform.wake_progress_thread(Duration::ZERO);
    }

    /// Waits until every operation that nobody waits for has finished and left this rank.
    pub fn settle(&self) {
        self.wait_until(|| self.outside.load(Ordering::Relaxed) == 0);
        let is_settled = |state: &mut State| !state.is_worker_busy() && state.protocols.iter().all(|p| p.is_settled());
        self.wait_on(None, |state| state.is_some_and(is_settled));
    }

    /// Closes the transports. Whatever is still pending fails, and so does all that is started later.
    pub fn close(&self) {
        let mut state = self.driver.lock();
        state.worker.close(error!(Launcher, "this rank has left the job"));
        state.report_losses();
        self.driver.release(state);
    }
}

#[inline(always)]
fn run<P: Installed, R>(state: &mut State, work: impl FnOnce(&mut P, &mut Worker) -> R) -> R {
    state.protocols.run(&mut state.worker, work)
}
