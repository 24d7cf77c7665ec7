//! Communicators, their constructors and topologies.

mod construct;
mod founders;
mod job;
mod pending;
mod topology;

pub use construct::Domain;
pub use job::Job;
pub use pending::PendingComm;
pub use topology::{Adjacency, Axis, Cartesian, Edge, Graph, Neighbour, Neighbours, Topology, dims_create};

use crate::{
    Rank, Result,
    collective::Team,
    engine::Engine,
    error::ensure,
    group::{Context, Group},
    message::{Envelope, Pattern, Sender},
};
use std::sync::{Arc, OnceLock};

/// A group of ranks and a context for their traffic. Operations that it started outlive it.
pub struct Comm {
    job: Arc<Job>,
    engine: Arc<Engine>,
    context: Context,
    group: Group,
    /// The other side of an intercommunicator.
    remote: Option<Group>,
    rank: usize,
    team: Team,
    /// Both groups of an intercommunicator as one, from its first `idup` on.
    both_sides: OnceLock<Box<Team>>,
    topology: Option<Arc<topology::Placed>>,
}

impl Comm {
    /// This rank is a member of `group`.
    pub fn new(job: Arc<Job>, context: Context, group: Group, remote: Option<Group>) -> Self {
        let engine = job.engine().clone();
        let rank = group.rank_of(engine.rank()).expect("a rank is in its own communicator");
        let team = Team::new(engine.clone(), context, group.clone(), rank, remote.clone());
        Self { job, engine, context, group, remote, rank, team, both_sides: OnceLock::new(), topology: None }
    }

    /// Where collectives are started.
    #[inline]
    pub fn team(&self) -> &Team {
        &self.team
    }

    pub fn job(&self) -> &Arc<Job> {
        &self.job
    }

    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    #[inline]
    pub fn context(&self) -> Context {
        self.context
    }

    #[inline]
    pub fn group(&self) -> &Group {
        &self.group
    }

    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.remote.as_ref()
    }

    /// This rank's position in the group.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// The group that sources and destinations are positions in.
    #[inline]
    pub fn peers(&self) -> &Group {
        self.remote.as_ref().unwrap_or(&self.group)
    }

    /// The process at a source's or destination's position.
    #[inline]
    pub fn peer(&self, position: usize) -> Result<Rank> {
        let size = self.peers().size();
        ensure!(position < size, Rank, "there is no rank {} in a communicator of {size}", position as isize);
        Ok(self.peers().member(position))
    }

    /// The envelope of a message from this rank.
    #[inline]
    pub fn envelope(&self, tag: i32) -> Result<Envelope> {
        self.envelope_from(self.rank, tag)
    }

    /// The envelope of a message from the rank at position `source`.
    #[inline]
    pub fn envelope_from(&self, source: usize, tag: i32) -> Result<Envelope> {
        check_tag(tag)?;
        Ok(Envelope { context: self.context, source: source as u32, tag })
    }

    /// What a receive matches; `None` is a wildcard.
    #[inline]
    pub fn pattern(&self, source: Option<usize>, tag: Option<i32>) -> Result<Pattern> {
        tag.map(check_tag).transpose()?;
        let sender = match source {
            Some(position) => Sender::One(self.peer(position)?),
            None => Sender::Any(self.peers().clone()),
        };
        Ok(Pattern { context: self.context, sender, tag })
    }
}

#[inline]
fn check_tag(tag: i32) -> Result<()> {
    ensure!(tag >= 0, Tag, "the tag {tag} is negative");
    Ok(())
}
