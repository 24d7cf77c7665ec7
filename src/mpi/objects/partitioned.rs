//! Requests with partitions: a send, a receive or a collective.

#![allow(unsafe_code)]

use std::cell::Cell;

use super::outcome::{Class, FROM_NOBODY, Phase, Round, conclude, phase};
use crate::{
    collective::PartitionedPlan,
    engine::Request as Started,
    mpi::{failure::cold, prelude::*},
    partitioned,
};

/// A request with partitions. Other threads mark and poll them through `end` alone.
pub struct Partitioned {
    end: End,
    /// Started, and not yet completed by a test or a wait.
    is_active: Cell<bool>,
}

pub enum End {
    Send(partitioned::Send),
    Receive { receive: partitioned::Receive, from_nobody: bool },
    Collective(PartitionedPlan, Round),
}

impl Partitioned {
    pub fn new(end: End) -> Self {
        Self { end, is_active: Cell::new(false) }
    }

    #[inline(always)]
    fn is_done(&self) -> bool {
        match &self.end {
            End::Send(send) => send.completion().is_done(),
            End::Receive { receive, .. } => receive.completion().is_done(),
            End::Collective(_, round) => round.get().is_none_or(Started::is_done),
        }
    }

    #[inline(always)]
    pub fn phase(&self) -> Phase {
        if self.is_active.get() { phase(self.is_done()) } else { Phase::Inactive }
    }

    #[inline(always)]
    pub fn start(&self) -> Result {
        ensure!(!self.is_active.get(), MPI_ERR_REQUEST, "the request is active: complete it before the next start");
        // SAFETY: the program lets no other thread use a request that it is starting.
        unsafe {
            match &self.end {
                End::Send(send) => send.start()?,
                End::Receive { receive, .. } => receive.start()?,
                End::Collective(plan, round) => {
                    round.set(None);
                    round.set(Some(plan.start()?));
                }
            }
        }
        self.is_active.set(true);
        Ok(())
    }

    /// The result of a round that is done.
    #[inline(always)]
    pub fn report(&self, status: Out<Status>) -> Result {
        let (outcome, class) = match &self.end {
            End::Send(send) => (send.completion().outcome(), Class::Send),
            End::Receive { from_nobody: true, .. } => (Some(FROM_NOBODY.into()), Class::Receive),
            End::Receive { receive, .. } => (receive.completion().outcome(), Class::Receive),
            End::Collective(_, round) => (round.get().and_then(Started::outcome), Class::Collective),
        };
        conclude(outcome.unwrap_or_default(), class, status)
    }

    #[inline(always)]
    pub fn complete(&self, status: Out<Status>) -> Result {
        if self.is_active.replace(false) { self.report(status) } else { status.report_empty() }
    }

    /// Marks `partitions` of a collective, or has `mark` do it on a send.
    #[inline(always)]
    pub fn ready(
        &self,
        partitions: impl IntoIterator<Item = usize>,
        mark: impl FnOnce(&partitioned::Send) -> crate::Result<()>,
    ) -> Result {
        if let End::Send(send) = &self.end {
            return Ok(mark(send)?);
        }
        cold(move || match &self.end {
            End::Collective(plan, _) => {
                // SAFETY: the program leaves a ready partition alone until it has arrived.
                partitions.into_iter().try_for_each(|partition| Ok(unsafe { plan.ready(partition) }?))
            }
            _ => self.as_send().map(drop),
        })
    }

    #[inline(always)]
    pub fn arrived(&self, partition: usize) -> Result<bool> {
        match &self.end {
            End::Collective(plan, _) => cold(move || Ok(plan.test_arrived(partition)?)),
            _ => Ok(self.as_receive()?.arrived(partition)?),
        }
    }

    #[inline(always)]
    pub fn as_send(&self) -> Result<&partitioned::Send> {
        match &self.end {
            End::Send(send) => Ok(send),
            _ => Err(failure!(MPI_ERR_REQUEST, "the request is not a partitioned send")),
        }
    }

    #[inline(always)]
    pub fn as_receive(&self) -> Result<&partitioned::Receive> {
        match &self.end {
            End::Receive { receive, .. } => Ok(receive),
            _ => Err(failure!(MPI_ERR_REQUEST, "the request is not a partitioned receive")),
        }
    }
}
