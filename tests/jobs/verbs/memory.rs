//! What calls register, with the cache and without it. docs/memory.md has the same table.

use super::protocols::{cost, silent_job};
use crate::support::{Path, c_program, cannot_run, confine, ibverbs, in_world, job};
use partita::{
    Layout, Lock, Window, World,
    raw::{
        collective::Mode,
        datatype::{Datatype, Operator, Primitive, Reducer, Sink, Source},
        memory::RegistrationCounts,
    },
};
use rustix::{
    process::{Resource, getrlimit},
    thread::{CapabilitySet, capabilities},
};
use std::time::{Duration, Instant};

const MIB: usize = 1 << 20;

fn can_lock_memory() -> bool {
    let is_exempt = capabilities(None).unwrap().effective.contains(CapabilitySet::IPC_LOCK);
    let can = is_exempt || getrlimit(Resource::Memlock).current.is_none_or(|limit| limit >= 256 << 20);
    if !can && Path::Verbs.enabled() {
        cannot_run("the memlock limit is below 256 MiB");
    }
    can
}

fn counts(world: &World) -> RegistrationCounts {
    world.raw().engine().registry().counts()
}

/// The registrations that this rank makes in each of three calls of `work`.
fn registrations(world: &World, mut work: impl FnMut()) -> [u64; 3] {
    let on_the_device = || ibverbs::is_used().then(|| ibverbs::counts().registrations);
    [(); 3].map(|()| {
        let (before, device) = (counts(world).registrations, on_the_device());
        world.barrier().unwrap();
        work();
        let made = counts(world).registrations - before;
        assert_eq!(on_the_device(), device.map(|before| before + made));
        made
    })
}

/// Makes each call three times. `again` says whether a long buffer is registered again each time.
fn check_the_table(world: &World, again: u64) {
    let (is_origin, other) = (world.rank() == 0, 1 - world.rank());
    world.barrier().and(world.barrier()).unwrap();
    let pass = |buffer: &mut [u8]| match is_origin {
        true => world.send(buffer, 1, 0).unwrap(),
        false => assert!(world.receive(buffer, 0, 0).is_ok() && buffer[buffer.len() - 1] == 1),
    };
    // No buffer is freed, so each call has one that is new to the cache.
    let fresh = |len| vec![u8::from(is_origin); len].leak();

    assert_eq!(registrations(world, || pass(fresh(9000))), [0; 3]);
    // The receiver's one registration is its staging memory.
    assert_eq!(registrations(world, || pass(fresh(64 << 10))), [u64::from(!is_origin), 0, 0]);
    let every_other = Layout::<u64>::strided(0, MIB / 64, 8, 16).unwrap();
    let with_gaps = || {
        let buffer = vec![0_u64; MIB / 4].leak();
        match is_origin {
            true => world.send_layout(buffer, &every_other, 1, 0).unwrap(),
            false => drop(world.receive_layout(buffer, &every_other, 0, 0).unwrap()),
        }
    };
    assert_eq!(registrations(world, with_gaps), [0; 3]);
    let buffer = fresh(MIB);
    assert_eq!(registrations(world, || pass(buffer)), [1, again, again]);

    let window = Window::<u8>::allocate(world, MIB).unwrap();
    let (lock, from, into) = (window.lock(other, Lock::Shared).unwrap(), vec![7; MIB].leak(), fresh(MIB));
    assert_eq!(registrations(world, || window.put(&fresh(64 << 10)[..], other, 0).unwrap()), [0; 3]);
    assert_eq!(registrations(world, || window.put(from, other, 0).unwrap()), [1, again, again]);
    assert_eq!(registrations(world, || window.get(into, other, 0).unwrap()), [1, again, again]);
    assert!(into == from);
    lock.unlock().and(window.free()).unwrap();

    // The first long reduction also registers the rank's scratch memory.
    assert_eq!(long_allreduce(world), [3, 2 * again, 2 * again]);
    assert_eq!(long_allreduce(world), [2, 2 * again, 2 * again]);
}

/// The [`registrations`] of an allreduce of 16 MiB between two new buffers.
fn long_allreduce(world: &World) -> [u64; 3] {
    let (from, into) = (vec![1_u64; 2 * MIB].leak(), vec![0_u64; 2 * MIB].leak());
    let (collectives, word) = (world.raw().collectives(), Datatype::of(Primitive::U64));
    let sum = Reducer::new(&Operator::Sum.into(), word).unwrap();
    // SAFETY: the buffers are left alone until each call has ended.
    let made = registrations(world, || unsafe {
        let (from, into) = (
            Source::new(from.as_ptr().cast(), from.len(), word),
            Sink::new(into.as_mut_ptr().cast(), into.len(), word),
        );
        collectives.wait(collectives.start_allreduce(Mode::Blocking, Some(&from), &into, &sum).unwrap()).unwrap();
    });
    assert_eq!([into[0], into[2 * MIB - 1]], [2, 2]);
    made
}

#[test]
fn a_buffer_is_registered_on_its_first_use_or_not_at_all() {
    if can_lock_memory() {
        job(2).on(&[Path::Verbs], || in_world(|world| check_the_table(world, 0)));
    }
}

#[test]
fn without_userfaultfd_a_long_buffer_is_registered_once_for_each_call() {
    if can_lock_memory() {
        job(2).on(&[Path::Verbs], || {
            confine().unwrap();
            in_world(|world| check_the_table(world, 1));
        });
    }
}

#[test]
fn a_short_message_takes_one_trip_and_a_copied_one_four_work_requests() {
    silent_job(2).on(&[Path::Verbs], || {
        in_world(|world| {
            for (len, by_rank) in [(9000, [2, 0]), (64 << 10, [3, 1])] {
                let mut buffer = vec![0_u8; len];
                world.barrier().and(world.barrier()).unwrap();
                let spent = cost(world, || match world.rank() {
                    0 => world.send(&buffer, 1, 0).unwrap(),
                    _ => drop(world.receive(&mut buffer, 0, 0).unwrap()),
                });
                assert_eq!(spent.work_requests, by_rank[world.rank()], "{len} bytes");
            }
        });
    });
}

#[test]
fn the_pages_of_a_freed_buffer_are_unpinned_while_the_program_computes() {
    job(2).on(&[Path::Verbs], || {
        in_world(|world| {
            // The allocator gives a block of this length a mapping of its own.
            let mut buffer = vec![0_u8; 64 * MIB];
            world.broadcast(&mut buffer[..MIB], 0).unwrap();
            let (before, start) = (counts(world), Instant::now());
            assert!(before.cached_bytes >= MIB as u64);
            drop(buffer);
            while counts(world).deregistrations == before.deregistrations {
                assert!(start.elapsed() < Duration::from_secs(20));
                std::thread::sleep(Duration::from_millis(5));
            }
            assert_eq!((counts(world).cached_bytes, counts(world).invalidations), (0, 1));
        });
    });
}

#[test]
fn shared_memory_and_tcp_start_no_monitor() {
    job(2).without_providers().on(&[Path::Shm, Path::Tcp], || {
        in_world(|world| {
            world.broadcast(&mut vec![0_u8; MIB], 0).unwrap();
            let descriptors = std::fs::read_dir("/proc/self/fd").unwrap();
            let mut files = descriptors.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok());
            assert!(!files.any(|file| file.to_string_lossy().contains("userfaultfd")));
            assert_eq!(counts(world), RegistrationCounts::default());
        });
    });
}

#[test]
fn replaced_pages_never_meet_an_old_registration() {
    c_program("replaced_pages").on(&[Path::Shm, Path::Verbs, Path::VerbsRxm]);
}
