//! Put and get, for all but the contiguous accesses to mapped memory that [`super::calls`] copies inline.
//!
//! Mapped memory is copied. Contiguous data is one write or read of the fabric, and with a NIC scattered data is one
//! for each run. Everything else travels as messages, and so does a short access that must stay behind earlier
//! messages.

#![allow(unsafe_code)]

use super::{
    access::{Access, Buffers, Place},
    connection::Connection,
    handle::Handle,
    lock,
    method::Method,
    wire::{Head, Kind},
};
use crate::{
    Result,
    datatype::{self, Datatype, Sink, Source},
    engine::Worker,
    fabric::{self, Local, LocalKey, Op, Remote},
    memory::Lease,
};
use std::ops::Range;

/// An access of up to this many bytes may be held back, to share a packet with the next call.
const SHORT: usize = 16 << 10;
/// Up to this length, an access that must follow messages is sent as messages too, which costs less than a flush.
const MOST_BEHIND_MESSAGES: usize = 128 << 10;
/// The most bytes of one packed copy for the NIC.
const STAGE: usize = 512 << 10;
/// The NIC takes a scattered place run by run if its runs are this few, or this long on average.
const FEW_RUNS: usize = 256;
const LONG_RUN: usize = 512;

/// Returns whether the data was stored to mapped memory.
///
/// # Safety
/// The buffer is lent until the operation is locally complete.
#[inline(never)]
pub(super) unsafe fn put(handle: &Handle, from: &Source, place: &Place<'_>) -> Result<bool> {
    // SAFETY: by this function's contract, and the place is checked.
    unsafe {
        let access = Access::new(handle, "a put", place, from.len(), Buffers { from, into: None })?;
        let Some(access) = access.filter(|_| !from.is_empty()) else { return Ok(false) };
        match access.location.mapped {
            Some(base) => datatype::copy(from, &Sink::new(base, place.count, place.datatype)),
            None => by_fabric(&access, from.as_contiguous(), from.len())?,
        }
        Ok(access.location.mapped.is_some())
    }
}

/// # Safety
/// As for [`put`].
#[inline(never)]
pub(super) unsafe fn get(handle: &Handle, into: &Sink, place: &Place<'_>) -> Result<()> {
    let buffers = Buffers { from: &Source::empty(), into: Some(into) };
    // SAFETY: by this function's contract, and the place is checked.
    unsafe {
        let Some(access) = Access::new(handle, "a get", place, place.len(), buffers)? else { return Ok(()) };
        match access.location.mapped {
            Some(base) => datatype::copy(&Source::new(base, place.count, place.datatype), into),
            None => by_fabric(&access, into.as_contiguous().map(<*mut u8>::cast_const), place.len())?,
        }
    }
    Ok(())
}

/// A put or a get of bytes without gaps. A short one is posted at once if it can be, without a look at any datatype.
///
/// # Safety
/// As for [`put`].
#[inline(never)]
pub(super) unsafe fn bytes<const IS_PUT: bool>(
    handle: &Handle,
    first: *const u8,
    len: usize,
    rank: usize,
    displacement: isize,
) -> Result<()> {
    if let Some((target, start)) = handle.offset(rank, displacement, len)
        && len <= SHORT
        && !handle.target(rank)?.uses(Method::Mapped)
    {
        lock::before_access(handle, rank, target)?;
        let whole = Contiguous { local: Local::new(first, len), remote: target.address.data.at(start), is_put: IS_PUT };
        if handle.with_connection(rank, |connection, worker| whole.try_post(connection, worker))? {
            return Ok(());
        }
    }
    let place = Place { target: rank, displacement, count: len, datatype: Datatype::bytes() };
    // SAFETY: by this function's contract.
    unsafe {
        match IS_PUT {
            true => put(handle, &Source::bytes(first, len), &place).map(drop),
            false => get(handle, &Sink::bytes(first.cast_mut(), len), &place),
        }
    }
}

#[inline(always)]
fn operation(local: Local, remote: Remote, is_put: bool) -> Op<'static> {
    if is_put { Op::Write { from: local, to: remote } } else { Op::Read { into: local, from: remote } }
}

/// Sends long operations off. The progress thread takes them over if the caller leaves the library.
fn start_now(worker: &mut Worker) {
    worker.push();
    worker.hints().arm_handover();
}

/// One write or read of checked bytes, whose local buffer is lent.
#[derive(Clone, Copy)]
struct Contiguous {
    local: Local,
    remote: Remote,
    is_put: bool,
}

impl Contiguous {
    #[inline(always)]
    fn span(&self) -> Range<u64> {
        self.remote.address()..self.remote.address().wrapping_add(self.local.len as u64)
    }

    #[inline(always)]
    fn post(self, connection: &mut Connection, worker: &mut Worker) {
        if self.is_put {
            connection.record_change(worker).add_range(self.span());
        }
        // SAFETY: the bytes are checked, and the buffer is lent.
        unsafe { connection.post(worker, operation(self.local, self.remote, self.is_put)) };
        if self.local.len > SHORT {
            start_now(worker);
        }
    }

    /// Posts it, unless it could overtake something that it must follow.
    #[inline(always)]
    fn try_post(self, connection: &mut Connection, worker: &mut Worker) -> bool {
        connection.may_post(worker, &self.span()).then(|| self.post(connection, worker)).is_some()
    }
}

/// The lease on an origin's buffer without gaps, if it is too long to be copied. This does not take the engine's lock.
#[inline]
fn lease(access: &Access<'_>, buffer: Local) -> Option<Lease> {
    let engine = &access.handle.engine;
    let is_copied = engine.registry().copies(buffer.len)
        || !engine.capabilities(access.handle.targets.peer(access.rank)).needs_registration;
    let purpose = if access.buffers.into.is_some() { fabric::Access::Target } else { fabric::Access::Source };
    // SAFETY: the buffer is lent until its operations are complete, and the connection then drops the lease.
    (!is_copied).then(|| unsafe { engine.registry().lease(buffer, purpose) })
}

fn key_of(lease: &Option<Lease>) -> LocalKey {
    lease.as_ref().map_or(LocalKey::NONE, Lease::key)
}

/// Moves `len > 0` bytes to or from a target that is not mapped. `first` is the origin's buffer, if that has no gaps.
fn by_fabric(access: &Access<'_>, first: Option<*const u8>, len: usize) -> Result<()> {
    let (handle, rank, is_put) = (access.handle, access.rank, access.buffers.into.is_none());
    if let (Some(first), Some(address), Some(_)) = (first, access.contiguous(), access.location.region) {
        let mut lease = lease(access, Local::new(first, len));
        let local = Local { key: key_of(&lease), ..Local::new(first, len) };
        let whole = Contiguous { local, remote: access.remote(address), is_put };
        let mut post = |connection: &mut Connection, worker: &mut Worker| {
            whole.post(connection, worker);
            lease.take().into_iter().for_each(|lease| connection.keep(lease));
        };
        // If the access cannot go at once, this says whether it would wait for the target's CPU anyway.
        let waits_for_cpu = handle.with_connection(rank, |it, worker| {
            if !it.may_post(worker, &whole.span()) {
                return Some(it.may_be_blocked() || it.needs_cpu(worker));
            }
            post(it, worker);
            None
        })?;
        match waits_for_cpu {
            None => return Ok(()),
            Some(true) if len <= MOST_BEHIND_MESSAGES => {}
            Some(_) => {
                handle.flush_connection(rank)?;
                return handle.with_connection(rank, post);
            }
        }
    } else if suits_nic(access, len) {
        if !handle.with_connection(rank, |connection, worker| connection.may_post(worker, &access.elements.span()))? {
            handle.flush_connection(rank)?;
        }
        return run_by_run(access, first, len);
    }
    access.send(Head::new(if is_put { Kind::Put } else { Kind::Get }), 0..len, 1, usize::from(is_put))
}

fn suits_nic(access: &Access<'_>, len: usize) -> bool {
    let mut runs = 0;
    access.handle.targets.all[access.rank].uses(Method::Nic) && access.location.region.is_some() && {
        access.elements.each_run(0..len, |_, _| runs += 1);
        runs <= FEW_RUNS.max(len / LONG_RUN)
    }
}

/// Posts a write or a read for each run of the target. An origin's buffer with gaps goes through packed copies.
fn run_by_run(access: &Access<'_>, first: Option<*const u8>, total: usize) -> Result<()> {
    let (step, is_put) = (if first.is_none() { STAGE } else { 16 * STAGE }, access.buffers.into.is_none());
    for skip in (0..total).step_by(step) {
        let len = step.min(total - skip);
        let mut packed = vec![0; if first.is_none() { len } else { 0 }];
        if is_put {
            access.operand(skip, len, &mut packed);
        }
        let mut next = first.map_or(packed.as_mut_ptr().cast_const(), |first| first.wrapping_add(skip));
        let lease = first.and_then(|_| lease(access, Local::new(next, len)));
        let key = key_of(&lease);
        access.handle.with_connection(access.rank, |connection, worker| {
            if is_put {
                connection.record_change(worker).add_range(access.elements.span());
            }
            access.elements.each_run(skip..skip + len, |address, len| {
                let local = Local { key, ..Local::new(next, len) };
                // SAFETY: the run is checked, and the local bytes are lent or kept by the connection.
                unsafe { connection.post(worker, operation(local, access.remote(address), is_put)) };
                next = next.wrapping_add(len);
            });
            if first.is_none() {
                connection.stage(packed, access.destination(skip, len));
            }
            lease.into_iter().for_each(|lease| connection.keep(lease));
            start_now(worker);
        })?;
    }
    Ok(())
}
