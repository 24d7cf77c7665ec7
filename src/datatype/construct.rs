//! Datatypes made from datatypes (MPI 5.0, section 5.1). A duplicate is a clone.

use std::ops::Range;

use super::{Datatype, Layout, Signature};
use crate::error::error;
use crate::{Error, Result};

pub(super) fn too_large() -> Error {
    error!(Count, "the datatype's size or extent does not fit in 63 bits")
}

/// `count * unit`, as an offset.
pub(super) fn scale(count: impl TryInto<isize>, unit: isize) -> Result<isize> {
    count.try_into().ok().and_then(|count| count.checked_mul(unit)).ok_or_else(too_large)
}

/// The range that covers `range` moved by `low` and by `high`.
pub(super) fn widen(range: &Range<isize>, low: isize, high: isize) -> Result<Range<isize>> {
    let (start, end) = range.start.checked_add(low).zip(range.end.checked_add(high)).ok_or_else(too_large)?;
    end.checked_sub(start).map(|_| start..end).ok_or_else(too_large)
}

pub(super) fn cover(one: Range<isize>, other: Range<isize>) -> Range<isize> {
    one.start.min(other.start)..one.end.max(other.end)
}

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
        self.listed(blocks.into_iter().map(|(count, at)| self.placed(scale(at, self.extent)?, count, self.extent)))
    }

    /// Like `indexed`, with displacements in bytes.
    pub fn hindexed(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> Result<Self> {
        self.listed(blocks.into_iter().map(|(count, at)| self.placed(at, count, self.extent)))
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

    pub(super) fn bounds(&self) -> Range<isize> {
        self.lower..self.lower + self.extent
    }

    /// The type with an empty type map, which still has this one's kind.
    fn emptied(&self) -> Self {
        let signature = self.signature.clone();
        Self { layout: Layout::run(0, 0), signature, lower: 0, extent: 0, touched: 0..0, alignment: 1, explicit: false }
    }

    /// `count` elements, `stride` bytes apart, from `offset` on.
    pub(super) fn placed(&self, offset: isize, count: usize, stride: isize) -> Result<Self> {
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
    pub(super) fn listed(&self, blocks: impl Iterator<Item = Result<Self>>) -> Result<Self> {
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
}
