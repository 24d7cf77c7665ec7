//! Random epochs against a model, for real jobs and for the simulator.
//!
//! All ranks draw the same program. In a round each origin has a stripe of every target to itself, and all add to a
//! common one. Every rank works out what each part must hold, and what each of its own fetches must give.

use partita::{
    Communicator, Result,
    raw::{
        datatype::{Datatype, Operator, Primitive, Sink, Source},
        fabric::heap::Allocation,
        group::Group,
        window::{Assertions, Lock, Options, Place, Window},
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    Allocated,
    Heap,
    /// The user's heap on odd ranks, and library memory on even ones.
    Dynamic,
    Integers,
}

pub const MEMORIES: [Memory; 4] = [Memory::Allocated, Memory::Heap, Memory::Dynamic, Memory::Integers];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sync {
    Fence,
    Post,
    Lock(Lock),
    LockAll,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Put,
    Get,
    Accumulate(Operator),
    Fetch(Operator),
}

/// The indices of some words, and their datatype.
struct Shape {
    indices: Vec<usize>,
    count: usize,
    datatype: Datatype,
}

impl Shape {
    /// `len` words within `3 * len`.
    fn draw(random: &mut fastrand::Rng, len: usize) -> Self {
        let word = Datatype::of(Primitive::U64);
        match random.u8(..4) {
            0 => {
                let block = if len.is_multiple_of(2) && random.bool() { len / 2 } else { 1 };
                let indices = (0..len).map(|i| i / block * (block + 1) + i % block).collect();
                Self { indices, count: 1, datatype: word.vector(len / block, block, block as isize + 1).unwrap() }
            }
            1 => {
                let indices: Vec<_> = (0..len).rev().map(|i| 3 * i + random.usize(..3)).collect();
                let datatype = word.hindexed(indices.iter().map(|&i| (1, 8 * i as isize))).unwrap();
                Self { indices, count: 1, datatype }
            }
            _ => Self { indices: (0..len).collect(), count: len, datatype: word.clone() },
        }
    }
}

struct Access {
    kind: Kind,
    target: usize,
    first: usize,
    there: Shape,
    here: Shape,
    operand: Vec<u64>,
    result: Vec<u64>,
    /// `None` where other ranks change the words too.
    expected: Option<Vec<u64>>,
    has_request: bool,
}

impl Access {
    fn draw(random: &mut fastrand::Rng, kind: Kind, target: usize, first: usize, len: usize) -> Self {
        let (there, here) = (Shape::draw(random, len), Shape::draw(random, len));
        let (operand, has_request) = ((0..3 * len).map(|_| random.u64(..)).collect(), random.u8(..4) == 0);
        Self { kind, target, first, there, here, operand, result: vec![0; 3 * len], expected: None, has_request }
    }

    /// Changes the model's words, and gives the result buffer as it must end.
    fn apply(&self, part: &mut [u64]) -> Vec<u64> {
        let mut result = self.result.clone();
        for (&there, &here) in self.there.indices.iter().zip(&self.here.indices) {
            let (word, operand) = (&mut part[self.first + there], self.operand[here]);
            if matches!(self.kind, Kind::Get | Kind::Fetch(_)) {
                result[here] = *word;
            }
            *word = match self.kind {
                Kind::Put => operand,
                Kind::Get => *word,
                Kind::Accumulate(operator) | Kind::Fetch(operator) => match operator {
                    Operator::Sum => word.wrapping_add(operand),
                    Operator::BitXor => *word ^ operand,
                    Operator::Max => operand.max(*word),
                    Operator::Replace => operand,
                    _ => *word,
                },
            };
        }
        result
    }

    fn issue(&mut self, window: &Window, bases: &[usize], unit: usize) -> Result<()> {
        let displacement = ((bases[self.target] + 8 * self.first) / unit) as isize;
        let place =
            Place { target: self.target, displacement, count: self.there.count, datatype: &self.there.datatype };
        // SAFETY: the buffers hold their shapes, and live until the epoch has ended.
        unsafe {
            let from = Source::new(self.operand.as_ptr().cast(), self.here.count, &self.here.datatype);
            let into = Sink::new(self.result.as_mut_ptr().cast(), self.here.count, &self.here.datatype);
            match self.kind {
                Kind::Put => window.put(&from, place)?,
                Kind::Get => window.get(&into, place)?,
                Kind::Accumulate(operator) => window.accumulate(&from, place, operator)?,
                Kind::Fetch(operator) => window.get_accumulate(&from, &into, place, operator)?,
            }
        }
        if self.has_request {
            window.request(self.target)?.wait(window.engine()).into_result()?;
            self.check();
            // The buffer is the caller's again.
            self.operand.fill(0);
        }
        Ok(())
    }

    fn check(&self) {
        let is_right = self.expected.as_ref().is_none_or(|expected| *expected == self.result);
        assert!(is_right, "{:?} on rank {} gave wrong data", self.kind, self.target);
    }
}

/// Draws one origin's accesses to one target, and carries them out on the model.
fn plan(random: &mut fastrand::Rng, part: &mut [u64], origin: usize, target: usize, stripe: usize) -> Vec<Access> {
    use Operator::*;
    let mut accesses = Vec::new();
    let longest = [1, 8, stripe / 6][random.usize(..3)].min(stripe / 6);
    for first in [0, stripe / 2].map(|half| (origin + 1) * stripe + half) {
        let mut update = || {
            let operator = [Sum, BitXor, Max, Replace, NoOp][random.usize(..5)];
            if random.bool() && operator != NoOp { Kind::Accumulate(operator) } else { Kind::Fetch(operator) }
        };
        // Only accumulates may meet on a word, and those happen in order.
        let choices = [vec![], vec![Kind::Put], vec![Kind::Get], vec![update(), update(), update()]];
        for &kind in &choices[random.usize(..4)] {
            let len = random.usize(1..=longest);
            let mut access = Access::draw(random, kind, target, first, len);
            access.expected = Some(access.apply(part));
            accesses.push(access);
        }
    }
    if random.bool() {
        let len = random.usize(1..=longest);
        let access = Access::draw(random, Kind::Accumulate(Sum), target, 0, len);
        access.apply(part);
        accesses.push(access);
    }
    accesses
}

/// The window, each rank's first byte in its displacements, the unit, and this rank's memory.
fn make(world: &Communicator, memory: Memory, words: usize) -> Result<(Window, Vec<usize>, usize, *mut u64)> {
    let (comm, size) = (world.raw(), 8 * words);
    let options = Options { size, unit: 4, integers_only: memory == Memory::Integers };
    let mut own = vec![0u64; words];
    let base = own.as_mut_ptr().cast();
    // SAFETY: the window owns the memory.
    let window = unsafe {
        match memory {
            Memory::Allocated | Memory::Integers => Window::allocate(comm, options)?,
            Memory::Heap => Window::create(comm, base, options, Box::new(own))?,
            Memory::Dynamic => {
                let (window, library): (_, Allocation) = (Window::dynamic(comm)?, comm.engine().heap().allocate(size)?);
                let base = if world.rank() % 2 == 1 { base } else { library.as_ptr() };
                window.attach(base, size, Box::new((own, library)))?;
                return Ok((window, comm.collectives().allgather_value(&base.expose_provenance())?, 1, base.cast()));
            }
        }
    };
    let base = window.segment(world.rank())?.base.cast();
    Ok((window, vec![0; world.size()], options.unit, base))
}

/// Runs `rounds` epochs on stripes of that many words. `pause` is called between steps.
pub fn run(
    world: &Communicator,
    seed: u64,
    memory: Memory,
    stripe: usize,
    rounds: usize,
    pause: impl Fn(),
) -> Result<()> {
    let (rank, size, none) = (world.rank(), world.size(), Assertions::default());
    let (mut window, bases, unit, own) = make(world, memory, (size + 1) * stripe)?;
    let (mut random, mut parts) = (fastrand::Rng::with_seed(seed), vec![vec![0u64; (size + 1) * stripe]; size]);
    let mut was_fence = false;
    for round in 0..rounds {
        let syncs = [
            Sync::Fence,
            Sync::Fence,
            Sync::Post,
            Sync::Lock(Lock::Shared),
            Sync::Lock(Lock::Exclusive),
            Sync::LockAll,
        ];
        let sync = syncs[random.usize(..syncs.len())];
        // Two fences in a row share one call, so that the second epoch may overtake the first.
        let is_chained = sync == Sync::Fence && was_fence && random.bool();
        if !is_chained {
            check_own(world, &window, own, &parts[rank], round)?;
        }
        let pairs: Vec<_> =
            (0..size * size).map(|pair| (pair / size, pair % size)).filter(|_| random.u8(..4) > 0).collect();
        let mut mine = Vec::new();
        for &(origin, target) in &pairs {
            let accesses = plan(&mut random, &mut parts[target], origin, target, stripe);
            mine.extend((origin == rank).then_some((target, accesses)));
        }
        let group = |ranks: Vec<usize>| ranks.into_iter().map(|rank| window.group().member(rank)).collect::<Group>();
        pause();
        match sync {
            Sync::Fence if !is_chained => window.fence(none)?,
            Sync::Post => {
                window.post(&group(pairs.iter().filter(|pair| pair.1 == rank).map(|pair| pair.0).collect()), none)?;
                window.start(&group(mine.iter().map(|(target, _)| *target).collect()), none)?;
            }
            Sync::LockAll => window.lock_all(round % 2 == 0)?,
            _ => {}
        }
        for (target, accesses) in &mut mine {
            if let Sync::Lock(lock) = sync {
                window.lock(*target, lock, false)?;
            }
            for access in accesses.iter_mut() {
                pause();
                access.issue(&window, &bases, unit)?;
            }
            if let Sync::Lock(_) = sync {
                window.unlock(*target)?;
            }
        }
        match sync {
            Sync::Fence => window.fence(none)?,
            Sync::Post => window.complete().and_then(|()| window.wait_for_origins())?,
            Sync::LockAll => window.unlock_all()?,
            Sync::Lock(_) => {}
        }
        mine.iter().flat_map(|(_, accesses)| accesses).for_each(Access::check);
        was_fence = sync == Sync::Fence;
        if !matches!(sync, Sync::Fence | Sync::Post) {
            world.raw().collectives().barrier()?;
        }
    }
    check_own(world, &window, own, &parts[rank], rounds)?;
    window.free()
}

fn check_own(world: &Communicator, window: &Window, own: *const u64, part: &[u64], round: usize) -> Result<()> {
    window.sync();
    // SAFETY: no epoch is open that changes this rank's part.
    let found = unsafe { std::slice::from_raw_parts(own, part.len()) };
    assert_eq!(found.iter().zip(part).position(|(a, b)| a != b), None, "rank {} before round {round}", world.rank());
    world.raw().collectives().barrier()
}
