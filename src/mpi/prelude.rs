//! The types and values that the signatures of calls are written in.

pub use crate::datatype::{Datatype as Layout, Sink, Source};

pub(crate) use super::failure::{ensure, failure};
pub use super::{
    arguments::*,
    callbacks::*,
    constants::*,
    failure::{Failure, Result},
    handle::*,
    predefined::*,
    status::{F08Status, Status},
};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex of this folder. None is held while the program's code runs.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
