//! The queue pairs and the library memory of one host in a job of 1,024 hosts with 128 ranks each.
//!
//! That many ranks do not fit in a simulation. So one rank at a time runs alone in such a job: it compiles and starts the
//! collectives, and opens its endpoints to all their peers and to its neighbours. What needs the peers' answers, such as
//! the halo and the window, is the *rest*: what whole simulations of two smaller jobs use beyond the same estimate,
//! with its heap extended along a straight line. Those simulations also show that the estimate has the right connections.

use super::{halo, neighbour};
use crate::harness::{Conditions, Nic, Sim, alone, compute, heap_in_use, now, traffic};
use partita::{
    Collective, Reduction, Window,
    raw::{
        Rank,
        collective::{Blocks, Call},
        config::{Settings, Size},
        datatype::{Datatype, Operator, Primitive, Reducer, Sink, Source},
    },
};
use std::{cell::Cell, collections::BTreeSet, time::Duration};

/// What verbs adds to a rank, and to each queue pair: its ring buffer, and a send queue on mlx5.
const VERBS_RANK: usize = 600 << 10;
const VERBS_QUEUE_PAIR: usize = (32 + 64) << 10;

#[derive(Clone, Copy, Debug)]
struct Job {
    hosts: usize,
    per_host: usize,
    /// The ranks are dealt to the hosts in turn, instead of filling one host after the other.
    is_round_robin: bool,
    /// The bytes of each block of the alltoall.
    block: usize,
}

/// What one rank uses.
#[derive(Clone, Copy, Default)]
struct Estimate {
    /// Its peers on other hosts.
    remote_peers: usize,
    heap: usize,
    shared: usize,
    /// The data that it stores if all its peers are ahead of it.
    early_bytes: usize,
}

/// The rings within a host have the size that they have among 128 ranks.
fn small_rings(settings: &mut Settings) {
    settings.shm.ring_memory = Size(0);
}

impl Job {
    fn ranks(self) -> usize {
        self.hosts * self.per_host
    }

    fn host_of(self) -> Vec<u32> {
        let host = |rank| if self.is_round_robin { rank % self.hosts } else { rank / self.per_host };
        (0..self.ranks()).map(|rank| host(rank) as u32).collect()
    }

    /// The rank with this index on the first host, which has the root of the broadcast.
    fn on_first_host(self, index: usize) -> usize {
        if self.is_round_robin { index * self.hosts } else { index }
    }

    fn estimate(self, rank: usize) -> Estimate {
        let (hosts, mut settings, len) = (self.host_of(), Settings::default(), self.ranks() * self.block);
        if self.per_host < 128 {
            small_rings(&mut settings);
        }
        let (mut words, mut data) = ([0u64; 2], vec![0u8; len]);
        let sum = Reducer::new(&Operator::Sum.into(), Datatype::of(Primitive::U64)).unwrap();
        let sent = vec![0u8; len];
        // SAFETY: the buffers outlive the rank, which never runs again.
        let calls = unsafe {
            let [first, second] = words.each_mut().map(|word| Sink::bytes(std::ptr::from_mut(word).cast(), 8));
            let (send, receive) = (Source::bytes(sent.as_ptr(), len), Sink::bytes(data.as_mut_ptr(), len));
            [
                Call::barrier(),
                Call::allreduce(None, first, sum),
                Call::broadcast(second, 0),
                Call::alltoall(Some(Blocks::Even(send)), Blocks::Even(receive)),
            ]
        };
        let conditions = Conditions { shared_memory: true, ..Conditions::calm(Nic::Offloaded) };
        let (estimate, heap) = alone(rank, &hosts, conditions, settings, |world| {
            let (mut estimate, collectives) = (Estimate::default(), world.collectives());
            let mut peers: BTreeSet<_> = (0..6).map(|face| Rank(neighbour(self.ranks(), rank, face) as u32)).collect();
            for call in &calls {
                let footprint = collectives.footprint(call).unwrap();
                peers.extend(footprint.peers);
                estimate.early_bytes += footprint.eager_bytes;
                // SAFETY: as above.
                unsafe { collectives.start(call) }.unwrap();
            }
            world.engine().with_worker(|worker| peers.iter().for_each(|&peer| _ = worker.latest(peer)));
            estimate.remote_peers = peers.iter().filter(|peer| hosts[peer.index()] != hosts[rank]).count();
            Estimate { shared: traffic().shared_bytes, ..estimate }
        });
        Estimate { heap, ..estimate }
    }

    /// Simulates the whole job, checks its connections, and gives the bytes of heap and of shared memory by which its
    /// average rank exceeds the estimate.
    fn rest(self) -> [usize; 2] {
        let (before, heap) = (heap_in_use(), Cell::new(0));
        let until = |seconds: f64| compute(Duration::from_secs_f64(seconds).checked_sub(now()).expect("there is time"));
        let sim = Sim::calm(Nic::Offloaded).shared_memory(true).settings(small_rings).hosts(&self.host_of());
        let ranks = sim.run(|world| {
            for _ in 0..3 {
                world.barrier().unwrap();
                world.allreduce(&mut [1u64], Reduction::sum()).unwrap();
                world.broadcast(&mut [1u64], 0).unwrap();
            }
            world.collective(&Collective::Alltoall, &mut vec![0u8; self.ranks() * self.block]).unwrap();
            let used = Cell::new(traffic());
            halo(world, &|exchange| {
                exchange();
                let window = Window::<u64>::allocate(world, 6).unwrap();
                let lock = window.lock_all().unwrap();
                (0..6).for_each(|face| window.put(&[1], neighbour(self.ranks(), world.rank(), face), face).unwrap());
                lock.unlock().unwrap();
                until(0.05);
                used.set(traffic());
                if world.rank() == 0 {
                    heap.set(heap_in_use() - before);
                }
                until(0.06);
                window.free().unwrap();
            });
            used.get()
        });
        let estimates: Vec<_> = (0..self.ranks()).map(|rank| self.estimate(rank)).collect();
        for (rank, (used, estimate)) in ranks.iter().zip(&estimates).enumerate() {
            // A lock on all locks the local peers at once, through the NIC.
            let expected = estimate.remote_peers + self.per_host - 1;
            assert_eq!(used.connections, expected, "the connections of rank {rank} in {self:?}");
        }
        let used = [heap.get() as usize, ranks.iter().map(|rank| rank.shared_bytes).sum()];
        let estimated = [estimates.iter().map(|it| it.heap).sum(), estimates.iter().map(|it| it.shared).sum()];
        [0, 1].map(|kind| used[kind].saturating_sub(estimated[kind]) / self.ranks())
    }
}

/// Prints the counts of the first host and checks them. Its leader stands for half its ranks, and its last for the others.
fn check(is_round_robin: bool) {
    let small = [8, 16].map(|hosts| Job { hosts, per_host: 8, is_round_robin, block: 8 });
    let ([[less, _], [heap, shared]], added) = (small.map(Job::rest), small[1].ranks() - small[0].ranks());
    let per_rank = heap.saturating_sub(less).div_ceil(added);
    for block in [8, 256] {
        let job = Job { hosts: 1024, per_host: 128, is_round_robin, block };
        let ranks = [0, 127].map(|index| job.estimate(job.on_first_host(index)));
        let total = |of: fn(&Estimate) -> usize| ranks.iter().map(of).sum::<usize>() * job.per_host / ranks.len();
        let (remote, most) = (total(|it| it.remote_peers), ranks.iter().map(|it| it.remote_peers).max().unwrap());
        // Each rank also reaches itself through the NIC.
        let queue_pairs = remote + job.per_host * job.per_host;
        let rest = job.per_host * (heap + shared + per_rank * job.ranks());
        let verbs = job.per_host * VERBS_RANK + queue_pairs * VERBS_QUEUE_PAIR;
        let parts = [total(|it| it.heap + it.shared), total(|it| it.early_bytes), rest, verbs];
        let (bytes, [alone, early, rest, verbs]) = (parts.iter().sum::<usize>(), parts.map(|it| it >> 20));
        println!(
            "{job:?}: {queue_pairs} queue pairs, {remote} of them to other hosts and at most {most} of those on a rank; \
             {} MiB = {alone} alone + {early} early + {rest} rest ({per_rank} B for each member) + {verbs} verbs",
            bytes >> 20
        );
        assert!(queue_pairs < 100_000 && bytes < 8 << 30, "{job:?} needs {queue_pairs} queue pairs and {bytes} bytes");
        // A rank leads its share of the hosts and has six neighbours, and the first also doubles between hosts.
        assert!(most <= job.hosts / job.per_host + 6 + 10, "a rank has {most} peers on other hosts");
    }
}

#[test]
fn a_host_among_1024_needs_under_100_000_queue_pairs_and_8_gib() {
    [false, true].into_iter().for_each(check);
}
