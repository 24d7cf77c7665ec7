//! Parts of arrays with several dimensions (MPI 5.0, sections 5.1.3 and 5.1.4).

use super::Datatype;
use super::construct::scale;
use crate::Result;
use crate::error::ensure;

/// Which index of an array runs fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// How one dimension of an array is dealt to processes, with the block length if it is not the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    None,
    Block(Option<usize>),
    Cyclic(Option<usize>),
}

impl Datatype {
    /// The box with the shape `subsizes` and the corner `starts`, in an array with the shape `sizes`.
    pub fn subarray(&self, sizes: &[usize], subsizes: &[usize], starts: &[usize], order: Order) -> Result<Self> {
        ensure!(
            subsizes.len() == sizes.len() && starts.len() == sizes.len(),
            Argument,
            "a subarray needs a size, a subsize and a start for each dimension"
        );
        self.by_dimension(sizes, order, |row, dimension| {
            let (size, count, start) = (sizes[dimension], subsizes[dimension], starts[dimension]);
            ensure!(
                count <= size && start <= size - count,
                Argument,
                "{count} elements from {start} on do not fit in dimension {dimension}, which has {size}"
            );
            row.placed(scale(start, row.extent)?, count, row.extent)
        })
    }

    /// The share of process `rank`, of `size` in a row-major grid with the shape `grid`, of an array with the shape
    /// `sizes`.
    pub fn darray(
        &self,
        size: usize,
        rank: usize,
        sizes: &[usize],
        distributions: &[Distribution],
        grid: &[usize],
        order: Order,
    ) -> Result<Self> {
        ensure!(
            distributions.len() == sizes.len() && grid.len() == sizes.len(),
            Argument,
            "a distributed array needs a size, a distribution and a number of processes for each dimension"
        );
        ensure!(rank < size, Argument, "rank {rank} is not among {size} processes");
        let cells = grid.iter().try_fold(1usize, |cells, &side| cells.checked_mul(side));
        ensure!(cells == Some(size), Argument, "a grid of {grid:?} does not hold {size} processes");
        self.by_dimension(sizes, order, |row, dimension| {
            let (length, processes) = (sizes[dimension], grid[dimension]);
            let coordinate = rank / grid[dimension + 1..].iter().product::<usize>() % processes;
            let block = match distributions[dimension] {
                Distribution::None => length.max(1),
                Distribution::Block(block) => {
                    let least = length.div_ceil(processes);
                    let block = block.unwrap_or(least.max(1));
                    ensure!(block >= least, Argument, "{processes} blocks of {block} do not cover {length} elements");
                    block
                }
                Distribution::Cyclic(block) => block.unwrap_or(1),
            };
            ensure!(block > 0, Argument, "dimension {dimension} is dealt in blocks of 0");
            row.dealt(length, block.min(length.max(1)), coordinate, processes)
        })
    }

    /// What process `coordinate` gets when `length` elements are dealt round in blocks.
    fn dealt(&self, length: usize, block: usize, coordinate: usize, processes: usize) -> Result<Self> {
        let (whole, rest) = (length / block, length % block);
        let step = scale(block, self.extent)?;
        let own = whole.saturating_sub(coordinate).div_ceil(processes);
        let blocks = self.repeated(block)?.placed(scale(coordinate, step)?, own, scale(processes, step)?);
        let tail =
            self.placed(scale(whole, step)?, if whole % processes == coordinate { rest } else { 0 }, self.extent);
        self.listed([blocks, tail].into_iter())
    }

    /// Builds a type from the fastest dimension outwards. `select` picks a dimension's rows.
    fn by_dimension(
        &self,
        sizes: &[usize],
        order: Order,
        select: impl Fn(&Self, usize) -> Result<Self>,
    ) -> Result<Self> {
        ensure!(!sizes.is_empty(), Argument, "an array needs at least one dimension");
        (0..sizes.len()).try_fold(self.clone(), |row, step| {
            let dimension = if order == Order::C { sizes.len() - 1 - step } else { step };
            select(&row, dimension)?.resized(0, scale(sizes[dimension], row.extent)?)
        })
    }
}
