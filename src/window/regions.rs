//! The regions that make up a rank's part of a window, and the log by which origins learn those of a dynamic window.
//!
//! Attach and detach are local: each appends an [`Entry`] to the [`Log`], and updates the [`Summary`] in the control
//! words. An origin reads the entries that it has not seen into its [`RegionCache`]. A full log is rewritten as one
//! entry for each attached region, under a new generation number, and is at most half full then. Checksums reveal a
//! read that raced with a change, and the origin repeats it.

use super::{
    control::{FENCE_ROUNDS, LOG_SUMMARY},
    wire::Elements,
};
use crate::{Result, engine::Worker, fabric::Remote, memory::Block};
use bytemuck::{Pod, Zeroable};
use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hasher},
    ops::Range,
    sync::atomic::{Ordering, fence},
};

/// A region that was attached, or with a length of 0, one that was detached.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    pub region: Remote,
    pub len: u64,
}

impl Entry {
    pub fn holds(&self, span: &Range<u64>) -> bool {
        self.region.base <= span.start && span.end - self.region.base <= self.len
    }
}

/// The regions in which an access lies.
#[derive(Clone, Copy)]
pub(super) enum Cover {
    One(Entry),
    Several,
}

/// Regions that do not overlap, by address.
#[derive(Default)]
pub(super) struct Regions(BTreeMap<u64, Entry>);

impl Regions {
    pub fn apply(&mut self, change: Entry) {
        match change.len {
            0 => self.0.remove(&change.region.base),
            _ => self.0.insert(change.region.base, change),
        };
    }

    /// The last region that starts at or below `last`, if it reaches `first`.
    pub fn overlapping(&self, first: u64, last: u64) -> Option<&Entry> {
        self.0.range(..=last).next_back().map(|(_, entry)| entry).filter(|entry| entry.region.base + entry.len > first)
    }

    /// Whether the bytes lie in one region, or in several that touch.
    pub fn contains(&self, mut span: Range<u64>) -> bool {
        while let Some((base, entry)) = self.0.range(..=span.start).next_back() {
            match base.saturating_add(entry.len) {
                end if span.end <= end => return true,
                end if end <= span.start => break,
                end => span.start = end,
            }
        }
        false
    }

    /// Finds the elements, which have this `span`. Returns `None` if some of them lie in no region.
    pub fn cover(&self, elements: &Elements<'_>, span: &Range<u64>) -> Option<Cover> {
        if let Some(entry) = self.overlapping(span.start, span.start).filter(|entry| entry.holds(span)) {
            return Some(Cover::One(*entry));
        }
        let (mut is_covered, len) = (true, elements.count * elements.datatype.size());
        elements.each_run(0..len, |at, len| is_covered &= self.contains(at..at + len as u64));
        is_covered.then_some(Cover::Several)
    }
}

/// How far a log has been written or read.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Cursor {
    pub generation: u64,
    pub count: u64,
    /// A checksum of this generation's entries, in their order.
    sum: u64,
}

impl Cursor {
    pub fn start_of(generation: u64) -> Self {
        Self { generation, count: 0, sum: 0 }
    }

    pub fn after(self, entry: &Entry) -> Self {
        Self { count: self.count + 1, sum: checksum(self.sum, entry), ..self }
    }
}

/// Where a log lies, and where it ends.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Summary {
    pub entries: Remote,
    pub end: Cursor,
    pub detaches: u64,
    /// The checksum of the summary with 0 in this field.
    sum: u64,
}

const _: () = assert!(LOG_SUMMARY + size_of::<Summary>() <= FENCE_ROUNDS);

impl Summary {
    /// Whether it was read in one piece. It is all zeros until the first attach.
    pub fn is_intact(&self) -> bool {
        self.sum == checksum(0, &Self { sum: 0, ..*self }) || bytemuck::bytes_of(self).iter().all(|&byte| byte == 0)
    }
}

fn checksum(seed: u64, value: &impl Pod) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write_u64(seed);
    hasher.write(bytemuck::bytes_of(value));
    hasher.finish()
}

fn store(block: &Block, offset: usize, value: &impl Pod) {
    for (index, &word) in bytemuck::cast_slice(std::slice::from_ref(value)).iter().enumerate() {
        // Relaxed: readers verify the checksums.
        block.word(offset + 8 * index).store(word, Ordering::Relaxed);
    }
}

/// This rank's log.
#[derive(Default)]
pub(super) struct Log {
    /// The last block holds the log. The outgrown ones are kept, because an origin may still be reading one.
    pub blocks: Vec<Block>,
    end: Cursor,
    detaches: u64,
}

impl Log {
    fn capacity(&self) -> usize {
        self.blocks.last().map_or(0, |block| block.local().len / size_of::<Entry>())
    }

    /// Makes sure that one more region leaves a rewritten log half empty, so that a detach never needs memory.
    pub fn reserve(&mut self, worker: &mut Worker, attached: &Regions) -> Result<()> {
        if 2 * (attached.0.len() + 1) > self.capacity() {
            self.blocks.push(worker.memory().allocate((2 * self.capacity()).max(16) * size_of::<Entry>())?);
            self.rewrite(attached);
        }
        Ok(())
    }

    fn append(&mut self, entry: &Entry) {
        store(&self.blocks[self.blocks.len() - 1], self.end.count as usize * size_of::<Entry>(), entry);
        self.end = self.end.after(entry);
    }

    fn rewrite(&mut self, attached: &Regions) {
        self.end = Cursor::start_of(self.end.generation + 1);
        attached.0.values().for_each(|entry| self.append(entry));
    }

    /// Applies a change to `attached`, and makes it known to origins.
    pub fn publish(&mut self, change: Entry, attached: &mut Regions, control: &Block) {
        attached.apply(change);
        if self.end.count as usize == self.capacity() {
            self.rewrite(attached);
        } else {
            self.append(&change);
        }
        self.detaches += u64::from(change.len == 0);
        let entries = self.blocks.last().map_or(Remote::zeroed(), Block::remote);
        let summary = Summary { entries, end: self.end, detaches: self.detaches, sum: 0 };
        store(control, LOG_SUMMARY, &Summary { sum: checksum(0, &summary), ..summary });
        // The log is visible before the caller can tell anyone of it.
        fence(Ordering::SeqCst);
    }
}

/// What an origin knows of one target's regions. It is valid until the target's count of detaches changes.
#[derive(Default)]
pub(super) struct RegionCache {
    pub regions: Regions,
    pub read: Cursor,
    pub detaches: u64,
    /// A region on which this origin has operations in flight. The target must not detach it, so it needs no check.
    pub in_use: Option<Entry>,
}

impl RegionCache {
    /// Takes in the log from `from` up to the end that `summary` gives.
    pub fn replay(&mut self, from: Cursor, changes: &[Entry], summary: &Summary) {
        if from.count == 0 {
            self.regions.0.clear();
        }
        changes.iter().for_each(|&change| self.regions.apply(change));
        (self.read, self.detaches, self.in_use) = (summary.end, summary.detaches, None);
    }
}
