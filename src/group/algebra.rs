//! Groups made from groups (MPI 5.0, section 7.3).

use super::Group;
use crate::Result;
use crate::error::ensure;

/// How alike two groups or communicators are, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Similarity {
    /// Two groups with the same members in the same order, or one and the same communicator.
    Identical,
    /// Two communicators with the same members in the same order.
    Congruent,
    /// The same members in another order.
    Similar,
    /// Other members.
    Unequal,
}

/// The ranks `first`, `first + stride` and so on, not past `last`.
#[derive(Clone, Copy, Debug)]
pub struct IndexRange {
    pub first: i64,
    pub last: i64,
    pub stride: i64,
}

impl Group {
    pub fn compare(&self, other: &Self) -> Similarity {
        if self == other {
            Similarity::Identical
        } else if self.size() == other.size() && self.is_subset(other) {
            Similarity::Similar
        } else {
            Similarity::Unequal
        }
    }

    /// Whether every member is in `other` too.
    pub fn is_subset(&self, other: &Self) -> bool {
        self.iter().all(|rank| other.contains(rank))
    }

    /// The rank in `other` of the member at `index`.
    pub fn translate(&self, index: usize, other: &Self) -> Result<Option<usize>> {
        self.check_index(index)?;
        Ok(other.rank_of(self.member(index)))
    }

    /// These members, then the rest of `other`'s.
    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other.iter().filter(|&rank| !self.contains(rank))).collect()
    }

    /// The members that are in `other`, in this group's order.
    pub fn intersection(&self, other: &Self) -> Self {
        self.iter().filter(|&rank| other.contains(rank)).collect()
    }

    /// The members that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        self.iter().filter(|&rank| !other.contains(rank)).collect()
    }

    /// The members with these distinct ranks, in the order given.
    pub fn include(&self, indices: &[usize]) -> Result<Self> {
        self.mark(indices)?;
        Ok(indices.iter().map(|&index| self.member(index)).collect())
    }

    /// The members that do not have these distinct ranks.
    pub fn exclude(&self, indices: &[usize]) -> Result<Self> {
        let marked = self.mark(indices)?;
        Ok(self.iter().zip(marked).filter_map(|(rank, marked)| (!marked).then_some(rank)).collect())
    }

    pub fn include_ranges(&self, ranges: &[IndexRange]) -> Result<Self> {
        self.include(&self.expand(ranges)?)
    }

    pub fn exclude_ranges(&self, ranges: &[IndexRange]) -> Result<Self> {
        self.exclude(&self.expand(ranges)?)
    }

    /// Fails unless `index` is the rank of a member.
    #[inline]
    pub fn check_index(&self, index: usize) -> Result<()> {
        ensure!(index < self.size(), Rank, "rank {} is not in a group of {}", index as isize, self.size());
        Ok(())
    }

    fn mark(&self, indices: &[usize]) -> Result<Vec<bool>> {
        let mut marked = vec![false; self.size()];
        for &index in indices {
            self.check_index(index)?;
            ensure!(!std::mem::replace(&mut marked[index], true), Rank, "rank {index} is named twice");
        }
        Ok(marked)
    }

    fn expand(&self, ranges: &[IndexRange]) -> Result<Vec<usize>> {
        let mut indices = Vec::new();
        for &IndexRange { first, last, stride } in ranges {
            self.check_index(first as usize)?;
            let distance = last.saturating_sub(first);
            ensure!(
                stride != 0 && distance.signum() * stride.signum() >= 0,
                Argument,
                "a stride of {stride} does not lead from rank {first} to rank {last}"
            );
            for step in 0..=distance.saturating_div(stride) {
                let index = (first + step * stride) as usize;
                self.check_index(index)?;
                ensure!(indices.len() < self.size(), Rank, "the ranges name a rank twice");
                indices.push(index);
            }
        }
        Ok(indices)
    }
}
