//! A value for each peer, in a table that grows when other jobs are connected.

use crate::{Rank, rank::JobId};

/// A value for each peer. Finding that of a rank of the own job costs one bounds check, as in a `Vec`.
#[derive(Clone, Debug, Default)]
pub struct PeerMap<T> {
    own: Vec<T>,
    /// The tables of the other jobs, from job 1 on.
    others: Vec<Vec<T>>,
}

impl<T: Default> PeerMap<T> {
    /// A map that has default values for the first `size` ranks of the own job.
    pub fn new(size: usize) -> Self {
        Self { own: std::iter::repeat_with(T::default).take(size).collect(), others: Vec::new() }
    }

    /// The peer's value, or `None` if the map has not grown that far.
    #[inline(always)]
    pub fn get(&self, peer: Rank) -> Option<&T> {
        self.own.get(peer.index()).or_else(|| self.get_other(peer))
    }

    #[cold]
    fn get_other(&self, peer: Rank) -> Option<&T> {
        self.others.get(peer.job().index().checked_sub(1)?)?.get(peer.in_job())
    }

    /// The peer's value. The map grows with default values to hold it.
    #[inline(always)]
    pub fn entry(&mut self, peer: Rank) -> &mut T {
        if peer.index() < self.own.len() { &mut self.own[peer.index()] } else { self.grow_for(peer) }
    }

    #[cold]
    fn grow_for(&mut self, peer: Rank) -> &mut T {
        let job = peer.job().index();
        self.others.resize_with(self.others.len().max(job), Vec::new);
        let table = if job == 0 { &mut self.own } else { &mut self.others[job - 1] };
        table.resize_with(table.len().max(peer.in_job() + 1), T::default);
        &mut table[peer.in_job()]
    }

    /// Every value with its peer, in ascending order of the peers.
    pub fn iter(&self) -> impl Iterator<Item = (Rank, &T)> {
        let tables = (0..).map_while(JobId::new).zip(std::iter::once(&self.own).chain(&self.others));
        tables.flat_map(|(job, table)| table.iter().enumerate().map(move |(rank, value)| (Rank::of(job, rank), value)))
    }
}
