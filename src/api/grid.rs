//! Cartesian grids.

use std::array;
use std::ops::Deref;

use super::Communicator;
use crate::Result;
use crate::comm::{Axis, Cartesian, dims_create};
use crate::error::error;

/// A communicator whose ranks form a grid with `N` axes, the last running fastest. It dereferences to the
/// [`Communicator`].
///
/// ```
/// let world = partita::init()?;
/// let torus = world.grid([0, 0], [true, true])?;
/// let (west, east) = torus.shift(1, 1);
/// let mut halo = [0.0; 4];
/// torus.exchange(&[1.5; 4], east, &mut halo, west, 0)?;
/// assert_eq!(halo, [1.5; 4]);
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
#[derive(Debug)]
pub struct Grid<const N: usize> {
    communicator: Communicator,
    coordinates: [usize; N],
    cartesian: Cartesian,
}

impl Communicator {
    /// All the ranks as a [`Grid`], in the same order. Collective.
    ///
    /// Each 0 in `shape` is chosen so that the grid is as near a cube as can be. An axis that is `periodic` wraps around.
    pub fn grid<const N: usize>(&self, mut shape: [usize; N], periodic: [bool; N]) -> Result<Grid<N>> {
        dims_create(self.size(), &mut shape)?;
        let axes: [_; N] = array::from_fn(|axis| Axis { length: shape[axis], periodic: periodic[axis] });
        let comm = self
            .in_turn(|comm| comm.cartesian(&axes))?
            .ok_or_else(|| error!(Dimensions, "the grid leaves this rank out"))?;
        let cartesian = comm.as_cartesian()?.clone();
        let place = cartesian.coordinates(comm.rank())?;
        Ok(Grid { communicator: Self::new(comm), coordinates: array::from_fn(|axis| place[axis]), cartesian })
    }
}

impl<const N: usize> Grid<N> {
    /// The length of each axis.
    pub fn shape(&self) -> [usize; N] {
        array::from_fn(|axis| self.cartesian.axes()[axis].length)
    }

    /// This rank's coordinates.
    pub fn coordinates(&self) -> [usize; N] {
        self.coordinates
    }

    /// The rank at these coordinates, or `None` beyond the end of an axis that does not wrap around.
    pub fn rank_at(&self, coordinates: [isize; N]) -> Option<usize> {
        self.cartesian.rank(&coordinates).ok()
    }

    /// The ranks `steps` before and `steps` after this one along an axis, where the grid has them.
    ///
    /// # Panics
    /// If `axis` is not less than `N`.
    pub fn shift(&self, axis: usize, steps: isize) -> (Option<usize>, Option<usize>) {
        self.cartesian.shift(self.rank(), axis, steps).unwrap_or_else(|error| panic!("{error}")).into()
    }

    /// The ranks whose coordinates differ from this one's only on the kept axes, such as its row. Collective.
    pub fn slice(&self, keep: [bool; N]) -> Result<Communicator> {
        self.in_turn(|comm| comm.cartesian_sub(&keep)).map(Communicator::new)
    }
}

impl<const N: usize> Deref for Grid<N> {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.communicator
    }
}
