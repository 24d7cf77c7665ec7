//! The cache against the real kernel, with a registrar that only keeps count.

#![allow(unsafe_code)]

use super::*;
use crate::config::Size;
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MAP_SHARED};
use rustix::param::page_size;
use std::{os::fd::AsRawFd, process::Command, ptr::null_mut, sync::Barrier, thread};

const LEN: usize = 1 << 20;
const ANONYMOUS: i32 = MAP_PRIVATE | MAP_ANONYMOUS;

struct Device {
    /// The length of each live registration, by its key.
    live: Mutex<(u64, BTreeMap<u64, usize>)>,
    memlock: usize,
    may_outlive_memory: bool,
}

impl Registrar for Device {
    unsafe fn register(&self, _: *mut u8, len: usize, _: Access) -> Result<(LocalKey, RemoteKey)> {
        if len > self.room() {
            return Ok((LocalKey::NONE, RemoteKey::NONE));
        }
        let (last, live) = &mut *self.live.lock().unwrap();
        *last += 1;
        live.insert(*last, len);
        Ok((LocalKey(*last), RemoteKey(*last)))
    }

    fn deregister(&self, key: LocalKey) {
        self.live.lock().unwrap().1.remove(&key.0).expect("the registration is live");
    }

    fn may_outlive_memory(&self) -> bool {
        self.may_outlive_memory
    }

    fn copy_limit(&self) -> usize {
        0
    }

    fn room(&self) -> usize {
        self.memlock - self.live.lock().unwrap().1.values().sum::<usize>()
    }
}

struct Bench {
    device: Arc<Device>,
    cache: Arc<Cache>,
}

impl Bench {
    fn new() -> Self {
        Self::with(Options::default(), usize::MAX, true)
    }

    fn with(options: Options, memlock: usize, may_outlive_memory: bool) -> Self {
        let device = Arc::new(Device { live: Mutex::default(), memlock, may_outlive_memory });
        Self { cache: Cache::new(&(device.clone() as _), &options), device }
    }

    fn lease(&self, base: *mut u8, len: usize, access: Access) -> Lease {
        // SAFETY: the device touches no memory.
        unsafe { self.cache.lease(Local::new(base, len), access) }
    }

    /// The key that an operation on the memory gets, once the monitor is idle.
    fn key(&self, base: *mut u8, len: usize) -> u64 {
        while Monitor::started().is_some_and(|monitor| !monitor.is_up_to_date()) {
            thread::yield_now();
        }
        self.lease(base, len, Access::Target).key().0
    }

    fn live(&self) -> Vec<u64> {
        self.cache.tidy();
        self.device.live.lock().unwrap().1.keys().copied().collect()
    }
}

fn map(at: *mut u8, len: usize, flags: i32, fd: i32) -> Option<*mut u8> {
    // SAFETY: a fixed address is one that the test owns.
    let base = unsafe { libc::mmap(at.cast(), len, libc::PROT_READ | libc::PROT_WRITE, flags, fd, 0) };
    (base != libc::MAP_FAILED).then_some(base.cast())
}

fn fresh(len: usize) -> *mut u8 {
    map(null_mut(), len, ANONYMOUS, -1).unwrap()
}

/// Runs a test in a process of its own, where no other test maps memory or keeps the monitor busy.
fn alone(test: fn()) {
    const INSIDE: &str = "CACHE_TEST_IS_ALONE";
    if std::env::var_os(INSIDE).is_some() {
        // Only the first thread's allocator moves the end of the heap.
        return thread::spawn(test).join().unwrap();
    }
    if let Err(cause) = Monitor::get() {
        assert!(std::env::var_os("CI").is_none(), "{cause}");
        return eprintln!("SKIPPED: {cause}");
    }
    let (program, name) = (std::env::current_exe().unwrap(), thread::current().name().unwrap().to_owned());
    let output = Command::new(program).args(["--exact", &name, "--nocapture"]).env(INSIDE, "1").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

#[test]
fn a_buffer_is_registered_once_and_serves_its_parts() {
    alone(|| {
        let (bench, base) = (Bench::new(), fresh(2 * LEN));
        let source = bench.lease(base.wrapping_add(10), LEN - 20, Access::Source).key();
        assert_eq!(bench.lease(base, LEN, Access::Source).key(), source);
        // A registration that peers may write to replaces the other, and so does a longer one.
        assert_eq!([bench.key(base, LEN), bench.key(base.wrapping_add(5000), 9)], [2, 2]);
        assert_eq!(bench.lease(base, LEN, Access::Source).key().0, 2);
        assert_eq!([bench.key(base, LEN + 1), bench.key(base, LEN)], [3, 3]);
        assert_eq!(bench.live(), [3]);
        let RegistrationCounts { registrations, deregistrations, hits, misses, .. } = bench.cache.counts();
        assert_eq!([registrations, deregistrations, hits, misses], [3, 2, 4, 3]);
    });
}

#[test]
fn no_way_to_replace_pages_leaves_a_stale_registration() {
    fn again(at: *mut u8, len: usize) -> bool {
        map(at, len, ANONYMOUS | MAP_FIXED_NOREPLACE, -1) == Some(at)
    }
    fn moved(from: *mut u8, to: *mut u8, flags: i32) -> bool {
        // SAFETY: the test owns both mappings.
        unsafe {
            libc::mremap(from.cast(), LEN, LEN, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | flags, to) == to.cast()
        }
    }
    type Way = fn(*mut u8, *mut u8) -> bool;
    alone(|| {
        // SAFETY: each gets the first and the last page of a mapping that the test owns.
        let ways: [(&str, Way); 9] = unsafe {
            [
                ("munmap", |first, _| libc::munmap(first.cast(), LEN) == 0 && again(first, LEN)),
                ("munmap of a part", |_, last| libc::munmap(last.cast(), 1) == 0 && again(last, 1)),
                ("MAP_FIXED", |_, last| map(last, 1, ANONYMOUS | MAP_FIXED, -1) == Some(last)),
                ("mremap away", |first, _| moved(first, fresh(LEN), 0) && again(first, LEN)),
                ("mremap that leaves the mapping", |first, _| moved(first, fresh(LEN), libc::MREMAP_DONTUNMAP)),
                ("mremap onto it", |first, _| moved(fresh(LEN), first, 0)),
                ("mremap that shrinks", |first, last| {
                    libc::mremap(first.cast(), LEN, LEN - page_size(), 0) == first.cast() && again(last, 1)
                }),
                ("MADV_DONTNEED", |_, last| libc::madvise(last.cast(), 1, libc::MADV_DONTNEED) == 0),
                ("MADV_FREE", |first, _| libc::madvise(first.cast(), LEN, libc::MADV_FREE) == 0),
            ]
        };
        let bench = Bench::new();
        for (name, replace) in ways {
            let neighbour = fresh(2 * LEN);
            let base = neighbour.wrapping_add(LEN);
            let (other, mut key) = (bench.key(neighbour, LEN), bench.key(base, LEN));
            // The second time shows that the new pages are watched too.
            for _ in 0..2 {
                assert_eq!(bench.key(base, LEN), key, "{name}");
                assert!(replace(base, base.wrapping_add(LEN - page_size())), "{name}");
                assert!(bench.cache.find(Local::new(base, LEN), Access::Source).is_none(), "{name}");
                let old = std::mem::replace(&mut key, bench.key(base, LEN));
                assert!(key > old && !bench.live().contains(&old), "{name}");
            }
            assert_eq!(bench.key(neighbour, LEN), other, "{name}");
        }
    });
}

#[test]
fn a_heap_that_shrinks_and_grows_again_is_registered_again() {
    alone(|| {
        let bench = Bench::new();
        // SAFETY: the test gives back only what it has taken, and the allocator does not move the end meanwhile.
        let grow = |bytes: isize| unsafe { libc::sbrk(bytes).cast::<u8>() };
        let base = grow(LEN as isize);
        assert_eq!([bench.key(base, LEN), bench.key(base, LEN)], [1, 1]);
        assert_eq!([grow(-(LEN as isize)), grow(LEN as isize)], [base.wrapping_add(LEN), base]);
        assert_eq!([bench.key(base, LEN), bench.key(base, LEN)], [2, 2]);
    });
}

#[test]
fn a_thread_that_gets_the_address_back_at_once_finds_nothing() {
    alone(|| {
        let (bench, turn, address) = (Bench::new(), Barrier::new(2), fresh(LEN).expose_provenance());
        let base = || std::ptr::with_exposed_provenance_mut::<u8>(address);
        let mut stale = 0;
        thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..ROUNDS {
                    turn.wait();
                    // SAFETY: the test owns the mapping.
                    unsafe { libc::munmap(base().cast(), LEN) };
                }
            });
            const ROUNDS: usize = 300;
            for _ in 0..ROUNDS {
                assert_eq!(bench.key(base(), LEN), bench.key(base(), LEN));
                turn.wait();
                while map(base(), LEN, ANONYMOUS | MAP_FIXED_NOREPLACE, -1).is_none() {
                    thread::yield_now();
                }
                stale += usize::from(bench.cache.find(Local::new(base(), LEN), Access::Source).is_some());
            }
        });
        assert_eq!(stale, 0);
    });
}

#[test]
fn a_forked_child_neither_waits_for_the_monitor_nor_uses_the_cache() {
    alone(|| {
        let (bench, base) = (Bench::new(), fresh(LEN));
        let (key, mut status) = (bench.key(base, LEN), 0);
        // SAFETY: the child takes no lock that another thread holds, and owns its copy of the mapping.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let is_right = libc::munmap(base.cast(), LEN) == 0
                    && map(base, LEN, ANONYMOUS | MAP_FIXED, -1).is_some()
                    && bench.cache.find(Local::new(base, LEN), Access::Source).is_none();
                libc::_exit(i32::from(!is_right));
            }
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        }
        assert_eq!(bench.key(base, LEN), key);
        map(base, LEN, ANONYMOUS | MAP_FIXED, -1).unwrap();
        assert_ne!(bench.key(base, LEN), key);
    });
}

#[test]
fn a_mapping_can_still_grow_after_a_part_of_it_was_cached() {
    alone(|| {
        let (bench, base) = (Bench::new(), fresh(3 * LEN));
        bench.key(base.wrapping_add(LEN), LEN);
        // SAFETY: the test owns the mapping.
        assert_ne!(unsafe { libc::mremap(base.cast(), 3 * LEN, 9 * LEN, libc::MREMAP_MAYMOVE) }, libc::MAP_FAILED);
    });
}

#[test]
fn more_events_than_the_log_holds_empty_the_cache() {
    alone(|| {
        let (bench, base) = (Bench::new(), fresh(2 * LEN));
        let key = bench.key(base, LEN);
        for offset in std::iter::once(0).chain(std::iter::repeat_n(LEN, monitor::LOG_CAPACITY)) {
            // SAFETY: the test owns the mapping.
            unsafe { libc::madvise(base.add(offset).cast(), 1, libc::MADV_DONTNEED) };
        }
        assert_ne!(bench.key(base, LEN), key);
    });
}

#[test]
fn memory_that_a_file_can_change_is_registered_for_each_operation() {
    alone(|| {
        let (bench, file) = (Bench::new(), rustix::fs::memfd_create("test", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
        rustix::fs::ftruncate(&file, LEN as u64).unwrap();
        for (flags, fd) in
            [(MAP_SHARED, file.as_raw_fd()), (MAP_PRIVATE, file.as_raw_fd()), (MAP_SHARED | MAP_ANONYMOUS, -1)]
        {
            let base = map(null_mut(), LEN, flags, fd).unwrap();
            assert_ne!(bench.key(base, LEN), bench.key(base, LEN));
            assert!(bench.live().is_empty());
        }
    });
}

#[test]
fn the_least_recently_used_gives_way_at_each_limit_but_none_that_is_in_use() {
    alone(|| {
        let (by_count, by_size) = (
            Options { cache_entries: 2, ..Options::default() },
            Options { cache_size: Size(2 * LEN), ..Options::default() },
        );
        for (options, memlock) in [(by_count, usize::MAX), (by_size, usize::MAX), (Options::default(), 4 * LEN)] {
            let (bench, [a, b, c]) = (Bench::with(options, memlock, true), [LEN; 3].map(fresh));
            assert_eq!([a, b, a, c].map(|base| bench.key(base, LEN)), [1, 2, 1, 3]);
            assert_eq!(bench.live(), [1, 3]);
            let leases = [a, c, b].map(|base| bench.lease(base, LEN, Access::Target));
            assert_eq!(bench.live(), [1, 3, 4]);
            drop(leases);
            assert_eq!((bench.live(), bench.cache.counts().evictions), (vec![3, 4], 2));
        }
    });
}

#[test]
fn cached_memory_gives_way_to_a_window_and_a_buffer_beyond_the_memlock_limit_is_copied() {
    alone(|| {
        let (bench, [a, b]) = (Bench::with(Options::default(), 4 * LEN, true), [LEN; 2].map(fresh));
        assert_eq!([a, b, fresh(5 * LEN)].map(|base| bench.key(base, LEN)), [1, 2, 3]);
        assert_eq!((bench.key(fresh(5 * LEN), 5 * LEN), bench.live()), (LocalKey::NONE.0, vec![2, 3]));
        // SAFETY: the device touches no memory.
        unsafe { bench.cache.register(Local::new(fresh(3 * LEN), 3 * LEN), Access::Target) }.unwrap();
        assert_eq!((bench.live(), bench.cache.counts().refusals), (vec![3, 4], 1));
    });
}

#[test]
fn a_registration_ends_with_its_lease_if_it_is_revoked_or_may_not_outlive_its_memory() {
    alone(|| {
        for may_outlive_memory in [true, false] {
            let (bench, base) = (Bench::with(Options::default(), usize::MAX, may_outlive_memory), fresh(LEN));
            let lease = bench.lease(base, LEN, Access::Target);
            may_outlive_memory.then(|| bench.cache.revoke());
            assert!(bench.cache.find(Local::new(base, LEN), Access::Target).is_none());
            drop(lease);
            assert!(bench.device.live.lock().unwrap().1.is_empty());
        }
    });
}

#[test]
fn offered_memory_is_used_until_it_is_withdrawn() {
    let (bench, base) = (Bench::with(Options::default(), usize::MAX, false), fresh(LEN));
    let window = Local { ptr: base, len: LEN, key: LocalKey(77) };
    bench.cache.offer(window, RemoteKey(78));
    assert_eq!([bench.key(base.wrapping_add(8), LEN - 8), bench.key(base.wrapping_add(8), LEN)], [77, 1]);
    bench.cache.withdraw(window);
    assert_eq!(bench.key(base, LEN), 2);
}
