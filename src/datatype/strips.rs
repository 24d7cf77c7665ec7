//! A layout as a flat list of strips, which is how the ranks of a collective file access describe their data.

use bytemuck::{Pod, Zeroable};

use super::Datatype;
use super::layout::{Layout, Visitor, advance};

/// `count` runs of `len` bytes. The first starts at `offset`, and each next one `stride` bytes later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Strip {
    pub offset: isize,
    pub len: usize,
    pub stride: isize,
    pub count: usize,
}

impl Strip {
    pub const fn run(offset: isize, len: usize) -> Self {
        Self { offset, len, stride: 0, count: 1 }
    }

    /// The end of the last run.
    pub fn end(&self) -> isize {
        advance(self.offset, self.stride, self.count - 1).wrapping_add_unsigned(self.len)
    }

    /// Whether it has runs, and they rise without overlap from 0 or later to `limit` at most.
    pub fn lies_within(&self, limit: usize) -> bool {
        let rises = self.count == 1 || usize::try_from(self.stride).is_ok_and(|stride| stride >= self.len);
        let end = || {
            let last = (self.stride as usize).checked_mul(self.count.checked_sub(1)?)?;
            usize::try_from(self.offset).ok()?.checked_add(last)?.checked_add(self.len)
        };
        rises && end().is_some_and(|end| end <= limit)
    }

    /// The start of each run.
    pub fn offsets(self) -> impl Iterator<Item = isize> {
        (0..self.count).map(move |index| advance(self.offset, self.stride, index))
    }

    /// Appends this to `strips`, as a part of their last one if it continues that.
    pub fn append_to(mut self, strips: &mut Vec<Self>) {
        if self.count == 1 || self.stride == self.len as isize {
            self = Self::run(self.offset, self.len * self.count);
        }
        match strips.last_mut() {
            Some(last) if last.count == 1 && self.count == 1 && last.end() == self.offset => last.len += self.len,
            Some(last) if last.count == 1 && self.count == 1 && last.len == self.len => {
                (last.stride, last.count) = (self.offset.wrapping_sub(last.offset), 2);
            }
            Some(last)
                if last.count > 1
                    && last.len == self.len
                    && (self.count == 1 || self.stride == last.stride)
                    && advance(last.offset, last.stride, last.count) == self.offset =>
            {
                last.count += self.count;
            }
            _ => strips.push(self),
        }
    }
}

/// How the runs of a layout follow each other, from the most orderly way to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Succession {
    /// Each run starts at or after the end of the one before.
    Disjoint,
    /// Each run starts at or after the start of the one before.
    Overlapping,
    Backwards,
}

/// What a walk finds out about the runs of one element.
#[derive(Clone, Copy, Debug)]
pub struct Survey {
    pub runs: usize,
    pub succession: Succession,
    last: Strip,
}

impl Visitor for Survey {
    fn run(&mut self, offset: isize, len: usize) {
        if self.runs > 0 && offset < self.last.end() {
            let found = if offset < self.last.offset { Succession::Backwards } else { Succession::Overlapping };
            self.succession = self.succession.max(found);
        }
        (self.runs, self.last) = (self.runs + 1, Strip::run(offset, len));
    }

    fn runs(&mut self, offset: isize, len: usize, stride: isize, count: usize) {
        self.copies(&Layout::run(0, len), offset, stride, count);
    }

    /// Each later copy follows its predecessor as the second follows the first.
    fn copies(&mut self, layout: &Layout, base: isize, stride: isize, count: usize) {
        let before = self.runs;
        layout.walk_each(base, stride, count.min(2), self);
        if let Some(skipped) = count.checked_sub(2) {
            self.runs += (self.runs - before) / 2 * skipped;
            self.last.offset = advance(self.last.offset, stride, skipped);
        }
    }
}

struct Collector {
    origin: isize,
    strips: Vec<Strip>,
}

impl Visitor for Collector {
    fn run(&mut self, offset: isize, len: usize) {
        self.runs(offset, len, 0, 1);
    }

    fn runs(&mut self, offset: isize, len: usize, stride: isize, count: usize) {
        if count > 0 {
            Strip { offset: offset.wrapping_sub(self.origin), len, stride, count }.append_to(&mut self.strips);
        }
    }
}

impl Datatype {
    pub fn survey(&self) -> Survey {
        let mut survey = Survey { runs: 0, succession: Succession::Disjoint, last: Strip::run(0, 0) };
        self.walk(1, 0, self.size(), &mut survey);
        survey
    }

    /// The bytes `skip..skip + len` of the packed stream of `count` elements, with offsets relative to `origin`.
    pub fn strips(&self, count: usize, skip: usize, len: usize, origin: isize) -> Vec<Strip> {
        let mut collector = Collector { origin, strips: Vec::new() };
        self.walk(count, skip, len, &mut collector);
        collector.strips
    }

    /// The offset of one byte of the packed stream of any number of elements.
    pub fn offset_of(&self, byte: usize) -> isize {
        let mut found = 0;
        self.for_each_run_in(1, byte % self.size(), 1, |offset, _| found = offset);
        advance(found, self.extent(), byte / self.size())
    }
}

/// The layout of strips whose bytes together fit in a `usize`.
pub(super) fn layout_of(strips: &[Strip]) -> Layout {
    Layout::list(strips.iter().map(|strip| Layout::run(strip.offset, strip.len).repeat(strip.count, strip.stride)))
}
