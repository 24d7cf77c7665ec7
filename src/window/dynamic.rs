//! Dynamic windows: attaching and detaching memory, and finding the region of an access.
//!
//! An origin reads the summary of the target's log (see [`super::regions`]) before each access, unless it has
//! operations in flight on the same region, which forbid a detach.

#![allow(unsafe_code)]

use super::{
    control::LOG_SUMMARY,
    handle::Handle,
    memory::Owner,
    method::Flavor,
    regions::{Cover, Cursor, Entry, Summary},
    wire::Elements,
};
use crate::{
    Result,
    error::ensure,
    fabric::{Access, Remote},
};
use bytemuck::Zeroable;
use std::ops::Range;

fn check_dynamic(handle: &Handle) -> Result<()> {
    ensure!(handle.targets.flavor == Flavor::Dynamic, Window, "only a dynamic window attaches and detaches memory");
    Ok(())
}

/// # Safety
/// The memory stays valid until it is detached or the window is freed, or while `owner` lives.
pub(super) unsafe fn attach(handle: &Handle, base: *mut u8, len: usize, owner: Owner) -> Result<()> {
    check_dynamic(handle)?;
    let (engine, start) = (&handle.engine, base.addr() as u64);
    let is_valid = len == 0 || start > 0 && isize::try_from(len).is_ok() && start.checked_add(len as u64).is_some();
    ensure!(is_valid, Attach, "cannot attach {} bytes at {start:#x}", len as isize);
    handle.with_state(|state, _| state.server.memory.check_unattached(start, len))?;
    let network = handle.targets.group.iter().any(|peer| engine.capabilities(peer).needs_registration);
    // SAFETY: by this function's contract.
    let mut region = (len > 0).then(|| unsafe { engine.register(base, len, Access::Target, network) }).transpose()?;
    let outcome = handle.with_state(|state, worker| state.server.memory.attach(worker, start, &mut region, owner));
    region.into_iter().for_each(|unused| engine.deregister(unused));
    outcome
}

pub(super) fn detach(handle: &Handle, base: *const u8) -> Result<Owner> {
    check_dynamic(handle)?;
    let (region, owner) = handle.with_state(|state, _| state.server.memory.detach(base.addr() as u64))?;
    region.into_iter().for_each(|region| handle.engine.deregister(region));
    Ok(owner)
}

/// Where the elements of an access lie.
#[derive(Clone, Copy, Default)]
pub(super) struct Location {
    /// The region that holds them all, if one does.
    pub region: Option<Remote>,
    /// Their address in this process, if that region is mapped.
    pub mapped: Option<*mut u8>,
}

/// Finds elements that have this `span` at a target. Returns `None` if some of them are not attached.
pub(super) fn locate(
    handle: &Handle,
    rank: usize,
    elements: &Elements<'_>,
    span: &Range<u64>,
) -> Result<Option<Location>> {
    if let Some(entry) = handle.with_connection(rank, |it, _| it.cache.in_use.filter(|entry| entry.holds(span)))? {
        return Ok(Some(Location { region: Some(entry.region), mapped: None }));
    }
    let is_own = rank == handle.targets.rank;
    let cover = match is_own {
        true => handle.with_state(|state, _| Ok(state.server.memory.regions().cover(elements, span)))?,
        false => look_up(handle, rank, elements, span)?,
    };
    let Some(Cover::One(entry @ Entry { region, len })) = cover else { return Ok(cover.map(|_| Location::default())) };
    handle.with_connection(rank, |connection, worker| {
        let base = match worker.capabilities(connection.peer).mapped_memory {
            _ if is_own => Some(std::ptr::with_exposed_provenance_mut(region.base as usize)),
            true => worker.memory().map(connection.peer, &region, len as usize)?,
            false => None,
        };
        connection.cache.in_use = base.is_none().then_some(entry);
        let mapped = base.map(|base| base.wrapping_add(elements.address.wrapping_sub(region.base) as usize));
        Ok(Some(Location { region: Some(region), mapped }))
    })?
}

/// Looks for the elements in the cache of another rank's regions, and brings that up to date if necessary.
fn look_up(handle: &Handle, rank: usize, elements: &Elements<'_>, span: &Range<u64>) -> Result<Option<Cover>> {
    loop {
        // It is taken first, so that the summary is at least as new.
        let known = handle.with_connection(rank, |connection, _| connection.cache.read)?;
        let mut summary = [Summary::zeroed()];
        handle.read(rank, &mut summary, handle.targets.all[rank].address.control.at(LOG_SUMMARY))?;
        let [summary @ Summary { end, .. }] = summary;
        if summary.is_intact() {
            let cached = handle.with_connection(rank, |it, _| {
                it.cache.regions.cover(elements, span).filter(|_| it.cache.detaches == summary.detaches)
            })?;
            if cached.is_some() {
                return Ok(cached);
            }
            let from = if known.generation == end.generation { known } else { Cursor::start_of(end.generation) };
            let mut changes = vec![Entry::zeroed(); end.count.saturating_sub(from.count) as usize];
            handle.read(rank, &mut changes, summary.entries.at(from.count as usize * size_of::<Entry>()))?;
            let is_intact = changes.iter().fold(from, Cursor::after) == end;
            let found = handle.with_connection(rank, |it, _| {
                // Another thread may have read the log meanwhile.
                (is_intact && it.cache.read == known).then(|| {
                    it.cache.replay(from, &changes, &summary);
                    it.cache.regions.cover(elements, span)
                })
            })?;
            if let Some(found) = found {
                return Ok(found);
            }
        }
        // The target is in the middle of a change, and may need this core.
        handle.engine.progress();
        handle.with_state(|state, _| state.check())?;
    }
}
