//! An access that a rank makes by itself, and the system calls for one piece.
//!
//! Long runs go straight between the buffer and the file. Short ones are *sieved*: their whole span moves in one call.

use std::ops::Range;

use super::{
    access::{Access, Lent},
    storage::Storage,
};
use crate::{Result, datatype::Strip};

/// A sieving write makes five system calls, so it needs more runs than that to gain anything.
const FEWEST_SIEVED_RUNS: usize = 8;

/// Runs of the file, whose offsets count from `origin`.
pub(super) struct Piece<'a> {
    pub origin: usize,
    pub strips: &'a [Strip],
    /// The runs rise, and do not overlap.
    pub is_sorted: bool,
}

impl Piece<'_> {
    /// From the first byte of a sorted piece to its last, relative to the origin.
    pub fn span(&self) -> Range<usize> {
        self.strips.first().map_or(0, |first| first.offset as usize)
            ..self.strips.last().map_or(0, |last| last.end() as usize)
    }

    fn is_worth_sieving(&self, storage: &Storage, fewest_runs: usize) -> bool {
        let runs: usize = self.strips.iter().map(|strip| strip.count).sum();
        self.is_sorted && runs >= fewest_runs && self.span().len() / runs < storage.file_system.call_cost()
    }

    /// The offset of each run, relative to the origin, and its length.
    fn runs(&self) -> impl Iterator<Item = (usize, usize)> {
        self.strips.iter().flat_map(|strip| strip.offsets().map(|offset| (offset as usize, strip.len)))
    }

    /// Reads the runs to their own offsets in `stage`. Returns the offset up to which they exist.
    pub fn read_in_place(&self, storage: &Storage, stage: &mut [u8]) -> Result<usize> {
        let span = self.span();
        if self.is_worth_sieving(storage, 2) {
            return Ok(span.start + storage.read(self.origin + span.start, &mut stage[span])?);
        }
        for (offset, len) in self.runs() {
            let read = storage.read(self.origin + offset, &mut stage[offset..offset + len])?;
            if read < len {
                return Ok(offset + read);
            }
        }
        Ok(span.end)
    }

    /// Reads the runs one after the other into `packed`. Returns the bytes before the end of the file.
    fn read_packed(&self, storage: &Storage, packed: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        for (offset, len) in self.runs() {
            let read = storage.read(self.origin + offset, &mut packed[done..done + len])?;
            done += read;
            if read < len {
                break;
            }
        }
        Ok(done)
    }

    fn read(&self, storage: &Storage, mut data: Lent) -> Result<usize> {
        if self.is_worth_sieving(storage, 2) {
            return storage.stages.with(self.span().end, |stage| {
                let len = bytes_before(self.strips, self.read_in_place(storage, stage)?);
                data.slice(0..len).copy_from(stage, self.strips);
                Ok(len)
            });
        }
        if let Some(buffer) = data.as_bytes_mut() {
            return self.read_packed(storage, buffer);
        }
        storage.stages.with(data.len(), |packed| {
            let len = self.read_packed(storage, packed)?;
            data.copy_from(packed, &[Strip::run(0, len)]);
            Ok(len)
        })
    }

    /// Writes the runs. If that sieves, `fill` copies them to their offsets in a buffer. If not, `run_by_run` runs.
    fn write_by(
        &self,
        storage: &Storage,
        fill: impl FnOnce(&mut [u8]),
        run_by_run: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        storage.with_write(self.is_worth_sieving(storage, FEWEST_SIEVED_RUNS), |may_sieve| {
            if !may_sieve {
                return run_by_run();
            }
            let span = self.span();
            storage.stages.with(span.end, |stage| {
                let end_of_file = span.start + storage.read(self.origin + span.start, &mut stage[span.clone()])?;
                stage[end_of_file..].fill(0);
                fill(stage);
                storage.write(self.origin + span.start, &stage[span])
            })
        })
    }

    /// Writes the runs from their own offsets in `stage`.
    pub fn write_in_place(&self, storage: &Storage, stage: &[u8]) -> Result<()> {
        let ranges = || self.runs().map(|(offset, len)| offset..offset + len);
        self.write_by(
            storage,
            |sieve| ranges().for_each(|run| sieve[run.clone()].copy_from_slice(&stage[run])),
            || ranges().try_for_each(|run| storage.write(self.origin + run.start, &stage[run])),
        )
    }

    fn write(&self, storage: &Storage, data: &Lent) -> Result<usize> {
        let write_packed = |mut packed: &[u8]| {
            self.runs().try_for_each(|(offset, len)| {
                let run;
                (run, packed) = packed.split_at(len);
                storage.write(self.origin + offset, run)
            })
        };
        let run_by_run = || match data.as_bytes() {
            Some(packed) => write_packed(packed),
            None => storage.stages.with(data.len(), |packed| {
                data.copy_to(packed, &[Strip::run(0, data.len())]);
                write_packed(packed)
            }),
        };
        self.write_by(storage, |sieve| data.copy_to(sieve, self.strips), run_by_run).map(|()| data.len())
    }
}

/// The bytes of sorted strips that lie before the offset `end`.
pub(super) fn bytes_before(strips: &[Strip], end: usize) -> usize {
    let before = |strip: &Strip| match end.saturating_sub(strip.offset as usize) {
        _ if strip.end() as usize <= end => strip.len * strip.count,
        reach if strip.count == 1 => reach,
        reach => reach / strip.stride as usize * strip.len + strip.len.min(reach % strip.stride as usize),
    };
    strips.iter().map(before).sum()
}

/// Makes the access. Returns its bytes, which are fewer than were asked for if a read meets the end of the file.
pub(super) fn run(storage: &Storage, access: &Access) -> Result<usize> {
    let Access { view, range, data, is_atomic } = access;
    if range.is_empty() {
        return Ok(0);
    }
    let (span, is_sorted, size) = (view.span(range), view.is_sorted(range), storage.file_system.piece_size());
    let transfer = |piece: Piece, data: Lent| match data.is_write() {
        true => piece.write(storage, &data),
        false => piece.read(storage, data),
    };
    storage.with_span(span.clone(), data.is_write(), *is_atomic, || {
        if is_sorted && span.len() == range.len() && data.as_bytes().is_some() {
            return transfer(
                Piece { origin: span.start, strips: &[Strip::run(0, span.len())], is_sorted },
                data.clone(),
            );
        }
        let mut start = range.start;
        while start < range.end {
            let origin = if is_sorted { view.offset_of(start) } else { 0 };
            let most = start..range.end.min(start + size);
            let part = if is_sorted { start..view.first_at(origin + size, most) } else { most };
            start += transfer(Piece { origin, strips: &view.strips(&part, origin), is_sorted }, access.data_at(&part))?;
            if start < part.end {
                break;
            }
        }
        Ok(start - range.start)
    })
}
