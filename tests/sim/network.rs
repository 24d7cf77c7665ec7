//! The simulator itself: it keeps the fabric's promises, and takes every liberty that they leave.

use crate::harness::{Nic, Outcome, Sim, compute, now, seeds};
use partita::{
    ErrorKind, World,
    raw::{
        Rank,
        engine::{Engine, SequenceNumber},
        fabric::{Local, Op, Remote},
        memory::Block,
    },
};
use std::{cell::Cell, sync::atomic::Ordering::Relaxed, time::Duration};

const TARGET: Rank = Rank(1);
const MICROSECOND: Duration = Duration::from_micros(1);
static ONES: [u8; 64] = [1; 64];

/// Rank 0, with a block of rank 1 that it can also see directly.
struct Origin<'a> {
    engine: &'a Engine,
    remote: Remote,
}

impl Origin<'_> {
    fn post(&self, op: Op<'_>) -> SequenceNumber {
        // SAFETY: the tests wait for what they lend memory to.
        self.engine.with_worker(|worker| unsafe { worker.post(TARGET, op) })
    }

    fn write_ones(&self) -> SequenceNumber {
        self.post(Op::Write { from: Local::new(ONES.as_ptr(), 64), to: self.remote })
    }

    fn wait(&self, sequence_number: SequenceNumber) {
        while !self.engine.with_worker(|worker| worker.check(TARGET).is_err() || worker.is_complete(sequence_number)) {
            self.engine.progress();
        }
    }

    fn peek(&self) -> [u8; 128] {
        // SAFETY: the target's block lives in this process, and nothing else runs meanwhile.
        unsafe { std::ptr::with_exposed_provenance::<[u8; 128]>(self.remote.address() as usize).read() }
    }
}

/// Runs `origin` on rank 0, and `target` again and again on rank 1 until that has returned.
fn pair(sim: Sim, origin: impl Fn(&Origin<'_>) -> bool, target: impl Fn(&Engine, &Block)) -> Outcome<bool> {
    let (remote, done) = (Cell::new(None), Cell::new(false));
    sim.shared_memory(false).try_run(|world: &World| {
        let engine = world.raw().engine();
        if world.rank() == 0 {
            compute(MICROSECOND);
            let seen = origin(&Origin { engine, remote: remote.get().unwrap() });
            done.set(true);
            return seen;
        }
        let block = engine.with_worker(|worker| worker.memory().allocate(128)).unwrap();
        remote.set(Some(block.remote()));
        while !done.get() {
            target(engine, &block);
        }
        false
    })
}

fn poll(engine: &Engine, _: &Block) {
    engine.progress();
}

fn observes(seed: u64, origin: impl Fn(&Origin<'_>) -> bool) -> bool {
    let outcome = pair(Sim::new(seed), origin, poll);
    assert_eq!(outcome.failure, None);
    outcome.results[0].unwrap()
}

fn happens(origin: impl Fn(&Origin<'_>) -> bool) -> bool {
    (0..200).any(|seed| observes(seed, &origin))
}

#[test]
fn a_flag_and_a_flush_follow_the_writes_before_them() {
    seeds(100, |seed| {
        assert!(observes(seed, |origin| {
            origin.write_ones();
            // SAFETY: the word lies in the target's block.
            origin.engine.with_worker(|worker| unsafe { worker.set_flag(TARGET, origin.remote.at(64), 0, u64::MAX) });
            while origin.peek()[64] == 0 {
                origin.engine.progress();
            }
            origin.peek()[..64] == ONES
        }));
        assert!(observes(seed, |origin| {
            origin.write_ones();
            origin.wait(origin.post(Op::Flush));
            origin.peek()[..64] == ONES
        }));
    });
}

#[test]
fn a_nic_may_let_a_stored_flag_overtake_its_data_and_an_add_overtake_an_add() {
    let overtakes = |first: fn(&Origin<'_>) -> SequenceNumber, second: fn(Remote) -> Op<'static>| {
        let origin = |origin: &Origin<'_>| {
            first(origin);
            origin.post(second(origin.remote.at(64)));
            while origin.peek()[64] == 0 {
                origin.engine.progress();
            }
            origin.peek()[0] == 0
        };
        (0..100).any(|seed| pair(Sim::new(seed).nic(Nic::Offloaded), origin, poll).results[0].unwrap())
    };
    assert!(overtakes(|origin| origin.write_ones(), |at| Op::Signal { at, value: u64::MAX }));
    let add = |at| Op::Add { at, value: u64::MAX };
    assert!(overtakes(|origin| origin.post(Op::Add { at: origin.remote, value: u64::MAX }), add));
}

#[test]
fn a_complete_write_may_be_invisible() {
    assert!(happens(|origin| {
        origin.wait(origin.write_ones());
        origin.peek()[0] == 0
    }));
}

#[test]
fn the_end_of_a_write_may_land_before_its_start() {
    assert!(happens(|origin| {
        origin.write_ones();
        while origin.peek()[63] == 0 {
            origin.engine.progress();
        }
        origin.peek()[0] == 0
    }));
}

#[test]
fn a_source_may_be_read_late() {
    assert!(happens(|origin| {
        let source = Cell::new(1u8);
        origin.post(Op::Write { from: Local::new(source.as_ptr(), 1), to: origin.remote });
        source.set(2);
        origin.wait(origin.post(Op::Flush));
        origin.peek()[0] == 2
    }));
}

#[test]
fn reads_and_writes_may_pass_each_other() {
    for write_first in [true, false] {
        assert!(happens(|origin| {
            let byte = Cell::new(9u8);
            write_first.then(|| origin.write_ones());
            origin.post(Op::Read { into: Local::new(byte.as_ptr(), 1), from: origin.remote });
            origin.wait(origin.write_ones());
            byte.get() == u8::from(!write_first)
        }));
    }
}

#[test]
fn a_nic_atomic_may_lose_an_update_of_the_cpu_and_a_software_one_may_not() {
    let loses = |seed, nic| {
        let added = Cell::new(0);
        let origin = |origin: &Origin<'_>| {
            (0..10).for_each(|_| _ = origin.post(Op::Add { at: origin.remote, value: 1 }));
            origin.wait(origin.post(Op::Flush));
            bytemuck::pod_read_unaligned::<u64>(&origin.peek()[..8]) != added.get() + 10
        };
        let target = |engine: &Engine, block: &Block| {
            block.word(0).fetch_add(1, Relaxed);
            added.set(added.get() + 1);
            engine.progress();
        };
        pair(Sim::new(seed).nic(nic), origin, target).results[0].unwrap()
    };
    assert!((0..30).any(|seed| loses(seed, Nic::Offloaded)));
    assert!(!(0..30).any(|seed| loses(seed, Nic::Software)));
}

#[test]
fn on_a_software_route_nothing_lands_until_the_target_polls() {
    for (nic, lands) in [(Nic::Offloaded, true), (Nic::Software, false)] {
        let origin = |origin: &Origin<'_>| {
            origin.write_ones();
            compute(500 * MICROSECOND);
            origin.peek()[0] == 1
        };
        assert_eq!(pair(Sim::calm(nic), origin, |_, _| compute(MICROSECOND)).results[0], Some(lands));
    }
}

#[test]
fn an_access_outside_a_registration_fails_the_job() {
    let origin = |origin: &Origin<'_>| {
        origin.post(Op::Signal { at: origin.remote.at(1 << 20), value: 1 });
        origin.wait(origin.post(Op::Flush));
        true
    };
    let failure = pair(Sim::new(0), origin, poll).failure.unwrap();
    assert!(failure.contains("rank 1 past the region's end"), "{failure}");
}

#[test]
fn a_killed_peer_breaks_the_connection() {
    let origin = |origin: &Origin<'_>| {
        compute(20 * MICROSECOND);
        origin.wait(origin.post(Op::Flush));
        origin.engine.with_worker(|worker| worker.check(TARGET)).unwrap_err().kind() == ErrorKind::PeerLost
    };
    assert_eq!(pair(Sim::calm(Nic::Offloaded).kill(1, 10 * MICROSECOND), origin, poll).results, [Some(true), None]);
}

#[test]
fn a_job_that_does_not_end_is_a_failure() {
    let outcome = Sim::new(0).deadline(Duration::from_millis(50)).try_run(|world| {
        world.raw().engine().wait_until(|| false);
    });
    assert!(outcome.failure.unwrap().contains("hangs"));
    assert!(now() <= Duration::from_millis(50));
}
