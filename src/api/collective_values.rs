//! Collectives that return their result: on one value, and on blocks whose lengths only their senders know.

use super::{Collective, Communicator, Data, Number, Reduction, Summable, data::zeroed};
use crate::{Result, error::ensure, profile::profiled};
use std::slice;

/// # Collectives on one value
///
/// ```
/// let world = partita::init()?;
/// let own = world.rank() + 1;
/// let (total, before) = (world.sum(own)?, world.exclusive_scan_one(own, partita::Reduction::sum())?);
/// assert!(before.unwrap_or(0) + own <= total && world.all(own > 0)?);
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
impl Communicator {
    /// The sum of all ranks' values. Integers wrap.
    pub fn sum<T: Summable>(&self, value: T) -> Result<T> {
        self.allreduce_one(value, Reduction::sum())
    }

    /// The least of all ranks' values.
    pub fn min<T: Number>(&self, value: T) -> Result<T> {
        self.allreduce_one(value, Reduction::min())
    }

    /// The greatest of all ranks' values.
    pub fn max<T: Number>(&self, value: T) -> Result<T> {
        self.allreduce_one(value, Reduction::max())
    }

    /// Whether the condition holds on every rank.
    pub fn all(&self, condition: bool) -> Result<bool> {
        Ok(self.allreduce_one(u8::from(condition), Reduction::logical_and())? != 0)
    }

    /// Whether the condition holds on some rank.
    pub fn any(&self, condition: bool) -> Result<bool> {
        Ok(self.allreduce_one(u8::from(condition), Reduction::logical_or())? != 0)
    }

    /// The combination of all ranks' values.
    #[inline]
    pub fn allreduce_one<T: Data>(&self, mut value: T, reduction: Reduction<T>) -> Result<T> {
        self.allreduce(slice::from_mut(&mut value), reduction).map(|()| value)
    }

    /// The combination of the values of this rank and all lower ones.
    pub fn scan_one<T: Data>(&self, mut value: T, reduction: Reduction<T>) -> Result<T> {
        self.collective(&Collective::Scan(reduction), slice::from_mut(&mut value)).map(|()| value)
    }

    /// The combination of the values of all lower ranks. The first rank gets `None`.
    pub fn exclusive_scan_one<T: Data>(&self, mut value: T, reduction: Reduction<T>) -> Result<Option<T>> {
        self.collective(&Collective::ExclusiveScan(reduction), slice::from_mut(&mut value))?;
        Ok((self.rank() > 0).then_some(value))
    }

    /// The root's value. The other ranks' are ignored.
    pub fn broadcast_one<T: Data>(&self, mut value: T, root: usize) -> Result<T> {
        self.broadcast(slice::from_mut(&mut value), root).map(|()| value)
    }

    /// All ranks' values, in order.
    pub fn allgather_one<T: Data>(&self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.size()];
        self.collective(&Collective::Allgather { counts: None }, &mut all).map(|()| all)
    }
}

/// # Collectives on unequal lengths
///
/// The ranks first exchange their counts, and then the data. Blocks lie back to back in the ranks' order. A result comes
/// with the number of elements that each rank has sent.
///
/// ```
/// let world = partita::init()?;
/// let (all, counts) = world.allgather_vec(&vec![7u32; world.rank()])?;
/// assert_eq!((all.len(), counts[world.rank()]), (counts.iter().sum(), world.rank()));
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
impl Communicator {
    /// Gives the root every rank's `data`. The other ranks get two empty vectors.
    pub fn gather_vec<T: Data>(&self, data: &[T], root: usize) -> Result<(Vec<T>, Vec<usize>)> {
        profiled!("Communicator::gather_vec", Some(size_of_val(data)), self.gather_vec(data, root));
        let mut counts = vec![0; if root == self.rank() { self.size() } else { 0 }];
        self.collective_into(&Collective::Gather { root, counts: None }, &[data.len()], &mut counts)?;
        with_room(counts, |counts, all| {
            self.collective_into(&Collective::Gather { root, counts: Some(counts) }, data, all)
        })
    }

    /// Gives every rank every rank's `data`.
    pub fn allgather_vec<T: Data>(&self, data: &[T]) -> Result<(Vec<T>, Vec<usize>)> {
        profiled!("Communicator::allgather_vec", Some(size_of_val(data)), self.allgather_vec(data));
        with_room(self.allgather_one(data.len())?, |counts, all| {
            self.collective_into(&Collective::Allgather { counts: Some(counts) }, data, all)
        })
    }

    /// Sends each rank its block of the root's `data`, with these `counts`. The other ranks' arguments are ignored.
    pub fn scatter_vec<T: Data>(&self, data: &[T], counts: &[usize], root: usize) -> Result<Vec<T>> {
        profiled!("Communicator::scatter_vec", None, self.scatter_vec(data, counts, root));
        if root == self.rank() {
            self.check_counts(data.len(), counts)?;
        }
        let mut own = vec![0];
        self.collective_into(&Collective::Scatter { root, counts: None }, counts, &mut own)?;
        let scatter = Collective::Scatter { root, counts: Some(counts) };
        Ok(with_room(own, |_, block| self.collective_into(&scatter, data, block))?.0)
    }

    /// Sends each rank its block of `data`, with these `counts`, and gives the blocks that have come.
    pub fn alltoall_vec<T: Data>(&self, data: &[T], counts: &[usize]) -> Result<(Vec<T>, Vec<usize>)> {
        profiled!("Communicator::alltoall_vec", Some(size_of_val(data)), self.alltoall_vec(data, counts));
        self.check_counts(data.len(), counts)?;
        let mut incoming = counts.to_vec();
        self.collective_into(&Collective::Alltoall, counts, &mut incoming)?;
        with_room(incoming, |receive, all| {
            self.collective_into(&Collective::AlltoallVaried { send: counts, receive }, data, all)
        })
    }

    fn check_counts(&self, len: usize, counts: &[usize]) -> Result<()> {
        ensure!(counts.len() == self.size(), Count, "{} counts are listed for {} ranks", counts.len(), self.size());
        ensure!(total(counts) == len, Count, "the counts come to {} elements, but the buffer has {len}", total(counts));
        Ok(())
    }
}

fn total(counts: &[usize]) -> usize {
    counts.iter().copied().fold(0, usize::saturating_add)
}

/// Has `fill` receive blocks with these counts.
fn with_room<T: Data>(
    counts: Vec<usize>,
    fill: impl FnOnce(&[usize], &mut [T]) -> Result<()>,
) -> Result<(Vec<T>, Vec<usize>)> {
    let mut blocks = zeroed(total(&counts))?;
    fill(&counts, &mut blocks).map(|()| (blocks, counts))
}
