//! What a front end does around a call while [`is_on`]: it times the call, and then runs the callbacks of events.
//!
//! Nothing here needs dropping, since an error handler may leave the call by `longjmp`.

use std::time::Instant;

use super::{objects::tools::events, prelude::*};
use crate::profile;
pub use crate::profile::{divert_calls, is_on};

#[derive(Clone, Copy)]
pub struct Observed {
    name: &'static str,
    bytes: Option<usize>,
    start: Option<Instant>,
}

/// The length of a call's data, unless its arguments are wrong or are to be ignored.
pub fn bytes(buffer: Buffer, count: i64, datatype: Datatype) -> Option<usize> {
    let count = usize::try_from(count).ok().filter(|_| buffer != MPI_IN_PLACE)?;
    count.checked_mul(datatype.layout().ok()?.size())
}

impl Observed {
    #[inline(never)]
    pub fn begin(name: &'static str, bytes: Option<usize>) -> Self {
        Self { name, bytes, start: profile::now() }
    }

    #[inline(never)]
    pub fn end(&self, code: i32) -> i32 {
        if let Some(start) = self.start {
            profile::note_call(self.name, start, self.bytes.filter(|_| code == MPI_SUCCESS));
        }
        events::deliver();
        code
    }
}
