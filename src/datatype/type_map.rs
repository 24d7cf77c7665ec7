//! Datatypes, their queries and their constructors (MPI 5.0, section 5.1). A duplicate is a clone.

use std::{mem, ops::Range};

use super::layout::{Form, Layout, Merger, Part, Visitor, check_range};
use super::primitive::Primitive;
use super::signature::{Measure, Signature};
use crate::error::{ensure, error};
use crate::{Error, Result};

/// An MPI type map: the kinds and offsets of one element's parts. Cloning is cheap, and free of reference counts for a predefined type.
#[derive(Clone, Debug)]
pub struct Datatype {
    pub(super) layout: Layout,
    pub(super) signature: Signature,
    lower: isize,
    extent: isize,
    /// The bytes that one element touches; `0..0` if there are none.
    touched: Range<isize>,
    pub(super) alignment: u8,
    /// Whether the bounds come from `resized`. Such bounds override all others, and are not padded.
    explicit: bool,
}

static SHORT_INT: [Part; 2] =
    [Part { start: 0, layout: Layout::run(0, 2) }, Part { start: 2, layout: Layout::run(4, 4) }];

/// The datatype of each kind, by its code.
static PREDEFINED: [Datatype; Primitive::ALL.len()] = {
    let mut table = [const { Datatype::predefined(Primitive::Byte) }; _];
    let mut code = 0;
    while code < Primitive::ALL.len() {
        // A constant cannot drop the placeholder.
        mem::forget(mem::replace(&mut table[code], Datatype::predefined(Primitive::ALL[code])));
        code += 1;
    }
    table
};

/// The predefined types, and the queries.
impl Datatype {
    const fn predefined(kind: Primitive) -> Self {
        let gap = matches!(kind, Primitive::ShortInt);
        let end = if gap { 8 } else { kind.size() };
        Self {
            layout: Layout {
                offset: 0,
                size: kind.size(),
                form: if gap { Form::Fixed(&SHORT_INT) } else { Form::Run },
            },
            signature: Signature::Uniform(kind),
            lower: 0,
            extent: end.next_multiple_of(kind.alignment()) as isize,
            touched: 0..end as isize,
            alignment: kind.alignment() as u8,
            explicit: false,
        }
    }

    /// The predefined type of one kind.
    #[inline]
    pub const fn of(kind: Primitive) -> &'static Self {
        &PREDEFINED[kind as usize]
    }

    #[inline]
    pub const fn bytes() -> &'static Self {
        Self::of(Primitive::Byte)
    }

    /// The packed bytes of one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.layout.size
    }

    /// The distance from one element to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.extent
    }

    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.lower
    }

    /// The offset of the first byte, if `count` elements are one gapless run in packed order.
    #[inline]
    pub fn contiguous(&self, count: usize) -> Option<isize> {
        if self.layout.is_run() && (self.extent == self.size() as isize || count <= 1) {
            Some(self.layout.offset)
        } else {
            (count == 0 || self.size() == 0).then_some(0)
        }
    }

    /// The offsets that `count` elements touch: `0..0` if none, and saturated if they do not fit.
    /// `span(1)` gives MPI's true bounds.
    #[inline]
    pub fn span(&self, count: usize) -> Range<isize> {
        if count == 0 || self.size() == 0 {
            return 0..0;
        }
        let last = self.extent.saturating_mul(isize::try_from(count - 1).unwrap_or(isize::MAX));
        self.touched.start.saturating_add(last.min(0))..self.touched.end.saturating_add(last.max(0))
    }

    /// The kind of all the elements, if they have one.
    #[inline]
    pub fn primitive(&self) -> Option<Primitive> {
        match self.signature {
            Signature::Uniform(kind) => Some(kind),
            Signature::Mixed(_) => None,
        }
    }

    /// How many basic elements the first `bytes` of a packed stream hold, unless that cuts one. A pair counts as two.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        if self.size() == 0 { Some(0) } else { self.signature.convert(bytes, Measure::Bytes, Measure::Elements) }
    }

    /// The packed bytes of the first `elements` basic elements, if they fit in a `usize`.
    pub fn bytes_of_elements(&self, elements: usize) -> Option<usize> {
        if self.size() == 0 { Some(0) } else { self.signature.convert(elements, Measure::Elements, Measure::Bytes) }
    }

    /// The bytes of one element in external32.
    pub fn external_size(&self) -> usize {
        self.signature.measure(self.size(), Measure::External)
    }

    /// The packed bytes of the basic elements that lie wholly within the first `external` bytes in external32.
    pub fn bytes_of_external(&self, external: usize) -> usize {
        let bytes = |external| self.signature.convert(external, Measure::External, Measure::Bytes);
        (0..=external).rev().find_map(bytes).unwrap_or(0)
    }

    /// Calls `emit` with the offset and length of each gapless run of `count` elements, in packed order.
    pub fn for_each_run(&self, count: usize, emit: impl FnMut(isize, usize)) {
        self.for_each_run_in(count, 0, count * self.size(), emit);
    }

    /// Like `for_each_run`, for the bytes `skip..skip + len` of the packed stream.
    pub fn for_each_run_in(&self, count: usize, skip: usize, len: usize, emit: impl FnMut(isize, usize)) {
        let mut merger = Merger::new(emit);
        self.walk(count, skip, len, &mut merger);
        merger.flush();
    }

    #[inline]
    pub(super) fn walk(&self, count: usize, skip: usize, len: usize, visitor: &mut impl Visitor) {
        check_range(skip, len, count.saturating_mul(self.size()));
        match self.contiguous(count) {
            _ if len == 0 => {}
            Some(offset) => visitor.run(offset.wrapping_add_unsigned(skip), len),
            None => self.layout.walk_repeated(0, self.extent, skip, len, visitor),
        }
    }
}

/// Which index of an array runs fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// How one dimension of an array is distributed to processes, with the block length if it is not the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    None,
    Block(Option<usize>),
    Cyclic(Option<usize>),
}

/// The constructors.
impl Datatype {
    /// `count` elements in a row: `MPI_Type_contiguous`.
    pub fn repeated(&self, count: usize) -> Result<Self> {
        self.placed(0, count, self.extent)
    }

    /// `count` blocks of `block` elements, whose starts lie `stride` elements apart.
    pub fn vector(&self, count: usize, block: usize, stride: isize) -> Result<Self> {
        self.hvector(count, block, scale(stride, self.extent)?)
    }

    /// Like `vector`, with a stride in bytes.
    pub fn hvector(&self, count: usize, block: usize, stride: isize) -> Result<Self> {
        self.repeated(block)?.placed(0, count, stride)
    }

    /// Blocks, each given as its number of elements and its displacement in elements.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> Result<Self> {
        self.concatenate(blocks.into_iter().map(|(count, at)| self.placed(scale(at, self.extent)?, count, self.extent)))
    }

    /// Like `indexed`, with displacements in bytes.
    pub fn hindexed(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> Result<Self> {
        self.concatenate(blocks.into_iter().map(|(count, at)| self.placed(at, count, self.extent)))
    }

    /// Fields, each given as its number of elements, its displacement in bytes and its type. The extent is padded as a
    /// C compiler would, unless a field was resized.
    pub fn structure<'a>(fields: impl IntoIterator<Item = (usize, isize, &'a Self)>) -> Result<Self> {
        let fields = fields.into_iter().map(|(count, at, datatype)| datatype.placed(at, count, datatype.extent));
        let mut joined = Self::join(fields)?;
        if !joined.explicit {
            let padding = joined.extent.wrapping_neg().rem_euclid(joined.alignment.into());
            joined.extent = widen(&joined.bounds(), 0, padding).map(|bounds| bounds.end - bounds.start)?;
        }
        Ok(joined)
    }

    /// The same data, with other bounds.
    pub fn resized(&self, lower: isize, extent: isize) -> Result<Self> {
        lower.checked_add(extent).ok_or_else(too_large)?;
        Ok(Self { lower, extent, explicit: true, ..self.clone() })
    }

    fn bounds(&self) -> Range<isize> {
        self.lower..self.lower + self.extent
    }

    /// A type without data. It keeps this one's signature, so that the same reductions are defined for it.
    fn emptied(&self) -> Self {
        let signature = self.signature.clone();
        Self { layout: Layout::run(0, 0), signature, lower: 0, extent: 0, touched: 0..0, alignment: 1, explicit: false }
    }

    /// `count` elements, `stride` bytes apart, from `offset` on.
    fn placed(&self, offset: isize, count: usize, stride: isize) -> Result<Self> {
        if count == 0 || (self.size() == 0 && !self.explicit) {
            return Ok(self.emptied());
        }
        scale(count, self.size() as isize)?;
        let last = scale(count - 1, stride)?.checked_add(offset).ok_or_else(too_large)?;
        let (low, high) = (offset.min(last), offset.max(last));
        let bounds = widen(&self.bounds(), low, high)?;
        let (layout, touched) = match self.size() {
            0 => (Layout::run(0, 0), 0..0),
            _ => (self.layout.repeat(count, stride).shifted(offset), widen(&self.touched, low, high)?),
        };
        let signature = self.signature.clone();
        Ok(Self { layout, signature, lower: bounds.start, extent: bounds.end - bounds.start, touched, ..*self })
    }

    /// Joins blocks of this type.
    fn concatenate(&self, blocks: impl Iterator<Item = Result<Self>>) -> Result<Self> {
        Ok(Self { signature: self.signature.clone(), ..Self::join(blocks)? })
    }

    fn join(parts: impl Iterator<Item = Result<Self>>) -> Result<Self> {
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let filled = || parts.iter().filter(|part| part.size() > 0);
        filled().try_fold(0isize, |size, part| size.checked_add_unsigned(part.size())).ok_or_else(too_large)?;
        let explicit = parts.iter().any(|part| part.explicit);
        let bounding = parts.iter().filter(|part| if explicit { part.explicit } else { part.size() > 0 });
        let bounds = widen(&bounding.map(Self::bounds).reduce(cover).unwrap_or(0..0), 0, 0)?;
        Ok(Self {
            layout: Layout::list(filled().map(|part| part.layout.clone())),
            signature: Signature::sequence(filled().map(|part| (&part.signature, part.size()))),
            lower: bounds.start,
            extent: bounds.end - bounds.start,
            touched: widen(&filled().map(|part| part.touched.clone()).reduce(cover).unwrap_or(0..0), 0, 0)?,
            alignment: filled().map(|part| part.alignment).max().unwrap_or(1),
            explicit,
        })
    }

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
            row.cyclic_share(length, block.min(length.max(1)), coordinate, processes)
        })
    }

    /// The share of process `coordinate` when `length` elements are distributed cyclically in blocks.
    fn cyclic_share(&self, length: usize, block: usize, coordinate: usize, processes: usize) -> Result<Self> {
        let (whole, rest) = (length / block, length % block);
        let step = scale(block, self.extent)?;
        let own = whole.saturating_sub(coordinate).div_ceil(processes);
        let blocks = self.repeated(block)?.placed(scale(coordinate, step)?, own, scale(processes, step)?);
        let tail =
            self.placed(scale(whole, step)?, if whole % processes == coordinate { rest } else { 0 }, self.extent);
        self.concatenate([blocks, tail].into_iter())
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

fn too_large() -> Error {
    error!(Count, "the datatype's size or extent does not fit in 63 bits")
}

/// `count * unit`, as an offset.
fn scale(count: impl TryInto<isize>, unit: isize) -> Result<isize> {
    count.try_into().ok().and_then(|count| count.checked_mul(unit)).ok_or_else(too_large)
}

/// The range that covers `range` moved by `low` and by `high`.
fn widen(range: &Range<isize>, low: isize, high: isize) -> Result<Range<isize>> {
    let (start, end) = range.start.checked_add(low).zip(range.end.checked_add(high)).ok_or_else(too_large)?;
    end.checked_sub(start).map(|_| start..end).ok_or_else(too_large)
}

pub(super) fn cover(one: Range<isize>, other: Range<isize>) -> Range<isize> {
    one.start.min(other.start)..one.end.max(other.end)
}
