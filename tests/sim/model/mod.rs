//! Random programs that mix every kind of operation, against a model.
//!
//! All ranks draw the same steps from one generator, the script, and each keeps the whole model. A rank carries out its
//! part of a step, and may put off waiting for it. A wait only ever depends on what other ranks start in the same step
//! or an earlier one, so a correct library finishes every program.

mod buffer;
mod collectives;
mod damage;
mod messages;
mod partitioned;
mod windows;

use crate::harness::{Sim, block_on_with_callbacks, dawdle, now, random, seeds};
use buffer::Memory;
use fastrand::Rng;
use partita::{
    Error, ErrorKind, Result, World,
    raw::{
        Rank,
        config::{Settings, Size},
        engine::{Completion, Engine, Outcome, Request},
        fabric::sim,
    },
};
use std::time::Duration;

const STEPS: usize = 30;

/// What all protocols' steps share, on one rank.
struct Player<'a> {
    world: &'a World,
    memory: &'a Memory,
    oracle: &'a windows::Oracle,
    /// The same numbers on every rank, so each rank draws every one of them.
    script: Rng,
    step: usize,
    has_deaths: bool,
    /// Waits that this rank has put off, with their checks.
    put_off: Vec<Box<dyn FnOnce() -> Result<()> + 'a>>,
}

impl<'a> Player<'a> {
    fn engine(&self) -> &'a Engine {
        self.world.raw().engine()
    }

    fn any_rank(&mut self) -> usize {
        self.script.usize(..self.world.size())
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.script.usize(..choices.len())]
    }

    /// A length on either side of each protocol's thresholds.
    fn any_len(&mut self) -> usize {
        let limit = self.pick(&[0, 8, 8, 64, 64, 300, 300, 3000, 3000, 9000, 40_000]);
        self.script.usize(limit / 4..=limit)
    }

    /// A buffer that is this rank's own business, and so not the script's.
    fn buffer(&self, len: usize) -> buffer::Buffer<'a> {
        self.memory.buffer(len, random(5) == 0)
    }

    fn now_or_later(&mut self, finish: impl FnOnce() -> Result<()> + 'a) -> Result<()> {
        self.put_off.push(Box::new(finish));
        if random(4) == 0 { self.put_off.pop().unwrap()() } else { Ok(()) }
    }

    fn finish_one(&mut self) -> Result<()> {
        self.put_off.swap_remove(random(self.put_off.len() as u64) as usize)()
    }
}

/// Waits in one of the ways that programs do.
fn outcome(engine: &Engine, completion: &Completion) -> Outcome {
    match random(8) {
        0 => block_on_with_callbacks(std::future::poll_fn(|context| engine.poll(completion, context))),
        1 | 2 => loop {
            if let Some(outcome) = completion.outcome() {
                break outcome;
            }
            engine.progress();
            dawdle();
        },
        _ => engine.wait(completion),
    }
}

fn finish(engine: &Engine, request: &Request) -> Outcome {
    match request {
        Request::Done(_) => request.outcome().unwrap(),
        Request::Pending(completion) => outcome(engine, completion),
    }
}

fn finish_round(engine: &Engine, completion: &Completion) -> Result<()> {
    outcome(engine, completion).into_result().map(drop)
}

#[derive(Default)]
struct Protocols<'a> {
    partitioned: partitioned::Channels<'a>,
    collectives: collectives::Teams,
    windows: windows::Windows<'a>,
}

fn play<'a>(player: &mut Player<'a>, protocols: &mut Protocols<'a>) -> Result<()> {
    // Each program favours some kinds of step, and lacks others.
    let kinds: Vec<u8> = (0..5).map(|_| player.script.u8(..4)).collect();
    for step in 0..STEPS {
        player.step = step;
        match player.pick(&kinds) {
            0 => messages::step(player)?,
            1 => protocols.partitioned.step(player)?,
            2 => protocols.collectives.step(player)?,
            _ => protocols.windows.step(player)?,
        }
        if random(3) == 0 {
            dawdle();
        }
        while !player.put_off.is_empty() && random(6) == 0 {
            player.finish_one()?;
        }
    }
    protocols.partitioned.close(player)?;
    protocols.windows.close(player)?;
    while !player.put_off.is_empty() {
        player.finish_one()?;
    }
    Ok(())
}

fn vary(settings: &mut Settings, rng: &mut Rng) {
    let mut pick = |size: &mut Size, others: &[usize]| {
        *size = others.get(rng.usize(..2 * others.len())).map_or(*size, |&bytes| Size(bytes));
    };
    pick(&mut settings.message.eager_limit, &[0, 100]);
    pick(&mut settings.message.unreceived_limit, &[0, 400, 8000]);
    pick(&mut settings.partitioned.merge_below, &[0, 64]);
    let mut slot_limit = Size(4 << 10);
    pick(&mut slot_limit, &[0, 64 << 10]);
    settings.partitioned.slot_limit = Some(slot_limit);
    let collective = &mut settings.collective;
    let mut eager_limit = Size(usize::MAX);
    pick(&mut eager_limit, &[0, 100]);
    collective.eager_limit = Some(eager_limit).filter(|limit| limit.0 < usize::MAX);
    pick(&mut collective.eager_limit_tcp, &[0, 100]);
    pick(&mut collective.run_ahead, &[0, 1000]);
    pick(&mut collective.large_from, &[1, 2000]);
    pick(&mut collective.small_block, &[0, 4000]);
    pick(&mut collective.segment, &[4096]);
    pick(&mut collective.piece, &[1000]);
}

fn job(seed: u64) -> (Sim, usize) {
    let mut rng = Rng::with_seed(seed ^ 0x5eed);
    let ranks = [1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 8, 9][rng.usize(..13)];
    let (spread, placement) = (rng.u32(1..=3), rng.u8(..4));
    let host = |rank| match placement {
        0 => rank % (spread + 1),
        1 => rng.u32(..=spread),
        _ => rank / spread,
    };
    let hosts: Vec<u32> = (0..ranks as u32).map(host).collect();
    // On the slowest networks, thousands of atomics in a row take many seconds.
    (
        Sim::new(seed).deadline(Duration::from_secs(100)).hosts(&hosts).settings(|settings| vary(settings, &mut rng)),
        ranks,
    )
}

/// One rank's part. It gives the time of its end, and its error: a rank that meets one drops out, as by exiting.
fn program(seed: u64, memory: &Memory, has_deaths: bool) -> impl Fn(&World) -> (Duration, Option<Error>) {
    let oracle = windows::Oracle::default();
    move |world| {
        let mut player = Player {
            world,
            memory,
            oracle: &oracle,
            script: Rng::with_seed(seed),
            step: 0,
            has_deaths,
            put_off: Vec::new(),
        };
        let mut protocols = Protocols::default();
        let error = play(&mut player, &mut protocols).err();
        // Dropping out takes time, in which others may fail because of it.
        let end = now();
        if let (Some(error), own) = (&error, Rank(world.rank() as u32)) {
            sim::cut(own);
            player.engine().with_worker(|worker| worker.lose(own, error.clone()));
        }
        (end, error)
    }
}

#[test]
fn random_programs_agree_with_the_model() {
    seeds(600, |seed| {
        let memory = Memory::default();
        let ends = job(seed).0.run(program(seed, &memory, false));
        assert!(ends.iter().all(|(_, error)| error.is_none()), "{ends:?}");
        memory.assert_untouched();
    });
}

#[test]
fn random_programs_run_on_shared_memory_alone_and_beside_a_network() {
    let uses = |seed| {
        let traffic = job(seed).0.inspect(program(seed, &Memory::default(), false)).traffic;
        (traffic.iter().any(|rank| rank.local_peers > 0), traffic.iter().any(|rank| rank.connections > 0))
    };
    for wanted in [(true, false), (true, true), (false, true)] {
        assert!((0..60).any(|seed| uses(seed) == wanted), "no program has (shared memory, network) = {wanted:?}");
    }
}

#[test]
fn a_random_program_replays_exactly() {
    let course = |seed| {
        let outcome = job(seed).0.inspect(program(seed, &Memory::default(), false));
        (outcome.fingerprint, outcome.traffic, outcome.results)
    };
    seeds(30, |seed| assert_eq!(course(seed), course(seed)));
}

fn check_a_death(seed: u64) {
    let ((sim, ranks), mut rng) = (job(seed), Rng::with_seed(!seed));
    let (victim, limit) = (rng.usize(..ranks), [100, 2_000, 20_000][rng.usize(..3)]);
    let sim = [Sim::cut, Sim::kill][rng.usize(..2)](sim, victim, Duration::from_micros(rng.u64(..limit)));
    let ends = sim.inspect(program(seed, &Memory::default(), true)).results;
    let ended = || ends.iter().enumerate().filter_map(|(rank, end)| Some((rank, end.as_ref()?)));
    let errors = || ended().filter_map(|(rank, (time, error))| Some((time, rank, error.as_ref()?)));
    assert!(errors().all(|(_, _, error)| error.kind() == ErrorKind::PeerLost), "{ends:?}");
    if let Some((_, _, first)) = errors().filter(|(_, rank, _)| *rank != victim).min_by_key(|(time, ..)| *time) {
        assert!(first.to_string().contains(&format!("rank {victim}")), "rank {victim} died: {ends:?}");
    }
}

#[test]
fn a_death_in_a_random_program_is_an_error_that_names_the_dead_rank() {
    seeds(200, check_a_death);
}

/// With these seeds a survivor frees a partitioned request that another survivor is waiting on.
#[test]
fn a_request_that_is_freed_after_a_death_names_the_dead_rank() {
    [2504, 6677].into_iter().for_each(check_a_death);
}
