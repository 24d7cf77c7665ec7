//! Runs the ordinary blocking API on every rank of a simulated job.
//!
//! ```ignore
//! seeds(50, |seed| {
//!     let ranks = Sim::new(seed).ranks(4).hosts(&[0, 0, 1, 1]).run(|world| {
//!         dawdle();
//!         world.rank() // `world.raw()` is the communicator of the layers below.
//!     });
//!     assert_eq!(ranks, [0, 1, 2, 3]);
//! });
//! ```
//!
//! The seed chooses the network's faults; even seeds have an offloading NIC, and odd ones a software route. Under
//! every third seed the ranks of a host use the real shared-memory backend. A test of the network alone says
//! `.shared_memory(false)`.
//!
//! All ranks share one thread, so a body must not block it: it calls [`compute`] and [`threads`] in place of
//! `std::thread`'s functions, and holds no `Mutex` across a call.

#![allow(dead_code)]

mod executor;
mod memory;
mod platform;

pub use executor::{block_on, block_on_with_callbacks};
pub use memory::heap_in_use;
pub use sim::{Conditions, Nic, Traffic, random, scheduler::now};

use partita::{
    World,
    raw::{
        Rank,
        comm::Comm,
        config::Settings,
        engine::{Engine, Pace},
        fabric::sim::{
            self,
            scheduler::{self, Cue},
        },
        runtime::simulated_job,
    },
};
use platform::Virtual;
use std::{
    cell::{Cell, RefCell},
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

const JOINED: Cue = Cue::Other(1);
/// A test gives up after this many seeds have failed.
const MOST_FAILURES: usize = 5;

/// Calls `test` with the seeds below `count`. `SIM_SEED=17` runs one seed alone, and `SIM_SEEDS=A..B` a range.
pub fn seeds(count: u64, test: impl Fn(u64)) {
    let number = |text: &str| text.parse::<u64>().unwrap_or_else(|_| panic!("{text:?} is not a seed"));
    let range = match (std::env::var("SIM_SEED"), std::env::var("SIM_SEEDS")) {
        (Ok(seed), _) => number(&seed)..number(&seed) + 1,
        (_, Ok(range)) => range.split_once("..").map_or_else(|| 0..number(&range), |(a, b)| number(a)..number(b)),
        _ => 0..count,
    };
    let fails = |&seed: &u64| {
        catch_unwind(AssertUnwindSafe(|| test(seed))).inspect_err(|_| eprintln!("replay with SIM_SEED={seed}")).is_err()
    };
    let failed: Vec<u64> = range.filter(fails).take(MOST_FAILURES).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

/// Stays outside the library for a virtual time. The progress thread may run meanwhile.
pub fn compute(time: Duration) {
    scheduler::park(time, None);
}

/// Computes for a random time: often none, seldom milliseconds.
pub fn dawdle() {
    match random(16) {
        0..8 => {}
        8..13 => compute(Duration::from_nanos(random(5_000))),
        13..15 => compute(Duration::from_micros(random(200))),
        _ => compute(Duration::from_micros(random(3_000))),
    }
}

/// Stops all threads of the calling rank for a virtual time, as a breakpoint does.
pub fn breakpoint(time: Duration) {
    scheduler::stop(scheduler::current().expect("a rank is running"), time);
    compute(time);
}

/// Kills the calling rank.
pub fn die() -> ! {
    kill(scheduler::current().expect("a rank is running"));
    unreachable!("a dead rank is never resumed")
}

fn kill(rank: Rank) {
    sim::cut(rank);
    BARRIER.with_borrow_mut(|barrier| barrier.arrive(rank));
    scheduler::halt(rank);
}

/// What the calling rank has posted so far.
pub fn traffic() -> Traffic {
    sim::traffic(scheduler::current().expect("a rank is running"))
}

/// Runs `work` on each item in a thread of its own, of the calling rank, and waits for all.
pub fn threads<T>(items: impl IntoIterator<Item = T>, work: impl Fn(T)) {
    let (rank, running) = (scheduler::current().expect("a rank is running"), Cell::new(0));
    let items: Vec<T> = items.into_iter().collect();
    for item in items {
        running.set(running.get() + 1);
        let thread = || {
            work(item);
            running.set(running.get() - 1);
            scheduler::notify(rank, JOINED);
        };
        // SAFETY: this function does not return before the thread has ended.
        unsafe { scheduler::spawn(rank, thread) };
    }
    while running.get() > 0 {
        scheduler::park(Duration::MAX, Some(JOINED));
    }
}

/// The launcher's barrier at the end of the job. A dead rank counts as having arrived.
#[derive(Default)]
struct Barrier {
    arrived: Vec<bool>,
    missing: usize,
}

thread_local!(static BARRIER: RefCell<Barrier> = RefCell::default());

impl Barrier {
    fn arrive(&mut self, rank: Rank) {
        let is_news = !std::mem::replace(&mut self.arrived[rank.index()], true);
        self.missing -= usize::from(is_news);
        if is_news && self.missing == 0 {
            (0..self.arrived.len() as u32).for_each(|rank| scheduler::notify(Rank(rank), JOINED));
        }
    }
}

/// How a simulated job went.
pub struct Outcome<T> {
    /// What each rank's body returned, if it did.
    pub results: Vec<Option<T>>,
    /// A panic, a misuse of the fabric, or a hang.
    pub failure: Option<String>,
    /// The stall reports, such as `rank 0: no progress for 3s, still waiting`.
    pub reports: Vec<String>,
    pub traffic: Vec<Traffic>,
    pub fingerprint: u64,
}

/// What happens to which rank, and when.
type Fault = (Duration, Rank, fn(Rank));

/// A simulated job.
#[derive(Clone)]
pub struct Sim {
    seed: u64,
    ranks: usize,
    hosts: Option<Vec<u32>>,
    /// How many of the last ranks form a job of their own.
    second_job: usize,
    conditions: Conditions,
    pace: Pace,
    settings: Settings,
    deadline: Duration,
    faults: Vec<Fault>,
}

impl Sim {
    /// Two ranks on a hostile network. Peers time out after 1 s, stalls are reported after 3 s, and 10 s is a hang.
    pub fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed.rotate_left(32));
        let (spin, awake) = [(0, 0), (0, 100), (3, 2000), (0, 2000), (0, 2000)][rng.usize(..5)];
        let (spin, stay_awake) = (Duration::from_micros(spin), Duration::from_micros(awake));
        Self {
            seed,
            ranks: 2,
            hosts: None,
            second_job: 0,
            conditions: Conditions::hostile(seed),
            pace: Pace { passes_per_clock_read: rng.u32(1..3), spin, stay_awake },
            settings: Settings { stall_seconds: 3.0, peer_timeout_seconds: 1.0, ..Settings::default() },
            deadline: Duration::from_secs(10),
            faults: Vec::new(),
        }
    }

    /// Two ranks on a network without faults, whose waiters notice everything at once: for counts and times.
    pub fn calm(nic: Nic) -> Self {
        let pace = Pace { passes_per_clock_read: 2, spin: Duration::ZERO, stay_awake: Duration::from_millis(2) };
        Self { conditions: Conditions::calm(nic), pace, ..Self::new(0) }
    }

    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    /// The host of each rank, and so their number. Otherwise each has its own, unless there is shared memory.
    pub fn hosts(self, hosts: &[u32]) -> Self {
        Self { ranks: hosts.len(), hosts: Some(hosts.to_vec()), ..self }
    }

    /// Makes the last `ranks` of the ranks a job of their own. Results and faults count through both jobs.
    pub fn second_job(self, ranks: usize) -> Self {
        Self { second_job: ranks, ..self }
    }

    /// Has all ranks talk through this kind of NIC.
    pub fn nic(self, nic: Nic) -> Self {
        self.conditions(|conditions| conditions.nic = nic).shared_memory(false)
    }

    /// Whether the ranks of a host use shared memory, whatever the seed.
    pub fn shared_memory(self, is_used: bool) -> Self {
        self.conditions(|conditions| conditions.shared_memory = is_used)
    }

    pub fn conditions(mut self, change: impl FnOnce(&mut Conditions)) -> Self {
        change(&mut self.conditions);
        self
    }

    pub fn settings(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// The virtual time at which the job counts as hung.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Kills a rank at a virtual time. Its memory is leaked.
    pub fn kill(mut self, rank: usize, at: Duration) -> Self {
        self.faults.push((at, Rank(rank as u32), kill));
        self
    }

    /// Cuts a rank off at a virtual time. To the others it is dead, but it runs on and loses them. Shared memory cannot
    /// be cut, so the job has none.
    pub fn cut(mut self, rank: usize, at: Duration) -> Self {
        self.faults.push((at, Rank(rank as u32), sim::cut));
        self.shared_memory(false)
    }

    /// Runs `body` on every rank, and gives the results of those that live, in order. Any failure panics.
    #[track_caller]
    pub fn run<T>(&self, body: impl Fn(&World) -> T) -> Vec<T> {
        self.inspect(body).results.into_iter().flatten().collect()
    }

    /// As [`Sim::run`], and gives all that is known of the job.
    #[track_caller]
    pub fn inspect<T>(&self, body: impl Fn(&World) -> T) -> Outcome<T> {
        let outcome = self.try_run(body);
        if let Some(failure) = &outcome.failure {
            let running: Vec<usize> = (0..self.ranks).filter(|&rank| outcome.results[rank].is_none()).collect();
            let (Self { seed, conditions, pace, .. }, reports) = (self, outcome.reports.join("\n"));
            panic!("seed {seed}: {failure}\nranks still running: {running:?}\n{reports}\n{conditions:?}\n{pace:?}");
        }
        outcome
    }

    /// As [`Sim::inspect`], for a job that is expected to fail.
    pub fn try_run<T>(&self, body: impl Fn(&World) -> T) -> Outcome<T> {
        let ranks = || (0..self.ranks as u32).map(Rank);
        let per_host =
            if self.conditions.shared_memory { [u32::MAX, 2, 2, u32::MAX][self.seed as usize / 3 % 4] } else { 1 };
        let hosts = self.hosts.clone().unwrap_or_else(|| ranks().map(|rank| rank.0 / per_host).collect());
        assert_eq!(hosts.len(), self.ranks, "each rank has a host");
        let boundary = self.ranks - self.second_job;
        let jobs = [0..boundary, boundary..self.ranks].map(|job| (job.start as u32, Arc::<[u32]>::from(&hosts[job])));
        let settings = Arc::new(self.settings.clone());
        let platforms: Vec<_> = ranks().map(|rank| Arc::new(Virtual::new(rank, self.pace, self.conditions))).collect();
        let results: Vec<Cell<Option<T>>> = ranks().map(|_| Cell::new(None)).collect();
        BARRIER.set(Barrier { arrived: vec![false; self.ranks], missing: self.ranks });
        let (settings, body) = (&settings, &body);
        let ended = sim::simulate(self.seed, self.ranks, self.conditions, self.deadline, || {
            for ((rank, platform), result) in ranks().zip(&platforms).zip(&results) {
                let (first, hosts) = &jobs[usize::from(rank.index() >= boundary)];
                let process = move || {
                    let fabric = sim::fabric(settings, rank, *first, hosts.clone());
                    let engine = Arc::new(Engine::new(fabric, platform.clone(), settings.clone()));
                    live(rank, engine, |world| result.set(Some(body(world))));
                };
                // SAFETY: all that it borrows outlives the simulation.
                unsafe { scheduler::spawn(rank, process) };
            }
            for &(time, rank, fault) in &self.faults {
                scheduler::at(time, move || fault(rank));
            }
        });
        Outcome {
            results: results.into_iter().map(Cell::into_inner).collect(),
            failure: ended.err(),
            reports: platforms.iter().flat_map(|platform| platform.reports.lock().unwrap().clone()).collect(),
            traffic: ranks().map(sim::traffic).collect(),
            fingerprint: sim::fingerprint(),
        }
    }
}

/// Runs `body` on one rank of a job whose other ranks never start, so it must not wait for them. Also gives the bytes of
/// heap that the rank has afterwards. They are leaked, as those of a dead rank are.
pub fn alone<T>(
    rank: usize,
    hosts: &[u32],
    conditions: Conditions,
    settings: Settings,
    body: impl Fn(&Comm) -> T,
) -> (T, usize) {
    let (rank, settings, result) = (Rank(rank as u32), Arc::new(settings), Cell::new(None));
    let process = || {
        let (before, platform) = (heap_in_use(), Virtual::new(rank, Sim::calm(conditions.nic).pace, conditions));
        let fabric = sim::fabric(&settings, rank, 0, hosts.into());
        let world = Comm::world(simulated_job(Arc::new(Engine::new(fabric, Arc::new(platform), settings.clone()))));
        result.set(Some((body(&world), (heap_in_use() - before) as usize)));
        std::mem::forget(world);
    };
    // SAFETY: all that it borrows outlives the simulation.
    sim::simulate(0, hosts.len(), conditions, Duration::from_secs(1), || unsafe { scheduler::spawn(rank, process) })
        .unwrap();
    result.into_inner().expect("the rank has run")
}

/// A rank's life, from joining the job to leaving it.
fn live(rank: Rank, engine: Arc<Engine>, body: impl FnOnce(&World)) {
    let job = simulated_job(engine.clone());
    let has_progress_thread = Rc::new(Cell::new(false));
    let start_progress_thread = || {
        if !has_progress_thread.replace(true) {
            let (engine, has_progress_thread) = (engine.clone(), has_progress_thread.clone());
            let thread = move || {
                engine.run_progress_thread();
                has_progress_thread.set(false);
                scheduler::notify(rank, JOINED);
            };
            // SAFETY: it borrows nothing.
            unsafe { scheduler::spawn(rank, thread) };
        }
    };
    if engine.settings().progress.agent {
        start_progress_thread();
    }
    let world = World::new(job);
    body(&world);
    world.finalize().expect("the rank leaves the job");
    start_progress_thread();
    BARRIER.with_borrow_mut(|barrier| barrier.arrive(rank));
    while BARRIER.with_borrow(|barrier| barrier.missing > 0) {
        scheduler::park(Duration::MAX, Some(JOINED));
    }
    engine.stop_progress_thread();
    while has_progress_thread.get() {
        scheduler::park(Duration::MAX, Some(JOINED));
    }
    engine.close();
}
