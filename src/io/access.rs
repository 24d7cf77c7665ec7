//! One read or write, and the memory that the program has lent for it.

#![allow(unsafe_code)]

use std::{ops::Range, slice, sync::Arc};

use super::view::View;
use crate::{
    Result,
    datatype::{self, Sink, Source, Strip},
    engine::{Engine, Request},
    message::{self, Envelope, Pattern},
    rank::Rank,
};

/// The buffer of an access, which also tells its direction.
#[derive(Clone, Debug)]
pub enum Data {
    Read(Sink),
    Write(Source),
}

/// Memory that the code of this folder may use until its access ends.
#[derive(Clone, Debug)]
pub struct Lent(Data);

impl Lent {
    /// # Safety
    /// The buffer stays valid, and nobody else writes it, until the access has ended. For a read, nobody reads it either.
    pub unsafe fn new(data: Data) -> Self {
        Self(data)
    }

    pub(super) fn len(&self) -> usize {
        self.source().len()
    }

    pub(super) fn is_write(&self) -> bool {
        matches!(self.0, Data::Write(_))
    }

    fn source(&self) -> Source {
        match &self.0 {
            Data::Read(sink) => sink.as_source(),
            Data::Write(source) => source.clone(),
        }
    }

    fn sink(&self) -> &Sink {
        match &self.0 {
            Data::Read(sink) => sink,
            Data::Write(_) => unreachable!("the buffer of a write is never written"),
        }
    }

    /// A range of the packed bytes.
    pub(super) fn slice(&self, range: Range<usize>) -> Self {
        Self(match &self.0 {
            Data::Read(sink) => Data::Read(sink.slice(range)),
            Data::Write(source) => Data::Write(source.slice(range)),
        })
    }

    /// The bytes, if they have no gaps.
    pub(super) fn as_bytes(&self) -> Option<&[u8]> {
        let source = self.source();
        // SAFETY: the promise of `new`. The address is not null, because there are bytes.
        source
            .as_contiguous()
            .filter(|_| !source.is_empty())
            .map(|base| unsafe { slice::from_raw_parts(base, source.len()) })
    }

    /// As [`Lent::as_bytes`], for a read.
    pub(super) fn as_bytes_mut(&mut self) -> Option<&mut [u8]> {
        let sink = self.sink();
        // SAFETY: as in `as_bytes`, and the slices of a buffer that are in use at one time do not overlap.
        sink.as_contiguous()
            .filter(|_| !sink.is_empty())
            .map(|base| unsafe { slice::from_raw_parts_mut(base, sink.len()) })
    }

    /// Copies the packed bytes into `strips` of `stage`.
    pub(super) fn copy_to(&self, stage: &mut [u8], strips: &[Strip]) {
        // SAFETY: the promise of `new`, and `stage` is borrowed for the copy.
        unsafe { datatype::copy(&self.source(), &Sink::of_strips(stage, strips)) }
    }

    /// Fills the start of the buffer of a read from `strips` of `stage`.
    pub(super) fn copy_from(&self, stage: &[u8], strips: &[Strip]) {
        // SAFETY: as in `copy_to`.
        unsafe { datatype::copy(&Source::of_strips(stage, strips), self.sink()) }
    }

    /// The access must not end before the request has.
    pub(super) fn send(&self, engine: &Engine, peer: Rank, envelope: Envelope) -> Result<Request> {
        // SAFETY: the promise of `new`.
        unsafe { message::send(engine, peer, envelope, &self.source(), message::Mode::Standard) }
    }

    /// As [`Lent::send`].
    pub(super) fn receive(&self, engine: &Engine, pattern: Pattern) -> Result<Request> {
        // SAFETY: the promise of `new`.
        unsafe { message::receive(engine, pattern, self.sink().clone()) }
    }
}

/// An access whose arguments have been checked.
pub(super) struct Access {
    pub view: Arc<View>,
    /// Its positions in the view, as many as `data` has bytes.
    pub range: Range<usize>,
    pub data: Lent,
    pub is_atomic: bool,
}

impl Access {
    /// The part of the buffer that goes with these positions.
    pub fn data_at(&self, range: &Range<usize>) -> Lent {
        self.data.slice(range.start - self.range.start..range.end - self.range.start)
    }
}
