//! The ranks that make collective calls together.

use super::Call;
use crate::{
    Result,
    engine::{Engine, Request},
    error::error,
    group::{Context, Group},
};
use std::sync::Arc;

pub(super) struct Members {
    pub group: Group,
    pub position: usize,
    pub remote: Option<Group>,
}

impl Members {
    pub fn peers(&self) -> &Group {
        self.remote.as_ref().unwrap_or(&self.group)
    }
}

/// One rank's end of a communicator's collectives. Dropping it lets pending operations run to their end.
pub struct Team {
    engine: Arc<Engine>,
    context: Context,
    members: Members,
}

/// A persistent collective.
pub struct Plan(());

impl Team {
    /// Local and cheap. `position` is this rank's in `group`; both sides of an intercommunicator share the context.
    pub fn new(engine: Arc<Engine>, context: Context, group: Group, position: usize, remote: Option<Group>) -> Self {
        Self { engine, context, members: Members { group, position, remote } }
    }

    /// # Safety
    /// The call's buffers are left alone until the request is done.
    pub unsafe fn start(&self, call: &Call) -> Result<Request> {
        call.check(&self.members)?;
        Err(error!(Unsupported, "collectives on {:?}", self.context))
    }

    /// # Safety
    /// See [`Team::start`].
    pub unsafe fn run(&self, call: &Call) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe { self.start(call) }?.wait(&self.engine).into_result().map(drop)
    }

    pub fn barrier(&self) -> Result<()> {
        // SAFETY: a barrier has no buffers.
        unsafe { self.run(&Call::barrier()) }
    }

    /// The values of all ranks, in order.
    pub fn allgather_value<T: bytemuck::Pod>(&self, _value: &T) -> Result<Vec<T>> {
        Err(error!(Unsupported, "collectives on {:?}", self.context))
    }

    /// # Safety
    /// The call's buffers stay valid until the plan is dropped and its last round is done.
    pub unsafe fn plan(&self, _call: Call) -> Result<Plan> {
        Err(error!(Unsupported, "collectives on {:?}", self.context))
    }
}

impl Plan {
    /// # Safety
    /// The buffers are left alone until the request is done.
    pub unsafe fn start(&self) -> Result<Request> {
        Err(error!(Unsupported, "persistent collectives"))
    }
}
