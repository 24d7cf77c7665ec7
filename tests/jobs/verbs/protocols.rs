//! What whole jobs put on the wire, and how they fare on poor devices and mixed routes.

use super::{Packets, packets};
use crate::support::{Job, Path, in_world, job};
use partita::{
    AtomicWindow, Collective, Error, ErrorKind, Layout, Lock, Partition, Reduction, Update, Window, World,
    raw::fabric::verbs::{Counts, Verbs},
};
use rustix::process::{Pid, Signal, getpid, kill_process};
use std::{any::Any, fs, thread};

const ROUNDS: u64 = 40;

/// A job without the engine's pings, which are messages, and without the progress thread, whose ticks would split chains.
pub fn silent_job(ranks: u32) -> Job {
    job(ranks).profile("connectx5").env("PARTITA_PEER_TIMEOUT_SECONDS", "0").env("PARTITA_PROGRESS_AGENT", "false")
}

fn counts(world: &World) -> Counts {
    let read = |backend: &dyn Any| backend.downcast_ref::<Verbs>().unwrap().counts();
    world.raw().engine().with_worker(|worker| read(worker.network_backend().unwrap()))
}

/// What one rank asked of its NIC, credit apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub work_requests: u64,
    doorbells: u64,
    messages: u64,
}

pub fn cost(world: &World, work: impl FnOnce()) -> Cost {
    let before = counts(world);
    work();
    let after = counts(world);
    let credits = after.credits - before.credits;
    Cost {
        work_requests: after.work_requests - before.work_requests - credits,
        doorbells: after.doorbells - before.doorbells,
        messages: after.frames - before.frames,
    }
}

/// Runs `round` on every rank, first to warm up and then [`ROUNDS`] times. Gives this rank's cost, and on rank 0 the
/// packets of all, in which the only writes with immediate data that remain are wake-ups.
fn steady(world: &World, mut round: impl FnMut()) -> (Cost, Option<Packets>) {
    (0..8).for_each(|_| round());
    world.barrier().unwrap();
    let mut work = || cost(world, || (0..ROUNDS).for_each(|_| round()));
    let (tell, hear) =
        (|to| world.send(&[0_u8], to, 99).unwrap(), |from| _ = world.receive(&mut [0_u8], from, 99).unwrap());
    if world.rank() > 0 {
        tell(0);
        hear(0);
        let cost = work();
        tell(0);
        hear(0);
        return (cost, None);
    }
    let mut cost = None;
    (1..world.size()).for_each(hear);
    let mut counted = packets(|| {
        (1..world.size()).for_each(tell);
        cost = Some(work());
        (1..world.size()).for_each(hear);
    });
    (1..world.size()).for_each(tell);
    counted.write_imm -= 2 * (world.size() as u64 - 1);
    (cost.unwrap(), Some(counted))
}

#[test]
fn a_partitioned_round_writes_only_its_data_and_sets_every_flag_by_fetch_add() {
    silent_job(2).on(&[Path::Verbs], || {
        let world = partita::init().unwrap();
        let other = 1 - world.rank();
        // Small partitions travel as one write and one add. Large ones have a pair each, and the round a grant.
        for (partitions, len, least, most) in [(1, 8, 2, 3), (16, 8, 2, 33), (4, 64 << 10, 3, 9)] {
            let mut send = world.partitioned_send::<u8>(partitions, len, other, 0).unwrap();
            let mut receive = world.partitioned_receive::<u8>(partitions, len, other, 0).unwrap();
            let mut mark = 0;
            let (cost, counted) = steady(&world, || {
                mark += 1;
                let round = receive.start().unwrap();
                for mut partition in send.start().unwrap() {
                    partition[len - 1] = mark;
                    partition.ready();
                }
                assert!(round.wait().unwrap().chunks(len).all(|partition| partition[len - 1] == mark));
                send.wait().unwrap();
            });
            println!("{partitions} x {len}: {cost:?} {counted:?}");
            assert!(cost.messages == 0 && (least * ROUNDS..=most * ROUNDS).contains(&cost.work_requests));
            if let Some(counted) = counted {
                // Each write has its add, and credit makes more of those.
                assert!((2 * ROUNDS..=2 * partitions as u64 * ROUNDS).contains(&counted.write));
                assert!(counted.fetch_add > counted.write);
                assert_eq!(Packets { write: 0, write_imm: 0, fetch_add: 0, ..counted }, Packets::default());
            }
        }
        world.finalize().unwrap();
    });
}

/// Compares the median of the costs that `sample` gives with this rank's work requests, doorbells and messages.
fn usual_cost(world: &World, call: &str, by_rank: [[u64; 3]; 2], mut sample: impl FnMut() -> Cost) -> bool {
    let mut samples = [(); 7].map(|()| sample());
    samples.sort();
    let [work_requests, doorbells, messages] = by_rank[world.rank()];
    println!("{call} on rank {}: {:?}", world.rank(), samples[3]);
    samples[3] == Cost { work_requests, doorbells, messages }
}

/// docs/verbs.md has the same table.
#[test]
fn each_call_costs_what_the_manual_says() {
    let calls = |world: &World| {
        let (is_origin, mut holds) = (world.rank() == 0, true);
        let mut row = |call: &str, by_rank, work: &mut dyn FnMut() -> Result<(), Error>| {
            holds &= usual_cost(world, call, by_rank, || {
                world.barrier().unwrap();
                cost(world, || work().unwrap())
            });
        };
        let mut data = vec![0_u64; 1 << 17];
        for (len, by_rank) in [(1, [[1, 1, 1], [0; 3]]), (1 << 17, [[3, 2, 2], [1, 1, 1]])] {
            row(&format!("message of {len}"), by_rank, &mut || match is_origin {
                true => world.send(&data[..len], 1, 0),
                false => world.receive(&mut data[..len], 0, 0).map(drop),
            });
        }
        row("barrier", [[1, 1, 0]; 2], &mut || world.barrier());
        row("allreduce", [[2, 1, 0]; 2], &mut || world.allreduce(&mut data[..1], Reduction::sum()));
        let mut plan = world.plan_collective(&Collective::Allreduce(Reduction::sum()), vec![0_u64]).unwrap();
        row("persistent allreduce", [[2, 1, 0]; 2], &mut || plan.start().and_then(|()| plan.wait().map(drop)));
        row("broadcast", [[2, 1, 1], [1, 1, 1]], &mut || world.broadcast(&mut data, 0));
        let counts = Some(&[16, 16][..]);
        for (call, collective, len) in [
            ("alltoallv", Collective::AlltoallVaried { send: &[16, 16], receive: &[16, 16] }, 64),
            ("allgatherv", Collective::Allgather { counts }, 32),
            ("reduce-scatter", Collective::ReduceScatter { reduction: Reduction::sum(), counts }, 32),
            ("allreduce of 1 KiB", Collective::Allreduce(Reduction::sum()), 128),
        ] {
            row(call, [[1, 1, 1]; 2], &mut || world.collective(&collective, &mut data[..len]));
        }
        let column = Layout::strided(0, 128, 1, 66).unwrap();
        row("column", [[1, 1, 1], [0; 3]], &mut || match is_origin {
            true => world.send_layout(&data, &column, 1, 0),
            false => world.receive_layout(&mut data, &column, 0, 0).map(drop),
        });

        let window = Window::<u64>::allocate(world, 16).unwrap();
        let (other, lock) = (1 - world.rank(), window.lock(1, Lock::Shared).unwrap());
        row("16 puts", [[17, 1, 0], [0; 3]], &mut || match is_origin {
            true => (0..16).try_for_each(|index| window.put(&[1], 1, index)).and(window.flush(1)),
            false => Ok(()),
        });
        lock.unlock().and(window.fence()).unwrap();
        row("put and fence", [[3, 2, 0]; 2], &mut || window.put(&[1], other, 0).and(window.fence()));
        window.fence().and(window.free()).unwrap();

        for (partitions, len, by_rank) in
            [(16, 8, [[2, 1, 0], [0; 3]]), (64, 1 << 10, [[2, 1, 0], [1, 1, 0]]), (4, 64 << 10, [[8, 4, 0], [1, 1, 0]])]
        {
            let mut send = is_origin.then(|| world.partitioned_send::<u8>(partitions, len, 1, 0).unwrap());
            let mut receive = (!is_origin).then(|| world.partitioned_receive::<u8>(partitions, len, 0, 0).unwrap());
            holds &= usual_cost(world, &format!("{partitions} partitions of {len}"), by_rank, || {
                let mut round = None;
                let grant = cost(world, || round = receive.as_mut().map(|receive| receive.start().unwrap()));
                world.barrier().unwrap();
                let Some(send) = &mut send else { return round.unwrap().wait().map(|_| grant).unwrap() };
                cost(world, || {
                    send.start().unwrap().into_iter().for_each(Partition::ready);
                    send.wait().unwrap();
                })
            });
        }
        world.barrier().unwrap();
        assert!(holds);
    };
    silent_job(2).on(&[Path::Verbs], || in_world(calls));
}

/// Runs `work` on rank 0 while every thread of rank 1 is stopped.
fn with_the_target_stopped(world: &World, work: impl FnOnce()) {
    if world.rank() == 1 {
        return world.send(&[getpid().as_raw_pid()], 0, 0).unwrap();
    }
    let mut pid = [0];
    world.receive(&mut pid, 1, 0).unwrap();
    let signal = |signal| kill_process(Pid::from_raw(pid[0]).unwrap(), signal).unwrap();
    signal(Signal::STOP);
    let is_stopped = |task: fs::DirEntry| fs::read_to_string(task.path().join("stat")).unwrap().contains(") T ");
    while !fs::read_dir(format!("/proc/{}/task", pid[0])).unwrap().map(Result::unwrap).all(is_stopped) {
        thread::yield_now();
    }
    work();
    signal(Signal::CONT);
}

/// Repeats `work` [`ROUNDS`] times, and checks its work requests, doorbells and packets.
#[track_caller]
fn assert_each(world: &World, mut work: impl FnMut(u64), doorbells: u64, [write, read, cmp_swap, fetch_add]: [u64; 4]) {
    let mut spent = None;
    let counted = packets(|| spent = Some(cost(world, || (0..ROUNDS).for_each(&mut work))));
    let [write, read, cmp_swap, fetch_add, doorbells] =
        [write, read, cmp_swap, fetch_add, doorbells].map(|n| n * ROUNDS);
    let expected = (
        Some(Cost { work_requests: write + read + cmp_swap + fetch_add, doorbells, messages: 0 }),
        Packets { send: 0, write, write_imm: 0, read, cmp_swap, fetch_add },
    );
    assert_eq!((spent, counted), expected);
}

#[test]
fn passive_epochs_and_integer_atomics_need_no_cpu_at_the_target() {
    silent_job(2).on(&[Path::Verbs], || {
        let world = partita::init().unwrap();
        let (window, words) = (Window::<u64>::allocate(&world, 2).unwrap(), AtomicWindow::allocate(&world, 2).unwrap());
        with_the_target_stopped(&world, || {
            let put = |round| {
                let lock = window.lock(1, Lock::Exclusive).unwrap();
                window.put(&[round], 1, 0).unwrap();
                lock.unlock().unwrap();
            };
            assert_each(&world, put, 3, [1, 1, 0, 3]);
            let get = |_| {
                let (lock, mut back) = (window.lock(1, Lock::Shared).unwrap(), [0]);
                window.get(&mut back, 1, 0).unwrap();
                assert_eq!((back, lock.unlock()), ([ROUNDS - 1], Ok(())));
            };
            assert_each(&world, get, 3, [0, 1, 0, 3]);

            let locks = [window.lock(1, Lock::Shared).unwrap(), words.lock(1, Lock::Shared).unwrap()];
            let put_and_flush = |round| window.put(&[round], 1, 1).and_then(|()| window.flush(1)).unwrap();
            assert_each(&world, put_and_flush, 1, [1, 1, 0, 0]);
            assert_each(&world, |n| assert_eq!(words.fetch_and_update(1, 1, 0, Update::Sum), Ok(n)), 1, [0, 0, 0, 1]);
            assert_each(&world, |n| assert_eq!(words.compare_and_swap(n, n + 1, 1, 1), Ok(n)), 1, [0, 0, 1, 0]);
            locks.into_iter().for_each(|lock| lock.unlock().unwrap());
        });
        window.free().and(words.free()).and(world.finalize()).unwrap();
    });
}

#[test]
fn a_fence_is_fetch_adds() {
    silent_job(2).on(&[Path::Verbs], || {
        in_world(|world| {
            let window = Window::<u64>::allocate(world, 1).unwrap();
            if let (_, Some(counted)) = steady(world, || window.fence().unwrap()) {
                assert_eq!(
                    Packets { write_imm: 0, ..counted },
                    Packets { fetch_add: 2 * ROUNDS, ..Packets::default() }
                );
            }
            window.free().unwrap();
        });
    });
}

#[test]
fn partitions_leave_without_the_target_s_cpu() {
    silent_job(2).on(&[Path::Verbs], || {
        in_world(|world| {
            const PARTITIONS: usize = 300;
            if world.rank() == 1 {
                let mut receive = world.partitioned_receive::<u8>(PARTITIONS, 64, 0, 0).unwrap();
                world.barrier().unwrap();
                let round = receive.start().unwrap();
                world.barrier().unwrap();
                with_the_target_stopped(world, || ());
                return assert!(round.wait().unwrap().iter().all(|&byte| byte == 7));
            }
            let mut send = world.partitioned_send::<u8>(PARTITIONS, 64, 1, 0).unwrap();
            world.barrier().and(world.barrier()).unwrap();
            with_the_target_stopped(world, || {
                // More runs than the target's ring has frames.
                for mut partition in send.start().unwrap() {
                    partition.fill(7);
                    partition.ready();
                    world.raw().engine().progress();
                }
                send.wait().unwrap();
            });
        });
    });
}

#[test]
fn a_nonblocking_barrier_is_fetch_adds() {
    silent_job(4).on(&[Path::Verbs], || {
        let world = partita::init().unwrap();
        let (cost, counted) = steady(&world, || world.start_barrier().unwrap().wait().unwrap());
        println!("{cost:?} {counted:?}");
        assert_eq!(cost.messages, 0);
        if let Some(counted) = counted {
            assert!(counted.fetch_add >= 4 * ROUNDS);
            assert_eq!((counted.send, counted.read, counted.cmp_swap), (0, 0, 0));
        }
        world.finalize().unwrap();
    });
}

/// Every rank, the owner too, counts up one word by atomics and another under a lock.
pub fn count_together(world: &World, rounds: u64) {
    let (window, words) = (Window::<u64>::allocate(world, 1).unwrap(), AtomicWindow::allocate(world, 1).unwrap());
    let shared = words.lock(0, Lock::Shared).unwrap();
    let mut seen = [0];
    for _ in 0..rounds {
        words.fetch_and_update(1, 0, 0, Update::Sum).unwrap();
        let lock = window.lock(0, Lock::Exclusive).unwrap();
        window.get(&mut seen, 0, 0).and_then(|()| window.put(&[seen[0] + 1], 0, 0)).and(lock.unlock()).unwrap();
    }
    world.barrier().unwrap();
    let lock = window.lock(0, Lock::Shared).unwrap();
    window.get(&mut seen, 0, 0).unwrap();
    assert_eq!([seen[0], words.fetch_and_update(0, 0, 0, Update::Sum).unwrap()], [rounds * world.size() as u64; 2]);
    lock.unlock().and(shared.unlock()).and(window.free()).and(words.free()).unwrap();
}

#[test]
fn no_update_is_lost_between_shared_memory_and_the_nic() {
    job(4).on(&[Path::VerbsMixed], || {
        let world = partita::init().unwrap();
        count_together(&world, ROUNDS);
        let mut routes: Vec<_> = (0..4).map(|rank| world.transport(rank).unwrap()).collect();
        routes.sort();
        assert_eq!(routes, ["shm", "shm", "verbs", "verbs"]);
        world.finalize().unwrap();
    });
}

#[test]
fn a_device_without_atomics_works_and_says_so_once() {
    job(3).env("PARTITA_VERBS_ATOMICS", "false").inspect_on(
        &[Path::Verbs],
        || in_world(|world| count_together(world, ROUNDS)),
        |outcome| {
            outcome.assert_success();
            assert_eq!(outcome.stderr.matches("offers no atomics").count(), 1, "{outcome}");
        },
    );
}

#[test]
fn the_nic_finds_a_killed_peer_without_the_engine_s_pings() {
    let ranks = || {
        let world = partita::init().unwrap();
        let window = Window::<u64>::allocate(&world, 1).unwrap();
        if world.rank() == 1 {
            world.receive(&mut [0_u8], 0, 0).unwrap();
            kill_process(getpid(), Signal::KILL).unwrap();
        }
        let _lock = window.lock(1, Lock::Shared).unwrap();
        world.send(&[0_u8], 1, 0).unwrap();
        let error = std::iter::repeat_with(|| window.get(&mut [0], 1, 0)).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::PeerLost);
        println!("caught: {error}");
    };
    silent_job(2).env("PARTITA_VERBS_ACK_TIMEOUT", "15").keep_going().inspect_on(&[Path::Verbs], ranks, |outcome| {
        assert!(outcome.stdout.lines().any(|line| line.contains("caught: ") && line.contains("rank 1")), "{outcome}");
    });
}

#[test]
fn without_rdma_auto_warns_once_and_verbs_is_an_error() {
    if !Path::Mixed.enabled() || fs::read_dir("/sys/class/infiniband").is_ok_and(|devices| devices.count() > 0) {
        return;
    }
    let join = || {
        let world = partita::init().unwrap();
        world.barrier().and(world.finalize()).unwrap();
    };
    for (enabled, warnings) in [("true", 1), ("false", 0)] {
        job(4).env("PARTITA_VERBS_ENABLED", enabled).inspect_on(&[Path::Mixed], join, |outcome| {
            outcome.assert_success();
            assert_eq!(outcome.stderr.matches("TCP, not RDMA").count(), warnings, "{outcome}");
        });
    }
    job(1).env("PARTITA_TRANSPORT", "verbs").inspect_on(&[Path::Mixed], join, |outcome| {
        outcome.assert_failure("Transport: ").assert_failure("ibverbs-providers");
    });
}
