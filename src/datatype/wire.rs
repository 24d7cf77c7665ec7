//! A datatype as bytes, for a peer that applies it to its own memory.
//!
//! The first byte is the kind, or `MIXED`. A predefined type ends there; in any other, `DERIVED` is set and the extent
//! and the layout follow. Bounds do not travel: the reader works them out, so it can trust `span`.

use std::ops::Range;

use super::construct::{cover, scale, too_large, widen};
use super::{Datatype, Form, Layout, Part, Primitive, Signature};
use crate::Result;
use crate::error::{ensure, error};

const DERIVED: u8 = 0x80;
const MIXED: u8 = 0x7f;
const RUN: u8 = 0;
const REPEAT: u8 = 1;
const LIST: u8 = 2;
const MAX_DEPTH: usize = 256;

impl Datatype {
    /// Appends the layout, the extent and the `primitive`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self.primitive() {
            Some(kind) if self.lies_like(Self::of(kind)) => out.push(kind.code()),
            kind => {
                out.push(DERIVED | kind.map_or(MIXED, Primitive::code));
                out.extend(self.extent.to_le_bytes());
                encode(&self.layout, out);
            }
        }
    }

    fn lies_like(&self, predefined: &Self) -> bool {
        matches!(self.layout.form, Form::Run | Form::Fixed(_))
            && (self.size(), self.extent, &self.touched) == (predefined.size(), predefined.extent, &predefined.touched)
    }

    /// The type that `encode` wrote as exactly these bytes.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        let [first] = reader.take()?;
        let kind = Primitive::from_code(first & !DERIVED);
        ensure!(
            kind.is_some() || first == DERIVED | MIXED,
            Internal,
            "a peer sent a datatype of the unknown kind {first}"
        );
        let datatype = match kind {
            Some(kind) if first & DERIVED == 0 => Self::of(kind).clone(),
            _ => {
                let extent = reader.offset()?;
                let (layout, touched) = reader.layout(0)?;
                let whole = layout.size.is_multiple_of(kind.map_or(1, Primitive::size));
                ensure!(whole, Internal, "a peer sent a datatype that ends within an element");
                let signature = kind.map_or_else(Signature::opaque, Signature::Uniform);
                let alignment = kind.map_or(1, Primitive::alignment) as u8;
                Self { layout, signature, lower: 0, extent, touched, alignment, explicit: true }
            }
        };
        ensure!(reader.0.is_empty(), Internal, "a peer sent {} bytes after a datatype", reader.0.len());
        Ok(datatype)
    }
}

fn encode(layout: &Layout, out: &mut Vec<u8>) {
    let head = |out: &mut Vec<u8>, form, count: usize| {
        out.push(form);
        out.extend(layout.offset.to_le_bytes());
        out.extend(count.to_le_bytes());
    };
    let list = |out: &mut Vec<u8>, parts: &[Part]| {
        head(out, LIST, parts.len());
        parts.iter().for_each(|part| encode(&part.layout, out));
    };
    match &layout.form {
        Form::Run => head(out, RUN, layout.size),
        Form::Repeat(repeat) => {
            head(out, REPEAT, repeat.count);
            out.extend(repeat.stride.to_le_bytes());
            encode(&repeat.inner, out);
        }
        Form::List(parts) => list(out, parts),
        Form::Fixed(parts) => list(out, parts),
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) =
            self.0.split_first_chunk().ok_or_else(|| error!(Internal, "a peer sent half a datatype"))?;
        self.0 = rest;
        Ok(*taken)
    }

    fn offset(&mut self) -> Result<isize> {
        self.take().map(isize::from_le_bytes)
    }

    /// A layout, and the offsets that it touches.
    fn layout(&mut self, depth: usize) -> Result<(Layout, Range<isize>)> {
        ensure!(depth < MAX_DEPTH, Datatype, "a window's datatype may be nested at most {MAX_DEPTH} deep");
        let ([form], offset, count) = (self.take()?, self.offset()?, self.offset()?);
        ensure!(count > 0 || (count == 0 && depth == 0), Internal, "a peer sent a datatype with a count of {count}");
        let (layout, touched) = match form {
            RUN if count == 0 => return Ok((Layout::run(0, 0), 0..0)),
            RUN => (Layout::run(0, count as usize), 0..count),
            REPEAT if count > 0 => {
                let stride = self.offset()?;
                let (inner, touched) = self.layout(depth + 1)?;
                scale(inner.size, count)?;
                let last = scale(count - 1, stride)?;
                (inner.repeat(count as usize, stride), widen(&touched, last.min(0), last.max(0))?)
            }
            LIST if count > 0 => {
                let parts = (0..count).map(|_| self.layout(depth + 1)).collect::<Result<Vec<_>>>()?;
                parts
                    .iter()
                    .try_fold(0isize, |size, part| size.checked_add_unsigned(part.0.size))
                    .ok_or_else(too_large)?;
                let touched = parts.iter().map(|part| part.1.clone()).reduce(cover).unwrap_or(0..0);
                (Layout::list(parts.into_iter().map(|part| part.0)), touched)
            }
            _ => return Err(error!(Internal, "a peer sent a datatype of the unknown form {form}")),
        };
        Ok((layout.shifted(offset), widen(&touched, offset, offset)?))
    }
}
