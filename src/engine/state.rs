//! All that the engine's lock guards, and one pass of progress over it.

use super::{
    Channel, Worker,
    callback::Callbacks,
    dispatch::Protocols,
    duty::Duty,
    watch::{Watch, spread_loss},
    worker::{Continuation, LossNotice},
};
use crate::{
    Error, Rank,
    fabric::{Backend, Message, TransportId},
};
use std::time::Duration;

/// After this many passes in a row have stopped early, the next runs to its end, so that a stream of messages starves nothing.
const SHORTCUTS: u32 = 8;

pub struct State {
    /// It comes first, so that the network closes before the protocols free memory that peers could reach.
    pub worker: Worker,
    pub protocols: Protocols,
    /// The passes in a row that stopped early.
    shortcuts: u32,
    pub watch: Watch,
    pub duty: Duty,
    pub(super) callbacks: Callbacks,
}

impl State {
    pub fn new(worker: Worker) -> Self {
        let (watch, (protocols, duty, callbacks)) = (Watch::new(&worker), Default::default());
        Self { worker, protocols, shortcuts: 0, watch, duty, callbacks }
    }

    /// Whether anything posted has yet to complete or to leave, or anything else is left for a pass to do.
    pub fn is_worker_busy(&self) -> bool {
        let Worker { endpoints, health, tasks, fabric, .. } = &self.worker;
        endpoints.is_busy()
            || !health.notices.is_empty()
            || !tasks.is_empty()
            || fabric.backends().any(Backend::is_busy)
    }

    pub fn is_busy(&self) -> bool {
        self.protocols.any_busy() || self.is_worker_busy()
    }

    /// Whether a task waits to run without the lock, and none is running.
    #[inline(always)]
    pub fn has_task(&self) -> bool {
        matches!(self.worker.tasks.front(), Some(Some(_)))
    }

    /// Lets a protocol go on after its task or callback has run.
    pub fn resume(&mut self, continuation: Continuation) {
        self.protocols.resume(&mut self.worker, continuation);
        self.worker.push();
        self.watch.moved = true;
    }

    /// See [`Watch::check_time`].
    pub fn check_time(&mut self, now: Duration, by_caller: bool) -> Duration {
        let idle = self.watch.check_time(&mut self.worker, &mut self.protocols, now, by_caller);
        let ended = self.watch.take_ended();
        if !ended.is_empty() {
            // What they sent before they ended is taken first. It may name the loss for which they left.
            self.pass();
            ended.into_iter().for_each(|(peer, error)| self.worker.lose(peer, error));
        }
        idle
    }

    /// Makes one pass, and returns whether anything moved.
    pub fn pass(&mut self) -> bool {
        self.pass_until(|| false)
    }

    /// As [`State::pass`], but it may stop right after a local peer's message that makes `done` true.
    #[inline(always)]
    pub fn pass_until(&mut self, mut done: impl FnMut() -> bool) -> bool {
        let mut moved = false;
        self.worker.fabric.poll(TransportId::Local);
        while let Some(message) = self.worker.fabric.receive(TransportId::Local) {
            moved |= self.deliver(message);
            if self.shortcuts < SHORTCUTS && done() {
                (self.shortcuts, self.watch.moved) = (self.shortcuts + 1, true);
                self.worker.fabric.release_local_message();
                self.worker.push();
                return true;
            }
        }
        self.shortcuts = 0;
        moved |= self.take_events(TransportId::Local);
        if self.worker.fabric.poll(TransportId::Network) {
            while let Some(message) = self.worker.fabric.receive(TransportId::Network) {
                moved |= self.deliver(message);
            }
            moved |= self.take_events(TransportId::Network);
        }
        if self.worker.fabric.links().is_some() {
            moved |= self.poll_links();
        }
        if self.worker.endpoints.has_backlog() {
            moved |= self.worker.endpoints.drain_backlogs(&mut self.worker.fabric);
            moved |= self.take_events(TransportId::Local);
        }
        moved |= self.protocols.advance(&mut self.worker, |worker, callback| self.callbacks.add(worker, callback));
        if !self.worker.health.notices.is_empty() {
            self.report_losses();
            moved = true;
        }
        self.worker.push();
        self.watch.moved |= moved;
        moved
    }

    #[cold]
    fn poll_links(&mut self) -> bool {
        let mut moved = false;
        self.worker.fabric.poll(TransportId::Link);
        while let Some(message) = self.worker.fabric.receive(TransportId::Link) {
            moved |= self.deliver(message);
        }
        moved | self.take_events(TransportId::Link)
    }

    /// Hands a message to its protocol. Returns false for the engine's own messages, which are no progress.
    #[inline(always)]
    fn deliver(&mut self, Message { from, bytes }: Message) -> bool {
        if self.worker.check(from).is_err() {
            return false;
        }
        self.worker.health.last_heard = Some(from);
        #[allow(unsafe_code)]
        // SAFETY: the message is valid until the next poll or receive, and protocols do neither.
        let bytes = unsafe { &*bytes };
        let channel = bytes.first().map_or(usize::MAX, |&channel| channel as usize);
        let outcome = match self.protocols.activate(channel) {
            Some(protocol) => protocol.receive(&mut self.worker, from, bytes),
            None => self.watch.receive(&mut self.worker, from, bytes),
        };
        if let Err(cause) = outcome {
            self.refuse(from, &cause);
        }
        channel != Channel::Engine as usize
    }

    #[cold]
    fn refuse(&mut self, peer: Rank, cause: &Error) {
        self.worker.lose(peer, Error::new(cause.kind(), format_args!("cannot take a message from {peer}: {cause}")));
    }

    /// Takes in what one backend has reported, and returns whether that was progress.
    #[inline(always)]
    fn take_events(&mut self, transport: TransportId) -> bool {
        let events = self.worker.fabric.events(transport);
        let served = std::mem::take(&mut events.served);
        ((!events.completed.is_empty() || !events.failed.is_empty()) && self.take_event_lists(transport)) | served
    }

    #[inline(never)]
    fn take_event_lists(&mut self, transport: TransportId) -> bool {
        let Worker { fabric, endpoints, health, .. } = &mut self.worker;
        let (events, mut moved) = (fabric.events(transport), false);
        for &(peer, sequence) in &events.completed {
            health.last_heard = Some(peer);
            moved |= endpoints.complete(transport, peer, sequence);
        }
        events.completed.clear();
        if events.failed.is_empty() {
            return moved;
        }
        std::mem::take(&mut events.failed).into_iter().for_each(|(peer, error)| self.worker.lose(peer, error));
        true
    }

    #[cold]
    pub fn report_losses(&mut self) {
        while let Some((peer, notice)) = self.worker.health.notices.pop()
            && let Err(error) = self.worker.check(peer)
        {
            if notice == LossNotice::News {
                spread_loss(&mut self.worker, peer, &error);
            }
            self.protocols.peer_lost(&mut self.worker, peer, &error);
        }
    }
}
