//! Collectives, on communicators that come and go, with many under way at once.

use super::{
    Player,
    buffer::{Buffer, pattern},
    finish,
};
use crate::harness::random;
use partita::{
    Result,
    raw::{
        collective::{Blocks, Call},
        comm::Comm,
        datatype::{Operator, Reducer, Reduction},
    },
};

/// The communicators besides the world's. Each rank is in one part of each.
#[derive(Default)]
pub struct Teams(Vec<Comm>);

/// A buffer and its bytes.
type Filled<'a> = (Buffer<'a>, Vec<u8>);

/// A call, with what its buffers hold before and after it.
struct Case<'a> {
    call: Call,
    inputs: Vec<Filled<'a>>,
    outputs: Vec<Filled<'a>>,
}

impl Teams {
    pub fn step(&mut self, player: &mut Player<'_>) -> Result<()> {
        let world = player.world.raw();
        if player.script.u8(..12) == 0 {
            let choices: Vec<_> =
                (0..world.size()).map(|_| (player.script.u32(..2), player.script.i64(0..9))).collect();
            let (color, key) = choices[world.rank()];
            self.0.insert(0, if player.script.bool() { world.dup()? } else { world.split(Some(color), key)?.unwrap() });
            self.0.truncate(2);
        }
        let comm = self.0.get(player.script.usize(..4)).unwrap_or(world);
        // The parts of a split differ in size, and so in how many numbers they draw.
        let after = player.script.fork();
        let played = match player.script.u8(..8) {
            0 => (0..player.pick(&[5, 40])).try_for_each(|_| run(player, comm, short_broadcast)),
            _ => (0..player.pick(&[1, 1, 1, 2, 12])).try_for_each(|_| run(player, comm, case)),
        };
        player.script = after;
        played
    }
}

fn run<'a>(player: &mut Player<'a>, comm: &Comm, case: fn(&mut Player<'a>, &Comm, u64) -> Case<'a>) -> Result<()> {
    let (name, engine) = (player.script.u64(..), player.engine());
    let Case { call, inputs, outputs } = case(player, comm, name);
    let what = format!("collective in step {} at rank {} of {}", player.step, comm.rank(), comm.size());
    let buffers: Vec<_> = inputs.iter().chain(&outputs).map(|(buffer, _)| *buffer).collect();
    let fill = || inputs.iter().for_each(|(buffer, data)| _ = buffer.fill(data));
    let check = move || {
        outputs.iter().for_each(|(buffer, data)| buffer.assert_holds(data, &what));
        buffers.iter().for_each(|buffer| buffer.poison());
    };
    fill();
    // SAFETY: the buffers outlive the job, and are left alone until the call has ended.
    unsafe {
        match player.script.u8(..8) {
            0 | 1 => comm.collectives().run(&call).map(|()| check()),
            2 => {
                let plan = comm.collectives().plan(call)?;
                (0..player.pick(&[1, 3, 9])).try_for_each(|_| {
                    fill();
                    finish(engine, &plan.start()?).into_result().map(|_| check())
                })
            }
            _ => {
                let request = comm.collectives().start(&call)?;
                player.now_or_later(move || finish(engine, &request).into_result().map(|_| check()))
            }
        }
    }
}

/// Composes maps `x -> a x + b` modulo 16, with an odd `a`: associative, and not commutative.
fn compose(left: u8, right: u8) -> u8 {
    let (a, b, c, d) = (left >> 4 | 1, left & 15, right >> 4 | 1, right & 15);
    (a * c) << 4 | (c * b + d) & 15
}

/// Many of these in a row come from the same few roots, and so take slots.
fn short_broadcast<'a>(player: &mut Player<'a>, comm: &Comm, name: u64) -> Case<'a> {
    let (root, len) = (player.pick(&[0, 0, 0, comm.size() - 1]), player.pick(&[1, 8, 100, 448, 449]));
    let data = (player.buffer(len), pattern((name, root), len));
    let inputs = (comm.rank() == root).then(|| data.clone()).into_iter().collect();
    Case { call: Call::broadcast(data.0.sink(), root), inputs, outputs: vec![data] }
}

fn case<'a>(player: &mut Player<'a>, comm: &Comm, name: u64) -> Case<'a> {
    let (me, size, kind) = (comm.rank(), comm.size(), player.script.u8(..12));
    let root = player.script.usize(..size);
    if kind >= 6 {
        return reduction(player, comm, name, root);
    }
    let (even, is_listed, in_place) = (player.any_len() / size, player.script.bool(), player.script.u8(..4) == 0);
    let lens: Vec<usize> = (0..size).map(|_| if is_listed { player.any_len() / size } else { even }).collect();
    // What one rank sends another. Only an alltoall sends each a block of its own.
    let block = |from: usize, to: usize| match kind {
        3 => pattern((name, to), lens[to]),
        5 => pattern((name, from, to), lens[(from + to) % size]),
        _ => pattern((name, from), lens[from]),
    };
    let single = |data: Vec<u8>| (player.buffer(data.len()), data);
    let row = |is_used: bool, block: &dyn Fn(usize) -> Vec<u8>| {
        let blocks: Vec<_> = (0..size).filter(|_| is_used).map(block).collect();
        let (whole, mut offset) = (player.buffer(blocks.iter().map(Vec::len).sum()), 0);
        let parts: Vec<_> = blocks
            .into_iter()
            .map(|data| {
                offset += data.len();
                (whole.part(offset - data.len(), data.len()), data)
            })
            .collect();
        (whole, parts)
    };
    fn blocks<'a, B>(is_listed: bool, row: &(Buffer<'a>, Vec<Filled<'a>>), of: fn(Buffer<'a>) -> B) -> Blocks<B> {
        if is_listed { Blocks::Varying(row.1.iter().map(|part| of(part.0)).collect()) } else { Blocks::Even(of(row.0)) }
    }
    let (call, inputs, outputs) = match kind {
        0 => (Call::barrier(), Vec::new(), Vec::new()),
        1 => {
            let data = single(block(root, 0));
            (Call::broadcast(data.0.sink(), root), (me == root).then(|| data.clone()).into_iter().collect(), vec![data])
        }
        2 | 4 => {
            let all = row(kind == 4 || me == root, &|from| block(from, me));
            let own = all.1.get(me).filter(|_| in_place).cloned();
            let input = own.clone().unwrap_or_else(|| single(block(me, 0)));
            let (send, receive) = (own.is_none().then(|| input.0.source()), blocks(is_listed, &all, Buffer::sink));
            let call = if kind == 2 { Call::gather(send, receive, root) } else { Call::allgather(send, receive) };
            (call, vec![input], all.1)
        }
        3 => {
            let all = row(me == root, &|to| block(root, to));
            let own = (me != root || !in_place).then(|| single(block(root, me)));
            let call = Call::scatter(blocks(is_listed, &all, Buffer::source), own.as_ref().map(|o| o.0.sink()), root);
            (call, all.1, own.into_iter().collect())
        }
        _ => {
            let (mut sent, taken) = (row(true, &|to| block(me, to)), row(true, &|from| block(from, me)));
            if in_place {
                sent.1.iter_mut().zip(&taken.1).for_each(|(sent, taken)| sent.0 = taken.0);
            }
            let send = (!in_place).then(|| blocks(is_listed, &sent, Buffer::source));
            (Call::alltoall(send, blocks(is_listed, &taken, Buffer::sink)), sent.1, taken.1)
        }
    };
    Case { call, inputs, outputs }
}

fn reduction<'a>(player: &mut Player<'a>, comm: &Comm, name: u64, root: usize) -> Case<'a> {
    let (me, size, kind) = (comm.rank(), comm.size(), player.pick(&[0, 1, 1, 1, 2, 3, 4]));
    let (strided, commutes, share) = (player.script.u8(..5) == 0, player.script.bool(), player.any_len() / size);
    let (len, step) =
        (if kind == 2 { share * size } else { share * size + player.script.usize(..3) }, 1 + usize::from(strided));
    let combine = if commutes { u8::wrapping_add } else { compose };
    let by_user = move |left: *const u8, right: *mut u8, count: usize| {
        // SAFETY: the library passes `count` elements on each side.
        (0..count)
            .for_each(|at| unsafe { *right.add(at * step) = combine(*left.add(at * step), *right.add(at * step)) });
    };
    let reduction = if commutes { Operator::Sum.into() } else { Reduction::user(by_user, false) };
    let data = |rank: usize| pattern((name, rank), len);
    let fold = |ranks: usize| {
        (0..ranks).map(data).reduce(|left, right| left.into_iter().zip(right).map(|(l, r)| combine(l, r)).collect())
    };
    let expected = match kind {
        0 => fold(size).filter(|_| me == root),
        1 => fold(size),
        2 => fold(size).map(|all| all[me * share..][..share].to_vec()),
        3 => fold(me + 1),
        _ => fold(me),
    };
    let in_place = if kind == 0 { me == root && random(4) == 0 } else { player.script.u8(..4) == 0 };
    let input = player.memory.buffer(len, strided);
    let room = if kind == 4 { len } else { expected.as_ref().map_or(0, Vec::len) };
    let output = if in_place { input } else { player.memory.buffer(room, strided) };
    let (send, receive) = ((!in_place).then(|| input.source()), output.sink());
    let reducer = Reducer::new(&reduction, &input.datatype()).unwrap();
    let call = match kind {
        0 => Call::reduce(send, receive, reducer, root),
        1 => Call::allreduce(send, receive, reducer),
        2 => Call::reduce_scatter(send, receive, None, reducer),
        3 => Call::scan(send, receive, reducer),
        _ => Call::exclusive_scan(send, receive, reducer),
    };
    let outputs = expected.map(|data| (output.part(0, data.len()), data)).into_iter().collect();
    Case { call, inputs: vec![(input, data(me))], outputs }
}
