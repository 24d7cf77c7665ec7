//! Threads of one rank that race on a window.

use super::{ON_HOST, with_world};
use crate::support::job;
use partita::{ErrorKind, Lock, Window};
use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    thread,
};

#[test]
fn threads_that_make_shared_windows_at_once_each_get_a_whole_one() {
    job(2).on(&ON_HOST, || {
        with_world(|world| {
            for _ in 0..40 {
                let windows = thread::scope(|scope| {
                    let makers = [8, 1 << 16].map(|len| scope.spawn(move || Window::<u8>::allocate_shared(world, len)));
                    makers.map(|maker| maker.join().unwrap().unwrap())
                });
                let lens = windows.each_ref().map(|window| window.len_at(world.rank()).unwrap());
                let value = |index| (2 * world.rank() + index + 1) as u8;
                (0..2).try_for_each(|index| windows[index].write(&vec![value(index); lens[index]], 0))?;
                world.barrier()?;
                for index in 0..2 {
                    let mut found = vec![0; lens[index]];
                    windows[index].read(&mut found, 0)?;
                    assert!(found == vec![value(index); lens[index]]);
                }
            }
            Ok(())
        })
    });
}

/// A call that loses the race gets an error, and leaves every lock as it was.
#[test]
fn racing_epochs_exclude_each_other_and_leave_no_lock_behind() {
    job(2).on(&ON_HOST, || {
        with_world(|world| {
            let (window, holders) = (Window::<u64>::allocate(world, 1)?, AtomicU32::new(0));
            let nobody = world.group().include(&[])?;
            let alone = || {
                assert_eq!(holders.fetch_add(1, SeqCst), 0, "two threads hold conflicting epochs");
                holders.fetch_sub(1, SeqCst);
            };
            let attempt = |kind| match kind {
                0 | 1 => window.lock_all().map(|lock| (alone(), lock.unlock().unwrap()).1),
                2 => window.lock(0, Lock::Exclusive).map(|lock| (alone(), lock.unlock().unwrap()).1),
                _ => window.start(&nobody).map(|()| window.complete().unwrap()),
            };
            thread::scope(|scope| {
                for kind in 0..4 {
                    let errors = (0..2000).filter_map(move |_| attempt(kind).err());
                    scope.spawn(move || errors.for_each(|error| assert_eq!(error.kind(), ErrorKind::Epoch)));
                }
            });
            world.barrier()?;
            window.lock(world.rank(), Lock::Exclusive)?.unlock()?;
            window.free()
        })
    });
}

#[test]
fn threads_never_see_half_of_an_element() {
    job(1).run(|| {
        with_world(|world| {
            let (window, is_over) = (Window::<[u64; 512]>::allocate(world, 1)?, AtomicBool::new(false));
            let _lock = window.lock_all()?;
            thread::scope(|scope| {
                scope.spawn(|| {
                    for value in 0..3000 {
                        let element = [[value; 512]];
                        if value % 2 == 0 { window.write(&element, 0) } else { window.put(&element, 0, 0) }.unwrap();
                    }
                    is_over.store(true, SeqCst);
                });
                for round in (0..).take_while(|_| !is_over.load(SeqCst)) {
                    let mut found = [[0; 512]];
                    if round % 2 == 0 { window.read(&mut found, 0) } else { window.get(&mut found, 0, 0) }?;
                    assert!(found[0] == [found[0][0]; 512]);
                }
                Ok(())
            })
        })
    });
}
