//! The C programs that hold Partita to its semantics. The head of each file in `tests/c/` says what it checks.

use crate::support::{CProgram, Path, c_program};

/// Stretches the program's pauses and limits, so that a loaded machine does not fail it.
fn patient(name: &str) -> CProgram {
    c_program(name).env("SLOWDOWN", if Path::in_guest() { "5" } else { "2" })
}

macro_rules! on_every_transport {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            patient(stringify!($name)).on(&[Path::Shm, Path::Tcp, Path::Verbs]);
        }
    )*};
}

on_every_transport! {
    coll_blocking
    coll_free_while_pending
    coll_many_barriers
    coll_request_free
    coll_strong_progress
    coll_synchronization
    p2p_deep_queues
    p2p_freed_at_finalize
    p2p_long_strided
    p2p_many_short_sends
    p2p_probe_order
    part_early_arrival
    part_halo_startall
    part_long_strided
    part_overlap_map
    part_parrived_inactive
    part_proc_null
    part_strided_type
    part_unequal_counts
    part_wait_before_ready
    rma_absent_target
    rma_contention
    rma_dynamic_regions
    rma_request_free
    rma_scattered_regions
    rma_shared_query
    rma_test_then_free
    rma_win_test_progress
    misuse_errors
}

#[test]
fn long_transfers() {
    patient("long_transfers").on(&[Path::Shm, Path::ShmRing]);
}

/// Too slow or too large for every run: `make stress` runs them.
macro_rules! under_load {
    ($($name:ident)*) => {$(
        #[test]
        #[ignore = "needs minutes and 8 GiB"]
        fn $name() {
            patient(stringify!($name)).with(|job| job.timeout(600)).on(&[Path::Shm, Path::Tcp]);
        }
    )*};
}

under_load! { idle_cpu load_churn load_huge load_many_partitions load_oversubscribed rma_freed_requests }
