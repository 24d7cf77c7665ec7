//! Communicators and topologies between processes.

#[path = "../scenarios/communicators.rs"]
mod scenarios;

use crate::support::{in_world, job};

#[test]
fn every_constructor_gives_the_right_members() {
    job(5).on_every_path(|| in_world(scenarios::all));
}

#[test]
fn threads_construct_at_once() {
    job(3).on_every_transport(|| {
        in_world(|world| {
            let own = [(); 3].map(|()| world.raw().dup().unwrap());
            std::thread::scope(|scope| {
                for (own, tag) in own.iter().zip(0..) {
                    scope.spawn(move || scenarios::construct_beside_other_threads(world, own, tag));
                }
            });
        });
    });
}

#[test]
fn communicators_do_not_run_out() {
    job(2).run(|| {
        in_world(|world| {
            let all: Vec<_> = (0..70_000).map(|_| world.duplicate().unwrap()).collect();
            let (other, mut heard) = (1 - world.rank(), [0]);
            all[69_999].exchange(&[world.rank()], other, &mut heard, other, 0).unwrap();
            assert_eq!(heard, [other]);
        });
    });
}

#[test]
fn hardware_splits_follow_the_binding() {
    crate::support::c_program("split_hardware").run();
}

#[test]
fn bad_arguments_are_refused_before_any_effect() {
    crate::support::c_program("misuse_arguments").run();
}
