//! The operations that an origin has in flight to one target of one window.
//!
//! They travel on the target's usual route, except for the NIC's atomics, which take the NIC's route even to a local
//! peer. Completion is a [`Mark`] of four rising numbers. Only operations with bytes left to move keep a record.

#![allow(unsafe_code)]

use super::{
    control::{CPU_COUNTERS, NIC_COUNTERS},
    order::{EVERYWHERE, Unflushed},
    regions::RegionCache,
    unpack::{Destination, Unpack},
    wire::{Address, Head, Kind, Runs, Single},
};
use crate::{
    Error, Rank, Result,
    engine::{Completion, Request, Route, SequenceNumber, Status, Worker},
    error::{ensure, error},
    fabric::{Op, Remote},
    memory::Lease,
};
use std::{collections::VecDeque, ops::Range, sync::Arc};

/// An origin flushes when it has more than this in flight: bytes of messages and replies, packed copies, or requests.
const MOST_BYTES: usize = 2 << 20;
const MOST_STAGED: usize = 32;
const MOST_REQUESTS: usize = 1024;
/// The longest packed copy that is unpacked under the engine's lock.
const MOST_UNPACKED_AT_ONCE: usize = 4 << 10;

/// The operations that were issued up to some moment. The mark is *reached* when they are complete.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    usual: SequenceNumber,
    nic: SequenceNumber,
    replies: u64,
    staged: u64,
}

/// A packed copy that the NIC reads or fills, or else the lease of a buffer that it uses.
struct Staged {
    done_at: SequenceNumber,
    bytes: Vec<u8>,
    unpack: Option<Destination>,
    _lease: Option<Lease>,
}

impl Staged {
    fn needs_task(&self) -> bool {
        self.unpack.is_some() && self.bytes.len() > MOST_UNPACKED_AT_ONCE
    }
}

/// Which of three independent ways to the target carry changes that no flush follows yet.
#[derive(Default)]
struct NeedsFlush {
    usual: bool,
    nic: bool,
    messages: bool,
}

/// The operations that keep a record, oldest first.
#[derive(Default)]
struct Records {
    replies: VecDeque<Destination>,
    /// It is older than all of `staged`, which wait for it.
    unpacking: Option<Unpack>,
    staged: VecDeque<Staged>,
    requests: VecDeque<(Mark, Arc<Completion>)>,
}

pub(super) struct Connection {
    pub peer: Rank,
    /// The window's number at the target, and here.
    numbers: (u32, u32),
    control: Remote,
    issued: Mark,
    last_read: SequenceNumber,
    needs_flush: NeedsFlush,
    /// Until this many replies have come, messages may be blocked at the target, and nothing may overtake them.
    unblocked_at: u64,
    bytes_in_flight: usize,
    records: Records,
    failure: Option<Error>,
    unflushed: Unflushed,
    /// Once this mark is reached, all of `unflushed` has taken effect.
    flushed_at: Option<Mark>,
    pub cache: RegionCache,
}

impl Connection {
    pub fn new(peer: Rank, address: &Address, window: u32) -> Self {
        Self {
            peer,
            numbers: (address.window, window),
            control: address.control,
            issued: Mark::default(),
            last_read: SequenceNumber::default(),
            needs_flush: NeedsFlush::default(),
            unblocked_at: 0,
            bytes_in_flight: 0,
            records: Records::default(),
            failure: None,
            unflushed: Unflushed::default(),
            flushed_at: None,
            cache: RegionCache::default(),
        }
    }

    /// Posts a write, a read or an add on the usual route.
    ///
    /// # Safety
    /// See [`Worker::post`].
    #[inline]
    pub unsafe fn post(&mut self, worker: &mut Worker, op: Op<'_>) {
        // SAFETY: by this function's contract.
        self.issued.usual = unsafe { worker.post(self.peer, op) };
        match op {
            Op::Read { .. } => self.last_read = self.issued.usual,
            _ => self.needs_flush.usual = true,
        }
    }

    /// Posts an atomic on a lock word.
    ///
    /// # Safety
    /// See [`Worker::post`].
    pub unsafe fn post_to_nic(&mut self, worker: &mut Worker, op: Op<'_>) {
        // SAFETY: by this function's contract.
        self.issued.nic = unsafe { worker.post(Route::nic(self.peer), op) };
        self.needs_flush.nic |= matches!(op, Op::Add { .. });
    }

    /// Posts an accumulate's atomic. Even one that fetches needs a flush: its result does not show that it is visible.
    ///
    /// # Safety
    /// See [`Worker::post`].
    pub unsafe fn post_update(&mut self, worker: &mut Worker, op: Op<'_>) {
        self.record_change(worker).add_range(match op {
            Op::FetchAdd { at, .. } | Op::CompareSwap { at, .. } => at.address()..at.address().wrapping_add(8),
            _ => EVERYWHERE,
        });
        // SAFETY: by this function's contract.
        unsafe { self.post_to_nic(worker, op) };
        self.needs_flush.nic = true;
    }

    /// Keeps `bytes` until all that is posted on the usual route is complete, then unpacks them if they were read.
    pub fn stage(&mut self, bytes: Vec<u8>, unpack: Option<Destination>) {
        self.issued.staged += 1;
        self.records.staged.push_back(Staged { done_at: self.issued.usual, bytes, unpack, _lease: None });
    }

    /// Keeps a lease until all that is posted on the usual route is complete.
    pub fn keep(&mut self, lease: Lease) {
        self.issued.staged += 1;
        let done_at = self.issued.usual;
        self.records.staged.push_back(Staged { done_at, bytes: Vec::new(), unpack: None, _lease: Some(lease) });
    }

    /// Sends a message of a kind that is not ordered. No flush waits for it.
    pub fn send_unordered(&self, worker: &mut Worker, mut head: Head, body: &[u8]) {
        (head.window, head.sender) = self.numbers;
        worker.send(self.peer, &head, body);
    }

    /// Sends a message of an ordered kind. An access to one run has it in `run`, and not in the body.
    #[inline]
    pub fn send(
        &mut self,
        worker: &mut Worker,
        mut head: Head,
        run: Option<Runs>,
        body: &[u8],
        reply: Option<Destination>,
    ) {
        (head.window, head.sender) = self.numbers;
        head.runs += u32::from(run.is_some());
        match run {
            Some(run) => worker.send(self.peer, &Single(head, run), body),
            None => worker.send(self.peer, &head, body),
        };
        worker.expedite(self.peer);
        self.bytes_in_flight += size_of::<Single>() + body.len();
        self.needs_flush.messages = reply.is_none();
        if let Some(reply) = reply {
            // The reply shows that all before it on the usual route has taken effect, so it serves as a flush.
            self.needs_flush.usual = false;
            self.bytes_in_flight += reply.len();
            self.issued.replies += 1;
            self.records.replies.push_back(reply);
            if !self.needs_flush.nic {
                self.flushed_at = Some(self.issued);
            }
        }
    }

    /// Sends a message that may block the later ones at the target.
    pub fn send_blocking(&mut self, worker: &mut Worker, head: Head, body: &[u8]) {
        self.send(worker, head, None, body, None);
        self.unblocked_at = self.issued.replies + 1;
    }

    /// Adds 1 to a notification counter of the target, after all earlier puts.
    pub fn notify(&mut self, worker: &mut Worker, counter: u8) {
        // An add could overtake a message.
        if self.needs_flush.messages || self.awaits_reply() || self.may_be_blocked() {
            self.send(worker, Head::with_mode(Kind::Notify, counter), None, &[], None);
        } else {
            let first = if worker.capabilities(self.peer).nic_atomics { NIC_COUNTERS } else { CPU_COUNTERS };
            // SAFETY: the word is among the target's control words.
            unsafe { self.post(worker, Op::Add { at: self.control.at(first + 8 * usize::from(counter)), value: 1 }) };
        }
        // The target may take the data and detach its memory.
        self.cache.in_use = None;
        worker.push();
    }

    /// The changes that may not have taken effect at the target.
    #[inline]
    fn unflushed(&mut self, worker: &Worker) -> &mut Unflushed {
        if self.flushed_at.as_ref().is_some_and(|mark| self.has_reached(worker, mark)) {
            self.end_epoch();
        }
        &mut self.unflushed
    }

    /// The unflushed changes, for an operation that adds to them.
    #[inline]
    pub fn record_change(&mut self, worker: &Worker) -> &mut Unflushed {
        self.unflushed(worker);
        self.flushed_at = None;
        &mut self.unflushed
    }

    /// Records that all changes so far take effect before any later access.
    #[inline]
    pub fn end_epoch(&mut self) {
        self.unflushed.clear();
        self.flushed_at = None;
    }

    /// Whether an access to these addresses must follow a change that may not have taken effect.
    #[inline]
    pub fn must_follow(&mut self, worker: &Worker, span: &Range<u64>) -> bool {
        self.unflushed(worker).precedes(span)
    }

    /// Whether a write or a read on these addresses would overtake nothing that it must follow.
    #[inline]
    pub fn may_post(&mut self, worker: &Worker, span: &Range<u64>) -> bool {
        !self.may_be_blocked() && !self.must_follow(worker, span)
    }

    /// Whether a CPU, and not the NIC, carries out some of the unflushed changes.
    pub fn needs_cpu(&mut self, worker: &Worker) -> bool {
        self.unflushed(worker).has_messages() || !worker.capabilities(self.peer).offload
    }

    fn replies_taken(&self) -> u64 {
        self.issued.replies - self.records.replies.len() as u64
    }

    /// Whether the target may be holding this origin's messages back, for a lock or a fence.
    #[inline]
    pub fn may_be_blocked(&self) -> bool {
        self.replies_taken() < self.unblocked_at
    }

    #[inline]
    pub fn awaits_reply(&self) -> bool {
        !self.records.replies.is_empty()
    }

    /// Whether all reads, writes and atomics have given their memory back.
    pub fn has_completed_posts(&self, worker: &Worker) -> bool {
        worker.is_complete(self.issued.usual) && worker.is_complete(self.issued.nic)
    }

    /// Whether a message sent now would take effect after all reads and writes. Anything may overtake a pending read.
    pub fn has_completed_reads(&self, worker: &Worker) -> bool {
        worker.is_complete(self.last_read)
    }

    /// Whether a message sent now would take effect after all operations. It posts the flush that this may need.
    pub fn is_ready_to_close(&mut self, worker: &mut Worker) -> bool {
        self.flush_nic(worker);
        self.has_completed_reads(worker) && worker.is_complete(self.issued.nic)
    }

    /// The mark at which the buffers of all operations are free.
    #[inline]
    pub fn mark(&mut self) -> Mark {
        self.cache.in_use = None;
        self.issued
    }

    /// [`Connection::mark`] for a local completion that the program learns of. Later accesses will not overtake these.
    #[inline]
    pub fn flush_local(&mut self, worker: &mut Worker) -> Mark {
        // A later load or store on a mapped target cannot be queued behind the NIC's atomics.
        if self.needs_flush.nic && (self.peer == worker.rank() || worker.capabilities(self.peer).mapped_memory) {
            return self.flush(worker);
        }
        self.unflushed.report();
        self.mark()
    }

    /// Posts a flush, and returns the mark at which all operations are visible at the target.
    #[inline]
    pub fn flush(&mut self, worker: &mut Worker) -> Mark {
        if self.needs_flush.messages {
            self.send(worker, Head::new(Kind::Flush), None, &[], Some(Destination::nothing()));
        }
        if std::mem::take(&mut self.needs_flush.usual) {
            // SAFETY: a flush lends no memory.
            self.issued.usual = unsafe { worker.post(self.peer, Op::Flush) };
        }
        self.flush_nic(worker);
        (self.bytes_in_flight, self.flushed_at) = (0, Some(self.issued));
        self.mark()
    }

    #[inline]
    fn flush_nic(&mut self, worker: &mut Worker) {
        if std::mem::take(&mut self.needs_flush.nic) {
            // SAFETY: a flush lends no memory.
            unsafe { self.post_to_nic(worker, Op::Flush) };
        }
    }

    fn has_reached(&self, worker: &Worker, mark: &Mark) -> bool {
        self.replies_taken() >= mark.replies
            && self.issued.staged - self.records.staged.len() as u64 >= mark.staged + u64::from(self.is_unpacking())
            && worker.is_complete(mark.usual)
            && worker.is_complete(mark.nic)
    }

    /// Retires what is complete, and returns whether the mark is reached.
    #[inline]
    pub fn reach(&mut self, worker: &mut Worker, mark: &Mark) -> bool {
        if self.holds_buffers() {
            self.retire(worker);
        }
        self.has_reached(worker, mark)
    }

    /// Whether the origin should let operations finish before it adds more.
    #[inline]
    pub fn is_full(&self, worker: &mut Worker) -> bool {
        self.bytes_in_flight > MOST_BYTES
            || self.records.staged.len() > MOST_STAGED
            || self.records.requests.len() > MOST_REQUESTS
            || worker.is_congested(self.peer)
            || self.needs_flush.nic && worker.is_congested(Route::nic(self.peer))
    }

    /// A request that ends when all operations so far are locally complete.
    pub fn request(&mut self, worker: &mut Worker) -> Request {
        let mark = self.flush_local(worker);
        if self.reach(worker, &mark) {
            return Request::DONE;
        }
        let completion = Completion::new();
        self.records.requests.push_back((mark, completion.clone()));
        Request::Pending(completion)
    }

    /// Whether there are packed copies or requests to retire.
    #[inline]
    pub fn holds_buffers(&self) -> bool {
        !self.records.staged.is_empty() || !self.records.requests.is_empty()
    }

    /// A sequence number that the oldest packed copy or request waits for, and its route.
    pub fn awaited(&self, worker: &Worker) -> Option<(Route, SequenceNumber)> {
        let request = self.records.requests.front().map_or_else(Mark::default, |(mark, _)| *mark);
        let staged = self.records.staged.front().map_or_else(SequenceNumber::default, |staged| staged.done_at);
        let candidates =
            [(self.peer.into(), staged), (self.peer.into(), request.usual), (Route::nic(self.peer), request.nic)];
        candidates.into_iter().find(|&(_, number)| !worker.is_complete(number))
    }

    /// Ends the packed copies and the requests that are complete, and returns whether there were any.
    pub fn retire(&mut self, worker: &mut Worker) -> bool {
        let mut moved = false;
        while let Some(staged) = self.take_staged(worker, false) {
            staged.unpack.inspect(|destination| destination.fill(&staged.bytes));
            moved = true;
        }
        while let Some((_, done)) = self.records.requests.front().filter(|(mark, _)| self.has_reached(worker, mark)) {
            done.finish(worker, Status::default());
            self.records.requests.pop_front();
            moved = true;
        }
        moved
    }

    fn take_staged(&mut self, worker: &Worker, for_task: bool) -> Option<Staged> {
        let is_next = !self.is_unpacking();
        self.records.staged.pop_front_if(|it| is_next && it.needs_task() == for_task && worker.is_complete(it.done_at))
    }

    #[inline]
    fn is_unpacking(&self) -> bool {
        self.records.unpacking.is_some()
    }

    /// The oldest packed copy, if it has arrived and is long. The caller runs it, and calls [`Connection::end_unpack`].
    pub fn begin_unpack(&mut self, worker: &Worker) -> Option<Unpack> {
        let Staged { bytes, unpack, .. } = self.take_staged(worker, true)?;
        Some(self.records.unpacking.insert(Unpack::new(unpack?, bytes)).clone())
    }

    pub fn end_unpack(&mut self) {
        self.records.unpacking = None;
    }

    pub fn take_reply(&mut self, data: &[u8]) -> Result<()> {
        if self.failure.is_none() {
            let reply =
                self.records.replies.front().ok_or_else(|| error!(Internal, "a window's reply to no request"))?;
            let len = reply.len();
            ensure!(data.len() == len, Internal, "a reply of {} bytes instead of {len}", data.len());
            reply.fill(data);
            self.records.replies.pop_front();
        }
        Ok(())
    }

    /// Fails if the target is lost. No operation touches a caller's buffer after that.
    #[inline]
    pub fn check(&mut self, worker: &mut Worker) -> Result<()> {
        match &self.failure {
            Some(error) => Err(error.clone()),
            None => worker.check(self.peer).inspect_err(|error| self.fail(worker, error)),
        }
    }

    /// Gives up all operations, because the target is lost, or a rank that may hold its lock is.
    #[cold]
    pub fn fail(&mut self, worker: &mut Worker, error: &Error) {
        self.failure.get_or_insert_with(|| error.clone());
        self.needs_flush = NeedsFlush::default();
        if !self.has_completed_posts(worker) {
            // Only disconnecting stops a write or a read.
            worker.lose(self.peer, error!(Window, "operations on {} were given up: {error}", self.peer));
        }
        let Records { requests, unpacking, .. } = std::mem::take(&mut self.records);
        unpacking.inspect(Unpack::cancel);
        requests.into_iter().for_each(|(_, completion)| completion.finish(worker, error.clone()));
    }
}
