//! The bytes of a file that a rank sees: copies of a filetype, called *tiles*, from a displacement on.
//!
//! An *offset* counts the bytes of the file, and a *position* those of the view.

use std::ops::Range;

use crate::{
    Result,
    datatype::{Datatype, Strip, Succession},
    error::{ensure, error},
};

/// No access reaches this offset, so sums of offsets do not overflow.
pub(super) const OFFSET_LIMIT: usize = 1 << 62;

#[derive(Clone, Debug)]
pub struct View {
    displacement: usize,
    /// The bytes of an etype, which is the unit of the file pointers.
    unit: usize,
    filetype: Datatype,
    runs_per_tile: usize,
    /// How many tiles in a row have rising offsets and no overlap: none, one or all.
    sorted_tiles: usize,
}

impl View {
    /// The whole file, as bytes.
    pub fn bytes() -> Self {
        let filetype = Datatype::bytes().clone();
        Self { displacement: 0, unit: 1, filetype, runs_per_tile: 1, sorted_tiles: usize::MAX }
    }

    /// Checks the rules of MPI 5.0, section 14.3. The types describe the file, and not memory.
    pub(super) fn new(displacement: u64, etype: &Datatype, filetype: &Datatype, is_writable: bool) -> Result<Self> {
        let (unit, size) = (etype.size(), filetype.size());
        ensure!(unit > 0, Datatype, "the etype of a view is empty");
        ensure!(
            size.is_multiple_of(unit),
            Datatype,
            "a filetype of {size} bytes is not made of etypes of {unit} bytes"
        );
        let check = |datatype: &Datatype, name: &str| {
            let survey = datatype.survey();
            ensure!(datatype.span(1).start >= 0, Io, "the {name} has a negative displacement");
            ensure!(survey.succession != Succession::Backwards, Io, "the displacements of the {name} decrease");
            let may_overlap = survey.succession == Succession::Disjoint || !is_writable;
            ensure!(may_overlap, Io, "the {name} overlaps itself, and the file is open for writing");
            Ok(survey)
        };
        let survey = check(etype, "etype").and_then(|_| check(filetype, "filetype"))?;
        let sorted_tiles = match survey.succession {
            Succession::Disjoint if filetype.extent() >= filetype.span(1).len() as isize => usize::MAX,
            Succession::Disjoint => 1,
            _ => 0,
        };
        Self { displacement: 0, unit, filetype: filetype.clone(), runs_per_tile: survey.runs, sorted_tiles }
            .moved_to(displacement)
    }

    pub(super) fn moved_to(self, displacement: u64) -> Result<Self> {
        ensure!(displacement < OFFSET_LIMIT as u64, Argument, "the displacement {displacement} is not below 2^62");
        Ok(Self { displacement: displacement as usize, ..self })
    }

    pub fn displacement(&self) -> u64 {
        self.displacement as u64
    }

    /// The bytes of an etype.
    pub fn unit(&self) -> usize {
        self.unit
    }

    pub(super) fn is_empty(&self) -> bool {
        self.filetype.size() == 0
    }

    fn has_gaps(&self) -> bool {
        self.filetype.contiguous(2).is_none()
    }

    /// About how many runs `len` bytes of the view have.
    pub(super) fn runs_in(&self, len: usize) -> usize {
        match self.has_gaps() {
            true => (len as u128 * self.runs_per_tile as u128).div_ceil(self.filetype.size() as u128) as usize,
            false => len.min(1),
        }
    }

    /// Whether the runs of a tile lie less than `distance` apart, on average.
    pub(super) fn is_finer_than(&self, distance: usize) -> bool {
        let span = match self.runs_per_tile {
            1 => self.filetype.extent().unsigned_abs(),
            _ => self.filetype.span(1).len(),
        };
        self.has_gaps() && span / self.runs_per_tile < distance
    }

    /// The positions of `len` bytes from an etype on, if the view has them.
    pub(super) fn range(&self, etype: u64, len: usize) -> Result<Range<usize>> {
        if len == 0 {
            return Ok(0..0);
        }
        ensure!(!self.is_empty(), Datatype, "the filetype is empty, so the view has no room for {len} bytes");
        let too_far = || error!(Argument, "{len} bytes at offset {etype} of the view reach beyond 2^62 bytes");
        let start = (etype as usize).checked_mul(self.unit).ok_or_else(too_far)?;
        let end = start.checked_add(len).filter(|&end| end <= OFFSET_LIMIT).ok_or_else(too_far)?;
        let tiles = end.div_ceil(self.filetype.size());
        let extent = self.filetype.extent();
        ensure!(tiles == 1 || extent > 0, Datatype, "a filetype whose extent is {extent} cannot be repeated");
        let fits = self.filetype.span(tiles).end as usize <= OFFSET_LIMIT - self.displacement;
        if fits { Ok(start..end) } else { Err(too_far()) }
    }

    /// The offset of an etype.
    pub fn byte_offset(&self, etype: u64) -> Result<u64> {
        if self.is_empty() {
            return Ok(self.displacement());
        }
        Ok(self.offset_of(self.range(etype, 1)?.start) as u64)
    }

    /// The first etype that starts at or after the end of a file of `size` bytes.
    pub(super) fn end_of_file(&self, size: u64) -> u64 {
        let reach = (size as usize).min(OFFSET_LIMIT).saturating_sub(self.displacement);
        let tiles = match self.filetype.extent() {
            extent @ 1.. => reach.div_ceil(extent as usize),
            _ => 1,
        };
        let positions = 0..tiles.saturating_mul(self.filetype.size()).min(OFFSET_LIMIT);
        self.first_at(size as usize, positions).div_ceil(self.unit) as u64
    }

    /// Whether the offsets of these positions rise.
    pub(super) fn is_sorted(&self, range: &Range<usize>) -> bool {
        let size = self.filetype.size();
        range.is_empty() || (range.end - 1) / size - range.start / size < self.sorted_tiles
    }

    pub(super) fn offset_of(&self, position: usize) -> usize {
        self.displacement.wrapping_add_signed(self.filetype.offset_of(position))
    }

    /// The offsets from the first byte of a range, which is not empty, to its last.
    pub(super) fn span(&self, range: &Range<usize>) -> Range<usize> {
        match self.is_sorted(range) {
            true => self.offset_of(range.start)..self.offset_of(range.end - 1) + 1,
            false => {
                let tiles = self.filetype.span(range.end.div_ceil(self.filetype.size()));
                self.displacement + tiles.start as usize..self.displacement + tiles.end as usize
            }
        }
    }

    /// The first position of a sorted range whose offset is at least `offset`, or else the range's end.
    pub(super) fn first_at(&self, offset: usize, Range { mut start, mut end }: Range<usize>) -> usize {
        while start < end {
            let middle = start + (end - start) / 2;
            if self.offset_of(middle) < offset { start = middle + 1 } else { end = middle }
        }
        start
    }

    /// The runs of a range, with offsets relative to `origin`.
    pub(super) fn strips(&self, range: &Range<usize>, origin: usize) -> Vec<Strip> {
        let tiles = range.end.div_ceil(self.filetype.size().max(1));
        self.filetype.strips(tiles, range.start, range.len(), origin as isize - self.displacement as isize)
    }
}
