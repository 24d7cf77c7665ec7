//! Parts of a slice that have gaps.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::{Data, data::datatype};
use crate::Result;
use crate::datatype::{Datatype, Order, Sink, Source};
use crate::error::ensure;
use crate::window::Place;

/// A choice of elements in a slice of `T`, such as a column of a matrix or a face of a cube.
///
/// Only the chosen elements travel, in order, so the other side may use another layout or a plain slice. A range of
/// indices converts into one.
///
/// ```
/// use partita::Layout;
///
/// let world = partita::init()?;
/// let matrix = [1, 2, 3, 4, 5, 6];
/// let last_column = Layout::subarray([2, 3], [0..2, 2..3])?;
/// let sent = world.start_send_layout(matrix.to_vec(), &last_column, world.rank(), 0)?;
/// let mut column = [0; 2];
/// world.receive(&mut column, world.rank(), 0)?;
/// assert_eq!(column, [3, 6]);
/// sent.wait()?;
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Layout<T> {
    /// Its extent is the distance at which a view repeats it.
    datatype: Datatype,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Data> Layout<T> {
    /// `count` blocks of `block` elements. The first starts at the index `first`, and each next one `stride` later.
    pub fn strided(first: usize, count: usize, block: usize, stride: usize) -> Result<Self> {
        ensure!(count <= 1 || block <= stride, Datatype, "blocks of {block} elements overlap at a stride of {stride}");
        let [first, stride] =
            [first, stride].map(|index| index.saturating_mul(size_of::<T>()).min(isize::MAX as usize));
        let period = count.saturating_mul(stride.max(block.saturating_mul(size_of::<T>()))).min(isize::MAX as usize);
        Self::new(|element| {
            element.hvector(count, block, stride as isize)?.hindexed([(1, first as isize)])?.resized(0, period as isize)
        })
    }

    /// The elements whose indices lie in `ranges`, of an array with that `shape` whose last index runs fastest.
    pub fn subarray<const N: usize>(shape: [usize; N], ranges: [Range<usize>; N]) -> Result<Self> {
        ensure!(ranges.iter().all(|range| range.start <= range.end), Argument, "a range of {ranges:?} runs backwards");
        let (lengths, starts) = (ranges.each_ref().map(Range::len), ranges.each_ref().map(|range| range.start));
        Self::new(|element| element.subarray(&shape, &lengths, &starts, Order::C))
    }

    fn new(build: impl FnOnce(Datatype) -> Result<Datatype>) -> Result<Self> {
        Ok(Self { datatype: build(datatype::<T>().clone())?, element: PhantomData })
    }

    /// The chosen elements of `data`, which the caller keeps alive while it uses the result.
    pub(super) fn source(&self, data: &[T]) -> Result<Source> {
        self.check(data.len())?;
        // SAFETY: the layout lies within `data`.
        Ok(unsafe { Source::new(data.as_ptr().cast(), 1, &self.datatype) })
    }

    /// As `source`.
    pub(super) fn sink(&self, buffer: &mut [T]) -> Result<Sink> {
        self.check(buffer.len())?;
        // SAFETY: it has just been checked.
        Ok(unsafe { self.sink_at(buffer.as_mut_ptr()) })
    }

    /// # Safety
    /// `base` begins a slice that has passed `check`, and that the caller keeps alive while it uses the result.
    pub(super) unsafe fn sink_at(&self, base: *mut T) -> Sink {
        // SAFETY: the layout lies within the slice, where any bytes make a `T`.
        unsafe { Sink::new(base.cast(), 1, &self.datatype) }
    }

    /// The indices of the chosen elements. Where elements have padding, ranges may repeat.
    pub(super) fn runs(&self) -> Vec<Range<usize>> {
        let (mut runs, size) = (Vec::new(), size_of::<T>().max(1));
        self.datatype.for_each_run(1, |at, len| runs.push(at as usize / size..(at as usize + len).div_ceil(size)));
        runs
    }

    /// The chosen elements of a target's part of a window.
    pub(super) fn in_window(&self, target: usize) -> Place<'_> {
        Place { target, displacement: 0, count: 1, datatype: &self.datatype }
    }

    /// The chosen elements of a file.
    pub(super) fn as_filetype(&self) -> Datatype {
        self.datatype.clone()
    }

    /// No constructor gives a negative offset, so only the end can be out of bounds.
    pub(super) fn check(&self, len: usize) -> Result<()> {
        let end = self.datatype.span(1).end as usize;
        ensure!(
            end <= len * size_of::<T>(),
            Buffer,
            "the layout needs a slice of {} elements, but this one has {len}",
            end.div_ceil(size_of::<T>())
        );
        Ok(())
    }
}

impl<T: Data> From<Range<usize>> for Layout<T> {
    fn from(range: Range<usize>) -> Self {
        // What lies beyond this is past the end of every slice, and stays so.
        let most = (1 << 60) / size_of::<T>().max(1);
        Self::strided(range.start.min(most), 1, range.len().min(most), 0).expect("such a block fits a datatype")
    }
}
