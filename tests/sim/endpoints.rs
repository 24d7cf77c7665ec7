//! Endpoints through shared memory, and endpoints to a job that is added after the start.

use crate::harness::{Nic, Sim, Traffic, breakpoint, compute, now, seeds, traffic};
use partita::{
    Error, ErrorKind, Lock, Reduction, Result, Window, World,
    raw::{
        JobId, Rank,
        engine::{Activity, Channel, Engine, Installed, Need, Protocol, Stall, Worker},
        fabric::sim,
    },
};
use std::{cell::Cell, time::Duration};

const MILLISECOND: Duration = Duration::from_millis(1);

#[test]
fn the_ranks_of_one_host_have_mapped_endpoints_and_leave_the_network_alone() {
    seeds(6, |seed| {
        let outcome = Sim::new(seed).hosts(&[0, 0, 1]).shared_memory(true).inspect(|world| {
            let mapped = [0, 1, 2].map(|peer| world.raw().engine().capabilities(Rank(peer)).mapped_memory);
            assert_eq!(mapped, [0, 1, 2].map(|peer| peer / 2 == world.rank() / 2));
            // The longer message is several times as long as a ring.
            for len in [8, 2 << 20] {
                let mut bytes = vec![world.rank() as u8 + 1; len];
                match world.rank() {
                    0 => world.send(&bytes, 1, 0).unwrap(),
                    1 => assert!(world.receive(&mut bytes, 0, 0).is_ok() && bytes == vec![1; len]),
                    _ => {}
                }
            }
            traffic()
        });
        for traffic in outcome.results[..2].iter().flatten() {
            assert_eq!((traffic.local_peers, traffic.connections, traffic.bytes), (1, 0, 0));
        }
    });
}

#[test]
fn a_job_on_one_host_needs_no_network() {
    seeds(6, |seed| {
        let outcome = Sim::new(seed).hosts(&[0; 4]).shared_memory(true).inspect(|world| {
            assert!(world.raw().engine().with_worker(|worker| worker.network_capabilities().is_none()));
            let mut sum = [world.rank() as u64];
            world.allreduce(&mut sum, Reduction::sum()).unwrap();
            assert_eq!(sum, [6]);
        });
        assert!(outcome.traffic.iter().all(|&Traffic { local_peers, bytes, .. }| local_peers > 0 && bytes == 0));
    });
}

#[test]
fn only_a_mapped_window_is_reached_while_its_owner_is_stopped() {
    for is_mapped in [true, false] {
        let times = Sim::calm(Nic::Software).hosts(&[0, 0, 1]).shared_memory(is_mapped).run(|world| {
            let window = Window::<u64>::allocate(world, 1).unwrap();
            world.barrier().unwrap();
            compute(MILLISECOND * [2, 1, 0][world.rank()]);
            match world.rank() {
                0 => {
                    let lock = window.lock(1, Lock::Exclusive).unwrap();
                    window.put(&[7], 1, 0).unwrap();
                    lock.unlock().unwrap();
                }
                1 => breakpoint(100 * MILLISECOND),
                _ => {}
            }
            let end = now();
            window.free().unwrap();
            end
        });
        assert_eq!(times[0] < 50 * MILLISECOND, is_mapped, "{times:?}");
    }
}

/// Collects messages, and waits for the peers that have yet to send one. It takes the windows' channel.
#[derive(Default)]
struct Mailbox {
    awaited: Vec<Rank>,
    received: Vec<(Rank, u8)>,
    lost: Option<Error>,
}

impl Installed for Mailbox {
    const CHANNEL: Channel = Channel::Window;

    fn new(_: &Worker) -> Self {
        Self::default()
    }
}

impl Protocol for Mailbox {
    fn receive(&mut self, _: &mut Worker, from: Rank, message: &[u8]) -> Result<()> {
        self.received.push((from, message[1]));
        self.awaited.retain(|&peer| peer != from);
        Ok(())
    }

    fn advance(&mut self, _: &mut Worker) -> Activity {
        Activity::new(false, self.is_busy())
    }

    fn is_busy(&self) -> bool {
        !self.awaited.is_empty()
    }

    fn is_settled(&self) -> bool {
        true
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        self.awaited.iter().for_each(|&peer| visit(peer, Need::Arrival));
    }

    fn describe(&mut self, _: &mut Worker, _: &mut Stall) {}

    fn peer_lost(&mut self, _: &mut Worker, peer: Rank, error: &Error) {
        self.awaited.retain(|&other| other != peer);
        self.lost = Some(error.clone());
    }
}

/// Ranks 0 and 1 of the first job are nodes 0 and 1, and the second job has nodes 2 to 4.
fn two_jobs(seed: u64) -> Sim {
    Sim::new(seed).hosts(&[0, 0, 1, 1, 1]).shared_memory(true).second_job(3)
}

/// Works within the own job first, then adds the other job. Returns the other job's ranks once all have added theirs.
fn connect(world: &World, added: &Cell<usize>) -> Vec<Rank> {
    world.barrier().unwrap();
    let (engine, (own, first, size)) = (world.raw().engine(), if world.size() == 2 { (0, 2, 3) } else { (2, 0, 2) });
    engine.install::<Mailbox>();
    let job = JobId::new(1).unwrap();
    let peers = (0..5).map(|node| (first..first + size).contains(&node).then(|| Rank::of(job, node - first)));
    engine.add_link(sim::link(Rank((own + world.rank()) as u32), peers.collect()), Vec::new());
    added.set(added.get() + 1);
    engine.wait_until(|| added.get() == 5);
    (0..size).map(|rank| Rank::of(job, rank)).collect()
}

/// Waits for a message from each of `peers`, or for its loss.
fn receive_from(engine: &Engine, peers: &[Rank]) -> (Vec<(Rank, u8)>, Option<Error>) {
    engine.with(|mailbox: &mut Mailbox, _| {
        let is_missing = |peer: &&Rank| mailbox.received.iter().all(|(from, _)| from != *peer);
        mailbox.awaited = peers.iter().filter(is_missing).copied().collect();
    });
    engine.wait_with(|mailbox: &mut Mailbox, _| {
        mailbox.awaited.is_empty().then(|| (mailbox.received.clone(), mailbox.lost.clone()))
    })
}

#[test]
fn a_link_to_another_job_carries_messages_until_both_have_said_goodbye() {
    // The simulated network reaches only registered memory, so writes and atomics on links are left to the job suite.
    seeds(24, |seed| {
        let added = Cell::new(0);
        two_jobs(seed).run(|world| {
            let (engine, peers) = (world.raw().engine(), connect(world, &added));
            for &peer in &peers {
                engine.with_worker(|worker| worker.send(peer, &(Mailbox::CHANNEL as u8), &[world.rank() as u8 + 1]));
            }
            let (mut received, lost) = receive_from(engine, &peers);
            received.sort_unstable();
            assert_eq!((received, lost.is_none()), (peers.iter().copied().zip(1..).collect(), true));
            engine.part_from(&peers);
            assert!(engine.linked_peers().iter().all(|&(_, has_left)| has_left));
            world.barrier().unwrap();
        });
    });
}

#[test]
fn a_death_in_an_added_job_names_that_job_and_spares_the_own_rank_of_the_same_number() {
    seeds(12, |seed| {
        let added = Cell::new(0);
        two_jobs(seed).kill(3, 500 * MILLISECOND).run(|world| {
            let peers = connect(world, &added);
            if world.size() == 3 {
                return compute(3000 * MILLISECOND);
            }
            let error = receive_from(world.raw().engine(), &peers[1..2]).1.unwrap();
            assert!(error.kind() == ErrorKind::PeerLost && error.to_string().contains("rank 1 of job 1"), "{error}");
            world.barrier().unwrap();
        });
    });
}
