//! Communicators.

use crate::comm::Comm;

/// A group of ranks whose traffic is apart from every other communicator's.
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
}
