//! The lock-free structures and the engine's sleep and wake protocol, under every schedule and memory order that loom
//! finds.
//!
//! This crate compiles the library's own files over a `sync` module of loom's types. It has no test harness, which would
//! run those files' unit tests too.

#![allow(dead_code, unused_imports, unused_macros, clippy::duplicate_mod)]

#[path = "../../src/fabric/shm/board.rs"]
mod board;
#[path = "../../src/bootstrap/mod.rs"]
mod bootstrap;
#[path = "../../src/collective/mod.rs"]
mod collective;
#[path = "../../src/comm/mod.rs"]
mod comm;
#[path = "../../src/config/mod.rs"]
mod config;
#[path = "../../src/window/control.rs"]
mod control;
#[path = "../../src/fabric/shm/copier.rs"]
mod copier;
#[path = "../../src/datatype/mod.rs"]
mod datatype;
#[path = "../../src/element.rs"]
mod element;
#[path = "../../src/engine/mod.rs"]
mod engine;
#[path = "../../src/window/epoch.rs"]
mod epoch;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/fabric/mod.rs"]
mod fabric;
#[path = "../../src/fuzz.rs"]
mod fuzz;
#[path = "../../src/fabric/shm/gate.rs"]
mod gate;
#[path = "../../src/group/mod.rs"]
mod group;
#[path = "../../src/memory/mod.rs"]
mod memory;
#[path = "../../src/message/mod.rs"]
mod message;
#[path = "../../src/fabric/shm/migratory.rs"]
mod migratory;
#[path = "../../src/partitioned/mod.rs"]
mod partitioned;
#[path = "../../src/profile/mod.rs"]
mod profile;
#[path = "../../src/runtime/protocols.rs"]
mod protocols;
#[path = "../../src/rank.rs"]
mod rank;
#[path = "../../src/fabric/shm/ring.rs"]
mod ring;
#[path = "../../src/fabric/shm/share.rs"]
mod share;
#[path = "../../src/mpi/table.rs"]
mod table;
#[path = "../../src/topology/mod.rs"]
mod topology;
#[path = "../../src/transfer/mod.rs"]
mod transfer;
#[path = "../../src/memory/cache/log.rs"]
mod unmap_log;
#[path = "../../src/window/mod.rs"]
mod window;

mod handles;
mod progress;
mod structures;
mod sync;
mod transfers;

use error::{Error, ErrorKind, Result};
use rank::Rank;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

/// Each model, with the preemptions that a schedule may have. `LOOM_MAX_PREEMPTIONS` overrides that.
macro_rules! models {
    ($($model:path: $preemptions:literal,)*) => { [$((stringify!($model), $model as fn(), $preemptions)),*] };
}

fn main() {
    let models = models! {
        structures::the_engines_lock_admits_one_thread_at_a_time: 2,
        structures::a_delegated_pass_is_seen_by_this_holder_or_the_next: 4,
        structures::each_mark_is_drained_once_and_after_its_data: 2,
        structures::the_last_mark_publishes_every_word: 3,
        structures::a_mark_never_meets_the_next_round: 3,
        structures::a_ring_hands_its_memory_back_and_forth: 3,
        structures::a_migratory_buffer_has_one_owner_at_a_time: 3,
        structures::each_piece_of_a_shared_write_is_copied_once: 3,
        structures::each_announcement_is_read_once_and_after_its_ring: 2,
        structures::no_copy_outlasts_the_closing_of_a_gate: 4,
        structures::a_window_lock_keeps_writers_from_readers: 2,
        structures::a_reader_that_overtakes_never_meets_a_writer: 3,
        structures::a_lock_on_all_excludes_a_single_lock: 3,
        structures::a_lock_on_all_excludes_the_first_single_lock: 3,
        structures::a_lock_on_all_excludes_another: 3,
        structures::accumulates_exclude_each_other: 3,
        structures::a_notification_follows_its_data: 3,
        structures::an_unmapping_is_in_the_log_or_the_log_says_that_it_may_not_be: 3,
        transfers::an_arrived_partition_follows_its_data: 2,
        transfers::each_partition_is_handed_out_once_and_after_its_data: 2,
        transfers::a_finished_partition_of_a_collective_follows_its_data: 2,
        progress::work_that_a_caller_leaves_wakes_a_resting_progress_thread: 3,
        progress::a_sleeping_task_is_woken: 3,
        progress::a_waiter_sees_the_outcome_whoever_finishes: 2,
        progress::an_outcome_is_read_whole_without_the_lock: 3,
        progress::a_thread_that_cannot_take_the_lock_is_served: 2,
        handles::a_lookup_during_growth_finds_nothing_or_the_whole_object: 3,
        handles::a_freed_handle_never_finds_a_later_object_of_its_slot: 3,
        handles::the_last_reference_drops_the_object_after_every_use: 3,
    };
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    for (name, model, preemptions) in models.into_iter().filter(|(name, ..)| name.contains(&filter)) {
        print!("test {name} ... ");
        let (mut builder, schedules) = (loom::model::Builder::new(), Arc::new(AtomicUsize::new(0)));
        builder.preemption_bound.get_or_insert(preemptions);
        builder.max_branches = 10_000;
        let counter = schedules.clone();
        builder.check(move || {
            counter.fetch_add(1, Ordering::Relaxed);
            sync::spawn(model).join().unwrap();
        });
        println!("ok, {} schedules", schedules.load(Ordering::Relaxed));
    }
}
