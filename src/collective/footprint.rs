//! What a call needs of a rank, for counts of jobs that are too large to simulate.

use super::{
    algorithm::barrier::Barrier, call::Call, compile::compile, flag::FlagCall, members::Members, schedule::Direction,
};
use crate::{Rank, Result, engine::Worker, transfer::Method};
use std::sync::Arc;

/// The transfers of one rank in one call.
pub struct Footprint {
    /// The peers that it sends to or receives from. A peer may be listed several times.
    pub peers: Vec<Rank>,
    /// The bytes that peers send without waiting for it, and that it may have to store.
    pub eager_bytes: usize,
}

impl Footprint {
    pub(super) fn of(worker: &Worker, members: &Arc<Members>, call: &Call) -> Result<Self> {
        if FlagCall::of(call, members).is_some() {
            return Ok(Self { peers: Barrier::new(members, worker.hosts()).partners, eager_bytes: 0 });
        }
        let transfers = compile(worker, members, call, None)?.transfers;
        let eager = transfers.iter().filter(|it| (it.direction, it.method) == (Direction::Receive, Method::Eager));
        Ok(Self { peers: transfers.iter().map(|it| it.peer).collect(), eager_bytes: eager.map(|it| it.span.len).sum() })
    }
}
