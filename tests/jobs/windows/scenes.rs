//! Programs that hold on every route, for real jobs and for the simulator.

use partita::{AtomicWindow, Communicator, ErrorKind, Layout, Lock, Result, Update, Window};
use std::fmt::Debug;

pub fn barrier(world: &Communicator) -> Result<()> {
    world.raw().collectives().barrier()
}

fn own(window: &Window<u64>, index: usize) -> Result<u64> {
    let mut word = [0];
    window.read(&mut word, index).map(|()| word[0])
}

/// Runs `scene` on a window of each kind, with `len` words on each rank.
pub fn on_each_kind(world: &Communicator, len: usize, scene: impl Fn(&Window<u64>) -> Result<()>) -> Result<()> {
    for window in [Window::allocate(world, len)?, Window::from_vec(world, vec![0; len])?] {
        scene(&window)?;
        window.free()?;
    }
    let window = AtomicWindow::allocate(world, len)?;
    scene(&window)?;
    window.free()
}

/// Writers raise two words by get and put, and readers never see them differ.
pub fn locks_exclude(world: &Communicator, rounds: u64) -> Result<()> {
    on_each_kind(world, 2, |window| {
        for _ in 0..rounds {
            let mut pair = [0; 2];
            let lock = window.lock(0, Lock::Exclusive)?;
            window.get(&mut pair, 0, 0)?;
            window.put(&[pair[0] + 1], 0, 0)?;
            window.flush(0)?;
            window.put(&[pair[1] + 1], 0, 1)?;
            lock.unlock()?;

            let lock = window.lock(0, Lock::Shared)?;
            let reads = [window.start_get(vec![0], 0, 0)?, window.start_get(vec![0], 0, 1)?];
            lock.unlock()?;
            let [first, second] = reads.map(|read| read.wait().unwrap());
            assert_eq!(first, second);
        }
        barrier(world)?;
        assert_eq!(own(window, 1)?, if world.rank() == 0 { rounds * world.size() as u64 } else { 0 });
        Ok(())
    })
}

/// Single and long accumulates, fetches and compare-and-swaps meet on one word.
pub fn accumulates_lose_nothing(world: &Communicator, rounds: u64) -> Result<()> {
    on_each_kind(world, 16, |window| {
        let lock = window.lock_all()?;
        for _ in 0..rounds {
            window.accumulate(&[1; 16], 0, 0, Update::Sum)?;
            let mut guess = window.fetch_and_update(1, 0, 7, Update::Sum)? + 1;
            loop {
                match window.compare_and_swap(guess, guess + 1, 0, 7)? {
                    found if found == guess => break,
                    found => guess = found,
                }
            }
        }
        window.flush_all()?;
        barrier(world)?;
        let total = rounds * world.size() as u64;
        assert_eq!(window.start_fetch_and_update(&[0; 2], 0, 7, Update::Keep)?.wait()?, [3 * total, total]);
        lock.unlock()
    })
}

/// Each call returns at its local completion, and no flush comes between them.
pub fn accesses_keep_their_order_after_local_completion(world: &Communicator, rounds: u64, len: usize) -> Result<()> {
    on_each_kind(world, len, |window| {
        let (lock, mut random) = (window.lock_all()?, fastrand::Rng::with_seed(rounds));
        let (target, mut model) = ((world.rank() + 1) % world.size(), vec![0; len]);
        for round in 1..=rounds {
            let part = &mut model[..random.choice([1, 2, len]).unwrap()];
            let mut data = vec![round; part.len()];
            match random.u8(..7) {
                0 | 1 => {
                    window.put(&data, target, 0)?;
                    part.fill(round);
                }
                2 | 3 => {
                    window.accumulate(&data[..part.len().min(200)], target, 0, Update::Sum)?;
                    part.iter_mut().take(200).for_each(|word| *word += round);
                }
                4 => assert_eq!(window.fetch_and_update(0, target, 0, Update::Keep)?, part[0]),
                _ => {
                    window.get(&mut data, target, 0)?;
                    assert!(data == part, "a get of {} words overtook an access in round {round}", data.len());
                }
            }
        }
        lock.unlock()
    })
}

/// Rank 0 attaches and detaches at random, and the others use each new region at once.
pub fn origins_follow_a_changing_set_of_attachments(world: &Communicator, changes: u64) -> Result<()> {
    let (window, mut random, mut firsts) = (Window::<u64>::dynamic(world)?, fastrand::Rng::with_seed(1), Vec::new());
    let lock = window.lock_all()?;
    for change in 1..=changes {
        // Regions are mostly added in the first half, and mostly taken away in the second.
        let is_detach = !firsts.is_empty() && random.u8(..4) < if 2 * change < changes { 1 } else { 3 };
        let mut first = [if is_detach { firsts.swap_remove(random.usize(..firsts.len())) } else { 0 }];
        match (world.rank(), is_detach) {
            (0, true) => window.detach(first[0])?,
            (0, false) => first = [window.attach(world.size())?],
            _ => {}
        }
        world.broadcast(&mut first, 0)?;
        firsts.extend((!is_detach).then_some(first[0]));
        // Higher ranks look less often, and so fall further behind.
        if change % (1 + 20 * world.rank().saturating_sub(1) as u64) == 0 {
            let outcome = window.put(&[change], 0, first[0] + world.rank());
            if is_detach {
                refused(outcome, ErrorKind::Range, &["attached memory"]);
            } else {
                assert_eq!(outcome.and(window.fetch_and_update(0, 0, first[0] + world.rank(), Update::Keep))?, change);
            }
            window.flush(0)?;
        }
        barrier(world)?;
    }
    lock.unlock()?;
    window.free()
}

/// More windows than one pass looks at have a get waiting for a lock, and are then dropped by one rank.
pub fn many_windows_wait_at_once(world: &Communicator, count: u64) -> Result<()> {
    let windows = (0..count).map(|value| Window::from_vec(world, vec![value])).collect::<Result<Vec<_>>>()?;
    let lock_each = |lock| windows.iter().map(|window| window.lock(0, lock)).collect::<Result<Vec<_>>>();
    let held = if world.rank() == 0 { lock_each(Lock::Exclusive)? } else { Vec::new() };
    windows.iter().take(held.len()).try_for_each(|window| window.flush(0))?;
    barrier(world)?;
    held.into_iter().rev().try_for_each(|lock| lock.unlock())?;
    let locks = lock_each(Lock::Shared)?;
    let gets = windows.iter().map(|window| window.start_get(vec![0], 0, 0)).collect::<Result<Vec<_>>>()?;
    for (value, get) in gets.into_iter().enumerate().rev() {
        assert_eq!(get.wait()?, [value as u64]);
    }
    drop(locks);
    windows.into_iter().rev().filter(|_| world.rank() != 1).try_for_each(Window::free)
}

/// Rank 1 writes to rank 0 and tells rank 2, which reads.
pub fn a_third_rank_sees_flushed_data(world: &Communicator, rounds: u64) -> Result<()> {
    on_each_kind(world, 2, |window| {
        let lock = window.lock_all()?;
        for round in 1..=rounds {
            let mut found = [0; 2];
            if world.rank() == 1 {
                window.put(&[round], 0, 0)?;
                if round % 2 == 0 {
                    window.accumulate(&[1], 0, 1, Update::Sum)?;
                }
                window.flush(0)?;
                world.send::<u8>(&[], 2, 0)?;
                world.receive::<u8>(&mut [], 2, 0)?;
            } else if world.rank() == 2 {
                world.receive::<u8>(&mut [], 1, 0)?;
                window.get(&mut found, 0, 0)?;
                assert_eq!(found, [round, round / 2]);
                world.send::<u8>(&[], 1, 0)?;
            }
        }
        lock.unlock()
    })
}

/// Blocks of several lengths go round the ring, with notifications as the only synchronization.
pub fn a_notification_follows_its_data(world: &Communicator, rounds: u64, longest: usize) -> Result<()> {
    on_each_kind(world, longest, |window| {
        let (next, size) = ((world.rank() + 1) % world.size(), world.size());
        let lock = window.lock_all()?;
        for round in 1..=rounds {
            let mut block = vec![round; [1, 0, 100, longest][round as usize % 4]];
            window.put_notify(&block, next, 0, 3)?;
            if round % 2 == 0 {
                window.wait_notifications(3, round)?;
            }
            while window.notifications(3)? < round {}
            block.fill(0);
            window.read(&mut block, 0)?;
            assert!(block.iter().all(|&word| word == round));
            window.put_notify(&[], (world.rank() + size - 1) % size, 0, 31)?;
            window.wait_notifications(31, round)?;
        }
        assert_eq!((window.notifications(3)?, window.notifications(4)?), (rounds, 0));
        lock.unlock()?;

        // Also behind a lock that is not yet granted.
        barrier(world)?;
        let lock = window.lock(next, Lock::Exclusive)?;
        window.put_notify(&[99], next, 0, 4)?;
        window.wait_notifications(4, 1)?;
        assert_eq!(own(window, 0)?, 99);
        lock.unlock()
    })
}

/// Within one epoch, rank 0 detaches memory and attaches it again under new keys.
pub fn a_new_attachment_is_seen(world: &Communicator, regions: usize) -> Result<()> {
    let window = Window::<u64>::dynamic(world)?;
    let lock = window.lock_all()?;
    for round in 1..=3 {
        let mut firsts = vec![0; regions];
        if world.rank() == 0 {
            firsts.fill_with(|| window.attach(world.size()).unwrap());
            (1..world.size()).try_for_each(|rank| world.send(&firsts, rank, 0))?;
        } else {
            world.receive(&mut firsts, 0, 0)?;
        }
        firsts.iter().try_for_each(|first| window.put(&[round], 0, first + world.rank()))?;
        window.flush(0)?;
        barrier(world)?;
        for &first in firsts.iter().filter(|_| world.rank() == 0) {
            assert!((0..world.size()).all(|rank| own(&window, first + rank).unwrap() == round));
            window.detach(first)?;
        }
        barrier(world)?;
        refused(window.put(&[0], 0, firsts[0]), ErrorKind::Range, &["of rank 0", "attached memory"]);
        barrier(world)?;
    }
    refused(window.detach(8), ErrorKind::Attach, &["nothing is attached"]);
    lock.unlock()?;
    window.free()
}

/// A column of one matrix becomes a row of another, and comes back as a column.
pub fn layouts_work_on_both_sides(world: &Communicator) -> Result<()> {
    on_each_kind(world, 16, |window| {
        let (column, row) = (Layout::subarray([4, 4], [0..4, 1..2])?, Layout::subarray([4, 4], [2..3, 0..4])?);
        let (next, mut back) = ((world.rank() + 1) % world.size(), [0; 16]);
        window.fence()?;
        window.put_layout(&Vec::from_iter(0..16), &column, next, &row)?;
        window.fence()?;
        window.get_layout(&mut back, &column, next, &row)?;
        window.fence()?;
        assert_eq!((own(window, 9)?, back), (5, [0, 1, 0, 0, 0, 5, 0, 0, 0, 9, 0, 0, 0, 13, 0, 0]));
        Ok(())
    })
}

#[track_caller]
pub fn refused<T: Debug>(outcome: Result<T>, kind: ErrorKind, phrases: &[&str]) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && phrases.iter().all(|phrase| error.to_string().contains(phrase)), "{error:?}");
}

/// Each rank has as many words as its number, so rank 0 has none.
pub fn misuse_is_named_and_harmless(world: &Communicator) -> Result<()> {
    use ErrorKind::{Argument, Epoch, Range, Rank};
    let (window, me) = (Window::<u64>::from_vec(world, vec![5; world.rank()])?, format!("rank {}", world.rank()));
    let (raw, everyone) = (window.raw(), world.group());
    refused(window.put(&[1], 1, 0), Epoch, &[&me, "bytes 0..8 of rank 1", "no epoch"]);
    refused(raw.unlock(1), Epoch, &[&me, "unlock rank 1", "holds no lock"]);
    refused(raw.unlock_all(), Epoch, &[&me, "not locked all"]);
    refused(window.flush(1), Epoch, &[&me, "holds no lock"]);
    refused(window.flush_all(), Epoch, &[&me, "holds no lock"]);
    refused(window.complete(), Epoch, &["not started"]);
    refused(window.wait(), Epoch, &["not posted"]);
    refused(window.test(), Epoch, &["not posted"]);
    refused(window.lock(99, Lock::Shared), Rank, &["no rank 99"]);
    refused(window.attach(1), ErrorKind::Window, &["dynamic"]);
    refused(window.read(&mut [0; 99], 0), Range, &["0..792", &me]);

    let lock = window.lock(1, Lock::Shared)?;
    refused(window.put(&[1, 1], 1, 0), Range, &[&me, "bytes 0..16 of rank 1", "has 8 bytes"]);
    refused(window.get(&mut [0], 1, usize::MAX), Range, &["of rank 1"]);
    refused(window.fetch_and_update(1, 1, 1, Update::Sum), Range, &["bytes 8..16 of rank 1"]);
    refused(window.put(&[1], 0, 0), Epoch, &["of rank 0"]);
    refused(window.put_notify(&[1], 1, 0, 32), Argument, &["no counter 32"]);
    refused(window.lock(1, Lock::Shared), Epoch, &["already"]);
    refused(window.lock_all(), Epoch, &["holds a lock on rank 1"]);
    refused(window.fence(), Epoch, &["holds a lock on rank 1"]);
    refused(window.start(&everyone), Epoch, &["holds a lock on rank 1"]);
    assert_eq!(window.fetch_and_update(0, 1, 0, Update::Keep)?, 5);
    lock.unlock()?;

    window.post(&everyone)?;
    refused(window.post(&everyone), Epoch, &["post again"]);
    window.start(&everyone)?;
    window.put(&[], 0, 0)?;
    refused(window.put(&[1], 0, 0), Range, &["has 0 bytes"]);
    window.complete()?;
    while !window.test()? {}

    window.fence()?;
    window.accumulate(&[1], 1, 0, Update::Sum)?;
    refused(window.lock(1, Lock::Shared), Epoch, &["another fence"]);
    window.fence()?;
    assert!(world.rank() != 1 || own(&window, 0)? == 5 + world.size() as u64);
    window.free()
}

/// A rank that cannot make its part gives every rank an error, and not a hang.
pub fn a_failed_creation_fails_everywhere(world: &Communicator) -> Result<()> {
    match Window::<u8>::allocate(world, if world.rank() == 1 { 1 << 60 } else { 8 }) {
        made if world.rank() == 1 => refused(made, ErrorKind::Resources, &["cannot allocate"]),
        made => refused(made, ErrorKind::Window, &["rank 1 could not"]),
    }
    Window::<u8>::allocate(world, 8)?.free()
}

/// Rank 1 names another type, or another kind of window.
pub fn ranks_that_disagree_on_a_window_all_get_an_error(world: &Communicator) -> Result<()> {
    fn make<T: bytemuck::Pod + Send>(world: &Communicator, kind: usize) -> Result<()> {
        match kind {
            0 => Window::<T>::allocate(world, 2),
            1 => Window::from_vec(world, vec![T::zeroed(); 2]),
            2 => Window::allocate_shared(world, 2),
            _ => Window::dynamic(world),
        }?
        .free()
    }
    let is_odd = world.rank() == 1;
    for kind in 0..4 {
        for (odd, name) in [(make::<u8> as fn(_, _) -> _, "`u8`"), (make::<f64>, "`f64`"), (make::<[u64; 2]>, "; 2]")] {
            let made = if is_odd { odd(world, kind) } else { make::<u64>(world, kind) };
            refused(made, ErrorKind::Mismatch, &["`u64`", name, "on rank 1"]);
        }
    }
    for (usual, odd) in [(0, 2), (2, 1), (0, 3), (3, 2)] {
        refused(make::<u64>(world, if is_odd { odd } else { usual }), ErrorKind::Mismatch, &["another kind"]);
    }
    make::<u64>(world, is_odd.into())
}
