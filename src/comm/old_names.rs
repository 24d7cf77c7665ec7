//! Old names, until their users have moved. Each only forwards to its new name.

pub use crate::collective::Neighbourhood as Neighbours;

impl super::communicator::Comm {
    #[inline]
    pub fn team(&self) -> &crate::collective::CollectiveContext {
        self.collectives()
    }
}
