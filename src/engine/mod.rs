//! Requests, progress, time, sleeping and waking, back-pressure and peer health.
//!
//! One lock guards a rank's [`Worker`] and its protocols. Whoever holds it drives everything: a caller that starts an
//! operation ([`Engine::with`]), tests ([`Engine::progress`]) or waits ([`Engine::wait_until`]), or else the progress thread.
//! A pass polls the fabric, hands each message to the protocol that its first byte names, and lets each busy protocol
//! advance. Protocols read no clock, start no thread and never block.

mod arena;
mod callback;
mod float;
pub mod lock;
mod platform;
mod progress_thread;
mod protocol;
mod request;
mod waiting;
mod watch;
mod worker;

pub use arena::Block;
pub use callback::Callback;
pub use float::{FloatMode, Rounding};
pub use platform::{Os, Pace, Platform};
pub use progress_thread::FastTicks;
pub use protocol::{Activity, Channel, Installed, Need, Protocol, Stall};
pub use request::{Completion, Notice, Outcome, Request, Status};
pub use worker::{Route, SequenceNumber, Worker};

use crate::{
    Error, Rank, Result,
    config::Settings,
    error::error,
    fabric::{Fabric, Message, NextCells, heap::Heap, prefetch_for_store},
    sync::AtomicBool,
};
use lock::{Guard, Lock};
use std::{any::TypeId, sync::Arc};

const CHANNELS: usize = 5;

/// After this many passes that stopped early comes a whole one, so that a stream of messages starves nothing.
const SHORTCUTS: u32 = 8;

struct Slot {
    protocol: Box<dyn Protocol>,
    id: TypeId,
}

/// All that the engine's lock guards.
struct State {
    /// First, so that the network closes before the protocols free memory that peers could reach.
    worker: Worker,
    protocols: [Option<Slot>; CHANNELS],
    /// A bit for each protocol that has work pending.
    busy: u32,
    /// The passes in a row that stopped early.
    shortcuts: u32,
    watch: watch::Watch,
    duty: progress_thread::Duty,
    callbacks: callback::Callbacks,
}

/// The progress engine of one rank.
pub struct Engine {
    state: Lock<State>,
    platform: Arc<dyn Platform>,
    pace: Pace,
    rank: Rank,
    hosts: Arc<[u32]>,
    heap: Arc<Heap>,
    next_cells: Arc<NextCells>,
    settings: Arc<Settings>,
    stopping: AtomicBool,
    fast_ticks: FastTicks,
}

impl Engine {
    pub fn new(fabric: Fabric, platform: Arc<dyn Platform>, settings: Arc<Settings>) -> Self {
        let (rank, hosts, heap) = (fabric.rank(), fabric.hosts().clone(), fabric.heap().clone());
        let watch = watch::Watch::new(&settings, fabric.network().is_some());
        let next_cells = fabric.next_cells();
        let worker = Worker::new(fabric, platform.clone(), settings.clone());
        let fast_ticks = worker.fast_ticks();
        let (protocols, duty, callbacks) = Default::default();
        let state = State { worker, protocols, busy: 0, shortcuts: 0, watch, duty, callbacks };
        let (pace, stopping) = (platform.pace(), AtomicBool::new(false));
        Self { state: Lock::new(state), platform, pace, rank, hosts, heap, next_cells, settings, stopping, fast_ticks }
    }

    /// Adds a protocol, before any progress is made.
    pub fn install<P: Installed>(&self) {
        let mut state = self.lock();
        let protocol = Box::new(P::new(&state.worker));
        state.protocols[P::CHANNEL as usize] = Some(Slot { protocol, id: TypeId::of::<P>() });
    }

    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The host of each rank of the job.
    #[inline]
    pub fn hosts(&self) -> &[u32] {
        &self.hosts
    }

    /// The allocator of memory that is zero-copy on every route.
    pub fn heap(&self) -> &Arc<Heap> {
        &self.heap
    }

    /// Whether a thread that waits should give up its core at once.
    pub fn is_crowded(&self) -> bool {
        self.pace.spin.is_zero()
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Says that a message to `peer` follows at once, so that shared memory fetches its place meanwhile.
    /// The answer is that of [`Engine::is_local_peer`].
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

    /// The time since some fixed moment, for callers. Protocols read no clock.
    pub fn now(&self) -> std::time::Duration {
        self.platform.now()
    }

    /// Whether a waiting thread may keep its core.
    #[inline(always)]
    pub fn spins(&self) -> bool {
        !self.pace.spin.is_zero()
    }

    #[inline]
    fn lock(&self) -> Guard<'_, State> {
        self.state.lock(|| self.platform.yield_now())
    }

    /// Runs `work` on a protocol under the lock, then sends what it posted. `work` must not call the engine.
    #[inline(always)]
    pub fn with<P: Installed, R>(&self, work: impl FnOnce(&mut P, &mut Worker) -> R) -> R {
        let mut state = self.lock();
        let result = state.run(work);
        state.worker.fabric.push();
        self.leave(state);
        result
    }

    /// As [`Engine::with`], but what `work` posts may wait for a later call, to share a packet with it. The progress thread sends
    /// it if none comes.
    #[inline(always)]
    pub fn with_held<P: Installed, R>(&self, work: impl FnOnce(&mut P, &mut Worker) -> R) -> R {
        let mut state = self.lock();
        let result = state.run(work);
        self.leave(state);
        result
    }

    /// As [`Engine::with`] if the lock is free. If not, its holder makes another pass before it leaves.
    #[inline]
    pub fn try_with<P: Installed, R>(&self, work: impl FnOnce(&mut P, &mut Worker) -> R) -> Option<R> {
        let mut state = self.state.lock_or_delegate()?;
        let result = state.run(work);
        state.worker.fabric.push();
        self.leave(state);
        Some(result)
    }

    /// Runs `work` on the worker under the lock, then sends what it posted.
    #[inline]
    pub fn with_worker<R>(&self, work: impl FnOnce(&mut Worker) -> R) -> R {
        let mut state = self.lock();
        let result = work(&mut state.worker);
        state.worker.fabric.push();
        self.leave(state);
        result
    }

    /// Gives up the lock, as a caller that may now stay away.
    #[inline(always)]
    fn leave(&self, mut state: Guard<'_, State>) {
        state.duty.called = true;
        if state.duty.resting | state.worker.has_deferred_work {
            self.leave_slowly(state);
        } else if state.unlock() {
            self.pass_for_others();
        }
    }

    #[cold]
    fn leave_slowly(&self, mut state: Guard<'_, State>) {
        self.call_progress_thread(&mut state);
        if self.release(state) {
            self.pass_for_others();
        }
    }

    /// Unlocks, then wakes futures: waking one may run code that calls the engine. True if a pass was delegated.
    fn release(&self, mut state: Guard<'_, State>) -> bool {
        let wakers = state.worker.take_wakers();
        let delegated = state.unlock();
        callback::wake_all(wakers);
        delegated
    }

    #[cold]
    fn pass_for_others(&self) {
        // One pass and no more, or a caller could be kept here for ever. The progress thread's tick covers the rest.
        if let Some(mut state) = self.state.try_lock() {
            state.pass();
            self.call_progress_thread(&mut state);
            self.release(state);
        }
    }

    /// Waits until every operation that nobody waits for has finished and left this rank.
    pub fn settle(&self) {
        self.wait_on(None, |state| {
            state.is_some_and(|state| {
                !state.worker.is_busy() && state.protocols.iter().flatten().all(|slot| slot.protocol.is_settled())
            })
        });
    }

    /// Closes the transports and fails whatever is still pending, and all that is started later.
    pub fn close(&self) {
        let mut state = self.lock();
        state.worker.close(error!(Launcher, "this rank has left the job"));
        state.report_losses();
        self.release(state);
    }
}

impl State {
    #[inline(always)]
    fn run<P: Installed, R>(&mut self, work: impl FnOnce(&mut P, &mut Worker) -> R) -> R {
        let slot = self.protocols[P::CHANNEL as usize].as_mut().filter(|slot| slot.id == TypeId::of::<P>());
        let protocol: *mut dyn Protocol = &mut *slot.expect("the protocol is installed").protocol;
        // SAFETY: the slot holds a `P`, by its type id.
        let protocol = unsafe { &mut *protocol.cast::<P>() };
        let result = work(protocol, &mut self.worker);
        self.busy |= u32::from(protocol.is_busy()) << P::CHANNEL as u32;
        result
    }

    fn is_busy(&self) -> bool {
        self.busy != 0 || self.worker.is_busy()
    }

    /// One round of progress. True if anything moved.
    fn pass(&mut self) -> bool {
        self.pass_until(|| false)
    }

    /// As [`State::pass`], but it may stop right after a message that makes `done` true.
    #[inline(always)]
    fn pass_until(&mut self, mut done: impl FnMut() -> bool) -> bool {
        let mut moved = false;
        self.worker.fabric.poll_local();
        while let Some(message) = self.worker.fabric.receive_local() {
            moved |= self.deliver(message);
            if self.shortcuts < SHORTCUTS && done() {
                (self.shortcuts, self.watch.moved) = (self.shortcuts + 1, true);
                self.worker.fabric.push();
                return true;
            }
        }
        self.shortcuts = 0;
        self.worker.absorb_events(false, &mut moved);
        if self.worker.fabric.poll_network() {
            while let Some(message) = self.worker.fabric.receive_network() {
                moved |= self.deliver(message);
            }
            self.worker.absorb_events(true, &mut moved);
        }
        if self.worker.has_backlog() {
            moved |= self.worker.drain_backlogs();
        }
        let mut left = self.busy;
        while left != 0 {
            let channel = left.trailing_zeros() as usize;
            left &= left - 1;
            if let Some(slot) = &mut self.protocols[channel] {
                match slot.protocol.advance(&mut self.worker) {
                    Activity::Idle => self.busy &= !(1 << channel),
                    Activity::Waiting => {}
                    Activity::Moved => moved = true,
                    Activity::Calls => {
                        self.collect_callbacks(channel);
                        moved = true;
                    }
                }
            }
        }
        if self.worker.has_losses() {
            self.report_losses();
            moved = true;
        }
        self.worker.fabric.push();
        self.watch.moved |= moved;
        moved
    }

    #[cold]
    fn collect_callbacks(&mut self, channel: usize) {
        while let Some(callback) = self.protocols[channel].as_mut().and_then(|slot| slot.protocol.next_callback()) {
            self.callbacks.add(&mut self.worker, callback);
        }
    }

    /// False for the engine's own messages, which are no progress.
    #[inline(always)]
    fn deliver(&mut self, message: Message) -> bool {
        if self.worker.check(message.from).is_err() {
            return false;
        }
        self.worker.last_heard = Some(message.from);
        // SAFETY: the message is valid until the next poll or receive, and protocols do neither.
        let bytes = unsafe { &*message.bytes };
        let channel = bytes.first().map_or(CHANNELS, |&channel| channel as usize);
        let outcome: Result<()> = match self.protocols.get_mut(channel) {
            Some(Some(slot)) => {
                self.busy |= 1 << channel;
                slot.protocol.receive(&mut self.worker, message.from, bytes)
            }
            _ => self.watch.receive(&mut self.worker, message.from, bytes),
        };
        if let Err(cause) = outcome {
            self.refuse(message.from, &cause);
        }
        channel != Channel::Engine as usize
    }

    #[cold]
    fn refuse(&mut self, peer: Rank, cause: &Error) {
        self.worker.lose(peer, Error::new(cause.kind(), format_args!("cannot take a message from {peer}: {cause}")));
    }

    #[cold]
    fn report_losses(&mut self) {
        while let Some((peer, error, is_news)) = self.worker.next_loss() {
            if is_news {
                watch::spread_loss(&mut self.worker, peer, &error);
            }
            for slot in self.protocols.iter_mut().flatten() {
                slot.protocol.peer_lost(&mut self.worker, peer, &error);
            }
        }
    }
}
