//! Generalized requests, whose operation is the program's own.

use std::sync::atomic::{AtomicU8, Ordering};

use crate::mpi::prelude::*;

pub struct Generalized {
    query: Option<Function<GrequestQueryFunction>>,
    free: Option<Function<GrequestFreeFunction>>,
    cancel: Option<Function<GrequestCancelFunction>>,
    extra_state: Opaque,
    /// `COMPLETE` and `ABANDONED`. The call that sets the later of the two ends the request. All accesses pair with each other.
    events: AtomicU8,
}

const COMPLETE: u8 = 1;
const ABANDONED: u8 = 2;

impl Generalized {
    pub fn new(
        query: Callback<GrequestQueryFunction>,
        free: Callback<GrequestFreeFunction>,
        cancel: Callback<GrequestCancelFunction>,
        extra_state: Opaque,
    ) -> Self {
        Self {
            query: query.function(),
            free: free.function(),
            cancel: cancel.function(),
            extra_state,
            events: AtomicU8::new(0),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.events.load(Ordering::Acquire) & COMPLETE != 0
    }

    /// Whether the program has freed the request. Its handle then serves only for `MPI_Grequest_complete`.
    pub fn is_abandoned(&self) -> bool {
        self.events.load(Ordering::Acquire) & ABANDONED != 0
    }

    /// Records `MPI_Grequest_complete`, and says whether the caller must end the request.
    pub fn complete(&self) -> bool {
        self.events.fetch_or(COMPLETE, Ordering::AcqRel) == ABANDONED
    }

    /// Records `MPI_Request_free`, and says whether the caller must end the request.
    pub fn abandon(&self) -> bool {
        self.events.fetch_or(ABANDONED, Ordering::AcqRel) == COMPLETE
    }

    pub fn query(&self, out: Out<Status>) -> Result {
        let mut status = Status::EMPTY;
        let code = self.query.map_or(0, |query| (query.adapter)(query.code, self.extra_state, Out::to(&mut status)));
        out.report(status).and(Failure::from_callback(code, "the query callback"))
    }

    pub fn cancel(&self) -> Result {
        let code =
            self.cancel.map_or(0, |cancel| (cancel.adapter)(cancel.code, self.extra_state, self.is_complete().into()));
        Failure::from_callback(code, "the cancel callback")
    }

    pub fn free(&self) -> Result {
        Failure::from_callback(
            self.free.map_or(0, |free| (free.adapter)(free.code, self.extra_state)),
            "the free callback",
        )
    }
}
