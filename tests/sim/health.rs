//! A live peer is not taken for a dead one.

use crate::harness::{Nic, Sim, now};
use partita::raw::{Rank, fabric::Op};
use std::time::Duration;

#[test]
fn a_backlog_that_outlasts_the_peer_timeout_loses_no_peer() {
    for nic in [Nic::Offloaded, Nic::Software] {
        let slow = Sim::calm(nic).conditions(|link| (link.queue_depth, link.latency) = (1, Duration::from_millis(5)));
        let ends = slow.run(|world| {
            if world.rank() == 0 {
                // Rank 0's ping and its answer to rank 1's both find these ahead of them.
                world.raw().engine().with_port(|port| {
                    for _ in 0..500 {
                        // SAFETY: a flush lends no memory.
                        unsafe { port.post(Rank(1), Op::Flush) };
                    }
                });
            }
            world.barrier().unwrap();
            now()
        });
        assert!(ends[1] > Duration::from_secs(2), "the backlog took only {:?}", ends[1]);
    }
}
