//! The algorithms, each written for one rank with a schedule builder, and the two patterns that they share.

pub mod barrier;
pub mod exchange;
pub mod reduce;
pub mod scan;
pub mod spread;

use super::members::Circle;
use crate::Rank;
use std::ops::Range;

/// A rank's place in a binomial tree whose subtrees are runs of neighbouring places, whatever the root.
struct Tree {
    parent: Option<Rank>,
    /// The places below this rank, and its own.
    below: Range<usize>,
    /// The smallest subtree first.
    children: Vec<(Rank, Range<usize>)>,
}

impl Tree {
    fn new(circle: &Circle) -> Self {
        let (size, me) = (circle.size(), circle.me);
        let top = |run: &Range<usize>| if run.contains(&circle.root) { circle.root } else { run.start };
        let mut tree = Self { parent: None, below: me..me + 1, children: Vec::new() };
        for half in distances(size) {
            let start = me & !(2 * half - 1);
            let (middle, run) = (start + half, start..size.min(start + 2 * half));
            if top(&run) != me {
                tree.parent = Some(circle.rank(top(&run)));
                break;
            }
            if middle < size {
                let other = if me < middle { middle..run.end } else { start..middle };
                tree.children.push((circle.rank(top(&other)), other));
                tree.below = run;
            }
        }
        tree
    }
}

/// A circle as a hypercube. To get a power of two, the first ranks pair up, and one of each pair acts for both.
///
/// Every reduction combines the pairs, then corners at distance 1, 2, 4 and so on, with the lower one on the left. So the
/// order in which an element is reduced depends on neither the algorithm, the root, the length nor its position.
struct Cube<'a> {
    circle: &'a Circle,
    corners: usize,
    /// This rank's, or its pair's.
    corner: usize,
    role: Role,
}

#[derive(Clone, Copy)]
enum Role {
    Alone,
    /// It acts for the rank in this place too.
    ActsFor(usize),
    /// This rank acts for it.
    LeavesTo(Rank),
}

impl<'a> Cube<'a> {
    fn new(circle: &'a Circle) -> Self {
        let mut cube = Self { circle, corners: 1 << circle.size().ilog2(), corner: 0, role: Role::Alone };
        cube.corner = cube.corner_of(circle.me);
        if cube.corner < cube.pairs() {
            let (acts, other) = (cube.place(cube.corner) == circle.me, circle.me ^ 1);
            cube.role = if acts { Role::ActsFor(other) } else { Role::LeavesTo(circle.rank(other)) };
        }
        cube
    }

    fn pairs(&self) -> usize {
        self.circle.size() - self.corners
    }

    fn corner_of(&self, place: usize) -> usize {
        if place < 2 * self.pairs() { place / 2 } else { place - self.pairs() }
    }

    fn place(&self, corner: usize) -> usize {
        match corner < self.pairs() {
            true if self.circle.root / 2 == corner => self.circle.root,
            true => 2 * corner,
            false => corner + self.pairs(),
        }
    }

    fn rank(&self, corner: usize) -> Rank {
        self.circle.rank(self.place(corner))
    }

    /// The rank at the corner that differs from this one in the bit `distance`.
    fn across(&self, distance: usize) -> Rank {
        self.rank(self.corner ^ distance)
    }
}

/// The powers of two below `size`.
fn distances(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}
