//! Put, get and the accumulates: their checks, and their paths to mapped memory.
//!
//! An access without gaps goes to [`super::plain`] first, which comes back here with all that is not simple.

use super::{
    Flavor, Target, Window,
    control::Control,
    copy::copy,
    plain::Change,
    protocol::Wait,
    update::{Domain, Operands, Update},
    wire::Elements,
};
use crate::{
    Error, Result,
    datatype::{self, Datatype, Operator, Primitive, Sink, Source},
    engine::Request,
    error::{ensure, error},
    fabric::Remote,
};
use std::ptr;

/// The most bytes that one accumulate changes before it lets others in.
const TURN: usize = 256 << 10;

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
    fn len(&self) -> usize {
        self.count.saturating_mul(self.datatype.size())
    }

    /// Whether it is the `len` bytes at its displacement.
    #[inline]
    fn is_plain(&self, len: usize) -> bool {
        self.datatype.contiguous(self.count) == Some(0) && self.len() == len
    }
}

/// A place that is checked.
pub(super) struct Spot<'a> {
    pub target: usize,
    /// At the target's addresses.
    pub elements: Elements<'a>,
    /// The region that holds all of it, if one does.
    pub region: Option<Remote>,
    /// What address 0 of the elements is in this process, if they are mapped.
    pub mapped: Option<*mut u8>,
}

impl Window {
    /// Checks an access. `None` if it has no bytes.
    pub(super) fn spot<'a>(&self, call: &str, place: &Place<'a>) -> Result<Option<Spot<'a>>> {
        let Place { target: index, displacement, count, datatype } = *place;
        let target = self.located(index)?;
        let (start, span) = (displacement as i128 * i128::from(target.card.unit), datatype.span(count));
        let bytes = start + span.start as i128..start + span.end as i128;
        let refuse = |kind, rule: std::fmt::Arguments<'_>| {
            Error::new(kind, format_args!("{call} by rank {} on bytes {bytes:?} of rank {index}: {rule}", self.rank()))
        };
        if self.accessible(index).is_none() {
            let rule = format_args!("no epoch is open on that rank; lock it, start on it or call fence first");
            return Err(refuse(crate::ErrorKind::Epoch, rule));
        }
        if place.len() == 0 {
            return Ok(None);
        }
        let Some(size) = Some(target.card.size).filter(|_| self.flavor != Flavor::Dynamic) else {
            let elements = Elements { address: displacement as u64, count, datatype };
            let outside = || refuse(crate::ErrorKind::Range, format_args!("an access must lie in attached memory"));
            let span = u64::try_from(bytes.start).ok().zip(u64::try_from(bytes.end).ok()).ok_or_else(outside)?;
            return self.attached_spot(index, elements, span.0..span.1)?.ok_or_else(outside).map(Some);
        };
        if bytes.start < 0 || bytes.end > size.into() {
            let rule = format_args!("an access must lie within the window, which has {size} bytes there");
            return Err(refuse(crate::ErrorKind::Range, rule));
        }
        let (region, data) = (target.card.data, target.data());
        Ok(Some(Spot {
            target: index,
            elements: Elements { address: region.address().wrapping_add(start as u64), count, datatype },
            region: Some(region),
            mapped: (!data.is_null()).then(|| data.wrapping_add(start as usize)),
        }))
    }

    /// Copies `from` to a place.
    ///
    /// # Safety
    /// `from` stays valid and unchanged until the operation is locally complete.
    #[inline(always)]
    pub unsafe fn put(&self, from: &Source, place: Place<'_>) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe {
            match from.as_contiguous().filter(|_| place.is_plain(from.len())) {
                Some(first) => self.put_bytes(first, from.len(), place.target, place.displacement),
                None => self.put_slowly(from, &{ place }).map(drop),
            }
        }
    }

    /// Says whether the data went by store.
    #[inline(never)]
    pub(super) unsafe fn put_slowly(&self, from: &Source, place: &Place<'_>) -> Result<bool> {
        let spot = self.spot("a put", place)?;
        check_lengths("a put", from.len(), place.len())?;
        // SAFETY: by the contract of `put`, and the spot is checked.
        unsafe {
            match spot.filter(|_| !from.is_empty()) {
                Some(Spot { mapped: Some(base), .. }) => {
                    datatype::copy(from, &Sink::new(base, place.count, place.datatype))
                }
                Some(spot) => return self.write(from, &spot).map(|()| false),
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Copies a place to `into`.
    ///
    /// # Safety
    /// `into` stays valid and unused until the operation is locally complete.
    #[inline(always)]
    pub unsafe fn get(&self, into: &Sink, place: Place<'_>) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe {
            match into.as_contiguous().filter(|_| place.is_plain(into.len())) {
                Some(first) => self.get_bytes(first, into.len(), place.target, place.displacement),
                None => self.get_slowly(into, &{ place }),
            }
        }
    }

    #[inline(never)]
    pub(super) unsafe fn get_slowly(&self, into: &Sink, place: &Place<'_>) -> Result<()> {
        let spot = self.spot("a get", place)?;
        check_lengths("a get", place.len(), into.len())?;
        // SAFETY: by the contract of `get`, and the spot is checked.
        unsafe {
            match spot {
                Some(Spot { mapped: Some(base), .. }) => {
                    datatype::copy(&Source::new(base, place.count, place.datatype), into)
                }
                Some(spot) => return self.read(into, place.len(), &spot),
                None => {}
            }
        }
        Ok(())
    }

    /// Sets each element of a place to `from op element`, atomically.
    ///
    /// # Safety
    /// As for [`Window::put`].
    #[inline]
    pub unsafe fn accumulate(&self, from: &Source, place: Place<'_>, operator: Operator) -> Result<()> {
        let mut before = 0u64;
        // SAFETY: by this function's contract, and `before` has room for any integer that takes the short way.
        unsafe {
            if let (Some(operand), Some(primitive)) = (from.as_contiguous(), place.datatype.primitive())
                && let Some(change) = Change::of(operator)
                && from.len() == primitive.size()
                && place.is_plain(from.len())
                && let io = (Operands { operand, result: (&raw mut before).cast() })
                && self.try_word(change, primitive, place.target, place.displacement, io)
            {
                return Ok(());
            }
            self.update(&update_for(operator, &place)?, from, None, &place)
        }
    }

    /// As [`Window::accumulate`], and copies the elements to `into` first. [`Operator::NoOp`] ignores `from`.
    ///
    /// # Safety
    /// As for [`Window::put`] and [`Window::get`].
    #[inline]
    pub unsafe fn get_accumulate(
        &self,
        from: &Source,
        into: &Sink,
        place: Place<'_>,
        operator: Operator,
    ) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe { self.update(&update_for(operator, &place)?, from, Some(into), &place) }
    }

    /// [`Window::get_accumulate`] on one element.
    ///
    /// # Safety
    /// As there; each buffer is one element.
    #[inline(always)]
    pub unsafe fn fetch_and_op(
        &self,
        from: *const u8,
        into: *mut u8,
        primitive: Primitive,
        target: usize,
        displacement: isize,
        operator: Operator,
    ) -> Result<()> {
        let io = Operands { operand: from, result: into };
        // SAFETY: by this function's contract.
        unsafe {
            match Change::of(operator) {
                Some(change) if self.try_word(change, primitive, target, displacement, io) => Ok(()),
                _ => self.fetch_and_op_slowly(io, primitive, target, displacement, operator),
            }
        }
    }

    #[inline(never)]
    unsafe fn fetch_and_op_slowly(
        &self,
        io: Operands,
        primitive: Primitive,
        target: usize,
        displacement: isize,
        operator: Operator,
    ) -> Result<()> {
        let datatype = Datatype::of(primitive);
        // SAFETY: by the contract of `fetch_and_op`.
        unsafe {
            let (from, into) = (Source::new(io.operand, 1, datatype), Sink::new(io.result, 1, datatype));
            let place = Place { target, displacement, count: 1, datatype };
            let from = if operator == Operator::NoOp { Source::empty() } else { from };
            self.update(&Update::new(operator, primitive)?, &from, Some(&into), &place)
        }
    }

    /// Stores `from` in one element if it equals `expected`, and copies what it held to `into`.
    ///
    /// # Safety
    /// As for [`Window::get`]; each buffer is one element.
    #[inline]
    pub unsafe fn compare_and_swap(
        &self,
        from: *const u8,
        expected: *const u8,
        into: *mut u8,
        primitive: Primitive,
        target: usize,
        displacement: isize,
    ) -> Result<()> {
        let io = Operands { operand: from, result: into };
        // SAFETY: by this function's contract.
        if unsafe { self.try_word(Change::SwapIf(expected), primitive, target, displacement, io) } {
            return Ok(());
        }
        let (update, size, mut both) = (Update::compare_swap(primitive)?, primitive.size(), [0u8; 32]);
        let place = Place { target, displacement, count: 1, datatype: Datatype::of(primitive) };
        // SAFETY: by this function's contract. No integer has more than 16 bytes, and operands are copied by the call.
        unsafe {
            copy(from, both.as_mut_ptr(), size);
            copy(expected, both.as_mut_ptr().add(size), size);
            self.update(&update, &Source::bytes(both.as_ptr(), 2 * size), Some(&Sink::bytes(into, size)), &place)
        }
    }

    /// A request that ends when all operations issued on a target so far are locally complete.
    #[inline]
    pub fn request(&self, target: usize) -> Result<Request> {
        if self.is_direct(self.target(target)?) {
            return Ok(Request::DONE);
        }
        self.with_link(target, |link, worker| link.request(worker))
    }

    /// Whether every operation on a target is complete when its call returns.
    #[inline]
    pub(super) fn is_direct(&self, target: &Target) -> bool {
        !(target.data().is_null() || self.integers && self.routes.nic)
    }

    #[inline(always)]
    unsafe fn update(&self, update: &Update, from: &Source, into: Option<&Sink>, place: &Place<'_>) -> Result<()> {
        let len = place.len();
        let result = into.map_or(Some(ptr::null_mut()), |into| into.as_contiguous().filter(|_| into.len() == len));
        // SAFETY: the caller vouches for the buffers, whose lengths are checked.
        unsafe {
            if let (Some(operand), Some(result)) = (from.as_contiguous(), result)
                && len <= TURN
                && from.len() == update.operand_len(len)
                && self.update_directly(update, place, len, Operands { operand, result })
            {
                return Ok(());
            }
            self.update_slowly(update, from, into, place)
        }
    }

    #[inline(always)]
    unsafe fn update_directly(&self, update: &Update, place: &Place<'_>, len: usize, io: Operands) -> bool {
        let mapped = self.mapped(place.target, place.displacement, len).filter(|_| place.is_plain(len));
        let Some((target, memory)) = mapped else { return false };
        let Some(control) = target.control() else { return false };
        let is_allowed =
            !self.integers || !self.routes.nic && update.is_on_integers() && memory.cast::<u64>().is_aligned();
        // SAFETY: the place is checked, and the caller vouches for the rest.
        is_allowed && unsafe { update.try_run(Domain { control, integers: self.integers }, memory, len, io) }
    }

    #[inline(never)]
    unsafe fn update_slowly(
        &self,
        update: &Update,
        from: &Source,
        into: Option<&Sink>,
        place: &Place<'_>,
    ) -> Result<()> {
        let (call, spot) = ("an accumulate", self.spot("an accumulate", place)?);
        let has_operand = update.operator.is_some_and(|operator| operator != Operator::NoOp);
        let len = if has_operand { from.len() } else { place.len() };
        check_lengths(call, len, place.len())?;
        check_lengths(call, place.len(), into.map_or(usize::MAX, Sink::len))?;
        let size = update.primitive.size();
        ensure!(len.is_multiple_of(size), Datatype, "{call} of {len} bytes does not suit elements of {size} bytes");
        let Some(spot) = spot else { return Ok(()) };
        if self.integers {
            let mut is_aligned = true;
            spot.elements.each_run(0..place.len(), |address, _| is_aligned &= address.is_multiple_of(8));
            ensure!(
                is_aligned && update.is_on_integers(),
                Datatype,
                "{call} on {:?} at displacement {} of rank {}: the window promises aligned 8-byte integers",
                update.primitive,
                place.displacement,
                place.target
            );
        }
        // SAFETY: the caller vouches for the buffers, and the spot is checked.
        unsafe {
            self.update_part(update, from, into, 0..len, &spot)?;
            match into {
                // The elements beyond the operand are only fetched.
                Some(_) if len < place.len() => self.update_part(
                    &Update::new(Operator::NoOp, update.primitive)?,
                    from,
                    into,
                    len..place.len(),
                    &spot,
                ),
                _ => Ok(()),
            }
        }
    }

    unsafe fn update_part(
        &self,
        update: &Update,
        from: &Source,
        into: Option<&Sink>,
        bytes: std::ops::Range<usize>,
        spot: &Spot<'_>,
    ) -> Result<()> {
        // SAFETY: the promises of `update_slowly`.
        unsafe {
            match (spot.mapped, self.members.targets[spot.target].control()) {
                _ if self.integers && self.routes.nic => self.update_by_nic(update, from, into, bytes, spot),
                (Some(base), Some(control)) => self.update_mapped(update, from, into, bytes, spot, (base, control)),
                _ => self.update_by_message(update, from, into, bytes, spot),
            }
        }
    }

    unsafe fn update_mapped(
        &self,
        update: &Update,
        from: &Source,
        into: Option<&Sink>,
        mut bytes: std::ops::Range<usize>,
        spot: &Spot<'_>,
        (base, control): (*mut u8, Control),
    ) -> Result<()> {
        let elements = Elements { address: base.expose_provenance() as u64, ..spot.elements };
        let (domain, mut list) = (Domain { control, integers: self.integers }, Vec::new());
        let (mut operand, mut result) = (Vec::new(), Vec::new());
        let scattered = into.filter(|into| into.as_contiguous().is_none());
        while !bytes.is_empty() {
            let len = elements.cut(bytes.clone(), update.primitive.size(), TURN, &mut list);
            // SAFETY: the buffers hold these bytes, and the list lies in the window.
            unsafe {
                let operand = packed(from, bytes.start, update.operand_len(len), &mut operand).as_ptr();
                result.resize(scattered.map_or(0, |_| len), 0);
                let place =
                    |into: &Sink| into.as_contiguous().map_or(result.as_mut_ptr(), |first| first.add(bytes.start));
                let io = Operands { operand, result: into.map_or(ptr::null_mut(), place) };
                while !update.try_list(domain, &list, io) {
                    self.wait(Wait::Accumulate(self.peer(spot.target)), |state, _| {
                        state.check().map(|()| (!control.is_busy()).then_some(()))
                    })?;
                }
                scattered.inspect(|into| into.write(bytes.start, &result));
            }
            bytes.start += len;
        }
        Ok(())
    }
}

/// Some packed bytes of a buffer: where they lie, or else in `scratch`.
///
/// # Safety
/// The buffer has these bytes, and they do not change while the result is used.
pub(super) unsafe fn packed<'a>(from: &'a Source, skip: usize, len: usize, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    // SAFETY: by this function's contract.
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

#[inline]
fn update_for(operator: Operator, place: &Place<'_>) -> Result<Update> {
    match place.datatype.primitive() {
        _ if place.len() == 0 => Update::new(Operator::NoOp, Primitive::Byte),
        Some(primitive) => Update::new(operator, primitive),
        None if matches!(operator, Operator::Replace | Operator::NoOp) => Update::new(operator, Primitive::Byte),
        None => Err(error!(Datatype, "an accumulate needs a datatype whose elements are all of one kind")),
    }
}

fn check_lengths(call: &str, from: usize, to: usize) -> Result<()> {
    ensure!(from <= to, Truncated, "{call} moves {from} bytes into a buffer of {to}");
    Ok(())
}
