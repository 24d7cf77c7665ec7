//! Layouts of elements in memory, and reductions over them.
//!
//! A [`Datatype`] keeps MPI's type map as two trees: its layout says where the bytes lie, and its signature what they
//! mean. Protocols see neither. They move the *packed stream*, the bytes in order without gaps, of a [`Source`] into a
//! [`Sink`], in pieces cut anywhere, and reduce packed bytes with a [`Reducer`].

mod array;
mod buffer;
mod construct;
mod external;
mod kernel;
mod layout;
mod pack;
mod primitive;
mod reduce;
mod signature;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use array::{Distribution, Order};
pub use buffer::{Sink, Source, copy};
use layout::{Form, Layout, Part};
pub use primitive::{Class, Primitive};
pub use reduce::{Operator, Reducer, Reduction, UserFunction, reduce_local};
use signature::{Measure, Signature};

/// The kinds and places of one element's parts. Cloning is cheap, and free of reference counts for a predefined type.
#[derive(Clone, Debug)]
pub struct Datatype {
    layout: Layout,
    signature: Signature,
    lower: isize,
    extent: isize,
    /// The bytes that one element touches; `0..0` if there are none.
    touched: Range<isize>,
    alignment: u8,
    /// Whether the bounds come from `resized`. Such bounds override all others, and are not padded.
    explicit: bool,
}

static SHORT_INT: [Part; 2] =
    [Part { start: 0, layout: Layout::run(0, 2) }, Part { start: 2, layout: Layout::run(4, 4) }];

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
        &primitive::PREDEFINED[kind as usize]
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
}
