//! Groups.

use crate::{Result, group};

/// An ordered set of the job's processes. Working with groups involves no other rank.
///
/// ```
/// let world = partita::init()?;
/// let leader = world.group().include(&[0])?;
/// let workers = world.group().difference(&leader);
/// assert_eq!(world.subset(&workers)?.is_some(), world.rank() > 0);
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Group(pub(super) group::Group);

impl Group {
    /// The number of members.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The members with these ranks, in the order given. The ranks must differ.
    pub fn include(&self, ranks: &[usize]) -> Result<Self> {
        self.0.include(ranks).map(Self)
    }

    /// These members, then the rest of `other`'s.
    pub fn union(&self, other: &Self) -> Self {
        Self(self.0.union(&other.0))
    }

    /// The members that are in `other` too, in this group's order.
    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.intersection(&other.0))
    }

    /// The members that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        Self(self.0.difference(&other.0))
    }

    /// The rank in `other` of this group's member `rank`, if it is in both.
    pub fn translate(&self, rank: usize, other: &Self) -> Option<usize> {
        self.0.translate(rank, &other.0).ok()?
    }
}
