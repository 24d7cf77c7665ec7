//! Communicators.

use std::{fmt, sync::Arc};

use super::Group;
use crate::Result;
use crate::comm::{Comm, Domain};
use crate::profile::profiled;

/// A group of ranks whose traffic is apart from every other communicator's.
///
/// Threads may share one. A call that makes a communicator is collective: every rank makes it, and all make their
/// collective calls on one communicator in the same order. Dropping a communicator waits for nobody, and operations
/// that it started run on.
///
/// ```
/// let world = partita::init()?;
/// let half = world.split(world.rank() as u32 % 2, 0)?;
/// assert_eq!(half.rank(), world.rank() / 2);
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
pub struct Communicator {
    /// MPI may have a handle of it too.
    comm: Arc<Comm>,
}

impl Communicator {
    #[doc(hidden)]
    pub fn new(comm: impl Into<Arc<Comm>>) -> Self {
        Self { comm: comm.into() }
    }

    pub(super) fn in_turn<R>(&self, construct: impl FnOnce(&Comm) -> R) -> R {
        self.comm.in_turn(construct)
    }

    #[doc(hidden)]
    pub fn shared(&self) -> &Arc<Comm> {
        &self.comm
    }

    #[doc(hidden)]
    pub fn raw(&self) -> &Comm {
        &self.comm
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> usize {
        self.comm.rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.comm.size()
    }

    /// The ranks, in order.
    pub fn group(&self) -> Group {
        Group(self.comm.group().clone())
    }

    /// The same ranks with traffic of their own, such as a library needs. Collective.
    pub fn duplicate(&self) -> Result<Self> {
        profiled!("Communicator::duplicate", None, self.duplicate());
        self.in_turn(Comm::dup).map(Self::new)
    }

    /// The ranks that pass this `color`, ordered by `key` and then by their rank here. Collective.
    pub fn split(&self, color: u32, key: i64) -> Result<Self> {
        profiled!("Communicator::split", None, self.split(color, key));
        self.in_turn(|comm| comm.split(Some(color), key)).map(Self::joined)
    }

    /// The ranks that can share memory with this one. Collective.
    pub fn split_by_host(&self) -> Result<Self> {
        profiled!("Communicator::split_by_host", None, self.split_by_host());
        self.in_turn(|comm| comm.split_type(Some(Domain::Host), 0)).map(Self::joined)
    }

    /// The communicator of a subgroup, for its members, and `None` for the other ranks. Collective.
    pub fn subset(&self, group: &Group) -> Result<Option<Self>> {
        profiled!("Communicator::subset", None, self.subset(group));
        Ok(self.in_turn(|comm| comm.create(&group.0))?.map(Self::new))
    }

    fn joined(comm: Option<Comm>) -> Self {
        Self::new(comm.expect("a rank with a color gets a communicator"))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
