//! Windows and their epochs.

#![allow(unsafe_code)]

use crate::window::{Assertions, Flavor, Lock, Options, Terms, Window};

use super::groups;
use crate::mpi::{
    failure::cold,
    objects::{
        attributes,
        info::InfoObject,
        window::{INTEGERS_ONLY, WinObject},
    },
    prelude::*,
};

/// Whether the hints ask for the hardware's atomics (MPI 5.0, section 12.2.1). A granularity says so directly. Without
/// one, `same_op` does, whose purpose that is. Nothing relies on the program keeping to the same operator.
fn prefers_atomics(hints: &InfoObject) -> bool {
    match hints.get("mpi_accumulate_granularity").and_then(|bytes| bytes.trim().parse::<u64>().ok()) {
        Some(bytes @ 1..) => bytes <= 8,
        _ => hints.get("accumulate_ops").is_some_and(|ops| ops.trim() == "same_op"),
    }
}

/// An invalid size or unit is passed to `construct`, so that every rank gets an error. This rank then reports it with
/// the class for that argument.
fn make(
    size: isize,
    unit: i64,
    info: Info,
    win: Out<Win>,
    construct: impl FnOnce(Terms) -> Result<(Window, Buffer)>,
) -> Result {
    let (hints, win) = (info.hints()?, win.required()?);
    let options =
        Options { size: size as usize, unit: unit.max(0) as usize, integers_only: hints.is_true(INTEGERS_ONLY) };
    let (window, base) =
        construct(Terms::from(options).preferring_atomics(prefers_atomics(hints))).map_err(|failure| {
            match (size, unit) {
                (..0, _) => failure.with_code(MPI_ERR_SIZE),
                (_, ..=0) => failure.with_code(MPI_ERR_DISP),
                _ => failure,
            }
        })?;
    win.set(WinObject::make(window, base, options.size, options.unit, hints)?)
}

/// Tells the program where its part of a window of library memory lies.
fn placed(window: Window, baseptr: OpaqueOut) -> Result<(Window, Buffer)> {
    let base = Buffer(window.segment(window.rank())?.base);
    baseptr.set(base)?;
    Ok((window, base))
}

pub fn win_create<D: Int>(base: Buffer, size: isize, disp_unit: D, info: Info, comm: Comm, win: Out<Win>) -> Result {
    make(size, disp_unit.wide(), info, win, |terms| {
        // SAFETY: the program keeps the memory until it has freed the window.
        Ok((unsafe { Window::create(comm.comm()?, base.0, terms, Box::new(())) }?, base))
    })
}

pub fn win_allocate<D: Int>(
    size: isize,
    disp_unit: D,
    info: Info,
    comm: Comm,
    baseptr: OpaqueOut,
    win: Out<Win>,
) -> Result {
    make(size, disp_unit.wide(), info, win, |terms| placed(Window::allocate(comm.comm()?, terms)?, baseptr))
}

pub fn win_allocate_shared<D: Int>(
    size: isize,
    disp_unit: D,
    info: Info,
    comm: Comm,
    baseptr: OpaqueOut,
    win: Out<Win>,
) -> Result {
    make(size, disp_unit.wide(), info, win, |terms| {
        let terms = terms.padded(info.hints()?.is_true("alloc_shared_noncontig"));
        placed(Window::allocate_shared(comm.comm()?, terms)?, baseptr)
    })
}

pub fn win_create_dynamic(info: Info, comm: Comm, win: Out<Win>) -> Result {
    make(0, 1, info, win, |_| Ok((Window::dynamic(comm.comm()?)?, MPI_BOTTOM)))
}

/// Memory that this process cannot load and store has the size 0.
pub fn win_shared_query<D: Int>(
    win: Win,
    rank: i32,
    size: Out<isize>,
    disp_unit: Out<D>,
    baseptr: OpaqueOut,
) -> Result {
    let window = win.window()?;
    ensure!(window.flavor() != Flavor::Dynamic, MPI_ERR_RMA_FLAVOR, "a dynamic window has no memory to query");
    let first = || (0..window.size()).find(|&rank| window.size_at(rank).is_ok_and(|size| size > 0)).unwrap_or(0);
    let segment = window.segment(if rank == MPI_PROC_NULL { first() } else { rank as usize })?;
    size.set(if segment.base.is_null() { 0 } else { segment.size as isize })?;
    disp_unit.set(D::fit(segment.unit)?)?;
    // An empty part has an address only if the ranks' parts are contiguous.
    let is_placed = segment.size > 0 || !win.get()?.hints().is_true("alloc_shared_noncontig");
    baseptr.set(if is_placed { Buffer(segment.base) } else { MPI_BOTTOM })
}

fn dynamic<'call>(win: Win) -> Result<&'call Window> {
    ensure!(win.window()?.flavor() == Flavor::Dynamic, MPI_ERR_RMA_FLAVOR, "the window is not dynamic");
    win.window()
}

pub fn win_attach(win: Win, base: Buffer, size: isize) -> Result {
    ensure!(size >= 0, MPI_ERR_SIZE, "the size {size} is negative");
    // SAFETY: the program keeps the memory until it has detached it or freed the window.
    Ok(unsafe { dynamic(win)?.attach(base.0, size as usize, Box::new(())) }?)
}

pub fn win_detach(win: Win, base: Input) -> Result {
    Ok(dynamic(win)?.detach(base.0).map(drop)?)
}

pub fn win_free(win: InOut<Win>) -> Result {
    let handle = win.get()?;
    // A callback may free the window's memory, so it runs only when no peer can reach that any more.
    handle.get()?.free()?;
    attributes::delete_all(handle)?;
    win.free()
}

pub fn win_get_group(win: Win, group: Out<Group>) -> Result {
    groups::give(win.window()?.group().clone(), group)
}

pub fn win_set_info(win: Win, info: Info) -> Result {
    win.get()?.hint(info.hints()?);
    Ok(())
}

pub fn win_get_info(win: Win, info_used: Out<Info>) -> Result {
    info_used.create(win.get()?.hints())
}

#[inline(always)]
fn assertions(bits: i32) -> Result<Assertions> {
    let known = MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED;
    ensure!(bits & !known == 0, MPI_ERR_ASSERT, "{bits:#x} is not a combination of window assertions");
    Ok(Assertions { no_check: bits & MPI_MODE_NOCHECK != 0, no_succeed: bits & MPI_MODE_NOSUCCEED != 0 })
}

pub fn win_fence(assertion: i32, win: Win) -> Result {
    Ok(win.window()?.fence(assertions(assertion)?)?)
}

pub fn win_post(group: Group, assertion: i32, win: Win) -> Result {
    Ok(win.window()?.post(group.get()?, assertions(assertion)?)?)
}

pub fn win_start(group: Group, assertion: i32, win: Win) -> Result {
    Ok(win.window()?.start(group.get()?, assertions(assertion)?)?)
}

pub fn win_complete(win: Win) -> Result {
    Ok(win.window()?.complete()?)
}

pub fn win_wait(win: Win) -> Result {
    Ok(win.window()?.wait_for_origins()?)
}

pub fn win_test(win: Win, flag: Out<i32>) -> Result {
    flag.required()?.set(win.window()?.test_origins()?.into())
}

/// Runs `work` on the window and the target, unless that is `MPI_PROC_NULL`.
#[inline(always)]
pub(super) fn on_target(rank: i32, win: Win, work: impl FnOnce(&Window, usize) -> Result) -> Result {
    let window = win.window()?;
    if rank == MPI_PROC_NULL { Ok(()) } else { work(window, rank as usize) }
}

#[inline(always)]
pub fn win_lock(lock_type: i32, rank: i32, assertion: i32, win: Win) -> Result {
    let lock = match lock_type {
        MPI_LOCK_SHARED => Lock::Shared,
        MPI_LOCK_EXCLUSIVE => Lock::Exclusive,
        _ => return Err(failure!(MPI_ERR_LOCKTYPE, "{lock_type} is neither MPI_LOCK_SHARED nor MPI_LOCK_EXCLUSIVE")),
    };
    on_target(rank, win, |window, target| Ok(window.lock(target, lock, assertions(assertion)?.no_check)?))
}

#[inline(always)]
pub fn win_unlock(rank: i32, win: Win) -> Result {
    on_target(rank, win, |window, target| Ok(window.unlock(target)?))
}

pub fn win_lock_all(assertion: i32, win: Win) -> Result {
    Ok(win.window()?.lock_all(assertions(assertion)?.no_check)?)
}

pub fn win_unlock_all(win: Win) -> Result {
    Ok(win.window()?.unlock_all()?)
}

#[inline(always)]
pub fn win_flush(rank: i32, win: Win) -> Result {
    let window = win.window()?;
    // The flush makes this comparison too, so the fast path pays nothing for `MPI_PROC_NULL`.
    if (rank as usize) < window.size() {
        return Ok(window.flush(rank as usize)?);
    }
    cold(move || on_target(rank, win, |window, target| Ok(window.flush(target)?)))
}

#[inline(always)]
pub fn win_flush_local(rank: i32, win: Win) -> Result {
    on_target(rank, win, |window, target| Ok(window.flush_local(target)?))
}

pub fn win_flush_all(win: Win) -> Result {
    Ok(win.window()?.flush_all()?)
}

pub fn win_flush_local_all(win: Win) -> Result {
    Ok(win.window()?.flush_local_all()?)
}

#[inline(always)]
pub fn win_sync(win: Win) -> Result {
    win.window().map(Window::sync)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_granularity_and_then_the_operators_decide_on_atomics() {
        let (bytes, ops) = ("mpi_accumulate_granularity", "accumulate_ops");
        for (hints, expected) in [
            (&[][..], false),
            (&[(bytes, "1")], true),
            (&[(bytes, "8"), (ops, "same_op_no_op")], true),
            (&[(bytes, "0"), (ops, "same_op")], true),
            (&[(bytes, "0"), (ops, "same_op_no_op")], false),
            (&[(bytes, "4096"), (ops, "same_op")], false),
            (&[(bytes, "-8")], false),
        ] {
            assert_eq!(prefers_atomics(&hints.iter().copied().collect()), expected, "{hints:?}");
        }
    }
}
