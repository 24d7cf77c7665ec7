//! Copies and reductions, and where they run.
//!
//! A short one runs under the engine's lock. A long one runs outside it, on whichever thread drives progress. A
//! user-defined reduction also runs outside it, but only on a thread of the program. A predefined reduction always runs
//! in the floating-point mode of the thread that started its operation.

#![allow(unsafe_code)]

use crate::{
    datatype::{FloatMode, Reducer, Sink, Source, copy_bytes, move_bytes},
    sync::thread_id,
};
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    slice,
};

/// Whether the call that starts an operation also waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The calling thread goes on to wait, and no other thread runs a user-defined reduction for it.
    Blocking,
    Nonblocking,
}

/// What an operation's reductions need to know of the thread that started it.
#[derive(Clone, Copy, Default)]
pub(super) struct Starter {
    /// `None` in a blocking call.
    pub thread: Option<u64>,
    pub float_mode: FloatMode,
}

impl Starter {
    #[inline(always)]
    pub fn this_thread(mode: Mode) -> Self {
        Self { thread: (mode == Mode::Nonblocking).then(thread_id), float_mode: FloatMode::current() }
    }
}

/// A local step that can be run apart from its operation.
pub(super) struct Work {
    pub task: Task,
    /// The contiguous bytes that the task writes, or that it unpacks.
    pub bytes: *mut u8,
    pub len: usize,
}

pub(super) enum Task {
    Copy {
        from: *const u8,
    },
    /// Copies blocks of the work's length. `strides` are the distances between them in the source and in the target.
    Strided {
        from: *const u8,
        strides: [usize; 2],
        count: usize,
    },
    Combine {
        left: *const u8,
        right: *const u8,
    },
    Pack {
        from: Source,
        skip: usize,
    },
    Unpack {
        to: Sink,
        skip: usize,
    },
}

// SAFETY: the memory is lent to the operation, whichever thread takes its steps.
unsafe impl Send for Work {}

impl Work {
    /// # Safety
    /// The memory that resolved it is still bound, no transfer writes its spans, and none reads the one that it writes.
    #[inline(always)]
    pub unsafe fn run(self, reducer: Option<&Reducer>, float_mode: FloatMode) {
        let Self { task, bytes, len } = self;
        // SAFETY: the spans lie in bound buffers, and algorithms cut reduced data only between elements.
        unsafe {
            match task {
                Task::Copy { from } => move_bytes(from, bytes, len),
                Task::Strided { from, strides, count } => copy_strided(from, bytes, strides, len, count),
                Task::Combine { left, right } => match reducer.expect("a call that combines has a reducer") {
                    reducer if reducer.is_user() => reducer.combine(left, right, bytes, len),
                    reducer => float_mode.run(|| reducer.combine(left, right, bytes, len)),
                },
                Task::Pack { from, skip } => from.read(skip, slice::from_raw_parts_mut(bytes, len)),
                Task::Unpack { to, skip } => to.write(skip, slice::from_raw_parts(bytes, len)),
            }
        }
    }
}

/// Combines data that has just come with `other` into `out`, if it is whole elements of a predefined reduction.
///
/// # Safety
/// As [`Reducer::combine`].
#[inline(always)]
pub(super) unsafe fn combine_received(
    reducer: &Reducer,
    (data, is_left): (&[u8], bool),
    other: *const u8,
    out: *mut u8,
) -> bool {
    let suits = !reducer.is_user() && data.len().is_multiple_of(reducer.element_size());
    let (left, right) = if is_left { (data.as_ptr(), other) } else { (other, data.as_ptr()) };
    // SAFETY: by this function's contract.
    suits.then(|| unsafe { reducer.combine(left, right, out, data.len()) }).is_some()
}

/// # Safety
/// All blocks lie in valid memory, and those of the source overlap none of the target.
#[inline(never)]
unsafe fn copy_strided(from: *const u8, to: *mut u8, strides: [usize; 2], block: usize, count: usize) {
    // SAFETY: by this function's contract.
    (0..count).for_each(|index| unsafe { copy_bytes(from.add(index * strides[0]), to.add(index * strides[1]), block) });
}

/// Work that waits to be run outside the lock.
pub(super) struct UnlockedStep(Work, Option<Reducer>, FloatMode);

/// The proof that an [`UnlockedStep`] has returned.
pub(super) struct Returned {
    pub has_panicked: bool,
}

impl UnlockedStep {
    /// # Safety
    /// The conditions of [`Work::run`] hold until this has returned.
    pub unsafe fn new(work: Work, reducer: &Option<Reducer>, float_mode: FloatMode) -> Self {
        let reducer = reducer.clone().filter(|_| matches!(work.task, Task::Combine { .. }));
        Self(work, reducer, float_mode)
    }

    pub fn calls_program(&self) -> bool {
        self.1.as_ref().is_some_and(Reducer::is_user)
    }

    pub fn run(self) -> Returned {
        let Self(work, reducer, float_mode) = self;
        // SAFETY: by the contract of `new`.
        let result = catch_unwind(AssertUnwindSafe(|| unsafe { work.run(reducer.as_ref(), float_mode) }));
        let has_panicked = result.is_err();
        // Dropping what was thrown could panic again, and a callback must not unwind.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop((result, reducer)))));
        Returned { has_panicked }
    }
}
