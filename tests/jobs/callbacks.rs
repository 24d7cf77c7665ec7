//! The program's code runs on the program's threads, with no lock held.

use crate::support::{Path, build_library, c_program, in_world, job, partita, repository, run, scratch};
use partita::{Collective, Reduction};
use std::{
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

const PATHS: [Path; 3] = [Path::Shm, Path::Tcp, Path::Verbs];

#[test]
fn a_users_operation_runs_on_the_programs_threads() {
    c_program("op_threads").on(&PATHS);
}

#[test]
fn an_operation_that_is_not_commutative_gets_whole_buffers() {
    c_program("op_uncut").env("PARTITA_COLLECTIVE_SEGMENT", "64KiB").on(&[Path::Shm, Path::Mixed]);
}

#[test]
fn a_predefined_reduction_rounds_as_the_thread_that_started_it() {
    c_program("op_float_mode").on(&PATHS);
}

#[test]
fn an_exception_from_an_operation_reaches_the_caller() {
    if Path::Shm.enabled() {
        build_library();
        let (source, folder) = (repository().join("tests/c/op_throws.cpp"), scratch());
        let binary = folder.path().join("program");
        run(partita().args(["cxx", "-Wall", "-Werror"]).arg(source).arg("-o").arg(&binary)).assert_success();
        let outcome = job(2).launch(Path::Shm, &[binary.into()]);
        assert!(outcome.assert_success().stdout.contains("ok"), "{outcome}");
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Sleeps between polls, so a lost wake-up is a hang.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn a_sleeping_task_is_woken_to_run_a_closure() {
    job(3).on(&PATHS, || {
        in_world(|world| {
            let (me, caller) = (world.rank(), thread::current().id());
            let sum = Collective::Allreduce(Reduction::new(move |a: u32, b| {
                assert_eq!(thread::current().id(), caller);
                a + b
            }));
            thread::sleep(Duration::from_millis(20 * me as u64));
            assert_eq!(block_on(world.start_collective(&sum, vec![1; 9]).unwrap()).unwrap(), [3; 9]);

            // The first rank's only task awaits something else, which the others do after the collective.
            thread::sleep(Duration::from_millis(20 * me as u64));
            let request = world.start_collective(&sum, vec![2]).unwrap();
            if me == 0 {
                drop(request);
            } else {
                assert_eq!(request.wait().unwrap(), [6]);
            }
            block_on(world.start_barrier().unwrap()).unwrap();
        });
    });
}

#[test]
fn a_waker_that_panics_harms_no_other_task() {
    struct Panics(AtomicUsize);
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
            std::panic::resume_unwind(Box::new(()));
        }
    }
    job(2).on(&PATHS, || {
        in_world(|world| {
            // The progress thread calls the waker in the first round, and a waiting caller in the second.
            for round in 0..2 {
                let panics = Arc::new(Panics(0.into()));
                if world.rank() == 1 {
                    world.receive(&mut [0u8], 0, 0).unwrap();
                }
                let (mut first, second) = (world.start_barrier().unwrap(), world.start_barrier().unwrap());
                if world.rank() == 0 {
                    let waker = Waker::from(panics.clone());
                    assert!(Pin::new(&mut first).poll(&mut Context::from_waker(&waker)).is_pending());
                    // The poll may have tried the waker itself.
                    panics.0.store(0, Relaxed);
                    world.send(&[0u8], 1, 0).unwrap();
                }
                if round == 0 { block_on(second) } else { second.wait() }.unwrap();
                first.wait().unwrap();
                while world.rank() == 0 && panics.0.load(Relaxed) == 0 {
                    thread::yield_now();
                }
            }
        });
    });
}
