//! Windows that learn of a member, connect to it and lock it only when it is used.

use super::{
    model, run,
    scenes::{self, barrier},
};
use crate::harness::{Nic, Sim, compute, dawdle, die, heap_in_use, now, random, seeds, threads, traffic};
use partita::{ErrorKind, Lock, Result, Window, World};
use std::{cell::Cell, time::Duration};

/// More than exchange their addresses when they make a window.
const MANY: usize = 9;

/// One rank on each host, except that some seeds put the last two beside the first two.
fn apart(seed: u64, ranks: u32) -> Sim {
    let hosts = if seed % 3 == 2 { ranks - 2 } else { ranks };
    Sim::new(seed).hosts(&Vec::from_iter((0..ranks).map(|rank| rank % hosts)))
}

fn until(milliseconds: u64) {
    compute(Duration::from_millis(milliseconds).saturating_sub(now()));
}

fn get(window: &Window<u64>, target: usize, index: usize) -> Result<u64> {
    let mut word = [0];
    window.get(&mut word, target, index).map(|()| word[0])
}

#[test]
fn an_unused_member_costs_under_16_bytes() {
    const WINDOWS: isize = 4;
    let bytes_on_a_rank = |ranks: usize| {
        let heap = [Cell::new(0), Cell::new(0)];
        Sim::calm(Nic::Offloaded).ranks(ranks).run(|world| {
            let make = || {
                let window = Window::<u64>::allocate(world, 1).unwrap();
                let _lock = window.lock_all().unwrap();
                get(&window, (world.rank() + 1) % ranks, 0).unwrap();
                drop(_lock);
                window
            };
            let measure = |step: usize| {
                until(2 * step as u64 + 1);
                if world.rank() == 0 {
                    heap[step].set(heap_in_use());
                }
                until(2 * step as u64 + 2);
            };
            let _first = make();
            measure(0);
            let _more = [(); WINDOWS as usize].map(|()| make());
            measure(1);
        });
        (heap[1].get() - heap[0].get()) / WINDOWS / ranks as isize
    };
    let per_member = (bytes_on_a_rank(256) - bytes_on_a_rank(32)) / (256 - 32);
    println!("{per_member} bytes for each member");
    assert!((1..16).contains(&per_member), "{per_member} bytes for each member");
}

#[test]
fn a_lock_on_all_connects_only_to_the_targets_in_use() {
    for nic in [Nic::Offloaded, Nic::Software] {
        let connections = |is_lazy: bool, targets: &[usize]| {
            let sim = Sim::calm(nic).ranks(32).settings(|settings| settings.window.lazy_lock_all = is_lazy);
            let added = sim.run(|world| {
                let window = Window::<u8>::allocate(world, 1).unwrap();
                let before = traffic().connections;
                assert!(before <= 5, "making a window connects to {before} ranks");
                if world.rank() == 0 {
                    let lock = window.lock_all().unwrap();
                    targets.iter().for_each(|&target| window.put(&[1], target, 0).unwrap());
                    (0..32).for_each(|target| window.flush(target).unwrap());
                    lock.unlock().unwrap();
                }
                let after = traffic().connections;
                until(20);
                (before, after)
            });
            (added[0].1 - added[0].0, added[0].1)
        };
        assert_eq!([connections(true, &[]).0, connections(true, &[11, 21, 11]).0], [0, 2]);
        assert_eq!(connections(false, &[]).1, 31);
    }
}

/// A rank lists 32 windows.
#[test]
fn the_nic_fetches_the_address_of_a_target_that_has_been_used_before() {
    let messages = Sim::calm(Nic::Offloaded).ranks(MANY).run(|world| {
        let windows = Vec::from_iter((1..35).map(|len| Window::<u64>::allocate(world, len + world.rank()).unwrap()));
        windows.iter().for_each(|window| window.write(&[world.rank() as u64], 0).unwrap());
        until(5);
        let first_use = |(index, window): (usize, &Window<u64>)| {
            let (before, lock) = (traffic().messages, window.lock_all().unwrap());
            assert_eq!((get(window, 5, 0).unwrap(), window.len_at(5).unwrap()), (5, index + 6));
            lock.unlock().unwrap();
            traffic().messages - before
        };
        let messages = Vec::from_iter(windows.iter().enumerate().filter(|_| world.rank() == 0).map(first_use));
        until(50);
        messages
    });
    assert_eq!(messages[0], [&[1][..], &[0; 31], &[1; 2]].concat());
}

/// Ranks 0 and 1 each hold one target and want the other, while ranks 2 and 3 wait to write to them.
#[test]
fn late_locks_in_opposite_orders_pass_waiting_writers() {
    seeds(12, |seed| {
        // With shared memory, each target has a writer on its own host.
        let sim = Sim::new(seed).hosts(&[0, 1, 2, 3, 2, 3]);
        sim.run(|world| {
            let (window, me) = (Window::<u64>::allocate(world, 1).unwrap(), world.rank());
            let lock = (me < 2).then(|| window.lock_all().unwrap());
            if me < 2 {
                assert_eq!(get(&window, 4 + me, 0).unwrap(), 0);
            }
            barrier(world).unwrap();
            if me < 2 {
                compute(Duration::from_millis(100));
                assert_eq!(get(&window, 5 - me, 0).unwrap(), 0);
                world.send(&[0u8], 1 - me, 0).and_then(|()| world.receive(&mut [0u8], 1 - me, 0)).unwrap();
            } else if me < 4 {
                let _lock = window.lock(2 + me, Lock::Exclusive).unwrap();
                window.put(&[1], 2 + me, 0).unwrap();
            }
            drop(lock);
            barrier(world).unwrap();
            // The tickets of the readers that overtook are gone, or this would wait for ever.
            let lock = window.lock(4 + me % 2, Lock::Exclusive).unwrap();
            assert_eq!(get(&window, 4 + me % 2, 0).unwrap(), 1);
            lock.unlock().and_then(|()| window.free()).unwrap();
        });
    });
}

/// Writers raise two words one after the other, and readers go through the targets in any order.
#[test]
fn locks_on_all_exclude_writers_and_never_deadlock() {
    seeds(18, |seed| {
        apart(seed, 6).run(|world| {
            let window = Window::<u64>::allocate(world, 2).unwrap();
            for round in 0..6 {
                if (world.rank() + round) % 2 == 0 {
                    let (target, _lock) = (round % 3, window.lock(round % 3, Lock::Exclusive).unwrap());
                    for index in 0..2 {
                        window.put(&[get(&window, target, index).unwrap() + 1], target, index).unwrap();
                        window.flush(target).map(|()| dawdle()).unwrap();
                    }
                } else {
                    let _lock = window.lock_all().unwrap();
                    threads([(); 2], |()| {
                        let targets = [(); 2].map(|()| random(3) as usize);
                        let first = targets.map(|target| get(&window, target, 0).inspect(|_| dawdle()).unwrap());
                        assert_eq!(targets.map(|target| get(&window, target, 1).unwrap()), first);
                    });
                }
            }
            barrier(world).unwrap();
            let mut own = [0; 2];
            window.read(&mut own, 0).unwrap();
            assert_eq!(own, [if world.rank() < 3 { 6 } else { 0 }; 2]);
            window.free().unwrap();
        });
    });
}

/// The epochs of two readers overlap, and go on until the writer has been in.
#[test]
fn locks_on_all_do_not_starve_a_writer() {
    for nic in [Nic::Offloaded, Nic::Software] {
        let epochs = Sim::calm(nic).ranks(4).run(|world| {
            let (window, mut epochs) = (Window::<u64>::allocate(world, 1).unwrap(), 0);
            until([10, 60, 80, 0][world.rank()]);
            if world.rank() == 2 {
                let _lock = window.lock(3, Lock::Exclusive).unwrap();
                window.put(&[1], 3, 0).unwrap();
            }
            while world.rank() < 2 && epochs < 10 {
                let _lock = window.lock_all().unwrap();
                if get(&window, 3, 0).unwrap() == 1 {
                    break;
                }
                compute(Duration::from_millis(100));
                epochs += 1;
            }
            window.free().unwrap();
            epochs
        });
        assert_eq!(epochs, [2, 2, 0, 0]);
    }
}

#[test]
fn an_eager_lock_on_all_suits_writers_that_nest_their_locks_in_order() {
    seeds(4, |seed| {
        Sim::new(seed).hosts(&[0, 1, 2, 3]).settings(|settings| settings.window.lazy_lock_all = false).run(|world| {
            let window = Window::<u64>::allocate(world, 1).unwrap();
            let order = [[3, 2], [2, 3]].get(world.rank());
            let mut locks = Vec::from_iter((world.rank() == 0).then(|| window.lock_all().unwrap()));
            for &target in order.into_iter().flatten() {
                locks.extend((world.rank() == 1).then(|| window.lock(target, Lock::Exclusive).unwrap()));
                assert_eq!(get(&window, target, 0).unwrap(), 0);
                compute(Duration::from_millis(100));
            }
            drop(locks);
            window.free().unwrap();
        });
    });
}

#[test]
fn random_epochs_of_many_ranks_match_a_model() {
    seeds(8, |seed| {
        let memory = model::MEMORIES[seed as usize / 2 % 4];
        run(seed, MANY, |world| model::run(world, seed, memory, 12, 4, dawdle));
    });
}

#[test]
fn many_ranks_agree_on_errors() {
    let body = |world: &World| {
        scenes::ranks_that_disagree_on_a_window_all_get_an_error(world)?;
        scenes::a_failed_creation_fails_everywhere(world)
    };
    seeds(2, |seed| _ = Sim::new(seed).hosts(&[0; MANY]).shared_memory(false).run(|world| body(world).unwrap()));
}

#[test]
fn the_first_access_to_a_dead_member_fails() {
    seeds(4, |seed| {
        let outcome = Sim::new(seed).hosts(&Vec::from_iter(0..MANY as u32)).try_run(|world| {
            let window = Window::<u64>::allocate(world, 1).unwrap();
            until(500);
            if world.rank() == 5 {
                die();
            }
            until(600);
            let _lock = window.lock_all()?;
            get(&window, 5, 0)
        });
        assert_eq!(outcome.failure, None, "{:?} {:?}", outcome.results, outcome.reports);
        for result in outcome.results.into_iter().flatten() {
            scenes::refused(result, ErrorKind::PeerLost, &["rank 5"]);
        }
    });
}
