//! Communicators.

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering},
};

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
    comm: Comm,
    /// A thread is inside [`Communicator::in_turn`].
    is_constructing: AtomicBool,
}

impl Communicator {
    #[doc(hidden)]
    pub fn new(comm: Comm) -> Self {
        Self { comm, is_constructing: AtomicBool::new(false) }
    }

    /// Runs a constructor that takes several collective steps, so that another thread's steps do not fall between them.
    pub(super) fn in_turn<R>(&self, construct: impl FnOnce(&Comm) -> R) -> R {
        struct Turn<'a>(&'a AtomicBool);
        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                // Pairs with the swap below.
                self.0.store(false, Ordering::Release);
            }
        }
        while self.is_constructing.swap(true, Ordering::Acquire) {
            self.comm.engine().wait_until(|| !self.is_constructing.load(Ordering::Relaxed));
        }
        let _turn = Turn(&self.is_constructing);
        construct(&self.comm)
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
