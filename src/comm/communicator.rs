//! A communicator, and the calls on it that involve no other rank.

use super::{
    job::Job,
    topology::{Adjacency, Cartesian, Graph, Topology},
};
use crate::{
    Error, Rank, Result,
    collective::{CollectiveContext, Neighbourhood},
    engine::Engine,
    error::{ensure, error},
    group::{Context, Group, Similarity},
    message::{Envelope, Pattern, Sender},
};
use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

/// A group of ranks and a context for their traffic. The operations that were started on it may outlive it.
pub struct Comm {
    job: Arc<Job>,
    engine: Arc<Engine>,
    context: Context,
    group: Group,
    /// The remote group of an intercommunicator.
    remote: Option<Group>,
    rank: usize,
    collectives: CollectiveContext,
    /// The collectives among both groups of an intercommunicator as one. Its first `idup` sets them up.
    pub(super) both_groups: OnceLock<Box<CollectiveContext>>,
    /// The topology, and this rank's neighbours in it.
    topology: Option<Arc<(Topology, Arc<Neighbourhood>)>>,
    /// A thread is inside [`Comm::in_turn`].
    is_constructing: AtomicBool,
}

impl Comm {
    /// This rank must be a member of `group`.
    pub fn new(job: Arc<Job>, context: Context, group: Group, remote: Option<Group>) -> Self {
        let engine = job.engine().clone();
        let (group, remote) = (job.watched(group), remote.map(|remote| job.watched(remote)));
        let rank = group.rank_of(engine.rank()).expect("a rank is in its own communicator");
        let collectives = CollectiveContext::new(engine.clone(), context, group.clone(), rank, remote.clone());
        let (both_groups, topology, is_constructing) = Default::default();
        Self { job, engine, context, group, remote, rank, collectives, both_groups, topology, is_constructing }
    }

    /// The communicator of all ranks. A rank makes it once.
    pub fn world(job: Arc<Job>) -> Self {
        let group = Group::world(job.engine().hosts().len());
        Self::new(job, Context::WORLD, group, None)
    }

    /// The communicator of this rank alone. A rank makes it once.
    pub fn alone(job: Arc<Job>) -> Self {
        let group = Group::single(job.engine().rank());
        Self::new(job, Context::SELF, group, None)
    }

    pub(super) fn with_topology(self, topology: Topology) -> Self {
        let neighbours = topology.neighbours(self.rank);
        Self { topology: Some(Arc::new((topology, neighbours.into()))), ..self }
    }

    /// Gives a function that makes a duplicate with a given context. It does not keep this communicator alive.
    pub(super) fn duplicator(&self) -> impl Fn(Context) -> Self + Send + Sync + use<> {
        let (job, group, remote) = (self.job.clone(), self.group.clone(), self.remote.clone());
        let topology = self.topology.clone();
        move |context| Self {
            topology: topology.clone(),
            ..Self::new(job.clone(), context, group.clone(), remote.clone())
        }
    }

    /// Runs a constructor that takes several collective steps, so that another thread's steps do not fall between them.
    pub fn in_turn<R>(&self, construct: impl FnOnce(&Self) -> R) -> R {
        struct Turn<'a>(&'a AtomicBool);
        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                // Pairs with the swap below.
                self.0.store(false, Ordering::Release);
            }
        }
        while self.is_constructing.swap(true, Ordering::Acquire) {
            self.engine.wait_until(|| !self.is_constructing.load(Ordering::Relaxed));
        }
        let _turn = Turn(&self.is_constructing);
        construct(self)
    }

    /// Where collectives are started.
    #[inline]
    pub fn collectives(&self) -> &CollectiveContext {
        &self.collectives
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

    /// This process's rank in the communicator.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// The group that sources and destinations are ranks of.
    #[inline]
    pub fn peers(&self) -> &Group {
        self.remote.as_ref().unwrap_or(&self.group)
    }

    /// The world rank of a source or a destination.
    #[inline]
    pub fn peer(&self, rank: usize) -> Result<Rank> {
        let size = self.peers().size();
        ensure!(rank < size, Rank, "there is no rank {} in a communicator of {size}", rank as isize);
        Ok(self.peers().member(rank))
    }

    /// The envelope of a message from this rank.
    #[inline]
    pub fn envelope(&self, tag: i32) -> Result<Envelope> {
        check_tag(tag)?;
        Ok(Envelope { context: self.context, source: self.rank as u32, tag })
    }

    /// What a receive matches. `None` is a wildcard.
    #[inline]
    pub fn pattern(&self, source: Option<usize>, tag: Option<i32>) -> Result<Pattern> {
        tag.map(check_tag).transpose()?;
        let sender = match source {
            Some(rank) => Sender::One(self.peer(rank)?),
            None => Sender::Any(self.peers().clone()),
        };
        Ok(Pattern { context: self.context, sender, tag })
    }

    #[inline]
    pub fn is_inter(&self) -> bool {
        self.remote.is_some()
    }

    pub fn compare(&self, other: &Self) -> Similarity {
        let remote = match (&self.remote, &other.remote) {
            _ if self.context == other.context => return Similarity::Identical,
            (None, None) => Similarity::Identical,
            (Some(one), Some(other)) => one.compare(other),
            _ => Similarity::Unequal,
        };
        self.group.compare(&other.group).max(remote).max(Similarity::Congruent)
    }

    /// The group, or both groups of an intercommunicator in an order that they agree on.
    pub fn everyone(&self) -> Group {
        match &self.remote {
            None => self.group.clone(),
            Some(remote) => self.job.both(&self.group, remote),
        }
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_ref().map(|it| &it.0)
    }

    pub fn neighbours(&self) -> Result<&Arc<Neighbourhood>> {
        self.topology.as_ref().map(|it| &it.1).ok_or_else(|| lacks("a"))
    }

    pub fn as_cartesian(&self) -> Result<&Cartesian> {
        if let Some(Topology::Cartesian(grid)) = self.topology() { Ok(grid) } else { Err(lacks("a Cartesian")) }
    }

    pub fn as_graph(&self) -> Result<&Graph> {
        if let Some(Topology::Graph(graph)) = self.topology() { Ok(graph) } else { Err(lacks("a graph")) }
    }

    pub fn as_adjacency(&self) -> Result<&Adjacency> {
        if let Some(Topology::Distributed(own)) = self.topology() { Ok(own) } else { Err(lacks("a distributed graph")) }
    }
}

fn lacks(kind: &str) -> Error {
    error!(Topology, "the communicator does not have {kind} topology")
}

#[inline]
pub(super) fn check_tag(tag: i32) -> Result<()> {
    ensure!(tag >= 0, Tag, "the tag {tag} is negative");
    Ok(())
}
