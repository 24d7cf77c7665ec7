//! Windows, under every kind of epoch.
//!
//! ```text
//! | sequence number | counted record | blind record | blocks |
//! ```
//!
//! In an ordered epoch each block has one use, so that the model knows what it holds afterwards. In a contended one,
//! ranks race for the sequence number and the records, and the model knows only what must hold in any order.

use super::{
    Player,
    buffer::{Buffer, pattern},
};
use crate::harness::{dawdle, random};
use partita::{
    Result,
    raw::{
        datatype::{Datatype, Operator, Primitive, Sink, Source},
        window::{Assertions, Lock, Options, Place, Window},
    },
};
use std::{cell::RefCell, collections::BTreeMap};

const RECORD: usize = 200;
const COUNTED: usize = 8;
const BLIND: usize = COUNTED + RECORD;
const FIRST_BLOCK: usize = BLIND + RECORD;
const BLOCKS: usize = 3;

/// What the ranks of a job tell each other behind the library's back, by a window's name and a rank.
#[derive(Default)]
pub struct Oracle {
    bases: RefCell<BTreeMap<(usize, usize), *mut u8>>,
    sequence_numbers: RefCell<BTreeMap<(usize, usize), Vec<u64>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Epoch {
    Fence,
    Started,
    Locked,
    /// One origin's accesses to a block, with only local completions between them.
    Chained,
    Contended,
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Put,
    Get,
    Add,
    /// A replace, an add and a fetch by one origin, which keep their order.
    Sequence,
}

/// One operation, with the block as it finds and leaves it.
#[derive(Clone)]
struct Access {
    origin: usize,
    target: usize,
    block: usize,
    kind: Use,
    operand: Vec<u8>,
    result: Vec<u8>,
}

#[derive(Default)]
pub struct Windows<'a>(Option<Open<'a>>);

struct Open<'a> {
    name: usize,
    window: Window,
    /// This rank's part, unless the library allocated it.
    memory: Option<Buffer<'a>>,
    oracle: &'a Oracle,
    is_dynamic: bool,
    block_len: usize,
    /// The elements that accumulates work on.
    primitive: Primitive,
    /// The model: each rank's blocks, and how often its sequence number was drawn and its record counted up.
    blocks: Vec<[Vec<u8>; BLOCKS]>,
    counts: Vec<[usize; 2]>,
    last: Option<Epoch>,
}

impl<'a> Windows<'a> {
    pub fn step(&mut self, player: &mut Player<'a>) -> Result<()> {
        if player.script.u8(..10) == 0 {
            self.close(player)?;
        }
        if self.0.is_none() {
            self.0 = Some(Open::new(player)?);
        }
        self.0.as_mut().unwrap().epoch(player)
    }

    pub fn close(&mut self, player: &Player<'a>) -> Result<()> {
        let Some(open) = &mut self.0 else { return Ok(()) };
        player.world.raw().collectives().barrier()?;
        let (me, own) = (open.window.rank(), open.peek(open.window.rank(), 0, FIRST_BLOCK));
        let [drawn, counted] = open.counts[me];
        let mut sequence_numbers =
            open.oracle.sequence_numbers.borrow_mut().remove(&(open.name, me)).unwrap_or_default();
        sequence_numbers.sort_unstable();
        assert!(
            sequence_numbers.iter().copied().eq(0..drawn as u64),
            "each sequence_number is drawn once, not {sequence_numbers:?}"
        );
        assert_eq!(own[COUNTED..BLIND], [counted as u8; RECORD], "an update under an exclusive lock was lost");
        open.check_own(&open.blocks[me], &[]);
        open.window.free()?;
        open.memory.into_iter().for_each(Buffer::poison);
        self.0 = None;
        Ok(())
    }
}

fn add(primitive: Primitive, left: &[u8], right: &[u8]) -> Vec<u8> {
    if primitive == Primitive::U8 {
        return left.iter().zip(right).map(|(l, r)| l.wrapping_add(*r)).collect();
    }
    let word = bytemuck::pod_read_unaligned::<u64>;
    left.chunks(8).zip(right.chunks(8)).flat_map(|(l, r)| word(l).wrapping_add(word(r)).to_ne_bytes()).collect()
}

impl<'a> Open<'a> {
    fn new(player: &mut Player<'a>) -> Result<Self> {
        let (comm, flavor, integers_only) = (player.world.raw(), player.script.u8(..3), player.script.bool());
        let block_len = (player.any_len() / 4).max(1).next_multiple_of(8);
        let size = FIRST_BLOCK + BLOCKS * block_len;
        let (options, owner) = (Options { size, unit: 1, integers_only }, || Box::new(()));
        let memory = (flavor > 0).then(|| player.memory.buffer(size, false).fill(&vec![0; size]));
        // SAFETY: the memory outlives the job.
        let window = unsafe {
            match memory {
                None => Window::allocate(comm, options)?,
                Some(memory) if flavor == 1 => Window::create(comm, memory.as_ptr(), options, owner())?,
                Some(memory) => {
                    let window = Window::dynamic(comm)?;
                    window.attach(memory.as_ptr(), size, owner())?;
                    window
                }
            }
        };
        let base = memory.map_or(window.segment(comm.rank())?.base, Buffer::as_ptr);
        player.oracle.bases.borrow_mut().insert((player.step, comm.rank()), base);
        Ok(Self {
            name: player.step,
            window,
            memory,
            oracle: player.oracle,
            is_dynamic: flavor == 2,
            block_len,
            primitive: if integers_only || player.script.bool() { Primitive::U64 } else { Primitive::U8 },
            blocks: vec![std::array::from_fn(|_| vec![0; block_len]); comm.size()],
            counts: vec![[0; 2]; comm.size()],
            last: None,
        })
    }

    fn base(&self, rank: usize) -> *mut u8 {
        self.oracle.bases.borrow()[&(self.name, rank)]
    }

    fn offset(&self, block: usize) -> usize {
        FIRST_BLOCK + block * self.block_len
    }

    /// What is in a rank's memory at this instant.
    fn peek(&self, rank: usize, offset: usize, len: usize) -> Vec<u8> {
        // SAFETY: it is this rank's open window or memory that outlives the job, and nothing else runs meanwhile.
        unsafe { std::slice::from_raw_parts(self.base(rank).add(offset), len) }.to_vec()
    }

    fn place(&self, target: usize, offset: usize, len: usize, primitive: Primitive) -> Place<'static> {
        let displacement = (offset + if self.is_dynamic { self.base(target).addr() } else { 0 }) as isize;
        Place { target, displacement, count: len / primitive.size(), datatype: Datatype::of(primitive) }
    }

    fn epoch(&mut self, player: &mut Player<'a>) -> Result<()> {
        let kinds = [Epoch::Fence, Epoch::Started, Epoch::Locked, Epoch::Chained, Epoch::Contended];
        let epoch = self.last.filter(|_| player.script.bool()).unwrap_or_else(|| player.pick(&kinds));
        if self.last.replace(epoch) != Some(epoch) || matches!(epoch, Epoch::Locked | Epoch::Chained) {
            player.world.raw().collectives().barrier()?;
        }
        match epoch {
            Epoch::Fence => self.fences(player),
            Epoch::Started => self.started(player),
            Epoch::Locked => self.locked(player),
            Epoch::Chained => self.chained(player),
            Epoch::Contended => (0..2 * self.window.size()).try_for_each(|_| self.contend(player)),
        }
    }

    /// Chooses the accesses of an epoch, and applies them to the model.
    fn plan(&mut self, player: &mut Player<'_>) -> Vec<Access> {
        let mut accesses = Vec::new();
        for (target, block) in (0..self.blocks.len()).flat_map(|target| (0..BLOCKS).map(move |block| (target, block))) {
            let kind = player.pick(&[Use::Put, Use::Put, Use::Get, Use::Get, Use::Add, Use::Sequence]);
            for _ in 0..player.pick(&[0, 1, if matches!(kind, Use::Get | Use::Add) { 2 } else { 0 }]) {
                let origin = player.any_rank();
                accesses.push(self.apply(player, origin, target, block, kind));
            }
        }
        player.script.shuffle(&mut accesses);
        accesses
    }

    /// Applies one access to the model.
    fn apply(&mut self, player: &mut Player<'_>, origin: usize, target: usize, block: usize, kind: Use) -> Access {
        let (operand, held) = (pattern(player.script.u64(..), self.block_len), &mut self.blocks[target][block]);
        match kind {
            Use::Put => held.clone_from(&operand),
            Use::Get => {}
            Use::Add => *held = add(self.primitive, held, &operand),
            Use::Sequence => *held = add(self.primitive, &operand, &operand),
        }
        Access { origin, target, block, kind, operand, result: held.clone() }
    }

    /// The owner stores to a block, which no origin may reach before the owner opens the epoch.
    fn store(&mut self, player: &mut Player<'_>) {
        let (rank, block, data) =
            (player.any_rank(), player.script.usize(..BLOCKS), pattern(player.step, self.block_len));
        if rank == self.window.rank() {
            dawdle();
            // SAFETY: the block lies in this rank's part.
            unsafe { self.base(rank).add(self.offset(block)).copy_from(data.as_ptr(), data.len()) };
        }
        self.blocks[rank][block] = data;
    }

    /// Issues this rank's accesses. The result checks and poisons their buffers, once they are locally complete.
    fn issue(&self, player: &Player<'a>, accesses: &[Access]) -> Result<impl FnOnce() + use<'a>> {
        let (mut buffers, len, window) = (Vec::new(), self.block_len, &self.window);
        for access in accesses.iter().filter(|access| access.origin == window.rank()) {
            let is_copy = matches!(access.kind, Use::Put | Use::Get);
            let primitive = if is_copy { Primitive::U8 } else { self.primitive };
            let place = self.place(access.target, self.offset(access.block), len, primitive);
            let [from, into] = [(); 2].map(|()| player.memory.buffer(len, is_copy && random(5) == 0));
            from.fill(&access.operand);
            // SAFETY: the buffers outlive the job, and are left alone until they are locally complete.
            unsafe {
                let operand = Source::new(from.as_ptr(), place.count, place.datatype);
                match access.kind {
                    Use::Put => window.put(&from.source(), place)?,
                    Use::Get => window.get(&into.sink(), place)?,
                    Use::Add => window.accumulate(&operand, place, Operator::Sum)?,
                    Use::Sequence => {
                        window.accumulate(&operand, place, Operator::Replace)?;
                        window.accumulate(&operand, place, Operator::Sum)?;
                        let result = Sink::new(into.as_ptr(), place.count, place.datatype);
                        window.get_accumulate(&operand, &result, place, Operator::NoOp)?;
                    }
                }
            }
            buffers.push((from, into, matches!(access.kind, Use::Get | Use::Sequence).then(|| access.result.clone())));
        }
        Ok(move || {
            for (from, into, expected) in buffers {
                expected.inspect(|expected| into.assert_holds(expected, "a fetch from a window"));
                [from, into].into_iter().for_each(Buffer::poison);
            }
        })
    }

    /// Checks this rank's blocks, but for those that origins may be changing.
    fn check_own(&self, expected: &[Vec<u8>; BLOCKS], under_way: &[Access]) {
        let me = self.window.rank();
        for block in (0..BLOCKS).filter(|&block| !under_way.iter().any(|a| (a.target, a.block) == (me, block))) {
            let holds = self.peek(me, self.offset(block), self.block_len) == expected[block];
            assert!(holds, "block {block} of the window is wrong at the end of an epoch");
        }
    }

    fn fences(&mut self, player: &mut Player<'a>) -> Result<()> {
        self.store(player);
        let mut accesses = self.plan(player);
        self.window.fence(Assertions::default())?;
        for more in (0..player.pick(&[1, 1, 3])).rev().map(|left| left > 0) {
            let (check, expected) = (self.issue(player, &accesses)?, self.blocks[self.window.rank()].clone());
            accesses = if more { self.plan(player) } else { Vec::new() };
            self.window.fence(Assertions { no_succeed: !more, ..Assertions::default() })?;
            check();
            self.check_own(&expected, &accesses);
            dawdle();
        }
        Ok(())
    }

    fn started(&mut self, player: &mut Player<'a>) -> Result<()> {
        self.store(player);
        let (accesses, window) = (self.plan(player), &self.window);
        let group = |pick: &dyn Fn(&Access, usize) -> bool| {
            let ranks: Vec<_> = (0..window.size()).filter(|&rank| accesses.iter().any(|a| pick(a, rank))).collect();
            window.group().include(&ranks)
        };
        window.post(&group(&|a, rank| (a.origin, a.target) == (rank, window.rank()))?, Assertions::default())?;
        window.start(&group(&|a, rank| (a.origin, a.target) == (window.rank(), rank))?, Assertions::default())?;
        let check = self.issue(player, &accesses)?;
        window.complete()?;
        check();
        window.wait_for_origins()?;
        self.check_own(&self.blocks[window.rank()], &[]);
        Ok(())
    }

    fn locked(&mut self, player: &mut Player<'a>) -> Result<()> {
        let (accesses, window, all) = (self.plan(player), &self.window, random(2) == 0);
        if all {
            window.lock_all(false)?;
        }
        for target in 0..window.size() {
            let own = || accesses.iter().filter(|access| (access.origin, access.target) == (window.rank(), target));
            if own().next().is_none() {
                continue;
            } else if !all {
                window.lock(target, if random(2) == 0 { Lock::Shared } else { Lock::Exclusive }, false)?;
            }
            let mut check = Some(self.issue(player, &own().cloned().collect::<Vec<_>>())?);
            if random(3) == 0 {
                window.flush_local(target)?;
                check.take().unwrap()();
            }
            if all {
                window.flush(target)?
            } else {
                window.unlock(target)?
            }
            check.into_iter().for_each(|check| check());
            for access in own().filter(|access| access.kind != Use::Add && self.memory.is_some()) {
                let is_there = self.peek(target, self.offset(access.block), self.block_len) == access.result;
                assert!(is_there, "an access to rank {target} is not visible after its flush or unlock");
            }
        }
        if all { window.unlock_all() } else { Ok(()) }
    }

    fn chained(&mut self, player: &mut Player<'a>) -> Result<()> {
        let (origin, target, block) = (player.any_rank(), player.any_rank(), player.script.usize(..BLOCKS));
        let is_origin = origin == self.window.rank();
        if is_origin {
            self.window.lock(target, Lock::Shared, random(2) == 0)?;
        }
        for _ in 0..6 {
            let kind = player.pick(&[Use::Put, Use::Get, Use::Add, Use::Add, Use::Sequence]);
            let access = self.apply(player, origin, target, block, kind);
            if is_origin {
                let check = self.issue(player, &[access])?;
                match random(3) {
                    0 => self.window.flush_local(target)?,
                    1 => self.window.flush_local_all()?,
                    _ => _ = self.window.request(target)?.wait(self.window.engine()).into_result()?,
                }
                check();
            }
        }
        if is_origin { self.window.unlock(target) } else { Ok(()) }
    }

    fn contend(&mut self, player: &mut Player<'a>) -> Result<()> {
        let (origin, kind) = (player.any_rank(), player.script.usize(..4));
        let (target, window) = (player.script.usize(..2).min(self.window.size() - 1), &self.window);
        self.counts[target].get_mut(kind).into_iter().for_each(|count| *count += 1);
        if origin != window.rank() {
            return Ok(());
        }
        let buffer = player.memory.buffer(2 * RECORD, false);
        let (record, place) = (buffer.part(0, RECORD), |offset, len| self.place(target, offset, len, Primitive::U8));
        window.lock(target, if matches!(kind, 1 | 2) { Lock::Exclusive } else { Lock::Shared }, false)?;
        // SAFETY: the buffer outlives the job, and is left alone until a flush or the unlock.
        unsafe {
            match kind {
                0 => self.draw_ticket(target, buffer)?,
                1 => {
                    window.get(&record.sink(), place(COUNTED, RECORD))?;
                    window.flush(target)?;
                    let count = record.as_ptr().read().wrapping_add(1);
                    window.put(&record.fill(&[count; RECORD]).source(), place(COUNTED, RECORD))?;
                }
                2 => window.put(&record.fill(&[random(256) as u8; RECORD]).source(), place(BLIND, RECORD))?,
                _ => window.get(&buffer.sink(), place(COUNTED, 2 * RECORD))?,
            }
            window.unlock(target)?;
            for record in [record, buffer.part(RECORD, RECORD)].into_iter().filter(|_| kind == 3) {
                record.assert_holds(&[record.as_ptr().read(); RECORD], "a record read under a shared lock");
            }
        }
        buffer.poison();
        Ok(())
    }

    /// Adds 1 to the target's sequence number word, at once or by compare-and-swap.
    fn draw_ticket(&self, target: usize, buffer: Buffer<'_>) -> Result<()> {
        let (window, displacement) = (&self.window, self.place(target, 0, 8, Primitive::U64).displacement);
        let [from, expected, into] = [0, 8, 16].map(|offset| buffer.as_ptr().wrapping_add(offset));
        let (by_swap, mut guess) = (self.name.is_multiple_of(2), 0);
        loop {
            buffer.part(0, 16).fill(bytemuck::bytes_of(&[if by_swap { guess + 1 } else { 1u64 }, guess]));
            // SAFETY: the buffer outlives the job, and is left alone until the flush.
            let sequence_number = unsafe {
                match by_swap {
                    true => window.compare_and_swap(from, expected, into, Primitive::U64, target, displacement)?,
                    false => window.fetch_and_op(from, into, Primitive::U64, target, displacement, Operator::Sum)?,
                }
                window.flush_local(target)?;
                into.cast::<u64>().read()
            };
            if !by_swap || std::mem::replace(&mut guess, sequence_number) == sequence_number {
                self.oracle.sequence_numbers.borrow_mut().entry((self.name, target)).or_default().push(sequence_number);
                return Ok(());
            }
        }
    }
}
