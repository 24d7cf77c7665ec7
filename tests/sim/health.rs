//! A live peer is not taken for a dead one, nor a dead one for a live one.

use crate::harness::{Nic, Sim, compute, now};
use partita::raw::{Rank, fabric::Op};
use std::time::Duration;

#[test]
fn a_backlog_that_outlasts_the_peer_timeout_loses_no_peer() {
    for nic in [Nic::Offloaded, Nic::Software] {
        let slow = Sim::calm(nic).conditions(|it| (it.queue_depth, it.latency) = (1, Duration::from_millis(5)));
        let ends = slow.run(|world| {
            if world.rank() == 0 {
                // Rank 0's ping and its answer to rank 1's both find these ahead of them.
                world.raw().engine().with_worker(|worker| {
                    for _ in 0..500 {
                        // SAFETY: a flush lends no memory.
                        unsafe { worker.post(Rank(1), Op::Flush) };
                    }
                });
            }
            world.barrier().unwrap();
            now()
        });
        assert!(ends[1] > Duration::from_secs(2), "the backlog took only {:?}", ends[1]);
    }
}

#[test]
fn a_wildcard_receive_among_hundreds_learns_of_a_death_without_a_timeout() {
    const RANKS: usize = 300;
    for (master, victim) in [(0, 299), (290, 17)] {
        let sim = Sim::calm(Nic::Offloaded).hosts(&Vec::from_iter(0..RANKS as u32));
        let sim = sim.settings(|settings| (settings.peer_timeout_seconds, settings.stall_seconds) = (0.0, 0.0));
        let errors = sim.deadline(Duration::from_secs(30)).kill(victim, Duration::from_millis(1)).run(|world| {
            if world.rank() != master {
                compute(Duration::from_secs(15));
                return None;
            }
            let error = world.receive(&mut [0u8], None, 0).unwrap_err();
            Some((error.to_string(), world.raw().engine().with_worker(|worker| worker.connected().count())))
        });
        let (error, connections) = errors.into_iter().flatten().next().unwrap();
        assert!(error.contains(&format!("rank {victim}")) && connections <= 17, "{connections}: {error}");
    }
}
