//! Random collective calls, and what a serial program says that they give.
//!
//! Every rank derives the same cases from a seed, and works out its own result from everyone's input.

use partita::raw::{
    collective::{Blocks, Call, CollectiveContext, Neighbourhood, Root},
    comm::Comm,
    datatype::{Datatype, Operator, Primitive, Reducer, Reduction, Sink, Source},
    engine::Request,
    group::{Context, Group},
};
use partita::{Collective, Communicator};
use std::ops::Range;

const UNTOUCHED: u64 = 0xdead_beef;
/// The root of a plain case.
pub const ROOT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    ExclusiveScan,
    NeighbourAllgather,
    NeighbourAlltoall,
}
use Kind::*;

/// The kinds that an intercommunicator has come first.
pub const KINDS: [Kind; 13] = [
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    ExclusiveScan,
    NeighbourAllgather,
    NeighbourAlltoall,
];

/// One rank's view of a communicator. Ranks are numbered through both groups of an intercommunicator.
pub struct Seat {
    pub me: usize,
    pub group: Range<usize>,
    pub peers: Range<usize>,
}

impl Seat {
    pub fn of(comm: &Comm) -> Self {
        Self { me: comm.rank(), group: 0..comm.size(), peers: 0..comm.size() }
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub kind: Kind,
    pub root: usize,
    pub count: usize,
    pub varied: bool,
    pub in_place: bool,
    pub ordered: bool,
    pub salt: u64,
}

/// Composes the maps `x * high + low`, which is associative and not commutative.
fn compose(left: u64, right: u64) -> u64 {
    let (scale, shift) = ((right >> 32) as u32, right as u32);
    let high = ((left >> 32) as u32).wrapping_mul(scale);
    u64::from(high) << 32 | u64::from((left as u32).wrapping_mul(scale).wrapping_add(shift))
}

/// Elements with or without gaps between them.
struct Buffer {
    memory: Vec<u64>,
    stride: usize,
    /// The elements in each block.
    counts: Vec<usize>,
}

impl Buffer {
    fn new(blocks: &[Vec<u64>], stride: usize) -> Self {
        Self { memory: Self::lay_out(blocks, stride), stride, counts: blocks.iter().map(Vec::len).collect() }
    }

    fn lay_out(blocks: &[Vec<u64>], stride: usize) -> Vec<u64> {
        blocks.iter().flatten().flat_map(|&element| [element, UNTOUCHED].into_iter().take(stride)).collect()
    }

    fn run(&mut self, first: usize, count: usize) -> Sink {
        let element = Datatype::of(Primitive::U64).resized(0, 8 * self.stride as isize).unwrap();
        // SAFETY: the elements lie in `memory`, which a `Prepared` keeps while its call runs.
        unsafe { Sink::new(self.memory.as_mut_ptr().add(first * self.stride).cast(), count, &element) }
    }

    fn whole(&mut self) -> Sink {
        self.run(0, self.memory.len() / self.stride)
    }

    fn blocks<B>(&mut self, varying: bool, of: fn(Sink) -> B) -> Blocks<B> {
        let mut first = 0;
        let block = |count| {
            first += count;
            (first - count, count)
        };
        let runs: Vec<_> = self.counts.iter().copied().map(block).collect();
        match varying {
            true => Blocks::Varying(runs.into_iter().map(|(first, count)| of(self.run(first, count))).collect()),
            false => Blocks::Even(of(self.whole())),
        }
    }
}

/// A call with its buffers, and what they must hold afterwards.
pub struct Prepared {
    case: Case,
    pub call: Call,
    buffers: [Buffer; 2],
    before: [Vec<u64>; 2],
    expected: Vec<u64>,
}

impl Prepared {
    /// Checks the result, and makes the buffers ready for another round.
    pub fn verify(&mut self, me: usize) {
        let [send, receive] = &mut self.buffers;
        assert!(send.memory == self.before[0], "rank {me}: the input of {:?} has changed", self.case);
        let wrong = self.expected.iter().zip(&receive.memory).position(|(expected, got)| expected != got);
        assert_eq!(wrong, None, "rank {me}: a wrong element after {:?}", self.case);
        receive.memory.copy_from_slice(&self.before[1]);
    }
}

impl Case {
    pub fn plain(kind: Kind, count: usize) -> Self {
        Self { kind, root: ROOT, count, varied: false, in_place: false, ordered: true, salt: 1 }
    }

    pub fn random(rng: &mut fastrand::Rng, kind: Kind, ranks: usize, longest: usize) -> Self {
        let longest =
            if matches!(kind, Broadcast | Reduce | Allreduce | Scan | ExclusiveScan) { 4 * longest } else { longest };
        let count = [0, 1, rng.usize(1..8), rng.usize(1..=longest), rng.usize(1..=longest), longest][rng.usize(..6)];
        let (varied, in_place, ordered) = (rng.bool(), rng.bool(), rng.bool());
        Self { kind, root: rng.usize(..ranks), count, varied, in_place, ordered, salt: rng.u64(..) }
    }

    fn random_for(&self, a: usize, b: usize) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.salt ^ (a as u64) << 40 ^ (b as u64) << 20)
    }

    /// The elements of a block between two ranks, the same in both directions.
    fn length(&self, a: usize, b: usize) -> usize {
        let mut rng = self.random_for(a.min(b), a.max(b));
        if self.varied { rng.usize(..=self.count) * usize::from(rng.u8(..4) > 0) } else { self.count }
    }

    /// Block number `label` of a rank.
    fn data(&self, rank: usize, label: usize, count: usize) -> Vec<u64> {
        let mut rng = self.random_for(rank, label);
        (0..count).map(|_| rng.u64(..) | 1 << 32).collect()
    }

    fn reduced(&self, ranks: Range<usize>, count: usize) -> Vec<u64> {
        let operation = if self.ordered { compose } else { u64::wrapping_add };
        let combine = |a: Vec<u64>, b: Vec<u64>| a.into_iter().zip(b).map(|(a, b)| operation(a, b)).collect();
        ranks.map(|rank| self.data(rank, 0, count)).reduce(combine).unwrap_or_default()
    }

    fn reducer(&self) -> Reducer {
        let ordered = |left: *const u8, right: *mut u8, count| {
            // SAFETY: both point to `count` aligned elements.
            (0..count).for_each(|i| unsafe {
                *right.cast::<u64>().add(i) = compose(*left.cast::<u64>().add(i), *right.cast::<u64>().add(i));
            });
        };
        let reduction = if self.ordered { Reduction::user(ordered, false) } else { Operator::Sum.into() };
        let reducer = Reducer::new(&reduction, Datatype::of(Primitive::U64)).unwrap();
        // As a closure in Rust, the operation then gets its buffers in pieces.
        if self.salt % 2 == 1 { reducer.exactly(Some(Primitive::U64)) } else { reducer }
    }

    /// A ring that may be open, in the order of a Cartesian axis.
    fn wake_peer(&self, Seat { me, group, .. }: &Seat) -> [Option<usize>; 2] {
        let (size, is_closed) = (group.len(), self.ordered);
        [(is_closed || *me > 0).then(|| (me + size - 1) % size), (is_closed || me + 1 < size).then(|| (me + 1) % size)]
    }

    /// The blocks that this rank sends, and those that it must get.
    fn blocks(&self, seat: &Seat, shares: &[usize]) -> [Vec<Vec<u64>>; 2] {
        let (&Seat { me, ref group, ref peers }, root, count) = (seat, self.root, self.count);
        let (is_root, is_leaf) = (me == root, peers.contains(&root));
        let when = |holds: bool, blocks: Vec<Vec<u64>>| if holds { blocks } else { Vec::new() };
        let each = |block: &dyn Fn(usize) -> Vec<u64>| peers.clone().map(block).collect::<Vec<_>>();
        let own = |rank| self.data(rank, 0, self.length(rank, rank));
        let mine = vec![self.data(me, 0, count)];
        match self.kind {
            Barrier => [vec![], vec![]],
            Broadcast => [when(is_root, mine), when(is_root || is_leaf, vec![self.data(root, 0, count)])],
            Gather => [when(is_leaf, vec![own(me)]), when(is_root, each(&own))],
            Scatter => [when(is_root, each(&own)), when(is_leaf, vec![own(me)])],
            Allgather => [vec![own(me)], each(&own)],
            Alltoall => {
                [each(&|to| self.data(me, to, self.length(me, to))), each(&|it| self.data(it, me, self.length(it, me)))]
            }
            Reduce => [when(is_leaf, mine), when(is_root, vec![self.reduced(peers.clone(), count)])],
            Allreduce => [mine, vec![self.reduced(peers.clone(), count)]],
            Scan => [mine, vec![self.reduced(0..me + 1, count)]],
            ExclusiveScan => [mine, vec![self.reduced(0..me, count)]],
            ReduceScatter => {
                let (total, first) = (shares.iter().sum(), shares[..me - group.start].iter().sum::<usize>());
                let share = self.reduced(peers.clone(), total)[first..][..shares[me - group.start]].to_vec();
                [vec![self.data(me, 0, total)], vec![share]]
            }
            NeighbourAllgather | NeighbourAlltoall => {
                let sides = if self.kind == NeighbourAlltoall { 2 } else { 1 };
                let from = |(side, rank): (usize, Option<usize>)| match rank {
                    Some(rank) => self.data(rank, (side ^ 1) % sides, count),
                    None => vec![UNTOUCHED; count],
                };
                let send = (0..sides).map(|side| self.data(me, side, count)).collect();
                [send, self.wake_peer(seat).into_iter().enumerate().map(from).collect()]
            }
        }
    }

    pub fn prepare(&self, seat: &Seat) -> Prepared {
        let (&Seat { me, ref group, ref peers }, kind) = (seat, self.kind);
        let is_inter = group != peers;
        let shares: Vec<_> = match is_inter {
            true => vec![self.count * peers.len(); group.len()],
            false => group.clone().map(|rank| self.length(rank, rank)).collect(),
        };
        let [mut input, mut result] = self.blocks(seat, &shares);
        let mut initial: Vec<_> = result.iter().map(|block| vec![UNTOUCHED; block.len()]).collect();
        let may_be_in_place = !is_inter && (me == self.root || !matches!(kind, Gather | Scatter | Reduce));
        let in_place = self.in_place && may_be_in_place;
        match kind {
            Broadcast if me == self.root => initial = input.clone(),
            _ if !in_place => {}
            Gather | Allgather => initial[me] = input.remove(0),
            Scatter => (initial, result) = (vec![], vec![]),
            Alltoall | Reduce | Allreduce | ReduceScatter | Scan | ExclusiveScan => {
                initial = std::mem::take(&mut input)
            }
            _ => {}
        }
        let mut rng = self.random_for(me, 1 << 19);
        let (mut send, mut receive) =
            (Buffer::new(&input, rng.usize(3..7) / 3), Buffer::new(&initial, rng.usize(3..7) / 3));

        let root = match self.root {
            root if peers.contains(&root) => Root::At(root - peers.start),
            root if root == me => Root::ThisRank,
            _ => Root::ProcNull,
        };
        let (source, sink) = (send.whole().as_source(), receive.whole());
        let sources: Blocks<Source> = send.blocks(self.varied, |sink| sink.as_source());
        let sinks = receive.blocks(self.varied, |sink| sink);
        let (given, ring) = ((!in_place).then(|| source.clone()), self.wake_peer(seat).to_vec());
        let around = Neighbourhood { sources: ring.clone(), destinations: ring, cartesian: true };
        let call = match kind {
            Barrier => Call::barrier(),
            Broadcast => Call::broadcast(sink, root),
            Gather => Call::gather(given, sinks, root),
            Scatter => Call::scatter(sources, (!in_place).then_some(sink), root),
            Allgather => Call::allgather(given, sinks),
            Alltoall => Call::alltoall((!in_place).then_some(sources), sinks),
            Reduce => Call::reduce(given, sink, self.reducer(), root),
            Allreduce => Call::allreduce(given, sink, self.reducer()),
            ReduceScatter => {
                let shares = self.varied.then(|| shares.iter().map(|share| 8 * share).collect());
                Call::reduce_scatter(given, sink, shares, self.reducer())
            }
            Scan => Call::scan(given, sink, self.reducer()),
            ExclusiveScan => Call::exclusive_scan(given, sink, self.reducer()),
            NeighbourAllgather => Call::neighbour_allgather(source, sinks, around),
            NeighbourAlltoall => Call::neighbour_alltoall(sources, sinks, around),
        };
        let (expected, before) =
            (Buffer::lay_out(&result, receive.stride), [send.memory.clone(), receive.memory.clone()]);
        Prepared { case: self.clone(), call, buffers: [send, receive], before, expected }
    }
}

/// Runs every kind of collective once, each in a random form: blocking, among other started ones, or persistent.
fn exercise(comm: &Comm, collectives: &CollectiveContext, seat: &Seat, seed: u64, longest: usize, pause: fn()) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut kinds = KINDS[..if seat.group == seat.peers { 13 } else { 9 }].to_vec();
    rng.shuffle(&mut kinds);
    let (mut started, mut planned) = (Vec::new(), Vec::new());
    for kind in kinds {
        let mut prepared = Case::random(&mut rng, kind, comm.size(), longest).prepare(seat);
        pause();
        // SAFETY: each call's buffers are kept, and left alone, until it has ended.
        unsafe {
            match rng.u8(..3) {
                0 => {
                    collectives.run(&prepared.call).unwrap();
                    prepared.verify(seat.me);
                }
                1 => started.push((collectives.start(&prepared.call).unwrap(), prepared)),
                _ => planned.push((collectives.plan(prepared.call.clone()).unwrap(), prepared)),
            }
        }
    }
    let mut own_order = fastrand::Rng::with_seed(seed ^ seat.me as u64);
    for _ in 0..3 {
        own_order.shuffle(&mut planned);
        // SAFETY: as above.
        let rounds: Vec<_> = planned.iter().map(|(plan, _)| unsafe { plan.start() }.unwrap()).collect();
        pause();
        for (round, (_, prepared)) in rounds.iter().zip(&mut planned) {
            round.wait(comm.engine()).into_result().unwrap();
            prepared.verify(seat.me);
        }
    }
    own_order.shuffle(&mut started);
    Started(started).finish(comm);
}

/// `longest` is the most elements in a block, and `pause` runs between calls.
pub fn within_group(comm: &Comm, seed: u64, longest: usize, pause: fn()) {
    exercise(comm, comm.collectives(), &Seat::of(comm), seed, longest, pause);
}

/// The same between the first ranks of the world and the rest. No two calls in a job have the same seed.
pub fn between_groups(world: &Comm, seed: u64, longest: usize, pause: fn()) {
    let (me, cut) = (world.rank(), fastrand::Rng::with_seed(!seed).usize(1..world.size()));
    let (group, peers) = if me < cut { (0..cut, cut..world.size()) } else { (cut..world.size(), 0..cut) };
    let members = |places: &Range<usize>| places.clone().map(|place| world.group().member(place)).collect::<Group>();
    let context = Context(1 << 63 | seed);
    let collectives = CollectiveContext::new(
        world.engine().clone(),
        context,
        members(&group),
        me - group.start,
        Some(members(&peers)),
    );
    exercise(world, &collectives, &Seat { me, group, peers }, seed, longest, pause);
}

/// Runs barriers and short allreduces back to back, often with several under way.
pub fn short_calls(comm: &Comm, calls: usize) {
    let (mut rng, mut started) = (fastrand::Rng::with_seed(0), Vec::new());
    for _ in 0..calls {
        let kind = if rng.u8(..4) == 0 { Barrier } else { Allreduce };
        let prepared = Case::random(&mut rng, kind, comm.size(), 15).prepare(&Seat::of(comm));
        // SAFETY: the buffers are kept beside the request.
        started.push((unsafe { comm.collectives().start(&prepared.call) }.unwrap(), prepared));
        if rng.bool() {
            Started(std::mem::take(&mut started)).finish(comm);
        }
    }
    Started(started).finish(comm);
}

/// Calls that are under way.
pub struct Started(Vec<(Request, Prepared)>);

impl Started {
    pub fn every_kind(comm: &Comm, count: usize) -> Self {
        Self::predefined(comm, count, 1)
    }

    /// Starts every kind of call, with a predefined operation. `salt` chooses the data and which buffers have gaps.
    pub fn predefined(comm: &Comm, count: usize, salt: u64) -> Self {
        let case = |kind| Case { ordered: false, salt, ..Case::plain(kind, count) };
        let prepared = KINDS.map(|kind| case(kind).prepare(&Seat::of(comm)));
        // SAFETY: the buffers are kept beside the request.
        Self(prepared.into_iter().map(|it| (unsafe { comm.collectives().start(&it.call) }.unwrap(), it)).collect())
    }

    /// Makes no progress.
    pub fn is_done(&self) -> bool {
        self.0.iter().all(|(request, _)| request.is_done())
    }

    pub fn finish(self, comm: &Comm) {
        for (request, mut prepared) in self.0 {
            request.wait(comm.engine()).into_result().unwrap();
            prepared.verify(comm.rank());
        }
    }
}

/// Makes calls whose sequence numbers pass 2^16, 2^24 and 2^32.
pub fn around_powers_of_two(world: &Communicator, seed: u64, pause: fn()) {
    let (wraps, mut made) = (world.duplicate().unwrap(), 0);
    for boundary in [1 << 16, 1 << 24, 1 << 32] {
        wraps.raw().collectives().skip(boundary - 6 - made);
        within_group(wraps.raw(), seed ^ boundary, 20, pause);
        made = boundary - 6 + KINDS.len() as u64;
    }
    // Two calls whose numbers agree in their low 32 bits are pending together.
    let sum = Collective::Allreduce(partita::Reduction::sum());
    let first = wraps.start_collective(&sum, vec![1]).unwrap();
    wraps.raw().collectives().skip((1 << 32) - 1);
    let second = wraps.start_collective(&sum, vec![10]).unwrap();
    assert_eq!([second.wait().unwrap(), first.wait().unwrap()], [[10 * world.size()], [world.size()]]);
}

/// Starts `count` barriers and as many sums, frees the communicator, and waits for them from the last to the first.
pub fn pile_up(communicator: Communicator, count: usize) {
    let (sum, ranks) = (Collective::Allreduce(partita::Reduction::sum()), communicator.size());
    let start = |n| (communicator.start_barrier().unwrap(), communicator.start_collective(&sum, vec![n]).unwrap());
    let requests: Vec<_> = (0..count).map(start).collect();
    drop(communicator);
    for (n, (barrier, sum)) in requests.into_iter().enumerate().rev() {
        assert_eq!(sum.wait().unwrap(), [ranks * n]);
        barrier.wait().unwrap();
    }
}

/// Numbers whose sum depends on the order.
pub fn awkward(rank: usize, len: usize) -> Vec<f64> {
    let mut rng = fastrand::Rng::with_seed(rank as u64);
    (0..len).map(|_| (rng.f64() - 0.5) * 10f64.powi(rng.i32(-8..8))).collect()
}
