//! The sums over the calls of one rank or of many. Times are in nanoseconds.

use crate::Rank;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, time::Duration};

/// The largest length of each class of sizes but the last.
pub(super) const SIZE_CLASSES: [usize; 5] = [64, 1 << 10, 8 << 10, 64 << 10, 1 << 20];

/// The calls of one function.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub calls: u64,
    pub time: u64,
    /// The calls and the bytes in each class of sizes.
    pub sizes: [[u64; 2]; SIZE_CLASSES.len() + 1],
    /// The most time of one rank, and that rank.
    pub slowest: (u64, u32),
}

impl Tally {
    pub fn count(&mut self, time: u64, bytes: Option<usize>) {
        self.calls += 1;
        self.time += time;
        if let Some(bytes) = bytes {
            let [calls, sum] = &mut self.sizes[SIZE_CLASSES.partition_point(|&largest| largest < bytes)];
            (*calls, *sum) = (*calls + 1, sum.saturating_add(bytes as u64));
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.time = self.time.saturating_add(other.time);
        let sizes = self.sizes.as_flattened_mut().iter_mut().zip(other.sizes.as_flattened());
        sizes.for_each(|(sum, more)| *sum = sum.saturating_add(*more));
        self.slowest = self.slowest.max(other.slowest);
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct RankTimes {
    /// The time for which other ranks waited for it.
    pub awaited: u64,
    /// The time for which it waited for others.
    pub waiting: u64,
    pub in_calls: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    /// The number of ranks in the sums, and of those in the job.
    pub(super) ranks: u64,
    pub job_size: u64,
    /// The sum of the ranks' times from start to end, and the longest.
    pub(super) elapsed: u64,
    pub(super) longest: u64,
    pub(super) calls: BTreeMap<String, Tally>,
    pub(super) by_rank: BTreeMap<u32, RankTimes>,
    /// The number of connections of each transport, each counted at the ends that have used it.
    pub connections: BTreeMap<String, u64>,
    /// The bytes of messages that each method has sent.
    pub methods: BTreeMap<String, u64>,
    pub(super) dropped_spans: u64,
}

impl Summary {
    pub(super) fn add_calls(&mut self, name: &str, tally: &Tally) {
        self.calls.entry(name.into()).or_default().add(tally);
    }

    pub(super) fn add_wait(&mut self, waiter: Rank, peer: Rank, time: u64) {
        self.by_rank.entry(waiter.0).or_default().waiting += time;
        self.by_rank.entry(peer.0).or_default().awaited += time;
    }

    /// Completes the summary of one rank.
    pub(super) fn close(&mut self, rank: Rank, elapsed: Duration) {
        (self.ranks, self.elapsed, self.longest) = (1, elapsed.as_nanos() as u64, elapsed.as_nanos() as u64);
        self.calls.values_mut().for_each(|tally| tally.slowest = (tally.time, rank.0));
        self.by_rank.entry(rank.0).or_default().in_calls = self.calls.values().map(|tally| tally.time).sum();
    }

    /// Adds the summary of other ranks.
    pub fn merge(&mut self, other: Self) {
        self.ranks += other.ranks;
        self.elapsed = self.elapsed.saturating_add(other.elapsed);
        self.longest = self.longest.max(other.longest);
        self.dropped_spans += other.dropped_spans;
        other.calls.iter().for_each(|(name, tally)| self.add_calls(name, tally));
        for (rank, RankTimes { awaited, waiting, in_calls }) in other.by_rank {
            let times = self.by_rank.entry(rank).or_default();
            times.awaited = times.awaited.saturating_add(awaited);
            times.waiting += waiting;
            times.in_calls += in_calls;
        }
        for (sums, more) in [(&mut self.connections, other.connections), (&mut self.methods, other.methods)] {
            more.into_iter().for_each(|(name, number)| *sums.entry(name).or_default() += number);
        }
    }
}
