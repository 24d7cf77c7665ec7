//! Windows under reordering, late visibility and full queues.

mod atomics;
mod lazy;
#[path = "../jobs/windows/model.rs"]
mod model;
#[path = "../jobs/windows/scenes.rs"]
mod scenes;

use crate::harness::{Nic, Sim, compute, dawdle, die, now, seeds, threads, traffic};
use partita::{ErrorKind, Lock, Result, Window, World, raw::engine::Engine};
use scenes::barrier;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

fn run(seed: u64, ranks: usize, body: impl Fn(&World) -> Result<()>) {
    Sim::new(seed).ranks(ranks).run(|world| body(world).unwrap());
}

#[test]
fn random_epochs_match_a_model() {
    seeds(64, |seed| {
        let memory = model::MEMORIES[seed as usize / 2 % 4];
        let (ranks, stripe) = [(2, 9000), (3, 48), (5, 12), (1, 48)][seed as usize / 8 % 4];
        let stripe = if memory == model::Memory::Integers { stripe.min(1200) } else { stripe };
        run(seed, ranks, |world| model::run(world, seed, memory, stripe, 8, dawdle));
    });
}

#[test]
fn locks_exclude() {
    seeds(10, |seed| run(seed, 3, |world| scenes::locks_exclude(world, 4)));
}

#[test]
fn accumulates_lose_nothing() {
    seeds(10, |seed| run(seed, 3, |world| scenes::accumulates_lose_nothing(world, 4)));
}

#[test]
fn a_third_rank_sees_flushed_data() {
    seeds(20, |seed| run(seed, 3, |world| scenes::a_third_rank_sees_flushed_data(world, 6)));
}

#[test]
fn a_notification_follows_its_data() {
    seeds(20, |seed| run(seed, 3, |world| scenes::a_notification_follows_its_data(world, 8, 3000)));
}

#[test]
fn a_new_attachment_is_seen() {
    seeds(10, |seed| run(seed, 3, |world| scenes::a_new_attachment_is_seen(world, 25)));
}

#[test]
fn accesses_keep_their_order_after_local_completion() {
    seeds(24, |seed| {
        let len = [3, 3000, 20_000][seed as usize / 2 % 3];
        let ranks = if seed < 20 { 2 } else { 1 };
        run(seed, ranks, |world| scenes::accesses_keep_their_order_after_local_completion(world, 20 + seed, len));
    });
}

/// Puts to different addresses have no order to keep, so they neither flush nor need the target's CPU.
#[test]
fn puts_to_different_addresses_stay_plain_writes() {
    Sim::calm(Nic::Offloaded).run(|world| {
        let window = Window::<u64>::allocate(world, 1000).unwrap();
        window.fence().unwrap();
        let before = traffic();
        for index in (0..500).chain((500..1000).step_by(10)) {
            window.put(&[1], 1 - world.rank(), index).unwrap();
        }
        let after = traffic();
        assert_eq!(
            (after.writes - before.writes, after.flushes, after.messages),
            (550, before.flushes, before.messages)
        );
        window.fence().unwrap();
    });
}

#[test]
fn origins_follow_a_changing_set_of_attachments() {
    seeds(4, |seed| run(seed, 3, |world| scenes::origins_follow_a_changing_set_of_attachments(world, 200)));
}

#[test]
fn an_origin_reads_a_bounded_share_of_the_log_for_each_change() {
    let bytes_per_change = |changes| {
        let bytes = Sim::calm(Nic::Offloaded).run(|world| {
            scenes::origins_follow_a_changing_set_of_attachments(world, changes).unwrap();
            traffic().bytes
        });
        bytes.iter().sum::<u64>() / changes
    };
    let (few, many) = (bytes_per_change(60), bytes_per_change(600));
    assert!(many < 2 * few, "{few} bytes for each change, and {many} at ten times the count");
}

#[test]
fn many_windows_wait_at_once() {
    seeds(4, |seed| run(seed, 3, |world| scenes::many_windows_wait_at_once(world, 70)));
}

#[test]
fn free_releases_the_memory_before_it_returns_and_outside_the_engines_lock() {
    struct Owner(Arc<Engine>, Arc<AtomicBool>);
    impl Drop for Owner {
        fn drop(&mut self) {
            self.0.with_worker(|_| self.1.store(true, Ordering::Relaxed));
        }
    }
    seeds(4, |seed| {
        run(seed, 2, |world| {
            let (window, is_dropped) = (Window::<u8>::allocate(world, 1)?, Arc::new(AtomicBool::new(false)));
            window.raw().keep(Box::new(Owner(window.raw().engine().clone(), is_dropped.clone())))?;
            window.free()?;
            assert!(is_dropped.load(Ordering::Relaxed));
            Ok(())
        })
    });
}

#[test]
fn the_fences_of_several_threads_take_turns() {
    seeds(8, |seed| {
        run(seed, 3, |world| {
            let window = Window::<u8>::allocate(world, 1)?;
            // One rank makes all its fences on one thread.
            let shares = if world.rank() == 0 { vec![6] } else { vec![2; 3] };
            threads(shares, |fences| (0..fences).for_each(|_| window.fence().map(|()| dawdle()).unwrap()));
            window.free()
        })
    });
}

#[test]
fn layouts_and_misuse_behave_as_between_processes() {
    seeds(4, |seed| {
        run(seed, 3, |world| {
            scenes::layouts_work_on_both_sides(world)?;
            scenes::misuse_is_named_and_harmless(world)?;
            scenes::ranks_that_disagree_on_a_window_all_get_an_error(world)?;
            scenes::a_failed_creation_fails_everywhere(world)
        })
    });
}

#[test]
fn locks_are_granted_in_the_order_of_asking() {
    for nic in [Nic::Offloaded, Nic::Software] {
        let granted = Sim::calm(nic).ranks(6).run(|world| {
            let window = Window::<u8>::allocate(world, 1).unwrap();
            barrier(world).unwrap();
            compute(Duration::from_millis(20) * world.rank() as u32);
            let kind = if [0, 3, 5].contains(&world.rank()) { Lock::Exclusive } else { Lock::Shared };
            let lock = window.lock(2, kind).unwrap();
            window.flush(2).unwrap();
            let turn = now().as_millis() / 200;
            compute(Duration::from_millis(200));
            lock.unlock().unwrap();
            window.free().unwrap();
            turn
        });
        assert_eq!(granted, [0, 1, 1, 2, 3, 4]);
    }
}

#[test]
fn a_stalled_lock_names_its_holder() {
    seeds(4, |seed| {
        // A poll that the network cuts short counts as progress.
        let sim = Sim::new(seed).ranks(3).conditions(|conditions| conditions.sloth = 0);
        let outcome = sim.settings(|settings| settings.stall_seconds = 1.0).inspect(|world| {
            let window = Window::<u8>::allocate(world, 1).unwrap();
            compute(Duration::from_millis(if world.rank() == 1 { 500 } else { 0 }));
            if world.rank() > 0 {
                let _lock = window.lock(0, Lock::Exclusive).unwrap();
                window.flush(0).unwrap();
                compute(Duration::from_secs(3));
            }
            window.free().unwrap();
        });
        let holder = "rank 1: window 1: rank 2 holds the exclusive lock on rank 0";
        assert!(outcome.reports.iter().any(|line| line == holder), "{:?}", outcome.reports);
    });
}

#[test]
fn the_death_of_a_holder_fails_those_who_wait_for_its_lock() {
    seeds(6, |seed| {
        let outcome = Sim::new(seed).ranks(4).try_run(|world| {
            let window = Window::<u8>::allocate(world, 1).unwrap();
            compute(Duration::from_millis(if world.rank() == 2 { 250 } else { 500 }));
            let lock = window.lock(0, Lock::Exclusive)?;
            window.flush(0)?;
            if world.rank() == 2 {
                die();
            }
            lock.unlock()
        });
        assert_eq!(outcome.failure, None, "{:?} {:?}", outcome.results, outcome.reports);
        for result in outcome.results.into_iter().flatten() {
            scenes::refused(result, ErrorKind::PeerLost, &["rank 2"]);
        }
    });
}

/// Rank 0 learns of the first death from its neighbour, and of the second only by asking.
#[test]
fn a_wait_notices_a_dead_origin_after_the_loss_of_another_member() {
    seeds(6, |seed| {
        let outcome = Sim::new(seed).ranks(4).try_run(|world| {
            let window = Window::<u8>::allocate(world, 1).unwrap();
            compute(Duration::from_millis(100));
            match world.rank() {
                0 => window.post(&world.group().include(&[3])?).and_then(|()| window.wait()),
                1 => world.receive::<u8>(&mut [], 2, 0).map(drop),
                rank => {
                    compute(Duration::from_secs(3) * (rank as u32 - 2));
                    die()
                }
            }
        });
        assert_eq!(outcome.failure, None, "{:?} {:?}", outcome.results, outcome.reports);
        scenes::refused(outcome.results[0].clone().unwrap(), ErrorKind::PeerLost, &["rank 3"]);
    });
}
