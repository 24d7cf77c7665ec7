//! A rank's part in a collective, as a list of steps, and the builder that algorithms write it with.
//!
//! An algorithm is written as if every transfer finished at once. The builder tracks the memory that transfers use, and
//! puts a wait before the first step that needs it. Such a wait cannot deadlock as long as all ranks go through the same
//! stages, and within a stage start their receives before anything that may wait.

use super::{members::Members, signature::Signature};
use crate::{Rank, config::sections::collective::Collective as Tuning, engine::Worker};
use rustc_hash::FxHashMap;
use std::{ops::Range, sync::Arc};

/// An operation that moves this much is worth handing to the progress thread, and not worth doing in the call that starts it.
const LONG: usize = 256 << 10;

/// Over TCP, a large team lowers its eager limit so that what all ranks send one of them unasked stays near this.
const UNASKED: usize = 16 << 20;

/// The most pieces in one run of a reduction. The builder's time grows with the square of the transfers under way.
const MOST_PIECES: usize = 1024;

/// Bytes of one of an operation's buffers: scratch memory, then those that receive, then those that send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub buffer: usize,
    pub offset: usize,
    pub len: usize,
}

impl Span {
    pub const EMPTY: Self = Self { buffer: 0, offset: 0, len: 0 };

    pub fn part(self, range: Range<usize>) -> Self {
        // The steps of a schedule are run unchecked.
        assert!(range.start <= range.end && range.end <= self.len);
        Self { buffer: self.buffer, offset: self.offset + range.start, len: range.len() }
    }

    fn overlaps(self, other: Self) -> bool {
        self.buffer == other.buffer
            && self.offset.max(other.offset) < (self.offset + self.len).min(other.offset + other.len)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub peer: Rank,
    /// Its number among this schedule's transfers with the peer in the same direction.
    pub ordinal: u32,
    pub sends: bool,
    /// It travels in messages, and not by a write.
    pub eager: bool,
    pub span: Span,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// Starts a transfer.
    Start(usize),
    Wait(usize),
    Copy {
        from: Span,
        to: Span,
    },
    Combine {
        left: Span,
        right: Span,
        out: Span,
    },
}

pub(super) struct Schedule {
    pub members: Arc<Members>,
    pub signature: Signature,
    pub steps: Vec<Step>,
    pub transfers: Vec<Transfer>,
    /// The transfers, sorted by [`address`].
    index: Vec<(u64, usize)>,
    pub scratch: usize,
    /// Whether each buffer is written.
    written: Vec<bool>,
    /// The receive buffers hold input, or parts that stay as they are.
    pub preloads: bool,
    /// No rank finishes before all have started, so none can run ahead.
    pub synchronizes: bool,
    pub is_long: bool,
    /// No peer sends more than this in one eager transfer.
    pub eager_limit: usize,
    /// Some write goes over the network.
    pub writes_far: bool,
}

fn address(peer: Rank, sends: bool, ordinal: u32) -> u64 {
    u64::from(peer.0) << 33 | u64::from(sends) << 32 | u64::from(ordinal)
}

impl Schedule {
    #[inline]
    pub fn find(&self, peer: Rank, sends: bool, ordinal: u32) -> Option<usize> {
        let found = self.index.binary_search_by_key(&address(peer, sends, ordinal), |entry| entry.0);
        found.ok().map(|place| self.index[place].1)
    }

    pub fn writes(&self, buffer: usize) -> bool {
        self.written.get(buffer) == Some(&true)
    }
}

pub(super) struct Builder<'a> {
    worker: &'a Worker,
    pub tuning: &'a Tuning,
    pub members: &'a Members,
    /// Reduced data is cut only at multiples of this.
    pub element: usize,
    /// Or not at all.
    pub whole_buffers: bool,
    /// The schedule is a partition's, whose steps are taken now and then between the program's own work.
    pub is_partition: bool,
    pub schedule: Schedule,
    ordinals: FxHashMap<(Rank, bool), u32>,
    /// The transfers that may still use their memory, oldest first.
    open: Vec<usize>,
    /// The first transfer of this batch.
    batch: usize,
    scratch_used: usize,
    moved: usize,
}

impl<'a> Builder<'a> {
    pub fn new(worker: &'a Worker, members: &'a Arc<Members>, element: usize) -> Self {
        let schedule = Schedule {
            members: members.clone(),
            signature: Signature::default(),
            steps: Vec::new(),
            transfers: Vec::new(),
            index: Vec::new(),
            scratch: 0,
            written: Vec::new(),
            preloads: false,
            synchronizes: false,
            is_long: false,
            eager_limit: 0,
            writes_far: false,
        };
        Self {
            worker,
            tuning: &worker.settings().collective,
            members,
            element,
            whole_buffers: false,
            is_partition: false,
            schedule,
            ordinals: FxHashMap::default(),
            open: Vec::new(),
            batch: 0,
            scratch_used: 0,
            moved: 0,
        }
    }

    pub fn finish(self) -> Schedule {
        let transfers = self.schedule.transfers.iter().enumerate();
        let mut index: Vec<_> = transfers.map(|(id, t)| (address(t.peer, t.sends, t.ordinal), id)).collect();
        index.sort_unstable();
        Schedule { index, is_long: self.moved >= LONG, ..self.schedule }
    }

    /// See [`Members::levels`].
    pub fn levels(&self, root: usize, in_order: bool) -> super::members::Levels {
        self.members.levels(self.worker.fabric().hosts(), root, in_order)
    }

    pub fn scratch(&mut self, len: usize) -> Span {
        let offset = self.scratch_used.next_multiple_of(64);
        self.scratch_used = offset + len;
        self.schedule.scratch = self.schedule.scratch.max(self.scratch_used);
        Span { buffer: 0, offset, len }
    }

    /// Lets later steps reuse the scratch memory that `stage` takes.
    pub fn scoped(&mut self, stage: impl FnOnce(&mut Self)) {
        let used = self.scratch_used;
        stage(self);
        self.scratch_used = used;
    }

    /// Cuts `len` bytes into at least one run of whole elements, each of about `size` bytes.
    fn cut(&self, len: usize, size: usize) -> impl Iterator<Item = Range<usize>> + Clone + use<> {
        let size = if self.whole_buffers { len } else { size }.max(1).next_multiple_of(self.element);
        (0..len.max(1)).step_by(size).map(move |start| start..len.min(start + size))
    }

    /// Cuts `len` bytes into the pieces that are reduced while later ones still travel.
    pub fn pieces(&self, len: usize) -> impl Iterator<Item = Range<usize>> + Clone + use<> {
        self.cut(len, self.tuning.piece.0.max(len / MOST_PIECES))
    }

    /// Runs `stage` on one segment of `len` bytes after the other, with two under way at a time.
    pub fn in_segments(&mut self, len: usize, size: usize, mut stage: impl FnMut(&mut Self, Range<usize>)) {
        for segment in self.cut(len, size) {
            self.next_batch();
            self.scoped(|builder| stage(builder, segment));
        }
    }

    /// Ends a batch of transfers, and waits for the one before it.
    pub fn next_batch(&mut self) {
        let batch = std::mem::replace(&mut self.batch, self.schedule.transfers.len());
        self.wait_where(|id, _| id < batch);
    }

    fn wait_where(&mut self, needed: impl Fn(usize, &Transfer) -> bool) {
        let Schedule { steps, transfers, .. } = &mut self.schedule;
        steps.extend(self.open.extract_if(.., |&mut id| needed(id, &transfers[id])).map(Step::Wait));
    }

    pub fn wait(&mut self, transfer: usize) {
        self.wait_where(|id, _| id == transfer);
    }

    fn will_read(&mut self, span: Span) {
        self.wait_where(|_, transfer| !transfer.sends && transfer.span.overlaps(span));
    }

    fn will_write(&mut self, span: Span) {
        self.wait_where(|_, transfer| transfer.span.overlaps(span));
        let written = &mut self.schedule.written;
        written.resize(written.len().max(span.buffer + 1), false);
        written[span.buffer] = true;
    }

    fn start(&mut self, peer: Rank, sends: bool, span: Span) -> usize {
        let far = self.worker.is_network(peer);
        let is_tcp = self.worker.capabilities(peer).cpu_per_packet;
        let usual = self.tuning.eager_limit.0;
        let ranks = self.members.group.size().max(self.members.peers().size());
        let limit = if is_tcp { self.tuning.eager_limit_tcp.0.min(usual.max(UNASKED / ranks)) } else { usual };
        let eager = span.len <= limit;
        self.schedule.eager_limit = self.schedule.eager_limit.max(limit);
        let ordinal = self.ordinals.entry((peer, sends)).or_insert(0);
        let id = self.schedule.transfers.len();
        self.schedule.transfers.push(Transfer { peer, ordinal: *ordinal, sends, eager, span });
        *ordinal += 1;
        self.schedule.steps.push(Step::Start(id));
        self.schedule.writes_far |= far && !eager;
        self.moved += span.len;
        // A message is copied as it is sent.
        if !(sends && eager) {
            self.open.push(id);
        }
        id
    }

    pub fn send(&mut self, peer: Rank, span: Span) {
        self.will_read(span);
        self.start(peer, true, span);
    }

    pub fn receive(&mut self, peer: Rank, span: Span) -> usize {
        self.will_write(span);
        self.start(peer, false, span)
    }

    pub fn copy(&mut self, from: Span, to: Span) {
        assert_eq!(from.len, to.len);
        if from != to && from.len > 0 {
            self.will_read(from);
            self.will_write(to);
            self.schedule.steps.push(Step::Copy { from, to });
        }
    }

    /// Copies to the start of `room`, and leaves the rest of that as it is.
    pub fn copy_into(&mut self, from: Span, room: Span) {
        self.schedule.preloads |= from.len < room.len;
        self.copy(from, room.part(0..from.len));
    }

    /// `out = left op right`. `out` is one of the operands, or overlaps neither.
    pub fn combine(&mut self, left: Span, right: Span, out: Span) {
        assert!(left.len == out.len && right.len == out.len);
        if out.len > 0 {
            self.will_read(left);
            self.will_read(right);
            self.will_write(out);
            self.schedule.steps.push(Step::Combine { left, right, out });
        }
    }
}
