//! Windows between real processes.

mod faults;
mod model;
mod scenes;
mod threads;

use crate::{
    allocations,
    support::{Path, job},
};
use partita::{
    AtomicWindow, Communicator, ErrorKind, Lock, Result, Update, Window,
    raw::{
        datatype::{Datatype, Operator, Primitive, Reducer, Sink, Source},
        window::{self as raw, Options, Place},
    },
};
use scenes::{barrier, refused};
use std::{
    thread,
    time::{Duration, Instant},
};

const ROUTES: [Path; 5] = [Path::Shm, Path::ShmRing, Path::Tcp, Path::Mixed, Path::Verbs];
/// For what verbs would not change, or cannot do.
const ON_HOST: [Path; 2] = [Path::Shm, Path::Tcp];

fn with_world(body: impl FnOnce(&Communicator) -> Result<()>) {
    let world = partita::init().unwrap();
    body(&world).unwrap();
    world.finalize().unwrap();
}

fn rounds(usual: u64) -> u64 {
    if Path::in_guest() { usual.div_ceil(5) } else { usual }
}

#[test]
fn random_epochs_match_a_model() {
    job(4).on_every_path(|| {
        with_world(|world| {
            let run = |(seed, memory)| model::run(world, seed, memory, 96, rounds(20) as usize, || {});
            (0..).zip(model::MEMORIES).try_for_each(run)
        })
    });
}

#[test]
fn long_accesses_match_a_model() {
    job(2).on(&ROUTES, || {
        with_world(|world| {
            let run = |(seed, &memory)| model::run(world, seed, memory, 90_000, rounds(8) as usize, || {});
            (10..).zip(&model::MEMORIES[..3]).try_for_each(run)
        })
    });
}

#[test]
fn contention_loses_nothing_on_any_mix_of_routes() {
    job(4).on(&[&ROUTES[..], &[Path::VerbsMixed]].concat(), || {
        with_world(|world| {
            scenes::locks_exclude(world, rounds(30))?;
            scenes::accumulates_lose_nothing(world, rounds(50))?;
            scenes::a_third_rank_sees_flushed_data(world, rounds(20))
        })
    });
}

/// More than 8 ranks fetch each other's addresses: by message for the first window, and by a read for later ones.
#[test]
fn a_large_window_finds_its_targets_on_first_use() {
    job(9).on(&[Path::Mixed, Path::Verbs], || with_world(|world| scenes::accumulates_lose_nothing(world, 1)));
}

#[test]
fn notifications_attachments_and_layouts_work() {
    job(3).on(&ROUTES, || {
        with_world(|world| {
            scenes::a_notification_follows_its_data(world, rounds(20), 20_000)?;
            scenes::a_new_attachment_is_seen(world, rounds(200) as usize)?;
            scenes::layouts_work_on_both_sides(world)
        })
    });
}

#[test]
fn misuse_names_the_rank_the_range_and_the_rule() {
    job(2).on(&ON_HOST, || {
        with_world(|world| {
            scenes::misuse_is_named_and_harmless(world)?;
            scenes::a_failed_creation_fails_everywhere(world)?;
            scenes::ranks_that_disagree_on_a_window_all_get_an_error(world)?;

            let mut window = raw::Window::allocate(world.raw(), Options { size: 16, unit: 1, integers_only: true })?;
            window.lock(1, Lock::Shared, false)?;
            refused(window.free(), ErrorKind::Epoch, &["cannot be freed", "lock on rank 1"]);
            for (primitive, displacement) in [(Primitive::F64, 0), (Primitive::U32, 0), (Primitive::U64, 4)] {
                let (operand, mut result) = (0u64, 0u64);
                let (from, into) = ((&raw const operand).cast(), (&raw mut result).cast());
                // SAFETY: both hold an element.
                let outcome = unsafe { window.fetch_and_op(from, into, primitive, 1, displacement, Operator::Sum) };
                refused(outcome, ErrorKind::Datatype, &["promises aligned 8-byte integers"]);
            }
            window.unlock(1)?;
            window.free()
        })
    });
}

/// Pairs have gaps, and one kind has a gap inside.
#[test]
fn every_operator_works_on_every_kind() {
    job(2).on(&ON_HOST, || {
        with_world(|world| {
            let (window, target, mut checked) = (Window::<u8>::allocate(world, 96)?, 1 - world.rank(), 0);
            let lock = window.lock(target, Lock::Exclusive)?;
            let mut random = fastrand::Rng::with_seed(1);
            for (&primitive, &operator) in Primitive::ALL.iter().flat_map(|p| Operator::ALL.iter().map(move |o| (p, o)))
            {
                let datatype = Datatype::of(primitive);
                let [before, operand] = [(); 2].map(|()| std::array::from_fn::<u8, 96, _>(|_| random.u8(..2)));
                let (mut fetched, mut after) = ([0u8; 96], [0; 96]);
                window.put(&before, target, 0)?;
                window.flush(target)?;
                // SAFETY: three elements of any kind fit in 96 bytes, and the flush ends the operation.
                unsafe {
                    let three = |bytes: &[u8]| Source::new(bytes.as_ptr(), 3, datatype);
                    let place = Place { target, displacement: 0, count: 3, datatype };
                    let into = Sink::new(fetched.as_mut_ptr(), 3, datatype);
                    let outcome = window.raw().get_accumulate(&three(&operand), &into, place, operator);
                    window.flush(target)?;
                    let Ok(reducer) = Reducer::new(&operator.into(), datatype) else {
                        refused(outcome, ErrorKind::Operation, &["not defined"]);
                        continue;
                    };
                    outcome?;
                    window.get(&mut after, target, 0)?;
                    let mut expected = three(&before).to_vec();
                    assert_eq!(three(&fetched).to_vec(), expected, "{operator:?} on {primitive:?}");
                    reducer.fold(three(&operand).to_vec().as_ptr(), expected.as_mut_ptr(), expected.len());
                    assert_eq!(three(&after).to_vec(), expected, "{operator:?} on {primitive:?}");
                }
                checked += 1;
            }
            assert!(checked > 200, "{checked}");
            lock.unlock()
        })
    });
}

/// Two ranks take one kind of lock without a pause, and stop only when the third has had the other kind.
#[test]
fn neither_readers_nor_writers_starve() {
    job(3).on(&ROUTES, || {
        with_world(|world| {
            for (busy, rare) in [(Lock::Shared, Lock::Exclusive), (Lock::Exclusive, Lock::Shared)] {
                let window = AtomicWindow::allocate(world, 2)?;
                let visit = |lock, index, add| -> Result<u64> {
                    let _lock = window.lock(0, lock)?;
                    let found = window.fetch_and_update(add, 0, index, Update::Sum)?;
                    thread::sleep(Duration::from_millis(1));
                    Ok(found)
                };
                if world.rank() == 2 {
                    (0..2).try_for_each(|rank| world.receive::<u8>(&mut [], rank, 0).map(drop))?;
                    (0..5).try_for_each(|_| visit(rare, 0, 1).map(drop))?;
                } else {
                    world.send::<u8>(&[], 2, 0)?;
                    while visit(busy, 0, 0)? < 5 {}
                }
                window.free()?;
            }
            Ok(())
        })
    });
}

fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/statm").unwrap();
    status.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size() / 1024
}

/// `tests/c/rma_freed_requests.c` does it ten million times.
#[test]
fn dropped_requests_leave_memory_flat() {
    job(2).on(&[Path::Shm, Path::Tcp, Path::Verbs], || {
        let count = if matches!(Path::current(), Path::Verbs | Path::Ofi) { 5000 } else { 200_000 };
        with_world(|world| {
            let window = Window::from_vec(world, vec![0u64; 2])?;
            if world.rank() == 0 {
                let (lock, mut warm) = (window.lock(1, Lock::Shared)?, 0);
                for round in 1..=count {
                    drop(window.start_put(vec![7], 1, 0)?);
                    if round % 16 == 0 {
                        drop(window.start_get(vec![0], 1, 1)?);
                    }
                    if round == count / 2 {
                        warm = resident_kib();
                    }
                }
                let growth = resident_kib().saturating_sub(warm);
                assert!(growth < 2048, "{growth} KiB");
                lock.unlock()?;
            }
            barrier(world)?;
            let mut found = [0];
            window.read(&mut found, 0)?;
            assert_eq!(found, [7 * world.rank() as u64]);
            Ok(())
        })
    });
}

#[test]
fn small_operations_allocate_nothing() {
    job(2).without_providers().on(&ON_HOST, || {
        with_world(|world| {
            scenes::on_each_kind(world, 2, |window| {
                let epoch = || -> Result<()> {
                    let lock = window.lock(1, Lock::Shared)?;
                    window.flush(1)?;
                    window.put(&[1], 1, 0)?;
                    window.get(&mut [0], 1, 1)?;
                    window.fetch_and_update(1, 1, 1, Update::Sum)?;
                    lock.unlock()
                };
                if world.rank() == 0 {
                    // Queues grow at first, and a progress thread's turn may leave this thread other work.
                    let least = (0..100).map(|_| allocations::during(|| epoch().unwrap())).min();
                    assert_eq!(least, Some(0));
                }
                Ok(())
            })
        })
    });
}

#[test]
fn threads_share_a_window() {
    job(2).on_every_transport(|| {
        with_world(|world| {
            scenes::on_each_kind(world, 5, |window| {
                let (lock, target, rounds) = (window.lock_all()?, 1 - world.rank(), rounds(100));
                thread::scope(|scope| {
                    for index in 1..5 {
                        scope.spawn(move || {
                            for round in 0..rounds {
                                let mut found = [0];
                                window.put(&[round], target, index).unwrap();
                                window.accumulate(&[1], 0, 0, Update::Sum).unwrap();
                                window.flush(target).unwrap();
                                window.get(&mut found, target, index).unwrap();
                                assert_eq!(found, [round]);
                            }
                        });
                    }
                });
                window.flush_all()?;
                barrier(world)?;
                assert_eq!(window.fetch_and_update(0, 0, 0, Update::Keep)?, 8 * rounds);
                lock.unlock()
            })
        })
    });
}

/// The target leaves the library until its memory shows that the epoch has ended.
#[test]
fn an_epoch_completes_while_the_target_is_away() {
    job(2).on(&ROUTES, || {
        with_world(|world| {
            scenes::on_each_kind(world, 50_000, |window| {
                let flag = window.raw().own_part().address(0, 8)?.cast::<u64>();
                barrier(world)?;
                let start = Instant::now();
                // SAFETY: the word lies in the window.
                while world.rank() == 1 && unsafe { flag.read_volatile() } == 0 {
                    assert!(start.elapsed() < Duration::from_secs(20));
                    thread::sleep(Duration::from_millis(1));
                }
                for index in [1, 0].into_iter().filter(|_| world.rank() == 0) {
                    let lock = window.lock(1, Lock::Exclusive)?;
                    window.put(&vec![3; 40_000], 1, 2)?;
                    window.fetch_and_update(1, 1, index, Update::Sum)?;
                    lock.unlock()?;
                }
                Ok(())
            })
        })
    });
}

#[test]
fn a_shared_window_is_one_run_of_memory_on_any_transport() {
    job(3).on_every_transport(|| {
        with_world(|world| {
            let window = Window::<u32>::allocate_shared(world, world.rank())?;
            window.write(&vec![world.rank() as u32; world.rank()], 0)?;
            window.fence()?;
            let first = window.raw().segment(1)?.base.cast::<[u32; 3]>();
            // SAFETY: the parts of ranks 1 and 2 lie there.
            assert_eq!(unsafe { first.read() }, [1, 2, 2]);
            window.free()
        })
    });
    job(2).on(&[Path::Mixed], || {
        with_world(|world| {
            refused(Window::<u8>::allocate_shared(world, 1), ErrorKind::Communicator, &["one host"]);
            Ok(())
        })
    });
}

#[test]
fn dropped_windows_give_their_memory_back() {
    job(2).on(&ON_HOST, || {
        with_world(|world| {
            let (block, before) = (vec![1u8; 1 << 20], resident_kib());
            for _ in 0..100 {
                Window::allocate(world, block.len())?.write(&block, 0)?;
            }
            assert!(resident_kib() < before + (50 << 10));
            Ok(())
        })
    });
}

/// Only the pages at the far end are touched. Verbs would pin them all.
#[test]
fn displacements_reach_beyond_4_gib() {
    const LAST: usize = (1 << 29) + 5;
    job(2).on(&ON_HOST, || {
        with_world(|world| {
            scenes::on_each_kind(world, LAST + 1, |window| {
                let (lock, target, mut found) = (window.lock_all()?, 1 - world.rank(), vec![0; 50_000]);
                window.put(&vec![7; 50_000], target, LAST - 49_999)?;
                window.flush(target)?;
                assert_eq!(window.fetch_and_update(1, target, LAST, Update::Sum)?, 7);
                window.flush(target)?;
                window.get(&mut found, target, LAST - 49_999)?;
                assert_eq!((found[0], found[49_999]), (7, 8));
                window.get(&mut found[..1], target, LAST % (1 << 29))?;
                assert_eq!(found[0], 0);
                refused(window.put(&[1], target, LAST + 1), ErrorKind::Range, &["has 4294967344 bytes"]);
                lock.unlock()
            })
        })
    });
}

#[test]
fn a_window_over_library_memory_is_mapped_by_its_neighbours() {
    job(2).run(|| {
        with_world(|world| {
            let memory = world.raw().engine().heap().allocate(8)?;
            let options = Options { size: 8, unit: 1, integers_only: false };
            // SAFETY: the window owns the memory, and the fence orders the store and the load.
            unsafe {
                let mut window = raw::Window::create(world.raw(), memory.as_ptr(), options, Box::new(memory))?;
                window.segment(1 - world.rank())?.base.write(9);
                window.fence(Default::default())?;
                assert_eq!(window.segment(world.rank())?.base.read(), 9);
                window.free()
            }
        })
    });
}

/// More ranks than a cache line has seats for.
#[test]
fn active_epochs_work_among_many_neighbours() {
    job(9).run(|| with_world(|world| model::run(world, 3, model::Memory::Allocated, 12, 12, || {})));
}

#[test]
fn a_forgotten_guard_or_request_and_a_panic_harm_nothing() {
    job(2).on_every_transport(|| {
        with_world(|world| {
            let (window, target) = (Window::from_vec(world, vec![3u64; 50_000])?, 1 - world.rank());
            let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                let _lock = window.lock(0, Lock::Exclusive).unwrap();
                let _get = window.start_get(vec![0; 50_000], 0, 0).unwrap();
                std::panic::resume_unwind(Box::new(()))
            }));
            assert!(panicked.is_err());
            barrier(world)?;
            std::mem::forget(window.lock(target, Lock::Shared)?);
            std::mem::forget(window.start_get(vec![0; 8], target, 0)?);
            let get = window.start_get(vec![0; 50_000], target, 0)?;
            refused(window.free(), ErrorKind::Epoch, &["holds a lock"]);
            assert!(get.wait()?.iter().all(|&word| word == 3));
            Ok(())
        })
    });
}

#[test]
fn accesses_keep_their_order_after_local_completion() {
    job(3).on(&[&ROUTES[..], &[Path::VerbsMixed]].concat(), || {
        with_world(|world| scenes::accesses_keep_their_order_after_local_completion(world, rounds(300), 20_000))
    });
}

#[test]
fn many_attachments_and_many_windows_work() {
    job(3).on(&ROUTES, || {
        with_world(|world| {
            scenes::origins_follow_a_changing_set_of_attachments(world, rounds(200))?;
            scenes::many_windows_wait_at_once(world, rounds(70))
        })
    });
}

#[test]
fn the_parts_of_a_padded_shared_window_are_aligned_and_apart() {
    job(4).on(&ON_HOST, || {
        with_world(|world| {
            let sizes = [3, 0, 5000, 1];
            let options = Options { size: sizes[world.rank()], unit: 1, integers_only: false };
            let mut window = raw::Window::allocate_shared(world.raw(), raw::Terms::from(options).padded(true))?;
            // SAFETY: the window is not dynamic.
            unsafe { window.own_part().store(&vec![world.rank() as u8 + 1; options.size], 0, || ())? };
            window.fence(Default::default())?;
            for rank in [0, 2, 3] {
                let segment = window.segment(rank)?;
                assert!(segment.base.addr().is_multiple_of(128));
                // SAFETY: the fence has ordered the stores.
                let part = unsafe { std::slice::from_raw_parts(segment.base, segment.size) };
                assert_eq!(part, vec![rank as u8 + 1; sizes[rank]]);
            }
            window.free()
        })
    });
}

/// Single integers take a path of their own.
#[test]
fn single_integers_of_each_width_are_updated_alone() {
    fn check<T: partita::Number + From<u8> + PartialEq + std::fmt::Debug>(world: &Communicator) -> Result<()> {
        let (window, target, n) = (Window::<T>::allocate(world, 3)?, 1 - world.rank(), T::from);
        let (lock, mut found) = (window.lock_all()?, [n(1); 3]);
        let updates = [(Update::Replace, 5, 0), (Update::Sum, 2, 5), (Update::Keep, 9, 7), (Update::Max, 8, 7)];
        for (update, operand, before) in updates {
            assert_eq!(window.fetch_and_update(n(operand), target, 1, update)?, n(before));
        }
        window.accumulate(&[n(2)], target, 1, Update::Sum)?;
        for (expected, new, before) in [(8, 1, 10), (10, 4, 10)] {
            assert_eq!(window.compare_and_swap(n(expected), n(new), target, 1)?, n(before));
        }
        window.flush(target)?;
        window.get(&mut found, target, 0)?;
        assert_eq!(found, [0, 4, 0].map(n));
        lock.unlock()
    }
    job(2).on(&ON_HOST, || {
        with_world(|world| {
            [check::<u8>, check::<i16>, check::<i32>, check::<u64>].iter().try_for_each(|check| check(world))
        })
    });
}
