//! How far the operation of a request has come, and how its end is reported.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;

use crate::{
    engine::{self, Outcome, Request as Started},
    mpi::prelude::*,
};

/// What a receive from `MPI_PROC_NULL` takes.
pub const FROM_NOBODY: engine::Status =
    engine::Status { source: MPI_PROC_NULL as u32, tag: MPI_ANY_TAG, bytes: 0, cancelled: false };

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Send,
    Receive,
    Collective,
    OneSided,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Null, or persistent and not started.
    Inactive,
    Pending,
    Done,
}

#[inline(always)]
pub fn phase(is_done: bool) -> Phase {
    if is_done { Phase::Done } else { Phase::Pending }
}

/// The running round of a persistent request.
#[derive(Default)]
pub struct Round(UnsafeCell<Option<Started>>);

impl Round {
    #[inline(always)]
    pub fn get(&self) -> Option<&Started> {
        // SAFETY: only a start or a completion writes it, and the program lets neither overlap another use.
        unsafe { (*self.0.get()).as_ref() }
    }

    #[inline(always)]
    pub fn set(&self, round: Option<Started>) {
        // SAFETY: as in `get`, and no caller holds a reference from there across this call.
        unsafe { *self.0.get() = round };
    }
}

/// Reports how an operation ended.
#[inline(always)]
pub fn conclude(outcome: Outcome, class: Class, status: Out<Status>) -> Result {
    if status.optional().is_some() {
        let cancelled = outcome.status.cancelled;
        let mut filled = if class == Class::Receive && !cancelled { outcome.status.into() } else { Status::EMPTY };
        filled.cancelled = cancelled.into();
        status.report(filled)?;
    }
    outcome.error.map_or(Ok(()), |error| Err(error.into()))
}
