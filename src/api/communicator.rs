//! Communicators.

use std::fmt;

use super::Group;
use crate::Result;
use crate::comm::{Comm, Domain};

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
pub struct Communicator(Comm);

impl Communicator {
    pub(crate) fn new(comm: Comm) -> Self {
        Self(comm)
    }

    #[doc(hidden)]
    pub fn raw(&self) -> &Comm {
        &self.0
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The ranks, in order.
    pub fn group(&self) -> Group {
        Group(self.0.group().clone())
    }

    /// The same ranks with traffic of their own, such as a library needs. Collective.
    pub fn duplicate(&self) -> Result<Self> {
        self.0.dup().map(Self)
    }

    /// The ranks that pass this `color`, ordered by `key` and then by their number here. Collective.
    pub fn split(&self, color: u32, key: i64) -> Result<Self> {
        self.0.split(Some(color), key).map(Self::joined)
    }

    /// The ranks that can share memory with this one. Collective.
    pub fn split_by_host(&self) -> Result<Self> {
        self.0.split_type(Some(Domain::Host), 0).map(Self::joined)
    }

    /// The communicator of a subgroup, for its members, and `None` for the other ranks. Collective.
    pub fn subset(&self, group: &Group) -> Result<Option<Self>> {
        Ok(self.0.create(&group.0)?.map(Self))
    }

    fn joined(comm: Option<Comm>) -> Self {
        Self(comm.expect("a rank with a color gets a communicator"))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
