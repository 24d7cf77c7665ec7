//! Fuzzing of every protocol's wire format: the random programs, on a network that damages what it carries.
//!
//! Wrong data, an error or a wait without end may come of that. A panic in the library or a write out of bounds may not.

use super::{Memory, job, program};
use crate::{fuzz::cases, harness::seeds};
use std::{cell::Cell, time::Duration};

thread_local! {
    /// Set while a damaged program runs: whether the model has panicked over what it was given.
    static MODEL_OBJECTED: Cell<Option<bool>> = const { Cell::new(None) };
}

#[test]
fn mangled_traffic_never_crashes_a_rank() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        match MODEL_OBJECTED.get().and(panic.location()).is_some_and(|place| place.file().contains("model")) {
            true => MODEL_OBJECTED.set(Some(true)),
            false => print(panic),
        }
    }));
    seeds(cases(400), |seed| {
        let (memory, sim) = (Memory::default(), job(seed).0.shared_memory(false).deadline(Duration::from_millis(100)));
        MODEL_OBJECTED.set(Some(false));
        let outcome =
            sim.conditions(|c| c.damage = [1, 3, 20][seed as usize % 3]).try_run(program(seed, &memory, false));
        if let (Some(false), Some(failure)) = (MODEL_OBJECTED.take(), outcome.failure) {
            assert!(failure.contains("the job hangs"), "{failure}");
        }
        memory.assert_guards_hold();
    });
}
