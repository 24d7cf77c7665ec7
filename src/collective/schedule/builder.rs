//! The builder that algorithms write a schedule with.
//!
//! An algorithm is written as if every transfer finished at once. The builder tracks the memory that transfers use, and
//! puts a wait before the first step that needs that memory. Such a wait cannot deadlock as long as all ranks go through
//! the same stages, and start the receives of a stage before anything in it that may wait.
//!
//! An algorithm also treats every buffer as contiguous. One that works in segments gets each segment of a noncontiguous
//! buffer packed into scratch memory. For any other, the schedule packs the whole buffer into a staging copy first, and
//! unpacks it last.

use super::{Direction, LONG, LONGEST_DIRECT, LocalStep, Schedule, Span, Step, Transfer, Usage, match_key};
use crate::{
    Rank,
    collective::{
        call::Call,
        members::{Leader, Levels, Members},
        signature::Signature,
    },
    config::sections::collective::Collective as Tuning,
    datatype::Reducer,
    engine::Worker,
    transfer::{Method, MethodTable},
};
use rustc_hash::FxHashMap;
use std::{ops::Range, sync::Arc};

/// Shorter data is too short for a stream.
const STREAMED_FROM: usize = 4 << 10;
/// The most pieces that one step of a reduction is cut into. Building takes time with the square of their number.
const MOST_PIECES: usize = 1024;

pub(in crate::collective) struct Builder<'a> {
    worker: &'a Worker,
    pub tuning: &'a Tuning,
    pub members: &'a Members,
    /// Reduced data is cut only at multiples of this length.
    pub element: usize,
    /// Reduced data is not cut at all.
    pub whole_buffers: bool,
    /// The schedule is a partition's, whose steps are taken now and then between the program's own work.
    pub is_partition: bool,
    /// The receive buffers hold input, or parts that stay as they are, so their staging copies have to be filled.
    pub reads_receive_buffers: bool,
    pub schedule: Schedule,
    first_send_buffer: usize,
    /// The number of transfers so far with each peer in each direction.
    counts: FxHashMap<(Rank, Direction), u32>,
    /// The transfers that may still use their memory, oldest first.
    unfinished: Vec<usize>,
    /// The first transfer of the current batch.
    batch: usize,
    scratch_used: usize,
    moved: usize,
}

impl<'a> Builder<'a> {
    pub fn new(worker: &'a Worker, members: &'a Arc<Members>, call: &Call) -> Self {
        let receive = call.receive.buffers().iter().map(|it| it.as_contiguous().is_none().then_some(it.len()));
        let send = call.send.buffers().iter().map(|it| it.as_contiguous().is_none().then_some(it.len()));
        let buffers = std::iter::once(None).chain(receive).chain(send);
        let schedule = Schedule {
            members: members.clone(),
            signature: Signature::default(),
            steps: Vec::new(),
            transfers: Vec::new(),
            by_key: Vec::new(),
            scratch: 0,
            usage: buffers.map(|noncontiguous| Usage { noncontiguous, ..Usage::default() }).collect(),
            synchronizes: false,
            is_long: false,
            is_direct: true,
            eager_limit: 0,
            registers: false,
        };
        Self {
            worker,
            tuning: &worker.settings().collective,
            members,
            element: call.reducer.as_ref().map_or(1, Reducer::element_size),
            whole_buffers: call.reducer.as_ref().is_some_and(Reducer::needs_whole_buffers),
            is_partition: false,
            reads_receive_buffers: call.in_place,
            schedule,
            first_send_buffer: 1 + call.receive.buffers().len(),
            counts: FxHashMap::default(),
            unfinished: Vec::new(),
            batch: 0,
            scratch_used: 0,
            moved: 0,
        }
    }

    pub fn finish(mut self, signature: Signature) -> Schedule {
        let mut packs = Vec::new();
        for buffer in 0..self.schedule.usage.len() {
            let Usage { noncontiguous: Some(len), is_accessed: true, is_written, .. } = self.schedule.usage[buffer]
            else {
                continue;
            };
            let whole = Span { buffer, offset: 0, len };
            if buffer >= self.first_send_buffer || self.reads_receive_buffers {
                packs.push(Step::Local(LocalStep::Pack { from: whole, to: whole }));
            }
            if is_written {
                self.unpack(whole, whole);
            }
        }
        self.schedule.steps.splice(..0, packs);
        let transfers = self.schedule.transfers.iter().enumerate();
        let mut by_key: Vec<_> = transfers.map(|(id, it)| (match_key(it.peer, it.direction, it.index), id)).collect();
        by_key.sort_unstable();
        let is_direct = self.schedule.is_direct
            && self.moved <= LONGEST_DIRECT
            && self.schedule.transfers.len() <= u64::BITS as usize
            && self.schedule.usage.iter().all(|usage| usage.noncontiguous.is_none())
            && self.schedule.steps.iter().all(|step| !matches!(step, Step::Local(it) if it.len() > LONGEST_DIRECT));
        Schedule { signature, by_key, is_direct, is_long: self.moved >= LONG, ..self.schedule }
    }

    /// Lets the transfers that carry all `len` bytes of a broadcast take slots, where the NICs can serve them.
    pub fn offer_slots(&mut self, len: usize) {
        for step in &mut self.schedule.steps {
            if let Step::Start(id) = *step
                && let Transfer { peer, index: 0, method: Method::Eager, span, .. } = self.schedule.transfers[id]
                && span.len == len
                && self.worker.capabilities(peer).has_offloaded_flags()
            {
                *step = Step::StartWithSlots(id);
            }
        }
    }

    /// See [`Members::levels`].
    pub fn levels(&self, root: usize, leader: Leader, in_order: bool) -> Levels {
        self.members.levels(self.worker.hosts(), root, leader, in_order)
    }

    /// See [`Members::by_host`].
    pub fn by_host(&self) -> Option<Vec<Vec<usize>>> {
        self.members.by_host(self.worker.hosts())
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

    /// Runs `stage` on one segment of `input` and `output` after the other, with two segments under way at a time.
    ///
    /// A rank may lack one of the two, and they may be the same span. `stage` must fill its segment of `output`, which
    /// later stages of the schedule do not read.
    pub fn in_segments(
        &mut self,
        [input, output]: [Option<Span>; 2],
        size: usize,
        mut stage: impl FnMut(&mut Self, Option<Span>, Option<Span>),
    ) {
        // A buffer that already has a staging copy goes on using it.
        let is_unstaged = |usage: Usage| usage.noncontiguous.is_some() && !usage.is_accessed;
        let [packs, unpacks] =
            [input, output].map(|it| it.is_some_and(|it| is_unstaged(self.schedule.usage[it.buffer])));
        for segment in self.cut(input.or(output).map_or(0, |span| span.len), size) {
            self.next_batch();
            self.scoped(|b| {
                let [input, output] = [input, output].map(|span| span.map(|span| span.part(segment.clone())));
                let packed_input = input.map(|span| if packs { b.pack(span) } else { span });
                let packed_output = match output {
                    _ if output == input => packed_input,
                    Some(span) if unpacks => Some(b.scratch(span.len)),
                    _ => output,
                };
                stage(b, packed_input, packed_output);
                if let (true, Some(from), Some(to)) = (unpacks, packed_output, output) {
                    b.unpack(from, to);
                }
            });
        }
    }

    /// Packs a span of a noncontiguous buffer into scratch memory.
    fn pack(&mut self, from: Span) -> Span {
        let to = self.scratch(from.len);
        self.will_write(to);
        self.schedule.steps.push(Step::Local(LocalStep::Pack { from, to }));
        to
    }

    fn unpack(&mut self, from: Span, to: Span) {
        self.will_read(from);
        self.schedule.steps.push(Step::Local(LocalStep::Unpack { from, to }));
    }

    /// Ends a batch of transfers, and waits for the batch before it.
    pub fn next_batch(&mut self) {
        let batch = std::mem::replace(&mut self.batch, self.schedule.transfers.len());
        self.wait_where(|id, _| id < batch);
    }

    fn wait_where(&mut self, needed: impl Fn(usize, &Transfer) -> bool) {
        let Schedule { steps, transfers, .. } = &mut self.schedule;
        steps.extend(self.unfinished.extract_if(.., |&mut id| needed(id, &transfers[id])).map(Step::Wait));
    }

    pub fn wait(&mut self, transfer: usize) {
        self.wait_where(|id, _| id == transfer);
    }

    fn will_read(&mut self, span: Span) {
        self.wait_where(|_, transfer| transfer.direction == Direction::Receive && transfer.span.overlaps(span));
        self.schedule.usage[span.buffer].is_accessed = true;
    }

    fn will_write(&mut self, span: Span) {
        self.wait_where(|_, transfer| transfer.span.overlaps(span));
        let usage = &mut self.schedule.usage[span.buffer];
        (usage.is_accessed, usage.is_written) = (true, true);
    }

    fn start(&mut self, peer: Rank, direction: Direction, span: Span) -> usize {
        let (capabilities, schedule) = (self.worker.capabilities(peer), &mut self.schedule);
        let ranks = self.members.group.size().max(self.members.peers().size());
        let table = MethodTable::for_collectives(capabilities, self.worker.settings(), ranks);
        let (id, method) = (schedule.transfers.len(), table.choose(span.len, true));
        let count = self.counts.entry((peer, direction)).or_insert(0);
        schedule.transfers.push(Transfer { peer, index: *count, direction, method, suits_stream: false, span });
        *count += 1;
        schedule.steps.push(Step::Start(id));
        schedule.eager_limit = schedule.eager_limit.max(table.eager_limit());
        if method != Method::Eager {
            schedule.usage[span.buffer].in_rendezvous = true;
            schedule.usage[span.buffer].is_target |= direction == Direction::Receive;
            schedule.registers |= capabilities.needs_registration;
        }
        schedule.is_direct &= method == Method::Eager && capabilities.mapped_memory;
        self.moved += span.len;
        // An eager send copies its data at once, so nothing needs to wait for it.
        if (direction, method) != (Direction::Send, Method::Eager) {
            self.unfinished.push(id);
        }
        id
    }

    pub fn send(&mut self, peer: Rank, span: Span) {
        self.will_read(span);
        self.start(peer, Direction::Send, span);
    }

    /// Returns the number of the transfer, for [`Builder::wait`].
    pub fn receive(&mut self, peer: Rank, span: Span) -> usize {
        self.will_write(span);
        self.start(peer, Direction::Receive, span)
    }

    pub fn copy(&mut self, from: Span, to: Span) {
        assert_eq!(from.len, to.len);
        if from != to && from.len > 0 {
            self.will_read(from);
            self.will_write(to);
            self.schedule.steps.push(Step::Local(LocalStep::Copy { from, to }));
        }
    }

    /// Copies `count` blocks between two places that do not overlap. Each is a span that begins with the first block, and
    /// the distance from one block to the next.
    pub fn copy_strided(&mut self, from: (Span, usize), to: (Span, usize), block: usize, count: usize) {
        let [from, to] = [from, to].map(|(span, stride)| span.part(0..(count - 1) * stride + block));
        if from.len == block * count && to.len == from.len {
            return self.copy(from, to);
        }
        self.will_read(from);
        self.will_write(to);
        self.schedule.steps.push(Step::Local(LocalStep::Strided { from, to, block, count }));
    }

    /// Copies to the start of `room`, and leaves the rest of `room` as it is.
    pub fn copy_into(&mut self, from: Span, room: Span) {
        self.reads_receive_buffers |= from.len < room.len;
        self.copy(from, room.part(0..from.len));
    }

    /// Combines the data of a receive into scratch memory, which nothing else reads, with `other` into `out`.
    pub fn combine_received(&mut self, receive: usize, is_left: bool, other: Span, out: Span) {
        let data = self.schedule.transfers[receive].span;
        self.will_read(other);
        self.will_write(out);
        if let Some(at) = self.unfinished.iter().position(|&id| id == receive) {
            let transfer = &mut self.schedule.transfers[receive];
            transfer.suits_stream = self.worker.capabilities(transfer.peer).mapped_memory && data.len >= STREAMED_FROM;
            let wait = if data.len > 0 { Step::WaitToCombine } else { Step::Wait };
            self.schedule.steps.push(wait(self.unfinished.remove(at)));
        }
        if is_left { self.combine(data, other, out) } else { self.combine(other, data, out) }
    }

    /// `out = left op right`. `out` is one of the operands, or overlaps neither.
    pub fn combine(&mut self, left: Span, right: Span, out: Span) {
        assert!(left.len == out.len && right.len == out.len);
        if out.len > 0 {
            self.will_read(left);
            self.will_read(right);
            self.will_write(out);
            self.schedule.steps.push(Step::Local(LocalStep::Combine { left, right, out }));
        }
    }
}
