//! Dynamic windows: the log of attached regions that a target publishes, and an origin's table of them.
//!
//! Attach and detach are local: each appends an entry to the log. An origin reads, without the target's help, only the
//! entries that it has not seen. A full log is rewritten as one entry for each attached region, under a new generation
//! number, and is at most half full then. Checksums tell a read that met a change, which is then repeated.
//!
//! An origin's table holds until the target's count of detaches moves. The origin looks at that count before each
//! access, unless the region has operations in flight, which forbid a detach.

use super::{
    Flavor, Window,
    access::Spot,
    control::{FENCE_ROUNDS, TABLE},
    wire::Elements,
};
use crate::{
    Result,
    engine::{Block, Worker},
    error::{ensure, error},
    fabric::{Access, Local, Op, Region, Remote},
};
use bytemuck::{Pod, Zeroable};
use std::{
    any::Any,
    collections::BTreeMap,
    hash::{DefaultHasher, Hasher},
    ops::Range,
    sync::atomic::{Ordering, fence},
};

/// A region that was attached, or with a length of 0, one that was detached.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    region: Remote,
    len: u64,
}

/// How far a log has been written or read.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Cursor {
    generation: u64,
    count: u64,
    /// A checksum of this generation's entries, in their order.
    sum: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Summary {
    entries: Remote,
    end: Cursor,
    detaches: u64,
    /// The checksum of the summary with 0 here. One that is all 0 is valid too.
    seal: u64,
}

const _: () = assert!(TABLE + size_of::<Summary>() <= FENCE_ROUNDS);

fn checksum(seed: u64, value: &impl Pod) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write_u64(seed);
    hasher.write(bytemuck::bytes_of(value));
    hasher.finish()
}

impl Cursor {
    fn start_of(generation: u64) -> Self {
        Self { generation, count: 0, sum: 0 }
    }

    fn after(self, entry: &Entry) -> Self {
        Self { count: self.count + 1, sum: checksum(self.sum, entry), ..self }
    }
}

impl Summary {
    fn is_whole(&self) -> bool {
        self.seal == checksum(0, &Self { seal: 0, ..*self }) || bytemuck::bytes_of(self).iter().all(|&byte| byte == 0)
    }
}

/// This rank's log.
#[derive(Default)]
pub(super) struct Table {
    /// The last holds the log. An origin may still be reading one that it has outgrown.
    blocks: Vec<Block>,
    end: Cursor,
    detaches: u64,
}

impl Table {
    fn capacity(&self) -> usize {
        self.blocks.last().map_or(0, |block| block.local().len / size_of::<Entry>())
    }

    /// Makes sure that one more region leaves a rewritten log half empty, so that a detach never needs memory.
    fn reserve(&mut self, worker: &mut Worker, attached: &BTreeMap<u64, Region>) -> Result<()> {
        if 2 * (attached.len() + 1) > self.capacity() {
            self.blocks.push(worker.allocate((2 * self.capacity()).max(16) * size_of::<Entry>())?);
            self.rewrite(attached);
        }
        Ok(())
    }

    fn append(&mut self, entry: Entry) {
        assert!((self.end.count as usize) < self.capacity());
        let first = self.blocks[self.blocks.len() - 1].local().ptr.cast::<Entry>();
        // SAFETY: the block has room for the entry.
        unsafe { first.add(self.end.count as usize).write_volatile(entry) };
        self.end = self.end.after(&entry);
    }

    fn rewrite(&mut self, attached: &BTreeMap<u64, Region>) {
        self.end = Cursor::start_of(self.end.generation + 1);
        attached.values().for_each(|region| self.append(Entry::of(region)));
    }

    /// Tells origins of a change, which has been made to `attached` already.
    fn publish(&mut self, change: Entry, attached: &BTreeMap<u64, Region>, control: &Block) {
        if self.end.count as usize == self.capacity() {
            self.rewrite(attached);
        } else {
            self.append(change);
        }
        self.detaches += u64::from(change.len == 0);
        let entries = self.blocks.last().map_or(Remote::zeroed(), Block::remote);
        let summary = Summary { entries, end: self.end, detaches: self.detaches, seal: 0 };
        let words: [u64; size_of::<Summary>() / 8] = bytemuck::cast(Summary { seal: checksum(0, &summary), ..summary });
        for (index, word) in words.into_iter().enumerate() {
            control.word(TABLE + 8 * index).store(word, Ordering::Relaxed);
        }
        // The log is visible before the caller can tell anyone of it.
        fence(Ordering::SeqCst);
    }

    pub fn release(self, worker: &mut Worker) {
        self.blocks.into_iter().for_each(|block| worker.free(block));
    }
}

/// What an origin knows of one target's regions.
#[derive(Default)]
pub(super) struct Cache {
    /// By address.
    entries: BTreeMap<u64, Entry>,
    read: Cursor,
    detaches: u64,
    /// A region with operations in flight.
    pinned: Option<Entry>,
}

impl Entry {
    fn of(region: &Region) -> Self {
        Self { region: region.remote, len: region.local.len as u64 }
    }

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

    /// Takes in the log from `from` up to the end that `summary` gives.
    fn replay(&mut self, from: Cursor, changes: &[Entry], summary: &Summary) {
        if from.count == 0 {
            self.entries.clear();
        }
        for change in changes {
            match change.len {
                0 => self.entries.remove(&change.region.base),
                _ => self.entries.insert(change.region.base, *change),
            };
        }
        (self.read, self.detaches, self.pinned) = (summary.end, summary.detaches, None);
    }

    fn cover(&self, elements: &Elements<'_>, span: &Range<u64>) -> Option<Option<Entry>> {
        cover(elements, span, |address| self.entries.range(..=address).next_back().map(|(_, entry)| *entry))
    }
}

/// The region that holds all the elements, or `Some(None)` if several do. `below` finds the last region that starts at
/// or before an address.
fn cover(elements: &Elements<'_>, span: &Range<u64>, below: impl Fn(u64) -> Option<Entry>) -> Option<Option<Entry>> {
    let find = |span: &Range<u64>| below(span.start).filter(|entry| entry.holds(span));
    // A run may lie in several regions that touch.
    let holds = |mut run: Range<u64>| {
        while !run.is_empty() {
            let Some(entry) = find(&(run.start..run.start + 1)) else { return false };
            run.start = entry.region.base.saturating_add(entry.len);
        }
        true
    };
    find(span).map(Some).or_else(|| {
        let (mut is_covered, len) = (true, elements.count * elements.datatype.size());
        elements.each_run(0..len, |at, len| is_covered &= holds(at..at + len as u64));
        is_covered.then_some(None)
    })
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
        self.with_state(|state, worker| {
            let below = state.server.regions.range(..end).next_back().filter(|_| len > 0);
            if let Some((other, region)) = below.filter(|(other, region)| *other + region.local.len as u64 > start) {
                let bytes = region.local.len;
                return Err(error!(Attach, "{len} bytes at {start:#x} overlap the {bytes} attached at {other:#x}"));
            }
            if len == 0 {
                state.owners.entry(start).or_insert(owner);
                return Ok(());
            }
            state.table.reserve(worker, &state.server.regions)?;
            let network = self.members.group.iter().any(|rank| worker.is_network(rank));
            // SAFETY: by this function's contract.
            let region = unsafe { worker.register(base, len, Access::Target, network)? };
            let change = Entry::of(&region);
            state.server.regions.insert(start, region);
            state.table.publish(change, &state.server.regions, &state.block);
            state.owners.insert(start, owner);
            Ok(())
        })
    }

    /// Takes back the memory that was attached at `base`, and gives its owner. No access to it may be in flight.
    pub fn detach(&self, base: *const u8) -> Result<Box<dyn Any + Send>> {
        self.check_dynamic()?;
        let start = base.addr() as u64;
        self.with_state(|state, worker| {
            let owner =
                state.owners.remove(&start).ok_or_else(|| error!(Attach, "nothing is attached at {start:#x}"))?;
            if let Some(region) = state.server.regions.remove(&start) {
                state.table.publish(Entry { region: region.remote, len: 0 }, &state.server.regions, &state.block);
                worker.deregister(region);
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
        let base = self.with_link(target, |link, worker| {
            let base = match entry {
                Some(Entry { region, .. }) if target == self.rank() => {
                    Some(std::ptr::with_exposed_provenance_mut(region.base as usize))
                }
                Some(entry) if !worker.is_network(link.rank) => {
                    worker.map(link.rank, &entry.region, entry.len as usize)?
                }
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
        if target == self.rank() {
            return self.with_state(|state, _| {
                let below = |address| state.server.regions.range(..=address).next_back().map(|(_, it)| Entry::of(it));
                Ok(cover(elements, span, below))
            });
        }
        loop {
            // Taken first, so that the summary is at least as new.
            let known = self.with_link(target, |link, _| link.table.read)?;
            let mut summary = [Summary::zeroed()];
            self.read_table(target, &mut summary, self.members.targets[target].card.control.at(TABLE))?;
            let [summary @ Summary { end, .. }] = summary;
            if summary.is_whole() {
                let cached = |cache: &Cache| cache.cover(elements, span).filter(|_| cache.detaches == summary.detaches);
                if let Some(found) = self.with_link(target, |link, _| cached(&link.table))? {
                    return Ok(Some(found));
                }
                let from = if known.generation == end.generation { known } else { Cursor::start_of(end.generation) };
                let mut changes = vec![Entry::zeroed(); end.count.saturating_sub(from.count) as usize];
                self.read_table(target, &mut changes, summary.entries.at(from.count as usize * size_of::<Entry>()))?;
                let is_whole = changes.iter().fold(from, Cursor::after) == end;
                let found = self.with_link(target, |link, _| {
                    // Another thread may have read the log meanwhile.
                    (is_whole && link.table.read == known).then(|| {
                        link.table.replay(from, &changes, &summary);
                        link.table.cover(elements, span)
                    })
                })?;
                if let Some(found) = found {
                    return Ok(found);
                }
            }
            // The target is in the middle of a change, and may need this core.
            self.engine.progress();
            self.with_state(|state, _| state.check())?;
        }
    }

    fn read_table(&self, target: usize, into: &mut [impl Pod], from: Remote) -> Result<()> {
        let into = Local::new(into.as_mut_ptr().cast(), size_of_val(into));
        let mut sequence_number = None;
        self.wait(super::Wait::Target(self.peer(target)), |_, worker| {
            worker.check(self.peer(target))?;
            if into.len == 0 {
                return Ok(Some(()));
            }
            // SAFETY: the target keeps its tables until the window closes, and the read is awaited.
            let sequence_number = *sequence_number
                .get_or_insert_with(|| unsafe { worker.post(self.peer(target), Op::Read { into, from }) });
            Ok(worker.is_complete(sequence_number).then_some(()))
        })
    }
}
