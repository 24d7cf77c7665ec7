//! Ordered sets of processes, and the contexts that keep communicators apart.
//!
//! A [`Rank`] is a world rank. A `usize` is a rank in a group, which is the index of a member.

#![deny(unsafe_code)]

mod algebra;
mod context;
mod hosts;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Weak};

pub use algebra::{IndexRange, Similarity};
pub use context::{Context, Contexts};
pub use hosts::locate;

use crate::{Rank, rank::JobId};

/// An ordered set of world ranks. Cloning is cheap, and evenly spaced ranks take no memory.
///
/// A set has one representation, so equal groups are equal field by field.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Group(Members);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Members {
    /// `step` is never 0, and is 1 for fewer than two members.
    Spaced { first: u32, step: i32, size: u32 },
    /// Every group with a member of another job is of this kind, so that a [`Watch`] can tell whether it is in use.
    Irregular(Arc<Irregular>),
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Irregular {
    ranks: Box<[Rank]>,
    /// The ranks in the group, sorted by their world ranks.
    by_rank: Box<[u32]>,
}

/// Tells whether any clone of a group with members of other jobs still exists.
pub struct Watch(Weak<Irregular>);

impl Watch {
    pub fn group(&self) -> Option<Group> {
        self.0.upgrade().map(|list| Group(Members::Irregular(list)))
    }

    /// Whether it watches this very group or a clone of it, and not merely an equal one.
    pub fn is_of(&self, group: &Group) -> bool {
        matches!(&group.0, Members::Irregular(list) if std::ptr::eq(Arc::as_ptr(list), self.0.as_ptr()))
    }
}

impl Group {
    /// The group without members.
    pub const fn empty() -> Self {
        Self::world(0)
    }

    /// The ranks from 0 to `size - 1`.
    pub const fn world(size: usize) -> Self {
        Self(Members::Spaced { first: 0, step: 1, size: size as u32 })
    }

    /// The group of one rank of the own job.
    pub const fn single(rank: Rank) -> Self {
        Self(Members::Spaced { first: rank.0, step: 1, size: 1 })
    }

    /// The group of these distinct ranks, in this order.
    pub fn from_ranks(ranks: Vec<Rank>) -> Self {
        let gap = |pair: &[Rank]| pair[1].0.wrapping_sub(pair[0].0) as i32;
        let step = ranks.get(..2).map_or(1, gap);
        if step != 0
            && ranks.iter().all(|rank| rank.job() == JobId::OWN)
            && ranks.windows(2).all(|pair| gap(pair) == step)
        {
            let first = ranks.first().map_or(0, |rank| rank.0);
            return Self(Members::Spaced { first, step, size: ranks.len() as u32 });
        }
        let mut by_rank: Box<[u32]> = (0..ranks.len() as u32).collect();
        by_rank.sort_unstable_by_key(|&index| ranks[index as usize]);
        Self(Members::Irregular(Arc::new(Irregular { ranks: ranks.into(), by_rank })))
    }

    /// The members that belong to other jobs, in descending order.
    pub fn of_other_jobs(&self) -> impl Iterator<Item = Rank> + '_ {
        let list = if let Members::Irregular(list) = &self.0 { Some(list) } else { None };
        let descending = list.into_iter().flat_map(|it| it.by_rank.iter().rev().map(|&at| it.ranks[at as usize]));
        descending.take_while(|rank| rank.job() != JobId::OWN)
    }

    pub fn has_other_jobs(&self) -> bool {
        self.of_other_jobs().next().is_some()
    }

    /// An equal group that no [`Watch`] sees.
    pub fn unwatched(self) -> Self {
        if self.has_other_jobs() { self.iter().collect() } else { self }
    }

    /// A watch on this group and its clones, if it has members of other jobs.
    pub fn watch(&self) -> Option<Watch> {
        let Members::Irregular(list) = &self.0 else { return None };
        self.has_other_jobs().then(|| Watch(Arc::downgrade(list)))
    }

    /// How many members there are.
    #[inline]
    pub fn size(&self) -> usize {
        match &self.0 {
            Members::Spaced { size, .. } => *size as usize,
            Members::Irregular(list) => list.ranks.len(),
        }
    }

    /// The world rank of the member at `index`, which must be less than the size.
    #[inline]
    pub fn member(&self, index: usize) -> Rank {
        debug_assert!(index < self.size());
        match &self.0 {
            Members::Spaced { first, step, .. } => Rank(first.wrapping_add_signed(step.wrapping_mul(index as i32))),
            Members::Irregular(list) => list.ranks[index],
        }
    }

    /// The rank in this group of a world rank, if that is a member.
    #[inline]
    pub fn rank_of(&self, rank: Rank) -> Option<usize> {
        match self.0 {
            Members::Spaced { first, step, size } => {
                let (distance, step) = (i64::from(rank.0) - i64::from(first), i64::from(step));
                let index = if step == 1 { distance } else { (distance % step == 0).then(|| distance / step)? };
                (0..i64::from(size)).contains(&index).then_some(index as usize)
            }
            Members::Irregular(ref list) => {
                let found = list.by_rank.binary_search_by_key(&rank, |&index| list.ranks[index as usize]);
                found.ok().map(|found| list.by_rank[found] as usize)
            }
        }
    }

    /// Whether `rank` is a member.
    #[inline]
    pub fn contains(&self, rank: Rank) -> bool {
        self.rank_of(rank).is_some()
    }

    /// The members in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Rank> + DoubleEndedIterator + Clone + '_ {
        (0..self.size()).map(|index| self.member(index))
    }
}

impl FromIterator<Rank> for Group {
    fn from_iter<I: IntoIterator<Item = Rank>>(ranks: I) -> Self {
        Self::from_ranks(ranks.into_iter().collect())
    }
}
