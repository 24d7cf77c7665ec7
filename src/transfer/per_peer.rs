//! State for each peer, in a job that may grow.

use crate::Rank;

/// A value for each rank, which starts as the default.
#[derive(Default)]
pub(super) struct PerPeer<T>(Vec<T>);

impl<T: Default> PerPeer<T> {
    #[inline(always)]
    pub fn get(&mut self, peer: Rank) -> &mut T {
        if peer.index() < self.0.len() { &mut self.0[peer.index()] } else { self.grow(peer) }
    }

    #[cold]
    fn grow(&mut self, peer: Rank) -> &mut T {
        self.0.resize_with(peer.index() + 1, T::default);
        &mut self.0[peer.index()]
    }
}
