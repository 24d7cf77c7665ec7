//! A put, get or accumulate that has passed its checks, and the way to send any of them as messages.

#![allow(unsafe_code)]

use super::{
    dynamic::{self, Location},
    handle::Handle,
    lock,
    method::Flavor,
    unpack::Destination,
    wire::{Elements, Head, Runs, Single},
};
use crate::{
    Error, ErrorKind, Result,
    datatype::{Datatype, Sink, Source},
    error::ensure,
    fabric::Remote,
};
use std::{fmt, ops::Range};

/// Elements in a target's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub target: usize,
    /// In the target's units; an address in a dynamic window.
    pub displacement: isize,
    pub count: usize,
    pub datatype: &'a Datatype,
}

impl Place<'_> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.count.saturating_mul(self.datatype.size())
    }

    /// Whether it is exactly the `len` bytes at its displacement.
    #[inline]
    pub(super) fn is_plain(&self, len: usize) -> bool {
        self.datatype.contiguous(self.count) == Some(0) && self.len() == len
    }
}

/// The origin's buffers. `from` is empty for a get, and `into` is `None` for an access that fetches nothing.
#[derive(Clone, Copy)]
pub(super) struct Buffers<'a> {
    pub from: &'a Source,
    pub into: Option<&'a Sink>,
}

/// An access that lies in its window and in an epoch, and whose buffers are long enough.
pub(super) struct Access<'a> {
    pub handle: &'a Handle,
    pub rank: usize,
    /// At the target's addresses.
    pub elements: Elements<'a>,
    pub location: Location,
    pub buffers: Buffers<'a>,
}

impl<'a> Access<'a> {
    /// Checks an access to the first `len` packed bytes of a place. Returns `None` if the place is empty.
    ///
    /// # Safety
    /// The buffers are lent until the operation is locally complete.
    pub unsafe fn new(
        handle: &'a Handle,
        call: &str,
        place: &Place<'a>,
        len: usize,
        buffers: Buffers<'a>,
    ) -> Result<Option<Self>> {
        let found = locate(handle, call, place)?;
        for (from, to) in [(len, place.len()), (place.len(), buffers.into.map_or(usize::MAX, Sink::len))] {
            ensure!(from <= to, Truncated, "{call} moves {from} bytes into a buffer of {to}");
        }
        Ok(found.map(|(elements, location)| Self { handle, rank: place.target, elements, location, buffers }))
    }

    /// An address of the target, for an operation of the fabric.
    pub fn remote(&self, address: u64) -> Remote {
        let region = self.location.region.expect("the fabric reaches one region");
        Remote { offset: address.wrapping_sub(region.base), ..region }
    }

    /// The target's address of the first byte, if there are no gaps.
    pub fn contiguous(&self) -> Option<u64> {
        let offset = self.elements.datatype.contiguous(self.elements.count)?;
        Some(self.elements.address.wrapping_add_signed(offset as i64))
    }

    /// Some packed bytes of the origin's data. If that has gaps, they are packed into `scratch`.
    pub fn operand<'b>(&'b self, skip: usize, len: usize, scratch: &'b mut Vec<u8>) -> &'b [u8] {
        let from = self.buffers.from;
        assert!(len == 0 || skip + len <= from.len());
        // SAFETY: the buffer is lent, and has these bytes.
        unsafe {
            match from.as_contiguous() {
                _ if len == 0 => &[],
                Some(first) => std::slice::from_raw_parts(first.add(skip), len),
                None => {
                    scratch.resize(len, 0);
                    from.read(skip, scratch);
                    scratch
                }
            }
        }
    }

    /// The place for some packed bytes of the result, if the access has one.
    pub fn destination(&self, skip: usize, len: usize) -> Option<Destination> {
        // SAFETY: the buffer is lent.
        self.buffers.into.map(|sink| unsafe { Destination::new(sink.clone(), skip..skip + len) })
    }

    /// Sends some packed bytes of the access as messages, cut at multiples of `unit`. Each byte of the window goes with
    /// `operand_share` bytes of the origin's data.
    pub fn send(&self, mut head: Head, bytes: Range<usize>, unit: usize, operand_share: usize) -> Result<()> {
        let (handle, mut skip) = (self.handle, bytes.start);
        let (mut list, mut scratch, mut body) = (Vec::new(), Vec::new(), Vec::new());
        let room = handle.engine.capabilities(handle.targets.peer(self.rank)).max_message - size_of::<Single>();
        while skip < bytes.end {
            let (len, run) = match self.contiguous() {
                Some(address) => {
                    let len = (bytes.end - skip).min(room / unit * unit);
                    (len, Some(Runs::one(address + skip as u64, len)))
                }
                None => (self.elements.cut(skip..bytes.end, unit, room, &mut list), None),
            };
            let mut operand = self.operand(skip, operand_share * len, &mut scratch);
            if run.is_none() {
                body.clear();
                body.extend_from_slice(bytemuck::cast_slice(&list));
                body.extend_from_slice(operand);
                operand = &body;
            }
            head.runs = list.len() as u32;
            let reply = self.destination(skip, len);
            handle.with_connection(self.rank, |connection, worker| {
                if reply.is_none() {
                    connection.record_change(worker).add_message();
                }
                connection.send(worker, head, run, operand, reply);
            })?;
            skip += len;
        }
        // An access to several regions of a dynamic window must not be overtaken by a later one that maps one of them.
        if self.location.region.is_none() { handle.flush_connection(self.rank) } else { Ok(()) }
    }
}

/// Checks the epoch and the range of a place, and finds its elements unless it is empty.
fn locate<'a>(handle: &Handle, call: &str, place: &Place<'a>) -> Result<Option<(Elements<'a>, Location)>> {
    let Place { target: rank, displacement, count, datatype } = *place;
    let (target, origin) = (handle.target(rank)?, handle.targets.rank);
    let (start, span) = (displacement as i128 * i128::from(target.address.unit), datatype.span(count));
    let bytes = start + span.start as i128..start + span.end as i128;
    let refuse = |kind, rule: &dyn fmt::Display| {
        Error::new(kind, format_args!("{call} by rank {origin} on bytes {bytes:?} of rank {rank}: {rule}"))
    };
    if !handle.epochs.admit_access(target) {
        return Err(refuse(
            ErrorKind::Epoch,
            &"no epoch is open on that rank; lock it, start on it or call fence first",
        ));
    }
    lock::before_access(handle, rank, target)?;
    if place.len() == 0 {
        return Ok(None);
    }
    if handle.targets.flavor == Flavor::Dynamic {
        let elements = Elements { address: displacement as u64, count, datatype };
        let outside = || refuse(ErrorKind::Range, &"an access must lie in attached memory");
        let (first, end) = u64::try_from(bytes.start).ok().zip(u64::try_from(bytes.end).ok()).ok_or_else(outside)?;
        return Ok(Some((elements, dynamic::locate(handle, rank, &elements, &(first..end))?.ok_or_else(outside)?)));
    }
    let (region, size) = (target.address.data, target.address.size);
    if bytes.start < 0 || bytes.end > size.into() {
        let rule = format!("an access must lie within the window, which has {size} bytes there");
        return Err(refuse(ErrorKind::Range, &rule));
    }
    let location =
        Location { region: Some(region), mapped: target.data().map(|data| data.wrapping_add(start as usize)) };
    Ok(Some((Elements { address: region.address().wrapping_add(start as u64), count, datatype }, location)))
}
