//! A collective access. The ranks compare what they ask for, and all make the same choice of method.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{access::Access, domains::Domains, independent, storage::Storage, team::Team, two_phase::Exchange};
use crate::{Result, error::error};

/// On a local file system, ranks write runs of this many bytes faster themselves than through an aggregator.
const LONG_LOCAL_WRITE: usize = 32 << 10;
/// The same for reads, which take no lock in the kernel.
const LONG_LOCAL_READ: usize = 2 << 10;
/// Short local runs are still sieved by each rank, as long as that reads each byte fewer times than this.
const MOST_SIEVING_READERS: f64 = 2.5;
/// So many local system calls cost a rank less than an exchange does.
const FEW_RUNS: usize = 4;
/// On other file systems, runs shorter than this or than a block go through aggregators.
const LONG_RUN: usize = 1 << 20;

/// What a rank tells the others about its access.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Summary {
    /// [`READ`], [`WRITE`] or [`REFUSED`].
    direction: usize,
    /// These are 0 if the rank has nothing for the aggregators.
    start: usize,
    end: usize,
    bytes: usize,
    runs: usize,
}

const REFUSED: usize = 0;
const READ: usize = 1;
const WRITE: usize = 2;

impl Summary {
    fn of(Access { view, range, data, is_atomic }: &Access) -> Self {
        let direction = if data.is_write() { WRITE } else { READ };
        // An atomic access needs one lock for all its bytes.
        if range.is_empty() || *is_atomic || !view.is_sorted(range) {
            return Self { direction, ..Self::zeroed() };
        }
        let Range { start, end } = view.span(range);
        Self { direction, start, end, bytes: range.len(), runs: view.runs_in(range.len()) }
    }
}

fn are_two_phases_faster(all: &[Summary], domains: &Domains) -> bool {
    let active = || all.iter().filter(|summary| summary.bytes > 0);
    if active().count() < 2 {
        return false;
    }
    let total = |part: fn(&Summary) -> usize| active().map(|summary| part(summary) as f64).sum::<f64>();
    let run = (total(|summary| summary.bytes) / total(|summary| summary.runs)) as usize;
    let (start, end) = active().fold((usize::MAX, 0), |(start, end), it| (start.min(it.start), end.max(it.end)));
    // In how many ranks' spans the average byte lies.
    let depth = total(|summary| summary.end - summary.start) / (end - start) as f64;
    match (domains.is_local, all[0].direction) {
        (true, _) if active().all(|summary| summary.runs <= FEW_RUNS) => false,
        (true, WRITE) => run < LONG_LOCAL_WRITE && depth > 1.0,
        (true, _) => run < LONG_LOCAL_READ && depth > MOST_SIEVING_READERS,
        (false, _) => run < LONG_RUN.max(domains.block_size as usize),
    }
}

/// Makes the access, or only takes part if it was refused. It fails on all ranks if it fails on any.
pub(super) fn run(team: &Team, storage: &Storage, domains: &Domains, access: Result<Access>) -> Result<usize> {
    let own = access.as_ref().map_or(Summary::zeroed(), Summary::of);
    let all = team.0.collectives().allgather_value(&own)?;
    team.agree(access.and_then(|access| {
        if all.iter().any(|other| other.direction == REFUSED) {
            // The agreement brings the reason.
            return Ok(0);
        }
        if let Some(rank) = all.iter().position(|other| other.direction != all[0].direction) {
            return Err(error!(Mismatch, "of the ranks 0 and {rank} of a file, one reads and the other writes"));
        }
        if !domains.hints.buffering().unwrap_or_else(|| are_two_phases_faster(&all, domains)) {
            return independent::run(storage, &access);
        }
        let spans = Vec::from_iter(all.iter().map(|summary| summary.start..summary.end));
        let bytes = Exchange::new(&team.0, storage, domains, &access, &spans).run()?;
        if own.bytes == 0 { independent::run(storage, &access) } else { Ok(bytes) }
    }))
}
