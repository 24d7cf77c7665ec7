//! The two communication patterns that the algorithms share.

use crate::{Rank, collective::members::Subgroup};
use std::ops::Range;

/// A rank's node in a binomial tree. Each subtree is a run of consecutive ranks, whichever rank is the root.
pub(super) struct BinomialTree {
    pub parent: Option<Rank>,
    /// The ranks of this rank's subtree.
    pub below: Range<usize>,
    /// Each child and the ranks of its subtree, the smallest subtree first.
    pub children: Vec<(Rank, Range<usize>)>,
}

impl BinomialTree {
    pub fn new(group: &Subgroup) -> Self {
        let (size, me) = (group.size(), group.rank);
        let top = |run: &Range<usize>| if run.contains(&group.root) { group.root } else { run.start };
        let mut tree = Self { parent: None, below: me..me + 1, children: Vec::new() };
        for half in distances(size) {
            let start = me & !(2 * half - 1);
            let (middle, run) = (start + half, start..size.min(start + 2 * half));
            if top(&run) != me {
                tree.parent = Some(group.world_rank(top(&run)));
                break;
            }
            if middle < size {
                let other = if me < middle { middle..run.end } else { start..middle };
                tree.children.push((group.world_rank(top(&other)), other));
                tree.below = run;
            }
        }
        tree
    }
}

/// A rank's part in recursive doubling.
///
/// The pattern needs a power of two of ranks. So the first ranks pair up, and one of each pair acts for both. The ranks
/// that remain get consecutive *virtual ranks*.
///
/// Every reduction first combines the pairs, and then the virtual ranks at distance 1, 2, 4 and so on, with the lower
/// one on the left. So the order in which an element is reduced does not depend on the algorithm, the root, the length
/// of the data or the element's index.
pub(super) struct Doubling<'a> {
    pub group: &'a Subgroup,
    /// The number of virtual ranks.
    pub size: usize,
    /// The two ranks of a pair have the same one.
    pub virtual_rank: usize,
    pub role: Role,
}

#[derive(Clone, Copy)]
pub(super) enum Role {
    Unpaired,
    /// This rank acts for the given rank too.
    Proxy(usize),
    /// The given rank acts for this one.
    Extra(Rank),
}

impl<'a> Doubling<'a> {
    pub fn new(group: &'a Subgroup) -> Self {
        let mut this = Self { group, size: 1 << group.size().ilog2(), virtual_rank: 0, role: Role::Unpaired };
        this.virtual_rank = this.virtual_rank_of(group.rank);
        if this.virtual_rank < this.pairs() {
            let (is_proxy, other) = (this.rank_of(this.virtual_rank) == group.rank, group.rank ^ 1);
            this.role = if is_proxy { Role::Proxy(other) } else { Role::Extra(group.world_rank(other)) };
        }
        this
    }

    fn pairs(&self) -> usize {
        self.group.size() - self.size
    }

    pub fn virtual_rank_of(&self, rank: usize) -> usize {
        if rank < 2 * self.pairs() { rank / 2 } else { rank - self.pairs() }
    }

    /// The rank that acts as a virtual rank. The root always acts for its pair.
    fn rank_of(&self, virtual_rank: usize) -> usize {
        match virtual_rank < self.pairs() {
            true if self.group.root / 2 == virtual_rank => self.group.root,
            true => 2 * virtual_rank,
            false => virtual_rank + self.pairs(),
        }
    }

    pub fn world_rank(&self, virtual_rank: usize) -> Rank {
        self.group.world_rank(self.rank_of(virtual_rank))
    }

    /// The rank that this one exchanges with in the step at `distance`.
    pub fn partner(&self, distance: usize) -> Rank {
        self.world_rank(self.virtual_rank ^ distance)
    }
}

/// The powers of two below `size`.
pub(super) fn distances(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}
