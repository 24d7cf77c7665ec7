//! What an origin has under way to one target that it does not reach by load and store.
//!
//! Completion is four rising numbers, a [`Mark`]. Only operations that still have bytes to move keep a record.

use super::{
    dynamic::Cache,
    order::Unflushed,
    wire::{Head, Kind, Runs, Single},
};
use crate::{
    Error, Rank, Result,
    datatype::Sink,
    engine::{Completion, Request, Route, SequenceNumber, Status, Worker},
    error::{ensure, error},
    fabric::Op,
};
use std::{collections::VecDeque, ops::Range, sync::Arc};

/// The bytes of messages and replies that may be under way before the origin waits for the target to catch up.
const CREDIT: usize = 2 << 20;
const MOST_STAGED: usize = 32;
const MOST_REQUESTS: usize = 1024;

/// The operations up to some moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    sequence_numbers: [SequenceNumber; 2],
    asked: u64,
    staged: u64,
}

/// Some packed bytes of a buffer that wait for data.
pub(super) struct Destination {
    pub sink: Sink,
    pub skip: usize,
    pub len: usize,
}

/// A packed copy that the NIC reads or fills.
struct Staged {
    sequence_number: SequenceNumber,
    bytes: Vec<u8>,
    unpack: Option<Destination>,
}

pub(super) struct Link {
    pub rank: Rank,
    /// The window's number at the target, and here.
    numbers: (u32, u32),
    /// All that has been issued. The sequence numbers are of the usual route and of the NIC's.
    issued: Mark,
    last_read: SequenceNumber,
    /// Whether each route has changes that no flush follows.
    dirty: [bool; 2],
    /// A message has been sent that no request for a reply follows.
    told: bool,
    /// Messages may be waiting at the target until this many replies have come, and nothing may overtake them.
    open_at: u64,
    spent: usize,
    replies: VecDeque<Destination>,
    staged: VecDeque<Staged>,
    requests: VecDeque<(Mark, Arc<Completion>)>,
    failure: Option<Error>,
    unflushed: Unflushed,
    /// Once this is reached, all of `unflushed` has taken effect.
    flushed_at: Option<Mark>,
    /// The agenda has this link in a queue for a sequence number, and counts it as waiting for a reply.
    pub is_queued: bool,
    pub is_asker: bool,
    pub table: Cache,
}

impl Link {
    pub fn new(rank: Rank, there: u32, here: u32) -> Self {
        Self {
            rank,
            numbers: (there, here),
            issued: Mark::default(),
            last_read: SequenceNumber::default(),
            dirty: [false; 2],
            told: false,
            open_at: 0,
            spent: 0,
            replies: VecDeque::new(),
            staged: VecDeque::new(),
            requests: VecDeque::new(),
            failure: None,
            unflushed: Unflushed::default(),
            flushed_at: None,
            is_queued: false,
            is_asker: false,
            table: Cache::default(),
        }
    }

    /// # Safety
    /// See [`Worker::post`].
    #[inline]
    pub unsafe fn post(&mut self, worker: &mut Worker, nic: bool, op: Op<'_>) {
        let route = if nic { Route::nic(self.rank) } else { self.rank.into() };
        // SAFETY: by this function's contract.
        let sequence_number = unsafe { worker.post(route, op) };
        self.issued.sequence_numbers[usize::from(nic)] = sequence_number;
        match op {
            Op::Write { .. } | Op::Add { .. } => self.dirty[usize::from(nic)] = true,
            Op::Flush => self.dirty[usize::from(nic)] = false,
            Op::Read { .. } => self.last_read = sequence_number,
            _ => {}
        }
    }

    /// Posts a put's write or a get's read, which lies within `span`.
    ///
    /// # Safety
    /// See [`Worker::post`].
    #[inline]
    pub unsafe fn post_transfer(&mut self, worker: &mut Worker, op: Op<'_>, span: Range<u64>) {
        if matches!(op, Op::Write { .. }) {
            self.change(worker).add_range(span);
        }
        // SAFETY: by this function's contract.
        unsafe { self.post(worker, false, op) };
    }

    /// The changes that may not have taken effect at the target.
    #[inline]
    pub fn unflushed(&mut self, worker: &Worker) -> &Unflushed {
        if self.flushed_at.as_ref().is_some_and(|mark| self.has_reached(worker, mark)) {
            self.end_epoch();
        }
        &self.unflushed
    }

    /// As [`Link::unflushed`], for an operation that adds to them.
    #[inline]
    pub fn change(&mut self, worker: &Worker) -> &mut Unflushed {
        self.unflushed(worker);
        self.flushed_at = None;
        &mut self.unflushed
    }

    /// Says that all changes so far take effect before any later access.
    #[inline]
    pub fn end_epoch(&mut self) {
        self.unflushed.clear();
        self.flushed_at = None;
    }

    /// Whether a write or read on these addresses would overtake nothing that it must follow.
    #[inline]
    pub fn may_go_directly(&mut self, worker: &Worker, span: &Range<u64>) -> bool {
        self.is_open() && !self.unflushed(worker).precedes(span)
    }

    /// Posts an atomic that changes a word and may fetch it. Its result does not show that the change is visible.
    ///
    /// # Safety
    /// See [`Worker::post`].
    pub unsafe fn post_update(&mut self, worker: &mut Worker, op: Op<'_>) {
        match op {
            Op::FetchAdd { at, .. } | Op::CompareSwap { at, .. } => {
                self.change(worker).add_range(at.address()..at.address().wrapping_add(8));
            }
            _ => self.change(worker).add_accumulate_by_nic(),
        }
        // SAFETY: by this function's contract.
        unsafe { self.post(worker, true, op) };
        self.dirty[1] = true;
    }

    /// Keeps `bytes` until all that is posted on the usual route is complete, then unpacks them if they were read.
    pub fn stage(&mut self, bytes: Vec<u8>, unpack: Option<Destination>) {
        self.issued.staged += 1;
        self.staged.push_back(Staged { sequence_number: self.issued.sequence_numbers[0], bytes, unpack });
    }

    /// Sends a message that has no reply and that no flush need cover.
    pub fn tell(&self, worker: &mut Worker, mut head: Head, body: &[u8]) {
        (head.window, head.sender) = self.numbers;
        worker.send(self.rank, &head, body);
    }

    /// Sends a message that the target takes in order. `reply` is for the kinds that have one.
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
            Some(run) => worker.send(self.rank, &Single(head, run), body),
            None => worker.send(self.rank, &head, body),
        };
        self.spent += size_of::<Single>() + body.len();
        self.told = reply.is_none();
        if let Some(reply) = reply {
            (self.spent, self.dirty[0]) = (self.spent + reply.len, false);
            self.issued.asked += 1;
            self.replies.push_back(reply);
            if !self.dirty[1] {
                self.flushed_at = Some(self.issued);
            }
        }
    }

    /// Sends a message behind which later ones may wait at the target.
    pub fn send_gate(&mut self, worker: &mut Worker, head: Head, body: &[u8]) {
        self.send(worker, head, None, body, None);
        self.open_at = self.issued.asked + 1;
    }

    fn answered(&self) -> u64 {
        self.issued.asked - self.replies.len() as u64
    }

    /// Whether the target's memory may be reached without a message.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.answered() >= self.open_at
    }

    /// Whether a message may be under way, which an atomic could overtake.
    pub fn has_messages(&self) -> bool {
        self.told || !self.replies.is_empty() || self.answered() < self.open_at
    }

    /// Whether all reads, writes and atomics have given their memory back.
    pub fn has_posted_all(&self, worker: &Worker) -> bool {
        self.issued.sequence_numbers.iter().all(|&sequence_number| worker.is_complete(sequence_number))
    }

    /// What must be reached for the buffers of all operations to be free.
    #[inline]
    pub fn mark(&mut self) -> Mark {
        self.table.doubt();
        self.issued
    }

    /// [`Link::mark`] for a local completion that the program learns of. Later accesses stay behind these operations.
    #[inline]
    pub fn complete_locally(&mut self, worker: &mut Worker) -> Mark {
        // A target on this host is reached by loads and stores too, and nothing else holds those back behind the NIC.
        if self.dirty[1] && (self.rank == worker.rank() || !worker.is_network(self.rank)) {
            return self.flush(worker);
        }
        self.unflushed.report();
        self.mark()
    }

    /// What must be reached for all operations to be visible at the target.
    #[inline]
    pub fn flush(&mut self, worker: &mut Worker) -> Mark {
        if self.told {
            let nothing = Destination { sink: Sink::empty(), skip: 0, len: 0 };
            self.send(worker, Head::new(Kind::Sync), None, &[], Some(nothing));
        }
        for nic in [false, true] {
            if self.dirty[usize::from(nic)] {
                // SAFETY: a flush lends no memory.
                unsafe { self.post(worker, nic, Op::Flush) };
            }
        }
        (self.spent, self.flushed_at) = (0, Some(self.issued));
        self.mark()
    }

    /// Whether all reads are complete. Anything may overtake one that is not.
    pub fn has_read_all(&self, worker: &Worker) -> bool {
        worker.is_complete(self.last_read)
    }

    /// Whether a message sent now would take effect after all operations. Posts what that needs.
    pub fn is_ready_to_close(&mut self, worker: &mut Worker) -> bool {
        if self.dirty[1] {
            // SAFETY: a flush lends no memory.
            unsafe { self.post(worker, true, Op::Flush) };
        }
        self.has_read_all(worker) && worker.is_complete(self.issued.sequence_numbers[1])
    }

    fn has_reached(&self, worker: &Worker, mark: &Mark) -> bool {
        self.answered() >= mark.asked
            && self.issued.staged - self.staged.len() as u64 >= mark.staged
            && mark.sequence_numbers.iter().all(|&sequence_number| worker.is_complete(sequence_number))
    }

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
        self.spent > CREDIT
            || self.staged.len() > MOST_STAGED
            || self.requests.len() > MOST_REQUESTS
            || worker.is_congested(self.rank)
            || self.dirty[1] && worker.is_congested(Route::nic(self.rank))
    }

    pub fn request(&mut self, worker: &mut Worker) -> Request {
        let mark = self.complete_locally(worker);
        if self.reach(worker, &mark) {
            return Request::DONE;
        }
        let completion = Completion::new();
        self.requests.push_back((mark, completion.clone()));
        Request::Pending(completion)
    }

    /// Whether there are packed copies or requests to retire.
    #[inline]
    pub fn holds_buffers(&self) -> bool {
        !self.staged.is_empty() || !self.requests.is_empty()
    }

    /// A sequence number that the oldest packed copy or request waits for, and whether it is of the NIC's route.
    pub fn awaited_ticket(&self, worker: &Worker) -> Option<(bool, SequenceNumber)> {
        let requested = self.requests.front().map_or_else(Default::default, |(mark, _)| mark.sequence_numbers);
        let staged = self.staged.front().map_or_else(SequenceNumber::default, |staged| staged.sequence_number);
        [(false, staged), (false, requested[0]), (true, requested[1])]
            .into_iter()
            .find(|&(_, sequence_number)| !worker.is_complete(sequence_number))
    }

    /// Whether the agenda may be out of date about this link.
    #[inline]
    pub fn needs_listing(&self) -> bool {
        self.is_asker != self.awaits_reply() || !self.is_queued && self.holds_buffers()
    }

    /// Whether the target's engine owes a reply.
    #[inline]
    pub fn awaits_reply(&self) -> bool {
        !self.replies.is_empty()
    }

    /// Ends the records of operations that are complete. True if there were any.
    pub fn retire(&mut self, worker: &mut Worker) -> bool {
        let before = self.staged.len() + self.requests.len();
        while let Some(staged) = self.staged.pop_front_if(|staged| worker.is_complete(staged.sequence_number)) {
            if let Some(Destination { sink, skip, .. }) = staged.unpack {
                // SAFETY: the caller lends the buffer until the operation is complete.
                unsafe { sink.write(skip, &staged.bytes) };
            }
        }
        while let Some((_, completion)) = self.requests.front().filter(|(mark, _)| self.has_reached(worker, mark)) {
            completion.finish(worker, Status::default());
            self.requests.pop_front();
        }
        self.staged.len() + self.requests.len() < before
    }

    pub fn take_reply(&mut self, bytes: &[u8]) -> Result<()> {
        if self.failure.is_some() {
            return Ok(());
        }
        let reply = self.replies.front().ok_or_else(|| error!(Internal, "a window's reply to no request"))?;
        ensure!(bytes.len() == reply.len, Internal, "a reply of {} bytes instead of {}", bytes.len(), reply.len);
        // SAFETY: the caller lends the buffer until the operation is complete.
        unsafe { reply.sink.write(reply.skip, bytes) };
        self.replies.pop_front();
        Ok(())
    }

    /// The error of a target that is lost. No operation touches a caller's buffer after it.
    #[inline]
    pub fn check(&mut self, worker: &mut Worker) -> Result<()> {
        match &self.failure {
            Some(error) => Err(error.clone()),
            None => worker.check(self.rank).inspect_err(|error| self.fail(worker, error)),
        }
    }

    /// Lets go of the caller's buffers, once the target is lost, or the holder of its lock may be.
    #[cold]
    pub fn fail(&mut self, worker: &mut Worker, error: &Error) {
        self.failure.get_or_insert_with(|| error.clone());
        self.replies.clear();
        (self.told, self.dirty) = (false, [false; 2]);
        if !self.has_posted_all(worker) {
            // Nothing else stops a write or a read.
            worker.lose(self.rank, error!(Window, "operations on {} were given up: {error}", self.rank));
        }
        self.staged.clear();
        self.requests.drain(..).for_each(|(_, completion)| completion.finish(worker, error.clone()));
    }
}
