//! Dynamic windows: the table of attached regions that a target publishes, and an origin's copy of it.
//!
//! Attach and detach are local, and an origin reads the table without the target's help. Checksums tell a read that
//! met a change, which is then repeated. A copy holds until the target's count of detaches moves. The origin looks at
//! that count before each access, unless the region has operations in flight, which forbid a detach.

use super::{Flavor, Window, access::Spot, control::TABLE, wire::Elements};
use crate::{
    Result,
    engine::{Block, Port},
    error::{ensure, error},
    fabric::{Access, Local, Op, Remote},
};
use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use std::{
    any::Any,
    hash::{DefaultHasher, Hasher},
    ops::Range,
    sync::atomic::{Ordering, fence},
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    region: Remote,
    len: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Summary {
    entries: Remote,
    count: u64,
    detaches: u64,
    /// The sum of the entries' checksums.
    sum: u64,
    /// The checksum of the summary with 0 here. One that is all 0 is valid too.
    seal: u64,
}

fn checksum(value: &impl Pod) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytemuck::bytes_of(value));
    hasher.finish()
}

impl Summary {
    fn is_whole(&self) -> bool {
        self.seal == checksum(&Self { seal: 0, ..*self }) || bytemuck::bytes_of(self).iter().all(|&byte| byte == 0)
    }
}

/// The entries of this rank, in no order.
#[derive(Default)]
pub(super) struct Table {
    /// The last holds the entries. An origin may still be reading one that they have outgrown.
    blocks: Vec<Block>,
    /// Each entry's place, by its address.
    places: FxHashMap<u64, usize>,
    detaches: u64,
    sum: u64,
}

impl Table {
    fn entry(&self, place: usize) -> *mut Entry {
        self.blocks
            .last()
            .map_or(std::ptr::dangling_mut(), |block| block.local().ptr.cast::<Entry>().wrapping_add(place))
    }

    fn reserve(&mut self, port: &mut Port) -> Result<()> {
        let (count, old) = (self.places.len(), self.entry(0));
        if count == self.blocks.last().map_or(0, |block| block.local().len / size_of::<Entry>()) {
            self.blocks.push(port.allocate((2 * count).max(16) * size_of::<Entry>())?);
            // SAFETY: the old block holds `count` entries, and the new one has room for more.
            unsafe { self.entry(0).copy_from_nonoverlapping(old, count) };
        }
        Ok(())
    }

    fn insert(&mut self, entry: Entry) {
        // SAFETY: `reserve` made room.
        unsafe { self.entry(self.places.len()).write(entry) };
        self.places.insert(entry.region.base, self.places.len());
        self.sum = self.sum.wrapping_add(checksum(&entry));
    }

    fn remove(&mut self, address: u64) {
        let Some(place) = self.places.remove(&address) else { return };
        // SAFETY: both places held entries.
        let (removed, last) = unsafe {
            let last = self.entry(self.places.len()).read();
            (self.entry(place).replace(last), last)
        };
        self.places.entry(last.region.base).and_modify(|moved| *moved = place);
        (self.sum, self.detaches) = (self.sum.wrapping_sub(checksum(&removed)), self.detaches + 1);
    }

    fn publish(&self, control: &Block) {
        let entries = self.blocks.last().map_or(Remote::zeroed(), Block::remote);
        let summary =
            Summary { entries, count: self.places.len() as u64, detaches: self.detaches, sum: self.sum, seal: 0 };
        let words: [u64; size_of::<Summary>() / 8] = bytemuck::cast(Summary { seal: checksum(&summary), ..summary });
        for (index, word) in words.into_iter().enumerate() {
            control.word(TABLE + 8 * index).store(word, Ordering::Relaxed);
        }
        // The table is visible before the caller can tell anyone of it.
        fence(Ordering::SeqCst);
    }

    pub fn release(self, port: &mut Port) {
        self.blocks.into_iter().for_each(|block| port.free(block));
    }
}

/// An origin's copy of one target's table.
#[derive(Default)]
pub(super) struct Cache {
    /// By address.
    entries: Vec<Entry>,
    detaches: u64,
    /// A region with operations in flight.
    pinned: Option<Entry>,
}

impl Entry {
    fn holds(&self, span: &Range<u64>) -> bool {
        self.region.base <= span.start && span.end - self.region.base <= self.len
    }
}

impl Cache {
    /// Operations may complete from here on.
    #[inline]
    pub fn doubt(&mut self) {
        self.pinned = None;
    }

    fn find(&self, span: &Range<u64>) -> Option<Entry> {
        let below = self.entries.partition_point(|entry| entry.region.base <= span.start).checked_sub(1)?;
        Some(self.entries[below]).filter(|entry| entry.holds(span))
    }

    /// Whether the bytes lie in one region, or in several that touch.
    fn holds(&self, mut span: Range<u64>) -> bool {
        while !span.is_empty() {
            let Some(entry) = self.find(&(span.start..span.start + 1)) else { return false };
            span.start = entry.region.base.saturating_add(entry.len);
        }
        true
    }

    /// The region that holds all the elements, or `Some(None)` if several do.
    fn cover(&self, elements: &Elements<'_>, span: &Range<u64>) -> Option<Option<Entry>> {
        self.find(span).map(Some).or_else(|| {
            let (mut is_covered, len) = (true, elements.count * elements.datatype.size());
            elements.each_run(0..len, |at, len| is_covered &= self.holds(at..at + len as u64));
            is_covered.then_some(None)
        })
    }
}

impl Window {
    /// Lets origins reach `len` bytes, by their addresses.
    ///
    /// # Safety
    /// The memory stays valid until it is detached or the window freed, or while `owner` lives. That is dropped under
    /// the engine's lock unless [`Window::detach`] gives it back.
    pub unsafe fn attach(&self, base: *mut u8, len: usize, owner: Box<dyn Any + Send>) -> Result<()> {
        self.check_dynamic()?;
        let start = base.addr() as u64;
        let end = start.checked_add(len as u64).filter(|_| len == 0 || start > 0 && isize::try_from(len).is_ok());
        let end = end.ok_or_else(|| error!(Attach, "cannot attach {} bytes at {start:#x}", len as isize))?;
        self.with_state(|state, port| {
            let below = state.server.regions.range(..end).next_back().filter(|_| len > 0);
            if let Some((other, region)) = below.filter(|(other, region)| *other + region.local.len as u64 > start) {
                let bytes = region.local.len;
                return Err(error!(Attach, "{len} bytes at {start:#x} overlap the {bytes} attached at {other:#x}"));
            }
            if len == 0 {
                state.owners.entry(start).or_insert(owner);
                return Ok(());
            }
            state.table.reserve(port)?;
            let network = self.members.group.iter().any(|rank| port.is_network(rank));
            // SAFETY: by this function's contract.
            let region = unsafe { port.register(base, len, Access::Target, network)? };
            state.table.insert(Entry { region: region.remote, len: len as u64 });
            state.table.publish(&state.block);
            state.server.regions.insert(start, region);
            state.owners.insert(start, owner);
            Ok(())
        })
    }

    /// Takes back the memory that was attached at `base`, and gives its owner. No access to it may be in flight.
    pub fn detach(&self, base: *const u8) -> Result<Box<dyn Any + Send>> {
        self.check_dynamic()?;
        let start = base.addr() as u64;
        self.with_state(|state, port| {
            let owner =
                state.owners.remove(&start).ok_or_else(|| error!(Attach, "nothing is attached at {start:#x}"))?;
            if let Some(region) = state.server.regions.remove(&start) {
                state.table.remove(start);
                state.table.publish(&state.block);
                port.deregister(region);
            }
            Ok(owner)
        })
    }

    fn check_dynamic(&self) -> Result<()> {
        ensure!(self.flavor == Flavor::Dynamic, Window, "only a dynamic window attaches and detaches memory");
        Ok(())
    }

    /// `None` if some of the elements are not attached.
    pub(super) fn attached_spot<'a>(
        &self,
        target: usize,
        elements: Elements<'a>,
        span: Range<u64>,
    ) -> Result<Option<Spot<'a>>> {
        let spot =
            |entry: Option<Entry>, mapped| Spot { target, elements, region: entry.map(|entry| entry.region), mapped };
        if let Some(entry) = self.with_link(target, |link, _| link.table.pinned.filter(|entry| entry.holds(&span)))? {
            return Ok(Some(spot(Some(entry), None)));
        }
        let Some(entry) = self.look_up(target, &elements, &span)? else { return Ok(None) };
        let base = self.with_link(target, |link, port| {
            let base = match entry {
                Some(Entry { region, .. }) if target == self.rank() => {
                    Some(std::ptr::with_exposed_provenance_mut(region.base as usize))
                }
                Some(entry) if !port.is_network(link.rank) => port.map(link.rank, &entry.region, entry.len as usize)?,
                _ => None,
            };
            link.table.pinned = entry.filter(|_| base.is_none());
            Ok::<_, crate::Error>(base)
        })??;
        let mapped = base
            .zip(entry)
            .map(|(base, entry)| base.wrapping_add(elements.address.wrapping_sub(entry.region.base) as usize));
        Ok(Some(spot(entry, mapped)))
    }

    fn look_up(&self, target: usize, elements: &Elements<'_>, span: &Range<u64>) -> Result<Option<Option<Entry>>> {
        loop {
            let mut summary = [Summary::zeroed()];
            self.read_table(target, &mut summary, self.members.targets[target].card.control.at(TABLE))?;
            let [summary] = summary;
            if summary.is_whole() {
                let cached = |cache: &Cache| cache.cover(elements, span).filter(|_| cache.detaches == summary.detaches);
                if let Some(found) = self.with_link(target, |link, _| cached(&link.table))? {
                    return Ok(Some(found));
                }
                let mut entries = vec![Entry::zeroed(); summary.count as usize];
                self.read_table(target, &mut entries, summary.entries)?;
                if entries.iter().map(checksum).fold(0, u64::wrapping_add) == summary.sum {
                    entries.sort_by_key(|entry| entry.region.base);
                    let cache = Cache { entries, detaches: summary.detaches, pinned: None };
                    let found = cache.cover(elements, span);
                    return self.with_link(target, |link, _| link.table = cache).map(|()| found);
                }
            }
            // The target is in the middle of a change, and may need this core.
            self.engine.progress();
            self.with_state(|state, _| state.check())?;
        }
    }

    fn read_table(&self, target: usize, into: &mut [impl Pod], from: Remote) -> Result<()> {
        let into = Local::new(into.as_mut_ptr().cast(), size_of_val(into));
        let mut ticket = None;
        self.wait(super::Wait::Target(self.peer(target)), |_, port| {
            port.check(self.peer(target))?;
            if into.len == 0 {
                return Ok(Some(()));
            }
            // SAFETY: the target keeps its tables until the window closes, and the read is awaited.
            let ticket =
                *ticket.get_or_insert_with(|| unsafe { port.post(self.peer(target), Op::Read { into, from }) });
            Ok(port.is_complete(ticket).then_some(()))
        })
    }
}
