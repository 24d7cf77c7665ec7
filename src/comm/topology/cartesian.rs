//! Grids of ranks, in row-major order.

use crate::Result;
use crate::error::{ensure, error};

/// One dimension of a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub length: usize,
    /// Whether the axis wraps around.
    pub periodic: bool,
}

/// The shape of a grid. One without axes has a single rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cartesian(Box<[Axis]>);

impl Cartesian {
    /// The grid with these axes, which must fit in `ranks`.
    pub fn new(axes: &[Axis], ranks: usize) -> Result<Self> {
        ensure!(axes.iter().all(|axis| axis.length > 0), Dimensions, "an axis of a grid has the length 0");
        let size = axes.iter().fold(1usize, |size, axis| size.saturating_mul(axis.length));
        ensure!(size <= ranks, Dimensions, "a grid of {size} ranks does not fit in a communicator of {ranks}");
        Ok(Self(axes.into()))
    }

    pub fn axes(&self) -> &[Axis] {
        &self.0
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(|axis| axis.length).product()
    }

    pub fn coordinates(&self, rank: usize) -> Result<Vec<usize>> {
        ensure!(rank < self.size(), Rank, "rank {} is not in a grid of {}", rank as isize, self.size());
        Ok((0..self.0.len()).map(|axis| self.coordinate(rank, axis)).collect())
    }

    /// The rank at these coordinates, which wrap around on periodic axes.
    pub fn rank(&self, coordinates: &[isize]) -> Result<usize> {
        ensure!(coordinates.len() == self.0.len(), Dimensions, "a place in this grid has {} coordinates", self.0.len());
        self.0.iter().zip(coordinates).try_fold(0, |rank, (axis, &at)| match axis.wrap(at as i128) {
            Some(at) => Ok(rank * axis.length + at),
            None => Err(error!(Argument, "{at} is not on an axis of {} that does not wrap around", axis.length)),
        })
    }

    /// The ranks `steps` before and `steps` after `rank` along an axis, unless the grid ends first.
    pub fn shift(&self, rank: usize, axis: usize, steps: isize) -> Result<[Option<usize>; 2]> {
        ensure!(axis < self.0.len(), Dimensions, "a grid with {} axes has no axis {}", self.0.len(), axis as isize);
        Ok(self.around(rank, axis, steps))
    }

    pub(super) fn around(&self, rank: usize, axis: usize, steps: isize) -> [Option<usize>; 2] {
        let (from, stride) = (self.coordinate(rank, axis), self.stride(axis));
        [-(steps as i128), steps as i128]
            .map(|steps| self.0[axis].wrap(from as i128 + steps).map(|to| rank - from * stride + to * stride))
    }

    /// The grid of the kept axes, and the ranks of the one such grid that holds `rank`.
    pub fn slice(&self, rank: usize, keep: &[bool]) -> Result<(Self, Vec<usize>)> {
        ensure!(keep.len() == self.0.len(), Dimensions, "the grid has {} axes, not {}", self.0.len(), keep.len());
        let kept = || (0..keep.len()).filter(|&axis| keep[axis]);
        let origin = kept().fold(rank, |origin, axis| origin - self.coordinate(rank, axis) * self.stride(axis));
        let ranks = kept().fold(vec![origin], |ranks, axis| {
            let (length, stride) = (self.0[axis].length, self.stride(axis));
            ranks.into_iter().flat_map(|first| (0..length).map(move |at| first + at * stride)).collect()
        });
        Ok((Self(kept().map(|axis| self.0[axis]).collect()), ranks))
    }

    fn stride(&self, axis: usize) -> usize {
        self.0[axis + 1..].iter().map(|axis| axis.length).product()
    }

    fn coordinate(&self, rank: usize, axis: usize) -> usize {
        rank / self.stride(axis) % self.0[axis].length
    }
}

impl Axis {
    fn wrap(self, at: i128) -> Option<usize> {
        let wrapped = at.rem_euclid(self.length as i128);
        (self.periodic || wrapped == at).then_some(wrapped as usize)
    }
}

/// Replaces each 0 in `lengths`, so that the grid has `ranks` ranks and is as near a cube as can be: `MPI_Dims_create`.
/// The new lengths do not increase.
pub fn dims_create(ranks: usize, lengths: &mut [usize]) -> Result<()> {
    ensure!((1..=u32::MAX as usize).contains(&ranks), Argument, "a grid cannot have {} ranks", ranks as isize);
    let given = lengths.iter().filter(|&&length| length > 0).fold(1usize, |size, &length| size.saturating_mul(length));
    let free = lengths.iter().filter(|&&length| length == 0).count();
    ensure!(
        ranks.is_multiple_of(given) && (free > 0 || given == ranks),
        Dimensions,
        "no grid of {ranks} ranks has the lengths {lengths:?}, where 0 is any length"
    );
    let rest = ranks / given;
    let mut divisors: Vec<_> =
        (1..=rest.isqrt()).filter(|&d| rest.is_multiple_of(d)).flat_map(|d| [d, rest / d]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut search = Factoring { divisors: &divisors, slots: free, chosen: Vec::new(), best: vec![rest] };
    search.extend(rest);
    let factors = search.best.into_iter().chain(std::iter::repeat(1));
    lengths.iter_mut().filter(|length| **length == 0).zip(factors).for_each(|(length, factor)| *length = factor);
    Ok(())
}

/// Looks for the factors whose largest and smallest differ least. Each list of factors is in falling order,
/// and leaves out those that are 1.
struct Factoring<'a> {
    divisors: &'a [usize],
    slots: usize,
    chosen: Vec<usize>,
    best: Vec<usize>,
}

impl Factoring<'_> {
    fn spread(&self, factors: &[usize]) -> usize {
        factors.first().map_or(0, |first| first - factors.get(self.slots - 1).unwrap_or(&1))
    }

    fn rising(&self, factors: &[usize]) -> impl Iterator<Item = usize> {
        std::iter::repeat_n(1, self.slots - factors.len()).chain(factors.iter().rev().copied())
    }

    fn extend(&mut self, rest: usize) {
        if rest == 1 {
            // Of equal spreads, the one whose smallest factors are larger is nearer a cube.
            let is_better = || {
                let by_spread = self.spread(&self.chosen).cmp(&self.spread(&self.best));
                by_spread.then_with(|| self.rising(&self.best).cmp(self.rising(&self.chosen))).is_lt()
            };
            if self.slots > 0 && is_better() {
                self.best.clone_from(&self.chosen);
            }
            return;
        }
        let (left, limit) = ((self.slots - self.chosen.len()).min(64) as u32, *self.chosen.last().unwrap_or(&rest));
        for &factor in self.divisors.iter().take_while(|&&factor| factor <= limit) {
            // The smallest factor is at most this one, and at most the root of what is left.
            let first = *self.chosen.first().unwrap_or(&factor);
            let smallest = first.saturating_sub(self.spread(&self.best)).max(1);
            if smallest.saturating_pow(left) > rest {
                break;
            }
            if rest.is_multiple_of(factor) && factor.saturating_pow(left) >= rest {
                self.chosen.push(factor);
                self.extend(rest / factor);
                self.chosen.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dims<const N: usize>(ranks: usize, mut lengths: [usize; N]) -> Option<[usize; N]> {
        dims_create(ranks, &mut lengths).ok().map(|()| lengths)
    }

    #[test]
    fn grids_are_as_near_a_cube_as_can_be() {
        assert_eq!(dims(6, [0, 3, 0]), Some([2, 3, 1]));
        assert_eq!(dims(7, [0, 3, 0]), None);
        assert_eq!(dims(6, [3]), None);
        assert_eq!(dims(1, []), Some([]));
        assert_eq!(dims(5040, [0; 3]), Some([21, 16, 15]));
        assert_eq!(dims(98_784, [0; 5]), Some([14, 14, 9, 8, 7]));
        assert_eq!(dims(2_095_133_040, [0; 40]).unwrap()[..4], [19, 17, 13, 11]);
        for ranks in 1..400 {
            let all = (1..=ranks).flat_map(|a| (1..=a).map(move |b| [a, b, ranks / a / b]));
            let best = all.filter(|[a, b, c]| c <= b && a * b * c == ranks).min_by_key(|&[a, _, c]| (a - c, ranks - c));
            assert_eq!(dims(ranks, [0; 3]), best);
        }
    }

    #[test]
    fn only_periodic_axes_wrap() {
        let grid =
            Cartesian::new(&[Axis { length: 2, periodic: false }, Axis { length: 3, periodic: true }], 6).unwrap();
        assert_eq!(grid.coordinates(5), Ok(vec![1, 2]));
        assert_eq!(grid.rank(&[1, -1]), Ok(5));
        assert!(grid.rank(&[2, 0]).is_err());
        assert_eq!(grid.shift(5, 0, 1), Ok([Some(2), None]));
        assert_eq!(grid.shift(5, 1, -4), Ok([Some(3), Some(4)]));
        assert_eq!(grid.slice(4, &[true, false]).unwrap().1, [1, 4]);
    }
}
