//! One-sided operations.
//!
//! The program leaves an origin's buffers alone until the operation is locally complete. That is the premise of each
//! `unsafe` block here.

#![allow(unsafe_code)]

use crate::{
    datatype::{Operator, Primitive},
    window::Place,
};

use super::windows::on_target;
use crate::mpi::{
    failure::cold,
    objects::{outcome::Class, request::Started},
    prelude::*,
};

/// Which of `MPI_Put` and `MPI_Rput` was called.
pub enum AccessForm {
    Plain,
    Requested(Out<Request>),
}

impl AccessForm {
    /// Refuses a null pointer before the operation is issued.
    #[inline(always)]
    fn checked(self) -> Result<Self> {
        if let Self::Requested(request) = self { request.required().map(Self::Requested) } else { Ok(self) }
    }

    /// Gives the program a request for the local completion of what was just issued, if it has asked for one.
    #[inline(always)]
    fn finish(self, rank: i32, win: Win) -> Result {
        let Self::Requested(request) = self else { return Ok(()) };
        let object = win.get()?;
        let started = if rank == MPI_PROC_NULL { Started::DONE } else { object.window().request(rank as usize)? };
        request.set(Request::once(object.handler.origin(), Class::OneSided, started))
    }
}

#[inline(always)]
pub(super) fn place<'call>(
    target: usize,
    displacement: isize,
    count: impl Int,
    datatype: Datatype,
) -> Result<Place<'call>> {
    let (datatype, count) = datatype.elements(count)?;
    Ok(Place { target, displacement, count, datatype })
}

/// The bytes of a transfer that has the same elements without gaps on both sides, and a buffer that is not a constant.
#[inline(always)]
fn plain_bytes<N: Int>(buffer: Buffer, origin: (N, Datatype), target: (N, Datatype)) -> Option<usize> {
    if origin.1 != target.1 || origin.0.wide() != target.0.wide() {
        std::hint::cold_path();
        return None;
    }
    origin.1.plain_bytes(origin.0).filter(|_| buffer.0.addr() > MPI_BUFFER_AUTOMATIC.0.addr())
}

#[inline(always)]
pub fn put<N: Int>(
    origin_addr: Input,
    origin_count: N,
    origin_datatype: Datatype,
    target_rank: i32,
    target_disp: isize,
    target_count: N,
    target_datatype: Datatype,
    win: Win,
    form: AccessForm,
) -> Result {
    let (window, form) = (win.window()?, form.checked()?);
    if let Some(len) = plain_bytes(origin_addr, (origin_count, origin_datatype), (target_count, target_datatype))
        && target_rank >= 0
    {
        // SAFETY: the premise of this file.
        unsafe { window.put_bytes(origin_addr.0, len, target_rank as usize, target_disp) }?;
    } else {
        cold(move || {
            on_target(target_rank, win, |window, target| {
                let buffer = origin_addr.source(origin_count, origin_datatype)?;
                // SAFETY: the premise of this file.
                Ok(unsafe { window.put(&buffer, place(target, target_disp, target_count, target_datatype)?) }?)
            })
        })?;
    }
    form.finish(target_rank, win)
}

#[inline(always)]
pub fn get<N: Int>(
    origin_addr: Buffer,
    origin_count: N,
    origin_datatype: Datatype,
    target_rank: i32,
    target_disp: isize,
    target_count: N,
    target_datatype: Datatype,
    win: Win,
    form: AccessForm,
) -> Result {
    let (window, form) = (win.window()?, form.checked()?);
    if let Some(len) = plain_bytes(origin_addr, (origin_count, origin_datatype), (target_count, target_datatype))
        && target_rank >= 0
    {
        // SAFETY: the premise of this file.
        unsafe { window.get_bytes(origin_addr.0, len, target_rank as usize, target_disp) }?;
    } else {
        cold(move || {
            on_target(target_rank, win, |window, target| {
                let buffer = origin_addr.sink(origin_count, origin_datatype)?;
                // SAFETY: the premise of this file.
                Ok(unsafe { window.get(&buffer, place(target, target_disp, target_count, target_datatype)?) }?)
            })
        })?;
    }
    form.finish(target_rank, win)
}

#[inline(always)]
pub fn accumulate<N: Int>(
    origin_addr: Input,
    origin_count: N,
    origin_datatype: Datatype,
    target_rank: i32,
    target_disp: isize,
    target_count: N,
    target_datatype: Datatype,
    op: Op,
    win: Win,
    form: AccessForm,
) -> Result {
    let form = form.checked()?;
    on_target(
        target_rank,
        win,
        #[inline(always)]
        move |window, target| {
            let (from, place) = (
                origin_addr.source(origin_count, origin_datatype)?,
                place(target, target_disp, target_count, target_datatype)?,
            );
            // SAFETY: the premise of this file.
            Ok(unsafe { window.accumulate(&from, place, op.operator()?) }?)
        },
    )?;
    form.finish(target_rank, win)
}

pub fn get_accumulate<N: Int>(
    origin_addr: Input,
    origin_count: N,
    origin_datatype: Datatype,
    result_addr: Buffer,
    result_count: N,
    result_datatype: Datatype,
    target_rank: i32,
    target_disp: isize,
    target_count: N,
    target_datatype: Datatype,
    op: Op,
    win: Win,
    form: AccessForm,
) -> Result {
    let form = form.checked()?;
    on_target(target_rank, win, |window, target| {
        let from = if op == MPI_NO_OP { Source::empty() } else { origin_addr.source(origin_count, origin_datatype)? };
        let (into, place) = (
            result_addr.sink(result_count, result_datatype)?,
            place(target, target_disp, target_count, target_datatype)?,
        );
        // SAFETY: the premise of this file.
        Ok(unsafe { window.get_accumulate(&from, &into, place, op.operator()?) }?)
    })?;
    form.finish(target_rank, win)
}

/// The kind of a single element, which each of `buffers` holds.
#[inline(always)]
fn element<const BUFFERS: usize>(datatype: Datatype, buffers: [Buffer; BUFFERS]) -> Result<Primitive> {
    let kind = datatype.committed()?.primitive();
    ensure!(!buffers.contains(&MPI_BOTTOM), MPI_ERR_BUFFER, "a buffer is a null pointer");
    match kind {
        Some(kind) if datatype.is_constant() || datatype.get()?.is_predefined() => Ok(kind),
        _ => Err(failure!(MPI_ERR_TYPE, "this call takes only a predefined datatype")),
    }
}

#[inline(always)]
pub fn fetch_and_op(
    origin_addr: Input,
    result_addr: Buffer,
    datatype: Datatype,
    target_rank: i32,
    target_disp: isize,
    op: Op,
    win: Win,
) -> Result {
    let window = win.window()?;
    // The fast path is for 64-bit counters. Signed and unsigned sums wrap in the same way.
    let is_word = datatype == MPI_INT64_T
        || datatype == MPI_UINT64_T
        || datatype == MPI_LONG
        || datatype == MPI_UNSIGNED_LONG
        || datatype == MPI_LONG_LONG;
    if op == MPI_SUM && is_word && origin_addr != MPI_BOTTOM && result_addr != MPI_BOTTOM {
        // SAFETY: the premise of this file.
        if unsafe { window.try_fetch_add(origin_addr.0, result_addr.0, target_rank as usize, target_disp) } {
            return Ok(());
        }
    }
    cold(move || {
        on_target(target_rank, win, |window, target| {
            let operator = op.operator()?;
            let kind =
                element(datatype, [if operator == Operator::NoOp { result_addr } else { origin_addr }, result_addr])?;
            // SAFETY: the premise of this file.
            Ok(unsafe { window.fetch_and_op(origin_addr.0, result_addr.0, kind, target, target_disp, operator) }?)
        })
    })
}

pub fn compare_and_swap(
    origin_addr: Input,
    compare_addr: Input,
    result_addr: Buffer,
    datatype: Datatype,
    target_rank: i32,
    target_disp: isize,
    win: Win,
) -> Result {
    on_target(target_rank, win, |window, target| {
        let kind = element(datatype, [origin_addr, compare_addr, result_addr])?;
        // SAFETY: the premise of this file.
        Ok(unsafe { window.compare_and_swap(origin_addr.0, compare_addr.0, result_addr.0, kind, target, target_disp) }?)
    })
}
