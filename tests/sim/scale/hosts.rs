//! The queue pairs and the library memory of one host in a job of 1,024 hosts with 128 ranks each.
//!
//! That many ranks do not fit in a simulation. So one rank at a time runs alone in such a job: it compiles and starts the
//! collectives, and opens its endpoints to all their peers and to its neighbours. What needs the peers' answers, such as
//! the halo and the window, is the *rest*: what whole simulations of two smaller jobs use beyond the same estimate,
//! extended along a straight line. Those simulations also show that the estimate has the right connections.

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
    queue_pairs: usize,
    bytes: usize,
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
            estimate.queue_pairs = peers.iter().filter(|peer| hosts[peer.index()] != hosts[rank]).count();
            Estimate { bytes: traffic().shared_bytes, ..estimate }
        });
        Estimate { bytes: estimate.bytes + heap, ..estimate }
    }

    /// Simulates the whole job, checks its connections, and gives the bytes by which its average rank exceeds the estimate.
    fn rest(self) -> isize {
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
            assert_eq!(used.connections, estimate.queue_pairs, "the connections of rank {rank} in {self:?}");
        }
        let used = heap.get() + ranks.iter().map(|rank| rank.shared_bytes as isize).sum::<isize>();
        (used - estimates.iter().map(|rank| rank.bytes as isize).sum::<isize>()) / self.ranks() as isize
    }
}

/// Prints the counts of the first host and checks them. `sample` has the indices of the ranks that stand for all of it.
fn check(is_round_robin: bool, small_hosts: [usize; 2], sample: &[usize]) {
    let small = small_hosts.map(|hosts| Job { hosts, per_host: 8, is_round_robin, block: 8 });
    let ([less, more], added) = (small.map(Job::rest), small[1].ranks() - small[0].ranks());
    let per_rank = ((more - less).max(0) as usize).div_ceil(added);
    for block in [8, 256] {
        let job = Job { hosts: 1024, per_host: 128, is_round_robin, block };
        let rest = more.max(0) as usize + per_rank * job.ranks();
        let ranks: Vec<_> = sample.iter().map(|&index| job.estimate(job.on_first_host(index))).collect();
        let total = |of: fn(&Estimate) -> usize| ranks.iter().map(of).sum::<usize>() * job.per_host / ranks.len();
        let (queue_pairs, most) = (total(|it| it.queue_pairs), ranks.iter().map(|it| it.queue_pairs).max().unwrap());
        let verbs = job.per_host * VERBS_RANK + queue_pairs * VERBS_QUEUE_PAIR;
        let parts = [total(|it| it.bytes), total(|it| it.early_bytes), job.per_host * rest, verbs];
        let bytes: usize = parts.iter().sum();
        let [alone, early, rest, verbs, all] = [parts[0], parts[1], parts[2], parts[3], bytes].map(|it| it >> 20);
        println!(
            "{job:?}: {queue_pairs} queue pairs, at most {most} on a rank; {all} MiB = {alone} alone + {early} early + \
             {rest} rest ({more} B and {per_rank} B a rank) + {verbs} verbs"
        );
        assert!(queue_pairs < 100_000 && bytes < 8 << 30, "{job:?} needs {queue_pairs} queue pairs and {all} MiB");
        // Each host is led by one rank, and the first rank also doubles between hosts.
        assert!(most <= job.hosts / job.per_host + 10 + 6, "a rank has {most} queue pairs");
    }
}

#[test]
fn a_host_among_1024_needs_under_100_000_queue_pairs_and_8_gib() {
    [false, true].into_iter().for_each(|is_round_robin| check(is_round_robin, [8, 16], &[0, 127]));
}

#[test]
#[ignore = "needs a minute and 4 GiB: make scale"]
fn all_ranks_of_a_host_among_1024_need_under_100_000_queue_pairs_and_8_gib() {
    [false, true].into_iter().for_each(|is_round_robin| check(is_round_robin, [32, 128], &Vec::from_iter(0..128)));
}
